import csv
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import Executor, Future, ProcessPoolExecutor

import attrs
import numpy as np
import pytest
from helpers import MODELS, config, python_command

import hpcdose as hd

STUDY = """
title = "<script>alert(1)</script>"
trials = 40
rounds = 30
cohort = 3
delay = { patients = 2, extra = 3 }

[shared]
threshold = 1
delta = 0.05
covariates = ["age"]

[designs."=1+1"]
model = { kind = "calibrated", start_dose = 0.1 }

[designs."<script>"]
like = "=1+1"
dose = 0.9

[scenarios.skewed]
kind = "log_normal"
dim = 1

[scenarios."<b>real"]
kind = "table"
path = "table.csv"
shuffle = true
by = ["site"]
"""


@pytest.fixture
def file(tmp_path):
    rows = "".join(f"{age},{'<i>' if age % 2 else '@x'},{age / 20}\n" for age in range(20, 90))
    (tmp_path / "table.csv").write_text(f"age,site,toxicity\n{rows}")
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path / "study.toml"


def summary(done):
    return {name: {design: result.as_dict() for design, result in row.items()} for name, row in done.results.items()}


def patients_run(study, folder):
    calls = []
    done = hd.run_study(study, checkpoints=folder, progress=lambda done, total: calls.append(done))
    assert summary(done) == summary(hd.run_study(study))
    return len(calls)


def test_each_cell_is_a_simulation(file):
    study = hd.read_study(file)
    options = {"rounds": 30, "trials": 40, "cohort": 3, "delay": hd.Delay(2, extra=3)}
    alone = hd.simulate(study.designs["=1+1"], hd.LogNormal(dim=1), **options)
    assert summary(hd.run_study(study))["skewed"]["=1+1"] == alone.as_dict()


def test_a_process_pool_gives_the_same_result(file):
    study = hd.read_study(file)
    expected = summary(hd.run_study(study, workers=1))
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert summary(hd.run_study(study, executor=pool)) == expected


def test_an_executor_may_share_one_result_between_equal_tasks():
    class Sharing(Executor):
        def __init__(self):
            self.futures = {}

        def submit(self, function, arguments):
            task = arguments[1]
            if task not in self.futures:
                self.futures[task] = Future()
                self.futures[task].set_result(function(arguments))
            return self.futures[task]

    scenarios = dict.fromkeys("ab", hd.LogNormal(dim=3))
    study = hd.Study(designs={"fixed": hd.FixedDose(config(), dose=1)}, scenarios=scenarios, trials=32, rounds=5)
    assert summary(hd.run_study(study, executor=Sharing())) == summary(hd.run_study(study))


def test_a_study_takes_numpy_integers_and_compares_by_value(file):
    study = hd.read_study(file)
    assert study == attrs.evolve(hd.read_study(file), trials=np.int64(40), rounds=np.int32(30), cohort=np.int8(3))
    table = study.scenarios["<b>real"]
    assert len({table, attrs.evolve(table), attrs.evolve(table, toxicity=table.toxicity + 1)}) == 2


def test_visits_can_be_added_to_any_scenario(file):
    file.write_text(STUDY.replace("dim = 1", "dim = 1\nvisits = { visits = 3, variation = 0.1 }") + "visits = 2")
    results = hd.run_study(hd.read_study(file)).results
    assert [row["=1+1"].by_visit.rounds.tolist() for row in results.values()] == [[1, 2, 3], [1, 2]]


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_result(file, tmp_path):
    from distributed import Client, LocalCluster

    study = attrs.evolve(hd.read_study(file), trials=20_000)
    expected = hd.run_study(study, workers=1)
    hd.write_report(expected, tmp_path / "local")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(local_directory=str(tmp_path), **options) as cluster, Client(cluster) as client:
        victims = [cluster.workers[0].pid]

        def kill_one(done, total):
            if victims:
                assert done < total / 2
                os.kill(victims.pop(), signal.SIGKILL)

        assert summary(hd.run_study(study, executor=client.get_executor(), workers=2, progress=kill_one)) == summary(
            expected
        )
        assert not victims
        command = [
            "simulate",
            file,
            "--trials",
            "20000",
            "--scheduler",
            cluster.scheduler_address,
            "--out",
            tmp_path / "dask",
        ]
        subprocess.run([sys.executable, "-m", "hpcdose", *command], check=True, capture_output=True)
    assert (tmp_path / "dask" / "results.csv").read_bytes() == (tmp_path / "local" / "results.csv").read_bytes()


