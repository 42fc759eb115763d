"""A column, from NumPy, pandas, Polars or Arrow. Each reads as its CSV would."""

import operator

import numpy as np
from numpy.typing import NDArray
lazy import pyarrow
lazy from pyarrow import compute, types

from ..arrays import Flags, Ints

TEXT = np.dtypes.StringDType()
type Column = NDArray[np.generic]


class Text:
    """A column of text that stays with Arrow, which is far quicker than NumPy at all that we do with it."""

    dtype = TEXT

    def __init__(self, array: pyarrow.ChunkedArray) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: Ints | Flags | slice) -> Text:
        if isinstance(rows, slice):
            return Text(self.array[rows])
        return Text(self.array.filter(rows) if rows.dtype == bool else self.array.take(rows))

    @property
    def is_even(self) -> bool:
        """Whether all the cells that are not empty have one length."""
        return len({*compute.unique(compute.binary_length(self.array)).to_pylist()} - {0}) <= 1

    def cast(self, kind: str, mark: str = ".") -> Column | None:
        """The column as this Arrow type, or None unless every cell is empty or plainly of it. `mark` is decimal."""
        empty = compute.equal(self.array, "")
        cells = compute.if_else(empty, None, self.array) if compute.any(empty).as_py() else self.array
        if mark == ",":  # beside which a point is in doubt
            cells = compute.replace_substring(compute.replace_substring(cells, ".", "?"), ",", ".")
        try:
            cells[:100].cast(kind)  # failing is slow, so fail early
            return np.asarray(cells.cast(kind).to_numpy())
        except pyarrow.ArrowInvalid:
            return None


def as_array(column: Column | Text) -> Column:
    return np.array(column.array.to_numpy(), TEXT) if isinstance(column, Text) else column


def as_text(column: Column | Text) -> Column:
    """The cells as a CSV file would hold them."""
    if (cells := as_array(column)).dtype.kind in "OS":
        return np.array([*map(str, cells)], TEXT)
    return np.where(cells != cells, "", cells.astype(TEXT))


def filled(column: Column | Text) -> Flags:
    """Which cells of a column of text hold more than spaces."""
    if isinstance(column, Text):
        return np.asarray(compute.not_equal(compute.utf8_trim_whitespace(column.array), "").to_numpy(), bool)
    return np.asarray(np.strings.strip(column.astype(TEXT)) != "")


def distinct(column: Column | Text) -> tuple[list[str], Ints]:
    """A column's different cells as text, in order of appearance, and each row's index among them."""
    if isinstance(column, Text):
        coded = column.array.dictionary_encode().combine_chunks()
        return coded.dictionary.to_pylist(), coded.indices.to_numpy().astype(np.int64)
    if column.dtype.kind in "biufM":
        cells, first, index = np.unique(column, return_index=True, return_inverse=True)
        order = np.argsort(first)
        return cells[order].astype(TEXT).tolist(), np.argsort(order)[index]
    texts = column.tolist() if column.dtype.kind in "TU" else [*map(str, column)]
    places = {cell: place for place, cell in enumerate(dict.fromkeys(texts))}
    return [*places], np.fromiter(map(places.__getitem__, texts), np.int64, len(texts))


def as_column(cells: object) -> Column | Text:
    """A null is blank, and a float32 is the decimal that it prints as."""
    is_pandas_own = hasattr(cells, "array") and not isinstance(getattr(cells, "dtype", None), np.dtype)
    if is_pandas_own or hasattr(cells, "null_count"):  # or Arrow's, or that of Polars
        return _from_arrow(cells.to_arrow() if hasattr(cells, "to_arrow") else cells)
    if hasattr(type(cells), "filled"):  # a masked array
        return np.where(np.ma.getmaskarray(cells), "", np.asarray(cells).astype(TEXT))  # type: ignore[call-overload]
    column = np.asarray(cells, dtype=object if isinstance(cells, list | tuple) else None)
    if column.dtype.kind == "f" and column.itemsize < 8:
        return column.astype(TEXT).astype(np.float64)
    if column.dtype.kind != "O" or column.ndim > 1:
        return column
    kinds = set(map(type, column.flat))
    if kinds <= {float, np.float64, type(None)}:
        return column.astype(np.float64)
    return np.where(np.vectorize(operator.is_none)(column), "", column) if type(None) in kinds else column


def _from_arrow(cells: pyarrow.Array) -> Column | Text:
    """A column of a type that NumPy lacks. Left to convert it, NumPy loses digits and misreads nulls."""
    try:
        array = cells if hasattr(cells, "null_count") else pyarrow.array(cells)
        array = array if hasattr(array, "chunks") else pyarrow.chunked_array([array])
        array = compute.dictionary_decode(array)
        if types.is_floating(kind := array.type) or types.is_temporal(kind):
            return as_column(array.to_numpy())
        if (types.is_integer(kind) or types.is_boolean(kind)) and not array.null_count:
            return np.asarray(array.to_numpy())
        if types.is_decimal(kind) and kind.scale:
            return np.asarray(array.cast("string").cast("float64").to_numpy())
        return Text(array.cast("large_string").fill_null(""))
    except pyarrow.ArrowException:  # such as lists, or categories of mixed types
        return as_column(np.fromiter(cells.to_pylist() if hasattr(cells, "to_pylist") else cells, object))
