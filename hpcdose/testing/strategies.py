"""Hypothesis strategies. Their numbers are round, so that a failure shrinks to a case a person can read."""

import math
from collections.abc import Callable
from typing import NamedTuple

import attrs
import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.vendor.pretty import RepresentationPrinter

import hpcdose as hd

from ..arrays import Floats
from ..errors import shown
from ..models.interface import EachRisk
from ..policy import Config, baselines_of, is_yes_or_no

_tenths = st.integers(-10, 10).map(lambda tenths: tenths / 10)
_dims = st.integers(1, 4)
_scales = st.sampled_from([0.1, 1.0, 0.01, 0.5])
_noises = _scales.flatmap(lambda s: st.sampled_from([hd.SubGaussian(s), hd.Gaussian(s), hd.Bounded(-s, s / 2)]))
# Even the largest leaves room under every threshold and delta of `configs`.
_assay_noises = st.sampled_from([0.0, 0.0, 0.03, 0.005])
_risks = st.sampled_from([None, 0.2, 0.001])
_tight = st.builds(hd.Tight, estimation_risk=_risks, ridge=st.sampled_from([None, 1.0, 0.01]))
_bounds, _ridges = st.sampled_from([1.0, 3.0]), st.sampled_from([1.0, 0.1])
_confidences = _tight | st.builds(hd.Paper, estimation_risk=_risks, context_bound=_bounds, ridge=_ridges)


def _vectors(dim: int, radius: float = math.inf) -> st.SearchStrategy[tuple[float, ...]]:
    def inside(vector: tuple[float, ...]) -> tuple[float, ...]:
        length = math.hypot(*vector)
        return vector if length <= radius else tuple(math.trunc(1000 * v / length) * radius / 1000 for v in vector)

    return st.tuples(*[_tenths] * dim).map(inside)


def _signals(priors: st.SearchStrategy[tuple[float, ...] | None]) -> st.SearchStrategy[hd.Signal]:
    norms = st.sampled_from([1.0, 0.5, 3.0])
    return st.builds(hd.Signal, noise=_noises, norm_bound=norms, prior=priors, assay_noise=_assay_noises)


@st.composite
def linear_models(draw: st.DrawFn, dims: st.SearchStrategy[int] = _dims) -> hd.Linear:
    """Linear models, with either confidence, priors, assay noise and Thompson sampling.

    Args:
        dims: A strategy for the length of a context. By default, 1 to 4.
    """
    dim, way = draw(dims), draw(st.builds(hd.Optimism) | st.builds(hd.Thompson))
    efficacy, toxicity = (draw(_signals(st.none() | _vectors(dim))) for _ in range(2))
    return hd.Linear(dim=dim, efficacy=efficacy, toxicity=toxicity, confidence=draw(_confidences), exploration=way)


@attrs.frozen
class Lines:
    """Candidate functions that can be read and pickled: each is an (intercept, slope) on the first covariate."""

    lines: tuple[tuple[float, ...], ...]

    def __call__(self, context: Floats) -> list[float]:
        return [intercept + slope * context[0] for intercept, slope in self.lines]


def finite_models() -> st.SearchStrategy[hd.Finite]:
    """Finite models with a few candidates, either confidence, and assay noise."""
    lines = st.lists(_vectors(2), min_size=1, max_size=6).map(tuple).map(Lines)
    candidates = st.builds(hd.Candidates, lines, noise=_noises, assay_noise=_assay_noises)
    return st.builds(hd.Finite, efficacy=candidates, toxicity=candidates, confidence=_confidences)


def smooth_models(dims: st.SearchStrategy[int] = _dims) -> st.SearchStrategy[hd.Smooth]:
    """Smooth models, with either covariance, and assay noise.

    Args:
        dims: A strategy for the length of a context. By default, 1 to 4.
    """
    lengths, signals = st.sampled_from([1.0, 0.3, 3.0]), _signals(st.none())
    materns = st.builds(hd.Matern, lengths, smoothness=st.sampled_from([2.5, 1.5, 0.5]))
    shapes = st.builds(hd.RBF, lengths) | materns
    return st.builds(hd.Smooth, dim=dims, efficacy=signals, toxicity=signals, covariance=shapes, confidence=_tight)


def calibrated_models(dims: st.SearchStrategy[int] = _dims) -> st.SearchStrategy[hd.Calibrated]:
    """Calibrated models on every scale, whose starting dose is one that every config from `configs` has.

    Args:
        dims: A strategy for the number of covariates. By default, 1 to 4.
    """
    steps, scales = st.sampled_from([2.0, 1.2, 10.0]), st.sampled_from(hd.Scale)
    return st.builds(hd.Calibrated, dim=dims, start_dose=st.just(0.25), max_step=steps, scale=scales)


