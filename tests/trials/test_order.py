"""A sorted record gives the doses of its dosing order, or is refused."""

import attrs
import numpy as np
import pandas as pd
import pytest

import hpcdose as hd
from hpcdose.trials.record import read_record

DESIGN = hd.Config(
    model=hd.Calibrated(dim=1, start_dose=7),
    threshold=1.2,
    delta=0.05,
    doses=hd.DoseRange(35),
    covariates=["age"],
    patient="id",
)
NEW = {"id": ["new"], "age": [60]}
VISITS = {"id": ["A", "B", "A", "B"], "age": [50, 60] * 2, "dose": [7] * 4, "toxicity": [0.1, 0.2, 0.3, 0.4]}
DAYS = ["2026-01-05", "2026-01-06", "2026-02-15", "2026-02-16"]
LAST_IS_HISTORY = ["", "", "", "history"]


def braked():
    """Its last patients' overdoses fire the brake, unless they are spread among the others."""
    rng = np.random.default_rng(0)
    toxicity = np.where(np.arange(110) < 99, 0.5 * rng.lognormal(0, 0.2, 110), 1.4)
    ids, dates = rng.permutation(110), pd.date_range("2026-01-05", periods=110)
    return pd.DataFrame({"id": ids, "age": rng.integers(40, 85, 110), "date": dates, "dose": 14, "toxicity": toxicity})


def reason(record):
    return hd.recommend(DESIGN, record, NEW).decisions[0].reason


def order(**columns):
    return list(read_record(VISITS | columns, DESIGN).table.rows)


@pytest.mark.parametrize(
    "name", ["Date of dose", "Date given", "Dosed on", "date_dosed", "Date (dd/mm/yyyy)", "EXSTDTC", "AdminDateTime"]
)
@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y"])
def test_a_date_of_dosing_under_any_plain_name_keeps_the_brake_on(name, form):
    record = braked().sort_values("id")
    dates = record.pop("date").dt.strftime(form)
    assert reason(record) is not hd.Reason.BRAKE
    assert reason(record.assign(**{name: dates})) is hd.Reason.BRAKE
    assert reason(hd.Trial(DESIGN, record.assign(**{name: dates})).record) is hd.Reason.BRAKE


@pytest.mark.parametrize("index", ["date", "sequence", "id", ["id", "date"]])
def test_a_frames_named_index_is_a_column(index):
    record = (
        braked()
        .assign(sequence=range(110))
        .sort_values("id")
        .drop(columns="date" if index == "sequence" else "sequence")
    )
    assert reason(record.set_index(index)) is reason(record.set_index(index, drop=False)) is hd.Reason.BRAKE


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"timestamp": DAYS[::-1]}, "row 0.*row 2.*rename the column 'date'"),
        ({"timestamp": [1767600000, 1767500000, 1767700000, 1767800000]}, "row 0.*row 1.*run backwards"),
        ({"Start date": [DAYS[1], DAYS[0], *DAYS[2:]]}, "run backwards"),
        ({"Seq no": [2, 1, 3, 4]}, "rename the column 'sequence'"),
        ({"visit": [2, 1, 1, 2]}, "row 0.*row 2.*visits run backwards"),
        ({"Week": ["Week 4", "Week 10", "Week 10", "Week 4"]}, "row 1.*row 3.*visits run backwards"),
        ({"cycle": [1] * 4, "Study day": [8, 1, 1, 8]}, "visits run backwards"),
        ({"sequence": [""] * 4, "VISITNUM": [2, 1, 1, 2]}, "visits run backwards"),
        ({"sequence": [1, 2, 3, 4], "date": DAYS[::-1]}, "opposite order"),
        ({"sequence": [1, 2, 3, 4], "Date given": [DAYS[1], "?", DAYS[0], ""]}, "row 1.*order is unknown"),
        ({"sequence": [1, 2, 3, 4], "date": [DAYS[1], DAYS[0]] * 2}, "no patient's date changes"),
        ({"sequence": [1, 2, 3, 4], "date": DAYS[:2] * 2, "time": ["20:00"] * 2 + ["8:00"] * 2}, "opposite order"),
        ({"date": DAYS[:2] * 2, "visit": [2, 1, 1, 2]}, "row 0.*row 2.*visits run backwards"),
        ({"date": DAYS[:2] * 2, "time": [2000, 800, 800, 2000]}, "row 0.*row 2.*visits run backwards"),
        ({"date": [*DAYS[:3], ""], "source": [""] * 3 + ["external"]}, "row 3.*or mark the row 'history'"),
        ({"source": LAST_IS_HISTORY}, "row 1.*row 3.*history comes after"),
        ({"sequence": [1, 2, 3, 4], "source": LAST_IS_HISTORY}, "row 1.*row 3.*history comes after"),
        ({"order": [2, 1, 3, 4]}, "if they are the order of dosing"),
        ({"sequence": [1, 2, 3, 4], "date": DAYS[::-1], "source": ["override"] * 4}, "opposite order"),
        ({"Date given": [DAYS[1], "?", DAYS[0], DAYS[2]]}, "row 1.*not a date"),
        ({"sequence": [2, 1, "", 3], "source": ["", "", "override", ""]}, "row 2.*order is unknown"),
    ],
)
def test_a_record_that_shows_another_order_is_refused(columns, message):
    with pytest.raises(hd.TableError, match=message):
        order(**columns)


