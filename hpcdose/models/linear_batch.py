"""`Linear`'s bounds for a batch, with one patient in each lane of a vector.

This is far quicker than the single patient's projection, which has the covariates in the lanes.
"""

import functools
import math

import numpy as np

from ..arrays import Floats
from ..kernels.backend import borrowing, inline, lanes, part
from ..kernels.backend.lanes import WIDE, Lanes, aligned_zeros, fma, padded, store
from ..kernels.messages import Status
from ..kernels.numerics import TILE
from ..kernels.rule import Rule, rule_of
from ..kernels.step import block_of
from . import linear_kernel as kernel
from .linear_kernel import HEADER_SIZE, RUNG_SCALES, RUNGS, LinearHeader, Projected, header_of

GROUP = 64  # patients who are bounded together. LLVM does not vectorise a loop over many fewer
_REPAYS_A_TRIANGLE = 3_000_000  # multiplications in a batch
_WIDEST_TRIANGLE = 80  # past this LAPACK starts threads, which stall on a busy machine

type Four = tuple[Lanes, Lanes, Lanes, Lanes]
# The work array has a group's values for each field of `Projected`, then these, then x and z, then the rungs' costs.
_FIELDS = len(Projected._fields)
_SCALE, _COST, _EFFICACY, _TOXICITY, _X = range(_FIELDS * GROUP, (_FIELDS + 5) * GROUP, GROUP)


@inline
def _four_sums(weights: Floats, across: int, down: int, vectors: Floats, start: int, stop: int) -> Four:
    """For k from 0 to 3, the sum over i of weights[k·across + i·down] times the i-th vector."""
    s0 = s1 = s2 = s3 = lanes.wide_splat(0.0)
    for i in range(start, stop):
        vector, at = lanes.wide_load(vectors, i * WIDE), i * down
        s0 = fma(lanes.wide_splat(weights[at]), vector, s0)
        s1 = fma(lanes.wide_splat(weights[at + across]), vector, s1)
        s2 = fma(lanes.wide_splat(weights[at + 2 * across]), vector, s2)
        s3 = fma(lanes.wide_splat(weights[at + 3 * across]), vector, s3)
    return s0, s1, s2, s3


@inline
def _add_squares(four: Four, squares: Lanes) -> Lanes:
    last_two = fma(four[2], four[2], fma(four[3], four[3], lanes.wide_splat(0.0)))
    return squares + fma(four[0], four[0], fma(four[1], four[1], last_two))


@inline
def _project(block: Floats, triangular: bool, rows: Floats, first: int, work: Floats, lane: int) -> None:
    """Write the fields of `Projected` for the vector of patients from row `first`, at this `lane` of their group."""
    header = header_of(block)
    dim, width = header.dim, padded(header.dim)
    tiles, factor = (dim + TILE - 1) // TILE, HEADER_SIZE + TILE * width
    x, z = part(work, _X, width * WIDE), part(work, _X + width * WIDE, width * WIDE)
    x_square = q = u_square = lanes.wide_splat(0.0)
    for j in range(dim):
        vector = lanes.wide_column(rows, first, j)
        store(x, j * WIDE, vector)
        x_square = fma(vector, vector, x_square)
    for tile in range(tiles):
        j = tile * TILE
        four = _four_sums(part(block, factor + j, dim * width - j), 1, width, x, j if triangular else 0, dim)
        for k in range(TILE):
            store(z, (j + k) * WIDE, four[k])
        q = _add_squares(four, q)
    for tile in range(tiles if header.tight else 0):
        j = tile * TILE
        stop = min(j + TILE, dim) if triangular else dim
        four = _four_sums(part(block, factor + j * width, TILE * width), width, 1, z, 0, stop)
        u_square = _add_squares(four, u_square)
    # The two estimates and the two priors lie together, like a tile.
    estimates = _four_sums(part(block, HEADER_SIZE, TILE * width), width, 1, x, 0, dim)
    store(work, lane, x_square)
    store(work, GROUP + lane, q)
    store(work, 2 * GROUP + lane, u_square)
    for k in range(TILE):
        store(work, (3 + k) * GROUP + lane, estimates[k])


