"""The simulation loop, and all its contact with the kernels.

`play` doses a stream of patients, trial after trial, cut into blocks anywhere. Compiled, it plays our models. As plain
Python, it plays users' policies, and our models on users' functions of the dose.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

from ...arrays import Floats, Ints
from ...kernels import ledger, step
from ...kernels.backend.compile import borrowing
from ...kernels.backend.inlining import inline, method
from ...kernels.entries import Arrays, RowsDone, learner_of, ledger_of
from ...kernels.ledger import UNNAMED, Ledger, clock_of
from ...kernels.messages import EXACT, Outcome
from ...kernels.rule import rule_of
from ...kernels.step import KernelType, Learner
from ...policy.batch import pieces
from ...policy.config import Config, fresh_buffer
from ...policy.inputs import Rows
from ...trials.buffers import LedgerBuffers
from ..results.tally import Log
from ..scenarios.outcomes import TrueOutcomes, outcome_at


class Queue(NamedTuple):
    """Patients in dosing order. `rows` are their places in the truth. `draws` and `who` may be empty."""

    x: Floats
    draws: Floats
    who: Ints
    rows: Ints


class Laboratory(NamedTuple):
    """Holds results back. Each row of the ring `waiting` is a dose, or −1 once delivered, and its two outcomes."""

    cohort: int
    wait: int
    late_wait: int
    direction: float  # 1 if it is high readings that come late, and −1 if low
    late_above: float  # a reading, times the direction
    closes_after: int  # this many rounds, when every result comes in at once
    waiting: Floats

    @property
    def is_prompt(self) -> bool:
        return self.cohort == 1 and self.late_wait == 0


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


@method
def count_undosed(player: Player, row: int) -> None:
    """Optional: a visit has had no dose, so it holds nobody up. But a reading will follow."""


@inline
def send(player: Player, laboratory: Laboratory, now: int, outcome: tuple[float, float, float]) -> tuple[int, int]:
    """Hold this result and, at the end of a cohort, report those that are due, oldest first."""
    waiting, mask, closes = laboratory.waiting, len(laboratory.waiting) - 1, now + 1 == laboratory.closes_after
    waiting[now & mask, 0], waiting[now & mask, 1], waiting[now & mask, 2] = outcome
    if outcome[0] == 0.0 and outcome[2] == 0.0:  # it waits for nothing, and cannot be refused
        waiting[now & mask, 0] = -1.0
        report(player, now, 0.0, 0.0, 0.0)
    elif outcome[0] == 0.0:
        count_undosed(player, now)
    if (now + 1) % laboratory.cohort and not closes:
        return 0, 0
    for wait, highest in ((laboratory.late_wait, math.inf), (laboratory.wait, laboratory.late_above)):
        for row in range(max(now + 1 - wait - laboratory.cohort, 0), now + 1 - (0 if closes else wait)):
            dose, toxicity = waiting[row & mask, 0], waiting[row & mask, 2]
            if dose >= 0.0 and laboratory.direction * toxicity <= highest:
                waiting[row & mask, 0] = -1.0
                status = report(player, row, dose, waiting[row & mask, 1], toxicity)
                if status:
                    return status, row
    return 0, 0


# The place in its trial of a queue's first patient, the rounds in a trial, and the places in one.
type Places = tuple[int, int, int]


@inline
def play(player: Player, queue: Queue, truth: TrueOutcomes, log: Log, places: Places) -> RowsDone:
    """Returns the status, and the round that it is about.

    Patients whose places follow a trial's last round are only asked what dose they would get.
    """
    (x, draws, who, rows), (doses, efficacies, toxicities, reasons), (now, rounds, length) = queue, log, places
    for at in range(len(x)):
        if now == 0:
            begin(player)
        context, draw, patient = x[at], draws[at] if len(draws) else math.nan, who[at] if len(who) else UNNAMED
        status, dose, reasons[at] = choose(player, context, draw, patient)
        doses[at], about = dose, now
        if now < rounds and not status:
            efficacy, toxicity = outcome_at(truth, rows[at], dose)
            efficacies[at], toxicities[at] = efficacy, toxicity
            # With no dose, a reading is news only of what has carried over in someone whom the design knows.
            is_read = dose > 0.0 or (truth.carry_over > 0.0 and patient != UNNAMED)
            status, about = receive(player, now, context, (dose, efficacy, toxicity if is_read else 0.0))
        if status:
            return status, about
        now = now + 1 if now + 1 < length else 0
    return 0, 0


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
        patient = step.unnamed(x, draw, self.learner.buffer)
        status, dose, _, reason, _ = step.choose(self.learner.buffer, patient, step.bounds_for(self.learner, patient))
        return status.value, dose, reason.value

    def receive(self, now: int, x: Floats, outcome: tuple[float, float, float]) -> tuple[int, int]:
        patient, (dose, efficacy, toxicity) = step.unnamed(x, math.nan, self.learner.buffer), outcome
        return step.update(self.learner, patient, Outcome(dose, dose, efficacy, toxicity, EXACT, True)).value, now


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
        outcome = Outcome(dose, dose, efficacy, toxicity, EXACT, True)
        if not ledger.is_pending(self.ledger, row):
            return ledger.answer(self.ledger, row, outcome).value
        return ledger.settle(self.ledger, row, outcome, False).value

    def count_undosed(self, row: int) -> None:
        report(self, row, 0.0, 0.0, 0.0)


@functools.cache
def _compiled(kernel_type: KernelType, *, prompt: bool) -> Callable[..., RowsDone]:
    def play_promptly(
        arrays: tuple[Floats, Floats], fresh: Floats, queue: Queue, truth: TrueOutcomes, log: Log, places: Places
    ) -> RowsDone:
        player = Prompt(learner_of(kernel_type, arrays[0], arrays[1]), fresh, arrays[1])
        return play(player, queue, truth, log, places)

    def play_recorded(
        arrays: Arrays,
        laboratory: Laboratory,
        fresh: Floats,
        queue: Queue,
        truth: TrueOutcomes,
        log: Log,
        places: Places,
    ) -> RowsDone:
        player = Recorded(ledger_of(kernel_type, arrays), fresh, arrays[1], laboratory)
        return play(player, queue, truth, log, places)

    loop: Callable[..., RowsDone] = play_promptly if prompt else play_recorded
    return borrowing(loop, f"_{kernel_type.__name__}", nogil=True)


class CompiledModel:
    """One of our models in the compiled loop, through a task whose first contexts are `x`.

    After each trial, `asked` more patients are only asked. `check` is called often, and raises to stop the work.
    """

    def __init__(
        self,
        config: Config,
        laboratory: Laboratory,
        x: Floats,
        rounds: int,
        asked: int,
        check: Callable[[], None],
        *,
        named: bool,
    ) -> None:
        self.config, self.laboratory, self.check, self.fresh = config, laboratory, check, fresh_buffer(config)
        rule_of(self.fresh).simulated = True
        if growing := config._kit.growing:
            self.fresh, x = growing.prepare(self.fresh, x[:1], rounds)
        self.is_prompt = laboratory.is_prompt and not named
        self.buffers = LedgerBuffers(config, self.fresh, keeps=False)
        if not self.is_prompt:
            self.buffers.make_room(max(len(laboratory.waiting), asked), x.shape[1])

    def play(self, queue: Queue, truth: TrueOutcomes, log: Log, places: Places) -> RowsDone:
        self.buffers.make_room_for_patients(int(queue.who.max(initial=-1)) + 1)
        setting = (self.buffers.arrays[:2],) if self.is_prompt else (self.buffers.arrays, self.laboratory)
        loop, (now, rounds, length) = _compiled(self.config._kit.storage.kernel_type, prompt=self.is_prompt), places
        for span, x in pieces(self.config, self.fresh, Rows(queue.x, None)):
            self.check()
            piece = Queue(x, queue.draws[span], queue.who[span], queue.rows[span])
            done = loop(*setting, self.fresh, piece, truth, log.of(span), ((now + span.start) % length, rounds, length))
            if done[0]:
                return done
        return 0, 0
