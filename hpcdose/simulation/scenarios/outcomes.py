"""What really happens to a simulated patient at any dose."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias, assert_never

import attrs
import numpy as np

from ...arrays import Floats
from ...errors import OutcomeError, shown
from ...kernels.backend.compile import kernel
from ...kernels.backend.inlining import inline, method
from ...kernels.rule import count_up_to, effect_of
from ...settings.assumptions import Gaussian, normal_quantile
from ...settings.checks import between, checked, parsed, positive

OfDose: TypeAlias = Callable[[int, float], float]
# Each patient's outcome: a value at full dose, a row of values over a grid of doses, or a function of row and dose.
Outcomes: TypeAlias = Floats | OfDose


class Gain(NamedTuple):
    """A shared curve: how an outcome at full dose scales. `at_maximum` is the factor at the maximum dose."""

    at_maximum: float
    maximum: float
    exponent: float
    saturation: float


class TrueOutcomes(Protocol):
    """A block of patients. The compiled loop takes `Tabulated`; anything else needs the loop run as Python."""

    def outcome_at(self, row: int, dose: float) -> tuple[float, float]: ...


@method
def outcome_at(truth: TrueOutcomes, row: int, dose: float) -> tuple[float, float]:
    """A patient's efficacy, and the reading of their toxicity. A zero dose gives zeros."""
    return truth.outcome_at(row, dose)


@inline
def gain_at(gain: Gain, dose: float) -> float:
    return gain.at_maximum * effect_of(dose / gain.maximum, gain.exponent, gain.saturation)


@inline
def value_at(values: Floats, grid: Floats, gain: Gain, row: int, dose: float) -> float:
    """One column is scaled by the shared curve. More are interpolated over the grid, which starts at zero."""
    if values.shape[1] == 1:
        return float(gain_at(gain, dose) * values[row, 0])
    if dose == 0.0:
        return 0.0
    low = count_up_to(grid, dose) - 1
    if low == len(grid) - 1:
        return float(values[row, low])
    share = (dose - grid[low]) / (grid[low + 1] - grid[low])
    return float(values[row, low] + share * (values[row, low + 1] - values[row, low]))


class Tabulated(NamedTuple):
    """Outcomes held in arrays, with a row for each patient. `noise` is added to readings, and may be empty."""

    efficacy: Floats
    toxicity: Floats
    noise: Floats
    grid: Floats
    efficacy_gain: Gain
    toxicity_gain: Gain

    def outcome_at(self, row: int, dose: float) -> tuple[float, float]:
        reading = value_at(self.toxicity, self.grid, self.toxicity_gain, row, dose)
        if len(self.noise) and dose > 0.0:
            reading += float(self.noise[row])
        return value_at(self.efficacy, self.grid, self.efficacy_gain, row, dose), reading


class Computed(NamedTuple):
    """Outcomes from a user's functions. `rest` has zeros in their place, and holds the noise."""

    rest: Tabulated
    efficacy: OfDose | None
    toxicity: OfDose | None
    first: int = 0

    def outcome_at(self, row: int, dose: float) -> tuple[float, float]:
        efficacy, reading = self.rest.outcome_at(row, dose)
        row += self.first
        return efficacy + evaluated(self.efficacy, row, dose), reading + evaluated(self.toxicity, row, dose)


def evaluated(function: OfDose | None, row: int, dose: float) -> float:
    if function is None or dose == 0.0:
        return 0.0
    value = function(int(row), float(dose))
    if not isinstance(value, int | float | np.integer | np.floating) or not abs(value) < np.inf:
        raise OutcomeError(f"an outcome's function must return one finite number; at {dose:g} it gave {shown(value)}")
    return float(value)


def in_python(truth: Tabulated | Computed) -> Callable[[int, float], tuple[float, float]]:
    """`outcome_at` for a Python loop. With one shared curve it is several times quicker, as lists beat arrays there."""
    if isinstance(truth, Computed) or truth.efficacy.shape[1] + truth.toxicity.shape[1] > 2:
        return truth.outcome_at
    if truth.efficacy_gain != truth.toxicity_gain or len(truth.noise):
        return truth.outcome_at
    efficacy, toxicity, gain = truth.efficacy[:, 0].tolist(), truth.toxicity[:, 0].tolist(), truth.toxicity_gain
    at_maximum, maximum, exponent, saturation = gain

    def outcomes(row: int, dose: float) -> tuple[float, float]:
        factor = at_maximum * effect_of(dose / maximum, exponent, saturation)
        return factor * efficacy[row], factor * toxicity[row]

    return outcomes


def part_of(truth: Tabulated | Computed, span: slice) -> Tabulated | Computed:
    """Some consecutive rows, numbered from 0."""
    if isinstance(truth, Computed):
        return truth._replace(rest=_rows(truth.rest, span), first=truth.first + span.start)
    return _rows(truth, span)


def _rows(truth: Tabulated, span: slice) -> Tabulated:
    return Tabulated(truth.efficacy[span], truth.toxicity[span], truth.noise[span], *truth[3:])


@inline
def _fill(truth: TrueOutcomes, doses: Floats, efficacy: Floats, toxicity: Floats) -> None:
    for row in range(len(doses)):
        efficacy[row], toxicity[row] = outcome_at(truth, row, doses[row])


@kernel
def _fill_compiled(truth: Tabulated, doses: Floats, efficacy: Floats, toxicity: Floats) -> None:
    _fill(truth, doses, efficacy, toxicity)


def give(truth: Tabulated | Computed, doses: Floats, efficacy: Floats, toxicity: Floats) -> None:
    """Fill in every patient's outcomes at doses that are already settled."""
    if isinstance(truth, Tabulated):
        _fill_compiled(truth, doses, efficacy, toxicity)
    else:
        _fill(truth, doses, efficacy, toxicity)


@attrs.frozen(field_transformer=checked)
class Uniform:
    """Noise that is uniform between −half_width and half_width.

    Args:
        half_width: The largest that it can be.
    """

    half_width: float = attrs.field(metadata=parsed(positive))

    @property
    def scale(self) -> float:
        """Its exact sub-Gaussian constant."""
        return self.half_width / math.sqrt(3)

    def margin(self, delta: float) -> float:
        """What it exceeds with probability at most `delta`."""
        return self.half_width * (1 - 2 * delta)


@attrs.frozen(field_transformer=checked)
class TwoPoint:
    """Noise that jumps by `size` with a small `probability`, and has mean zero.

    With a probability just above delta, it nearly attains the sub-Gaussian tail: the hardest test of a margin.

    Args:
        probability: The chance of the jump, under a half.
        size: The distance between its two values.
    """

    probability: float = attrs.field(metadata=parsed(between(1e-12, 0.499)))
    size: float = attrs.field(kw_only=True, default=1.0, metadata=parsed(positive))

    @property
    def scale(self) -> float:
        """Its exact sub-Gaussian constant."""
        p = self.probability
        return self.size * math.sqrt((1 - 2 * p) / (2 * math.log((1 - p) / p)))

    def margin(self, delta: float) -> float:
        """What it exceeds with probability at most `delta`."""
        return self.size * ((self.probability > delta) - self.probability)


NoiseLaw: TypeAlias = Gaussian | Uniform | TwoPoint


def noise_from(law: NoiseLaw, normals: Floats) -> Floats:
    match law:
        case Gaussian():
            return law.scale * normals
        case Uniform():
            from scipy.special import erf  # slow to import

            return np.asarray(law.half_width * erf(normals / math.sqrt(2)))
        case TwoPoint():
            return law.size * ((normals > normal_quantile(law.probability)) - law.probability)
        case _:
            assert_never(law)
