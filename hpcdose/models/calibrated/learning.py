"""What one outcome teaches."""

import math

from ...arrays import Floats
from ...kernels.backend import called, if_present, inline, part
from ...kernels.backend.lanes import add_scaled, fma, load, splat, store
from ...kernels.messages import ABOVE, BELOW, EXACT, Patient, Report
from ...kernels.numerics import Placed, Regression, include, move_ridge, normal_cdf
from ...kernels.rule import Rule, effect_at
from . import dosing, forecasting, learner
from .forecasting import Forecaster, Learnt, Work
from .learner import EFFICACY, LATENT, OVERSHOOT, UNKNOWNS
from .returning import CARRIED, expose, past_of, remember

RIDGE, TWO_VALUED_RIDGE = 5.0, 0.4  # in a covariate's variances or, if it has only two values, their squared gap
SURPRISING, WILDEST_HIGH = 3.0, 8.0  # standard deviations; a low reading counts as no more than the first
LOWEST, ZERO, HIGHEST = 1e-6, 0.125, 4.0  # in thresholds: a reading is held to the ends, and a 0 is under the middle
# Return visits start from the belief about first ones, with a share of its spread, more doubt, and stiffer ridges.
LATER_SPREAD, LATER_SPREAD_SD, LATER_SLOPE_SD, LATER_RIDGE = 0.8, 0.4, 0.7, 4.0
ONE_SIDED = 1.645  # standard errors, for a test at 5%
MOST_EXCUSED = 4.0  # of a miss, in variances, by doubt about the curve
CARRY_OVER_COST = 2.5  # the prior's log odds against each share above 0


@inline
def _observe(learnt: Learnt, work: Work, x: Floats) -> bool:
    """Follow the covariates' ranges and variances. Returns whether one has varied for the first time."""
    is_new = False
    for j in range(0 if forecasting.hold_to_range(learnt, work, x) else len(x)):
        low, high = (learnt.low[j], learnt.high[j]) if learnt.visits > 1 else (x[j], x[j])
        # A value may be mistyped, so once the range can be trusted, it stretches that by its own length at most.
        reach = (high - low) * (1.0 if learnt.visits > 10 else 1e4) if high > low else math.inf
        work.x[j] = min(max(x[j], low - reach), high + reach) if abs(x[j] - work.x[j]) > 1e-100 else work.x[j]
        learnt.low[j], learnt.high[j] = min(low, work.x[j]), max(high, work.x[j])
        is_new, work.is_fresh = is_new or (high == low and learnt.high[j] > learnt.low[j]), False
    share = 1.0 / learnt.visits
    for j in range(0, len(x), 8):
        gap = load(work.x, j) - load(learnt.mean, j)
        store(learnt.mean, j, fma(splat(share), gap, load(learnt.mean, j)))
        store(learnt.scatter, j, fma((1.0 - share) * gap, gap, load(learnt.scatter, j)))
    return is_new


@called
def _follow_ridges(learnt: Learnt, fit: Regression, placed: Placed, times: float) -> None:
    """Each ridge follows its covariate's spread, so that units do not matter. It moves when out by a factor of two."""
    for j in range(len(learnt.first.ridges)):
        low, high, variance = learnt.low[j], learnt.high[j], learnt.scatter[j] / learnt.visits
        has_two_values = variance >= 0.999 * (high - learnt.mean[j]) * (learnt.mean[j] - low)  # Bhatia–Davis
        wanted = times * (TWO_VALUED_RIDGE * (high - low) * (high - low) if has_two_values else RIDGE * variance)
        if not 0.5 * wanted <= fit.ridges[j] <= 2.0 * wanted:
            move_ridge(fit, placed, j, wanted)


@inline
def _is_due(rows: int) -> bool:
    """Estimates move ever less, so they are fitted again after each row at first, and then ever less often."""
    return rows < 16 or rows & (1 if rows < 48 else 3 if rows < 128 else 15 if rows < 1024 else 127) == 0


