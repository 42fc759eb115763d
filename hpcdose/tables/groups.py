"""Subgroups of a table's rows."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from ..arrays import Ints
from ..errors import LimitError, shown
from ..settings.checks import each, number, text
from .cells import category_key, labels
from .table import Table

MOST_GROUPS = 1000

# Columns whose values are the groups. A mapping can also give the points at which to cut a numeric one.
By: TypeAlias = str | Sequence[str] | Mapping[str, Sequence[float] | None]


def cuts_by_column(by: By) -> dict[str, Sequence[float] | None]:
    if isinstance(by, Mapping):
        return dict(by)
    return dict.fromkeys(each(text)([by] if isinstance(by, str) else by, "by"))


def named_groups(table: Table, by: By) -> Iterator[tuple[list[str], Ints]]:
    """For each column, its groups' names and each row's index among them. Blanks are a group of their own."""
    for column, cuts in cuts_by_column(by).items():
        names, index = _by_value(table, column) if cuts is None or not np.size(cuts) else _by_range(table, column, cuts)
        if len(names) > MOST_GROUPS:
            raise LimitError(
                f"{shown(column)} makes more than {MOST_GROUPS:,} groups; give the points at which to cut it"
            )
        yield [f"{column}: {name}" for name in names], index


def _by_value(table: Table, column: str) -> tuple[list[str], Ints]:
    names, index = labels(table.column(column))
    order = sorted(range(len(names)), key=lambda place: category_key(names[place]))
    places = np.append(np.argsort(order), len(names)).astype(np.int64)  # the last is for the unknowns
    return [names[place] for place in order] + ["missing"] * bool((index < 0).any()), places[index]


def _by_range(table: Table, column: str, cuts: Sequence[float]) -> tuple[list[str], Ints]:
    edges, values = sorted(set(each(number)(cuts, f"the cuts of {column}"))), table.numbers(column, may_be_blank=True)
    middle = [f"{low:g} to under {high:g}" for low, high in itertools.pairwise(edges)]
    names = [f"under {edges[0]:g}", *middle, f"{edges[-1]:g} and over"]
    index = np.where(np.isnan(values), len(names), np.searchsorted(edges, values, side="right"))
    return names + ["missing"] * bool(np.isnan(values).any()), index
