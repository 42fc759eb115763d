"""Ridge regression from running centred moments, so that the covariates' units do not matter.

The response is the last column of one scatter matrix. Eliminating the covariates from that matrix,
and then from a new patient's row, gives both the prediction and its leverage.
"""

from typing import NamedTuple

from ...kernels.backend.compile import Floats
from ...kernels.backend.inlining import inline
from ...kernels.backend.lanes import LANES, add_scaled, padded
from ...kernels.backend.records import part

LEVERAGE_CAP = 8.0
# A column whose scatter is below this has been constant, as far as float64 can tell.
CONSTANT = 1e-200


class Regression(NamedTuple):
    origin: Floats  # the first row: measuring from it keeps a shifted covariate's digits
    mean: Floats
    scatter: Floats
    inverse_pivots: Floats
    eliminated: Floats
    work: Floats


@inline
def regression_size(dim: int) -> int:
    return (3 + 2 * (dim + 1)) * padded(dim + 1)


@inline
def regression_at(block: Floats, start: int, dim: int, scratch: Floats) -> Regression:
    width = padded(dim + 1)
    square = (dim + 1) * width
    return Regression(
        part(block, start, width),
        part(block, start + width, width),
        part(block, start + 2 * width, square),
        part(block, start + 2 * width + square, width),
        part(block, start + 3 * width + square, square),
        part(scratch, 0, width),
    )


@inline
def _subtract(target: Floats, weight: float, fit: Regression, row: int, column: int) -> None:
    """Take a multiple of an eliminated row from the target, from the vector that holds the column on."""
    width, first = len(target), column & -LANES
    add_scaled(part(target, first, width - first), -weight, part(fit.eliminated, row * width + first, width - first))


@inline
def _centre(fit: Regression, x: Floats) -> None:
    for j in range(len(x)):
        fit.work[j] = (x[j] - fit.origin[j]) - fit.mean[j]


@inline
def mean_response(fit: Regression, dim: int) -> float:
    return float(fit.origin[dim] + fit.mean[dim])


@inline
def response_scatter(fit: Regression, dim: int) -> float:
    return float(fit.scatter[dim * len(fit.mean) + dim])


@inline
def predict(fit: Regression, count: int, x: Floats) -> tuple[float, float]:
    """The prediction's distance from the mean response, and the leverage q."""
    dim = len(x)
    _centre(fit, x)
    fit.work[dim] = 0.0
    leverage, novel = 1.0 / count, False
    for k in range(dim):
        if fit.inverse_pivots[k] == 0.0:
            novel |= x[k] != fit.origin[k]
            continue
        weight = fit.work[k] * fit.inverse_pivots[k]
        leverage += weight * fit.work[k]
        _subtract(fit.work, weight, fit, k, k + 1)
    return -fit.work[dim], max(leverage, LEVERAGE_CAP) if novel else leverage


@inline
def include(fit: Regression, count: int, x: Floats, response: float) -> None:
    """Add the `count`-th row, by Welford's update, and refit."""
    dim, width = len(x), len(fit.work)
    if count == 1:
        for j in range(dim):
            fit.origin[j] = x[j]
        fit.origin[dim] = response
    _centre(fit, x)
    fit.work[dim] = (response - fit.origin[dim]) - fit.mean[dim]
    add_scaled(fit.mean, 1.0 / count, fit.work)
    for i in range(dim + 1):
        add_scaled(part(fit.scatter, i * width, width), fit.work[i] * ((count - 1.0) / count), fit.work)

    for at in range(len(fit.scatter)):
        fit.eliminated[at] = fit.scatter[at]
    for k in range(dim):
        scatter = fit.scatter[k * width + k]
        # A ridge of 1 on a standardised covariate is a ridge of its variance on the raw one.
        inverse = 1.0 / (fit.eliminated[k * width + k] + scatter / count) if scatter > CONSTANT else 0.0
        fit.inverse_pivots[k] = inverse
        for i in range(k + 1, dim):
            weight = fit.eliminated[k * width + i] * inverse
            _subtract(part(fit.eliminated, i * width, width), weight, fit, k, i)
