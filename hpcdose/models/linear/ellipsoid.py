"""Closed-form upper bounds over the linear model's confidence sets.

Notation, as in docs/guarantee.md: Σ = V + λI, u = Σ⁻¹x and q = xᵀu.
"""

import math
from typing import NamedTuple

import numpy as np

from ...kernels.backend.compile import inline
from ...kernels.backend.records import record
from ...kernels.codes import Status
from ...kernels.rule import LARGEST_COVARIATE

RUNGS = 32
# Rung k has regulariser λ·4ᵏ, and spends a share 1/((k+1)(k+2)) of the estimation risk.
RUNG_SCALES = 4.0 ** np.arange(RUNGS)
RUNG_SHRINKS = 1.0 / RUNG_SCALES
RUNG_RISKS = 2.0 * np.log(np.arange(1.0, RUNGS + 1) * np.arange(2.0, RUNGS + 2))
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
    log_det: float  # for `Tight`
    radius: float  # for `Paper`


header_of, HEADER_SIZE = record(Header)


class Projected(NamedTuple):
    """All that the bounds need to know of a context."""

    x_square: float
    q: float
    u_square: float
    efficacy: float
    toxicity: float
    efficacy_prior: float
    toxicity_prior: float


@inline
def check_length(header: Header, x_square: float) -> Status:
    if not x_square <= LARGEST_COVARIATE * LARGEST_COVARIATE:
        return Status.CONTEXT_VALUE
    if x_square > header.longest_square:
        return Status.CONTEXT_PAST_BOUND
    if header.total_square + x_square > PRECISION_LIMIT * header.ridge:
        return Status.CONTEXT_PAST_PRECISION
    return Status.OK


@inline
def paper_radius(header: Header) -> float:
    """The noise's share of β, for unit noise (Abbasi-Yadkori et al., Theorem 2)."""
    growth = math.log(1.0 + header.count * header.context_bound**2 / header.ridge)
    return math.sqrt(max(header.dim, 2) * (growth + header.log_inverse_risk))


@inline
def paper_bounds(header: Header, at: Projected) -> tuple[float, float]:
    root_q, radius = math.sqrt(at.q), header.radius
    efficacy = at.efficacy + (header.efficacy_noise * radius + header.efficacy_norm * header.root_ridge) * root_q
    if header.count == 0:  # the paper's initial safe dose
        return efficacy, at.toxicity + header.toxicity_norm * max(header.context_bound, math.sqrt(at.x_square))
    return efficacy, at.toxicity + (header.toxicity_noise * radius + header.toxicity_norm * header.root_ridge) * root_q


@inline
def nearest_rung(header: Header, at: Projected) -> int:
    """The rung nearest q / (6‖u‖²) on a log scale. Even 0/0 gives a rung, and every rung is valid."""
    # Subtracting the bit patterns gives a ratio's binary exponent exactly, with no division.
    bits = np.float64(at.q).view(np.int64) - np.float64(6.0 * header.ridge * at.u_square).view(np.int64)
    return min(max(((int(bits) >> 52) + 1) >> 1, 0), RUNGS - 1)


@inline
def rung_cost(header: Header, rung: int) -> float:
    """An upper bound on a rung's squared radius, for unit noise."""
    by_trace = header.dim * math.log(1.0 + header.total_square / (header.dim * header.ridge) * RUNG_SHRINKS[rung])
    return float(min(header.log_det, by_trace) + (2.0 * header.log_inverse_risk + RUNG_RISKS[rung]))


@inline
def tight_bounds(header: Header, at: Projected, scale: float, cost: float) -> tuple[float, float]:
    """The least of three bounds: from the first ellipsoid, from the rung of this scale and cost, and from the ball."""
    first = (header.log_det + (2.0 * header.log_inverse_risk + RUNG_RISKS[0])) * at.q
    noise = math.sqrt(min(first, cost * (at.q + header.ridge * (scale - 1.0) * at.u_square)))
    shrinkage, length = header.ridge * math.sqrt(at.u_square), math.sqrt(at.x_square)
    efficacy = (at.efficacy + header.efficacy_norm * shrinkage) + header.efficacy_noise * noise
    toxicity = (at.toxicity + header.toxicity_norm * shrinkage) + header.toxicity_noise * noise
    return (
        min(efficacy, at.efficacy_prior + header.efficacy_norm * length),
        min(toxicity, at.toxicity_prior + header.toxicity_norm * length),
    )


@inline
def finish(header: Header, at: Projected, uppers: tuple[float, float], draw: float) -> tuple[float, float]:
    """Add the margin to toxicity. Thompson sampling swaps efficacy's bound for a draw."""
    efficacy = at.efficacy + draw * header.thompson_scale * math.sqrt(at.q) if header.thompson else uppers[0]
    return efficacy, uppers[1] + header.margin
