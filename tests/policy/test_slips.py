"""Slips that must not become doses: impossible outcomes, printed doses, wrong units and missing intercepts."""

import attrs
import numba
import numpy as np
import pandas as pd
import pytest
from helpers import MODELS, config, linear, patients, play, signal

import hpcdose as hd

X = np.array([0.6, 0.0, 0.8])
BOUNDED = [name for name in MODELS if name != "calibrated"]


def experienced(name, **options):
    """The state after 200 patients who meet the model's assumptions, and the truth's values at X."""
    model, contexts, rng = MODELS[name], patients(200)[0], np.random.default_rng(1)
    truths = dict(zip(("efficacy", "toxicity"), model.plausible(rng, contexts), strict=True))
    outcomes = {name: truth(contexts) + 0.1 * rng.standard_normal(200) for name, truth in truths.items()}
    state = hd.update_many(hd.init(config(model, **options)), contexts, dose=1, source=hd.Source.EXTERNAL, **outcomes)
    return state, {name: truth(X[None]).item() for name, truth in truths.items()}


def decide_many(state):
    return hd.decide_many(state, patients(200, seed=5)[0], rng=np.random.default_rng(0))


@pytest.mark.parametrize("name", BOUNDED)
@pytest.mark.parametrize("source", list(hd.Source))
@pytest.mark.parametrize(("which", "slip"), [("toxicity", -99), ("toxicity", 99), ("efficacy", -99), ("efficacy", 99)])
def test_one_impossible_outcome_fires_the_brake_and_is_named(name, source, which, slip, tmp_path):
    state, true = experienced(name)
    assert not hd.update(state, X, dose=1, **true).braked
    hd.save(hd.update(state, X, dose=1, source=source, **true | {which: slip}), tmp_path / "state")
    decisions = decide_many(hd.load(tmp_path / "state", config=state.config))
    assert not decisions.dose.any()
    assert f"the {which} of {slip} (patient 201," in decisions[-1].explanation


@pytest.mark.parametrize("name", BOUNDED)
@pytest.mark.parametrize("slip", [{"toxicity": -99}, {"toxicity": 99}, {"efficacy": 99}], ids=str)
def test_with_no_brake_it_raises_no_dose(name, slip):
    state, true = experienced(name, brake=None)
    assert (decide_many(hd.update(state, X, dose=1, **true | slip)).dose == decide_many(state).dose).all()


@pytest.mark.parametrize("name", BOUNDED)
def test_the_line_is_seven_and_a_half_noise_constants_past_the_bound(name):
    state, true = experienced(name)
    upper = hd.decide(state, X, rng=np.random.default_rng(0)).toxicity_bound - state.config.guarantee.margin
    for past, fires in ((0.749, False), (0.751, True)):
        assert hd.update(state, X, dose=0.5, efficacy=true["efficacy"] / 2, toxicity=(upper + past) / 2).braked == fires


def test_recommend_names_the_row():
    record = {"x0": [1] * 3, "dose": [0.3] * 3, "efficacy": [0.1] * 3, "toxicity": [0.1, -9.5, 0.1]}
    advice = hd.recommend(config(linear(1)), record, [[1]])
    assert advice.decisions.dose[0] == 0
    assert "toxicity of -9.5 (the table, row 1)" in advice.warnings[0]


def test_noise_ten_times_too_large_stops_within_ten_dosed_patients():
    design, scenario = config(linear(10), threshold=0.2, delta=0.01), hd.Sphere(dim=10, noise=hd.Gaussian(1.0))
    doses = hd.simulate(design, scenario, rounds=200, trials=500, keep_rounds=True).record.dose
    assert np.median(np.count_nonzero(doses, axis=1)) <= 10


@pytest.mark.parametrize("law", [hd.Gaussian(0.1), hd.TwoPoint(0.06, size=0.1 / hd.TwoPoint(0.06).scale)], ids=str)
def test_sound_trials_are_seldom_stopped(law):
    assert hd.simulate(config(), hd.Sphere(dim=3, noise=law), rounds=1000, trials=4000).brake_rate.mean <= 0.001


@pytest.mark.parametrize("printed", [lambda dose: round(dose, 6), lambda dose: dose * (1 - 9e-6), np.float32])
def test_a_dose_as_printed_is_its_level(model, printed):
    levels = [0.1 * 3, 1 / 3, 2 / 3, 0.7 * 3]
    model = attrs.evolve(model, start_dose=0.3) if isinstance(model, hd.Calibrated) else model
    exact = rough = hd.init(config(model, doses=hd.DoseLevels(levels)))
    for dose in levels * 2:
        exact = hd.update(exact, X, dose=dose, efficacy=0.01, toxicity=0.01)
        rough = hd.update(rough, X, dose=printed(dose), efficacy=0.01, toxicity=0.01)
    assert rough == exact
    assert list(exact.config.doses.snapped(np.array([*map(printed, levels), 0.31], float))) == [*levels, 0.31]


def test_a_dose_as_printed_is_the_maximum():
    state, outcome = hd.init(config(doses=hd.DoseRange(0.7 * 3))), {"efficacy": 0.1, "toxicity": 0.1}
    assert hd.update(state, X, dose=2.1, **outcome) == hd.update(state, X, dose=0.7 * 3, **outcome)
    with pytest.raises(hd.OutcomeError, match="maximum"):
        hd.update(state, X, dose=2.11, **outcome)


