"""Tables in workbooks, read as their owners see them."""

import bisect
import contextlib
import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
lazy import openpyxl

# Only the parser beneath openpyxl's sheets gives formulas with their results, and what is hidden or merged, in one
# pass and in memory that does not grow with the distance to a stray cell.
lazy from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from ..errors import DosingError, TableError, shown, suggestion
from ..extras import needs
from ..files import check_size, reading
from .cells import is_number, key
from .columns import Column
from .delimited import ROWS_SEARCHED, check_extent, find_header
from .table import Table

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
LARGEST_WORKBOOK, LARGEST_UNZIPPED = 2**29, 2**30
_UNIT = re.compile(r"[(\[].*")
_PADDED = re.compile(r'(?=.*00)(0|[- ]|\\.|"[^"0]*")+')


class _Sheet:
    """A sheet's filled cells, by row and column, both counted from 1. It reads the first `count` rows, or all."""

    def __init__(self, book: openpyxl.Workbook, name: str, is_calculated: bool, count: int | None = None) -> None:
        def parse_cell(element: Element) -> dict[str, object]:
            cell = WorkSheetParser.parse_cell(parser, element)
            value, style = cell["value"], cell["style_id"]
            absent = (value is None and element.get("t") != "str") or (value == 0 and not is_calculated)
            if absent and element.find(FORMULA_TAG) is not None:
                cell["value"] = "#UNCALCULATED"  # which is refused wherever it is used
            elif type(value) in (int, float) and abs(value) < 1e15 and value.is_integer():
                if style not in forms:
                    forms[style] = openpyxl.cell.ReadOnlyCell(source, **cell).number_format
                cell["value"] = _as_shown(int(value), forms[style])
            return cell

        source, forms = book[name], dict[int, str]()
        with source._get_source() as xml:  # type: ignore[attr-defined]
            parser = WorkSheetParser(xml, source._shared_strings, True, book.epoch, book._date_formats)  # type: ignore[attr-defined]
            parser.parse_cell = parse_cell  # type: ignore[method-assign]
            rows = (
                (number, {c["column"]: c["value"] for c in cells if c["value"] is not None and str(c["value"]).strip()})
                for number, cells in parser.parse()
            )
            self.rows = dict(itertools.islice((row for row in rows if row[1]), count))
        numbers = list(self.rows)
        for merged in getattr(parser.merged_cells, "mergeCell", ()):
            if (value := self.rows.get(merged.min_row, {}).get(merged.min_col)) is not None:
                for number in numbers[bisect.bisect(numbers, merged.min_row) : bisect.bisect(numbers, merged.max_row)]:
                    self.rows[number][merged.min_col] = value
        self.hidden_rows = {int(row) for row, form in parser.row_dimensions.items() if _is_hidden(form, "ht")}
        spans = [form for form in parser.column_dimensions.values() if _is_hidden(form, "width")]
        self.hidden_columns = {n for form in spans for n in range(int(form["min"]), min(int(form["max"]), 2**14) + 1)}
        head = itertools.islice(self.rows.values(), ROWS_SEARCHED)
        self.head = [[str(row.get(column, "")) for column in range(1, max(row) + 1)] for row in head]


def _as_shown(number: int, form: str) -> int | str:
    """A whole number that is shown padded, as an id such as 0007 or P-007 is, becomes that text."""
    if number < 0 or not _PADDED.fullmatch(form):
        return number
    first, *parts = re.sub(r'["\\]', "", form).split("0")
    digits = str(number).zfill(len(parts))
    spare = len(digits) - len(parts)
    return first + digits[:spare] + "".join(digit + part for digit, part in zip(digits[spare:], parts, strict=True))


def _is_hidden(form: Mapping[str, str], size: str) -> bool:
    return key(form.get("hidden")) in ("1", "true") or float(form.get(size, 1)) == 0


def read_workbook(file: Path, wanted: set[str], name: str | None) -> Table:
    """The table in the named sheet, or else in the one visible sheet that has the `wanted` columns."""
    if file.suffix.lower() not in WORKBOOKS[:2]:
        raise TableError(f"the rows and columns that {file} hides cannot be told from the rest; save it as .xlsx")
    with reading(file, LARGEST_WORKBOOK), _opened(file) as (book, is_calculated):
        visible = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
        if name is None:
            name = _choose(file, {n: _Sheet(book, n, is_calculated, ROWS_SEARCHED).head for n in visible}, wanted)
        elif name not in book:
            raise TableError(f"{file} has no sheet {shown(name)}; {suggestion(name, visible)}")
        sheet = _Sheet(book, name, is_calculated)
    origin, numbers = f"{file}, sheet {shown(name)}" if len(book.worksheets) > 1 else str(file), list(sheet.rows)
    place = find_header(sheet.head, numbers, wanted, origin)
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


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[tuple[openpyxl.Workbook, bool]]:
    """The workbook, and whether its formulas were calculated. A program that cannot do so stores 0 for each."""
    with needs("excel"):
        load = openpyxl.load_workbook
    try:
        with zipfile.ZipFile(file) as archive, warnings.catch_warnings():
            check_size(file, sum(part.file_size for part in archive.infolist()), LARGEST_UNZIPPED)
            settings = b"".join(archive.read(part) for part in archive.namelist() if part.endswith("/workbook.xml"))
            warnings.filterwarnings("ignore", module="openpyxl")  # of features that it would drop on saving
            with contextlib.closing(load(file, read_only=True, keep_links=False)) as book:
                yield book, not re.search(rb'fullCalcOnLoad="(1|true)"', settings)
    except DosingError, MemoryError, PermissionError:
        raise
    except Exception as error:  # the readers raise whatever their parsers do
        raise TableError(f"{file} is not a workbook that can be read ({error}); save it again, or as CSV") from None


def _choose(file: Path, heads: Mapping[str, list[list[str]]], wanted: set[str]) -> str:
    def merit(head: list[list[str]]) -> int:
        if not wanted:  # a sheet of notes has no numbers
            return any(map(is_number, itertools.chain(*head)))
        # A unit after a name must not let an old copy of the sheet win.
        return max(len(wanted & {*map(key, row), *(key(_UNIT.sub("", cell)) for cell in row)}) for row in head)

    merits = {name: merit(head) for name, head in heads.items() if head}
    if not merits:
        raise TableError(f"{file} is empty, or its sheets are hidden; it needs a row of column names")
    if len(names := [name for name, found in merits.items() if found == max(merits.values())]) > 1:
        raise TableError(
            f"{file} has several sheets that could be the table ({', '.join(map(shown, names))}); name one, "
            "as in 'trial.xlsx#record' or read_table(path, sheet=...)"
        )
    return names[0]


def _column(cells: list[object]) -> Column:
    """Dates become text. A workbook gives each a time, which is left out if all are midnight."""
    timed = any(isinstance(cell, datetime.datetime) and cell.time() != datetime.time() for cell in cells)
    midnight, dates = "" if timed else " 00:00:00", datetime.date | datetime.time | datetime.timedelta
    return np.array([str(cell).removesuffix(midnight) if isinstance(cell, dates) else cell for cell in cells], object)
