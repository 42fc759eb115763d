"""Ridge regression of four responses at once, with a free intercept, at O(d²) for each row.

Covariates are measured from their running means, and each one's ridge follows its own spread, so
their units do not matter. A change of ridge is a rank-one update of the factor, as a row is.
"""

import math
from typing import NamedTuple

from ...arrays import Floats
from ...kernels.backend.inlining import inline
from ...kernels.backend.lanes import LANES, add_scaled, padded
from ...kernels.backend.records import part, record
from ...kernels.factor import add_outer, project, pull_back, tiled

# A covariate's ridge, in its variances: the more there are, the less each can explain. One with only two values
# has their squared gap instead.
LEAST_RIDGE, RIDGE_PER_COVARIATE = 4.0, 0.5
# A value may be mistyped, so it counts as at most so many ranges outside the range seen: when predicting, when
# learning, and while there are too few rows to trust the range.
REACH, LEARNT_REACH, EARLY_REACH, ROWS_FOR_RANGE = 4.0, 1.0, 1e4, 10
SMALLEST_GAP = 1e-100


class Responses:
    """One value for each thing that is regressed. Together they fill one vector."""

    dose: float
    toxicity: float
    overshoot: float
    efficacy: float


class Column:
    """What is known of one covariate. Its ridge is 0 while it has been constant."""

    mean: float
    low: float
    high: float
    scatter: float
    ridge: float
    many_valued: float  # 1 once it has had a third value


class Sums:
    rows: int
    varying: int  # columns that have not been constant
    many_valued: float  # those that have had a third value
    dose_by_toxicity: float  # the sum of their residuals' products
    overshoot_scatter: float


responses_of, RESPONSES_SIZE = record(Responses)
column_of, COLUMN_SIZE = record(Column)
sums_of, SUMS_SIZE = record(Sums)


class Regression(NamedTuple):
    dim: int
    sums: Sums
    means: Floats  # `Responses`
    squares: Floats  # `Responses`: the sums of squared residuals
    columns: Floats  # a `Column` for each covariate
    slopes: Floats  # `Responses` for each covariate
    factor: Floats
    scratch: Floats


class Work(NamedTuple):
    """The scratch space, which describes the patient who was last placed."""

    offsets: Floats  # `Responses`: the predictions, less the means
    residuals: Floats  # `Responses`
    values: Floats  # their covariates, within reach of the range seen
    row: Floats  # the same, held to that range, less the means
    z: Floats
    u: Floats


class Placed(NamedTuple):
    """Two parts of a patient's leverage: within the range of covariates seen, and from lying outside it."""

    inside: float
    outside: float


@inline
def regression_size(dim: int) -> int:
    rows = tiled(dim)
    return SUMS_SIZE + 2 * RESPONSES_SIZE + dim * COLUMN_SIZE + rows * (RESPONSES_SIZE + padded(rows))


@inline
def work_size(dim: int) -> int:
    return 2 * RESPONSES_SIZE + 4 * padded(tiled(dim))


@inline
def regression_at(block: Floats, scratch: Floats, dim: int) -> Regression:
    rows, columns = tiled(dim), SUMS_SIZE + 2 * RESPONSES_SIZE
    slopes = columns + dim * COLUMN_SIZE
    return Regression(
        dim,
        sums_of(block),
        part(block, SUMS_SIZE, LANES),
        part(block, SUMS_SIZE + RESPONSES_SIZE, LANES),
        part(block, columns, dim * COLUMN_SIZE),
        part(block, slopes, rows * RESPONSES_SIZE),
        part(block, slopes + rows * RESPONSES_SIZE, rows * padded(rows)),
        scratch,
    )


@inline
def work_of(scratch: Floats, dim: int) -> Work:
    width, start = padded(tiled(dim)), 2 * RESPONSES_SIZE
    return Work(
        part(scratch, 0, LANES),
        part(scratch, RESPONSES_SIZE, LANES),
        part(scratch, start, width),
        part(scratch, start + width, width),
        part(scratch, start + 2 * width, width),
        part(scratch, start + 3 * width, width),
    )


@inline
def column_at(columns: Floats, j: int) -> Column:
    return column_of(part(columns, j * COLUMN_SIZE, COLUMN_SIZE))


@inline
def held_to_range(column: Column, value: float) -> float:
    return min(max(value, column.low), column.high)


@inline
def _within_reach(column: Column, value: float, ranges: float, rows: int) -> float:
    reach = (column.high - column.low) * (ranges if rows >= ROWS_FOR_RANGE else EARLY_REACH)
    return min(max(value, column.low - reach), column.high + reach)


@inline
def net_slope(slopes: Floats, j: int, bend: float) -> float:
    """A covariate's effect on toxicity at a fixed dose. Its plain slope includes the doses that came with it."""
    slope = responses_of(part(slopes, j * RESPONSES_SIZE, RESPONSES_SIZE))
    return slope.toxicity - bend * slope.dose


@inline
def _project(fit: Regression, work: Work) -> float:
    """Predict from the row, and return its leverage about the means."""
    project(fit.slopes, tiled(fit.dim), work.row, work.offsets)
    return project(fit.factor, tiled(fit.dim), work.row, work.z)


