"""One patient's chance of each reading at each dose."""

import math

from ...arrays import Floats
from ...kernels.backend.inlining import called, inline
from ...kernels.backend.records import part
from ...kernels.messages import Patient
from ...kernels.rule import Rule, effect_at
from .layout import (
    BASE,
    EXPECTED,
    FIRST,
    LATER,
    OWN_TERMS,
    VALUES,
    Memory,
    covariates_of,
    located_of,
    posterior_at,
    progress_of,
    regression_of,
    settings_of,
)
from .posterior import COVARIANCE, UNKNOWNS, WEIGHTS, Score, column_of, score
from .regression import (
    EFFICACY,
    LATENT,
    MEANS,
    OVERSHOOT,
    PREDICTED,
    ROW,
    SCATTER,
    Regression,
    covariate_at,
    place,
)
from .returning import CARRIED, describe, past_of

LARGEST_LEVERAGE = 8.0
NARROWEST, WIDEST, ROWS_FOR_SPREAD = 0.75, 2.0, 300
FEWEST_EFFICACIES = 20
DESCENT, FLAT, CURVE_DOUBT = 1.0, 0.5, 1.0


@inline
def unit_of(block: Floats, x: Floats) -> float:
    """A patient's own starting dose."""
    settings = settings_of(block)
    per = settings.per + settings.per_scale * float(x[settings.per_entry]) if settings.per_scale > 0.0 else 1.0
    return settings.start_dose * per


@inline
def _spread(fit: Regression) -> float:
    """A patient's predicted overshoot over the mean, shrunk towards 1 by the James–Stein factor, and more at first."""
    rows, mean, unexplained = fit.totals.rows, fit.block[MEANS + OVERSHOOT], fit.block[SCATTER + OVERSHOOT * (ROW + 1)]
    explained = fit.totals.overshoot_scatter - unexplained
    by_chance = max(fit.size - 2, 1) * unexplained / max(rows - fit.size - 1, 1)
    if not (explained > by_chance and mean > 0.0 and rows > 4 * (fit.size + 1)):
        return 1.0
    trust = (1.0 - by_chance / explained) / (1.0 + (ROWS_FOR_SPREAD / rows) ** 2)
    return float(min(max(1.0 + trust * fit.work[PREDICTED + OVERSHOOT] / mean, NARROWEST), WIDEST))


@inline
def _hold_to_range(memory: Memory, x: Floats) -> tuple[float, float]:
    """Write a patient's covariates, held to the range seen. What lies outside it never raises a dose.

    Returns the leverage that it adds, and how far it may lower their log tolerance.
    """
    covariates, outside, lowered = covariates_of(memory.block), 0.0, 0.0
    for j in range(settings_of(memory.block).dim):
        seen = covariate_at(covariates, j)
        memory.scratch[VALUES + j] = held = min(max(float(x[j]), seen.low), seen.high)
        if held != x[j] and seen.low == seen.high:
            outside += progress_of(memory.block).unmet_leverage
        elif held != x[j]:
            first, w, effect = regression_of(memory, False), part(posterior_at(memory.block, FIRST), WEIGHTS, 8), 0.0
            for k in range(UNKNOWNS + 1):
                effect += w[k] * first.slopes[j * ROW + column_of(k, 0)]
            # A slope from a narrow range is mostly noise, so follow it only as far as the largest leverage.
            length = math.sqrt(seen.scatter + first.ridges[j])
            beyond = min(abs(x[j] - held) / length, math.sqrt(LARGEST_LEVERAGE))
            outside += beyond * beyond
            lowered += max(beyond * length * (effect if x[j] < held else -effect) / w[0], 0.0)
    return outside, lowered


@inline
def expect(memory: Memory, fit: Regression, share: int, reach: float) -> float:
    """Write the expected row, which is `reach` times the prediction from the means. Returns the means' leverage."""
    settings, scratch = settings_of(memory.block), memory.scratch
    leverage = 1.0 / (fit.totals.weight + settings.anchor_weight)
    anchored = settings.anchor_weight * leverage
    for k in range(UNKNOWNS + 1):
        column = column_of(k, share)
        scratch[EXPECTED + k] = (1.0 - anchored) * fit.block[MEANS + column]
        scratch[EXPECTED + k] += reach * (fit.work[PREDICTED + column] + scratch[BASE + column])
    scratch[EXPECTED] += anchored * settings.anchor_dose
    scratch[EXPECTED + UNKNOWNS] -= anchored * settings.quantile
    return leverage


