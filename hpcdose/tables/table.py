"""Named columns, and the one place where a column becomes numbers, readings or categories."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn, Self

import attrs
import numpy as np

from ..arrays import Flags, Floats, Ints
from ..errors import DosingError, TableError, shown, suggestion
from ..files import PathLike, read_text, replacing
from .cells import BLANKS, UNKNOWNS, as_number, category_key, decimal_marks, is_number, key, parse_numbers, split_limit
from .columns import TEXT, Column, Text, as_array, distinct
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
        kept = np.isin(self.hidden_rows, self.rows).any()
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
        if isinstance(column, Text):
            plain = column.cast("float64", self.decimal_mark) if self.decimal_mark else None
        else:
            plain = column if column.dtype.kind in "biuf" else None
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
        places = {category_key(category): place for place, category in enumerate(known)}
        if blank is None:  # a data frame does not keep how an unknown was written
            unknown = next((place for folded, place in places.items() if folded in UNKNOWNS), -1)
            places = {"none": -1} | dict.fromkeys(UNKNOWNS, unknown) | places
        else:
            places = dict.fromkeys(BLANKS, blank) | places
        found = np.array([places.get(category_key(cell), -2) for cell in cells], dtype=np.int64)[index]
        if (odd := found == -2).any():
            self.refuse(name, odd, f"unknown category; {suggestion(cells[index[odd.argmax()]], known)}{remedy}")
        if (found == -1).any():
            lost = self.index is not None and places.get("none", -1) >= 0
            hint = " (pandas reads 'None' as missing, unless keep_default_na=False)" * lost
            self.refuse(name, found == -1, f"the value is missing{hint}; fill it in, or list it as a category")
        return found

    def holds_numbers(self, name: str) -> bool:
        """Whether there is a column `name` that holds numbers, as against labels or remarks."""
        return name in self and any(map(is_number, self.sample(name)))

    def _parse_text(self, name: str, limits: bool) -> tuple[Floats, Ints]:
        column = self._stored(name)
        if isinstance(column, np.ndarray) and column.dtype.kind == "O":  # with an exponent, 1.234 is in no doubt
            column = np.array([f"{c:.16e}" if isinstance(c, float) else c for c in column], object)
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
        columns = [np.where(c != c, None, c) if c.dtype.kind == "f" else c for _, c in named]  # type: ignore[call-overload]
        rows = zip(*(column.tolist() for column in columns), strict=True)
        with replacing(path, self._loss, overwrite=overwrite) as stream:
            stream.writelines(csv_blocks(itertools.chain([[name for name, _ in named]], rows), self.separator))

    def _loss(self, file: Path) -> str | None:
        """Something in the file that the table lacks. Rows may be added, and blanks filled in."""
        try:
            if not (text := read_text(file)).strip():
                return None
            names, columns, rows, separator, has_more = parse_delimited(text, set(self._keys), str(file))
            old = Table(names=names, columns=columns, rows=rows, separator=separator)
            if has_more:
                return "its title, or a column that has no name"
            if gone := [name for name in names if name not in self or name in self.hidden_names]:
                return f"its column {shown(gone[0])}"
            if len(old) > len(self):
                return f"its row {old.rows[-1]}"
            old = self._arranged(old)
            for name in names:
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
        try:
            return old.numbers(name, may_be_blank=True), self.numbers(name, may_be_blank=True)
        except TableError:
            codes: dict[object, float] = {(blank, 0): np.nan for blank in UNKNOWNS}

        def coded(cells: list[str], index: Ints) -> Floats:
            parts = (split_limit(category_key(cell)) for cell in cells)
            meanings = ((as_number(cell) if is_number(cell) else cell, side) for cell, side in parts)
            return np.array([codes.setdefault(meaning, len(codes)) for meaning in meanings], np.float64)[index]

        return coded(*old.distinct(name)), coded(*self.distinct(name))


def listed(rows: Sequence[int] | Ints) -> str:
    """Row numbers, for a message."""
    return ", ".join(map(str, rows[:20])) + (f" and {len(rows) - 20:,} more" if len(rows) > 20 else "")
