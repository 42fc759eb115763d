"""Each model where its costs grow: with covariates, patients, candidates or return visits."""

import attrs
import numba
import numpy as np

import hpcdose as hd

from .cases import SIGNAL, candidate_slopes, config_for, jit_rounds, patients, python_rounds, rows_of, taught


class CompiledRounds:
    params, param_names = (["tight", "calibrated"], [10, 200]), ("model", "dim")
    number, warmup_time = 1, 0  # each run needs a learner of its own

    def setup(self, model: str, dim: int) -> None:
        state = taught(config_for(model, dim), 2000, dim)
        self.learner, self.patients, self.rng = hd.jit.thaw(state), patients(2000, dim), np.random.default_rng(0)
        jit_rounds(self.learner, *patients(1, dim), self.rng)

    def time_2000(self, model: str, dim: int) -> None:
        jit_rounds(self.learner, *self.patients, self.rng)


@numba.njit(cache=True)
def _visits(learner: hd.jit.Learner, contexts: np.ndarray, toxicity: np.ndarray, histories: np.ndarray) -> None:
    for t in range(len(toxicity)):
        x, history = contexts[t % len(histories)], histories[t % len(histories)]
        dose = hd.jit.decide(learner, x, history=history).dose
        hd.jit.update(learner, x, dose, toxicity=dose * toxicity[t], history=history)


class CompiledVisits:
    """Of `Calibrated`'s named patients, who come once or ten times each."""

    params, param_names = ([1, 10],), ("visits",)
    number, warmup_time = 1, 0

    def setup(self, visits: int) -> None:
        self.learner, self.patients = hd.jit.thaw(taught(config_for("calibrated", 10), 200, 10)), patients(5000, 10)
        self.histories = hd.jit.histories(self.learner, 5000 // visits)
        _visits(self.learner, self.patients.contexts, self.patients.toxicity[:0], self.histories)

    def time_5000(self, visits: int) -> None:
        _visits(self.learner, self.patients.contexts, self.patients.toxicity, self.histories)


class LinearBatch:
    params, param_names = ([3, 16, 64],), ("dim",)

    def setup(self, dim: int) -> None:
        self.state, self.contexts = taught(config_for("tight", dim), 1000, dim), patients(20_000, dim).contexts
        self.time_20000_rows(dim)

    def time_20000_rows(self, dim: int) -> None:
        hd.decide_many(self.state, self.contexts)


class SmoothAfter2000:
    def setup(self) -> None:
        self.state, self.patients = taught(config_for("smooth", "small"), 2000, 5), patients(200, 5)
        self.rows, self.rng = rows_of(self.patients)[:10], np.random.default_rng(0)
        python_rounds(self.state, self.rows[:1], self.rng)
        self.time_200_rows()

    def time_10_rounds(self) -> None:
        python_rounds(self.state, self.rows, self.rng)

    def time_200_rows(self) -> None:
        hd.decide_many(self.state, self.patients.contexts)


class FiniteBatch:
    params, param_names = ([False, True],), ("vectorised",)

    def setup(self, vectorised: bool) -> None:
        slopes = candidate_slopes("small").T
        candidates = hd.Candidates(lambda x: x @ slopes, noise=SIGNAL.noise, vectorised=vectorised)
        model = hd.Finite(efficacy=candidates, toxicity=candidates)
        self.state = taught(attrs.evolve(config_for("finite", "small"), model=model), 50, 5)
        self.contexts = patients(10_000, 5).contexts
        self.time_10000_rows(vectorised)

    def time_10000_rows(self, vectorised: bool) -> None:
        hd.decide_many(self.state, self.contexts)
