"""Efficacy and toxicity that are each one of a known, finite list of functions (Algorithm 2)."""

from collections.abc import Callable
from typing import ClassVar

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Floats, read_only
from ...errors import ContextError, refusal
from ...kernels.codes import Status
from ...kernels.rule import LARGEST_COVARIATE
from ...settings.assumptions import Confidence, Tight
from ...settings.checks import checked, count, floats, function, not_negative, parsed, positive
from ...settings.noise import Noise
from ..guarantees import EachRisk, each_risk
from ..interface import Truth

MOST_CANDIDATES = 1_000_000
MOST_PAIRED_CANDIDATES = 4000  # where every pair of candidates has a distance


@attrs.frozen(field_transformer=checked)
class Candidates:
    """The functions that one signal may be.

    Args:
        evaluate: Takes a context, and returns every candidate's value at the full dose, always in one order.
        noise: How much patients with the same context differ.
        assay_noise: The sub-Gaussian constant of the reading's own error, which does not shrink with the dose.
        vectorised: Whether `evaluate` takes a matrix of contexts, and returns a row for each. Batches are then faster.
    """

    evaluate: Callable[[Floats], ArrayLike] = attrs.field(metadata=parsed(function))
    noise: Noise = attrs.field(kw_only=True)
    assay_noise: float = attrs.field(kw_only=True, default=0.0, metadata=parsed(not_negative))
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


@attrs.frozen(kw_only=True, field_transformer=checked)
class Finite:
    """Each signal is one of a known list of functions. While that is true, it bounds each patient's risk.

    Args:
        efficacy: What efficacy may be. The first dosed patient fixes how many candidates there are.
        toxicity: What toxicity may be.
        confidence: `Tight`, or `Paper` to reproduce the paper.

    Example:
        >>> lines = hd.Candidates(lambda x: np.array([0.5, 1, 2]) * x[0], noise=hd.SubGaussian(0.1))
        >>> config = hd.Config(model=hd.Finite(efficacy=lines, toxicity=lines), threshold=0.5, delta=0.05)
        >>> hd.update(hd.init(config), [1], dose=0.2, efficacy=0.2, toxicity=0.2).fit.toxicity.best
        1
    """

    is_random: ClassVar[bool] = False

    efficacy: Candidates
    toxicity: Candidates
    confidence: Confidence = attrs.field(factory=Tight)

    @property
    def dim(self) -> None:
        """It takes whatever contexts its candidates do."""
        return None

    def guarantee(self, threshold: float, delta: float) -> EachRisk:
        """What it promises for a config's `threshold` and `delta`."""
        return each_risk(self.efficacy, self.toxicity, self.confidence, threshold, delta)

    def plausible(self, rng: np.random.Generator, contexts: Floats) -> tuple[Truth, Truth]:
        """A mean efficacy and a mean toxicity that meet the assumptions near `contexts`, drawn with `rng`."""

        def draw(candidates: Candidates) -> Truth:
            index = rng.integers(candidates.values(contexts[:1]).shape[1])
            return lambda rows: np.array([candidates.values(row[None])[0, index] for row in rows])

        return draw(self.efficacy), draw(self.toxicity)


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
