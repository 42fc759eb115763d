"""One decision and one update, for any model. Every interface runs these functions.

A state's buffer is the `Rule`, then the dose levels, then the model's block.
"""

import math
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from .backend.inlining import inline, method
from .backend.lanes import padded
from .backend.records import part, unwritable
from .codes import Reason, Status
from .guards import LIMITS_SIZE, braked, is_placebo, limits_of, move_ceiling, stop, watch
from .messages import STOPPED, Bounds, Choice, Patient, Report
from .rule import LARGEST_OUTCOME, RULE_SIZE, Rule, as_given, effect_at, on_curve, round_down, rule_of


class Kernel(Protocol):
    """A model's arithmetic: a named tuple of its block and its scratch space, which starts as zeros.

    Its methods are the five that follow. Only `notice` and `learn` write outside the scratch space.
    """

    def __init__(self, block: Floats, scratch: Floats, /) -> None: ...

    @property
    def block(self) -> Floats: ...


KernelType: TypeAlias = type[Kernel]


@method
def assess(model: Kernel, rule: Rule, levels: Floats, patient: Patient) -> Bounds:
    """Check the context, bound both signals, and say how much is safe."""
    raise NotImplementedError


@method
def forecast(model: Kernel, rule: Rule, patient: Patient, dose: float) -> tuple[float, float]:
    """The expected toxicity at a dose, and its upper bound, for a patient who was just assessed."""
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


def resized(buffer: Floats, block_size: int, scratch_size: int) -> Floats:
    """A copy whose block is cut to size, or extended with zeros."""
    copy = np.empty(block_start(buffer) + block_size)
    kept = min(len(copy), len(buffer))
    copy[:kept], copy[kept:] = buffer[:kept], 0.0
    rule_of(copy).scratch_size = scratch_size
    return copy


@inline
def unnamed(x: Floats, draw: float, buffer: Floats) -> Patient:
    return Patient(unwritable(x), draw, part(buffer, 0, 0), False, part(buffer, 0, 0))


@inline
def named(x: Floats, draw: float, history: Floats, returning: bool) -> Patient:
    """A history is the step's limits and then the model's memory. An empty one gives an unnamed patient."""
    size = min(len(history), LIMITS_SIZE)
    return Patient(unwritable(x), draw, part(history, size, len(history) - size), returning, part(history, 0, size))


@inline
def choose(buffer: Floats, bounds: Bounds, limits: Floats) -> tuple[Status, Choice, int]:
    """The one way from a model's answer to a dose: the patient's limits, the levels, efficacy, and the brake."""
    rule, levels = rule_of(buffer), levels_of(buffer)
    status, safe, reason, cause = bounds.status, min(bounds.dose, rule.maximum), bounds.reason, bounds.cause
    if math.isnan(bounds.efficacy) or math.isnan(bounds.toxicity) or not bounds.dose >= 0.0:
        status = Status.RNG_MISSING if rule.needs_draw else Status.BOUND_NOT_A_NUMBER
    if len(levels) > 0 and safe < levels[0] and reason != Reason.WITHHELD:
        reason = Reason.NEEDS_HISTORY if rule.dosed == 0 else bounds.no_level_reason
    elif len(limits) > 0:
        own = limits_of(limits)
        if 0.0 < own.hold < safe:
            safe, reason = own.hold, Reason.AWAITING_OUTCOME
        if 0.0 < own.ceiling < safe:
            safe, reason = own.ceiling, Reason.AFTER_OVERDOSE

    dose = round_down(safe, levels)
    if not bounds.efficacy >= 0.0:
        dose, reason = 0.0, Reason.NO_BENEFIT
    if braked(rule):
        dose, safe, reason, cause = 0.0, 0.0, Reason.BRAKE, STOPPED
    return status, Choice(dose, safe, bounds.efficacy, bounds.toxicity, reason), cause


@inline
def choose_on_curve(buffer: Floats, efficacy: float, toxicity_bound: float) -> tuple[Status, Choice, int]:
    return choose(buffer, on_curve(rule_of(buffer), efficacy, toxicity_bound), part(buffer, 0, 0))


@inline
def decide(learner: Learner, patient: Patient) -> tuple[Status, Choice, int]:
    """Returns the status, the choice, and what stopped the dose, if anything."""
    buffer = learner.buffer
    return choose(buffer, assess(learner.model, rule_of(buffer), levels_of(buffer), patient), patient.limits)


@inline
def report_of(
    buffer: Floats, dose: float, efficacy: float, toxicity: float, own: bool, measured: bool
) -> tuple[Status, Report]:
    """Check the numbers. `efficacy` is 0 if it was not measured."""
    rule, status = rule_of(buffer), Status.OK
    if rule.level_count > 0 or dose > rule.maximum:
        dose = as_given(dose, rule.maximum, levels_of(buffer))
    if not 0.0 <= dose <= rule.maximum:
        status = Status.DOSE_RANGE
    elif not (math.isfinite(efficacy) and math.isfinite(toxicity)):
        status = Status.OUTCOME_VALUE
    elif dose == 0.0:
        status = Status.OK if is_placebo(rule, efficacy, toxicity) else Status.OUTCOME_WITHOUT_DOSE
    else:
        effect = effect_at(rule, dose)
        if max(abs(efficacy), abs(toxicity)) < LARGEST_OUTCOME * effect:
            return status, Report(dose, efficacy, toxicity, effect, own, measured)
        status = Status.OUTCOME_VALUE
    return status, Report(0.0, 0.0, 0.0, 0.0, own, False)


@inline
def is_complete(rule: Rule, report: Report) -> bool:
    return report.measured or report.dose == 0.0 or not rule.needs_efficacy


@inline
def react(learner: Learner, patient: Patient, report: Report, verdict: Status, number: int) -> None:
    """Show the guards a checked outcome, as soon as it arrives. It is the `number`-th patient's."""
    rule = rule_of(learner.buffer)
    if verdict != Status.OK:
        stop(rule, verdict, report, number)
    if len(patient.limits) > 0 and report.dose > 0.0 and (verdict == Status.OK or report.toxicity > rule.threshold):
        move_ceiling(rule, patient.limits, report, number)
    notice(learner.model, rule, patient, report)


@inline
def absorb(learner: Learner, patient: Patient, report: Report, verdict: Status) -> None:
    """Count the outcome that was just checked, in its turn, and learn it. An impossible one must never raise a dose."""
    rule = rule_of(learner.buffer)
    if verdict == Status.OK or (verdict.value < 0 and braked(rule)):
        learn(learner.model, rule, levels_of(learner.buffer), patient, report)
    rule.patients += 1
    if report.dose > 0.0:
        rule.dosed += 1
        if report.own:
            overdosed = report.toxicity > rule.threshold
            rule.policy_dosed += 1
            rule.overdoses += overdosed
            watch(rule, overdosed)


@inline
def update(
    learner: Learner, patient: Patient, dose: float, efficacy: float, toxicity: float, own: bool, measured: bool
) -> Status:
    """Learn, in place, the outcome whose turn it is."""
    rule = rule_of(learner.buffer)
    status, report = report_of(learner.buffer, dose, efficacy, toxicity, own, measured)
    if status != Status.OK:
        return status
    if not is_complete(rule, report):
        return Status.EFFICACY_MISSING
    verdict = check(learner.model, rule, patient, report)
    if verdict.value > 0:
        return verdict
    react(learner, patient, report, verdict, rule.patients + 1)
    absorb(learner, patient, report, verdict)
    return Status.OK
