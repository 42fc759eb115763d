"""What `Linear`, `Finite` and `Smooth` assume of a signal and its noise, and how they turn data into confidence.

Each kind of noise gives a sub-Gaussian `scale` and a safety `margin`.
"""

import math
from collections.abc import Callable
lazy from statistics import NormalDist

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, read_only
from ..errors import ConfigError, ContextError, refusal
from ..kernels.messages import Status
from ..kernels.rule import LARGEST_COVARIATE
from . import checks
from .checks import LARGEST, SMALLEST, checked, count, floats, number, parsed, positive, probability

MOST_PAIRED_CANDIDATES = 4000  # where every pair of candidates has a distance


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


@attrs.frozen(field_transformer=checked)
class Candidates:
    """The functions that one signal may be.

    Args:
        evaluate: Takes a context, and returns every candidate's value at the full dose, always in one order.
        noise: How much patients with the same context differ.
        assay_noise: The sub-Gaussian constant of the reading's own error, which does not shrink with the dose.
            It must be independent of `noise`.
        vectorised: Whether `evaluate` takes a matrix of contexts, and returns a row for each. Batches are then faster.
    """

    evaluate: Callable[[Floats], ArrayLike] = attrs.field(metadata=parsed(checks.function))
    noise: Noise = attrs.field(kw_only=True)
    assay_noise: float = attrs.field(kw_only=True, default=0.0, metadata=parsed(checks.not_negative))
    vectorised: bool = attrs.field(kw_only=True, default=False)

    def values(self, contexts: ArrayLike) -> Floats:
        """A row of checked values for each of the `contexts`."""
        rows = floats(contexts, "contexts", ContextError)
        if rows.ndim != 2 or len(rows) == 0:
            raise ContextError("contexts must have one row for each patient, and at least one row")
        values = np.array(answers(self, rows))
        if not np.abs(values).max() <= LARGEST_COVARIATE:
            raise refusal(Status.CANDIDATE_VALUE)
        return values

    def eluder_lower_bound(self, contexts: ArrayLike, *, resolution: float) -> int:
        """A lower bound on the eluder dimension, from a greedy walk through the `contexts`.

        A context counts if two candidates differ at it by more than `resolution`, though they are
        within `resolution` of each other, in Euclidean distance, over the contexts counted before.
        """
        limit = positive(resolution, "resolution") ** 2
        values = self.values(contexts)
        left, right = np.triu_indices(count(values.shape[1], "the number of candidates", MOST_PAIRED_CANDIDATES), 1)
        distance, length = np.zeros(len(left)), 0
        for row in values:
            gaps = (row[left] - row[right]) ** 2
            if (gaps > limit).any():
                close = distance + gaps <= limit
                left, right, distance, length = left[close], right[close], (distance + gaps)[close], length + 1
        return length


def answers(candidates: Candidates, contexts: Floats) -> Floats:
    """A row of values for each context. It may be the function's own array, and its values are not yet checked."""
    if not np.abs(contexts).max(initial=0.0) <= LARGEST_COVARIATE:
        raise refusal(Status.CONTEXT_VALUE)

    rows, name = read_only(contexts), "what `evaluate` returns"
    values = floats(candidates.evaluate(rows if candidates.vectorised else rows[0]), name, ContextError)
    values = values if candidates.vectorised else values[None]
    if values.ndim != 2 or not values.size or (candidates.vectorised and len(values) != len(rows)):
        raise refusal(Status.CANDIDATE_COUNT)
    if len(values) < len(rows):
        values = np.repeat(values, len(rows), axis=0)
        for at in range(1, len(rows)):
            if (answer := floats(candidates.evaluate(rows[at]), name, ContextError)).shape != values.shape[1:]:
                raise refusal(Status.CANDIDATE_COUNT)
            values[at] = answer
    return values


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
