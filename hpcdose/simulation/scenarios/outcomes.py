"""What really happens to a simulated patient at any dose, and the noise that a scenario draws."""

import math
from collections.abc import Callable
from typing import NamedTuple, assert_never, cast

import attrs
import numpy as np

from ...arrays import Flags, Floats, Ints, read_only
from ...errors import OutcomeError, shown
from ...kernels.backend.compile import kernel
from ...kernels.backend.inlining import inline, method
from ...kernels.rule import count_up_to, effect_of
from ...settings.assumptions import Gaussian, normal_quantile
from ...settings.checks import SMALLEST, between, checked, parsed, positive

type OfDose = Callable[[int, float], float]
# Each patient's outcome: a value at full dose, a row of values over a grid of doses, or a function of row and dose.
type Outcomes = Floats | OfDose
_NUMBERS = float, int, np.integer, np.floating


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
        values, grid = self.values, self.grid
        if values.shape[1] == 1:
            return _factor_at(self, dose) * float(values[row, 0])
        if dose == 0.0:
            return 0.0
        low = count_up_to(grid, dose) - 1
        if low == len(grid) - 1:
            return float(values[row, low])
        share = (dose - grid[low]) / (grid[low + 1] - grid[low])
        return float(values[row, low] + share * (values[row, low + 1] - values[row, low]))

    @property
    def is_proportional(self) -> bool:
        return self.values.shape[1] == 1 and self.exponent == 1.0 and self.saturation == 0.0

    def values_at(self, doses: Floats) -> Floats:
        """At each patient's own dose."""
        if self.is_proportional:  # which needs nothing compiled
            return np.asarray(_factor_at(self, cast(float, doses)) * self.values[:, 0])
        _fill(self, doses, values := np.empty(len(doses)))
        return values


class Computed(NamedTuple):
    """One outcome, from a user's function. It cannot enter the compiled loop."""

    function: OfDose

    def value_at(self, row: int, dose: float) -> float:
        value = self.function(int(row), float(dose)) if dose else 0.0
        if not isinstance(value, _NUMBERS) or not math.isfinite(value):
            raise OutcomeError(
                f"an outcome's function must return one finite number; at {dose:g} it gave {shown(value)}"
            )
        return float(value)

    def values_at(self, doses: Floats) -> Floats:
        return np.array([self.value_at(row, dose) for row, dose in enumerate(doses.tolist())])


@method
def value_at(outcome: Tabulated | Computed, row: int, dose: float) -> float:
    raise NotImplementedError


@inline
def _factor_at(outcome: Tabulated, dose: float) -> float:
    return outcome.at_maximum * effect_of(dose / outcome.maximum, outcome.exponent, outcome.saturation)


@kernel
def _fill(outcome: Tabulated, doses: Floats, values: Floats) -> None:
    for row in range(len(doses)):
        values[row] = value_at(outcome, row, doses[row])


class Endpoint(NamedTuple):
    """How a block's readings relate to the drug's own effect, for which higher is always worse.

    `baselines` has each patient's reading with no drug, or is empty if all are 0. `direction` is 1 if high readings are
    bad, and −1 if low ones are.
    """

    threshold: float
    baselines: Floats
    direction: float

    def allowances(self, rows: Flags | slice = slice(None)) -> Floats | float:
        """How far the drug may move these patients' readings. For one who starts past the threshold, it is tiny."""
        if not len(self.baselines):
            return self.threshold
        return np.maximum(self.direction * (self.threshold - self.baselines[rows]), SMALLEST)

    def is_overdose(self, reading: Floats | float, row: int | slice = slice(None)) -> Flags:
        """Whether the drug took a reading, or each of the block's, past the threshold."""
        baseline = self.baselines[row] if len(self.baselines) else 0.0
        if self.direction > 0:
            return np.asarray(reading > np.maximum(self.threshold, baseline))
        return np.asarray(reading < np.minimum(self.threshold, baseline))

    def sizes(self, readings: Floats, overdosed: Flags) -> Floats:
        """Each overdose, as the drug's effect over that allowed. Where none was allowed, it counts as 1."""
        baselines, allowed = self.baselines[overdosed] if len(self.baselines) else 0.0, self.allowances(overdosed)
        return np.where(allowed > SMALLEST, np.abs(readings[overdosed] - baselines) / allowed, 1.0)


class TrueOutcomes(NamedTuple):
    """A block of patients' outcomes at any dose, and how their toxicity is read.

    Attributes:
        toxicity: The drug's own effect, which the `endpoint` turns into a reading.
        noise: Is added to the reading of each patient who is exposed. It may be empty.
        yes: If it is not 0, the drug's effect is this where toxicity reaches 1, and otherwise nothing.
        carry_over: The share of an exposure that lasts to the next reading.
        exposures: With carry-over, each patient's latest. Giving a dose changes it.
        patient: Each row's place in `exposures`.
    """

    efficacy: Tabulated | Computed
    toxicity: Tabulated | Computed
    endpoint: Endpoint
    noise: Floats
    yes: float
    carry_over: float
    exposures: Floats
    patient: Ints

    def outcome_at(self, row: int, dose: float) -> tuple[float, float]:
        """Give a dose. Returns the efficacy, and the reading of toxicity."""
        return outcome_at(self, row, dose)

    def readings_at(self, doses: Floats) -> Floats:
        """Give every patient a dose that is already settled."""
        exposures = doses
        if self.carry_over:
            _expose_all(self.carry_over, self.exposures, self.patient, exposures := doses.copy())
        # The same arithmetic serves a whole block.
        read = cast(Callable[[TrueOutcomes, slice, Floats, Floats], Floats], _reading)
        return read(self, slice(None), exposures, self.toxicity.values_at(exposures))


@inline
def outcome_at(truth: TrueOutcomes, row: int, dose: float) -> tuple[float, float]:
    exposure = _expose(truth.carry_over, truth.exposures, truth.patient[row], dose) if truth.carry_over else dose
    return value_at(truth.efficacy, row, dose), _reading(truth, row, exposure, value_at(truth.toxicity, row, exposure))


@inline
def _reading(truth: TrueOutcomes, row: int, exposure: float, toxicity: float) -> float:
    if len(truth.noise):
        toxicity = toxicity + truth.noise[row] * (exposure > 0.0)
    if truth.yes:
        toxicity = truth.yes * (toxicity >= 1.0)
    _, baselines, direction = truth.endpoint
    if len(baselines):
        toxicity = baselines[row] + direction * toxicity
    return toxicity


@inline
def _expose(carry_over: float, exposures: Floats, patient: int, dose: float) -> float:
    exposures[patient] = carry_over * exposures[patient] + (1.0 - carry_over) * dose
    return float(exposures[patient])


@kernel
def _expose_all(carry_over: float, exposures: Floats, patient: Ints, doses: Floats) -> None:
    """Turn each dose into the exposure that it brings."""
    for row in range(len(doses)):
        doses[row] = _expose(carry_over, exposures, patient[row], doses[row])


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
            from scipy.special import erf  # slow to import

            return np.asarray(law.half_width * erf(normals / math.sqrt(2)))
        case TwoPoint():
            return law.size * ((normals > normal_quantile(law.probability)) - law.probability)
        case _:
            assert_never(law)
