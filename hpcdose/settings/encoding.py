"""How named rows and tables become contexts, and back."""

import hashlib
import math
import operator
import re
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, assert_never

import numpy as np

from ..arrays import Floats
from ..errors import TableError
from ..tables.cells import TEXT, UNKNOWNS, Column, category_key, distinct, key
from ..tables.reading import as_row
from ..tables.table import Table
from .covariates import Categorical, Covariate, Intercept, Numeric, width

_NUMBERS = frozenset({float, int, bool, np.float64, np.int64})
_MOST_PLANS = 64
_HASHES, _MISSING = 2.0**52, -(2.0**52)
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?(e-\d+)?", re.ASCII)


class Label(NamedTuple):
    """A column that only says which group a patient is in. Each of its values enters the context as one number."""

    name: str


def label_of(cell: object) -> float:
    """A number stands for itself, as it does in a bare array, and other text for a hash that no such number reaches."""
    folded = category_key(cell)
    if folded in UNKNOWNS:
        return _MISSING
    if _PLAIN_NUMBER.fullmatch(folded) and abs(number := float(folded)) < _HASHES:
        return number + 0.0  # not -0
    return _HASHES + int.from_bytes(hashlib.blake2b(folded.encode(errors="replace"), digest_size=6).digest())


class _Plan(NamedTuple):
    """Where a row with certain names keeps each column. Following it is 20 to 50 times as quick as a table of one."""

    numbers: Callable[[Sequence[object]], Sequence[float]]
    others: list[int]
    places: dict[str, int]


