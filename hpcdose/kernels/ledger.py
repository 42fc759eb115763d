"""Visits whose outcomes come in any order. The guards see each outcome at once, and the model learns in dosing order.

High results are often the late ones, so the outcomes at hand are a biased sample. Any leading stretch
of the dosing order is not. This is the one place that keeps that order, for `Trial` and the simulator.
"""

import math
from typing import NamedTuple

from ..arrays import Floats
from . import step
from .backend.inlining import called, inline
from .backend.records import part, record
from .codes import Status
from .guards import LIMITS_SIZE, braked, limits_of, next_evidence, stop, watch
from .messages import Choice, Patient
from .rule import rule_of
from .step import Learner

PENDING, REPORTED, LOST = range(3)
UNNAMED = -1


class Clock:
    width: int  # of a context
    entry_mask: int  # each ring has a power of two of rows
    context_mask: int
    count: int  # visits so far
    head: int  # the first visit that the model has not passed
    arrivals: int
    scanned: int  # entries before this one hold the brake's evidence
    last_overdose: int  # a number, which is a row plus 1


class Entry:
    """One visit. An unknown outcome is NaN."""

    dose: float
    efficacy: float
    toxicity: float
    own: bool
    stage: int
    answered: bool  # for a zero dose, which is settled at once: whether it has since been reported
    arrival: int  # the outcome's rank in the order of arrival, or 0
    patient: int
    returning: bool
    previous: int  # the number of their dosed visit before this one
    evidence: float
    brake_count: int


clock_of, CLOCK_SIZE = record(Clock)
entry_of, _ = record(Entry)
ENTRY_SIZE = len(Entry.__annotations__)


class Ledger(NamedTuple):
    """`entries` and `contexts` are rings, which hold at least every visit from the head on."""

    learner: Learner
    clock: Floats
    entries: Floats
    contexts: Floats
    histories: Floats


@inline
def rewind(clock: Clock) -> None:
    clock.count = clock.head = clock.arrivals = clock.scanned = clock.last_overdose = 0


@inline
def entry_at(ledger: Ledger, row: int) -> Entry:
    return entry_of(part(ledger.entries, (row & clock_of(ledger.clock).entry_mask) * ENTRY_SIZE, ENTRY_SIZE))


@inline
def _context_at(ledger: Ledger, row: int) -> Floats:
    clock = clock_of(ledger.clock)
    return part(ledger.contexts, (row & clock.context_mask) * clock.width, clock.width)


@inline
def _history_of(ledger: Ledger, who: int) -> Floats:
    size = 0 if who == UNNAMED else LIMITS_SIZE + rule_of(ledger.learner.buffer).past_size
    return part(ledger.histories, who * size, size)


@inline
def _patient_at(ledger: Ledger, row: int) -> Patient:
    entry = entry_at(ledger, row)
    return step.named(_context_at(ledger, row), math.nan, _history_of(ledger, entry.patient), entry.returning != 0)


@inline
def call_in(ledger: Ledger, x: Floats, draw: float, who: int) -> Patient:
    """The patient as the step is to see them, held to their last dose if the model has not seen its outcome."""
    history = _history_of(ledger, who)
    if who == UNNAMED:
        return step.named(x, draw, history, False)
    limits, head = limits_of(history), clock_of(ledger.clock).head
    number = limits.latest
    while number > head and entry_at(ledger, number - 1).dose == 0.0:
        number = entry_at(ledger, number - 1).previous
    limits.hold = entry_at(ledger, number - 1).dose if number > head else limits.lost_dose
    return step.named(x, draw, history, limits.visits > 0)


@inline
def enter(ledger: Ledger, x: Floats, dose: float, own: bool, who: int) -> int:
    """Add a pending visit, and return its row. The context has the clock's width."""
    clock = clock_of(ledger.clock)
    row = clock.count
    entry, kept = entry_at(ledger, row), _context_at(ledger, row)
    for j in range(len(kept)):
        kept[j] = x[j]
    entry.dose, entry.efficacy, entry.toxicity, entry.own = dose, math.nan, math.nan, bool(own)
    entry.stage, entry.answered, entry.arrival = PENDING, False, 0
    entry.patient, entry.returning, entry.previous = who, False, 0
    if who != UNNAMED:
        limits = limits_of(_history_of(ledger, who))
        entry.returning, entry.previous = limits.visits > 0, limits.latest
        limits.visits += 1
        if dose > 0.0:
            limits.latest = row + 1
    clock.count += 1
    return row


@inline
def admit(ledger: Ledger, x: Floats, draw: float, who: int) -> tuple[Status, Choice, int]:
    """Decide, and enter the visit. The caller settles a zero dose at once, as it waits for nothing."""
    status, choice, cause = step.decide(ledger.learner, call_in(ledger, x, draw, who))
    if status == Status.OK and len(x) != clock_of(ledger.clock).width:
        status = Status.CONTEXT_LENGTH
    if status == Status.OK:
        enter(ledger, x, choice.dose, True, who)
    return status, choice, cause


