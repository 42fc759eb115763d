"""A record says who was dosed, when, and with what result."""

from pathlib import Path

import attrs
import numpy as np
import pandas as pd
import pytest
from helpers import config, linear

import hpcdose as hd
from hpcdose.settings.encoding import label_of
from hpcdose.trials.record.read import read_record

DESIGN = hd.Config(
    model=hd.Calibrated(dim=1, start_dose=7), threshold=1.2, delta=0.05, doses=hd.DoseRange(35), covariates=["age"]
)
RECORD = {"id": ["A", "B", "C"], "age": [50, 60, 75], "dose": [7, 7, 7], "toxicity": [0.1, 0.2, 0.4]}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"toxicity": [0, 1, 0]}, "Scale.YES_NO"),
        ({"toxicity": [False] * 3}, "Scale.YES_NO"),
        ({"toxicity": [0, 1, 0], "sequence": [1, 2, 3], "reported": ["yes"] * 3}, "Scale.YES_NO"),
        ({"toxicity": [0, 1, 0], "sequence": [1, 2, 3], "reported": [1, 1, 1]}, "Scale.YES_NO"),
        ({"toxicity": [0, 1, 0], "sequence": [1, 2, 3], "reported": [""] * 3}, "Scale.YES_NO"),
        ({"toxicity": [">1", 0.1, 0.2]}, "row 0.*may not be an overdose"),
        ({"source": ["Whole blood"] * 3}, "rename it"),
        ({"toxicity": ["yes", "no", "no"]}, "Scale.YES_NO"),
        ({"efficacy": ["CR", "PD", "PR"]}, "rename a column"),
        ({"dose": [7, 42, 7]}, "row 1.*check its unit.*really given"),
        ({"toxicity": ["<2", 0.1, 0.2]}, "may not be an overdose"),
        ({"toxicity": ["BLQ", "high", 0.2]}, "row 1.*not a number"),
    ],
)
def test_what_is_in_doubt_is_refused(columns, message):
    with pytest.raises(hd.DosingError, match=message):
        hd.Trial(DESIGN, RECORD | columns)


def test_the_next_number_follows_the_highest_and_the_count():
    for sequence, expected in (([""] * 3, 4), ([1, 2, 40], 41), (["", "", 1], 4)):
        assert hd.recommend(DESIGN, RECORD | {"sequence": sequence}, {"age": [60]}).next_sequence == expected


def test_readings_below_a_limit():
    low = RECORD | {"toxicity": ["< 0,05", "BLQ", "."]}
    np.testing.assert_array_equal(read_record(low, DESIGN).log.toxicity, [0.05, 0, np.nan])
    assert hd.audit(low, threshold=1.2, delta=0.05).pending == 1
    proven = config(linear(1), covariates=["age"], doses=hd.DoseRange(35))
    with pytest.raises(hd.OutcomeError, match=r"row 0.*raw value"):
        hd.Trial(proven, low | {"efficacy": [0.1] * 3})
    with pytest.raises(hd.TableError, match=r"Scale\.YES_NO"):
        hd.Trial(proven, RECORD | {"efficacy": [0.1] * 3, "toxicity": [0, 1, 0]})


def test_a_saved_table_reads_back_the_same(tmp_path):
    trial = hd.Trial(DESIGN)
    for patient, toxicity in (("=A", 1 / 3), (None, 0.2), ("=A", 1e-7)):
        trial.report(trial.decide([60], patient), toxicity=toxicity)
    trial.record.save(tmp_path / "record.csv")
    for again in (read_record(t, DESIGN) for t in (tmp_path / "record.csv", pd.DataFrame(trial.record.as_dict()))):
        assert again.log.toxicity.tolist() == trial.record["toxicity"].tolist() == [1 / 3, 0.2, 1e-7]
        assert (again.patients.tolist(), again.ids.given) == ([0, -1, 0], ["=A"])
    assert (tmp_path / "record.csv").stat().st_mode & 0o077 == 0


def test_a_group_named_none_is_not_the_blanks():
    trial = hd.Trial(attrs.evolve(DESIGN, groups=["drug"]))
    for drug in ("None", "", "statin"):
        trial.decide({"age": 60, "drug": drug})
    assert hd.Trial(trial.config, trial.record).record["drug"].tolist() == ["None", "", "statin"]
    assert label_of("None") != label_of("")


@pytest.mark.parametrize("name", ["record", "named", "doses"])
def test_what_the_last_release_wrote_is_read(name):
    path = Path(__file__).parents[1] / "data" / "format-2" / f"{name}.csv"
    record = read_record(path, attrs.evolve(DESIGN, patient="id" if name == "record" else None))
    assert record.table.rows.tolist() == [*range(2, 2 + len(record.table))]
    assert record.patients.tolist() == {"record": [0, 1, 0, -1], "named": [0, 1, 0], "doses": [0, 1]}[name]
