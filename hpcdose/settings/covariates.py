"""Covariates by name."""

import numbers
from collections.abc import Sequence
from typing import cast

import attrs

from ..errors import ConfigError, shown
from ..tables import category_key, key
from .checks import checked, each, number, one_of, parsed, positive, text


@attrs.frozen(field_transformer=checked)
class Numeric:
    """A column of numbers, which enters the context as (value − centre) / scale.

    Args:
        name: The column's name. Letter case does not count.
        centre: An ordinary value.
        scale: An ordinary distance from the centre.
        low: A value below this is refused, as a slip or a wrong unit.
        high: So is a value above this.
    """

    name: str = attrs.field(metadata=parsed(text))
    centre: float = attrs.field(kw_only=True, default=0.0, metadata=parsed(number))
    scale: float = attrs.field(kw_only=True, default=1.0, metadata=parsed(positive))
    low: float | None = attrs.field(kw_only=True, default=None, metadata=parsed(number))
    high: float | None = attrs.field(kw_only=True, default=None, metadata=parsed(number))

    def __attrs_post_init__(self) -> None:
        if self.low is not None and self.high is not None and self.low > self.high:
            raise ConfigError(f"{shown(self.name)} has its low above its high; swap them")


def _category(given: object, name: str) -> str:
    if not isinstance(given, str | numbers.Real):
        raise ConfigError(f"{name} must be text or a number, not {shown(given)}")
    return str(given)


@attrs.frozen(field_transformer=checked)
class Categorical:
    """A column of categories. The first is the reference, and each other adds a 0/1 entry to the context.

    Args:
        name: The column's name. Letter case does not count.
        categories: Every value that it may hold.
    """

    name: str = attrs.field(metadata=parsed(text))
    categories: Sequence[str | float] = attrs.field(metadata=parsed(each(_category)))

    def __attrs_post_init__(self) -> None:
        if not 2 <= len(self.categories) == len({category_key(category) for category in self.categories}):
            raise ConfigError(f"{shown(self.name)} needs two or more categories that differ in more than letter case")


@attrs.frozen
class Intercept:
    """A constant 1 in the context. It reads no column."""


Covariate = Numeric | Categorical | Intercept


def parse_covariates(given: object, name: str) -> tuple[Covariate, ...]:
    items = each(lambda item, name: Numeric(item) if isinstance(item, str) else one_of(item, name, Covariate))
    covariates = cast(tuple[Covariate, ...], items(given, name))
    names = [key(column) for column in column_names(covariates)]
    if len(set(names)) < len(names):
        raise ConfigError(f"{name} lists {shown(max(names, key=names.count))} twice; remove one")
    return covariates


def column_names(covariates: Sequence[Covariate]) -> list[str]:
    return [covariate.name for covariate in covariates if not isinstance(covariate, Intercept)]


def width(covariates: Sequence[Covariate]) -> int:
    """The length of the context."""
    return sum(len(covariate.categories) - 1 if isinstance(covariate, Categorical) else 1 for covariate in covariates)
