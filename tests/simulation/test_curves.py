"""Patients with their own curves, and noise in the reading."""

import csv
import types

import attrs
import numpy as np
import pytest
from helpers import config, linear, patients

import hpcdose as hd

GRID = [10, 20, 40]
CURVES = np.sort(np.random.default_rng(0).uniform(0.1, 2, (50, 3)))
DESIGN = config(threshold=1, doses=hd.DoseRange(40))


def interpolated(row, dose):
    return np.interp(dose, [0, *GRID], [0, *CURVES[row]])


def table(toxicity=CURVES, efficacy=None, **response):
    response = hd.Response(doses=GRID, **response)
    return hd.Replay(contexts=patients(50)[0], toxicity=toxicity, efficacy=efficacy, response=response)


def record_of(design, scenario, **options):
    return hd.simulate(design, scenario, keep_rounds=True, **options).record


@pytest.mark.parametrize("dose", [0, 4, 10, 33, 40])
def test_a_grid_is_interpolated(dose):
    seen = record_of(hd.FixedDose(DESIGN, dose=dose), table()).toxicity[0]
    np.testing.assert_allclose(seen, [interpolated(row, dose) for row in range(50)])


@pytest.mark.parametrize("design", [DESIGN, hd.Oracle(DESIGN), hd.Custom(DESIGN, policy=hd)], ids=type)
def test_a_function_gives_what_its_grid_gives(design):
    options = {"trials": 20, "rounds": 30, "cohort": 3, "delay": 2}
    grid, function = (
        record_of(design, attrs.evolve(table(form, assay_noise=1e-4), shuffle=True), **options)
        for form in (CURVES, interpolated)
    )
    for name in ("dose", "toxicity", "oracle_dose"):
        np.testing.assert_allclose(getattr(function, name), getattr(grid, name), rtol=1e-6)


@pytest.mark.parametrize("form", [CURVES, interpolated], ids=["grid", "function"])
@pytest.mark.parametrize("doses", [hd.DoseRange(35), hd.DoseLevels([7, 15, 35])], ids=type)
def test_the_oracle_gives_the_highest_safe_dose(form, doses):
    result = hd.simulate(hd.Oracle(config(threshold=1, doses=doses)), table(form), keep_rounds=True)
    choices = [0, *doses.levels] if doses.levels else np.linspace(0, 35, 3501)
    best = [np.max(choices, where=interpolated(row, choices) <= 1, initial=0) for row in range(50)]
    np.testing.assert_allclose(result.record.dose[0], best, atol=0.01)
    assert (result.overdose_rate.mean, result.regret.mean) == (0, 0)


def test_the_oracle_stops_at_the_peak_of_efficacy():
    efficacy = [[1, 3, 2], [1, 2, 3], [-1, -2, -3]]
    scenario = hd.Replay(contexts=np.eye(3), toxicity=np.zeros(3), efficacy=efficacy, response=hd.Response(doses=GRID))
    assert record_of(hd.Oracle(DESIGN), scenario).dose.tolist() == [[20, 40, 0]]


def test_assay_noise_keeps_its_size_at_any_dose_but_zero():
    for dose, spread in ((0, 0), (0.01, 0.2), (40, 0.2)):
        noisy, clean = (
            record_of(hd.FixedDose(DESIGN, dose=dose), table(assay_noise=noise), trials=100) for noise in (0.2, None)
        )
        assert np.std(noisy.toxicity - clean.toxicity) == pytest.approx(spread, rel=0.03)


def test_the_oracle_spends_its_risk_on_both_noises():
    scenario = hd.Sphere(dim=2, noise=hd.Gaussian(0.5), response=hd.Response(assay_noise=0.1))
    record = record_of(hd.Oracle(config(linear(2, hd.Gaussian(0.5)), threshold=0.3)), scenario, rounds=200, trials=500)
    limited = (record.dose > 0) & (record.dose < 1)
    assert np.mean(record.toxicity[limited] > 0.3) == pytest.approx(0.05, abs=0.004)


@pytest.mark.parametrize("as_function", [False, True])
def test_small_blocks_may_reuse_their_arrays_and_variables(as_function):
    def draw(rng, trials, rounds):
        values = np.empty(rounds)
        for _ in range(trials):
            values[:] = rng.uniform(1, 2, rounds)
            yield hd.Patients(
                contexts=np.zeros((rounds, 3)),
                efficacy=np.ones(rounds),
                toxicity=(lambda row, dose: values[row] * dose) if as_function else values,
                true_bound=lambda _: 2 * values,
            )

    record = record_of(hd.Oracle(config()), types.SimpleNamespace(draw=draw), rounds=5, trials=200)
    np.testing.assert_allclose(record.toxicity, 0.25)
    assert len(np.unique(record.dose)) == 1000


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: hd.simulate(config(doses=hd.DoseRange(41)), table()), "stop at a dose of 40"),
        (lambda: table(CURVES[:, :2]), "2 columns for 3 doses"),
        (lambda: hd.Response(doses=[2, 1]), "must rise"),
        (lambda: attrs.evolve(table(), response=hd.Response(doses=GRID, toxicity=hd.Power(2))), "has its own curve"),
        (lambda: attrs.evolve(table(interpolated), response=hd.Response(toxicity=hd.Power(2))), "has its own curve"),
        (lambda: hd.simulate(hd.Oracle(DESIGN), table(lambda row, dose: np.nan)), "a finite number"),
        (
            lambda: hd.replay(
                config(hd.Calibrated(dim=1, start_dose=1), covariates=["a"]), {"a": [1]}, toxicity="t{dose}"
            ),
            "no column like",
        ),
    ],
)
def test_a_bad_curve_is_a_typed_error(run, message):
    with pytest.raises(hd.DosingError, match=message):
        run()


