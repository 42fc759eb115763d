"""The published figures, and the margins by which we beat them."""

import numpy as np
import pytest
from helpers import config, finite, linear

import hpcdose as hd

PAPER, TIGHT = hd.Paper(estimation_risk=0.01, context_bound=1), hd.Tight(estimation_risk=0.01)


def regret_ratio(slow, fast, scenario, **options):
    results = hd.simulate({"slow": config(slow, delta=0.01), "fast": config(fast, delta=0.01)}, scenario, **options)
    return results["slow"].regret.mean / results["fast"].regret.mean


def test_tight_has_a_quarter_of_the_papers_regret():
    models = linear(10, confidence=PAPER), linear(10, confidence=TIGHT)
    assert regret_ratio(*models, hd.Sphere(dim=10, noise=hd.Gaussian(0.1)), rounds=100_000, trials=40) >= 4


def test_thompson_has_a_quarter_of_the_papers_regret_in_loud_noise():
    models = linear(10, 1.0, confidence=PAPER), linear(10, 1.0, confidence=TIGHT, exploration=hd.Thompson())
    assert regret_ratio(*models, hd.Sphere(dim=10, noise=hd.Gaussian(1)), rounds=30_000, trials=40) >= 4


def test_finite_tight_has_a_hundredth_of_the_papers_regret():
    slopes = np.random.default_rng(0).standard_normal((100, 5))
    models = [finite(lambda x: np.tanh(slopes @ x), 0.5, confidence=confidence) for confidence in (PAPER, TIGHT)]
    assert (
        regret_ratio(*models, hd.Assumed(model=models[0], dim=5, noise=hd.Gaussian(0.5)), rounds=10_000, trials=4)
        >= 100
    )


@pytest.mark.parametrize(
    ("threshold", "low", "high"), [(0.1, 0.2354, 0.2430), (0.5, 0.1964, 0.2067), (1.0, 0.1274, 0.1374)]
)
def test_the_published_overdose_rates(threshold, low, high):
    design = config(linear(5, 1.0, confidence=PAPER), threshold=threshold, delta=0.01)
    designs = {"safe": design, "mean": hd.InExpectation(design)}
    results = hd.simulate(designs, hd.Sphere(dim=5, noise=hd.Gaussian(1)), rounds=10_000, trials=100)
    assert low <= results["mean"].overdose_rate.mean <= high
    assert 0.0001 <= results["safe"].overdose_rate.mean <= 0.0003


@pytest.mark.parametrize("dim", [5, 10])
def test_regret_is_sublinear_and_under_the_bound(dim):
    design = config(linear(dim, confidence=PAPER), delta=0.01)
    course = hd.simulate(design, hd.Sphere(dim=dim, noise=hd.Gaussian(0.1)), rounds=100_000, trials=10).so_far
    assert (course.regret.mean < hd.regret_bound(design, course.rounds)).all()
    assert np.log10(course.regret.mean[-1] / course.regret.mean[course.rounds == 10_000].item()) <= 0.65


def test_the_bound_has_its_constants_and_knows_its_limits():
    radius = 0.1 * np.sqrt(5 * np.log(1001 / 0.01)) + 1
    expected = 2 * (radius + radius / 0.5) * np.sqrt(2 * 1000 * 5 * np.log(1 + 1000 / 5))
    assert hd.regret_bound(config(linear(5, confidence=PAPER)), 1000) == pytest.approx(expected)
    with pytest.raises(hd.ConfigError, match="Paper confidence"):
        hd.regret_bound(config(), 1000)
