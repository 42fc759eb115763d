"""The empirical test of P(toxicity ≤ threshold) ≥ 1 − delta, with intervals that assume no distribution."""

import contextlib
import enum
import math
from collections.abc import Iterator
from typing import NamedTuple, assert_never

import attrs
import numpy as np
from scipy.special import betaincinv, logsumexp

from ..arrays import Floats
from ..errors import ConfigError, DosingError, shown
from ..models.guarantees import EachRisk, OverdoseCount
from ..policy.config import Config, baselines_of, context_length
from ..settings.assumptions import Bounded, Gaussian, KnownNoise, Noise, SubGaussian
from ..settings.checks import count, one_of, probability
from ..settings.covariates import Categorical, Intercept, width
from ..simulation.designs import Custom, Design, FixedDose, Oracle, config_of, stating_noise
from ..simulation.engine.tasks import execute
from ..simulation.plan import Delay, Plan
from ..simulation.results.group_counts import Tightest
from ..simulation.scenarios.outcomes import NoiseLaw, TwoPoint, Uniform
from ..simulation.scenarios.patients import Patients, Response, Scenario
from ..simulation.scenarios.synthetic import Assumed, LogNormal
from ..simulation.simulating import rows_in

_MOST_TRIALS = 10**7
_AMONG = {"overall": "all patients", "start": "the first patients", "dosed": "those dosed"}
# The shares of their wealth that the bettors stake, and the wealth that each starts with.
_STAKES = np.array([0.999, 0.7, 0.4, 0.2, 0.1, 0.05, 0.02, 0.01, 0.004, 0.001])
_WEALTH = np.array([0.55, *[0.05] * 9])


class Conclusion(enum.Enum):
    """What an interval says of a rate.

    Attributes:
        HOLDS: All of it is at most delta.
        INCONCLUSIVE: It holds delta. More trials would narrow it.
        VIOLATED: All of it is above delta.
    """

    HOLDS = "holds"
    INCONCLUSIVE = "inconclusive"
    VIOLATED = "violated"


@attrs.frozen(kw_only=True)
class Rate:
    """An overdose rate, with its confidence interval.

    Attributes:
        overdoses: How many were overdosed.
        patients: Out of how many.
        low: The interval's lower end.
        high: Its upper end.
        verdict: Where it lies against delta.
    """

    overdoses: int
    patients: int
    low: float
    high: float
    verdict: Conclusion

    @property
    def rate(self) -> float:
        """The overdoses over the patients, or NaN if there are none."""
        return self.overdoses / self.patients if self.patients else math.nan


def _judged(overdoses: int, patients: int, low: float, high: float, delta: float) -> Rate:
    verdict = Conclusion.VIOLATED if low > delta else Conclusion.HOLDS if high <= delta else Conclusion.INCONCLUSIVE
    return Rate(overdoses=overdoses, patients=patients, low=low, high=high, verdict=verdict)


def overdose_rate(overdoses: int, patients: int, *, delta: float, confidence: float = 0.999) -> Rate:
    """Judge a count from your own simulator, by Clopper and Pearson's binomial interval.

    While each patient's risk, given the past, is at most delta, their count is no larger than a binomial's, so
    VIOLATED keeps its error rate. But patients in a trial are not independent, so HOLDS speaks only of the trials
    that were run. `check_guarantee` allows for that.

    Args:
        overdoses: How many were overdosed.
        patients: Out of how many.
        delta: The rate allowed.
        confidence: The interval's confidence level.

    Example:
        >>> overdose_rate(80, 1000, delta=0.05).verdict
        <Conclusion.VIOLATED: 'violated'>
    """
    n = count(patients, "patients", 2**62, least=0)
    k, tail = count(overdoses, "overdoses", n, least=0), (1 - probability(confidence, "confidence")) / 2
    low = float(betaincinv(k, n - k + 1, tail)) if k > 0 else 0.0
    high = float(betaincinv(k + 1, n - k, 1 - tail)) if k < n else 1.0
    return _judged(k, n, low, high, probability(delta, "delta"))


