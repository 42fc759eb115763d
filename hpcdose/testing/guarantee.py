"""The empirical test of P(toxicity ≤ threshold) ≥ 1 − delta."""

import enum
import math
from typing import assert_never

import attrs
import numpy as np
from scipy.special import betaincinv

from ..errors import ConfigError
from ..models.calibrated.model import Calibrated
from ..policy.config import Config
from ..settings.checks import count, one_of, probability
from ..settings.noise import Bounded, Gaussian, KnownNoise, Noise, SubGaussian
from ..simulation.designs import Design, config_of
from ..simulation.noise_laws import NoiseLaw, TwoPoint, Uniform
from ..simulation.plan import Delay
from ..simulation.protocols import Response, Scenario
from ..simulation.scenarios import Assumed, LogNormal
from ..simulation.simulating import simulate


class Conclusion(enum.Enum):
    """HOLDS if the whole interval is at most delta, VIOLATED if all of it is above, and else INCONCLUSIVE."""

    HOLDS = "holds"
    INCONCLUSIVE = "inconclusive"
    VIOLATED = "violated"


@attrs.frozen(kw_only=True)
class Rate:
    """An overdose rate, with its exact (Clopper–Pearson) binomial interval."""

    overdoses: int
    patients: int
    low: float
    high: float
    verdict: Conclusion

    @property
    def rate(self) -> float:
        return self.overdoses / self.patients if self.patients else math.nan


def overdose_rate(overdoses: int, patients: int, *, delta: float, confidence: float = 0.999) -> Rate:
    """Judge a count from your own simulator.

    Patients in a trial are not independent. But while each one's risk, given the past, is at most
    delta, their count is no larger than a binomial's, so VIOLATED keeps its error rate.
    """
    n = count(patients, "patients", 2**62, least=0)
    k, tail = count(overdoses, "overdoses", n, least=0), (1 - probability(confidence, "confidence")) / 2
    low = float(betaincinv(k, n - k + 1, tail)) if k > 0 else 0.0
    high = float(betaincinv(k + 1, n - k, 1 - tail)) if k < n else 1.0
    risk = probability(delta, "delta")
    verdict = Conclusion.VIOLATED if low > risk else Conclusion.HOLDS if high <= risk else Conclusion.INCONCLUSIVE
    return Rate(overdoses=k, patients=n, low=low, high=high, verdict=verdict)


@attrs.frozen(kw_only=True)
class GuaranteeReport:
    """The rate among all patients, among each trial's first few, and among those dosed. The verdict is the worst.

    `Calibrated` promises only the first, so only that counts for it.
    """

    overall: Rate
    start: Rate
    dosed: Rate
    verdict: Conclusion


def hardest_noise(noise: Noise, delta: float) -> NoiseLaw:
    """Noise that the stated assumption allows, and that leaves its margin least to spare."""
    match noise:
        case SubGaussian() if 1e-12 <= delta < 0.3:
            return TwoPoint(1.5 * delta, size=noise.scale / TwoPoint(1.5 * delta).scale)
        case SubGaussian() | Gaussian():
            return Gaussian(noise.scale)
        case Bounded() if 1e-12 <= (chance := -noise.low / (noise.high - noise.low)) <= 0.499:
            return TwoPoint(chance, size=noise.high - noise.low)
        case Bounded():
            return Uniform(min(-noise.low, noise.high))
        case KnownNoise():
            raise ConfigError("hpcdose cannot draw your own noise; pass a scenario that does")
        case _:
            assert_never(noise)


def _hardest_scenario(config: Config) -> Scenario:
    model, response = config.model, Response(efficacy=config.curve, toxicity=config.curve)
    if isinstance(model, Calibrated):
        return LogNormal(dim=model.dim, median=2 * config.threshold, response=response)
    if model.dim is None:
        raise ConfigError(
            "a finite model does not know its contexts; pass a scenario, such as Assumed(model=..., dim=...)"
        )
    radius = min(1.0, model.guarantee(config.threshold, config.delta).context_bound)
    return Assumed(
        model=model, noise=hardest_noise(model.toxicity.noise, config.delta), radius=radius, response=response
    )


def check_guarantee(
    design: Design,
    scenario: Scenario | None = None,
    *,
    trials: int = 200,
    rounds: int = 500,
    start: int = 10,
    seed: int = 0,
    cohort: int = 1,
    delay: int | Delay = 0,
    confidence: float = 0.999,
) -> GuaranteeReport:
    """Simulate a design and judge its overdose rate. For your own policy, pass `Custom(config, policy=...)`.

    The default scenario meets the config's assumptions, with the hardest noise that they allow.
    """
    config = config_of(one_of(design, "design", Design))
    patients = _hardest_scenario(config) if scenario is None else scenario
    course = simulate(design, patients, trials=trials, rounds=rounds, seed=seed, cohort=cohort, delay=delay).so_far
    seen = course.rounds * trials
    overdoses, dosed = (np.rint(series.mean * seen).astype(int) for series in (course.overdose_rate, course.dosed_rate))
    early = min(int(np.searchsorted(course.rounds, count(start, "start", 2**62))), len(seen) - 1)
    overall, first, among_dosed = (
        overdose_rate(k, n, delta=config.delta, confidence=confidence)
        for k, n in ((overdoses[-1], seen[-1]), (overdoses[early], seen[early]), (overdoses[-1], dosed[-1]))
    )
    judged = [overall] if isinstance(config.model, Calibrated) else [overall, first, among_dosed]
    verdict = max((rate.verdict for rate in judged), key=list(Conclusion).index)
    return GuaranteeReport(overall=overall, start=first, dosed=among_dosed, verdict=verdict)
