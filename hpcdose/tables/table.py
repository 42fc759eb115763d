"""Named columns, from whatever a program holds, and the one place where they become numbers or categories."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn, Protocol, Self, cast

import attrs
import numpy as np

from ..arrays import Flags, Floats, Ints
from ..errors import DosingError, TableError, shown, suggestion
from ..files import PathLike, read_text, replacing
from .cells import BLANKS, UNKNOWNS, category_key, decimal_marks, is_number, key, parse_numbers, split_limit
from .columns import TEXT, Column, Text, as_array, as_column, distinct
from .delimited import check_csv_name, check_extent, csv_blocks, parse_delimited

_MOST_PRINTED = 100
_SAS_ZERO = 2.0**-260  # what pandas makes of a zero in a SAS transport file


@attrs.frozen(eq=False, repr=False, slots=False)
class Table:
    """Columns by name, as `read_table` gives them: `table["dose"]`. A name's letter case and spacing do not count.

    Attributes:
        names: The columns' names, as written.
        rows: Each row's number as its owner would give it: for a file, as a spreadsheet does.
        origin: What messages call the table: its file and sheet.
        separator: The mark between a CSV file's cells.
        hidden_rows: The numbers of the rows that a workbook hides.
        hidden_names: The columns that a workbook hides.
        index: The labels of a pandas frame's rows.
    """

    names: tuple[str, ...]
    _columns: tuple[Column | Text, ...]
    rows: Ints
    origin: str = "the table"
    separator: str = ","
    hidden_rows: tuple[int, ...] = ()
    hidden_names: tuple[str, ...] = ()
    index: Column | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"Table({self.origin}: {len(self):,} rows, {len(self.names)} columns)"

    def __str__(self) -> str:
        """The first rows, as a grid."""
        head, columns = self.take(slice(_MOST_PRINTED)), []
        for name, cells in ((n, c) for n, c in zip(self, head.cells, strict=True) if n not in self.hidden_names):
            texts = [name, *(f"{c:.6g}" if isinstance(c, float) else repr(str(c))[1:-1] for c in cells.tolist())]
            columns.append([text.rjust(max(map(len, texts))) for text in texts])
        return "\n".join([*map("  ".join, zip(*columns, strict=True)), *[f"... of {self!r}"] * (len(self) > len(head))])

    def __contains__(self, name: str) -> bool:
        return key(name) in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    @functools.cached_property
    def _keys(self) -> list[str]:
        return [*map(key, self.names)]

    @property
    def cells(self) -> tuple[Column, ...]:
        """One array for each column."""
        return tuple(map(as_array, self._columns))

    def column(self, name: str) -> Column:
        """The cells under `name`. Those of a CSV file are text; `numbers` reads them."""
        return as_array(self._stored(name))

    __getitem__ = column

    def _stored(self, name: str) -> Column | Text:
        if not (count := self._keys.count(folded := key(name))):
            raise TableError(f"{self.origin} has no column {shown(name)}; {suggestion(str(name), self.names)}")
        if count > 1:
            raise TableError(f"{self.origin} has {count} columns named {shown(name)}; rename all but one")
        return self._columns[self._keys.index(folded)]

    def distinct(self, name: str) -> tuple[list[str], Ints]:
        """The different cells under `name` as text, in order of appearance, and each row's index among them."""
        return distinct(self._stored(name))

    def mapped(self, name: str, function: Callable[[str], object]) -> Column:
        """The function's value for each cell under `name`. It is called once for each different cell."""
        cells, index = self.distinct(name)
        return np.array([*map(function, cells)])[index]

    def sample(self, name: str) -> list[str]:
        """A few of the different cells under `name`, without blanks."""
        for part in (column := self._stored(name))[:100], column:
            if sample := [*itertools.islice((cell for cell in distinct(part)[0] if key(cell) not in BLANKS), 20)]:
                break
        return sample

    def where(self, index: int) -> str:
        """What a message calls the row at `index`."""
        return f"{self.origin}, row {self.rows[index]}"

    def refuse(self, name: str, bad: Flags | Ints, remedy: str) -> NoReturn:
        """Raise for the `bad` cells of the column `name`, with the first few and the `remedy`."""
        indices, column = np.flatnonzero(bad) if bad.dtype == bool else np.sort(bad), self.column(name)
        cells = ", ".join(f"row {self.rows[i]} ({shown(str(column[i]))})" for i in indices[:3])
        more = f" and {len(indices) - 3:,} more" if len(indices) > 3 else ""
        raise TableError(f"{self.origin}, column {shown(name)}, {cells}{more}: {remedy}")

    def take(self, picked: Ints | Flags | slice) -> Self:
        """The `picked` rows, which keep their numbers."""
        index = None if self.index is None else self.index[picked]
        return attrs.evolve(self, columns=tuple(c[picked] for c in self._columns), rows=self.rows[picked], index=index)

    def visible(self) -> Self:
        """The rows that its workbook does not hide."""
        return self.take(~np.isin(self.rows, self.hidden_rows)) if self.hidden_rows else self

    def as_dict(self) -> dict[str, Column]:
        """A copy of each column by its name, as `pandas.DataFrame` takes them."""
        return {name: (c := self.column(name)).astype(object if c.dtype == TEXT else c.dtype) for name in self.names}

    @property
    def notes(self) -> tuple[str, ...]:
        """What someone who looks at the file would not see."""
        kept = self.hidden_rows and np.isin(self.hidden_rows, self.rows).any()
        treated = "were read" if kept else "were left out; unhide them to use them"
        return (f"Hidden rows of {self.origin} ({listed(self.hidden_rows)}) {treated}.",) * bool(self.hidden_rows)

    def numbers(self, name: str, *, may_be_blank: bool = False) -> Floats:
        """The column `name` as finite numbers. A blank is an error or, if it `may_be_blank`, NaN.

        A column of nothing but yes and no, or true and false, is 1 and 0.
        """
        return self.readings(name, may_be_blank=may_be_blank, limits=False)[0]

    def readings(self, name: str, *, may_be_blank: bool = True, limits: bool = True) -> tuple[Floats, Ints]:
        """The column `name` as numbers, and each one's side: -1 for `<0.05`, 1 for `>30`, and else 0.

        `BLQ` states no number, so it is NaN. Without `limits`, any is refused. `may_be_blank` is as for `numbers`.
        """
        column, sides = self._stored(name), np.zeros(len(self), np.int64)
        if column.dtype.kind in "mMScV":
            raise TableError(f"{self.origin}, column {shown(name)} holds {column.dtype}; convert it to plain numbers")
        plain = as_array(column) if column.dtype.kind in "biuf" else None
        if isinstance(column, Text) and self.decimal_mark:
            plain = column.cast("float64", self.decimal_mark)
        values, sides = self._parse_text(name, limits) if plain is None else (plain.astype(np.float64), sides)
        if np.isinf(values).any():
            self.refuse(name, np.isinf(values), "not a finite number; correct it")
        if not may_be_blank and (blank := np.isnan(values) & (sides == 0)).any():
            self.refuse(name, blank, "the value is missing; fill it in, or remove the row")
        values[(values > 0.99 * _SAS_ZERO) & (values < 1.01 * _SAS_ZERO)] = 0.0
        return values, sides

    def categories(self, name: str, known: Sequence[str], *, blank: int | None = None, remedy: str = "") -> Ints:
        """Each row's index among the `known` categories of the column `name`. A refusal adds any `remedy`.

        A blank has the index `blank`, or else that of a category such as "NA", or else is an error.
        """
        cells, index = self.distinct(name)
        places, missing = {category_key(each): at for at, each in enumerate(known)}, -1 if blank is None else blank
        # A data frame does not keep how an unknown was written.
        unknown = next((place for folded, place in places.items() if folded in UNKNOWNS), missing)
        places = {"none": missing} | dict.fromkeys(UNKNOWNS, unknown) | places
        found = np.array([places.get(category_key(cell), -2) for cell in cells], dtype=np.int64)[index]
        if (odd := found == -2).any():
            self.refuse(name, odd, f"unknown category; {suggestion(cells[index[odd.argmax()]], known)}{remedy}")
        if (found == -1).any():
            hint = " (pandas reads 'None' as missing, unless keep_default_na=False)" * (places.get("none", -1) >= 0)
            self.refuse(name, found == -1, f"the value is missing{hint}; fill it in, or list it as a category")
        return found

    def holds_numbers(self, name: str) -> bool:
        """Whether there is a column `name` that holds numbers, as against labels or remarks."""
        return name in self and any(map(is_number, self.sample(name)))

    def _parse_text(self, name: str, limits: bool) -> tuple[Floats, Ints]:
        if (column := self._stored(name)).dtype.kind == "O":  # with an exponent, 1.234 is in no doubt
            column = np.array([f"{c:.16e}" if isinstance(c, float) else c for c in as_array(column)], object)
        cells, index = distinct(column)
        parts = [split_limit(cell) if limits else (cell, 0) for cell in cells]
        values, faults = parse_numbers([cell for cell, _ in parts], self.decimal_mark)
        for remedy, found in faults.items():
            if any(found):
                self.refuse(name, np.array(found)[index], remedy)
        return values[index], np.array([side for _, side in parts], np.int64)[index]

    @functools.cached_property
    def decimal_mark(self) -> str | None:
        """The mark that goes with the separator, if the first rows agree. Beside semicolons, they must show a comma."""
        texts = (as_array(column[:2000]).tolist() for column in self._columns if column.dtype.kind in "TUO")
        marks = decimal_marks(cell.strip() for column in texts for cell in column if isinstance(cell, str))
        return ("," if marks == {","} else None) if self.separator == ";" else None if "," in marks else "."

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the table as CSV, at full precision. Only you can read a new file, except on Windows.

        Args:
            path: Where to write. A file there is replaced only if the table has all its rows, columns and values.
            overwrite: Replace it whatever is lost.
        """
        check_csv_name(path)
        named = [(name, c) for name, c in zip(self.names, self.cells, strict=True) if name not in self.hidden_names]
        columns = [np.where(c != c, None, c) if c.dtype.kind in "fO" else c for _, c in named]  # type: ignore[call-overload]
        rows = zip(*(column.tolist() for column in columns), strict=True)
        with replacing(path, self._loss, overwrite=overwrite) as stream:
            stream.writelines(csv_blocks(itertools.chain([[name for name, _ in named]], rows), self.separator))

    def _loss(self, file: Path) -> str | None:
        """Something in the file that the table lacks. Rows may be added, and blanks filled in."""
        try:
            names, columns, rows, separator, has_more = parse_delimited(read_text(file), set(self._keys), str(file))
            old = Table(names, columns, rows, str(file), separator)
            if has_more:
                return "its title, or a column that has no name"
            if gone := [name for name in names if name not in self or name in self.hidden_names]:
                return f"its column {shown(gone[0])}"
            if len(old) > len(self):
                return f"its row {old.rows[-1]}"
            for name in (old := self._arranged(old)):
                before, after = self._compared(old, name)
                for row in np.flatnonzero((before != after[: len(old)]) & ~np.isnan(before))[:1]:
                    return f"{shown(str(old[name][row]))} under {shown(name)} in its row {old.rows[row]}"
        except DosingError:
            return "what it holds, which cannot be read as an earlier version"
        return None

    def _arranged(self, old: Table) -> Table:
        """An earlier version's rows, in the order that they would have here."""
        return old

    def _compared(self, old: Table, name: str) -> tuple[Floats, Floats]:
        """A column of the `old` table and of this one, as numbers that are equal where the cells mean the same."""
        try:  # a limit stands for the next number beyond it
            parts = (table.readings(name) for table in (old, self))
            before, after = (np.where(side, np.nextafter(np.nan_to_num(n), side * 1e308), n) for n, side in parts)
        except TableError:
            texts = np.concatenate([table.mapped(name, category_key).astype(str) for table in (old, self)])
            codes = np.where(np.isin(texts, [*UNKNOWNS]), np.nan, np.unique(texts, return_inverse=True)[1])
            before, after = np.split(codes, [len(old)])
        return before, after


def listed(rows: Sequence[int] | Ints) -> str:
    """Row numbers, for a message."""
    return ", ".join(map(str, rows[:20])) + (f" and {len(rows) - 20:,} more" if len(rows) > 20 else "")


class Frame(Protocol):
    """A pandas or Polars data frame, or anything else with named columns."""

    @property
    def columns(self) -> Iterable[object]: ...
    def __getitem__(self, name: str, /) -> object: ...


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
