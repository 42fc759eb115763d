import csv
import json
import subprocess
import sys

import pytest
from helpers import config, linear

import hpcdose as hd
from hpcdose.cli import main

LINEAR = "--threshold 0.5 --delta 0.05 --noise 0.1 --norm-bound 1"
FILES = {
    "design.toml": 'threshold = 1\ndelta = 0.05\ndoses.maximum = 70\ncovariates = ["age"]\nmodel = {start_dose = 7}',
    "record.csv": "id,age,dose,toxicity\nA,50,7,10.5\nB,60,7,\n",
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


def test_replay_from_options_or_a_design(run):
    by_options = json.loads(run("replay table.csv --threshold 1 --delta 0.05 --start-dose 7 --max-dose 70 --json"))
    assert by_options == json.loads(run("replay table.csv --design design.toml --json"))
    printed = run("replay table.csv --design design.toml --by age:0.5 --fixed-dose 70")
    assert "age: 0.5 and over" in printed
    assert "bounds a count, not each patient's risk" in printed


def test_replay_leaves_out_a_column_of_remarks(run, tmp_path):
    (tmp_path / "noted.csv").write_text(FILES["table.csv"].replace("\n", ",note\n"))
    assert run(f"replay noted.csv {LINEAR} --json") == run(f"replay table.csv {LINEAR} --json")


def test_recommend_prints_and_writes_users_text_as_text(run, tmp_path):
    printed = run("recommend design.toml record.csv new.csv --out doses.csv")
    assert "Rows waiting for an outcome: 3." in printed
    assert r"[red]\x1b[0m" in printed
    rows = list(csv.reader((tmp_path / "doses.csv").read_text("utf-8-sig").splitlines(), delimiter=";"))
    assert rows[:2] == [
        ["id", "age", "recommended_dose", "recommendation_reason"],
        ["'=1+1", "55,5", "0,666666", "toxicity_limited"],
    ]
    answer = json.loads(run("recommend design.toml record.csv new.csv --json"))
    assert (answer["patients"][0]["dose"], answer["waiting_for"]) == (pytest.approx(2 / 3), [3])


def test_audit(run):
    assert "age: 55 to under 65" in run("audit record.csv --design design.toml --by age:65 --by age:55")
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
        (f"replay table.csv {LINEAR} --rounds 500", "has 70 patients"),
        ("recommend design.toml new.csv new.csv", "no column 'dose'"),
        ("recommend design.toml record.csv new.csv --out record.csv", "would overwrite"),
        ("replay record.csv --design design.toml", "has a 'dose' column"),
        ("replay table.csv --design design.toml --trials 5", "--shuffle"),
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


def test_it_runs_as_a_module():
    assert (
        subprocess.check_output([sys.executable, "-m", "hpcdose", "--version"], text=True)
        == f"hpcdose {hd.__version__}\n"
    )
