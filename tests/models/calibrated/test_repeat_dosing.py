"""`Calibrated` with patients who come back. The count bound for them is in test_calibrated_groups.py."""

import numpy as np
import pytest
from calibrated_cases import design
from hypothesis import given
from hypothesis import strategies as st

import hpcdose as hd


@pytest.mark.parametrize("power", [1, 2])
def test_doses_close_in_on_each_patient(power):
    patients = hd.LogNormal(dim=3, spread=0.4 * power, response=hd.Response(toxicity=hd.Power(power)))
    clinic = hd.Visits(patients, visits=6, apart=10, variation=0.15 * power)
    results = hd.simulate({"ours": design(), "oracle": hd.Oracle(design())}, clinic, rounds=3000, trials=30)
    ours = results["ours"]
    shares = ours.by_visit.dose.mean / results["oracle"].by_visit.dose.mean
    assert shares[0] < 0.65 < 0.88 < shares[2] < shares[5] < 1
    assert max(ours.subgroups["visit: first"].mean, ours.subgroups["visit: return"].mean) <= 0.05
    assert ours.overdosed_at_least(3).mean <= 0.003


def test_naming_patients_who_do_not_differ_costs_little():
    clinic = hd.Visits(hd.LogNormal(dim=3, spread=0), visits=6, apart=10, variation=0.3)
    named = hd.simulate(design(), clinic, rounds=1200, trials=100)
    unnamed = hd.simulate(design(), hd.LogNormal(dim=3, spread=0.3), rounds=1200, trials=100)
    assert named.dose.mean > 0.95 * unnamed.dose.mean


@pytest.mark.parametrize("patients", [1, 3])
def test_a_few_patients_with_many_visits_converge(patients):
    rng, who = np.random.default_rng(0), np.tile(np.arange(patients), 200)
    for _ in range(20):
        contexts, sensitivity = rng.standard_normal((patients, 3)), 3 * np.exp(0.4 * rng.standard_normal(patients))
        toxicity = sensitivity[who] * np.exp(0.15 * rng.standard_normal(len(who)))
        clinic = hd.Replay(contexts=contexts[who], toxicity=toxicity, patient=who)
        record = hd.simulate(design(), clinic, keep_rounds=True).record
        shares = (record.dose[0] * sensitivity[who] * np.exp(1.645 * 0.15)).reshape(200, patients)
        assert shares[100:].mean(0) == pytest.approx(0.95, abs=0.12)


@given(st.lists(st.tuples(st.integers(0, 2), st.floats(-6, 6)), max_size=60), st.booleans())
def test_a_dose_falls_after_an_overdose(visits, on_levels):
    doses = hd.DoseLevels([0.025, 0.05, 0.1, 0.2, 0.4, 0.8]) if on_levels else hd.DoseRange()
    trial, last = hd.Trial(design(0, doses=doses, brake=None)), {}
    for who, log in visits:
        visit = trial.decide([], patient=who)
        dose, reading = last.get(who, (np.inf, 1))
        assert reading <= 1 or visit.dose <= dose / reading
        if visit.dose:
            last[who] = visit.dose, visit.dose * np.exp(log)
            trial.report(visit, toxicity=last[who][1])


def visited(trial, who, sensitivity, times):
    doses = []
    for _ in range(times):
        visit = trial.decide([], patient=who)
        trial.report(visit, toxicity=visit.dose * sensitivity)
        doses.append(visit.dose)
    return np.array(doses)


@pytest.fixture
def clinic():
    rng, trial = np.random.default_rng(0), hd.Trial(design(0, 0.01))
    for who, sensitivity in enumerate(30 * np.exp(0.4 * rng.standard_normal(100))):
        for _ in range(4):
            visited(trial, who, sensitivity * np.exp(0.1 * rng.standard_normal()), 1)
    return trial


def test_a_resistant_patient_steps_up_from_their_own_doses(clinic):
    doses = visited(clinic, "resistant", 2, 15)
    assert (doses[1:] <= 2 * np.maximum.accumulate(doses)[:-1]).all()
    assert 0.35 < doses[-1] <= 0.5


def test_a_surprisingly_good_reading_raises_no_dose_until_a_second_agrees(clinic):
    usual = visited(clinic, "A", 30, 4)[-1]
    slipped, agreed, raised = visited(clinic, "A", 3, 3)
    assert slipped == pytest.approx(usual, rel=0.1)
    assert agreed <= slipped < 0.8 * raised
    assert 400 + 4 in hd.recommend(clinic.config, clinic.record, {"patient": ["A"]}).surprising


def test_a_surprisingly_bad_reading_lowers_the_dose_at_once(clinic):
    visited(clinic, "A", 30, 4)
    before, after = visited(clinic, "A", 120, 2)
    assert 0.1 * before < after <= 1 / 120


def test_zeros_do_not_carry_a_returning_patient_far(clinic):
    assert visited(clinic, "unread", 0, 30).max() <= 0.04


@pytest.mark.parametrize("reading", [0.6, 0.95])
def test_the_first_to_return_is_dosed_by_their_own_reading(reading):
    rng, trial = np.random.default_rng(0), hd.Trial(design(0, 0.05))
    for who, sensitivity in enumerate(2 * np.exp(0.3 * rng.standard_normal(80))):
        visited(trial, who, sensitivity, 1)
    trial.report(trial.decide([], patient="frail"), dose=0.1, toxicity=reading)
    assert trial.decide([]).dose > 0.25
    assert 0.04 / reading < trial.decide([], patient="frail").dose < 0.1 / reading


