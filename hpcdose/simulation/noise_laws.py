"""The noise that a scenario really draws. Each law is a function of a standard normal, so two can be correlated."""

import math
from typing import TypeAlias, assert_never

import attrs
import numpy as np

from ..arrays import Floats
from ..settings.checks import between, checked, parsed, positive
from ..settings.noise import Gaussian, normal_quantile


@attrs.frozen(field_transformer=checked)
class Uniform:
    """Noise that is uniform between −half_width and half_width.

    Args:
        half_width: The largest that it can be.
    """

    half_width: float = attrs.field(metadata=parsed(positive))

    @property
    def scale(self) -> float:
        """Its exact sub-Gaussian constant."""
        return self.half_width / math.sqrt(3)

    def margin(self, delta: float) -> float:
        """What it exceeds with probability at most `delta`."""
        return self.half_width * (1 - 2 * delta)


@attrs.frozen(field_transformer=checked)
class TwoPoint:
    """Noise that jumps by `size` with a small `probability`, and has mean zero.

    With a probability just above delta, it nearly attains the sub-Gaussian tail: the hardest test of a margin.

    Args:
        probability: The chance of the jump, under a half.
        size: The distance between its two values.
    """

    probability: float = attrs.field(metadata=parsed(between(1e-12, 0.499)))
    size: float = attrs.field(kw_only=True, default=1.0, metadata=parsed(positive))

    @property
    def scale(self) -> float:
        """Its exact sub-Gaussian constant."""
        p = self.probability
        return self.size * math.sqrt((1 - 2 * p) / (2 * math.log((1 - p) / p)))

    def margin(self, delta: float) -> float:
        """What it exceeds with probability at most `delta`."""
        return self.size * ((self.probability > delta) - self.probability)


NoiseLaw: TypeAlias = Gaussian | Uniform | TwoPoint


def noise_from(law: NoiseLaw, normals: Floats) -> Floats:
    match law:
        case Gaussian():
            return law.scale * normals
        case Uniform():
            from scipy.special import erf  # slow to import

            return np.asarray(law.half_width * erf(normals / math.sqrt(2)))
        case TwoPoint():
            return law.size * ((normals > normal_quantile(law.probability)) - law.probability)
        case _:
            assert_never(law)
