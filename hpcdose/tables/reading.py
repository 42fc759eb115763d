"""The one way in for a table: from a file as people save it, or from whatever a program holds."""

import contextlib
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Protocol, cast

import attrs
import numpy as np
lazy from pyarrow import ArrowException, parquet

from ..errors import TableError, shown
from ..files import PathLike, as_path, read_text, reading
from .cells import BLANKS, as_number, bare, is_number, key
from .columns import Column, as_array, as_column, distinct
from .delimited import check_extent, parse_delimited
from .table import Table
from .workbooks import WORKBOOKS, read_workbook

_WITH_SHEET = re.compile(rf"(.+(?:{'|'.join(map(re.escape, WORKBOOKS))}))#(.+)", re.IGNORECASE)


class Frame(Protocol):
    """A pandas or Polars data frame, or anything else with named columns."""

    @property
    def columns(self) -> Iterable[object]: ...
    def __getitem__(self, name: str, /) -> object: ...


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
        table = read_workbook(file, wanted, sheet)
    elif sheet is not None:
        raise TableError(f"{file} is not a workbook, so it has no sheet {shown(sheet)}; leave the sheet out")
    elif file.suffix.lower() in (".parquet", ".pq"):
        table = _read_parquet(file)
    else:
        names, columns, rows, separator, _ = parse_delimited(read_text(file), wanted, str(file))
        table = Table(names=names, columns=columns, rows=rows, origin=str(file), separator=separator)
    refuse_summaries(table)
    return table


def file_and_sheet(path: PathLike) -> tuple[Path, str | None]:
    """The file that a path means, and the sheet that follows its #, if any."""
    found = _WITH_SHEET.fullmatch(str(file := as_path(path)))
    return (Path(found[1]), found[2]) if found and not file.exists() else (file, None)


def _read_parquet(file: Path) -> Table:
    try:
        with reading(file), parquet.ParquetFile(file) as source:
            check_extent(source.metadata.num_rows, source.metadata.num_columns, str(file))
            table = cast(Table, as_table(source.read()))
    except ArrowException as error:
        raise TableError(f"{file} is not a Parquet file that can be read ({error}); save it again") from None
    return attrs.evolve(table, rows=table.rows + 2, origin=str(file))  # as its CSV would be numbered


def refuse_summaries(table: Table) -> None:
    """A row of totals would be learnt as a patient who tolerated everyone's doses at once.

    Only arithmetic shows one, since a diagnosis may be ALL and a surname Mean. It is looked for in the last rows, and
    wherever the first column, which mostly has digits, has none.
    """
    cells, index = distinct((first := table._columns[0])[:2000])
    worded = np.array([not re.match(r"[^(]*\d", cell) for cell in cells], bool)[index]  # as is "Total (n=3)"
    is_numbered = 2 * worded.sum() <= len(worded)
    for row in sorted({*np.flatnonzero(worded & is_numbered)[:5].tolist(), *range(len(table))[-5:]} - {0}):
        label = key(as_array(first[row : row + 1])[0]).partition("(")[0]
        has_digit = any(map(str.isdigit, label))
        stands_out, is_id = label in BLANKS or (is_numbered and not has_digit), has_digit and not is_number(label)
        if (stands_out or (row >= 3 and not is_id)) and _is_summary(table, row, stands_out):
            cause = "its numbers are the sums or means of those above, so it is a summary and not a patient"
            raise TableError(f"{table.where(row)}: {cause}; remove the row")


def _is_summary(table: Table, row: int, stands_out: bool) -> bool:
    sums = means = 0
    for name, column in zip(table.names, table._columns, strict=True):
        if np.isnan(value := as_number(cell := str(as_array(column[row : row + 1])[0]))):
            continue
        with contextlib.suppress(TableError):
            above = (values := table.readings(name)[0][:row])[~np.isnan(values)]
            rounding = 0.5 * 10.0 ** -len(re.sub(r"^[^.,]*[.,]?", "", bare(cell))) + 1e-9 * abs(value)
            if abs(value - above.sum()) <= min(rounding, 0.01 * abs(value)):
                sums += bool(abs(value) > np.abs(above).max(initial=0))
            elif len(above) and min(abs(value - above.mean()), abs(value - np.median(above))) <= rounding:
                # A patient may well be average, but hardly to the last of many digits.
                means += bool(
                    np.ptp(above) > (2 if stands_out else 50) * rounding and (stands_out or value not in above)
                )
            elif len(above):
                return False
    return bool(sums + means >= 2 or (sums and stands_out))


