"""`Trial`: late results, records and returning patients."""

import concurrent.futures
import contextlib
import copy
import pickle
import sys

import attrs
import numpy as np
import pytest
from helpers import MODELS, cells, config, linear, patients, play

import hpcdose as hd

X = np.array([0.6, 0.0, 0.8])


def finish(trial, visit, toxicity=0.3):
    trial.report(visit, toxicity=visit.dose * toxicity, efficacy=visit.dose * 0.3)


def loud(model):
    """So that no one outcome is impossible."""
    if isinstance(model, hd.Calibrated):
        return model
    return attrs.evolve(model, toxicity=attrs.evolve(model.toxicity, noise=hd.SubGaussian(1)))


def test_prompt_results_give_the_pure_cores_doses(model):
    design, rows = config(model, doses=hd.DoseLevels([0.1, 0.25, 1, 2])), patients(150)
    state, decisions = play(hd.init(design), *rows)
    trial, rng = hd.Trial(design), np.random.default_rng(0)
    for context, efficacy, toxicity, expected in zip(*rows, decisions, strict=True):
        visit = trial.decide(context, rng=rng)
        assert visit.decision == expected
        trial.report(visit, efficacy=visit.dose / 2 * efficacy, toxicity=visit.dose / 2 * toxicity)
    assert (trial.state, trial.pending) == (state, ())


@pytest.mark.parametrize("name", ["tight", "finite", "smooth", "calibrated"])
def test_the_model_waits_for_the_first_pending_visit(name):
    trial = hd.Trial(config(MODELS[name]))
    first, *others = (trial.decide(X) for _ in range(5))
    for visit in reversed(others):
        finish(trial, visit)
    assert (trial.state.counts.patients, trial.pending) == (0, (first,))
    trial.lose(first)
    assert (trial.state.counts.patients, trial.pending) == (4, ())


@pytest.mark.parametrize("name", ["tight", "finite", "smooth", "calibrated"])
def test_the_brake_sees_overdoses_behind_a_pending_visit(name):
    trial, fired = hd.Trial(config(loud(MODELS[name]))), []
    for visit in [trial.decide(X) for _ in range(9)][:0:-1]:
        trial.report(visit, toxicity=0.51, efficacy=0)
        fired.append(trial.state.braked)
    assert fired == [False] * 5 + [True] * 3
    assert trial.decide(X).decision.cause == "overdoses were too frequent for delta"


def test_overdoses_that_merely_come_back_first_do_not_fire_the_brake():
    trial = hd.Trial(config(linear(noise=1.0)))
    for visit in [trial.decide(X) for _ in range(400)][10::20]:
        trial.report(visit, toxicity=0.51, efficacy=0)
    assert not trial.state.braked


def test_an_impossible_outcome_stops_dosing_at_once():
    trial = hd.Trial(config())
    _, second = trial.decide(X), trial.decide(X)
    trial.report(second, toxicity=-99, efficacy=0.1)
    assert "toxicity of -99 (patient 2," in trial.decide(X).decision.explanation


def test_a_misdirected_or_bad_report_changes_nothing(model):
    trial, other = (hd.Trial(config(model)) for _ in range(2))
    done, lost = trial.decide(X), trial.decide(X)
    while not (waiting := trial.decide(X)).dose:
        pass
    finish(trial, done)
    trial.lose(lost)
    before = cells(trial.record), trial.state, trial.pending
    for visit, message in ((done, "already"), (lost, "already"), (other.decide(X), "another trial"), (1, "the Visit")):
        with pytest.raises(hd.OutcomeError, match=message):
            trial.report(visit, toxicity=0.1, efficacy=0.1)
        with pytest.raises(hd.OutcomeError, match=message):
            trial.lose(visit)
    for name, bad in (
        ("toxicity", np.nan),
        ("efficacy", np.nan),
        ("toxicity", "1"),
        ("toxicity", True),
        *(("dose", d) for d in (2, np.nan, 0)),
    ):
        with pytest.raises(hd.OutcomeError):
            trial.report(waiting, **{"toxicity": 0.1, "efficacy": 0.1, name: bad})
    for context, patient in (([np.nan, 0, 0], "new"), ([1, 2], None), (X, 1.5), (X, " "), (X, True), (X, [1])):
        with pytest.raises(hd.ContextError):
            trial.decide(context, patient=patient)
    assert (cells(trial.record), trial.state, trial.pending) == before


def test_a_higher_dose_is_an_override_and_a_lower_or_printed_one_is_not():
    trial = hd.Trial(config())
    for factor in (1.5, 0.5, 1 + 4e-6):
        visit = trial.decide(X)
        trial.report(visit, toxicity=0.4 * visit.dose, efficacy=0.1, dose=factor * visit.dose)
    assert cells(trial.record)["source"] == ["external", "policy", "policy"]
    assert (trial.state.counts.dosed, trial.state.counts.policy_dosed) == (3, 2)


