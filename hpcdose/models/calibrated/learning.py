"""What one outcome teaches."""

import math

from ...arrays import Floats
from ...kernels.backend.inlining import called, inline
from ...kernels.backend.records import part
from ...kernels.messages import ABOVE, BELOW, EXACT, Patient, Report
from ...kernels.rule import Rule, effect_at
from .dosing import FIRST_PATIENTS, TOO_TOXIC, lowest_dose
from .forecasting import expect, locate, posterior_of, score_of
from .layout import (
    BASE,
    EXPECTED,
    FIRST,
    HISTORY,
    LATER,
    LATER_PRIOR,
    PRIOR,
    REFIT,
    VALUES,
    VISIT,
    Memory,
    Settings,
    covariates_of,
    located_of,
    posterior_at,
    progress_of,
    regression_of,
    settings_of,
)
from .posterior import (
    COVARIANCE,
    EVIDENCE,
    FIT_WORK,
    KNOTS,
    POSTERIOR_SIZE,
    UNKNOWNS,
    WEIGHTS,
    Anchor,
    in_piece,
    normal_cdf,
    refit,
    score,
)
from .regression import (
    COUNTS,
    CURVE,
    EFFICACY,
    LATENT,
    MEANS,
    OVERSHOOT,
    PREDICTED,
    ROW,
    SHARES,
    covariate_at,
    include,
    move_ridge,
    observe,
    ridge_for,
)
from .returning import expose, past_of, remember

# A reading is surprising past the first of these, in standard deviations. A low one counts as no more than that.
SURPRISING, WILDEST_HIGH = 3.0, 8.0
FLOOR, TOP, LATER_RIDGE, LATER_SPREAD, SPREAD_SD, CARRY_OVER_COST, REFIT_EVERY = 0.01, 30.0, 4.0, 0.7, 0.7, 3.0, 16


@inline
def _log_reading(settings: Settings, rule: Rule, patient: Patient, report: Report) -> tuple[float, int]:
    """A reading's logarithm, in thresholds, and the side of it on which the truth lies."""
    if settings.yes_no:
        return 0.0, ABOVE if report.overdosed else BELOW
    reading, gap = report.toxicity / patient.allowance, rule.threshold - patient.baseline
    floor = (settings.detection_limit - patient.baseline) / gap
    if not (0.0 < floor <= 1.0 and gap > 0.0):
        aim = (settings.target - patient.baseline) / gap
        floor = 1e-6 if reading > FLOOR else 0.1 * aim if 0.0 < aim < 1.0 else 0.1
    if reading < floor:
        return math.log(floor), BELOW
    return (math.log(TOP), ABOVE) if reading > TOP else (math.log(reading), report.side)


@called
def _follow_ridges(memory: Memory) -> None:
    progress, dim = progress_of(memory.block), settings_of(memory.block).dim
    for returns in range(2):
        fit = regression_of(memory, returns > 0)
        for j in range(dim):
            wanted = ridge_for(covariate_at(covariates_of(memory.block), j), max(progress.visits, 1))
            if not returns or fit.totals.rows > 0 or progress.is_named:
                move_ridge(fit, j, LATER_RIDGE * wanted if returns else wanted, part(memory.scratch, VALUES, fit.size))


