"""One round of `Smooth`: kernel ridge regression, with a Cholesky factor L of K + λ/w that gains a row a patient.

The block's front is the header, the inverse length scales, and an index of how far from the end each
row starts. Rows are added from the end towards the front and never change, so states can share them.
A row holds the context, both outcomes, their weight w, both entries of L⁻¹y, and the row of L.
"""

import math
import threading
import weakref
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..kernels.backend.compile import borrowing
from ..kernels.backend.inlining import inline
from ..kernels.backend.lanes import dot, padded
from ..kernels.backend.records import part, record
from ..kernels.codes import Status
from ..kernels.guards import judge
from ..kernels.messages import Bounds, Patient, Report, Span
from ..kernels.rule import Rule, check_context, effect_at, on_curve, refused, rule_of, shared_weight, upper_reading
from ..kernels.step import block_of, block_start

OUTCOME_SLOTS = 5


class Header:
    dim: int
    smoothness: float  # infinite for the RBF covariance
    ridge: float
    efficacy_norm: float
    toxicity_norm: float
    capacity: int  # of the index
    used: int  # at the end of the block
    # Learnt:
    count: int
    log_det: float


class Posterior:
    """What is known of the latest context. An update reuses the work of the decision before it."""

    fresh: bool
    variance: float
    efficacy: float
    toxicity: float


header_of, HEADER_SIZE = record(Header)
posterior_of, POSTERIOR_SIZE = record(Posterior)


@inline
def index_start(dim: int) -> int:
    return HEADER_SIZE + padded(dim)


@inline
def rows_size(dim: int, count: int) -> int:
    return count * (dim + OUTCOME_SLOTS) + count * (count + 1) // 2


@inline
def row_at(block: Floats, dim: int, index: int) -> Floats:
    return part(block, len(block) - int(part(block, index_start(dim) + index, 1)[0]), dim + OUTCOME_SLOTS + index + 1)


@inline
def has_room(block: Floats, count: int) -> bool:
    """Whether it can hold this many rows in all."""
    header = header_of(block)
    more = rows_size(header.dim, count) - rows_size(header.dim, header.count)
    return count <= header.capacity and index_start(header.dim) + header.capacity + more + header.used <= len(block)


@inline
def new_row(block: Floats, index: int) -> Floats:
    header = header_of(block)
    header.used += header.dim + OUTCOME_SLOTS + index + 1
    block[index_start(header.dim) + index] = header.used
    return row_at(block, header.dim, index)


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
def _covary(block: Floats, x: Floats, covariances: Floats) -> None:
    """Write a context's covariance with each row's."""
    scales, smoothness = part(block, HEADER_SIZE, len(x)), header_of(block).smoothness
    for i in range(len(covariances)):
        seen, square_distance = row_at(block, len(x), i), 0.0
        for j in range(len(x)):
            square_distance += ((x[j] - seen[j]) * scales[j]) ** 2
        covariances[i] = covariance(square_distance, smoothness)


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

    v = part(scratch, POSTERIOR_SIZE + dim, header.count)
    _covary(block, x, v)
    efficacy = toxicity = 0.0
    for i in range(header.count):
        row, at = row_at(block, dim, i), dim + OUTCOME_SLOTS
        solved = part(row, at - 2, 2)
        v[i] = (v[i] - dot(part(row, at, i), part(v, 0, i))) / part(row, at + i, 1)[0]
        efficacy += v[i] * solved[0]
        toxicity += v[i] * solved[1]
    latest.variance, latest.efficacy, latest.toxicity = max(1.0 - dot(v, v), 0.0), efficacy, toxicity
    latest.fresh = True
    return status


@inline
def _span(rule: Rule, header: Header, mean: float, variance: float, noise: float, norm: float) -> Span:
    """m(x) ± s(x)·√(γ²·(ln det(I + K/λ) + 2 ln(1/δ′))/λ + S²), and never beyond the norm bound S.

    These are the analytic martingale-mixture bounds of Flynn and Reeb.
    """
    radius = noise**2 * (header.log_det + 2.0 * rule.log_inverse_risk) / header.ridge + norm**2
    rounding = 2.3e-16 * (header.count + 1)  # 1 − ‖v‖² cancels at a repeated context
    width = math.sqrt((variance + rounding) * radius)
    return Span(max(mean - width, -norm), min(mean + width, norm))


@inline
def _spans(rule: Rule, header: Header, at: Posterior) -> tuple[Span, Span]:
    efficacy = _span(rule, header, at.efficacy, at.variance, rule.efficacy_noise, header.efficacy_norm)
    return efficacy, _span(rule, header, at.toxicity, at.variance, rule.toxicity_noise, header.toxicity_norm)


@inline
def _append(block: Floats, scratch: Floats, efficacy: float, toxicity: float, weight: float) -> None:
    """Add the context that was just read, with its outcomes at full dose."""
    header, latest = header_of(block), posterior_of(scratch)
    dim, count, ridge = header.dim, header.count, header.ridge / max(weight, 1e-200)
    row = new_row(block, count)
    diagonal = math.sqrt(latest.variance + ridge)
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
    """Leave a context's `Posterior` in the scratch space. Returns the status."""
    return _read(block, scratch, x).value


