"""Named columns from any source, and the one place where a column becomes numbers or categories."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NoReturn, Protocol, Self, cast

import attrs
import numpy as np
from numpy.typing import NDArray

from ..arrays import Flags, Floats, Ints
from ..errors import LimitError, TableError, shown, suggestion
from ..files import PathLike, replacing
from .cells import BLANKS, GROUPED, NUMBER, TEXT, UNKNOWNS, Column, bare, decimal_marks, distinct, is_number
from .cells import category_key as category_key
from .cells import key as key
from .writing import check_csv_name, csv_blocks

MOST_ROWS = 20_000_000
SOURCES = ("policy", "external", "history", "override")


class Frame(Protocol):
    """A pandas or Polars data frame, or anything else with named columns."""

    @property
    def columns(self) -> Iterable[object]: ...
    def __getitem__(self, name: str, /) -> object: ...


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class Table:
    """Columns by name, as `read_table` gives them. Names are matched whatever their letter case and spacing.

    Attributes:
        names: The columns' names, as written.
        cells: One array for each column.
        rows: Each row's number as its owner would give it: for a file, as a spreadsheet does.
        origin: What messages call the table: its file and sheet.
        separator: The mark between a CSV file's cells.
        hidden_rows: The numbers of the rows that a workbook hides.
        hidden_names: The columns that a workbook hides.
        index: The labels of a pandas frame's rows.
    """

    names: tuple[str, ...]
    cells: tuple[Column, ...]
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

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it is frozen, and NumPy before 2.2.5 crashes on a deep copy of text

    def __contains__(self, name: str) -> bool:
        return key(name) in self._places

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(key(name), []).append(place)
        return places

    def column(self, name: str) -> Column:
        """The cells under `name`."""
        places = self._places.get(key(name), [])
        if not places:
            raise TableError(f"{self.origin} has no column {shown(name)}; {suggestion(name, self.names)}")
        if len(places) > 1:
            raise TableError(f"{self.origin} has {len(places)} columns named {shown(name)}; rename all but one")
        return self.cells[places[0]]

    def where(self, index: int) -> str:
        """What a message calls the row at `index`."""
        return f"{self.origin}, row {self.rows[index]}"

    def refuse(self, name: str, bad: Flags, remedy: str) -> NoReturn:
        """Raise for the `bad` cells of the column `name`, with the first few and the `remedy`."""
        indices, column = np.flatnonzero(bad), self.column(name)
        cells = ", ".join(f"row {self.rows[i]} ({shown(str(column[i]))})" for i in indices[:3])
        more = f" and {len(indices) - 3:,} more" if len(indices) > 3 else ""
        raise TableError(f"{self.origin}, column {shown(name)}, {cells}{more}: {remedy}")

    def take(self, picked: Ints | Flags) -> Self:
        """The `picked` rows, which keep their numbers."""
        index = None if self.index is None else self.index[picked]
        return attrs.evolve(self, cells=tuple(c[picked] for c in self.cells), rows=self.rows[picked], index=index)

    def visible(self) -> Self:
        """The rows that its workbook does not hide."""
        return self.take(~np.isin(self.rows, self.hidden_rows)) if self.hidden_rows else self

    def as_dict(self) -> dict[str, Column]:
        """A copy of each column by its name, as `pandas.DataFrame` takes them."""
        return {name: self.column(name).astype(object if c.dtype == TEXT else c.dtype) for name, c in self._named}

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the table as CSV, at full precision, and so that only its owner can read it.

        Args:
            path: Where to write. A file there is replaced only if the table has all its rows, columns and values.
            overwrite: Replace it whatever is lost.
        """
        from .losses import first_loss  # which reads tables

        check_csv_name(path)
        shown_columns = [(name, cells) for name, cells in self._named if name not in self.hidden_names]
        columns = [np.where(c != c, None, c) if c.dtype.kind == "f" else c for _, c in shown_columns]  # type: ignore[call-overload]
        rows = zip(*(column.tolist() for column in columns), strict=True)
        with replacing(path, lambda file: first_loss(file, self), overwrite=overwrite) as stream:
            stream.writelines(csv_blocks(itertools.chain([[name for name, _ in shown_columns]], rows), self.separator))

    @property
    def _named(self) -> list[tuple[str, Column]]:
        return list(zip(self.names, self.cells, strict=True))

    @property
    def notes(self) -> tuple[str, ...]:
        """What someone who looks at the file would not see."""
        if not self.hidden_rows:
            return ()
        treated = (
            "were read" if np.isin(self.hidden_rows, self.rows).any() else "were left out; unhide them to use them"
        )
        return (f"Hidden rows of {self.origin} ({listed(self.hidden_rows)}) {treated}.",)

    def numbers(self, name: str, *, may_be_blank: bool = False) -> Floats:
        """The column `name` as finite numbers. A blank is an error or, if it `may_be_blank`, NaN."""
        column = self.column(name)
        if column.dtype.kind in "mMScV":
            raise TableError(f"{self.origin}, column {shown(name)} holds {column.dtype}; convert it to plain numbers")
        if column.dtype.kind in "biuf":
            values = column.astype(np.float64)
        elif column.dtype.kind == "O":  # what is already a number is in no doubt
            given = np.array([isinstance(cell, float) for cell in column], dtype=bool)
            values = self._parse(name, np.where(given, "", column).astype(TEXT))
            values[given] = column[given]
        else:
            values = self._parse(name, column.astype(TEXT, copy=False))
        if not np.isfinite(values).all():
            if np.isinf(values).any():
                self.refuse(name, np.isinf(values), "not a finite number; correct it")
            if not may_be_blank:
                self.refuse(name, np.isnan(values), "the value is missing; fill it in, or remove the row")
        return values

    def categories(self, name: str, known: Sequence[str], *, blank: int | None = None) -> Ints:
        """Each row's index among the `known` categories of the column `name`.

        A blank has the index `blank`, or else that of a category such as "NA", or else is an error.
        """
        cells, index = distinct(self.column(name))
        places = {category_key(category): place for place, category in enumerate(known)}
        if blank is None:  # a data frame does not keep how an unknown was written
            unknown = next((place for folded, place in places.items() if folded in UNKNOWNS), -1)
            places = {"none": -1} | dict.fromkeys(UNKNOWNS, unknown) | places
        else:
            places = dict.fromkeys(BLANKS, blank) | places
        found = np.array([places.get(category_key(cell), -2) for cell in cells], dtype=np.int64)[index]
        if (found == -2).any():
            self.refuse(name, found == -2, f"unknown category; {suggestion(cells[index[found.argmin()]], known)}")
        if (found == -1).any():
            lost = self.index is not None and places.get("none", -1) >= 0
            hint = " (pandas reads 'None' as missing, unless keep_default_na=False)" * lost
            self.refuse(name, found == -1, f"the value is missing{hint}; fill it in, or list it as a category")
        return found

    def own_doses(self, name: str = "source") -> Flags:
        """Which rows had the policy's own dose, by the column `name`. A blank is the policy's."""
        return np.equal(self.categories(name, SOURCES, blank=0), 0)

    def aligned(self, given: object, name: str) -> object:
        """The argument `name`, `given` for each row. Beside a pandas frame, a Series is matched by its labels."""
        labels = _index_of(given)
        if labels is None or self.index is None or np.array_equal(labels, self.index):
            return given
        places = {label: place for place, label in enumerate(labels.tolist())}
        if not len(places) == len(labels) == len(self) or places.keys() != set(self.index.tolist()):
            raise TableError(
                f"{name} has an index that is not the frame's; reindex it, or pass an array in the frame's order"
            )
        return np.asarray(given)[[places[label] for label in self.index.tolist()]]

    def holds_numbers(self, name: str) -> bool:
        """Whether any cell of the column `name` is a number, as against a column of labels or remarks."""
        column = self.column(name)
        if column.dtype.kind in "biuf":
            return bool(np.isfinite(column).any())
        return any(is_number(str(cell)) for cell in column[:100]) or any(map(is_number, distinct(column)[0]))

    def _parse(self, name: str, texts: NDArray[np.str_]) -> Floats:
        # Python reads 1_0 as 10.
        if self.decimal_mark == "." == self._usual_mark and not (np.strings.find(texts, "_") >= 0).any():
            try:
                return np.where(texts == "", "nan", texts).astype(np.float64)
            except ValueError:
                pass  # some cell is NA, unreadable or has a decimal comma

        cells, index = distinct(texts)
        cleaned = [bare(cell) for cell in cells]
        unreadable = np.array([cell not in BLANKS and not NUMBER.fullmatch(cell) for cell in cleaned], dtype=bool)
        if unreadable.any():
            self.refuse(name, unreadable[index], f"not a number; {self._remedy(name, cleaned[unreadable.argmax()])}")
        doubtful = self._doubtful(cleaned)
        if doubtful.any():
            remedy = "the mark may be for decimals or for thousands; use one decimal mark and no thousands marks"
            self.refuse(name, doubtful[index], remedy)
        return np.array([np.nan if cell in BLANKS else float(cell.replace(",", ".")) for cell in cleaned])[index]

    def _remedy(self, name: str, cell: str) -> str:
        if cell.startswith(("#", "=")):
            return "correct the formula, or open the workbook in a spreadsheet and save it to store its results"
        if cell.startswith((">", "≥")):
            return (
                "the limit would understate it, so enter the value itself or, until that is known, the most it can be"
            )
        if self.holds_numbers(name):
            return "write it in digits, with no unit or note"
        if key(name) == "efficacy":
            return "record a measured amount or, for Calibrated, which needs no efficacy, rename or remove the column"
        if key(name) in ("dose", "toxicity"):
            return "record a measured amount, in digits"
        return "write it in digits or, for a covariate, list its categories"

    def _doubtful(self, cells: list[str]) -> Flags:
        """Which cells, such as 1,234, the column and the rest of the table leave open to two readings."""
        marks = decimal_marks(cells)
        if not marks and self.decimal_mark == self._usual_mark:  # other columns can confirm that, never overrule it
            marks = {self._usual_mark}
        sure = marks.pop() if len(marks) == 1 else None
        return np.array([bool(GROUPED.fullmatch(cell)) and cell[-4] != sure for cell in cells], dtype=bool)

    @property
    def _usual_mark(self) -> str:
        return "," if self.separator == ";" else "."

    @functools.cached_property
    def decimal_mark(self) -> str | None:
        """The mark that the first rows show. None if they show both, or if semicolons hint at an unseen comma."""
        texts = (column[:2000].tolist() for column in self.cells if column.dtype.kind in "TUO")
        marks = decimal_marks(cell.strip() for column in texts for cell in column if isinstance(cell, str))
        if not marks and self.separator != ";":
            return "."
        return marks.pop() if len(marks) == 1 else None


