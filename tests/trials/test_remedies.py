"""A record with one fault is refused, and once the remedy is applied it gives the clean record's doses."""

import attrs
import numpy as np
import pandas as pd
import pytest

import hpcdose as hd

DESIGN = hd.Config(
    model=hd.Calibrated(dim=2, start_dose=4),
    threshold=15,
    delta=0.05,
    doses=hd.DoseRange(16),
    covariates=["weight", hd.Categorical("site", ["Orléans", "Zürich"])],
    patient="id",
)
WHO, DOSES = np.arange(18) % 6, np.repeat([4, 4, 6], 6)
CLEAN = pd.DataFrame(
    {
        "id": [f"P{who}" for who in WHO],
        "date": [pd.Timestamp(2026, 1 + row // 6, 2 + row % 6) for row in range(18)],
        "weight": 60.5 + 4 * WHO,
        "site": np.array(["Orléans", "Zürich"])[WHO % 2],
        "dose": DOSES,
        "toxicity": np.where(
            np.arange(18) == 14, 21.5, (DOSES * np.random.default_rng(0).lognormal(0.3, 0.2, 18)).round(1)
        ),
    }
)
NEW = pd.DataFrame({"id": ["P2", "P3", "P9"], "weight": [68.5, 72.5, 70.5], "site": ["Orléans", "Zürich", "Zürich"]})
BACKWARDS = CLEAN[::-1].rename(columns={"date": "Seen on"})


@pytest.fixture
def doses(tmp_path):
    def doses(record, new=NEW, saving=None, **settings):
        for name, table in (("record.csv", record), ("new.csv", new)):
            table.to_csv(tmp_path / name, index=False, **saving or {})
        advice = hd.recommend(attrs.evolve(DESIGN, **settings), tmp_path / "record.csv", tmp_path / "new.csv")
        return advice.decisions.dose.tolist()

    return doses


def test_the_patient_who_was_overdosed_gets_less(doses):
    assert doses(CLEAN)[0] <= 6 * 15 / 21.5 < doses(CLEAN)[1]


@pytest.mark.parametrize(
    ("record", "message", "remedy"),
    [
        (BACKWARDS, 'order = "Seen on"', {"order": "Seen on"}),
        (BACKWARDS.assign(Date="2026-09-01"), 'order = "Seen on"', {"order": "Seen on"}),
        (CLEAN.assign(sequence=range(18, 0, -1)), 'order = "date"', {"order": "date"}),
        (CLEAN.assign(sequence=range(18), date=CLEAN.date.array[::-1]), 'order = "sequence"', {"order": "sequence"}),
        (CLEAN.drop(columns="date").assign(week=np.repeat([48, 52, 4], 6)), 'order = "rows"', {"order": "rows"}),
        (CLEAN.assign(date=CLEAN.date.dt.strftime("%d/%m/%Y")), "day_first = true", {"day_first": True}),
    ],
)
def test_a_line_in_the_design_settles_the_order(doses, record, message, remedy):
    with pytest.raises(hd.TableError, match=message):
        doses(record)
    assert doses(record, **remedy) == doses(CLEAN)


def test_a_line_in_the_design_settles_who_is_who(doses):
    record, new = (table.rename(columns={"id": "Chart"}) for table in (CLEAN, NEW))
    with pytest.raises(hd.TableError, match="patient = "):
        doses(record, new, patient=None)
    assert doses(record, new, patient="Chart") == doses(CLEAN)


def test_a_word_is_no_summary_where_nobody_returns(doses):
    record = CLEAN.drop(columns="id")
    worded = pd.concat([pd.Series(["AML", "SD", "Mean"] * 5 + ["ALL"] * 3, name="diagnosis"), record], axis=1)
    assert doses(worded, patient=False) == doses(record, patient=False)


def test_a_column_that_only_shares_our_name_is_renamed(doses):
    with pytest.raises(hd.TableError, match="rename it"):
        doses(CLEAN.assign(Source="Plasma"))
    assert doses(CLEAN.assign(specimen="Plasma")) == doses(CLEAN)


def test_a_mark_between_numbers_parts_two_patients(doses):
    ids = {"id": {"P2": "11", "P3": "1-1"}}
    assert doses(CLEAN.replace(ids), NEW.replace(ids)) == doses(CLEAN)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("toxicity", "TRUE", "yes or no among amounts"),
        ("toxicity", -99, "code for a missing reading"),
        ("date", "2026-03-UN", "One format"),
        ("id", "P002", "may or may not be one person"),
    ],
)
def test_a_slip_in_the_overdosed_row_is_refused(doses, column, cell, message):
    record = CLEAN.astype(str)
    record.loc[14, column] = str(cell)
    with pytest.raises(hd.TableError, match=f"row 16.*{message}"):
        doses(record)


@pytest.mark.parametrize(
    "saving",
    [
        {"sep": ";", "decimal": ",", "encoding": "cp1252", "date_format": "%d %b %Y"},
        {"sep": "\t", "encoding": "utf-16", "lineterminator": "\r\n", "date_format": "%B %d, %Y"},
        {"quoting": 1, "encoding": "utf-8-sig", "date_format": "%Y/%m/%d 09:30"},
    ],
)
def test_a_shuffled_record_as_people_save_it(doses, saving):
    record = BACKWARDS.sample(frac=1, random_state=0).rename(columns=str.upper).assign(note="à jeun; 5 µg")
    assert doses(record, saving=saving, order="Seen on") == doses(CLEAN)


def test_placebo_doses_from_sas_do_not_dilute_an_audit():
    log = {"dose": [5.0] * 30 + [5.397605346934028e-79] * 90, "toxicity": [20] * 9 + [3] * 111}
    found = hd.audit(log, threshold=15, delta=0.05)
    assert (found.overall.patients, found.verdict) == (30, hd.Verdict.EXCEEDED)