def test_a_float32_at_the_threshold_is_no_overdose():
    state, at = hd.init(config(linear(noise=1.0), threshold=1.2)), np.float32(1.2)
    assert hd.update(state, X, dose=1, efficacy=0, toxicity=at).counts.overdoses == 0
    for toxicity in (at, np.array([at]), pd.Series([at])):
        assert hd.update_many(state, [X], dose=1, efficacy=0, toxicity=toxicity).counts.overdoses == 0


def test_update_many_reads_the_source_column_and_matches_a_series_by_its_index():
    frame = pd.DataFrame({"a": [0.1, 0.9], "toxicity": [0.05, 0.6], "source": ["", "history"]}, index=[7, 3])
    fresh = hd.init(config(linear(1), covariates=["a"]))
    state = hd.update_many(fresh, frame, dose=1, efficacy=0, toxicity="toxicity")
    assert state.counts == hd.Counts(patients=2, dosed=2, policy_dosed=1, overdoses=0)
    assert hd.update_many(fresh, frame, dose=1, efficacy=0, toxicity=frame["toxicity"].sort_index()) == state


def test_a_named_patient_with_nothing_to_stand_in_for_an_intercept_is_refused():
    state = hd.init(config(linear(2), covariates=[hd.Numeric("age", centre=60, scale=15), "smoker"]))
    assert hd.decide(state, {"age": 60, "smoker": 1}).dose < 0.5
    with pytest.raises(hd.TableError, match="Intercept"):
        hd.decide(state, {"age": 62, "smoker": 0})
    with pytest.raises(hd.TableError, match=r"row 1.*Intercept"):
        hd.decide_many(state, {"age": [60, 60], "smoker": [1, 0]})
    assert hd.decide(hd.init(config(linear(2))), [0, 0]).dose == 1, "unnamed contexts are as in the paper"


@pytest.mark.parametrize("weight", [29.9, 176.0])
def test_a_value_outside_its_range_is_refused_everywhere(weight):
    design = config(hd.Calibrated(dim=1, start_dose=0.1), covariates=[hd.Numeric("weight", low=30, high=150)])
    state = hd.init(design)
    assert hd.decide(state, {"weight": 150}) == hd.decide(state, np.array([30.0]))
    for call in (
        lambda: hd.decide(state, {"weight": weight}),
        lambda: hd.decide(state, np.array([weight])),
        lambda: hd.update(state, [weight], dose=0.1, toxicity=0.1),
        lambda: hd.decide_many(state, {"weight": [70, weight]}),
        lambda: hd.decide_many(state, [[70], [weight]]),
        lambda: hd.Trial(design).decide(np.array([weight])),
        lambda: hd.jit.thaw(state),
    ):
        with pytest.raises(hd.DosingError, match="range"):
            call()


def test_recommend_flags_a_weight_in_pounds():
    design = config(hd.Calibrated(dim=2, start_dose=0.1), covariates=["weight", "male"])

    def warnings(seen, new):
        record = {"weight": [58, 66, seen, 80, 94], "male": [0] * 5, "dose": [0.1] * 5, "toxicity": [0.2] * 5}
        return "".join(hd.recommend(design, record, {"weight": [48, new], "male": [0, 1]}).warnings)

    assert warnings(71, 110) == ""
    assert "row 1: 'weight' is 165" in warnings(71, 165)
    assert "row 2: 'weight' is 71000" in warnings(71_000, 75)


def test_jit_refuses_what_is_not_a_source():
    compiled = numba.njit(lambda learner, source: hd.jit.update(learner, X, 0.5, 0.1, 0.1, source))
    for update, source in ((compiled, True), *((compiled.py_func, source) for source in (True, 1, "external"))):
        with pytest.raises(hd.OutcomeError, match=r"Source\.POLICY"):
            update(hd.jit.thaw(hd.init(config())), source)


def test_a_subclass_of_a_model_is_that_model(model, tmp_path):
    subclass = type("Mine", (type(model),), {"__module__": __name__})(**attrs.asdict(model, recurse=False))
    (state, decisions), (_, expected) = (play(hd.init(config(each)), *patients(9)) for each in (subclass, model))
    assert decisions == expected
    hd.save(state, tmp_path / "state")
    assert hd.load(tmp_path / "state", config=state.config) == state


def test_a_design_with_no_covariates_takes_any_named_row():
    state = hd.init(config(hd.Calibrated(dim=0, start_dose=0.1)))
    assert hd.decide(state, {"id": "P1"}) == hd.decide(state, {}) == hd.decide(state, [])


@pytest.mark.parametrize(
    "change",
    [{"groups": "site"}, {"model": attrs.evolve(linear(), toxicity=signal(assay_noise=0.01))}],
    ids=["groups", "assay_noise"],
)
def test_load_compares_settings_that_the_file_does_not_have(change, request):
    file = request.path.parents[1] / "data" / "format-1" / "tight.json"
    assert hd.load(file, config=config()).counts.patients == 12
    with pytest.raises(hd.ConfigError, match="differs"):
        hd.load(file, config=attrs.evolve(config(), **change))
