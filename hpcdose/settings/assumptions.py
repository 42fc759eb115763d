"""What `Linear`, `Finite` and `Smooth` assume of a signal and its noise, and how they turn data into confidence.

Each kind of noise gives a sub-Gaussian `scale` and a safety `margin`.
"""

import math
from collections.abc import Callable
lazy from statistics import NormalDist

import attrs

from ..errors import ConfigError
from . import checks
from .checks import LARGEST, SMALLEST, checked, number, parsed, positive, probability


def tail_bound(scale: float, delta: float) -> float:
    """What sub-Gaussian noise exceeds with probability at most delta."""
    return scale * math.sqrt(-2.0 * math.log(delta))


def normal_quantile(delta: float) -> float:
    """What a standard normal exceeds with probability delta."""
    return -NormalDist().inv_cdf(delta)


@attrs.frozen(field_transformer=checked)
class SubGaussian:
    """Any noise with E exp(tξ) ≤ exp(t²·scale²/2).

    Args:
        scale: The sub-Gaussian constant. For skewed noise, it exceeds the standard deviation.
    """

    scale: float = attrs.field(metadata=parsed(positive))

    def margin(self, delta: float) -> float:
        """What the noise exceeds with probability at most `delta`."""
        return tail_bound(self.scale, delta)


@attrs.frozen(field_transformer=checked)
class Gaussian:
    """Normal noise. The margin is its exact quantile.

    Args:
        scale: The standard deviation.
    """

    scale: float = attrs.field(metadata=parsed(positive))

    def margin(self, delta: float) -> float:
        """What the noise exceeds with probability at most `delta`."""
        return self.scale * normal_quantile(delta)


@attrs.frozen(field_transformer=checked)
class Bounded:
    """Any noise with mean zero that lies between `low` and `high`.

    Args:
        low: The least that it can be, which is below zero.
        high: The most that it can be.
    """

    low: float = attrs.field(metadata=parsed(checks.between(-LARGEST, -SMALLEST)))
    high: float = attrs.field(metadata=parsed(positive))

    @property
    def scale(self) -> float:
        """Its sub-Gaussian constant."""
        return (self.high - self.low) / 2

    def margin(self, delta: float) -> float:
        """What the noise exceeds with probability at most `delta`."""
        return min(self.high, tail_bound(self.scale, delta))


@attrs.frozen(field_transformer=checked)
class KnownNoise:
    """Your own noise, with mean zero.

    Args:
        scale: Its sub-Gaussian constant.
        quantile: Its quantile function, such as a SciPy distribution's `ppf`.
    """

    scale: float = attrs.field(metadata=parsed(positive))
    quantile: Callable[[float], float] = attrs.field(kw_only=True, metadata=parsed(checks.function))

    def margin(self, delta: float) -> float:
        """What the noise exceeds with probability at most `delta`."""
        ceiling = tail_bound(self.scale, delta)
        if delta < 1e-9:  # 1 − δ would lose too many of δ's digits
            return ceiling
        name, quantile = f"KnownNoise.quantile({1 - delta:g})", self.quantile(1.0 - delta)
        margin = number(quantile.item() if hasattr(quantile, "item") else quantile, name)
        floor = -self.scale * math.sqrt(-2.0 * math.log1p(-delta))
        if not floor <= margin <= ceiling:
            raise ConfigError(
                f"{name} is {margin:g}, but with mean zero and scale {self.scale:g} it must be from {floor:g} to "
                f"{ceiling:g}; centre the distribution or raise the scale"
            )
        return margin


Noise = SubGaussian | Gaussian | Bounded | KnownNoise


@attrs.frozen(kw_only=True, field_transformer=checked)
class Signal:
    """What is assumed of efficacy, or of toxicity, at the full dose.

    Args:
        noise: How much patients with the same context differ. It shrinks with the dose, as the signal does.
        norm_bound: A bound on the norm of the signal's parameters, or on their distance from the `prior`.
        prior: A guess of the parameters, such as a published estimate. For `Linear` only.
        assay_noise: The sub-Gaussian constant of the reading's own error, which does not shrink with the dose.
            It must be independent of `noise`.

    Example:
        >>> hd.Signal(noise=hd.SubGaussian(0.1), norm_bound=1, assay_noise=0.02).assay_noise
        0.02
    """

    noise: Noise
    norm_bound: float = attrs.field(metadata=parsed(positive))
    prior: checks.Numbers | None = attrs.field(default=None, metadata=parsed(checks.each(number)))
    assay_noise: float = attrs.field(default=0.0, metadata=parsed(checks.not_negative))


@attrs.frozen(kw_only=True, field_transformer=checked)
class Tight:
    """The default confidence sets: the paper's assumptions and guarantee, with narrower bounds.

    Args:
        estimation_risk: The chance that a set ever loses the truth. By default, a tenth of delta.
        ridge: The regression's penalty. By default it follows from the noise and the norm bound.
    """

    estimation_risk: float | None = attrs.field(default=None, metadata=parsed(probability))
    ridge: float | None = attrs.field(default=None, metadata=parsed(positive))


@attrs.frozen(kw_only=True, field_transformer=checked)
class Paper:
    """The paper's confidence sets.

    Args:
        estimation_risk: The chance that a set ever loses the truth. By default, a tenth of delta.
        context_bound: A bound on every context's norm. `Linear` needs it.
        ridge: The regression's penalty, for `Linear`.
    """

    estimation_risk: float | None = attrs.field(default=None, metadata=parsed(probability))
    context_bound: float | None = attrs.field(default=None, metadata=parsed(positive))
    ridge: float = attrs.field(default=1.0, metadata=parsed(positive))


Confidence = Tight | Paper
