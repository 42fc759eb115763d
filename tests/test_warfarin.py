"""Real patients: the International Warfarin Pharmacogenetics Consortium's, from PharmGKB. Skipped without the files."""

import json
import subprocess
import sys

import numpy as np
import pytest

import hpcdose as hd

TERMS = {"threshold": 1.2, "delta": 0.05, "doses": hd.DoseRange(70)}
CALIBRATED = hd.Config(model=hd.Calibrated(dim=18, start_dose=7), **TERMS)


@pytest.fixture(scope="module")
def shuffled(data):
    table = np.loadtxt(data / "warfarin.csv", delimiter=",", skiprows=1)
    contexts, toxicity = table[:, :-2], table[:, -1]
    hindsight = contexts @ np.linalg.lstsq(contexts, np.log(toxicity))[0]
    return hd.Replay(
        contexts=contexts,
        toxicity=toxicity,
        shuffle=True,
        groups={"sensitive": hindsight > np.quantile(hindsight, 0.8)},
    )


def test_the_linear_policy_is_safe_but_timid(data):
    options = "--threshold 1.2 --delta 0.05 --max-dose 70 --noise 4 --norm-bound 6"
    options += " --efficacy-noise 5.4 --efficacy-norm-bound 10"
    command = [sys.executable, "-m", "hpcdose", "replay", data / "warfarin.csv", *options.split(), "--json"]
    result = json.loads(subprocess.check_output(command))["linear"]
    assert result["settings"]["rounds"] == 3938
    assert result["dose"]["mean"] == pytest.approx(5.2, abs=0.1)
    assert result["overdose_rate"]["mean"] < 0.001


def test_the_calibrated_policy_gives_useful_doses(shuffled):
    result = hd.simulate(CALIBRATED, shuffled, trials=20)
    assert result.dose.mean >= 17.3
    assert result.overdose_rate.mean <= 0.05
    assert result.subgroups["sensitive"].mean <= 0.075


@pytest.mark.parametrize("rounds", [40, 100])
def test_small_trials_beat_the_best_fixed_dose(shuffled, rounds):
    result = hd.simulate(CALIBRATED, shuffled, rounds=rounds, trials=2000)
    assert result.overdose_rate.mean <= 0.05
    assert result.dose.mean > 70 * 1.2 / np.quantile(shuffled.toxicity, 0.95)


def test_the_raw_file_reads_and_its_gaps_are_named(data):
    assert len(hd.read_table(data / "iwpc_raw.csv")) == 5700
    design = hd.Config(model=hd.Calibrated(dim=2, start_dose=7), covariates=["age", "height (cm)"], **TERMS)
    with pytest.raises(
        hd.TableError, match=r"(?s)column 'age', row 2 .*not a number.*column 'height \(cm\)', row \d+ .*missing"
    ):
        hd.decide_many(hd.init(design), data / "iwpc_raw.csv")
