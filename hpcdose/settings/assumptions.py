"""What the models assume of a signal, and how they turn data into confidence."""

import math
from typing import TypeAlias

import attrs
import numpy as np

from ..arrays import Floats
from .checks import Numbers, checked, each, not_negative, number, parsed, positive, probability
from .noise import Noise


@attrs.frozen(kw_only=True, field_transformer=checked)
class Signal:
    """What is assumed of efficacy, or of toxicity, at the full dose.

    Args:
        noise: How much patients with the same context differ. It shrinks with the dose, as the signal does.
        norm_bound: A bound on the norm of the signal's parameters, or on their distance from the `prior`.
        prior: A guess of the parameters, such as a published estimate. For `Linear` only.
        assay_noise: The sub-Gaussian constant of the reading's own error, which does not shrink with the dose.

    Example:
        >>> hd.Signal(noise=hd.SubGaussian(0.1), norm_bound=1, assay_noise=0.02).assay_noise
        0.02
    """

    noise: Noise
    norm_bound: float = attrs.field(metadata=parsed(positive))
    prior: Numbers | None = attrs.field(default=None, metadata=parsed(each(number)))
    assay_noise: float = attrs.field(default=0.0, metadata=parsed(not_negative))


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


Confidence: TypeAlias = Tight | Paper


def prior_of(signal: Signal) -> Floats:
    """The centre of its norm bound's ball, in a shape that broadcasts."""
    return np.array(0.0 if signal.prior is None else signal.prior, dtype=np.float64)


def log_inverse_risk(confidence: Confidence, delta: float) -> float:
    """ln(1/δ′), which stays finite for any δ."""
    if confidence.estimation_risk is None:
        return math.log(10.0) - math.log(delta)
    return -math.log(confidence.estimation_risk)