@inline
def _patient(work: Floats, lane: int) -> Projected:
    at, n = part(work, lane, (_FIELDS - 1) * GROUP + 1), GROUP
    return Projected(at[0], at[n], at[2 * n], at[3 * n], at[4 * n], at[5 * n], at[6 * n])


@inline
def _bound(rule: Rule, header: LinearHeader, costs: Floats, work: Floats) -> None:
    """Bound a projected group of patients. LLVM vectorises these loops only while each stays this plain."""
    if not header.tight:
        for lane in range(GROUP):
            spans = kernel.paper_spans(rule, header, _patient(work, lane))
            work[_EFFICACY + lane], work[_TOXICITY + lane] = kernel.upper_bounds(rule, spans)
        return
    for lane in range(GROUP):
        rung = kernel.nearest_rung(header, _patient(work, lane))
        work[_SCALE + lane], work[_COST + lane] = RUNG_SCALES[rung], costs[rung]
    for lane in range(GROUP):
        spans = kernel.tight_spans(rule, header, _patient(work, lane), work[_SCALE + lane], work[_COST + lane])
        work[_EFFICACY + lane], work[_TOXICITY + lane] = kernel.upper_bounds(rule, spans)


@functools.partial(borrowing, nogil=True)
def _bound_groups(
    buffer: Floats, triangular: bool, rows: Floats, draws: Floats, efficacy: Floats, toxicity: Floats, work: Floats
) -> int:
    """Bound a group of rows or more, stopping short of any that is refused. Returns how many it did."""
    rule, block = rule_of(buffer), block_of(buffer)
    header, costs = header_of(block), part(work, len(work) - RUNGS, RUNGS)
    for rung in range(RUNGS):
        costs[rung] = kernel.rung_cost(rule, header, rung)
    for done in range(0, len(rows), GROUP):
        first = min(done, len(rows) - GROUP)  # the last group overlaps the one before
        for lane in range(0, GROUP, WIDE):
            _project(block, triangular, rows, first + lane, work, lane)
        valid = True
        for lane in range(GROUP):
            valid &= kernel.check_norm(header, work[lane]) == Status.OK
        if not valid:
            return done
        _bound(rule, header, costs, work)
        for lane in range(GROUP if header.thompson else 0):
            draw = draws[first + lane] if len(draws) else math.nan
            work[_EFFICACY + lane] = kernel.sampled_efficacy(header, _patient(work, lane), draw)
        for lane in range(0, GROUP, WIDE):
            store(efficacy, first + lane, lanes.wide_load(work, _EFFICACY + lane))
            store(toxicity, first + lane, lanes.wide_load(work, _TOXICITY + lane))
    return len(rows)


def bound_rows(buffer: Floats, rows: Floats, draws: Floats, efficacy: Floats, toxicity: Floats) -> int:
    """See `Storage`. Each compiled call is short, so that Ctrl-C is heard."""
    count, dim = rows.shape
    if count < GROUP:
        return 0
    if triangular := dim <= _WIDEST_TRIANGLE and count * dim * dim > _REPAYS_A_TRIANGLE:
        buffer = buffer.copy()
        factor = kernel.matrix_of(block_of(buffer))[4:]
        factor.T[:] = np.linalg.qr(factor.T, mode="r")  # W Wᵀ is the same, and each product is half the work
    work = aligned_zeros(_X + 2 * padded(dim) * WIDE + RUNGS)
    step, done = GROUP * math.ceil(2**23 / max(dim, 64) ** 2), 0
    for start in range(0, count - GROUP + 1, step):
        span = slice(start, start + step)
        done += _bound_groups(buffer, triangular, rows[span], draws[span], efficacy[span], toxicity[span], work)
        if done < span.stop:
            break
    return done
