"""A workbook is read as its owner sees it."""

import datetime
import zipfile

import numpy as np
import openpyxl
import pytest
import xlsxwriter

import hpcdose as hd

ROWS = [["id", "age", "dose", "toxicity", "source"], [7, 50, 7, 0.2], [8, 60, 7, 2.5], [9, 70, 14, 0.4]]
NAMES = ["age", "dose", "toxicity"]


@pytest.fixture
def book():
    book = openpyxl.Workbook()
    book.active.title = "record"
    for row in ROWS:
        book.active.append(row)
    return book


@pytest.fixture
def read(book, tmp_path):
    def read(suffix="", expect=NAMES):
        book.save(tmp_path / "trial.xlsx")
        return hd.read_table(f"{tmp_path / 'trial.xlsx'}{suffix}", expect=expect)

    return read


def test_an_old_copy_of_the_sheet_is_never_chosen(book, read):
    backup = book.copy_worksheet(book.active)
    book.active["D1"] = "toxicity (mg/L)"
    with pytest.raises(hd.TableError, match="several sheets"):
        read()
    backup.sheet_state = "hidden"
    with pytest.raises(hd.TableError, match="sheet 'record' has no column 'toxicity'; did you mean"):
        read().numbers("toxicity")


def test_a_sheet_is_named_after_the_path(book, read):
    new = book.create_sheet("new patients")
    new.append(["age"]), new.append([33])
    assert (len(read()), list(read("#new patients").numbers("age"))) == (3, [33])
    with pytest.raises(hd.TableError, match="no sheet 'recrod'; did you mean 'record'"):
        read("#recrod")


@pytest.mark.parametrize("cell", ["=1+1.5", "#N/A", "#VALUE!"])
def test_a_formula_without_a_result_is_not_pending(book, read, cell):
    book.active["D3"] = cell
    with pytest.raises(hd.TableError, match=r"row 3.*correct the formula"):
        read().numbers("toxicity", may_be_blank=True)
    assert list(read().numbers("age")) == [50, 60, 70]


def test_a_stored_zero_counts_only_once_a_spreadsheet_has_calculated_it(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "written.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["zero", "given"])
        sheet.write_formula(1, 0, "=1-1"), sheet.write_formula(1, 1, "=1+1", None, 2)
    written = hd.read_table(tmp_path / "written.xlsx")
    assert list(written.numbers("given")) == [2]
    with pytest.raises(hd.TableError, match="save it to store its results"):
        written.numbers("zero")
    with zipfile.ZipFile(tmp_path / "written.xlsx") as old, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as new:
        for part in old.namelist():
            new.writestr(part, old.read(part).replace(b' fullCalcOnLoad="1"', b""))
    assert list(hd.read_table(tmp_path / "saved.xlsx").numbers("zero")) == [0]


def test_a_merged_cell_belongs_to_each_of_its_rows(book, read):
    book.active["E2"] = "history"
    book.active.merge_cells("E2:E3")
    assert list(read()["source"]) == ["history", "history", ""]


def test_what_is_hidden_is_read_and_marked(book, read):
    book.active.row_dimensions[3].hidden = True
    book.active.column_dimensions.group("A", "B", hidden=True)
    table = read()
    assert (list(table.numbers("toxicity")), table.hidden_names) == ([0.2, 2.5, 0.4], ("id", "age"))
    assert list(table.visible().rows) == [2, 4]
    assert "(3) were read" in table.notes[0]
    assert "(3) were left out" in table.visible().notes[0]


@pytest.mark.parametrize(("form", "shown"), [("0000", "0007"), ('"P-"000', "P-007"), ("00-00", "00-07"), ("0.00", "7")])
def test_an_id_is_kept_as_it_is_shown(book, read, form, shown):
    book.active["A2"].number_format = form
    assert str(read().column("id")[0]) == shown
    assert not shown.isdigit() or read().numbers("id")[0] == 7


def test_numbers_and_dates_are_not_reread_as_text(book, read):
    book.active["D2"], book.active["B3"], book.active["E4"] = 1.234, "60,5", datetime.datetime(2026, 3, 1)
    table = read()
    np.testing.assert_array_equal([table.numbers("toxicity")[0], table.numbers("age")[1]], [1.234, 60.5])
    assert table.column("source")[2] == "2026-03-01"


def test_stray_cells_cost_nothing(book, read):
    book.active["XFD1048576"], book.active["H3"], book.active["H9"] = " ", "ask the lab", "done"
    assert list(read().rows) == [2, 3, 4]


@pytest.mark.parametrize("suffix", ["ods", "xls", "xlsb"])
def test_a_format_whose_hidden_cells_cannot_be_seen_is_refused(tmp_path, suffix):
    (tmp_path / f"log.{suffix}").touch()
    with pytest.raises(hd.TableError, match=r"save it as \.xlsx"):
        hd.read_table(tmp_path / f"log.{suffix}")
