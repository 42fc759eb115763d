"""Outcomes as people measure them, and doses as they were really given, through `Trial`, `recommend` and `audit`."""

import copy

import attrs
import numpy as np
import pandas as pd
import pytest

import hpcdose as hd

LEVELS = hd.DoseLevels([1, 2, 3, 4, 6, 8, 12])
DESIGN = hd.Config(
    model=hd.Calibrated(dim=1, start_dose=2),
    threshold=15,
    delta=0.05,
    doses=LEVELS,
    covariates=["weight"],
    patient="id",
    order="rows",
)
YES_NO = attrs.evolve(DESIGN, model=attrs.evolve(DESIGN.model, scale=hd.Scale.YES_NO), threshold=0.5, delta=0.3)
NEW = {"id": ["P3", "new"], "weight": [70, 70]}


def run(design=DESIGN, reading=lambda amount: amount, count=40):
    trial, rng = hd.Trial(design), np.random.default_rng(0)
    for number in range(count):
        visit = trial.decide({"id": f"P{number % 20}", "weight": 60 + number % 20})
        trial.report(visit, toxicity=reading(1.5 * visit.dose * rng.lognormal(0, 0.2)))
    return trial


def columns(trial):
    return {name: trial.record[name].tolist() for name in ("id", "weight", "dose", "toxicity")}


def test_a_limit_is_learnt_alike_by_every_route_and_kept_as_a_limit(tmp_path):
    readings, trial, state = [3.1, "<0.5", 2.9, "BLQ", 3.4, ">30"], hd.Trial(DESIGN), hd.init(DESIGN)
    for reading in readings:
        visit = trial.decide([70])
        trial.report(visit, toxicity=reading)
        state = hd.update(state, [70], dose=visit.dose, toxicity=reading)
    trial.record.save(tmp_path / "record.csv")
    assert trial.record["toxicity"].tolist() == readings
    assert state == trial.state == hd.Trial(DESIGN, tmp_path / "record.csv").state
    for toxicity in ("toxicity", readings, pd.read_csv(tmp_path / "record.csv").toxicity):
        assert hd.update_many(hd.init(DESIGN), tmp_path / "record.csv", dose="dose", toxicity=toxicity) == state
    assert state.counts.overdoses == hd.audit(trial.record, DESIGN).overall.overdoses == 1


@pytest.mark.parametrize("reading", [">10", "<20", ">ULOQ", "high", "3", "<1,500", "yes", True])
def test_a_reading_in_doubt_is_refused(reading):
    trial = hd.Trial(DESIGN)
    with pytest.raises(hd.OutcomeError):
        trial.report(trial.decide([70]), toxicity=reading)
    assert len(trial.pending) == 1


def test_a_surprising_row_is_named_and_its_patient_marked():
    record, new = columns(run()), NEW | {"id": ["P16", "new"]}
    assert not any(hd.recommend(DESIGN, record, new).cautions)
    record["toxicity"][36] /= 5
    advice = hd.recommend(DESIGN, record, new)
    assert advice.surprising.tolist() == [36]
    assert (advice.cautions, "wildly far" in advice.warnings[0]) == (("check reading", ""), True)


def test_the_forecast_is_what_recommend_shows_and_opens_no_visit():
    trial = run()
    advice = hd.recommend(DESIGN, trial.record, NEW)
    for row, patient in enumerate(NEW["id"]):
        forecast = trial.forecast({"id": patient, "weight": 70})
        at = forecast["dose"].tolist().index(advice.decisions.dose[row])
        assert forecast["dose"].tolist() == [*LEVELS.levels]
        assert forecast["dose"][at + 1] == advice.next_level[row]
        assert forecast["risk"][at : at + 2].tolist() == [advice.decisions.risk[row], advice.next_level_risk[row]]
        assert forecast["expected_toxicity"][at] == advice.expected_toxicity[row]
        assert (np.diff(forecast["risk"]) >= 0).all()
    assert (len(trial.record), trial.decide([70], "NEW").number) == (40, 41)
    assert str(forecast).split()[:5] == ["dose", "expected_toxicity", "upper_toxicity", "risk", "1"]


def test_every_model_forecasts_over_a_range(model):
    trial = hd.Trial(hd.Config(model=model, threshold=0.5, delta=0.05))
    assert trial.forecast([0.6, 0, 0.8])["dose"][[0, -1]].tolist() == [0.01, 1]
    assert trial.decide([0.6, 0, 0.8]).decision == hd.Trial(trial.config).decide([0.6, 0, 0.8]).decision


def test_a_lower_dose_given_counts_at_once_and_survives_a_resume(tmp_path):
    trial = run()
    visit = trial.decide([70], "P3")
    trial.give(visit, 1)
    trial.record.save(tmp_path / "record.csv")
    for each in (hd.Trial(DESIGN, tmp_path / "record.csv"), copy.copy(trial), trial):
        [pending] = each.pending
        assert (pending.dose, each.decide([70], "P3").dose, each.record["recommended_dose"][40]) == (1, 1, visit.dose)
    trial.report(visit, toxicity=1.4)
    assert (visit.dose > 1, trial.record["dose"][40], trial.record["source"][40]) == (True, 1, "policy")
    with pytest.raises(hd.OutcomeError, match="already"):
        trial.give(visit, 2)