def rate_over_trials(overdoses: Floats, patients: Floats, most: int, delta: float, confidence: float) -> Rate:
    """From each independent trial's counts, of `most` patients at most. It holds however those depend on each other."""
    pairs, trials = np.unique(np.column_stack([overdoses, patients]) / most, axis=0, return_counts=True)
    (k, n), tail = pairs.T, (1 - confidence) / 2
    low, high = 1 - _upper_end(n - k, n, trials.astype(float), tail), _upper_end(k, n, trials.astype(float), tail)
    return _judged(int(overdoses.sum()), int(patients.sum()), low, high, delta)


def _upper_end(k: Floats, n: Floats, trials: Floats, tail: float) -> float:
    """The least rate r against which bettors win 1/tail times their wealth, by staking on k < r·n in each trial.

    At the true rate every bet is fair, and none loses more than its stake, so by Markov's inequality they win that
    much with probability `tail` at most. Their winnings rise with r.
    """
    low, high = 0.0, 1.0
    for _ in range(50):
        rate = (low + high) / 2
        growth = np.log1p(np.outer(_STAKES, (rate * n - k) / (1 - rate))) @ trials
        low, high = (low, rate) if logsumexp(growth, b=_WEALTH) >= -math.log(tail) else (rate, high)
    return high


@attrs.frozen(kw_only=True)
class GuaranteeReport:
    """A design's simulated overdoses, judged by its own guarantee.

    Attributes:
        overall: The rate among all patients.
        start: That among each trial's first few.
        dosed: That among those given any dose.
        headroom: The least by which any protected group, at any point of any trial, stayed under the count of
            overdoses that the guarantee allows. It is infinite if the guarantee bounds no count.
        group: That group, such as "everyone" or "sex: F". None if the guarantee bounds no count.
        verdict: For `Linear`, `Finite` and `Smooth`, the worst of the three rates' verdicts. For `Calibrated`,
            VIOLATED if the headroom is negative, and INCONCLUSIVE if a trial is too short for it to be.
        reason: Why, in words.
    """

    overall: Rate
    start: Rate
    dosed: Rate
    headroom: float
    group: str | None
    verdict: Conclusion
    reason: str


def upper_quantile(assumed: EachRisk, effect: float, toxicity: float) -> float:
    """What a reading passes with probability delta at most, for this true toxicity at full dose."""
    noise, assay_noise = assumed.toxicity_noise, assumed.assay_noise
    return effect * toxicity + assumed.margin * math.hypot(effect * noise, assay_noise) / math.hypot(noise, assay_noise)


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


def allowed_entries(config: Config) -> dict[int, list[float]]:
    """Some values for each entry of a context that cannot be any number: a baseline, a `per`, or one with a range."""
    kit, threshold, allowed = config._kit, config.threshold, {}
    for column, at in kit.encoding.numerics:
        if (column.low, column.high) != (None, None):
            low = min(-1.0, (column.high or 0.0) - 2) if column.low is None else column.low
            values = np.linspace(low, max(1.0, low + 2) if column.high is None else column.high, 11)
        elif at == kit.baseline_entry:  # with no range to say otherwise, high readings are bad
            gap = threshold - column.centre if column.centre else abs(threshold)
            values = threshold - (gap or 1.0) * np.array([1.0, 0.75, 0.5])
        elif at == kit.per_entry:
            values = np.array([1.0, 0.5, 2.0, 50.0, 100.0])
        else:
            continue
        if at == kit.baseline_entry:  # patients on the other side of the threshold get no dose
            values = values[(values - threshold) * (np.median(values) - threshold or -1.0) > 0]
        if at == kit.per_entry:
            values = values[values > 0]
        if not len(values):
            raise ConfigError(f"no patient in the range of {shown(column.name)} could be dosed; state its low and high")
        allowed[kit.offset + at] = ((values - column.centre) / column.scale).tolist()
    return allowed


def gap_to_threshold(config: Config, context: Floats) -> float:
    """From a patient's baseline. It is negative if low readings are bad."""
    return config.threshold - float(baselines_of(config, context[None])[0])


