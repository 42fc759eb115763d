"""Tables in files, read as their owners see them."""

import bisect
import contextlib
import datetime
import functools
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import cast
from xml.etree.ElementTree import Element

import attrs
import numpy as np
lazy import openpyxl
lazy from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
lazy from pyarrow import parquet

from ..arrays import Floats, Ints
from ..errors import DosingError, TableError, needs, shown, suggestion
from ..files import PathLike, as_path, check_size, read_text, reading
from .cells import BLANKS, as_number, bare, is_number, key
from .columns import Column, as_array, distinct
from .delimited import ROWS_SEARCHED, check_extent, find_header, parse_delimited
from .table import Table, as_table

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
LARGEST_WORKBOOK, LARGEST_UNZIPPED = 2**29, 2**30
_UNIT = re.compile(r"[(\[].*")
_PADDED = re.compile(r'(?=.*00)(0|[- ]|\\.|"[^"0]*")+')
_WITH_SHEET = re.compile(rf"(.+(?:{'|'.join(map(re.escape, WORKBOOKS))}))#(.+)", re.IGNORECASE)


def read_table(path: PathLike, *, expect: Collection[str] = (), sheet: str | None = None) -> Table:
    """Read a table, for any call that takes one. Those calls also take the path itself.

    Rows are numbered as a spreadsheet shows them. Empty rows and columns, and titles, are passed over. Whatever
    could be read in two ways is refused, with its row.

    Args:
        path: A CSV or other delimited text file, which may be gzipped, an .xlsx workbook, or a Parquet file.
            `"trial.xlsx#record"` names a workbook's sheet.
        expect: Names of columns. The header is the early row that holds the most of them.
        sheet: The workbook's sheet. By default, the one visible sheet with the expected columns.
    """
    file, named = file_and_sheet(path)
    wanted, sheet = {key(name) for name in ([expect] if isinstance(expect, str) else expect)}, sheet or named
    if file.suffix.lower() in WORKBOOKS:
        table = _read_workbook(file, wanted, sheet)
    elif sheet is not None:
        raise TableError(f"{file} is not a workbook, so it has no sheet {shown(sheet)}; leave the sheet out")
    elif file.suffix.lower() in (".parquet", ".pq"):
        with reading(file), _damage_refused(file, "Parquet file"), parquet.ParquetFile(file) as source:
            check_extent(source.metadata.num_rows, source.metadata.num_columns, str(file))
            table = cast(Table, as_table(source.read()))
        table = attrs.evolve(table, rows=table.rows + 2, origin=str(file))  # as its CSV would be numbered
    else:
        names, columns, rows, separator, _ = parse_delimited(read_text(file), wanted, str(file))
        table = Table(names, columns, rows, str(file), separator)
    refuse_summaries(table)
    return table


def file_and_sheet(path: PathLike) -> tuple[Path, str | None]:
    """The file that a path means, and the sheet that follows its #, if any."""
    found = _WITH_SHEET.fullmatch(str(file := as_path(path)))
    return (Path(found[1]), found[2]) if found and not file.exists() else (file, None)


def refuse_summaries(table: Table) -> None:
    """A row of totals would be learnt as a patient who tolerated everyone's doses at once.

    Only arithmetic shows one, since a diagnosis may be ALL and a surname Mean. It is looked for in the last rows, and
    wherever the first column, which mostly has digits, has none.
    """
    cells, index = distinct((first := table._columns[0])[:2000])
    worded = np.array([not re.match(r"[^(]*\d", cell) for cell in cells], bool)[index]  # as is "Total (n=3)"
    is_numbered, readings = 2 * worded.sum() <= len(worded), functools.cache(table.readings)
    for row in sorted({*np.flatnonzero(worded & is_numbered)[:5].tolist(), *range(len(table))[-5:]} - {0}):
        label = key(as_array(first[row : row + 1])[0]).partition("(")[0]
        has_digit = any(map(str.isdigit, label))
        stands_out, is_id = label in BLANKS or (is_numbered and not has_digit), has_digit and not is_number(label)
        if (stands_out or (row >= 3 and not is_id)) and _is_summary(table, readings, row, stands_out):
            cause = "its numbers are the sums or means of those above, so it is a summary and not a patient"
            raise TableError(f"{table.where(row)}: {cause}; remove the row")


