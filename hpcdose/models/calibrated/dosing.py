"""From a patient's outlook to a dose: the bound, the fallback, the target, and the cap on a step."""

import math
from typing import NamedTuple

from ...arrays import Floats
from ...kernels.backend.inlining import inline
from ...kernels.codes import Reason, Status
from ...kernels.messages import NO_CAUSE, Bounds, Patient
from ...kernels.rule import Rule, dose_within, effect_at, next_level
from .curve import Outlook, as_they_read, at_face_value, bound_for, exponent_of
from .layout import Memory, Progress, Settings, forecaster_of, progress_of, settings_of, tally_in
from .own_limits import own_least, own_most, own_ratio_of, step_from
from .predicting import efficacy_bound, goes_by_past, look
from .scores import Scores, is_ready, is_settled, margin, plain_margin
from .visits import past_of

MOST_RESTARTS = 3
# With no detection limit, readings of zero take the dose to at most this many starting doses.
ZEROS_ALLOW = 4.0
# Early on, no step is taken while the outcomes that wait their turn number this share of the scores.
HELD_UP = 0.2


class Offer(NamedTuple):
    dose: float
    reason: Reason


class Experience(NamedTuple):
    """The doses that the trial has seen or, for a returning patient, that they have."""

    tolerated: float
    highest_read: float
    fallback: float  # lack of data alone does not take the dose below this
    least: float  # nor does anything that the regression says


@inline
def fallback_dose(progress: Progress, levels: Floats) -> float:
    """A zero dose teaches nothing, and a tiny one teaches only the assay's noise."""
    return levels[0] if len(levels) > 0 else 0.5 * progress.start_dose


@inline
def nothing_read(progress: Progress) -> bool:
    return progress.highest_reading < progress.floor


@inline
def _experience(block: Floats, rule: Rule, levels: Floats, past: Floats, returns: bool, ratio: float) -> Experience:
    least = 0.0 if math.isnan(ratio) else own_least(block, rule, levels, past, ratio)
    if returns:
        own = past_of(past)
        return Experience(own.tolerated, own.highest_read, own.fallback, least)
    progress, delta = progress_of(block), settings_of(block).delta
    fallback = fallback_dose(progress, levels)
    if not is_settled(tally_in(block, False), delta):
        least = max(least, min(fallback, 0.5 * dose_within(rule, progress.worst_ratio)))
    is_sound = progress.fallback_overdoses <= delta * progress.fallback_given
    return Experience(progress.frontier, progress.highest_read, fallback if is_sound else 0.0, least)


@inline
def _lesser(offer: Offer, dose: float, reason: Reason) -> Offer:
    return Offer(dose, reason) if dose < offer.dose else offer


@inline
def _at_least(safe: float, least: float) -> Offer:
    return Offer(least, Reason.FALLBACK) if safe < least else Offer(safe, Reason.TOXICITY_LIMITED)


@inline
def _safe_dose(
    settings: Settings, rule: Rule, scores: Scores, outlook: Outlook, seen: Experience, level: float
) -> tuple[Offer, float]:
    """The dose that the bound allows, or the fallback; and the bound."""
    z = outlook.spread * margin(scores, settings.delta, level, settings.early_quantile)
    bound = bound_for(outlook, settings.logarithmic, z, rule.threshold)
    safe, least = dose_within(rule, bound), seen.least
    if max(safe, least) < seen.fallback:
        z = outlook.spread * plain_margin(scores, settings.delta, level, settings.normal_quantile)
        plain = dose_within(rule, bound_for(at_face_value(outlook), settings.logarithmic, z, rule.threshold))
        least = max(least, min(seen.fallback, plain))
    return _at_least(safe, least), bound


@inline
def _pulled_back(outlook: Outlook, dose: float, frontier: float) -> float:
    """Past the doses tolerated, do not count on a curve that is flatter than proportional."""
    exponent = exponent_of(outlook)
    return frontier * math.pow(dose / frontier, exponent) if dose > frontier and exponent < 1.0 else math.inf


@inline
def _capped(offer: Offer, settings: Settings, levels: Floats, seen: Experience, start: float) -> Offer:
    step = step_from(seen.tolerated, settings, levels)
    offer = _lesser(offer, max(step, start), Reason.STEP_LIMITED if step > start else Reason.START_DOSE)
    if seen.highest_read < seen.tolerated:
        allowed = max(ZEROS_ALLOW * start, step_from(seen.highest_read, settings, levels))
        return _lesser(offer, allowed, Reason.ZERO_READINGS)
    return offer


@inline
def propose(memory: Memory, rule: Rule, levels: Floats, patient: Patient, level: float) -> Bounds:
    """The most that the model would give a patient who may run the risk `level`."""
    settings, progress = settings_of(memory.block), progress_of(memory.block)
    returns = goes_by_past(memory.block, patient.past)
    scores = forecaster_of(memory, returns).scores
    outlook = look(memory, patient.x, patient.past, returns)[0]
    own_ratio, start = own_ratio_of(memory, patient), progress.start_dose
    seen = _experience(memory.block, rule, levels, patient.past, returns, own_ratio)
    offer = _capped(Offer(rule.maximum, Reason.FULL_DOSE), settings, levels, seen, start)
    frontier, predicts = max(seen.tolerated, start), is_ready(scores.tally) and not nothing_read(progress)
    # While learning is held up, one fit doses many patients, and its errors do not average out.
    is_held_up = progress.waiting > HELD_UP * scores.tally.count and not is_settled(scores.tally, settings.delta)
    # With no fit there is no step, unless nothing has been read: then each three patients earn one.
    if is_held_up or not (predicts or nothing_read(progress)):
        held = max(frontier, seen.least)
        offer = _lesser(offer, held, Reason.STEP_LIMITED if held > start else Reason.START_DOSE)

    if predicts:
        safe, bound = _safe_dose(settings, rule, scores, outlook, seen, level)
        if settings.learns_curve:
            pulled = _pulled_back(outlook, rule.maximum * rule.threshold / bound, frontier)
            if returns:  # or a patient whose curve really is flat would never leave their level
                pulled = max(pulled, next_level(frontier, levels))
            offer = _lesser(offer, pulled, Reason.STEP_LIMITED)
    else:
        safe = _at_least(dose_within(rule, progress.worst_ratio), seen.least)
        bound = max(progress.worst_ratio, rule.threshold / effect_at(rule, offer.dose))
    offer = _lesser(offer, safe.dose, safe.reason)
    offer = _lesser(offer, own_most(settings, rule, patient.past), Reason.STEP_LIMITED)

    if settings.aim < rule.threshold:
        median = progress.worst_ratio if math.isnan(own_ratio) else own_ratio
        if predicts:
            median = bound_for(as_they_read(outlook), settings.logarithmic, 0.0, settings.aim)
        wanted = dose_within(rule, median * rule.threshold / settings.aim)
        offer = _lesser(offer, max(wanted, levels[0]) if len(levels) > 0 else wanted, Reason.TARGET)

    given_up = progress.restarts == MOST_RESTARTS and not is_settled(scores.tally, settings.delta)
    no_level = Reason.LOWEST_LEVEL_TOXIC if given_up else Reason.NO_SAFE_LEVEL
    efficacy = efficacy_bound(memory, patient.x, returns)
    return Bounds(Status.OK, efficacy, bound, offer.dose, offer.reason, no_level, NO_CAUSE)
