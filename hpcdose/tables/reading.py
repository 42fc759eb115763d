"""The one way in for a table: from a file as people save it, or from whatever a program holds."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

import attrs
import numpy as np

from ..errors import TableError, shown
from ..files import PathLike, as_path, read_text, reading
from .cells import BLANKS, TEXT, Column, Text, as_array, as_number, bare, distinct, key
from .delimited import check_extent, parse_delimited
from .table import Table
from .workbooks import WORKBOOKS, read_workbook

if TYPE_CHECKING:
    import pyarrow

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
    file = as_path(path)
    found = _WITH_SHEET.fullmatch(str(file))
    return (Path(found[1]), found[2]) if found and not file.exists() else (file, None)


def _read_parquet(file: Path) -> Table:
    from pyarrow import ArrowException, parquet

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
    cells, index = distinct(table._columns[0][:2000]) if len(table) > 1 else ([], table.rows[:0])
    worded = np.array([not any(map(str.isdigit, cell)) for cell in cells], bool)[index]
    marked = np.flatnonzero(worded)[:5].tolist() if 0 < 2 * worded.sum() <= len(worded) else []
    for row in sorted({*marked, *range(len(table))[-5:]} - {0}):
        if _is_summary(table, row):
            raise TableError(
                f"{table.where(row)}: its numbers are the sums or means of those above, so it is a summary and not a "
                "patient; remove the row"
            )


def _is_summary(table: Table, row: int) -> bool:
    # The first column's cells with their words and numbers blotted out: P17 is a9, like the other ids.
    cells = map(key, as_array(table._columns[0][max(row - 20, 0) : row + 1]))
    *forms, form = ("" if cell in BLANKS else re.sub(r"[\d.,]+", "9", re.sub(r"[^\W\d]+", "a", cell)) for cell in cells)
    stands_out = form not in (*forms, "9") and (not form or all("9" in other for other in forms))
    if not stands_out and (row < 3 or ("9" in form and form != "9")):
        return False
    sums = means = 0
    for name, column in zip(table.names, table._columns, strict=True):
        if np.isnan(value := as_number(cell := str(as_array(column[row : row + 1])[0]))):
            continue
        try:
            values = table.readings(name)[0][:row]
        except TableError:
            continue
        above = values[~np.isnan(values)]
        rounding = 0.5 * 10.0 ** -len(re.sub(r"^[^.,]*[.,]?", "", bare(cell))) + 1e-9 * abs(value)
        if abs(value - above.sum()) <= min(rounding, 0.01 * abs(value)):
            sums += bool(abs(value) > np.abs(above).max(initial=0))
        elif len(above) and min(abs(value - above.mean()), abs(value - np.median(above))) <= rounding:
            # A patient may well be average, but hardly to the last of many digits.
            means += bool(np.ptp(above) > (2 if stands_out else 50) * rounding and (stands_out or value not in above))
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


def aligned(given: object, table: Table, name: str) -> object:
    """The argument `name`, `given` for each row. Beside a pandas frame, a Series is matched by its labels."""
    labels = _index_of(given)
    if labels is None or table.index is None or np.array_equal(labels, table.index):
        return given
    places = {label: place for place, label in enumerate(labels.tolist())}
    if not len(places) == len(labels) == len(table) or places.keys() != set(table.index.tolist()):
        raise TableError(
            f"{name} has an index that is not the frame's; reindex it, or pass an array in the frame's order"
        )
    return as_array(as_column(given))[[places[label] for label in table.index.tolist()]]


def as_column(cells: object) -> Column | Text:
    """A column that reads as its CSV would: a null is blank, and a float32 is the decimal that it prints as."""
    if hasattr(cells, "to_arrow"):  # Polars
        return _from_arrow(cells.to_arrow())
    is_pandas_own = hasattr(cells, "array") and not isinstance(getattr(cells, "dtype", None), np.dtype)
    if is_pandas_own or hasattr(cells, "null_count"):
        return _from_arrow(cells)
    if hasattr(type(cells), "filled"):  # a masked array
        return np.where(np.ma.getmaskarray(cells), "", np.asarray(cells).astype(TEXT))  # type: ignore[call-overload]
    column = np.asarray(cells, dtype=object if isinstance(cells, list | tuple) else None)
    if column.dtype.kind == "f" and column.itemsize < 8:
        return column.astype(TEXT).astype(np.float64)
    if column.dtype.kind != "O" or column.ndim > 1:
        return column
    items = column.ravel().tolist()
    kinds = set(map(type, items))
    if kinds <= {float, np.float64}:
        return column.astype(np.float64)
    if type(None) in kinds:
        return np.where(np.reshape([item is None for item in items], column.shape), "", column)
    return column


def _from_arrow(cells: pyarrow.Array) -> Column | Text:
    """A column of a type that NumPy lacks. Left to convert it, NumPy loses digits and misreads nulls."""
    import pyarrow
    from pyarrow import types

    try:
        array = cells if hasattr(cells, "null_count") else pyarrow.array(cells)
        array = array if hasattr(array, "chunks") else pyarrow.chunked_array([array])
        if types.is_dictionary(kind := array.type):
            array = pyarrow.chunked_array([chunk.dictionary_decode() for chunk in array.chunks], kind.value_type)
        if types.is_floating(kind := array.type) or types.is_temporal(kind):
            return as_column(array.to_numpy())
        if (types.is_integer(kind) or types.is_boolean(kind)) and not array.null_count:
            return np.asarray(array.to_numpy())
        if types.is_decimal(kind) and kind.scale:
            return np.asarray(array.cast("string").cast("float64").to_numpy())
        return Text(array.cast("large_string").fill_null(""))
    except pyarrow.ArrowException:  # such as lists, or categories of mixed types
        items = cells.to_pylist() if hasattr(cells, "to_pylist") else cells
        return as_column(np.fromiter(items, object))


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
