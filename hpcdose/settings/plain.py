"""Values to plain data and back: the one codec behind state files, design files and results.

A value is a mapping of its fields, with its class in snake case under "kind". When reading, the
kind may be left out if the keys settle it, and a kind that needs no fields may be a bare word.
"""

import enum
import hashlib
import json
import re
import typing
from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from ..errors import ConfigError, shown, suggestion
from .checks import members

type Plain = bool | int | float | str | list[Plain] | dict[str, Plain] | None
FUNCTION = "<function>"


def kind_of(cls: type) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()


def describe(thing: object, *, hash_data: bool = False) -> Plain:
    """A value as JSON data. A function or foreign object is only marked, and an array only sized or hashed."""
    if isinstance(thing, enum.Enum):
        return thing.name.lower()
    if thing is None or isinstance(thing, bool | int | float | str):
        return thing
    if isinstance(thing, tuple | list):
        return [describe(item, hash_data=hash_data) for item in thing]
    if isinstance(thing, Mapping):
        return {str(name): describe(item, hash_data=hash_data) for name, item in thing.items()}
    if isinstance(thing, np.ndarray):
        digest = hashlib.sha256(np.ascontiguousarray(thing).data).hexdigest() if hash_data else None
        return {"kind": "array", "shape": list(thing.shape), "sha256": digest}
    if cls := _our_class(type(thing)):
        return describe({"kind": kind_of(cls)} | {n: getattr(thing, n) for n in settings_of(cls)}, hash_data=hash_data)
    return FUNCTION


def _our_class(cls: type) -> type | None:
    """The class, if it is one of our values. A subclass that adds nothing counts as its parent."""
    if cls.__module__.startswith("hpcdose."):
        return cls if attrs.has(cls) else None
    adds_nothing = len(cls.__bases__) == 1 and all(name.startswith("__") for name in vars(cls))
    return _our_class(cls.__bases__[0]) if adds_nothing else None


def settings_of(cls: type) -> dict[str, attrs.Attribute[object]]:
    """The fields that a user gives."""
    return {field.name: field for field in attrs.fields(cls) if field.init}


def difference(saved: Plain, thing: object, where: str) -> str:
    """The first setting in which a value differs from a description, or nothing. One left out has its default."""
    if (cls := _our_class(type(thing))) and isinstance(saved, dict) and saved.get("kind") == kind_of(cls):
        fields = settings_of(cls)
        if unknown := set(saved) - {"kind", *fields}:
            return f"{where}.{min(unknown)}"
        parts = [(saved.get(n, describe(field.default)), getattr(thing, n), f".{n}") for n, field in fields.items()]
    elif isinstance(thing, tuple) and isinstance(saved, list) and len(saved) == len(thing):
        parts = [(*pair, f"[{at}]") for at, pair in enumerate(zip(saved, thing, strict=True))]
    else:
        return "" if saved == (now := describe(thing)) or (saved in ([], {}) and now in ([], {})) else where
    return next(filter(None, (difference(old, new, where + step) for old, new, step in parts)), "")


def holds_code(data: Plain) -> bool:
    """Whether a description leaves out something that data cannot say."""
    return json.dumps(FUNCTION) in json.dumps(data)


def build[T](kind: type[T], data: object, where: str = "") -> T:
    """The inverse of `describe`. `where` is the path to the data, for messages."""
    return typing.cast(T, build_any(kind, data, where))


def build_any(annotation: object, data: object, where: str) -> object:
    for option in (options := members(annotation)):
        if typing.get_origin(option) is Sequence and isinstance(data, list):
            return [build_any(typing.get_args(option)[0], item, f"{where}[{i}]") for i, item in enumerate(data)]
        if isinstance(option, enum.EnumType) and isinstance(data, str):
            return option[known(data.lower(), dict.fromkeys(map(str.lower, option.__members__)), where).upper()]

    kinds = {kind_of(option): option for option in options if attrs.has(option)}
    if kinds and isinstance(data, str) and str not in options:
        data = {"kind": data}
    if data is False and type(None) in options and not {bool, typing.Literal[False]} & {*options}:  # TOML has no null
        return None
    if isinstance(data, int | float | list) and not {int, str} & {*options}:
        data = _shorthand(kinds, data)
    if not kinds or not isinstance(data, Mapping):
        return data  # the field checks it
    given = {name: item for name, item in data.items() if name != "kind"}
    kind = known(str(data["kind"]).lower(), kinds, f"{where}.kind") if "kind" in data else _infer(kinds, given, where)
    fields = settings_of(cls := kinds[kind])
    arguments = {n: build_any(fields[known(n, fields, where)].type, item, f"{where}.{n}") for n, item in given.items()}
    if missing := sorted(_required(cls) - set(arguments)):
        raise ConfigError(f"{_at(where)}{kind} needs {' and '.join(missing)}; there is no default")
    try:
        return cls(**arguments)
    except ConfigError as error:
        raise ConfigError(f"{_at(where)}{error}") from None


def known(word: str, choices: Mapping[str, object], where: str) -> str:
    if word not in choices:
        remedy = suggestion(word, choices) if choices else "remove it"
        raise ConfigError(f"{_at(where)}{shown(word)} is not known here; {remedy}")
    return word


def _shorthand(kinds: Mapping[str, type], data: object) -> object:
    """A bare number or list is the positional argument of the first kind that takes one."""
    for kind, cls in kinds.items():
        for field in attrs.fields(cls)[:1]:
            takes_list = typing.get_origin(members(field.type)[0]) is Sequence
            if not field.kw_only and takes_list == isinstance(data, list):
                return {"kind": kind, field.name: data}
    return data


def _infer(kinds: Mapping[str, type], given: Mapping[str, object], where: str) -> str:
    """The first kind that takes exactly these keys."""
    for kind, cls in kinds.items():
        if _required(cls) <= set(given) <= set(settings_of(cls)):
            return kind
    for name in given:
        known(name, {field: cls for cls in kinds.values() for field in settings_of(cls)}, where)
    if len(kinds) > 1:
        raise ConfigError(f"{_at(where)}say which kind this is, with kind = one of {', '.join(kinds)}")
    return next(iter(kinds))


def _required(cls: type) -> set[str]:
    return {name for name, field in settings_of(cls).items() if field.default is attrs.NOTHING}


def _at(where: str) -> str:
    return f"{where.lstrip('.')}: " if where else ""
