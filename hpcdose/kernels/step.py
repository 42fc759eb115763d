"""One decision and one update, for any model. Every interface runs these functions.

A state's buffer is the `Rule`, then the dose levels, then the model's block. Readings come in and go out in the
user's units. In between, models see only the drug's own part of a reading, for which higher is always worse.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from . import guards
from .backend import absent, inline, method, part
from .backend.lanes import padded
from .messages import EXACT, STOPPED, Bounds, Choice, Outcome, Patient, Reason, Report, Status
from .rule import PRINTING_ERROR, RULE_SIZE, Rule, as_given, effect_at, risk_on_curve, round_down, rule_of

LARGEST_OUTCOME = 1e100  # when scaled to the full dose


class Kernel(Protocol):
    """A model's arithmetic: a named tuple of its block and its scratch space, which starts as zeros.

    Its methods are those that follow. Only `notice` and `learn` write outside the scratch space.
    """

    def __init__(self, block: Floats, scratch: Floats, /) -> None: ...

    @property
    def block(self) -> Floats: ...


type KernelType = type[Kernel]


@method
def assess(model: Kernel, rule: Rule, levels: Floats, patient: Patient) -> Bounds:
    """Check the context, bound both signals, and say how much is safe."""
    raise NotImplementedError


@method
def risk(model: Kernel, rule: Rule, patient: Patient, bounds: Bounds, dose: float) -> float:
    """Optional: the chance of an overdose at a dose, for a patient who was just assessed."""
    return risk_on_curve(rule, patient.allowance, bounds, dose) * (dose > 0.0)


@method
def forecast(model: Kernel, rule: Rule, patient: Patient, dose: float) -> tuple[float, float]:
    """The expected toxicity at a dose above zero, and its upper bound, for a patient who was just assessed."""
    raise NotImplementedError


@method
def check(model: Kernel, rule: Rule, patient: Patient, report: Report) -> Status:
    """Refuse whatever `learn` could not take, or raise the alarm at an impossible outcome."""
    raise NotImplementedError


@method
def notice(model: Kernel, rule: Rule, patient: Patient, report: Report) -> None:
    """Optional: react to an outcome the moment that it arrives, in any order."""


@method
def learn(model: Kernel, rule: Rule, levels: Floats, patient: Patient, report: Report) -> None:
    """Learn from the patient who was just checked, in dosing order. Zero doses come here too."""
    raise NotImplementedError


class Learner(NamedTuple):
    """A mutable policy, owned by whoever thawed it. Its fields are private."""

    buffer: Floats
    model: Kernel
    stamp: NDArray[np.void] | None  # see `jit.thaw`


@inline
def block_start(buffer: Floats) -> int:
    return RULE_SIZE + padded(rule_of(buffer).level_count)


@inline
def levels_of(buffer: Floats) -> Floats:
    return part(buffer, RULE_SIZE, rule_of(buffer).level_count)


@inline
def block_of(buffer: Floats) -> Floats:
    return part(buffer, block_start(buffer), len(buffer) - block_start(buffer))


@inline
def patient_of(rule: Rule, x: Floats, draw: float, history: Floats, returning: bool) -> Patient:
    """A history is the step's limits and then the model's memory. An empty one gives an unnamed patient."""
    baseline, allowance = rule.baseline, abs(rule.threshold - rule.baseline)
    entry = rule.baseline_entry if rule.baseline_entry >= 0 else len(x) - 1
    if rule.baseline_scale > 0.0 and 0 <= entry < len(x):  # the model refuses a context that is too short
        baseline += rule.baseline_scale * float(x[entry])
        allowance = abs(rule.threshold - baseline) if (rule.threshold - baseline) * rule.direction >= 0.0 else 0.0
    size = min(len(history), guards.LIMITS_SIZE)
    past = part(history, size, len(history) - size)
    return Patient(part(x, 0, len(x)), draw, baseline, allowance, past, returning, part(history, 0, size))


@inline
def unnamed(x: Floats, draw: float, buffer: Floats) -> Patient:
    return patient_of(rule_of(buffer), x, draw, absent(x), False)


@inline
def count_direction(rule: Rule, patient: Patient) -> None:
    """Where each patient has their own baseline, most patients say whether high or low is bad."""
    if rule.baseline_scale > 0.0:
        rule.direction += 1.0 if patient.baseline < rule.threshold else -1.0


@inline
def reading_of(rule: Rule, patient: Patient, toxicity: float) -> float:
    """A toxicity in the user's units."""
    return patient.baseline + toxicity if patient.baseline <= rule.threshold else patient.baseline - toxicity