@st.composite
def configs(draw: st.DrawFn, models: st.SearchStrategy[hd.Model] | None = None) -> Config:
    """Configs with units, levels, curves and baselines, where high or low readings are bad.

    A `Calibrated` model may also get groups, a covariate to dose `per`, or one that is each patient's baseline.

    Args:
        models: A strategy for the model. By default, all four kinds.
    """
    levels = st.sampled_from([(0.25, 0.5, 1.0), (0.01, 0.1, 0.25, 2.5, 10.0)]).map(hd.DoseLevels)
    every_kind = linear_models() | finite_models() | smooth_models() | calibrated_models()
    model = draw(every_kind if models is None else models)
    gap, delta = draw(st.sampled_from([0.5, 0.1, 1.0, 2.0])), draw(st.sampled_from([0.05, 0.01, 0.2, 0.6]))
    doses = draw(st.sampled_from([1.0, 70.0]).map(hd.DoseRange) | levels)
    curve = draw(st.sampled_from([None, hd.Proportional(), hd.Power(2), hd.Power(0.5), hd.Hill(half_dose=0.5)]))
    config = Config(model=model, threshold=gap, delta=delta, doses=doses, curve=curve)
    # A target and a detection limit are readings, which a baseline would move.
    if not (getattr(model, "target", None) or getattr(model, "detection_limit", None)) and draw(st.booleans()):
        config = attrs.evolve(config, baseline=3.0, threshold=3.0 + draw(st.sampled_from([gap, -gap])))
    if not isinstance(model, hd.Calibrated):
        return config
    others = [f"x{j}" for j in range(1, model.dim)]
    role = draw(st.sampled_from([None, None, "per", "baseline"])) if model.dim else None
    if role == "per":
        weight = hd.Numeric("weight", low=0.5, high=3.0)
        config = attrs.evolve(config, model=attrs.evolve(model, per="weight"), covariates=[weight, *others])
    elif role == "baseline" and config.baseline is not None:
        before = hd.Numeric("before", low=3.0 - gap / 2, high=3.0 + gap / 2)
        config = attrs.evolve(config, baseline="before", covariates=[before, *others])
    return attrs.evolve(config, groups=draw(st.just(()) | st.just("site") | st.just({"age": (0.0, 0.5)})))


def length_of(config: Config) -> int:
    """A finite model does not know it: name its covariates, or get contexts of length 2."""
    length = config._setup.length
    return 2 if length is None else length


def allowed_entries(config: Config) -> dict[int, Floats]:
    """For each column that cannot hold just any number: where it starts in a context, and rows that it may hold."""
    setup, allowed = config._setup, {}
    for column, at in setup.encoding.columns:
        if isinstance(column, hd.Categorical):
            allowed[setup.offset + at] = np.eye(len(column.categories))[:, 1:]
        elif not isinstance(column, hd.Numeric):
            allowed[setup.offset + at] = np.c_[[1.0] if isinstance(column, hd.Intercept) else [0.0, 1.0, 2.0]]
        elif (column.low, column.high) != (None, None) or at in (setup.baseline_entry, setup.per_entry):
            allowed[setup.offset + at] = (_values_of(config, column, at)[:, None] - column.centre) / column.scale
    return allowed


def _values_of(config: Config, column: hd.Numeric, at: int) -> Floats:
    threshold, is_baseline, is_per = config.threshold, at == config._setup.baseline_entry, at == config._setup.per_entry
    usual = column.centre or threshold - (abs(threshold) or 1.0)  # with nothing to say otherwise, high readings are bad
    ends = sorted([usual, (usual + threshold) / 2]) if is_baseline else [0.5, 100.0] if is_per else [-1.0, 1.0]
    low = min(ends[0], math.inf if column.high is None else column.high - 2) if column.low is None else column.low
    values = np.linspace(low, max(ends[1], low + ends[1] - ends[0]) if column.high is None else column.high, 11)
    if is_baseline:  # patients on the other side of the threshold get no dose
        values = values[(values - threshold) * (np.median(values) - threshold or -1.0) > 0]
    if not len(values := values[values > 0] if is_per else values):
        raise hd.ConfigError(f"no patient in the range of {shown(column.name)} could be dosed; state its low and high")
    return values


def contexts(config: Config) -> st.SearchStrategy[tuple[float, ...]]:
    """Contexts that the config accepts. Categories, intercepts and ranges are kept, and other entries reach 100.

    A `per` covariate is above zero. Baselines are all on one side of the threshold: that of most of their range.

    Args:
        config: The design. If it centres or scales its covariates, these are the entries after that.
    """
    fixed = {at: st.sampled_from(rows.tolist()) for at, rows in allowed_entries(config).items()}

    @st.composite
    def context(draw: st.DrawFn) -> tuple[float, ...]:
        taken = {at + j: entry for at, entries in fixed.items() for j, entry in enumerate(draw(entries))}
        room = config.guarantee.context_bound**2 - sum(entry**2 for entry in taken.values())
        assume(room >= 0)
        stretch = draw(st.sampled_from([1, 1, 5, 100]))
        free = iter(draw(_vectors(length_of(config) - len(taken), math.sqrt(room) / stretch)))
        return tuple(taken[j] if j in taken else round(stretch * next(free), 12) for j in range(length_of(config)))

    return context()


