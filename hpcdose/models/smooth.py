"""`Smooth`: kernel ridge regression, for signals that are unknown smooth functions of the context.

This file has the model, what it has learnt, and its storage. `smooth_kernel` has the arithmetic of a round.
"""

import math
import numbers
from typing import ClassVar

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats
from ..errors import ConfigError, FileError, refusal
from ..kernels.rule import LARGEST_OUTCOME, rule_of
from ..kernels.step import block_of, resized
from ..settings.assumptions import Signal, Tight
from ..settings.checks import Numbers, checked, count, each, number, parsed, positive, up_to
from . import smooth_kernel as kernel
from .guarantees import EachRisk, each_risk
from .interface import Learnt, Start, Storage, Terms, Truth, field, vector

MOST_PATIENTS = 10_000
MOST_COVARIATES = 4096
SMALLEST_RIDGE = 1e-8
_OUTCOMES = ("efficacy", "toxicity", "weights")


def _length_scale(given: object, name: str) -> float | tuple[float, ...]:
    return positive(given, name) if isinstance(given, numbers.Real) else each(positive)(given, name)


def _smoothness(given: object, name: str) -> float:
    if (smoothness := number(given, name)) not in (0.5, 1.5, 2.5):
        raise ConfigError(f"{name} must be 0.5, 1.5 or 2.5, not {smoothness:g}")
    return smoothness


@attrs.frozen(field_transformer=checked)
class RBF:
    """The squared-exponential covariance.

    Args:
        length_scale: The distance over which the signal changes: one for all covariates, or one for each.
    """

    length_scale: float | Numbers = attrs.field(metadata=parsed(_length_scale))

    @property
    def smoothness(self) -> float:
        """It is the limit of ever smoother Matérn covariances."""
        return math.inf


@attrs.frozen(field_transformer=checked)
class Matern:
    """The Matérn covariance, for rougher functions.

    Args:
        length_scale: The distance over which the signal changes: one for all covariates, or one for each.
        smoothness: 0.5, 1.5 or 2.5, from rough to smooth.
    """

    length_scale: float | Numbers = attrs.field(metadata=parsed(_length_scale))
    smoothness: float = attrs.field(kw_only=True, default=2.5, metadata=parsed(_smoothness))


Covariance = RBF | Matern


@attrs.frozen(kw_only=True, field_transformer=checked)
class Smooth:
    """Each signal is a smooth function of the context. If so, and no dose carries over, it bounds each patient's risk.

    A round costs O(n²) after n dosed patients, and n is at most 10,000. `update` also copies the state,
    so a `Trial` is several times quicker past a few hundred.

    Args:
        dim: The length of a context.
        efficacy: Efficacy's noise, and a bound on its norm in the covariance's Hilbert space.
        toxicity: Toxicity's.
        covariance: `RBF` or `Matern`: how alike two patients are.
        confidence: The estimation risk and the ridge.

    Example:
        >>> signal = hd.Signal(noise=hd.SubGaussian(0.1), norm_bound=1)
        >>> hd.Smooth(dim=2, efficacy=signal, toxicity=signal, covariance=hd.Matern([1, 10])).dim
        2
    """

    is_random: ClassVar[bool] = False

    dim: int = attrs.field(metadata=parsed(up_to(MOST_COVARIATES)))
    efficacy: Signal
    toxicity: Signal
    covariance: Covariance
    confidence: Tight = attrs.field(factory=Tight)

    def __attrs_post_init__(self) -> None:
        scales = self.covariance.length_scale
        if isinstance(scales, tuple) and len(scales) != self.dim:
            raise ConfigError(f"there are {len(scales)} length scales but dim is {self.dim}; give one, or one each")
        if self.efficacy.prior is not None or self.toxicity.prior is not None:
            raise ConfigError("Smooth has no parameters for a prior to guess; remove the prior, or use Linear")
        if self.ridge < SMALLEST_RIDGE:
            raise ConfigError(f"Smooth needs a ridge of at least {SMALLEST_RIDGE:g} to stay accurate; raise it")

    @property
    def ridge(self) -> float:
        """The ridge in use: the one given, or else noise² / norm_bound², from toxicity."""
        return self.confidence.ridge or max((self.toxicity.noise.scale / self.toxicity.norm_bound) ** 2, SMALLEST_RIDGE)

    def guarantee(self, threshold: float, delta: float) -> EachRisk:
        """What it promises for a config's `threshold` and `delta`."""
        return each_risk(self.efficacy, self.toxicity, self.confidence, threshold, delta)

    def plausible(self, rng: np.random.Generator, contexts: Floats) -> tuple[Truth, Truth]:
        """A mean efficacy and a mean toxicity that meet the assumptions near `contexts`, drawn with `rng`."""

        def covariances(rows: Floats, centres: Floats) -> Floats:
            gaps = (rows[:, None] - centres) / self.covariance.length_scale
            elementwise = np.vectorize(kernel.covariance, otypes=[float])
            return np.asarray(elementwise((gaps**2).sum(axis=2), self.covariance.smoothness))

        def draw(signal: Signal) -> Truth:
            centres, weights = rng.choice(contexts, 3), rng.standard_normal(3)
            weights *= signal.norm_bound / math.sqrt(weights @ covariances(centres, centres) @ weights + 1e-12)
            return lambda rows: covariances(rows, centres) @ weights

        return draw(self.efficacy), draw(self.toxicity)


