"""Efficacy and toxicity that are unknown smooth functions of the context."""

import math
import numbers
from collections.abc import Sequence
from typing import ClassVar, TypeAlias

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ...errors import ConfigError, FileError, refusal
from ...kernels.backend.compile import Floats, read_only
from ...kernels.entries import entries_for
from ...kernels.rule import RULE_SIZE, rule_of
from ...kernels.step import KernelType, block_of, resized
from ...settings.assumptions import Signal, Tight
from ...settings.checks import checked, count, each, number, parsed, positive, up_to
from ..guarantees import EachRisk
from ..interface import Learnt, Start, Terms, Truth, each_risk, field, vector
from . import kernel as smooth

MOST_PATIENTS = 10_000
MOST_COVARIATES = 4096
SMALLEST_RIDGE = 1e-8


def _length_scale(given: object, name: str) -> float | tuple[float, ...]:
    return positive(given, name) if isinstance(given, numbers.Real) else each(positive)(given, name)


def _smoothness(given: object, name: str) -> float:
    if (smoothness := number(given, name)) not in (0.5, 1.5, 2.5):
        raise ConfigError(f"{name} must be 0.5, 1.5 or 2.5, not {smoothness:g}")
    return smoothness


@attrs.frozen(field_transformer=checked)
class RBF:
    """The squared-exponential covariance. Give one length scale, or one for each covariate."""

    length_scale: float | Sequence[float] = attrs.field(metadata=parsed(_length_scale))

    @property
    def smoothness(self) -> float:
        return math.inf


@attrs.frozen(field_transformer=checked)
class Matern:
    """The Matérn covariance, for rougher functions. Give one length scale, or one for each covariate."""

    length_scale: float | Sequence[float] = attrs.field(metadata=parsed(_length_scale))
    smoothness: float = attrs.field(kw_only=True, default=2.5, metadata=parsed(_smoothness))


Covariance: TypeAlias = RBF | Matern


