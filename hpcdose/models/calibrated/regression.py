"""Ridge regression of a visit's whole row on its covariates, by Sherman–Morrison updates at O(d²) each.

Covariates are measured from their running means, and each one's ridge follows its own spread, so their units do
not matter. The inverse covariance is kept as a factor W Wᵀ, as in `Linear`.
"""

import math
from typing import NamedTuple

from ...arrays import Floats
from ...kernels.backend.inlining import called, inline
from ...kernels.backend.lanes import add_scaled, padded
from ...kernels.backend.records import part, record
from ...kernels.factor import add_outer, project, pull_back, tiled

# A row's columns: the log dose under each share that may carry over, the log reading in each piece of the curve,
# the offset of a reading that is beyond a limit, the squared overshoot of the forecast, and efficacy.
SHARES, PIECES = 4, 5
CURVE, LATENT, OVERSHOOT, EFFICACY, COLUMNS = SHARES, 9, 10, 11, 12
ROW = padded(COLUMNS)


class Totals:
    weight: float
    rows: int
    overshoot_scatter: float  # before the covariates explain any of it


totals_of, MEANS = record(Totals)
COUNTS = MEANS + ROW  # of exact readings: those that teach only the spread, and then those in each piece
SCATTER = COUNTS + 8  # of the residuals
CENTRE = SCATTER + COLUMNS * ROW  # then the ridges, the slopes and the factor


class Regression(NamedTuple):
    size: int
    totals: Totals
    block: Floats
    centre: Floats
    ridges: Floats
    slopes: Floats  # a row for each covariate
    factor: Floats
    work: Floats  # for the covariates last placed: see the constants that follow


PLACED, PREDICTED, RESIDUALS, OFFSETS = 0, 8, 8 + ROW, 8 + 2 * ROW  # then z = Wᵀx and u = W z


def regression_sizes(size: int) -> tuple[int, int]:
    """Of the block and the scratch space."""
    rows = tiled(size)
    return CENTRE + 2 * padded(rows) + rows * (ROW + padded(rows)), OFFSETS + 3 * padded(rows)


@inline
def regression_at(block: Floats, work: Floats, size: int) -> Regression:
    rows = tiled(size)
    width = padded(rows)
    slopes = part(block, CENTRE + 2 * width, rows * ROW)
    factor = part(block, CENTRE + 2 * width + rows * ROW, rows * width)
    centre, ridges = part(block, CENTRE, width), part(block, CENTRE + width, width)
    return Regression(size, totals_of(block), block, centre, ridges, slopes, factor, work)


@called
def place(fit: Regression, x: Floats) -> float:
    """Predict a row, less its means, and return the leverage. An update reuses the work of its decision."""
    width, work = len(fit.centre), fit.work
    offsets, same = part(work, OFFSETS, width), work[PLACED] > 0.0
    for j in range(fit.size):
        same &= offsets[j] == x[j] - fit.centre[j]
        offsets[j] = x[j] - fit.centre[j]
    if not same:
        project(fit.slopes, tiled(fit.size), offsets, part(work, PREDICTED, ROW))
        work[PLACED] = 1.0
        work[PLACED + 1] = project(fit.factor, tiled(fit.size), offsets, part(work, OFFSETS + width, width))
    return float(work[PLACED + 1])


@called
def _absorb(fit: Regression, weight: float) -> None:
    """Sherman–Morrison, for the covariates just placed. The residuals come in measured from the means."""
    width, rows, work = len(fit.centre), tiled(fit.size), fit.work
    z, u, residuals = (
        part(work, OFFSETS + width, width),
        part(work, OFFSETS + 2 * width, width),
        part(work, RESIDUALS, ROW),
    )
    growth, work[PLACED] = 1.0 + weight * work[PLACED + 1], 0.0
    if growth > 0.01:  # always, but for rounding
        add_scaled(residuals, -1.0, part(work, PREDICTED, ROW))
        add_outer(part(fit.block, SCATTER, COLUMNS * ROW), COLUMNS, weight / growth, residuals, residuals)
        if fit.size > 0:
            pull_back(fit.factor, rows, z, u)
            add_outer(fit.factor, rows, -weight / (growth + math.sqrt(growth)), u, z)
            add_outer(fit.slopes, rows, weight / growth, u, residuals)


