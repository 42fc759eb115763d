"""`Calibrated` states that 0.1.0 and 0.2.0 saved. Each `next-doses.json` holds the doses that its release then gave."""

import json

import attrs
import numpy as np
import pytest
from helpers import MODELS, ROOT, config

import hpcdose as hd
from hpcdose.policy.files import checksum

FOLDERS = [ROOT / "tests" / "data" / f"format-{version}" for version in (1, 2)]
CALIBRATED_1 = FOLDERS[0] / "calibrated.json"
SAVED = [
    pytest.param(folder / f"calibrated-{name}.json", then, id=f"{folder.name}-{name}")
    for folder in FOLDERS
    for name, then in json.loads((folder / "next-doses.json").read_text()).items()
]


@pytest.mark.parametrize(("file", "then"), SAVED)
def test_the_counts_and_the_next_doses_stay(file, then, tmp_path):
    state = hd.load(file)
    assert [state.counts.patients, state.counts.dosed, state.counts.overdoses] == then["counts"]
    for context, dose in then["met"]:
        below = [level for level in state.config.doses.levels if level < dose]  # a small fall may cross a level
        assert min([0.85 * dose, *below[-1:]]) <= hd.decide(state, context).dose <= 1.15 * dose
    for context, dose in then["unmet"]:  # of a category that the trial had not seen
        assert hd.decide(state, context).dose <= 1.15 * dose
    hd.save(state, tmp_path / "state")
    assert hd.load(tmp_path / "state") == state


@pytest.mark.parametrize("folder", FOLDERS, ids=["everyone", "one site"])
def test_a_debt_takes_as_long_to_pay(folder):
    """Eleven overdoses owe 10.45, and each patient who gets nothing pays 0.05 of it."""
    state, patient = hd.load(folder / "calibrated-withheld.json"), {"age": 60, "site": "east"}
    for _ in range(9):
        assert hd.decide(state, patient).reason is hd.Reason.WITHHELD
        state = hd.update(state, patient, dose=0, toxicity=0)
    assert hd.decide(hd.update(state, patient, dose=0, toxicity=0), patient).reason is not hd.Reason.WITHHELD


def test_the_config_of_a_migrated_state_loads_it_after_every_save(tmp_path):
    settings = config(MODELS["calibrated"])
    state = hd.load(CALIBRATED_1, config=settings)
    hd.save(state, tmp_path / "state")
    assert hd.load(tmp_path / "state", config=settings) == state
    with pytest.raises(hd.ConfigError, match="differs"):
        hd.load(tmp_path / "state", config=attrs.evolve(settings, delta=0.1))


def migrated(path, **learnt):
    document = json.loads(CALIBRATED_1.read_text())
    document["learnt"] |= learnt
    document["sha256"] = checksum({name: document[name] for name in ("config", "margin", "learnt")})
    path.write_text(json.dumps(document))
    return hd.load(path)


def test_a_migrated_state_with_one_outcome_keeps_to_the_starting_dose(tmp_path):
    state = migrated(tmp_path / "state", count=1, score_count=0, scores=[], scatter=np.zeros((4, 4)).tolist())
    assert hd.decide(state, [0.6, 0, 0.8]).dose == 0.25


def test_a_large_migrated_state_carries_on_smoothly(tmp_path):
    rng, scatter = np.random.default_rng(0), (1500 * np.diag([1, 1, 1, 0.16])).tolist()
    scores = {"score_count": 400, "scores": rng.normal(0, 0.4, 400).tolist(), "multiplier": 0.66}
    state = migrated(tmp_path / "state", count=1500, origin=[0] * 4, mean=[0] * 4, scatter=scatter, **scores)
    for context in rng.standard_normal((40, 3)):
        dose = hd.decide(state, context).dose
        assert dose == pytest.approx(0.5 / np.exp(0.66), rel=0.06)
        state = hd.update(state, context, dose=dose, toxicity=dose * rng.lognormal(0, 0.4))
