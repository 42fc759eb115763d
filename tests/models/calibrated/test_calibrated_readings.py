"""Zero, low and negative readings, and efficacy."""

import attrs
import numpy as np
import pytest
from calibrated_cases import decisions_of, design, rounds_of, skewed

import hpcdose as hd


@pytest.mark.parametrize("first", [0, 0.15])
@pytest.mark.parametrize("doses", [hd.DoseRange(), hd.DoseLevels([0.01, 0.02, 0.03, 0.04, 0.1, 1])])
def test_zeros_alone_do_not_carry_the_dose_far(first, doses):
    decisions = decisions_of(design(0, 0.01, doses=doses), [lambda _: first] + [lambda _: 0] * 200)
    assert max(decision.dose for decision in decisions) == 0.04
    assert decisions[-1].reason is hd.Reason.ZERO_READINGS


def test_with_a_detection_limit_three_zeros_earn_a_step():
    decisions = decisions_of(design(0, 0.2, detection_limit=0.05), [lambda _: 0] * 10)
    assert [decision.dose for decision in decisions] == [0.2] * 3 + [0.4] * 3 + [0.8] * 3 + [1]


def test_one_late_zero_forgets_nothing():
    contexts, y = skewed(600)
    clean = rounds_of(design(), contexts, y).dose[0]
    y[500] = 0
    np.testing.assert_allclose(rounds_of(design(), contexts, y).dose[0], clean, rtol=0.05)


@pytest.mark.parametrize("limit", [None, 0.02])
def test_a_negative_reading_is_under_the_floor_unless_it_is_too_far_to_be_real(limit):
    state = hd.update(hd.init(design(0, detection_limit=limit)), [], dose=0.1, toxicity=0.3)
    negative, zero = (hd.update(state, [], dose=0.1, toxicity=reading).fit for reading in (-0.99, 0))
    assert (negative.intercept, negative.curve) == (zero.intercept, zero.curve)
    with pytest.raises(hd.OutcomeError, match=r"Scale\.LINEAR"):
        hd.update(state, [], dose=0.1, toxicity=-1.01)


def test_the_linear_scale_takes_any_negative_reading():
    result = hd.simulate(design(scale=hd.Scale.LINEAR), hd.Sphere(dim=3, noise=hd.Gaussian(1)), rounds=1000, trials=20)
    assert 0.02 < result.overdose_rate_dosed.mean < 0.07
    assert result.overdose_rate.mean <= 0.05


@pytest.mark.parametrize(("baseline", "threshold"), [(410, 500), (4.2, 1)], ids=["QTc", "nadir"])
def test_readings_from_a_baseline_give_the_doses_of_plain_amounts(baseline, threshold):
    """The assay is noisy enough that some readings lie on the safe side of the baseline."""
    plain, shifted = hd.Trial(design()), hd.Trial(attrs.evolve(design(), baseline=baseline, threshold=threshold))
    for context, y, noise in zip(*skewed(100), np.random.default_rng(0).normal(0, 0.2, 100), strict=True):
        ours, theirs = plain.decide(context), shifted.decide(context)
        assert theirs.dose == pytest.approx(ours.dose)
        plain.report(ours, toxicity=(amount := ours.dose * y + noise))
        shifted.report(theirs, toxicity=baseline + amount * (threshold - baseline))
    assert plain.record["toxicity"].min() < 0 < ours.dose


@pytest.mark.parametrize("power", [0.6, 1, 2])
def test_a_noisy_assay_does_not_drive_the_dose_down(power):
    scenario = hd.LogNormal(dim=4, response=hd.Response(toxicity=hd.Power(power), assay_noise=0.15))
    result = hd.simulate(design(4, detection_limit=0.01), scenario, rounds=300, trials=500, keep_rounds=True)
    assert result.record.dose[:, -30:].mean(1).min() > 0.05
    assert result.overdose_rate.mean <= 0.055


def test_patients_whom_the_drug_harms_are_spared():
    settings = hd.Config(model=hd.Calibrated(dim=2, start_dose=0.2, scale=hd.Scale.LINEAR), threshold=0.5, delta=0.05)
    designs = {"ours": settings, "oracle": hd.Oracle(settings)}
    results = hd.simulate(designs, hd.Sphere(dim=2, noise=hd.Gaussian(0.1)), rounds=500, trials=100)
    assert results["ours"].efficacy.mean > 0.75 * results["oracle"].efficacy.mean


def test_bad_luck_does_not_end_the_dosing_of_a_weak_drug():
    contexts, y = skewed(20_000, dim=5)
    efficacy = 0.5 + np.random.default_rng(1).standard_normal(len(y))
    record = rounds_of(design(5), contexts, y, efficacy=efficacy, shuffle=True, rounds=200, trials=1000)
    assert (record.dose[:, -50:] > 0).mean(1).min() > 0.5
    assert (record.dose > 0).mean() > 0.99


def test_efficacy_that_is_seldom_measured_still_counts():
    state, (contexts, y) = hd.init(design()), skewed(400)
    for t, x in enumerate(contexts):
        state = hd.update(state, x, dose=0.1, toxicity=0.1 * y[t], efficacy=None if t % 2 else 0.1 * x[1])
        assert t >= 38 or hd.decide(state, x).efficacy_bound == np.inf
    assert hd.decide(state, [0, -1.5, 0]).reason is hd.Reason.NO_BENEFIT
    assert hd.decide(state, [0, 0.1, 0]).dose > 0


PLATELETS = hd.Config(
    model=hd.Calibrated(dim=1, start_dose=10),
    threshold=50,
    baseline="before",
    delta=0.05,
    doses=hd.DoseRange(200),
    covariates=["before"],
    patient=False,
    order="rows",
)


@pytest.mark.parametrize("lowest", [52, 150])
def test_a_patient_whose_baseline_is_near_the_threshold_is_not_overdosed(lowest):
    rng, trial = np.random.default_rng(0), hd.Trial(PLATELETS)
    for before in rng.uniform(lowest, 400, 400):
        visit = trial.decide([before])
        trial.report(visit, toxicity=before - 2 * visit.dose * rng.lognormal(0, 0.2))
    for before in 51, 55, 70, 100, 300:
        safe = (before - 50) / (2 * np.exp(1.645 * 0.2))
        assert 0.5 * safe <= hd.decide(trial.state, [before]).dose <= 1.15 * safe


def test_a_first_cohort_with_baselines_on_both_sides_of_the_threshold_is_refused():
    record = {"before": [], "dose": [], "toxicity": []}
    with pytest.raises(hd.ContextError, match="both sides of the threshold"):
        hd.recommend(PLATELETS, record, {"before": [40, 250, 300]})
    record = {"before": [200], "dose": [10], "toxicity": [180]}
    assert hd.recommend(PLATELETS, record, {"before": [40, 250]}).decisions.dose.tolist() == [0, 10]
