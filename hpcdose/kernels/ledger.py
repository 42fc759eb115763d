"""Visits whose outcomes come in any order. The guards see each outcome at once, and the model learns in dosing order.

High results are often the late ones, so the outcomes at hand are a biased sample. Any leading stretch
of the dosing order is not. This is the one place that keeps that order, for `Trial` and the simulator.
"""

import math
from typing import NamedTuple

from ..arrays import Floats
from . import step
from .backend import called, inline, method, part, record
from .guards import LIMITS_SIZE, braked, limits_of, lower_ceiling, next_evidence, stop, watch
from .messages import EXACT, Choice, Outcome, Patient, Status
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


class LedgerEntry:
    """One visit. An unknown outcome is NaN."""

    dose: float
    decided: float  # the policy's dose, or NaN if someone else chose
    efficacy: float
    toxicity: float  # the reading, in the user's units
    side: int
    baseline: float
    allowance: float
    own: bool
    overdosed: bool
    surprise: float  # see `Rule`
    stage: int
    answered: bool  # for a zero dose, which is settled at once: whether it has since been reported
    arrival: int  # the outcome's rank in the order of arrival, or 0
    patient: int
    returning: bool
    previous: int  # the number of their dosed visit before this one
    evidence: float
    brake_count: int


clock_of, CLOCK_SIZE = record(Clock)
entry_of, _ = record(LedgerEntry)
ENTRY_SIZE = len(LedgerEntry.__annotations__)


class Ledger(NamedTuple):
    """`entries` and `contexts` are rings, which hold at least every visit from the head on."""

    learner: Learner
    clock: Floats
    entries: Floats
    contexts: Floats
    histories: Floats

    def is_pending(self, row: int) -> bool:
        return entry_at(self, row).stage == PENDING


@inline
def rewind(clock: Clock) -> None:
    clock.count = clock.head = clock.arrivals = clock.scanned = clock.last_overdose = 0


@inline
def entry_at(ledger: Ledger, row: int) -> LedgerEntry:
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
    entry, rule = entry_at(ledger, row), rule_of(ledger.learner.buffer)
    now = step.patient_of(rule, _context_at(ledger, row), math.nan, _history_of(ledger, entry.patient), False)
    return Patient(now.x, math.nan, entry.baseline, entry.allowance, now.past, entry.returning != 0, now.limits)


@inline
def call_in(ledger: Ledger, x: Floats, draw: float, who: int) -> Patient:
    """The patient as the step is to see them, held to their last dose if the model has not seen its outcome."""
    history, returning = _history_of(ledger, who), False
    if who != UNNAMED:
        limits, head = limits_of(history), clock_of(ledger.clock).head
        number, returning = limits.last_dosed, limits.visits > 0
        while number > head and entry_at(ledger, number - 1).dose == 0.0:
            number = entry_at(ledger, number - 1).previous
        limits.hold = entry_at(ledger, number - 1).dose if number > head else limits.lost_dose
    return step.patient_of(rule_of(ledger.learner.buffer), x, draw, history, returning)


@inline
def enter(ledger: Ledger, patient: Patient, who: int, dose: float, decided: float) -> int:
    """Add a pending visit for a patient who was just called in, and return its row."""
    clock = clock_of(ledger.clock)
    row = clock.count
    entry, kept = entry_at(ledger, row), _context_at(ledger, row)
    for j in range(len(kept)):
        kept[j] = patient.x[j]
    entry.dose, entry.decided, entry.own = dose, decided, step.is_own(dose, decided)
    entry.efficacy = entry.toxicity = math.nan
    entry.side, entry.baseline, entry.allowance = EXACT, patient.baseline, patient.allowance
    entry.overdosed, entry.surprise, entry.stage, entry.answered, entry.arrival = False, 0.0, PENDING, False, 0
    entry.patient, entry.returning, entry.previous = who, patient.returning, 0
    if who != UNNAMED:
        limits = limits_of(patient.limits)
        entry.previous, limits.last_visit, limits.undosed_reading = limits.last_dosed, row + 1, 0.0
        limits.visits += 1
        if dose > 0.0:
            limits.last_dosed = row + 1
    step.count_direction(rule_of(ledger.learner.buffer), patient)
    clock.count += 1
    return row


@inline
def admit(ledger: Ledger, x: Floats, draw: float, who: int) -> tuple[Status, Choice, int]:
    """Decide, and enter the visit. The caller settles a zero dose at once, as it waits for nothing."""
    patient = call_in(ledger, x, draw, who)
    status, choice, cause = step.decide(ledger.learner, patient)
    if status == Status.OK and len(x) != clock_of(ledger.clock).width:
        status = Status.CONTEXT_LENGTH
    if status == Status.OK:
        enter(ledger, patient, who, choice.dose, choice.dose)
    return status, choice, cause


