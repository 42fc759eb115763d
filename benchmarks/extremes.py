"""Each model where its costs grow: with covariates, patients, candidates or 1/δ."""

import attrs
import numpy as np

import hpcdose as hd

from .cases import SIGNAL, candidate_slopes, config_for, dosing, jit_rounds, patients, python_rounds, rows_of, taught


class CompiledRounds:
    params, param_names = (["tight", "calibrated"], [10, 200]), ("model", "dim")
    number, warmup_time = 1, 0  # each run needs a learner of its own

    def setup(self, model: str, dim: int) -> None:
        state = taught(config_for(model, dim), 2000, dim)
        self.learner, self.patients, self.rng = hd.jit.thaw(state), patients(2000, dim), np.random.default_rng(0)
        jit_rounds(self.learner, *patients(1, dim), self.rng)

    def time_2000(self, model: str, dim: int) -> None:
        jit_rounds(self.learner, *self.patients, self.rng)


class CalibratedRisk:
    """A smaller δ needs a longer memory of scores. It is full before the timing starts."""

    params, param_names = ([0.05, 1e-4],), ("delta",)

    def setup(self, delta: float) -> None:
        config, self.rng = attrs.evolve(config_for("calibrated", "small"), delta=delta), np.random.default_rng(0)
        learner, self.rows = hd.jit.thaw(hd.init(config)), rows_of(patients(100, 5))
        jit_rounds(learner, *patients(200_000, 5, seed=1), self.rng)
        self.state = dosing(python_rounds(hd.jit.freeze(config, learner), self.rows, self.rng), self.rows[0][0])

    def time_100_python_rounds(self, delta: float) -> None:
        python_rounds(self.state, self.rows, self.rng)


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
