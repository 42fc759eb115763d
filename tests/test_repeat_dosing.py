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


def test_zeros_do_not_carry_a_returning_patient_far(clinic):
    assert visited(clinic, "unread", 0, 30).max() <= 0.04
