"""`Linear`: ridge regression, with ellipsoids around it (the paper's Algorithm 1).

This file has the model, what it has learnt, and its storage. `linear_kernel` has the arithmetic of a round.
"""

import math

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats
from ..errors import ConfigError
from ..kernels.rule import rule_of
from ..kernels.step import block_of
from ..settings.assumptions import Confidence, Paper, Signal, Tight
from ..settings.checks import checked, parsed, up_to
from . import linear_batch
from . import linear_kernel as kernel
from .interface import MOST_COVARIATES, EachRisk, Fields, Learnt, Start, Storage, Terms, Truth, each_risk, vector

# A vector normalised in float32 may be this much too long.
_LENGTH_SLACK = 1.0 + 1e-6


@attrs.frozen
class Optimism:
    """Dose unless even the most optimistic efficacy is negative."""


@attrs.frozen
class Thompson:
    """Dose if a random draw of efficacy is not negative. Toxicity stays pessimistic. Needs an `rng`."""


Exploration = Optimism | Thompson


@attrs.frozen(kw_only=True, field_transformer=checked)
class Linear:
    """Mean efficacy and toxicity are inner products of the context with two unknown vectors.

    While that and the two signals are true, and no dose carries over to a later reading, it bounds each patient's risk.

    Args:
        dim: The length of a context. There is no intercept unless the context holds a 1.
        efficacy: Efficacy's noise and norm bound.
        toxicity: Toxicity's.
        confidence: `Tight`, or `Paper` to reproduce the paper.
        exploration: `Optimism` or `Thompson`: how it judges whether the drug helps.

    Example:
        >>> signal = hd.Signal(noise=hd.SubGaussian(0.1), norm_bound=1)
        >>> model = hd.Linear(dim=2, efficacy=signal, toxicity=signal)
        >>> round(hd.decide(hd.init(hd.Config(model=model, threshold=0.5, delta=0.05)), [0.6, 0.8]).dose, 2)
        0.4
    """

    dim: int = attrs.field(metadata=parsed(up_to(MOST_COVARIATES)))
    efficacy: Signal
    toxicity: Signal
    confidence: Confidence = attrs.field(factory=Tight)
    exploration: Exploration = attrs.field(factory=Optimism)

    def __attrs_post_init__(self) -> None:
        if isinstance(self.confidence, Paper) and self.confidence.context_bound is None:
            raise ConfigError("Linear with Paper confidence needs a context_bound; give one, or use Tight")
        for signal in (self.efficacy, self.toxicity):
            if signal.prior is not None and len(signal.prior) != self.dim:
                raise ConfigError(f"a prior has {len(signal.prior)} values but dim is {self.dim}; make them equal")

    @property
    def ridge(self) -> float:
        """The ridge in use: the one given, or else dim·noise² / (2·norm_bound²), from toxicity."""
        return self.confidence.ridge or self.dim * (self.toxicity.noise.scale / self.toxicity.norm_bound) ** 2 / 2

    @property
    def is_random(self) -> bool:
        """Whether a decision needs a random draw."""
        return isinstance(self.exploration, Thompson)

    def guarantee(self, threshold: float, delta: float) -> EachRisk:
        """What it promises for a config's `threshold` and `delta`."""
        assumed = each_risk(self.efficacy, self.toxicity, self.confidence, threshold, delta)
        bound = self.confidence.context_bound if isinstance(self.confidence, Paper) else None
        return attrs.evolve(assumed, context_bound=bound or math.inf)

    def plausible(self, rng: np.random.Generator, contexts: Floats) -> tuple[Truth, Truth]:
        """A mean efficacy and a mean toxicity that meet the assumptions near `contexts`, drawn with `rng`."""

        def draw(signal: Signal) -> Truth:
            direction = rng.standard_normal(self.dim)
            truth = direction * (signal.norm_bound / np.linalg.norm(direction)) + np.array(signal.prior or 0.0)
            return lambda rows: rows @ truth

        return draw(self.efficacy), draw(self.toxicity)


