"""CSV files, and finding a table's header under its title. Arrow parses the rows, whatever their number."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
lazy import pyarrow.compute
lazy import pyarrow.csv

from ..arrays import Ints
from ..errors import FileError, LimitError, TableError
from ..files import CHECKSUM, PathLike, as_path, write_output
from .cells import FORMULA_SIGNS, decimal_marks, is_number, key
from .columns import TEXT, Column, Text, filled

MOST_ROWS, MOST_CELLS, ROWS_SEARCHED = 20_000_000, 200_000_000, 100
_SEPARATORS = ",;\t|"
# The start of a cell that a spreadsheet would run as a formula. A plain number is none.
_FORMULA = re.compile(rf"[\t\r\n]|\s*(?![-+][\d.,]+([eE][-+]?\d+)?\s*\Z)[{re.escape(FORMULA_SIGNS)}]")
_RAGGED = (
    "{}, row {}: {} cells under {} column names; quote a decimal comma or text that holds the separator, remove notes "
    "below the table and, from a wider table, paste only this table's own columns"
)

type Parsed = tuple[tuple[str, ...], tuple[Column | Text, ...], Ints, str, bool]
type Row = Sequence[str | float | None]


def check_extent(rows: int, columns: int, origin: str) -> None:
    if rows > MOST_ROWS or rows * columns > MOST_CELLS:
        raise LimitError(f"{origin} is past the limit of {MOST_ROWS:,} rows or {MOST_CELLS:,} cells; split it")


def _merit(row: Sequence[str], wanted: set[str]) -> tuple[int, int]:
    """How like a header a row is: by the expected names that it holds or, with none, by its words."""
    found, size = len(wanted & set(map(key, row))), sum(bool(cell.strip()) for cell in row)
    return found, 1 if found or any(map(is_number, row)) else 2 * size


def find_header(head: Sequence[Sequence[str]], numbers: Sequence[int], wanted: set[str], origin: str) -> int:
    """The index of the column names among the first rows, which have these `numbers`. No patient may be above it."""
    if max(merits := [_merit(row, wanted) for row in head], default=(0, 0)) == (0, 0):
        raise TableError(f"{origin} is empty; it needs a row of column names")
    shapes = ["".join("9" if is_number(c) else "a" if c.strip() else " " for c in row).rstrip() for row in head]
    names = [*map(key, head[place := merits.index(max(merits))])]
    for number, shape in zip(numbers, shapes[:place], strict=False):
        expected = sum(kind == "9" and name in wanted for kind, name in zip(shape, names, strict=False))
        is_wide = 2 * len(shape.replace(" ", "")) >= sum(map(bool, names)) and shape.count("9") >= 2
        if expected >= 2 or is_wide or (shape in shapes[place + 1 :] and "9" in shape and len(shape) > 2):
            remedy = "as a sort can leave it; move the names back to the top, or remove the row"
            raise TableError(f"{origin}, row {number}: data above the column names in row {numbers[place]}, {remedy}")
    return place


def parse_delimited(text: str, wanted: set[str], origin: str) -> Parsed:
    """The table in this text, whose header holds the most of the `wanted` names. Every cell stays text.

    Returns its names, columns, row numbers and separator, and whether there was also a title or cells under no name.
    """
    lines = list(itertools.islice(io.StringIO(text[: 2**22], newline=""), ROWS_SEARCHED))
    try:
        heads = {mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in _SEPARATORS}
        separator = max(heads, key=lambda mark: _fit(heads[mark], wanted))
        head, reader = heads[separator], csv.reader(lines, delimiter=separator, skipinitialspace=True)
        place = find_header(head, range(1, len(head) + 1), wanted, origin)
        *titles, names = ([*map(str.strip, row)] for row in itertools.islice(reader, place + 1))
        body = text[sum(map(len, lines[: reader.line_num])) :]
        width = _width(names, [row for row in head[place + 1 :] if any(map(str.strip, row))], separator)
        check_extent(body.count("\n") if len(body) > MOST_ROWS else 0, width, origin)
        columns, rows = _parse_rows(body, separator, width, place + 2, origin)
    except (csv.Error, pyarrow.ArrowInvalid) as error:
        raise TableError(f"{origin} is not a CSV table ({error}); check the file") from None

    named = [at for at, name in enumerate(names) if name]
    strays = {at: cells for at, column in enumerate(columns) if at not in named and (cells := filled(column)).any()}
    if (last := max(strays, default=0)) > named[-1]:
        raise TableError(_RAGGED.format(origin, rows[strays[last].argmax()], last + 1, named[-1] + 1))
    empty = np.flatnonzero(~filled(columns[named[0]])) if width > 1 else rows[:0]  # alone, a blank is a missing value
    for column in columns:
        empty = empty[~filled(column[empty])] if len(empty) else empty
    kept = np.delete(np.arange(len(rows)), empty) if len(empty) else slice(None)
    has_more = any(map(any, titles)) or bool(strays)
    return tuple(filter(None, names)), tuple(columns[at][kept] for at in named), rows[kept], separator, has_more


def _fit(rows: Sequence[Sequence[str]], wanted: set[str]) -> tuple[int, int, int]:
    """How well a separator splits the rows: the expected names it finds, and how many rows match its header's width."""
    header = max(rows, key=lambda row: _merit(row, wanted), default=())
    found, words = _merit(header, wanted)
    return found, sum(1 < len(row) == len(header) for row in rows), words