def weekly(settings, seed, curve=lambda exposure: exposure, limit=0.0):
    """Thirty patients who all come each week. Returns the doses over their needs, and the readings."""
    rng, trial, weeks = np.random.default_rng(seed), hd.Trial(settings), []
    needs = 0.5 * rng.lognormal(0, 0.4, 30)
    for _ in range(10):
        visits = [trial.decide([], patient=who) for who in range(30)]
        shares = np.array([visit.dose for visit in visits]) / needs
        readings = curve(shares * rng.lognormal(0, 0.15, 30)) * (shares > 0)
        for visit, reading in zip(visits, readings, strict=True):
            trial.report(visit, toxicity=reading * (reading > limit))
        weeks.append((shares, readings))
    return np.moveaxis(weeks, 1, 0)


TABLETS = hd.DoseLevels([0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.75, 1])


@pytest.mark.parametrize("doses", [TABLETS, hd.DoseRange()], ids=["levels", "range"])
@pytest.mark.parametrize(
    ("curve", "limit"),
    [(np.positive, 0.2), (np.square, 0.2), (np.sqrt, 0), (lambda exposure: 0.3 + 0.7 * exposure, 0)],
    ids=["censored", "censored and steep", "flat", "baseline"],
)
def test_a_weekly_clinic_neither_leaps_nor_stalls(curve, limit, doses):
    settings = design(0, 0.05 if limit else 0.1, doses=doses, detection_limit=limit or None)
    shares, readings = np.moveaxis([weekly(settings, seed, curve, limit) for seed in range(60)], 1, 0)
    assert (readings > 1).mean(axis=(0, 2)).max() < 0.07
    assert (shares == 0).mean() < 0.01
    assert shares[:, -1].mean() > 0.55


def test_a_patient_who_reads_under_the_limit_steps_up_after_the_others_have_left():
    trial = hd.Trial(design(0, 0.01, detection_limit=0.1))
    visited(trial, "resistant", 0, 1)
    visited(trial, "gone", 15, 1)
    assert visited(trial, "resistant", 0, 25)[-1] == 1


def test_readings_under_the_floor_earn_no_leap_up_a_steep_curve():
    patients = hd.LogNormal(dim=1, spread=2.1, response=hd.Response(toxicity=hd.Power(3)))
    clinic = hd.Visits(patients, visits=4, apart=300, variation=0.45)
    result = hd.simulate(design(1, 0.05, detection_limit=0.1), clinic, rounds=1200, trials=40, cohort=10)
    assert result.subgroups["visit: return"].mean <= 0.05
    assert result.dosed_rate.mean > 0.99


def test_a_returning_patient_who_starts_a_known_risk_gets_less_at_once():
    rng, trial = np.random.default_rng(0), hd.Trial(design(1, 0.05))
    patients = list(enumerate(zip(np.arange(100) % 2, 2 * rng.lognormal(0, 0.2, 100), strict=True)))
    for who, (risk, sensitivity) in patients * 3:
        visit = trial.decide([risk], patient=who)
        trial.report(visit, toxicity=visit.dose * sensitivity * 3**risk * rng.lognormal(0, 0.1))
    assert 0.6 < trial.decide([1], patient=0).dose * patients[0][1][1] * 3 < 1


def test_a_noisy_assay_does_not_take_returning_patients_towards_nothing():
    patients = hd.LogNormal(dim=4, spread=0.7, response=hd.Response(assay_noise=0.15))
    clinic, settings = hd.Visits(patients, visits=4, apart=3, variation=0.15), design(4, 0.05, detection_limit=0.05)
    record = hd.simulate(settings, clinic, rounds=200, trials=500, keep_rounds=True).record
    assert record.dose[record.reason == hd.Reason.TOXICITY_LIMITED].min() > 1e-4


def test_a_dose_above_the_bound_says_so():
    trial = hd.Trial(design(0, doses=hd.DoseLevels([0.1, 0.2])))
    for reading in 0.05, 0.6, 0.1, 0.5:
        trial.report(trial.decide([]), toxicity=reading)
    advice = hd.recommend(trial.state.config, trial.record, np.empty((1, 0)))
    assert advice.expected_toxicity[0] < 1 < advice.upper_toxicity[0]
    assert advice.decisions[0].reason is hd.Reason.FALLBACK


def advice_for(who, rows, **options):
    record = dict(zip(("id", "dose", "toxicity"), map(list, zip(*rows, strict=True)), strict=True))
    return hd.recommend(design(0, patient="id", **options), record, {"id": [who]})


@pytest.mark.parametrize("options", [{}, {"doses": hd.DoseLevels([0.1, 0.2, 0.4])}, {"target": 0.5}])
def test_a_low_reader_keeps_their_dose_when_others_read_high(options):
    advice = advice_for("A", [("A", 0.1, 0.17), ("B", 0.1, 0.73), ("C", 0.1, 0.4), ("D", 0.1, 0.87)], **options)
    assert advice.decisions.dose[0] == 0.1
    assert 0.17 <= advice.expected_toxicity[0] < 0.25  # drawn a little towards the others


def test_no_forecast_is_shown_from_before_a_patients_last_reading():
    rows = [(who, 0.1, 0.2 + who / 100) for who in range(10)]
    assert advice_for(1, [*rows, (1, 0.1, 0.9)]).upper_toxicity[0] > 0
    assert np.isnan(advice_for(1, [*rows, (2, 0.1, np.nan), (1, 0.1, 0.9)]).upper_toxicity[0])


def test_an_earlier_low_reading_earns_no_rise_past_the_latest(clinic):
    for dose, reading in (0.02, 0.01), (0.02, 0.01), (0.02, 0.95):
        clinic.report(clinic.decide([], patient="new"), dose=dose, toxicity=reading)
    assert clinic.decide([], patient="new").dose <= 0.02 / 0.95
