"""Named columns from any source, and the one place where a cell becomes a number or a category."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NoReturn, Protocol, TypeAlias, cast

import attrs
import numpy as np
from numpy.typing import NDArray

from ..errors import LimitError, TableError, shown, suggestion
from ..kernels.backend.compile import Flags, Floats, Ints

MOST_ROWS = 20_000_000
TEXT = np.dtypes.StringDType()
Column: TypeAlias = NDArray[np.generic]

BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat"})
_TRUTHS = {"true": "1", "false": "0"}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)  # a thousand, or three decimals
# Thousands marks that cannot be decimal: spaces, apostrophes, or one mark followed by the other.
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([ '’]|,(?=.*\.)|\.(?=.*,))\d{3}(\1\d{3})*([.,]\d+)?", re.ASCII)


class Frame(Protocol):
    """A pandas or Polars data frame, or anything else with named columns."""

    @property
    def columns(self) -> Iterable[object]: ...
    def __getitem__(self, name: str, /) -> object: ...


def key(name: object) -> str:
    """A name or category as it is matched: letter case and stray spaces do not count."""
    return " ".join(str(name).split()).casefold()


def category_key(cell: object) -> str:
    """As `key`, and 1, 1.0 and 1,0 are one category."""
    folded = key(cell)
    whole = re.fullmatch(r"(-?\d+)[.,]0{1,2}", folded)
    return whole[1] if whole else folded


def distinct(column: Column) -> tuple[list[str], Ints]:
    """A column's different cells as text, in order of appearance, and each row's index among them."""
    seen: dict[object, int] = {}
    cells = (column if column.dtype.kind in "TiubS" else column.astype(TEXT)).tolist()
    index = np.fromiter((seen.setdefault(cell, len(seen)) for cell in cells), np.int64, len(cells))
    return [str(cell) for cell in seen], index


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class Table:
    """Columns by name. `rows` numbers each row as its owner would: for a file, as a spreadsheet does."""

    names: tuple[str, ...]
    cells: tuple[Column, ...]
    rows: Ints
    origin: str = "the table"
    separator: str = ","

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"Table({self.origin}: {len(self):,} rows, {len(self.names)} columns)"

    def __contains__(self, name: str) -> bool:
        return key(name) in self._places

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(key(name), []).append(place)
        return places

    def column(self, name: str) -> Column:
        places = self._places.get(key(name), [])
        if not places:
            raise TableError(f"{self.origin} has no column {shown(name)}; {suggestion(name, self.names)}")
        if len(places) > 1:
            raise TableError(f"{self.origin} has {len(places)} columns named {shown(name)}; rename all but one")
        return self.cells[places[0]]

    def where(self, index: int) -> str:
        return f"{self.origin}, row {self.rows[index]}"

    def refuse(self, name: str, bad: Flags, remedy: str) -> NoReturn:
        """Raise for the bad cells of a column, naming the first few."""
        indices, column = np.flatnonzero(bad), self.column(name)
        cells = ", ".join(f"row {self.rows[i]} ({shown(str(column[i]))})" for i in indices[:3])
        more = f" and {len(indices) - 3:,} more" if len(indices) > 3 else ""
        raise TableError(f"{self.origin}, column {shown(name)}, {cells}{more}: {remedy}")

    def numbers(self, name: str, *, may_be_blank: bool = False) -> Floats:
        """A column of finite numbers. A blank is an error or, if allowed, NaN."""
        column = self.column(name)
        if column.dtype.kind in "mMScV":
            raise TableError(f"{self.origin}, column {shown(name)} holds {column.dtype}; convert it to plain numbers")
        values = column.astype(np.float64) if column.dtype.kind in "biuf" else self._parse(name, column.astype(TEXT))
        if not np.isfinite(values).all():
            if np.isinf(values).any():
                self.refuse(name, np.isinf(values), "not a finite number; correct it")
            if not may_be_blank:
                self.refuse(name, np.isnan(values), "the value is missing; fill it in, or remove the row")
        return values

    def categories(self, name: str, known: Sequence[str], *, blank: int | None = None) -> Ints:
        """Each row's index among the known categories. A blank is an error, or the index `blank`."""
        cells, index = distinct(self.column(name))
        places = dict.fromkeys(BLANKS, -1 if blank is None else blank)
        places |= {category_key(category): place for place, category in enumerate(known)}
        found = np.array([places.get(category_key(cell), -2) for cell in cells], dtype=np.int64)[index]
        if (found == -2).any():
            self.refuse(name, found == -2, f"unknown category; {suggestion(cells[index[found.argmin()]], known)}")
        if (found == -1).any():
            self.refuse(name, found == -1, "the value is missing; fill it in, or list it as a category")
        return found

    def holds_numbers(self, name: str) -> bool:
        """Whether any cell is a number, as against a column of labels or remarks."""
        return any(is_number(str(cell)) for cell in self.column(name))

    def _parse(self, name: str, texts: NDArray[np.str_]) -> Floats:
        if (
            self.decimal_mark == "." == self._usual_mark and not (np.strings.find(texts, "_") >= 0).any()
        ):  # Python reads 1_0 as 10
            try:
                return np.where(texts == "", "nan", texts).astype(np.float64)
            except ValueError:
                pass  # some cell is NA, unreadable or has a decimal comma

        cells, index = distinct(texts)
        cleaned = [_bare(cell) for cell in cells]
        unreadable = np.array([cell not in BLANKS and not _NUMBER.fullmatch(cell) for cell in cleaned], dtype=bool)
        if unreadable.any():
            remedy = "write it in digits, with no unit or note" if self.holds_numbers(name) else "list its categories"
            self.refuse(name, unreadable[index], f"not a number; {remedy}")
        doubtful = self._doubtful(cleaned)
        if doubtful.any():
            remedy = "the mark may be for decimals or for thousands; use one decimal mark and no thousands marks"
            self.refuse(name, doubtful[index], remedy)
        return np.array([np.nan if cell in BLANKS else float(cell.replace(",", ".")) for cell in cleaned])[index]

    def _doubtful(self, cells: list[str]) -> Flags:
        """Which cells, such as 1,234, the column and the rest of the table leave open to two readings."""
        marks = _decimal_marks(cells)
        if not marks and self.decimal_mark == self._usual_mark:  # other columns can confirm that, never overrule it
            marks = {self._usual_mark}
        sure = marks.pop() if len(marks) == 1 else None
        return np.array([bool(_GROUPED.fullmatch(cell)) and cell[-4] != sure for cell in cells], dtype=bool)

    @property
    def _usual_mark(self) -> str:
        return "," if self.separator == ";" else "."

    @functools.cached_property
    def decimal_mark(self) -> str | None:
        """The mark that the first rows show. None if they show both, or if semicolons hint at an unseen comma."""
        texts = (column[:2000].tolist() for column in self.cells if column.dtype.kind in "TUO")
        marks = _decimal_marks(str(cell).strip() for column in texts for cell in column)
        if not marks and self.separator != ";":
            return "."
        return marks.pop() if len(marks) == 1 else None


