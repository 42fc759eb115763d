"""What can stop or lower a dose, whatever the model says: the brake, and a patient's own limits."""

import math

from ..arrays import Floats
from .backend import if_present, inline, record
from .messages import EXACT, Reason, Report, Span, Status
from .rule import PRINTING_ERROR, ROUNDING_GUARD, Rule, dose_for

# Sub-Gaussian noise passes this many of its constants, on either side, with a chance of about 1e-12.
IMPOSSIBLE = 7.5
# A tolerated reading lifts a ceiling to the dose that would read this share of τ, by at most this factor.
LIFTED_TO, MOST_LIFT = 0.8, 4.0
MOST_ONES = 5  # a few amounts may all be 1 by chance


@inline
def braked(rule: Rule) -> bool:
    return rule.brake_evidence >= rule.brake_limit


@inline
def next_evidence(rule: Rule, evidence: float, count: int, overdosed: bool) -> float:
    """The evidence that the overdose rate is above δ, after the policy's `count`-th dose."""
    return (evidence + 1.0 / (count * (count + 1.0))) * (rule.brake_rise if overdosed else rule.brake_fall)


@inline
def watch(rule: Rule, overdosed: bool) -> None:
    """Show the brake one of the policy's own doses, in dosing order."""
    rule.brake_count += 1
    if not braked(rule):  # later outcomes never release it
        rule.brake_evidence = next_evidence(rule, rule.brake_evidence, rule.brake_count, overdosed)


@inline
def _is_beyond(reading: float, effect: float, span: Span, noise: float, assay_noise: float) -> bool:
    y, unscaled = reading / effect, assay_noise / effect if assay_noise > 0.0 else 0.0
    gap = max(y - span.high, span.low - y) - 1e-12 * abs(y)
    return gap > 0.0 and gap * gap > IMPOSSIBLE * IMPOSSIBLE * (noise * noise + unscaled * unscaled)


@inline
def judge(rule: Rule, report: Report, efficacy: Span, toxicity: Span) -> Status:
    """Whether a dosed patient's readings could have come from signals within these spans."""
    if _is_beyond(report.toxicity, report.effect, toxicity, rule.toxicity_noise, rule.assay_noise):
        return Status.IMPOSSIBLE_TOXICITY
    if report.measured and _is_beyond(
        report.efficacy, report.effect, efficacy, rule.efficacy_noise, rule.efficacy_assay_noise
    ):
        return Status.IMPOSSIBLE_EFFICACY
    return Status.OK


@inline
def is_placebo(rule: Rule, efficacy: float, toxicity: float) -> bool:
    """Whether these readings could come from no drug at all."""
    return abs(efficacy) <= IMPOSSIBLE * rule.efficacy_assay_noise and abs(toxicity) <= IMPOSSIBLE * rule.assay_noise


@inline
def count_flags(rule: Rule, report: Report) -> tuple[int, int, int]:
    """How many readings, with this one, were 0, were 1, and were anything else."""
    zero, one = report.reading == 0.0 and report.side == EXACT, report.reading == 1.0 and report.side == EXACT
    return rule.zeros + zero, rule.ones + one, rule.amounts + (not (zero or one))


@inline
def screen(rule: Rule, allowance: float, report: Report) -> Status:
    """Refuse, as it arrives, a reading of a kind that the model would misread."""
    if report.side != EXACT and not rule.takes_limits:
        return Status.BEYOND_LIMIT
    if rule.refuses_codes and not rule.simulated and report.reading < 0.0 and report.toxicity < -allowance:
        return Status.MISSING_CODE
    if rule.refuses_flags and rule.amounts == 0:
        zeros, ones, amounts = count_flags(rule, report)
        # Far under the threshold, amounts may well start with a 0 and a 1.
        is_mixed = min(zeros, ones) > 0 and (rule.threshold <= 1.0 or (ones > 1 and zeros + ones >= MOST_ONES))
        if amounts == 0 and (is_mixed or ones > MOST_ONES):
            return Status.YES_OR_NO
    return Status.OK


