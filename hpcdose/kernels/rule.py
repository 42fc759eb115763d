"""The dose rule on a known curve, and the dose levels. They exist here only, and serve every model."""

import math

from ..arrays import Floats
from .backend import inline, record
from .backend.lanes import dot
from .messages import NO_CAUSE, Bounds, Reason, Report, Status

ROUNDING_GUARD = 1.0 + 1e-12
# A dose that is printed to six digits is off by less than this share.
PRINTING_ERROR = 1e-5
LARGEST_COVARIATE = 1e50
SMALLEST_EFFECT = 1e-70  # of a dose that we give, so that its outcome is never too large


class Rule:
    """What every state holds, whatever its model."""

    threshold: float  # in the user's units
    delta: float
    # A patient's baseline is this, plus the scale times an entry of their context.
    baseline: float
    baseline_scale: float
    baseline_entry: int
    # Which readings it takes: see `guards.screen`.
    reads_placebo: bool  # whether anyone may have a reading with no drug
    takes_limits: bool
    refuses_codes: bool
    refuses_flags: bool
    simulated: bool  # if so, no reading is a typing slip
    maximum: float
    smallest_dose: float  # anything less is no dose
    restart_dose: float  # for a patient who has recovered with no drug, or 0
    exponent: float
    saturation: float
    level_count: int
    scratch_size: int
    past_size: int
    needs_efficacy: bool
    needs_draw: bool
    brake_limit: float
    brake_rise: float
    brake_fall: float
    # From a guarantee for each patient's risk, and else 0:
    efficacy_noise: float
    toxicity_noise: float
    efficacy_assay_noise: float
    assay_noise: float
    margin: float
    log_inverse_risk: float
    # How many standard deviations the reading just learnt was above its forecast, if it was wildly far. Else 0.
    surprise: float
    # Learnt. A state file holds these, from `direction` on:
    direction: float  # above 0 if high readings are bad, and below if low ones are
    zeros: int  # these three count the readings so far
    ones: int
    amounts: int
    patients: int
    dosed: int
    policy_dosed: int
    overdoses: int
    brake_count: int
    brake_evidence: float
    # The outcome that fired the brake, if one did:
    impossible_patient: int
    impossible_is_efficacy: bool
    impossible_reading: float


rule_of, RULE_SIZE = record(Rule)


@inline
def refused(status: Status) -> Bounds:
    return Bounds(status, 0.0, math.inf, 0.0, Reason.TOXICITY_LIMITED, NO_CAUSE)


@inline
def check_context(x: Floats, dim: int) -> Status:
    if len(x) != dim:
        return Status.CONTEXT_LENGTH
    if dot(x, x) <= LARGEST_COVARIATE * LARGEST_COVARIATE:
        return Status.OK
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
def effect_at(rule: Rule, dose: float) -> float:
    return effect_of(dose / rule.maximum, rule.exponent, rule.saturation)


@inline
def dose_for(rule: Rule, effect: float) -> float:
    return rule.maximum * fraction_for(effect, rule.exponent, rule.saturation)


@inline
def _assay_margin(rule: Rule) -> float:
    """The part of the margin that does not shrink with the dose. The two parts add as squares."""
    return rule.margin * rule.assay_noise / math.hypot(rule.toxicity_noise, rule.assay_noise)


@inline
def forecast_at(rule: Rule, dose: float, estimate: float, high: float) -> tuple[float, float]:
    """The expected toxicity and the bound on a reading, from the estimate and the highest mean at full dose."""
    effect = effect_at(rule, dose)
    if rule.assay_noise == 0.0:
        return effect * estimate, effect * (high + rule.margin)
    noise = math.hypot(effect * rule.toxicity_noise, rule.assay_noise)
    return effect * estimate, effect * high + _assay_margin(rule) * noise / rule.assay_noise


@inline
def safe_effect(threshold: float, toxicity_bound: float) -> float:
    """The dose rule: τ / max(τ, bound). A NaN bound gives NaN, never a full dose."""
    guarded = toxicity_bound * ROUNDING_GUARD
    return threshold / (threshold if guarded <= threshold else guarded)  # no branch for a batch to mispredict


@inline
def _effect_with_assay_noise(rule: Rule, allowance: float, toxicity_bound: float) -> float:
    """The effect at which the bound on a reading reaches τ: the root of a quadratic, in a form that does not cancel."""
    fixed, mean = _assay_margin(rule), toxicity_bound * ROUNDING_GUARD - rule.margin
    room = (allowance - fixed) * (allowance + fixed)
    if room <= 0.0:
        return 0.0
    scaled = fixed * rule.toxicity_noise / rule.assay_noise
    return room / (allowance * mean + math.hypot(scaled * math.sqrt(room), fixed * mean))


@inline
def on_curve(rule: Rule, allowance: float, efficacy: float, toxicity_bound: float) -> Bounds:
    """The answer of a model that takes the stated curve as known."""
    effect = safe_effect(max(allowance, 1e-300), toxicity_bound)
    if rule.assay_noise > 0.0 and effect < 1.0:
        effect = min(_effect_with_assay_noise(rule, allowance, toxicity_bound), effect)
    reason = Reason.FULL_DOSE if effect == 1.0 else Reason.TOXICITY_LIMITED
    return Bounds(Status.OK, efficacy, toxicity_bound, dose_for(rule, effect), reason, NO_CAUSE)


@inline
def risk_on_curve(rule: Rule, allowance: float, bounds: Bounds, dose: float) -> float:
    """While the confidence set holds: δ up to the safe dose, and past it the sub-Gaussian bound on the noise's tail."""
    if dose <= bounds.dose:
        return rule.delta
    effect = effect_at(rule, dose)
    room = max(allowance - effect * (bounds.toxicity - rule.margin), 0.0)
    noise = effect * effect * rule.toxicity_noise * rule.toxicity_noise + rule.assay_noise * rule.assay_noise
    return max(math.exp(-0.5 * room * room / max(noise, 1e-300)), rule.delta)


@inline
def weight_of(noise: float, assay_noise: float, effect: float) -> float:
    """How much a reading counts. Times the root of this, its noise at full dose has the constant `noise` again."""
    if assay_noise == 0.0:
        return 1.0
    ratio = assay_noise / noise / effect
    return 1.0 / (1.0 + ratio * ratio)


@inline
def shared_weight(rule: Rule, report: Report) -> float:
    """For two signals that share one factor."""
    efficacy = weight_of(rule.efficacy_noise, rule.efficacy_assay_noise, report.effect)
    return min(efficacy, weight_of(rule.toxicity_noise, rule.assay_noise, report.effect))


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
def next_level(dose: float, levels: Floats) -> float:
    above = count_up_to(levels, dose)
    return levels[above] if above < len(levels) else 0.0


@inline
def as_given(dose: float, maximum: float, levels: Floats) -> float:
    """A recorded dose that is a level, or the maximum, but for how it was printed, is that level or maximum."""
    if len(levels) == 0:
        return maximum if maximum < dose <= maximum * (1.0 + PRINTING_ERROR) else dose
    above = min(count_up_to(levels, dose), len(levels) - 1)
    lower, upper = levels[max(above - 1, 0)], levels[above]
    nearest = lower if dose - lower <= upper - dose else upper
    return nearest if abs(dose - nearest) <= PRINTING_ERROR * nearest else dose
