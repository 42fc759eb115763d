"""Hypothesis strategies. Their numbers are round, so that a failure shrinks to a case a person can read."""

import math
from collections.abc import Callable
from typing import NamedTuple, assert_never

import attrs
import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.vendor.pretty import RepresentationPrinter

from ..arrays import Floats
from ..models import Model
from ..models.calibrated.model import Calibrated, Scale
from ..models.finite import Candidates, Finite
from ..models.guarantees import EachRisk, OverdoseCount
from ..models.linear import Linear, Optimism, Thompson
from ..models.smooth import RBF, Matern, Smooth
from ..policy.config import Config, baselines_of, context_length, shape
from ..settings.assumptions import Bounded, Gaussian, Paper, Signal, SubGaussian, Tight
from ..settings.covariates import Categorical, Covariate, Intercept, Numeric
from ..settings.doses import DoseLevels, DoseRange, Hill, Power, Proportional
from ..settings.encoding import Label
from ..settings.groups import By
from .guarantee import allowed_entries, gap_to_threshold

_tenths = st.integers(-10, 10).map(lambda tenths: tenths / 10)
_dims = st.integers(1, 4)
_scales = st.sampled_from([0.1, 1.0, 0.01, 0.5])
_noises = st.one_of(
    _scales.map(SubGaussian), _scales.map(Gaussian), _scales.map(lambda scale: Bounded(-scale, scale / 2))
)
# Even the largest leaves room under every threshold and delta of `configs`.
_assay_noises = st.sampled_from([0.0, 0.0, 0.03, 0.005])
_risks = st.sampled_from([None, 0.2, 0.001])
_tight = st.builds(Tight, estimation_risk=_risks, ridge=st.sampled_from([None, 1.0, 0.01]))
_paper = st.builds(
    Paper, estimation_risk=_risks, context_bound=st.sampled_from([1.0, 3.0]), ridge=st.sampled_from([1.0, 0.1])
)
_GROUPS: list[By] = [(), (), ("site",), {"age": (0.0, 0.5)}]


def _vectors(dim: int, radius: float = math.inf) -> st.SearchStrategy[tuple[float, ...]]:
    def inside(vector: tuple[float, ...]) -> tuple[float, ...]:
        length = math.hypot(*vector)
        return (
            vector if length <= radius else tuple(math.trunc(1000 * entry / length) * radius / 1000 for entry in vector)
        )

    return st.tuples(*[_tenths] * dim).map(inside)


def _signals(priors: st.SearchStrategy[tuple[float, ...] | None]) -> st.SearchStrategy[Signal]:
    norms = st.sampled_from([1.0, 0.5, 3.0])
    return st.builds(Signal, noise=_noises, norm_bound=norms, prior=priors, assay_noise=_assay_noises)


@st.composite
def linear_models(draw: st.DrawFn, dims: st.SearchStrategy[int] = _dims) -> Linear:
    """Linear models, with either confidence, priors, assay noise and Thompson sampling.

    Args:
        dims: A strategy for the length of a context. By default, 1 to 4.
    """
    dim = draw(dims)
    signals = _signals(st.none() | _vectors(dim))
    exploration = draw(st.builds(Optimism) | st.builds(Thompson))
    return Linear(
        dim=dim,
        efficacy=draw(signals),
        toxicity=draw(signals),
        confidence=draw(_tight | _paper),
        exploration=exploration,
    )


@attrs.frozen
class Lines:
    """Candidate functions that can be read and pickled: each is an (intercept, slope) on the first covariate."""

    lines: tuple[tuple[float, ...], ...]

    def __call__(self, context: Floats) -> list[float]:
        return [intercept + slope * context[0] for intercept, slope in self.lines]


def finite_models() -> st.SearchStrategy[Finite]:
    """Finite models with a few candidates, either confidence, and assay noise."""
    lines = st.lists(_vectors(2), min_size=1, max_size=6).map(tuple).map(Lines)
    candidates = st.builds(Candidates, lines, noise=_noises, assay_noise=_assay_noises)
    return st.builds(Finite, efficacy=candidates, toxicity=candidates, confidence=_tight | _paper)


