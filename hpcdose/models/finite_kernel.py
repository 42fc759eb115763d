"""One round of `Finite`: bound both signals over the surviving candidates, and rule out those that fit badly.

The kernel never calls the user's functions. Its x holds their values at the context: efficacy's, then toxicity's.
A baseline that is a covariate follows them.
"""

import math
from typing import NamedTuple

from ..arrays import Floats
from ..kernels.backend.inlining import inline
from ..kernels.backend.records import part, record
from ..kernels.guards import judge
from ..kernels.messages import Bounds, Patient, Report, Span, Status
from ..kernels.rule import Rule, check_context, effect_at, on_curve, refused, upper_reading, weight_of

# exp(-40) is below the rounding of a sum that holds a 1.
NEGLIGIBLE = 40.0


class Class:
    """One signal's candidates."""

    size: int
    excess: Floats  # residual sum of squares, above the least
    alive: Floats  # 1 for a member of the confidence set
    distance: Floats  # for `Paper`, Σ (f − g)² of every pair


class Classes:
    tight: bool
    count: int
    efficacy: Class
    toxicity: Class
    # The contexts at which a saved state checks its candidates. They end the block, and only Python uses them.
    check_count: int
    check_dim: int


classes_of, _ = record(Classes)


@inline
def _values(both: Classes, x: Floats) -> tuple[Floats, Floats]:
    return part(x, 0, both.efficacy.size), part(x, both.efficacy.size, both.toxicity.size)


@inline
def _check(both: Classes, rule: Rule, x: Floats) -> Status:
    status = check_context(x, both.efficacy.size + both.toxicity.size + (rule.baseline_scale > 0.0))
    if status == Status.OK:
        return status
    return Status.CANDIDATE_COUNT if status == Status.CONTEXT_LENGTH else Status.CANDIDATE_VALUE


@inline
def _span(candidates: Class, values: Floats) -> Span:
    low, high = math.inf, -math.inf
    for f in range(len(values)):
        if candidates.alive[f] > 0.0:
            low, high = min(low, values[f]), max(high, values[f])
    return Span(low, high)


@inline
def _spans(both: Classes, x: Floats) -> tuple[Span, Span]:
    benefits, harms = _values(both, x)
    harm = _span(both.toxicity, harms)
    if both.count == 0 and not both.tight:  # the paper's initial safe dose
        harm = Span(harm.low, max(harm.high, 1.0))
    return _span(both.efficacy, benefits), harm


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
    rule: Rule, both: Classes, candidates: Class, values: Floats, y: float, noise: float, weight: float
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
    if both.tight:
        _keep_likely(candidates, noise, rule.log_inverse_risk)
        return
    for f in range(size):
        row, value = part(candidates.distance, f * size, size), values[f]
        for g in range(size):
            row[g] += weight * (values[g] - value) ** 2
    _keep_near(candidates, noise, rule.log_inverse_risk, both.count)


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
        status = _check(classes_of(self.block), rule, patient.x)
        if status != Status.OK:
            return refused(status)
        efficacy, toxicity = _spans(classes_of(self.block), patient.x)
        return on_curve(rule, patient.allowance, efficacy.high, toxicity.high + rule.margin)

    def forecast(self, rule: Rule, patient: Patient, dose: float) -> tuple[float, float]:
        both, effect = classes_of(self.block), effect_at(rule, dose)
        best = patient.x[both.efficacy.size + _best(both.toxicity)] if both.count else math.nan
        return effect * best, upper_reading(rule, _spans(both, patient.x)[1].high + rule.margin, effect)

    def check(self, rule: Rule, patient: Patient, report: Report) -> Status:
        both = classes_of(self.block)
        status = _check(both, rule, patient.x)
        if status != Status.OK or report.dose == 0.0:
            return status
        benefits, harms = _values(both, patient.x)
        efficacy, toxicity = _best_value(both.efficacy, benefits), _best_value(both.toxicity, harms)
        if judge(rule, report, efficacy, toxicity) != Status.OK:
            efficacy, toxicity = _spans(both, patient.x)
        return judge(rule, report, efficacy, toxicity)

    def learn(self, rule: Rule, levels: Floats, patient: Patient, report: Report) -> None:
        if report.dose == 0.0:
            return
        both, effect = classes_of(self.block), report.effect
        benefits, harms = _values(both, patient.x)
        both.count += 1
        for candidates, values, reading, noise, assay_noise in (
            (both.efficacy, benefits, report.efficacy, rule.efficacy_noise, rule.efficacy_assay_noise),
            (both.toxicity, harms, report.toxicity, rule.toxicity_noise, rule.assay_noise),
        ):
            _observe(rule, both, candidates, values, reading / effect, noise, weight_of(noise, assay_noise, effect))