@called
def refresh(memory: Memory) -> None:
    """Fit the curve and the spread again. They move ever less, so this is done ever less often."""
    block, settings, progress = memory.block, settings_of(memory.block), progress_of(memory.block)
    free, work = 1 if settings.yes_no else UNKNOWNS, part(memory.scratch, REFIT, FIT_WORK)
    first, anchor = posterior_at(block, FIRST), Anchor(settings.anchor_weight, settings.anchor_dose, -settings.quantile)
    refit(first, posterior_at(block, PRIOR), regression_of(memory, False), 0, anchor, free, work)
    if not progress.is_named:
        return
    # Return visits start from the curve of first ones, with a smaller spread that is yet to be learnt.
    prior, later, best = posterior_at(block, LATER_PRIOR), regression_of(memory, True), -math.inf
    for k in range(free):
        prior[k], prior[WEIGHTS + k] = first[k] - math.log(LATER_SPREAD), first[WEIGHTS + k] / LATER_SPREAD
        for j in range(free):
            prior[COVARIANCE + 8 * k + j] = first[COVARIANCE + 8 * k + j] + SPREAD_SD**2
    for share in range(1 if settings.yes_no else SHARES):
        posterior = posterior_at(block, LATER + share)
        if later.totals.rows == 0:
            for k in range(POSTERIOR_SIZE):
                posterior[k] = prior[k]
        else:
            refit(posterior, prior, later, share, Anchor(0.0, 0.0, 0.0), free, work)
        evidence = posterior[EVIDENCE] - (CARRY_OVER_COST if share else 0.0)
        if evidence > best:
            best, progress.share = evidence, share


@inline
def _note_dose(memory: Memory, patient: Patient, report: Report, is_doubted: bool) -> None:
    """Keep what the cap on a step goes by."""
    settings, progress, at = settings_of(memory.block), progress_of(memory.block), located_of(memory.scratch)
    dose = report.dose / at.unit
    is_bare = not settings.trusts_zeros and report.side == EXACT and (report.toxicity == 0.0 or report.reading == 0.0)
    if report.own and not (at.returns or report.overdosed):
        progress.frontier = max(progress.frontier, min(progress.second_highest, dose))
        progress.second_highest = max(progress.second_highest, min(progress.highest, dose))
        progress.highest = max(progress.highest, dose)
        progress.highest_read = max(progress.highest_read, 0.0 if is_bare else dose)
    if len(patient.past) > 0:
        own = past_of(patient.past)
        own.doubted_at = min(dose, own.tolerated if at.returns else dose) if is_doubted else 0.0
        if not is_doubted:
            dose *= patient.allowance / report.toxicity if report.overdosed else 1.0
            own.tolerated, own.highest_read = max(own.tolerated, dose), max(own.highest_read, 0.0 if is_bare else dose)


@inline
def _hide_curve(memory: Memory, row: Floats) -> None:
    """Move a row of history to the mean reading of such rows, along the curve as now believed.

    A clinic titrates each patient to the same reading, which would look like a flat curve.
    """
    progress, posterior = progress_of(memory.block), posterior_of(memory)
    progress.history_rows += 1
    for k in range(1, UNKNOWNS):
        column = CURVE - 1 + k
        memory.block[HISTORY + column] += (row[column] - memory.block[HISTORY + column]) / progress.history_rows
        row[0] += (row[column] - memory.block[HISTORY + column]) * posterior[WEIGHTS + k] / posterior[WEIGHTS]
        row[column] = memory.block[HISTORY + column]


