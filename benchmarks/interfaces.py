"""What `gate.py` leaves out: latency in seconds, named rows, the other ways to run a trial, and users' own code."""

import collections
import itertools
import time
from collections.abc import Iterator

import attrs
import gymnasium
import numpy as np
import pandas as pd

import hpcdose as hd

from .cases import DIMS, MODELS, SIZES, config_for, dosing, patients, python_rounds, rows_of, taught, trained


class Latency:
    params, param_names = (MODELS, SIZES, [50, 99]), ("model", "size", "percentile")

    def setup_cache(self) -> dict[tuple[str, str], list[float]]:
        laps, rng = collections.defaultdict(list), np.random.default_rng(0)
        for model, size in itertools.product(MODELS, SIZES):
            state = trained(model, size)
            for row in rows_of(patients(500, DIMS[size])):
                start = time.perf_counter()
                state = python_rounds(state, [row], rng)
                laps[model, size].append(time.perf_counter() - start)
        return laps

    def track_round(self, laps: dict[tuple[str, str], list[float]], model: str, size: str, percentile: int) -> float:
        return float(np.percentile(laps[model, size], percentile))

    track_round.unit = "seconds"


class Rows:
    params, param_names = (["array", "array for named covariates", "dict", "itertuples", "series"],), ("form",)

    def setup(self, form: str) -> None:
        names, (x,) = [f"x{j}" for j in range(18)], patients(1, 18).contexts
        config = config_for("calibrated", 18, named=form != "array")
        frame = pd.DataFrame([x], columns=names).assign(id="P1")
        named = {"dict": frame.to_dict("records")[0], "itertuples": next(frame.itertuples()), "series": frame.iloc[0]}
        self.state, self.row = taught(config, 200, 18), named.get(form, x)
        self.time_decide(form)

    def time_decide(self, form: str) -> None:
        hd.decide(self.state, self.row)


class Trials:
    """Named patients come five times each. Late results arrive ten visits on, and out of order."""

    params, param_names = (["tight", "calibrated"], ["plain", "named", "late"]), ("model", "visits")

    def setup(self, model: str, visits: str) -> None:
        self.config, self.rows = config_for(model, "small"), rows_of(patients(1000, 5))
        self.ids = [f"P{row % 200}" if visits == "named" else None for row in range(1000)]
        dosing(self.time_1000_visits(model, visits).state, self.rows[0][0])

    def time_1000_visits(self, model: str, visits: str) -> hd.Trial:
        trial, waiting, most = hd.Trial(self.config), [], 10 if visits == "late" else 1
        for (x, efficacy, toxicity), patient in zip(self.rows, self.ids, strict=True):
            waiting.append((trial.decide(x, patient), efficacy, toxicity))
            if len(waiting) == most:
                while waiting:
                    visit, efficacy, toxicity = waiting.pop()
                    trial.report(visit, efficacy=visit.dose * efficacy, toxicity=visit.dose * toxicity)
        return trial


class History:
    params, param_names = (["tight", "finite", "smooth", "calibrated"],), ("model",)

    def setup(self, model: str) -> None:
        self.state, self.patients = trained(model, "small"), patients(1000, 5)

    def time_update_1000(self, model: str) -> None:
        contexts, efficacy, toxicity = self.patients
        hd.update_many(self.state, contexts, dose=1, efficacy=efficacy, toxicity=toxicity, source=hd.Source.EXTERNAL)


@attrs.frozen
class OwnScenario:
    block: int

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[hd.Patients]:
        columns = patients(trials * rounds, 5)
        for start in range(0, trials * rounds, self.block):
            contexts, efficacy, toxicity = (column[start : start + self.block] for column in columns)
            yield hd.Patients(contexts=contexts, efficacy=efficacy, toxicity=toxicity)


class Simulations:
    """Trials of 30 patients."""

    def setup(self) -> None:
        self.config = config_for("calibrated", "small")
        self.env = gymnasium.make("hpcdose.gym:hpcdose/Dosing-v0", scenario=OwnScenario(30), rounds=30)
        for design in (self.config, hd.Custom(self.config, policy=hd)):
            hd.simulate(design, OwnScenario(30), rounds=30)

    def time_1000_in_one_block(self) -> None:
        hd.simulate(self.config, OwnScenario(30_000), rounds=30, trials=1000)

    def time_1000_in_a_block_each(self) -> None:
        hd.simulate(self.config, OwnScenario(30), rounds=30, trials=1000)

    def time_100_of_a_custom_policy(self) -> None:
        hd.simulate(hd.Custom(self.config, policy=hd), OwnScenario(3000), rounds=30, trials=100)

    def time_one_in_gymnasium(self) -> None:
        self.env.reset(seed=0)
        for _ in range(30):
            self.env.step(np.array([0.5]))

    def peakmem_20000(self) -> None:
        hd.simulate(self.config, hd.LogNormal(dim=5), rounds=30, trials=20_000, workers=1)


class YesNoTrials:
    """Phase I trials of 36, in cohorts of three."""

    def setup(self) -> None:
        doses, model = [10, 20, 33, 50, 70, 93], hd.Calibrated(dim=0, start_dose=10, scale=hd.Scale.YES_NO)
        self.config = hd.Config(model=model, threshold=0.5, delta=0.36, doses=hd.DoseLevels(doses))
        self.scenario = hd.Risks(doses=doses, risks=[0.04, 0.09, 0.17, 0.3, 0.46, 0.6])
        self.time_5000()

    def time_5000(self) -> None:
        hd.simulate(self.config, self.scenario, rounds=36, cohort=3, trials=5000, workers=1)
