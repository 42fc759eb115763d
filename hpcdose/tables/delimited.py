"""CSV files, and finding a table's header under its title. Arrow parses the rows, whatever their number."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Flags, Ints
from ..errors import FileError, LimitError, TableError
from ..files import CHECKSUM, PathLike, as_path, write_output
from .cells import FORMULA_SIGNS, TEXT, Column, Text, decimal_marks, is_number, key

MOST_ROWS, MOST_CELLS, ROWS_SEARCHED = 20_000_000, 200_000_000, 100
_SEPARATORS = ",;\t|"
_PLAIN_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
# In cells that each follow a NUL: the start of one that may need an apostrophe.
_MAY_RUN = re.compile(rf"\0(?:[\s{re.escape(FORMULA_SIGNS.replace('-', ''))}]|-(?![\d.,]+\0))")


class Delimited(NamedTuple):
    """A CSV file's table. `has_more` says that the file also holds a title, or cells under no name."""

    names: tuple[str, ...]
    columns: tuple[Column | Text, ...]
    rows: Ints
    separator: str
    has_more: bool


def check_extent(rows: int, columns: int, origin: str) -> None:
    if rows > MOST_ROWS or rows * columns > MOST_CELLS:
        raise LimitError(f"{origin} is past the limit of {MOST_ROWS:,} rows or {MOST_CELLS:,} cells; split it")


def _merit(row: Sequence[str], wanted: set[str]) -> tuple[int, int]:
    """How like a header a row is: by the expected names that it holds or, with none, by its words."""
    found, filled = len(wanted & set(map(key, row))), sum(bool(cell.strip()) for cell in row)
    return found, 1 if found else min(filled, 1) if any(map(is_number, row)) else 2 * filled


def find_header(head: Sequence[Sequence[str]], numbers: Sequence[int], wanted: set[str], origin: str) -> int:
    """The index of the column names among the first rows, which have these `numbers`. No patient may be above it."""
    merits = [_merit(row, wanted) for row in head]
    if max(merits, default=(0, 0)) == (0, 0):
        raise TableError(f"{origin} is empty; it needs a row of column names")
    place = merits.index(max(merits))
    names, shapes = [*map(key, head[place])], {*map(_shape, head[place + 1 :])}
    for number, shape in zip(numbers, map(_shape, head[:place]), strict=False):
        expected = sum(kind == "9" and name in wanted for kind, name in zip(shape, names, strict=False))
        wide = 2 * len(shape.replace(" ", "")) >= sum(map(bool, names))
        if expected >= 2 or (wide and shape.count("9") >= 2) or (shape in shapes and "9" in shape and len(shape) > 2):
            raise TableError(
                f"{origin}, row {number}: data above the column names in row {numbers[place]}, as a sort can leave "
                "it; move the names back to the top, or remove the row"
            )
    return place


def _shape(row: Sequence[str]) -> str:
    return "".join("9" if is_number(cell) else "a" if cell.strip() else " " for cell in row).rstrip()


def parse_delimited(text: str, wanted: set[str], origin: str) -> Delimited:
    """The table in this text, whose header holds the most of the `wanted` names. Every cell stays text."""
    lines = list(itertools.islice(io.StringIO(text[: 2**22], newline=""), ROWS_SEARCHED))
    try:
        heads = {mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in _SEPARATORS}
    except csv.Error as error:
        raise TableError(f"{origin} is not a CSV table ({error}); check the file") from None
    separator = max(heads, key=lambda mark: _fit(heads[mark], wanted))
    head = heads[separator]
    place = find_header(head, range(1, len(head) + 1), wanted, origin)
    names = [cell.strip() for cell in head[place]]

    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    titles = [*itertools.islice(reader, place + 1)][:-1]
    body = text[sum(map(len, lines[: reader.line_num])) :]
    width = _width(names, [row for row in head[place + 1 :] if any(map(str.strip, row))], separator)
    check_extent(body.count("\n") if len(body) > MOST_ROWS else 0, width, origin)
    columns, rows = _parse_rows(body, separator, width, place + 2, origin)

    named = [at for at, name in enumerate(names) if name]
    strays = {at: _filled(column) for at, column in enumerate(columns) if at not in named}
    for at, filled in strays.items():
        if at > named[-1] and filled.any():
            raise _ragged(origin, rows[filled.argmax()], at + 1, named[-1] + 1)
    empty = np.flatnonzero(~_filled(columns[named[0]])) if width > 1 else rows[:0]  # alone, a blank is a missing value
    for column in columns:
        empty = empty[~_filled(column[empty])] if len(empty) else empty
    kept = np.delete(np.arange(len(rows)), empty) if len(empty) else slice(None)
    has_more = any(map(str.strip, itertools.chain(*titles))) or any(filled.any() for filled in strays.values())
    cells = tuple(columns[at][kept] for at in named)
    return Delimited(tuple(names[at] for at in named), cells, rows[kept], separator, has_more)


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
    import pyarrow.csv

    if '"' in body:
        body = _checked_quotes(body, separator, first, origin)
    skipped: list[int] = []
    ragged: list[TableError] = []

    def judge(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f' \t"`{separator}'):  # a block copied from a page ends in backticks
            ragged.append(_ragged(origin, first + row.number - 1, row.actual_columns, width))
            return "error"
        skipped.append(row.number - 1)
        return "skip"

    kinds = dict.fromkeys(map(str, range(width)), pyarrow.string())
    if not body:
        return [np.zeros(0, TEXT)] * width, np.zeros(0, np.int64)
    try:
        table = pyarrow.csv.read_csv(
            pyarrow.py_buffer(body.encode(errors="replace")),
            pyarrow.csv.ReadOptions(column_names=[*kinds], use_threads=False),  # threads lose count of the rows
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values='"' in body, ignore_empty_lines=False, invalid_row_handler=judge
            ),
            pyarrow.csv.ConvertOptions(column_types=kinds, check_utf8=False),
        )
    except pyarrow.ArrowInvalid as error:
        raise (ragged or [TableError(f"{origin} is not a CSV table ({error}); check the file")])[0] from None
    # Arrow imports pandas for most of its work, which takes longer than NumPy needs for a short table.
    columns = [Text(each) if len(table) > 1000 else np.array(each.to_pylist(), TEXT) for each in table.columns]
    return columns, np.delete(np.arange(first, first + len(table) + len(skipped)), skipped)