@inline
def override(
    ledger: Ledger, x: Floats, row: int, dose: float, efficacy: float, toxicity: float, measured: bool
) -> Status:
    """Enter a dose that was given where `row` had none, as an external visit with its outcome; or change nothing."""
    learner, who = ledger.learner, entry_at(ledger, row).patient
    status, report = step.report_of(learner.buffer, dose, efficacy, toxicity, False, measured)
    if status == Status.OK:
        status = step.check(learner.model, rule_of(learner.buffer), call_in(ledger, x, math.nan, who), report)
    if status.value > 0:
        return status
    entry_at(ledger, row).answered = True
    return settle(ledger, enter(ledger, x, dose, False, who), (dose, efficacy, toxicity, False, measured), False)


@inline
def _is_watched(entry: Entry) -> bool:
    """An unknown outcome counts as the policy's, and as no overdose. That only lowers the evidence."""
    return (entry.own != 0 and entry.dose > 0.0) or (entry.stage == PENDING and math.isnan(entry.toxicity))


@inline
def _look_ahead(ledger: Ledger) -> None:
    """Show the brake the overdoses that the model cannot learn from yet, each in its place in the dosing order."""
    rule, clock = rule_of(ledger.learner.buffer), clock_of(ledger.clock)
    first, evidence, count = clock.head, rule.brake_evidence, rule.brake_count
    if clock.scanned > first:
        first = clock.scanned
        evidence, count = entry_at(ledger, first - 1).evidence, entry_at(ledger, first - 1).brake_count
    for row in range(first, clock.last_overdose):
        entry = entry_at(ledger, row)
        if _is_watched(entry):
            count += 1
            evidence = next_evidence(rule, evidence, count, entry.toxicity > rule.threshold)
        if evidence >= rule.brake_limit:
            rule.brake_evidence = evidence
            return
        entry.evidence, entry.brake_count, clock.scanned = evidence, count, row + 1


@inline
def _pass_head(ledger: Ledger, checked: int, verdict: Status) -> None:
    """Take in the settled visit at the head. Row `checked` has just had this verdict; any other needs a fresh one."""
    learner, row = ledger.learner, clock_of(ledger.clock).head
    rule, entry, patient = rule_of(learner.buffer), entry_at(ledger, row), _patient_at(ledger, row)
    if entry.stage == REPORTED:
        measured = not math.isnan(entry.efficacy)
        efficacy = entry.efficacy if measured else 0.0
        report = step.report_of(learner.buffer, entry.dose, efficacy, entry.toxicity, entry.own != 0, measured)[1]
        if row != checked:
            verdict = step.check(learner.model, rule, patient, report)
            if verdict.value < 0:
                stop(rule, verdict, report, row + 1)
        step.absorb(learner, patient, report, verdict)
    elif _is_watched(entry):
        watch(rule, entry.toxicity > rule.threshold)
    if entry.patient != UNNAMED and entry.dose > 0.0:
        limits_of(patient.limits).lost_dose = entry.dose if entry.stage == LOST else 0.0


@called
def settle(ledger: Ledger, row: int, outcome: tuple[float, float, float, bool, bool], lost: bool) -> Status:
    """Take what became of a pending visit: its dose, efficacy, toxicity, whether the dose was the policy's, and
    whether efficacy was measured. If it is `lost`, the toxicity may be NaN. It stays pending for a needed efficacy.
    """
    dose, efficacy, toxicity, own, measured = outcome
    learner, clock, entry = ledger.learner, clock_of(ledger.clock), entry_at(ledger, row)
    rule, verdict, is_complete = rule_of(learner.buffer), Status.OK, False
    if entry.stage != PENDING:
        return Status.SETTLED
    if not (lost and math.isnan(toxicity)):
        patient = _patient_at(ledger, row)
        status, report = step.report_of(learner.buffer, dose, efficacy, toxicity, own, measured)
        verdict = step.check(learner.model, rule, patient, report) if status == Status.OK else status
        if verdict.value > 0:
            return verdict
        entry.dose, entry.toxicity, entry.own = report.dose, toxicity, bool(own)
        entry.efficacy = efficacy if measured or report.dose == 0.0 else math.nan
        step.react(learner, patient, report, verdict, row + 1)
        is_complete = step.is_complete(rule, report)
    clock.arrivals += 1
    entry.stage, entry.arrival = REPORTED if is_complete else LOST if lost else PENDING, clock.arrivals

    if entry.toxicity > rule.threshold:
        clock.scanned, clock.last_overdose = min(clock.scanned, row), max(clock.last_overdose, row + 1)
    elif not _is_watched(entry):
        clock.scanned = min(clock.scanned, row)
    while clock.head < clock.count and entry_at(ledger, clock.head).stage != PENDING:
        _pass_head(ledger, row, verdict)
        clock.head += 1
    if clock.last_overdose > clock.head and not braked(rule):
        _look_ahead(ledger)
    return Status.OK