class Encoding:
    """A context is made in two steps: `raw` entries in the table's own units, and then `rescaled` ones."""

    def __init__(self, columns: Sequence[Covariate | Label]) -> None:
        sizes = [1 if isinstance(column, Label) else width([column]) for column in columns]
        self.width = sum(sizes)
        self.columns = list(zip(columns, np.cumsum([0, *sizes]).tolist(), strict=False))
        self.names = [column.name for column in columns if not isinstance(column, Intercept)]
        self.numerics = [(column, at) for column, at in self.columns if isinstance(column, Numeric)]
        self.ranges = [
            (
                column.name,
                at,
                -math.inf if column.low is None else column.low,
                math.inf if column.high is None else column.high,
            )
            for column, at in self.numerics
            if (column.low, column.high) != (None, None)
        ]
        self.centres, self.scales = np.zeros(self.width), np.ones(self.width)
        for numeric, at in self.numerics:
            self.centres[at], self.scales[at] = numeric.centre, numeric.scale
        self.rescales = bool(self.centres.any() or (self.scales != 1).any())

        layout = (
            "d" if isinstance(column, Numeric) else f"{8 * size}x" for column, size in zip(columns, sizes, strict=True)
        )
        self._layout = "".join(layout)
        self._intercepts = [at for column, at in self.columns if isinstance(column, Intercept)]
        self._others = [
            (column.name, at, _places(column) if isinstance(column, Categorical) else None)
            for column, at in self.columns
            if isinstance(column, Categorical | Label)
        ]
        self.labels = [at for column, at in self.columns if isinstance(column, Label)]
        # Whether any finite array is some row's context.
        self.is_onto = len(self.numerics) + len(self.labels) == len(columns)
        self._plans: dict[tuple[object, ...], _Plan | None] = {}

    def rescaled(self, raw: Floats) -> Floats:
        if not self.rescales:
            return raw
        entries = raw - self.centres
        entries /= self.scales
        return entries

    def table(self, table: Table) -> Floats:
        return self.rescaled(self.raw_table(table))

    def raw_table(self, table: Table) -> Floats:
        """One row for each of the table's. An error lists the problems of every column at once."""
        entries, problems = np.empty((self.width, len(table))), []
        for column, at in self.columns:
            try:
                _fill(entries[at:], column, table)
            except TableError as problem:
                problems.append(str(problem))
        if problems:
            raise TableError("\n".join(problems[:20]))
        for name, at, low, high in self.ranges:
            if (outside := (entries[at] < low) | (entries[at] > high)).any():
                table.refuse(name, outside, f"outside its range of {low:g} to {high:g}; check the value and its unit")
        return np.ascontiguousarray(entries.T)

    def raw_row(self, row: object) -> Floats | None:
        """One named row, or None if it has no names. A row that needs no cleaning skips building a table."""
        plan, cells = self._planned(row)
        if plan is not None and (entries := self._follow(plan, cells)) is not None:
            return entries
        table = as_row(row)
        return None if table is None else self.raw_table(table)[0]

    def named_cells(self, row: object) -> tuple[dict[str, int], Sequence[object]]:
        """The place of each of a row's names, by its `key`, and the row's cells. A bare array has neither."""
        plan, cells = self._planned(row)
        if plan is not None:
            return plan.places, cells
        if (table := as_row(row)) is None:
            return {}, ()
        return {key(name): place for place, name in enumerate(table.names)}, [column.item(0) for column in table.cells]

    def label_texts(self, table: Table) -> dict[float, str]:
        """What each label in a table stands for."""
        labels = [column.name for column, _ in self.columns if isinstance(column, Label)]
        return {label_of(cell): cell for name in labels for cell in reversed(distinct(table._stored(name))[0])}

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
                cells[column.name] = np.array([texts.get(n, str(n).removesuffix(".0")) for n in labels.tolist()], TEXT)[
                    which
                ]
        return cells

    def encodes(self, x: Floats) -> bool:
        """Whether some row has this context."""
        entries = x.tolist()
        marks = [
            entries[at : at + len(places)]
            for column, at in self.columns
            if (places := getattr(column, "categories", [])[1:])
        ]
        return all(entries[at] == 1 for at in self._intercepts) and all({*m} <= {0, 1} and sum(m) <= 1 for m in marks)

    def _planned(self, row: object) -> tuple[_Plan | None, Sequence[object]]:
        cells: Sequence[object]
        if type(row) is dict:
            names, cells = tuple(row), tuple(row.values())
        elif isinstance(row, tuple) and hasattr(row, "_fields"):
            names, cells = row._fields, row
        elif hasattr(row, "iloc") and (values := row.to_numpy()).ndim == 1 and values.dtype.char in "dlO":  # type: ignore[attr-defined]
            names, cells = tuple(row.index.tolist()), values.tolist()  # type: ignore[attr-defined]
        else:
            return None, ()
        try:
            return self._plans[names], cells
        except KeyError:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            return self._plans.setdefault(names, self._plan_for(names)), cells

    def _plan_for(self, names: tuple[object, ...]) -> _Plan | None:
        places = {key(name): place for place, name in enumerate(names) if isinstance(name, str)}
        numbers = [places.get(key(column.name), -1) for column, _ in self.numerics]
        others = [places.get(key(name), -1) for name, _, _ in self._others]
        if len(places) < len(names) or -1 in numbers + others or not names:
            return None
        # With fewer than two items, `itemgetter` would not return a tuple.
        chosen = numbers if len(numbers) > 1 else [slice(numbers[0], numbers[0] + 1) if numbers else slice(0)]
        return _Plan(operator.itemgetter(*chosen), others, places)

    def _follow(self, plan: _Plan, cells: Sequence[object]) -> Floats | None:
        numbers = plan.numbers(cells)
        if not _NUMBERS.issuperset(map(type, numbers)):
            return None
        entries = np.empty(self.width)
        try:
            struct.pack_into(self._layout, entries, 0, *numbers)  # type: ignore[arg-type]
        except struct.error:  # an integer too large for a float
            return None
        if not math.hypot(*numbers) < 1e200:
            return None
        for at in self._intercepts:
            entries[at] = 1.0
        for place, (_, at, categories) in zip(plan.others, self._others, strict=False):
            cell = cells[place]
            if not isinstance(cell, str | int) or (categories is not None and cell not in categories):
                return None
            if categories is None:
                entries[at] = label_of(cell)
            elif index := categories[cell]:
                entries[at + index - 1] = 1.0
        for _, at, low, high in self.ranges:
            if not low <= entries[at] <= high:
                return None
        return entries


def _places(column: Categorical) -> dict[str | int, int]:
    texts: dict[str | int, int] = {str(category): index for index, category in enumerate(column.categories)}
    return texts | {
        int(label): index
        for text, index in texts.items()
        if 0 <= (label := label_of(text)) < _HASHES and label.is_integer()
    }


def _fill(entries: Floats, column: Covariate | Label, table: Table) -> None:
    match column:
        case Numeric():
            entries[0] = np.clip(
                table.numbers(column.name), -1e200, 1e200
            )  # rescaling cannot overflow; the model refuses it
        case Categorical():
            others = np.arange(1, len(column.categories))
            entries[: len(others)] = others[:, None] == table.categories(column.name, [*map(str, column.categories)])
        case Intercept():
            entries[0] = 1.0
        case Label():
            cells, index = distinct(table._stored(column.name))
            entries[0] = np.array([label_of(cell) for cell in cells])[index]
        case _:
            assert_never(column)
