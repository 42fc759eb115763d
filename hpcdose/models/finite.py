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
from ..kernels.codes import Status
from ..kernels.rule import LARGEST_COVARIATE
from ..kernels.step import block_of, resized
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
        block = np.zeros(kernel.HEADER_SIZE)
        kernel.header_of(block).tight = isinstance(self.model.confidence, Tight)
        return Start(block, 0)

    def learnt(self, buffer: Floats) -> Learnt:
        sums, contexts = _checks(buffer)
        checks = {"check_sums": sums, "check_contexts": contexts} if len(contexts) else {}
        return _fields(block_of(buffer)).read() | checks

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        sizes = int(field(learnt, "efficacy_size")), int(field(learnt, "toxicity_size"))
        buffer = self.reserve(fresh, sizes) if any(sizes) else fresh
        _fields(block_of(buffer)).write(learnt)
        if not {"check_contexts", "check_sums"} & learnt.keys():  # an older file, or learnt through `jit` alone
            return buffer
        contexts = np.atleast_2d(field(learnt, "check_contexts", np.shape(learnt.get("check_contexts", ()))))
        try:
            buffer, values = self.prepare(buffer, contexts, len(contexts))
        except ContextError as error:
            raise ConfigError(f"the candidates are not those that were saved ({error}); {_SAME_CANDIDATES}") from None
        noise = min(self.model.efficacy.noise.scale, self.model.toxicity.noise.scale)
        rounding = 1e-5 * (
            np.abs(values[:, : sum(sizes)]).sum(axis=0) + noise
        )  # another machine's, even in single precision
        changed = ~(np.abs(_checks(buffer)[0] - field(learnt, "check_sums", (sum(sizes),))) <= rounding)
        if changed.any():
            first = int(changed.argmax())
            which = f"efficacy's candidate {first}" if first < sizes[0] else f"toxicity's candidate {first - sizes[0]}"
            raise ConfigError(f"{which} is not the function that it was when saved; {_SAME_CANDIDATES}")
        return buffer

    def fit(self, buffer: Floats) -> FiniteFit:
        signals = self.model.efficacy, self.model.toxicity
        efficacy, toxicity = (
            FiniteEstimate(
                survivors=np.flatnonzero(learnt.alive) if len(learnt.alive) else None,
                best=int(learnt.excess.argmin()) if len(learnt.alive) else None,
                candidates=candidates,
                size=len(learnt.alive),
            )
            for learnt, candidates in zip(kernel.unpack(block_of(buffer)), signals, strict=True)
        )
        return FiniteFit(efficacy=efficacy, toxicity=toxicity)

    def prepare(self, buffer: Floats, contexts: Floats, room: int) -> tuple[Floats, Floats]:
        first, second = self.model.efficacy, self.model.toxicity
        efficacy = toxicity = answers(first, contexts)
        if (second.evaluate, second.vectorised) != (first.evaluate, first.vectorised):
            efficacy = efficacy.copy()  # the two functions may share an array
            toxicity = answers(second, contexts)
        sizes = efficacy.shape[1], toxicity.shape[1]
        sized = buffer if kernel.sizes_in(buffer)[:2] == sizes else self.reserve(buffer, sizes)
        values = np.concatenate([efficacy, toxicity], axis=1)
        sized = _with_checks(sized, contexts, values) if room else sized
        return sized, values if self.baseline_entry is None else np.c_[values, contexts[:, self.baseline_entry]]

    def branch(self, buffer: Floats, contexts: Floats, room: int) -> tuple[Floats, Floats]:
        prepared, values = self.prepare(buffer, contexts, room)
        return buffer.copy() if prepared is buffer else prepared, values

    def reserve(self, buffer: Floats, size: int | tuple[int, int] | None) -> Floats:
        header = kernel.header_of(block_of(buffer))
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
        return buffer if kernel.sizes_in(buffer)[2] else _sized(buffer, 0, 0)


def _sized(fresh: Floats, efficacy_size: int, toxicity_size: int) -> Floats:
    tight = kernel.header_of(block_of(fresh)).tight
    size = kernel.HEADER_SIZE + kernel.class_size(efficacy_size, tight) + kernel.class_size(toxicity_size, tight)
    buffer = resized(fresh, size, 0)
    header = kernel.header_of(block_of(buffer))
    header.efficacy_size, header.toxicity_size, header.check_count = efficacy_size, toxicity_size, 0
    for candidates in kernel.unpack(block_of(buffer)):
        candidates.alive[:] = 1.0
    return buffer


def _checks(buffer: Floats) -> tuple[Floats, Floats]:
    """Views of the candidates' sums and of the contexts, which end the buffer once there are any."""
    efficacy_size, toxicity_size, _, kept, dim = kernel.sizes_in(buffer)
    start = len(buffer) - kept * dim
    return buffer[start - (efficacy_size + toxicity_size) * bool(kept) : start], buffer[start:].reshape(kept, dim)


def _with_checks(buffer: Floats, contexts: Floats, values: Floats) -> Floats:
    """The buffer, with any of these contexts that is new, until it has enough."""
    for at in range(len(contexts)):
        *_, kept, dim = kernel.sizes_in(buffer)
        if kept == len(_CHECK_WEIGHTS):
            break
        context, is_valid = contexts[at], np.abs(values[at]).max() <= LARGEST_COVARIATE
        if is_valid and (not kept or (len(context) == dim and context.tolist() not in _checks(buffer)[1].tolist())):
            buffer = np.concatenate([buffer, np.zeros(0 if kept else values.shape[1]), context])
            header = kernel.header_of(block_of(buffer))
            header.check_count, header.check_dim = kept + 1, len(context)
            _checks(buffer)[0][:] += _CHECK_WEIGHTS[kept] * values[at]
    return buffer


def _fields(block: Floats) -> Fields:
    classes = zip(("efficacy", "toxicity"), kernel.unpack(block), strict=True)
    arrays = {f"{signal}_{name}": array for signal, learnt in classes for name, array in learnt._asdict().items()}
    return Fields(kernel.header_of(block), ("count", "efficacy_size", "toxicity_size"), arrays)