@pytest.mark.parametrize("doses", [hd.DoseRange(40), hd.DoseLevels([7, 40])], ids=type)
@pytest.mark.parametrize("outcome", ["toxicity", "efficacy"])
def test_a_function_that_adds_its_own_noise_is_refused(outcome, doses):
    rng = np.random.default_rng(0)
    noisy = table(**{outcome: lambda row, dose: interpolated(row, dose) * rng.lognormal(0, 0.1)})
    with pytest.raises(hd.OutcomeError, match=r"repeatable.*assay_noise"):
        hd.simulate(hd.Oracle(attrs.evolve(DESIGN, doses=doses)), noisy)


def test_noise_in_one_patients_function_is_refused():
    readings = iter([1.1, 0.9])
    with pytest.raises(hd.OutcomeError, match="repeatable"):
        hd.simulate(hd.Oracle(DESIGN), table(lambda row, dose: next(readings) if row == 7 else 0.5))


NAMED = config(hd.Calibrated(dim=1, start_dose=1), threshold=1, doses=hd.DoseRange(20), covariates=["age"])


def test_a_frame_of_curves_is_matched_by_its_index():
    pd = pytest.importorskip("pandas")
    people, curves = pd.DataFrame({"age": range(50)}), pd.DataFrame(CURVES)
    design, options = hd.FixedDose(NAMED, dose=20), {"response": hd.Response(doses=GRID), "keep_rounds": True}
    seen = hd.replay(design, people, toxicity=curves.iloc[::-1], **options).record.toxicity[0]
    np.testing.assert_allclose(seen, CURVES[:, 1])
    with pytest.raises(hd.TableError, match="index that is not the frame's"):
        hd.replay(design, people, toxicity=curves.set_index(curves.index + 1), **options)


@pytest.mark.parametrize(("full_dose", "share"), [(None, 0.25), (50, 0.1)])
def test_without_an_efficacy_a_grid_and_a_function_count_the_same_benefit(full_dose, share):
    for form, doses in ((CURVES, GRID), (interpolated, ())):
        response = hd.Response(doses=doses, full_dose=full_dose)
        result = hd.replay(hd.FixedDose(NAMED, dose=5), {"age": range(50)}, toxicity=form, response=response)
        assert result.efficacy.mean == pytest.approx(share)


def test_the_command_line_replays_own_curves_under_a_design_that_states_one(tmp_path):
    from typer.testing import CliRunner

    from hpcdose.cli import _app

    (tmp_path / "t.csv").write_text("age,drop_1,drop_2\n30,0.2,0.6\n40,0.3,0.7\n")
    (tmp_path / "d.toml").write_text("""
threshold = 1
delta = 0.05
doses = 2
covariates = ["age"]
curve = { kind = "power", exponent = 2 }
model = { kind = "calibrated", start_dose = 1 }
""")
    words = ["replay", f"{tmp_path}/t.csv", "--design", f"{tmp_path}/d.toml", "--toxicity", "drop_{dose}"]
    assert CliRunner().invoke(_app(), words).exit_code == 0


def test_propofol_through_a_study_file_has_the_tables_own_overdose_rate(data, tmp_path):
    (tmp_path / "study.toml").write_text(f"""
trials = 1
[designs.calibrated]
threshold = 27
delta = 0.05
doses = 300
covariates = ["age", "height", "weight", "male"]
model = {{ kind = "calibrated", start_dose = 20, detection_limit = 0.5 }}
[designs.fixed]
like = "calibrated"
dose = 100
[scenarios.propofol]
kind = "table"
path = '{data / "propofol.csv"}'
toxicity = "pressure_drop_{{dose}}"
""")
    rows = csv.DictReader((data / "propofol.csv").read_text().splitlines())
    results = hd.run_study(hd.read_study(tmp_path / "study.toml")).results["propofol"]
    assert results["fixed"].overdose_rate.mean == np.mean([float(row["pressure_drop_100"]) > 27 for row in rows])
    assert results["calibrated"].overdose_rate.mean < 0.06
