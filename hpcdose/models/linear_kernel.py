"""One round of `Linear`: project the context, bound both signals, and update.

The symbols are those of docs/guarantee.md. Over the dosed patients, V = Σ x xᵀ and Σ = V + λI. We keep a factor W
with Σ⁻¹ = W Wᵀ, because updating Σ⁻¹ itself loses accuracy on collinear covariates. For a context x,

    z = Wᵀx      q = ‖z‖² = xᵀΣ⁻¹x      u = W z = Σ⁻¹x
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..kernels.backend import inline, part, record
from ..kernels.backend.lanes import LANES, add_scaled, dot, equal, fma, load, load_rest, padded, splat, store, total
from ..kernels.guards import IMPOSSIBLE, judge
from ..kernels.messages import Bounds, Patient, Report, Span, Status
from ..kernels.numerics import add_outer, project, pull_back, tiled
from ..kernels.rule import LARGEST_COVARIATE, Rule, forecast_at, on_curve, refused, shared_weight

RUNGS = 32
# Rung k has regulariser λ·4ᵏ, and spends a share 1/((k+1)(k+2)) of the estimation risk.
RUNG_SCALES = 4.0 ** np.arange(RUNGS)
RUNG_SHRINKS = 1.0 / RUNG_SCALES
RUNG_RISKS = 2.0 * np.log(np.arange(1.0, RUNGS + 1) * np.arange(2.0, RUNGS + 2))
# Rounding error grows like 1e-14·√(tr V/λ) of a bound's width.
PRECISION_LIMIT = 1e26


class LinearHeader:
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


header_of, HEADER_SIZE = record(LinearHeader)


class Latest:
    """What is known of the latest context. An update reuses the work of the decision before it."""

    fresh: bool
    has_u: bool
    step_weight: float  # negative until the step is known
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
    header: LinearHeader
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


def matrix_of(block: Floats) -> Floats:
    """For Python, a view without the padding. Its rows are the two estimates, the two priors, and then those of W."""
    dim = header_of(block).dim
    return block[HEADER_SIZE:].reshape(-1, padded(dim))[: 4 + dim, :dim]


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
def check_norm(header: LinearHeader, x_square: float) -> Status:
    if not x_square <= LARGEST_COVARIATE * LARGEST_COVARIATE:
        return Status.CONTEXT_VALUE
    if x_square > header.longest_square:
        return Status.CONTEXT_PAST_BOUND
    if header.total_square + x_square > PRECISION_LIMIT * header.ridge:
        return Status.CONTEXT_PAST_PRECISION
    return Status.OK


@inline
def paper_radius[Count: (float, Floats)](dim: int, count: Count, growth: float, log_inverse_risk: float) -> Count:
    """√(d·ln((1 + nL²/λ)/δ′)), where `growth` is L²/λ: Abbasi-Yadkori, Pál and Szepesvári (2011), Theorem 2."""
    return np.sqrt(max(dim, 2) * (np.log(1.0 + count * growth) + log_inverse_risk))  # type: ignore[no-any-return]


@inline
def paper_spans(rule: Rule, header: LinearHeader, at: Projected) -> tuple[Span, Span]:
    """xᵀμ̂ ± β·√q, with β = γ·radius + √λ·S."""
    root_q = math.sqrt(at.q)
    efficacy = (rule.efficacy_noise * header.radius + header.efficacy_norm * header.root_ridge) * root_q
    toxicity = (rule.toxicity_noise * header.radius + header.toxicity_norm * header.root_ridge) * root_q
    initial = header.toxicity_norm * max(header.context_bound, math.sqrt(at.x_square))  # the paper's first safe dose
    toxicity = initial if header.count == 0 else toxicity
    return Span(at.efficacy - efficacy, at.efficacy + efficacy), Span(at.toxicity - toxicity, at.toxicity + toxicity)


@inline
def nearest_rung(header: LinearHeader, at: Projected) -> int:
    """The rung nearest q / (6‖u‖²) on a log scale. Even 0/0 gives a rung, and every rung is valid."""
    # Subtracting the bit patterns gives a ratio's binary exponent exactly, with no division.
    bits = np.float64(at.q).view(np.int64) - np.float64(6.0 * header.ridge * at.u_square).view(np.int64)
    return min(max(((int(bits) >> 52) + 1) >> 1, 0), RUNGS - 1)


@inline
def rung_cost(rule: Rule, header: LinearHeader, rung: int) -> float:
    """Dₖ + 2 ln(1/δₖ), which bounds rung k's squared radius for unit noise: Abbasi-Yadkori et al., Theorem 1."""
    by_trace = header.dim * math.log(1.0 + header.total_square / (header.dim * header.ridge) * RUNG_SHRINKS[rung])
    return float(min(header.log_det, by_trace) + (2.0 * rule.log_inverse_risk + RUNG_RISKS[rung]))


