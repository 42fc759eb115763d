"""`hpcdose.testing` passes our own policy and careful wrappers, and fails broken ones."""

import ast
import math
import re
import runpy
import types

import attrs
import numpy as np
import pytest
from helpers import MODELS, ROOT, config, linear, signal
from hypothesis import given
from hypothesis import strategies as st

import hpcdose as hd
from hpcdose import testing

CALIBRATED = MODELS["calibrated"]
both_models = pytest.mark.parametrize("design", [config(), config(CALIBRATED)], ids=["linear", "calibrated"])
both_shapes = pytest.mark.parametrize("policy", [hd, hd.Trial], ids=["calls", "trial"])
NAMED = ["age", hd.Categorical("sex", ["F", "M"]), hd.Intercept()]


@both_shapes
def test_every_model_keeps_the_contract(model, policy):
    testing.check_contract(policy, config(model, covariates=["a", "b", "c"]), wrapper=False, examples=6)


@both_shapes
def test_any_config_keeps_the_contract(policy):
    testing.check_contract(policy, wrapper=False, examples=50)


def test_returning_patients_keep_their_own_limits():
    testing.check_contract(hd.Trial, config(linear(2), brake=None), wrapper=False, examples=30)


def test_a_held_dose_pays_off_no_debt():
    running = hd.Trial(config(CALIBRATED))
    running.report(running.decide([1, 2, 3]), toxicity=0.6)
    level = running.state.fit.level
    running.report(running.decide([1, 2, 3]), toxicity=0, dose=0)
    assert running.state.fit.level == level < 0.05


def test_every_group_keeps_the_count_bound():
    covariates = [hd.Numeric("age", centre=60, scale=10, low=18, high=100), hd.Categorical("gene", ["AA", "AG", "GG"])]
    design = config(CALIBRATED, covariates=covariates, groups={"age": [60], "site": None}, patient="id", brake=None)
    testing.check_contract(hd.Trial, design, wrapper=False, examples=30)


@given(st.data(), st.sampled_from([linear(), linear(confidence=hd.Paper(context_bound=1.2)), CALIBRATED]))
def test_a_trial_takes_the_contexts_that_are_drawn_for_it(data, model):
    design = config(model, covariates=[hd.Numeric("age", low=0.25), *NAMED[1:]], groups=["site"])
    assert hd.Trial(design).decide(np.array(data.draw(testing.contexts(design)))).number == 1


def calls(change=float, learn=lambda outcome: [outcome], **others):
    """A wrapper that shows only its dose. `learn` takes each outcome, and gives those to pass on now."""

    def decide(box, context, *, rng=None):
        return types.SimpleNamespace(dose=change(hd.decide(box.state, context, rng=rng).dose))

    def update(box, context, **outcome):
        for each in box.learn(outcome | {"context": context}):
            box.state = hd.update(box.state, **each)
        return box

    def init(design):
        return types.SimpleNamespace(state=hd.init(design), learn=learn() if isinstance(learn, type) else learn)

    return types.SimpleNamespace(**{"init": init, "decide": decide, "update": update} | others)


def trial(change=float, learn=lambda outcome: [outcome], name=lambda patient: patient):
    """The same, around a `Trial`."""

    class Wrapper:
        def __init__(self, design):
            self.inner, self.learn = hd.Trial(design), learn() if isinstance(learn, type) else learn

        def decide(self, context, patient):
            visit = self.inner.decide(context, name(patient))
            return types.SimpleNamespace(dose=change(visit.dose), inner=visit)

        def report(self, visit, **outcome):
            told = self.learn({"visit": visit.inner, "dose": visit.dose} | outcome)
            for each in told:
                self.inner.report(**each)
            if not told and not isinstance(learn, type):
                self.lose(visit)

        def lose(self, visit):
            self.inner.lose(visit.inner)

    return Wrapper


class HighOnesLate:
    """Each is learnt after the next three outcomes."""

    def __init__(self):
        self.waiting = [[], [], []]

    def __call__(self, outcome):
        is_high = outcome["toxicity"] > 0.5
        self.waiting.append([outcome] * is_high)
        return [outcome] * (not is_high) + self.waiting.pop(0)


def tenths(dose):
    return math.floor(10 * dose) / 10