@inline
def include(fit: Regression, row: Floats, weight: float) -> None:
    """Add a row for the covariates just placed, by Welford's update."""
    totals, means, residuals = fit.totals, part(fit.block, MEANS, ROW), part(fit.work, RESIDUALS, ROW)
    totals.weight, totals.rows = totals.weight + weight, totals.rows + 1
    share = weight / totals.weight
    for k in range(ROW):
        residuals[k] = row[k] - means[k]
    totals.overshoot_scatter += weight * (1.0 - share) * residuals[OVERSHOOT] * residuals[OVERSHOOT]
    add_scaled(means, share, residuals)
    add_scaled(fit.centre, share, part(fit.work, OFFSETS, len(fit.centre)))
    _absorb(fit, weight * (1.0 - share))


@inline
def move_ridge(fit: Regression, j: int, wanted: float, x: Floats) -> None:
    """Follow a ridge once it is out by a factor of two. `x` is room to work in.

    A ridge is a made-up row with one covariate and no response, so lowering it takes some of that row away.
    """
    ridge = fit.ridges[j]
    if ridge == 0.0 and wanted > 0.0:  # it has been constant, so its part of the factor is only its ridge
        fit.ridges[j], fit.factor[j * len(fit.centre) + j], fit.work[PLACED] = wanted, 1.0 / math.sqrt(wanted), 0.0
    elif not 0.5 * wanted <= ridge <= 2.0 * wanted:
        fit.ridges[j], step = max(wanted, 0.1 * ridge), math.sqrt(ridge)
        for i in range(fit.size):
            x[i] = fit.centre[i] + (step if i == j else 0.0)
        for k in range(ROW):
            fit.work[RESIDUALS + k] = 0.0
        place(fit, x)
        _absorb(fit, fit.ridges[j] / ridge - 1.0)


class Covariate:
    """What all the visits have shown of one covariate."""

    mean: float
    low: float
    high: float
    scatter: float
    many_valued: float  # 1 once it has had a third value


covariate_of, _ = record(Covariate)
COVARIATE_SIZE = len(Covariate.__annotations__)
# A covariate's ridge is so many variances or, if it has only two values, this share of their squared gap.
RIDGE, TWO_VALUED_RIDGE = 4.0, 0.3
# A value may be mistyped, so it stretches the range by at most that range, once there are enough visits to trust it.
VISITS_FOR_RANGE, EARLY_STRETCH = 10, 1e4


@inline
def covariate_at(covariates: Floats, j: int) -> Covariate:
    return covariate_of(part(covariates, j * COVARIATE_SIZE, COVARIATE_SIZE))


@inline
def ridge_for(seen: Covariate, visits: int) -> float:
    return RIDGE * seen.scatter / visits if seen.many_valued else TWO_VALUED_RIDGE * (seen.high - seen.low) ** 2


@inline
def observe(seen: Covariate, value: float, visits: int) -> bool:
    """Take in the value of the `visits`-th visit. Returns whether it is the first to differ."""
    span = seen.high - seen.low
    if visits == 1:
        seen.mean = seen.low = seen.high = value
    elif span > 0.0:
        reach = span if visits > VISITS_FOR_RANGE else EARLY_STRETCH * span
        seen.many_valued = 1.0 if seen.low != value != seen.high else seen.many_valued
        value = min(max(value, seen.low - reach), seen.high + reach)
    elif abs(value - seen.low) < 1e-100:
        return False
    gap, seen.low, seen.high = value - seen.mean, min(seen.low, value), max(seen.high, value)
    seen.mean += gap * (1.0 / visits)
    seen.scatter += gap * (value - seen.mean)
    return span == 0.0 and seen.high > seen.low
