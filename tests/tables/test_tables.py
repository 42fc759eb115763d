"""Files as people save them, and tables as programs hold them."""

import collections
import csv
import gzip
import sys

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from helpers import config, linear

import hpcdose as hd
from hpcdose.files import replacing
from hpcdose.tables import delimited, reading, writing
from hpcdose.tables.table import as_table

COVARIATES = [hd.Numeric("Weight", centre=70, scale=10), hd.Categorical("gene", ["GG", "AG", "AA"]), hd.Intercept()]
DESIGN = config(linear(4), covariates=COVARIATES)
CLEAN = "weight,gene,dose,efficacy,toxicity\n80.5,AG,0.5,0.2,0.125\n61,GG,1,-0.1,0.3\n72.25,AA,0.25,0.1,0.05\n"
ROWS = list(csv.reader(CLEAN.splitlines()))
CONTEXTS = [[1.05, 1, 0, 1], [-0.9, 0, 0, 1], [0.225, 0, 1, 1]]


def learn(table):
    return hd.update_many(hd.init(DESIGN), table, dose="dose", efficacy="efficacy", toxicity="toxicity")


def expected():
    columns = {"weight": [80.5, 61, 72.25], "gene": ["AG", "GG", "AA"]}
    outcomes = {"dose": [0.5, 1, 0.25], "efficacy": [0.2, -0.1, 0.1], "toxicity": [0.125, 0.3, 0.05]}
    return hd.update_many(hd.init(DESIGN), columns, **outcomes)


def doses_by_position():
    outcomes = np.array(ROWS[1:])[:, 2:].astype(float).T
    state = hd.update_many(hd.init(config(linear(4))), CONTEXTS, **dict(zip(ROWS[0][2:], outcomes, strict=True)))
    return hd.decide_many(state, CONTEXTS)


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return tmp_path / "table.csv"

    return save


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "semicolons and points": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "quoted decimal commas": "\n".join(",".join(f'"{cell.replace(".", ",")}"' for cell in row) for row in ROWS),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "letter case": CLEAN.swapcase(),
    "stray spaces": CLEAN.replace(",", " ,\u00a0 ").replace("\n", " \n"),
    "empty rows": "\n,,,,\n" + CLEAN.replace("\n", "\n\n , ,,,\n"),
    "empty columns": "".join(f",{line.replace(',', ',,', 1)},,\n" for line in CLEAN.splitlines()),
    "a title": "Trial 7; site 2; arm B; final; v2; signed\nweight, in kg\n\n" + CLEAN,
    "another order": "\n".join(",".join(row[::-1]) for row in ROWS),
    "other columns": "\n".join(",".join([*row, '"a, b\nc"']) for row in ROWS),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it(saved, name):
    assert learn(saved(SAVED[name])) == expected()


@pytest.mark.parametrize("cell", ["1,234.5", "1.234,5", "1\u00a0234,5", "1'234.5", "+1234.5", "1.2345e3"])
def test_thousands_marks_that_leave_no_doubt(saved, cell):
    assert list(hd.read_table(saved(f"a;b\n{cell};1")).numbers("a")) == [1234.5]


def test_a_workbook_with_a_title_and_a_notes_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("patients")
    for row in [["Trial 7"], [], ROWS[0], *([float(c) if c[-1].isdigit() else c for c in row] for row in ROWS[1:])]:
        sheet.append([None, *row])
    book.save(tmp_path / "table.xlsx")
    assert learn(tmp_path / "table.xlsx") == expected()
    assert list(hd.read_table(tmp_path / "table.xlsx", expect=["dose"]).rows) == [4, 5, 6]
    book.copy_worksheet(sheet)
    book.save(tmp_path / "table.xlsx")
    with pytest.raises(hd.TableError, match="several sheets"):
        learn(tmp_path / "table.xlsx")
    assert learn(hd.read_table(tmp_path / "table.xlsx", sheet="patients")) == expected()


def test_frames_and_named_rows(saved):
    frame = pd.read_csv(saved(CLEAN)).iloc[:, ::-1]
    for table in (
        frame,
        frame.convert_dtypes(),
        pl.read_csv(saved(CLEAN)),
        frame.to_dict("list"),
        frame.to_dict("records"),
        frame.to_records(),
    ):
        assert learn(table) == expected()
    state, named = expected(), collections.namedtuple("named", ["gene", "weight"])
    for row in (
        frame.iloc[0],
        frame.iloc[:1],
        {"GENE": " ag", "weight": "80.5"},
        {"gene": "AG", "Weight": 80.5},
        named("AG", 80.5),
        frame.to_records()[0],
    ):
        assert hd.decide(state, row) == doses_by_position()[0]


