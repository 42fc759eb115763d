"""The empirical test of P(toxicity ≤ threshold) ≥ 1 − delta."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple, assert_never

import attrs
import numpy as np

from ..errors import ConfigError
from ..models.guarantees import EachRisk, OverdoseCount
from ..policy.config import Config, context_length
from ..settings.checks import count, one_of, probability
from ..settings.noise import Bounded, Gaussian, KnownNoise, Noise, SubGaussian
from ..simulation.designs import Design, config_of, stating_noise
from ..simulation.noise_laws import NoiseLaw, TwoPoint, Uniform
from ..simulation.plan import Delay, Plan
from ..simulation.protocols import Patients, Response, Scenario
from ..simulation.scenarios import Assumed, LogNormal
from ..simulation.simulating import rows_in
from ..simulation.workers import execute
from .rates import Conclusion, Rate, overdose_rate, rate_over_trials

__all__ = ["Conclusion", "GuaranteeReport", "Rate", "check_guarantee", "hardest_noise", "overdose_rate"]

_MOST_TRIALS = 10**7


@attrs.frozen(kw_only=True)
class GuaranteeReport:
    """A design's simulated overdoses, judged by its own guarantee.

    Attributes:
        overall: The rate among all patients.
        start: That among each trial's first few.
        dosed: That among those given any dose.
        headroom: The least by which any trial, after any cohort, stayed under the count of overdoses that its
            guarantee allows. It is infinite if the guarantee bounds no count.
        verdict: VIOLATED if the headroom is negative. Otherwise, the worst verdict of the rates that the guarantee
            bounds: all three for `Linear`, `Finite` and `Smooth`, and none for `Calibrated`.
    """

    overall: Rate
    start: Rate
    dosed: Rate
    headroom: float
    verdict: Conclusion


def hardest_noise(noise: Noise, delta: float) -> NoiseLaw:
    """Noise that the stated assumption allows, and that leaves its margin least to spare.

    Args:
        noise: What is assumed of the noise.
        delta: The overdose risk allowed.
    """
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


class _InGroups(NamedTuple):
    """Gives each patient a random 0 or 1 for each column of groups that is not a covariate."""

    scenario: Scenario
    columns: int

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        for patients in self.scenario.draw(rng, trials, rounds):
            entries = rng.integers(2, size=(len(patients.contexts), self.columns))
            yield attrs.evolve(patients, contexts=np.hstack([patients.contexts, entries]))


def _hardest_scenario(config: Config) -> Scenario:
    dim, guarantee = config.model.dim, config.guarantee
    if dim is None:
        raise ConfigError(
            "a finite model does not know its contexts; pass a scenario, such as Assumed(model=..., dim=...)"
        )
    assay = hardest_noise(SubGaussian(guarantee.assay_noise), config.delta) if guarantee.assay_noise else None
    response = Response(efficacy=config.stated_curve, toxicity=config.stated_curve, assay_noise=assay)
    match guarantee:
        case OverdoseCount():
            patients = LogNormal(dim=dim, median=2 * config.threshold, response=response)
            return _InGroups(patients, extras) if (extras := (context_length(config) or 0) - dim) else patients
        case EachRisk():
            noise = hardest_noise(stating_noise(config).toxicity.noise, config.delta)
            return Assumed(model=config.model, noise=noise, radius=min(1.0, guarantee.context_bound), response=response)
        case _:
            assert_never(guarantee)


def check_guarantee(
    design: Design,
    scenario: Scenario | None = None,
    *,
    trials: int | None = None,
    rounds: int | None = None,
    start: int = 10,
    seed: int = 0,
    cohort: int = 1,
    delay: int | Delay = 0,
    confidence: float = 0.999,
) -> GuaranteeReport:
    """Simulate a design, and judge its overdoses by its own guarantee.

    The intervals take whole trials as the independent units, and allow for a rare trial that goes wholly wrong. So a
    rate needs at least 8/delta trials to be called HOLDS, however long they are, and more if few patients are dosed.

    Args:
        design: A `Config` or a baseline. For your own policy, pass `Custom(config, policy=...)`.
        scenario: By default, one that meets the config's assumptions, with the hardest noise that they allow.
        trials: How many trials to run. By default 40/delta, kept from 200 to 20,000.
        rounds: The patients in a trial. By default 500, or all the rows of a shorter table.
        start: How many of each trial's first patients get a rate of their own, rounded up to a cohort.
        seed: Settles the result.
        cohort: How many patients are dosed together, from one state.
        delay: How many more patients are dosed before an outcome arrives.
        confidence: The chance that each interval holds its true rate is at least this.

    Example:
        >>> config = hd.Config(model=hd.Calibrated(dim=2, start_dose=0.1), threshold=1, delta=0.05)
        >>> check_guarantee(config, rounds=100).verdict, check_guarantee(hd.FixedDose(config, dose=1)).verdict
        (<Conclusion.HOLDS: 'holds'>, <Conclusion.VIOLATED: 'violated'>)
    """
    config, confidence = config_of(one_of(design, "design", Design)), probability(confidence, "confidence")
    scenario, guarantee = _hardest_scenario(config) if scenario is None else scenario, config.guarantee
    usual = max(math.ceil(min(40 / config.delta, 20_000)), 200)
    plan = Plan(
        designs={"design": design},
        scenario=scenario,
        rounds=min(rows_in(scenario) or 500, 500) if rounds is None else rounds,
        trials=usual if trials is None else count(trials, "trials", _MOST_TRIALS),
        seed=seed,
        cohort=cohort,
        delay=delay,  # type: ignore[arg-type]
        keep_counts=True,
    )
    ends, pending = plan.points.rounds.tolist(), plan.cohort + plan.delay.patients + plan.delay.extra
    early = min(int(np.searchsorted(ends, count(start, "start", 2**62))), len(ends) - 1)
    allowed = np.array([guarantee.most_overdoses(patients, pending) for patients in ends])

    headroom, parts = math.inf, []
    with contextlib.closing(execute([(plan, 0)], None, None, None)) as finished:
        for _, task in finished:
            overdoses, dosed = task.counts[0].transpose(2, 0, 1)
            headroom = min(headroom, float((allowed - overdoses).min()))
            parts.append(np.array([overdoses[:, -1], overdoses[:, early], dosed[:, -1]]))
    overdoses, first, dosed = np.concatenate(parts, axis=1)
    rates = {
        name: rate_over_trials(hits, np.broadcast_to(patients, len(hits)), most, config.delta, confidence)
        for name, hits, patients, most in (
            ("overall", overdoses, plan.rounds, plan.rounds),
            ("start", first, ends[early], ends[early]),
            ("dosed", overdoses, dosed, plan.rounds),
        )
    }
    verdicts = [Conclusion.VIOLATED if headroom < 0 else Conclusion.HOLDS]
    verdicts += [rates[name].verdict for name in guarantee.rates]
    return GuaranteeReport(**rates, headroom=headroom, verdict=max(verdicts, key=list(Conclusion).index))
