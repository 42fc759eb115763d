"""From a patient's forecast to a dose: the quantile of their tolerance, and the few rules around it."""

import math

from ...arrays import Floats
from ...kernels.backend.inlining import inline
from ...kernels.codes import Reason, Status
from ...kernels.messages import NO_CAUSE, Bounds, Patient
from ...kernels.rule import Rule, dose_for, effect_at, next_level
from .forecasting import efficacy_bound, largest_effect, locate, margin_at
from .layout import Memory, Settings, located_of, progress_of, regression_of, settings_of
from .posterior import upper_quantile
from .returning import past_of

FIRST_PATIENTS = 3  # get the starting dose
ZEROS_ALLOW = 4.0  # starting doses, where people might have typed them for "not back yet"
PATIENCE, TOO_TOXIC = 0.3, 1.0


@inline
def lowest_dose(levels: Floats, unit: float) -> float:
    return float(levels[0]) if len(levels) > 0 else 0.5 * unit


@inline
def _step_from(tolerated: float, settings: Settings, levels: Floats) -> float:
    higher = next_level(tolerated * (1.0 + 1e-9), levels) if tolerated > 0.0 else 0.0
    return higher if settings.yes_no and higher > 0.0 else max(settings.max_step * tolerated * (1.0 + 1e-12), higher)


@inline
def _stands(memory: Memory, rule: Rule, dose: float, z: float, doubts: float) -> bool:
    """Whether a dose would be safe if the forecast were out by so many standard deviations, and likely is anyway."""
    error, variance = margin_at(memory, effect_at(rule, dose), 0.0)
    return error <= 0.0 and error - doubts * math.sqrt(max(variance - located_of(memory.scratch).outside, 0.0)) <= -z


@inline
def propose(memory: Memory, rule: Rule, levels: Floats, patient: Patient, risk: float) -> Bounds:
    """The most that the model would give a patient who may run this risk."""
    settings, progress, at = settings_of(memory.block), progress_of(memory.block), located_of(memory.scratch)
    locate(memory, rule, patient)
    z, unit, rows = at.spread * upper_quantile(risk), at.unit, regression_of(memory, False).totals.rows
    effect = largest_effect(memory, 0.0, z)
    dose, reason = dose_for(rule, min(effect, 1.0)), Reason.TOXICITY_LIMITED if effect < 1.0 else Reason.FULL_DOSE

    # The user has said that the start is safe, and a zero dose teaches nothing.
    is_starting = rows < FIRST_PATIENTS and not (progress.is_alarmed or at.returns)
    if is_starting and (progress.history_rows == 0 or _stands(memory, rule, unit, z, 0.0)):
        dose, reason = unit, Reason.START_DOSE
    lowest = lowest_dose(levels, unit)
    if dose < lowest:
        doubts = TOO_TOXIC if settings.yes_no else PATIENCE * math.log(1.0 + progress.refused)
        if _stands(memory, rule, lowest, settings.quantile if settings.yes_no else z, doubts):
            dose, reason = lowest, Reason.FALLBACK

    tolerated, highest_read, doubted_at = progress.frontier, progress.highest_read, 0.0
    if len(patient.past) > 0:
        own = past_of(patient.past)
        doubted_at = own.doubted_at
        if at.returns:
            tolerated, highest_read = own.tolerated, own.highest_read
    most = max(_step_from(tolerated * unit, settings, levels), unit)
    if settings.yes_no and progress.excess > 0.0:
        most = min(
            most, unit * max(progress.last_dose, progress.second_last_dose, progress.third_last_dose) * (1.0 + 1e-12)
        )
    if doubted_at > 0.0:
        most = min(most, doubted_at * unit * (1.0 + 1e-12))
    if most < dose:
        dose, reason = most, Reason.START_DOSE if most == unit else Reason.STEP_LIMITED
    if highest_read < tolerated:
        most = max(ZEROS_ALLOW * unit, _step_from(highest_read * unit, settings, levels))
        dose, reason = (most, Reason.ZERO_READINGS) if most < dose else (dose, reason)

    if rows > 0 and not math.isnan(settings.target) and patient.allowance > 0.0:
        aim = max((settings.target - patient.baseline) / (rule.threshold - patient.baseline), 1e-6)
        most = dose_for(rule, min(largest_effect(memory, math.log(aim), 0.0), 1.0))
        most = max(most, lowest if len(levels) > 0 else rule.smallest_dose)
        dose, reason = (most, Reason.TARGET) if most < dose else (dose, reason)
    if progress.is_too_toxic:
        dose, reason = 0.0, Reason.LOWEST_LEVEL_TOXIC
    return Bounds(Status.OK, efficacy_bound(memory, rule), patient.allowance / effect, dose, reason, NO_CAUSE)