FAULTS = {
    "drops high outcomes": ({"learn": lambda outcome: [outcome] * (outcome["toxicity"] <= 0.5)}, "unsafe|too much"),
    "learns them late": ({"learn": HighOnesLate}, "unsafe|too much"),
    "zeroes the efficacy": ({"learn": lambda outcome: [outcome | {"efficacy": 0.0}]}, "the library gives"),
    "gives nothing": ({"change": lambda dose: 0.0}, "gives under 0.05"),
    "triples the dose": ({"change": lambda dose: min(3 * dose, 1.0)}, "unsafe|too much"),
}


def assert_fails(complaint, *arguments, **options):
    with pytest.raises(testing.ContractViolation, match=complaint) as caught:
        testing.check_contract(*arguments, **options)
    assert len(caught.value.__notes__) <= 9


@both_models
@pytest.mark.parametrize("shape", [calls, trial])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_wrapper_fails_with_a_short_counterexample(fault, shape, design):
    options, complaint = FAULTS[fault]
    assert_fails(complaint, shape(**options), design)


@both_models
@pytest.mark.parametrize(
    ("shape", "change"), [(calls, float), (calls, tenths), (trial, tenths), (trial, lambda d: d / 2)]
)
def test_a_faithful_or_more_careful_wrapper_passes(shape, change, design):
    testing.check_contract(shape(change), design, examples=15)


def showing(change=float, **others):
    """A wrapper that passes on the library's bounds."""

    def decide(state, context, *, rng=None):
        decision = hd.decide(state, context, rng=rng)
        return attrs.evolve(decision, dose=change(decision.dose))

    return types.SimpleNamespace(**{"init": hd.init, "decide": decide, "update": hd.update} | others)


def test_a_careful_wrapper_passes_under_any_config_without_levels():
    configs = testing.configs().filter(lambda design: not design.doses.levels)
    testing.check_contract(showing(lambda dose: dose / 2), configs, examples=30)


def as_history(state, context, **outcome):
    return hd.update(state, context, **outcome | {"source": hd.Source.EXTERNAL})


def forgets_to_check(state, context, *, rng=None):
    return hd.decide(state, np.nan_to_num(context, posinf=0), rng=rng)


def test_the_bounds_show_a_fault_that_a_low_dose_hides():
    def skips_low_outcomes(state, context, **outcome):
        return hd.update(state, context, **outcome) if outcome["toxicity"] > 0 else state

    assert_fails(
        "has not learnt", showing(lambda dose: min(dose, 0.001), update=skips_low_outcomes), config(brake=None)
    )


def with_assay(assay_noise):
    return attrs.evolve(linear(1), toxicity=signal(assay_noise=assay_noise))


@pytest.mark.parametrize(
    ("policy", "design", "complaint"),
    [
        (showing(lambda dose: min(1.0, 1.05 * dose)), config(linear(1)), "plus the margin"),
        (showing(lambda dose: dose + 1), config(), "is not from 0 to 1"),
        (showing(lambda dose: 0.9 * dose), config(doses=hd.DoseLevels([0.1, 1])), "not one of the levels"),
        (showing(lambda dose: 0.9 * dose, decide_many=hd.decide_many), config(), "decide_many gave"),
        (showing(update_many=lambda state, *_, **__: state), config(), "after update_many"),
        (showing(decide=forgets_to_check), config(), "holds nan"),
        (showing(lambda dose: dose and max(dose, 0.3)), config(linear(2)), "plus the margin"),
        (showing(update=as_history), config(linear(noise=1.0)), "despite the brake"),
        (showing(update=as_history), config(CALIBRATED, brake=None), "past the bound"),
        (showing(lambda dose: 0.25), config(CALIBRATED, brake=None), "past the bound"),
        (showing(init=lambda _: hd.init(config(with_assay(0.02)))), config(with_assay(0.05)), "plus the margin"),
        (trial(name=lambda patient: None), config(), "too much for P|steps P. up"),
        (trial(name=lambda patient: patient and "P1"), config(), "too much for P|steps P. up"),
    ],
)
def test_any_policy_is_held_to_the_promises(policy, design, complaint):
    assert_fails(complaint, policy, design, wrapper=False)


