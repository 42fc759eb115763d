"""P(toxicity ≤ threshold) ≥ 1 − delta, by simulation."""

import attrs
import numpy as np
import pytest
from helpers import DIM, config, linear

import hpcdose as hd
from hpcdose import testing
from hpcdose.testing import Conclusion


def pool(rate, delta):
    """Judge a few trials by their patients, as each one's risk is promised whatever came before."""
    return testing.overdose_rate(rate.overdoses, rate.patients, delta=delta).verdict


LAWS = [hd.Gaussian(0.3), hd.Uniform(0.5), hd.TwoPoint(0.06)]


@pytest.mark.parametrize("law", LAWS, ids=lambda law: type(law).__name__)
@pytest.mark.parametrize("correlation", [0, -0.9])
def test_every_model_keeps_the_guarantee(model, law, correlation):
    if isinstance(model, hd.Calibrated):
        model, truth = attrs.evolve(model, scale=hd.Scale.LINEAR), linear()
    else:
        stated = attrs.evolve(model.toxicity, noise=hd.SubGaussian(law.scale))
        model = truth = attrs.evolve(model, efficacy=stated, toxicity=stated)
    scenario = hd.Assumed(model=truth, dim=DIM, noise=law, correlation=correlation)
    report = testing.check_guarantee(
        config(model, threshold=0.3, brake=None), scenario, trials=30, rounds=150, start=20
    )
    pooled = [pool(getattr(report, name), 0.05) for name in config(model).guarantee.rates]
    assert (report.headroom >= 0, {*pooled} - {Conclusion.HOLDS}) == (True, set())
    assert report.overall.low <= 0.05


def test_a_model_with_no_covariates_can_be_checked():
    assert testing.check_guarantee(config(hd.Calibrated(dim=0, start_dose=0.1))).verdict is Conclusion.HOLDS


def near_the_edge(noise):
    """A long trial, with jumps that are slightly likelier than delta and only just inside the margin."""
    model = linear(1, noise=noise, norm_bound=1.0)
    scenario = hd.Sphere(dim=1, noise=hd.TwoPoint(0.012, size=30))
    return testing.check_guarantee(config(model, delta=0.01, brake=None), scenario, trials=20, rounds=200_000)


def test_two_point_noise_passes_the_right_margin_and_fails_a_short_one():
    scale = hd.TwoPoint(0.012, size=30).scale
    assert near_the_edge(hd.SubGaussian(scale)).overall.overdoses == 0
    short = hd.KnownNoise(scale, quantile=lambda _: 0.9 * hd.SubGaussian(scale).margin(0.01))
    assert pool(near_the_edge(short).dosed, 0.01) is Conclusion.VIOLATED


@pytest.mark.parametrize("noise", [hd.SubGaussian(0.2), hd.Gaussian(0.2), hd.Bounded(-0.1, 0.4), hd.Bounded(-0.4, 0.1)])
def test_the_default_scenario_tells_a_margin_from_none(noise):
    design = config(linear(noise=noise), threshold=0.1, curve=hd.Power(2), doses=hd.DoseRange(70))
    ours, theirs = (testing.check_guarantee(each, rounds=2000) for each in (design, hd.InExpectation(design)))
    assert ours.verdict is Conclusion.HOLDS
    assert theirs.dosed.rate > 3 * ours.dosed.rate


@pytest.mark.parametrize("confidence", [hd.Tight(estimation_risk=0.2), hd.Paper(estimation_risk=0.2, context_bound=1)])
def test_an_adversary_loses_the_truth_no_more_often_than_allowed(confidence):
    design = config(linear(2, noise=1.0, confidence=confidence), brake=None)
    coverage = testing.adversarial_coverage(design, runs=150, rounds=40, noise=hd.Gaussian(1.0))
    assert max(coverage.efficacy_lost, coverage.toxicity_lost) <= 0.2 * 150
    assert coverage.unsafe <= coverage.toxicity_lost
    assert coverage.overdoses.verdict is Conclusion.HOLDS


def test_the_adversary_exposes_understated_noise():
    design = config(linear(2, noise=1.0, confidence=hd.Tight(estimation_risk=0.2)), brake=None)
    assert testing.adversarial_coverage(design, runs=40, rounds=40, noise=hd.Gaussian(3.0)).toxicity_lost > 20


@pytest.mark.parametrize("threshold", [3.5, 2.5])
def test_the_adversary_meets_a_baseline_as_it_does_plain_amounts(threshold):
    plain = config(linear(2, noise=1.0, confidence=hd.Tight(estimation_risk=0.2)), brake=None)
    moved, noise = attrs.evolve(plain, baseline=3.0, threshold=threshold), hd.Gaussian(2.0)
    expected, found = (testing.adversarial_coverage(each, runs=10, rounds=20, noise=noise) for each in (plain, moved))
    assert (found, found.unsafe > 0) == (expected, True)


def test_known_gaussian_noise_spends_its_risk_but_no_more():
    design = config(linear(2, noise=hd.Gaussian(0.5)), threshold=0.2)
    record = hd.simulate(
        design, hd.Sphere(dim=2, noise=hd.Gaussian(0.5)), rounds=30_000, trials=40, keep_rounds=True
    ).record
    rates = []
    for span in (slice(0, 100), slice(100, 2000), slice(2000, None)):
        limited = record.reason[:, span] == hd.Reason.TOXICITY_LIMITED
        rates.append(testing.overdose_rate(np.sum(record.toxicity[:, span][limited] > 0.2), limited.sum(), delta=0.05))
    assert rates[0].rate < rates[1].rate < rates[2].rate
    assert rates[2].rate > 0.04
    assert all(rate.verdict is not Conclusion.VIOLATED for rate in rates)


def test_late_high_toxicities_do_not_break_it():
    design, scenario = config(linear(2, noise=1.0), brake=None), hd.Sphere(dim=2, noise=hd.Gaussian(1.0))
    delay = hd.Delay(extra=300, above=0.0)
    record = hd.simulate(design, scenario, rounds=1500, trials=50, delay=delay, keep_rounds=True).record
    helped = record.oracle_dose > 0
    assert (record.dose[helped] <= record.oracle_dose[helped]).all()
