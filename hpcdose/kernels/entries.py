"""The compiled entry points from Python into `step` and `ledger`, for one model.

Arguments are bare arrays and scalars, since a named tuple costs a microsecond to pass. Each entry point
closes over the model's class alone: Numba can cache that, but not a closure over a function.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Codes, Flags, Floats, Ints
from . import ledger, step
from .backend import allocating, borrowing, exactly, inline, part
from .ledger import PENDING, Ledger, call_in, clock_of, entry_at
from .messages import Choice, Outcome, Status
from .rule import next_level, on_curve, rule_of
from .step import KernelType, Learner, block_of, unnamed

# The status, the fields of `Choice`, and the cause.
type Decided = tuple[int, float, float, float, float, int, float, int]
# The fields of `Choice` and the cause, for many.
type Choices = tuple[Floats, Floats, Floats, Floats, Codes, Floats, Ints]
# The fields of `Outcome`.
type PlainOutcome = tuple[float, float, float, float, int, bool]
# The status, and the row that it is about.
type RowsDone = tuple[int, int]
# A buffer, its scratch space, and then the other fields of `Ledger`.
type Arrays = tuple[Floats, Floats, Floats, Floats, Floats, Floats]


class Outcomes(NamedTuple):
    """The fields of `Outcome`, for many. An efficacy that was not measured is NaN, and so is an unknown reading."""

    dose: Floats
    decided: Floats
    efficacy: Floats
    reading: Floats
    side: Ints


class Logged(NamedTuple):
    """A whole record, in dosing order. `arrivals` lists the rows that are to be settled, in the order of arrival."""

    outcomes: Outcomes
    lost: Flags
    patient: Ints
    arrivals: Ints


@inline
def learner_of(kernel_type: KernelType, buffer: Floats, scratch: Floats) -> Learner:
    return Learner(part(buffer, 0, len(buffer)), kernel_type(block_of(buffer), part(scratch, 0, len(scratch))), None)


@inline
def ledger_of(kernel_type: KernelType, arrays: Arrays) -> Ledger:
    buffer, scratch, clock, entries, contexts, histories = arrays
    rest = part(clock, 0, len(clock)), part(entries, 0, len(entries)), part(contexts, 0, len(contexts))
    return Ledger(
        learner_of(kernel_type, buffer, scratch), rest[0], rest[1], rest[2], part(histories, 0, len(histories))
    )


@inline
def plainly(decided: tuple[Status, Choice, int]) -> Decided:
    status, choice, cause = decided
    return status.value, choice[0], choice[1], choice[2], choice[3], choice.reason.value, choice.risk, cause


@inline
def _write_choice(out: Choices, row: int, choice: Choice, cause: int) -> None:
    out[0][row], out[1][row], out[2][row], out[3][row], out[4][row], out[5][row] = choice
    if cause:
        out[6][row] = cause


@inline
def _outcome_at(outcomes: Outcomes, row: int) -> Outcome:
    dose, decided, efficacy, reading, side = outcomes
    measured = not math.isnan(efficacy[row])
    return Outcome(dose[row], decided[row], efficacy[row] if measured else 0.0, reading[row], int(side[row]), measured)


@inline
def _decide_in(kernel_type: KernelType, buffer: Floats, scratch: Floats, x: Floats, draw: float) -> Decided:
    return plainly(step.decide(learner_of(kernel_type, buffer, scratch), unnamed(x, draw, buffer)))


@inline
def _update_in(kernel_type: KernelType, buffer: Floats, scratch: Floats, x: Floats, outcome: Outcome) -> int:
    return step.update(learner_of(kernel_type, buffer, scratch), unnamed(x, math.nan, buffer), outcome).value


@allocating
def _decide(kernel_type: KernelType, buffer: Floats, x: Floats, draw: float) -> Decided:
    return _decide_in(kernel_type, buffer, np.zeros(rule_of(buffer).scratch_size), x, draw)


@allocating
def _update(kernel_type: KernelType, buffer: Floats, x: Floats, outcome: Outcome) -> int:
    return _update_in(kernel_type, buffer, np.zeros(rule_of(buffer).scratch_size), x, outcome)


@inline
def _decide_rows(learner: Learner, rows: Floats, draws: Floats, out: Choices, bounded: int) -> RowsDone:
    rule, patient = rule_of(learner.buffer), unnamed(rows[0], math.nan, learner.buffer)
    for row in range(bounded):  # these share one baseline, so only their bounds tell them apart
        bounds = on_curve(rule, patient.allowance, out[2][row], out[3][row])
        status, choice, cause = step.conclude(learner, patient, bounds)
        if status != Status.OK:
            return status.value, row
        _write_choice(out, row, choice, cause)
    for row in range(bounded, len(rows)):
        patient = unnamed(rows[row], draws[row] if len(draws) else math.nan, learner.buffer)
        status, choice, cause = step.decide(learner, patient)
        if status != Status.OK:
            return status.value, row
        _write_choice(out, row, choice, cause)
    return Status.OK.value, 0


@inline
def _replay(visits: Ledger, rows: Floats, logged: Logged) -> RowsDone:
    clock, outcomes, arrivals = clock_of(visits.clock), logged.outcomes, logged.arrivals
    for new in range(len(rows)):
        row, who = clock.count, logged.patient[clock.count]
        ledger.enter(visits, call_in(visits, rows[new], math.nan, who), who, outcomes.dose[row], outcomes.decided[row])
        entry_at(visits, row).efficacy = outcomes.efficacy[row]
        while clock.arrivals < len(arrivals) and arrivals[clock.arrivals] < clock.count:
            row = arrivals[clock.arrivals]
            status = ledger.settle(visits, row, _outcome_at(outcomes, row), logged.lost[row])
            if status != Status.OK:
                return status.value, row
    return Status.OK.value, 0


@inline
def _advise(
    visits: Ledger, cohort: tuple[Floats, Floats, Ints], doses: Floats, out: Choices, table: Floats
) -> RowsDone:
    (rows, draws, who), learner, rule = cohort, visits.learner, rule_of(visits.learner.buffer)
    for row in range(len(rows)):
        patient = call_in(visits, rows[row], draws[row], who[row])
        bounds = step.bounds_for(learner, patient)
        status, choice, cause = step.conclude(learner, patient, bounds)
        if status != Status.OK:
            return status.value, row
        _write_choice(out, row, choice, cause)
        higher = next_level(choice.dose, step.levels_of(learner.buffer))
        for k in range(table.shape[1]):
            dose = doses[k] if len(doses) else higher if k else choice.dose
            expected = upper = chance = math.nan if dose > 0.0 else 0.0
            if dose > 0.0 and patient.allowance > 0.0:
                expected, upper = step.forecast(learner.model, rule, patient, dose)
                chance = step.risk(learner.model, rule, patient, bounds, dose)
            table[row, k, 0], table[row, k, 1] = dose, step.reading_of(rule, patient, expected)
            table[row, k, 2], table[row, k, 3] = step.reading_of(rule, patient, upper), chance
    return Status.OK.value, 0


def _for_one_visit(kernel_type: KernelType) -> list[Callable[..., object]]:
    def decide(buffer: Floats, x: Floats, draw: float) -> Decided:
        return _decide(kernel_type, buffer, x, draw)

    def update(
        buffer: Floats, x: Floats, dose: float, ours: float, benefit: float, harm: float, side: int, measured: bool
    ) -> int:
        return _update(kernel_type, buffer, x, Outcome(dose, ours, benefit, harm, side, measured))

    def admit(arrays: Arrays, x: Floats, draw: float, who: int) -> Decided:
        return plainly(ledger.admit(ledger_of(kernel_type, arrays), x, draw, who))

    def give(arrays: Arrays, row: int, dose: float) -> int:
        return ledger.give(ledger_of(kernel_type, arrays), row, dose).value

    def settle(
        arrays: Arrays, row: int, dose: float, benefit: float, harm: float, side: int, measured: bool, lost: bool
    ) -> int:
        visits = ledger_of(kernel_type, arrays)
        entry = entry_at(visits, row)
        outcome = Outcome(dose, entry.decided, benefit, harm, side, measured)
        if entry.stage != PENDING and entry.dose == dose == 0.0:
            return ledger.answer(visits, row, outcome).value
        return ledger.settle(visits, row, outcome, lost).value

    def override(arrays: Arrays, x: Floats, row: int, outcome: PlainOutcome, is_known: bool) -> int:
        return ledger.override(ledger_of(kernel_type, arrays), x, row, Outcome(*outcome), is_known).value

    return [decide, update, admit, give, settle, override]


def _for_many_visits(kernel_type: KernelType) -> list[Callable[..., object]]:
    def decide_rows(buffer: Floats, scratch: Floats, rows: Floats, draws: Floats, out: Choices, known: int) -> RowsDone:
        return _decide_rows(learner_of(kernel_type, buffer, scratch), rows, draws, out, known)

    def update_rows(buffer: Floats, scratch: Floats, rows: Floats, outcomes: Outcomes) -> RowsDone:
        for row in range(len(rows)):
            status = _update_in(kernel_type, buffer, scratch, rows[row], _outcome_at(outcomes, row))
            if status:
                return status, row
        return Status.OK.value, 0

    def replay(arrays: Arrays, rows: Floats, logged: Logged) -> RowsDone:
        return _replay(ledger_of(kernel_type, arrays), rows, logged)

    def advise(
        arrays: Arrays, cohort: tuple[Floats, Floats, Ints], doses: Floats, out: Choices, table: Floats
    ) -> RowsDone:
        return _advise(ledger_of(kernel_type, arrays), cohort, doses, out, table)

    return [decide_rows, update_rows, replay, advise]


class EntryPoints:
    """One model's entry points. Each is compiled, or read from the cache, when first used.

    With `compiled` false, those for many visits run as Python, which for a tiny record is over sooner.
    """

    decide: Callable[[Floats, Floats, float], Decided]
    update: Callable[[Floats, Floats, float, float, float, float, int, bool], int]
    # Fills `out`, in which the bounds of the first `known` rows are already written.
    decide_rows: Callable[[Floats, Floats, Floats, Floats, Choices, int], RowsDone]
    update_rows: Callable[[Floats, Floats, Floats, Outcomes], RowsDone]

    admit: Callable[[Arrays, Floats, float, int], Decided]
    give: Callable[[Arrays, int, float], int]
    # It also takes the readings of a zero dose, which was settled when it was decided.
    settle: Callable[[Arrays, int, float, float, float, int, bool, bool], int]
    override: Callable[[Arrays, Floats, int, PlainOutcome, bool], int]
    # Enters the record's next rows, whose contexts these are, and settles all that it then can.
    replay: Callable[[Arrays, Floats, Logged], RowsDone]
    # Decides for a cohort (contexts, draws, who) without entering it. `table[row, k]` gets a dose, its expected
    # reading, the bound on that, and its risk. With no doses given, they are the one chosen and the next level.
    advise: Callable[[Arrays, tuple[Floats, Floats, Ints], Floats, Choices, Floats], RowsDone]

    def __init__(self, kernel_type: KernelType, *, compiled: bool = True) -> None:
        self.kernel_type, self._compiled = kernel_type, compiled

    def __getattr__(self, name: str) -> object:
        if name not in EntryPoints.__annotations__:
            raise AttributeError(name)
        variant, found = f"_{self.kernel_type.__name__}", vars(self)
        for function in _for_one_visit(self.kernel_type):
            if function.__name__ == name:
                return found.setdefault(name, exactly(function, variant))
        (function,) = (each for each in _for_many_visits(self.kernel_type) if each.__name__ == name)
        return found.setdefault(name, borrowing(function, variant, nogil=True) if self._compiled else function)


entries_for = functools.cache(EntryPoints)