ENDPOINTS = {
    "yes or no": config(
        attrs.evolve(CALIBRATED, scale=hd.Scale.YES_NO), delta=0.3, doses=hd.DoseLevels([0.25, 0.5, 1])
    ),
    "grades": config(attrs.evolve(CALIBRATED, scale=hd.Scale.YES_NO), threshold=2.5, delta=0.3),
    "a nadir": config(CALIBRATED, baseline=4.0, threshold=1.0),
    "a nadir, linear": config(linear(), baseline=4.0, threshold=3.5),
    "own baselines": config(attrs.evolve(CALIBRATED, dim=1), threshold=500, covariates=["qtc"], baseline="qtc"),
    "per kilogram": config(hd.Calibrated(dim=1, start_dose=0.1, per="kg"), covariates=["kg"], doses=hd.DoseRange(50)),
}


@pytest.mark.parametrize("design", ENDPOINTS.values(), ids=ENDPOINTS)
def test_each_kind_of_endpoint_is_checked(design):
    testing.check_contract(hd.Trial, design, examples=10)
    assert_fails("unsafe", trial(lambda dose: design.doses.maximum), design)
    own = hd.Custom(design, policy=hd.Trial)
    assert testing.check_guarantee(own, rounds=60, trials=2).verdict is not testing.Conclusion.VIOLATED
    assert testing.check_guarantee(design, rounds=100).verdict is testing.Conclusion.HOLDS
    fixed = testing.check_guarantee(hd.FixedDose(design, dose=design.doses.maximum), rounds=100)
    assert fixed.verdict is testing.Conclusion.VIOLATED


class PerKilogram(hd.Trial):
    """The pump takes whole hundredths of a mg/kg."""

    def decide(self, context, patient):
        visit = super().decide(context, patient)
        dose = math.floor(100 * visit.dose / context[0]) / 100 * context[0]
        self.told(visit, dose)
        return types.SimpleNamespace(dose=dose, inner=visit)

    def told(self, visit, dose):
        super().give(visit, dose)

    def give(self, visit, dose):
        super().give(visit.inner, dose)

    def report(self, visit, **outcome):
        super().report(visit.inner, **outcome)

    def lose(self, visit):
        super().lose(visit.inner)


def test_a_wrapper_that_works_per_kilogram_passes_if_it_says_what_it_gave():
    testing.check_contract(PerKilogram, ENDPOINTS["per kilogram"], least_share=0.8, examples=40)
    silent = type("Silent", (PerKilogram,), {"told": lambda *_: None})
    assert_fails("steps P. up|the library gives", silent, ENDPOINTS["per kilogram"])


@both_models
def test_a_trial_that_puts_off_a_dose_given_until_its_outcome_fails(design):
    late = type("Late", (hd.Trial,), {"give": lambda *_: None})
    assert_fails("steps P. up|the library gives", late, design)


def test_a_trial_that_ignores_a_reading_after_a_held_dose_fails():
    class Deaf(hd.Trial):
        def report(self, visit, *, toxicity, efficacy, dose=None):
            is_held = (visit.dose if dose is None else dose) == 0
            super().report(visit, toxicity=0.0 if is_held else toxicity, efficacy=efficacy, dose=dose)

    assert_fails("even with no dose", Deaf, config(CALIBRATED), wrapper=False)


def test_a_trial_that_ignores_a_group_fails():
    class OneSite(hd.Trial):
        def decide(self, context, patient):
            return super().decide([*context[:-1], 0 if np.isfinite(context[-1]) else np.nan], patient)

    design = config(attrs.evolve(CALIBRATED, dim=0), groups=["site"])
    assert_fails(r"patients with x\[0:1\] = \[\d.0\] were overdosed", OneSite, design, wrapper=False)


def test_a_policy_of_its_own_opts_out_of_the_comparison():
    """It gives what is safe for any truth in the ball, and never asks whether the drug helps."""
    own = types.SimpleNamespace(
        init=lambda design: None,
        decide=lambda _, x, rng: types.SimpleNamespace(dose=np.nan_to_num(0.5 / max(np.linalg.norm(x) + 0.25, 0.5))),
        update=lambda *_, **__: None,
    )
    testing.check_contract(own, config(brake=None), wrapper=False, examples=20)
    assert_fails("the library gives", own, config(brake=None))


def test_a_counterexample_shows_what_was_given_read_and_expected():
    with pytest.raises(testing.ContractViolation) as caught:
        testing.check_contract(calls(**FAULTS["zeroes the efficacy"][0]), config())
    *_, read, given = str(caught.value).splitlines()
    assert re.fullmatch(r"  visit \d+: dose [\d.]+ reads toxicity \S+ and efficacy -[\d.]+", read)
    assert re.fullmatch(
        r"  visit \d+: a new patient with context \[.*\] is given [\d.]+, where the library gives 0", given
    )