def _bare(cell: str) -> str:
    """A cell without the decoration that leaves its number in no doubt."""
    folded = key(cell).replace("−", "-")
    grouped = _THOUSANDS.fullmatch(folded)
    return folded.replace(grouped[1], "") if grouped else _TRUTHS.get(folded, folded)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_bare(cell)))


def _decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some cell shows to be decimal."""
    marks: set[str] = set()
    for cell in cells:
        mark = "," if "," in cell else "." if "." in cell else None
        if mark and mark not in marks and _NUMBER.fullmatch(cell) and not _GROUPED.fullmatch(cell):
            marks.add(mark)
    return marks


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


def _as_column(cells: object) -> Column:
    if hasattr(type(cells), "filled"):  # a masked array
        return np.where(np.ma.getmaskarray(cells), "", np.asarray(cells).astype(TEXT))  # type: ignore[call-overload]
    return np.asarray(cells, dtype=object if isinstance(cells, list | tuple) else None)


def as_table(given: object) -> Table | None:
    """Named columns, or a list of named rows, as a table whose rows count from 0. None if there are no names."""
    if isinstance(given, Table):
        return given
    if isinstance(given, list) and given and names_in(given[0]) is not None:
        rows = [{name: _cell(row, name) for name in names_in(row) or ()} for row in given]
        given = {name: [row.get(name) for row in rows] for name in dict.fromkeys(n for row in rows for n in row)}
    names = names_in(given)
    if names is None:
        return None
    if len(set(names)) < len(names):
        raise TableError("the table has two columns with one name; rename one of them")
    cells = tuple(_as_column(_cell(given, name)) for name in names)
    if len({column.shape for column in cells}) != 1 or cells[0].ndim != 1:
        raise TableError("a table needs columns of equal length, each with one value for each patient")
    if len(cells[0]) > MOST_ROWS:
        raise LimitError(f"the table has more than {MOST_ROWS:,} rows; split it")
    return Table(names=tuple(map(str, names)), cells=cells, rows=np.arange(len(cells[0])))


def as_row(given: object) -> Table | None:
    """One named row as a table. None if there are no names."""
    names = names_in(given)
    if names is None:
        return None
    cells = tuple(np.ravel(_as_column(_cell(given, name))) for name in names)
    if any(len(column) != 1 for column in cells):
        raise TableError("one patient's context needs one value for each name; for many, use the batch calls")
    return Table(names=tuple(map(str, names)), cells=cells, rows=np.zeros(1, np.int64), origin="the context")
