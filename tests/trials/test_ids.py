"""No slip in an id makes a stranger of a patient who was overdosed."""

import attrs
import numpy as np
import pytest

import hpcdose as hd

ONCE = hd.Config(
    model=hd.Calibrated(dim=1, start_dose=7), threshold=1.2, delta=0.05, doses=hd.DoseRange(35), covariates=["age"]
)
DESIGN, NOBODY = attrs.evolve(ONCE, patient="id"), attrs.evolve(ONCE, patient=False)


def record(*ids, column="id"):
    count = len(ids)
    return {column: [*ids], "age": [*range(50, 50 + count)], "dose": [7] * count, "toxicity": [0.3] * count}


def every_way(known, new, design=DESIGN):
    return (
        lambda: hd.recommend(design, record(known), {"id": [new], "age": [60]}),
        lambda: hd.Trial(design, record(known)).decide({"id": new, "age": 60}),
        lambda: hd.Trial(design, record(known, new)),
    )


@pytest.mark.parametrize(
    "blank", ["", None, np.nan, "NA", '"', "〃", "-", "ditto", "Same as above", "?", "1.23457E+11"]
)
def test_a_blank_or_ditto_id_is_refused(blank):
    for call in every_way("P31", blank):
        with pytest.raises(hd.DosingError, match="fill it in, or write 'unnamed'"):
            call()


@pytest.mark.parametrize(
    ("known", "new"),
    [
        *(("P31", new) for new in ("P 31", "p31", "p-31", "P031", "P_0031", "P31.", "P3 1", "P–31")),
        ("1-12", "01/012"),
        ("1 12", "112"),
        ("002044", 2044),
        ("7.0", 7),
        ("O'Neil", "ONeil"),
        (7, "#07"),
    ],
)
@pytest.mark.parametrize("design", [ONCE, DESIGN])
def test_an_id_that_is_nearly_a_known_one_is_refused(known, new, design):
    for call in every_way(known, new, design):
        with pytest.raises(hd.DosingError, match="may or may not be one person"):
            call()


@pytest.mark.parametrize(
    ("known", "new"),
    [("11", "1-1"), ("1-12", "11-2"), ("P10", "P1"), ("P101", "P11"), ("1.01", "1.1"), ("P0", "P"), ("राम", "रमा")],
)
def test_different_people_are_not_refused(known, new):
    for call in every_way(known, new):
        call()


def test_named_and_unnamed_visits_resume_but_a_blank_added_to_them_does_not(tmp_path):
    trial, file = hd.Trial(DESIGN), tmp_path / "record.csv"
    for context in ({"id": "P1", "age": 50}, [60], {"id": "Unnamed", "age": 70}, {"id": "Unnamed", "age": 70}):
        trial.report(trial.decide(context), toxicity=0.3)
    trial.record.save(file)
    resumed = hd.Trial(DESIGN, file)
    assert (resumed.state, resumed.record.column("id").tolist()) == (trial.state, ["P1", *["unnamed"] * 3])
    file.write_bytes(file.read_bytes() + b",5,50,7,,3,,,\r\n")
    with pytest.raises(hd.TableError, match=r"row 6.*fill it in"):
        hd.Trial(DESIGN, file)


def test_history_may_name_nobody_but_not_only_some():
    sources = {"source": ["history", "history", ""]}
    assert hd.Trial(DESIGN, record("", "", "P1") | sources).state.counts.patients == 3
    with pytest.raises(hd.TableError, match=r"row 1.*fill it in"):
        hd.Trial(DESIGN, record("H1", "", "P1") | sources)


def test_a_refused_visit_leaves_no_id_behind():
    trial = hd.Trial(DESIGN)
    with pytest.raises(hd.ContextError, match="NaN"):
        trial.decide(np.array([np.nan]), "P-1")
    trial.decide([60], "P1")
    with pytest.raises(hd.ContextError, match="may or may not be one person"):
        trial.decide([60], "P-1")
    assert trial.record.column("id").tolist() == ["P1"]


def test_padding_and_a_float_column_do_not_change_an_id():
    for known, new in (("P1", " P1 "), (7.0, "7"), ("7", 7)):
        advice = hd.recommend(DESIGN, record(known, 3.0), {"id": [new, "other"], "age": [50, 60]})
        assert advice.returning.tolist() == [True, False]
    with pytest.raises(hd.TableError, match="lost digits"):
        hd.Trial(DESIGN, record(2.0**53 + 2))


def test_a_repeat_under_id_is_refused_until_the_design_says_who_returns():
    for call in every_way("A", "A", ONCE):
        with pytest.raises(hd.TableError, match=r'more than once.*patient = "id".*patient = false'):
            call()
    for design in (DESIGN, NOBODY):
        for call in every_way("A", "A", design):
            call()


@pytest.mark.parametrize("column", ["study_id", "Chart", "diagnosis"])
def test_any_unused_column_may_say_who_is_who(column):
    table, new = record("A", "B", column=column) | {"toxicity": [2.4, 0.3]}, {column: ["A"], "age": [50]}
    for call in (lambda: hd.recommend(ONCE, table, new), lambda: hd.Trial(ONCE).decide({column: "A", "age": 50})):
        with pytest.raises(hd.TableError, match=f"(?i){column}.*patient = false"):
            call()
    assert hd.recommend(attrs.evolve(ONCE, patient=column), table, new).last_toxicity[0] == 2.4
    assert hd.recommend(NOBODY, table, new).unused_columns == (column,)
    hd.recommend(ONCE, table | {column: ["", None]}, new)


def test_where_nobody_returns_the_record_still_keeps_the_ids():
    trial = hd.Trial(NOBODY, record("A"))
    trial.decide({"ID": "A", "age": 60})
    trial.decide([60], "B")
    with pytest.raises(hd.ContextError, match="remove patient = false"):
        trial.decide([60], "B")
    for each in (trial.record, hd.Trial(NOBODY, trial.record).record):
        assert (each["id"].tolist(), each["patient"].tolist()) == (["A", "A", ""], ["", "", "B"])


def test_a_row_pasted_twice_is_refused_unless_the_rows_are_the_order():
    twice = record("A", "A") | {"age": [50, 50]}
    with pytest.raises(hd.TableError, match="row 1 is a copy of row 0"):
        hd.Trial(DESIGN, twice)
    assert hd.Trial(attrs.evolve(DESIGN, order="rows"), twice).state.counts.patients == 2


def test_a_state_does_not_dose_a_named_patient_as_a_stranger():
    state = hd.init(DESIGN)
    for call, row in ((hd.decide, {"ID": "P1", "age": 60}), (hd.decide_many, {"id": ["P1"], "age": [60]})):
        with pytest.raises(hd.ContextError, match="use Trial"):
            call(state, row)
    assert hd.decide(state, {"age": 60}) == hd.decide(state, {"id": "unnamed", "age": 60})


def test_a_known_patient_whose_category_changes_is_warned_of():
    design = attrs.evolve(DESIGN, covariates=[hd.Categorical("gene", ["GG", "AA"])], order="rows")
    table = record("A", "B", "B") | {"gene": ["GG", "GG", "AA"]}
    advice = hd.recommend(design, table, {"id": ["A", "B", "C"], "gene": ["AA"] * 3})
    assert [warning.partition(" is not")[0] for warning in advice.warnings] == [
        "the table, row 2: 'gene'",
        "the table, row 0: 'gene'",
    ]
    assert advice.cautions == ("check id", "check id", "")