@inline
def choose(buffer: Floats, patient: Patient, bounds: Bounds) -> tuple[Status, float, float, Reason, int]:
    """The one way from a model's answer to a dose: the patient's limits, the levels, efficacy, and the brake.

    Returns the status, the dose, the dose before rounding, the reason, and what stopped the dose, if anything.
    """
    rule, levels = rule_of(buffer), levels_of(buffer)
    status, safe, reason, cause = bounds.status, min(bounds.dose, rule.maximum), bounds.reason, bounds.cause
    if math.isnan(bounds.efficacy) or math.isnan(bounds.toxicity) or not bounds.dose >= 0.0:
        status = Status.RNG_MISSING if rule.needs_draw else Status.BOUND_NOT_A_NUMBER
    lowest = levels[0] if len(levels) > 0 else rule.smallest_dose
    if safe < lowest and reason != Reason.WITHHELD and reason != Reason.LOWEST_LEVEL_TOXIC:
        reason = Reason.NEEDS_HISTORY if rule.dosed == 0 else Reason.NO_SAFE_LEVEL
    elif len(patient.limits) > 0:
        safe, reason = guards.within_limits(rule, patient.limits, safe, reason)

    helps = bounds.efficacy >= 0.0  # a processor cannot guess this, so it is a factor and not a branch
    dose, reason = (round_down(safe, levels) if safe >= lowest else 0.0) * helps, reason if helps else Reason.NO_BENEFIT
    if patient.allowance == 0.0:
        dose, safe, reason = 0.0, 0.0, Reason.PAST_THRESHOLD
    if guards.braked(rule):
        dose, safe, reason, cause = 0.0, 0.0, Reason.BRAKE, STOPPED
    return status, dose, safe, reason, cause


@inline
def conclude(learner: Learner, patient: Patient, bounds: Bounds) -> tuple[Status, Choice, int]:
    """`choose`, with all that a user is shown."""
    rule = rule_of(learner.buffer)
    status, dose, safe, reason, cause = choose(learner.buffer, patient, bounds)
    chance = risk(learner.model, rule, patient, bounds, dose) if status == Status.OK else 0.0
    worst = reading_of(rule, patient, bounds.toxicity)
    return status, Choice(dose, safe, bounds.efficacy, worst, reason, chance), cause


@inline
def bounds_for(learner: Learner, patient: Patient) -> Bounds:
    return assess(learner.model, rule_of(learner.buffer), levels_of(learner.buffer), patient)


@inline
def decide(learner: Learner, patient: Patient) -> tuple[Status, Choice, int]:
    """Returns the status, the choice, and what stopped the dose, if anything."""
    return conclude(learner, patient, bounds_for(learner, patient))


@inline
def dose_as_given(buffer: Floats, dose: float) -> float:
    rule = rule_of(buffer)
    return as_given(dose, rule.maximum, levels_of(buffer)) if rule.level_count > 0 or dose > rule.maximum else dose


@inline
def is_own(dose: float, decided: float) -> bool:
    """Whether a dose counts as the policy's. A lower one does, but nothing in place of something shows nothing."""
    return (dose <= decided * (1.0 + PRINTING_ERROR)) & ((dose > 0.0) | (decided == 0.0))


