"""Named columns, and the one place where a column becomes numbers, readings or categories."""

import collections
import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn, Self

import attrs
import numpy as np

from ..arrays import Flags, Floats, Ints
from ..errors import DosingError, TableError, shown, suggestion
from ..files import PathLike, read_text, replacing
from .cells import (
    BLANKS,
    GROUPED,
    NUMBER,
    TEXT,
    TRUTHS,
    UNKNOWNS,
    Column,
    Text,
    as_array,
    as_number,
    bare,
    category_key,
    decimal_marks,
    distinct,
    is_number,
    key,
    split_limit,
    unguarded,
)
from .delimited import check_csv_name, csv_blocks, parse_delimited

_MOST_PRINTED = 100
_SAS_ZERO = 2.0**-260  # what pandas makes of a zero in a SAS transport file


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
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
        head = self.take(slice(_MOST_PRINTED))
        columns = [
            [name, *(f"{cell:.6g}" if isinstance(cell, float) else repr(str(cell))[1:-1] for cell in cells.tolist())]
            for name, cells in zip(self.names, head.cells, strict=True)
            if name not in self.hidden_names
        ]
        padded = ([cell.rjust(max(map(len, column))) for cell in column] for column in columns)
        return "\n".join([*map("  ".join, zip(*padded, strict=True)), *[f"... of {self!r}"] * (len(self) > len(head))])

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it is frozen, and NumPy before 2.2.5 crashes on a deep copy of text

    def __contains__(self, name: str) -> bool:
        return key(name) in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, name: str) -> Column:
        return self.column(name)

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(key(name), []).append(place)
        return places

    @property
    def cells(self) -> tuple[Column, ...]:
        """One array for each column."""
        return tuple(map(as_array, self._columns))

    def column(self, name: str) -> Column:
        """The cells under `name`. Those of a CSV file are text; `numbers` reads them."""
        return as_array(self._stored(name))

    def _stored(self, name: str) -> Column | Text:
        places = self._places.get(key(name), [])
        if not places:
            raise TableError(f"{self.origin} has no column {shown(name)}; {suggestion(str(name), self.names)}")
        if len(places) > 1:
            raise TableError(f"{self.origin} has {len(places)} columns named {shown(name)}; rename all but one")
        return self._columns[places[0]]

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
        if not self.hidden_rows:
            return ()
        treated = (
            "were read" if np.isin(self.hidden_rows, self.rows).any() else "were left out; unhide them to use them"
        )
        return (f"Hidden rows of {self.origin} ({listed(self.hidden_rows)}) {treated}.",)

    def numbers(self, name: str, *, may_be_blank: bool = False) -> Floats:
        """The column `name` as finite numbers. A blank is an error or, if it `may_be_blank`, NaN.

        A column of nothing but yes and no, or true and false, is 1 and 0.
        """
        values = self._parse(name, limits=False)[0]
        if not may_be_blank and np.isnan(values).any():
            self.refuse(name, np.isnan(values), "the value is missing; fill it in, or remove the row")
        return values

    def readings(self, name: str) -> tuple[Floats, Ints]:
        """The column `name` as numbers, and each one's side: -1 for `<0.05`, 1 for `>30`, and else 0.

        A blank is NaN, and so is a limit that is not stated, as in `BLQ`.
        """
        return self._parse(name, limits=True)

    def categories(self, name: str, known: Sequence[str], *, blank: int | None = None, remedy: str = "") -> Ints:
        """Each row's index among the `known` categories of the column `name`. A refusal adds any `remedy`.

        A blank has the index `blank`, or else that of a category such as "NA", or else is an error.
        """
        cells, index = distinct(self._stored(name))
        places = {category_key(category): place for place, category in enumerate(known)}
        if blank is None:  # a data frame does not keep how an unknown was written
            unknown = next((place for folded, place in places.items() if folded in UNKNOWNS), -1)
            places = {"none": -1} | dict.fromkeys(UNKNOWNS, unknown) | places
        else:
            places = dict.fromkeys(BLANKS, blank) | places
        found = np.array([places.get(category_key(cell), -2) for cell in cells], dtype=np.int64)[index]
        if (found == -2).any():
            self.refuse(
                name, found == -2, f"unknown category; {suggestion(cells[index[found.argmin()]], known)}{remedy}"
            )
        if (found == -1).any():
            lost = self.index is not None and places.get("none", -1) >= 0
            hint = " (pandas reads 'None' as missing, unless keep_default_na=False)" * lost
            self.refuse(name, found == -1, f"the value is missing{hint}; fill it in, or list it as a category")
        return found

    def holds_numbers(self, name: str) -> bool:
        """Whether any cell of the column `name` is a number, as against a column of labels or remarks."""
        column = self._stored(name)
        return any(is_number(cell) for part in (column[:100], column) for cell in distinct(part)[0])

    def is_blank(self, name: str) -> bool:
        """Whether the column `name` holds nothing."""
        column = self._stored(name)
        return all(key(cell) in UNKNOWNS for part in (column[:100], column) for cell in distinct(part)[0])

    def _parse(self, name: str, *, limits: bool) -> tuple[Floats, Ints]:
        column, sides = self._stored(name), np.zeros(len(self), np.int64)
        if column.dtype.kind in "mMScV":
            raise TableError(f"{self.origin}, column {shown(name)} holds {column.dtype}; convert it to plain numbers")
        if isinstance(column, Text):
            plain = column.cast("float64") if self.decimal_mark == "." == self._usual_mark else None
        else:
            plain = column if column.dtype.kind in "biuf" else None
        values, sides = self._parse_text(name, limits) if plain is None else (plain.astype(np.float64), sides)
        if np.isinf(values).any():
            self.refuse(name, np.isinf(values), "not a finite number; correct it")
        values[(values > 0.99 * _SAS_ZERO) & (values < 1.01 * _SAS_ZERO)] = 0.0
        return values, sides

    def _parse_text(self, name: str, limits: bool) -> tuple[Floats, Ints]:
        column, given = self._stored(name), np.full(len(self), np.nan)
        if isinstance(column, np.ndarray) and column.dtype.kind == "O":  # what is already a number is in no doubt
            given[:] = [cell if isinstance(cell, float) else np.nan for cell in column]
            column = np.where(np.isnan(given), column, "")
        cells, index = distinct(column)
        parts = [split_limit(cell) if limits else (cell, 0) for cell in cells]
        cleaned = [bare(cell) for cell, _ in parts]
        unreadable = [not (cell in BLANKS or cell in TRUTHS or NUMBER.fullmatch(cell)) for cell in cleaned]
        if any(unreadable):
            remedy = self._remedy(name, cleaned[unreadable.index(True)])
            self.refuse(name, np.array(unreadable)[index], f"not a number; {remedy}")
        if (doubtful := self._doubtful(cleaned)).any():
            remedy = "the mark may be for decimals or for thousands; use one decimal mark and no thousands marks"
            self.refuse(name, doubtful[index], remedy)
        meanings = dict.fromkeys(BLANKS, np.nan) | TRUTHS
        parsed = np.array([meanings[cell] if cell in meanings else float(cell.replace(",", ".")) for cell in cleaned])
        values = np.where(np.isnan(given), parsed[index], given)
        truths = np.array([cell in TRUTHS for cell in cleaned], bool)[index]
        if truths.any() and not np.isin(np.nan_to_num(values), (0, 1)).all():
            self.refuse(name, truths, "a yes or no among amounts; write the amount in digits")
        return values, np.array([side for _, side in parts], np.int64)[index]

    def _remedy(self, name: str, cell: str) -> str:
        if cell.startswith(("#", "=")):
            return "correct the formula, or open the workbook in a spreadsheet and save it to store its results"
        if self.holds_numbers(name):
            return "write it in digits, with no unit or note, or remove the row if it holds only units or labels"
        return "write it in digits; list a covariate's categories in the design; rename a column that is not to be read"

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
        texts = (as_array(column[:2000]).tolist() for column in self._columns if column.dtype.kind in "TUO")
        marks = decimal_marks(cell.strip() for column in texts for cell in column if isinstance(cell, str))
        if not marks and self.separator != ";":
            return "."
        return marks.pop() if len(marks) == 1 else None

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the table as CSV, at full precision. Only you can read a new file, except on Windows.

        Args:
            path: Where to write. A file there is replaced only if the table has all its rows, columns and values.
            overwrite: Replace it whatever is lost.
        """
        check_csv_name(path)
        named = [(name, c) for name, c in zip(self.names, self.cells, strict=True) if name not in self.hidden_names]
        columns = [np.where(c != c, None, c) if c.dtype.kind == "f" else c for _, c in named]  # type: ignore[call-overload]
        rows = zip(*(column.tolist() for column in columns), strict=True)
        with replacing(path, self._loss, overwrite=overwrite) as stream:
            stream.writelines(csv_blocks(itertools.chain([[name for name, _ in named]], rows), self.separator))

    def _loss(self, file: Path) -> str | None:
        """Something in the file that the table lacks. Rows may be added or reordered, and blanks filled in."""
        try:
            if not (text := read_text(file)).strip():
                return None
            names, columns, rows, separator, has_more = parse_delimited(text, set(self._places), str(file))
            old = Table(names=names, columns=columns, rows=rows, separator=separator)
            if has_more:
                return "its title, or a column that has no name"
            if gone := [name for name in names if name not in self or name in self.hidden_names]:
                return f"its column {shown(gone[0])}"
            before, after = map(np.column_stack, zip(*(self._compared(old, name) for name in names), strict=True))
        except DosingError:
            return "what it holds, which cannot be read as a table"
        changed = (before[: len(self)] != after[: len(old)]) & ~np.isnan(before[: len(self)])
        if (len(old) <= len(self) and not changed.any()) or (row := _unmatched(before, after)) is None:
            return None
        if row < len(self) and changed[row].sum() == 1:
            name = names[changed[row].argmax()]
            return f"{shown(str(old[name][row]))} under {shown(name)} in its row {rows[row]}"
        return f"its row {rows[row]}"

    def _compared(self, old: Table, name: str) -> tuple[Floats, Floats]:
        """A column of the `old` table and of this one, as numbers that are equal where the cells mean the same."""
        try:
            return old.numbers(name, may_be_blank=True), self.numbers(name, may_be_blank=True)
        except TableError:
            codes: dict[object, float] = {(blank, 0): np.nan for blank in UNKNOWNS}

        def coded(table: Table) -> Floats:
            cells, index = distinct(table._stored(name))
            parts = (split_limit(key(unguarded(cell))) for cell in cells)
            meanings = ((as_number(cell) if is_number(cell) else cell, side) for cell, side in parts)
            return np.array([codes.setdefault(meaning, len(codes)) for meaning in meanings], np.float64)[index]

        return coded(old), coded(self)


def _unmatched(before: Floats, after: Floats) -> int | None:
    """An old row for which no new row is left that has all its cells. The fullest rows choose first."""
    patterns, kinds = np.unique(~np.isnan(before), axis=0, return_inverse=True)
    free = np.ones(len(after), bool)
    for kind in np.argsort(-patterns.sum(axis=1)):
        filled, offered = patterns[kind], collections.defaultdict(list)
        for row, cells in zip(np.flatnonzero(free)[::-1], after[free][::-1, filled].tolist(), strict=True):
            offered[tuple(cells)].append(row)
        for row in np.flatnonzero(kinds.ravel() == kind):
            if not (matches := offered[tuple(before[row, filled].tolist())]):
                return int(row)
            free[matches.pop()] = False
    return None


def listed(rows: Sequence[int] | Ints) -> str:
    """Row numbers, for a message."""
    return ", ".join(map(str, rows[:20])) + (f" and {len(rows) - 20:,} more" if len(rows) > 20 else "")
