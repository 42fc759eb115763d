"""Empirical tests of P(toxicity ≤ threshold) ≥ 1 − delta: on simulated patients, and against an adversary."""

import contextlib
import enum
import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import attrs
import numpy as np
from scipy.special import betaincinv, logsumexp, ndtr

import hpcdose as hd

from ..arrays import Floats
from ..models.interface import EachRisk, OverdoseCount
from ..policy import Config, for_encoded_contexts, is_yes_or_no
from ..settings.assumptions import Noise
from ..settings.checks import count, generator, one_of, parse_seed, probability
from ..simulation.designs import config_of
from ..simulation.engine import Tightest, count_overdoses
from ..simulation.plan import Plan
from ..simulation.scenarios import Effects, NoiseLaw, YesOrNo, noise_from
from ..simulation.simulating import rows_in
from .strategies import allowed_entries, gap_to_threshold, length_of, reading_for, upper_quantile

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


def hardest_noise(noise: Noise, delta: float) -> NoiseLaw:
    """Noise that the stated assumption allows, and that leaves its margin least to spare."""
    match noise:
        case hd.SubGaussian() if 1e-12 <= delta < 0.3:
            return hd.TwoPoint(1.5 * delta, size=noise.scale / hd.TwoPoint(1.5 * delta).scale)
        case hd.SubGaussian() | hd.Gaussian():
            return hd.Gaussian(noise.scale)
        case hd.Bounded() if 1e-12 <= (chance := -noise.low / (noise.high - noise.low)) <= 0.499:
            return hd.TwoPoint(chance, size=noise.high - noise.low)
        case hd.Bounded():
            return hd.Uniform(min(-noise.low, noise.high))
    raise hd.ConfigError("hpcdose cannot draw your own noise; pass a scenario that does")


class _Skewed(NamedTuple):
    """Log-normal patients, half of whom the full dose takes twice as far as the threshold, with a design's columns."""

    config: Config
    response: hd.Response

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[hd.Patients]:
        allowed, dim = allowed_entries(self.config), length_of(self.config)

        def contexts_for(normals: Floats) -> Floats:
            x = normals.copy()
            for at, rows in allowed.items():
                x[:, at : at + rows.shape[1]] = rows.take((len(rows) * ndtr(x[:, at])).astype(int), 0, mode="clip")
            return x

        gap = abs(gap_to_threshold(self.config, contexts_for(np.zeros((1, dim)))[0]))
        kind, median = (YesOrNo, 2.0) if is_yes_or_no(self.config) else (Effects, 2 * gap)
        for block in hd.LogNormal(dim=dim, median=median, response=self.response).draw(rng, trials, rounds):
            yield attrs.evolve(kind(**attrs.asdict(block, recurse=False)), contexts=contexts_for(block.contexts))


def _hardest_scenario(config: Config) -> hd.Scenario:
    guarantee = config.guarantee
    if config.model.dim is None:
        raise hd.ConfigError("Finite does not know its contexts; pass a scenario, such as Assumed(model=..., dim=...)")
    assay = hardest_noise(hd.SubGaussian(guarantee.assay_noise), config.delta) if guarantee.assay_noise else None
    response = hd.Response(efficacy=config.stated_curve, toxicity=config.stated_curve, assay_noise=assay)
    if isinstance(guarantee, OverdoseCount):
        return _Skewed(config, response)
    noise = hardest_noise(cast(hd.Linear, config.model).toxicity.noise, config.delta)
    return hd.Assumed(model=config.model, noise=noise, radius=min(1.0, guarantee.context_bound), response=response)


def check_guarantee(
    design: hd.Design,
    scenario: hd.Scenario | None = None,
    *,
    trials: int | None = None,
    rounds: int | None = None,
    start: int = 10,
    seed: int = 0,
    cohort: int = 1,
    delay: int | hd.Delay = 0,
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
    config, confidence = config_of(one_of(design, "design", hd.Design)), probability(confidence, "confidence")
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
    )
    rates, tightest = _measure(plan, config, count(start, "start", 2**62), confidence)
    pending, overall = plan.cohort + plan.delay.patients + plan.delay.extra, rates["overall"]
    headroom = guarantee.most_overdoses(tightest.patients, pending) - tightest.overdoses
    promises_count = isinstance(guarantee, OverdoseCount) and not isinstance(design, hd.FixedDose | hd.Oracle)
    # A policy is taken for a wrapper, which inherits the promise, unless it overdoses more than `Calibrated`.
    if promises_count and isinstance(design, hd.Custom) and overall.verdict is Conclusion.VIOLATED:
        promises_count = False
        with contextlib.suppress(hd.DosingError):  # a wrapper would have been refused too
            library = _measure(attrs.evolve(plan, designs={"design": config}), config, start, confidence)[0]
            promises_count = overall.low <= library["overall"].high
    if promises_count or headroom < 0:
        verdict, reason = _by_count(config, tightest, plan.rounds, pending)
    else:
        name = max(guarantee.rates or ["overall"], key=lambda name: list(Conclusion).index(rates[name].verdict))
        verdict, low, high = rates[name].verdict, rates[name].low, rates[name].high
        reason = f"the overdose rate among {_AMONG[name]} is from {low:.2%} to {high:.2%}, where "
        reason += f"{100 * config.delta:g}% is allowed" + "; run more trials" * (verdict is Conclusion.INCONCLUSIVE)
    return GuaranteeReport(**rates, headroom=headroom, group=tightest.group or None, verdict=verdict, reason=reason)