@inline
def place(fit: Regression, x: Floats) -> Placed:
    """Describe a patient in the scratch space."""
    work, outside = work_of(fit.scratch, fit.dim), 0.0
    for j in range(fit.dim):
        column = column_at(fit.columns, j)
        value, held = float(x[j]), held_to_range(column, x[j])
        if value != held and column.ridge == 0.0:
            outside += 1.0
        elif value != held:
            value = _within_reach(column, value, REACH, fit.sums.rows)
            outside += (value - held) ** 2 / (column.scatter + column.ridge)
        work.values[j], work.row[j] = value, held - column.mean
    return Placed(_project(fit, work), outside)


@inline
def is_placed(fit: Regression, x: Floats) -> bool:
    values, same = work_of(fit.scratch, fit.dim).values, True
    for j in range(fit.dim):
        same &= values[j] == x[j]
    return same


@inline
def _absorb(fit: Regression, work: Work, weight: float, leverage: float) -> None:
    """Sherman–Morrison, for the projected row and its residuals."""
    rows, growth = tiled(fit.dim), 1.0 + weight * leverage
    gain, residual = weight / growth, responses_of(work.residuals)
    pull_back(fit.factor, rows, work.z, work.u)
    add_outer(fit.factor, rows, -weight / (growth + math.sqrt(growth)), work.u, work.z)
    add_outer(fit.slopes, rows, gain, work.u, work.residuals)
    for k in range(LANES):
        fit.squares[k] += gain * work.residuals[k] * work.residuals[k]
    fit.sums.dose_by_toxicity += gain * residual.dose * residual.toxicity


@inline
def _ridge_per_scatter(sums: Sums) -> float:
    return max(LEAST_RIDGE, RIDGE_PER_COVARIATE * sums.many_valued) / sums.rows


@inline
def _wanted_ridge(column: Column, per_scatter: float) -> float:
    """The ridge that the column should have; but its own, while that is within a factor of two."""
    wanted = per_scatter * column.scatter if column.many_valued else (column.high - column.low) ** 2
    return column.ridge if 0.5 * wanted <= column.ridge <= 2.0 * wanted else max(wanted, 0.1 * column.ridge)


@inline
def _move_ridges(fit: Regression) -> None:
    """A ridge is a made-up row that has one covariate and no response. Lowering it takes such a row away."""
    work = work_of(fit.scratch, fit.dim)
    for j in range(fit.dim):
        column = column_at(fit.columns, j)
        change = _wanted_ridge(column, _ridge_per_scatter(fit.sums)) - column.ridge
        if change != 0.0:
            for i in range(fit.dim):
                work.row[i] = 1.0 if i == j else 0.0
            leverage = _project(fit, work)
            for k in range(LANES):
                work.residuals[k] = -work.offsets[k]
            if change * leverage > -0.99:  # always, but for rounding
                _absorb(fit, work, change, leverage)
            column.ridge += change


@inline
def _widen(fit: Regression, work: Work, j: int) -> None:
    """Stretch a column's range to the placed patient's value."""
    column, value = column_at(fit.columns, j), work.values[j]
    gap = abs(value - column.mean)
    if fit.sums.rows == 1:
        column.mean = column.low = column.high = value
    elif column.ridge > 0.0:
        column.many_valued, value = 1.0, _within_reach(column, value, LEARNT_REACH, fit.sums.rows)
    elif gap > SMALLEST_GAP:
        # It was zero in every centred row, so its part of the factor is only its ridge.
        column.ridge, fit.factor[j * len(work.z) + j] = gap * gap, 1.0 / gap
        fit.sums.varying += 1
    else:
        return
    column.low, column.high, work.row[j] = min(column.low, value), max(column.high, value), value - column.mean


@inline
def include(fit: Regression, placed: Placed, dose: float, toxicity: float, overshoot: float, efficacy: float) -> None:
    """Add the placed patient's responses, by Welford's update."""
    work = work_of(fit.scratch, fit.dim)
    fit.sums.rows += 1
    share, per_scatter = 1.0 / fit.sums.rows, _ridge_per_scatter(fit.sums)
    stale, many_valued = False, 0.0
    for j in range(fit.dim):
        column = column_at(fit.columns, j)
        if column.low < work.values[j] < column.high:
            column.many_valued = 1.0
        elif work.values[j] < column.low or work.values[j] > column.high:
            _widen(fit, work, j)
        column.mean += share * work.row[j]
        column.scatter += (1.0 - share) * work.row[j] * work.row[j]
        stale |= _wanted_ridge(column, per_scatter) != column.ridge
        many_valued += column.many_valued
    stale |= many_valued != fit.sums.many_valued
    fit.sums.many_valued = many_valued
    leverage = _project(fit, work) if placed.outside > 0.0 else placed.inside

    mean, residual = responses_of(fit.means), responses_of(work.residuals)
    residual.dose, residual.toxicity = dose - mean.dose, toxicity - mean.toxicity
    residual.overshoot, residual.efficacy = overshoot - mean.overshoot, efficacy - mean.efficacy
    fit.sums.overshoot_scatter += (1.0 - share) * residual.overshoot * residual.overshoot
    add_scaled(fit.means, share, work.residuals)
    add_scaled(work.residuals, -1.0, work.offsets)
    _absorb(fit, work, 1.0 - share, leverage)
    if stale:
        _move_ridges(fit)
