"""The standard normal distribution, for kernels."""

import math

from .backend import simd
from .backend.inlining import inline


@simd.compiles_to(simd.erfc, simd.NUMBER)
def _erfc(x: float) -> float:
    return math.erfc(x)


@inline
def normal_cdf(z: float) -> float:
    return 0.5 * _erfc(-z * math.sqrt(0.5))


@inline
def upper_quantile(risk: float) -> float:
    """A z ≥ 0 that is passed with at most this chance, within 0.001 of the least (Abramowitz and Stegun, 26.2.23)."""
    t = math.sqrt(-2.0 * math.log(min(max(risk, 1e-300), 0.5)))
    correction = (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
    return t - correction + 4.5e-4