def _width(names: Sequence[str], rows: Sequence[Sequence[str]], separator: str) -> int:
    """The cells that each row must have.

    Some exports end every row with a separator. But a decimal comma also adds a cell, and pushes a blank off the end.
    """
    usual = statistics.mode(map(len, rows)) if rows else len(names)
    unsplit = separator != "," or (len(rows) >= 3 and any("." in decimal_marks(row) for row in rows))
    return usual if not any(names[usual:]) and (usual <= len(names) or unsplit) else len(names)


def _parse_rows(body: str, separator: str, width: int, first: int, origin: str) -> tuple[list[Column | Text], Ints]:
    """The columns, and each row's number. A row of another width is refused, since its values may have shifted."""
    if not body:
        return [np.zeros(0, TEXT)] * width, np.zeros(0, np.int64)
    odd: list[pyarrow.csv.InvalidRow] = []
    kinds, quoted = dict.fromkeys(map(str, range(width)), pyarrow.string()), '"' in body
    parsing = pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=quoted, ignore_empty_lines=False)
    parsing.invalid_row_handler = lambda row: odd.append(row) or "skip"  # type: ignore[func-returns-value]
    table = pyarrow.csv.read_csv(
        pyarrow.py_buffer((_checked_quotes(body, separator, first, origin) if quoted else body).encode()),
        pyarrow.csv.ReadOptions(column_names=[*kinds], use_threads=False),  # threads lose count of the rows
        parsing,
        pyarrow.csv.ConvertOptions(column_types=kinds, check_utf8=False),
    )
    for row in odd:
        if row.text.strip(f' \t"`{separator}'):  # a block copied from a page ends in backticks
            raise TableError(_RAGGED.format(origin, first + row.number - 1, row.actual_columns, width))
    # Arrow imports pandas for most of its work, which takes longer than NumPy needs for a short table.
    columns = [Text(each) if len(table) > 1000 else np.array(each.to_pylist(), TEXT) for each in table.columns]
    return columns, np.delete(np.arange(first, first + len(table) + len(odd)), [row.number - 1 for row in odd])


def _checked_quotes(body: str, separator: str, first: int, origin: str) -> str:
    """The text without spaces around its quoted cells. Arrow would let a stray quote swallow the rows below it."""
    if ' "' in body or '" ' in body:
        body = re.sub(rf'(?<![^{separator}\r\n]) *("(?:[^"]|"")*") *(?![^{separator}\r\n])', r"\1", body)
    cell = rf'(?:"(?:[^"]|"")*"|[^"{separator}\r\n][^{separator}\r\n]*|)'
    cells, whole = rf"^(?:{cell}[{separator}\r\n])*", pyarrow.scalar(body.encode(), "large_binary")
    if not pyarrow.compute.match_substring_regex(whole, f"{cells}{cell}$").as_py():
        rest = pyarrow.compute.replace_substring_regex(whole, cells, "", max_replacements=1).as_py()
        line = first + body.count("\n") - rest.count(b"\n")
        raise TableError(f"{origin}, line {line}: a stray or unclosed quote; remove it, or close it at the cell's end")
    return body


def check_csv_name(path: PathLike) -> None:
    """Under a workbook's name, CSV would destroy the workbook, and could not be read back."""
    if as_path(path).suffix.lower() not in (".csv", ".txt", ""):
        raise FileError(f"the table is written as CSV; end {path} in .csv")


def csv_blocks(rows: Iterable[Row], separator: str) -> Iterator[bytes]:
    """The rows as CSV, with a byte-order mark so that Excel reads it as UTF-8, and with no formulas."""
    yield "\ufeff".encode()
    for block in itertools.batched(rows, 1000, strict=False):
        guarded = ([f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in row] for row in block)
        csv.writer(text := io.StringIO(), delimiter=separator).writerows(guarded)
        yield text.getvalue().encode(errors="backslashreplace")


def write_csv(
    path: PathLike, rows: Iterable[Row], separator: str = ",", *, private: bool = True, overwrite: bool = False
) -> None:
    """Write a header and its rows as output. The file's checksum is in a last column, in the first row."""
    ends = itertools.chain(["checksum", CHECKSUM], itertools.repeat(""))
    if len(lines := [[*row, end] for row, end in zip(rows, ends, strict=False)]) == 1:
        lines[0][-1] = CHECKSUM  # with no rows, it can only be the column's name
    write_output(path, b"".join(csv_blocks(lines, separator)), private=private, overwrite=overwrite)