def smooth_models(dims: st.SearchStrategy[int] = _dims) -> st.SearchStrategy[Smooth]:
    """Smooth models, with either covariance, and assay noise.

    Args:
        dims: A strategy for the length of a context. By default, 1 to 4.
    """
    lengths, signals = st.sampled_from([1.0, 0.3, 3.0]), _signals(st.none())
    covariances = st.builds(RBF, lengths) | st.builds(Matern, lengths, smoothness=st.sampled_from([2.5, 1.5, 0.5]))
    return st.builds(Smooth, dim=dims, efficacy=signals, toxicity=signals, covariance=covariances, confidence=_tight)


def calibrated_models(dims: st.SearchStrategy[int] = _dims) -> st.SearchStrategy[Calibrated]:
    """Calibrated models on every scale, whose starting dose is one that every config from `configs` has.

    Args:
        dims: A strategy for the number of covariates. By default, 1 to 4.
    """
    steps, scales = st.sampled_from([2.0, 1.2, 10.0]), st.sampled_from(Scale)
    return st.builds(Calibrated, dim=dims, start_dose=st.just(0.25), max_step=steps, scale=scales)


@st.composite
def configs(draw: st.DrawFn, models: st.SearchStrategy[Model] | None = None) -> Config:
    """Configs with units, levels, curves and baselines, where high or low readings are bad.

    A `Calibrated` model may also get groups, a covariate to dose `per`, or one that is each patient's baseline.

    Args:
        models: A strategy for the model. By default, all four kinds.
    """
    levels = st.sampled_from([(0.25, 0.5, 1.0), (0.01, 0.1, 0.25, 2.5, 10.0)]).map(DoseLevels)
    plain = st.builds(
        Config,
        model=linear_models() | finite_models() | smooth_models() | calibrated_models() if models is None else models,
        threshold=st.sampled_from([0.5, 0.1, 1.0, 2.0]),
        delta=st.sampled_from([0.05, 0.01, 0.2, 0.6]),
        doses=st.sampled_from([1.0, 70.0]).map(DoseRange) | levels,
        curve=st.sampled_from([None, Proportional(), Power(2), Power(0.5), Hill(half_dose=0.5, exponent=2)]),
    )
    config = draw(plain)
    model, gap = config.model, config.threshold
    baseline, threshold = draw(st.sampled_from([(None, gap), (None, gap), (3.0, 3.0 + gap), (3.0, 3.0 - gap)]))
    if not isinstance(model, Calibrated):
        return attrs.evolve(config, baseline=baseline, threshold=threshold)
    if model.target is None and model.detection_limit is None:  # those are readings, which a baseline would move
        config = attrs.evolve(config, baseline=baseline, threshold=threshold)
    others: list[Covariate | str] = [f"x{j}" for j in range(1, model.dim)]
    role = draw(st.sampled_from([None, None, "per", "baseline"])) if model.dim else None
    if role == "per":
        weight = Numeric("weight", low=0.5, high=3.0)
        config = attrs.evolve(config, model=attrs.evolve(model, per="weight"), covariates=[weight, *others])
    elif role == "baseline" and config.baseline is not None:
        before = Numeric("before", low=3.0 - gap / 2, high=3.0 + gap / 2)
        config = attrs.evolve(config, baseline="before", covariates=[before, *others])
    return attrs.evolve(config, groups=draw(st.sampled_from(_GROUPS)))


def length_of(config: Config) -> int:
    """A finite model does not know it: name its covariates, or get contexts of length 2."""
    length = context_length(config)
    return 2 if length is None else length


def _fixed_entries(column: Covariate | Label) -> st.SearchStrategy[tuple[float, ...]] | None:
    """A column's entries, unless it is numeric."""
    match column:
        case Numeric():
            return None
        case Categorical():
            return st.sampled_from([tuple(row[1:]) for row in np.eye(len(column.categories)).tolist()])
        case Intercept():
            return st.just((1.0,))
        case Label():
            return st.sampled_from([(0.0,), (1.0,), (2.0,)])
        case _:
            assert_never(column)


