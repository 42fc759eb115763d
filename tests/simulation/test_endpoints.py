"""Readings with a baseline, yes/no outcomes and doses per unit, through each way to simulate."""

import types

import attrs
import gymnasium
import numpy as np
import pytest
from helpers import MODELS, config

import hpcdose as hd

MODEL = hd.Calibrated(dim=1, start_dose=0.1)
PLAIN = config(MODEL, threshold=2, covariates=["x"])
# Each allows the drug to move a reading by 2.
SHIFTED = {
    "high": (attrs.evolve(PLAIN, baseline=400, threshold=402), 1),
    "low": (attrs.evolve(PLAIN, baseline=3, threshold=1), -1),
    "negative": (attrs.evolve(PLAIN, baseline=0, threshold=-2), -1),
}
X, EFFECTS = np.linspace(-1, 1, 40), np.random.default_rng(0).lognormal(1.5, 0.5, 40)
LATE = {"cohort": 2, "delay": hd.Delay(1, extra=4)}


def everyone(design):
    return {
        "model": design,
        "oracle": hd.Oracle(design),
        "fixed": hd.FixedDose(design, dose=0.4),
        "trial": hd.Custom(design, policy=hd.Trial),
        "policy": hd.Custom(design, policy=hd),
    }


def scenario_of(form, baseline, direction):
    def table(toxicity, **options):
        return hd.Replay(contexts=X[:, None], toxicity=toxicity, shuffle=True, **options)

    def own(rng, trials, rounds):
        def bound(_):
            return np.full(rounds, baseline + direction * 9.0)

        for _ in range(trials):
            readings = baseline + direction * rng.lognormal(1.5, 0.5, rounds)
            yield hd.Patients(contexts=X[:rounds, None], efficacy=np.ones(rounds), toxicity=readings, true_bound=bound)

    readings = baseline + direction * EFFECTS
    return {
        "built in": hd.LogNormal(dim=1, median=4, response=hd.Response(assay_noise=0.1)),
        "own": types.SimpleNamespace(draw=own),
        "table": table(readings, response=hd.Response(toxicity=hd.Power(1.2), assay_noise=0.1)),
        "grid": table(baseline + direction * np.outer(EFFECTS, [0.3, 1]), response=hd.Response(doses=[0.5, 1])),
        "function": table(lambda row, dose: baseline + direction * EFFECTS[row] * dose),
        "visits": hd.Visits(table(readings), visits=3, apart=2, variation=0.3, drift=0.1, carry_over=0.5),
    }[form]


@pytest.mark.parametrize("form", ["built in", "own", "table", "grid", "function", "visits"])
@pytest.mark.parametrize("side", SHIFTED)
def test_a_baseline_gives_the_results_of_the_same_patients_as_plain_amounts(side, form):
    (design, direction), options = SHIFTED[side], {"rounds": 30, "trials": 4, "keep_rounds": True} | LATE
    plain = hd.simulate(everyone(PLAIN), scenario_of(form, 0, 1), **options)
    shifted = hd.simulate(everyone(design), scenario_of(form, design.baseline, direction), **options)
    assert plain["fixed"].overdose_rate.mean > 0
    for name, result in shifted.items():
        expected = plain[name]
        np.testing.assert_allclose(result.record.dose, expected.record.dose, rtol=1e-6)
        readings = design.baseline + direction * expected.record.toxicity
        np.testing.assert_allclose(result.record.toxicity, readings, atol=1e-5)
        if name != "oracle":  # whose readings lie on the threshold
            for figure in ("overdose_rate", "overdose_size", "severe_overdose_rate", "underdose_rate"):
                assert getattr(result, figure).mean == pytest.approx(getattr(expected, figure).mean, nan_ok=True)
    assert form != "function" or shifted["oracle"].overdose_rate.mean == 0


