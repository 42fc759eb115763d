"""The linear model (Algorithm 1): Sherman–Morrison updates of a factor, Σ⁻¹ = W Wᵀ.

Updating the factor keeps q = ‖z‖², with z = Wᵀx, accurate and never negative.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ...arrays import Floats
from ...kernels.backend.inlining import inline
from ...kernels.backend.lanes import LANES, add_scaled, dot, equal, fma, load, load_rest, padded, splat, store, total
from ...kernels.backend.records import part, record
from ...kernels.codes import Status
from ...kernels.factor import add_outer, project, pull_back, tiled
from ...kernels.guards import IMPOSSIBLE, judge
from ...kernels.messages import Bounds, Patient, Report, Span
from ...kernels.rule import Rule, effect_at, on_curve, refused, shared_weight, upper_reading
from .ellipsoid import (
    HEADER_SIZE,
    RUNG_SCALES,
    Header,
    Projected,
    check_norm,
    header_of,
    nearest_rung,
    paper_radius,
    paper_spans,
    rung_cost,
    sampled_efficacy,
    tight_spans,
    upper_bounds,
)

T = TypeVar("T")
R = TypeVar("R")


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
    latest, efficacy_prior, toxicity_prior = parts.latest, 0.0, 0.0
    if parts.header.has_prior:
        efficacy_prior, toxicity_prior = dot(parts.x, parts.efficacy_prior), dot(parts.x, parts.toxicity_prior)
    return Projected(
        latest.x_square, latest.q, latest.u_square, latest.efficacy, latest.toxicity, efficacy_prior, toxicity_prior
    )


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
def _parts(model: "LinearKernel") -> Parts:
    return unpack(model.block, model.scratch, tiled(header_of(model.block).dim))


@inline
def _by_size(model: "LinearKernel", action: Callable[[Parts, Rule, T], R], rule: Rule, argument: T) -> R:
    """Run the action. The common sizes are spelt as constants, so that their loops compile away."""
    rows = tiled(header_of(model.block).dim)
    if rows == 8:
        return action(unpack(model.block, model.scratch, 8), rule, argument)
    if rows == 12:
        return action(unpack(model.block, model.scratch, 12), rule, argument)
    return action(unpack(model.block, model.scratch, rows), rule, argument)


@inline
def _is_near(
    reading: float, effect: float, estimate: float, noise: float, from_prior: float, ball_square: float
) -> bool:
    return (abs(reading - effect * estimate) <= IMPOSSIBLE * noise * effect) & (from_prior * from_prior <= ball_square)


@inline
def _screen(parts: Parts, rule: Rule, arrival: tuple[Floats, Report]) -> tuple[Status, bool]:
    """Read the context. An outcome near an estimate that is in the ball needs no bounds to be found possible."""
    (x, report), header = arrival, parts.header
    status = _read(parts, x)
    at = _projected(parts)
    benefit = header.efficacy_norm * header.efficacy_norm * at.x_square
    harm = header.toxicity_norm * header.toxicity_norm * at.x_square
    near = _is_near(
        report.efficacy, report.effect, at.efficacy, rule.efficacy_noise, at.efficacy - at.efficacy_prior, benefit
    )
    near &= _is_near(
        report.toxicity, report.effect, at.toxicity, rule.toxicity_noise, at.toxicity - at.toxicity_prior, harm
    )
    return status, near


class LinearKernel(NamedTuple):
    block: Floats
    scratch: Floats

    def assess(self, rule: Rule, levels: Floats, patient: Patient) -> Bounds:
        status, efficacy, toxicity = _by_size(self, _bounds, rule, patient)
        return on_curve(rule, efficacy, toxicity) if status == Status.OK else refused(status)

    def forecast(self, rule: Rule, patient: Patient, dose: float) -> tuple[float, float]:
        at, spans = _spans(rule, _parts(self))
        effect, upper = effect_at(rule, dose), spans[1].high
        return effect * min(max(at.toxicity, spans[1].low), upper), upper_reading(rule, upper + rule.margin, effect)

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