def contexts(config: Config) -> st.SearchStrategy[tuple[float, ...]]:
    """Contexts that the config accepts. Categories, intercepts and ranges are kept, and other entries reach 100.

    A `per` covariate is above zero. Baselines are all on one side of the threshold: that of most of their range.

    Args:
        config: The design. If it centres or scales its covariates, these are the entries after that.
    """
    bound, kit = config.guarantee.context_bound, config._kit
    columns = {kit.offset + at: _fixed_entries(column) for column, at in kit.encoding.columns}
    fixed = {at: entries for at, entries in columns.items() if entries is not None}
    fixed |= {at: st.tuples(st.sampled_from(values)) for at, values in allowed_entries(config).items()}

    @st.composite
    def context(draw: st.DrawFn) -> tuple[float, ...]:
        taken = {at + j: entry for at, entries in fixed.items() for j, entry in enumerate(draw(entries))}
        room = bound**2 - sum(entry**2 for entry in taken.values())
        assume(room >= 0)
        stretch = draw(st.sampled_from([1, 1, 5, 100]))
        free = iter(draw(_vectors(length_of(config) - len(taken), math.sqrt(room) / stretch)))
        return tuple(taken[j] if j in taken else round(stretch * next(free), 12) for j in range(length_of(config)))

    return context()


def parameters(signal: Signal, dim: int) -> st.SearchStrategy[tuple[float, ...]]:
    """True vectors for a linear signal: in the ball of its norm bound, and often on its edge.

    Args:
        signal: What is assumed of the vector.
        dim: Its length.
    """
    centre = np.array(signal.prior or 0.0)
    return _vectors(dim, 1.0).map(lambda unit: tuple((centre + signal.norm_bound * np.array(unit)).tolist()))


@attrs.frozen(kw_only=True, repr=False)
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

    def __repr__(self) -> str:
        return f"Truth({self.description})"

    def _repr_pretty_(self, printer: RepresentationPrinter, cycle: bool) -> None:
        printer.text(repr(self))  # Hypothesis would list the functions too


@st.composite
def truths(draw: st.DrawFn, config: Config) -> Truth:
    """Truths that meet a model's assumptions.

    Args:
        config: The design that holds the model.
    """
    model = config.model
    if isinstance(model, Linear):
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


def reading_for(config: Config, context: Floats, toxicity: float) -> float:
    """What is read when the drug's own toxicity is this. A yes or no is the whole number next to the threshold."""
    gap = gap_to_threshold(config, context)
    sign = math.copysign(1.0, gap)
    if isinstance(config.model, Calibrated) and config.model.scale is Scale.YES_NO:
        return sign * (math.floor(sign * config.threshold) + (toxicity > abs(gap)))
    return float(baselines_of(config, context[None])[0]) + sign * toxicity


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
    means, assumed = truth or draw(truths(config)), config.guarantee
    shares = st.sampled_from([1.0, 0.0, 0.5, 0.25, 0.01])
    rows = draw(st.lists(st.tuples(contexts(config), shares, _tenths, _tenths), max_size=max_size))
    xs = np.array([row[0] for row in rows]).reshape(len(rows), length_of(config))
    share, benefit, harm = np.array([row[1:] for row in rows]).reshape(len(rows), 3).T
    dose = share * config.doses.maximum
    effect = np.array([shape(config).effect(given) for given in dose])
    efficacy, toxicity = (effect * np.array([mean(x) for x in xs]) for mean in (means.efficacy, means.toxicity))
    match assumed:
        case OverdoseCount():
            toxicity *= 1.1 * np.exp(3 * harm)  # readings of just 0 and 1 would be taken for a yes or no
        case EachRisk():
            efficacy += 3 * benefit * np.hypot(effect * assumed.efficacy_noise, assumed.efficacy_assay_noise)
            toxicity += 3 * harm * np.hypot(effect * assumed.toxicity_noise, assumed.assay_noise)
        case _:
            assert_never(assumed)
    readings = [reading_for(config, x, each) for x, each in zip(xs, toxicity.tolist(), strict=True)]
    return History(xs, dose, efficacy, np.array(readings, dtype=np.float64))