@inline
def _tight_span(estimate: float, shrinkage: float, noise: float, prior: float, ball: float) -> Span:
    return Span(max((estimate - shrinkage) - noise, prior - ball), min((estimate + shrinkage) + noise, prior + ball))


@inline
def tight_spans(rule: Rule, header: LinearHeader, at: Projected, scale: float, cost: float) -> tuple[Span, Span]:
    """What three sets all allow: the first ellipsoid, the rung of this scale and cost, and the ball.

    Rung k gives xᵀμ̂ ± (γ·√(cost·(q + (ρₖ − λ)‖u‖²)) + λS‖u‖), where ρₖ = λ·scale.
    """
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
def sampled_efficacy(header: LinearHeader, at: Projected, draw: float) -> float:
    """What Thompson sampling puts in place of efficacy's bound."""
    return at.efficacy + draw * header.thompson_scale * math.sqrt(at.q)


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
    status = check_norm(header, latest.x_square)
    latest.fresh, latest.has_u, latest.step_weight = status == Status.OK, False, -1.0
    if status == Status.OK:
        latest.q = project(parts.factor, parts.rows, parts.x, parts.z)
    return status


@inline
def _find_u(parts: Parts) -> None:
    if not parts.latest.has_u:
        parts.latest.u_square = pull_back(parts.factor, parts.rows, parts.z, parts.u)
        parts.latest.has_u = True


@inline
def _find_step(parts: Parts, weight: float) -> None:
    """All of an update that does not depend on the outcome, for a row of this weight."""
    latest = parts.latest
    if latest.step_weight != weight:
        _find_u(parts)
        growth = 1.0 + weight * latest.q
        latest.gain, latest.shrink = weight / growth, -weight / (growth + math.sqrt(growth))
        latest.log_growth = math.log(growth) if parts.header.tight else 0.0
        latest.step_weight = weight


@inline
def _projected(parts: Parts) -> Projected:
    latest, priors = parts.latest, (0.0, 0.0)
    if parts.header.has_prior:
        priors = dot(parts.x, parts.efficacy_prior), dot(parts.x, parts.toxicity_prior)
    return Projected(latest.x_square, latest.q, latest.u_square, latest.efficacy, latest.toxicity, priors[0], priors[1])


@inline
def _spans(rule: Rule, parts: Parts) -> tuple[Projected, tuple[Span, Span]]:
    """For the context that was just read."""
    header, latest = parts.header, parts.latest
    if not header.tight:
        at = _projected(parts)
        return at, paper_spans(rule, header, at)
    _find_u(parts)
    at = _projected(parts)
    rung = nearest_rung(header, at)
    if rung != latest.rung or latest.cost == 0.0:
        latest.rung, latest.cost = rung, rung_cost(rule, header, rung)
    return at, tight_spans(rule, header, at, RUNG_SCALES[rung], latest.cost)


@inline
def _bounds(parts: Parts, rule: Rule, patient: Patient) -> tuple[Status, float, float]:
    status = _read(parts, patient.x)
    if status != Status.OK:
        return status, 0.0, 0.0
    if parts.latest.efficacy >= 0.0:
        # A dose is all but sure. Branching on that now, not after the bound, lets the processor run ahead.
        _find_step(parts, 1.0)
    at, spans = _spans(rule, parts)
    efficacy, toxicity = upper_bounds(rule, spans)
    return status, sampled_efficacy(parts.header, at, patient.draw) if parts.header.thompson else efficacy, toxicity