def listed(rows: Sequence[int] | Ints) -> str:
    """Row numbers, for a message."""
    return ", ".join(map(str, rows[:20])) + (f" and {len(rows) - 20:,} more" if len(rows) > 20 else "")


def names_in(given: object) -> list[object] | None:
    """The names of a mapping, data frame, pandas row, named tuple or record array. None if it has none."""
    if isinstance(given, (np.ndarray, np.void)):
        return list(given.dtype.names) if given.dtype.names else None
    if isinstance(given, Mapping):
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


def _named_levels(given: object, names: Iterable[object]) -> dict[str, Column]:
    """A pandas frame's index, where it has a name, is a column, as in the frame's CSV."""
    if not (hasattr(given, "iloc") and hasattr(given, "columns") and hasattr(given, "index")):
        return {}
    taken = set(map(key, names))
    return {
        name: as_column(given.index.get_level_values(level))
        for level, name in enumerate(given.index.names)
        if isinstance(name, str) and key(name) not in taken
    }


def as_column(cells: object) -> Column:
    """An array that reads as its CSV would: a null is blank, and a float32 is the decimal that it prints as."""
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


def as_table(given: object) -> Table | None:
    """Named columns, or a list of named rows, as a table whose rows count from 0. None if there are no names."""
    if isinstance(given, Table):
        return given
    if hasattr(type(given), "collect"):  # a Polars LazyFrame
        given = given.collect()  # type: ignore[attr-defined]
    if isinstance(given, list) and given and names_in(given[0]) is not None:
        rows = [{name: _cell(row, name) for name in names_in(row) or ()} for row in given]
        given = {name: [row.get(name) for row in rows] for name in dict.fromkeys(n for row in rows for n in row)}
    names = names_in(given)
    if names is None:
        return None
    if len(set(names)) < len(names):
        raise TableError("the table has two columns with one name; rename one of them")
    levels = _named_levels(given, names)
    names, cells = [*levels, *names], (*levels.values(), *(as_column(_cell(given, name)) for name in names))
    if len({column.shape for column in cells}) != 1 or cells[0].ndim != 1:
        raise TableError("a table needs columns of equal length, each with one value for each patient")
    if len(cells[0]) > MOST_ROWS:
        raise LimitError(f"the table has more than {MOST_ROWS:,} rows; split it")
    table = Table(names=tuple(map(str, names)), cells=cells, rows=np.arange(len(cells[0])), index=_index_of(given))
    if isinstance(given, Mapping):  # whose Series may each have their own order
        table = attrs.evolve(table, index=next((i for i in map(_index_of, given.values()) if i is not None), None))
        if table.index is not None:
            return attrs.evolve(table, cells=tuple(as_column(table.aligned(given[n], shown(n))) for n in names))
    return table


def as_row(given: object) -> Table | None:
    """One named row as a table. None if there are no names."""
    names = names_in(given)
    if names is None:
        return None
    cells = tuple(np.ravel(as_column(_cell(given, name))) for name in names)
    if any(len(column) != 1 for column in cells):
        raise TableError("one patient's context needs one value for each name; for many, use the batch calls")
    return Table(names=tuple(map(str, names)), cells=cells, rows=np.zeros(1, np.int64), origin="the context")
