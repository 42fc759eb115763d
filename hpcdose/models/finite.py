"""`Finite`: efficacy and toxicity are each one of a known list of functions (the paper's Algorithm 2).

First come the model and what it has learnt, then the kernel, and last its storage. A round bounds both signals over the
surviving candidates, and rules out those that fit badly. The kernel never calls the user's functions. Its x holds their
values at the context: efficacy's, then toxicity's. A baseline that is a covariate follows them.
"""

import math
from typing import ClassVar, NamedTuple

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, Ints
from ..errors import ConfigError, ContextError, LimitError, refusal
from ..kernels.backend import inline, laid_out, part, record
from ..kernels.guards import judge
from ..kernels.messages import Bounds, Patient, Report, Span, Status
from ..kernels.rule import LARGEST_COVARIATE, Rule, check_context, forecast_at, on_curve, refused, weight_of
from ..kernels.step import block_of, block_start
from ..settings.assumptions import MOST_PAIRED_CANDIDATES, Candidates, Confidence, Tight, answers
from ..settings.checks import checked, count
from .interface import EachRisk, Fields, Learnt, Start, Storage, Terms, Truth, each_risk, field, vector

MOST_CANDIDATES = 1_000_000
# No file can hold the candidates, so a state keeps a few contexts and each candidate's weighted sum over them.
# No two sets of these weights have the same sum, so even candidates whose values are 0 or 1 are told apart.
_CHECK_WEIGHTS = np.sqrt([2.0, 3.0, 5.0, 7.0, 11.0, 13.0, 17.0, 19.0])
_SIGNALS = "efficacy", "toxicity"
_SAME_CANDIDATES = "pass the same functions in the same order, or learn the outcomes again from `init`"
# exp(-40) is below the rounding of a sum that holds a 1.
NEGLIGIBLE = 40.0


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


class Class:
    """One signal's candidates."""

    size: int
    excess: Floats  # residual sum of squares, above the least
    alive: Floats  # 1 for a member of the confidence set
    distance: Floats  # for `Paper`, Σ (f − g)² of every pair


class Classes:
    tight: bool
    count: int
    efficacy: Class
    toxicity: Class
    # The contexts at which a saved state checks its candidates. They end the block, and only Python uses them.
    check_count: int
    check_dim: int


classes_of, _ = record(Classes)


@inline
def _values(both: Classes, x: Floats) -> tuple[Floats, Floats]:
    return part(x, 0, both.efficacy.size), part(x, both.efficacy.size, both.toxicity.size)


@inline
def _check(both: Classes, rule: Rule, x: Floats) -> Status:
    status = check_context(x, both.efficacy.size + both.toxicity.size + (rule.baseline_scale > 0.0))
    if status == Status.OK:
        return status
    return Status.CANDIDATE_COUNT if status == Status.CONTEXT_LENGTH else Status.CANDIDATE_VALUE


@inline
def _span(candidates: Class, values: Floats) -> Span:
    low, high = math.inf, -math.inf
    for f in range(len(values)):
        if candidates.alive[f] > 0.0:
            low, high = min(low, values[f]), max(high, values[f])
    return Span(low, high)


@inline
def _spans(both: Classes, x: Floats) -> tuple[Span, Span]:
    benefits, harms = _values(both, x)
    harm = _span(both.toxicity, harms)
    if both.count == 0 and not both.tight:  # the paper's initial safe dose
        harm = Span(harm.low, max(harm.high, 1.0))
    return _span(both.efficacy, benefits), harm


@inline
def _best(candidates: Class) -> int:
    best, least = 0, math.inf
    for f in range(len(candidates.excess)):
        if candidates.excess[f] < least:
            best, least = f, candidates.excess[f]
    return best


@inline
def _keep_likely(candidates: Class, noise: float, log_inverse_risk: float) -> None:
    """`Tight`: keep f if RSS(f) ≤ 2γ²·(ln(1/δ′) − ln mean exp(−RSS/2γ²)). Ville's inequality keeps the truth."""
    excess, unit = candidates.excess, 2.0 * noise**2
    mixture = 0.0
    for f in range(len(excess)):
        if excess[f] < NEGLIGIBLE * unit:
            mixture += math.exp(-excess[f] / unit)
    cutoff = unit * (math.log(len(excess) / mixture) + log_inverse_risk)
    for f in range(len(excess)):
        candidates.alive[f] = excess[f] <= cutoff


@inline
def _keep_near(candidates: Class, noise: float, log_inverse_risk: float, count: int) -> None:
    """`Paper`: keep f if Σ(f − f̂)² is within Algorithm 2's radius, where f̂ has the least RSS."""
    size, best = len(candidates.alive), _best(candidates)
    printed = 512.0 * (math.log(48.0 * size * math.log(2.0 * (count + 1))) + log_inverse_risk)
    radius = max(printed, 8.0 * noise**2 * (math.log(size) + log_inverse_risk))
    for f in range(size):
        candidates.alive[f] = candidates.distance[best * size + f] <= radius


@inline
def _observe(
    rule: Rule, both: Classes, candidates: Class, values: Floats, y: float, noise: float, weight: float
) -> None:
    excess, size = candidates.excess, len(values)
    # Add (y − f)² − (y − pivot)². With the value nearest y as pivot, rounding cannot blur the likely candidates.
    pivot = values[0]
    for f in range(size):
        pivot = values[f] if abs(values[f] - y) < abs(pivot - y) else pivot
    for f in range(size):
        excess[f] += weight * (values[f] - pivot) * ((values[f] - y) + (pivot - y))
    least = excess[_best(candidates)]
    for f in range(size):
        excess[f] -= least
    if both.tight:
        _keep_likely(candidates, noise, rule.log_inverse_risk)
        return
    for f in range(size):
        row, value = part(candidates.distance, f * size, size), values[f]
        for g in range(size):
            row[g] += weight * (values[g] - value) ** 2
    _keep_near(candidates, noise, rule.log_inverse_risk, both.count)