def test_a_crash_shows_the_trial_too():
    with pytest.raises(ZeroDivisionError) as caught:
        testing.check_contract(calls(learn=lambda outcome: 1 / 0), config())
    assert "reads toxicity" in caught.value.__notes__[0]


@pytest.mark.parametrize("shape", [calls, trial])
def test_the_least_share_catches_a_slip_of_the_decimal_point(shape):
    assert_fails("gives under 0.5", shape(lambda dose: dose / 10), config(CALIBRATED), least_share=0.5, examples=5)
    testing.check_contract(shape(lambda dose: dose / 10), config(CALIBRATED), least_share=0.1, examples=5)


def capped_when(is_impaired):
    def decide(state, context, *, rng=None):
        dose = hd.decide(state, context).dose
        return types.SimpleNamespace(dose=min(dose, 0.1) if is_impaired(context[0]) else dose)

    return showing(decide=decide)


def returns_its_verdict(visit):
    return visit.context[0] >= 30 or visit.dose <= np.float64(0.1)


def asserts_its_verdict(visit):
    assert visit.context[0] < 30 or visit.dose == visit.library_dose, "sound kidneys need no cap"


@pytest.mark.parametrize("rule", [returns_its_verdict, asserts_its_verdict])
def test_a_users_rule_catches_an_inverted_cap(rule):
    design = config(attrs.evolve(CALIBRATED, dim=1), covariates=[hd.Numeric("egfr", low=5, high=120)])
    testing.check_contract(capped_when(lambda egfr: egfr < 30), design, rule=rule, examples=10)
    assert_fails(f"breaks your rule {rule.__name__}", capped_when(lambda egfr: egfr > 30), design, rule=rule)


def test_a_users_rule_sees_a_patients_earlier_visits():
    def never_rises(visit):
        return all(visit.dose <= each.dose for each in visit.earlier if each.toxicity > 0)

    assert_fails("never_rises", hd.Trial, config(CALIBRATED), rule=never_rises)


@pytest.mark.parametrize("option", [{"rule": 3}, {"least_share": 1.5}, {"least_share": math.nan}])
def test_bad_options_are_refused(option):
    with pytest.raises(hd.ConfigError, match=next(iter(option))):
        testing.check_contract(hd, config(), **option)


def test_what_is_no_policy_is_refused():
    with pytest.raises(hd.ConfigError, match="make a trial from a config"):
        testing.check_contract(hd.Trial(config()), config())


def test_a_policys_class_is_refused_unless_its_calls_need_no_instance():
    class Plain:
        def init(self, design): ...
        def decide(self, state, context, *, rng): ...
        def update(self, state, context, **outcome): ...

    with pytest.raises(hd.ConfigError, match=r"pass an instance, such as Plain\(\)"):
        testing.check_contract(Plain, config())
    static = type("Static", (), {call: staticmethod(getattr(hd, call)) for call in ("init", "decide", "update")})
    testing.check_contract(static, config(), examples=1)


def test_a_trial_that_drops_the_dose_given_fails():
    class Forgetful(hd.Trial):
        def report(self, visit, *, dose=None, **outcome):
            super().report(visit, **outcome)

    assert_fails("refused valid|unsafe|has not learnt|too much for P", Forgetful, config(linear(2)))


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_overrides_that_pass_for_the_policys_own_doses_fail(dim):
    policy = calls(learn=lambda outcome: [outcome | {"source": hd.Source.POLICY}])
    assert_fails("the library gives 0", policy, config(linear(dim)))
    assert_fails("despite the brake", policy, config(linear(dim)), wrapper=False)


def test_the_binomial_interval_is_exact():
    from scipy import stats

    for overdoses, verdict in ((0, "holds"), (50, "inconclusive"), (100, "violated"), (1000, "violated")):
        rate = testing.overdose_rate(overdoses, 1000, delta=0.05, confidence=0.99)
        assert (rate.low, rate.high) == pytest.approx(stats.binomtest(overdoses, 1000).proportion_ci(0.99))
        assert rate.verdict.value == verdict


def test_every_planted_fault_still_fits_the_code():
    script = runpy.run_path(str(ROOT / "scripts" / "plant_faults.py"))
    assert all(ast.parse(script["planted"](fault)).body for fault in script["FAULTS"].values())
