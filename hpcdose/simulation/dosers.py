"""Each kind of design, as something that doses a block of simulated patients."""

import math
import numbers
from collections.abc import Callable
from typing import Protocol, assert_never, cast

import numpy as np

from ..errors import OutcomeError, refusal, shown
from ..kernels.backend.compile import Floats, read_only
from ..kernels.codes import Reason, Source
from ..kernels.entries import RowsDone
from ..kernels.ledger import rewind
from ..policy.batch import NO_DRAWS, pieces
from ..policy.config import Config, for_encoded_contexts, fresh_buffer
from ..policy.inputs import Rows, check_length
from ..trials.book import Book
from .designs import Custom, Design, FixedDose, InExpectation, Oracle
from .loop import Block, Laboratory, Log, Setting, compiled_play, play, send
from .outcomes import Computed, Tabulated, give, part_of
from .plan import Plan
from .protocols import Patients, Policy

NO_REASON = -1
_NOBODY = read_only(np.empty(0, np.int64))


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
            return _PolicyDoser(design, plan, rng, check)
        case FixedDose():
            return lambda _, truth, oracle, __: _given(np.full_like(oracle, design.dose), truth)
        case Oracle():
            return lambda _, truth, oracle, __: _given(oracle, truth)
        case _:
            assert_never(design)


def _empty_log(size: int) -> Log:
    dose, efficacy, toxicity = np.empty((3, size))
    return Log(dose, efficacy, toxicity, np.full(size, NO_REASON, np.int8))


def joined(logs: list[Log]) -> Log:
    return logs[0] if len(logs) == 1 else Log(*map(np.concatenate, zip(*logs, strict=True)))


def _given(doses: Floats, truth: Tabulated | Computed) -> Log:
    log = _empty_log(len(doses))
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


def _is_prompt(laboratory: Laboratory) -> bool:
    return laboratory.cohort == 1 and laboratory.late_wait == 0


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
        book, who, logs = self.book, _NOBODY if patients.patient is None else patients.patient, []
        if self.prompt is None:
            self._start(patients, isinstance(truth, Tabulated))
        elif self.prompt and (len(who) or isinstance(truth, Computed)):
            raise OutcomeError("the scenario's blocks differ; name the patients, or use functions, in all or in none")
        book.seat(int(who.max(initial=-1)) + 1)
        for span, x in pieces(self.config, self.fresh, Rows(patients.contexts, None)):
            self.check()
            draws = read_only(self.rng.standard_normal(len(x))) if self.config.model.is_random else NO_DRAWS
            logs.append(_empty_log(len(x)))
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
        self.prompt = is_compiled and patients.patient is None and _is_prompt(self.laboratory)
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


class _PolicyDoser:
    """Plays a user's policy, which has only `update`, and so gets each outcome in its turn."""

    def __init__(self, design: Custom, plan: Plan, rng: np.random.Generator, check: Callable[[], None]) -> None:
        self.config, self.rounds, self.rng, self.check = for_encoded_contexts(design.config), plan.rounds, rng, check
        self.policy, self.maximum = cast(Policy[object], design.policy), design.config.doses.maximum
        self.laboratory = _laboratory(design.config, plan)
        self.prompt = _is_prompt(self.laboratory)

    def __call__(self, patients: Patients, truth: Tabulated | Computed, oracle: Floats, played: int) -> Log:
        log = _empty_log(len(oracle))
        play(self, Block(patients.contexts, NO_DRAWS, _NOBODY), truth, log, played, self.rounds)
        return log

    def begin(self) -> None:
        self.state, self.head = self.policy.init(self.config), 0
        self.contexts: dict[int, Floats] = {}
        self.arrived: dict[int, tuple[float, float, float]] = {}

    def choose(self, x: Floats, draw: float, who: int) -> tuple[int, float, int]:
        self.check()
        decision = self.policy.decide(self.state, x, rng=self.rng)
        dose, reason = getattr(decision, "dose", None), getattr(decision, "reason", None)
        if not (type(dose) is float or isinstance(dose, numbers.Real)) or not 0 <= float(dose) <= self.maximum:
            raise OutcomeError(
                f"your policy's decide must return a `dose` from 0 to the maximum, not {shown(decision)}"
            )
        return 0, float(dose), reason if type(reason) is Reason else NO_REASON

    def receive(self, now: int, x: Floats, outcome: tuple[float, float, float]) -> tuple[int, int]:
        self.contexts[now] = x if self.prompt else x.copy()  # a scenario may refill its block
        if self.prompt or outcome[0] == 0:
            self.report(now, *outcome)
        return (0, 0) if self.prompt else send(self, self.laboratory, now, outcome)

    def report(self, row: int, dose: float, efficacy: float, toxicity: float) -> int:
        self.arrived[row] = dose, efficacy, toxicity
        while self.head in self.arrived:
            (dose, efficacy, toxicity), x = self.arrived.pop(self.head), self.contexts.pop(self.head)
            self.state = self.policy.update(
                self.state, x, dose=dose, efficacy=efficacy, toxicity=toxicity, source=Source.POLICY
            )
            self.head += 1
        return 0
