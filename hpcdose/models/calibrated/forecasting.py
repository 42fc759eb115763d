"""What the forecaster holds, and one patient's chance of each reading at each dose."""

import math
from typing import Annotated, NamedTuple

from ...arrays import Floats
from ...kernels.backend import called, inline, part, record
from ...kernels.backend.lanes import clamp, equal, fma, load, load_rest, splat, store, total
from ...kernels.messages import Patient
from ...kernels.numerics import ROW, Placed, Regression, place
from ...kernels.rule import Rule, effect_at
from .learner import OVERSHOOT, UNKNOWNS, Posterior, dose_column, effect_of, pieces_of
from .returning import CARRIED, describe, past_of

LARGEST_LEVERAGE = 8.0
START_WEIGHT = 1.5  # in patients: of the user's word that the start is safe, if one reading rules out every level
USUAL_ROOM = 0.5  # of the mean patient's allowance
NARROWEST, WIDEST, ROWS_FOR_SPREAD = 0.75, 2.0, 300
_posterior_of, POSTERIOR_SIZE = record(Posterior)


class Learnt:
    """Doses here are in starting doses."""

    visits: int  # with a dose
    share: int  # which of the `CARRIED` has best foretold return visits
    efficacies: float
    history_rows: int
    waiting: int  # outcomes that have arrived, and wait for their turn to be learnt
    is_alarmed: bool  # whether anybody has been overdosed
    refused: int  # patients given nothing since the last overdose
    unmet_leverage: float  # of a value that differs from a covariate's only one so far
    highest_read: float  # at a first visit, with a reading that was not a bare zero
    excess: float  # the most that toxicities have run ahead of δ, over the last three outcomes or more
    is_too_toxic: bool  # the lowest level
    is_stopped: bool
    tolerated: Annotated[Floats, 3]  # the highest at first visits, ascending
    latest: Annotated[Floats, 3]  # for yes or no: the last doses, and which were toxic
    toxic: Annotated[Floats, 3]
    history: Annotated[Floats, 8]  # its mean row
    # Of each covariate, over all visits:
    low: Floats
    high: Floats
    mean: Floats
    scatter: Floats
    first: Regression
    belief: Posterior
    later: Regression  # of the change at a return visit
    later_beliefs: Annotated[Floats, len(CARRIED) * POSTERIOR_SIZE]


class Forecaster:
    free: int  # how many of the weights are unknown: only σ for yes or no
    learns_curve: bool
    trusts_zeros: bool  # as results, though people also type them for "not back yet"
    start_dose: float  # times this patient's: the sum of `per`, and the scale times an entry of their context
    per: float
    per_scale: float
    per_entry: int
    max_step: float
    detection_limit: float  # NaN if there is none, as is the target
    target: float
    quantile: float  # of the standard normal, at 1 − δ
    anchor_weight: float
    anchor: Annotated[Floats, 8]  # the prior on the typical tolerance: a made-up row whose risk is δ
    prior: Posterior
    learnt: Learnt


class Work:
    """About the patient last located."""

    is_fresh: bool
    returns: bool
    unit: float  # their starting dose
    steady: float  # the effect of a dose whose log exposure settles at 0
    usual: float  # the log exposure that such patients have had
    leverage: float
    outside: float  # more leverage, from covariates outside the range seen
    spread: float  # of such patients' errors, relative to everyone's
    risk: float  # the last that was asked for, with its quantile and the largest effect that it allows
    z: float
    effect: float
    shift: float  # in log dose, which turns a reading beyond a limit into what is expected of it
    expected: Annotated[Floats, 8]  # their reading at the usual dose
    at_threshold: Annotated[Floats, 6]  # their `Forecast`
    gaps: Annotated[Floats, 8]
    base: Annotated[Floats, ROW]  # the row that a return visit is a change from
    row: Annotated[Floats, ROW]
    fitting: Annotated[Floats, 128]
    x: Floats  # held to the range seen
    changes: Floats
    first: Placed
    later: Placed
    later_prior: Posterior


class Forecast(NamedTuple):
    """One reading at the usual dose, in units of σ. A positive error is a reading lower than expected."""

    error: float
    variance: float  # from not knowing the model
    with_slope: float  # its covariance with ln(1/σ)
    slope_variance: float
    slope: float  # of the error, by log dose
    flatness: float  # the mean θ on the way from the expected reading


@inline
def unit_of(model: Forecaster, x: Floats) -> float:
    return model.start_dose * (model.per + model.per_scale * float(x[model.per_entry]) if model.per_scale else 1.0)


@inline
def belief_of(learnt: Learnt, returns: bool, share: int) -> Posterior:
    later = _posterior_of(part(learnt.later_beliefs, share * POSTERIOR_SIZE, POSTERIOR_SIZE))
    return later if returns else learnt.belief


@inline
def hold_to_range(learnt: Learnt, work: Work, x: Floats) -> bool:
    """Write a patient's covariates, held to the range seen. Returns whether they were all inside it."""
    inside = same = True
    for j in range(0, len(x), 8):
        given = load_rest(x, j)
        held = clamp(given, load(learnt.low, j), load(learnt.high, j))
        inside, same = inside & equal(held, given), same & equal(given, load(work.x, j))
        store(work.x, j, held)
    work.is_fresh &= same
    return inside


