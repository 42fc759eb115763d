"""What `Linear` has learnt, for a person to read."""

import math

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Floats
from ...kernels.rule import rule_of
from ...kernels.step import block_of
from ...settings.assumptions import Signal, prior_of
from ..interface import vector
from . import ellipsoid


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
        header, signal = ellipsoid.header_of(block_of(self._buffer)), self._signal
        candidate = vector(parameters, "parameters", len(self.coefficients))
        from_prior = candidate - prior_of(signal)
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
        allowed = (
            np.log1p(seen / regularisers).sum(axis=1)
            + 2 * rule_of(self._buffer).log_inverse_risk
            + ellipsoid.RUNG_RISKS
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
