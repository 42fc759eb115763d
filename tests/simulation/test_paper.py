"""The published figures, and the margins by which we beat them."""

import attrs
import numpy as np
import pytest
from helpers import config, finite, linear

import hpcdose as hd

PAPER, TIGHT = hd.Paper(estimation_risk=0.01, context_bound=1), hd.Tight(estimation_risk=0.01)


def regret_ratio(papers, ours, scenario, **options):
    """Against the best of the paper's models."""
    designs = {str(at): config(model, delta=0.01) for at, model in enumerate([*papers, ours])}
    *theirs, mine = (result.regret.mean for result in hd.simulate(designs, scenario, **options).values())
    return min(theirs) / mine


@pytest.mark.parametrize(("noise", "exploration", "ratio"), [(0.1, hd.Optimism(), 2.3), (1.0, hd.Thompson(), 4)])
def test_tight_has_less_regret_than_the_paper_at_its_best_ridge(noise, exploration, ratio):
    papers = [linear(10, noise, confidence=attrs.evolve(PAPER, ridge=10.0**power)) for power in range(-4, 2)]
    ours, patients = (
        linear(10, noise, confidence=TIGHT, exploration=exploration),
        hd.Sphere(dim=10, noise=hd.Gaussian(noise)),
    )
    assert regret_ratio(papers, ours, patients, rounds=30_000, trials=40) >= ratio


def test_finite_tight_has_a_hundredth_of_the_papers_regret():
    slopes = np.random.default_rng(0).standard_normal((100, 5))
    paper, ours = (finite(lambda x: np.tanh(slopes @ x), 0.5, confidence=confidence) for confidence in (PAPER, TIGHT))
    patients = hd.Assumed(model=paper, dim=5, noise=hd.Gaussian(0.5))
    assert regret_ratio([paper], ours, patients, rounds=10_000, trials=4) >= 100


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