def test_a_higher_dose_given_is_an_override_and_a_bad_one_changes_nothing():
    trial = hd.Trial(DESIGN)
    visit = trial.decide([70])
    for dose in (99, -1, np.nan, "2"):
        with pytest.raises(hd.OutcomeError):
            trial.give(visit, dose)
    assert trial.pending == (visit,)
    trial.give(visit, 8)
    trial.report(visit, toxicity=20)
    assert trial.state.counts == hd.Counts(patients=1, dosed=1, policy_dosed=0, overdoses=0)


@pytest.mark.parametrize(("level", "restarts"), [(9.0, True), (19.0, False)])
def test_a_reading_after_a_held_dose(level, restarts):
    trial = run()
    trial.report(trial.decide([70], "P3"), toxicity=22.0)
    trial.give(held := trial.decide([70], "P3"), 0)
    trial.report(held, toxicity=level)
    advice, found = hd.recommend(DESIGN, trial.record, NEW), hd.audit(trial.record, DESIGN)
    assert (advice.last_dose[0], advice.last_toxicity[0], advice.decisions.dose[0] > 0) == (0, level, restarts)
    assert trial.decide([70], "P3").dose == advice.decisions.dose[0]
    assert (found.undosed_readings, found.undosed_past_threshold) == (1, not restarts)
    assert found.overall.overdoses == trial.state.counts.overdoses


@pytest.mark.parametrize(("no", "yes"), [(0, 1), (False, True), ("No", "yes"), ("FALSE", "TRUE")])
def test_yes_and_no_however_they_are_written(no, yes):
    expected = run(YES_NO, lambda amount: float(amount > 7))
    trial = run(YES_NO, lambda amount: yes if amount > 7 else no)
    record = columns(trial) | {"toxicity": [yes if value else no for value in trial.record["toxicity"]]}
    advice = hd.recommend(YES_NO, record, NEW)
    assert expected.state == trial.state == advice.state
    assert (advice.warnings, len(advice.zero_readings)) == ((), 0)
    assert hd.audit(record, YES_NO).overall.overdoses == trial.state.counts.overdoses > 0
    with pytest.raises(hd.DosingError, match=r"Scale\.YES_NO"):
        hd.recommend(DESIGN, record, NEW)


def test_grades_count_from_the_threshold_and_a_yes_is_no_grade():
    graded = attrs.evolve(YES_NO, threshold=2.5)
    trial, flags = (
        run(graded, lambda amount: 3 if amount > 7 else int(amount / 4), 20),
        run(YES_NO, lambda a: a > 7, 20),
    )
    assert trial.record["dose"].tolist() == flags.record["dose"].tolist()
    assert hd.audit(trial.record, graded).overall.overdoses == flags.state.counts.overdoses
    assert hd.audit(trial.record.take(slice(2)), graded).overall.overdoses == 0
    with pytest.raises(hd.OutcomeError, match=r"threshold of 0\.5"):
        trial.report(trial.decide([70]), toxicity=True)


@pytest.mark.parametrize(("baseline", "sign"), [(400, 1), (40, -1), (-20, 1)])
def test_readings_from_a_baseline_stay_in_their_own_unit(baseline, sign):
    design = attrs.evolve(DESIGN, baseline=baseline, threshold=baseline + sign * 15)
    plain, trial = run(), run(design, lambda amount: baseline + sign * amount)
    for each, reading in ((plain, 16.0), (trial, baseline + sign * 16.0)):
        each.decide([70])
        each.report(each.decide([70], "P3"), toxicity=reading)
    expected, advice = (hd.recommend(each.config, each.record, NEW) for each in (plain, trial))
    np.testing.assert_array_equal(advice.decisions.dose, expected.decisions.dose)
    np.testing.assert_allclose(advice.expected_toxicity, baseline + sign * expected.expected_toxicity)
    assert advice.unlearnt_overdoses.tolist() == [41]
    found, wanted = hd.audit(columns(trial), design), hd.audit(columns(plain), DESIGN)
    assert (found.findings, found.low_is_bad) == (wanted.findings, sign < 0)
    assert hd.audit(columns(trial), threshold=design.threshold, delta=0.05, baseline=baseline).overall == wanted.overall


def test_a_design_file_takes_each_patients_baseline_and_a_dose_per_kilogram(tmp_path):
    (tmp_path / "design.toml").write_text(
        'threshold = 1\ndelta = 0.05\ndoses = 100\ncovariates = ["weight", "count"]\nbaseline = "count"\n'
        'model = { start_dose = 0.1, per = "weight" }'
    )
    design = hd.read_design(tmp_path / "design.toml")
    record = {"weight": [20, 60], "count": [4, 5], "dose": [2, 6], "toxicity": [3.5, 4.4]}
    advice = hd.recommend(design, record, {"weight": [10, 80, 50], "count": [4, 4, 0.8]})
    np.testing.assert_allclose(advice.decisions.dose, [1, 8, 0])
    assert hd.audit(record | {"toxicity": [3.5, "<0.1"]}, design).overall.overdoses == 1
    with pytest.raises(hd.TableError, match="code for a missing reading"):
        hd.audit(record | {"toxicity": [3.5, -9]}, design)