@if_present
def _refit_later(past: Floats, model: Forecaster, work: Work, surprise: float) -> None:
    """Fit return visits under each share that may carry over. Choose the likeliest, but not on what may be a slip."""
    learnt, prior, best = model.learnt, work.later_prior, -math.inf
    for k in range(model.free):
        prior.logs[k] = learnt.belief.logs[k] - math.log(LATER_SPREAD)
        for j in range(model.free):
            prior.covariance[8 * k + j] = learnt.belief.covariance[8 * k + j] + LATER_SPREAD_SD * LATER_SPREAD_SD
    prior.covariance[0] += LATER_SLOPE_SD * LATER_SLOPE_SD * model.learns_curve
    store(work.fitting, 0, splat(0.0))
    for share in range(len(CARRIED) if model.free > 1 and learnt.later.rows > 0 else 1):
        belief = forecasting.belief_of(learnt, True, share)
        learner.refit(belief, prior, learnt.later, learner.dose_column(share), model.free, work.fitting)
        if belief.evidence - CARRY_OVER_COST * (share > 0) > best and surprise == 0.0:
            best, learnt.share = belief.evidence - CARRY_OVER_COST * (share > 0), share


@inline
def _log_reading(model: Forecaster, rule: Rule, patient: Patient, report: Report) -> tuple[float, int]:
    """A reading's logarithm, in thresholds, and the side of it on which the truth lies."""
    if model.free == 1:
        return 0.0, ABOVE if report.overdosed else BELOW
    reading, gap = report.toxicity / patient.allowance, rule.threshold - patient.baseline
    floor, aim = (model.detection_limit - patient.baseline) / gap, (model.target - patient.baseline) / gap
    if not (floor > 0.0 and gap > 0.0):
        floor = LOWEST if reading > 0.0 else ZERO * aim if 0.0 < aim < 1.0 else ZERO
    side = BELOW if reading < floor else EXACT if reading > HIGHEST else report.side
    return math.log(min(max(reading, floor), HIGHEST)), side


@if_present
def _note_own(past: Floats, work: Work, dose: float, implied: float, is_read: bool, surprise: float) -> None:
    """`implied` is the dose that would reach the threshold, in proportion to their reading.

    A surprisingly good reading may be a slip, so it is set aside until a second agrees.
    """
    own = past_of(past)
    is_set_aside, own.was_surprising = surprise < 0.0 and not own.was_surprising, surprise < 0.0
    own.most = min(dose, own.tolerated if own.visits else dose) if is_set_aside else implied
    if not is_set_aside:
        own.tolerated, own.highest_read = max(own.tolerated, dose), max(own.highest_read, dose * is_read)
        remember(past, work.row, work.shift, work.x)


@inline
def _weigh(work: Work, error: float, variance: float, side: int, wildest: float, slope: float) -> float:
    """The weight of the row. A wild reading counts as no more than so many standard deviations.

    A limit becomes the Gaussian row that moves the posterior's mean and variance as the interval does, as in
    TrueSkill (Herbrich, Minka and Graepel, 2006).
    """
    width = math.sqrt(1.0 + variance)
    z, row, work.shift = error / width, work.row, 0.0
    tamed = wildest * wildest / max(z * z, wildest * wildest) if side * z <= 0.0 else 1.0
    if side == EXACT:
        row[OVERSHOOT] = z * z * tamed if z < 0.0 else 0.0
        return tamed
    t = max(side * z, -30.0)
    pull = math.exp(-0.5 * t * t) / (math.sqrt(2.0 * math.pi) * normal_cdf(t))
    shrink = max(pull * (pull + t), 1e-12) / (width * width)
    row[LATENT], row[OVERSHOOT] = error + side * pull / (width * shrink), pull * pull * tamed * (side > 0)
    work.shift = -side * width * (pull + t) / slope
    return tamed * shrink / (1.0 - shrink * variance)


