"""One round of `Finite`: bound both signals over the surviving candidates, and rule out those that fit badly.

The kernel never calls the user's functions. Its x holds their values at the context: efficacy's, then toxicity's.
A baseline that is a covariate follows them.
"""

import math
from typing import NamedTuple

from ..arrays import Floats
from ..kernels.backend.compile import borrowing
from ..kernels.backend.inlining import inline
from ..kernels.backend.records import part, record
from ..kernels.codes import Status
from ..kernels.guards import judge
from ..kernels.messages import Bounds, Patient, Report, Span
from ..kernels.rule import (
    LARGEST_COVARIATE,
    Rule,
    check_context,
    effect_at,
    on_curve,
    refused,
    upper_reading,
    weight_of,
)
from ..kernels.step import block_of

# exp(-40) is below the rounding of a sum that holds a 1.
NEGLIGIBLE = 40.0


class Header:
    tight: bool
    # Learnt:
    efficacy_size: int
    toxicity_size: int
    count: int
    # The contexts at which a saved state checks its candidates. They end the block, and only Python uses them.
    check_count: int
    check_dim: int


header_of, HEADER_SIZE = record(Header)


class Class(NamedTuple):
    """One signal's candidates."""

    excess: Floats  # residual sum of squares, above the least
    alive: Floats  # 1 for a member of the confidence set
    distance: Floats  # for `Paper`, Σ (f − g)² of every pair


@inline
def class_size(size: int, tight: bool) -> int:
    return 2 * size + (0 if tight else size * size)


@inline
def _class_at(block: Floats, start: int, size: int) -> Class:
    pairs = class_size(size, header_of(block).tight) - 2 * size
    return Class(part(block, start, size), part(block, start + size, size), part(block, start + 2 * size, pairs))


@inline
def unpack(block: Floats) -> tuple[Class, Class]:
    header = header_of(block)
    second = HEADER_SIZE + class_size(header.efficacy_size, header.tight)
    return _class_at(block, HEADER_SIZE, header.efficacy_size), _class_at(block, second, header.toxicity_size)


@inline
def _values(header: Header, x: Floats) -> tuple[Floats, Floats]:
    return part(x, 0, header.efficacy_size), part(x, header.efficacy_size, header.toxicity_size)


@inline
def _check(header: Header, rule: Rule, x: Floats) -> Status:
    status = check_context(x, header.efficacy_size + header.toxicity_size + (rule.baseline_scale > 0.0))
    if status == Status.OK:
        return status
    return Status.CANDIDATE_COUNT if status == Status.CONTEXT_LENGTH else Status.CANDIDATE_VALUE


@inline
def _span(candidates: Class, values: Floats) -> Span:
    low, high = 2.0 * LARGEST_COVARIATE, -2.0 * LARGEST_COVARIATE
    for f in range(len(values)):
        if candidates.alive[f] > 0.0:
            low, high = min(low, values[f]), max(high, values[f])
    return Span(low, high)


@inline
def _spans(block: Floats, x: Floats) -> tuple[Span, Span]:
    header = header_of(block)
    (efficacy, toxicity), (benefits, harms) = unpack(block), _values(header, x)
    harm = _span(toxicity, harms)
    if header.count == 0 and not header.tight:  # the paper's initial safe dose
        harm = Span(harm.low, max(harm.high, 1.0))
    return _span(efficacy, benefits), harm


@inline
def _best(candidates: Class) -> int:
    best, least = 0, math.inf
    for f in range(len(candidates.excess)):
        if candidates.excess[f] < least:
            best, least = f, candidates.excess[f]
    return best


@inline
def _keep_likely(candidates: Class, noise: float, log_inverse_risk: float) -> None:
    """`Tight`: keep f if RSS(f) ≤ 2γ²·(ln(1/δ′) − ln mean exp(−RSS/2γ²)). Ville's inequality keeps the truth."""
    excess, unit = candidates.excess, 2.0 * noise**2
    mixture = 0.0
    for f in range(len(excess)):
        if excess[f] < NEGLIGIBLE * unit:
            mixture += math.exp(-excess[f] / unit)
    cutoff = unit * (math.log(len(excess) / mixture) + log_inverse_risk)
    for f in range(len(excess)):
        candidates.alive[f] = excess[f] <= cutoff


