"""A `Trial` gives the doses of every other way in: its own record, `recommend`, `simulate` and a compiled loop."""

import numba
import numpy as np
import pytest
from helpers import MODELS, cells, config, linear, patients
from hypothesis import settings, stateful
from hypothesis import strategies as st

import hpcdose as hd
from hpcdose import jit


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
            jit.decide(learner, np.array([0.6, 0.0, 0.8]), history=wrong)
