"""What `Finite` has learnt, for a person to read."""

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Ints
from ...errors import refusal
from ...kernels.codes import Status
from ..interface import vector
from .model import Candidates


@attrs.frozen(kw_only=True, eq=False)
class FiniteEstimate:
    """Which of one signal's candidates remain. Both fields are None before any data, when all do.

    Attributes:
        survivors: The indices of those in the confidence set.
        best: The index of the one that fits best.
    """

    survivors: Ints | None
    best: int | None
    _candidates: Candidates = attrs.field(repr=False)
    _size: int = attrs.field(repr=False)

    def contains(self, index: int) -> bool:
        """Whether the candidate at `index` is in the confidence set."""
        return self.survivors is None or index in self.survivors

    def width(self, context: ArrayLike) -> float:
        """How far apart the survivors' values are at a `context`."""
        values = self._candidates.values(vector(context, "context", None)[None])[0]
        if self._size not in (0, len(values)):
            raise refusal(Status.CANDIDATE_COUNT)
        return float(np.ptp(values if self.survivors is None else values[self.survivors]))


@attrs.frozen(kw_only=True, eq=False)
class FiniteFit:
    """What a finite model has learnt.

    Attributes:
        efficacy: Its `survivors`, the `best` of them, their `width` at a context, and what the set `contains`.
        toxicity: The same for toxicity.
    """

    efficacy: FiniteEstimate
    toxicity: FiniteEstimate
