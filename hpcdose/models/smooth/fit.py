"""What `Smooth` has learnt, for a person to read."""

import math

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Floats
from ...errors import refusal
from ...kernels.rule import rule_of
from ...kernels.step import block_of
from ..interface import vector
from . import kernel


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
