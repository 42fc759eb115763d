"""Each kind of design, as something that doses a block of simulated patients."""

import math
from collections.abc import Callable
from typing import Protocol, assert_never

import numpy as np

from ..arrays import Floats, read_only
from ..errors import OutcomeError, refusal
from ..kernels.entries import RowsDone
from ..kernels.ledger import rewind
from ..policy.batch import NO_DRAWS, pieces
from ..policy.config import Config, fresh_buffer
from ..policy.inputs import Rows, check_length
from ..trials.book import Book
from .custom import PolicyDoser, TrialDoser
from .designs import Custom, Design, FixedDose, InExpectation, Oracle
from .loop import NOBODY, Block, Laboratory, Log, Setting, compiled_play, empty_log, play, send
from .outcomes import Computed, Tabulated, give, part_of
from .plan import Plan
from .protocols import Patients, Policy


class Doser(Protocol):
    def __call__(self, patients: Patients, truth: Tabulated | Computed, oracle: Floats, played: int, /) -> Log:
        """Dose a block that starts `played` rounds into a trial."""


def doser_for(design: Design, plan: Plan, rng: np.random.Generator, check: Callable[[], None]) -> Doser:
    """`check` is called often, and raises to stop the work."""
    match design:
        case Config():
            return _ModelDoser(design, plan, rng, check)
        case InExpectation():
            return _ModelDoser(design.unguarded(), plan, rng, check)
        case Custom():
            doser = PolicyDoser if isinstance(design.policy, Policy) else TrialDoser
            return doser(design, plan.rounds, _laboratory(design.config, plan), rng, check)
        case FixedDose():
            return lambda _, truth, oracle, __: _given(np.full_like(oracle, design.dose), truth)
        case Oracle():
            return lambda _, truth, oracle, __: _given(oracle, truth)
        case _:
            assert_never(design)


def joined(logs: list[Log]) -> Log:
    return logs[0] if len(logs) == 1 else Log(*map(np.concatenate, zip(*logs, strict=True)))


def _given(doses: Floats, truth: Tabulated | Computed) -> Log:
    log = empty_log(len(doses))
    log.dose[:] = doses
    give(truth, log.dose, log.efficacy, log.toxicity)
    return log


def _laboratory(config: Config, plan: Plan) -> Laboratory:
    delay = plan.delay
    above = config.threshold / 2 if delay.above is None else delay.above
    most_open = min(delay.patients + delay.extra + plan.cohort, plan.rounds)
    waiting = np.zeros((1 << (most_open - 1).bit_length(), 3))
    return Laboratory(
        plan.cohort, delay.patients, delay.patients + delay.extra, above if delay.extra else math.inf, waiting
    )


def _refuse_if_failed(done: RowsDone) -> None:
    if done[0]:
        raise refusal(done[0], f"patient {done[1] + 1} of a simulated trial")


class _ModelDoser:
    """Runs the compiled loop or, where outcomes are a user's functions, plays in the Python one."""

    def __init__(self, config: Config, plan: Plan, rng: np.random.Generator, check: Callable[[], None]) -> None:
        self.config, self.rounds, self.rng, self.check = config, plan.rounds, rng, check
        self.fresh, self.laboratory = fresh_buffer(config), _laboratory(config, plan)
        self.book = Book(config, self.fresh, keeps=False)
        self.prompt: bool | None = None

    def __call__(self, patients: Patients, truth: Tabulated | Computed, oracle: Floats, played: int) -> Log:
        check_length(self.config, patients.contexts.shape[1])
        book, who, logs = self.book, NOBODY if patients.patient is None else patients.patient, []
        if self.prompt is None:
            self._start(patients, isinstance(truth, Tabulated))
        elif self.prompt and (len(who) or isinstance(truth, Computed)):
            raise OutcomeError("the scenario's blocks differ; name the patients, or use functions, in all or in none")
        book.seat(int(who.max(initial=-1)) + 1)
        for span, x in pieces(self.config, self.fresh, Rows(patients.contexts, None)):
            self.check()
            draws = read_only(self.rng.standard_normal(len(x))) if self.config.model.is_random else NO_DRAWS
            logs.append(empty_log(len(x)))
            work = Block(x, draws, who[span]), part_of(truth, span), logs[-1], (played + span.start) % self.rounds
            if isinstance(truth, Computed):
                _refuse_if_failed(play(self, *work, self.rounds))
            else:
                loop = compiled_play(self.config._kit.storage.kernel_type, prompt=bool(self.prompt))
                _refuse_if_failed(loop(Setting(book.arrays, self.fresh, self.laboratory), *work, self.rounds))
        return joined(logs)

    def _start(self, patients: Patients, is_compiled: bool) -> None:
        first = patients.contexts[:1]
        if growing := self.config._kit.growing:
            self.fresh, first = growing.prepare(self.fresh, first, self.rounds)
            self.book.adopt(self.fresh.copy())
        at_once = self.laboratory.cohort == 1 and self.laboratory.late_wait == 0
        self.prompt = is_compiled and patients.patient is None and at_once
        self.book.make_room(len(self.laboratory.waiting), first.shape[1])

    def begin(self) -> None:
        buffer, scratch, *_, histories = self.book.arrays
        buffer[:], scratch[:], histories[:] = self.fresh, 0.0, 0.0
        rewind(self.book.clock)

    def choose(self, x: Floats, draw: float, who: int) -> tuple[int, float, int]:
        status, dose, *_, reason, _ = self.book.doors.admit(self.book.arrays, x, draw, who)
        return status, dose, reason

    def receive(self, now: int, x: Floats, outcome: tuple[float, float, float]) -> tuple[int, int]:
        return send(self, self.laboratory, now, outcome)

    def report(self, row: int, dose: float, efficacy: float, toxicity: float) -> int:
        return self.book.doors.settle(self.book.arrays, row, dose, efficacy, toxicity, True, True, False)
