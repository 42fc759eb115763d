"""`Smooth`: kernel ridge regression, for signals that are unknown smooth functions of the context.

First come the model and what it has learnt, then the kernel, and last its storage. The kernel keeps a Cholesky factor L
of K + λ/w that gains a row a patient. The block is a header, the inverse length scales, and then the rows. A row holds
the context, both outcomes, their weight w, both entries of L⁻¹y, and the row of L.
"""

import math
import numbers
from typing import ClassVar, NamedTuple

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats
from ..errors import ConfigError, FileError, refusal
from ..kernels.backend import borrowing, inline, part, record
from ..kernels.backend.lanes import dot
from ..kernels.guards import judge
from ..kernels.messages import Bounds, Patient, Report, Span, Status
from ..kernels.rule import Rule, check_context, forecast_at, on_curve, refused, rule_of, shared_weight
from ..kernels.step import LARGEST_OUTCOME, block_of, block_start
from ..settings.assumptions import Signal, Tight
from ..settings.checks import Numbers, checked, count, each, number, parsed, positive, up_to
from .interface import MOST_COVARIATES, EachRisk, Learnt, Start, Storage, Terms, Truth, each_risk, field, vector

MOST_PATIENTS = 10_000
SMALLEST_RIDGE = 1e-8
_OUTCOMES = ("efficacy", "toxicity", "weights")
OUTCOME_SLOTS = 5


def _length_scale(given: object, name: str) -> float | tuple[float, ...]:
    return positive(given, name) if isinstance(given, numbers.Real) else each(positive)(given, name)


def _smoothness(given: object, name: str) -> float:
    if (smoothness := number(given, name)) not in (0.5, 1.5, 2.5):
        raise ConfigError(f"{name} must be 0.5, 1.5 or 2.5, not {smoothness:g}")
    return smoothness


@attrs.frozen(field_transformer=checked)
class RBF:
    """The squared-exponential covariance.

    Args:
        length_scale: The distance over which the signal changes: one for all covariates, or one for each.
    """

    length_scale: float | Numbers = attrs.field(metadata=parsed(_length_scale))
    smoothness: ClassVar[float] = math.inf  # it is the limit of ever smoother Matérn covariances


@attrs.frozen(field_transformer=checked)
class Matern:
    """The Matérn covariance, for rougher functions.

    Args:
        length_scale: The distance over which the signal changes: one for all covariates, or one for each.
        smoothness: 0.5, 1.5 or 2.5, from rough to smooth.
    """

    length_scale: float | Numbers = attrs.field(metadata=parsed(_length_scale))
    smoothness: float = attrs.field(kw_only=True, default=2.5, metadata=parsed(_smoothness))


Covariance = RBF | Matern


