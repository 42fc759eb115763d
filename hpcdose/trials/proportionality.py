"""Is toxicity proportional to dose? Every guarantee rests on the dose-response curve being right."""

import math

import attrs
import numpy as np

from ..kernels.backend.compile import Floats

_FEWEST_SPARE_ROWS = 10
_MOST_UNUSABLE = 0.05


@attrs.frozen(kw_only=True)
class Proportionality:
    """The slope of log toxicity on log dose, allowing for the covariates, with a 95% interval.

    Proportional toxicity has slope 1. The numbers are NaN where the log cannot tell, and `note` says
    why. Unlike the verdict, the interval is for one look only.
    """

    slope: float
    low: float
    high: float
    note: str


def _unknown(why: str) -> Proportionality:
    return Proportionality(slope=math.nan, low=math.nan, high=math.nan, note=f"cannot tell: {why}")


def proportionality(dose: Floats, toxicity: Floats, contexts: Floats) -> Proportionality:
    from scipy.special import stdtrit  # slow to import

    known = (dose > 0) & ~np.isnan(toxicity)
    usable = known & (toxicity > 0)
    if usable.sum() < (1 - _MOST_UNUSABLE) * known.sum():
        return _unknown("too many toxicities are zero or negative, and have no logarithm")
    spare = int(usable.sum()) - contexts.shape[1] - 2
    if spare < _FEWEST_SPARE_ROWS:
        return _unknown("too few dosed patients")

    columns, logs = contexts[usable], np.log([dose[usable], toxicity[usable]]).T
    columns = (columns - columns[0]) / np.maximum(np.ptp(columns, axis=0), 1e-300)
    columns, logs = columns - columns.mean(axis=0), logs - logs.mean(axis=0)
    fitted = columns @ (np.linalg.pinv(columns.T @ columns, rtol=1e-12, hermitian=True) @ (columns.T @ logs))
    x, y = (logs - fitted).T
    if x @ x <= 1e-12 * len(x):
        return _unknown("the dose does not vary between patients with the same covariates")

    slope = float(x @ y / (x @ x))
    # A sandwich error, since the noise need not be the same at every dose.
    error = math.sqrt(np.sum((x * (y - slope * x)) ** 2) * len(x) / spare) / (x @ x)
    reach = float(stdtrit(spare, 0.975) * error) + 1e-9
    pace = "faster than" if slope - reach > 1 else "more slowly than" if slope + reach < 1 else None
    note = f"toxicity grows {pace} the dose" if pace else "compatible with proportional toxicity"
    return Proportionality(slope=slope, low=slope - reach, high=slope + reach, note=note)
