"""What really happens to a simulated patient at any dose, and the noise that a scenario draws."""

import math
from collections.abc import Callable
from typing import NamedTuple

import attrs
import numpy as np
lazy from scipy.special import erf

from ...arrays import Flags, Floats, Ints, read_only
from ...errors import OutcomeError, shown
from ...kernels.backend import inline, kernel, method
from ...kernels.rule import count_up_to, effect_of
from ...settings.assumptions import Gaussian, normal_quantile
from ...settings.checks import SMALLEST, between, checked, parsed, positive

type OfDose = Callable[[int, float], float]
# Each patient's outcome: a value at full dose, a row of values over a grid of doses, or a function of row and dose.
type Outcomes = Floats | OfDose


def scaled(outcomes: Outcomes, factors: Floats, shifts: Floats | None = None) -> Outcomes:
    """Each patient's outcomes times their factor, after adding their shift."""
    if callable(outcomes):
        return lambda row, dose: (outcomes(row, dose) + (0.0 if shifts is None else shifts[row])) * factors[row]
    return read_only(np.ascontiguousarray(((outcomes.T if shifts is None else outcomes.T + shifts) * factors).T))


class Tabulated(NamedTuple):
    """One outcome, with a row for each patient.

    A single column is scaled by a shared curve, whose factor at the `maximum` dose is `at_maximum`. More columns are
    interpolated over the `grid`, which starts at zero.
    """

    values: Floats
    grid: Floats
    at_maximum: float
    maximum: float
    exponent: float
    saturation: float

    def value_at(self, row: int, dose: float) -> float:
        values, grid, at_maximum, maximum, exponent, saturation = self
        if values.shape[1] == 1:
            return at_maximum * effect_of(dose / maximum, exponent, saturation) * values[row, 0]  # type: ignore[no-any-return]
        low = count_up_to(grid, dose) - 1
        if dose == 0.0 or low == len(grid) - 1:
            return float(values[row, low]) if dose else 0.0
        share = (dose - grid[low]) / (grid[low + 1] - grid[low])
        return float(values[row, low] + share * (values[row, low + 1] - values[row, low]))

    def values_at(self, doses: Floats) -> Floats:
        """At each patient's own dose. In proportion to it, the same arithmetic serves a whole block, uncompiled."""
        if (self.values.shape[1], self.exponent, self.saturation) == (1, 1.0, 0.0):
            return self.value_at(slice(None), doses)  # type: ignore[arg-type, return-value]
        _to_values(self, values := doses.copy())
        return values


class Computed(NamedTuple):
    """One outcome, from a user's function. It cannot enter the compiled loop."""

    function: OfDose

    def value_at(self, row: int, dose: float) -> float:
        value = self.function(int(row), float(dose)) if dose else 0.0
        if not isinstance(value, float | int | np.integer | np.floating) or not math.isfinite(value):
            raise OutcomeError(f"an outcome's function must return a finite number; at {dose:g} it gave {shown(value)}")
        return float(value)

    def values_at(self, doses: Floats) -> Floats:
        return np.array([self.value_at(row, dose) for row, dose in enumerate(doses.tolist())])


@method
def value_at(outcome: Tabulated | Computed, row: int, dose: float) -> float:
    raise NotImplementedError


@kernel
def _to_values(outcome: Tabulated, doses: Floats) -> None:
    for row in range(len(doses)):
        doses[row] = value_at(outcome, row, doses[row])


@kernel
def accumulate(added: Floats, keys: Ints, totals: Floats, lasting: float) -> None:
    """Add each row to its key's total, of which the share `lasting` is left, and replace the row with that total."""
    for row in range(len(keys)):
        totals[keys[row]] = added[row] = lasting * totals[keys[row]] + added[row]


class Endpoint(NamedTuple):
    """How a block's readings relate to the drug's own effect, for which higher is always worse."""

    threshold: float
    baselines: Floats  # each patient's reading with no drug
    direction: float  # 1 if high readings are bad, and −1 if low ones are

    @property
    def allowances(self) -> Floats:
        """How far the drug may move each reading. For a patient who starts past the threshold, it is tiny."""
        return np.maximum(self.direction * (self.threshold - self.baselines), SMALLEST)

    def is_overdose(self, reading: Floats | float, row: int | slice = slice(None)) -> Flags:
        """Whether the drug took a reading, or each of the block's, past the threshold."""
        is_past = np.greater if self.direction > 0 else np.less
        return np.asarray(is_past(reading, self.threshold) & is_past(reading, self.baselines[row]))

    def sizes(self, readings: Floats, rows: Ints) -> Floats:
        """These rows' effects, over those allowed. Where none was allowed, an overdose counts as 1."""
        allowed = self.allowances[rows]
        return np.where(allowed > SMALLEST, np.abs(readings[rows] - self.baselines[rows]) / allowed, 1.0)


class TrueOutcomes(NamedTuple):
    """A block of patients' outcomes at any dose, and how their toxicity is read."""

    efficacy: Tabulated | Computed
    toxicity: Tabulated | Computed  # the drug's own effect
    endpoint: Endpoint
    noise: Floats  # is added to the reading of each patient who is exposed
    yes: float  # if it is not 0, the drug's effect is this where toxicity reaches 1, and otherwise nothing
    carry_over: float
    exposures: Floats  # with carry-over, each patient's latest
    patient: Ints  # each row's place in `exposures`

    def outcome_at(self, row: int, dose: float) -> tuple[float, float]:
        """Give a dose. Returns the efficacy, and the reading of toxicity."""
        exposure, lasting = dose, self.carry_over
        if lasting:
            exposure = lasting * self.exposures[self.patient[row]] + (1.0 - lasting) * dose
            self.exposures[self.patient[row]] = exposure
        return value_at(self.efficacy, row, dose), _reading(self, row, exposure, value_at(self.toxicity, row, exposure))

    def outcomes_at(self, doses: Floats) -> tuple[Floats, Floats]:
        """`outcome_at` for the whole block."""
        exposures = (1.0 - self.carry_over) * doses
        if self.carry_over:
            accumulate(exposures, self.patient, self.exposures, self.carry_over)
        reading = _reading(self, slice(None), exposures, self.toxicity.values_at(exposures))  # type: ignore[arg-type]
        return self.efficacy.values_at(doses), np.asarray(reading)


@inline
def _reading(truth: TrueOutcomes, row: int, exposure: float, toxicity: float) -> float:
    toxicity = toxicity + truth.noise[row] * (exposure > 0.0)
    effect = truth.yes * (toxicity >= 1.0) if truth.yes else toxicity
    return truth.endpoint.baselines[row] + truth.endpoint.direction * effect  # type: ignore[no-any-return]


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


NoiseLaw = Gaussian | Uniform | TwoPoint


def noise_from(law: NoiseLaw, normals: Floats) -> Floats:
    """Each law is a function of a standard normal, so two noises can be correlated."""
    match law:
        case Gaussian():
            return law.scale * normals
        case Uniform():
            return np.asarray(law.half_width * erf(normals / math.sqrt(2)))
        case TwoPoint():
            return law.size * ((normals > normal_quantile(law.probability)) - law.probability)