def _measure(plan: Plan, config: Config, start: int, confidence: float) -> tuple[dict[str, Rate], Tightest]:
    ends = plan.points.rounds.tolist()
    early = ends[min(int(np.searchsorted(ends, start)), len(ends) - 1)]
    (overdoses, first, dosed), tightest = count_overdoses(plan, early)

    def rate(hits: Floats, most: int, patients: Floats | None = None) -> Rate:
        patients = np.full(len(hits), most) if patients is None else patients
        return rate_over_trials(hits, patients, most, config.delta, confidence)

    rates = rate(overdoses, plan.rounds), rate(first, early), rate(overdoses, plan.rounds, dosed)
    return dict(zip(_AMONG, rates, strict=True)), tightest


def _by_count(config: Config, tightest: Tightest, rounds: int, pending: int) -> tuple[Conclusion, str]:
    slack, most, allowed = (config.guarantee.most_overdoses(n, pending) for n in (0, rounds, tightest.patients))
    if most >= rounds:
        reason = f"the bound allows {most:g} overdoses in {rounds} patients, so no trial could break it"
        return Conclusion.INCONCLUSIVE, f"{reason}; use well over {math.floor(slack / (1 - config.delta)) + 1} rounds"
    return Conclusion.VIOLATED if tightest.overdoses > allowed else Conclusion.HOLDS, (
        f"in the worst trial and group ({tightest.group}), {tightest.overdoses} of the first {tightest.patients} "
        f"were overdosed, where {allowed:g} are allowed"
    )


@attrs.frozen(kw_only=True)
class Coverage:
    """How a linear model fared against the adversary.

    Attributes:
        runs: How many trials were run.
        efficacy_lost: Those in which the true efficacy vector ever left its confidence set.
        toxicity_lost: The same for toxicity.
        unsafe: Those in which any dose had a risk above delta.
        overdoses: The rate among all dosed patients.
    """

    runs: int
    efficacy_lost: int
    toxicity_lost: int
    unsafe: int
    overdoses: Rate


def adversarial_coverage(
    config: Config, *, runs: int = 200, rounds: int = 50, noise: NoiseLaw | None = None, seed: int = 0
) -> Coverage:
    """Run a linear config against the adversary. Each count should be at most `estimation_risk` of the runs.

    Args:
        config: A design with a `Linear` model. Give it a large estimation risk, such as 0.2, or the test sees nothing.
        runs: How many trials to run.
        rounds: The patients in a trial.
        noise: Toxicity's noise. By default, the hardest that the config allows. Efficacy's, and any assay noise that
            the config states, are the same law at their own scales.
        seed: Settles the result.

    Example:
        >>> signal = hd.Signal(noise=hd.SubGaussian(0.5), norm_bound=1, assay_noise=0.05)
        >>> model = hd.Linear(dim=2, efficacy=signal, toxicity=signal, confidence=hd.Tight(estimation_risk=0.2))
        >>> adversarial_coverage(hd.Config(model=model, threshold=0.5, delta=0.05), runs=20, rounds=10).unsafe <= 4
        True
    """
    model = cast(hd.Linear, one_of(one_of(config, "config", Config).model, "the model", hd.Linear))
    law, config = noise or hardest_noise(model.toxicity.noise, config.delta), for_encoded_contexts(config)
    streams = (generator(parse_seed(seed, "seed"), run, 0) for run in range(count(runs, "runs", _MOST_TRIALS)))
    outcomes = [_attack(config, model, law, count(rounds, "rounds", 10**7), rng) for rng in streams]
    efficacy_lost, toxicity_lost, unsafe, overdoses, dosed = map(int, np.sum(outcomes, axis=0))
    rate = overdose_rate(overdoses, dosed, delta=config.delta)
    return Coverage(runs=runs, efficacy_lost=efficacy_lost, toxicity_lost=toxicity_lost, unsafe=unsafe, overdoses=rate)


def _attack(config: Config, model: hd.Linear, law: NoiseLaw, rounds: int, rng: np.random.Generator) -> list[int]:
    assumed, state, curve = cast(EachRisk, config.guarantee), hd.init(config), config._setup.shape
    theta, mu = (truth(np.eye(model.dim)) for truth in model.plausible(rng, np.eye(model.dim)))
    scales = [[assumed.efficacy_noise, assumed.toxicity_noise], [assumed.efficacy_assay_noise, assumed.assay_noise]]
    noises = noise_from(law, rng.standard_normal((2, rounds, 2))).swapaxes(0, 1) * scales / assumed.toxicity_noise
    lost_efficacy = lost_toxicity = unsafe = False
    fit, dose = cast(hd.LinearFit, state.fit), 1.0
    for turn, (own_noise, assay_noise) in enumerate(noises):
        estimate, truth = (fit.efficacy, theta) if turn % 3 == 2 else (fit.toxicity, mu)
        # Where the estimate falls furthest short, in units of its own width. After a zero dose, anywhere else.
        x = np.linalg.solve(estimate.covariance, truth - estimate.coefficients)
        x = x if dose > 0 and x.any() else rng.standard_normal(model.dim)
        x *= min(1.0, assumed.context_bound) / np.linalg.norm(x)
        dose = hd.decide(state, x, rng=rng).dose
        effect = curve.effect(dose)
        unsafe |= upper_quantile(assumed, effect, float(x @ mu)) > abs(gap_to_threshold(config, x))
        efficacy, toxicity = effect * (own_noise + np.array([theta, mu]) @ x) + (dose > 0) * assay_noise
        state = hd.update(state, x, dose=dose, efficacy=efficacy, toxicity=reading_for(config, x, toxicity))
        fit = cast(hd.LinearFit, state.fit)
        lost_efficacy |= not fit.efficacy.contains(theta)
        lost_toxicity |= not fit.toxicity.contains(mu)
    return [lost_efficacy, lost_toxicity, unsafe, state.counts.overdoses, state.counts.dosed]