@attrs.frozen(kw_only=True, field_transformer=checked)
class Smooth:
    """Each signal is a smooth function of the context. If so, and no dose carries over, it bounds each patient's risk.

    A round costs O(n²) after n dosed patients, and n is at most 10,000. `update` also copies the state,
    so a `Trial` is several times quicker past a few hundred.

    Args:
        dim: The length of a context.
        efficacy: Efficacy's noise, and a bound on its norm in the covariance's Hilbert space.
        toxicity: Toxicity's.
        covariance: `RBF` or `Matern`: how alike two patients are.
        confidence: The estimation risk and the ridge.

    Example:
        >>> signal = hd.Signal(noise=hd.SubGaussian(0.1), norm_bound=1)
        >>> hd.Smooth(dim=2, efficacy=signal, toxicity=signal, covariance=hd.Matern([1, 10])).dim
        2
    """

    is_random: ClassVar[bool] = False

    dim: int = attrs.field(metadata=parsed(up_to(MOST_COVARIATES)))
    efficacy: Signal
    toxicity: Signal
    covariance: Covariance
    confidence: Tight = attrs.field(factory=Tight)

    def __attrs_post_init__(self) -> None:
        scales = self.covariance.length_scale
        if isinstance(scales, tuple) and len(scales) != self.dim:
            raise ConfigError(f"there are {len(scales)} length scales but dim is {self.dim}; give one, or one each")
        if self.efficacy.prior is not None or self.toxicity.prior is not None:
            raise ConfigError("Smooth has no parameters for a prior to guess; remove the prior, or use Linear")
        if self.ridge < SMALLEST_RIDGE:
            raise ConfigError(f"Smooth needs a ridge of at least {SMALLEST_RIDGE:g} to stay accurate; raise it")

    @property
    def ridge(self) -> float:
        """The ridge in use: the one given, or else noise² / norm_bound², from toxicity."""
        return self.confidence.ridge or max((self.toxicity.noise.scale / self.toxicity.norm_bound) ** 2, SMALLEST_RIDGE)

    def guarantee(self, threshold: float, delta: float) -> EachRisk:
        """What it promises for a config's `threshold` and `delta`."""
        return each_risk(self.efficacy, self.toxicity, self.confidence, threshold, delta)

    def plausible(self, rng: np.random.Generator, contexts: Floats) -> tuple[Truth, Truth]:
        """A mean efficacy and a mean toxicity that meet the assumptions near `contexts`, drawn with `rng`."""

        def covariances(rows: Floats, centres: Floats) -> Floats:
            gaps = (rows[:, None] - centres) / self.covariance.length_scale
            elementwise = np.vectorize(covariance, otypes=[float])
            return np.asarray(elementwise((gaps**2).sum(axis=2), self.covariance.smoothness))

        def draw(signal: Signal) -> Truth:
            centres, weights = rng.choice(contexts, 3), rng.standard_normal(3)
            weights *= signal.norm_bound / math.sqrt(weights @ covariances(centres, centres) @ weights + 1e-12)
            return lambda rows: covariances(rows, centres) @ weights

        return draw(self.efficacy), draw(self.toxicity)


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
        if status := read(block_of(self._buffer), scratch, x.copy()):
            raise refusal(status)
        found = posterior_of(scratch)
        return Prediction(efficacy=found.efficacy, toxicity=found.toxicity, uncertainty=math.sqrt(found.variance))


class SmoothHeader:
    dim: int
    smoothness: float  # infinite for the RBF covariance
    ridge: float
    efficacy_norm: float
    toxicity_norm: float
    capacity: int  # of rows
    # Learnt:
    count: int
    log_det: float


class SmoothPosterior:
    """What is known of the latest context. An update reuses the work of the decision before it."""

    fresh: bool
    variance: float
    efficacy: float
    toxicity: float


header_of, HEADER_SIZE = record(SmoothHeader)
posterior_of, POSTERIOR_SIZE = record(SmoothPosterior)


@inline
def row_start(dim: int, index: int) -> int:
    return HEADER_SIZE + dim + index * (dim + OUTCOME_SLOTS) + index * (index + 1) // 2


@inline
def _row_at(block: Floats, dim: int, index: int) -> Floats:
    return part(block, row_start(dim, index), dim + OUTCOME_SLOTS + index + 1)


@inline
def covariance(square_distance: float, smoothness: float) -> float:
    """RBF, or Matérn with smoothness 1/2, 3/2 or 5/2. It is 1 at no distance."""
    if smoothness == math.inf:
        exponent, factor = 0.5 * square_distance, 1.0
    else:
        exponent = math.sqrt(2.0 * smoothness * square_distance)
        factor = 1.0 + (exponent if smoothness > 1.0 else 0.0) + (exponent**2 / 3.0 if smoothness > 2.0 else 0.0)
    # Far smaller values would slow the solve with subnormal products, and change no bound.
    return factor * math.exp(-exponent) if exponent < 100.0 else 0.0


