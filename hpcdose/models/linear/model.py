"""Efficacy and toxicity that are linear in the context (Algorithm 1)."""

import math
from typing import ClassVar, TypeAlias

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ...errors import ConfigError
from ...kernels.backend.compile import Floats
from ...kernels.backend.lanes import padded
from ...kernels.step import KernelType, block_of
from ...settings.assumptions import Confidence, Paper, Signal, Tight
from ...settings.checks import checked, parsed, up_to
from ..guarantees import EachRisk
from ..interface import Learnt, Start, Terms, Truth, each_risk, field, fields_of, restore_fields, vector
from . import ellipsoid
from . import kernel as linear
from .factor import tiled

MOST_COVARIATES = 4096
# A vector normalised in float32 may be this much too long.
_LENGTH_SLACK = 1.0 + 1e-6
_SCALARS = ("count", "total_square", "log_det", "radius")


@attrs.frozen
class Optimism:
    """Dose unless even the most optimistic efficacy is negative."""


@attrs.frozen
class Thompson:
    """Dose if a random draw of efficacy is not negative. Toxicity stays pessimistic. Needs an `rng`."""


Exploration: TypeAlias = Optimism | Thompson


@attrs.frozen(kw_only=True, field_transformer=checked)
class Linear:
    """Mean efficacy and toxicity are inner products of the context with two unknown vectors."""

    kernel: ClassVar[KernelType] = linear.LinearKernel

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
        return isinstance(self.exploration, Thompson)

    def start(self, terms: Terms) -> Start:
        block_size, scratch_size = linear.sizes(self.dim)
        block, assumed = np.zeros(block_size), self.guarantee(terms.threshold, terms.delta)
        header = ellipsoid.header_of(block)
        header.dim, header.ridge, header.root_ridge = self.dim, self.ridge, math.sqrt(self.ridge)
        header.tight, header.thompson = isinstance(self.confidence, Tight), self.is_random
        header.has_prior = bool(self.efficacy.prior or self.toxicity.prior)
        header.log_inverse_risk, header.margin = assumed.log_inverse_risk, assumed.margin
        header.context_bound = assumed.context_bound
        header.longest_square = (assumed.context_bound * _LENGTH_SLACK) ** 2
        header.efficacy_noise, header.efficacy_norm = assumed.efficacy_noise, self.efficacy.norm_bound
        header.toxicity_noise, header.toxicity_norm = assumed.toxicity_noise, self.toxicity.norm_bound
        # Without the second term, a nearly noiseless efficacy signal would stop exploring.
        floor = self.efficacy.norm_bound * math.sqrt(2 * self.ridge / self.dim)
        header.thompson_scale = max(assumed.efficacy_noise, floor)
        header.radius = 0.0 if header.tight else ellipsoid.paper_radius(header)

        parts, arrays = self._unpack(block)
        np.fill_diagonal(arrays["factor"], 1 / header.root_ridge)
        parts.efficacy[: self.dim] = parts.efficacy_prior[: self.dim] = self.efficacy.prior or 0.0
        parts.toxicity[: self.dim] = parts.toxicity_prior[: self.dim] = self.toxicity.prior or 0.0
        return Start(block, scratch_size)

    def guarantee(self, threshold: float, delta: float) -> EachRisk:
        assumed = each_risk(self.efficacy.noise, self.toxicity.noise, self.confidence, threshold, delta)
        bound = self.confidence.context_bound if isinstance(self.confidence, Paper) else None
        return attrs.evolve(assumed, context_bound=bound or math.inf)

    def learnt(self, buffer: Floats) -> Learnt:
        parts, arrays = self._unpack(block_of(buffer))
        return fields_of(parts.header, _SCALARS) | arrays

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        parts, arrays = self._unpack(block_of(fresh))
        restore_fields(parts.header, _SCALARS, learnt)
        for name, array in arrays.items():
            array[...] = field(learnt, name, array.shape)
        return fresh

    def fit(self, buffer: Floats) -> "LinearFit":
        block = block_of(buffer).copy()
        arrays = self._unpack(block)[1]
        efficacy, toxicity = (
            LinearEstimate(coefficients=arrays[name], signal=signal, block=block, factor=arrays["factor"])
            for name, signal in (("efficacy", self.efficacy), ("toxicity", self.toxicity))
        )
        return LinearFit(efficacy=efficacy, toxicity=toxicity)

    def plausible(self, rng: np.random.Generator, contexts: Floats) -> tuple[Truth, Truth]:
        def draw(signal: Signal) -> Truth:
            direction = rng.standard_normal(self.dim)
            truth = direction * (signal.norm_bound / np.linalg.norm(direction)) + (signal.prior or 0.0)
            return lambda rows: rows @ truth

        return draw(self.efficacy), draw(self.toxicity)

    def _unpack(self, block: Floats) -> tuple[linear.Parts, dict[str, Floats]]:
        """The kernel's views, and the learnt ones without their padding."""
        dim = self.dim
        parts = linear.unpack(block, np.zeros(linear.sizes(dim)[1]), tiled(dim))
        factor = parts.factor.reshape(-1, padded(dim))[:dim, :dim]
        return parts, {"efficacy": parts.efficacy[:dim], "toxicity": parts.toxicity[:dim], "factor": factor}


@attrs.frozen(kw_only=True, eq=False)
class LinearEstimate:
    """What is known of one signal's vector."""

    coefficients: Floats
    _signal: Signal = attrs.field(repr=False)
    _block: Floats = attrs.field(repr=False)
    _factor: Floats = attrs.field(repr=False)

    @property
    def covariance(self) -> Floats:
        """noise² · Σ⁻¹: a guide to the uncertainty. The guarantee rests on `contains`, not on this."""
        return self._signal.noise.scale**2 * (self._factor @ self._factor.T)

    @property
    def standard_errors(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))

    def contains(self, parameters: ArrayLike) -> bool:
        """Whether a vector is in the confidence set: the ball of the norm bound, and every ellipsoid."""
        header, signal = ellipsoid.header_of(self._block), self._signal
        candidate = vector(parameters, "parameters", len(self.coefficients))
        from_prior = candidate - (signal.prior or 0.0)
        if math.hypot(*from_prior) > signal.norm_bound * (1 + 1e-12):
            return False
        axes, singular_values, _ = np.linalg.svd(self._factor)
        spectrum = singular_values**-2.0  # of Σ
        error = axes.T @ (self.coefficients - candidate)
        if not header.tight:
            radius = signal.noise.scale * header.radius
            return bool(math.sqrt(spectrum @ error**2) <= radius + header.root_ridge * signal.norm_bound)
        residual = spectrum * error + header.ridge * (axes.T @ from_prior)  # b − Vμ
        seen, regularisers = np.maximum(spectrum - header.ridge, 0.0), header.ridge * ellipsoid.RUNG_SCALES[:, None]
        allowed = np.log1p(seen / regularisers).sum(axis=1) + 2 * header.log_inverse_risk + ellipsoid.RUNG_RISKS
        return bool(np.all((residual**2 / (seen + regularisers)).sum(axis=1) <= signal.noise.scale**2 * allowed))


@attrs.frozen(kw_only=True, eq=False)
class LinearFit:
    """What a linear model has learnt."""

    efficacy: LinearEstimate
    toxicity: LinearEstimate
