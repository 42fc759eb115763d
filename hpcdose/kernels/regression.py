"""Ridge regression of twelve columns at once, with a free intercept, by Sherman–Morrison updates at O(d²) each."""

import math
from typing import Annotated

from ..arrays import Floats
from .backend.inlining import called, inline
from .backend.lanes import add_scaled, equal, fma, load, store
from .factor import add_outer, project, pull_back, tiled

COLUMNS, ROW = 12, 16  # a row is padded to whole vectors


class Regression:
    """Covariates are measured from their `centre`. Their inverse covariance is `factor` times its transpose."""

    weight: float
    rows: int
    means: Annotated[Floats, ROW]
    squares: Annotated[Floats, ROW]  # of each column about its mean
    scatter: Annotated[Floats, COLUMNS * ROW]  # of the residuals
    ridges: Floats
    centre: Floats
    slopes: Floats  # a row for each covariate
    factor: Floats


class Placed:
    """A regression's work on the latest covariates, which an update reuses from its decision."""

    is_fresh: bool
    leverage: float
    predicted: Annotated[Floats, ROW]  # less the means
    residuals: Annotated[Floats, ROW]
    offsets: Floats  # from the centre
    z: Floats
    u: Floats


@called
def place(fit: Regression, work: Placed, x: Floats) -> None:
    """Predict a row, and find its leverage. The covariates are padded to whole vectors."""
    offsets, rows, same = work.offsets, tiled(len(fit.ridges)), work.is_fresh != 0
    for j in range(0, len(offsets), 8):
        lanes = load(x, j) - load(fit.centre, j)
        same &= equal(lanes, load(offsets, j))
        store(offsets, j, lanes)
    if not same and len(fit.ridges) > 0:
        project(fit.slopes, rows, offsets, work.predicted)
        work.is_fresh, work.leverage = True, project(fit.factor, rows, offsets, work.z)


@called
def _absorb(fit: Regression, work: Placed, weight: float) -> None:
    """Sherman–Morrison, for the covariates just placed. The residuals come in measured from the means."""
    growth, rows, work.is_fresh = 1.0 + weight * work.leverage, tiled(len(fit.ridges)), False
    if growth > 0.01:  # always, but for rounding
        add_scaled(work.residuals, -1.0, work.predicted)
        add_outer(fit.scatter, COLUMNS, weight / growth, work.residuals, work.residuals)
        if len(fit.ridges) > 0:
            pull_back(fit.factor, rows, work.z, work.u)
            add_outer(fit.factor, rows, -weight / (growth + math.sqrt(growth)), work.u, work.z)
            add_outer(fit.slopes, rows, weight / growth, work.u, work.residuals)


@inline
def include(fit: Regression, work: Placed, row: Floats, weight: float) -> None:
    """Add a row for the covariates just placed, by Welford's update."""
    fit.weight, fit.rows = fit.weight + weight, fit.rows + 1
    share = weight / fit.weight
    for k in range(0, ROW, 8):
        gaps = load(row, k) - load(fit.means, k)
        store(work.residuals, k, gaps)
        store(fit.squares, k, fma(weight * (1.0 - share) * gaps, gaps, load(fit.squares, k)))
    add_scaled(fit.means, share, work.residuals)
    add_scaled(fit.centre, share, work.offsets)
    _absorb(fit, work, weight * (1.0 - share))


@called
def move_ridge(fit: Regression, work: Placed, j: int, wanted: float) -> None:
    """A ridge is a made-up row with one covariate and no response, so lowering it takes some of that row away."""
    ridge, work.is_fresh = fit.ridges[j], False
    fit.ridges[j] = max(wanted, 0.1 * ridge)
    if ridge == 0.0:  # the covariate has been constant, so its part of the factor is only its ridge
        fit.factor[j * len(work.z) + j] = 1.0 / math.sqrt(wanted)
        return
    for i in range(len(work.u)):
        work.u[i] = fit.centre[i] + (math.sqrt(ridge) if i == j else 0.0)
    place(fit, work, work.u)
    add_scaled(work.residuals, -1.0, work.residuals)
    _absorb(fit, work, fit.ridges[j] / ridge - 1.0)
