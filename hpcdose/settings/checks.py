"""Converters that parse a setting once, when its value is built; and the random streams that follow from a seed."""

import functools
import math
import numbers
import typing
from collections.abc import Callable, Iterable, Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats
from ..errors import ConfigError, DosingError, LimitError, shown

type Real = float | np.floating | np.integer
type Numbers = Sequence[float] | NDArray[np.floating] | NDArray[np.integer]
_PLAIN, _BLOCK = frozenset({float, int, np.float64}), 16_384

# Within this range no product of settings overflows, and none vanishes.
SMALLEST, LARGEST = 1e-30, 1e30


def checked(cls: type, fields: list[attrs.Attribute[object]]) -> list[attrs.Attribute[object]]:
    """A field transformer. It gives each field the parser in its metadata, or else a check of its annotated class."""

    def with_check(field: attrs.Attribute[object]) -> attrs.Attribute[object]:
        parse, name, default = field.metadata.get("parse"), f"{cls.__name__}.{field.name}", field.default

        def convert(given: object) -> object:
            if parse is None:
                return one_of(given, name, field.type)
            return None if given is None and default is None else parse(given, name)

        convert.__annotations__ = {"given": field.type}  # so that `help()` shows the true type, as well as the default
        return field.evolve(converter=convert, default=default.factory() if hasattr(default, "factory") else default)

    return [with_check(field) if field.init else field for field in fields]


def parsed(parse: Callable[[object, str], object]) -> dict[str, object]:
    """Field metadata: `parse(given, name)` returns the clean value, or raises."""
    return {"parse": parse}


def members(annotation: object) -> tuple[type, ...]:
    """The classes of a union, or the one class."""
    annotation = getattr(annotation, "__value__", annotation)  # of an alias
    if typing.get_origin(annotation) is typing.Union:
        return tuple(kind for option in typing.get_args(annotation) for kind in members(option))
    return (typing.cast(type, annotation),)


def one_of[T](given: T, name: str, annotation: object) -> T:
    if not isinstance(given, annotation):  # type: ignore[arg-type]
        kinds = members(annotation)
        names = [f"{kind.__name__}.{word}" for kind in kinds for word in getattr(kind, "__members__", ())]
        names += [kind.__name__.replace("NoneType", "None") for kind in kinds if not hasattr(kind, "__members__")]
        raise ConfigError(f"{name} must be {' or '.join(names)}, not {shown(given)}")
    return given


def number(given: object, name: str, low: float = -LARGEST, high: float = LARGEST, what: str = "") -> float:
    if isinstance(given, numbers.Real) and not isinstance(given, bool):
        exact = given if isinstance(given, int) else float(given)
        if low <= exact <= high:
            return float(exact)
    raise ConfigError(f"{name} must be {what or f'a number from {low:g} to {high:g}'}, not {shown(given)}")


def between(low: float, high: float) -> Callable[[object, str], float]:
    return lambda given, name: number(given, name, low, high)


def not_negative(given: object, name: str) -> float:
    return 0.0 if number(given, name, 0.0) == 0 else positive(given, name)


def probability(given: object, name: str) -> float:
    return number(given, name, math.nextafter(0, 1), math.nextafter(1, 0), "a probability strictly between 0 and 1")


def count(given: object, name: str, most: int, least: int = 1) -> int:
    if not isinstance(given, numbers.Integral) or isinstance(given, bool) or int(given) < least:
        raise ConfigError(f"{name} must be a whole number, {least} or more, not {shown(given)}")
    if int(given) > most:
        raise LimitError(f"{name} is {shown(given)}, past the limit of {most:,}; use a smaller one")
    return int(given)


def up_to(most: int, least: int = 1) -> Callable[[object, str], int]:
    return lambda given, name: count(given, name, most, least)


positive, parse_seed = between(SMALLEST, LARGEST), up_to(2**128, least=0)


def each[T](parse: Callable[[object, str], T]) -> Callable[[object, str], tuple[T, ...]]:
    def parse_all(given: object, name: str) -> tuple[T, ...]:
        if isinstance(given, str | bytes | dict) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) != 1:
            raise ConfigError(f"{name} must be a list, not {shown(given)}")
        return tuple(parse(item, f"each of {name}") for item in given)

    return parse_all


def text(given: object, name: str) -> str:
    if not isinstance(given, str) or not given.strip():
        raise ConfigError(f"{name} must be some text, not {shown(given)}")
    return given


def function[T](given: T, name: str) -> T:
    if not callable(given):
        raise ConfigError(f"{name} must be a function, not {shown(given)}")
    return given


def floats(given: object, name: str, error: type[DosingError]) -> Floats:
    """Real numbers as contiguous float64. Text, complex numbers and masked values are refused, not coerced."""
    if type(given) is np.ndarray and given.dtype == np.float64 and given.flags.c_contiguous:
        return given
    try:
        if type(given) is list and _PLAIN.issuperset(map(type, given)):
            return np.array(given, np.float64)
        array = np.asarray(given)
        if array.dtype.kind == "O" and all(isinstance(item, numbers.Number) for item in array.flat):
            array = array.astype(np.float64)
    except TypeError, ValueError, OverflowError:
        raise error(f"{name} must be real numbers in a regular array, not {shown(given)}") from None
    if array.dtype.kind not in "biuf":
        raise error(f"{name} must be real numbers, not {shown(given)}")
    parts = given if isinstance(given, list | tuple) and array.ndim > 1 else [given]
    if any(hasattr(type(part), "filled") and np.ma.is_masked(part) for part in parts):
        raise error(f"{name} has masked values; fill them in")
    return np.asarray(array, dtype=np.float64, order="C")


def generator(seed: int, task: int, stream: int) -> np.random.Generator:
    """Stream 0 draws a task's patients; stream 1 serves a design that needs randomness."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=(task, stream))))


class Normals:
    """A standard normal for each visit of a trial, which depends on the seed and the visit's place alone."""

    def __init__(self, seed: object) -> None:
        self.seed = seed = parse_seed(seed, "seed")
        self._block = functools.lru_cache(1)(lambda block: generator(seed, block, 1).standard_normal(_BLOCK))

    def at(self, row: int) -> float:
        return self._block(row // _BLOCK).item(row % _BLOCK)
