"""Tables in workbooks, read as their owners see them."""

import bisect
import contextlib
import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Self
from xml.etree.ElementTree import Element

import attrs
import numpy as np

from ..errors import DosingError, TableError, shown, suggestion
from ..extras import needs
from ..files import check_size, reading
from .cells import Column, is_number, key
from .delimited import ROWS_SEARCHED, check_extent, find_header
from .table import Table

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
LARGEST_WORKBOOK, LARGEST_UNZIPPED = 2**29, 2**30
# Stands for a formula whose result the workbook does not hold, and is refused wherever it is used.
_UNCALCULATED = "#UNCALCULATED"
_UNIT = re.compile(r"[(\[].*")
_PADDED = re.compile(r'(?=.*00)(0|[- ]|\\.|"[^"0]*")+')


@attrs.define
class _Sheet:
    """The filled cells by row and column, both counted from 1. `merged` holds (column, top row, bottom row)."""

    rows: dict[int, dict[int, object]] = attrs.field(factory=dict)
    merged: list[tuple[int, int, int]] = attrs.field(factory=list)
    hidden_rows: set[int] = attrs.field(factory=set)
    hidden_columns: set[int] = attrs.field(factory=set)

    def put(self, row: int, column: int, cell: object) -> None:
        if type(cell) is float and cell.is_integer() and abs(cell) < 1e15:
            cell = int(cell)
        if cell is not None and (not isinstance(cell, str) or cell.strip()):
            self.rows.setdefault(row, {})[column] = cell

    def head(self) -> list[list[str]]:
        rows = itertools.islice(self.rows.values(), ROWS_SEARCHED)
        return [[str(row.get(column, "")) for column in range(1, max(row) + 1)] for row in rows]


class _Padded(float):
    """A whole number that is shown padded, as an id such as 0007 or P-007 is."""

    shown: str

    def __new__(cls, number: int, form: str) -> Self:
        padded, parts = super().__new__(cls, number), re.sub(r'["\\]', "", form).split("0")
        digits = str(number).zfill(len(parts) - 1)
        spare = len(digits) - len(parts) + 2
        places = [digits[:spare], *digits[spare:], ""]
        padded.shown = "".join(part + digit for part, digit in zip(parts, places, strict=True))
        return padded

    def __str__(self) -> str:
        return self.shown

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (self.shown,)


def read_workbook(file: Path, wanted: set[str], name: str | None) -> Table:
    """The table in the named sheet, or else in the one visible sheet that has the `wanted` columns."""
    if file.suffix.lower() not in WORKBOOKS[:2]:
        raise TableError(f"the rows and columns that {file} hides cannot be told from the rest; save it as .xlsx")
    with reading(file, LARGEST_WORKBOOK), _damage_refused(file), _opened(file) as (visible, read):
        if name is None:
            name = _choose(file, {n: read(n, ROWS_SEARCHED) for n in visible if visible[n]}, wanted)
        elif name not in visible:
            raise TableError(f"{file} has no sheet {shown(name)}; {suggestion(name, filter(visible.get, visible))}")
        sheet = read(name, None)
    return _table(sheet, wanted, f"{file}, sheet {shown(name)}" if len(visible) > 1 else str(file))


@contextlib.contextmanager
def _damage_refused(file: Path) -> Iterator[None]:
    try:
        yield
    except DosingError, MemoryError, PermissionError:
        raise
    except Exception as error:  # the readers raise whatever their parsers do
        raise TableError(f"{file} is not a workbook that can be read ({error}); save it again, or as CSV") from None


def _choose(file: Path, sheets: Mapping[str, _Sheet], wanted: set[str]) -> str:
    def merit(sheet: _Sheet) -> int:
        # A unit after a name must not let an old copy of the sheet win.
        return max(len(wanted & {*map(key, row), *(key(_UNIT.sub("", c)) for c in row)}) for row in sheet.head())

    merits = {name: merit(sheet) for name, sheet in sheets.items() if sheet.rows}
    if not merits:
        raise TableError(f"{file} is empty, or its sheets are hidden; it needs a row of column names")
    names = [name for name, found in merits.items() if found == max(merits.values())]
    if not wanted:  # a sheet of notes has no numbers
        names = [name for name in names if any(map(is_number, itertools.chain(*sheets[name].head())))] or names
    if len(names) > 1:
        raise TableError(
            f"{file} has several sheets that could be the table ({', '.join(map(shown, names))}); name one, "
            "as in 'trial.xlsx#record' or read_table(path, sheet=...)"
        )
    return names[0]