def names_in(given: object) -> list[object] | None:
    """The names of a mapping, data frame, pandas row, named tuple or record array. None if it has none."""
    if isinstance(given, (np.ndarray, np.void)):
        return list(given.dtype.names) if given.dtype.names else None
    if isinstance(given, Mapping | Table):
        return list(given)
    for attribute in ("column_names", "columns", "_fields"):
        if hasattr(type(given), attribute):
            return list(getattr(given, attribute))
    labels = list(given.keys()) if hasattr(given, "keys") else []
    return labels if any(isinstance(label, str) for label in labels) else None


def _cell(given: object, name: object) -> object:
    return getattr(given, str(name)) if isinstance(given, tuple) else cast(Frame, given)[cast(str, name)]


def _index_of(given: object) -> Column | None:
    """The labels of a pandas frame's or Series's rows."""
    return np.asarray(given.index) if hasattr(given, "iloc") and hasattr(given, "index") else None


def _named_levels(given: object) -> dict[str, object]:
    """A pandas frame's index, where it has a name, is a column. Arrow keeps a range of numbers apart from the data."""
    if hasattr(given, "iloc") and hasattr(given, "columns") and hasattr(given, "index"):
        levels = enumerate(given.index.names)
        return {name: given.index.get_level_values(level) for level, name in levels if isinstance(name, str)}
    stored = getattr(getattr(given, "schema", None), "pandas_metadata", None) or {}
    ranges = [each for each in stored.get("index_columns", ()) if isinstance(each, dict) and each.get("name")]
    spans = {str(each["name"]): range(each["start"], each["stop"], each["step"]) for each in ranges}
    return {name: span for name, span in spans.items() if len(span) == getattr(given, "num_rows", None)}


def aligned(given: object, table: Table | None, name: str) -> object:
    """The argument `name`, `given` for each row. Beside a pandas frame, a Series is matched by its labels."""
    labels = _index_of(given)
    if labels is None or table is None or table.index is None or np.array_equal(labels, table.index):
        return given
    places = {label: place for place, label in enumerate(labels.tolist())}
    if not len(places) == len(labels) == len(table) or places.keys() != set(table.index.tolist()):
        raise TableError(f"{name} has an index that is not the frame's; reindex it, or pass an array in its order")
    return as_array(as_column(given))[[places[label] for label in table.index.tolist()]]


def as_table(given: object) -> Table | None:
    """Named columns, or a list of named rows, as a table whose rows count from 0. None if there are no names."""
    if isinstance(given, Table):
        return given
    if hasattr(type(given), "collect"):  # a Polars LazyFrame
        given = given.collect()  # type: ignore[attr-defined]
    if isinstance(given, list) and given and names_in(given[0]) is not None:
        rows = [{name: _cell(row, name) for name in names_in(row) or ()} for row in given]
        given = {name: [row.get(name) for row in rows] for name in dict.fromkeys(n for row in rows for n in row)}
    if (names := names_in(given)) is None:
        return None
    if len(set(names)) < len(names):
        raise TableError("the table has two columns with one name; rename one of them")
    parts = [(name, cells) for name, cells in _named_levels(given).items() if key(name) not in map(key, names)]
    parts += [(str(name), _cell(given, name)) for name in names if not str(name).startswith("__index_level_")]
    columns = tuple(as_column(cells) for _, cells in parts)
    if any(getattr(column, "ndim", 1) != 1 for column in columns) or len({*map(len, columns)}) != 1:
        raise TableError("a table needs columns of equal length, each with one value for each patient")
    check_extent(len(columns[0]), 1, "the table")
    index = next((labels for _, cells in parts if (labels := _index_of(cells)) is not None), None)
    table = Table(names=tuple(name for name, _ in parts), columns=columns, rows=np.arange(len(columns[0])), index=index)
    if isinstance(given, Mapping) and index is not None:  # whose Series may each have their own order
        return attrs.evolve(table, columns=tuple(as_column(aligned(c, table, shown(name))) for name, c in parts))
    return table


def as_row(given: object) -> Table | None:
    """One named row as a table. None if there are no names."""
    if (names := names_in(given)) is None:
        return None
    columns = tuple(np.ravel(as_array(as_column(_cell(given, name)))) for name in names)
    if any(len(column) != 1 for column in columns):
        raise TableError("one patient's context needs one value for each name; for many, use the batch calls")
    return Table(names=tuple(map(str, names)), columns=columns, rows=np.zeros(1, np.int64), origin="the context")
