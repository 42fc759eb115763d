"""The compiled doors from Python into `step`: one patient or many, for one model.

Arguments are bare arrays and scalars, since a named tuple costs a microsecond to pass. Each door
closes over the model's class alone: Numba can cache that, but not a closure over a function.
"""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ..arrays import Codes, Flags, Floats, Ints
from . import step
from .backend.compile import borrowing, exactly
from .backend.inlining import allocating, inline
from .codes import Status
from .messages import Choice
from .rule import rule_of
from .step import KernelType, Learner, block_of, unnamed

# The status, the fields of `Choice`, and the cause.
Decided: TypeAlias = tuple[int, float, float, float, float, int, int]
Choices: TypeAlias = tuple[Floats, Floats, Floats, Floats, Codes, Ints]
# The status, and the row that it is about.
RowsDone: TypeAlias = tuple[int, int]


@inline
def learner_of(kernel_type: KernelType, buffer: Floats, scratch: Floats) -> Learner:
    return Learner(buffer, kernel_type(block_of(buffer), scratch), None)


@inline
def plainly(decided: tuple[Status, Choice, int]) -> Decided:
    status, choice, cause = decided
    return status.value, choice[0], choice[1], choice[2], choice[3], choice.reason.value, cause


@inline
def write_choice(out: Choices, row: int, choice: Choice, cause: int) -> None:
    doses, safe_doses, efficacy, toxicity, reasons, causes = out
    doses[row], safe_doses[row], efficacy[row], toxicity[row], reasons[row] = choice
    if cause:
        causes[row] = cause


@inline
def _decide_in(kernel_type: KernelType, buffer: Floats, scratch: Floats, x: Floats, draw: float) -> Decided:
    return plainly(step.decide(learner_of(kernel_type, buffer, scratch), unnamed(x, draw, buffer)))


@inline
def _update_in(
    kernel_type: KernelType, buffer: Floats, scratch: Floats, x: Floats, outcome: tuple[float, float, float, bool, bool]
) -> int:
    dose, efficacy, toxicity, own, measured = outcome
    learner = learner_of(kernel_type, buffer, scratch)
    return step.update(learner, unnamed(x, np.nan, buffer), dose, efficacy, toxicity, own, measured).value


@allocating
def _decide(kernel_type: KernelType, buffer: Floats, x: Floats, draw: float) -> Decided:
    return _decide_in(kernel_type, buffer, np.zeros(rule_of(buffer).scratch_size), x, draw)


@allocating
def _update(kernel_type: KernelType, buffer: Floats, x: Floats, outcome: tuple[float, float, float, bool, bool]) -> int:
    return _update_in(kernel_type, buffer, np.zeros(rule_of(buffer).scratch_size), x, outcome)


class Entries:
    """One model's doors. Each is compiled, or read from the cache, when first used."""

    def __init__(self, kernel_type: KernelType) -> None:
        self.kernel_type, self.variant = kernel_type, f"_{kernel_type.__name__}"

    @functools.cached_property
    def decide(self) -> Callable[[Floats, Floats, float], Decided]:
        kernel_type = self.kernel_type

        def decide(buffer: Floats, x: Floats, draw: float) -> Decided:
            return _decide(kernel_type, buffer, x, draw)

        return exactly(decide, self.variant)

    @functools.cached_property
    def update(self) -> Callable[[Floats, Floats, float, float, float, bool, bool], int]:
        kernel_type = self.kernel_type

        def update(
            buffer: Floats, x: Floats, dose: float, efficacy: float, toxicity: float, own: bool, measured: bool
        ) -> int:
            return _update(kernel_type, buffer, x, (dose, efficacy, toxicity, own, measured))

        return exactly(update, self.variant)

    @functools.cached_property
    def decide_in(self) -> Callable[[Floats, Floats, Floats, float], Decided]:
        """Like `decide`, in the caller's scratch space."""
        kernel_type = self.kernel_type

        def decide_in(buffer: Floats, scratch: Floats, x: Floats, draw: float) -> Decided:
            return _decide_in(kernel_type, buffer, scratch, x, draw)

        return exactly(decide_in, self.variant)

    @functools.cached_property
    def update_in(self) -> Callable[[Floats, Floats, Floats, float, float, float, bool, bool], int]:
        """Like `update`, in the caller's scratch space."""
        kernel_type = self.kernel_type

        def update_in(
            buffer: Floats,
            scratch: Floats,
            x: Floats,
            dose: float,
            benefit: float,
            harm: float,
            own: bool,
            measured: bool,
        ) -> int:
            return _update_in(kernel_type, buffer, scratch, x, (dose, benefit, harm, own, measured))

        return exactly(update_in, self.variant)

    @functools.cached_property
    def decide_rows(self) -> Callable[[Floats, Floats, Floats, Floats, Choices, int], RowsDone]:
        """Fills `out`, in which the bounds of the first `bounded` rows are already known."""
        kernel_type = self.kernel_type

        def decide_rows(
            buffer: Floats, scratch: Floats, rows: Floats, draws: Floats, out: Choices, bounded: int
        ) -> RowsDone:
            for row in range(bounded):
                status, choice, cause = step.choose_on_curve(buffer, out[2][row], out[3][row])
                if status != Status.OK:
                    return status.value, row
                write_choice(out, row, choice, cause)
            learner = learner_of(kernel_type, buffer, scratch)
            for row in range(bounded, len(rows)):
                patient = unnamed(rows[row], draws[row] if len(draws) else np.nan, buffer)
                status, choice, cause = step.decide(learner, patient)
                if status != Status.OK:
                    return status.value, row
                write_choice(out, row, choice, cause)
            return Status.OK.value, 0

        return borrowing(decide_rows, self.variant, nogil=True)

    @functools.cached_property
    def update_rows(self) -> Callable[[Floats, Floats, Floats, tuple[Floats, Floats, Floats, Flags], bool], RowsDone]:
        kernel_type = self.kernel_type

        def update_rows(
            buffer: Floats, scratch: Floats, rows: Floats, columns: tuple[Floats, Floats, Floats, Flags], measured: bool
        ) -> RowsDone:
            dose, efficacy, toxicity, own = columns
            for row in range(len(rows)):
                outcome = dose[row], efficacy[row], toxicity[row], own[row], measured
                status = _update_in(kernel_type, buffer, scratch, rows[row], outcome)
                if status:
                    return status, row
            return Status.OK.value, 0

        return borrowing(update_rows, self.variant, nogil=True)


entries_for = functools.cache(Entries)