@inline
def stop(rule: Rule, alarm: Status, report: Report, number: int) -> None:
    """Fire the brake, if there is one, for the impossible outcome of the `number`-th patient."""
    if rule.impossible_patient == 0 and rule.brake_limit < math.inf:
        rule.impossible_patient, rule.impossible_is_efficacy = number, alarm == Status.IMPOSSIBLE_EFFICACY
        rule.impossible_reading = report.efficacy if rule.impossible_is_efficacy else report.reading
        rule.brake_evidence = max(rule.brake_evidence, rule.brake_limit)


class Limits:
    """What the step knows of a named patient. A limit of 0 is none."""

    visits: int
    ceiling: float  # since an overdose
    overdosed_at: int
    hold: float  # their last dose, while its outcome is not learnt
    last_visit: int
    undosed_reading: float  # if their last visit had no dose but has a reading: that toxicity over their allowance
    # Kept by the ledger:
    last_dosed: int  # the number of their latest dosed visit
    lost_dose: float  # of their latest dosed visit before those still open, if its outcome was lost


limits_of, LIMITS_SIZE = record(Limits)


@inline
def within_limits(rule: Rule, limits: Floats, dose: float, reason: Reason) -> tuple[float, Reason]:
    """The dose that a patient's own limits leave, and why."""
    own = limits_of(limits)
    if own.undosed_reading > 1.0:  # past the threshold even with no drug
        return 0.0, Reason.AFTER_OVERDOSE
    if 0.0 < own.hold < dose:
        dose, reason = own.hold, Reason.AWAITING_OUTCOME
    ceiling = max(own.ceiling, rule.restart_dose) if own.undosed_reading > 0.0 else own.ceiling
    if own.ceiling > 0.0 and ceiling < dose:
        dose, reason = ceiling, Reason.AFTER_OVERDOSE
    return dose, reason


@inline
def _scaled(rule: Rule, report: Report, factor: float) -> float:
    """The dose that would scale this reading by the factor: in proportion or on the stated curve, whichever is less."""
    return min(factor * report.dose, dose_for(rule, min(factor * report.effect, 1.0)))


@if_present
def lower_ceiling(limits: Floats, rule: Rule, allowance: float, report: Report, number: int) -> None:
    """An overdose C at dose D allows at most D·τ/C. A reading after no dose is kept for the next decision."""
    own = limits_of(limits)
    if number >= own.last_visit:
        # A zero dose is filled in with a reading of 0, so that one says nothing.
        is_read = report.dose == 0.0 and report.reading != 0.0 and allowance > 0.0
        own.last_visit = number
        own.undosed_reading = max(report.toxicity / allowance, 1e-6) if is_read else 0.0
    if report.overdosed:
        ceiling = max(_scaled(rule, report, allowance / report.toxicity / ROUNDING_GUARD), 1e-300)
        own.ceiling = ceiling if own.ceiling == 0.0 else min(own.ceiling, ceiling)
        own.overdosed_at = max(own.overdosed_at, number)


@if_present
def lift_ceiling(limits: Floats, rule: Rule, allowance: float, report: Report, number: int) -> None:
    """Only a later dose that the patient tolerates can lift their ceiling."""
    own = limits_of(limits)
    # A higher dose of the policy's own was decided before the overdose was known.
    was_allowed = report.dose <= max(own.ceiling, rule.restart_dose) * (1.0 + PRINTING_ERROR) or not report.own
    if own.ceiling > 0.0 and report.dose > 0.0 and number > own.overdosed_at and was_allowed:
        aim = LIFTED_TO * allowance
        lifted = _scaled(rule, report, aim / max(report.toxicity, aim / MOST_LIFT))
        own.ceiling = max(own.ceiling, report.dose, lifted)