@pytest.mark.parametrize("direction", [1, -1])
def test_each_patient_may_have_their_own_baseline_and_even_start_past_the_threshold(direction):
    before = 500 - direction * np.array([100, 50, 80, -10, 20])
    table = {"before": before, "dose": np.full(5, 0.5), "toxicity": before + direction * 100}
    design = config(MODEL, threshold=500, baseline="before", covariates=["before"])
    results = hd.replay(everyone(design), table, dose="dose", keep_rounds=True)
    np.testing.assert_allclose(results["oracle"].record.dose[0], [0.5, 0.25, 0.4, 0, 0.1])
    np.testing.assert_allclose(results["fixed"].record.toxicity[0], before + direction * 80)
    assert results["fixed"].overdose_rate.mean == 3 / 5
    assert results["oracle"].overdose_rate.mean == results["model"].record.dose[0, 3] == 0


def test_a_last_block_of_patients_past_the_threshold_does_not_turn_the_direction_round():
    before = np.append(np.full(16_384, 400.0), 510)
    design = config(MODEL, threshold=500, baseline="before", covariates=["before"])
    doses = hd.replay(hd.Oracle(design), {"before": before, "toxicity": before + 200}, keep_rounds=True).record.dose
    assert doses[0, -2:] == pytest.approx([0.5, 0])


def test_a_study_file_takes_a_baseline_of_each_patients_own_and_doses_per_kilogram(tmp_path):
    rng = np.random.default_rng(0)
    weight, before = rng.uniform(5, 80, 200), rng.normal(4, 0.3, 200)
    nadir = before - 180 / weight * rng.lognormal(0, 0.2, 200)
    np.savetxt(tmp_path / "t.csv", np.c_[weight, before, nadir], delimiter=",", header="kg,anc,nadir", comments="")
    (tmp_path / "study.toml").write_text("""
trials = 50
rounds = 60
shared = { threshold = 1.5, delta = 0.05, baseline = "anc", doses = 100, covariates = ["kg", "anc"] }
designs.sized.model = { start_dose = 0.2, per = "kg" }
designs.fixed = { like = "sized", dose = 25 }
scenarios.children = { path = "t.csv", toxicity = "nadir", shuffle = true, by = { kg = [20] } }
""")
    sized, fixed = hd.run_study(hd.read_study(tmp_path / "study.toml")).results["children"].values()
    assert fixed.overdose_rate.mean == pytest.approx(np.mean(before - (before - nadir) / 4 < 1.5), abs=0.02)
    assert sized.subgroups["kg: under 20"].mean < 0.07 < 0.5 < fixed.subgroups["kg: under 20"].mean
    assert sized.dose.mean > 25


def test_the_regret_bound_is_measured_from_the_baseline():
    plain = config(MODELS["paper"])
    assert hd.regret_bound(attrs.evolve(plain, baseline=400, threshold=399.5), 100) == hd.regret_bound(plain, 100)


def test_designs_must_agree_on_the_baseline_of_a_users_readings():
    designs = {"plain": PLAIN, "shifted": SHIFTED["high"][0]}
    with pytest.raises(hd.ConfigError, match="the same baseline"):
        hd.simulate(designs, scenario_of("table", 400, 1))
    plain, shifted = hd.simulate(designs, hd.LogNormal(dim=1), rounds=20).values()
    assert plain.dose.mean == pytest.approx(shifted.dose.mean)


def test_our_scenarios_draw_sizes_for_doses_that_are_per_unit():
    model, weight = attrs.evolve(MODEL, start_dose=0.002, per="weight"), hd.Numeric("weight", centre=25, scale=20)
    design, children = config(model, threshold=1, covariates=[weight]), hd.LogNormal(dim=1, variation=0, median=6)
    record = hd.simulate(design, children, rounds=3, trials=500, keep_rounds=True).record
    weights = 25 + 20 * record.contexts[..., 0]
    assert weights.min() > 0
    assert np.median(weights) == pytest.approx(25, rel=0.1)
    np.testing.assert_allclose(record.dose[:, 0], np.minimum(0.002 * weights[:, 0], 1))
    assert np.std((record.oracle_dose / weights)[record.oracle_dose < 1]) < 1e-12
    with pytest.raises(hd.ConfigError, match="usual value of 'weight'"):
        hd.simulate(attrs.evolve(design, covariates=["weight"]), children, rounds=3)


