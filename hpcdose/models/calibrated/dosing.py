"""From a patient's forecast to a dose: the δ quantile of their tolerance, and the few rules around it."""

import math

from ...arrays import Floats
from ...kernels.backend import called, inline
from ...kernels.guards import limits_of
from ...kernels.messages import NO_CAUSE, Bounds, Patient, Reason, Status
from ...kernels.numerics import ROW, normal_cdf, place, upper_quantile
from ...kernels.rule import ROUNDING_GUARD, Rule, as_given, dose_for, effect_at, next_level
from .forecasting import Forecast, Forecaster, Work, forecast_of, locate, moved
from .learner import EFFICACY
from .returning import past_of

FIRST_PATIENTS, FEWEST_EFFICACIES = 3, 20
ZEROS_ALLOW = 4.0  # starting doses
# Standard deviations of evidence against the lowest dose: for each factor of e in those refused, and for yes or no.
PATIENCE, TOO_TOXIC = 0.3, 1.5
FLAT = 0.6  # a step is divided by this power of the curve's flatness


@inline
def _kept(work: Work) -> Forecast:
    kept = work.at_threshold
    return Forecast(kept[0], kept[1], kept[2], kept[3], kept[4], kept[5])


@called
def _largest_effect(work: Work, forecast: Forecast, z: float) -> float:
    """Of the dose at which the reading just forecast is passed with the chance 1 − Φ(z)."""
    error, variance, with_slope, slope_variance, slope, flatness = forecast
    step = (-error - z * math.sqrt(1.0 + variance)) / slope
    if step > 0.0:  # the error is linear in the step and its variance quadratic; this root does not cancel
        a, b, c = 1.0 - z * z * slope_variance, error - z * z * with_slope, error * error - z * z * (1.0 + variance)
        step = c / ((math.sqrt(max(b * b - a * c, 0.0)) - min(b, -1e-9)) * slope)
        step *= math.pow(flatness, -FLAT) if flatness > 1.0 else 1.0  # a flat curve may turn steep
    return work.steady * math.exp(min(max(work.usual + step, -200.0), 200.0))


@inline
def error_at(work: Work, forecast: Forecast, effect: float) -> tuple[float, float]:
    """The error and its variance, were a dose with this effect kept up.

    Below the usual dose the variance is held, or no dose might ever seem safe.
    """
    step = math.log(max(effect / work.steady, 1e-300)) - work.usual
    return forecast.error + forecast.slope * step, moved(forecast, max(step, 0.0))[1]


@called
def stands(work: Work, forecast: Forecast, effect: float, z: float, allowed_sd: float) -> bool:
    """Whether a dose would be safe if the forecast were out by so many standard deviations, and likely is anyway."""
    error, variance = error_at(work, forecast, effect)
    return error <= 0.0 and error - allowed_sd * math.sqrt(max(variance - work.outside, 0.0)) <= -z


@called
def step_from(model: Forecaster, tolerated: float, levels: Floats) -> float:
    higher = next_level(tolerated * ROUNDING_GUARD, levels) if tolerated > 0.0 else 0.0
    return higher if model.free == 1 and higher > 0.0 else max(model.max_step * tolerated, higher)


@inline
def _efficacy_bound(model: Forecaster, work: Work, rule: Rule) -> float:
    """An optimistic efficacy. A refusal teaches nothing, so each one widens it, and bad luck cannot end dosing."""
    first, measured = model.learnt.first, model.learnt.efficacies
    if measured < FEWEST_EFFICACIES:
        return math.inf
    if work.returns:
        place(first, work.first, work.x)
    variance = max(first.scatter[EFFICACY * (ROW + 1)], 0.0) * (1.0 + first.weight * work.first.leverage)
    margin = math.sqrt(variance * math.log(rule.patients + 1.0) / (measured * (measured - 1.0)))
    return float(first.means[EFFICACY] + work.first.predicted[EFFICACY] + margin)


