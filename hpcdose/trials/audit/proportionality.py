"""Is toxicity proportional to dose? A stated dose-response curve has to be right for its guarantee to hold."""

import math

import attrs
import numpy as np

from ...arrays import Floats

_FEWEST_SPARE_ROWS = 10
_MOST_UNUSABLE = 0.05


@attrs.frozen(kw_only=True)
class Proportionality:
    """The slope of log toxicity on log dose, allowing for the covariates, among each patient's first dose.

    Unlike the verdict, the interval is for one look only.

    Attributes:
        slope: 1 if toxicity is proportional to dose. NaN, like the interval, if the log gives no estimate.
        low: The lower end of its 95% interval.
        high: The upper end.
        note: What that shows, or why the log "cannot tell".
    """

    slope: float
    low: float
    high: float
    note: str


def unknown(why: str) -> Proportionality:
    return Proportionality(slope=math.nan, low=math.nan, high=math.nan, note=f"cannot tell: {why}")


def proportionality(dose: Floats, toxicity: Floats, contexts: Floats, *, all_covariates: bool) -> Proportionality:
    """For one row to a patient. `all_covariates` says that the doses followed nothing else about the patients."""
    from scipy.special import fdtrc, stdtrit  # slow to import

    known = (dose > 0) & ~np.isnan(toxicity)
    usable = known & (toxicity > 0)
    if usable.sum() < (1 - _MOST_UNUSABLE) * known.sum():
        return unknown("too many toxicities are limits, or at or past the baseline, and have no logarithm")
    if usable.sum() - contexts.shape[1] - 2 < _FEWEST_SPARE_ROWS:
        return unknown("too few dosed patients")

    columns, logs = _standardised(contexts[usable]), np.log([dose[usable], toxicity[usable]]).T
    logs -= logs.mean(axis=0)
    straight, rank = _residuals(columns, logs)
    bent, bent_rank = _residuals(np.hstack([columns, _bends(columns, logs - straight)]), logs)
    (x, y), spare = bent.T, len(logs) - bent_rank - 2
    if spare < _FEWEST_SPARE_ROWS:
        return unknown("too few dosed patients")
    if x @ x <= 1e-12 * len(x):
        return unknown("the dose does not vary between patients with the same covariates")
    # A policy gives less to those whom it finds sensitive. Where it follows them more closely than a straight line
    # does, what is left of the dose still marks their sensitivity, and the slope comes out too low.
    explained, bends = max(straight[:, 0] @ straight[:, 0] - x @ x, 0), bent_rank - rank
    if bends > 0 and fdtrc(bends, spare, explained / bends / (x @ x / spare)) < 0.01:
        return unknown("the doses were fitted to the patients, so the effects of the two cannot be told apart")

    slope = float(x @ y / (x @ x))
    # A sandwich error, since the noise need not be the same at every dose. It runs low if a few rows hold most of
    # the doses' spread, as a trial's first do, so it is never taken as less than the plain one.
    misses = (y - slope * x) ** 2
    error = math.sqrt(max(x**2 @ misses * len(x), (x @ x) * misses.sum()) / spare) / (x @ x)
    reach = float(stdtrit(spare, 0.975) * error) + 1e-9
    if slope - reach > 1:
        note = "toxicity grows faster than the dose"
    elif slope + reach >= 1:
        note = "compatible with proportional toxicity"
    elif all_covariates:
        note = "toxicity grows more slowly than the dose"
    else:
        note = "cannot tell: a low slope also comes from giving less to sensitive patients; name the covariates"
    return Proportionality(slope=slope, low=slope - reach, high=slope + reach, note=note)


def _standardised(columns: Floats) -> Floats:
    shifted = (columns - columns[0]) / np.maximum(np.ptp(columns, axis=0), 1e-300)
    return np.asarray(shifted - shifted.mean(axis=0))


def _residuals(columns: Floats, targets: Floats) -> tuple[Floats, int]:
    """What the centred columns leave unexplained, and their rank."""
    gram = columns.T @ columns
    inverse = np.linalg.pinv(gram, rtol=1e-12, hermitian=True)
    return targets - columns @ (inverse @ (columns.T @ targets)), round(float(np.sum(inverse * gram)))


def _bends(columns: Floats, fitted: Floats) -> Floats:
    """Curved terms: in the fitted dose, in the fitted sensitivity, and in a patient's distance from the usual."""
    dose, sensitivity = _standardised(np.column_stack([fitted[:, 0], fitted[:, 1] - fitted[:, 0]])).T
    distance = np.sum((columns / np.maximum(columns.std(axis=0), 1e-300)) ** 2, axis=1)
    return _standardised(np.column_stack([dose**2, dose**3, sensitivity**2, sensitivity**3, distance]))
