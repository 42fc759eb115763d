"""No slip in an id makes a stranger of a patient who was overdosed."""

import attrs
import numpy as np
import pytest

import hpcdose as hd

ONCE = hd.Config(
    model=hd.Calibrated(dim=1, start_dose=7), threshold=1.2, delta=0.05, doses=hd.DoseRange(35), covariates=["age"]
)
DESIGN = attrs.evolve(ONCE, patient="id")


def record(*ids, column="id"):
    count = len(ids)
    return {column: [*ids], "age": [*range(50, 50 + count)], "dose": [7] * count, "toxicity": [0.3] * count}


def every_way(known, new, design=DESIGN):
    return (
        lambda: hd.recommend(design, record(known), {"id": [new], "age": [60]}),
        lambda: hd.Trial(design, record(known)).decide({"id": new, "age": 60}),
        lambda: hd.Trial(design, record(known, new)),
    )


@pytest.mark.parametrize("blank", ["", None, np.nan, "NA", '"', "〃", "-", "ditto", "Same as above", "?"])
def test_a_blank_or_ditto_id_is_refused(blank):
    for call in every_way("P31", blank):
        with pytest.raises(hd.DosingError, match="fill it in, or write 'unnamed'"):
            call()


@pytest.mark.parametrize(
    ("known", "new"),
    [
        *(("P31", new) for new in ("P 31", "p-31", "P031", "P_0031", "P31.", "P3 1", "P–31")),
        *(("1-12", new) for new in ("01/012", "1 12", "112")),
        ("001012", "001-012"),
        ("O'Neil", "ONeil"),
        (7, "#07"),
    ],
)
@pytest.mark.parametrize("design", [ONCE, DESIGN])
def test_an_id_that_is_nearly_a_known_one_is_refused(known, new, design):
    for call in every_way(known, new, design):
        with pytest.raises(hd.DosingError, match="only in punctuation"):
            call()


@pytest.mark.parametrize(
    ("known", "new"), [("1-12", "11-2"), ("P10", "P1"), ("P101", "P11"), ("1.01", "1.1"), ("P0", "P"), ("राम", "रमा")]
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
    with pytest.raises(hd.ContextError, match="only in punctuation"):
        trial.decide([60], "P-1")
    assert trial.record.column("id").tolist() == ["P1"]


@pytest.mark.parametrize(
    "column", ["Patient No.", "Subject number", "MRN", "USUBJID", "Pt ID", "patient #", "record_id"]
)
def test_a_repeat_under_any_usual_heading_is_refused(column):
    with pytest.raises(hd.TableError, match=r"more than once.*only numbers the rows"):
        hd.recommend(ONCE, record("A", "B", column=column), {column: ["A"], "age": [60]})
    with pytest.raises(hd.TableError, match="more than once"):
        hd.Trial(ONCE, record("A", "B", column=column) | {"id": [1, 2]}).decide({"id": 3, column: "A", "age": 60})


@pytest.mark.parametrize("column", ["STUDYID", "Site No", "PT", "Patient age"])
def test_other_columns_may_repeat(column):
    hd.recommend(ONCE, record("A", "A", column=column), {column: ["A"], "age": [60]})


def test_sites_may_share_numbers_beside_a_unique_id():
    sites = record(1, 2, 1, column="patient_no") | {"usubjid": ["a-1", "a-2", "b-1"]}
    hd.recommend(ONCE, sites, {"patient_no": [2], "usubjid": ["b-2"], "age": [60]})
    trial = hd.Trial(ONCE)
    for site in "ab":
        trial.decide({"patient_no": 1, "usubjid": f"{site}-1", "age": 60})
    with pytest.raises(hd.TableError, match='patient = "usubjid"'):
        hd.recommend(ONCE, sites, {"patient_no": [1], "usubjid": ["b-1"], "age": [60]})
    for doubt in ({"usubjid": ["a-1", "a-2", ""]}, {"MRN": [5, 6, 5]}):
        with pytest.raises(hd.TableError, match="more than once"):
            hd.Trial(ONCE, sites | doubt)
