import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from helpers import MODELS, config, linear

import hpcdose as hd
from hpcdose.cli import main
from hpcdose.trials.recommend import advice_for

LINEAR = "--threshold 0.5 --delta 0.05 --noise 0.1 --norm-bound 1"
FILES = {
    "design.toml": 'threshold = 1\ndelta = 0.05\ndoses.maximum = 70\ncovariates = ["age"]\nmodel = {start_dose = 7}',
    "record.csv": "id,age,dose,toxicity\nA,50,7,10.5\nB,60,7,\n",
    "dosed.csv": "age,dose,toxicity\n50,7,0.5\n",
    "new.csv": "id;age\n=1+1;55,5\n[red]\x1b[0m;70\n",
    "table.csv": "age,efficacy,toxicity\n" + "".join(f"{age / 100},1,{age / 50}\n" for age in range(20, 90)),
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, content in FILES.items():
        (tmp_path / name).write_text(content)

    def run(command, status=0):
        monkeypatch.setattr(sys, "argv", ["hpcdose", *command.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        out, error = capsys.readouterr()
        assert stopped.value.code == status, error
        return error if status else out

    return run


def test_simulate_matches_the_library(run, tmp_path):
    command = f"simulate {LINEAR} --dim 4 --rounds 50 --trials 5 --seed 3 --baselines"
    printed = json.loads(run(f"{command} --json --plot figure.svg"))
    result = hd.simulate(config(linear(4)), hd.Sphere(dim=4, noise=hd.Gaussian(0.1)), rounds=50, trials=5, seed=3)
    assert list(printed) == ["linear", "in expectation", "oracle"]
    assert printed["linear"] == result.as_dict()
    assert f"{result.dose:.4g}" in run(command)
    assert "<svg" in (tmp_path / "figure.svg").read_text()


@pytest.mark.parametrize(
    ("options", "model"),
    [
        (f"{LINEAR} --confidence paper --context-bound 1 --thompson --levels 1,5,10", "linear"),
        (f"{LINEAR} --model smooth --length-scale 0.5 --scenario bump", "smooth"),
        ("--threshold 1 --delta 0.05 --start-dose 0.1 --scenario superlinear --cohort 3 --delay 2", "calibrated"),
        ("design.toml", "calibrated"),
    ],
)
def test_simulate_reaches_every_model_that_needs_no_code(run, options, model):
    assert json.loads(run(f"simulate {options} --rounds 30 --trials 2 --json"))[model]["dose"]["mean"] > 0


def test_the_first_command_shows_more_drug_than_a_fixed_dose_at_less_risk_to_the_worst_group(run):
    command = "simulate --threshold 1 --delta 0.05 --start-dose 0.1 --baselines --trials 10"
    ours, fixed, _ = json.loads(run(f"{command} --json")).values()
    assert ours["dose"]["mean"] > 1.2 * fixed["dose"]["mean"]
    assert 0.03 < fixed["overdose_rate"]["mean"] <= 0.05
    assert 2 * ours["subgroups"]["most sensitive fifth"]["mean"] < fixed["subgroups"]["most sensitive fifth"]["mean"]
    printed = run(command)
    assert printed.index("mean dose") < printed.index("given nothing") < printed.index("overdosed")


def test_visits_and_patients_own_curves(run, tmp_path):
    design = "--threshold 1 --delta 0.05 --start-dose 0.1"
    assert "visit 3" in run(f"simulate {design} --dim 0 --visits 3 --apart 2 --target 0.5 --rounds 30 --trials 2")
    rows = "".join(f"{n % 5},{n},{n % 5},0.5,0.4,0.3,0.9\n" for n in range(15))
    (tmp_path / "visits.csv").write_text(f"who,sequence,age,dose,level,drop_0.5,drop_1\n{rows}")
    printed = run(f"replay visits.csv {design} --patient who --dose dose --toxicity level --covariate age --apart 1")
    assert "visit 3" in printed
    assert "Covariates: age, level, who." in run(
        f"replay visits.csv {design} --toxicity drop_{{dose}} --assay-noise 0.1 --detection-limit 0.3"
    )


def test_a_phase_one_scenario_prints_where_trials_end(run):
    command = "simulate --threshold 0.5 --delta 0.3 --start-dose 10 --levels 10,20 --risks 0.1,0.6 --rounds 12"
    assert "trials that end here" in run(command)
    assert json.loads(run(f"{command} --baselines --json"))["oracle"]["final_dose"]["10"]["mean"] == 1


def test_a_study_does_not_overwrite_its_table(run, tmp_path):
    (tmp_path / "results.csv").write_text(FILES["table.csv"])
    scenario = '[scenarios.real]\nkind = "table"\npath = "results.csv"'
    (tmp_path / "study.toml").write_text(f"trials = 1\n[designs.a]\n{FILES['design.toml']}\n{scenario}")
    assert "overwrite an input" in run("simulate study.toml --out . --overwrite", 2)
    assert (tmp_path / "results.csv").read_text() == FILES["table.csv"]


@pytest.mark.parametrize("name", ["figure.pdf", "figure.png"])
def test_a_plot_replaces_only_our_own(run, tmp_path, name):
    (tmp_path / name).write_text("someone's scan")
    command = f"simulate {LINEAR} --rounds 5 --trials 1 --plot {name}"
    assert "did not make" in run(command, 2)
    assert run(f"{command} --overwrite") == run(command)


def test_replay_from_options_or_a_design(run):
    by_options = json.loads(run("replay table.csv --threshold 1 --delta 0.05 --start-dose 7 --max-dose 70 --json"))
    assert by_options == json.loads(run("replay table.csv --design design.toml --json"))
    printed = run("replay table.csv --design design.toml --by age:0.5 --fixed-dose 70")
    assert "age: 0.5 and over" in printed
    assert "at most 14 of 70 patients are overdosed" in printed


def test_replay_leaves_out_a_column_of_remarks(run, tmp_path):
    (tmp_path / "noted.csv").write_text(FILES["table.csv"].replace("\n", ",note\n"))
    assert run(f"replay noted.csv {LINEAR} --json") == run(f"replay table.csv {LINEAR} --json")


def test_recommend_prints_and_writes_users_text_as_text(run, tmp_path):
    printed = run("recommend design.toml record.csv new.csv --out doses.csv")
    assert "Rows waiting for an outcome: 3." in printed
    assert r"[red]\x1b[0m" in printed
    rows = list(csv.reader((tmp_path / "doses.csv").read_text("utf-8-sig").splitlines(), delimiter=";"))
    answer = json.loads(run("recommend design.toml record.csv new.csv --json"))
    first = answer["patients"][0]
    assert rows[0][:7] == ["id", "age", "dose", "toxicity", "sequence", "recommended_dose", "recommendation_reason"]
    assert rows[1][:5] + rows[1][6:7] == ["'=1+1", "55,5", "", "", "3", first["reason"]]
    assert 1 - 1e-5 < float(rows[1][5].replace(",", ".")) / first["dose"] <= 1
    assert (0.05 < first["dose"] <= 7 / 10.5, answer["waiting_for"]) == (True, [3])
    assert (tmp_path / "doses.csv").stat().st_mode & 0o077 == 0


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_a_filled_in_file_of_doses_is_kept_and_carries_the_record_on(run, tmp_path):
    (tmp_path / "record.csv").write_text("sequence,id,age,dose,toxicity\n1,A,50,7,0.2\n")
    (tmp_path / "new.csv").write_text("age,id\n55,B\n60,C\n")
    command = "recommend design.toml record.csv new.csv --out doses.csv"
    assert run(command) == run(command)
    rows = [row | {"dose": row["recommended_dose"], "toxicity": "0.3"} for row in rows_of(tmp_path / "doses.csv")]
    with (tmp_path / "doses.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([rows[0], *(row.values() for row in rows)])
    assert "changed since" in run(command, 2)
    run(f"{command} --overwrite")
    with (tmp_path / "record.csv").open("a", newline="") as stream:
        csv.writer(stream).writerows([*row.values()][:5] for row in rows[::-1])
    (tmp_path / "new.csv").write_text("age,id\n55,D\n")
    assert "learnt from: 3." in run(command)
    assert rows_of(tmp_path / "doses.csv")[0]["sequence"] == "4"


@pytest.mark.parametrize("model", [model for model in MODELS if not model.startswith("finite")])
def test_a_small_record_gives_the_same_doses_uncompiled(model):
    design, rng = config(MODELS[model], covariates=["a", "b", "c"]), np.random.default_rng(0)
    new = dict(zip("abc", rng.uniform(0, 0.5, (3, 20)), strict=True))
    record = new | {"dose": np.full(20, 0.1), "efficacy": np.full(20, 0.05), "toxicity": rng.uniform(0.02, 0.04, 20)}
    doses = advice_for(design, record, new, 0, compiled=False).decisions.dose
    assert doses.all()
    np.testing.assert_allclose(doses, hd.recommend(design, record, new).decisions.dose, rtol=1e-10)


def test_every_output_carries_the_warnings(run, tmp_path):
    (tmp_path / "record.csv").write_text("id,age,dose,toxicity\nA,50,7,\nB,60,7,1.5\n")
    (tmp_path / "new.csv").write_text("id,age,dose,reason\nC,55,35,requested\n")
    command = "recommend design.toml record.csv new.csv"
    printed, [row] = run(f"{command} --out doses.csv"), rows_of(tmp_path / "doses.csv")
    [warning] = json.loads(run(f"{command} --json"))["warnings"]
    assert "overdoses in rows: 3" in warning
    assert warning in printed
    assert (row["recommendation_warnings"], row["dose"], row["supplied_dose"]) == (warning, "", "35")
    assert printed.split()[:6] == ["row", "id", "supplied_dose", "supplied_reason", "dose", "reason"]


def test_a_returning_patient_is_shown_beside_their_last_visit(run, tmp_path):
    (tmp_path / "new.csv").write_text("id,age\nA,50\n")
    command = "recommend design.toml record.csv new.csv --out doses.csv"
    assert 'patient = "id"' in run(command, 2)
    (tmp_path / "design.toml").write_text(FILES["design.toml"] + '\npatient = "id"')
    assert "last toxicity" in run(command)
    [row] = rows_of(tmp_path / "doses.csv")
    assert (row["last_dose"], row["last_toxicity"]) == ("7", "10.5")
    assert float(row["recommended_dose"]) <= 7 / 10.5


def test_nothing_that_a_workbook_hides_is_echoed(run, tmp_path):
    book = openpyxl.Workbook()
    record, new = book.active, book.create_sheet("new")
    for row in (["id", "secret", "age", "dose", "toxicity"], [1, "active", 50, 7, 0.2]):
        record.append(row)
    for row in (["id", "secret", "age"], [7, "placebo", 52], [8, "withdrawn", 60]):
        new.append(row)
    new["A2"].number_format, new.row_dimensions[3].hidden = "0000", True
    record.column_dimensions["B"].hidden = new.column_dimensions["B"].hidden = True
    book.save(tmp_path / "trial.xlsx")
    command = "recommend design.toml trial.xlsx trial.xlsx#new"
    assert "secret" not in run(command, 2)
    (tmp_path / "design.toml").write_text(FILES["design.toml"] + "\npatient = false")
    for output in (run(f"{command} --out doses.csv"), run(f"{command} --json"), (tmp_path / "doses.csv").read_text()):
        assert "0007" in output
        assert "(3) were left out" in output
        assert not any(hidden in output for hidden in ("secret", "placebo", "withdrawn"))
    assert len(rows_of(tmp_path / "doses.csv")) == 1


def test_a_narrow_terminal_breaks_no_number(run, monkeypatch):
    wide = run("recommend design.toml record.csv new.csv").partition("Rows")[0].split()
    for name, value in (("TTY_COMPATIBLE", "1"), ("COLUMNS", "32"), ("TERM", "xterm")):
        monkeypatch.setenv(name, value)
    narrow = run("recommend design.toml record.csv new.csv")
    assert narrow.count("=1+1") > 1
    assert all(word in narrow for word in wide if "─" not in word)


def test_audit(run):
    assert "age: 55 to under 65" in run("audit record.csv --design design.toml --by age:65 --by age:55")
    Path("overrides.csv").write_text("dose,toxicity,source\n7,0.2,\n" + "7,2.5,override\n" * 10)
    assert "10 external doses, of which 10 overdosed" in run("audit overrides.csv --threshold 1 --delta 0.05")
    assert "too little to judge" in run("audit record.csv --design design.toml --by id")
    assert json.loads(run("audit record.csv --threshold 1 --delta 0.05 --json"))["findings"][0]["overdoses"] == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("simulate", "needs --delta, --noise, --norm-bound, --threshold"),
        (f"simulate {LINEAR} --delta 5", "strictly between 0 and 1"),
        (f"simulate {LINEAR} --rounds 0", "rounds must be"),
        (f"simulate {LINEAR} --rounds many", "--rounds"),
        (f"simulate {LINEAR} --length-scale 1", "does not use --length-scale"),
        (f"simulate {LINEAR} --levels a,b", "needs numbers"),
        (f"simulate {LINEAR} --plot figure.docx", "image format"),
        ("simulate design.toml --threshold 2", "set it in the file"),
        ("simulate absent.toml", "cannot read"),
        (f"replay new.csv {LINEAR}", "no column 'toxicity'"),
        (f"replay table.csv {LINEAR} --rounds 500", "has 70 rows"),
        ("recommend design.toml new.csv new.csv", "no column 'dose'"),
        ("recommend design.toml record.csv new.csv --out record.csv", "would overwrite"),
        ("replay dosed.csv --design design.toml", "has a 'dose' column"),
        ("replay table.csv --design design.toml --trials 5", "--shuffle"),
        ("recommend design.toml record.csv new.csv --out table.csv", "did not make"),
        (f"simulate {LINEAR} --apart 2", "add --visits"),
        (f"simulate {LINEAR} --dim 0", "dim"),
        (f"simulate {LINEAR} --target 0.2", "does not use --target"),
        ("audit record.csv", "needs --threshold and --delta"),
        ("audit . --design design.toml", "cannot read"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(run, command, message):
    error = run(command, 2)
    assert message in error
    assert "Traceback" not in error


@pytest.mark.parametrize("command", ["simulate", "replay", "recommend", "audit"])
def test_help_has_an_example(run, command):
    assert "Example:" in run(f"{command} --help")


def test_output_in_a_narrow_encoding_or_to_a_full_disk(run, tmp_path):
    (tmp_path / "new.csv").write_text("id,age\n王é,50\n", "utf-8")
    command = [sys.executable, "-m", "hpcdose", "recommend", "design.toml", "record.csv", "new.csv"]
    assert b"\\u738b\xe9" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    if (full := Path("/dev/full")).exists():
        with full.open("w") as stream:
            done = subprocess.run([*command, "--json"], stdout=stream, stderr=subprocess.PIPE, text=True)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert "cannot write the output" in done.stderr


def test_it_runs_as_a_module():
    assert (
        subprocess.check_output([sys.executable, "-m", "hpcdose", "--version"], text=True)
        == f"hpcdose {hd.__version__}\n"
    )
