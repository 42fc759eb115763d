"""The dose rule and the steps after it. They exist here only, and serve every model."""

import math
from typing import NamedTuple

from .backend.compile import Floats, inline
from .backend.records import record
from .codes import Reason, Status

ROUNDING_GUARD = 1.0 + 1e-12
LARGEST_COVARIATE = 1e50
LARGEST_OUTCOME = 1e100


class Rule:
    """What every state holds, whatever its model."""

    threshold: float
    maximum: float
    exponent: float
    saturation: float
    level_count: int
    scratch_size: int
    needs_efficacy: bool
    needs_draw: bool
    brake_limit: float
    brake_rise: float
    brake_fall: float
    # Learnt:
    patients: int
    dosed: int
    policy_dosed: int
    overdoses: int
    brake_evidence: float


rule_of, RULE_SIZE = record(Rule)


class Bounds(NamedTuple):
    """A model's answer about one patient, at full dose. It may also cap the dose, and say why."""

    status: Status
    efficacy: float
    toxicity: float
    cap: float
    cap_reason: Reason
    no_level_reason: Reason


class Choice(NamedTuple):
    """A decision, inside compiled code: it has the fields of `Decision`."""

    dose: float
    max_safe_dose: float
    efficacy_bound: float
    toxicity_bound: float
    reason: Reason


class Outcome(NamedTuple):
    """A dosed patient. Efficacy and toxicity are scaled to full dose, by dividing by `effect`."""

    dose: float
    effect: float
    efficacy: float
    toxicity: float
    overdosed: bool
    own: bool


@inline
def uncapped(efficacy: float, toxicity: float) -> Bounds:
    return Bounds(Status.OK, efficacy, toxicity, math.inf, Reason.TOXICITY_LIMITED, Reason.NO_SAFE_LEVEL)


@inline
def refused(status: Status) -> Bounds:
    return Bounds(status, 0.0, math.inf, 0.0, Reason.TOXICITY_LIMITED, Reason.NO_SAFE_LEVEL)


@inline
def check_context(x: Floats, dim: int) -> Status:
    if len(x) != dim:
        return Status.CONTEXT_LENGTH
    valid = True
    for i in range(dim):
        valid &= abs(float(x[i])) <= LARGEST_COVARIATE
    return Status.OK if valid else Status.CONTEXT_VALUE


@inline
def effect_of(fraction: float, exponent: float, saturation: float) -> float:
    """The dose-response curve. It is a power with no saturation, and a Hill curve with some."""
    if exponent == 1.0 and saturation == 0.0:
        return fraction
    power = math.pow(fraction, exponent)
    return power * (1.0 + saturation) / (1.0 + saturation * power)


@inline
def fraction_for(effect: float, exponent: float, saturation: float) -> float:
    """The inverse of `effect_of`. A result too small to keep its digits is zero."""
    if exponent == 1.0 and saturation == 0.0:
        return effect
    fraction = math.pow(effect / (1.0 + saturation * (1.0 - effect)), 1.0 / exponent)
    return fraction if fraction > 1e-250 else 0.0


@inline
def safe_effect(threshold: float, toxicity_bound: float) -> float:
    """The dose rule: τ / max(τ, bound). A NaN bound gives NaN, never a full dose."""
    guarded = toxicity_bound * ROUNDING_GUARD
    return 1.0 if guarded <= threshold else threshold / guarded


@inline
def count_up_to(ascending: Floats, value: float) -> int:
    """How many of the values are at most `value`."""
    low, size = 0, len(ascending)
    while size > 0:
        half = size >> 1
        low = low + size - half if ascending[low + half] <= value else low
        size = half
    return low


@inline
def round_down(dose: float, levels: Floats) -> float:
    if len(levels) == 0:
        return dose
    below = count_up_to(levels, dose)
    return levels[below - 1] if below > 0 else 0.0


@inline
def braked(rule: Rule) -> bool:
    return rule.brake_evidence >= rule.brake_limit


@inline
def watch(rule: Rule, overdosed: bool) -> None:
    """Count one of the policy's own doses, and test sequentially that the overdose rate is at most δ."""
    rule.policy_dosed += 1
    rule.overdoses += overdosed
    if not braked(rule):  # later outcomes never release the brake
        stake = 1.0 / (rule.policy_dosed * (rule.policy_dosed + 1.0))
        rule.brake_evidence = (rule.brake_evidence + stake) * (rule.brake_rise if overdosed else rule.brake_fall)


@inline
def choose(rule: Rule, levels: Floats, bounds: Bounds) -> Choice:
    """Bounds to dose: the rule, the curve, the unit, the model's cap, the levels, the brake."""
    effect = safe_effect(rule.threshold, bounds.toxicity)
    safe = rule.maximum * fraction_for(effect, rule.exponent, rule.saturation)
    reason = Reason.FULL_DOSE if effect == 1.0 else Reason.TOXICITY_LIMITED
    if bounds.cap <= safe and bounds.cap < rule.maximum:
        safe, reason = bounds.cap, bounds.cap_reason

    dose = round_down(safe, levels)
    if len(levels) > 0 and dose == 0.0 and bounds.cap > 0.0:
        reason = Reason.NEEDS_HISTORY if rule.dosed == 0 else bounds.no_level_reason
    if not bounds.efficacy >= 0.0:
        dose, reason = 0.0, Reason.NO_BENEFIT
    if braked(rule):
        dose, safe, reason = 0.0, 0.0, Reason.BRAKE
    return Choice(dose, safe, bounds.efficacy, bounds.toxicity, reason)
