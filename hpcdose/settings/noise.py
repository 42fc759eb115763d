"""What the user knows of the noise. Each kind gives a sub-Gaussian `scale` and a safety `margin`."""

import math
from collections.abc import Callable
from typing import TypeAlias

import attrs

from ..errors import ConfigError
from .checks import LARGEST, SMALLEST, between, checked, function, number, parsed, positive


def tail_bound(scale: float, delta: float) -> float:
    """What sub-Gaussian noise exceeds with probability at most delta."""
    return scale * math.sqrt(-2.0 * math.log(delta))


def normal_quantile(delta: float) -> float:
    """What a standard normal exceeds with probability delta."""
    from statistics import NormalDist  # slow to import, and seldom needed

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

    low: float = attrs.field(metadata=parsed(between(-LARGEST, -SMALLEST)))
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
    quantile: Callable[[float], float] = attrs.field(kw_only=True, metadata=parsed(function))

    def margin(self, delta: float) -> float:
        """What the noise exceeds with probability at most `delta`."""
        ceiling = tail_bound(self.scale, delta)
        if delta < 1e-9:  # 1 − δ would lose too many of δ's digits
            return ceiling
        name = f"KnownNoise.quantile({1 - delta:g})"
        quantile = self.quantile(1.0 - delta)
        margin = number(quantile.item() if hasattr(quantile, "item") else quantile, name)
        floor = -self.scale * math.sqrt(-2.0 * math.log1p(-delta))
        if not floor <= margin <= ceiling:
            raise ConfigError(
                f"{name} is {margin:g}, but with mean zero and scale {self.scale:g} it must be from {floor:g} to "
                f"{ceiling:g}; centre the distribution or raise the scale"
            )
        return margin


Noise: TypeAlias = SubGaussian | Gaussian | Bounded | KnownNoise
