"""The simulation loop, and all its contact with the kernels.

`play` doses a stream of patients, trial after trial, cut into blocks anywhere. Compiled, it plays our models. As plain
Python, it plays users' policies, and our models on users' functions of the dose.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import attrs
import numpy as np

from ...arrays import Codes, Floats, Ints
from ...kernels import ledger, step
from ...kernels.backend import borrowing, inline, method
from ...kernels.entries import Arrays, RowsDone, learner_of, ledger_of
from ...kernels.ledger import UNNAMED, Ledger, clock_of
from ...kernels.messages import EXACT, Outcome
from ...kernels.rule import rule_of
from ...kernels.step import KernelType, Learner
from ...policy import Config, Rows, fresh_buffer, pieces
from ...trials.buffers import LedgerBuffers
from ..plan import Plan
from ..scenarios import Endpoint, TrueOutcomes

# A dose, its efficacy and its reading.
type Seen = tuple[float, float, float]
# The place in its trial of a queue's first patient, the rounds in a trial, and the places in one.
type Places = tuple[int, int, int]


class Queue(NamedTuple):
    """Patients in dosing order, and what the loop fills in. `rows` are their places in the truth."""

    x: Floats
    rows: Ints
    who: Ints
    draws: Floats
    dose: Floats
    efficacy: Floats
    toxicity: Floats
    reason: Codes


class Laboratory(NamedTuple):
    """Holds results back. Each row of the ring `waiting` is a dose, or −1 once delivered, and its two outcomes."""

    cohort: int
    wait: int
    late_wait: int
    direction: float  # 1 if it is high readings that come late, and −1 if low
    late_above: float  # a reading, times the direction
    closes_after: int  # this many rounds, when every result comes in at once
    waiting: Floats


def laboratory_for(plan: Plan, endpoint: Endpoint, asked: int, *, is_named: bool) -> Laboratory | None:
    """None if each result comes before the next patient, and nobody is met twice."""
    (wait, extra, above), (threshold, baselines, direction) = attrs.astuple(plan.delay), endpoint
    if not is_named and wait + extra + plan.cohort == 1:
        return None
    late = direction * ((np.median(baselines) + threshold) / 2 if above is None else above) if extra else math.inf
    waiting = np.zeros((1 << (min(wait + extra + plan.cohort, plan.rounds) - 1).bit_length(), 3))
    return Laboratory(plan.cohort, wait, wait + extra, direction, late, plan.rounds + (not asked), waiting)


# A player is a policy in play. Its methods are these, and return a status as a plain number.
@method
def begin(player: object) -> None:
    """Start a trial."""


@method
def choose(player: object, now: int, x: Floats, draw: float, who: int) -> tuple[int, float, int]:
    """The status, the dose and the reason, in round `now`."""
    raise NotImplementedError


@method
def report(player: object, row: int, x: Floats, outcome: Seen) -> int:
    """Take the result of round `row`. `x` is the latest patient's context."""
    raise NotImplementedError


@method
def outcome_at(truth: TrueOutcomes, row: int, dose: float) -> tuple[float, float]:
    raise NotImplementedError


@inline
def _send(player: object, laboratory: Laboratory, now: int, x: Floats, outcome: Seen) -> RowsDone:
    """Hold this result and, at the end of a cohort, report those that are due, oldest first."""
    waiting, mask, closes = laboratory.waiting, len(laboratory.waiting) - 1, now + 1 == laboratory.closes_after
    waiting[now & mask, 0], waiting[now & mask, 1], waiting[now & mask, 2] = outcome
    if outcome[0] == 0.0 and outcome[2] == 0.0:  # it waits for nothing, and cannot be refused
        waiting[now & mask, 0] = -1.0
        report(player, now, x, outcome)
    if (now + 1) % laboratory.cohort and not closes:
        return 0, 0
    for wait, highest in ((laboratory.late_wait, math.inf), (laboratory.wait, laboratory.late_above)):
        for row in range(max(now + 1 - wait - laboratory.cohort, 0), now + 1 - (0 if closes else wait)):
            dose, toxicity = waiting[row & mask, 0], waiting[row & mask, 2]
            if dose >= 0.0 and laboratory.direction * toxicity <= highest:
                waiting[row & mask, 0] = -1.0
                status = report(player, row, x, (dose, waiting[row & mask, 1], toxicity))
                if status:
                    return status, row
    return 0, 0


