"""`check_guarantee` takes trials as its units, and judges each model by its own promise."""

import types

import attrs
import numpy as np
import pytest
from helpers import config, linear, signal

import hpcdose as hd
from hpcdose.testing import Conclusion, check_guarantee
from hpcdose.testing.guarantee import rate_over_trials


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
    short = check_guarantee(design, rounds=18, cohort=3)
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
    categories = attrs.evolve(design, model=attrs.evolve(design.model, dim=3), covariates=[GENE, hd.Intercept()])
    assert check_guarantee(hd.Custom(categories, policy=hd.Trial), trials=2, rounds=50).verdict is Conclusion.HOLDS


CALIBRATED = config(hd.Calibrated(dim=1, start_dose=0.1), threshold=1)
GENE = hd.Categorical("gene", ["AA", "AG", "GG"])
FEW = np.arange(2000) % 40 == 0


@pytest.mark.parametrize(
    ("covariate", "groups", "column", "name"),
    [
        (GENE, (), np.where(FEW, "GG", np.where(np.arange(2000) % 2, "AA", "AG")), "gene: GG"),
        (GENE, (), np.where(FEW, "AA", np.where(np.arange(2000) % 2, "GG", "AG")), "gene: AA"),
        ("gene", (), 1 * FEW, "gene: 1"),
        (hd.Numeric("gene", centre=0.5, scale=2), (), 1 - FEW, "gene: 0"),
        (hd.Numeric("gene", centre=60, scale=10), {"gene": [65]}, np.where(FEW, 65, 40), "gene: 65 and over"),
        ("age", "gene", np.where(FEW, "rare", "common"), "gene: rare"),
    ],
)
def test_the_count_is_judged_in_each_protected_group(covariate, groups, column, name):
    model = attrs.evolve(CALIBRATED.model, dim=2 if covariate is GENE else 1)
    design = attrs.evolve(CALIBRATED, model=model, covariates=[covariate], groups=groups)
    table = {"gene": column, "age": np.full(2000, 50), "toxicity": np.where(FEW, 10, 1.1)}
    scenario, options = hd.replay_scenario(design, table, shuffle=True), {"rounds": 2000, "trials": 160}
    fixed = check_guarantee(hd.FixedDose(design, dose=0.5), scenario, **options)  # with trials that span blocks
    assert (fixed.verdict, fixed.group, fixed.headroom) == (Conclusion.VIOLATED, name, 0.05 * 50 + 12 - 50)
    assert f"({name}), 50 of the first 50" in fixed.reason
    assert check_guarantee(design, scenario, **options).verdict is Conclusion.HOLDS


def test_return_visits_are_a_group_for_a_design_that_is_told_of_them():
    who = np.where(FEW, 0, np.arange(2000))
    toxicity = np.where(FEW & (np.arange(2000) > 0), 1e3, 1.1)
    clinic, options = hd.Replay(contexts=np.full((2000, 1), 2), toxicity=toxicity, patient=who), {"rounds": 2000}
    fixed = check_guarantee(hd.FixedDose(CALIBRATED, dose=0.5), clinic, trials=1, **options)
    assert (fixed.verdict, fixed.group) == (Conclusion.VIOLATED, "visit: return")
    for design in (CALIBRATED, hd.Custom(CALIBRATED, policy=hd)):
        assert check_guarantee(design, clinic, trials=1, **options).verdict is Conclusion.HOLDS


@pytest.mark.parametrize("options", [{"rounds": 10}, {"rounds": 40, "delay": 30}])
def test_a_count_that_no_trial_could_break_is_inconclusive(options):
    report = check_guarantee(CALIBRATED, **options)
    assert report.verdict is Conclusion.INCONCLUSIVE
    assert "no trial could break it" in report.reason


@pytest.mark.parametrize(("dose", "rounds", "delay"), [(1, 10, 0), (0.4, 20, 0), (1, 40, 30)])
def test_a_design_that_promises_no_count_is_judged_by_its_rate(dose, rounds, delay):
    fixed = hd.FixedDose(CALIBRATED, dose=dose)
    own = types.SimpleNamespace(init=lambda _: fixed, decide=lambda *_, rng: fixed, update=lambda *_, **__: fixed)
    for design in (fixed, hd.Custom(CALIBRATED, policy=own)):
        assert check_guarantee(design, rounds=rounds, delay=delay, trials=100).verdict is Conclusion.VIOLATED
    assert check_guarantee(attrs.evolve(fixed, dose=0.1), rounds=rounds, delay=delay).verdict is Conclusion.HOLDS


def test_a_wrapper_inherits_the_promise_of_a_count():
    bold = attrs.evolve(CALIBRATED, model=hd.Calibrated(dim=1, start_dose=0.9))
    report = check_guarantee(hd.Custom(bold, policy=hd), rounds=18, cohort=3)
    assert (report.verdict, report.overall.verdict) == (Conclusion.HOLDS, Conclusion.VIOLATED)
