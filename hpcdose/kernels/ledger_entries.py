"""The compiled doors from Python into `ledger`, for one model. Each starts with the ledger's six arrays."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, ParamSpec, TypeAlias, TypeVar

from ..arrays import Flags, Floats, Ints
from . import step
from .backend.compile import borrowing, exactly
from .backend.inlining import inline
from .codes import Status
from .entries import Choices, Decided, Entries, RowsDone, learner_of, plainly, write_choice
from .ledger import Ledger, admit, call_in, clock_of, enter, entry_at, override, settle
from .rule import rule_of
from .step import KernelType

P = ParamSpec("P")
R = TypeVar("R")

# A buffer, its scratch space, and then the other fields of `Ledger`.
Arrays: TypeAlias = tuple[Floats, Floats, Floats, Floats, Floats, Floats]


class Replayed(NamedTuple):
    """A whole record, in dosing order. `arrivals` lists the rows that are to be settled, in the order of arrival."""

    dose: Floats
    efficacy: Floats
    toxicity: Floats
    own: Flags
    lost: Flags
    patient: Ints
    arrivals: Ints


@inline
def ledger_of(kernel_type: KernelType, arrays: Arrays) -> Ledger:
    buffer, scratch, clock, entries, contexts, histories = arrays
    return Ledger(learner_of(kernel_type, buffer, scratch), clock, entries, contexts, histories)


@inline
def _replay(ledger: Ledger, rows: Floats, visits: Replayed) -> RowsDone:
    clock = clock_of(ledger.clock)
    for new in range(len(rows)):
        row = clock.count
        enter(ledger, rows[new], visits.dose[row], visits.own[row], visits.patient[row])
        entry_at(ledger, row).efficacy = visits.efficacy[row]
        while clock.arrivals < len(visits.arrivals) and visits.arrivals[clock.arrivals] < clock.count:
            row = visits.arrivals[clock.arrivals]
            measured = not math.isnan(visits.efficacy[row])
            efficacy = visits.efficacy[row] if measured else 0.0
            outcome = visits.dose[row], efficacy, visits.toxicity[row], visits.own[row], measured
            status = settle(ledger, row, outcome, visits.lost[row])
            if status != Status.OK:
                return status.value, row
    return Status.OK.value, 0


@inline
def _advise(ledger: Ledger, rows: Floats, draws: Floats, who: Ints, out: Choices, readings: Floats) -> RowsDone:
    learner = ledger.learner
    for row in range(len(rows)):
        patient = call_in(ledger, rows[row], draws[row], who[row])
        status, choice, cause = step.decide(learner, patient)
        if status != Status.OK:
            return status.value, row
        write_choice(out, row, choice, cause)
        if choice.dose > 0.0:
            readings[row, 0], readings[row, 1] = step.forecast(
                learner.model, rule_of(learner.buffer), patient, choice.dose
            )
    return Status.OK.value, 0


class LedgerEntries(Entries):
    def _batch(self, door: Callable[P, R]) -> Callable[P, R]:
        return borrowing(door, self.variant, nogil=True)

    @functools.cached_property
    def admit(self) -> Callable[[Arrays, Floats, float, int], Decided]:
        kernel_type = self.kernel_type

        def admit_visit(arrays: Arrays, x: Floats, draw: float, who: int) -> Decided:
            return plainly(admit(ledger_of(kernel_type, arrays), x, draw, who))

        return exactly(admit_visit, self.variant)

    @functools.cached_property
    def settle(self) -> Callable[[Arrays, int, float, float, float, bool, bool, bool], int]:
        kernel_type = self.kernel_type

        def settle_visit(
            arrays: Arrays,
            row: int,
            dose: float,
            efficacy: float,
            toxicity: float,
            own: bool,
            measured: bool,
            lost: bool,
        ) -> int:
            return settle(ledger_of(kernel_type, arrays), row, (dose, efficacy, toxicity, own, measured), lost).value

        return exactly(settle_visit, self.variant)

    @functools.cached_property
    def override(self) -> Callable[[Arrays, Floats, int, float, float, float, bool], int]:
        kernel_type = self.kernel_type

        def override_visit(
            arrays: Arrays, x: Floats, row: int, dose: float, efficacy: float, toxicity: float, measured: bool
        ) -> int:
            return override(ledger_of(kernel_type, arrays), x, row, dose, efficacy, toxicity, measured).value

        return exactly(override_visit, self.variant)

    @functools.cached_property
    def replay(self) -> Callable[[Arrays, Floats, Replayed], RowsDone]:
        """Enters the record's next rows, whose contexts these are, and settles all that it then can."""
        kernel_type = self.kernel_type

        def replay(arrays: Arrays, rows: Floats, visits: Replayed) -> RowsDone:
            return _replay(ledger_of(kernel_type, arrays), rows, visits)

        return self._batch(replay)

    @functools.cached_property
    def advise(self) -> Callable[[Arrays, Floats, Floats, Ints, Choices, Floats], RowsDone]:
        """Decides for a cohort without entering it. Each row of `readings` gets the forecast at its dose."""
        kernel_type = self.kernel_type

        def advise(arrays: Arrays, rows: Floats, draws: Floats, who: Ints, out: Choices, readings: Floats) -> RowsDone:
            return _advise(ledger_of(kernel_type, arrays), rows, draws, who, out, readings)

        return self._batch(advise)


class UncompiledEntries(LedgerEntries):
    """For a record so small that Python plays it sooner than its kernels load."""

    def _batch(self, door: Callable[P, R]) -> Callable[P, R]:
        return door


ledger_entries_for = functools.cache(LedgerEntries)