@called
def locate(memory: Memory, rule: Rule, patient: Patient) -> None:
    """Predict a patient's row. All that follows is about the patient last located."""
    at, dim, share = located_of(memory.scratch), settings_of(memory.block).dim, progress_of(memory.block).share
    at.outside, lowered = _hold_to_range(memory, patient.x)
    at.returns, at.unit = len(patient.past) > 0 and past_of(patient.past).visits > 0, unit_of(memory.block, patient.x)
    at.steady = (1.0 - CARRIED[share]) * effect_at(rule, at.unit)
    if at.returns:
        describe(memory, patient)
    else:
        for k in range(LATENT):
            memory.scratch[BASE + k] = 0.0
    fit = regression_of(memory, at.returns != 0)
    leverage = place(fit, part(memory.scratch, VALUES + dim * at.returns, dim + OWN_TERMS))
    at.leverage = min(leverage + expect(memory, fit, share * at.returns, 1.0), LARGEST_LEVERAGE)
    at.spread = 1.0 if at.returns else _spread(fit)
    memory.scratch[EXPECTED] -= lowered


@inline
def posterior_of(memory: Memory) -> Floats:
    return posterior_at(
        memory.block, LATER + progress_of(memory.block).share if located_of(memory.scratch).returns else FIRST
    )


@inline
def score_of(memory: Memory, log_dose: float, log_reading: float) -> Score:
    """A reading at a log exposure, with the patient's leverage in its variance."""
    at, found = (
        located_of(memory.scratch),
        score(posterior_of(memory), part(memory.scratch, EXPECTED, 16), log_dose, log_reading),
    )
    leverage = min(at.leverage + at.outside, LARGEST_LEVERAGE)
    return Score(found.error, CURVE_DOUBT * found.variance + leverage, CURVE_DOUBT * found.with_slope, found.flatness)


@inline
def _descent(posterior: Floats) -> float:
    """Below the usual dose, a steep curve is the hopeful guess. So follow one a standard deviation flatter."""
    return float(posterior[WEIGHTS] * math.exp(-DESCENT * math.sqrt(posterior[COVARIANCE])))


@called
def largest_effect(memory: Memory, log_reading: float, z: float) -> float:
    """Of the dose at which the chance of passing this reading is 1 − Φ(z)."""
    posterior, usual = posterior_of(memory), memory.scratch[EXPECTED]
    error, variance, with_slope, flatness = score_of(memory, usual, log_reading)
    room = -error - z * math.sqrt(1.0 + variance)
    if room <= 0.0:
        step = room / _descent(posterior)
    else:  # the error is linear in the step and its variance quadratic; this is the root that does not cancel
        a, b = 1.0 - z * z * CURVE_DOUBT * posterior[COVARIANCE], error - z * z * with_slope
        c = error * error - z * z * (1.0 + variance)
        step = c / max(math.sqrt(max(b * b - a * c, 0.0)) - b, 1e-9) / posterior[WEIGHTS]
        step /= math.pow(max(flatness, 1.0), FLAT)  # a flat curve may turn steep
    return located_of(memory.scratch).steady * math.exp(min(max(usual + step, -200.0), 200.0))


@called
def margin_at(memory: Memory, effect: float, log_reading: float) -> tuple[float, float]:
    """The mean and variance of the error of this reading, were a dose with this effect kept up."""
    log_dose, usual = math.log(max(effect / located_of(memory.scratch).steady, 1e-300)), memory.scratch[EXPECTED]
    found = score_of(memory, max(log_dose, usual), log_reading)
    below = _descent(posterior_of(memory)) * (usual - log_dose) if log_dose < usual else 0.0
    return found.error - below, found.variance


@inline
def reading_at(memory: Memory, effect: float, z: float) -> float:
    """The reading, in thresholds, that is passed with the chance 1 − Φ(z). It is found by bisection."""
    low, high = -20.0, 20.0
    for _ in range(32):
        middle = 0.5 * (low + high) if high <= 0.0 or low >= 0.0 else 0.0
        error, variance = margin_at(memory, effect, middle)
        low, high = (middle, high) if error + z * math.sqrt(1.0 + variance) > 0.0 else (low, middle)
    return math.exp(high)


@inline
def efficacy_bound(memory: Memory, rule: Rule) -> float:
    """An optimistic efficacy. A refusal teaches nothing, so each one widens it, and bad luck cannot end dosing."""
    measured = progress_of(memory.block).efficacies
    if measured < FEWEST_EFFICACIES:
        return math.inf
    first = regression_of(memory, False)
    leverage = (1.0 + first.totals.weight * place(first, part(memory.scratch, VALUES, first.size))) / measured
    variance = max(first.block[SCATTER + EFFICACY * (ROW + 1)], 0.0) / (measured - 1.0)
    expected = first.block[MEANS + EFFICACY] + first.work[PREDICTED + EFFICACY]
    return float(expected + math.sqrt(variance * leverage * math.log(rule.patients + 1.0)))