@pytest.mark.parametrize(
    "columns",
    [
        *({name: DAYS[::-1]} for name in ("Date of birth", "DOB", "Date (enrolled)", "Result date", "Next dose date")),
        {"Start date": [DAYS[1], DAYS[0]] * 2},
        {"Dose given": [40000, 30000, 20000, 20000], "Dose time": ["14:00", "08:00:00", "07:30", "07:00"]},
        {"Date given": ["05/01/2026", "12/01/2026", "unknown", "02/02/2026"]},
        {"visit": [3, 1, 4, 2], "EXSEQ": [2, 1, 3, 2]},
        {"cycle": [1, 1, 2, 2], "day": [15, 15, 1, 1]},
        {"visit": ["Day 14", "Week 1", "Week 4", "Week 4"]},
        {"sequence": [1, 2, 3, 4], "timestamp": DAYS[::-1], "visit": [2, 2, 1, 1]},
        {"id": [*"ABCD"], "source": LAST_IS_HISTORY},
        {"sequence": [1, 2, 3, 4], "date": [*DAYS[:2], "", ""], "source": ["", "", "external", ""]},
        {"sequence": [1, 2, 3, 4], "date": [f"{DAYS[0]} 09:00", f"{DAYS[0]} 08:00", DAYS[0], DAYS[1]]},
        {
            "sequence": ["", 1, 2, 3],
            "date": ["", "05/01/2026", "12/01/2026", "02/02/2026"],
            "source": LAST_IS_HISTORY[::-1],
        },
        *({"date": [first, *DAYS[1:]], "source": LAST_IS_HISTORY[::-1]} for first in ("2019", "2019-03", "unknown")),
        *({"date": [f"{day} 09:00:00 {zone}" for day in DAYS]} for zone in ("UTC", "GMT", "CET")),
        {"year": [2025, 2025, 2026, 2026], "week": [52, 52, 1, 1]},
        {"year": [2025, 2025, 2026, 2026], "month": [12, 12, 1, 1], "day": [20, 20, 3, 3]},
        {"id": ["A"] * 4, "visit": [1, 2, 1, 2], "source": ["history"] * 2 + [""] * 2},
        {"id": ["A"] * 4, "visit": [1, 99, 2, 3]},
        {"Order No": [88213, 77120, 60011, 90011]},
    ],
)
def test_other_dates_and_counts_are_no_reason_to_refuse(columns):
    assert order(**columns) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"date": [*DAYS[:3], ""], "source": LAST_IS_HISTORY}, [3, 0, 1, 2]),
        ({"date": [*DAYS[:3], "unknown"], "source": LAST_IS_HISTORY}, [3, 0, 1, 2]),
        ({"sequence": [1, 2, 3, ""], "source": LAST_IS_HISTORY}, [3, 0, 1, 2]),
        ({"sequence": [1, 2, 3, 4], "date": [*DAYS[:3], ""], "source": LAST_IS_HISTORY}, [3, 0, 1, 2]),
        ({"sequence": [1, 2, 3, 4], "date": [*DAYS[1:], DAYS[0]], "source": LAST_IS_HISTORY}, [3, 0, 1, 2]),
        ({"sequence": [1, 2, 3, 4], "date": [*DAYS[:2], DAYS[3], DAYS[2]]}, [0, 1, 3, 2]),
        ({"sequence": [1, 2, 3, 4], "date": [DAYS[1], DAYS[0], "", ""]}, [1, 0, 2, 3]),
        ({"sequence": ["", "", 3, 4], "date": ["", "", DAYS[3], DAYS[2]]}, [0, 1, 3, 2]),
        *(
            ({"id": ["A"] * 4, "date": [DAYS[1]] * 2 + [DAYS[0]] * 2, "Dose time": times * 2}, [3, 2, 1, 0])
            for times in (["20:00", "08:00"], ["1:00 PM", "9:00 AM"], ["8pm", "9 am"], ["PM", "AM"])
        ),
    ],
)
def test_rows_are_put_in_dosing_order_and_a_trials_record_keeps_it(columns, expected):
    assert order(**columns) == expected
    trial = hd.Trial(DESIGN, VISITS | columns)
    trial.report(trial.decide({"id": "A", "age": 50}), dose=35, toxicity=0.5)
    assert list(read_record(trial.record, DESIGN).table.rows) == [0, 1, 2, 3, 4]


def test_undated_history_at_the_bottom_does_not_lift_an_overdose_limit():
    record = {"id": ["A"] * 4, "age": [50] * 4, "dose": [7, 21, 21, 21], "toxicity": [2.4, 0.3, 0.4, 0.5]}
    record |= {"date": [DAYS[0], "", "", ""], "source": ["", *["history"] * 3]}
    advice = hd.recommend(DESIGN, record, {"id": ["A"], "age": [50]})
    assert advice.last_toxicity[0] == 2.4
    assert advice.decisions.dose[0] <= 3.5


def test_a_sequence_filled_in_after_a_sort_keeps_the_brake_on():
    record = braked().sort_values("id").assign(sequence=range(110))
    assert reason(record) is hd.Reason.BRAKE
    with pytest.raises(hd.TableError, match="order is unknown"):
        reason(record.assign(date=record.date.where(record.toxicity < 1.2)))


def test_a_record_without_returns_is_checked_too():
    record = braked().sort_values("id").rename(columns={"date": "timestamp"})
    with pytest.raises(hd.TableError, match="run backwards"):
        hd.recommend(attrs.evolve(DESIGN, patient=None), record, NEW)
