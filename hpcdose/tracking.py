"""Track the speed and the doses of your own config or wrapper, with asv. This module does not need asv itself."""

import abc
import functools
import time
import timeit
from collections.abc import Callable
from typing import cast

import numpy as np

import hpcdose as hd

from .arrays import Floats
from .kernels.backend import cached
from .policy import for_encoded_contexts
from .settings.checks import function, one_of
from .simulation.designs import id_of, parse_policy
from .simulation.plan import tells_ids

__all__ = ["Benchmark", "yardsticks"]

_SECONDS, _LEAST_TURNS, _STEPS = 0.3, 15, 1000
_REQUIRED = property(abc.abstractmethod(lambda self: None))  # until a subclass sets these, asv passes over the class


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
    seconds = functools.partial(timeit.timeit, timer=time.perf_counter, number=1)
    times = max(1, round(seconds(prepare()) / min(seconds(yardstick) for _ in range(5))))
    turns, end = list[tuple[float, float]](), time.perf_counter() + _SECONDS
    while time.perf_counter() < end or len(turns) < _LEAST_TURNS:
        turns.append((seconds(prepare()), seconds(yardstick, number=times) / times))
    job, unit = map(min, zip(*turns, strict=True))  # other work on the machine only ever adds time
    return float(_STEPS * job / unit)


class Benchmark(abc.ABC):  # noqa: B024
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

    config, scenario = cast(hd.Config, _REQUIRED), cast(hd.Scenario, _REQUIRED)
    policy: object = None
    rounds, trials = 300, 20
    timeout = 300  # for asv: a new environment compiles first

    def track_round(self) -> float:
        """The mean time of a decision and its update, over one trial. The scenario and `init` are not timed."""
        record = self._simulate(1, keep_rounds=True).record
        if record is None or not record.dose.any():
            raise hd.ConfigError("nobody got a dose, so there is no learning to time; check the config and scenario")
        config, policy = for_encoded_contexts(self.config), self.policy or hd
        who = record.patient if tells_ids(config, self.scenario) else None
        outcomes = (column[0].tolist() for column in (record.dose, record.efficacy, record.toxicity))
        ids = [None] * self.rounds if who is None else map(id_of, who[0])
        rows, rng = list(zip(record.contexts[0], *outcomes, ids, strict=True)), np.random.default_rng(0)

        def play_calls(policy: hd.Policy[object], state: object, source: hd.Source = hd.Source.POLICY) -> None:
            for x, dose, efficacy, toxicity, _ in rows:
                policy.decide(state, x, rng=rng)
                state = policy.update(state, x, dose=dose, efficacy=efficacy, toxicity=toxicity, source=source)

        def play_visits(trial: hd.Trial) -> None:
            for x, dose, efficacy, toxicity, patient in rows:
                visit = trial.decide(x, patient=patient, **{"rng": rng} if config.model.is_random else {})
                changed = {} if visit.dose == dose else {"dose": dose}  # by other draws than the record's
                trial.report(visit, toxicity=toxicity, efficacy=efficacy, **changed)

        if isinstance(policy, hd.Policy):
            return yardsticks(lambda: functools.partial(play_calls, policy, policy.init(config))) / len(rows)
        return yardsticks(lambda: functools.partial(play_visits, cast(type[hd.Trial], policy)(config))) / len(rows)

    def track_overdose_rate(self) -> float:
        """The share of patients who were overdosed. It changes only if the doses or the patients do."""
        return self._simulate(self.trials).overdose_rate.mean

    def track_dose_shortfall(self) -> float:
        """The maximum dose over the mean dose, so that a rise of 10% is a mean dose that fell by that factor."""
        mean = self._simulate(self.trials).dose.mean
        return self.config.doses.maximum / mean if mean else float("inf")

    track_round.unit, track_overdose_rate.unit, track_dose_shortfall.unit = "yardsticks", "share", "ratio"  # type: ignore[attr-defined]

    def _simulate(self, trials: int, *, keep_rounds: bool = False) -> hd.Result:
        config = one_of(self.config, "config", hd.Config)
        design = config if self.policy is None else hd.Custom(config, policy=parse_policy(self.policy, "policy"))
        return hd.simulate(design, self.scenario, rounds=self.rounds, trials=trials, keep_rounds=keep_rounds)
