"""The least and the most that a returning patient's latest reading allows, whatever the forecasters say."""

import math

from ...arrays import Floats
from ...kernels.backend.inlining import inline
from ...kernels.messages import Patient
from ...kernels.rule import Rule, dose_within, next_level
from .curve import bounded_exp
from .forecaster import PRIOR_BEND
from .layout import Memory, Settings, forecaster_of, progress_of, settings_of, tally_in
from .predicting import bend_in
from .scores import is_settled
from .visits import has_past, past_of, response_now

EARNS_A_RISE = 3  # readings under the floor, in a row at one dose


@inline
def step_from(dose: float, settings: Settings, levels: Floats) -> float:
    return max(settings.max_step * dose, next_level(dose, levels))


@inline
def read_under_floor(block: Floats, past: Floats) -> bool:
    """Whether this is a returning patient whose own readings were too low to measure."""
    if not (has_past(past) and settings_of(block).logarithmic):
        return False
    return bounded_exp(past_of(past).dose + past_of(past).response) <= progress_of(block).floor * (1.0 + 1e-9)


@inline
def _ratio_of(settings: Settings, response: float) -> float:
    return bounded_exp(response) if settings.logarithmic else response


@inline
def own_ratio_of(memory: Memory, patient: Patient) -> float:
    """A returning patient's latest reading over its effect, while return visits are too few to trust. Else NaN."""
    settings = settings_of(memory.block)
    if not has_past(patient.past) or is_settled(tally_in(memory.block, True), settings.delta):
        return math.nan
    bend = bend_in(memory, False, PRIOR_BEND)[0]
    return _ratio_of(settings, response_now(forecaster_of(memory, False).fit, bend, patient.past, patient.x))


@inline
def own_least(block: Floats, rule: Rule, levels: Floats, past: Floats, ratio: float) -> float:
    """A patient's latest dose, as far as its reading implies half the threshold."""
    own, half = past_of(past), dose_within(rule, 2.0 * ratio)
    if own.fallback == 0.0:
        return half
    # Readings under the floor teach nothing, so nothing else would raise the dose.
    rises = own.visits >= EARNS_A_RISE and read_under_floor(block, past)
    return min(half, step_from(own.fallback, settings_of(block), levels) if rises else own.fallback)


@inline
def own_most(settings: Settings, rule: Rule, past: Floats) -> float:
    """However low their earlier readings were, no rise goes past the dose at which the latest implies the threshold."""
    if not has_past(past) or past_of(past).fallback == 0.0:
        return math.inf
    own = past_of(past)
    return max(dose_within(rule, _ratio_of(settings, own.latest_response)), own.fallback)
