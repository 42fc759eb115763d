"""A sorted record gives the doses of its dosing order, or is refused."""

import datetime

import attrs
import numpy as np
import openpyxl
import pandas as pd
import pytest

import hpcdose as hd
from hpcdose.trials.record.read import read_record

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


def reason(record, **settings):
    return hd.recommend(attrs.evolve(DESIGN, **settings), record, NEW).decisions[0].reason


def order(columns):
    """The columns `order` and `day_first` are the design's settings."""
    settings = {name: columns[name] for name in ("order", "day_first") if name in columns}
    table = VISITS | {name: cells for name, cells in columns.items() if name not in settings}
    return read_record(table, attrs.evolve(DESIGN, **settings)).table.rows.tolist()


@pytest.mark.parametrize("name", ["Clinic date", "EXSTDTC", "when"])
@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%Y%m%d"])
def test_unused_dates_are_refused_until_the_design_gives_the_order(name, form):
    record = braked().sort_values("id")
    record[name] = record.pop("date").dt.strftime(form)
    for each in (record, record.assign(date="2026-06-01")):
        with pytest.raises(hd.TableError, match=f'order = "{name}"'):
            reason(each)
        assert reason(each, order=name) is hd.Reason.BRAKE
    assert reason(record, order="rows") is not hd.Reason.BRAKE
    assert reason(hd.Trial(attrs.evolve(DESIGN, order=name), record).record) is hd.Reason.BRAKE


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%Y/%m/%d", "%d-%b-%y", "%d%b%Y:%H:%M:%S", "%d%m%Y"),
        *("%a, %B %d, %Y", "%Y%m%d", "%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%Y-%m-%d %H:%M CET", "%dth %B %Y"),
    ],
)
@pytest.mark.parametrize("name", ["Date", "Seen"])
def test_any_unambiguous_spelling_gives_the_order(tmp_path, form, name):
    days = [datetime.datetime(2026, *day) for day in ((3, 20, 9), (1, 5, 15), (1, 25, 11), (2, 4, 0))]
    columns = {name: [day.strftime(form) for day in days]}
    assert order(columns | {"order": name}) == [1, 2, 3, 0]
    pd.DataFrame(VISITS | columns).to_csv(tmp_path / "record.csv", index=False)
    assert read_record(tmp_path / "record.csv", attrs.evolve(DESIGN, order=name)).table.rows.tolist() == [3, 4, 5, 2]


@pytest.mark.parametrize("index", ["date", "sequence", "id", ["id", "date"]])
def test_a_frames_named_index_is_a_column(index):
    record = (
        braked()
        .assign(sequence=range(110))
        .sort_values("id")
        .drop(columns="date" if index == "sequence" else "sequence")
    )
    assert reason(record.set_index(index)) is reason(record.set_index(index, drop=False)) is hd.Reason.BRAKE


