"""The linear model (Algorithm 1): Sherman–Morrison updates of a factor, Σ⁻¹ = W Wᵀ.

Updating the factor keeps q = ‖z‖², with z = Wᵀx, accurate and never negative.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ...kernels.backend.compile import Floats, inline
from ...kernels.backend.lanes import LANES, add_scaled, dot, equal, fma, load, load_rest, padded, splat, store, total
from ...kernels.backend.records import part, record
from ...kernels.codes import Status
from ...kernels.rule import Bounds, Outcome, refused, uncapped
from . import rows as linear_rows
from .ellipsoid import (
    HEADER_SIZE,
    RUNG_SCALES,
    Header,
    Projected,
    check_length,
    finish,
    header_of,
    nearest_rung,
    paper_bounds,
    paper_radius,
    rung_cost,
    tight_bounds,
)
from .factor import add_outer, project, pull_back, tiled

T = TypeVar("T")
R = TypeVar("R")


class Latest:
    """What is known of the latest context. An update reuses the work of the decision before it."""

    fresh: bool
    has_u: bool
    has_step: bool
    x_square: float
    q: float
    u_square: float
    efficacy: float
    toxicity: float
    gain: float
    shrink: float
    log_growth: float
    rung: int
    cost: float  # of that rung, or 0 if not yet known


latest_of, LATEST_SIZE = record(Latest)


class Parts(NamedTuple):
    header: Header
    efficacy: Floats
    toxicity: Floats
    efficacy_prior: Floats
    toxicity_prior: Floats
    factor: Floats
    rows: int
    latest: Latest
    x: Floats
    z: Floats
    u: Floats


def sizes(dim: int) -> tuple[int, int]:
    """Of the block and the scratch space."""
    return HEADER_SIZE + (4 + tiled(dim)) * padded(dim), LATEST_SIZE + 3 * padded(dim)


@inline
def unpack(block: Floats, scratch: Floats, rows: int) -> Parts:
    """`rows` is `tiled(dim)`."""
    header, width = header_of(block), padded(rows)
    return Parts(
        header,
        part(block, HEADER_SIZE, width),
        part(block, HEADER_SIZE + width, width),
        part(block, HEADER_SIZE + 2 * width, width),
        part(block, HEADER_SIZE + 3 * width, width),
        part(block, HEADER_SIZE + 4 * width, rows * width),
        rows,
        latest_of(scratch),
        part(scratch, LATEST_SIZE, width),
        part(scratch, LATEST_SIZE + width, width),
        part(scratch, LATEST_SIZE + 2 * width, width),
    )


@inline
def _read(parts: Parts, x: Floats) -> Status:
    """Check a context and project it, unless that is already done."""
    header, latest = parts.header, parts.latest
    if len(x) != header.dim:
        return Status.CONTEXT_LENGTH
    same = latest.fresh != 0
    for column in range(len(parts.x) // LANES):
        same &= equal(load_rest(x, column * LANES), load(parts.x, column * LANES))
    if same:
        return Status.OK

    squares = efficacy = toxicity = splat(0.0)
    for column in range(len(parts.x) // LANES):
        j = column * LANES
        lanes = load_rest(x, j)
        store(parts.x, j, lanes)
        squares = fma(lanes, lanes, squares)
        efficacy = fma(lanes, load(parts.efficacy, j), efficacy)
        toxicity = fma(lanes, load(parts.toxicity, j), toxicity)
    latest.x_square, latest.efficacy, latest.toxicity = total(squares), total(efficacy), total(toxicity)
    status = check_length(header, latest.x_square)
    latest.fresh, latest.has_u, latest.has_step = status == Status.OK, False, False
    if status == Status.OK:
        latest.q = project(parts.factor, parts.rows, parts.x, parts.z)
    return status


@inline
def _find_u(parts: Parts) -> None:
    if not parts.latest.has_u:
        parts.latest.u_square = pull_back(parts.factor, parts.rows, parts.z, parts.u)
        parts.latest.has_u = True


@inline
def _find_step(parts: Parts) -> None:
    """All of an update that does not depend on the outcome."""
    latest = parts.latest
    if not latest.has_step:
        _find_u(parts)
        growth = 1.0 + latest.q
        latest.gain, latest.shrink = 1.0 / growth, -1.0 / (growth + math.sqrt(growth))
        latest.log_growth = math.log(growth) if parts.header.tight else 0.0
        latest.has_step = True


@inline
def _projected(parts: Parts) -> Projected:
    latest, efficacy_prior, toxicity_prior = parts.latest, 0.0, 0.0
    if parts.header.has_prior:
        efficacy_prior, toxicity_prior = dot(parts.x, parts.efficacy_prior), dot(parts.x, parts.toxicity_prior)
    return Projected(
        latest.x_square, latest.q, latest.u_square, latest.efficacy, latest.toxicity, efficacy_prior, toxicity_prior
    )


@inline
def _bounds(parts: Parts, x: Floats, draw: float) -> Bounds:
    status = _read(parts, x)
    if status != Status.OK:
        return refused(status)
    header, latest = parts.header, parts.latest
    if latest.efficacy >= 0.0:
        # A dose is all but sure. Branching on that now, not after the bound, lets the processor run ahead.
        _find_step(parts)
    if header.tight:
        _find_u(parts)
        at = _projected(parts)
        rung = nearest_rung(header, at)
        if rung != latest.rung or latest.cost == 0.0:
            latest.rung, latest.cost = rung, rung_cost(header, rung)
        uppers = tight_bounds(header, at, RUNG_SCALES[rung], latest.cost)
    else:
        at = _projected(parts)
        uppers = paper_bounds(header, at)
    efficacy, toxicity = finish(header, at, uppers, draw)
    return uncapped(efficacy, toxicity)


@inline
def _learn(parts: Parts, x: Floats, outcome: Outcome) -> Status:
    status = _read(parts, x)
    if status != Status.OK:
        return status
    header, latest = parts.header, parts.latest
    _find_step(parts)
    add_outer(parts.factor, parts.rows, latest.shrink, parts.u, parts.z)
    add_scaled(parts.efficacy, (outcome.efficacy - latest.efficacy) * latest.gain, parts.u)
    add_scaled(parts.toxicity, (outcome.toxicity - latest.toxicity) * latest.gain, parts.u)
    header.count += 1
    header.total_square += latest.x_square
    header.log_det += latest.log_growth
    if header.tight:
        latest.cost = rung_cost(header, latest.rung)  # the next patient most likely has this rung too
    else:
        header.radius = paper_radius(header)
    latest.fresh = False
    return Status.OK


@inline
def _by_size(model: "LinearKernel", action: Callable[[Parts, Floats, T], R], x: Floats, argument: T) -> R:
    """Run the action. The common sizes are spelt as constants, so that their loops compile away."""
    rows = tiled(header_of(model.block).dim)
    if rows == 8:
        return action(unpack(model.block, model.scratch, 8), x, argument)
    if rows == 12:
        return action(unpack(model.block, model.scratch, 12), x, argument)
    return action(unpack(model.block, model.scratch, rows), x, argument)


class LinearKernel(NamedTuple):
    block: Floats
    scratch: Floats

    def bounds(self, x: Floats, draw: float) -> Bounds:
        return _by_size(self, _bounds, x, draw)

    def learn(self, x: Floats, outcome: Outcome) -> Status:
        return _by_size(self, _learn, x, outcome)

    def skip(self, x: Floats, own: bool) -> Status:
        header = header_of(self.block)
        return check_length(header, dot(x, x)) if len(x) == header.dim else Status.CONTEXT_LENGTH

    def bound_rows(self, rows: Floats, draws: Floats, efficacy: Floats, toxicity: Floats, work: Floats) -> int:
        return linear_rows.bound_rows(self.block, rows, draws, efficacy, toxicity, work)