@inline
def _best_value(candidates: Class, values: Floats) -> Span:
    """The best candidate's value, which is between the bounds and quicker to find."""
    for f in range(len(values)):
        if candidates.excess[f] == 0.0 and candidates.alive[f] > 0.0:
            return Span(values[f], values[f])
    return _span(candidates, values)


class FiniteKernel(NamedTuple):
    block: Floats
    scratch: Floats

    def assess(self, rule: Rule, levels: Floats, patient: Patient) -> Bounds:
        status = _check(classes_of(self.block), rule, patient.x)
        if status != Status.OK:
            return refused(status)
        efficacy, toxicity = _spans(classes_of(self.block), patient.x)
        return on_curve(rule, patient.allowance, efficacy.high, toxicity.high + rule.margin)

    def forecast(self, rule: Rule, patient: Patient, dose: float) -> tuple[float, float]:
        both = classes_of(self.block)
        best = patient.x[both.efficacy.size + _best(both.toxicity)] if both.count else math.nan
        return forecast_at(rule, dose, best, _spans(both, patient.x)[1].high)

    def check(self, rule: Rule, patient: Patient, report: Report) -> Status:
        both = classes_of(self.block)
        status = _check(both, rule, patient.x)
        if status != Status.OK or report.dose == 0.0:
            return status
        benefits, harms = _values(both, patient.x)
        efficacy, toxicity = _best_value(both.efficacy, benefits), _best_value(both.toxicity, harms)
        if judge(rule, report, efficacy, toxicity) != Status.OK:
            efficacy, toxicity = _spans(both, patient.x)
        return judge(rule, report, efficacy, toxicity)

    def learn(self, rule: Rule, levels: Floats, patient: Patient, report: Report) -> None:
        if report.dose == 0.0:
            return
        both, effect = classes_of(self.block), report.effect
        benefits, harms = _values(both, patient.x)
        both.count += 1
        for candidates, values, reading, noise, assay_noise in (
            (both.efficacy, benefits, report.efficacy, rule.efficacy_noise, rule.efficacy_assay_noise),
            (both.toxicity, harms, report.toxicity, rule.toxicity_noise, rule.assay_noise),
        ):
            _observe(rule, both, candidates, values, reading / effect, noise, weight_of(noise, assay_noise, effect))


@attrs.frozen
class FiniteStorage(Storage):
    kernel_type = FiniteKernel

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
        def estimate(learnt: Class, candidates: Candidates) -> FiniteEstimate:
            survivors = np.flatnonzero(learnt.alive) if learnt.size else None
            best = int(learnt.excess.argmin()) if learnt.size else None
            return FiniteEstimate(survivors=survivors, best=best, candidates=candidates, size=learnt.size)

        both, model = classes_of(block_of(buffer)), self.model
        efficacy, toxicity = estimate(both.efficacy, model.efficacy), estimate(both.toxicity, model.toxicity)
        return FiniteFit(efficacy=efficacy, toxicity=toxicity)

    def prepare(self, buffer: Floats, contexts: Floats, room: int) -> tuple[Floats, Floats]:
        values, sizes = self._values(contexts)
        buffer = _with_checks(self.reserve(buffer, sizes), contexts, values) if room else self.reserve(buffer, sizes)
        return buffer, values if self.baseline_entry is None else np.c_[values, contexts[:, self.baseline_entry]]

    def reserve(self, buffer: Floats, size: int | tuple[int, int] | None) -> Floats:
        both = classes_of(block_of(buffer))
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
        has_learnt = classes_of(block_of(buffer)).count
        return buffer if has_learnt else np.append(buffer[: block_start(buffer)], self._block(0, 0))

    def _block(self, *sizes: int) -> Floats:
        tight, lengths = isinstance(self.model.confidence, Tight), dict[str, int]()
        for name, size in zip(_SIGNALS, sizes, strict=True):
            lengths |= {f"{name}.excess": size, f"{name}.alive": size, f"{name}.distance": 0 if tight else size**2}
        both = classes_of(block := laid_out(Classes, lengths))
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
    both = classes_of(block_of(buffer))
    return buffer[len(buffer) - both.check_count * both.check_dim :].reshape(both.check_count, both.check_dim)


def _with_checks(buffer: Floats, contexts: Floats, values: Floats) -> Floats:
    """The buffer, with any of these contexts that is new and sound, until it has enough."""
    for context, row in zip(contexts, values, strict=True):
        if len(kept := _check_contexts(buffer)) == len(_CHECK_WEIGHTS):
            break
        is_new = not len(kept) or (len(context) == kept.shape[1] and context.tolist() not in kept.tolist())
        if is_new and np.abs(row).max() <= LARGEST_COVARIATE:
            both = classes_of(block_of(buffer := np.append(buffer, context)))
            both.check_count, both.check_dim = len(kept) + 1, len(context)
    return buffer


def _fields(buffer: Floats) -> Fields:
    both, arrays = classes_of(block_of(buffer)), ("excess", "alive", "distance")
    return Fields(both, ["count"], {f"{a}_{b}": getattr(getattr(both, a), b) for a in _SIGNALS for b in arrays})