@pytest.mark.parametrize("change", [{"Weight": np.nan}, {"Weight": None}, {"gene": "GA"}, {"weight": 60}])
def test_a_bad_named_row_is_refused(change):
    with pytest.raises(hd.TableError):
        hd.decide(expected(), {"gene": "AG", "Weight": 80.5} | change)


def test_columns_are_matched_by_name_after_a_reload(saved, tmp_path):
    hd.save(expected(), tmp_path / "state.json")
    doses = hd.decide_many(hd.load(tmp_path / "state.json"), saved(SAVED["another order"])).dose
    np.testing.assert_array_equal(doses, doses_by_position().dose)


def test_a_bare_array_is_refused_where_it_could_be_raw_or_rescaled():
    state, raw = expected(), np.array([45.0, 0, 0, 1])
    for call in (lambda: hd.decide(state, raw), lambda: hd.decide_many(state, [raw]), lambda: hd.jit.thaw(state)):
        with pytest.raises(hd.ContextError, match="pass values by name"):
            call()
    designs = {"ours": DESIGN, "custom": hd.Custom(DESIGN, policy=hd)}
    ours, custom = hd.replay(
        designs, dict(zip(ROWS[0], np.array(ROWS[1:]).T, strict=True)), response=hd.Response(full_dose=1)
    ).values()
    assert ours.dose.mean == custom.dose.mean


def test_an_excel_error_is_not_a_blank(tmp_path):
    book = openpyxl.Workbook()
    for row in (["dose", "toxicity"], [1, "#DIV/0!"]):
        book.active.append(row)
    book.save(tmp_path / "log.xlsx")
    with pytest.raises(hd.TableError, match=r"row 2 \('#DIV/0!'\)"):
        hd.audit(tmp_path / "log.xlsx", threshold=1, delta=0.05)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,visits\n"250,000","1,2"', "decimals or for thousands"),
        ("a;version\n250.000;1.2", "decimals or for thousands"),
        ('a\n1\n""\n3', "row 3.*missing"),
        ("a,b\n1,2\na,b,note\n3,4,x", "row 3: 3 cells"),
        ("id,a\nP1,2\nTotal:,2", "row 3: 'total' is a summary"),
        ("c,b\n1,2\na,b\n3,4", "row 2: data above"),
    ],
)
def test_no_row_is_dropped_and_no_other_column_settles_a_doubt(saved, text, message):
    with pytest.raises(hd.TableError, match=message):
        hd.read_table(saved(text), expect=["a"]).numbers("a")


def test_a_header_with_an_unnamed_index_is_still_the_header(saved):
    assert hd.read_table(saved(",a,b\n0,1.5,x\n1,2.5,y")).names == ("a", "b")


@pytest.mark.parametrize(
    "table", [[{"a": 1, "A": 0}], {"a": np.array([1], "timedelta64[D]")}, {"a": np.array([b"\xff"])}]
)
def test_a_column_that_is_not_plainly_numbers_is_refused(table):
    with pytest.raises(hd.TableError):
        hd.decide_many(hd.init(config(linear(1), covariates=["a"])), table)


def test_named_columns_are_never_taken_by_position():
    frame = pd.DataFrame(np.eye(3), columns=["a", "b", "c"])
    for call, table in ((hd.decide_many, frame), (hd.decide, frame.iloc[0])):
        with pytest.raises(hd.TableError, match="no covariates to match"):
            call(hd.init(config()), table)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("61", ""), r"column 'Weight', row 3 \(''\): the value is missing"),
        (CLEAN.replace("61", "NA"), "row 3.*missing"),
        ("title\n\n" + CLEAN.replace("61", "61 kg"), r"row 5 \('61 kg'\): not a number"),
        (CLEAN.replace("61", "6_1"), "row 3.*not a number"),
        (CLEAN.replace("61", "1e999"), "row 3.*not a finite number"),
        (CLEAN.replace("61", '"1,061"'), "row 3.*decimals or for thousands"),
        (CLEAN.replace(",", ";").replace(".", ",").replace("61", "1.061"), "row 3.*decimals or for thousands"),
        ("weight;gene;dose;efficacy;toxicity\n1.061;GG;1;1;1", "row 2.*decimals or for thousands"),
        (CLEAN.replace("AA", "AAA"), r"column 'gene', row 4 \('AAA'\): unknown category; did you mean 'AA'"),
        (CLEAN.replace("AA", ""), "column 'gene', row 4.*missing"),
        (CLEAN.replace("weight", "wieght"), "no column 'Weight'; did you mean 'wieght'"),
        (CLEAN.replace("efficacy", "DOSE"), "2 columns named 'dose'"),
        (CLEAN.replace("80.5", "80,5"), "row 2: 6 cells under 5"),
        (CLEAN.replace("61,", ""), "row 3: 4 cells under 5"),
        (CLEAN.replace("80.5", "80.5" + ",more" * 9), "row 2: 14 cells under 5.*only this table.s own columns"),
        (CLEAN.replace("GG", '"GG'), "unclosed quote"),
        ("\n \n", "is empty"),
    ],
)
def test_a_bad_cell_is_named_and_never_guessed(saved, text, message):
    with pytest.raises(hd.TableError, match=message):
        learn(saved(text))


