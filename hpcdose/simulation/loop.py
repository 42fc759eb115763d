"""The simulation loop. It plays a stream of patients, trial after trial, cut into blocks anywhere.

Compiled, it plays our models. As plain Python, it plays a user's own policy.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ..kernels import step
from ..kernels.backend.compile import Codes, Floats, Ints, cached, inline, method
from ..kernels.codes import Status
from ..kernels.step import KernelType, Learner, block_start
from .outcomes import TrueOutcomes, outcome_at

# Outcomes wait in one of three queues: a zero dose's, the usual one, and the late one.
QUEUES = 3


class Schedule(NamedTuple):
    rounds: int
    cohort: int
    wait: int
    late_wait: int
    late_above: float
    any_order: bool


class Block(NamedTuple):
    """Patients. `x` and the log start with those carried over from the last block, still pending."""

    x: Floats
    draws: Floats
    size: int


class Log(NamedTuple):
    dose: Floats
    efficacy: Floats
    toxicity: Floats
    reason: Codes


class Player(Protocol):
    def begin(self) -> None: ...
    def choose(self, x: Floats, draw: float) -> tuple[Status, float, int]: ...
    def observe(self, x: Floats, dose: float, efficacy: float, toxicity: float) -> Status: ...


@method
def begin(player: Player) -> None:
    player.begin()


@method
def choose(player: Player, x: Floats, draw: float) -> tuple[Status, float, int]:
    return player.choose(x, draw)


@method
def observe(player: Player, x: Floats, dose: float, efficacy: float, toxicity: float) -> Status:
    return player.observe(x, dose, efficacy, toxicity)


@inline
def _deliver(player: Player, schedule: Schedule, x: Floats, log: Log, heads: Ints, now: int) -> tuple[Status, int]:
    """Report the outcomes that have arrived: all of them, or only up to the first still pending."""
    for queue in range(QUEUES if schedule.any_order else 1):
        row = heads[queue]
        while row <= now:
            kind = 0 if log.dose[row] == 0.0 else 2 if log.toxicity[row] > schedule.late_above else 1
            if kind == queue or not schedule.any_order:
                if now - row < (0 if kind == 0 else schedule.wait if kind == 1 else schedule.late_wait):
                    break
                status = observe(player, x[row], log.dose[row], log.efficacy[row], log.toxicity[row])
                if status != Status.OK:
                    return status, row
            row += 1
        heads[queue] = row
    return Status.OK, 0


@inline
def play(
    player: Player, schedule: Schedule, truth: TrueOutcomes, block: Block, log: Log, heads: Ints, played: int
) -> tuple[int, int]:
    """Dose a block, `played` rounds into a trial. Returns the status, and the new row that it is about."""
    carried, seat = len(block.x) - block.size, played % schedule.cohort
    for new in range(block.size):
        row = carried + new
        if played == 0:
            begin(player)
            for queue in range(QUEUES):
                heads[queue] = row
        status, dose, log.reason[row] = choose(player, block.x[row], block.draws[new] if len(block.draws) else np.nan)
        if status != Status.OK:
            return status.value, new
        log.dose[row] = dose
        log.efficacy[row], log.toxicity[row] = outcome_at(truth, new, dose)

        played, seat = played + 1, seat + 1
        if seat == schedule.cohort:
            seat = 0
            status, row = _deliver(player, schedule, block.x, log, heads, row)
            if status != Status.OK:
                return status.value, row - carried
        if played == schedule.rounds:
            played = seat = 0
    return Status.OK.value, 0


class ModelPlayer(NamedTuple):
    learner: Learner
    fresh: Floats
    scratch: Floats

    def begin(self) -> None:
        for at in range(len(self.fresh)):
            self.learner.buffer[at] = self.fresh[at]
        for at in range(len(self.scratch)):
            self.scratch[at] = 0.0

    def choose(self, x: Floats, draw: float) -> tuple[Status, float, int]:
        status, choice = step.decide(self.learner, x, draw)
        return status, choice.dose, choice.reason.value

    def observe(self, x: Floats, dose: float, efficacy: float, toxicity: float) -> Status:
        return step.update(self.learner, x, dose, efficacy, toxicity, True, True)


@functools.cache
def compiled_play(kernel_type: KernelType) -> Callable[..., tuple[int, int]]:
    """`play` for one model. It takes the buffer, a fresh copy, scratch space, and then what `play` takes."""

    def play_model(
        buffer: Floats,
        fresh: Floats,
        scratch: Floats,
        schedule: Schedule,
        truth: TrueOutcomes,
        block: Block,
        log: Log,
        heads: Ints,
        played: int,
    ) -> tuple[int, int]:
        learner = Learner(buffer, kernel_type(buffer[block_start(buffer) :], scratch), None)
        return play(ModelPlayer(learner, fresh, scratch), schedule, truth, block, log, heads, played)

    return cached(play_model, f"_{kernel_type.__name__}", nogil=True, _nrt=False)