DOUBTFUL = ["05/01/2026", "12/01/2026", "02/02/2026", "03/02/2026"]
ZONED = ["2026-01-05 23:30 UTC", DAYS[1] + " 09:00 UTC", "2026-01-05 22:00 PDT", DAYS[3] + " 09:00 UTC"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"week": [52, 52, 1, 1]}, 'order = "week".*order = "rows"'),
        ({"sequence": [1, 2, 3, 4], "stamp": [46101, 46027, 46047, 46050]}, 'order = "stamp"'),
        ({"seen": [""] * 4, "order": "seen"}, "row 0.*order is unknown"),
        ({"order": "Clinic date"}, "no column 'Clinic date'"),
        ({"sequence": [1, 2, 3, 4], "date": [DAYS[1], DAYS[0], *DAYS[2:]]}, 'opposite orders.*order = "date"'),
        ({"date": DAYS[:2] * 2}, "row 0.*row 2.*tie"),
        ({"date": [DAYS[0], DAYS[1], DAYS[0] + " 09:00", DAYS[3]]}, "row 0.*row 2.*tie"),
        ({"visit": [1, 1, 1, 2], "order": "visit"}, "row 0.*row 2.*tie"),
        ({"date": DOUBTFUL}, "day_first = true"),
        ({"seen": DOUBTFUL, "order": "seen"}, "day_first = true"),
        ({"date": ["25/01/2026", *DOUBTFUL[1:]], "day_first": False}, "row 0.*correct day_first"),
        ({"date": ["25/01/2026", "01/26/2026", *DOUBTFUL[2:]]}, "One format"),
        *(({"date": [*DAYS[:3], last]}, "row 3.*One format") for last in ("2026-03", "2026", "soon", "5 March 2026")),
        *(({"date": ["05-MAY-2026"] * 3 + [last]}, "row 3.*One format") for last in ("UN-MAY-2026", "MAY 2026")),
        ({"date": [28.2, 1.3, 2.3, 3.3]}, "One format"),
        ({"date": ZONED}, "row 2.*time zone"),
        ({"date": [*DAYS[:3], ""]}, "row 3.*order is unknown"),
        ({"date": [DAYS[1], "", DAYS[0], DAYS[3]]}, "row 1.*order is unknown"),
        ({"sequence": [2, 1, "", 3]}, "row 2.*order is unknown"),
        ({"sequence": [1, 2, 2, 3]}, "row 1.*row 2.*used twice"),
        ({"sequence": [1, 2, 3, 4], "source": LAST_IS_HISTORY}, "row 3.*history comes after"),
    ],
)
def test_an_order_in_doubt_is_refused(columns, message):
    with pytest.raises(hd.TableError, match=message):
        order(columns)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({}, [0, 1, 2, 3]),
        ({"id": [*"ABCD"], "week": [52, 52, 1, 1]}, [0, 1, 2, 3]),
        ({"week": [52, 52, 1, 1], "date": DAYS[:1] * 4, "order": "rows"}, [0, 1, 2, 3]),
        ({"date": [46101, 46027.5, 46047, 46050]}, [1, 2, 3, 0]),
        ({"seen": [130226, 140126, 150126, 160326], "order": "seen", "day_first": True}, [1, 2, 0, 3]),
        ({"seconds": [300_000, 100_000, 200_000, 400_000], "order": "seconds"}, [1, 2, 0, 3]),
        ({"date": pd.to_datetime(DAYS[::-1])}, [3, 2, 1, 0]),
        ({"date": DOUBTFUL, "day_first": True}, [0, 1, 2, 3]),
        ({"date": DOUBTFUL, "day_first": False}, [2, 3, 0, 1]),
        ({"date": DOUBTFUL[::-1], "sequence": [4, 3, 2, 1]}, [3, 2, 1, 0]),
        ({"date": ["04/01/2026", "01/01/2026", "02/01/2026", "03/01/2026"]}, [1, 2, 3, 0]),
        ({"date": ["2026-01-05T22:00-07:00", ZONED[1], ZONED[0], DAYS[3]]}, [2, 0, 1, 3]),
        ({"date": DAYS[:1] * 4, "sequence": [4, 3, 2, 1]}, [3, 2, 1, 0]),
        ({"date": DAYS[::-1], "sequence": [1, 2, 3, 4], "order": "date"}, [3, 2, 1, 0]),
        ({"date": DAYS[::-1], "sequence": [1, 2, 3, 4], "order": "sequence"}, [0, 1, 2, 3]),
        ({"date": [DAYS[0], "", *DAYS[2:]]}, [0, 1, 2, 3]),
        ({"date": [*DAYS[:2], "", ""], "sequence": ["", "", 3, 4]}, [0, 1, 2, 3]),
        ({"visit": ["Week 10", "Week 2", "Week 9", "Week 10"], "order": "visit"}, [1, 2, 0, 3]),
        ({"source": LAST_IS_HISTORY}, [3, 0, 1, 2]),
        ({"date": [*DAYS[:3], ""], "source": LAST_IS_HISTORY}, [3, 0, 1, 2]),
        ({"sequence": [1, 2, 3, ""], "source": LAST_IS_HISTORY}, [3, 0, 1, 2]),
        ({"sequence": [1, 2, 3, 4], "date": [*DAYS[:3], ""], "source": LAST_IS_HISTORY}, [3, 0, 1, 2]),
    ],
)
def test_rows_are_put_in_dosing_order_and_a_trials_record_keeps_it(columns, expected):
    assert order(columns) == expected
    settings = {name: columns[name] for name in ("order", "day_first") if name in columns}
    design = attrs.evolve(DESIGN, **settings)
    trial = hd.Trial(design, VISITS | {name: cells for name, cells in columns.items() if name not in settings})
    trial.report(trial.decide({"id": "A", "age": 50}), dose=35, toxicity=0.5)
    assert read_record(trial.record, design).table.rows.tolist() == [0, 1, 2, 3, 4]


def test_a_trial_that_began_with_no_record_resumes_under_a_design_that_names_its_dates():
    trial = hd.Trial(attrs.evolve(DESIGN, order="Clinic date"))
    trial.report(trial.decide([50], "A"), toxicity=0.3)
    assert hd.Trial(trial.config, trial.record).state == trial.state


def test_dates_that_a_spreadsheet_half_converted_are_refused(tmp_path):
    book, dates = openpyxl.Workbook(), [datetime.datetime(2026, 5, 1), "13/01/2026", "20/01/2026", "25/01/2026"]
    for row in ([*VISITS, "date"], *zip(*VISITS.values(), dates, strict=True)):
        book.active.append(row)
    book.save(tmp_path / "record.xlsx")
    with pytest.raises(hd.TableError, match=r"row 2.*One format"):
        read_record(tmp_path / "record.xlsx", DESIGN)


@pytest.mark.parametrize("step", [1, -1])
def test_a_dose_beside_a_row_that_its_date_moved_carries_a_warning(step):
    record = braked()[:40].assign(id=[*"ABCD"] * 10)
    new = {"id": ["A", "D"], "age": [60, 60]}
    assert hd.recommend(DESIGN, record[::step], new).warnings == ()
    record.loc[39, "date"] -= pd.Timedelta(days=365)
    advice = hd.recommend(DESIGN, record[::step], new)
    assert (advice.moved.tolist(), advice.cautions) == ([[*range(40)][::step][39]], ("", "check date"))
    assert f"row {advice.moved[0]}: the date moves it" in advice.warnings[0]


def test_undated_history_at_the_bottom_does_not_lift_an_overdose_limit():
    record = {"id": ["A"] * 4, "age": [50] * 4, "dose": [7, 21, 21, 21], "toxicity": [2.4, 0.3, 0.4, 0.5]}
    record |= {"date": [DAYS[0], "", "", ""], "source": ["", *["history"] * 3]}
    advice = hd.recommend(DESIGN, record, {"id": ["A"], "age": [50]})
    assert advice.last_toxicity[0] == 2.4
    assert advice.decisions.dose[0] <= 3.5
