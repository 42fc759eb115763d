"""The compiled doors from Python into `step`: one patient or many, for one model.

Arguments are bare arrays and scalars, since a named tuple costs a microsecond to pass.
"""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numba import types

from . import step
from .backend.compile import Codes, Flags, Floats, allocating, cached, exactly, inline, kernel
from .backend.records import part
from .codes import Status
from .rule import rule_of, uncapped, watch
from .step import KernelType, Learner, block_start

Decided: TypeAlias = tuple[int, float, float, float, float, int]
DecideOne: TypeAlias = Callable[[Floats, Floats, float], Decided]
UpdateOne: TypeAlias = Callable[[Floats, Floats, float, float, float, bool, bool], int]
Choices: TypeAlias = tuple[Floats, Floats, Floats, Floats, Codes]
DecideRows: TypeAlias = Callable[[Floats, Floats, Floats, Floats, Floats, Choices], tuple[int, int]]
UpdateRows: TypeAlias = Callable[..., tuple[int, int]]

_BUFFER = types.Array(types.float64, 1, "C")
_CONTEXT = types.Array(types.float64, 1, "C", readonly=True)


@allocating
def _learner(kernel_type: KernelType, buffer: Floats) -> Learner:
    start = block_start(buffer)
    return Learner(
        buffer, kernel_type(part(buffer, start, len(buffer) - start), np.zeros(rule_of(buffer).scratch_size)), None
    )


@inline
def decide_plainly(learner: Learner, x: Floats, draw: float) -> Decided:
    """The status and the choice, as plain numbers."""
    status, (dose, safe, efficacy, toxicity, reason) = step.decide(learner, x, draw)
    return status.value, dose, safe, efficacy, toxicity, reason.value


@allocating
def _decide(kernel_type: KernelType, buffer: Floats, x: Floats, draw: float) -> Decided:
    return decide_plainly(_learner(kernel_type, buffer), x, draw)


@allocating
def _update(kernel_type: KernelType, buffer: Floats, x: Floats, outcome: tuple[float, float, float, bool, bool]) -> int:
    return step.update(_learner(kernel_type, buffer), x, *outcome).value


class Entries:
    """One model's entry points. Each is compiled, or read from the cache, when first used.

    They close over the model's class alone: Numba can cache that, but not a closure over a function.
    They count no references, which makes their array arguments cheaper to pass.
    """

    def __init__(self, kernel_type: KernelType) -> None:
        self.kernel_type = kernel_type
        self.variant = f"_{kernel_type.__name__}"

    @functools.cached_property
    def decide(self) -> DecideOne:
        kernel_type = self.kernel_type

        def decide(buffer: Floats, x: Floats, draw: float) -> Decided:
            return _decide(kernel_type, buffer, x, draw)

        return exactly(cached(decide, self.variant, _nrt=False), _BUFFER, _CONTEXT, types.float64)

    @functools.cached_property
    def update(self) -> UpdateOne:
        kernel_type = self.kernel_type

        def update(
            buffer: Floats, x: Floats, dose: float, efficacy: float, toxicity: float, own: bool, measured: bool
        ) -> int:
            return _update(kernel_type, buffer, x, (dose, efficacy, toxicity, own, measured))

        number, flag = types.float64, types.boolean
        return exactly(cached(update, self.variant, _nrt=False), _BUFFER, _CONTEXT, number, number, number, flag, flag)

    @functools.cached_property
    def decide_rows(self) -> DecideRows:
        """Fills `out`. Returns the status, and the row it is about."""
        kernel_type = self.kernel_type

        def decide_rows(
            buffer: Floats, scratch: Floats, work: Floats, rows: Floats, draws: Floats, out: Choices
        ) -> tuple[int, int]:
            model = kernel_type(buffer[block_start(buffer) :], scratch)
            doses, safe_doses, efficacy, toxicity, reasons = out
            done = step.bound_rows(model, rows, draws, efficacy, toxicity, work)
            for row in range(done):
                status, choice = step.settle(buffer, uncapped(efficacy[row], toxicity[row]))
                if status != Status.OK:
                    return status.value, row
                doses[row], safe_doses[row], _, _, reasons[row] = choice
            for row in range(done, len(rows)):
                status, choice = step.decide(
                    Learner(buffer, model, None), rows[row], draws[row] if len(draws) else np.nan
                )
                if status != Status.OK:
                    return status.value, row
                doses[row], safe_doses[row], efficacy[row], toxicity[row], reasons[row] = choice
            return Status.OK.value, 0

        return cached(decide_rows, self.variant, nogil=True, _nrt=False)

    @functools.cached_property
    def update_rows(self) -> UpdateRows:
        """Returns the status, and the row it is about."""
        kernel_type = self.kernel_type

        def update_rows(
            buffer: Floats,
            scratch: Floats,
            rows: Floats,
            dose: Floats,
            efficacy: Floats,
            toxicity: Floats,
            own: Flags,
            measured: bool,
        ) -> tuple[int, int]:
            learner = Learner(buffer, kernel_type(buffer[block_start(buffer) :], scratch), None)
            for row in range(len(rows)):
                status = step.update(learner, rows[row], dose[row], efficacy[row], toxicity[row], own[row], measured)
                if status != Status.OK:
                    return status.value, row
            return Status.OK.value, 0

        return cached(update_rows, self.variant, nogil=True, _nrt=False)


entries_for = functools.cache(Entries)


@kernel
def watch_all(buffer: Floats, overdosed: Flags) -> None:
    """Run the brake over a list of the policy's own doses."""
    for row in range(len(overdosed)):
        watch(rule_of(buffer), overdosed[row])
