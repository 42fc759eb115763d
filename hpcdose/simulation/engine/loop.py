"""The simulation loop. It plays a stream of patients, trial after trial, cut into blocks anywhere.

Compiled, it plays our models. As plain Python, it plays them on a user's functions of the dose.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ...arrays import Codes, Floats, Ints, read_only
from ...kernels import ledger, step
from ...kernels.backend.compile import borrowing
from ...kernels.backend.inlining import inline, method
from ...kernels.codes import Status
from ...kernels.entries import RowsDone, learner_of
from ...kernels.ledger import UNNAMED, Ledger, clock_of
from ...kernels.ledger_entries import Arrays, ledger_of
from ...kernels.step import KernelType, Learner
from ..scenarios.outcomes import TrueOutcomes, outcome_at

NO_REASON = -1
NOBODY = read_only(np.empty(0, np.int64))


class Block(NamedTuple):
    """Patients. `draws` is empty if the model needs none, and `who` if nobody comes back."""

    x: Floats
    draws: Floats
    who: Ints


class Log(NamedTuple):
    dose: Floats
    efficacy: Floats
    toxicity: Floats
    reason: Codes


def empty_log(size: int) -> Log:
    dose, efficacy, toxicity = np.empty((3, size))
    return Log(dose, efficacy, toxicity, np.full(size, NO_REASON, np.int8))


class Laboratory(NamedTuple):
    """Holds results back. Each row of the ring `waiting` is a dose, or 0 once delivered, and its two outcomes."""

    cohort: int
    wait: int
    late_wait: int
    late_above: float
    waiting: Floats


class Player(Protocol):
    """A policy in play. Its methods are those below, and return a status as a plain number."""


@method
def begin(player: Player) -> None:
    """Start a trial."""
    raise NotImplementedError


@method
def choose(player: Player, x: Floats, draw: float, who: int) -> tuple[int, float, int]:
    """The status, the dose and the reason."""
    raise NotImplementedError


@method
def receive(player: Player, now: int, x: Floats, outcome: tuple[float, float, float]) -> tuple[int, int]:
    """The patient in round `now` has had this dose and these outcomes. Returns the status, and its round."""
    raise NotImplementedError


@method
def report(player: Player, row: int, dose: float, efficacy: float, toxicity: float) -> int:
    """A result has come back from the laboratory."""
    raise NotImplementedError


@inline
def send(player: Player, laboratory: Laboratory, now: int, outcome: tuple[float, float, float]) -> tuple[int, int]:
    """Hold this result and, at the end of a cohort, report those that are due, in dosing order."""
    waiting, mask = laboratory.waiting, len(laboratory.waiting) - 1
    waiting[now & mask, 0], waiting[now & mask, 1], waiting[now & mask, 2] = outcome
    if outcome[0] == 0.0:  # it waits for nothing, and cannot be refused
        report(player, now, 0.0, 0.0, 0.0)
    if laboratory.cohort > 1 and (now + 1) % laboratory.cohort:
        return 0, 0
    for wait, highest in ((laboratory.late_wait, math.inf), (laboratory.wait, laboratory.late_above)):
        for row in range(max(now + 1 - wait - laboratory.cohort, 0), now + 1 - wait):
            dose, toxicity = waiting[row & mask, 0], waiting[row & mask, 2]
            if dose > 0.0 and toxicity <= highest:
                waiting[row & mask, 0] = 0.0
                status = report(player, row, dose, waiting[row & mask, 1], toxicity)
                if status:
                    return status, row
    return 0, 0


@inline
def play(player: Player, block: Block, truth: TrueOutcomes, log: Log, played: int, rounds: int) -> RowsDone:
    """Dose a block, `played` rounds into a trial. Returns the status, and the round that it is about."""
    for row in range(len(block.x)):
        if played == 0:
            begin(player)
        x, draw = block.x[row], block.draws[row] if len(block.draws) else math.nan
        status, dose, log.reason[row] = choose(player, x, draw, block.who[row] if len(block.who) else UNNAMED)
        if status:
            return status, played
        efficacy, toxicity = outcome_at(truth, row, dose)
        log.dose[row], log.efficacy[row], log.toxicity[row] = dose, efficacy, toxicity
        status, about = receive(player, played, x, (dose, efficacy, toxicity))
        if status:
            return status, about
        played = played + 1 if played + 1 < rounds else 0
    return Status.OK.value, 0


@inline
def _overwrite(target: Floats, source: Floats) -> None:
    for at in range(len(source)):
        target[at] = source[at]


@inline
def _clear(target: Floats) -> None:
    for at in range(len(target)):
        target[at] = 0.0


class Prompt(NamedTuple):
    """A model that gets each result before the next patient, and meets nobody twice. It needs no ledger."""

    learner: Learner
    fresh: Floats
    scratch: Floats

    def begin(self) -> None:
        _overwrite(self.learner.buffer, self.fresh)
        _clear(self.scratch)

    def choose(self, x: Floats, draw: float, who: int) -> tuple[int, float, int]:
        status, choice, _ = step.decide(self.learner, step.unnamed(x, draw, self.fresh))
        return status.value, choice.dose, choice.reason.value

    def receive(self, now: int, x: Floats, outcome: tuple[float, float, float]) -> tuple[int, int]:
        patient = step.unnamed(x, math.nan, self.fresh)
        return step.update(self.learner, patient, outcome[0], outcome[1], outcome[2], True, True).value, now


class Recorded(NamedTuple):
    """A model behind a ledger, as in a `Trial`."""

    ledger: Ledger
    fresh: Floats
    scratch: Floats
    laboratory: Laboratory

    def begin(self) -> None:
        _overwrite(self.ledger.learner.buffer, self.fresh)
        _clear(self.scratch)
        _clear(self.ledger.histories)
        ledger.rewind(clock_of(self.ledger.clock))

    def choose(self, x: Floats, draw: float, who: int) -> tuple[int, float, int]:
        status, choice, _ = ledger.admit(self.ledger, x, draw, who)
        return status.value, choice.dose, choice.reason.value

    def receive(self, now: int, x: Floats, outcome: tuple[float, float, float]) -> tuple[int, int]:
        return send(self, self.laboratory, now, outcome)

    def report(self, row: int, dose: float, efficacy: float, toxicity: float) -> int:
        return ledger.settle(self.ledger, row, (dose, efficacy, toxicity, True, True), False).value


class Setting(NamedTuple):
    """What a compiled player is made of."""

    arrays: Arrays
    fresh: Floats
    laboratory: Laboratory


@functools.cache
def compiled_play(
    kernel_type: KernelType, *, prompt: bool
) -> Callable[[Setting, Block, TrueOutcomes, Log, int, int], RowsDone]:
    def play_promptly(
        setting: Setting, block: Block, truth: TrueOutcomes, log: Log, played: int, rounds: int
    ) -> RowsDone:
        buffer, scratch = setting.arrays[0], setting.arrays[1]
        player = Prompt(learner_of(kernel_type, buffer, scratch), setting.fresh, scratch)
        return play(player, block, truth, log, played, rounds)

    def play_recorded(
        setting: Setting, block: Block, truth: TrueOutcomes, log: Log, played: int, rounds: int
    ) -> RowsDone:
        arrays, fresh, laboratory = setting
        player = Recorded(ledger_of(kernel_type, arrays), fresh, arrays[1], laboratory)
        return play(player, block, truth, log, played, rounds)

    return borrowing(play_promptly if prompt else play_recorded, f"_{kernel_type.__name__}", nogil=True)