@inline
def _read(block: Floats, scratch: Floats, x: Floats) -> Status:
    """Check a context and solve L v = k(x), unless that is already done."""
    header, latest = header_of(block), posterior_of(scratch)
    dim = header.dim
    status = check_context(x, dim)
    if status != Status.OK:
        return status
    for j in range(dim):
        latest.fresh &= scratch[POSTERIOR_SIZE + j] == x[j]
        scratch[POSTERIOR_SIZE + j] = x[j]
    if latest.fresh:
        return status

    v, scales = part(scratch, POSTERIOR_SIZE + dim, header.count), part(block, HEADER_SIZE, dim)
    efficacy = toxicity = 0.0
    for i in range(header.count):
        row, square_distance = _row_at(block, dim, i), 0.0
        for j in range(dim):
            square_distance += ((x[j] - row[j]) * scales[j]) ** 2
        v[i] = covariance(square_distance, header.smoothness)
    for i in range(header.count):
        row, at = _row_at(block, dim, i), dim + OUTCOME_SLOTS
        v[i] = (v[i] - dot(part(row, at, i), part(v, 0, i))) / row[at + i]
        efficacy += v[i] * row[at - 2]
        toxicity += v[i] * row[at - 1]
    latest.variance, latest.efficacy, latest.toxicity = max(1.0 - dot(v, v), 0.0), efficacy, toxicity
    latest.fresh = True
    return status


@inline
def _span(rule: Rule, header: SmoothHeader, mean: float, variance: float, noise: float, norm: float) -> Span:
    """m(x) ± s(x)·√(γ²·(ln det(I + K/λ) + 2 ln(1/δ′))/λ + S²), and never beyond the norm bound S.

    These are the analytic martingale-mixture bounds of Flynn and Reeb.
    """
    radius = noise**2 * (header.log_det + 2.0 * rule.log_inverse_risk) / header.ridge + norm**2
    rounding = 2.3e-16 * (header.count + 1)  # 1 − ‖v‖² cancels at a repeated context
    width = math.sqrt((variance + rounding) * radius)
    return Span(max(mean - width, -norm), min(mean + width, norm))


@inline
def _spans(rule: Rule, header: SmoothHeader, at: SmoothPosterior) -> tuple[Span, Span]:
    efficacy = _span(rule, header, at.efficacy, at.variance, rule.efficacy_noise, header.efficacy_norm)
    return efficacy, _span(rule, header, at.toxicity, at.variance, rule.toxicity_noise, header.toxicity_norm)


@borrowing
def append(block: Floats, scratch: Floats, efficacy: float, toxicity: float, weight: float) -> None:
    """Add the context that was just read, with its outcomes at full dose."""
    header, latest = header_of(block), posterior_of(scratch)
    dim, count, ridge = header.dim, header.count, header.ridge / max(weight, 1e-200)
    row, diagonal = _row_at(block, dim, count), math.sqrt(latest.variance + ridge)
    for j in range(dim):
        row[j] = scratch[POSTERIOR_SIZE + j]
    row[dim], row[dim + 1], row[dim + 2] = efficacy, toxicity, weight
    row[dim + 3], row[dim + 4] = (efficacy - latest.efficacy) / diagonal, (toxicity - latest.toxicity) / diagonal
    for i in range(count):
        row[dim + OUTCOME_SLOTS + i] = scratch[POSTERIOR_SIZE + dim + i]
    row[dim + OUTCOME_SLOTS + count] = diagonal
    header.count += 1
    header.log_det += math.log1p(latest.variance / ridge)
    latest.fresh = False


@borrowing
def read(block: Floats, scratch: Floats, x: Floats) -> int:
    """Leave a context's `SmoothPosterior` in the scratch space. Returns the status."""
    return _read(block, scratch, x).value


class SmoothKernel(NamedTuple):
    block: Floats
    scratch: Floats

    def assess(self, rule: Rule, levels: Floats, patient: Patient) -> Bounds:
        status = _read(self.block, self.scratch, patient.x)
        if status != Status.OK:
            return refused(status)
        efficacy, toxicity = _spans(rule, header_of(self.block), posterior_of(self.scratch))
        return on_curve(rule, patient.allowance, efficacy.high, toxicity.high + rule.margin)

    def forecast(self, rule: Rule, patient: Patient, dose: float) -> tuple[float, float]:
        latest = posterior_of(self.scratch)
        span = _spans(rule, header_of(self.block), latest)[1]
        return forecast_at(rule, dose, min(max(latest.toxicity, span.low), span.high), span.high)

    def check(self, rule: Rule, patient: Patient, report: Report) -> Status:
        header = header_of(self.block)
        if report.dose == 0.0:
            return check_context(patient.x, header.dim)
        if header.count == header.capacity:
            return Status.FULL
        status = _read(self.block, self.scratch, patient.x)
        if status != Status.OK:
            return status
        efficacy, toxicity = _spans(rule, header, posterior_of(self.scratch))
        return judge(rule, report, efficacy, toxicity)

    def learn(self, rule: Rule, levels: Floats, patient: Patient, report: Report) -> None:
        if report.dose > 0.0:
            efficacy, toxicity = report.efficacy / report.effect, report.toxicity / report.effect
            append(self.block, self.scratch, efficacy, toxicity, shared_weight(rule, report))


