"""The linear model (Algorithm 1): factored Sherman–Morrison updates and closed-form bounds.

Notation, as in docs/guarantee.md: Σ⁻¹ = W Wᵀ, z = Wᵀx, u = Σ⁻¹x, q = xᵀΣ⁻¹x.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from .codes import Status
from .compile import Floats, inline
from .factor import add_outer, project, pull_back, tiled
from .lanes import LANES, add_scaled, dot, fma, load, load_rest, padded, splat, store, total
from .records import part, record
from .rule import LARGEST_COVARIATE, Bounds, Outcome, refused, uncapped

T = TypeVar("T")
R = TypeVar("R")

RUNGS = 32
# Rung k has regulariser λ·4ᵏ, and spends a share 1/((k+1)(k+2)) of the estimation risk.
RUNG_SCALES = 4.0 ** np.arange(RUNGS)
RUNG_SHRINKS = 1.0 / RUNG_SCALES
RUNG_COSTS = 2.0 * np.log(np.arange(1.0, RUNGS + 1) * np.arange(2.0, RUNGS + 2))
# Rounding error grows like 1e-14·√(tr V/λ) of a bound's width.
PRECISION_LIMIT = 1e26


class Header:
    dim: int
    tight: bool
    thompson: bool
    has_prior: bool
    ridge: float
    root_ridge: float
    log_inverse_risk: float
    margin: float
    context_bound: float
    longest_square: float
    efficacy_noise: float
    efficacy_norm: float
    toxicity_noise: float
    toxicity_norm: float
    thompson_scale: float
    # Learnt:
    count: int
    total_square: float  # tr V
    log_det: float


class Projection:
    """What is known of the latest context. An update reuses the work of the decision before it."""

    fresh: bool
    has_u: bool
    x_square: float
    q: float
    u_square: float
    efficacy: float
    toxicity: float


header_of, HEADER_SIZE = record(Header)
projection_of, PROJECTION_SIZE = record(Projection)


class Parts(NamedTuple):
    header: Header
    efficacy: Floats
    toxicity: Floats
    efficacy_prior: Floats
    toxicity_prior: Floats
    factor: Floats
    latest: Projection
    x: Floats
    z: Floats
    u: Floats


def sizes(dim: int) -> tuple[int, int]:
    """Of the block and the scratch space."""
    return HEADER_SIZE + (4 + tiled(dim)) * padded(dim), PROJECTION_SIZE + 3 * padded(dim)


@inline
def unpack(block: Floats, scratch: Floats, width: int) -> Parts:
    header = header_of(block)
    return Parts(
        header,
        part(block, HEADER_SIZE, width),
        part(block, HEADER_SIZE + width, width),
        part(block, HEADER_SIZE + 2 * width, width),
        part(block, HEADER_SIZE + 3 * width, width),
        part(block, HEADER_SIZE + 4 * width, tiled(header.dim) * width),
        projection_of(scratch),
        part(scratch, PROJECTION_SIZE, width),
        part(scratch, PROJECTION_SIZE + width, width),
        part(scratch, PROJECTION_SIZE + 2 * width, width),
    )


@inline
def _read(parts: Parts, x: Floats) -> Status:
    """Check a context and project it, unless that is already done."""
    header, latest = parts.header, parts.latest
    if len(x) != header.dim:
        return Status.CONTEXT_LENGTH
    if latest.fresh:
        for i in range(len(x)):
            if parts.x[i] != x[i]:
                break
        else:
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
    latest.fresh = latest.has_u = False
    if not latest.x_square <= LARGEST_COVARIATE * LARGEST_COVARIATE:
        return Status.CONTEXT_VALUE
    if latest.x_square > header.longest_square:
        return Status.CONTEXT_PAST_BOUND
    if header.total_square + latest.x_square > PRECISION_LIMIT * header.ridge:
        return Status.CONTEXT_PAST_PRECISION
    latest.q = project(parts.factor, tiled(header.dim), parts.x, parts.z)
    latest.fresh = True
    return Status.OK


@inline
def _find_u(parts: Parts) -> None:
    if not parts.latest.has_u:
        parts.latest.u_square = pull_back(parts.factor, tiled(parts.header.dim), parts.z, parts.u)
        parts.latest.has_u = True


@inline
def _guess(parts: Parts, prior: Floats) -> float:
    return dot(parts.x, prior) if parts.header.has_prior else 0.0


@inline
def paper_radius(header: Header, count: int) -> float:
    """The noise's share of β, for unit noise (Abbasi-Yadkori et al., Theorem 2)."""
    growth = math.log(1.0 + count * header.context_bound**2 / header.ridge)
    return math.sqrt(max(header.dim, 2) * (growth + header.log_inverse_risk))


