"""Tables in text: CSV and its kin."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence

import attrs
import numpy as np

from ..errors import TableError
from .bulk import is_blank, parse_body, plainly_quoted
from .cells import TEXT, decimal_marks, key
from .layout import ROWS_SEARCHED, check_extent, find_header, header_of
from .table import Table

_SEPARATORS = ",;\t|"
_SAMPLE = 500


def parse_delimited(text: str, wanted: set[str], origin: str) -> Table:
    """The table in this text, whose header holds the most of the `wanted` names."""
    head = list(itertools.islice(io.StringIO(text[: 2**20], newline=""), ROWS_SEARCHED))
    try:
        separator = max(_SEPARATORS, key=lambda mark: _fit(list(csv.reader(head, delimiter=mark)), wanted))
    except csv.Error as error:
        raise TableError(f"{origin} is not a CSV table ({error}); check the file") from None
    clean = _parse_long(text, separator, wanted, origin)
    return _parse(io.StringIO(text, newline=""), separator, wanted, origin) if clean is None else clean


def _fit(rows: Sequence[Sequence[str]], wanted: set[str]) -> tuple[int, int, int]:
    """How well a separator splits the rows: the expected names it finds, and how many rows match its header's width."""
    (found, names), place = header_of(rows, wanted)
    return found, sum(1 < len(row) == len(rows[place]) for row in rows), names


def _rows(lines: Iterable[str], separator: str, origin: str) -> Iterator[list[str]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        yield from reader
    except csv.Error as error:
        raise TableError(f"{origin}, line {reader.line_num}: {error}; look for a stray or unclosed quote") from None


def _parse(lines: Iterable[str], separator: str, wanted: set[str], origin: str) -> Table:
    rows = _rows(lines, separator, origin)
    head = list(itertools.islice(rows, ROWS_SEARCHED))
    place = find_header(head, range(1, len(head) + 1), wanted, origin)
    names = [cell.strip() for cell in head[place]]
    widest = _widest(len(names), [row for row in head[place + 1 :] if any(map(str.strip, row))], separator)
    while not names[-1]:
        names.pop()

    filled = _filled_rows(itertools.chain(head[place + 1 :], rows), place + 2, len(names), widest, origin)
    numbers: list[int] = []
    blocks: list[np.ndarray] = [np.empty((0, len(names)), TEXT)]
    while block := list(itertools.islice(filled, 2000)):
        numbers.extend(number for number, _ in block)
        blocks.append(np.array([row for _, row in block], dtype=TEXT))
        check_extent(len(numbers), len(names), origin)
    named = [column for column, name in enumerate(names) if name]
    return Table(
        names=tuple(names[column] for column in named),
        cells=tuple(np.concatenate([block[:, column] for block in blocks]) for column in named),
        rows=np.array(numbers, dtype=np.int64),
        origin=origin,
        separator=separator,
    )


def _widest(header: int, rows: Sequence[Sequence[str]], separator: str) -> int:
    """The most cells that a row may have.

    Some exports end every row with a separator. But a decimal comma also adds a cell, and pushes a blank off the end.
    """
    widths = set(map(len, rows))
    unsplit = separator != "," or (len(rows) >= 3 and any("." in decimal_marks(row) for row in rows))
    return max(header, *widths) if len(widths) == 1 and unsplit else header


def _filled_rows(
    rows: Iterable[list[str]], first: int, width: int, widest: int, origin: str
) -> Iterator[tuple[int, list[str]]]:
    for number, row in enumerate(rows, first):
        if not any(map(str.strip, row)) and not len(row) == width == 1:  # in a lone column, a blank is a missing value
            continue
        if len(row) != width:
            if row[0].strip() == "```" and len(row) == 1:  # the end of a block copied from a page
                continue
            # Padding or cutting such a row could shift its values into the wrong columns.
            if not width < len(row) <= widest or any(map(str.strip, row[width:])):
                remedy = (
                    "from a wider table, such as that of --out, paste only this table's own columns"
                    if len(row) > width + 4
                    else "quote a decimal comma or text that holds the separator, and remove notes below the table"
                )
                raise TableError(
                    f"{origin}, row {number}: {len(row)} cells under {width} column names; give each row one cell "
                    f"for each name: {remedy}"
                )
            del row[width:]
        yield number, row


def _parse_long(text: str, separator: str, wanted: set[str], origin: str) -> Table | None:
    """What `_parse` gives, but sooner, for a long table with one full row to a line. Else None."""
    text = text.replace("\r\n", "\n") if "\r" in text else text
    tail = text[-(2**16) :]
    empty_rows = tail[len(tail.rstrip(f" \n{separator}")) :].partition("\n")[2]
    text = text.removesuffix(empty_rows)
    lines = text.count("\n") + (not text.endswith("\n"))
    if lines <= 4 * _SAMPLE or "\r" in text or "\0" in text or not plainly_quoted(text, separator):
        return None
    first = text[: 2**20].split("\n", _SAMPLE)[:-1]
    try:
        top = _parse(first, separator, wanted, origin)
        skip = int(top.rows[0]) - 1 if len(top) else 0
        header, *sample = _rows(first[skip - 1 :], separator, origin)
    except TableError:
        return None
    names = [name.strip() for name in header]
    if tuple(filter(None, names)) != top.names or set(map(len, sample)) != {len(names)} or len(names) < 2:
        return None
    check_extent(lines - skip, len(names), origin)

    # Columns that nobody asked for stay as written, since they may be ids.
    points = separator != ";" and top.decimal_mark == "."
    may_convert = [points and (not wanted or key(name) in wanted) for name in names]
    columns = parse_body(text, skip, lines - skip, separator, list(zip(*sample, strict=True)), may_convert)
    past_the_names = max(place for place, name in enumerate(names) if name) + 1
    if columns is None or not all(is_blank(column).all() for column in columns[past_the_names:]):
        return None
    cells = tuple(column for column, name in zip(columns, names, strict=True) if name)
    return attrs.evolve(top, cells=cells, rows=np.arange(skip + 1, lines + 1))
