"""Files as people save them, and tables as programs hold them."""

import collections
import csv
import gzip

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import config, linear

import hpcdose as hd
from hpcdose import files
from hpcdose.tables.delimited import csv_blocks
from hpcdose.tables.table import aligned, as_table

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
    "spaces around quotes": "\n".join(", ".join(f'"{cell}"' for cell in row) for row in ROWS),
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
        ("id,a\nP1,2\nP2,3\nTotal:,5", "row 4.*summary"),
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
        (CLEAN.replace("61", "TRUE"), "row 3.*yes or no among amounts"),
        (CLEAN.replace("61", "0x10"), "row 3.*not a number"),
        (CLEAN.replace("61", "<61"), "row 3.*not a number"),
        (CLEAN.replace("61", '"6"1'), "line 3.*stray or unclosed quote"),
        (CLEAN.replace("0.3", '"0.3'), "line 3.*stray or unclosed quote"),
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
        stream.truncate(files.LARGEST_FILE + 1)
    with pytest.raises(hd.LimitError):
        hd.read_table(tmp_path / "huge.csv")


def test_written_text_is_never_a_formula():
    written = b"".join(csv_blocks([["=1+1", " +A1", "@SUM(1)", "-2+3", "\tx", "-1.5", -2.0, "plain", ""]], ","))
    assert written.decode("utf-8-sig") == "'=1+1,' +A1,'@SUM(1),'-2+3,'\tx,-1.5,-2.0,plain,\r\n"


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
        PATIENTS + "Total,168,205,28\nP4,50,70,7\n" + "".join(f"Q{n},50,70,7\n" for n in range(9)),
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
        *(PATIENTS + f"{label},58,76,7" for label in ("ALL", "SD", "Mean", "Total")),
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
    assert list(aligned(frame.a[::-1], as_table(frame), "dose")) == [1, 2, 3]
    assert list(as_table({"a": frame.a, "b": frame.a[::-1]}).numbers("b")) == [1, 2, 3]
    with pytest.raises(hd.TableError, match="dose has an index that is not the frame's"):
        aligned(pd.Series([1, 2, 3]), as_table(frame), "dose")


@pytest.mark.parametrize("count", [3, 60_000])
def test_cells_and_row_numbers_are_kept_at_any_length(saved, count):
    rows = "".join(f"007,2.50,{n}\r\n" for n in range(count))
    table = hd.read_table(
        saved(f'A title\r\nid,kind,n\r\n{rows}\r\n  \r\n,,\r\n"a\nb",2.5,NA\r\n'), expect=["kind", "n"]
    )
    assert (table["id"][0], table["id"][-1], table.rows[-1]) == ("007", "a\nb", count + 6)
    assert table.categories("kind", ["2.5", "2.50"]).tolist() == [1] * count + [0]
    np.testing.assert_array_equal(table.numbers("n", may_be_blank=True), [*range(count), np.nan])


@pytest.fixture(params=["pandas", "polars", "arrow", "parquet"])
def held(request, tmp_path):
    def hold(frame):
        frame.to_parquet(tmp_path / "table.parquet")
        arrow = pa.Table.from_pandas(frame)
        forms = {"pandas": frame, "polars": pl.from_arrow(arrow), "arrow": arrow}
        return as_table(forms[request.param]) if request.param in forms else hd.read_table(tmp_path / "table.parquet")

    return hold


def test_a_null_is_a_blank_in_a_column_of_any_type(held):
    columns = {
        "gene": pd.Categorical(["GG", None, "AA"]),
        "id": pd.array([2**53 + 1, None, 2**53], "Int64"),
        "smoker": pd.array([True, None, False], "boolean"),
        "level": pd.array([1.2, None, 3], "Float32"),
    }
    table = held(pd.DataFrame(columns))
    assert [table[name].tolist() for name in ("gene", "id")] == [["GG", "", "AA"], [str(2**53 + 1), "", str(2**53)]]
    np.testing.assert_array_equal(table.numbers("smoker", may_be_blank=True), [1, np.nan, 0])
    np.testing.assert_array_equal(table.numbers("level", may_be_blank=True), [1.2, np.nan, 3])


def test_a_named_index_stored_in_parquet_is_a_column_and_an_unnamed_one_is_not(tmp_path):
    frame = pd.DataFrame({"dose": [1, 2, 4]}, index=pd.RangeIndex(3, 0, -1, name="sequence"))
    frame.to_parquet(tmp_path / "table.parquet")
    assert hd.read_table(tmp_path / "table.parquet")["sequence"].tolist() == [3, 2, 1]
    frame.set_axis([5, 1, 2]).to_parquet(tmp_path / "table.parquet")
    assert hd.read_table(tmp_path / "table.parquet").names == ("dose",)


def test_readings_beyond_a_limit(saved):
    cells = ["<0,05", "≤ 2", "BLQ", "<BLQ", "< LLOQ", "below LOD", ">30", ">= 1,5", ">ULOQ", "0,7", ""]
    values, sides = hd.read_table(saved("a;b\n" + "".join(f"{cell};x\n" for cell in cells))).readings("a")
    np.testing.assert_array_equal(values, [0.05, 2, *[np.nan] * 4, 30, 1.5, np.nan, 0.7, np.nan])
    assert sides.tolist() == [-1] * 6 + [1] * 3 + [0] * 2


def test_a_zero_that_pandas_read_from_sas_is_zero(saved):
    assert hd.read_table(saved("a,b\n5.397605346934028e-79,1\n5.4e-79,2\n")).numbers("a").tolist() == [0, 0]
