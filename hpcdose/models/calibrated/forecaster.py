"""A regression and its scores, which together predict a reading and learn from it.

One forecaster serves first visits, and another serves return visits.
"""

import math
from typing import NamedTuple

from ...arrays import Floats
from ...kernels.backend.inlining import inline
from ...kernels.backend.records import part
from .curve import Outlook, descent_for, width_at
from .regression import (
    Placed,
    Regression,
    column_at,
    held_to_range,
    net_slope,
    regression_at,
    regression_size,
    responses_of,
    work_of,
)
from .scores import SCORES_SIZE, Scores, Tally, add_score, is_ready, scores_at, variance_of

LARGEST_LEVERAGE = 8.0
# The prior on the bend. A steep curve magnifies the differences between patients, so large scores widen it.
PRIOR_BEND, PRIOR_SPREAD, PRIOR_SPREAD_PER_SCORE = 0.3, 0.3, 1.3
NARROWEST, WIDEST, ROWS_FOR_SPREAD = 0.75, 2.0, 300
# What is learnt of a wild reading: in typical scores below the prediction, and above it.
WILD_BELOW, WILD_ABOVE, WILD_LOG_RATIO = 3.0, 6.0, math.log(100.0)
LARGEST_SCORE = 1e50


class Forecaster(NamedTuple):
    scores: Scores
    fit: Regression


class Reading(NamedTuple):
    """An outcome on the model's scale."""

    dose: float  # the logarithm of its effect
    response: float  # toxicity over effect
    censored: bool  # if so, the response is the most that it can have been


@inline
def forecaster_size(dim: int) -> int:
    return SCORES_SIZE + regression_size(dim)


@inline
def forecaster_at(block: Floats, scratch: Floats, dim: int) -> Forecaster:
    return Forecaster(scores_at(block), regression_at(part(block, SCORES_SIZE, regression_size(dim)), scratch, dim))


@inline
def bend_of(fit: Regression, tally: Tally, prior: float) -> tuple[float, float]:
    """The bend and its doubt, from how toxicity's residuals follow those of the dose."""
    variance = variance_of(tally)
    weight = variance / (PRIOR_SPREAD**2 + PRIOR_SPREAD_PER_SCORE**2 * variance)
    doubt = 1.0 / (max(responses_of(fit.squares).dose, 0.0) + weight)
    return doubt * (fit.sums.dose_by_toxicity + prior * weight), doubt


@inline
def _spread(fit: Regression, offset: float) -> float:
    """A patient's predicted overshoot over the mean, shrunk towards 1 by the James–Stein factor, and more at first."""
    rows, slopes = fit.sums.rows, fit.sums.varying
    mean, unexplained = responses_of(fit.means).overshoot, responses_of(fit.squares).overshoot
    if rows <= 4 * (slopes + 1) or mean <= 0.0:
        return 1.0
    explained = fit.sums.overshoot_scatter - unexplained
    by_chance = max(slopes - 2, 1) * max(unexplained, 0.0) / (rows - slopes - 1)
    if not explained > by_chance:
        return 1.0
    trust = (1.0 - by_chance / explained) / (1.0 + (ROWS_FOR_SPREAD / rows) ** 2)
    return min(max(1.0 + trust * offset / mean, NARROWEST), WIDEST)


@inline
def outlook_of(fit: Regression, tally: Tally, placed: Placed, bend: float, doubt: float) -> Outlook:
    """For the placed patient. Outside the range seen, a covariate may raise the prediction, but not lower it."""
    work = work_of(fit.scratch, fit.dim)
    mean, offset = responses_of(fit.means), responses_of(work.offsets)
    response = mean.toxicity + offset.toxicity
    if placed.outside > 0.0:
        for j in range(fit.dim):
            column, slope = column_at(fit.columns, j), net_slope(fit.slopes, j, bend)
            # A slope from a narrow range is mostly noise, so follow it only as far as the largest leverage.
            most = abs(slope) * math.sqrt(LARGEST_LEVERAGE * (column.scatter + column.ridge))
            response += min(max((work.values[j] - held_to_range(column, work.values[j])) * slope, 0.0), most)
    leverage = min(1.0 / max(fit.sums.rows, 1) + placed.inside + placed.outside, LARGEST_LEVERAGE)
    descent = descent_for(bend, math.sqrt(doubt * variance_of(tally)))
    usual, spread = mean.dose + offset.dose, _spread(fit, offset.overshoot)
    return Outlook(usual, response, bend, doubt, descent, leverage, spread, 0.0)


@inline
def grade(scores: Scores, outlook: Outlook, reading: Reading, logarithmic: bool, delta: float) -> tuple[float, float]:
    """Keep a reading's score. Returns the response to learn, and the overshoot: the score's square, if positive."""
    u = reading.dose - outlook.usual
    expected, width = outlook.response + outlook.bend * u, width_at(outlook, u)
    error, typical = reading.response - expected, math.sqrt(variance_of(scores.tally))
    if reading.censored:
        error = min(error, 0.0)
    if logarithmic and is_ready(scores.tally):
        # One wild reading would otherwise bend every later prediction.
        error = min(max(error, -WILD_BELOW * typical * width), max(WILD_ABOVE * typical * width, WILD_LOG_RATIO))
    score = min(max(error / width, -LARGEST_SCORE), LARGEST_SCORE)
    # A censored reading hides its error, and must not make the errors look small.
    add_score(scores, delta, min(score / outlook.spread, -typical) if reading.censored else score / outlook.spread)
    return expected + error, max(score, 0.0) ** 2
