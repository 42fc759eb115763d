"""Each kind of design, as something that doses a block of simulated patients."""

import functools
import numbers
from collections.abc import Callable
from typing import Protocol, assert_never, cast

import numpy as np

from ..errors import OutcomeError, refusal, shown
from ..kernels.backend.compile import Floats, read_only
from ..kernels.codes import Reason, Source, Status
from ..policy.batch import NO_DRAWS, owned, pieces
from ..policy.config import Config, for_encoded_contexts, fresh_buffer
from ..policy.inputs import Rows, check_length, growing
from .designs import Custom, Design, FixedDose, InExpectation, Oracle
from .loop import QUEUES, Block, Log, compiled_play, play
from .outcomes import Computed, Tabulated, give, part_of
from .plan import Plan
from .protocols import Patients, Policy

NO_REASON = -1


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
            loop = _Loop(design.config, plan, functools.partial(play, _PolicyPlayer(design, rng, check)))
            return lambda patients, truth, oracle, played: loop.run(
                Block(patients.contexts, NO_DRAWS, len(oracle)), truth, played
            )
        case FixedDose():
            return lambda _, truth, oracle, played: _given(np.full_like(oracle, design.dose), truth)
        case Oracle():
            return lambda _, truth, oracle, played: _given(oracle, truth)
        case _:
            assert_never(design)


def _empty_log(size: int) -> Log:
    dose, efficacy, toxicity = np.empty((3, size))
    return Log(dose, efficacy, toxicity, np.full(size, NO_REASON, np.int8))


def joined(logs: list[Log]) -> Log:
    return logs[0] if len(logs) == 1 else Log(*map(np.concatenate, zip(*logs, strict=True)))


def _tail(log: Log, first: int) -> Log:
    return Log(log.dose[first:], log.efficacy[first:], log.toxicity[first:], log.reason[first:])


def _given(doses: Floats, truth: Tabulated | Computed) -> Log:
    log = _empty_log(len(doses))
    log.dose[:] = doses
    give(truth, log.dose, log.efficacy, log.toxicity)
    return log


class _Loop:
    """Runs `play` block after block, carrying over the patients whose outcomes are still pending."""

    def __init__(self, config: Config, plan: Plan, play_block: Callable[..., tuple[int, int]]) -> None:
        self.schedule, self.play_block = plan.schedule(config), play_block
        self.heads = np.zeros(QUEUES, np.int64)
        self.pending: tuple[Floats, Log] | None = None

    def run(self, block: Block, truth: Tabulated | Computed, played: int) -> Log:
        size, log = len(block.x), _empty_log(len(block.x))
        if self.pending is not None:
            block = block._replace(x=read_only(np.concatenate([self.pending[0], block.x])))
            log = joined([self.pending[1], log])
        status, row = self.play_block(self.schedule, truth, block, log, self.heads, played)
        if status:
            raise refusal(status, f"patient {(played + row) % self.schedule.rounds + 1} of a simulated trial")
        first = self.heads.min() if self.schedule.any_order else self.heads[0]
        self.heads -= first
        self.pending = (block.x[first:].copy(), _tail(log, first)) if first < len(block.x) else None
        return _tail(log, -size)


class _ModelDoser:
    def __init__(self, config: Config, plan: Plan, rng: np.random.Generator, check: Callable[[], None]) -> None:
        self.config, self.plan, self.rng, self.check = config, plan, rng, check
        self.fresh = fresh_buffer(config)
        self.loop: _Loop | None = None

    def __call__(self, patients: Patients, truth: Tabulated | Computed, oracle: Floats, played: int) -> Log:
        check_length(self.config, patients.contexts.shape[1])
        rows, logs = Rows(patients.contexts, None), []
        self.loop = self.loop or self._start(rows)
        for span, x in pieces(self.config, self.fresh, rows):
            self.check()
            draws = read_only(self.rng.standard_normal(len(x))) if self.config.model.is_random else NO_DRAWS
            block = Block(x, draws, len(x))
            logs.append(self.loop.run(block, part_of(truth, span), (played + span.start) % self.plan.rounds))
        return joined(logs)

    def _start(self, rows: Rows) -> _Loop:
        if model := growing(self.config):
            self.fresh = model.prepare(self.fresh, rows.contexts[:1], self.plan.rounds)[0]
        buffer, scratch = owned(self.fresh)
        play_block = functools.partial(compiled_play(self.config.model.kernel), buffer, self.fresh, scratch)
        return _Loop(self.config, self.plan, play_block)


class _PolicyPlayer:
    def __init__(self, design: Custom, rng: np.random.Generator, check: Callable[[], None]) -> None:
        self.config, self.rng, self.check = design.config, rng, check
        self.policy = cast(Policy[object], design.policy)

    def begin(self) -> None:
        self.state = self.policy.init(for_encoded_contexts(self.config))

    def choose(self, x: Floats, draw: float) -> tuple[Status, float, int]:
        self.check()
        decision = self.policy.decide(self.state, x, rng=self.rng)
        dose, reason = getattr(decision, "dose", None), getattr(decision, "reason", None)
        if not isinstance(dose, numbers.Real) or not 0 <= float(dose) <= self.config.doses.maximum:
            raise OutcomeError(
                f"your policy's decide must return a `dose` from 0 to the maximum, not {shown(decision)}"
            )
        return Status.OK, float(dose), reason if isinstance(reason, Reason) else NO_REASON

    def observe(self, x: Floats, dose: float, efficacy: float, toxicity: float) -> Status:
        self.state = self.policy.update(
            self.state, x, dose=dose, efficacy=efficacy, toxicity=toxicity, source=Source.POLICY
        )
        return Status.OK
