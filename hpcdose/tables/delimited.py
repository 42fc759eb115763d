"""Tables in text: CSV and its kin."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import attrs
import numpy as np

from ..errors import TableError
from .cells import TEXT, Column, decimal_marks, key
from .layout import ROWS_SEARCHED, check_extent, find_header, header_of
from .table import Table

_SEPARATORS = ",;\t|"
_SAMPLE = 2000
_PLAIN = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?", re.ASCII)


def parse_delimited(text: str, wanted: set[str], origin: str) -> Table:
    """The table in this text, whose header holds the most of the `wanted` names."""
    head = list(itertools.islice(io.StringIO(text[: 2**22], newline=""), ROWS_SEARCHED))
    try:
        separator = max(_SEPARATORS, key=lambda mark: _fit(list(csv.reader(head, delimiter=mark)), wanted))
    except csv.Error as error:
        raise TableError(f"{origin} is not a CSV table ({error}); check the file") from None
    clean = _parse_clean(text, separator, wanted, origin)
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
                raise TableError(
                    f"{origin}, row {number}: {len(row)} cells under {width} column names; give each row one cell "
                    "for each name, quote a decimal comma or text that holds the separator, and remove notes below "
                    "the table"
                )
            del row[width:]
        yield number, row


def _parse_clean(text: str, separator: str, wanted: set[str], origin: str) -> Table | None:
    """What `_parse` gives, by NumPy's quicker parser, for a long table with one full row to a line. Else None."""
    text = text.replace("\r\n", "\n") if "\r" in text else text
    lines = text.split("\n")
    while lines and not lines[-1].strip(f" {separator}"):
        lines.pop()
    if len(lines) <= 2 * _SAMPLE or "\r" in text or not _plainly_quoted(text, separator):
        return None
    try:
        top = _parse(lines[:_SAMPLE], separator, wanted, origin)
        start = int(top.rows[0]) - 1 if len(top) else 0
        header, *sample = _rows([*lines[start - 1 : _SAMPLE], *lines[-_SAMPLE:]], separator, origin)
    except TableError:
        return None
    names = [name.strip() for name in header]
    if tuple(filter(None, names)) != top.names or {len(row) for row in sample} != {len(names)} or len(names) < 2:
        return None
    check_extent(len(lines) - start, len(names), origin)

    points = separator != ";" and top.decimal_mark == "."
    columns = list(zip(names, zip(*sample, strict=True), strict=True))
    as_texts = [f"U{max(map(len, cells)) + 6}" for _, cells in columns]
    if sum(int(kind[1:]) for kind in as_texts) > 8 * len(text) / len(lines) + 6 * len(names):
        return None  # a few long remarks would set every row's size
    kinds = [
        _number_kind(cells) or kind if points and name and (not wanted or key(name) in wanted) else kind
        for (name, cells), kind in zip(columns, as_texts, strict=True)
    ]
    for tried in dict.fromkeys([",".join(kinds), ",".join(as_texts)]):
        try:
            body = np.loadtxt(lines[start:], dtype=tried, delimiter=separator, quotechar='"', comments=None)
        except ValueError:
            continue
        cells = _columns([body[field] for field in body.dtype.names or ()], names)
        if cells is not None and len(body) == len(lines) - start:
            return attrs.evolve(top, cells=cells, rows=np.arange(start + 1, len(lines) + 1))
        break
    return None


def _plainly_quoted(text: str, separator: str) -> bool:
    """Whether every quote is at the edge of a cell. NumPy reads the others more leniently than is safe."""
    edges = (f'{separator}"', '\n"', f'"{separator}', '"\n')
    return '"' not in text or text.count('"') == sum(map(text.count, edges)) + (text[0] == '"') + (text[-1] == '"')


def _number_kind(cells: Sequence[str]) -> str | None:
    if not all(map(_PLAIN.fullmatch, cells[::10])) or "" in cells:
        return None
    return "i8" if "".join(cells).replace("-", "").isdigit() else "f8"


def _columns(fields: Sequence[Column], names: Sequence[str]) -> tuple[Column, ...] | None:
    """The named fields. None if text was cut short or lies past the last name, or if a row is empty."""
    last = max(place for place, name in enumerate(names) if name)
    texts = {place: field.astype(np.str_, copy=False) for place, field in enumerate(fields) if field.dtype.kind == "U"}
    for place, text in texts.items():
        if np.strings.str_len(text).max() >= (1 if place > last else text.itemsize // 4):
            return None
    if len(texts) == len(fields):
        empty = np.arange(len(fields[0]))
        for text in texts.values():
            empty = empty[np.strings.strip(text[empty]) == ""]
        if len(empty):
            return None
    return tuple(field for field, name in zip(fields, names, strict=True) if name)
