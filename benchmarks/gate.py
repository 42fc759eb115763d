"""What `scripts/compare_commits.py` judges by default: figures that stay steady on a noisy machine.

Each speed is a ratio to a fixed yardstick that takes turns with it, so that the machine's drift cancels.
"""

import collections
import statistics
import time
from collections.abc import Callable

import numba
import numpy as np

import hpcdose as hd

from .cases import MODELS, SIZES, config_for, jit_rounds, one_round, patients, scenario_for, thawed, trained

_SECONDS = 1.0


@numba.njit(cache=True)
def _compiled_yardstick(contexts: np.ndarray) -> float:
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
    return inverse[0, 0]


def _python_yardstick(contexts: np.ndarray) -> float:
    return sum(max(0.0, x.copy().item(0)) for x in contexts)


def _relative(prepare: Callable[[], Callable[[], object]], yardstick: Callable[[], object]) -> float:
    """The median ratio over many short turns. `prepare` is not timed, and returns the job that is."""
    prepare()(), yardstick()
    ratios, end = [], time.perf_counter() + _SECONDS
    while time.perf_counter() < end or len(ratios) < 15:
        job, start = prepare(), time.perf_counter()
        job()
        middle = time.perf_counter()
        yardstick()
        ratios.append((middle - start) / (time.perf_counter() - middle))
    return statistics.median(ratios)


class Speed:
    params, param_names, unit = (MODELS, SIZES), ("model", "size"), "yardsticks"

    def setup(self, model: str, size: str) -> None:
        slow = model in ("finite", "smooth")
        self.state, self.rng = trained(model, size), np.random.default_rng(0)
        self.patients, self.others = patients(50 if slow else 5000, size), patients(10_000, "small").contexts

    def track_python_round(self, model: str, size: str) -> float:
        rows = list(zip(*(column[: len(column) // 10] for column in self.patients), strict=True))
        rng = self.rng if model == "thompson" else None

        def job() -> None:
            # Holding a few states varies their alignment, which would otherwise be one process's luck.
            collections.deque((one_round(self.state, *row, rng) for row in rows), maxlen=7)

        return _relative(lambda: job, lambda: _python_yardstick(self.others[:2000]))

    def track_compiled_round(self, model: str, size: str) -> float:
        def prepare() -> Callable[[], None]:
            learner, rows = thawed(self.state, self.patients.contexts)
            return lambda: jit_rounds(learner, rows, *self.patients[1:], self.rng)

        return _relative(prepare, lambda: _compiled_yardstick(self.others))

    def track_batch(self, model: str, size: str) -> float:
        def job() -> None:
            hd.decide_many(self.state, self.patients.contexts, rng=self.rng)

        return _relative(lambda: job, lambda: _compiled_yardstick(self.others))

    def track_simulation(self, model: str, size: str) -> float:
        scenario, rounds = scenario_for(model, size), len(self.patients.contexts)

        def job() -> None:
            hd.simulate(self.state.config, scenario, rounds=rounds, trials=4, workers=1)

        return _relative(lambda: job, lambda: _compiled_yardstick(self.others))


class Statistics:
    """At a fixed seed these are exact, so a change means that the doses changed."""

    params, param_names = (MODELS,), ("model",)

    def setup(self, model: str) -> None:
        config, noise = config_for(model, "small"), hd.Gaussian(0.1)
        scenario = hd.LogNormal(dim=5) if model == "calibrated" else hd.Assumed(model=config.model, dim=5, noise=noise)
        self.result = hd.simulate(config, scenario, rounds=500, trials=40, seed=0)

    def track_regret(self, model: str) -> float:
        return self.result.regret.mean

    def track_overdose_rate(self, model: str) -> float:
        return self.result.overdose_rate.mean

    track_regret.unit, track_overdose_rate.unit = "efficacy", "share"
