"""Track the speed and the doses of your own config or wrapper, with asv. This module does not need asv itself."""

import abc
import functools
import time
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import numpy as np

import hpcdose

from .arrays import Floats
from .errors import ConfigError
from .kernels.backend.compile import cached
from .kernels.codes import Source
from .policy.config import Config, for_encoded_contexts
from .settings.checks import function, one_of
from .simulation.designs import Custom, HasDose, Policy, TrialLike, id_of, parse_policy
from .simulation.plan import tells_ids
from .simulation.results import Result
from .simulation.scenarios.patients import Scenario
from .simulation.simulating import simulate

__all__ = ["Benchmark", "yardsticks"]

Call = TypeVar("Call")
type _Start = Callable[[Config], TrialLike[HasDose]]
type _Row = tuple[Floats, float, float, float]  # a context, a dose, an efficacy and a toxicity

_SECONDS, _LEAST_TURNS = 0.3, 15
_STEPS = 1000  # in one run of a yardstick


# The yardsticks must never change, or a history of figures would lose its meaning.
def _python_steps(contexts: Floats) -> float:
    return sum(max(0.0, x.copy().item(0)) for x in contexts)


@cached
def _compiled_steps(contexts: Floats) -> float:
    dim = contexts.shape[1]
    inverse, u = np.eye(dim), np.empty(dim)
    for x in contexts:
        q = 0.0
        for i in range(dim):
            u[i] = 0.0
            for j in range(dim):
                u[i] += inverse[i, j] * x[j]
            q += u[i] * x[i]
        for i in range(dim):
            for j in range(dim):
                inverse[i, j] -= u[i] * u[j] / (1 + q)
    return float(inverse[0, 0])


def _seconds(call: Callable[[], object], times: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(times):
        call()
    return (time.perf_counter() - start) / times


def yardsticks(prepare: Callable[[], Callable[[], object]], *, compiled: bool = False) -> float:
    """How long a job takes, in steps of a fixed piece of work. It measures for 0.3 s, and 15 turns at least.

    The two take turns of equal length, so most of a shared machine's drift cancels. A few milliseconds is best.

    Args:
        prepare: Returns the job, a call with no arguments. It is called before each turn, and is not timed.
        compiled: Whether the job is mostly machine code. A step is then a compiled rank-one update of a 5 × 5 matrix,
            and otherwise a few NumPy calls from Python.

    Example:
        >>> from hpcdose.tracking import yardsticks
        >>> yardsticks(lambda: np.random.default_rng(0).random(1000).sort) > 0
        True
    """
    steps = _compiled_steps if compiled else _python_steps
    yardstick = functools.partial(steps, np.random.default_rng(0).standard_normal((_STEPS, 5)))
    function(function(prepare, "prepare")(), "what prepare returns")()  # the first call may compile
    times = max(1, round(_seconds(prepare()) / min(_seconds(yardstick) for _ in range(5))))
    turns, end = list[tuple[float, float]](), time.perf_counter() + _SECONDS
    while time.perf_counter() < end or len(turns) < _LEAST_TURNS:
        turns.append((_seconds(prepare()), _seconds(yardstick, times)))
    job, unit = map(min, zip(*turns, strict=True))  # other work on the machine only ever adds time
    return float(_STEPS * job / unit)


def _calls(policy: Policy[object], config: Config, rows: Sequence[_Row]) -> Callable[[], None]:
    def play(state: object, rng: np.random.Generator) -> None:
        for x, dose, efficacy, toxicity in rows:
            policy.decide(state, x, rng=rng)
            state = policy.update(state, x, dose=dose, efficacy=efficacy, toxicity=toxicity, source=Source.POLICY)

    return functools.partial(play, policy.init(config), np.random.default_rng(0))


def _visits(start: _Start, config: Config, rows: Sequence[_Row], ids: Sequence[str | None]) -> Callable[[], None]:
    trial, options = start(config), {"rng": np.random.default_rng(0)} if config.model.is_random else {}

    def play() -> None:
        for (x, dose, efficacy, toxicity), patient in zip(rows, ids, strict=True):
            visit = trial.decide(x, patient=patient, **options)
            if visit.dose == dose:
                trial.report(visit, toxicity=toxicity, efficacy=efficacy)
            else:  # other draws than the record's
                trial.report(visit, toxicity=toxicity, efficacy=efficacy, dose=dose)

    return play


def _in(unit: str) -> Callable[[Call], Call]:
    def label(track: Call) -> Call:
        vars(track)["unit"] = unit
        return track

    return label


class Benchmark(abc.ABC):
    """A base for an asv benchmark. Set `config` and `scenario`, and asv tracks three figures. In each, less is better.

    Attributes:
        config: The design.
        scenario: Where the patients come from.
        policy: Your wrapper: a `Policy`, or a class like `Trial`. By default, hpcdose itself.
        rounds: The patients in a trial.
        trials: How many seeded trials the overdose rate and the doses are taken from.

    Example:
        >>> from hpcdose.tracking import Benchmark
        >>> class Dosing(Benchmark):
        ...     config = hd.Config(model=hd.Calibrated(dim=2, start_dose=0.1), threshold=1, delta=0.05)
        ...     scenario = hd.LogNormal(dim=2)
        >>> Dosing().track_overdose_rate() < 0.05
        True
    """

    policy: object = None
    rounds: int = 300
    trials: int = 20
    timeout = 300  # for asv: a new environment compiles first

    @property
    @abc.abstractmethod
    def config(self) -> Config:
        """The design. Until a subclass sets it, asv passes over the class."""

    @property
    @abc.abstractmethod
    def scenario(self) -> Scenario:
        """Where the patients come from."""

    @_in("yardsticks")
    def track_round(self) -> float:
        """The mean time of a decision and its update, over one trial. The scenario and `init` are not timed."""
        record = self._simulate(1, keep_rounds=True).record
        assert record is not None
        if not record.dose.any():
            raise ConfigError("nobody got a dose, so there is no learning to time; check the config and the scenario")
        config, policy = for_encoded_contexts(self.config), hpcdose if self.policy is None else self.policy
        outcomes = (column[0].tolist() for column in (record.dose, record.efficacy, record.toxicity))
        rows = list(zip(record.contexts[0], *outcomes, strict=True))
        if isinstance(policy, Policy):
            return yardsticks(lambda: _calls(policy, config, rows)) / len(rows)
        who = record.patient if tells_ids(config, self.scenario) else None
        ids = [None] * len(rows) if who is None else [*map(id_of, who[0])]
        return yardsticks(lambda: _visits(cast(_Start, policy), config, rows, ids)) / len(rows)

    @_in("share")
    def track_overdose_rate(self) -> float:
        """The share of patients who were overdosed. It changes only if the doses or the patients do."""
        return self._simulate(self.trials).overdose_rate.mean

    @_in("ratio")
    def track_dose_shortfall(self) -> float:
        """The maximum dose over the mean dose, so that a rise of 10% is a mean dose that fell by that factor."""
        mean = self._simulate(self.trials).dose.mean
        return self.config.doses.maximum / mean if mean else float("inf")

    def _simulate(self, trials: int, *, keep_rounds: bool = False) -> Result:
        config = one_of(self.config, "config", Config)
        design = config if self.policy is None else Custom(config, policy=parse_policy(self.policy, "policy"))
        return simulate(design, self.scenario, rounds=self.rounds, trials=trials, keep_rounds=keep_rounds)