@attrs.frozen(kw_only=True, field_transformer=checked)
class Smooth:
    """Each signal's norm in the covariance's Hilbert space is at most its `norm_bound`.

    A round costs O(n²) after n dosed patients, and n is at most 10,000.
    """

    kernel: ClassVar[KernelType] = smooth.SmoothKernel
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

    def start(self, terms: Terms) -> Start:
        block_size, scratch_size = smooth.sizes(self.dim, 0)
        block, assumed = np.zeros(block_size), self.guarantee(terms.threshold, terms.delta)
        header = smooth.header_of(block)
        header.dim, header.smoothness, header.ridge = self.dim, self.covariance.smoothness, self.ridge
        header.log_inverse_risk, header.margin = assumed.log_inverse_risk, assumed.margin
        header.efficacy_noise, header.efficacy_norm = assumed.efficacy_noise, self.efficacy.norm_bound
        header.toxicity_noise, header.toxicity_norm = assumed.toxicity_noise, self.toxicity.norm_bound
        block[smooth.HEADER_SIZE :][: self.dim] = np.reciprocal(self.covariance.length_scale)
        return Start(block, scratch_size)

    def guarantee(self, threshold: float, delta: float) -> EachRisk:
        return each_risk(self.efficacy.noise, self.toxicity.noise, self.confidence, threshold, delta)

    def learnt(self, buffer: Floats) -> Learnt:
        """The dosed patients themselves: the factor is far larger, and follows from them."""
        starts = np.array([smooth.row_start(self.dim, i) for i in range(_count(buffer))], dtype=np.int64)
        rows = block_of(buffer)[starts[:, None] + np.arange(self.dim + 2)]
        return {"contexts": rows[:, :-2], "efficacy": rows[:, -2], "toxicity": rows[:, -1]}

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        size = learnt["efficacy"].size if "efficacy" in learnt else 0
        columns = field(learnt, "contexts", (size, self.dim)), np.full(size, rule_of(fresh).maximum)
        outcomes = (field(learnt, "efficacy", (size,)), field(learnt, "toxicity", (size,)), np.zeros(size, bool))
        buffer = self.reserve(fresh, size)
        rule = buffer[:RULE_SIZE].copy()
        arrays = (read_only(np.ascontiguousarray(array)) for array in (*columns, *outcomes))
        if entries_for(self.kernel).update_rows(buffer, np.zeros(rule_of(buffer).scratch_size), *arrays, True)[0]:
            raise FileError("a saved patient's context or outcome is out of range; use an intact copy")
        buffer[:RULE_SIZE] = rule
        return buffer

    def fit(self, buffer: Floats) -> "SmoothFit":
        learnt = self.learnt(buffer)
        return SmoothFit(**learnt, buffer=buffer)

    def plausible(self, rng: np.random.Generator, contexts: Floats) -> tuple[Truth, Truth]:
        def covariances(rows: Floats, centres: Floats) -> Floats:
            gaps = (rows[:, None] - centres) / self.covariance.length_scale
            elementwise = np.vectorize(smooth.covariance, otypes=[float])
            return np.asarray(elementwise((gaps**2).sum(axis=2), self.covariance.smoothness))

        def draw(signal: Signal) -> Truth:
            centres, weights = rng.choice(contexts, 3), rng.standard_normal(3)
            weights *= signal.norm_bound / math.sqrt(weights @ covariances(centres, centres) @ weights + 1e-12)
            return lambda rows: covariances(rows, centres) @ weights

        return draw(self.efficacy), draw(self.toxicity)

    def prepare(self, buffer: Floats, contexts: Floats, room: int) -> tuple[Floats, Floats]:
        if room == 0:
            return buffer, contexts
        wanted = count(_count(buffer) + room, "Smooth's number of dosed patients", MOST_PATIENTS)
        return self.reserve(buffer, wanted), contexts

    def reserve(self, buffer: Floats, size: int | tuple[int, int] | None) -> Floats:
        if size is None:
            raise ConfigError("Smooth needs room to grow; pass thaw a size, the most dosed patients that it will hold")
        capacity = count(size, "Smooth's number of dosed patients", MOST_PATIENTS, _count(buffer))
        return resized(buffer, *smooth.sizes(self.dim, capacity))

    def trim(self, buffer: Floats) -> Floats:
        size = _count(buffer)
        return buffer if len(block_of(buffer)) == smooth.row_start(self.dim, size) else self.reserve(buffer, size)


def _count(buffer: Floats) -> int:
    return int(smooth.header_of(block_of(buffer)).count)


@attrs.frozen(kw_only=True, eq=False)
class SmoothFit:
    """What a smooth model has learnt: the dosed patients, with outcomes scaled to full dose."""

    contexts: Floats
    efficacy: Floats
    toxicity: Floats
    _buffer: Floats = attrs.field(repr=False)

    def predict(self, context: ArrayLike) -> "Prediction":
        """The estimated efficacy and toxicity at full dose."""
        row = read_only(vector(context, "context", self.contexts.shape[1])[None])
        scratch = np.zeros(rule_of(self._buffer).scratch_size)
        unused = np.empty(1)
        out = unused, unused, unused, unused, np.empty(1, np.int8)
        decide_rows = entries_for(Smooth.kernel).decide_rows
        status, _ = decide_rows(self._buffer, scratch, unused, row, read_only(unused), out)
        if status:
            raise refusal(status)
        found = smooth.posterior_of(scratch)
        return Prediction(
            efficacy=float(found.efficacy), toxicity=float(found.toxicity), uncertainty=math.sqrt(found.variance)
        )


@attrs.frozen(kw_only=True)
class Prediction:
    """`uncertainty` runs from 1, far from any data, down to 0. Both bounds' widths are proportional to it."""

    efficacy: float
    toxicity: float
    uncertainty: float
