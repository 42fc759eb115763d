"""Eight float64 values at once, as one SIMD vector.

LLVM leaves loops as short as a context unvectorised. Spelling the vectors out also fixes the order
of every sum, so a dose does not depend on which interface computed it. The Python bodies say what
each operation means, and run when the JIT is off. No operation checks its bounds.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from .compile import Floats, inline

LANES = 8
Lanes: TypeAlias = Floats


def splat(value: float) -> Lanes:
    return np.full(LANES, value)


def load(array: Floats, start: int) -> Lanes:
    return array[start : start + LANES].copy()


def load_rest(array: Floats, start: int) -> Lanes:
    """Like `load`, with zeros past the end of the array."""
    rest = array[start : start + LANES]
    return np.concatenate([rest, np.zeros(LANES - len(rest))])


def store(array: Floats, start: int, lanes: Lanes) -> None:
    array[start : start + LANES] = lanes


def fma(left: Lanes, right: Lanes, addend: Lanes) -> Lanes:
    return left * right + addend


def fold(left: Lanes, right: Lanes) -> Lanes:
    """The sums of neighbouring pairs, the left's and then the right's."""
    both = np.concatenate([left, right])
    return both[::2] + both[1::2]


def total(lanes: Lanes) -> float:
    return float(lanes.sum())


@inline
def padded(count: int) -> int:
    """The count, rounded up to whole vectors."""
    return (count + LANES - 1) & -LANES


@inline
def dot(left: Floats, right: Floats) -> float:
    """The inner product of two arrays of the same length."""
    whole = len(left) & -LANES
    sums = splat(0.0)
    for column in range(whole // LANES):
        sums = fma(load(left, column * LANES), load(right, column * LANES), sums)
    return total(fma(load_rest(left, whole), load_rest(right, whole), sums))


@inline
def add_scaled(target: Floats, scale: float, source: Floats) -> None:
    """`target += scale * source`, for arrays of whole vectors."""
    for column in range(len(target) // LANES):
        j = column * LANES
        store(target, j, fma(splat(scale), load(source, j), load(target, j)))


def aligned_zeros(size: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    space = np.zeros(size + LANES)
    start = -space.ctypes.data // space.itemsize % LANES
    return space[start : start + size]


class _LanesType(types.Type):
    pass


_LANES = _LanesType("Lanes")
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INDEX = ir.IntType(32)
register_model(_LanesType)(lambda manager, lanes: models.PrimitiveModel(manager, lanes, _VECTOR))


def _lowers(function: ir.Value, result: types.Type, *arguments: object) -> Callable[[ir.Value], None]:
    """Compile calls of `function` to what `emit(builder, *values)` builds."""

    def register(emit: ir.Value) -> None:
        def generate(context: ir.Value, builder: ir.IRBuilder, call: ir.Value, values: ir.Value) -> ir.Value:
            unpacked = [
                context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
                for kind, value in zip(call.args, values, strict=True)
            ]
            value = emit(builder, *unpacked)
            return context.get_dummy_value() if result is types.none else value

        typers: dict[int, ir.Value] = {1: lambda a: result, 2: lambda a, b: result, 3: lambda a, b, c: result}
        type_callable(function)(lambda _: typers[len(arguments)])
        lower_builtin(function, *arguments)(generate)

    return register


def _pick(builder: ir.IRBuilder, left: ir.Value, right: ir.Value, lanes: Sequence[int]) -> ir.Value:
    return builder.shuffle_vector(left, right, ir.VectorType(_INDEX, len(lanes))(list(lanes)))


def _address(builder: ir.IRBuilder, array: ir.Value, start: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(array.data, [start]), _VECTOR.as_pointer())


def _call(builder: ir.IRBuilder, name: str, *operands: ir.Value) -> ir.Value:
    kind = ir.FunctionType(_VECTOR, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def _splat(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INDEX(0))
    return _pick(builder, first, first, [0] * LANES)


_lowers(splat, _LANES, types.float64)(_splat)


@_lowers(load, _LANES, types.Array, types.Integer)
def _load(builder: ir.IRBuilder, array: ir.Value, start: ir.Value) -> ir.Value:
    return builder.load(_address(builder, array, start), align=8)


@_lowers(load_rest, _LANES, types.Array, types.Integer)
def _load_rest(builder: ir.IRBuilder, array: ir.Value, start: ir.Value) -> ir.Value:
    left = _splat(builder, builder.sub(array.nitems, start))
    inside = builder.icmp_signed("<", left.type(list(range(LANES))), left)
    address = _address(builder, array, start)
    return _call(builder, f"llvm.masked.load.v{LANES}f64.p0", address, _INDEX(8), inside, _VECTOR(None))


@_lowers(store, types.none, types.Array, types.Integer, _LANES)
def _store(builder: ir.IRBuilder, array: ir.Value, start: ir.Value, lanes: ir.Value) -> None:
    builder.store(lanes, _address(builder, array, start), align=8)


@_lowers(fma, _LANES, _LANES, _LANES, _LANES)
def _fma(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
    return _call(builder, f"llvm.fmuladd.v{LANES}f64", *operands)


@_lowers(fold, _LANES, _LANES, _LANES)
def _fold(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.fadd(*(_pick(builder, left, right, range(first, 2 * LANES, 2)) for first in (0, 1)))


@_lowers(total, types.float64, _LANES)
def _total(builder: ir.IRBuilder, lanes: ir.Value) -> ir.Value:
    while (half := lanes.type.count // 2) > 0:
        lanes = builder.fadd(*(_pick(builder, lanes, lanes, range(first, first + half)) for first in (0, half)))
    return builder.extract_element(lanes, _INDEX(0))
