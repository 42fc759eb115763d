"""`Finite`: efficacy and toxicity are each one of a known list of functions (the paper's Algorithm 2).

This file has the model, what it has learnt, and its storage. `finite_kernel` has the arithmetic of a round.
"""

from collections.abc import Callable
from typing import ClassVar

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, read_only
from ..errors import ConfigError, ContextError, LimitError, refusal
from ..kernels.backend.records import laid_out
from ..kernels.messages import Status
from ..kernels.rule import LARGEST_COVARIATE
from ..kernels.step import block_of, block_start
from ..settings.assumptions import Confidence, Noise, Tight
from ..settings.checks import checked, count, floats, function, not_negative, parsed, positive
from . import finite_kernel as kernel
from .guarantees import EachRisk, each_risk
from .interface import Fields, Learnt, Start, Storage, Terms, Truth, field, vector

MOST_CANDIDATES = 1_000_000
MOST_PAIRED_CANDIDATES = 4000  # where every pair of candidates has a distance
# No file can hold the candidates, so a state keeps a few contexts and each candidate's weighted sum over them.
# No two sets of these weights have the same sum, so even candidates whose values are 0 or 1 are told apart.
_CHECK_WEIGHTS = np.sqrt([2.0, 3.0, 5.0, 7.0, 11.0, 13.0, 17.0, 19.0])
_SIGNALS = "efficacy", "toxicity"
_SAME_CANDIDATES = "pass the same functions in the same order, or learn the outcomes again from `init`"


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
    """Each signal is one of a known list of functions. If so, and no dose carries over, it bounds each patient's risk.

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
    dim: ClassVar[None] = None  # it takes whatever contexts its candidates do

    efficacy: Candidates
    toxicity: Candidates
    confidence: Confidence = attrs.field(factory=Tight)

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


@attrs.frozen
class FiniteStorage(Storage):
    kernel_type = kernel.FiniteKernel

    model: Finite
    baseline_entry: int | None = None  # in the context

    def start(self, terms: Terms) -> Start:
        return Start(self._block(0, 0), 0)

    def learnt(self, buffer: Floats) -> Learnt:
        learnt, contexts = _fields(buffer).read(), _check_contexts(buffer)
        learnt |= {f"{name}_size": np.array(float(len(learnt[f"{name}_alive"]))) for name in _SIGNALS}
        if len(contexts):
            sums = _CHECK_WEIGHTS[: len(contexts)] @ self._values(contexts)[0]
            learnt |= {"check_contexts": contexts, "check_sums": sums}
        return learnt

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        sizes = int(field(learnt, "efficacy_size")), int(field(learnt, "toxicity_size"))
        buffer = self.reserve(fresh, sizes) if any(sizes) else fresh
        _fields(buffer).write(learnt)
        if "check_contexts" not in learnt:  # an older file, or learnt through `jit` alone
            return buffer
        contexts = np.atleast_2d(field(learnt, "check_contexts", learnt["check_contexts"].shape))
        try:
            buffer, values = self.prepare(buffer, contexts, len(contexts))
        except ContextError as error:
            raise ConfigError(f"the candidates are not those that were saved ({error}); {_SAME_CANDIDATES}") from None
        values, noise = values[:, : sum(sizes)], min(self.model.efficacy.noise.scale, self.model.toxicity.noise.scale)
        changes = _CHECK_WEIGHTS[: len(values)] @ values - field(learnt, "check_sums", (sum(sizes),))
        # Another machine may round otherwise, even in single precision.
        if not (same := np.abs(changes) <= 1e-5 * (np.abs(values).sum(axis=0) + noise)).all():
            at = same.argmin()
            which = f"efficacy's candidate {at}" if at < sizes[0] else f"toxicity's candidate {at - sizes[0]}"
            raise ConfigError(f"{which} is not the function that it was when saved; {_SAME_CANDIDATES}")
        return buffer

    def fit(self, buffer: Floats) -> FiniteFit:
        def estimate(learnt: kernel.Class, candidates: Candidates) -> FiniteEstimate:
            survivors = np.flatnonzero(learnt.alive) if learnt.size else None
            best = int(learnt.excess.argmin()) if learnt.size else None
            return FiniteEstimate(survivors=survivors, best=best, candidates=candidates, size=learnt.size)

        both, model = kernel.classes_of(block_of(buffer)), self.model
        efficacy, toxicity = estimate(both.efficacy, model.efficacy), estimate(both.toxicity, model.toxicity)
        return FiniteFit(efficacy=efficacy, toxicity=toxicity)

    def prepare(self, buffer: Floats, contexts: Floats, room: int) -> tuple[Floats, Floats]:
        values, sizes = self._values(contexts)
        buffer = _with_checks(self.reserve(buffer, sizes), contexts, values) if room else self.reserve(buffer, sizes)
        return buffer, values if self.baseline_entry is None else np.c_[values, contexts[:, self.baseline_entry]]

    def reserve(self, buffer: Floats, size: int | tuple[int, int] | None) -> Floats:
        both = kernel.classes_of(block_of(buffer))
        wanted = size if isinstance(size, tuple) and len(size) == 2 else (size, size)
        if (held := (both.efficacy.size, both.toxicity.size)) != (0, 0):
            if size is not None and wanted != held:
                raise refusal(Status.CANDIDATE_COUNT, f"got {wanted} values after {held}")
            return buffer
        if size is None:
            raise ConfigError("a fresh Finite state does not know its number of candidates; pass it to thaw as size")
        sizes = [count(each, "the number of candidates", MOST_CANDIDATES) for each in wanted]
        if not both.tight and max(sizes) > MOST_PAIRED_CANDIDATES:
            raise LimitError(f"Paper confidence takes {MOST_PAIRED_CANDIDATES:,} candidates at most; use Tight")
        return np.append(buffer[: block_start(buffer)], self._block(*sizes))

    def trim(self, buffer: Floats) -> Floats:
        has_learnt = kernel.classes_of(block_of(buffer)).count
        return buffer if has_learnt else np.append(buffer[: block_start(buffer)], self._block(0, 0))

    def _block(self, *sizes: int) -> Floats:
        tight, lengths = isinstance(self.model.confidence, Tight), dict[str, int]()
        for name, size in zip(_SIGNALS, sizes, strict=True):
            lengths |= {f"{name}.excess": size, f"{name}.alive": size, f"{name}.distance": 0 if tight else size**2}
        both = kernel.classes_of(block := laid_out(kernel.Classes, lengths))
        both.tight, (both.efficacy.size, both.toxicity.size) = tight, sizes
        both.efficacy.alive[:] = both.toxicity.alive[:] = 1.0
        return block

    def _values(self, contexts: Floats) -> tuple[Floats, tuple[int, int]]:
        """Every candidate's value at each context, and how many each signal has."""
        first, second = self.model.efficacy, self.model.toxicity
        efficacy = toxicity = answers(first, contexts)
        if (second.evaluate, second.vectorised) != (first.evaluate, first.vectorised):
            efficacy, toxicity = efficacy.copy(), answers(second, contexts)  # the two functions may share an array
        return np.concatenate([efficacy, toxicity], axis=1), (efficacy.shape[1], toxicity.shape[1])


def _check_contexts(buffer: Floats) -> Floats:
    both = kernel.classes_of(block_of(buffer))
    return buffer[len(buffer) - both.check_count * both.check_dim :].reshape(both.check_count, both.check_dim)


def _with_checks(buffer: Floats, contexts: Floats, values: Floats) -> Floats:
    """The buffer, with any of these contexts that is new and sound, until it has enough."""
    for context, row in zip(contexts, values, strict=True):
        if len(kept := _check_contexts(buffer)) == len(_CHECK_WEIGHTS):
            break
        is_new = not len(kept) or (len(context) == kept.shape[1] and context.tolist() not in kept.tolist())
        if is_new and np.abs(row).max() <= LARGEST_COVARIATE:
            both = kernel.classes_of(block_of(buffer := np.append(buffer, context)))
            both.check_count, both.check_dim = len(kept) + 1, len(context)
    return buffer


def _fields(buffer: Floats) -> Fields:
    both, arrays = kernel.classes_of(block_of(buffer)), ("excess", "alive", "distance")
    return Fields(both, ["count"], {f"{a}_{b}": getattr(getattr(both, a), b) for a in _SIGNALS for b in arrays})
