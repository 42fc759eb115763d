"""Named scalars and arrays inside a flat float64 buffer, at no cost in a kernel."""

import ctypes
from collections.abc import Callable
from typing import cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from ...arrays import Floats
from .lanes import padded


class _RecordView(types.Record):
    """A record held by address. Numba's own is copied when a tuple that holds it is returned."""


register_model(_RecordView)(
    lambda manager, view: models.PrimitiveModel(manager, view, ir.ArrayType(ir.IntType(8), view.size).as_pointer())
)


def record[T](fields: type[T]) -> tuple[Callable[[Floats], T], int]:
    """Lay out a class's annotated fields at the start of a buffer.

    Returns a function that views a buffer as those fields, in Python and in kernels alike, and the
    number of values that they take up.
    """
    is_float = {name: kind is float for name, kind in fields.__annotations__.items()}
    layout = [(name, ctypes.c_double if real else ctypes.c_int64) for name, real in is_float.items()]
    structure = cast(type[ctypes.Structure], type(fields.__name__, (ctypes.Structure,), {"_fields_": layout}))
    members = [
        (name, {"type": types.float64 if real else types.int64, "offset": getattr(structure, name).offset})
        for name, real in is_float.items()
    ]
    record_type = _RecordView(members, ctypes.sizeof(structure), aligned=True)  # type: ignore[arg-type]

    def view(buffer: Floats) -> T:
        return cast(T, structure.from_buffer(buffer))  # type: ignore[arg-type]

    def generate(context: ir.Value, builder: ir.IRBuilder, call: ir.Value, values: ir.Value) -> ir.Value:
        data = context.make_array(call.args[0])(context, builder, values[0]).data
        return builder.bitcast(data, context.get_value_type(record_type))

    type_callable(view)(lambda _: lambda buffer: record_type)
    lower_builtin(view, types.Array)(generate)
    return view, padded(len(layout))


def dtype_of(fields: type) -> np.dtype[np.void]:
    """For reading many such records at once, where they lie end to end with no padding."""
    return np.dtype([(name, "f8" if kind is float else "i8") for name, kind in fields.__annotations__.items()])


def part(buffer: Floats, start: int, size: int) -> Floats:
    """`buffer[start : start + size]`, without the clamping that slows a slice in a kernel."""
    return buffer[start : start + size]


def _part(context: ir.Value, builder: ir.IRBuilder, call: ir.Value, values: ir.Value) -> ir.Value:
    buffer, start, size = values
    view = context.make_array(call.return_type)(context, builder)
    whole = context.make_array(call.args[0])(context, builder, buffer)
    # No owner: the view borrows from its buffer, which the caller keeps alive.
    context.populate_array(
        view,
        data=builder.gep(whole.data, [start]),
        shape=[size],
        strides=[whole.itemsize],
        itemsize=whole.itemsize,
        meminfo=None,
    )
    return view._getvalue()


def unwritable(array: Floats) -> Floats:
    """In a kernel, the array as a read-only view with no owner, so that what takes it is compiled only once."""
    return array


def _unwritable(context: ir.Value, builder: ir.IRBuilder, call: ir.Value, values: ir.Value) -> ir.Value:
    size = context.make_array(call.args[0])(context, builder, values[0]).nitems
    return _part(context, builder, call, (values[0], size.type(0), size))


type_callable(unwritable)(lambda _: lambda array: array.copy(readonly=True))
lower_builtin(unwritable, types.Array)(_unwritable)
type_callable(part)(lambda _: lambda buffer, start, size: buffer)
lower_builtin(part, types.Array, types.Integer, types.Integer)(_part)
