"""Closed-form upper bounds over the linear model's confidence sets.

Notation, as in docs/guarantee.md: Σ = V + λI, u = Σ⁻¹x and q = xᵀu.
"""

import math
from typing import NamedTuple, TypeVar

import numpy as np

from ...arrays import Floats
from ...kernels.backend.inlining import inline
from ...kernels.backend.records import record
from ...kernels.codes import Status
from ...kernels.messages import Span
from ...kernels.rule import LARGEST_COVARIATE, Rule

Count = TypeVar("Count", float, Floats)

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
    context_bound: float
    growth: float  # L²/λ
    longest_square: float
    efficacy_norm: float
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
def check_norm(header: Header, x_square: float) -> Status:
    if not x_square <= LARGEST_COVARIATE * LARGEST_COVARIATE:
        return Status.CONTEXT_VALUE
    if x_square > header.longest_square:
        return Status.CONTEXT_PAST_BOUND
    if header.total_square + x_square > PRECISION_LIMIT * header.ridge:
        return Status.CONTEXT_PAST_PRECISION
    return Status.OK


@inline
def paper_radius(dim: int, count: Count, growth: float, log_inverse_risk: float) -> Count:
    """The noise's share of β, for unit noise (Abbasi-Yadkori et al., Theorem 2). `growth` is L²/λ."""
    return np.sqrt(max(dim, 2) * (np.log(1.0 + count * growth) + log_inverse_risk))  # type: ignore[no-any-return]


@inline
def paper_spans(rule: Rule, header: Header, at: Projected) -> tuple[Span, Span]:
    root_q = math.sqrt(at.q)
    efficacy = (rule.efficacy_noise * header.radius + header.efficacy_norm * header.root_ridge) * root_q
    toxicity = (rule.toxicity_noise * header.radius + header.toxicity_norm * header.root_ridge) * root_q
    initial = header.toxicity_norm * max(header.context_bound, math.sqrt(at.x_square))  # the paper's first safe dose
    toxicity = initial if header.count == 0 else toxicity
    return Span(at.efficacy - efficacy, at.efficacy + efficacy), Span(at.toxicity - toxicity, at.toxicity + toxicity)


@inline
def nearest_rung(header: Header, at: Projected) -> int:
    """The rung nearest q / (6‖u‖²) on a log scale. Even 0/0 gives a rung, and every rung is valid."""
    # Subtracting the bit patterns gives a ratio's binary exponent exactly, with no division.
    bits = np.float64(at.q).view(np.int64) - np.float64(6.0 * header.ridge * at.u_square).view(np.int64)
    return min(max(((int(bits) >> 52) + 1) >> 1, 0), RUNGS - 1)


@inline
def rung_cost(rule: Rule, header: Header, rung: int) -> float:
    """An upper bound on a rung's squared radius, for unit noise."""
    by_trace = header.dim * math.log(1.0 + header.total_square / (header.dim * header.ridge) * RUNG_SHRINKS[rung])
    return float(min(header.log_det, by_trace) + (2.0 * rule.log_inverse_risk + RUNG_RISKS[rung]))


@inline
def _tight_span(estimate: float, shrinkage: float, noise: float, prior: float, ball: float) -> Span:
    return Span(max((estimate - shrinkage) - noise, prior - ball), min((estimate + shrinkage) + noise, prior + ball))


@inline
def tight_spans(rule: Rule, header: Header, at: Projected, scale: float, cost: float) -> tuple[Span, Span]:
    """What three sets all allow: the first ellipsoid, the rung of this scale and cost, and the ball."""
    first = (header.log_det + (2.0 * rule.log_inverse_risk + RUNG_RISKS[0])) * at.q
    noise = math.sqrt(min(first, cost * (at.q + header.ridge * (scale - 1.0) * at.u_square)))
    shrinkage, length = header.ridge * math.sqrt(at.u_square), math.sqrt(at.x_square)
    benefit, harm = header.efficacy_norm, header.toxicity_norm
    return (
        _tight_span(at.efficacy, benefit * shrinkage, rule.efficacy_noise * noise, at.efficacy_prior, benefit * length),
        _tight_span(at.toxicity, harm * shrinkage, rule.toxicity_noise * noise, at.toxicity_prior, harm * length),
    )


@inline
def upper_bounds(rule: Rule, spans: tuple[Span, Span]) -> tuple[float, float]:
    return spans[0].high, spans[1].high + rule.margin


@inline
def sampled_efficacy(header: Header, at: Projected, draw: float) -> float:
    """What Thompson sampling puts in place of efficacy's bound."""
    return at.efficacy + draw * header.thompson_scale * math.sqrt(at.q)
