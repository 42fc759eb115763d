"""What an outcome teaches, and how the model starts afresh when it has been misled."""

import math

from ...arrays import Floats
from ...kernels.backend.inlining import inline
from ...kernels.messages import Patient, Report
from ...kernels.rule import Rule, dose_within
from .dosing import MOST_RESTARTS, fallback_dose, nothing_read, propose
from .forecaster import Reading, grade
from .layout import (
    Memory,
    forecaster_of,
    forecaster_start,
    groups_start,
    latest_in,
    outdate,
    progress_of,
    settings_of,
    tally_in,
)
from .own_limits import read_under_floor
from .predicting import expected_efficacy, goes_by_past, look
from .regression import include
from .scores import FEWEST_SCORES, drop_largest, is_settled
from .visits import has_past, past_of, remember

# A reading is low if it is under this share of the aim.
LOW = 0.1
SMALLEST_START = 1e-200


@inline
def _forget(memory: Memory, returns_only: bool) -> None:
    """Empty the forecasters. The debts stay, so the promise does."""
    block, dim = memory.block, settings_of(memory.block).dim
    outdate(memory.scratch)
    for at in range(forecaster_start(dim, returns_only), groups_start(dim)):
        block[at] = 0.0
    if not returns_only:
        progress_of(block).measured = 0


@inline
def _move_floor(memory: Memory, patient: Patient, report: Report) -> None:
    """A low reading's logarithm may be all noise. But a floor hides a steep curve, so it waits for evidence."""
    settings, progress = settings_of(memory.block), progress_of(memory.block)
    low, is_early = LOW * settings.aim, not is_settled(tally_in(memory.block, False), settings.delta)
    is_sinking = is_early and report.dose <= 0.5 * progress.start_dose and not progress.start_too_high
    is_noise = report.toxicity <= 0.0 or (report.toxicity < low and is_sinking and not has_past(patient.past))
    if is_noise and progress.floor < low:
        progress.floor = low
        if is_early:
            _forget(memory, False)
    elif nothing_read(progress) and report.toxicity >= progress.floor:
        _forget(memory, False)  # all that they hold is the floor


@inline
def _note_dose(block: Floats, rule: Rule, levels: Floats, patient: Patient, report: Report) -> None:
    """Keep what the caps and the fallback go by."""
    settings, progress = settings_of(block), progress_of(block)
    dose, overdosed = report.dose, report.toxicity > rule.threshold
    tolerated = 0.0 if overdosed else dose
    # People type 0 for a result that is not back yet.
    read = 0.0 if report.toxicity == 0.0 and settings.logarithmic and settings.detection_limit == 0.0 else dose
    progress.highest_reading = max(progress.highest_reading, report.toxicity)
    if report.toxicity > LOW * settings.aim:
        progress.worst_ratio = max(progress.worst_ratio, report.toxicity / report.effect)
    if not goes_by_past(block, patient.past):
        progress.frontier = max(progress.frontier, min(progress.second_highest, tolerated))
        progress.second_highest = max(progress.second_highest, min(progress.highest, tolerated))
        progress.highest, progress.highest_read = max(progress.highest, tolerated), max(progress.highest_read, read)
        progress.start_too_high |= report.toxicity > settings.aim and dose <= progress.start_dose
        if dose <= fallback_dose(progress, levels):
            progress.fallback_given += 1
            progress.fallback_overdoses += overdosed
    if len(patient.past) > 0:
        own = past_of(patient.past)
        own.tolerated, own.highest_read = max(own.tolerated, tolerated), max(own.highest_read, read)
        own.fallback = tolerated


@inline
def _reading_of(block: Floats, report: Report) -> Reading:
    if not settings_of(block).logarithmic:
        return Reading(0.0, report.toxicity / report.effect, False)
    dose, floor = math.log(report.effect), progress_of(block).floor
    return Reading(dose, math.log(max(report.toxicity, floor)) - dose, report.toxicity < floor)


@inline
def _begin_again(block: Floats, past: Floats, reading: Reading) -> bool:
    """Drop a past that was all under the floor: a change taken from the floor would flatten the curve.

    Returns whether this reading teaches as a first visit, which it does if it was measured and dosed as one.
    """
    own, teaches = past_of(past), not (reading.censored or goes_by_past(block, past))
    if not (reading.censored and reading.dose == own.latest_dose):  # a run at one dose is still counted
        own.visits = 0
    return teaches


@inline
def learn_dosed(memory: Memory, rule: Rule, levels: Floats, patient: Patient, report: Report) -> None:
    """A patient's first dose teaches one forecaster, and their later ones the other."""
    settings, progress = settings_of(memory.block), progress_of(memory.block)
    progress.stalled = 0
    if settings.logarithmic:
        _move_floor(memory, patient, report)
    _note_dose(memory.block, rule, levels, patient, report)

    reading = _reading_of(memory.block, report)
    if read_under_floor(memory.block, patient.past) and not _begin_again(memory.block, patient.past, reading):
        remember(patient.past, settings.dim, patient.x, reading.dose, reading.response)
        return
    returns = has_past(patient.past)
    scores, fit = forecaster_of(memory, returns)
    outlook, placed = look(memory, patient.x, patient.past, returns)
    response, overshoot = reading.response, 0.0
    if fit.sums.rows > 0:
        response, overshoot = grade(scores, outlook, reading, settings.logarithmic, settings.delta)
    own_dose, own_response, efficacy = 0.0, 0.0, expected_efficacy(fit)
    if returns:
        own_dose, own_response = past_of(patient.past).dose, past_of(patient.past).response
        own_response += latest_in(memory.scratch, True).change
    elif report.measured:
        efficacy = report.efficacy / report.effect
        progress.measured += 1
    include(fit, placed, reading.dose - own_dose, response - own_response, overshoot, efficacy)
    outdate(memory.scratch)
    if len(patient.past) > 0:
        remember(patient.past, settings.dim, patient.x, reading.dose, response)


@inline
def _restart(memory: Memory, rule: Rule, levels: Floats, returns: bool) -> None:
    progress = progress_of(memory.block)
    progress.restarts += 1
    _forget(memory, returns)
    if not returns:
        implied = dose_within(rule, progress.worst_ratio)
        progress.start_dose = levels[0] if len(levels) > 0 else min(progress.start_dose, max(implied, SMALLEST_START))
        progress.highest = progress.second_highest = progress.frontier = progress.worst_ratio = 0.0
        progress.fallback_given = progress.fallback_overdoses = 0


@inline
def learn_undosed(memory: Memory, rule: Rule, levels: Floats, patient: Patient) -> None:
    """After 1/δ patients in a row for whom no dose seemed safe, suspect a wild outcome."""
    delta, progress = settings_of(memory.block).delta, progress_of(memory.block)
    offer = propose(memory, rule, levels, patient, delta)
    progress.refused += offer.efficacy < 0.0
    progress.stalled += offer.dose < levels[0] if len(levels) > 0 else offer.dose == 0.0
    if progress.stalled * delta >= 1.0:
        progress.stalled = 0
        returns = goes_by_past(memory.block, patient.past)
        scores = forecaster_of(memory, returns).scores
        if is_settled(scores.tally, delta) and scores.tally.kept > FEWEST_SCORES:
            drop_largest(scores)
            outdate(memory.scratch)
        elif progress.restarts < MOST_RESTARTS:
            _restart(memory, rule, levels, returns)
