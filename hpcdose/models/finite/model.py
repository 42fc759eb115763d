"""Efficacy and toxicity that are each one of a known, finite list of functions (Algorithm 2)."""

from collections.abc import Callable
from typing import ClassVar

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ...errors import ConfigError, ContextError, LimitError, refusal
from ...kernels.backend.compile import Floats, Ints, read_only
from ...kernels.codes import Status
from ...kernels.rule import LARGEST_COVARIATE
from ...kernels.step import KernelType, block_of, resized
from ...settings.assumptions import Confidence, Tight
from ...settings.checks import checked, count, floats, function, parsed, positive
from ...settings.noise import Noise
from ..guarantees import EachRisk
from ..interface import Learnt, Start, Terms, Truth, each_risk, field, fields_of, restore_fields, vector
from . import kernel as finite

MOST_CANDIDATES = 1_000_000
MOST_PAIRED_CANDIDATES = 4000  # where every pair of candidates has a distance
_SIGNALS = ("efficacy", "toxicity")


@attrs.frozen(field_transformer=checked)
class Candidates:
    """The functions that one signal may be. `evaluate(context)` returns every candidate's value, in one order."""

    evaluate: Callable[[Floats], ArrayLike] = attrs.field(metadata=parsed(function))
    noise: Noise = attrs.field(kw_only=True)

    def values(self, contexts: ArrayLike) -> Floats:
        """A row of checked values for each context."""
        rows = floats(contexts, "contexts", ContextError)
        if rows.ndim != 2 or len(rows) == 0:
            raise ContextError("contexts must have one row for each patient, and at least one row")
        values = np.array(self._answers(_checked(rows)))
        if not np.abs(values).max() <= LARGEST_COVARIATE:
            raise refusal(Status.CANDIDATE_VALUE)
        return values

    def _answers(self, rows: Floats) -> list[Floats]:
        # Each answer is copied at once, since `evaluate` may reuse its array.
        answers = [floats(self.evaluate(row), "what `evaluate` returns", ContextError).copy() for row in rows]
        if answers[0].ndim != 1 or not answers[0].size or len({answer.shape for answer in answers}) > 1:
            raise refusal(Status.CANDIDATE_COUNT)
        return answers

    def eluder_lower_bound(self, contexts: ArrayLike, *, resolution: float) -> int:
        """A lower bound on the eluder dimension, from a greedy walk through the contexts.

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
    """Each signal is one of its `Candidates`. The first dosed patient fixes how many there are."""

    kernel: ClassVar[KernelType] = finite.FiniteKernel
    is_random: ClassVar[bool] = False

    efficacy: Candidates
    toxicity: Candidates
    confidence: Confidence = attrs.field(factory=Tight)

    @property
    def dim(self) -> None:
        return None

    def start(self, terms: Terms) -> Start:
        block, assumed = np.zeros(finite.HEADER_SIZE), self.guarantee(terms.threshold, terms.delta)
        header = finite.header_of(block)
        header.tight = isinstance(self.confidence, Tight)
        header.log_inverse_risk, header.margin = assumed.log_inverse_risk, assumed.margin
        header.efficacy_noise, header.toxicity_noise = assumed.efficacy_noise, assumed.toxicity_noise
        return Start(block, 0)

    def guarantee(self, threshold: float, delta: float) -> EachRisk:
        return each_risk(self.efficacy.noise, self.toxicity.noise, self.confidence, threshold, delta)

    def learnt(self, buffer: Floats) -> Learnt:
        block = block_of(buffer)
        return fields_of(finite.header_of(block), ("count", "efficacy_size", "toxicity_size")) | _arrays(block)

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        sizes = int(field(learnt, "efficacy_size")), int(field(learnt, "toxicity_size"))
        buffer = self.reserve(fresh, sizes) if any(sizes) else fresh
        restore_fields(finite.header_of(block_of(buffer)), ("count",), learnt)
        for name, array in _arrays(block_of(buffer)).items():
            array[...] = field(learnt, name, array.shape)
        return buffer

    def fit(self, buffer: Floats) -> "FiniteFit":
        efficacy, toxicity = (
            FiniteEstimate(
                survivors=np.flatnonzero(learnt.alive) if len(learnt.alive) else None,
                best=int(learnt.excess.argmin()) if len(learnt.alive) else None,
                candidates=candidates,
                size=len(learnt.alive),
            )
            for learnt, candidates in zip(finite.unpack(block_of(buffer)), (self.efficacy, self.toxicity), strict=True)
        )
        return FiniteFit(efficacy=efficacy, toxicity=toxicity)

    def plausible(self, rng: np.random.Generator, contexts: Floats) -> tuple[Truth, Truth]:
        def draw(candidates: Candidates) -> Truth:
            index = rng.integers(candidates.values(contexts[:1]).shape[1])
            return lambda rows: np.array([candidates.values(row[None])[0, index] for row in rows])

        return draw(self.efficacy), draw(self.toxicity)

    def prepare(self, buffer: Floats, contexts: Floats, room: int) -> tuple[Floats, Floats]:
        rows = _checked(contexts)  # the kernel checks the values
        efficacy = self.efficacy._answers(rows)
        toxicity = efficacy if self.toxicity.evaluate is self.efficacy.evaluate else self.toxicity._answers(rows)
        x = np.concatenate([answer for pair in zip(efficacy, toxicity, strict=True) for answer in pair])
        return self.reserve(buffer, (len(efficacy[0]), len(toxicity[0]))), x.reshape(len(rows), -1)

    def reserve(self, buffer: Floats, size: int | tuple[int, int] | None) -> Floats:
        header = finite.header_of(block_of(buffer))
        held = header.efficacy_size, header.toxicity_size
        wanted = size if isinstance(size, tuple) and len(size) == 2 else (size, size)
        if held[0] > 0:
            if size is not None and wanted != held:
                raise refusal(Status.CANDIDATE_COUNT, f"got {wanted} values after {(int(held[0]), int(held[1]))}")
            return buffer
        if size is None:
            raise ConfigError("a fresh Finite state does not know its number of candidates; pass it to thaw as size")
        sizes = [count(each, "the number of candidates", MOST_CANDIDATES) for each in wanted]
        if not header.tight and max(sizes) > MOST_PAIRED_CANDIDATES:
            raise LimitError(f"Paper confidence takes {MOST_PAIRED_CANDIDATES:,} candidates at most; use Tight")
        return _sized(buffer, *sizes)

    def trim(self, buffer: Floats) -> Floats:
        return buffer if finite.header_of(block_of(buffer)).count else _sized(buffer, 0, 0)


def _checked(contexts: Floats) -> Floats:
    """Contexts that are safe to hand to the user's function."""
    if not np.abs(contexts).max(initial=0.0) <= LARGEST_COVARIATE:
        raise refusal(Status.CONTEXT_VALUE)
    return read_only(contexts)