@inline
def _learn(parts: Parts, rule: Rule, report: Report) -> None:
    """Sherman–Morrison, on the factor: W ← W − u zᵀ/(1 + q + √(1 + q)) and μ̂ ← μ̂ + u·(y − xᵀμ̂)/(1 + q)."""
    header, latest, weight = parts.header, parts.latest, shared_weight(rule, report)
    _find_step(parts, weight)
    add_outer(parts.factor, parts.rows, latest.shrink, parts.u, parts.z)
    add_scaled(parts.efficacy, (report.efficacy / report.effect - latest.efficacy) * latest.gain, parts.u)
    add_scaled(parts.toxicity, (report.toxicity / report.effect - latest.toxicity) * latest.gain, parts.u)
    header.count += 1
    header.total_square += weight * latest.x_square
    header.log_det += latest.log_growth
    if header.tight:
        latest.cost = rung_cost(rule, header, latest.rung)  # the next patient most likely has this rung too
    else:
        header.radius = paper_radius(header.dim, float(header.count), header.growth, rule.log_inverse_risk)
    latest.fresh = False


@inline
def _parts(model: LinearKernel) -> Parts:
    return unpack(model.block, model.scratch, tiled(header_of(model.block).dim))


@inline
def _by_size[T, R](model: LinearKernel, action: Callable[[Parts, Rule, T], R], rule: Rule, argument: T) -> R:
    """Run the action. The common sizes are spelt as constants, so that their loops compile away."""
    rows = tiled(header_of(model.block).dim)
    if rows == 8:
        return action(unpack(model.block, model.scratch, 8), rule, argument)
    if rows == 12:
        return action(unpack(model.block, model.scratch, 12), rule, argument)
    return action(unpack(model.block, model.scratch, rows), rule, argument)


@inline
def _is_near(error: float, noise: float, effect: float, from_prior: float, norm: float, x_square: float) -> bool:
    return (abs(error) <= IMPOSSIBLE * noise * effect) & (from_prior * from_prior <= norm * norm * x_square)


@inline
def _screen(parts: Parts, rule: Rule, arrival: tuple[Floats, Report]) -> tuple[Status, bool]:
    """Read the context. An outcome near an estimate that is in the ball needs no bounds to be found possible."""
    (x, report), header = arrival, parts.header
    status = _read(parts, x)
    at, effect = _projected(parts), report.effect
    error, from_prior = report.efficacy - effect * at.efficacy, at.efficacy - at.efficacy_prior
    near = _is_near(error, rule.efficacy_noise, effect, from_prior, header.efficacy_norm, at.x_square)
    error, from_prior = report.toxicity - effect * at.toxicity, at.toxicity - at.toxicity_prior
    return status, near & _is_near(error, rule.toxicity_noise, effect, from_prior, header.toxicity_norm, at.x_square)


class LinearKernel(NamedTuple):
    block: Floats
    scratch: Floats

    def assess(self, rule: Rule, levels: Floats, patient: Patient) -> Bounds:
        status, efficacy, toxicity = _by_size(self, _bounds, rule, patient)
        return on_curve(rule, patient.allowance, efficacy, toxicity) if status == Status.OK else refused(status)

    def forecast(self, rule: Rule, patient: Patient, dose: float) -> tuple[float, float]:
        at, (_, span) = _spans(rule, _parts(self))
        return forecast_at(rule, dose, min(max(at.toxicity, span.low), span.high), span.high)

    def check(self, rule: Rule, patient: Patient, report: Report) -> Status:
        if report.dose == 0.0:
            header, x = header_of(self.block), patient.x
            return check_norm(header, dot(x, x)) if len(x) == header.dim else Status.CONTEXT_LENGTH
        status, is_near = _by_size(self, _screen, rule, (patient.x, report))
        if status != Status.OK or is_near:
            return status
        efficacy, toxicity = _spans(rule, _parts(self))[1]
        return judge(rule, report, efficacy, toxicity)

    def learn(self, rule: Rule, levels: Floats, patient: Patient, report: Report) -> None:
        if report.dose > 0.0:
            _by_size(self, _learn, rule, report)