@inline
def _keep_near(candidates: Class, noise: float, log_inverse_risk: float, count: int) -> None:
    """`Paper`: keep f if Σ(f − f̂)² is within Algorithm 2's radius, where f̂ has the least RSS."""
    size, best = len(candidates.alive), _best(candidates)
    printed = 512.0 * (math.log(48.0 * size * math.log(2.0 * (count + 1))) + log_inverse_risk)
    radius = max(printed, 8.0 * noise**2 * (math.log(size) + log_inverse_risk))
    for f in range(size):
        candidates.alive[f] = candidates.distance[best * size + f] <= radius


@inline
def _observe(
    rule: Rule, header: Header, candidates: Class, values: Floats, y: float, noise: float, weight: float
) -> None:
    excess, size = candidates.excess, len(values)
    # Add (y − f)² − (y − pivot)². With the value nearest y as pivot, rounding cannot blur the likely candidates.
    pivot = values[0]
    for f in range(size):
        pivot = values[f] if abs(values[f] - y) < abs(pivot - y) else pivot
    for f in range(size):
        excess[f] += weight * (values[f] - pivot) * ((values[f] - y) + (pivot - y))
    least = excess[_best(candidates)]
    for f in range(size):
        excess[f] -= least
    if header.tight:
        _keep_likely(candidates, noise, rule.log_inverse_risk)
        return
    for f in range(size):
        row, value = part(candidates.distance, f * size, size), values[f]
        for g in range(size):
            row[g] += weight * (values[g] - value) ** 2
    _keep_near(candidates, noise, rule.log_inverse_risk, header.count)


@borrowing
def sizes_in(buffer: Floats) -> tuple[int, int, int, int, int]:
    """The header's counts, which Python reads far faster from here."""
    header = header_of(block_of(buffer))
    return header.efficacy_size, header.toxicity_size, header.count, header.check_count, header.check_dim


@inline
def _best_value(candidates: Class, values: Floats) -> Span:
    """The best candidate's value, which is between the bounds and quicker to find."""
    for f in range(len(values)):
        if candidates.excess[f] == 0.0 and candidates.alive[f] > 0.0:
            return Span(values[f], values[f])
    return _span(candidates, values)


class FiniteKernel(NamedTuple):
    block: Floats
    scratch: Floats

    def assess(self, rule: Rule, levels: Floats, patient: Patient) -> Bounds:
        status = _check(header_of(self.block), rule, patient.x)
        if status != Status.OK:
            return refused(status)
        efficacy, toxicity = _spans(self.block, patient.x)
        return on_curve(rule, patient.allowance, efficacy.high, toxicity.high + rule.margin)

    def forecast(self, rule: Rule, patient: Patient, dose: float) -> tuple[float, float]:
        header, effect, span = header_of(self.block), effect_at(rule, dose), _spans(self.block, patient.x)[1]
        best = patient.x[header.efficacy_size + _best(unpack(self.block)[1])]
        return effect * best if header.count else math.nan, upper_reading(rule, span.high + rule.margin, effect)

    def check(self, rule: Rule, patient: Patient, report: Report) -> Status:
        status = _check(header_of(self.block), rule, patient.x)
        if status != Status.OK or report.dose == 0.0:
            return status
        (efficacy, toxicity), (benefits, harms) = unpack(self.block), _values(header_of(self.block), patient.x)
        if judge(rule, report, _best_value(efficacy, benefits), _best_value(toxicity, harms)) == Status.OK:
            return status
        benefit, harm = _spans(self.block, patient.x)
        return judge(rule, report, benefit, harm)

    def learn(self, rule: Rule, levels: Floats, patient: Patient, report: Report) -> None:
        if report.dose == 0.0:
            return
        header, effect = header_of(self.block), report.effect
        (efficacy, toxicity), (benefits, harms) = unpack(self.block), _values(header, patient.x)
        header.count += 1
        for candidates, values, reading, noise, assay_noise in (
            (efficacy, benefits, report.efficacy, rule.efficacy_noise, rule.efficacy_assay_noise),
            (toxicity, harms, report.toxicity, rule.toxicity_noise, rule.assay_noise),
        ):
            _observe(rule, header, candidates, values, reading / effect, noise, weight_of(noise, assay_noise, effect))
