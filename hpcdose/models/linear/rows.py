"""The linear model's bounds for a batch, with one patient in each lane of a vector.

For a small dim this is far quicker than the single patient's projection, which has the covariates in the lanes.
"""

import math
from typing import TypeAlias

from ...kernels.backend.compile import Floats, borrowing
from ...kernels.backend.inlining import inline
from ...kernels.backend.lanes import (
    WIDE,
    Lanes,
    add,
    fma,
    padded,
    store,
    wide_column,
    wide_load,
    wide_repeat,
    wide_zeros,
)
from ...kernels.backend.records import part
from ...kernels.codes import Status
from ...kernels.factor import TILE, tiled
from ...kernels.rule import Rule, rule_of
from ...kernels.step import block_of
from .ellipsoid import (
    HEADER_SIZE,
    RUNG_SCALES,
    RUNGS,
    Header,
    Projected,
    check_norm,
    finish,
    header_of,
    nearest_rung,
    paper_spans,
    rung_cost,
    tight_spans,
)

# Outside these, the single patient's path is as quick, and spares a compilation.
FEWEST, WIDEST = 128, 64
MOST = 2**17  # in one call, so that Ctrl-C is heard

Four: TypeAlias = tuple[Lanes, Lanes, Lanes, Lanes]
# The work array has a vector for each field of `Projected`, then these, then x and z, and last the rungs' costs.
_FIELDS = len(Projected._fields)
_DRAW, _SCALE, _COST, _EFFICACY, _TOXICITY, _X = range(_FIELDS * WIDE, (_FIELDS + 6) * WIDE, WIDE)


def work_size(dim: int) -> int:
    return _X + 2 * padded(dim) * WIDE + RUNGS


@inline
def _four_sums(weights: Floats, across: int, down: int, vectors: Floats, count: int) -> Four:
    """For k from 0 to 3, the sum over i of weights[k·across + i·down] times the i-th vector."""
    s0 = s1 = s2 = s3 = wide_zeros()
    for i in range(count):
        lanes, at = wide_load(vectors, i * WIDE), i * down
        s0, s1 = fma(wide_repeat(weights, at), lanes, s0), fma(wide_repeat(weights, at + across), lanes, s1)
        s2, s3 = (
            fma(wide_repeat(weights, at + 2 * across), lanes, s2),
            fma(wide_repeat(weights, at + 3 * across), lanes, s3),
        )
    return s0, s1, s2, s3


@inline
def _add_squares(four: Four, squares: Lanes) -> Lanes:
    return add(
        squares,
        fma(four[0], four[0], fma(four[1], four[1], fma(four[2], four[2], fma(four[3], four[3], wide_zeros())))),
    )


@inline
def _project(block: Floats, size: int, rows: Floats, first: int, work: Floats) -> None:
    """Write the fields of `Projected` for a vector of patients, a vector for each field. `size` is `tiled(dim)`."""
    header, width = header_of(block), padded(size)
    dim, factor = header.dim, HEADER_SIZE + TILE * width
    x, z = part(work, _X, width * WIDE), part(work, _X + width * WIDE, width * WIDE)
    x_square = q = u_square = wide_zeros()
    for j in range(dim):
        lanes = wide_column(rows, first, j)
        store(x, j * WIDE, lanes)
        x_square = fma(lanes, lanes, x_square)
    for tile in range(size // TILE):
        j = tile * TILE
        four = _four_sums(part(block, factor + j, dim * width - j), 1, width, x, dim)
        for k in range(TILE):
            store(z, (j + k) * WIDE, four[k])
        q = _add_squares(four, q)
    if header.tight:
        for tile in range(size // TILE):
            u_square = _add_squares(
                _four_sums(part(block, factor + tile * TILE * width, TILE * width), width, 1, z, dim), u_square
            )
    # The two estimates and the two priors lie together, like a tile.
    estimates = _four_sums(part(block, HEADER_SIZE, TILE * width), width, 1, x, dim)
    store(work, 0, x_square)
    store(work, WIDE, q)
    store(work, 2 * WIDE, u_square)
    for k in range(TILE):
        store(work, (3 + k) * WIDE, estimates[k])


@inline
def _patient(work: Floats, lane: int) -> Projected:
    at = part(work, lane, (_FIELDS - 1) * WIDE + 1)
    return Projected(at[0], at[WIDE], at[2 * WIDE], at[3 * WIDE], at[4 * WIDE], at[5 * WIDE], at[6 * WIDE])


@inline
def _bound(rule: Rule, header: Header, costs: Floats, work: Floats) -> None:
    """Bound a projected vector of patients. LLVM vectorises these loops only while each stays this plain."""
    if not header.tight:
        for lane in range(WIDE):
            at = _patient(work, lane)
            spans = paper_spans(rule, header, at)
            work[_EFFICACY + lane], work[_TOXICITY + lane] = finish(rule, header, at, spans, work[_DRAW + lane])
        return
    for lane in range(WIDE):
        rung = nearest_rung(header, _patient(work, lane))
        work[_SCALE + lane], work[_COST + lane] = RUNG_SCALES[rung], costs[rung]
    for lane in range(WIDE):
        at = _patient(work, lane)
        spans = tight_spans(rule, header, at, work[_SCALE + lane], work[_COST + lane])
        work[_EFFICACY + lane], work[_TOXICITY + lane] = finish(rule, header, at, spans, work[_DRAW + lane])


def _bound_rows(buffer: Floats, rows: Floats, draws: Floats, efficacy: Floats, toxicity: Floats, work: Floats) -> int:
    """Bound whole vectors of leading rows, stopping short of any that is refused. Returns how many it did."""
    rule, block = rule_of(buffer), block_of(buffer)
    header = header_of(block)
    costs, size = part(work, len(work) - RUNGS, RUNGS), tiled(header.dim)
    for rung in range(RUNGS):
        costs[rung] = rung_cost(rule, header, rung)
    for group in range(len(rows) // WIDE):
        first = group * WIDE
        # The common sizes are spelt as constants, so that their loops compile away.
        if size == 8:
            _project(block, 8, rows, first, work)
        elif size == 12:
            _project(block, 12, rows, first, work)
        else:
            _project(block, size, rows, first, work)
        valid = True
        for lane in range(WIDE):
            valid &= check_norm(header, work[lane]) == Status.OK
        if not valid:
            return first
        for lane in range(WIDE):
            work[_DRAW + lane] = draws[first + lane] if len(draws) else math.nan
        _bound(rule, header, costs, work)
        store(efficacy, first, wide_load(work, _EFFICACY))
        store(toxicity, first, wide_load(work, _TOXICITY))
    return len(rows) & -WIDE


bound_rows = borrowing(_bound_rows, nogil=True)