@inline
def _spread(fit: Regression, predicted: float) -> float:
    """A group with a long tail needs a wider margin. Its overshoot is shrunk to the mean, as by James and Stein."""
    size, unexplained = len(fit.ridges), fit.scatter[OVERSHOOT * (ROW + 1)]
    explained, by_chance = (fit.squares[OVERSHOOT] - unexplained) * (fit.rows - size), max(size - 2, 1) * unexplained
    if not (fit.rows > 4 * size + 4 and explained > by_chance and fit.means[OVERSHOOT] > 0.0):
        return 1.0
    squared = 1.0 * fit.rows * fit.rows
    trust = (explained - by_chance) * squared / (explained * (squared + ROWS_FOR_SPREAD * ROWS_FOR_SPREAD))
    return float(min(max(1.0 + trust * (predicted / fit.means[OVERSHOOT]), NARROWEST), WIDEST))


@called
def predict(model: Forecaster, work: Work, x: Floats) -> None:
    """The row expected for these covariates, of a first visit or a return."""
    fit, placed = (model.learnt.later, work.later) if work.returns else (model.learnt.first, work.first)
    place(fit, placed, x)
    prior = max(model.anchor_weight, START_WEIGHT * (fit.rows == 1 and model.learnt.refused > 0))
    of_mean, dose = 1.0 / (fit.weight + prior), dose_column(model.learnt.share * work.returns)
    anchored, work.leverage = prior * of_mean, placed.leverage + of_mean
    row = fma(splat(1.0 - anchored), load(fit.means, 0), load(placed.predicted, 0))
    row = fma(splat(anchored), load(model.anchor, 0), fma(splat(1.0 * work.returns), load(work.base, 0), row))
    store(work.expected, 0, row)
    work.usual, work.expected[0] = placed.predicted[dose] + work.base[dose] if dose else work.expected[0], 0.0
    work.risk, work.outside, work.spread = -1.0, 0.0, 1.0 if work.returns else _spread(fit, placed.predicted[OVERSHOOT])


@called
def locate(model: Forecaster, work: Work, rule: Rule, patient: Patient, undosed: float) -> None:
    """Predict a patient's row. All that follows is about the patient last located."""
    learnt, x = model.learnt, part(patient.x, 0, len(model.learnt.first.ridges))
    inside, returns = hold_to_range(learnt, work, x), len(patient.past) > 0 and past_of(patient.past).visits > 0
    if work.is_fresh and not returns:
        return
    work.is_fresh, work.returns, work.unit = inside and not returns, returns, unit_of(model, x)
    if rule.baseline_scale > 0.0 and model.free > 1 and learnt.visits > 0:
        # Tolerance must fall to zero as a baseline nears the threshold, and a linear model of its log cannot.
        usual = abs(rule.threshold - rule.baseline - rule.baseline_scale * learnt.mean[rule.baseline_entry])
        work.unit *= min(max(patient.allowance / (USUAL_ROOM * usual + 1e-300), 1e-6), 1.0)
    work.steady = (1.0 - CARRIED[learnt.share]) * effect_at(rule, work.unit)
    if returns:
        describe(patient.past, undosed, learnt.first, learnt.belief, learnt.share, work.x, work.changes, work.base)
    predict(model, work, work.changes if returns else work.x)
    for j in range(0 if inside else len(x)):  # what lies outside the range adds doubt, and never raises a dose
        length, beyond = math.sqrt(learnt.scatter[j] + learnt.first.ridges[j]), x[j] - work.x[j]
        if length > 0.0:  # a slope from a narrow range is mostly noise, so follow it only so far
            beyond = min(max(beyond / length, -math.sqrt(LARGEST_LEVERAGE)), math.sqrt(LARGEST_LEVERAGE))
            change = beyond * length * effect_of(learnt.first, learnt.belief, j) / learnt.belief.weights[0]
            work.usual, work.outside = work.usual + min(change, 0.0), work.outside + beyond * beyond
        elif beyond != 0.0:
            work.outside += learnt.unmet_leverage


@called
def forecast_of(learnt: Learnt, work: Work, log_reading: float) -> Forecast:
    """The variance is the leverage, plus the delta method's: each term of the error is its own derivative by pₖ."""
    belief, gaps, products = belief_of(learnt, work.returns != 0, learnt.share), work.gaps, splat(0.0)
    lanes = pieces_of(log_reading) - load(work.expected, 0)
    store(gaps, 0, lanes)
    terms, with_slope, way, steps = lanes * load(belief.weights, 0), 0.0, 1e-12, 0.0
    for k in range(1, UNKNOWNS):
        term = gaps[k] * belief.weights[k]
        products = fma(splat(term), load(belief.covariance, 8 * k), products)
        with_slope, way, steps = with_slope + term * belief.covariance[k], way + abs(gaps[k]), steps + abs(term)
    variance = max(total(terms * products), 0.0) + min(work.leverage + work.outside, LARGEST_LEVERAGE)
    slope = belief.weights[0]
    return Forecast(total(terms), variance, with_slope, belief.covariance[0], slope, steps / (way * slope))


@inline
def moved(forecast: Forecast, step: float) -> tuple[float, float]:
    """The error and its variance at a step in log dose from the usual one."""
    error, variance, with_slope, slope_variance, slope, _ = forecast
    return error + slope * step, max(variance + slope * step * (2.0 * with_slope + slope_variance * slope * step), 0.0)
