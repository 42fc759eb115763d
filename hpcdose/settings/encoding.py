"""How named rows and tables become contexts, and back; and how columns put rows in groups."""

import functools
import hashlib
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from ..arrays import Floats, Ints
from ..errors import ConfigError, LimitError, TableError, shown
from ..tables import TEXT, UNKNOWNS, Column, Table, as_row, category_key, key, unguarded
from .checks import each, number, text
from .covariates import Categorical, Covariate, Intercept, Numeric, width

_NUMBERS = frozenset({float, int, bool, np.float64, np.int64})
_HASHES, _MISSING, _LARGEST = 2.0**52, -(2.0**52), 1e200
_NAN = (math.nan,)
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?(e-\d+)?", re.ASCII)
MOST_GROUPS = 1000

# Columns whose values are the groups. A mapping can also give the points at which to cut a numeric one.
type By = str | Sequence[str] | Mapping[str, Sequence[float] | None]


class Label(NamedTuple):
    """A column that only says which group a patient is in. Each of its values enters the context as one number."""

    name: str


def label_of(cell: object) -> float:
    """A number stands for itself, as it does in a bare array, and other text for a hash that no such number reaches."""
    if (folded := category_key(cell)) in UNKNOWNS:
        return _MISSING
    if _PLAIN_NUMBER.fullmatch(folded) and abs(number := float(folded)) < _HASHES:
        return number + 0.0  # not -0
    return _HASHES + int.from_bytes(hashlib.blake2b(folded.encode(errors="replace"), digest_size=6).digest())


@functools.lru_cache(64)
def _keys_of(names: tuple[object, ...]) -> list[str]:
    if len(set(keys := [*map(key, names)])) < len(keys):
        raise TableError(f"the context has two values named {max(keys, key=keys.count)!r}; rename one")
    return keys


def cells_of(row: object) -> dict[str, object] | None:
    """A named row's cells, by the `key` of each name. None if it has no names."""
    cells: Iterable[object]
    if type(row) is dict:
        names, cells = tuple(row), row.values()
    elif isinstance(row, tuple) and hasattr(row, "_fields"):
        names, cells = row._fields, row
    elif hasattr(row, "iloc") and (values := row.to_numpy()).ndim == 1 and values.dtype.char in "dlO":  # type: ignore[attr-defined]
        names, cells = tuple(row.index.tolist()), values.tolist()  # type: ignore[attr-defined]
        if str not in map(type, names):  # a Series that is only numbered
            return None
    elif (table := as_row(row)) is not None:
        names, cells = table.names, [column.item(0) for column in table.cells]
    else:
        return None
    return dict(zip(_keys_of(names), cells, strict=False))


class Encoding:
    """A context is made in two steps: `raw` entries in the table's own units, and then `rescaled` ones."""

    def __init__(self, columns: Sequence[Covariate | Label]) -> None:
        *starts, self.width = np.cumsum([0, *(1 if isinstance(c, Label) else width([c]) for c in columns)]).tolist()
        self.columns: list[tuple[Covariate | Label, int]] = list(zip(columns, starts, strict=True))
        self.names = [column.name for column in columns if not isinstance(column, Intercept)]
        self.numerics = [(column, at) for column, at in self.columns if isinstance(column, Numeric)]
        self.labels = [(column, at) for column, at in self.columns if isinstance(column, Label)]
        self.ranges = [
            (each.name, at, -math.inf if each.low is None else each.low, math.inf if each.high is None else each.high)
            for each, at in self.numerics
            if (each.low, each.high) != (None, None)
        ]
        self.centres, self.scales = np.zeros(self.width), np.ones(self.width)
        for numeric, at in self.numerics:
            self.centres[at], self.scales[at] = numeric.centre, numeric.scale
        self.rescales = bool(self.centres.any() or (self.scales != 1).any())
        self.is_onto = len(self.numerics) + len(self.labels) == len(columns)  # any finite array is some row's context
        self._keys = [""] * self.width  # of the number that each entry is, if it is one
        for numeric, at in self.numerics:
            self._keys[at] = key(numeric.name)
        others = ((column, at) for column, at in self.columns if not isinstance(column, Numeric))
        self._readers = [(key(getattr(column, "name", "")), at, _reader(column)) for column, at in others]

    def rescaled(self, raw: Floats) -> Floats:
        return (raw - self.centres) / self.scales if self.rescales else raw

    def table(self, table: Table) -> Floats:
        return self.rescaled(self.raw_table(table))

    def raw_table(self, table: Table) -> Floats:
        """One row for each of the table's. An error lists the problems of every column at once."""
        entries, problems = np.ones((self.width, len(table))), []  # an intercept stays 1
        for column, at in self.columns:
            try:
                if isinstance(column, Numeric):  # rescaling must not overflow; the model refuses such values
                    entries[at] = table.numbers(column.name).clip(-_LARGEST, _LARGEST)
                elif isinstance(column, Categorical):
                    index, size = table.categories(column.name, [*map(str, column.categories)]), width([column])
                    entries[at : at + size] = np.arange(1, size + 1)[:, None] == index
                elif isinstance(column, Label):
                    entries[at] = table.mapped(column.name, label_of)
            except TableError as problem:
                problems.append(str(problem))
        if problems:
            raise TableError("\n".join(problems[:20]))
        for name, at, low, high in self.ranges:
            if (outside := (entries[at] < low) | (entries[at] > high)).any():
                table.refuse(name, outside, f"outside its range of {low:g} to {high:g}; check the value and its unit")
        return np.ascontiguousarray(entries.T)

    def raw_row(self, row: object) -> Floats | None:
        """One named row, or None if it has no names. One that needs no cleaning is far quicker than a table of one."""
        if (cells := cells_of(row)) is None:
            return None
        entries = cast("list[float]", [*map(cells.get, self._keys)])
        for name, at, read in self._readers:
            marks = read(cells.get(name))
            entries[at : at + len(marks)] = marks
        try:
            is_plain = _NUMBERS.issuperset(map(type, entries)) and math.hypot(*entries) < _LARGEST
        except OverflowError:  # an integer too large for a float
            is_plain = False
        if is_plain and not (self.ranges and any(not low <= entries[at] <= high for _, at, low, high in self.ranges)):
            return np.array(entries, np.float64)
        return np.asarray(self.raw_table(cast(Table, as_row(row)))[0])

    def label_texts(self, table: Table) -> dict[float, str]:
        """What each label in a table stands for."""
        return {label_of(cell): cell for each, _ in self.labels for cell in reversed(table.distinct(each.name)[0])}

    def decoded(self, raw: Floats, texts: dict[float, str]) -> dict[str, Column]:
        """The inverse of `raw_table`."""
        cells: dict[str, Column] = {}
        for column, at in self.columns:
            if isinstance(column, Numeric):
                cells[column.name] = raw[:, at].copy()
            elif isinstance(column, Categorical):
                index = raw[:, at : at + width([column])] @ np.arange(1, len(column.categories))
                cells[column.name] = np.array(column.categories, TEXT)[index.astype(np.int64)]
            elif isinstance(column, Label):
                labels, which = np.unique(raw[:, at], return_inverse=True)
                names = [texts.get(label, str(label).removesuffix(".0")) for label in labels.tolist()]
                cells[column.name] = np.array(names, TEXT)[which]
        return cells

    def encodes(self, x: Floats) -> bool:
        """Whether some row has this context."""
        entries = x.tolist()
        marks = [entries[at : at + width([each])] for each, at in self.columns if isinstance(each, Categorical)]
        ones = [entries[at] for each, at in self.columns if isinstance(each, Intercept)]
        return {*ones} <= {1} and all({*each} <= {0, 1} and sum(each) <= 1 for each in marks)


