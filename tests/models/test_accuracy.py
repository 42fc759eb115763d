"""Collinear covariates in raw units, against 80-digit arithmetic."""

import mpmath
import numpy as np
import pytest
from helpers import config, linear, teach

import hpcdose as hd


def exact_bound(contexts, y, x, ridge, confidence):
    """The estimate and the width, for noise 1 and norm bound 1."""
    with mpmath.workdps(80):
        rows, point, dim = mpmath.matrix(contexts.tolist()), mpmath.matrix(x.tolist()), len(x)
        gram, ridge, risk = rows.T * rows, mpmath.mpf(ridge), mpmath.mpf(1) / 200
        u = mpmath.lu_solve(gram + ridge * mpmath.eye(dim), point)
        q, square, estimate = (point.T * u)[0], (u.T * u)[0], (u.T * (rows.T * mpmath.matrix(y.tolist())))[0]
        if isinstance(confidence, hd.Paper):
            growth = 1 + len(y) * mpmath.mpf(confidence.context_bound) ** 2 / ridge
            return estimate, (mpmath.sqrt(dim * mpmath.log(growth / risk)) + mpmath.sqrt(ridge)) * mpmath.sqrt(q)
        log_det = mpmath.log(mpmath.det(mpmath.eye(dim) + gram / ridge))
        trace = sum(gram[i, i] for i in range(dim))

        def width(k):
            cost = min(log_det, dim * mpmath.log(1 + trace / (dim * ridge * 4**k))) + 2 * mpmath.log(
                (k + 1) * (k + 2) / risk
            )
            return mpmath.sqrt(cost * (q + ridge * (4**k - 1) * square)) + ridge * mpmath.sqrt(square)

        rung = min(max(int(mpmath.floor(mpmath.log(q / (6 * square * ridge), 4) + 0.5)), 0), 31)
        return estimate, min(width(0), width(rung), mpmath.norm(point) - estimate)


@pytest.mark.parametrize("ridge", [1.0, 1e-3, 1e-6, 1e-9, 1e-12])
@pytest.mark.parametrize("count", [3, 30, 300])
@pytest.mark.parametrize("paper", [False, True])
def test_bounds_on_raw_clinical_covariates(ridge, count, paper):
    rng = np.random.default_rng(count)
    weight, platelets, male = (
        rng.normal(80, 15, count + 5),
        rng.normal(2.5e5, 5e4, count + 5),
        rng.integers(0, 2, count + 5),
    )
    rows = np.column_stack([np.ones(count + 5), male, 1 - male, weight, 2.20462 * weight, platelets])
    y = rows @ [0.1, 0.2, 0, 0.005, 0, 1e-6] + rng.standard_normal(count + 5)
    confidence = hd.Paper(context_bound=1e6, ridge=ridge) if paper else hd.Tight(ridge=ridge)
    state = teach(hd.init(config(linear(6, noise=1.0, confidence=confidence))), rows[:count], y[:count], y[:count])
    condition = (rows[:count] ** 2).sum() / ridge
    for x in rows[count:]:
        estimate, width = exact_bound(rows[:count], y[:count], x, ridge, confidence)
        error = float((hd.decide(state, x).efficacy_bound - estimate - width) / width)
        assert error >= -max(1e-9, 1e-14 * np.sqrt(condition))
        assert condition > 1e22 or abs(error) <= 1e-5


@pytest.mark.parametrize("scale", [1e6, 1e8])
def test_leverage_on_ten_thousand_nearly_parallel_rows(scale):
    rows = scale * np.column_stack([np.ones(10_000), 1 + 1e-6 * np.random.default_rng(0).standard_normal(10_000)])
    confidence, y = hd.Paper(context_bound=2 * scale), np.zeros(10_000)
    state = teach(hd.init(config(linear(2, noise=1.0, confidence=confidence))), rows, y, y)
    for x in (rows[0], scale * np.array([1.0, -1.0])):
        width = float(exact_bound(rows, y, x, 1.0, confidence)[1])
        assert hd.decide(state, x).efficacy_bound ** 2 == pytest.approx(width**2, rel=1e-6)


def test_past_the_precision_limit_a_context_is_refused():
    state = hd.init(config(linear(2, confidence=hd.Tight(ridge=1.0))))
    state = hd.update(state, [9e12, 0], dose=1, efficacy=0, toxicity=0)
    with pytest.raises(hd.ContextError, match="rescale the covariates or raise the ridge"):
        hd.update(state, [9e12, 0], dose=1, efficacy=0, toxicity=0)
