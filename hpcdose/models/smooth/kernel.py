"""Kernel ridge regression, with a Cholesky factor L of K + λI that grows by one row a patient.

The block is the header, the inverse length scales, and then the rows. A patient's packed row
holds the context, both outcomes, both entries of L⁻¹y, and the row of L.
"""

import math
from typing import NamedTuple

from ...kernels.backend.compile import Floats, inline
from ...kernels.backend.lanes import dot, padded
from ...kernels.backend.records import part, record
from ...kernels.codes import Status
from ...kernels.rule import Bounds, Outcome, check_context, refused, uncapped

OUTCOME_SLOTS = 4


class Header:
    dim: int
    smoothness: float  # infinite for the RBF covariance
    ridge: float
    log_inverse_risk: float
    margin: float
    efficacy_noise: float
    efficacy_norm: float
    toxicity_noise: float
    toxicity_norm: float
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
def row_start(dim: int, index: int) -> int:
    return HEADER_SIZE + padded(dim) + index * (dim + OUTCOME_SLOTS) + index * (index + 1) // 2


def sizes(dim: int, capacity: int) -> tuple[int, int]:
    """Of the block and the scratch space."""
    return row_start(dim, capacity), POSTERIOR_SIZE + dim + capacity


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
    dim, scales = header.dim, part(block, HEADER_SIZE, header.dim)
    status = check_context(x, dim)
    if status != Status.OK:
        return status
    for j in range(dim):
        latest.fresh &= scratch[POSTERIOR_SIZE + j] == x[j]
        scratch[POSTERIOR_SIZE + j] = x[j]
    if latest.fresh:
        return status

    v = part(scratch, POSTERIOR_SIZE + dim, header.count)
    for i in range(header.count):
        seen, square_distance = part(block, row_start(dim, i), dim), 0.0
        for j in range(dim):
            square_distance += ((x[j] - seen[j]) * scales[j]) ** 2
        v[i] = covariance(square_distance, header.smoothness)
    efficacy = toxicity = 0.0
    for i in range(header.count):
        at = row_start(dim, i) + dim + OUTCOME_SLOTS
        v[i] = (v[i] - dot(part(block, at, i), part(v, 0, i))) / block[at + i]
        efficacy += v[i] * block[at - 2]
        toxicity += v[i] * block[at - 1]
    latest.variance, latest.efficacy, latest.toxicity = max(1.0 - dot(v, v), 0.0), efficacy, toxicity
    latest.fresh = True
    return status


@inline
def _upper(header: Header, mean: float, variance: float, noise: float, norm: float) -> float:
    """The analytic martingale-mixture bound (Flynn and Reeb), and never more than the norm bound."""
    radius = noise**2 * (header.log_det + 2.0 * header.log_inverse_risk) / header.ridge + norm**2
    rounding = 2.3e-16 * (header.count + 1)  # 1 − ‖v‖² cancels at a repeated context
    return min(mean + math.sqrt((variance + rounding) * radius), norm)


class SmoothKernel(NamedTuple):
    block: Floats
    scratch: Floats

    def bounds(self, x: Floats, draw: float) -> Bounds:
        status = _read(self.block, self.scratch, x)
        if status != Status.OK:
            return refused(status)
        header, latest = header_of(self.block), posterior_of(self.scratch)
        efficacy = _upper(header, latest.efficacy, latest.variance, header.efficacy_noise, header.efficacy_norm)
        toxicity = _upper(header, latest.toxicity, latest.variance, header.toxicity_noise, header.toxicity_norm)
        return uncapped(efficacy, toxicity + header.margin)

    def learn(self, x: Floats, outcome: Outcome) -> Status:
        header, latest = header_of(self.block), posterior_of(self.scratch)
        dim, count = header.dim, header.count
        if row_start(dim, count + 1) > len(self.block):
            return Status.FULL
        status = _read(self.block, self.scratch, x)
        if status != Status.OK:
            return status
        row = part(self.block, row_start(dim, count), dim + OUTCOME_SLOTS + count + 1)
        diagonal = math.sqrt(latest.variance + header.ridge)
        for j in range(dim):
            row[j] = x[j]
        row[dim], row[dim + 1] = outcome.efficacy, outcome.toxicity
        row[dim + 2] = (outcome.efficacy - latest.efficacy) / diagonal
        row[dim + 3] = (outcome.toxicity - latest.toxicity) / diagonal
        for i in range(count):
            row[dim + OUTCOME_SLOTS + i] = self.scratch[POSTERIOR_SIZE + dim + i]
        row[dim + OUTCOME_SLOTS + count] = diagonal
        header.count += 1
        header.log_det += math.log1p(latest.variance / header.ridge)
        latest.fresh = False
        return status

    def skip(self, x: Floats, own: bool) -> Status:
        return check_context(x, header_of(self.block).dim)
