"""Subgroups of a table's rows."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..arrays import Ints
from ..errors import ConfigError, LimitError, shown
from ..tables.cells import category_key, key, labels
from ..tables.table import Table
from .checks import each, number, text

MOST_GROUPS = 1000

# Columns whose values are the groups. A mapping can also give the points at which to cut a numeric one.
type By = str | Sequence[str] | Mapping[str, Sequence[float] | None]


def parse_groups(given: object, name: str) -> dict[str, tuple[float, ...]]:
    """Each column's cuts in order, or none if its values are the groups."""
    listed = (
        given
        if isinstance(given, Mapping)
        else dict.fromkeys(each(text)([given] if isinstance(given, str) else given, name))
    )
    groups = {
        text(column, name): () if cuts is None else tuple(sorted(set(each(number)(cuts, f"the cuts of {column}"))))
        for column, cuts in listed.items()
    }
    if len(set(map(key, groups))) < len(groups):
        raise ConfigError(f"{name} lists a column twice; remove one")
    return groups


def band_names(cuts: Sequence[float]) -> list[str]:
    middle = [f"{low:g} to under {high:g}" for low, high in itertools.pairwise(cuts)]
    return [f"under {cuts[0]:g}", *middle, f"{cuts[-1]:g} and over"]


def named_groups(table: Table, groups: Mapping[str, Sequence[float]]) -> Iterator[tuple[list[str], Ints]]:
    """For each column, its groups' names and each row's index among them. Blanks are a group of their own."""
    for column, cuts in groups.items():
        names, index = _by_range(table, column, cuts) if cuts else _by_value(table, column)
        if len(names) > MOST_GROUPS:
            raise LimitError(
                f"{shown(column)} makes more than {MOST_GROUPS:,} groups; give the points at which to cut it"
            )
        yield [f"{column}: {name}" for name in names], index


def _by_value(table: Table, column: str) -> tuple[list[str], Ints]:
    names, index = labels(table._stored(column))
    order = sorted(range(len(names)), key=lambda place: category_key(names[place]))
    places = np.append(np.argsort(order), len(names)).astype(np.int64)  # the last is for the unknowns
    return [names[place] for place in order] + ["missing"] * bool((index < 0).any()), places[index]


def _by_range(table: Table, column: str, cuts: Sequence[float]) -> tuple[list[str], Ints]:
    names, values = band_names(cuts), table.numbers(column, may_be_blank=True)
    index = np.where(np.isnan(values), len(names), np.searchsorted(cuts, values, side="right"))
    return names + ["missing"] * bool(np.isnan(values).any()), index