@inline
def play(player: object, laboratory: Laboratory | None, queue: Queue, truth: TrueOutcomes, places: Places) -> RowsDone:
    """Returns the status, and the round that it is about. With no laboratory, each result comes at once.

    Patients whose places follow a trial's last round are only asked what dose they would get.
    """
    (x, rows, who, draws, doses, efficacies, toxicities, reasons), (now, rounds, length) = queue, places
    for at in range(len(x)):
        if now == 0:
            begin(player)
        context, about = x[at], now
        status, dose, reasons[at] = choose(player, now, context, draws[at], who[at])
        doses[at] = dose
        if now < rounds and not status:
            efficacies[at], toxicities[at] = efficacy, toxicity = outcome_at(truth, rows[at], dose)
            # With no dose, a reading is news only of what has carried over in someone whom the design knows.
            outcome = dose, efficacy, toxicity if dose > 0.0 or (truth.carry_over and who[at] != UNNAMED) else 0.0
            if laboratory is None:
                status = report(player, now, context, outcome)
            else:
                status, about = _send(player, laboratory, now, context, outcome)
        if status:
            return status, about
        now = now + 1 if now + 1 < length else 0
    return 0, 0


@inline
def _reset(target: Floats, source: Floats, kept: int) -> None:
    """To the first values of the source, and then zeros."""
    for at in range(len(target)):
        target[at] = source[at] if at < kept else 0.0


class Prompt(NamedTuple):
    """A model that gets each result before the next patient, and meets nobody twice. It needs no ledger."""

    learner: Learner
    arrays: Arrays
    fresh: Floats

    def begin(self) -> None:
        _reset(self.arrays[0], self.fresh, len(self.fresh))
        _reset(self.arrays[1], self.fresh, 0)

    def choose(self, now: int, x: Floats, draw: float, who: int) -> tuple[int, float, int]:
        patient = step.unnamed(x, draw, self.learner.buffer)
        status, dose, _, reason, _ = step.choose(self.learner.buffer, patient, step.bounds_for(self.learner, patient))
        return status.value, dose, reason.value

    def report(self, row: int, x: Floats, outcome: Seen) -> int:
        patient, (dose, efficacy, toxicity) = step.unnamed(x, math.nan, self.learner.buffer), outcome
        return step.update(self.learner, patient, Outcome(dose, dose, efficacy, toxicity, EXACT, True)).value


class Recorded(NamedTuple):
    """A model behind a ledger, as in a `Trial`."""

    ledger: Ledger
    arrays: Arrays
    fresh: Floats

    def begin(self) -> None:
        begin(Prompt(self.ledger.learner, self.arrays, self.fresh))
        _reset(self.ledger.histories, self.fresh, 0)
        ledger.rewind(clock_of(self.ledger.clock))

    def choose(self, now: int, x: Floats, draw: float, who: int) -> tuple[int, float, int]:
        status, choice, _ = ledger.admit(self.ledger, x, draw, who)
        if choice.dose == 0.0 and not status.value:  # it holds nobody up, though a reading may follow
            report(self, now, x, (0.0, 0.0, 0.0))
        return status.value, choice.dose, choice.reason.value

    def report(self, row: int, x: Floats, outcome: Seen) -> int:
        given = Outcome(outcome[0], outcome[0], outcome[1], outcome[2], EXACT, True)
        if not ledger.is_pending(self.ledger, row):
            return ledger.answer(self.ledger, row, given).value
        return ledger.settle(self.ledger, row, given, False).value


@functools.cache
def _compiled(kernel_type: KernelType, prompt: bool) -> Callable[..., RowsDone]:
    def loop(
        arrays: Arrays, fresh: Floats, laboratory: Laboratory | None, queue: Queue, truth: TrueOutcomes, places: Places
    ) -> RowsDone:
        if prompt:  # Numba compiles only the branch that is taken
            learner = learner_of(kernel_type, arrays[0], arrays[1])
            return play(Prompt(learner, arrays, fresh), None, queue, truth, places)
        return play(Recorded(ledger_of(kernel_type, arrays), arrays, fresh), laboratory, queue, truth, places)

    return borrowing(loop, f"_{kernel_type.__name__}", nogil=True)


class CompiledModel:
    """One of our models in the compiled loop, through a task whose first contexts are `x`.

    At most `most_open` visits await an outcome. `check` is called often, and raises to stop the work.
    """

    def __init__(self, config: Config, x: Floats, rounds: int, most_open: int, check: Callable[[], None]) -> None:
        self.config, self.check, self.fresh = config, check, fresh_buffer(config)
        rule_of(self.fresh).simulated = True
        if growing := config._setup.growing:
            self.fresh, x = growing.prepare(self.fresh, x[:1], rounds)
        self.buffers = LedgerBuffers(config, self.fresh, keeps=False)
        self.buffers.make_room(most_open, x.shape[1])

    def play(self, laboratory: Laboratory | None, queue: Queue, truth: TrueOutcomes, places: Places) -> RowsDone:
        self.buffers.make_room_for_patients(int(queue.who.max()) + 1)
        loop, (now, rounds, length) = _compiled(self.config._setup.storage.kernel_type, laboratory is None), places
        for span, x in pieces(self.config, self.fresh, Rows(queue.x, None)):
            self.check()
            piece, place = Queue(x, *(column[span] for column in queue[1:])), (now + span.start) % length  # type: ignore[arg-type]
            if (done := loop(self.buffers.arrays, self.fresh, laboratory, piece, truth, (place, rounds, length)))[0]:
                return done
        return 0, 0
