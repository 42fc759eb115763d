"""Named numbers, arrays and records inside a flat float64 buffer, at no cost in a kernel.

In a kernel a record is an address, and part of a buffer is an address and a length. They borrow from the buffer, which
the caller keeps alive, and check no bounds. Numba's own arrays would take twice as long to compile.
"""

import ctypes
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, NamedTuple, cast, get_args, get_origin

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, imputils
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

from ...arrays import Floats

_INDEX, _ALIGNMENT = ir.IntType(64), 8
_C_TYPES = {float: ctypes.c_double, int: ctypes.c_int64, bool: ctypes.c_bool}  # each takes up eight bytes


class Part(types.Type):
    """In a kernel, part of a buffer. It has only a length and items."""


PART, ABSENT = Part("Part"), Part("Absent")
register_model(Part)(
    lambda manager, kind: models.StructModel(
        manager, kind, [("data", types.CPointer(types.float64)), ("nitems", types.intp)]
    )
)


def opened(context: ir.Value, builder: ir.IRBuilder, kind: types.Type, value: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The address and the length of a part or a contiguous array."""
    if isinstance(kind, Part):
        return builder.extract_value(value, 0), builder.extract_value(value, 1)
    array = context.make_array(kind)(context, builder, value)
    return array.data, array.nitems


def define[F: Callable[..., object]](
    function: F, result: Callable[..., object], generate: Callable[..., ir.Value], *patterns: tuple[object, ...]
) -> F:
    """Teach Numba a function. `result` gives its signature for the operands' types, or None if they are not ours."""

    class Template(templates.AbstractTemplate):
        key = function

        def generic(self, operands: tuple[types.Type, ...], _: object) -> object:
            return result(operands)

    templates.infer_global(function, types.Function(Template))
    for pattern in patterns:
        lower_builtin(function, *pattern)(generate)
    return function


def part(buffer: Floats, start: int, size: int) -> Floats:
    """`buffer[start : start + size]`."""
    return buffer[start : start + size]


def absent(buffer: Floats) -> Floats:
    """An empty part, which is known to be empty while compiling: see `compile.if_present`."""
    return buffer[:0]


def _part(builder: ir.IRBuilder, data: ir.Value, start: ir.Value, size: ir.Value) -> ir.Value:
    return cgutils.make_anonymous_struct(builder, [builder.gep(data, [start]), size])


def _cut(context: ir.Value, builder: ir.IRBuilder, call: ir.Value, values: ir.Value) -> ir.Value:
    return _part(builder, opened(context, builder, call.args[0], values[0])[0], *values[1:] or (_INDEX(0), _INDEX(0)))


def _use(context: ir.Value, builder: ir.IRBuilder, call: ir.Value, values: ir.Value) -> ir.Value:
    """A part's length, one of its items, or a change to one."""
    data, size = opened(context, builder, PART, values[0])
    if len(values) < 3:
        return builder.load(builder.gep(data, values[1:])) if values[1:] else size
    builder.store(values[2], builder.gep(data, values[1:2]))
    return context.get_dummy_value()


def _on_parts(function: Callable[..., object], result: types.Type, *rest: types.Type) -> None:
    define(function, lambda it: result(it[0], *rest) if it and isinstance(it[0], Part) else None, _use, (Part, *rest))


_ANY = (types.VarArg(types.Any),)
define(part, lambda it: (ABSENT if it[0] is ABSENT else PART)(it[0], types.intp, types.intp), _cut, _ANY)
define(absent, lambda it: ABSENT(*it), _cut, _ANY)
_on_parts(len, types.intp)
_on_parts(operator.getitem, types.float64, types.intp)
_on_parts(operator.setitem, types.none, types.intp, types.float64)


class _Field(NamedTuple):
    kind: types.Type
    at: int
    size: int | None  # an array with none is laid out later, and its field holds its place and its size


class _Record(types.Type):
    def __init__(self, fields: type) -> None:
        super().__init__(f"{fields.__module__}.{fields.__name__}")
        self.annotations, self.fields, self.size = fields.__annotations__, dict[str, _Field](), 0
        for name, kind in self.annotations.items():
            if kind in _C_TYPES:
                field = _Field(types.float64 if kind is float else types.int64, self.size, 1)
            elif get_origin(kind) is cast(object, Annotated):
                field = _Field(PART, _aligned(self.size), get_args(kind)[1])
            elif kind is Floats:
                field = _Field(PART, self.size, None)
            else:
                field = _Field(_record_type(kind), _aligned(self.size), _aligned(_record_type(kind).size))
            self.fields[name], self.size = field, field.at + (field.size or 2)


_record_type: Callable[[type], _Record] = functools.cache(_Record)
register_model(_Record)(lambda manager, kind: models.PrimitiveModel(manager, kind, ir.DoubleType().as_pointer()))


@templates.infer_getattr
class _FieldTypes(templates.AttributeTemplate):
    key = _Record

    def generic_resolve(self, kind: _Record, name: str) -> types.Type | None:  # type: ignore[override]
        return kind.fields[name].kind if name in kind.fields else None


def _address(builder: ir.IRBuilder, start: ir.Value, at: int, kind: ir.Type) -> ir.Value:
    return builder.bitcast(builder.gep(start, [_INDEX(at)]), kind.as_pointer())


def _get(context: ir.Value, builder: ir.IRBuilder, kind: _Record, start: ir.Value, name: str) -> ir.Value:
    held, at, size = kind.fields[name]
    if isinstance(held, _Record):
        return builder.gep(start, [_INDEX(at)])
    if held is not PART:
        return builder.load(_address(builder, start, at, context.get_value_type(held)))
    if size is not None:
        return _part(builder, start, _INDEX(at), _INDEX(size))
    return _part(builder, start, *(builder.load(_address(builder, start, at + k, _INDEX)) for k in (0, 1)))


def _set(context: ir.Value, builder: ir.IRBuilder, call: ir.Value, values: ir.Value, name: str) -> None:
    builder.store(values[1], _address(builder, values[0], call.args[0].fields[name].at, values[1].type))


imputils.lower_getattr_generic(_Record)(_get)
imputils.lower_setattr_generic(_Record)(_set)


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class _Structure(ctypes.Structure):
    """A record in Python."""

    buffer: Floats
    names: tuple[str, ...]


@functools.cache
def _viewer(kind: _Record) -> Callable[[Floats], _Structure]:
    def inner(field: _Field) -> property:
        if isinstance(held := field.kind, _Record):
            return property(lambda self: _viewer(held)(self.buffer[field.at :]))
        if field.size is None:
            return property(lambda self: part(self.buffer, *self.buffer[field.at :][:2].view(np.int64).tolist()))
        return property(lambda self: self.buffer[field.at :][: field.size])

    layout: list[tuple[str, type]] = []
    for name, field in kind.fields.items():
        if field.size == 1:
            gap = 8 * field.at - sum(ctypes.sizeof(held) for _, held in layout)
            layout += [(f"_before_{name}", ctypes.c_char * gap), (name, _C_TYPES[kind.annotations[name]])]
    parts = {name: inner(field) for name, field in kind.fields.items() if field.size != 1}
    structure = cast(
        type[_Structure], type(kind.name, (_Structure,), {"_fields_": layout, "names": (*kind.fields,)} | parts)
    )

    def view(buffer: Floats) -> _Structure:
        viewed = structure.from_buffer(buffer)
        viewed.buffer = buffer
        return viewed

    return view if parts else structure.from_buffer


def record[T](fields: type[T]) -> tuple[Callable[[Floats], T], int]:
    """Lay out a class's annotated fields at the start of a buffer.

    A field is a number, another such class, `Annotated[Floats, size]`, or `Floats` whose size `laid_out` is told.
    Returns a function that views a buffer as those fields, in Python and in kernels alike, and their size.
    """
    kind, viewer = _record_type(fields), _viewer(_record_type(fields))

    def view(buffer: Floats) -> T:
        return cast(T, viewer(buffer))

    def generate(context: ir.Value, builder: ir.IRBuilder, call: ir.Value, values: ir.Value) -> ir.Value:
        return opened(context, builder, call.args[0], values[0])[0]

    define(view, lambda operands: kind(*operands), generate, _ANY)
    return view, _aligned(kind.size)


def laid_out(fields: type, sizes: Mapping[str, int]) -> Floats:
    """A buffer of zeros for a record, with room for its arrays. An inner record's are named as in "first.slopes"."""
    end = _aligned(_record_type(fields).size)
    buffer = np.zeros(end + sum(map(_aligned, sizes.values())))
    for path, size in sizes.items():
        kind, start, (*outer, name) = _record_type(fields), 0, path.split(".")
        for step in outer:
            kind, start = cast(_Record, kind.fields[step].kind), start + kind.fields[step].at
        buffer[start + kind.fields[name].at :][:2].view(np.int64)[:], end = (end - start, size), end + _aligned(size)
    return buffer


def leaves(record: object, prefix: str = "") -> Iterator[tuple[str, object, str]]:
    """Each number and array in a record, however deep: its whole name, the record that holds it, and its name there."""
    for name in cast(_Structure, record).names:
        if isinstance(inner := getattr(record, name), _Structure):
            yield from leaves(inner, f"{prefix}{name}.")
        else:
            yield prefix + name, record, name


def dtype_of(fields: type) -> np.dtype[np.void]:
    """For reading many records of numbers at once, where they lie end to end with no padding."""
    return np.dtype([(name, "f8" if kind is float else "i8") for name, kind in fields.__annotations__.items()])
