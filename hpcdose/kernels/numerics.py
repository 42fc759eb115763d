"""The numerical methods that models share: the normal distribution, products with a factor, and ridge regression.

The factor W is of an inverse covariance, Σ⁻¹ = W Wᵀ. It is stored by rows, with zeros that pad it to whole tiles of
4 rows by one vector. Four rows at a time keep the sums in registers for a small W, and stream a large one through the
cache once.
"""

import math
from typing import Annotated

from ..arrays import Floats
from .backend import called, inline, part
from .backend.lanes import LANES, Lanes, add_scaled, equal, erfc, fma, fold, load, splat, store, total

TILE = 4
COLUMNS, ROW = 12, 16  # of a regression, whose row is padded to whole vectors


@inline
def normal_cdf(z: float) -> float:
    return 0.5 * erfc(-z * math.sqrt(0.5))


@inline
def upper_quantile(risk: float) -> float:
    """A z ≥ 0 that is passed with at most this chance, within 0.001 of the least (Abramowitz and Stegun, 26.2.23)."""
    t = math.sqrt(-2.0 * math.log(min(max(risk, 1e-300), 0.5)))
    correction = (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
    return t - correction + 4.5e-4


@inline
def tiled(rows: int) -> int:
    return max((rows + TILE - 1) & -TILE, 2 * TILE)


@inline
def project(factor: Floats, rows: int, x: Floats, z: Floats) -> float:
    """Write z = Wᵀx, and return ‖z‖²."""
    width = len(z)
    squares = splat(0.0)
    for tile in range(rows // TILE):
        i = tile * TILE
        x0, x1, x2, x3 = splat(x[i]), splat(x[i + 1]), splat(x[i + 2]), splat(x[i + 3])
        squares = splat(0.0)
        for column in range(width // LANES):
            j = column * LANES
            at = i * width + j
            sums = load(z, j) if tile > 0 else splat(0.0)
            sums = fma(x1, load(factor, at + width), fma(x0, load(factor, at), sums))
            sums = fma(x3, load(factor, at + 3 * width), fma(x2, load(factor, at + 2 * width), sums))
            store(z, j, sums)
            squares = fma(sums, sums, squares)
    return total(squares)


@inline
def _tile_times(factor: Floats, row: int, z: Floats) -> Lanes:
    """Four rows' products with z, each still in two halves."""
    width = len(z)
    s0 = s1 = s2 = s3 = splat(0.0)
    for column in range(width // LANES):
        j = column * LANES
        at, lanes = row * width + j, load(z, j)
        s0 = fma(load(factor, at), lanes, s0)
        s1 = fma(load(factor, at + width), lanes, s1)
        s2 = fma(load(factor, at + 2 * width), lanes, s2)
        s3 = fma(load(factor, at + 3 * width), lanes, s3)
    return fold(fold(s0, s1), fold(s2, s3))


@inline
def pull_back(factor: Floats, rows: int, z: Floats, u: Floats) -> float:
    """Write u = W z, and return ‖u‖²."""
    squares = splat(0.0)
    # Whole vectors are stored: a vector load of values stored one by one stalls the processor.
    for column in range(len(u) // LANES):
        i = column * LANES
        upper = _tile_times(factor, i, z)
        lanes = fold(upper, _tile_times(factor, i + TILE, z) if i + TILE < rows else splat(0.0))
        store(u, i, lanes)
        squares = fma(lanes, lanes, squares)
    return total(squares)


@inline
def add_outer(factor: Floats, rows: int, scale: float, u: Floats, z: Floats) -> None:
    """W += scale · u zᵀ."""
    width = len(z)
    for tile in range(rows // TILE):
        i = tile * TILE
        u0, u1 = splat(scale * u[i]), splat(scale * u[i + 1])
        u2, u3 = splat(scale * u[i + 2]), splat(scale * u[i + 3])
        for column in range(width // LANES):
            j = column * LANES
            at, lanes = i * width + j, load(z, j)
            store(factor, at, fma(u0, lanes, load(factor, at)))
            store(factor, at + width, fma(u1, lanes, load(factor, at + width)))
            store(factor, at + 2 * width, fma(u2, lanes, load(factor, at + 2 * width)))
            store(factor, at + 3 * width, fma(u3, lanes, load(factor, at + 3 * width)))


class Regression:
    """Ridge regression of twelve columns at once, with a free intercept, by Sherman–Morrison updates at O(d²) each.

    Covariates are measured from their `centre`. Their inverse covariance is `factor` times its transpose.
    """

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


@called
def invert(matrix: Floats, size: int) -> None:
    """Gauss–Jordan, in place, for a positive definite matrix with rows of eight."""
    for k in range(size):
        pivot, matrix[9 * k] = 1.0 / max(matrix[9 * k], 1e-12), 1.0
        store(matrix, 8 * k, pivot * load(matrix, 8 * k))
        for i in range(size):
            if i != k:
                scale, matrix[8 * i + k] = matrix[8 * i + k], 0.0
                add_scaled(part(matrix, 8 * i, 8), -scale, part(matrix, 8 * k, 8))
