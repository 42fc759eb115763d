"""Reading CSV and Excel files as people save them."""

import csv
import io
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ..errors import LimitError, TableError, shown, suggestion
from ..extras import needs
from ..files import PathLike, as_path, read_text, reading
from .cells import TEXT, is_number, key
from .table import MOST_ROWS, Table

LARGEST_CSV, LARGEST_WORKBOOK, MOST_CELLS = 2 * 2**30, 512 * 2**20, 200_000_000
_SEPARATORS = ",;\t|"
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ROWS_SEARCHED = 100
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average", "median")


def read_table(path: PathLike, *, expect: Collection[str] = (), sheet: str | None = None) -> Table:
    """Read a CSV or Excel file. The header is the early row that holds most of the names you `expect`.

    Rows are numbered as a spreadsheet shows them. Empty rows and columns, and titles, are passed over.
    """
    file, wanted = as_path(path), {key(name) for name in expect}
    if file.suffix.lower() in _WORKBOOKS:
        with reading(file, LARGEST_WORKBOOK):
            return _table(iter(_worksheet(file, wanted, sheet)), wanted, str(file), ",")
    with io.StringIO(read_text(file, LARGEST_CSV), newline="") as stream:
        head = list(itertools.islice(stream, _ROWS_SEARCHED))
        try:
            separator = max(_SEPARATORS, key=lambda mark: _fit(list(csv.reader(head, delimiter=mark)), wanted))
            reader = csv.reader(itertools.chain(head, stream), delimiter=separator, skipinitialspace=True, strict=True)
        except csv.Error as error:
            raise TableError(f"{file} is not a CSV table ({error}); check the file") from None
        try:
            return _table(reader, wanted, str(file), separator)
        except csv.Error as error:
            raise TableError(f"{file}, line {reader.line_num}: {error}; look for a stray or unclosed quote") from None


def _fit(rows: Sequence[Sequence[str]], wanted: set[str]) -> tuple[int, int, int]:
    """How well a separator splits the rows: the expected names it finds, and how many rows match its header's width."""
    (found, names), place = _header(rows, wanted)
    return found, sum(1 < len(row) == len(rows[place]) for row in rows), names


def _header(rows: Sequence[Sequence[str]], wanted: set[str]) -> tuple[tuple[int, int], int]:
    """The header's merit and index: the first row with the most expected names or, with none, the most words."""

    def merit(row: Sequence[str]) -> tuple[int, int]:
        found, filled = len(wanted & set(map(key, row))), sum(bool(cell.strip()) for cell in row)
        return found, 1 if found else min(filled, 1) if any(map(is_number, row)) else 2 * filled

    merits = [merit(row) for row in rows]
    best = max(merits, default=(0, 0))
    return best, merits.index(best) if merits else 0


def _worksheet(file: Path, wanted: set[str], name: str | None) -> list[list[str]]:
    with needs("excel"):
        from python_calamine import CalamineError, CalamineWorkbook, CellError

    def rows(name: str, count: int | None) -> list[list[str]]:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.end and (sheet.end[0] + 1) * (sheet.end[1] + 1) > MOST_CELLS:
            raise LimitError(f"{file} spans more than {MOST_CELLS:,} cells; remove what is not needed")
        cells = sheet.to_python(skip_empty_area=False, nrows=count, preserve_errors=True)
        return [[as_typed(cell) for cell in row] for row in cells]

    def as_typed(cell: object) -> str:
        if isinstance(cell, float):
            return str(cell).removesuffix(".0")
        return cell.value if isinstance(cell, CellError) else str(cell)

    try:
        with CalamineWorkbook.from_path(file) as book:
            names = book.sheet_names
            if name is None and len(names) > 1:
                merits = {name: _header(rows(name, _ROWS_SEARCHED), wanted)[0] for name in names}
                best = max(merits.values())
                names = [name for name, merit in merits.items() if merit == best or (merit[0] == best[0] and merit[1])]
                if len(names) > 1:
                    raise TableError(
                        f"{file} has several sheets that could be the table ({', '.join(map(shown, names))}); "
                        "save each table as its own file or, in Python, use read_table(path, sheet=...)"
                    )
            elif name is not None and name not in names:
                raise TableError(f"{file} has no sheet {shown(name)}; {suggestion(name, names)}")
            return rows(name or names[0], None)
    except CalamineError as error:
        raise TableError(f"{file} is not a workbook that can be read ({error}); save it again, or as CSV") from None


def _table(rows: Iterator[list[str]], wanted: set[str], origin: str, separator: str) -> Table:
    head = list(itertools.islice(rows, _ROWS_SEARCHED))
    merit, place = _header(head, wanted)
    if merit == (0, 0):
        raise TableError(f"{origin} is empty; it needs a row of column names")
    names = [cell.strip() for cell in head[place]]
    while not names[-1]:
        names.pop()
    for number, row in enumerate(head[:place], 1):
        if sum(map(is_number, row)) >= max(2, sum(map(bool, names)) / 2):
            raise TableError(
                f"{origin}, row {number}: data above the column names in row {place + 1}; move or remove it"
            )

    filled = _filled_rows(itertools.chain(head[place + 1 :], rows), place + 2, len(names), origin)
    numbers: list[int] = []
    blocks: list[np.ndarray] = [np.empty((0, len(names)), TEXT)]
    while block := list(itertools.islice(filled, 2000)):
        numbers.extend(number for number, _ in block)
        blocks.append(np.array([row for _, row in block], dtype=TEXT))
        if len(numbers) > MOST_ROWS or len(numbers) * len(names) > MOST_CELLS:
            raise LimitError(f"{origin} is past the limit of {MOST_ROWS:,} rows or {MOST_CELLS:,} cells; split it")
    for number, cells in zip(numbers[:-6:-1], blocks[-1][::-1].tolist(), strict=False):
        if (label := next(filter(None, map(key, cells)), "").rstrip(":")) in _SUMMARIES:
            raise TableError(f"{origin}, row {number}: {shown(label)} is a summary, not a patient; remove the row")
    named = [column for column, name in enumerate(names) if name]
    return Table(
        names=tuple(names[column] for column in named),
        cells=tuple(np.concatenate([block[:, column] for block in blocks]) for column in named),
        rows=np.array(numbers, dtype=np.int64),
        origin=origin,
        separator=separator,
    )


def _filled_rows(rows: Iterable[list[str]], first: int, width: int, origin: str) -> Iterator[tuple[int, list[str]]]:
    for number, row in enumerate(rows, first):
        if not any(map(str.strip, row)) and not len(row) == width == 1:  # in a lone column, a blank is a missing value
            continue
        if len(row) != width:
            # Padding or cutting such a row could shift its values into the wrong columns.
            if len(row) < width or any(map(str.strip, row[width:])):
                raise TableError(
                    f"{origin}, row {number}: {len(row)} cells under {width} column names; give each row one cell "
                    "for each name, quote text that holds the separator, and remove notes below the table"
                )
            del row[width:]
        yield number, row