def test_a_missing_value_in_a_frame_is_named(saved):
    frame = pd.read_csv(saved(CLEAN.replace("61", "").replace("AA", "")))
    for table in (frame, frame.convert_dtypes(), pl.read_csv(saved(CLEAN.replace("61", "").replace("AA", "")))):
        with pytest.raises(hd.TableError, match=r"(?s)'Weight', row 1.*missing.*'gene', row 2.*missing"):
            learn(table)


def test_an_unreadable_file_names_the_remedy(saved, tmp_path):
    with pytest.raises(hd.FileError, match="cannot read"):
        learn(tmp_path / "absent.csv")
    with pytest.raises(hd.TableError, match="not a workbook"):
        learn(saved(CLEAN).rename(tmp_path / "table.xlsx"))


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as stream:
        stream.truncate(reading.LARGEST_CSV + 1)
    with pytest.raises(hd.LimitError):
        hd.read_table(tmp_path / "huge.csv")


def test_written_text_is_never_a_formula(tmp_path):
    writing.write_csv(tmp_path / "out.csv", [["=1+1", " +A1", "@SUM(1)", "-2+3", "\tx", "-1.5", -2.0, "plain", ""]])
    assert (tmp_path / "out.csv").read_text("utf-8-sig") == "'=1+1,' +A1,'@SUM(1),'-2+3,'\tx,-1.5,-2.0,plain,\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("note", ["5 µg/L", "contrôlé à jeun", "Müller", "€", "“ÅÄÖ” – ±½", "é"])
def test_text_is_decoded_as_it_was_saved(saved, encoding, note):
    assert list(hd.read_table(saved(f"a,note\n1,{note}\n", encoding)).column("note")) == [note]


def test_valid_utf8_is_never_taken_for_windows_text(saved):
    text = "id,age,note\nP0,47,ok\nP1,86,✅\nP2,43,\nP3,76,\nP4,55,seen at the clinic\n"
    assert hd.read_table(saved(text)).column("note")[1] == "✅"


def test_parquet_and_gzip(saved, tmp_path):
    pd.read_csv(saved(CLEAN)).to_parquet(tmp_path / "table.parquet")
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert learn(tmp_path / "table.parquet") == learn(tmp_path / "table.csv.gz") == expected()
    for name in ("table.parquet", "table.csv.gz"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
        with pytest.raises(hd.DosingError, match=name):
            learn(tmp_path / name)


def test_accents_match_however_they_are_stored(saved):
    table = hd.read_table(saved("site,n\nOrle\u0301ans,10²\nＡ,１２\n"))
    assert list(table.categories("site", ["A", "Orléans"])) == [1, 0]
    with pytest.raises(hd.TableError, match=r"row 2 \('10²'\): not a number"):
        table.numbers("n")


PATIENTS = "id,age,weight,dose\nP1,50,70,7\nP2,55,75,7\nP3,63,60,14\n"


@pytest.mark.parametrize(
    "text",
    [
        *(PATIENTS + f"{label},168,205,28" for label in ("", "Total (n=3)", "Summe", "Razem")),
        *(PATIENTS + f"{label},56,68.3,9.33" for label in ("", "Avg", "Promedio")),
        PATIENTS + ",,,28",
        PATIENTS + "Total,1,2,3\nP4,50,70,7\n" + "".join(f"Q{n},50,70,7\n" for n in range(9)),
        "age,dose\n50,7\n55,7\n63,14\n168,28",
    ],
)
def test_a_summary_is_not_a_patient(saved, text):
    with pytest.raises(hd.TableError, match=r"row 5.*summary"):
        hd.read_table(saved(text))
    with pytest.raises(hd.TableError, match=r"row 3.*summary"):
        hd.audit(pd.read_csv(saved(text)), threshold=1, delta=0.05)


@pytest.mark.parametrize(
    "text",
    [
        "resection,age\npartial,52\nsubtotal,60\npartial,56\ntotal,74",
        PATIENTS + "P4,56,68,9",
        PATIENTS + ",56,71,7",
        "id,age,dose\nP1,50,7\nP2,50,7\nP3,50,7\n,50,7",
        "a,b\n1,0\n0,1\n0,0\n1,1",
    ],
)
def test_a_patient_is_not_a_summary(saved, text):
    assert len(hd.read_table(saved(text))) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A1,Ann,North,F,x,y,7,2.1\nid,name,site,sex,a,b,dose,toxicity\nP1,Bo,South,M,x,y,7,0.2", "row 1: data above"),
        ("A1,Ann,North,F,x,y,7,\nid,name,site,sex,a,b,dose,toxicity\nP1,Bo,South,M,x,y,7,", "row 1: data above"),
        ("id,dose,toxicity,notes\nP1,7,1,9,", "row 2: 5 cells under 4"),
        ("id,dose,toxicity,notes\nP1,7,0.2,\nP2,7,0.3,\nP3,7,1,9,", "row 4: 5 cells under 4"),
        ("dose,toxicity\nmg,mg/L\n7,0.2", "row 2.*units"),
        ("dose,toxicity\n7,#N/A", "row 2.*correct the formula"),
    ],
)
def test_a_slip_that_would_hide_an_overdose_is_refused(saved, text, message):
    with pytest.raises(hd.TableError, match=message):
        hd.read_table(saved(text), expect=["dose", "toxicity"]).numbers("toxicity", may_be_blank=True)