@attrs.frozen(kw_only=True)
class Prediction:
    """An estimate at one context.

    Attributes:
        efficacy: At the full dose.
        toxicity: At the full dose.
        uncertainty: From 1, far from any data, down to 0. Both bounds' widths are proportional to it.
    """

    efficacy: float
    toxicity: float
    uncertainty: float


@attrs.frozen(kw_only=True, eq=False)
class SmoothFit:
    """What a smooth model has learnt: the dosed patients.

    Attributes:
        contexts: A row for each.
        efficacy: Their efficacy, scaled to the full dose.
        toxicity: Their toxicity, likewise.
        weights: How much each counts. It is 1 unless there is assay noise.
    """

    contexts: Floats
    efficacy: Floats
    toxicity: Floats
    weights: Floats
    _buffer: Floats = attrs.field(repr=False)

    def predict(self, context: ArrayLike) -> Prediction:
        """The estimated efficacy and toxicity of a `context`, at the full dose."""
        x, scratch = vector(context, "context", self.contexts.shape[1]), np.zeros(rule_of(self._buffer).scratch_size)
        if status := kernel.read(block_of(self._buffer), scratch, x.copy()):
            raise refusal(status)
        found = kernel.posterior_of(scratch)
        return Prediction(efficacy=found.efficacy, toxicity=found.toxicity, uncertainty=math.sqrt(found.variance))


@attrs.frozen
class SmoothStorage(Storage):
    kernel_type = kernel.SmoothKernel

    model: Smooth

    def start(self, terms: Terms) -> Start:
        model = self.model
        block = np.zeros(kernel.row_start(model.dim, 0))
        header = kernel.header_of(block)
        header.dim, header.smoothness, header.ridge = model.dim, model.covariance.smoothness, model.ridge
        header.efficacy_norm, header.toxicity_norm = model.efficacy.norm_bound, model.toxicity.norm_bound
        block[kernel.HEADER_SIZE :] = np.reciprocal(model.covariance.length_scale)
        return Start(block, kernel.POSTERIOR_SIZE + model.dim)

    def learnt(self, buffer: Floats) -> Learnt:
        """The dosed patients themselves: the factor is far larger, and follows from them."""
        dim = self.model.dim
        starts = np.array([kernel.row_start(dim, index) for index in range(_count(buffer))], np.int64)
        rows = block_of(buffer)[starts[:, None] + np.arange(dim + len(_OUTCOMES))]
        return {"contexts": rows[:, :dim]} | dict(zip(_OUTCOMES, rows[:, dim:].T, strict=True))

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        size = learnt["efficacy"].size if "efficacy" in learnt else 0
        learnt = {"weights": np.ones(size), **learnt}  # format 1 had none
        outcomes = np.column_stack([field(learnt, name, (size,)) for name in _OUTCOMES])
        buffer = self.reserve(fresh, size)
        block, scratch = block_of(buffer), np.zeros(rule_of(buffer).scratch_size)
        for x, outcome in zip(field(learnt, "contexts", (size, self.model.dim)), outcomes.tolist(), strict=True):
            in_range = max(map(abs, outcome)) <= LARGEST_OUTCOME and 0 <= outcome[2] <= 1
            if kernel.read(block, scratch, x.copy()) or not in_range:
                raise FileError("a saved patient's context or outcome is out of range; use an intact copy")
            kernel.append(block, scratch, *outcome)
        return buffer

    def fit(self, buffer: Floats) -> SmoothFit:
        return SmoothFit(**self.learnt(buffer), buffer=buffer)

    def prepare(self, buffer: Floats, contexts: Floats, room: int) -> tuple[Floats, Floats]:
        header = kernel.header_of(block_of(buffer))
        wanted = header.count + room
        return buffer if wanted <= header.capacity else self.reserve(buffer, _roomy(wanted)), contexts

    def reserve(self, buffer: Floats, size: int | tuple[int, int] | None) -> Floats:
        if size is None:
            raise ConfigError("Smooth needs room to grow; pass thaw a size, the most dosed patients that it will hold")
        dim, capacity = self.model.dim, count(size, "Smooth's number of dosed patients", MOST_PATIENTS, _count(buffer))
        copy = resized(buffer, kernel.row_start(dim, capacity), kernel.POSTERIOR_SIZE + dim + capacity)
        kernel.header_of(block_of(copy)).capacity = capacity
        return copy

    def trim(self, buffer: Floats) -> Floats:
        header = kernel.header_of(block_of(buffer))
        return buffer if header.capacity <= _roomy(header.count + 1) else self.reserve(buffer, header.count)


def _count(buffer: Floats) -> int:
    return kernel.header_of(block_of(buffer)).count


def _roomy(size: int) -> int:
    """A little more, so that a trial's rows seldom have to move."""
    return max(min(size + size // 64 + 32, MOST_PATIENTS), size)