def _table(sheet: _Sheet, wanted: set[str], origin: str) -> Table:
    numbers = list(sheet.rows)
    for column, top, bottom in sheet.merged:
        if column in sheet.rows.get(top, ()):
            for number in numbers[bisect.bisect(numbers, top) : bisect.bisect(numbers, bottom)]:
                sheet.rows[number][column] = sheet.rows[top][column]
    place = find_header(sheet.head(), numbers, wanted, origin)
    names = {column: str(name).strip() for column, name in sorted(sheet.rows[numbers[place]].items())}
    # A remark beside the table is no row of it.
    body = {n: sheet.rows[n] for n in numbers[place + 1 :] if not names.keys().isdisjoint(sheet.rows[n])}
    check_extent(len(body), len(names), origin)
    return Table(
        names=tuple(names.values()),
        columns=tuple(_column([row.get(column, "") for row in body.values()]) for column in names),
        rows=np.array(list(body), dtype=np.int64),
        origin=origin,
        hidden_rows=tuple(sorted(sheet.hidden_rows & body.keys())),
        hidden_names=tuple(name for column, name in names.items() if column in sheet.hidden_columns),
    )


def _column(cells: list[object]) -> Column:
    """Dates become text. A workbook gives each a time, which is left out if all are midnight."""
    midnight = (
        "" if any(isinstance(c, datetime.datetime) and c.time() != datetime.time() for c in cells) else " 00:00:00"
    )
    dates = datetime.date | datetime.time | datetime.timedelta
    return np.array([str(cell).removesuffix(midnight) if isinstance(cell, dates) else cell for cell in cells], object)


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[tuple[dict[str, bool], Callable[[str, int | None], _Sheet]]]:
    """Whether each sheet is visible, and a call that reads one: all of it, or so many rows."""
    with needs("excel"):
        import openpyxl
        from openpyxl.cell.read_only import ReadOnlyCell

        # Only the parser beneath openpyxl's sheets gives formulas with their results, and what is hidden or
        # merged, in one pass and in memory that does not grow with the distance to a stray cell.
        from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

    with zipfile.ZipFile(file) as archive:
        check_size(file, sum(part.file_size for part in archive.infolist()), LARGEST_UNZIPPED)
        # A program that cannot calculate stores 0 for each formula, and asks the spreadsheet to calculate on opening.
        settings = b"".join(archive.read(part) for part in archive.namelist() if part.endswith("/workbook.xml"))
        unopened = bool(re.search(rb'fullCalcOnLoad="(1|true)"', settings))

    class Parser(WorkSheetParser):
        def parse_cell(self, element: Element) -> dict[str, object]:
            cell: dict[str, object] = super().parse_cell(element)
            absent = cell["value"] is None and element.get("t") != "str"
            if (absent or (unopened and cell["value"] == 0)) and element.find(FORMULA_TAG) is not None:
                cell["value"] = _UNCALCULATED
            return cell

    def read(name: str, count: int | None) -> _Sheet:
        source, sheet, forms = book[name], _Sheet(), {}
        with source._get_source() as xml:  # type: ignore[attr-defined]
            parser = Parser(xml, source._shared_strings, True, book.epoch, book._date_formats)  # type: ignore[attr-defined]
            for number, cells in parser.parse():
                for cell in cells:
                    value, style = cell["value"], cell["style_id"]
                    if style and type(value) is int and value >= 0:
                        if style not in forms:
                            forms[style] = _PADDED.fullmatch(ReadOnlyCell(source, **cell).number_format)
                        value = _Padded(value, form[0]) if (form := forms[style]) else value
                    sheet.put(number, cell["column"], value)
                if len(sheet.rows) == count:
                    break
        sheet.merged = [(r.min_col, r.min_row, r.max_row) for r in getattr(parser.merged_cells, "mergeCell", ())]
        sheet.hidden_rows = {int(row) for row, form in parser.row_dimensions.items() if _is_hidden(form, "ht")}
        spans = [form for form in parser.column_dimensions.values() if _is_hidden(form, "width")]
        sheet.hidden_columns = {n for form in spans for n in range(int(form["min"]), min(int(form["max"]), 2**14) + 1)}
        return sheet

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # of features that it would drop on saving
        with contextlib.closing(openpyxl.load_workbook(file, read_only=True, keep_links=False)) as book:
            yield {sheet.title: sheet.sheet_state == "visible" for sheet in book.worksheets}, read


def _is_hidden(form: Mapping[str, str], size: str) -> bool:
    return key(form.get("hidden")) in ("1", "true") or float(form.get(size, 1)) == 0
