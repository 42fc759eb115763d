"""The body of a long, regular CSV file, by a library's parser: Arrow's if it is installed, and else NumPy's.

These refuse nothing. Whatever they cannot read exactly as the `csv` module would, they leave to it.
"""

import importlib.util
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Flags
from .cells import TEXT, Column

if TYPE_CHECKING:
    import pyarrow  # type: ignore[import-untyped]

_PLAIN = re.compile(r"(-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?)?", re.ASCII)


def plainly_quoted(text: str, separator: str) -> bool:
    """Whether every quote is at the edge of a cell. The libraries read the others more leniently than is safe."""
    edges = (f'{separator}"', '\n"', f'"{separator}', '"\n')
    return '"' not in text or text.count('"') == sum(map(text.count, edges)) + (text[0] == '"') + (text[-1] == '"')


def parse_body(
    text: str, skip: int, count: int, separator: str, samples: Sequence[Sequence[str]], may_convert: Sequence[bool]
) -> list[Column] | None:
    """The columns of the `count` lines after the first `skip`, or None. Numbers are converted where that is allowed."""
    numeric = [
        allowed and any(cells) and all(map(_PLAIN.fullmatch, cells))
        for allowed, cells in zip(may_convert, samples, strict=True)
    ]
    parse = _by_arrow if importlib.util.find_spec("pyarrow") else _by_numpy
    for converted in (numeric, [False] * len(numeric))[: 1 + any(numeric)]:
        try:
            columns = parse(text, skip, count, separator, samples, converted)
        except ValueError:  # some cell is not like those of the sample
            continue
        if columns is None or len(columns[0]) != count or _has_empty_row(columns):
            return None
        return [_whole_if_written_so(*each) for each in zip(columns, samples, strict=True)]
    return None


def _by_arrow(
    text: str, skip: int, count: int, separator: str, samples: Sequence[Sequence[str]], numeric: Sequence[bool]
) -> list[Column] | None:
    import pyarrow
    from pyarrow import csv

    kinds = {str(place): "float64" if number else "string" for place, number in enumerate(numeric)}
    table = csv.read_csv(
        pyarrow.py_buffer(text.encode()),
        csv.ReadOptions(skip_rows=skip, column_names=list(kinds)),
        csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
        csv.ConvertOptions(column_types=kinds, null_values=[""], check_utf8=False),
    )
    return [
        column.to_numpy() if number else np.concatenate([*map(_as_text, column.chunks)])
        for column, number in zip(table.columns, numeric, strict=True)
    ]


def _as_text(cells: "pyarrow.StringArray") -> Column:
    """Padded to one width, the cells reach NumPy without a Python string for each."""
    from pyarrow import compute

    width = compute.max(compute.binary_length(cells)).as_py() or 1
    if width * len(cells) > 16 * cells.nbytes:  # a few long remarks
        return np.array(cells.to_pylist(), TEXT)
    return np.frombuffer(compute.ascii_rpad(cells, width, "\0").buffers()[2], f"S{width}", len(cells)).astype(TEXT)


def _by_numpy(
    text: str, skip: int, count: int, separator: str, samples: Sequence[Sequence[str]], numeric: Sequence[bool]
) -> list[Column] | None:
    widths = [max(map(len, cells)) + 6 for cells in samples]
    if sum(widths) > 8 * len(text) / count + 6 * len(widths):
        return None  # a few long remarks would set every row's size
    kinds = [
        "f8" if number and all(cells) else f"U{w}" for number, cells, w in zip(numeric, samples, widths, strict=True)
    ]
    lines = text.split("\n")[skip : skip + count]
    body = np.loadtxt(lines, dtype=",".join(kinds), delimiter=separator, quotechar='"', comments=None)
    columns = [np.ascontiguousarray(body[field]) for field in body.dtype.names or ()]
    cut_short = any(c.dtype.kind == "U" and np.strings.str_len(c).max() >= c.itemsize // 4 for c in columns)
    return None if cut_short else columns


def is_blank(column: Column) -> Flags:
    return np.isnan(column) if column.dtype.kind in "fi" else np.strings.strip(column.astype(TEXT)) == ""


def _has_empty_row(columns: Sequence[Column]) -> bool:
    empty = np.arange(len(columns[0]))
    for column in sorted(columns, key=lambda column: column.dtype.kind != "f"):
        empty = empty[is_blank(column[empty])]
    return bool(len(empty))


def _whole_if_written_so(column: Column, sample: Sequence[str]) -> Column:
    if column.dtype.kind == "f" and "".join(sample).replace("-", "").isdigit():
        numbers = column.astype(np.float64, copy=False)
        if (np.abs(numbers) < 1e15).all() and (numbers == np.rint(numbers)).all():
            return numbers.astype(np.int64)
    return column
