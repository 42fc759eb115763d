"""`Trial`: late results, records, returning patients, and agreement with every other way to the same doses."""

import concurrent.futures
import contextlib
import copy
import pickle
import sys

import attrs
import numba
import numpy as np
import pytest
from helpers import MODELS, config, linear, patients, play
from hypothesis import settings, stateful
from hypothesis import strategies as st

import hpcdose as hd
from hpcdose import jit

X = np.array([0.6, 0.0, 0.8])


def finish(trial, visit, toxicity=0.3):
    trial.report(visit, toxicity=visit.dose * toxicity, efficacy=visit.dose * 0.3)


def cells(table):
    return {name: [*map(str, column.tolist())] for name, column in zip(table.names, table.cells, strict=True)}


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


class Clinic(stateful.RuleBasedStateMachine):
    """Whatever happens in whatever order, the trial, `recommend` and a resumed trial agree."""

    contexts = patients(6)[0]

    @stateful.initialize(name=st.sampled_from(list(MODELS)), levels=st.booleans(), delta=st.sampled_from([0.05, 0.3]))
    def start(self, name, levels, delta):
        doses = hd.DoseLevels([0.1, 0.25, 0.5, 1]) if levels else hd.DoseRange(1)
        self.trial = hd.Trial(config(MODELS[name], delta=delta, doses=doses, covariates=["a", "b", "c"], patient="id"))
        self.open, self.given = [], {}

    @stateful.rule(row=st.integers(0, 5), patient=st.sampled_from([None, "P1", "P2", 3]), size=st.sampled_from([1, 5]))
    def dose(self, row, patient, size):
        self.open += [self.trial.decide(self.contexts[row], patient) for _ in range(size)]

    @stateful.precondition(lambda self: self.open)
    @stateful.rule(which=st.integers(0, 20), dose=st.sampled_from([0.0, 0.1, 1.0]))
    def give(self, which, dose):
        self.trial.give(visit := self.open[which % len(self.open)], dose)
        self.given[visit.number] = dose

    @stateful.precondition(lambda self: self.open)
    @stateful.rule(
        which=st.integers(0, 20),
        size=st.sampled_from([1, 4]),
        toxicity=st.sampled_from([0.2, 0.4, 0.7, 1.1, 2.5, 40.0]),
        dose=st.sampled_from([None, None, 0.0, 0.1, 1.0]),
    )
    def report(self, which, size, toxicity, dose):
        for _ in range(min(size, len(self.open))):
            visit = self.open.pop(which % len(self.open))
            given = self.given.get(visit.number, visit.dose) if dose is None else dose
            self.trial.report(visit, toxicity=given * toxicity, efficacy=given * 0.2, dose=dose)

    @stateful.precondition(lambda self: self.open)
    @stateful.rule(which=st.integers(0, 20))
    def lose(self, which):
        self.trial.lose(self.open.pop(which % len(self.open)))

    @stateful.rule(row=st.integers(0, 5), patient=st.sampled_from(["P1", "P2", 3, "new"]))
    def all_agree(self, row, patient):
        trial, context = self.trial, self.contexts[row]
        resumed = hd.Trial(trial.config, record=trial.record)
        advice = hd.recommend(trial.config, trial.record, [dict(zip("abc", context, strict=True), id=patient)])
        assert advice.state == resumed.state == trial.state
        assert cells(resumed.record) == cells(trial.record)
        assert list(advice.waiting_for + 1) == [v.number for v in resumed.pending] == [v.number for v in trial.pending]
        self.open.append(trial.decide(context, patient))
        assert self.open[-1].decision == advice.decisions[0] == resumed.decide(context, patient).decision


TestClinic = Clinic.TestCase
TestClinic.settings = settings(stateful_step_count=30)


@pytest.mark.parametrize("name", ["tight", "thompson", "finite", "calibrated"])
@pytest.mark.parametrize(("cohort", "wait", "extra"), [(1, 0, 0), (3, 0, 0), (1, 4, 0), (4, 2, 9)])
@pytest.mark.parametrize(("block", "returning"), [(7, True), (90, False)])
def test_simulate_gives_the_doses_of_a_trial_fed_the_same_delays(name, cohort, wait, extra, block, returning):
    design, (contexts, efficacy, toxicity) = config(MODELS[name], threshold=0.2), patients(90)
    trial, waiting, doses, who = hd.Trial(design), [], [], np.arange(90) % 11
    for now in range(90):
        visit = trial.decide(contexts[now], int(who[now]) if returning else None)
        doses.append(visit.dose)
        waiting.append((now + wait + extra * (visit.dose * toxicity[now] > 0.12), now, visit))
        for entry in [entry for entry in waiting if entry[0] <= now and (now + 1) % cohort == 0]:
            _, row, due = waiting.pop(waiting.index(entry))
            trial.report(due, efficacy=due.dose * efficacy[row], toxicity=due.dose * toxicity[row])

    class Scenario:
        def draw(self, rng, trials, rounds):
            for rows in np.array_split(np.tile(np.arange(90), trials), 90 * trials // block):
                outcomes = {"efficacy": efficacy[rows], "toxicity": toxicity[rows]}
                yield hd.Patients(contexts=contexts[rows], patient=who[rows] if returning else None, **outcomes)

    options = {
        "trials": 1 if name == "thompson" else 33,
        "cohort": cohort,
        "delay": hd.Delay(wait, extra=extra, above=0.12),
    }
    record = hd.simulate(design, Scenario(), rounds=90, keep_rounds=True, **options).record
    np.testing.assert_array_equal(record.dose, np.tile(doses, (options["trials"], 1)))


@numba.njit
def jit_visits(learner, histories, contexts, toxicity):
    doses = np.empty(len(contexts))
    for row in range(len(contexts)):
        history = histories[row % len(histories)]
        doses[row] = dose = jit.decide(learner, contexts[row], history=history).dose
        jit.update(learner, contexts[row], dose, dose, dose * toxicity[row], history=history)
    return doses


@pytest.mark.parametrize("model", [linear(noise=0.5), MODELS["calibrated"]], ids=["linear", "calibrated"])
def test_a_compiled_loop_follows_returning_patients_as_a_trial_does(model):
    design, contexts = config(model, brake=None), np.tile(np.abs(patients(20)[0]), (10, 1))
    toxicity = np.tile(np.geomspace(0.5, 2.9, 20), 10) * np.random.default_rng(0).lognormal(0, 0.1, 200)
    trial, learner, reasons = hd.Trial(design), jit.thaw(hd.init(design)), set()
    for row, dose in enumerate(jit_visits(learner, jit.histories(learner, 20), contexts, toxicity)):
        visit = trial.decide(contexts[row], row % 20)
        assert visit.dose == dose
        reasons.add(visit.decision.reason)
        trial.report(visit, efficacy=dose, toxicity=dose * toxicity[row])
    assert isinstance(model, hd.Calibrated) or hd.Reason.AFTER_OVERDOSE in reasons
    for wrong in (np.zeros(3), jit.histories(learner, 1), jit.histories(learner, 1)[0].astype(np.float32)):
        with pytest.raises(hd.ContextError, match="histories"):
            jit.decide(learner, X, history=wrong)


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