@inline
def _paper_bounds(parts: Parts) -> tuple[float, float]:
    header, latest = parts.header, parts.latest
    root_q = math.sqrt(latest.q)
    noise, shrinkage = paper_radius(header, header.count) * root_q, header.root_ridge * root_q
    efficacy = latest.efficacy + (header.efficacy_noise * noise + header.efficacy_norm * shrinkage)
    if header.count == 0:  # the paper's initial safe dose
        longest = max(header.context_bound, math.sqrt(latest.x_square))
        return efficacy, latest.toxicity + header.toxicity_norm * longest
    return efficacy, latest.toxicity + (header.toxicity_noise * noise + header.toxicity_norm * shrinkage)


@inline
def _nearest_rung(numerator: float, denominator: float) -> int:
    """The k whose 4ᵏ is nearest the ratio on a log scale. Any pair gives a rung, and every rung is valid."""
    # Subtracting the bit patterns gives the ratio's binary exponent exactly, with no division.
    exponent = int(np.float64(numerator).view(np.int64) - np.float64(denominator).view(np.int64)) >> 52
    return min(max((exponent + 1) >> 1, 0), RUNGS - 1)


@inline
def _tight_bounds(parts: Parts) -> tuple[float, float]:
    """The least of three bounds: from the first ellipsoid, from the most promising one, and from the ball."""
    header, latest = parts.header, parts.latest
    _find_u(parts)
    rung = _nearest_rung(latest.q, 6.0 * header.ridge * latest.u_square)
    regulariser, risk = header.ridge * RUNG_SCALES[rung], 2.0 * header.log_inverse_risk
    mean_trace = header.total_square / (header.dim * header.ridge)
    log_det = min(header.log_det, header.dim * math.log(1.0 + mean_trace * RUNG_SHRINKS[rung]))
    first = (header.log_det + risk + RUNG_COSTS[0]) * latest.q
    best = (log_det + risk + RUNG_COSTS[rung]) * (latest.q + (regulariser - header.ridge) * latest.u_square)

    noise = math.sqrt(min(first, best))
    shrinkage, length = header.ridge * math.sqrt(latest.u_square), math.sqrt(latest.x_square)
    efficacy = latest.efficacy + (header.efficacy_noise * noise + header.efficacy_norm * shrinkage)
    toxicity = latest.toxicity + (header.toxicity_noise * noise + header.toxicity_norm * shrinkage)
    return (
        min(efficacy, _guess(parts, parts.efficacy_prior) + header.efficacy_norm * length),
        min(toxicity, _guess(parts, parts.toxicity_prior) + header.toxicity_norm * length),
    )


@inline
def _bounds(parts: Parts, x: Floats, draw: float) -> Bounds:
    status = _read(parts, x)
    if status != Status.OK:
        return refused(status)
    header, latest = parts.header, parts.latest
    efficacy, toxicity = _tight_bounds(parts) if header.tight else _paper_bounds(parts)
    if header.thompson:
        efficacy = latest.efficacy + draw * header.thompson_scale * math.sqrt(latest.q)
    return uncapped(efficacy, toxicity + header.margin)


@inline
def _learn(parts: Parts, x: Floats, outcome: Outcome) -> Status:
    status = _read(parts, x)
    if status != Status.OK:
        return status
    header, latest = parts.header, parts.latest
    _find_u(parts)
    growth = 1.0 + latest.q
    add_outer(parts.factor, tiled(header.dim), -1.0 / (growth + math.sqrt(growth)), parts.u, parts.z)
    add_scaled(parts.efficacy, (outcome.efficacy - latest.efficacy) / growth, parts.u)
    add_scaled(parts.toxicity, (outcome.toxicity - latest.toxicity) / growth, parts.u)
    header.count += 1
    header.total_square += latest.x_square
    if header.tight:
        header.log_det += math.log(growth)
    latest.fresh = False
    return Status.OK


@inline
def _by_width(model: "LinearKernel", action: Callable[[Parts, Floats, T], R], x: Floats, argument: T) -> R:
    """Run the action. The common widths are spelt as constants, so that their loops compile away."""
    width = padded(header_of(model.block).dim)
    if width == LANES:
        return action(unpack(model.block, model.scratch, LANES), x, argument)
    if width == 2 * LANES:
        return action(unpack(model.block, model.scratch, 2 * LANES), x, argument)
    return action(unpack(model.block, model.scratch, width), x, argument)


class LinearKernel(NamedTuple):
    block: Floats
    scratch: Floats

    def bounds(self, x: Floats, draw: float) -> Bounds:
        return _by_width(self, _bounds, x, draw)

    def learn(self, x: Floats, outcome: Outcome) -> Status:
        return _by_width(self, _learn, x, outcome)

    def skip(self, x: Floats, own: bool) -> Status:
        return _read(unpack(self.block, self.scratch, padded(header_of(self.block).dim)), x)