@inline
def propose(model: Forecaster, work: Work, rule: Rule, levels: Floats, patient: Patient, risk: float) -> Bounds:
    """The most that the model would give a patient who may run this risk."""
    learnt, is_yes_no, kept = model.learnt, model.free == 1, work.at_threshold
    locate(model, work, rule, patient, limits_of(patient.limits).undosed_reading if len(patient.limits) else 0.0)
    if learnt.waiting > learnt.visits > 0:  # a young fit's error is now being repeated on many patients
        risk *= learnt.visits * learnt.visits / (learnt.waiting * learnt.waiting)
    if work.risk != risk:  # else this patient is like the last, as in a cohort with no covariates
        work.risk, work.z, found = risk, upper_quantile(risk) * work.spread, forecast_of(learnt, work, 0.0)
        kept[0], kept[1], kept[2], kept[3], kept[4], kept[5] = found
        work.effect = _largest_effect(work, found, work.z)
    forecast, effect, z, unit = _kept(work), work.effect, work.z, work.unit
    lowest = levels[0] if len(levels) > 0 else 0.5 * unit
    dose, reason = dose_for(rule, min(effect, 1.0)), Reason.TOXICITY_LIMITED if effect < 1.0 else Reason.FULL_DOSE

    # The user has said that the start is safe, and a zero dose teaches nothing.
    is_starting = learnt.first.rows < FIRST_PATIENTS and not (learnt.is_alarmed or work.returns)
    is_untested = learnt.history_rows == 0 and learnt.visits <= FIRST_PATIENTS
    if is_starting and (is_untested or stands(work, forecast, effect_at(rule, unit), z, 0.0)):
        dose, reason = unit, Reason.START_DOSE
    if dose < lowest:
        allowed_sd = TOO_TOXIC if is_yes_no else PATIENCE * math.log(1.0 + learnt.refused)
        if stands(work, forecast, effect_at(rule, lowest), model.quantile if is_yes_no else z, allowed_sd):
            dose, reason = lowest, Reason.FALLBACK
        elif len(levels) == 0:  # doubt alone no more than halves what the forecast would allow at face value
            face_value = work.steady * math.exp(work.usual - (forecast.error + z) / forecast.slope)
            least = min(0.5 * dose_for(rule, min(face_value, 1.0)), lowest)
            dose, reason = (least, Reason.FALLBACK) if dose < least else (dose, reason)

    # No dose is more than a step above those tolerated.
    tolerated, highest_read, held = learnt.tolerated[0], learnt.highest_read, math.inf
    if is_yes_no and learnt.excess > 1e-9:
        held = max(learnt.latest[0], learnt.latest[1], learnt.latest[2])
    if len(patient.past) > 0:
        own = past_of(patient.past)
        tolerated, highest_read = (own.tolerated, own.highest_read) if work.returns else (tolerated, highest_read)
        held = min(held, own.most) if own.most > 0.0 else held
        # Doubt about others does not cut, or stall, a patient whose own readings are far under the threshold.
        least = unit * min(0.25 * own.most, own.tolerated * (model.max_step if own.visits >= FIRST_PATIENTS else 1.0))
        if dose < least and learnt.share == 0 and stands(work, forecast, effect_at(rule, least), z, 0.0):
            dose, reason = least, Reason.FALLBACK
    most = min(max(step_from(model, tolerated * unit, levels), unit), held * unit)
    if most < dose:
        dose, reason = most, Reason.START_DOSE if most == unit else Reason.STEP_LIMITED
    if highest_read < tolerated:
        most = max(ZEROS_ALLOW * unit, step_from(model, highest_read * unit, levels))
        dose, reason = (most, Reason.ZERO_READINGS) if most < dose else (dose, reason)

    if learnt.visits > 0 and not math.isnan(model.target) and patient.allowance > 0.0:
        aim = math.log(max((model.target - patient.baseline) / (rule.threshold - patient.baseline), 1e-6))
        most = dose_for(rule, min(_largest_effect(work, forecast_of(learnt, work, aim), 0.0), 1.0))
        most = max(most, lowest if len(levels) > 0 else rule.smallest_dose)
        dose, reason = (most, Reason.TARGET) if most < dose else (dose, reason)
    if learnt.is_too_toxic:
        dose, reason = 0.0, Reason.LOWEST_LEVEL_TOXIC
    dose = as_given(dose, rule.maximum, levels)  # a level that is per unit may come back a little short
    return Bounds(Status.OK, _efficacy_bound(model, work, rule), patient.allowance / effect, dose, reason, NO_CAUSE)


@inline
def _chance_of(work: Work, forecast: Forecast, effect: float) -> float:
    error, variance = error_at(work, forecast, effect)
    return normal_cdf(error / (work.spread * math.sqrt(1.0 + variance)))


@inline
def risk_at(model: Forecaster, work: Work, patient: Patient, effect: float) -> float:
    """For the patient last proposed a dose. It is NaN at first, and while their own last reading is not learnt."""
    is_waiting = len(patient.limits) > 0 and limits_of(patient.limits).hold > 0.0
    if is_waiting or model.learnt.visits <= FIRST_PATIENTS:
        return math.nan
    return _chance_of(work, _kept(work), effect)


@called
def reading_at(model: Forecaster, work: Work, effect: float, risk: float) -> float:
    """The reading, in thresholds, that is passed with this chance, or infinity. Bisection starts at the threshold."""
    low, high = -10.0, 10.0
    for _ in range(32):
        middle = 0.5 * (low + high)
        is_likelier = _chance_of(work, forecast_of(model.learnt, work, middle), effect) > risk
        low, high = (middle, high) if is_likelier else (low, middle)
    return math.exp(high) if high < 10.0 else math.inf