def test_a_zero_dose_counts_at_once_and_may_be_reported_once():
    trial = hd.Trial(config(doses=hd.DoseLevels([1])))
    first, second = trial.decide(X), trial.decide(X)
    assert (first.dose, trial.pending, trial.state.counts.patients) == (0, (), 2)
    trial.report(first, toxicity=0)
    with pytest.raises(hd.OutcomeError, match="already"):
        trial.report(first, toxicity=0)
    trial.report(second, toxicity=0.3, efficacy=0.2, dose=1)
    assert trial.state.counts == hd.Counts(patients=3, dosed=1, policy_dosed=0, overdoses=0)
    assert hd.Trial(trial.config, trial.record).state == trial.state


@pytest.mark.parametrize(("curve", "share"), [(None, 0.8), (hd.Power(0.5), 0.64), (hd.Power(2), 0.8)])
def test_an_overdosed_patient_gets_less_next_time(model, curve, share):
    trial = hd.Trial(config(loud(model), curve=curve))
    trial.decide(X)  # stays pending, so that the model learns nothing
    while not (visit := trial.decide(X, patient="P7")).dose:
        pass
    trial.report(visit, toxicity=0.625, efficacy=0)
    allowed = trial.decide(X, patient=" P7").decision.max_safe_dose
    # `Calibrated` knows nothing yet, but that its start has overdosed.
    assert (0.45 if isinstance(model, hd.Calibrated) else 0.99 * share) * visit.dose < allowed <= share * visit.dose


def test_only_a_patients_own_readings_lift_their_ceiling():
    row = {"x0": 0.6, "x1": 0, "x2": 0.8, "dose": 1, "efficacy": 0.3, "toxicity": 0.3}
    trial = hd.Trial(config(linear(noise=0.5)), [row] * 400)
    first, overlapping = trial.decide(X, 7), trial.decide(X, 7)
    trial.report(first, toxicity=1.0, efficacy=0.1)
    finish(trial, overlapping)
    lowered = trial.decide(X, "7")
    assert (lowered.dose, lowered.decision.reason) == (pytest.approx(first.dose / 2), hd.Reason.AFTER_OVERDOSE)
    assert trial.decide(X, 8).dose > 0.9 * first.dose
    trial.lose(trial.pending[-1])
    trial.report(lowered, toxicity=0.49, efficacy=0.1)
    same = trial.decide(X, 7)
    assert same.dose == lowered.dose
    trial.report(same, toxicity=0.32, efficacy=0.1)
    higher = trial.decide(X, 7)
    assert higher.dose == pytest.approx(1.25 * same.dose)
    finish(trial, higher)
    assert trial.decide(X, 7).decision.reason is hd.Reason.TOXICITY_LIMITED


def test_a_sensitive_patient_is_not_overdosed_again():
    row = {"x0": 0.6, "x1": 0, "x2": 0.8, "dose": 1, "efficacy": 0.3, "toxicity": 0.3}
    trial = hd.Trial(config(linear(noise=0.5)), [row] * 400)
    for _ in range(10):
        finish(trial, trial.decide(X, "P1"), 2.5)
    assert trial.state.counts.overdoses == 1


@pytest.mark.parametrize("column", ["id", "ID"])
def test_a_records_ids_name_its_patients_though_the_design_does_not(column):
    record = {column: ["A", "B"], "a": [1, 1], "dose": [0.2, 0.2], "efficacy": [0.1, 0.1], "toxicity": [0.7, 0.1]}
    trial = hd.Trial(config(linear(1, noise=0.5), covariates=["a"]), record)
    assert trial.decide([1], "A").dose == pytest.approx(0.2 * 0.5 / 0.7)
    assert cells(trial.record)[column] == cells(copy.copy(trial).record)[column] == ["A", "B", "A"]


def test_a_row_without_the_designs_id_is_not_taken_for_a_stranger():
    trial = hd.Trial(config(linear(1), covariates=["a"], patient="id"))
    with pytest.raises(hd.ContextError, match="has no 'id'"):
        trial.decide({"a": 1})
    visits = trial.decide({"a": 1}, patient="P1"), trial.decide([1])
    assert [(visit.number, visit.patient) for visit in visits] == [(1, "P1"), (2, None)]


@pytest.mark.parametrize("lost", [False, True])
def test_a_patient_is_not_stepped_up_without_their_last_outcome(lost):
    trial = hd.Trial(config())
    others, mine = [trial.decide(X) for _ in range(30)], trial.decide(X, "P1")
    for visit in others:
        finish(trial, visit)
    if lost:
        trial.lose(mine)
    again = trial.decide(X, "P1")
    assert (again.dose, again.decision.reason) == (mine.dose, hd.Reason.AWAITING_OUTCOME)
    assert trial.decide(X, "P2").dose > 1.5 * mine.dose


