"""One Bayesian regression of log tolerance on covariates, with its curve and its spread.

A visit's row v is its log dose a, its log reading cut into the pieces of the curve, and an offset t. With the weights
w = (1/σ, −θ/σ, −1), the model says that wᵀv, less a linear function of the covariates, is standard normal. So we
regress every column on the covariates by Sherman–Morrison updates, and fit p = ln|w| to the residuals' scatter.
"""

import math
from typing import Annotated

import numpy as np

from ...arrays import Floats
from ...kernels.backend import called, inline, part
from ...kernels.backend.lanes import Lanes, clamp, dot, fma, load, splat, store
from ...kernels.numerics import ROW, Regression, invert

# A row is a, the pieces, t, efficacy, the forecast's squared overshoot, and a again for each share that may carry over.
UNKNOWNS, LATENT, EFFICACY, OVERSHOOT = 6, 6, 7, 8
# Each piece's ends, as log readings in thresholds.
TOPS = np.log([1, 1e9, 3 / 4, 1 / 2, 1 / 4, 1 / 8, 1, 1])
BOTTOMS = np.log([1, 3 / 4, 1 / 2, 1 / 4, 1 / 8, 1e-9, 1, 1])
_STARTS = TOPS.clip(max=0)


class Posterior:
    """A normal approximation to what is believed of p. Its matrices have rows of eight."""

    evidence: float  # the log density at the mode
    counts: Annotated[Floats, 8]  # of exact readings: those that teach only the spread, then those in each piece
    logs: Annotated[Floats, 8]
    weights: Annotated[Floats, 8]
    covariance: Annotated[Floats, 8 * UNKNOWNS]


@inline
def pieces_of(log_reading: float) -> Lanes:
    """How much of the way from the threshold to a reading lies in each piece."""
    return clamp(splat(log_reading), load(BOTTOMS, 0), load(TOPS, 0)) - load(_STARTS, 0)


@inline
def dose_column(share: int) -> int:
    return OVERSHOOT + share if share else 0


@inline
def effect_of(fit: Regression, posterior: Posterior, j: int) -> float:
    """Of one more unit of a covariate on the tolerance, in units of σ."""
    return dot(part(fit.slopes, j * ROW, 8), posterior.weights)


@called
def refit(posterior: Posterior, prior: Posterior, fit: Regression, dose: int, free: int, work: Floats) -> None:
    """Gauss–Newton, from the last estimate, on −½·wᵀSw + Σ nₖ·pₖ + the log prior. The sum is the Jacobian.

    Column `dose` is a, and only `free` of p are unknown. `work` starts with a row to add to the scatter S.
    """
    scatter, precision, gradient, step = part(work, 8, 56), part(work, 64, 48), part(work, 112, 8), part(work, 120, 8)
    p, w, hessian = posterior.logs, posterior.weights, posterior.covariance
    for k in range(LATENT + 1):
        at = ROW * (k if k else dose)
        store(scatter, 8 * k, fma(splat(work[k]), load(work, 0), load(fit.scatter, at)))
        scatter[8 * k] = fit.scatter[at + dose] + work[k] * work[0]
    for k in range(8 * free):
        precision[k] = prior.covariance[k]
    invert(precision, free)
    for _ in range(4):
        posterior.evidence, longest = 0.5 * dot(part(scatter, 8 * LATENT, 8), w), 0.0
        store(step, 0, load(p, 0) - load(prior.logs, 0))
        for k in range(free):
            squares, pull = w[k] * dot(part(scatter, 8 * k, 8), w), dot(part(precision, 8 * k, 8), step)
            gradient[k] = posterior.counts[k] - squares - pull
            posterior.evidence += posterior.counts[k] * p[k] - 0.5 * (squares + pull * step[k])
            for j in range(free):
                hessian[8 * k + j] = w[k] * w[j] * scatter[8 * k + j] + precision[8 * k + j]
            hessian[9 * k] += posterior.counts[k]
        invert(hessian, free)
        for k in range(free):
            step[k] = dot(part(hessian, 8 * k, 8), gradient)
            longest = max(longest, abs(step[k]))
        for k in range(free):
            p[k] += step[k] * 0.7 / max(longest, 0.7)
            w[k] = math.exp(p[k]) * (-1.0 if k else 1.0)
        if longest < 0.1:
            break