def test_a_killed_study_resumes_to_the_same_files(file, tmp_path):
    code = """
import os, signal, hpcdose as hd, hpcdose.simulation.studies
hpcdose.simulation.studies._SECONDS_BETWEEN_SAVES = 0
die = lambda done, total: done > 0.7 * total and os.kill(os.getpid(), signal.SIGKILL)
hd.run_study(hd.read_study(sys.argv[1]), checkpoints=sys.argv[2], workers=1, progress=die)
"""
    assert subprocess.run(python_command(code, file, tmp_path / "broken" / "checkpoints"), check=False).returncode < 0
    study, seen = hd.read_study(file), []
    resumed = hd.run_study(
        study, checkpoints=tmp_path / "broken" / "checkpoints", progress=lambda done, total: seen.append(done / total)
    )
    assert min(seen) > 0.5
    hd.write_report(resumed, tmp_path / "broken")
    subprocess.run(
        [sys.executable, "-m", "hpcdose", "simulate", file, "--out", tmp_path / "whole"],
        check=True,
        capture_output=True,
    )
    for name in ("results.csv", "report.html"):
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_checkpoints_serve_only_their_own_settings(file, tmp_path):
    folder, study = tmp_path / "checkpoints", hd.read_study(file)
    everything = patients_run(study, folder)
    assert patients_run(study, folder) == 0
    assert patients_run(attrs.evolve(study, seed=1), folder) == everything
    (tmp_path / "table.csv").write_text((tmp_path / "table.csv").read_text().replace("\n20,", "\n21,"))
    assert patients_run(hd.read_study(file), folder) == everything / 2
    for checkpoint in folder.iterdir():
        checkpoint.write_bytes(checkpoint.read_bytes()[:500])
    assert patients_run(study, folder) == everything


def test_results_of_users_functions_are_never_reused(tmp_path):
    study = hd.Study(designs={"f": config(MODELS["finite"])}, scenarios={"s": hd.LogNormal(dim=3)}, trials=2, rounds=5)
    assert patients_run(study, tmp_path) == patients_run(study, tmp_path) > 0


def test_names_stay_text_in_the_page_and_the_csv(file, tmp_path):
    done = hd.run_study(hd.read_study(file))
    hd.write_report(done, tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert not any(tag in page for tag in ("<script", "<b>", "<i>", "http:", "https:"))
    assert "<th>&lt;script&gt;</th>" in page
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text("utf-8-sig").splitlines()))
    assert {row["design"] for row in rows} == {"'=1+1", "<script>"}
    assert float(rows[0]["value"]) == done.results["skewed"]["=1+1"].regret.mean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("trials", "trails", "did you mean 'trials'"),
        ("trials = 40", "", "needs trials"),
        ("trials = 40", "trials = 0", "trials must be"),
        ('like = "=1+1"', 'like = "=1+2"', r"did you mean '=1\+1'"),
        ("log_normal", "lognormal", "did you mean 'log_normal'"),
        ('"table"', '"tabel"', "did you mean 'table'"),
        ('["site"]', '["sight"]', "no column 'sight'"),
        ("dim = 1", "dim = 2", "got 2 values for dim=1"),
    ],
)
def test_a_bad_study_names_its_key(file, old, new, message):
    file.write_text(STUDY.replace(old, new, 1))
    with pytest.raises(hd.DosingError, match=message):
        hd.run_study(hd.read_study(file))
