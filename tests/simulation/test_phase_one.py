"""Scenarios that state a risk at each level, and the table that a protocol prints."""

import attrs
import numpy as np
import pytest
from helpers import MODELS, config

import hpcdose as hd

LEVELS = [10, 20, 35, 50]
RISKS = {"robust": [0.0, 0.1, 0.3, 0.3], "frail": [0.2, 0.5, 0.7, 1.0]}
GROUPS = hd.Risks(doses=LEVELS, risks=RISKS, shares=[3, 1])
DESIGN = config(hd.Calibrated(dim=0, start_dose=10), threshold=0.5, delta=0.3, doses=hd.DoseLevels(LEVELS))


@pytest.mark.parametrize("level", range(4))
def test_each_group_has_its_stated_risk_and_share(level):
    result = hd.simulate(hd.FixedDose(DESIGN, dose=LEVELS[level]), GROUPS, rounds=40, trials=1000, keep_rounds=True)
    assert set(np.unique(result.record.toxicity)) == {0, 1}
    assert result.record.contexts.mean() == pytest.approx(0.25, abs=0.01)
    for group, patients in (("robust", 30), ("frail", 10)):
        line = result.by_level[group][LEVELS[level]]
        assert line.patients == pytest.approx(patients, abs=0.3)
        assert line.overdoses / line.patients == pytest.approx(RISKS[group][level], abs=0.015)


def test_between_levels_the_risk_is_interpolated_and_there_is_no_table():
    result = hd.simulate(hd.FixedDose(DESIGN, dose=15), GROUPS, rounds=40_000)
    assert result.subgroups["frail"].mean == pytest.approx(0.35, abs=0.015)
    assert result.final_dose == result.by_level == {}


@pytest.mark.parametrize(("delta", "robust", "frail"), [(0.3, 50, 10), (0.29, 20, 10), (0.1, 20, 0), (0.5, 50, 20)])
def test_the_oracle_ends_at_each_groups_highest_safe_level(delta, robust, frail):
    tables = hd.simulate(hd.Oracle(attrs.evolve(DESIGN, delta=delta)), GROUPS, rounds=5, trials=400).by_level
    assert tables["robust"][robust].final.mean == tables["frail"][frail].final.mean == 1
    assert tables["everyone"][frail].final.mean == pytest.approx(0.25, abs=0.07)


@pytest.mark.parametrize("timing", [{}, {"cohort": 3}, {"cohort": 4, "delay": hd.Delay(2, extra=30)}])
def test_the_final_dose_is_what_one_more_patient_would_get_once_every_outcome_is_in(timing):
    levels = hd.DoseLevels(np.linspace(0.1, 1, 19))
    design, scenario = config(doses=levels), hd.Sphere(dim=3, noise=hd.Gaussian(0.1))
    designs = {"ours": design, "policy": hd.Custom(design, policy=hd), "trial": hd.Custom(design, policy=hd.Trial)}
    ours, *others = hd.simulate(designs, scenario, rounds=14, trials=60, keep_rounds=True, **timing).values()
    record, finals = ours.record, []
    for x, *columns in zip(record.contexts, record.dose, record.efficacy, record.toxicity, strict=True):
        outcomes = dict(zip(("dose", "efficacy", "toxicity"), columns, strict=True))
        finals.append(hd.decide(hd.update_many(hd.init(design), x, **outcomes), x[-1]).dose)
    assert len(set(finals)) > 3
    for dose, line in ours.by_level["everyone"].items():
        ends = np.equal(finals, dose)
        assert attrs.astuple(line.final) == pytest.approx((ends.mean(), ends.std(ddof=1) / np.sqrt(60)))
        assert line.patients == pytest.approx(np.sum(record.dose == dose) / 60)
        assert line.overdoses == pytest.approx(np.sum(record.toxicity[record.dose == dose] > design.threshold) / 60)
    assert all(other.by_level == ours.by_level for other in others)


@pytest.mark.parametrize("rounds", [7, 16_384, 16_385])
def test_asking_for_final_doses_changes_no_trial(rounds, monkeypatch):
    design = config(MODELS["thompson"], doses=hd.DoseLevels([0.2, 0.5, 1]))
    options = {"rounds": rounds, "trials": 40, "cohort": 2, "delay": 3}
    asked = hd.simulate(design, hd.Sphere(dim=3, noise=hd.Gaussian(0.1)), **options)
    assert sum(share.mean for share in asked.final_dose.values()) == pytest.approx(1)
    monkeypatch.setattr("hpcdose.simulation.results.tally.MOST_LISTED_LEVELS", 0)
    unasked = hd.simulate(design, hd.Sphere(dim=3, noise=hd.Gaussian(0.1)), **options)
    assert (unasked.final_dose, unasked.totals) == ({}, asked.totals)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"risks": [0.1, 0.2]}, "a risk for each"),
        ({"risks": {}}, "a risk for each"),
        ({"doses": [], "risks": []}, "at least one"),
        ({"risks": [10, 20, 30, 40]}, "from 0 to 1"),
        ({"risks": [0.4, 0.3, 0.2, 0.1]}, "falls as the dose rises"),
        ({"doses": [10, 20, 20, 50]}, "list each once"),
        ({"shares": [1, 1, 1]}, "one number for each group"),
    ],
)
def test_bad_risks_are_refused(changes, message):
    with pytest.raises(hd.ConfigError, match=message):
        hd.Risks(**{"doses": LEVELS, "risks": RISKS} | changes)