@inline
def report_of(buffer: Floats, patient: Patient, outcome: Outcome) -> tuple[Status, Report]:
    """Check the numbers, and take the baseline from the reading."""
    rule, status = rule_of(buffer), Status.OK
    dose, decided, efficacy, reading, side, measured = outcome
    dose, toxicity = dose_as_given(buffer, dose), reading - patient.baseline
    if patient.baseline > rule.threshold:
        toxicity, side = -toxicity, -side
    overdosed = toxicity > patient.allowance or (toxicity == patient.allowance and side > 0)
    effect = effect_at(rule, dose) if 0.0 < dose <= rule.maximum else 0.0
    if not 0.0 <= dose <= rule.maximum:
        status = Status.DOSE_RANGE
    elif not (math.isfinite(efficacy) and math.isfinite(reading)):
        status = Status.OUTCOME_VALUE
    elif dose == 0.0:
        if not (patient.returning or rule.reads_placebo or guards.is_placebo(rule, efficacy, reading)):
            status = Status.OUTCOME_WITHOUT_DOSE
    elif patient.allowance == 0.0:
        status = Status.PAST_THRESHOLD
    elif side != EXACT and overdosed != (side > 0):
        status = Status.OPEN_LIMIT
    elif max(abs(efficacy), abs(toxicity)) >= LARGEST_OUTCOME * effect:
        status = Status.OUTCOME_VALUE
    own = is_own(dose, decided)
    as_decided = own and dose >= decided * (1.0 - PRINTING_ERROR)
    overdosed = overdosed and dose > 0.0
    return status, Report(dose, efficacy, toxicity, reading, side, effect, overdosed, own, as_decided, measured)


@inline
def examine(learner: Learner, patient: Patient, outcome: Outcome) -> tuple[Status, Report]:
    """Every check on an outcome that has just arrived. It writes nothing, and a status above OK is a refusal."""
    rule = rule_of(learner.buffer)
    status, report = report_of(learner.buffer, patient, outcome)
    if status != Status.OK:
        return status, report
    verdict = check(learner.model, rule, patient, report)
    if verdict.value <= 0 and report.dose > 0.0:
        status = guards.screen(rule, patient.allowance, report)
    return verdict if status == Status.OK else status, report


@inline
def is_complete(rule: Rule, report: Report) -> bool:
    return report.measured or report.dose == 0.0 or not rule.needs_efficacy


@inline
def react(learner: Learner, patient: Patient, report: Report, verdict: Status, number: int) -> None:
    """Show the guards a checked outcome, as soon as it arrives. It is the `number`-th patient's."""
    rule = rule_of(learner.buffer)
    if verdict != Status.OK:
        guards.stop(rule, verdict, report, number)
    if len(patient.limits) > 0:
        guards.lower_ceiling(patient.limits, rule, patient.allowance, report, number)
    if rule.refuses_flags and report.dose > 0.0:
        rule.zeros, rule.ones, rule.amounts = guards.count_flags(rule, report)
    notice(learner.model, rule, patient, report)


@inline
def absorb(learner: Learner, patient: Patient, report: Report, verdict: Status, number: int) -> None:
    """Count the outcome that was just checked, in its turn, and learn it. An impossible one must never raise a dose."""
    rule = rule_of(learner.buffer)
    rule.surprise = 0.0
    if verdict == Status.OK or (verdict.value < 0 and guards.braked(rule)):
        learn(learner.model, rule, levels_of(learner.buffer), patient, report)
    if len(patient.limits) > 0 and verdict == Status.OK and rule.surprise >= 0.0:
        guards.lift_ceiling(patient.limits, rule, patient.allowance, report, number)
    rule.patients += 1
    if report.dose > 0.0:
        rule.dosed += 1
        if report.own:
            rule.policy_dosed += 1
            rule.overdoses += report.overdosed
            guards.watch(rule, report.overdosed)


@inline
def update(learner: Learner, patient: Patient, outcome: Outcome) -> Status:
    """Learn, in place, the outcome whose turn it is."""
    rule = rule_of(learner.buffer)
    verdict, report = examine(learner, patient, outcome)
    if verdict.value > 0:
        return verdict
    if not is_complete(rule, report):
        return Status.EFFICACY_MISSING
    count_direction(rule, patient)
    react(learner, patient, report, verdict, rule.patients + 1)
    absorb(learner, patient, report, verdict, rule.patients + 1)
    return Status.OK
