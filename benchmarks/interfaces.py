"""Every model through every in-memory interface, small and large."""

import time

import gymnasium
import numpy as np

import hpcdose as hd

from .cases import DIMS, MODELS, SIZES, config_for, jit_rounds, one_round, patients, scenario_for, thawed, trained


class Calls:
    params, param_names = (MODELS, SIZES), ("model", "size")

    def setup(self, model: str, size: str) -> None:
        self.state, self.rng = trained(model, size), np.random.default_rng(0) if model == "thompson" else None
        self.patients = patients(1000, size)
        self.x = np.abs(self.patients.contexts[0])  # the drug helps, so the round includes learning
        self.time_round(model, size)

    def time_round(self, model: str, size: str) -> None:
        one_round(self.state, self.x, 0.5, 0.2, self.rng)

    def _laps(self) -> list[float]:
        laps = []
        for row in zip(*self.patients, strict=True):
            start = time.perf_counter()
            one_round(self.state, *row, self.rng)
            laps.append(time.perf_counter() - start)
        return laps

    def track_round_median(self, model: str, size: str) -> float:
        return float(np.median(self._laps()))

    def track_round_99th_percentile(self, model: str, size: str) -> float:
        return float(np.percentile(self._laps(), 99))

    track_round_median.unit = track_round_99th_percentile.unit = "seconds"


class NamedRows:
    params, param_names = (SIZES,), ("size",)

    def setup(self, size: str) -> None:
        self.state = hd.init(config_for("tight", size, named=True))
        self.row = {f"x{j}": 0.1 for j in range(DIMS[size])}
        self.time_decide(size)

    def time_decide(self, size: str) -> None:
        hd.decide(self.state, self.row)


class Batches:
    params, param_names = (MODELS, SIZES), ("model", "size")

    def setup(self, model: str, size: str) -> None:
        self.state, self.rng, self.patients = trained(model, size), np.random.default_rng(0), patients(1000, size)
        hd.decide_many(self.state, self.patients.contexts[:1], rng=self.rng)

    def time_decide_1000(self, model: str, size: str) -> None:
        hd.decide_many(self.state, self.patients.contexts, rng=self.rng)

    def time_update_1000(self, model: str, size: str) -> None:
        contexts, efficacy, toxicity = self.patients
        hd.update_many(self.state, contexts, dose=1, efficacy=efficacy, toxicity=toxicity)


class Jit:
    params, param_names = (MODELS, SIZES), ("model", "size")
    number, warmup_time = 1, 0  # each run needs a learner of its own

    def setup(self, model: str, size: str) -> None:
        state, (contexts, *self.outcomes) = trained(model, size), patients(1000, size)
        self.rng = np.random.default_rng(0)
        jit_rounds(*thawed(state, contexts[:1]), *self.outcomes, self.rng)
        self.learner, self.rows = thawed(state, contexts)

    def time_1000_rounds(self, model: str, size: str) -> None:
        jit_rounds(self.learner, self.rows, *self.outcomes, self.rng)


class Simulate:
    params, param_names = (MODELS, SIZES), ("model", "size")

    def setup(self, model: str, size: str) -> None:
        self.config, self.scenario = config_for(model, size), scenario_for(model, size)
        hd.simulate(self.config, self.scenario, rounds=2)

    def time_10_trials_of_1000(self, model: str, size: str) -> None:
        hd.simulate(self.config, self.scenario, rounds=1000, trials=10, workers=1)

    def peakmem_1000_trials_of_40(self, model: str, size: str) -> None:
        hd.simulate(self.config, self.scenario, rounds=40, trials=1000, workers=1)


class Gymnasium:
    params, param_names = (MODELS, SIZES), ("model", "size")

    def setup(self, model: str, size: str) -> None:
        self.state, self.rng = trained(model, size), np.random.default_rng(0)
        scenario = hd.LogNormal(dim=DIMS[size], median=0.2)
        self.env = gymnasium.make("hpcdose:hpcdose/Dosing-v0", scenario=scenario, rounds=100)
        self.time_100_steps(model, size)

    def time_100_steps(self, model: str, size: str) -> None:
        state, (context, _) = self.state, self.env.reset(seed=0)
        for _ in range(100):
            x = context / np.linalg.norm(context)
            dose = hd.decide(state, x, rng=self.rng).dose
            context, reward, _, _, info = self.env.step(np.array([dose]))
            state = hd.update(state, x, dose=dose, efficacy=reward, toxicity=info["cost"])
