"""Finite classes of functions (Algorithm 2).

Here x holds the candidates' values at the context: efficacy's, then toxicity's.
"""

import math
from typing import NamedTuple

from ...kernels.backend.compile import Floats, inline
from ...kernels.backend.records import part, record
from ...kernels.codes import Status
from ...kernels.rule import LARGEST_COVARIATE, Bounds, Outcome, check_context, refused, uncapped

# exp(-40) is below the rounding of a sum that holds a 1.
NEGLIGIBLE = 40.0


class Header:
    tight: bool
    log_inverse_risk: float
    margin: float
    efficacy_noise: float
    toxicity_noise: float
    # Learnt:
    efficacy_size: int
    toxicity_size: int
    count: int


header_of, HEADER_SIZE = record(Header)


class Class(NamedTuple):
    """One signal's candidates."""

    excess: Floats  # residual sum of squares, above the least
    alive: Floats  # 1 for a member of the confidence set
    distance: Floats  # for `Paper`, Σ (f − g)² of every pair
    noise: float


@inline
def class_size(size: int, tight: bool) -> int:
    return 2 * size + (0 if tight else size * size)


@inline
def _class_at(block: Floats, start: int, size: int, noise: float) -> Class:
    pairs = class_size(size, header_of(block).tight) - 2 * size
    return Class(part(block, start, size), part(block, start + size, size), part(block, start + 2 * size, pairs), noise)


@inline
def unpack(block: Floats) -> tuple[Class, Class]:
    header = header_of(block)
    second = HEADER_SIZE + class_size(header.efficacy_size, header.tight)
    return (
        _class_at(block, HEADER_SIZE, header.efficacy_size, header.efficacy_noise),
        _class_at(block, second, header.toxicity_size, header.toxicity_noise),
    )


@inline
def _check(header: Header, x: Floats) -> Status:
    status = check_context(x, header.efficacy_size + header.toxicity_size)
    if status == Status.OK:
        return status
    return Status.CANDIDATE_COUNT if status == Status.CONTEXT_LENGTH else Status.CANDIDATE_VALUE


@inline
def _largest_alive(candidates: Class, values: Floats) -> float:
    largest = -2.0 * LARGEST_COVARIATE
    for f in range(len(values)):
        if candidates.alive[f] > 0.0:
            largest = max(largest, values[f])
    return largest


@inline
def _best(candidates: Class) -> int:
    best, least = 0, math.inf
    for f in range(len(candidates.excess)):
        if candidates.excess[f] < least:
            best, least = f, candidates.excess[f]
    return best


@inline
def _keep_likely(header: Header, candidates: Class) -> None:
    """`Tight`: keep those that the mixture of all candidates does not beat by 1/δ′."""
    excess, unit = candidates.excess, 2.0 * candidates.noise**2
    mixture = 0.0
    for f in range(len(excess)):
        if excess[f] < NEGLIGIBLE * unit:
            mixture += math.exp(-excess[f] / unit)
    cutoff = unit * (math.log(len(excess) / mixture) + header.log_inverse_risk)
    for f in range(len(excess)):
        candidates.alive[f] = excess[f] <= cutoff


@inline
def _keep_near(header: Header, candidates: Class, values: Floats, best: int) -> None:
    """`Paper`: keep those within its radius of the least-squares member."""
    size = len(values)
    for f in range(size):
        row, value = part(candidates.distance, f * size, size), values[f]
        for g in range(size):
            row[g] += (values[g] - value) ** 2
    printed = 512.0 * (math.log(48.0 * size * math.log(2.0 * (header.count + 1))) + header.log_inverse_risk)
    radius = max(printed, 8.0 * candidates.noise**2 * (math.log(size) + header.log_inverse_risk))
    for f in range(size):
        candidates.alive[f] = candidates.distance[best * size + f] <= radius


@inline
def _observe(header: Header, candidates: Class, values: Floats, y: float) -> None:
    excess = candidates.excess
    # Add (y − f)² − (y − pivot)². With the value nearest y as pivot, rounding cannot blur the likely candidates.
    pivot = values[0]
    for f in range(len(values)):
        pivot = values[f] if abs(values[f] - y) < abs(pivot - y) else pivot
    for f in range(len(values)):
        excess[f] += (values[f] - pivot) * ((values[f] - y) + (pivot - y))
    best = _best(candidates)
    least = excess[best]
    for f in range(len(values)):
        excess[f] -= least
    if header.tight:
        _keep_likely(header, candidates)
    else:
        _keep_near(header, candidates, values, best)


class FiniteKernel(NamedTuple):
    block: Floats
    scratch: Floats

    def bounds(self, x: Floats, draw: float) -> Bounds:
        header = header_of(self.block)
        status = _check(header, x)
        if status != Status.OK:
            return refused(status)
        efficacy, toxicity = unpack(self.block)
        upper = _largest_alive(toxicity, part(x, header.efficacy_size, header.toxicity_size))
        if header.count == 0 and not header.tight:  # the paper's initial safe dose
            upper = max(upper, 1.0)
        return uncapped(_largest_alive(efficacy, part(x, 0, header.efficacy_size)), upper + header.margin)

    def learn(self, x: Floats, outcome: Outcome) -> Status:
        header = header_of(self.block)
        status = _check(header, x)
        if status == Status.OK:
            efficacy, toxicity = unpack(self.block)
            header.count += 1
            _observe(header, efficacy, part(x, 0, header.efficacy_size), outcome.efficacy)
            _observe(header, toxicity, part(x, header.efficacy_size, header.toxicity_size), outcome.toxicity)
        return status

    def skip(self, x: Floats, own: bool) -> Status:
        return _check(header_of(self.block), x)