@inline
def give(ledger: Ledger, row: int, dose: float) -> Status:
    """Change the dose of a visit that has no outcome yet. The caller settles a zero dose at once."""
    entry, clock = entry_at(ledger, row), clock_of(ledger.clock)
    if entry.stage != PENDING or not math.isnan(entry.toxicity):
        return Status.SETTLED
    dose = step.dose_as_given(ledger.learner.buffer, dose)
    if not 0.0 <= dose <= rule_of(ledger.learner.buffer).maximum:
        return Status.DOSE_RANGE
    entry.dose, entry.own, clock.scanned = dose, step.is_own(dose, entry.decided), min(clock.scanned, row)
    return Status.OK


@inline
def override(ledger: Ledger, x: Floats, row: int, outcome: Outcome, is_known: bool) -> Status:
    """Enter a dose that was given where `row` had none, as a new and external visit; or change nothing.

    If its reading `is_known` it is settled too. Otherwise the outcome's readings are ignored.
    """
    entry, buffer = entry_at(ledger, row), ledger.learner.buffer
    patient, dose = call_in(ledger, x, math.nan, entry.patient), step.dose_as_given(buffer, outcome.dose)
    status = Status.OK if 0.0 < dose <= rule_of(buffer).maximum else Status.DOSE_RANGE
    if entry.answered or entry.dose > 0.0:
        status = Status.SETTLED
    elif is_known:
        status = step.examine(ledger.learner, patient, outcome)[0]
    if status.value > 0:
        return status
    entry.answered, new = True, enter(ledger, patient, entry.patient, dose, math.nan)
    return settle(ledger, new, outcome, False) if is_known else Status.OK


@method
def is_pending(visits: object, row: int) -> bool:
    raise NotImplementedError


@inline
def in_turn(visits: object, head: int, count: int) -> int:
    """The first visit, from `head` on, that is still pending. A model may learn from all before it, and no other."""
    while head < count and not is_pending(visits, head):
        head += 1
    return head


@inline
def _is_watched(entry: LedgerEntry) -> bool:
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
            evidence = next_evidence(rule, evidence, count, entry.overdosed != 0)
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
        outcome = Outcome(entry.dose, entry.decided, efficacy, entry.toxicity, entry.side, measured)
        report = step.report_of(learner.buffer, patient, outcome)[1]
        if row != checked:
            verdict = step.check(learner.model, rule, patient, report)
            if verdict.value < 0:
                stop(rule, verdict, report, row + 1)
        step.absorb(learner, patient, report, verdict, row + 1)
        entry.surprise = rule.surprise
    elif _is_watched(entry):
        watch(rule, entry.overdosed != 0)
    if entry.patient != UNNAMED and entry.dose > 0.0:
        limits_of(patient.limits).lost_dose = entry.dose if entry.stage == LOST else 0.0


@inline
def answer(ledger: Ledger, row: int, outcome: Outcome) -> Status:
    """Take the readings of a visit with no dose, which has already been counted."""
    entry, patient, buffer = entry_at(ledger, row), _patient_at(ledger, row), ledger.learner.buffer
    if entry.answered or entry.stage != REPORTED:
        return Status.SETTLED
    status, report = step.report_of(buffer, patient, outcome)
    if status == Status.OK:
        entry.efficacy, entry.toxicity, entry.side = outcome.efficacy, outcome.reading, outcome.side
        entry.answered = True
        if entry.patient != UNNAMED:
            lower_ceiling(patient.limits, rule_of(buffer), patient.allowance, report, row + 1)
    return status


@called
def settle(ledger: Ledger, row: int, outcome: Outcome, lost: bool) -> Status:
    """Take what became of a pending visit. If it is `lost`, the reading may be NaN.

    It stays pending if it lacks an efficacy that the model needs.
    """
    learner, clock, entry = ledger.learner, clock_of(ledger.clock), entry_at(ledger, row)
    rule, verdict, is_complete = rule_of(learner.buffer), Status.OK, False
    if entry.stage != PENDING:
        return Status.SETTLED
    if not (lost and math.isnan(outcome.reading)):
        patient = _patient_at(ledger, row)
        verdict, report = step.examine(learner, patient, outcome)
        if verdict.value > 0:
            return verdict
        entry.dose, entry.toxicity, entry.side = report.dose, outcome.reading, outcome.side
        entry.own, entry.overdosed = report.own, report.overdosed
        entry.efficacy = outcome.efficacy if outcome.measured or report.dose == 0.0 else math.nan
        step.react(learner, patient, report, verdict, row + 1)
        is_complete = step.is_complete(rule, report)
    clock.arrivals += 1
    entry.stage, entry.arrival = REPORTED if is_complete else LOST if lost else PENDING, clock.arrivals

    if entry.overdosed:
        clock.scanned, clock.last_overdose = min(clock.scanned, row), max(clock.last_overdose, row + 1)
    elif not _is_watched(entry):
        clock.scanned = min(clock.scanned, row)
    for _ in range(clock.head, in_turn(ledger, clock.head, clock.count)):
        _pass_head(ledger, row, verdict)
        clock.head += 1
    if clock.last_overdose > clock.head and not braked(rule):
        _look_ahead(ledger)
    return Status.OK
