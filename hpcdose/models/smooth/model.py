"""Efficacy and toxicity that are unknown smooth functions of the context."""

import math
import numbers
from typing import ClassVar, TypeAlias

import attrs
import numpy as np

from ...arrays import Floats
from ...errors import ConfigError
from ...settings.assumptions import Signal, Tight
from ...settings.checks import Numbers, checked, each, number, parsed, positive, up_to
from ..guarantees import EachRisk, each_risk
from ..interface import Truth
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


Covariance: TypeAlias = RBF | Matern


@attrs.frozen(kw_only=True, field_transformer=checked)
class Smooth:
    """Each signal is a smooth function of the context. While that is true, it bounds each patient's risk.

    A round costs O(n²) after n dosed patients, and n is at most 10,000.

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
            elementwise = np.vectorize(smooth.covariance, otypes=[float])
            return np.asarray(elementwise((gaps**2).sum(axis=2), self.covariance.smoothness))

        def draw(signal: Signal) -> Truth:
            centres, weights = rng.choice(contexts, 3), rng.standard_normal(3)
            weights *= signal.norm_bound / math.sqrt(weights @ covariances(centres, centres) @ weights + 1e-12)
            return lambda rows: covariances(rows, centres) @ weights

        return draw(self.efficacy), draw(self.toxicity)
