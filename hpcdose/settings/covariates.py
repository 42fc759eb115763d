"""Covariates by name, and how a table's columns become contexts."""

import numbers
from collections.abc import Mapping, Sequence
from typing import TypeAlias, assert_never

import attrs
import numpy as np

from ..errors import ConfigError, TableError, shown
from ..kernels.backend.compile import Floats
from ..tables.table import Table, category_key, key
from .checks import LARGEST, checked, each, number, one_of, parsed, positive, text


@attrs.frozen(field_transformer=checked)
class Numeric:
    """A column of numbers, which enters the context as (value − centre) / scale."""

    name: str = attrs.field(metadata=parsed(text))
    centre: float = attrs.field(kw_only=True, default=0.0, metadata=parsed(number))
    scale: float = attrs.field(kw_only=True, default=1.0, metadata=parsed(positive))


def _category(given: object, name: str) -> str:
    if not isinstance(given, str | numbers.Real):
        raise ConfigError(f"{name} must be text or a number, not {shown(given)}")
    return str(given)


@attrs.frozen(field_transformer=checked)
class Categorical:
    """A column of categories. The first is the reference, and each other adds a 0/1 entry to the context."""

    name: str = attrs.field(metadata=parsed(text))
    categories: Sequence[str] = attrs.field(metadata=parsed(each(_category)))

    def __attrs_post_init__(self) -> None:
        if not 2 <= len(self.categories) == len({category_key(category) for category in self.categories}):
            raise ConfigError(f"{shown(self.name)} needs two or more categories that differ in more than letter case")


@attrs.frozen
class Intercept:
    """A constant 1 in the context. It reads no column."""


Covariate: TypeAlias = Numeric | Categorical | Intercept


def parse_covariates(given: object, name: str) -> tuple[Covariate, ...]:
    def parse(item: object, name: str) -> Covariate:
        return Numeric(item) if isinstance(item, str) else one_of(item, name, Covariate)  # type: ignore[return-value]

    covariates = each(parse)(given, name)
    names = [key(column) for column in column_names(covariates)]
    if len(set(names)) < len(names):
        raise ConfigError(f"{name} lists {shown(max(names, key=names.count))} twice; remove one")
    return covariates


def column_names(covariates: Sequence[Covariate]) -> list[str]:
    return [covariate.name for covariate in covariates if not isinstance(covariate, Intercept)]


def is_rescaled(covariate: Covariate | str) -> bool:
    return isinstance(covariate, Numeric) and (covariate.centre, covariate.scale) != (0, 1)


def can_be_zero(covariate: Covariate) -> bool:
    """Whether an ordinary patient's entries are 0: one at the centre, or in the reference category."""
    return isinstance(covariate, Categorical) or (isinstance(covariate, Numeric) and covariate.centre != 0)


def width(covariates: Sequence[Covariate]) -> int:
    """The length of the context."""
    return sum(len(covariate.categories) - 1 if isinstance(covariate, Categorical) else 1 for covariate in covariates)


def encode(covariates: Sequence[Covariate], table: Table) -> Floats:
    """One context for each row. An error lists the problems of every column at once."""
    if not covariates:
        raise TableError(
            "the columns have names, but the config has no covariates to match them to; "
            "set Config(covariates=[...]), or pass a plain array"
        )
    contexts = np.empty((width(covariates), len(table)))
    problems, at = [], 0
    for covariate in covariates:
        try:
            _fill(contexts[at:], covariate, table)
        except TableError as problem:
            problems.append(str(problem))
        at += width([covariate])
    if problems:
        raise TableError("\n".join(problems[:20]))
    return np.ascontiguousarray(contexts.T)


def encode_exact(covariates: Sequence[Covariate], row: Mapping[object, object]) -> Floats | None:
    """A shortcut for a row that needs no cleaning: exactly these names, numbers and categories. Else None."""
    entries: list[float] = []
    unread = len(row)
    for covariate in covariates:
        if isinstance(covariate, Intercept):
            entries.append(1.0)
            continue
        cell, unread = row.get(covariate.name), unread - 1
        if isinstance(covariate, Numeric) and isinstance(cell, float | int) and abs(cell) <= LARGEST:
            entries.append((cell - covariate.centre) / covariate.scale)
        elif isinstance(covariate, Categorical) and isinstance(cell, str) and cell in covariate.categories:
            entries.extend(cell == category for category in covariate.categories[1:])
        else:
            return None
    return None if unread or not entries else np.array(entries, dtype=np.float64)


def _fill(entries: Floats, covariate: Covariate, table: Table) -> None:
    match covariate:
        case Numeric():
            with np.errstate(over="ignore"):  # the model refuses what overflows
                entries[0] = (table.numbers(covariate.name) - covariate.centre) / covariate.scale
        case Categorical():
            others = np.arange(1, len(covariate.categories))
            entries[: len(others)] = others[:, None] == table.categories(covariate.name, covariate.categories)
        case Intercept():
            entries[0] = 1.0
        case _:
            assert_never(covariate)