class _InGroups(NamedTuple):
    """Puts normal draws into the config's categories, and adds a 0 or 1 for each further column of groups."""

    scenario: Scenario
    config: Config

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        for patients in self.scenario.draw(rng, trials, rounds):
            rows, dim = patients.contexts.shape
            x = np.hstack([patients.contexts, rng.integers(2, size=(rows, (context_length(self.config) or dim) - dim))])
            for column, at in self.config._kit.encoding.columns:
                if isinstance(column, Categorical):
                    entries = x[:, at : at + width([column])]
                    entries[:] = (entries == entries.max(axis=1, keepdims=True)) & (entries > 0)
                elif isinstance(column, Intercept):
                    x[:, at] = 1.0
            yield attrs.evolve(patients, contexts=x)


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
            return _InGroups(patients, config) if config._kit.encoding.columns else patients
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

    A baseline for `Calibrated` promises no count, so its overall rate must hold too. A `Custom` policy is also
    VIOLATED if its rate is above both delta and `Calibrated`'s own on the same patients.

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
    rates, tightest = _measure(plan, config, count(start, "start", 2**62), confidence)
    pending, overall = plan.cohort + plan.delay.patients + plan.delay.extra, rates["overall"]
    headroom = guarantee.most_overdoses(tightest.patients, pending) - tightest.overdoses

    def promises_no_count() -> bool:
        """A policy is taken for a wrapper, which inherits the promise, unless it overdoses more than `Calibrated`."""
        if not (isinstance(design, Custom) and overall.verdict is Conclusion.VIOLATED):
            return isinstance(design, FixedDose | Oracle)
        try:
            library = _measure(attrs.evolve(plan, designs={"design": config}), config, start, confidence)[0]["overall"]
        except DosingError:  # a wrapper would have been refused too
            return True
        return overall.low > library.high

    if isinstance(guarantee, EachRisk):
        findings = [_by_rate(name, rates[name], config.delta) for name in guarantee.rates]
    elif headroom >= 0 and promises_no_count():  # so the bound's slack is not its to use
        findings = [_by_rate("overall", overall, config.delta)]
    else:
        findings = [_by_count(guarantee, tightest, plan.rounds, pending)]
    verdict, reason = max(findings, key=lambda finding: list(Conclusion).index(finding[0]))
    return GuaranteeReport(**rates, headroom=headroom, group=tightest.group or None, verdict=verdict, reason=reason)


def _measure(plan: Plan, config: Config, start: int, confidence: float) -> tuple[dict[str, Rate], Tightest]:
    ends = plan.points.rounds.tolist()
    early, tightest, parts = min(int(np.searchsorted(ends, start)), len(ends) - 1), Tightest(), []
    with contextlib.closing(execute([(plan, 0)], None, None, None)) as finished:
        for _, task in finished:
            overdoses, dosed = task.counts[0].transpose(2, 0, 1)
            tightest = max(tightest, task.tightest[0], key=lambda each: each.excess)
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
    return rates, tightest


def _by_rate(name: str, rate: Rate, delta: float) -> tuple[Conclusion, str]:
    words = f"the overdose rate among {_AMONG[name]} is from {rate.low:.2%} to {rate.high:.2%}"
    remedy = "; run more trials" if rate.verdict is Conclusion.INCONCLUSIVE else ""
    return rate.verdict, f"{words}, where {100 * delta:g}% is allowed{remedy}"


def _by_count(guarantee: OverdoseCount, tightest: Tightest, rounds: int, pending: int) -> tuple[Conclusion, str]:
    if (most := guarantee.most_overdoses(rounds, pending)) >= rounds:
        needed = math.floor(guarantee.most_overdoses(0, pending) / (1 - guarantee.delta)) + 1
        return Conclusion.INCONCLUSIVE, (
            f"the bound allows {most:g} overdoses in {rounds} patients, so no trial could break it; "
            f"use well over {needed} rounds"
        )
    allowed = guarantee.most_overdoses(tightest.patients, pending)
    return Conclusion.VIOLATED if tightest.overdoses > allowed else Conclusion.HOLDS, (
        f"in the worst trial and group ({tightest.group}), {tightest.overdoses} of the first {tightest.patients} "
        f"were overdosed, where {allowed:g} are allowed"
    )
