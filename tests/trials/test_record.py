"""A record says who was dosed, when, and with what result."""

import datetime

import numpy as np
import pandas as pd
import pytest
from helpers import config, linear

import hpcdose as hd
from hpcdose.trials.record import read_patients, read_record
from hpcdose.trials.roster import Roster

DESIGN = hd.Config(
    model=hd.Calibrated(dim=1, start_dose=7), threshold=1.2, delta=0.05, doses=hd.DoseRange(35), covariates=["age"]
)
RECORD = {"id": ["A", "B", "C"], "age": [50, 60, 75], "dose": [7, 7, 7], "toxicity": [0.1, 0.2, 0.4]}
DAYS = [datetime.datetime(2026, *day) for day in ((3, 20, 9), (1, 5, 15), (1, 25, 11))]


def order(**columns):
    return list(read_record(RECORD | columns, DESIGN).table.rows)


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%Y/%m/%d", "%d-%b-%y", "%d%b%Y", "%a, %B %d, %Y", "%Y%m%d"],
)
def test_rows_are_put_in_the_order_of_their_dates(form):
    record = read_record(RECORD | {"Date": [day.strftime(form) for day in DAYS]}, DESIGN)
    assert (list(record.table.rows), list(record.toxicity)) == ([1, 2, 0], [0.2, 0.4, 0.1])


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"date": [46101, 46027.5, 46047]}, [1, 2, 0]),
        ({"date": pd.to_datetime(DAYS)}, [1, 2, 0]),
        ({"date": ["1/1/2026 1:00 PM", "1/1/2026 12:30 AM", "1/1/2026 11:00 AM"]}, [1, 2, 0]),
        ({"date": ["2026-02-02", "2026-01-01", "2026-01-01"]}, [1, 2, 0]),
        ({"date": ["2026-01-01", "", "2026-01-02"]}, [0, 1, 2]),
        ({"date": ["03/01/2026", "01/01/2026", "02/01/2026"]}, [1, 2, 0]),
        ({"sequence": [10, 9, 2], "date": [DAYS[0], DAYS[1], DAYS[1]]}, [2, 1, 0]),
        ({"sequence": ["", "", 3]}, [0, 1, 2]),
        ({"sequence": [3, "", ""], "date": DAYS}, [1, 2, 0]),
        ({"sequence": ["", "", 3], "date": [*DAYS[1:], ""]}, [0, 1, 2]),
        ({"sequence": [2, 1, ""], "source": ["", "", "history"]}, [2, 1, 0]),
        ({"sequence": ["BA", "AB", "AB"]}, [0, 1, 2]),
    ],
)
def test_the_order(columns, expected):
    assert order(**columns) == expected


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"date": ["01/02/2026", "02/01/2026", "03/03/2026"]}, "whether the day or the month comes first"),
        ({"date": ["2026-01-01", "soon", "2026-01-03"]}, "row 1.*not a date"),
        ({"date": ["2026-02-01", "", "2026-01-03"]}, "row 1.*place in the dosing order is unknown"),
        ({"date": ["28022026", "01032026", "02032026"]}, "not a date"),
        ({"date": [28.2, 1.3, 2.3]}, "not a date"),
        ({"sequence": [2, 3, ""]}, "row 2.*place in the dosing order is unknown"),
        ({"sequence": [1, 2, 2]}, "row 1.*row 2.*used twice"),
        ({"id": ["007", "8", 7.0]}, 'row 0.*row 2.*patient = "id".*their own id'),
        ({"id": ["A", "B", "a"], "age": [50] * 3, "toxicity": [0.1] * 3}, "more than once"),
        ({"id": ["A", "B", "A"], "age": [50] * 3, "toxicity": [0.1] * 3}, "row 2 is a copy of row 0"),
        ({"toxicity": [0, 1, 0]}, "measured amount"),
        ({"toxicity": [False] * 3}, "measured amount"),
        ({"toxicity": [0, 1, 0], "sequence": [1, 2, 3], "reported": ["yes"] * 3}, "measured amount"),
        ({"toxicity": [0, 1, 0], "sequence": [1, 2, 3], "reported": [1, 1, 1]}, "measured amount"),
        ({"toxicity": [0, 1, 0], "sequence": [1, 2, 3], "reported": [""] * 3}, "measured amount"),
        ({"toxicity": [">2", 0.1, 0.2]}, "row 0.*would understate"),
        ({"toxicity": ["yes", "no", "no"]}, "record a measured amount"),
        ({"efficacy": ["yes", "no", "no"]}, "measured amount.*rename or remove"),
        ({"dose": [7, 42, 7]}, "row 1.*check its unit.*really given"),
        ({"toxicity": ["<2", 0.1, 0.2]}, "may be an overdose"),
        ({"toxicity": ["BLQ", "high", 0.2]}, "row 1.*not a number"),
    ],
)
def test_what_is_in_doubt_is_refused(columns, message):
    with pytest.raises(hd.TableError, match=message):
        order(**columns)


def test_the_next_number_follows_the_highest_and_the_count():
    numbers = [read_record(RECORD | {"sequence": s}, DESIGN).next_sequence for s in ([""] * 3, [1, 2, 40], ["", "", 1])]
    assert numbers == [4, 41, 4]


def test_readings_below_a_limit():
    low = RECORD | {"toxicity": ["< 0,05", "BLQ", "."]}
    np.testing.assert_array_equal(read_record(low, DESIGN).toxicity, [0.05, 0, np.nan])
    assert hd.audit(low, threshold=1.2, delta=0.05).pending == 1
    with pytest.raises(hd.TableError, match=r"row 0.*row 1.*raw value"):
        read_record(low, config(linear(1), covariates=["age"], doses=hd.DoseRange(35)))


def test_a_new_patient_who_is_in_the_record_is_not_taken_for_a_stranger():
    with pytest.raises(hd.TableError, match=r"row 1.*counting the record"):
        read_patients({"id": ["D", "b"], "age": [40, 60]}, DESIGN, read_record(RECORD, DESIGN), Roster())


def test_a_saved_table_reads_back_the_same(tmp_path):
    columns = RECORD | {"patient": ["=A", "", "=A"], "sequence": [1, 2, 3], "reported": [2, np.nan, 1]}
    record = read_record(columns | {"toxicity": [1 / 3, np.nan, 1e-7]}, DESIGN)
    record.table.save(tmp_path / "record.csv")
    for again in (read_record(t, DESIGN) for t in (tmp_path / "record.csv", pd.DataFrame(record.table.as_dict()))):
        np.testing.assert_array_equal(again[1:6], record[1:6])
        assert (list(again.patients.index), again.patients.ids) == ([0, -1, 0], ["=A"])
    assert (tmp_path / "record.csv").stat().st_mode & 0o077 == 0
