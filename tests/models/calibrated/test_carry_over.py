"""Doses that accumulate, and doses that the host holds."""

import numpy as np
import pytest
from calibrated_cases import design

import hpcdose as hd


def clinic(seed, carry_over, patients=30, weeks=12):
    """The trial, and each week's doses over the patients' tolerances and their readings."""
    rng, trial, seen = np.random.default_rng(seed), hd.Trial(design(0, 0.1)), []
    tolerances, exposures = 0.4 * rng.lognormal(0, 0.3, patients), np.zeros(patients)
    for _ in range(weeks):
        visits = [trial.decide([], patient=who) for who in range(patients)]
        shares = np.array([visit.dose for visit in visits]) / tolerances
        exposures = carry_over * exposures + (1 - carry_over) * shares
        readings = exposures * rng.lognormal(0, 0.1, patients)
        for visit, reading in zip(visits, readings, strict=True):
            trial.report(visit, toxicity=reading)
        seen.append((shares, readings))
    return trial, *np.moveaxis(seen, 1, 0)


@pytest.mark.parametrize("carry_over", [0, 0.3, 0.55, 0.75])
def test_carry_over_is_learnt_and_is_not_invented(carry_over):
    trials, shares, readings = zip(*(clinic(seed, carry_over) for seed in range(20)), strict=True)
    assert np.mean([trial.state.fit.carry_over == carry_over for trial in trials]) >= 0.9
    assert (np.array(readings) > 1).mean() <= 0.05
    assert np.min(shares) > 0
    assert 0.7 < np.mean(shares, axis=(0, 2))[-1] < 0.9  # the safe share is 0.85


def test_a_patient_whose_dose_was_held_restarts_once_they_have_recovered():
    trial = clinic(0, 0.55)[0]
    trial.report(overdosed := trial.decide([], patient=0), toxicity=1.6)
    trial.report(trial.decide([], patient=0), dose=0, toxicity=1.2)
    overdoses, refused = trial.state.counts.overdoses, trial.decide([], patient=0)
    assert refused.dose == 0
    trial.report(refused, toxicity=0.6)
    assert 0.2 * overdosed.dose < trial.decide([], patient=0).dose <= overdosed.dose / 1.6
    assert trial.state.counts.overdoses == overdoses


@pytest.mark.parametrize("reading", [1.01, 3, 1e6])
def test_no_dose_is_too_small_to_report(reading):
    trial, doses = hd.Trial(design(0, brake=None)), []
    for _ in range(300):
        visit = trial.decide([], patient="A")
        trial.report(visit, toxicity=reading if visit.dose else 0.5)
        doses.append(visit.dose)
    assert min(dose for dose in doses if dose) >= 1e-7  # a millionth of the start
    assert trial.state.counts.patients == 300


@pytest.mark.parametrize("seed", range(30))
def test_a_resumed_trial_is_the_live_one_when_doses_are_held_behind_pending_visits(seed):
    rng, trial = np.random.default_rng(seed), hd.Trial(design(0, delta=0.2, patient="id"))
    pending, dosed = [], set()
    for who in rng.choice(["A", "B"], 12).tolist():
        pending.append(visit := trial.decide([], who))
        if visit.dose and who in dosed and rng.random() < 0.3:
            trial.give(visit, 0)
        elif visit.dose:
            dosed.add(who)
        while pending and rng.random() < 0.6:
            trial.report(pending.pop(rng.integers(len(pending))), toxicity=rng.choice([0.3, 0.6, 1.3]))
    resumed = hd.Trial(trial.config, trial.record)
    assert resumed.state == trial.state
    assert [resumed.decide([], who).dose for who in "AB"] == [trial.decide([], who).dose for who in "AB"]


@pytest.mark.parametrize("seed", range(20))
def test_one_surprising_reading_does_not_change_everyones_carry_over(seed):
    rng, trial = np.random.default_rng(seed), hd.Trial(design(0))
    for who in [*range(12)] * 3:
        visit = trial.decide([], who)
        trial.report(visit, toxicity=1.5 * visit.dose * rng.lognormal(0, 0.08))
    before, visit = trial.state.fit.carry_over, trial.decide([], 0)
    trial.report(visit, toxicity=4 * 1.5 * visit.dose)
    assert trial.state.fit.carry_over == before