def _is_summary(table: Table, readings: Callable[[str], tuple[Floats, Ints]], row: int, stands_out: bool) -> bool:
    sums = means = np.int64(0)
    for name, column in zip(table.names, table._columns, strict=True):
        if np.isnan(value := as_number(cell := str(as_array(column[row : row + 1])[0]))):
            continue
        with contextlib.suppress(TableError):
            above = (values := readings(name)[0][:row])[~np.isnan(values)]
            rounding = 0.5 * 10.0 ** -len(re.sub(r"^[^.,]*[.,]?", "", bare(cell))) + 1e-9 * abs(value)
            if abs(value - above.sum()) <= min(rounding, 0.01 * abs(value)):
                sums += abs(value) > np.abs(above).max(initial=0)
            elif len(above) and min(abs(value - above.mean()), abs(value - np.median(above))) <= rounding:
                # A patient may well be average, but hardly to the last of many digits.
                means += np.ptp(above) > (2 if stands_out else 50) * rounding and (stands_out or value not in above)
            elif len(above):
                return False
    return bool(sums + means >= 2 or (sums and stands_out))


class _Sheet:
    """A sheet's filled cells, by row and column, both counted from 1. It reads the first `count` rows, or all.

    Only the parser beneath openpyxl's sheets gives formulas with their results, and what is hidden or merged.
    """

    def __init__(self, book: openpyxl.Workbook, is_calculated: bool, name: str, count: int | None = None) -> None:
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


def _read_workbook(file: Path, wanted: set[str], name: str | None) -> Table:
    """The table in the named sheet, or else in the one visible sheet that has the `wanted` columns."""
    if file.suffix.lower() not in WORKBOOKS[:2]:
        raise TableError(f"the rows and columns that {file} hides cannot be told from the rest; save it as .xlsx")
    with reading(file, LARGEST_WORKBOOK), _damage_refused(file, "workbook"), needs("excel"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # of features that it would drop on saving
        load = functools.partial(openpyxl.load_workbook, read_only=True, keep_links=False)
        with zipfile.ZipFile(file) as archive:
            check_size(file, sum(part.file_size for part in archive.infolist()), LARGEST_UNZIPPED)
            settings = b"".join(archive.read(part) for part in archive.namelist() if part.endswith("/workbook.xml"))
        with contextlib.closing(load(file)) as book:
            # A program that cannot calculate stores 0 for each formula, and asks for that to be done on opening.
            read = functools.partial(_Sheet, book, not re.search(rb'fullCalcOnLoad="(1|true)"', settings))
            visible = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
            name = name or _choose(file, {each: read(each, ROWS_SEARCHED).head for each in visible}, wanted)
            if name not in book:
                raise TableError(f"{file} has no sheet {shown(name)}; {suggestion(name, visible)}")
            sheet = read(name)
    origin, numbers = f"{file}, sheet {shown(name)}" if len(book.worksheets) > 1 else str(file), list(sheet.rows)
    place = find_header(sheet.head, numbers, wanted, origin)
    names = {column: str(name).strip() for column, name in sorted(sheet.rows[numbers[place]].items())}
    # A remark beside the table is no row of it.
    body = {n: sheet.rows[n] for n in numbers[place + 1 :] if not names.keys().isdisjoint(sheet.rows[n])}
    check_extent(len(body), len(names), origin)
    columns = tuple(_column([row.get(column, "") for row in body.values()]) for column in names)
    table = Table(tuple(names.values()), columns, np.array([*body], np.int64), origin)
    hidden_names = tuple(name for column, name in names.items() if column in sheet.hidden_columns)
    return attrs.evolve(table, hidden_rows=tuple(sorted(sheet.hidden_rows & body.keys())), hidden_names=hidden_names)


@contextlib.contextmanager
def _damage_refused(file: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except DosingError, MemoryError, PermissionError:
        raise
    except Exception as error:  # the readers raise whatever their parsers do
        raise TableError(f"{file} is not a {kind} that can be read ({error}); save it again, or as CSV") from None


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
        remedy = "name one, as in 'trial.xlsx#record' or read_table(path, sheet=...)"
        raise TableError(f"{file} has several sheets that may be the table ({', '.join(map(shown, names))}); {remedy}")
    return names[0]


def _column(cells: list[object]) -> Column:
    """Dates become text. A workbook gives each a time, which is left out if all are midnight."""
    timed = any(isinstance(cell, datetime.datetime) and cell.time() != datetime.time() for cell in cells)
    midnight, dates = "" if timed else " 00:00:00", datetime.date | datetime.time | datetime.timedelta
    return np.array([str(cell).removesuffix(midnight) if isinstance(cell, dates) else cell for cell in cells], object)