def _checked_quotes(body: str, separator: str, first: int, origin: str) -> str:
    """The text without spaces around its quoted cells. Arrow would let a stray quote swallow the rows below it."""
    import pyarrow.compute

    if ' "' in body or '" ' in body:
        body = re.sub(rf'(?<![^{separator}\r\n]) *("(?:[^"]|"")*") *(?![^{separator}\r\n])', r"\1", body)
    cell = rf'(?:"(?:[^"]|"")*"|[^"{separator}\r\n][^{separator}\r\n]*|)'
    cells, whole = rf"^(?:{cell}[{separator}\r\n])*", pyarrow.scalar(body.encode(errors="replace"), "large_binary")
    if not pyarrow.compute.match_substring_regex(whole, f"{cells}{cell}$").as_py():
        rest = pyarrow.compute.replace_substring_regex(whole, cells, "", max_replacements=1).as_py()
        line = first + body.count("\n") - rest.count(b"\n")
        raise TableError(f"{origin}, line {line}: a stray or unclosed quote; remove it, or close it at the cell's end")
    return body


def _filled(column: Column | Text) -> Flags:
    return np.asarray(column.filled if isinstance(column, Text) else np.strings.strip(column.astype(TEXT)) != "")


def _ragged(origin: str, row: int, cells: int, names: int) -> TableError:
    remedy = (
        "from a wider table, such as that of --out, paste only this table's own columns"
        if cells > names + 4
        else "quote a decimal comma or text that holds the separator, and remove notes below the table"
    )
    return TableError(
        f"{origin}, row {row}: {cells} cells under {names} column names; give each row one cell for each name: {remedy}"
    )


def check_csv_name(path: PathLike) -> None:
    """Under a workbook's name, CSV would destroy the workbook, and could not be read back."""
    if as_path(path).suffix.lower() not in (".csv", ".txt", ""):
        raise FileError(f"the table is written as CSV; end {path} in .csv")


def _guarded(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula."""
    risky = cell.lstrip()[:1] in tuple(FORMULA_SIGNS) or cell[:1] in tuple("\t\r\n")
    return f"'{cell}" if risky and not _PLAIN_NUMBER.fullmatch(cell.strip()) else cell


def csv_blocks(rows: Iterable[Sequence[str | float | None]], separator: str) -> Iterator[bytes]:
    """The rows as CSV, with a byte-order mark so that Excel reads it as UTF-8."""
    remaining = iter(rows)
    yield "\ufeff".encode()
    while block := list(itertools.islice(remaining, 1000)):
        texts = [cell for row in block for cell in row if isinstance(cell, str)]
        if _MAY_RUN.search("\0".join(["", *texts, ""])):
            block = [[_guarded(cell) if isinstance(cell, str) else cell for cell in row] for row in block]
        text = io.StringIO()
        csv.writer(text, delimiter=separator).writerows(block)
        yield text.getvalue().encode(errors="backslashreplace")


def write_csv(
    path: PathLike,
    rows: Iterable[Sequence[str | float | None]],
    separator: str = ",",
    *,
    private: bool = True,
    overwrite: bool = False,
) -> None:
    """Write a header and its rows as output. The file's checksum is in a last column, in the first row."""
    ends = itertools.chain(["checksum", CHECKSUM], itertools.repeat(""))
    lines = [[*row, end] for row, end in zip(rows, ends, strict=False)]
    if len(lines) == 1:  # with no rows, it can only be the column's name
        lines[0][-1] = CHECKSUM
    write_output(path, b"".join(csv_blocks(lines, separator)), private=private, overwrite=overwrite)
