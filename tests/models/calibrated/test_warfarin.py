"""Real patients: the International Warfarin Pharmacogenetics Consortium's, from PharmGKB. Skipped without the files."""

import json
import subprocess
import sys

import attrs
import numpy as np
import pytest
from helpers import ROOT

import hpcdose as hd

TERMS = {"threshold": 1.2, "delta": 0.05, "doses": hd.DoseRange(70)}
CALIBRATED = hd.Config(model=hd.Calibrated(dim=18, start_dose=7), **TERMS)


@pytest.fixture(scope="module")
def shuffled(data):
    """Its groups are each side of a 0/1 covariate that has 200 patients or more."""
    names = (data / "warfarin.csv").read_text().partition("\n")[0].split(",")
    table = np.loadtxt(data / "warfarin.csv", delimiter=",", skiprows=1)
    sides = {f"{names[j]} = {side}": table[:, j] == side for j in range(4, 18) for side in (0, 1)}
    groups = {name: members for name, members in sides.items() if members.sum() >= 200}
    response = hd.Response(full_dose=70)
    return hd.Replay(contexts=table[:, :-2], toxicity=table[:, -1], shuffle=True, groups=groups, response=response)


def test_the_linear_policy_is_safe_but_timid(data):
    options = "--threshold 1.2 --delta 0.05 --max-dose 70 --noise 4 --norm-bound 6"
    options += " --efficacy-noise 5.4 --efficacy-norm-bound 10"
    command = [sys.executable, "-m", "hpcdose", "replay", data / "warfarin.csv", *options.split(), "--json"]
    result = json.loads(subprocess.check_output(command))["linear"]
    assert result["settings"]["rounds"] == 3938
    assert result["dose"]["mean"] == pytest.approx(5.2, abs=0.1)
    assert result["overdose_rate"]["mean"] < 0.001


def test_the_calibrated_policy_gives_useful_doses_and_protects_each_group(shuffled):
    result = hd.simulate(CALIBRATED, shuffled, trials=40)
    assert result.dose.mean >= 17.8
    assert result.overdose_rate.mean <= 0.05
    assert max(rate.mean for rate in result.subgroups.values()) <= 0.052


@pytest.mark.parametrize("rounds", [40, 100])
def test_small_trials_beat_the_best_fixed_dose(shuffled, rounds):
    result = hd.simulate(CALIBRATED, shuffled, rounds=rounds, trials=2000)
    assert result.overdose_rate.mean <= 0.051
    assert result.dose.mean > 70 * 1.2 / np.quantile(shuffled.toxicity, 0.95)


@pytest.mark.parametrize(("rounds", "least"), [(36, 11.9), (99, 13.9)])
def test_tablets(shuffled, rounds, least):
    design = attrs.evolve(CALIBRATED, doses=hd.DoseLevels([7, 10.5, 14, 17.5, 21, 28, 35]))
    result = hd.simulate(design, shuffled, rounds=rounds, trials=2000, cohort=3)
    assert result.dose.mean >= least
    assert result.dosed_rate.mean >= 0.98
    assert result.subgroups["vkorc1_aa = 1"].mean <= 0.05


def test_returning_patients_come_close_to_their_need(shuffled):
    result = hd.simulate(CALIBRATED, hd.Visits(shuffled, visits=6, apart=10, variation=0.15), rounds=3000, trials=60)
    assert result.by_visit.dose.mean[2] >= 27
    assert max(result.subgroups[f"visit: {kind}"].mean for kind in ("first", "return")) <= 0.05
    assert result.overdosed_at_least(3).mean <= 0.002


def test_tacrolimus_troughs_are_seldom_high_or_low(data):
    """From the R package preDose (Umpierrez et al., 2025)."""
    table = np.genfromtxt(data / "tacrolimus.csv", delimiter=",", names=True)
    contexts = np.column_stack([np.log(table["day"]), table["weight"], table["haematocrit"], table["expresser"]])
    toxicity = 40 * table["trough"] / table["dose"]
    clinic = hd.Replay(contexts=contexts, toxicity=toxicity, patient=table["id"].astype(int), shuffle=True, apart=3)
    design = hd.Config(model=hd.Calibrated(dim=4, start_dose=4), threshold=15, delta=0.05, doses=hd.DoseRange(40))
    record = hd.simulate(design, clinic, trials=200, keep_rounds=True).record
    troughs = record.toxicity[record.visit > 1]
    assert (troughs > 15).mean() <= 0.05
    assert (troughs < 5).mean() <= 0.1


@pytest.mark.parametrize(("noise", "limit", "least"), [(0, None, 22.5), (5, 1, 20.7)])
def test_propofol_with_each_patients_own_curve(data, noise, limit, least):
    model, covariates = hd.Calibrated(dim=4, start_dose=20, detection_limit=limit), ["age", "height", "weight", "male"]
    design = hd.Config(model=model, threshold=27, delta=0.05, doses=hd.DoseRange(300), covariates=covariates)
    outcomes = {"toxicity": "pressure_drop_{dose}", "response": hd.Response(assay_noise=noise), "shuffle": True}
    result = hd.replay(design, data / "propofol.csv", **outcomes, rounds=300, trials=1000, keep_rounds=True)
    assert result.dose.mean >= least
    assert result.overdose_rate.mean <= 0.05
    assert result.record.dose[:, -30:].mean(axis=1).min() >= 5


def test_the_comparison_of_designs_runs(data, tmp_path):
    script = ROOT / "scripts" / "compare_designs.py"
    command = [sys.executable, script, "--data", data, "--figures", tmp_path, "--trials", "100"]
    rows = [line.split(" | ") for line in subprocess.check_output(command, encoding="utf-8").splitlines()]
    (boin,) = (row for row in rows if row[:2] == ["| 36", "BOIN"])
    assert float(boin[2].removesuffix(" mg")) == pytest.approx(14.4, abs=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["repeat-dosing.png", "tradeoff.png"]


def test_the_raw_file_reads_and_its_gaps_are_named(data):
    assert len(hd.read_table(data / "iwpc_raw.csv")) == 5700
    design = hd.Config(model=hd.Calibrated(dim=2, start_dose=7), covariates=["age", "height (cm)"], **TERMS)
    with pytest.raises(
        hd.TableError, match=r"(?s)column 'age', row 2 .*not a number.*column 'height \(cm\)', row \d+ .*missing"
    ):
        hd.decide_many(hd.init(design), data / "iwpc_raw.csv")