def _reader(column: Covariate | Label) -> Callable[[object], Sequence[float]]:
    """What gives the entries for a cell that is not a number. They are NaN if it needs a closer look."""
    if isinstance(column, Categorical):
        size = len(column.categories)
        marks = dict(zip(map(category_key, column.categories), np.eye(size, size - 1, -1).tolist(), strict=True))
        marks |= {str(each): marks[category_key(each)] for each in column.categories}  # as most are spelt
        return lambda cell: _NAN if cell is None else marks.get(str(cell)) or marks.get(category_key(cell), _NAN)
    if isinstance(column, Label):
        return lambda cell: (label_of(cell),) if isinstance(cell, str | int | float) else _NAN
    return lambda cell: (1.0,)


def parse_groups(given: object, name: str) -> dict[str, tuple[float, ...]]:
    """Each column's cuts in order, or none if its values are the groups."""
    if not isinstance(given, Mapping):
        given = dict.fromkeys(each(text)([given] if isinstance(given, str) else given, name))
    groups = {
        text(column, name): () if cuts is None else tuple(sorted(set(each(number)(cuts, f"the cuts of {column}"))))
        for column, cuts in given.items()
    }
    if len(set(map(key, groups))) < len(groups):
        raise ConfigError(f"{name} lists a column twice; remove one")
    return groups


def named_groups(table: Table, groups: Mapping[str, Sequence[float]]) -> Iterator[tuple[list[str], Ints]]:
    """For each column, its groups' names and each row's index among them. Blanks are a group of their own."""
    for column, cuts in groups.items():
        if cuts:
            middle = [f"{low:g} to under {high:g}" for low, high in itertools.pairwise(cuts)]
            names, values = (
                [f"under {cuts[0]:g}", *middle, f"{cuts[-1]:g} and over"],
                table.numbers(column, may_be_blank=True),
            )
            index = np.where(np.isnan(values), len(names), np.searchsorted(cuts, values, side="right"))
        else:  # each is named by its first spelling
            spellings = {category_key(cell): cell for cell in reversed(table.distinct(column)[0])}
            places = {folded: place for place, folded in enumerate(sorted(spellings.keys() - UNKNOWNS))}
            names = [" ".join(unguarded(spellings[folded]).split()) for folded in places]
            index = table.mapped(column, lambda cell, places=places: places.get(category_key(cell), len(places)))  # type: ignore[misc]
        if len(names) > MOST_GROUPS:
            raise LimitError(f"{shown(column)} makes over {MOST_GROUPS:,} groups; give the points at which to cut it")
        yield [f"{column}: {name}" for name in names + ["missing"] * (len(names) in index)], index.astype(np.int64)
