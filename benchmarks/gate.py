"""The jobs that `scripts/compare_commits.py` judges, for asv's history: figures that stay steady on a noisy machine."""

import itertools

from hpcdose.tracking import yardsticks

from . import jobs
from .cases import MODELS, SIZES


class Speed:
    params, param_names = (list(jobs.INTERFACES), MODELS, SIZES), ("interface", "model", "size")

    def setup_cache(self) -> dict[tuple[str, str, str], float]:
        figures = {}  # in one process, since loading the kernels takes longer than a measurement
        for interface, model, size in itertools.product(*self.params):
            job, compiled = jobs.INTERFACES[interface](model, size), interface not in ("python", "trial")
            figures[interface, model, size] = yardsticks(job.prepare, compiled=compiled) / job.rounds
        return figures

    setup_cache.timeout = 900

    def track_round(self, figures: dict[tuple[str, str, str], float], interface: str, model: str, size: str) -> float:
        return figures[interface, model, size]

    track_round.unit = "yardsticks"


class Statistics:
    params, param_names = (MODELS,), ("model",)

    def setup_cache(self) -> dict[str, tuple[float, float]]:
        results = {model: jobs.outcomes(model) for model in MODELS}
        return {model: (result.regret.mean, result.overdose_rate.mean) for model, result in results.items()}

    def track_regret(self, figures: dict[str, tuple[float, float]], model: str) -> float:
        return figures[model][0]

    def track_overdose_rate(self, figures: dict[str, tuple[float, float]], model: str) -> float:
        return figures[model][1]

    track_regret.unit, track_overdose_rate.unit = "efficacy", "share"