def test_an_export_may_end_each_row_with_a_separator(saved):
    assert learn(saved(CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1))) == expected()


def test_a_frame_gives_what_its_csv_gives(saved):
    path = saved('gene,x,note\nNA,1.234,"1,5"\nGG,2.345,"2,5"\n,3.456,a\n')
    rows = [{"gene": gene, "x": x, "note": "1,5"} for gene, x in (("NA", 1.234), ("GG", 2.345), (None, 3.456))]
    for frame in (pd.read_csv(path), pl.read_csv(path), pl.scan_csv(path), rows):
        assert list(as_table(frame).categories("gene", ["GG", "NA"])) == [1, 0, 1]
        assert list(as_table(frame).numbers("x")) == [1.234, 2.345, 3.456]
    with pytest.raises(hd.TableError, match=r"row 1.*missing"):
        as_table(pl.DataFrame({"drug": ["None", None]})).categories("drug", ["None", "statin"])


def test_a_series_is_matched_to_its_frame_by_label():
    frame = pd.DataFrame({"a": [1, 2, 3]}, index=["x", "y", "z"])
    assert list(as_table(frame).aligned(frame.a[::-1], "dose")) == [1, 2, 3]
    assert list(as_table({"a": frame.a, "b": frame.a[::-1]}).numbers("b")) == [1, 2, 3]
    with pytest.raises(hd.TableError, match="dose has an index that is not the frame's"):
        as_table(frame).aligned(pd.Series([1, 2, 3]), "dose")


@pytest.mark.parametrize(
    "middle",
    [
        *("P,1.5,2", '"P, Q",1.5,2', "P,,2", "P,NA,2", "P,1.5,2.5", f"{'P' * 99},1,2", "é王,1,2", " P , 1 , 2"),
        *(
            "",
            ",,",
            '"P\nQ",1,2',
            "P,1,5,2",
            "P,1,2,",
            "P,1",
            'P,"1"5,2',
            'P,"1,2',
            "P,1_0,2",
            "Zoë 李,1,2",
            "P\0,1,2",
            f"{'P' * 900},1,2",
            "P,inf,2",
            "P,0x10,0x10",
            "P,1.5f,2",
            "P,1d2,2",
            "P,+1,nan",
            'P,"1,234",2',
        ),
    ],
)
@pytest.mark.parametrize("arrow", [True, False])
def test_a_long_file_is_read_as_a_short_one_is(saved, monkeypatch, middle, arrow):
    def outcome():
        try:
            table = hd.read_table(saved(f"A title\r\nid,x,n\r\n{rows}{middle}\r\n{rows},,\r\n"), expect=["x", "n"])
            columns = [table.numbers(name, may_be_blank=True) for name in "xn"]
            return str([[cell.strip() for cell in table.column("id").tolist()], *map(list, columns), [*table.rows]])
        except hd.TableError as error:
            return str(error)

    rows = "".join(f'"P{n}",{n / 8},{n}\r\n' for n in range(30))
    short = outcome()
    monkeypatch.setattr(delimited, "_SAMPLE", 10)
    if not arrow:
        monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert outcome() == short
    if middle == "P,1.5,2":
        assert hd.read_table(saved(f"id,x,n\n{rows * 2}")).column("x").dtype == float


def test_a_new_file_is_private_and_a_killed_saves_draft_is_removed(tmp_path):
    (tmp_path / f".out.{'0' * 12}.tmp").touch()
    with replacing(tmp_path / "out") as first:
        with replacing(tmp_path / "out") as second:  # must leave the first's draft alone
            second.write(b"second")
        first.write(b"first")
    assert [(file.read_bytes(), file.stat().st_mode & 0o777) for file in tmp_path.iterdir()] == [(b"first", 0o600)]
