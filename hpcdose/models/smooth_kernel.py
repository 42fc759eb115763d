"""One round of `Smooth`: kernel ridge regression, with a Cholesky factor L of K + λ/w that gains a row a patient.

The block is a header, the inverse length scales, and then the rows. A row holds the context, both outcomes, their
weight w, both entries of L⁻¹y, and the row of L.
"""

import math
from typing import NamedTuple

from ..arrays import Floats
from ..kernels.backend.compile import borrowing
from ..kernels.backend.inlining import inline
from ..kernels.backend.lanes import dot
from ..kernels.backend.records import part, record
from ..kernels.guards import judge
from ..kernels.messages import Bounds, Patient, Report, Span, Status
from ..kernels.rule import Rule, check_context, effect_at, on_curve, refused, shared_weight, upper_reading

OUTCOME_SLOTS = 5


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
        latest, effect = posterior_of(self.scratch), effect_at(rule, dose)
        span = _spans(rule, header_of(self.block), latest)[1]
        expected = effect * min(max(latest.toxicity, span.low), span.high)
        return expected, upper_reading(rule, span.high + rule.margin, effect)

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
