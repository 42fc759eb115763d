"""The jobs that `scripts/compare_commits.py` judges, for asv's history: figures that stay steady on a noisy machine."""

from hpcdose.tracking import yardsticks

from . import jobs
from .cases import MODELS, SIZES


class Speed:
    params, param_names = (list(jobs.INTERFACES), MODELS, SIZES), ("interface", "model", "size")

    def track_round(self, interface: str, model: str, size: str) -> float:
        job = jobs.INTERFACES[interface](model, size)
        return yardsticks(job.prepare, compiled=interface not in ("python", "trial")) / job.rounds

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
