"""Subgroups of a table's rows."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..arrays import Ints
from ..errors import ConfigError, LimitError, shown
from ..tables.cells import UNKNOWNS, category_key, key, unguarded
from ..tables.table import Table
from .checks import each, number, text

MOST_GROUPS = 1000

# Columns whose values are the groups. A mapping can also give the points at which to cut a numeric one.
type By = str | Sequence[str] | Mapping[str, Sequence[float] | None]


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