def test_the_record_holds_what_was_given_and_carries_other_columns(tmp_path):
    covariates = [hd.Numeric("age", centre=60, scale=7), hd.Categorical("sex", ["F", "M"]), hd.Intercept()]
    design = config(covariates=covariates, patient="id")
    trial = hd.Trial(
        design, [{"id": "A", "age": 55.1, "sex": "m", "dose": 0.2, "efficacy": 0.1, "toxicity": None, "note": "x"}]
    )
    finish(trial, trial.pending[0])
    assert trial.decide({"ID": "B", "sex": "F", "age": 71.3, "ward": 4}).patient == "B"
    expected = {"id": ["A", "B"], "sequence": ["1", "2"], "age": ["55.1", "71.3"], "sex": ["M", "F"], "note": ["x", ""]}
    assert expected.items() <= cells(trial.record).items()
    trial.record.save(tmp_path / "record.csv")
    resumed = hd.Trial(design, tmp_path / "record.csv")
    assert (resumed.state, [visit.patient for visit in resumed.pending]) == (trial.state, ["B"])
    assert hd.audit(trial.record, design).pending == 1


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda trial: pickle.loads(pickle.dumps(trial))])
def test_a_copy_goes_its_own_way(duplicate):
    trial = hd.Trial(config())
    before = trial.decide(X, "P1")
    twin = duplicate(trial)
    after = trial.decide(X)
    twin.decide(X)
    finish(twin, before)
    with pytest.raises(hd.OutcomeError, match="another trial"):
        finish(twin, after)
    assert (len(trial.pending), len(twin.pending)) == (2, 1)


def test_a_repeated_id_that_the_design_does_not_name_is_refused():
    trial = hd.Trial(config(linear(1), covariates=["a"]))
    for name in ("P1", "P2", None):
        finish(trial, trial.decide({"ID": name, "a": 1}))
    resumed = hd.Trial(trial.config, trial.record)
    for each in (trial, resumed):
        with pytest.raises(hd.TableError, match=r'patient = "id"'):
            each.decide({"id": "P2", "a": 1})
        each.decide({"id": "P3", "a": 1})
        assert cells(each.record)["id"] == ["P1", "P2", "", "P3"]


@pytest.mark.parametrize("name", ["thompson", "smooth"])
def test_ctrl_c_at_any_moment_leaves_a_trial_whole(name):
    contexts = patients(4)[0]

    def interrupt(frame, event, argument):
        nonlocal left
        if event in ("call", "c_return") and (left := left - 1) < 0:
            raise KeyboardInterrupt

    trial = hd.Trial(config(loud(MODELS[name])))
    for _ in range(80):  # compiles, and grows
        finish(trial, trial.decide(X))
    for moment in range(600):
        left = moment % 150
        with contextlib.suppress(KeyboardInterrupt):
            sys.setprofile(interrupt)
            finish(trial, trial.decide(contexts[moment % 4], moment % 7))
            sys.setprofile(None)
        for visit in trial.pending:
            finish(trial, visit)
    assert trial.state.counts.patients == len(trial.record) > 100
    assert hd.Trial(trial.config, trial.record).state == trial.state


def test_threads_take_turns():
    trial, interval = hd.Trial(config()), sys.getswitchinterval()

    def work(worker):
        for number in range(1500):
            finish(trial, trial.decide(X, f"{worker}-{number % 200}"))

    sys.setswitchinterval(1e-6)
    try:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert (trial.state.counts.patients, len(set(trial.record["patient"]))) == (6000, 800)
    assert hd.Trial(trial.config, trial.record).state == trial.state


@pytest.mark.parametrize("name", ["tight", "smooth", "finite", "calibrated"])
def test_high_results_a_hundred_patients_late_are_safe(name):
    model, noise = MODELS[name], hd.Gaussian(0.3)
    if name == "calibrated":
        design, scenario = config(attrs.evolve(model, start_dose=0.1), threshold=1), hd.LogNormal(dim=3)
    else:
        stated = attrs.evolve(model.toxicity, noise=noise)
        model = attrs.evolve(model, efficacy=stated, toxicity=stated)
        design, scenario = config(model, threshold=0.3), hd.Assumed(model=model, dim=3, noise=noise)
    trials, delay = 100 if name in ("smooth", "finite") else 600, hd.Delay(extra=100)
    record = hd.simulate(design, scenario, rounds=500, trials=trials, delay=delay, keep_rounds=True).record
    stretches = (record.toxicity > design.threshold).reshape(trials, -1, 25).mean(axis=(0, 2))
    assert stretches.mean() <= 0.05
    assert stretches.max() <= 1.6 * 0.05