def _sized(fresh: Floats, efficacy_size: int, toxicity_size: int) -> Floats:
    tight = finite.header_of(block_of(fresh)).tight
    size = finite.HEADER_SIZE + finite.class_size(efficacy_size, tight) + finite.class_size(toxicity_size, tight)
    buffer = resized(fresh, size, 0)
    header = finite.header_of(block_of(buffer))
    header.efficacy_size, header.toxicity_size = efficacy_size, toxicity_size
    for candidates in finite.unpack(block_of(buffer)):
        candidates.alive[:] = 1.0
    return buffer


def _arrays(block: Floats) -> dict[str, Floats]:
    return {
        f"{signal}_{name}": getattr(candidates, name)
        for signal, candidates in zip(_SIGNALS, finite.unpack(block), strict=True)
        for name in ("excess", "alive", "distance")
    }


@attrs.frozen(kw_only=True, eq=False)
class FiniteEstimate:
    """Which of one signal's candidates remain, by index. Both are None before any data, when all remain."""

    survivors: Ints | None
    best: int | None
    _candidates: Candidates = attrs.field(repr=False)
    _size: int = attrs.field(repr=False)

    def contains(self, index: int) -> bool:
        """Whether a candidate is in the confidence set."""
        return self.survivors is None or index in self.survivors

    def width(self, context: ArrayLike) -> float:
        """How far apart the survivors' values are at a context."""
        values = self._candidates.values(vector(context, "context", None)[None])[0]
        if self._size not in (0, len(values)):
            raise refusal(Status.CANDIDATE_COUNT)
        return float(np.ptp(values if self.survivors is None else values[self.survivors]))


@attrs.frozen(kw_only=True, eq=False)
class FiniteFit:
    """What a finite model has learnt."""

    efficacy: FiniteEstimate
    toxicity: FiniteEstimate
