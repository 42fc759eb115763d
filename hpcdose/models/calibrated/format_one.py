"""Opens a state of format 1, which held one scatter matrix, a window of scores, and one level."""

import math

import numpy as np

from ...arrays import Floats
from ...errors import FileError
from ...kernels.factor import tiled
from ..interface import Learnt, field
from .groups import MOST_DEBT, level_for
from .layout import Memory, forecaster_of, groups_of, progress_of, settings_of
from .regression import RESPONSES_SIZE, Regression, column_at, responses_of
from .scores import Scores, add_score, is_ready, margin

# The range of each covariate was not saved. Take it to be this many standard deviations each way.
HALF_RANGE = 4.0
CONSTANT = 1e-200


def migrate(memory: Memory, learnt: Learnt) -> None:
    delta, progress = settings_of(memory.block).delta, progress_of(memory.block)
    level, rows, restarts = (float(field(learnt, name)) for name in ("level", "count", "restarts"))
    if not (-1e15 < level <= delta and 0 <= field(learnt, "score_count") <= rows < 2**53 and 0 <= restarts < 2**53):
        raise FileError("the saved scores or level do not fit the config; use an intact copy")
    groups_of(memory.block).debts[0] = MOST_DEBT * (1.0 - level / delta)
    tolerated = float(field(learnt, "tolerated"))
    progress.highest = progress.highest_read = tolerated
    progress.worst_ratio, progress.restarts = float(field(learnt, "largest")), int(restarts)
    scores, fit = forecaster_of(memory, False)
    saved_scores = field(learnt, "scores", (int(field(learnt, "score_count")),))
    for score in saved_scores.tolist():
        add_score(scores, delta, score)
    _match_margin(scores, memory, float(field(learnt, "multiplier")))
    if is_ready(scores.tally):  # from then on, steps were taken from the highest dose
        progress.second_highest = progress.frontier = tolerated
    if rows > 0:
        progress.highest_reading = settings_of(memory.block).aim
        size = fit.dim + 1
        centre = field(learnt, "origin", (size,)) + field(learnt, "mean", (size,))
        _refit(fit, int(rows), centre, field(learnt, "scatter", (size, size)))
        _assume_even_spread(fit, np.maximum(saved_scores, 0.0) ** 2)


def _assume_even_spread(fit: Regression, overshoots: Floats) -> None:
    """Whose scores were large was not saved. Left empty, that regression would take the next few for all the rows."""
    if len(overshoots):
        responses_of(fit.means).overshoot = overshoots.mean()
        responses_of(fit.squares).overshoot = fit.sums.overshoot_scatter = fit.sums.rows * overshoots.var()


def _match_margin(scores: Scores, memory: Memory, saved: float) -> None:
    """Scores were turned into a margin in another way. Scale them, so that it carries on as it was."""
    settings, debt = settings_of(memory.block), float(groups_of(memory.block).debts[0])
    if is_ready(scores.tally) and debt < MOST_DEBT:
        now = margin(scores, settings.delta, level_for(debt, settings.delta), settings.early_quantile)
        if now > 0 and saved > 0:
            scores.tally.squares *= (saved / now) ** 2
            scores.largest[:] *= saved / now


def _refit(fit: Regression, rows: int, centre: Floats, scatter: Floats) -> None:
    """Solve with the old ridge of one variance, so that predictions stay as they were."""
    varying = np.flatnonzero(np.diag(scatter)[:-1] > CONSTANT)
    deviations = np.sqrt(np.diag(scatter)[varying] / rows)
    standardised = scatter[np.ix_(varying, varying)] / np.outer(deviations, deviations) + np.eye(len(varying))
    try:
        factor = np.linalg.inv(np.linalg.cholesky(standardised)).T / deviations[:, None]
    except np.linalg.LinAlgError:
        raise FileError("the saved field 'scatter' is not a scatter matrix; use an intact copy") from None
    fit.factor.reshape(tiled(fit.dim), -1)[np.ix_(varying, varying)] = factor
    fit.sums.rows, fit.sums.varying = rows, len(varying)
    responses_of(fit.means).toxicity = centre[-1]
    for j in range(fit.dim):
        column = column_at(fit.columns, j)
        column.mean = column.low = column.high = centre[j]
    slopes = factor @ (factor.T @ scatter[varying, -1])
    for j, deviation, slope in zip(varying.tolist(), deviations, slopes, strict=True):
        responses_of(fit.slopes[j * RESPONSES_SIZE :]).toxicity = slope
        column = column_at(fit.columns, j)
        column.scatter, column.ridge = scatter[j, j], deviation**2
        if math.isclose(column.ridge, column.mean * (1.0 - column.mean), rel_tol=1e-9):  # only 0 and 1 give this
            column.low, column.high = 0.0, 1.0
        else:
            reach = HALF_RANGE * deviation
            column.low, column.high, column.many_valued = column.mean - reach, column.mean + reach, 1.0
            fit.sums.many_valued += 1
