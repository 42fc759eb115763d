"""`check_guarantee` takes trials as its units, and judges each model by its own promise."""

import numpy as np
import pytest
from helpers import config, linear, signal

import hpcdose as hd
from hpcdose.testing import Conclusion, check_guarantee
from hpcdose.testing.rates import rate_over_trials


def test_the_interval_covers_where_trials_differ_widely():
    design, bump = config(linear(2), brake=None), hd.Bump(dim=2, noise=hd.Gaussian(0.1))
    truth = hd.simulate(design, bump, rounds=200, trials=10_000, seed=999)
    reports = [check_guarantee(design, bump, rounds=200, trials=100, seed=seed, confidence=0.9) for seed in range(40)]
    for name, rate in (("overall", truth.overdose_rate), ("dosed", truth.overdose_rate_dosed)):
        assert sum(getattr(report, name).low <= rate.mean <= getattr(report, name).high for report in reports) >= 36


def test_the_interval_allows_for_a_rare_trial_that_goes_wholly_wrong():
    rng, patients = np.random.default_rng(0), np.full(30, 500.0)
    rates = [rate_over_trials(patients * (rng.random(30) < 0.06), patients, 500, 0.05, 0.9) for _ in range(100)]
    assert sum(rate.low <= 0.06 <= rate.high for rate in rates) >= 90


@pytest.mark.parametrize("delta", [0.05, 0.01])
def test_enough_clean_trials_hold(delta):
    trials = round(8.5 / delta)
    assert rate_over_trials(np.zeros(trials), np.ones(trials), 1, delta, 0.999).verdict is Conclusion.HOLDS


def test_calibrated_is_judged_by_its_count():
    design = config(hd.Calibrated(dim=1, start_dose=0.9), threshold=1)
    short = check_guarantee(design, rounds=9, cohort=3)
    assert (short.verdict, short.overall.verdict) == (Conclusion.HOLDS, Conclusion.VIOLATED)
    everyone = hd.Replay(contexts=np.zeros((20, 1)), toxicity=np.full(20, 2))
    fixed = check_guarantee(hd.FixedDose(design, dose=1), everyone, trials=1)
    assert (fixed.verdict, fixed.headroom) == (Conclusion.VIOLATED, design.guarantee.most_overdoses(20, 1) - 20)


def test_the_default_scenario_draws_the_stated_assay_noise():
    stated = signal(1e-3, assay_noise=0.05)
    design = config(hd.Linear(dim=1, efficacy=stated, toxicity=stated), threshold=0.15)
    ours, theirs = (check_guarantee(each, rounds=300) for each in (design, hd.InExpectation(design)))
    assert ours.verdict is Conclusion.HOLDS
    assert hd.InExpectation(design).unguarded().guarantee.margin < 1e-8
    assert theirs.dosed.low > ours.dosed.high


def test_the_default_scenario_fills_in_a_designs_groups():
    design = config(hd.Calibrated(dim=1, start_dose=0.1), covariates=["age"], groups="site")
    assert check_guarantee(design, trials=20, rounds=50).verdict is Conclusion.HOLDS