@inline
def _teach(model: Forecaster, work: Work, rule: Rule, levels: Floats, patient: Patient, report: Report) -> None:
    """Learn from the patient just located."""
    learnt, row = model.learnt, work.row
    weights = forecasting.belief_of(learnt, work.returns != 0, learnt.share).weights
    fit, placed = (learnt.later, work.later) if work.returns else (learnt.first, work.first)
    (log_reading, side), effect = _log_reading(model, rule, patient, report), report.effect / effect_at(rule, work.unit)
    store(row, 0, learner.pieces_of(log_reading))
    row[0] = row[OVERSHOOT + 1] = row[OVERSHOOT + 2] = row[OVERSHOOT + 3] = math.log(effect)
    if len(patient.past) > 0:
        expose(patient.past, effect, row)
    step = row[learner.dose_column(learnt.share * work.returns)] - work.usual
    error, variance = forecasting.moved(forecasting.forecast_of(learnt, work, log_reading), step)
    # We never give more than a step, so a dose past that which reads well is likely to be mistyped.
    tolerated = past_of(patient.past).tolerated * work.unit if work.returns else math.inf
    is_leap = work.returns and report.dose > 1.001 * max(dosing.step_from(model, tolerated, levels), work.unit)
    far = 0.5 * SURPRISING if is_leap and error > 0.0 else SURPRISING
    weight = _weigh(work, error, variance, side, far if error > 0.0 else WILDEST_HIGH, weights[0])
    miss = error / math.sqrt(1.0 + min(variance, work.leverage + MOST_EXCUSED))
    rule.surprise = -miss if abs(miss) > far and side * miss <= 0.0 and model.free > 1 and learnt.visits > 4 else 0.0

    dose = report.dose / work.unit * (patient.allowance / report.toxicity if report.overdosed else 1.0)
    is_read = model.trusts_zeros != 0 or report.side != EXACT or (report.toxicity != 0.0 and report.reading != 0.0)
    if len(patient.past) > 0:
        implied = dose * math.exp(-min(log_reading, 0.0)) if model.free > 1 else 0.0
        _note_own(patient.past, work, dose, implied, is_read, rule.surprise)
    if report.own and not (work.returns or report.overdosed):
        learnt.highest_read, highest = max(learnt.highest_read, dose * is_read), learnt.tolerated
        highest[0], highest[1] = max(highest[0], min(highest[1], dose)), max(highest[1], min(highest[2], dose))
        highest[2] = max(highest[2], dose)

    piece = 0
    if report.own or work.returns:
        for k in range(1, UNKNOWNS):
            piece += log_reading <= learner.TOPS[k]
    else:
        # A clinic titrates each patient to the same reading, which would look like a flat curve. So move this reading
        # to the mean of such rows, along the curve as now believed.
        learnt.history_rows += 1
        for k in range(1, UNKNOWNS):
            learnt.history[k] += (row[k] - learnt.history[k]) / learnt.history_rows
            row[0], row[k] = row[0] + (row[k] - learnt.history[k]) * weights[k] / weights[0], learnt.history[k]
    is_counted = side == EXACT and (fit.weight > 0.0 or not report.overdosed)  # alone, it would seem a flat curve
    for share in range(len(CARRIED) if work.returns else 1):
        forecasting.belief_of(learnt, work.returns != 0, share).counts[piece] += is_counted
    row[EFFICACY] = fit.means[EFFICACY] + placed.predicted[EFFICACY]
    if work.returns:
        add_scaled(row, -1.0, work.base)
    elif report.measured:
        row[EFFICACY], learnt.efficacies = report.efficacy / report.effect, learnt.efficacies + weight
    include(fit, placed, row, weight)