@attrs.frozen(kw_only=True, eq=False)
class LinearEstimate:
    """What is known of one signal's vector.

    Attributes:
        coefficients: The ridge estimate.
    """

    coefficients: Floats
    _signal: Signal = attrs.field(repr=False)
    _buffer: Floats = attrs.field(repr=False)
    _factor: Floats = attrs.field(repr=False)

    @property
    def covariance(self) -> Floats:
        """noise² · Σ⁻¹: a guide to the uncertainty. The guarantee rests on `contains`, not on this."""
        return self._signal.noise.scale**2 * (self._factor @ self._factor.T)

    @property
    def standard_errors(self) -> Floats:
        """The roots of the covariance's diagonal."""
        return np.sqrt(np.diag(self.covariance))

    def contains(self, parameters: ArrayLike) -> bool:
        """Whether the `parameters` are in the confidence set: the ball of the norm bound, and every ellipsoid."""
        header, signal = kernel.header_of(block_of(self._buffer)), self._signal
        candidate = vector(parameters, "parameters", len(self.coefficients))
        from_prior = candidate - np.array(signal.prior or 0.0)
        if math.hypot(*from_prior) > signal.norm_bound * (1 + 1e-12):
            return False
        axes, singular_values, _ = np.linalg.svd(self._factor)
        spectrum = singular_values**-2.0  # of Σ
        error = axes.T @ (self.coefficients - candidate)
        if not header.tight:
            radius = signal.noise.scale * header.radius
            return bool(math.sqrt(spectrum @ error**2) <= radius + header.root_ridge * signal.norm_bound)
        residual = spectrum * error + header.ridge * (axes.T @ from_prior)  # b − Vμ
        seen, regularisers = np.maximum(spectrum - header.ridge, 0.0), header.ridge * kernel.RUNG_SCALES[:, None]
        allowed = (
            np.log1p(seen / regularisers).sum(axis=1) + 2 * rule_of(self._buffer).log_inverse_risk + kernel.RUNG_RISKS
        )
        return bool(np.all((residual**2 / (seen + regularisers)).sum(axis=1) <= signal.noise.scale**2 * allowed))


@attrs.frozen(kw_only=True, eq=False)
class LinearFit:
    """What a linear model has learnt.

    Attributes:
        efficacy: Its `coefficients`, their `covariance` and `standard_errors`, and what its set `contains`.
        toxicity: The same for toxicity.
    """

    efficacy: LinearEstimate
    toxicity: LinearEstimate


@attrs.frozen
class LinearStorage(Storage):
    kernel_type = kernel.LinearKernel
    needs_intercept = True
    bound_rows = staticmethod(linear_batch.bound_rows)

    model: Linear

    def start(self, terms: Terms) -> Start:
        model, dim = self.model, self.model.dim
        block_size, scratch_size = kernel.sizes(dim)
        block, assumed = np.zeros(block_size), model.guarantee(math.inf, terms.delta)  # the threshold plays no part
        header = kernel.header_of(block)
        header.dim, header.ridge, header.root_ridge = dim, model.ridge, math.sqrt(model.ridge)
        header.tight, header.thompson = isinstance(model.confidence, Tight), model.is_random
        header.has_prior = model.efficacy.prior is not None or model.toxicity.prior is not None
        header.growth = assumed.context_bound**2 / model.ridge
        header.context_bound = assumed.context_bound
        header.longest_square = (assumed.context_bound * _LENGTH_SLACK) ** 2
        header.efficacy_norm, header.toxicity_norm = model.efficacy.norm_bound, model.toxicity.norm_bound
        # Without the second term, a nearly noiseless efficacy signal would stop exploring.
        header.thompson_scale = max(assumed.efficacy_noise, header.efficacy_norm * math.sqrt(2 * model.ridge / dim))
        if not header.tight:
            header.radius = kernel.paper_radius(dim, 0.0, header.growth, assumed.log_inverse_risk)
        matrix = kernel.matrix_of(block)
        matrix[0:4:2], matrix[1:4:2] = model.efficacy.prior or 0.0, model.toxicity.prior or 0.0
        np.fill_diagonal(matrix[4:], 1 / header.root_ridge)
        return Start(block, scratch_size)

    def learnt(self, buffer: Floats) -> Learnt:
        return _fields(block_of(buffer)).read()

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        _fields(block_of(fresh)).write(learnt)
        return fresh

    def fit(self, buffer: Floats) -> LinearFit:
        copy = buffer.copy()
        learnt = self.learnt(copy)
        efficacy, toxicity = (
            LinearEstimate(coefficients=learnt[name], signal=signal, buffer=copy, factor=learnt["factor"])
            for name, signal in (("efficacy", self.model.efficacy), ("toxicity", self.model.toxicity))
        )
        return LinearFit(efficacy=efficacy, toxicity=toxicity)


def _fields(block: Floats) -> Fields:
    matrix = kernel.matrix_of(block)
    arrays = {"efficacy": matrix[0], "toxicity": matrix[1], "factor": matrix[4:]}
    return Fields(kernel.header_of(block), ("count", "total_square", "log_det", "radius"), arrays)