@attrs.frozen
class SmoothStorage(Storage):
    kernel_type = SmoothKernel

    model: Smooth

    def start(self, terms: Terms) -> Start:
        model = self.model
        block = np.zeros(row_start(model.dim, 0))
        header = header_of(block)
        header.dim, header.smoothness, header.ridge = model.dim, model.covariance.smoothness, model.ridge
        header.efficacy_norm, header.toxicity_norm = model.efficacy.norm_bound, model.toxicity.norm_bound
        block[HEADER_SIZE:] = np.reciprocal(model.covariance.length_scale)
        return Start(block, POSTERIOR_SIZE + model.dim)

    def learnt(self, buffer: Floats) -> Learnt:
        """The dosed patients themselves: the factor is far larger, and follows from them."""
        dim, size = self.model.dim, header_of(block_of(buffer)).count
        starts = np.array([row_start(dim, index) for index in range(size)], np.int64)
        rows = block_of(buffer)[starts[:, None] + np.arange(dim + len(_OUTCOMES))]
        return {"contexts": rows[:, :dim]} | dict(zip(_OUTCOMES, rows[:, dim:].T, strict=True))

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        size = learnt["efficacy"].size if "efficacy" in learnt else 0
        learnt = {"weights": np.ones(size), **learnt}  # format 1 had none
        outcomes = np.column_stack([field(learnt, name, (size,)) for name in _OUTCOMES])
        buffer = self.reserve(fresh, size)
        block, scratch = block_of(buffer), np.zeros(rule_of(buffer).scratch_size)
        for x, outcome in zip(field(learnt, "contexts", (size, self.model.dim)), outcomes.tolist(), strict=True):
            in_range = max(map(abs, outcome)) <= LARGEST_OUTCOME and 0 <= outcome[2] <= 1
            if read(block, scratch, x.copy()) or not in_range:
                raise FileError("a saved patient's context or outcome is out of range; use an intact copy")
            append(block, scratch, *outcome)
        return buffer

    def fit(self, buffer: Floats) -> SmoothFit:
        return SmoothFit(**self.learnt(buffer), buffer=buffer)

    def prepare(self, buffer: Floats, contexts: Floats, room: int) -> tuple[Floats, Floats]:
        header = header_of(block_of(buffer))
        wanted = header.count + room
        return buffer if wanted <= header.capacity else self.reserve(buffer, _roomy(wanted)), contexts

    def reserve(self, buffer: Floats, size: int | tuple[int, int] | None) -> Floats:
        if size is None:
            raise ConfigError("Smooth needs room to grow; pass thaw a size, the most dosed patients that it will hold")
        dim, held = self.model.dim, header_of(block_of(buffer)).count
        capacity = count(size, "Smooth's number of dosed patients", MOST_PATIENTS, held)
        length = block_start(buffer) + row_start(dim, capacity)
        copy = np.append(buffer[:length], np.zeros(max(length - len(buffer), 0)))
        rule_of(copy).scratch_size = POSTERIOR_SIZE + dim + capacity
        header_of(block_of(copy)).capacity = capacity
        return copy

    def trim(self, buffer: Floats) -> Floats:
        header = header_of(block_of(buffer))
        return buffer if header.capacity <= _roomy(header.count + 1) else self.reserve(buffer, header.count)


def _roomy(size: int) -> int:
    """A little more, so that a trial's rows seldom have to move."""
    return max(min(size + size // 64 + 32, MOST_PATIENTS), size)