@borrowing
def append(block: Floats, scratch: Floats, efficacy: float, toxicity: float, weight: float) -> None:
    _append(block, scratch, efficacy, toxicity, weight)


@borrowing
def copy_rows(old: Floats, new: Floats, count: int) -> None:
    for index in range(count):
        source, target = row_at(old, header_of(old).dim, index), new_row(new, index)
        for at in range(len(source)):
            target[at] = source[at]


@borrowing
def covary_rows(block: Floats, rows: Floats, covariances: Floats) -> None:
    for row in range(len(rows)):
        _covary(block, rows[row], covariances[row])


@borrowing
def bound_solved(buffer: Floats, scratch: Floats, means: Floats, squares: Floats, out: tuple[Floats, Floats]) -> None:
    """Write each context's two bounds, given its two means and ‖v‖²."""
    rule, at = rule_of(buffer), posterior_of(scratch)
    for row in range(len(squares)):
        at.efficacy, at.toxicity, at.variance = means[row, 0], means[row, 1], max(1.0 - squares[row], 0.0)
        efficacy, toxicity = _spans(rule, header_of(block_of(buffer)), at)
        out[0][row], out[1][row] = efficacy.high, toxicity.high + rule.margin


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
        if not has_room(self.block, header.count + 1):
            return Status.FULL
        status = _read(self.block, self.scratch, patient.x)
        if status != Status.OK:
            return status
        efficacy, toxicity = _spans(rule, header, posterior_of(self.scratch))
        return judge(rule, report, efficacy, toxicity)

    def learn(self, rule: Rule, levels: Floats, patient: Patient, report: Report) -> None:
        if report.dose > 0.0:
            efficacy, toxicity = report.efficacy / report.effect, report.toxicity / report.effect
            _append(self.block, self.scratch, efficacy, toxicity, shared_weight(rule, report))


class _Arena(bytearray):
    """Memory that successive states share, so that a pure `update` copies no rows.

    A state's buffer is the far end of it. The next state's is a longer stretch, with a new front and a new row
    before the old front. Copying instead makes a round many times slower past a few hundred patients.
    """

    def __init__(self, values: int) -> None:
        super().__init__(8 * values)
        self.lock, self.buffers = threading.Lock(), list[weakref.ref[Floats]]()  # from the shortest

    def end(self, size: int) -> Floats:
        buffer: Floats = np.ndarray(size, np.float64, self, len(self) - 8 * size)
        self.buffers.append(weakref.ref(buffer))
        return buffer


def is_shared(buffer: Floats) -> bool:
    return isinstance(buffer.base, _Arena)


def moved(buffer: Floats, room: int, capacity: int) -> Floats:
    """A copy with room for this many rows in all, in a new arena with room for `capacity`."""
    old = block_of(buffer)
    dim, count = header_of(old).dim, header_of(old).count
    kept = block_start(buffer) + index_start(dim)
    arena = _Arena((1 + capacity - room) * (kept + capacity) + rows_size(dim, capacity))
    copy = arena.end(kept + capacity + rows_size(dim, room))
    copy[:kept] = buffer[:kept]
    rule_of(copy).scratch_size, header = POSTERIOR_SIZE + dim + capacity, header_of(block_of(copy))
    header.capacity, header.used = capacity, 0
    if count:
        copy_rows(old, block_of(copy), count)
    return copy


def extended(buffer: Floats, rows: int) -> Floats | None:
    """A writable successor with room for this many more rows, unless the arena is full or has a longer one in use."""
    arena, growth = buffer.base, _growth(buffer, rows)
    # Never waiting for the lock also keeps a forked child from waiting for ever.
    if not isinstance(arena, _Arena) or growth < 0 or not arena.lock.acquire(blocking=False):
        return None
    try:
        while arena.buffers[-1]() is None:
            arena.buffers.pop()
        if arena.buffers[-1]() is not buffer or 8 * (len(buffer) + growth) > len(arena):
            return None
        successor = arena.end(len(buffer) + growth)
    finally:
        arena.lock.release()
    _copy_front(buffer, successor)
    return successor


@inline
def _front_size(buffer: Floats) -> int:
    header = header_of(block_of(buffer))
    return block_start(buffer) + index_start(header.dim) + header.capacity


@borrowing
def _growth(buffer: Floats, rows: int) -> int:
    """How much longer the successor is. It is negative if the index is full."""
    header = header_of(block_of(buffer))
    more = rows_size(header.dim, header.count + rows) - rows_size(header.dim, header.count)
    return _front_size(buffer) + more if header.count + rows <= header.capacity else -1


@borrowing
def _copy_front(buffer: Floats, successor: Floats) -> None:
    for at in range(_front_size(buffer)):
        successor[at] = buffer[at]
    header_of(block_of(successor)).used = len(buffer)