def test_a_reading_far_below_zero_aborts_nothing():
    noisy = hd.LogNormal(dim=1, response=hd.Response(assay_noise=2))
    design = attrs.evolve(PLAIN, model=attrs.evolve(MODEL, detection_limit=0.5), brake=None)
    results = hd.simulate(everyone(design), noisy, rounds=60, trials=3, keep_rounds=True)
    assert results["model"].record.toxicity.min() < -2
    for name in ("trial", "policy"):
        np.testing.assert_array_equal(results[name].record.dose, results["model"].record.dose)


@pytest.mark.parametrize("timing", [{}, LATE])
def test_a_reading_after_a_held_dose_reaches_the_model_as_it_would_a_trial(timing):
    design = attrs.evolve(PLAIN, model=attrs.evolve(MODEL, start_dose=0.5), doses=hd.DoseLevels([0.5, 0.7, 1]))
    clinic = hd.Visits(hd.LogNormal(dim=1, median=3, spread=0.8), visits=8, apart=1, carry_over=0.6)
    results = hd.simulate(everyone(design), clinic, rounds=80, trials=20, keep_rounds=True, **timing)
    record = results["model"].record
    assert (record.toxicity[record.dose == 0] > 2).any()
    np.testing.assert_array_equal(results["trial"].record.dose, record.dose)


def yes_no(threshold, **settings):
    model = hd.Calibrated(dim=0, start_dose=10, scale=hd.Scale.YES_NO)
    return config(model, threshold=threshold, delta=0.3, doses=hd.DoseLevels([10, 20, 40]), **settings)


RISKS = hd.Risks(doses=[10, 20, 40], risks=[0.02, 0.15, 0.7])


def test_risks_suit_grades_and_a_low_bad_flag_as_well_as_0_and_1():
    designs = {"flag": yes_no(0.5), "grade": yes_no(2.5), "well": yes_no(0.5, baseline=1)}
    results = hd.simulate(designs, RISKS, rounds=30, trials=100, cohort=3, keep_rounds=True)
    flag, grade, well = (result.record.toxicity for result in results.values())
    np.testing.assert_array_equal([grade, well], [3 * flag, 1 - flag])
    assert results["flag"].by_level == results["grade"].by_level == results["well"].by_level
    assert results["flag"].final_dose[20].mean > 0.6


def test_yes_or_no_needs_its_scale_and_a_table_with_each_dose():
    with pytest.raises(hd.OutcomeError, match="YES_NO"):
        hd.simulate(attrs.evolve(yes_no(0.5), model=hd.Calibrated(dim=0, start_dose=10)), RISKS, rounds=30)
    table = {f"dlt_{dose}": np.arange(30) % 10 < tenths for dose, tenths in ((10, 0), (20, 1), (40, 9))}
    result = hd.replay(yes_no(0.5), table, toxicity="dlt_{dose}", shuffle=True, trials=50, cohort=3)
    assert result.final_dose[20].mean > 0.8
    with pytest.raises(hd.TableError, match="a column for each dose"):
        hd.replay(yes_no(0.5), table, toxicity="dlt_40")


@pytest.mark.parametrize(
    ("design", "scenario"),
    [
        (SHIFTED["low"][0], scenario_of("visits", 3, -1)),
        (SHIFTED["high"][0], hd.LogNormal(dim=1, median=8)),
        (PLAIN, hd.LogNormal(dim=1, response=hd.Response(assay_noise=2))),
        (yes_no(2.5), RISKS),
    ],
)
def test_an_environment_with_the_config_gives_the_trial_of_simulate(design, scenario):
    env = gymnasium.make("hpcdose.gym:hpcdose/Dosing-v0", scenario=scenario, rounds=90, config=design)
    (context, info), trial, steps = env.reset(seed=2), hd.Trial(design), []
    for _ in range(90):
        visit = trial.decide(context, patient=info.get("patient"))
        context, reward, *_, info = env.step(np.array([visit.dose]))
        trial.report(visit, toxicity=info["cost"], efficacy=reward)
        steps.append((visit.dose, info["overdose"]))
    result, (doses, overdosed) = hd.simulate(design, scenario, rounds=90, seed=2, keep_rounds=True), np.transpose(steps)
    np.testing.assert_allclose(doses, result.record.dose[0])
    assert 0 < overdosed.mean() == pytest.approx(result.overdose_rate.mean)