@inline
def notice(model: Forecaster, rule: Rule, patient: Patient, report: Report) -> None:
    """An overdose acts at once, before its turn to be learnt."""
    learnt, latest, toxic = model.learnt, model.learnt.latest, model.learnt.toxic
    learnt.is_alarmed, learnt.waiting = learnt.is_alarmed | report.overdosed, learnt.waiting + 1
    if model.free == 1 and report.own and report.dose > 0.0:
        toxic[0], toxic[1], toxic[2] = report.overdosed, toxic[0], toxic[1]
        kept = learnt.excess if report.dose / forecasting.unit_of(model, patient.x) == latest[0] else 0.0
        learnt.excess = max(kept + toxic[0] - rule.delta, toxic[0] + toxic[1] + toxic[2] - 3.0 * rule.delta)
        latest[0], latest[1], latest[2] = report.dose / forecasting.unit_of(model, patient.x), latest[0], latest[1]


@inline
def learn(model: Forecaster, work: Work, rule: Rule, levels: Floats, patient: Patient, report: Report) -> None:
    learnt, first, is_named = model.learnt, model.learnt.first, len(patient.past) > 0
    learnt.waiting = max(learnt.waiting - 1, 0)
    if report.dose == 0.0:
        learnt.refused, learnt.is_stopped = learnt.refused + report.own, learnt.is_too_toxic
        work.is_fresh = False
        if is_named:
            expose(patient.past, 0.0, work.row)
        return
    learnt.visits, learnt.refused = learnt.visits + 1, 0 if report.overdosed else learnt.refused
    if _observe(learnt, work, part(patient.x, 0, len(first.ridges))) or _is_due(learnt.visits):
        _follow_ridges(learnt, first, work.first, 1.0)
        work.is_fresh &= work.first.is_fresh | (len(first.ridges) == 0)
    if is_named and _log_reading(model, rule, patient, report)[1] == EXACT:
        own = past_of(patient.past)  # a change from limits alone would be a guess, so their past starts here
        own.visits, own.has_amount = own.visits * own.has_amount, True
    if is_named and past_of(patient.past).visits > 0:
        _follow_ridges(learnt, learnt.later, work.later, LATER_RIDGE)
    forecasting.locate(model, work, rule, patient, 0.0)  # a reading after no dose may come at any time
    _teach(model, work, rule, levels, patient, report)
    work.is_fresh = False
    rows = learnt.later.rows if work.returns else first.rows
    is_due = rule.surprise > 0.0 or _is_due(rows if model.free > 1 else rows + 48)  # a yes says little of σ
    if is_due and not work.returns:
        root = math.sqrt(model.anchor_weight * first.weight / (model.anchor_weight + first.weight))
        store(work.fitting, 0, root * (load(first.means, 0) - load(model.anchor, 0)))
        learner.refit(learnt.belief, model.prior, first, 0, model.free, work.fitting)
    if is_due and is_named and (work.returns or learnt.later.rows < 32):
        _refit_later(patient.past, model, work, rule.surprise)
    if model.free == 1 and (report.overdosed or learnt.is_too_toxic) and not learnt.is_stopped:
        work.returns, lowest = False, effect_at(rule, levels[0] if len(levels) > 0 else 0.5 * work.unit)
        forecasting.predict(model, work, first.centre)
        typical = forecasting.forecast_of(learnt, work, 0.0)
        is_fine = dosing.stands(work, typical, lowest, model.quantile, dosing.TOO_TOXIC)
        # While all have had the lowest dose, a plain count decides too: the prior would excuse three in three.
        excess, patients = rule.overdoses + report.overdosed - 0.5, rule.policy_dosed + 1.0
        is_high = excess - rule.delta * patients > ONE_SIDED * math.sqrt(patients * rule.delta * (1.0 - rule.delta))
        is_refuted = is_high and report.own and report.effect <= lowest and first.squares[0] == 0.0
        learnt.is_too_toxic = first.rows >= dosing.FIRST_PATIENTS and (is_refuted or not is_fine)