@inline
def _teach(memory: Memory, rule: Rule, patient: Patient, report: Report) -> None:
    """Learn from the patient just located."""
    settings, progress, at = settings_of(memory.block), progress_of(memory.block), located_of(memory.scratch)
    fit, row, is_named = regression_of(memory, at.returns != 0), part(memory.scratch, VISIT, ROW), len(patient.past) > 0
    effect = report.effect / effect_at(rule, at.unit)
    if is_named:
        expose(patient.past, effect, row)
    else:
        row[0] = row[1] = row[2] = row[3] = math.log(effect)
    log_reading, side = _log_reading(settings, rule, patient, report)
    piece = 1
    for k in range(1, UNKNOWNS):
        row[CURVE - 1 + k] = in_piece(k, log_reading)
        piece = k if log_reading <= KNOTS[k - 1] else piece

    error, variance, _, _ = score_of(memory, row[progress.share * at.returns], log_reading)
    width = math.sqrt(1.0 + variance)
    z, wildest = error / width, SURPRISING if error > 0.0 else WILDEST_HIGH
    weight, row[LATENT], shift = 1.0 / max(1.0, (z / wildest) ** 2), 0.0, 0.0
    row[OVERSHOOT] = min(max(-z, 0.0), WILDEST_HIGH) ** 2
    if side != EXACT:
        # The Gaussian row that moves the posterior's mean and variance as the interval does, as in TrueSkill
        # (Herbrich, Minka and Graepel, 2006).
        t = max(side * z, -wildest)
        pull = 0.3989422804014327 * math.exp(-0.5 * t * t) / normal_cdf(t)
        shrink = max(pull * (pull + t), 1e-12) / (width * width)
        weight, row[LATENT] = shrink / (1.0 - shrink * variance), error + side * pull / (width * shrink)
        shift = -(error + side * width * (pull + t - side * z)) / posterior_of(memory)[WEIGHTS]
        row[OVERSHOOT] = pull * pull if side > 0 else 0.0
    rule.surprise = -z if abs(z) > SURPRISING and side * z <= 0.0 and not settings.yes_no else 0.0

    is_doubted = is_named and rule.surprise < 0.0 and not past_of(patient.past).was_surprising
    _note_dose(memory, patient, report, is_doubted)
    if is_named:
        past_of(patient.past).was_surprising = rule.surprise < 0.0
        if not is_doubted:
            remember(patient.past, row, shift, part(memory.scratch, VALUES, settings.dim))
    if not (report.own or at.returns):
        _hide_curve(memory, row)
        piece = 0
    row[EFFICACY] = fit.block[MEANS + EFFICACY] + fit.work[PREDICTED + EFFICACY]
    if report.measured and not at.returns:
        row[EFFICACY], progress.efficacies = report.efficacy / report.effect, progress.efficacies + weight
    for k in range(LATENT):
        row[k] -= memory.scratch[BASE + k]
    fit.block[COUNTS + piece] += side == EXACT
    include(fit, row, weight)


@inline
def _is_too_toxic(memory: Memory, rule: Rule, levels: Floats) -> bool:
    """Whether the lowest level is too toxic for the typical patient."""
    first, unit = regression_of(memory, False), located_of(memory.scratch).unit
    leverage, lowest = expect(memory, first, 0, 0.0), effect_at(rule, lowest_dose(levels, unit)) / effect_at(rule, unit)
    error, variance, _, _ = score(
        posterior_at(memory.block, FIRST), part(memory.scratch, EXPECTED, 16), math.log(lowest), 0.0
    )
    doubted = error - TOO_TOXIC * math.sqrt(variance + leverage) + settings_of(memory.block).quantile
    return first.totals.rows >= FIRST_PATIENTS and max(error, doubted) > 0.0


@inline
def learn(memory: Memory, rule: Rule, levels: Floats, patient: Patient, report: Report) -> None:
    settings, progress, is_named = settings_of(memory.block), progress_of(memory.block), len(patient.past) > 0
    if report.dose == 0.0:
        progress.refused += report.own
        progress.is_stopped |= progress.is_too_toxic
        if is_named:
            expose(patient.past, 0.0, part(memory.scratch, VISIT, ROW))
        return
    progress.visits += 1
    is_due, is_new = progress.visits >= progress.refit_due, is_named and not progress.is_named
    progress.is_named |= is_named
    for j in range(settings.dim):
        is_new |= observe(covariate_at(covariates_of(memory.block), j), float(patient.x[j]), progress.visits)
    if is_due or is_new:
        _follow_ridges(memory)
    locate(memory, rule, patient)
    _teach(memory, rule, patient, report)
    if report.overdosed:
        progress.refused = 0
    rows = regression_of(memory, located_of(memory.scratch).returns != 0).totals.rows
    if is_due or is_new or rows < REFIT_EVERY or rule.surprise > 0.0:
        progress.refit_due = progress.visits + 1 + int(progress.visits / REFIT_EVERY)
        refresh(memory)
    if settings.yes_no and (report.overdosed or progress.is_too_toxic) and not progress.is_stopped:
        progress.is_too_toxic = _is_too_toxic(memory, rule, levels)
