"""What is believed about the curve and the spread, and so about any one visit.

A visit's row v is its log dose a, the log reading in each piece of the curve, and an offset t. With the weights
w = (1/σ, −θ/σ, −1), the model says that wᵀv, less its regression on the covariates, is standard normal. This is a
linear transformation model. We keep a normal approximation to the posterior of p = ln|w|.
"""

import math
from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from ...kernels.backend.inlining import called, inline
from ...kernels.backend.lanes import dot
from ...kernels.backend.records import part
from .regression import COUNTS, CURVE, MEANS, PIECES, ROW, SCATTER, Regression

# The pieces lie between these log readings, in thresholds.
KNOTS = np.log([1e9, 3 / 4, 1 / 2, 1 / 4, 1 / 8, 1e-9])
UNKNOWNS = 1 + PIECES
# A posterior is these, in rows of eight: p, w, the covariance of p, and then its log density at the mode.
WEIGHTS, COVARIANCE, EVIDENCE, POSTERIOR_SIZE = 8, 16, 64, 72
FIT_WORK = 3 * 64


class Anchor(NamedTuple):
    """The prior on the typical tolerance: a made-up visit at the covariates' centre, whose risk is δ."""

    weight: float
    log_dose: float
    latent: float


class Score(NamedTuple):
    """A visit against its forecast, in units of σ. A positive error is a reading lower than expected."""

    error: float
    variance: float  # from not knowing the model
    with_slope: float  # its covariance with ln(1/σ)
    flatness: float  # the mean θ between the expected reading and this one


@inline
def in_piece(k: int, log_reading: float) -> float:
    """How much of the way from the threshold to a reading lies in piece k, counted from 1 at the top."""
    return float(min(max(log_reading, KNOTS[k]), KNOTS[k - 1]) - min(KNOTS[k - 1], 0.0))


@inline
def column_of(k: int, share: int) -> int:
    """The row's column for weight k, if this share carries over."""
    return CURVE - 1 + k if k else share


@called
def _invert(matrix: Floats, size: int) -> None:
    """Gauss–Jordan, in place, for a positive definite matrix in rows of eight."""
    for k in range(size):
        pivot, matrix[9 * k] = 1.0 / max(matrix[9 * k], 1e-12), 1.0
        for j in range(8):
            matrix[8 * k + j] *= pivot
        for i in range(size):
            if i != k:
                scale, matrix[8 * i + k] = matrix[8 * i + k], 0.0
                for j in range(8):
                    matrix[8 * i + j] -= scale * matrix[8 * k + j]


@called
def refit(
    posterior: Floats, prior: Floats, fit: Regression, share: int, anchor: Anchor, free: int, work: Floats
) -> None:
    """Gauss–Newton, from the last estimate, on −½·wᵀSw + Σ nₖ·pₖ + the log prior. Only `free` of p are unknown."""
    scatter, precision, gaps, gradient = part(work, 0, 64), part(work, 64, 64), part(work, 128, 8), part(work, 136, 8)
    w, hessian, total = part(posterior, WEIGHTS, 8), part(posterior, COVARIANCE, 48), fit.totals.weight
    pull = anchor.weight * total / (anchor.weight + total)
    for k in range(UNKNOWNS + 1):
        gaps[k] = fit.block[MEANS + column_of(k, share)]
    gaps[0], gaps[UNKNOWNS] = gaps[0] - anchor.log_dose, gaps[UNKNOWNS] - anchor.latent
    for k in range(UNKNOWNS + 1):
        for j in range(UNKNOWNS + 1):
            scatter[8 * k + j] = fit.block[SCATTER + ROW * column_of(k, share) + column_of(j, share)]
            scatter[8 * k + j] += pull * gaps[k] * gaps[j]
    for k in range(8 * free):
        precision[k] = prior[COVARIANCE + k]
    _invert(precision, free)
    for _ in range(4):
        evidence = 0.5 * dot(part(scatter, 8 * UNKNOWNS, 8), w)
        for k in range(free):
            squares, count, from_prior = w[k] * dot(part(scatter, 8 * k, 8), w), fit.block[COUNTS + k], 0.0
            for j in range(free):
                from_prior += precision[8 * k + j] * (posterior[j] - prior[j])
                hessian[8 * k + j] = w[k] * w[j] * scatter[8 * k + j] + precision[8 * k + j]
            hessian[9 * k] += count
            gradient[k] = count - squares - from_prior
            evidence += count * posterior[k] - 0.5 * (squares + from_prior * (posterior[k] - prior[k]))
        _invert(hessian, free)
        longest = 0.0
        for k in range(free):
            gaps[k] = dot(part(hessian, 8 * k, 8), gradient)
            longest = max(longest, abs(gaps[k]))
        for k in range(free):
            posterior[k] += gaps[k] * 0.7 / max(longest, 0.7)
            w[k] = -math.exp(posterior[k]) if k else math.exp(posterior[k])
        posterior[EVIDENCE] = evidence
        if longest < 0.1:
            break


@called
def score(posterior: Floats, expected: Floats, log_dose: float, log_reading: float) -> Score:
    """`expected` is a patient's predicted row, in the order of the weights, and then room to work in."""
    terms, error, way, steps = part(expected, 8, 8), expected[UNKNOWNS], 1e-12, 0.0
    terms[0] = posterior[WEIGHTS] * (log_dose - expected[0])
    for k in range(1, UNKNOWNS):
        gap = in_piece(k, log_reading) - expected[k]
        terms[k] = posterior[WEIGHTS + k] * gap
        way, steps = way + abs(gap), steps + abs(terms[k])
    variance = with_slope = 0.0
    for k in range(UNKNOWNS):  # the delta method: each term is its own derivative by pₖ
        product = 0.0
        for j in range(UNKNOWNS):
            product += posterior[COVARIANCE + 8 * k + j] * terms[j]
        error, variance, with_slope = error + terms[k], variance + terms[k] * product, with_slope if k else product
    return Score(float(error), max(variance, 0.0), with_slope, steps / (way * posterior[WEIGHTS]))


@inline
def normal_cdf(z: float) -> float:
    return 0.5 * math.erfc(-z * 0.7071067811865476)


@inline
def upper_quantile(risk: float) -> float:
    """The z ≥ 0 with 1 − Φ(z) at most the risk, to 0.001 (Abramowitz and Stegun, 26.2.23)."""
    t = math.sqrt(-2.0 * math.log(min(max(risk, 1e-300), 0.5)))
    return (
        t + 4.5e-4 - (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
    )
