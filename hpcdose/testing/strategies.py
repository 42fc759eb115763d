"""Hypothesis strategies. Their numbers are round, so that a failure shrinks to a case a person can read."""

import math
from collections.abc import Callable
from typing import NamedTuple

import attrs
import numpy as np
from hypothesis import strategies as st
from hypothesis.vendor.pretty import RepresentationPrinter

from ..kernels.backend.compile import Floats
from ..models import Model
from ..models.calibrated.model import Calibrated
from ..models.finite.model import Candidates, Finite
from ..models.linear.model import Linear, Optimism, Thompson
from ..models.smooth.model import RBF, Matern, Smooth
from ..policy.config import Config, context_length, shape
from ..settings.assumptions import Paper, Signal, Tight
from ..settings.doses import DoseLevels, DoseRange, Hill, Power, Proportional
from ..settings.noise import Bounded, Gaussian, SubGaussian

_tenths = st.integers(-10, 10).map(lambda tenths: tenths / 10)
_dims = st.integers(1, 4)
_scales = st.sampled_from([0.1, 1.0, 0.01, 0.5])
_noises = st.one_of(
    _scales.map(SubGaussian), _scales.map(Gaussian), _scales.map(lambda scale: Bounded(-scale, scale / 2))
)
_risks = st.sampled_from([None, 0.2, 0.001])
_tight = st.builds(Tight, estimation_risk=_risks, ridge=st.sampled_from([None, 1.0, 0.01]))
_paper = st.builds(
    Paper, estimation_risk=_risks, context_bound=st.sampled_from([1.0, 3.0]), ridge=st.sampled_from([1.0, 0.1])
)


def _vectors(dim: int, radius: float = math.inf) -> st.SearchStrategy[tuple[float, ...]]:
    def inside(vector: tuple[float, ...]) -> tuple[float, ...]:
        length = math.hypot(*vector)
        return (
            vector if length <= radius else tuple(math.trunc(1000 * entry / length) * radius / 1000 for entry in vector)
        )

    return st.tuples(*[_tenths] * dim).map(inside)


def _signals(priors: st.SearchStrategy[tuple[float, ...] | None]) -> st.SearchStrategy[Signal]:
    return st.builds(Signal, noise=_noises, norm_bound=st.sampled_from([1.0, 0.5, 3.0]), prior=priors)


@st.composite
def linear_models(draw: st.DrawFn, dims: st.SearchStrategy[int] = _dims) -> Linear:
    """Linear models, with either confidence, priors and Thompson sampling."""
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
    """Finite models with a few candidates."""
    candidates = st.builds(
        Candidates, st.lists(_vectors(2), min_size=1, max_size=6).map(tuple).map(Lines), noise=_noises
    )
    return st.builds(Finite, efficacy=candidates, toxicity=candidates, confidence=_tight | _paper)


def smooth_models(dims: st.SearchStrategy[int] = _dims) -> st.SearchStrategy[Smooth]:
    """Smooth models, with either covariance."""
    lengths, signals = st.sampled_from([1.0, 0.3, 3.0]), _signals(st.none())
    covariances = st.builds(RBF, lengths) | st.builds(Matern, lengths, smoothness=st.sampled_from([2.5, 1.5, 0.5]))
    return st.builds(Smooth, dim=dims, efficacy=signals, toxicity=signals, covariance=covariances, confidence=_tight)


def calibrated_models(dims: st.SearchStrategy[int] = _dims) -> st.SearchStrategy[Calibrated]:
    """Calibrated models, whose starting dose is one that every config from `configs` has."""
    return st.builds(Calibrated, dim=dims, start_dose=st.just(0.25), max_step=st.sampled_from([2.0, 1.2, 10.0]))


def configs(models: st.SearchStrategy[Model] | None = None) -> st.SearchStrategy[Config]:
    """Configs for these models, by default for all, with units, levels and curves."""
    levels = st.sampled_from([(0.25, 0.5, 1.0), (0.01, 0.1, 0.25, 2.5, 10.0)]).map(DoseLevels)
    return st.builds(
        Config,
        model=linear_models() | finite_models() | smooth_models() | calibrated_models() if models is None else models,
        threshold=st.sampled_from([0.5, 0.1, 1.0, 2.0]),
        delta=st.sampled_from([0.05, 0.01, 0.2, 0.6]),
        doses=st.sampled_from([1.0, 70.0]).map(DoseRange) | levels,
        curve=st.sampled_from([Proportional(), Power(2), Power(0.5), Hill(half_dose=0.5, exponent=2)]),
    )


def _length(config: Config) -> int:
    """A finite model does not know it: name its covariates, or get contexts of length 2."""
    length = context_length(config)
    return 2 if length is None else length


def contexts(config: Config) -> st.SearchStrategy[tuple[float, ...]]:
    """Contexts that the config accepts, with entries of up to 1, 5 or 100."""
    assumed = config.guarantee
    bound, dim = assumed.context_bound, _length(config)
    stretches = st.sampled_from([1, 1, 5, 100])
    return stretches.flatmap(lambda k: _vectors(dim, bound / k).map(lambda x: tuple(round(k * v, 12) for v in x)))


def parameters(signal: Signal, dim: int) -> st.SearchStrategy[tuple[float, ...]]:
    """True vectors for a linear signal: in the ball of its norm bound, and often on its edge."""
    centre = np.array(signal.prior or 0.0)
    return _vectors(dim, 1.0).map(lambda unit: tuple((centre + signal.norm_bound * np.array(unit)).tolist()))


@attrs.frozen(kw_only=True, repr=False)
class Truth:
    """The true mean efficacy and toxicity at full dose, as functions of one context."""

    description: str
    efficacy: Callable[[Floats], float]
    toxicity: Callable[[Floats], float]

    def __repr__(self) -> str:
        return f"Truth({self.description})"

    def _repr_pretty_(self, printer: RepresentationPrinter, cycle: bool) -> None:
        printer.text(repr(self))  # Hypothesis would list the functions too


@st.composite
def truths(draw: st.DrawFn, config: Config) -> Truth:
    """Truths that meet the config's assumptions."""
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


class History(NamedTuple):
    """Columns for `update_many`."""

    contexts: Floats
    dose: Floats
    efficacy: Floats
    toxicity: Floats


@st.composite
def histories(draw: st.DrawFn, config: Config, truth: Truth | None = None, *, max_size: int = 20) -> History:
    """Patients given any dose, zero too, with noise of up to three times the stated scale."""
    means, assumed = truth or draw(truths(config)), config.guarantee
    shares = st.sampled_from([1.0, 0.0, 0.5, 0.25, 0.01])
    rows = draw(st.lists(st.tuples(contexts(config), shares, _tenths, _tenths), max_size=max_size))
    xs = np.array([row[0] for row in rows]).reshape(len(rows), _length(config))
    share, benefit, harm = np.array([row[1:] for row in rows]).reshape(len(rows), 3).T
    efficacy, toxicity = (np.array([mean(x) for x in xs]) for mean in (means.efficacy, means.toxicity))
    if assumed.margin is None:
        toxicity = toxicity * np.exp(3 * harm)
    else:
        efficacy, toxicity = (
            efficacy + 3 * assumed.efficacy_noise * benefit,
            toxicity + 3 * assumed.toxicity_noise * harm,
        )
    dose = share * config.doses.maximum
    effect = np.array([shape(config).effect(given) for given in dose])
    return History(xs, dose, effect * efficacy, effect * toxicity)