def parameters(signal: hd.Signal, dim: int) -> st.SearchStrategy[tuple[float, ...]]:
    """True vectors for a linear signal: in the ball of its norm bound, and often on its edge.

    Args:
        signal: What is assumed of the vector.
        dim: Its length.
    """
    centre = np.array(signal.prior or 0.0)
    return _vectors(dim, 1.0).map(lambda unit: tuple((centre + signal.norm_bound * np.array(unit)).tolist()))


@attrs.frozen(kw_only=True)
class Truth:
    """What patients are really like.

    Attributes:
        description: What a counterexample shows of it.
        efficacy: The mean efficacy at full dose, as a function of one context.
        toxicity: The same for toxicity, measured from any baseline towards the threshold.
    """

    description: str
    efficacy: Callable[[Floats], float]
    toxicity: Callable[[Floats], float]

    def _repr_pretty_(self, printer: RepresentationPrinter, cycle: bool) -> None:
        printer.text(f"Truth({self.description})")  # Hypothesis would list the functions too


@st.composite
def truths(draw: st.DrawFn, config: Config) -> Truth:
    """Truths that meet a model's assumptions.

    Args:
        config: The design that holds the model.
    """
    model = config.model
    if isinstance(model, hd.Linear):
        theta, mu = draw(parameters(model.efficacy, model.dim)), draw(parameters(model.toxicity, model.dim))
        description = f"efficacy={theta}, toxicity={mu}"
        return Truth(description=description, efficacy=lambda x: float(x @ theta), toxicity=lambda x: float(x @ mu))
    seed, near = draw(st.integers(0, 99)), draw(contexts(config))
    efficacy, toxicity = model.plausible(np.random.default_rng(seed), np.array([near]))
    return Truth(
        description=f"model.plausible(default_rng({seed}), [{near}])",
        efficacy=lambda x: float(efficacy(x[None])[0]),
        toxicity=lambda x: float(toxicity(x[None])[0]),
    )


def gap_to_threshold(config: Config, context: Floats) -> float:
    """From a patient's baseline. It is negative if low readings are bad."""
    return config.threshold - float(baselines_of(config, context[None])[0])


def upper_quantile(assumed: EachRisk, effect: float, toxicity: float) -> float:
    """What a reading passes with probability delta at most, for this true toxicity at full dose."""
    noise, assay_noise = assumed.toxicity_noise, assumed.assay_noise
    return effect * toxicity + assumed.margin * math.hypot(effect * noise, assay_noise) / math.hypot(noise, assay_noise)


def reading_for(config: Config, context: Floats, toxicity: float) -> float:
    """What is read when the drug's own toxicity is this. A yes or no is the whole number next to the threshold."""
    gap = gap_to_threshold(config, context)
    sign = math.copysign(1.0, gap)
    if is_yes_or_no(config):
        return sign * (math.floor(sign * config.threshold) + (toxicity > abs(gap)))
    return float(baselines_of(config, context[None])[0]) + sign * toxicity


def outcome_of(config: Config, truth: Truth, x: Floats, dose: float, noise: tuple[float, float]) -> tuple[float, float]:
    """A patient's efficacy and reading. Each `noise` is in units of its stated scale, or else of the logarithm."""
    effect, assumed = config._setup.shape.effect(dose), config.guarantee
    efficacy, toxicity = effect * truth.efficacy(x), effect * truth.toxicity(x)
    if isinstance(assumed, EachRisk):
        efficacy += noise[0] * math.hypot(effect * assumed.efficacy_noise, assumed.efficacy_assay_noise)
        toxicity += noise[1] * math.hypot(effect * assumed.toxicity_noise, assumed.assay_noise)
    else:
        toxicity *= 2.1 * abs(gap_to_threshold(config, x)) * math.exp(noise[1])
    return efficacy, reading_for(config, x, toxicity)


class History(NamedTuple):
    """Columns for `update_many`.

    Attributes:
        contexts: A row for each patient.
        dose: The dose that each was given.
        efficacy: Their efficacy at that dose.
        toxicity: Their reading.
    """

    contexts: Floats
    dose: Floats
    efficacy: Floats
    toxicity: Floats


@st.composite
def histories(draw: st.DrawFn, config: Config, truth: Truth | None = None, *, max_size: int = 20) -> History:
    """Patients given any dose, zero too, with noise of up to three times the stated scale.

    Args:
        config: The design whose assumptions they meet.
        truth: Their mean outcomes. By default, one from `truths`.
        max_size: The most patients.
    """
    means, shares = truth or draw(truths(config)), st.sampled_from([1.0, 0.0, 0.5, 0.25, 0.01])
    patients = st.tuples(contexts(config), shares.map(lambda share: share * config.doses.maximum), _tenths, _tenths)
    rows = draw(st.lists(patients, max_size=max_size))
    outcomes = [(dose, *outcome_of(config, means, np.array(x), dose, (3 * a, 3 * b))) for x, dose, a, b in rows]
    xs = np.reshape([row[0] for row in rows], (len(rows), length_of(config)))
    return History(xs, *np.reshape(outcomes, (-1, 3)).T.copy())
