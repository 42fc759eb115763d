"""The two shapes that a policy can have, behind one interface for the contract."""

import collections
import copy
import math
from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from ..arrays import Floats
from ..kernels.codes import Source
from ..policy import calls
from ..policy.config import Config
from ..policy.state import init
from ..simulation.designs import HasDose, Policy, TrialLike, start_trial
from ..trials.trial import Trial

S = TypeVar("S")
V = TypeVar("V", bound=HasDose)
ROUNDING = 1e-9
NO_VISIT = 0  # the number of a decision that no outcome will follow


class ContractViolation(AssertionError):
    """A policy broke the contract. The message says how, and Hypothesis adds the shortest steps that show it."""


Subject: TypeAlias = Policy[S] | Callable[[Config], TrialLike[V]]


class Outcome(NamedTuple):
    dose: float
    efficacy: float
    toxicity: float
    source: Source

    def __str__(self) -> str:
        return f"toxicity {self.toxicity:.4g} and efficacy {self.efficacy:.4g} at dose {self.dose:.4g}"


class Driver(Protocol):
    """One trial of a policy. Visits are numbered from 1, and a number also settles the visit's random draws."""

    knows_patients: bool

    @property
    def held_back(self) -> int:
        """How many known outcomes the policy has not been told."""

    def decide(self, number: int, x: Floats, patient: str | None) -> HasDose: ...

    def close(self, number: int, outcome: Outcome | None) -> None:
        """With None, the outcome is lost."""

    def try_batch(self, rows: Floats) -> None:
        """Hold `decide_many`, if the policy has it, to `decide`."""


class _Calls(Generic[S]):
    """`init`, `decide` and `update`. As their caller must, it reports outcomes in dosing order."""

    knows_patients = False

    def __init__(self, policy: Policy[S], config: Config) -> None:
        self.policy, self.state = policy, policy.init(config)
        self.queue = collections.deque[tuple[int, Floats]]()
        self.known: dict[int, Outcome | None] = {}

    @property
    def held_back(self) -> int:
        return len(self.known)

    def decide(self, number: int, x: Floats, patient: str | None) -> HasDose:
        decision = self.policy.decide(self.state, x.copy(), rng=np.random.default_rng(number))
        if number != NO_VISIT:
            self.queue.append((number, x))
        return decision

    def close(self, number: int, outcome: Outcome | None) -> None:
        self.known[number], due = outcome, []
        while self.queue and self.queue[0][0] in self.known:
            first, x = self.queue.popleft()
            due += [] if (known := self.known.pop(first)) is None else [(x, known)]
        update_many = getattr(self.policy, "update_many", None) if len(due) > 1 else None
        before = None if update_many is None else copy.deepcopy(self.state)
        for x, known in due:
            self.state = self.policy.update(self.state, x.copy(), **known._asdict())
        if update_many is not None:
            rows, outcomes = zip(*due, strict=True)
            *numbers, sources = zip(*outcomes, strict=True)
            columns = dict(zip(Outcome._fields, [*map(np.array, numbers), sources], strict=True))
            together, alone = (
                self.policy.decide(state, rows[-1].copy(), rng=np.random.default_rng(0)).dose
                for state in (update_many(before, np.array(rows), **columns), self.state)
            )
            if not math.isclose(together, alone, rel_tol=ROUNDING):
                raise ContractViolation(f"after update_many the dose is {together}, but after update it is {alone}")

    def try_batch(self, rows: Floats) -> None:
        if (decide_many := getattr(self.policy, "decide_many", None)) is not None:
            together, rng = decide_many(self.state, rows, rng=np.random.default_rng(0)).dose, np.random.default_rng(0)
            alone = [self.policy.decide(self.state, row.copy(), rng=rng).dose for row in rows]
            if not np.allclose(together, alone, rtol=ROUNDING, atol=0):
                raise ContractViolation(f"decide_many gave {together}, but decide gave {alone}")


class _Visits(Generic[V]):
    """A `Trial`, or something like one. It is told each outcome the moment that it arrives."""

    knows_patients, held_back = True, 0

    def __init__(self, start: Callable[[Config], TrialLike[V]], config: Config) -> None:
        self.trial, self.is_random = start_trial(start, config), config.model.is_random
        self.open: dict[int, V] = {}

    def decide(self, number: int, x: Floats, patient: str | None) -> HasDose:
        options = {"rng": np.random.default_rng(number)} if self.is_random else {}
        self.open[number] = self.trial.decide(x.copy(), patient=patient, **options)
        return self.open[number]

    def close(self, number: int, outcome: Outcome | None) -> None:
        visit = self.open.pop(number)
        if outcome is None:
            self.trial.lose(visit)
        else:
            options = {} if outcome.dose == visit.dose else {"dose": outcome.dose}
            self.trial.report(visit, toxicity=outcome.toxicity, efficacy=outcome.efficacy, **options)

    def try_batch(self, rows: Floats) -> None:
        """It has no batch calls."""


class _Core:
    init, decide, update = staticmethod(init), staticmethod(calls.decide), staticmethod(calls.update)


def driver_of(policy: Subject[S, V], config: Config) -> Driver:
    if isinstance(policy, Policy):
        return _Calls(policy, config)
    return _Visits(policy, config)


def library_beside(driver: Driver, config: Config) -> Driver:
    """hpcdose's own policy, in the same shape."""
    return _Visits(Trial, config) if driver.knows_patients else _Calls(_Core(), config)
