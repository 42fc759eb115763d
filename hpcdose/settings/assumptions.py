"""What the models assume of a signal, and how they turn data into confidence."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import attrs

from .checks import checked, each, number, parsed, positive, probability
from .noise import Noise


@attrs.frozen(kw_only=True, field_transformer=checked)
class Signal:
    """Efficacy or toxicity at full dose: its noise, and a bound on the norm of its parameters.

    With a `prior` guess of the parameters, the bound is on their distance from that guess.
    """

    noise: Noise
    norm_bound: float = attrs.field(metadata=parsed(positive))
    prior: Sequence[float] | None = attrs.field(default=None, metadata=parsed(each(number)))


@attrs.frozen(kw_only=True, field_transformer=checked)
class Tight:
    """The default confidence sets: the paper's assumptions and guarantee, with narrower bounds.

    `estimation_risk` is the chance that a set ever loses the truth; by default, a tenth of delta.
    """

    estimation_risk: float | None = attrs.field(default=None, metadata=parsed(probability))
    ridge: float | None = attrs.field(default=None, metadata=parsed(positive))


@attrs.frozen(kw_only=True, field_transformer=checked)
class Paper:
    """The paper's confidence sets. The linear model needs `context_bound`, a bound on every context's norm."""

    estimation_risk: float | None = attrs.field(default=None, metadata=parsed(probability))
    context_bound: float | None = attrs.field(default=None, metadata=parsed(positive))
    ridge: float = attrs.field(default=1.0, metadata=parsed(positive))


Confidence: TypeAlias = Tight | Paper


def log_inverse_risk(confidence: Confidence, delta: float) -> float:
    """ln(1/δ′), which stays finite for any δ."""
    if confidence.estimation_risk is None:
        return math.log(10.0) - math.log(delta)
    return -math.log(confidence.estimation_risk)
