"""Eight float64 values at once, as one SIMD vector.

LLVM leaves loops as short as a context unvectorised. Spelling the vectors out also fixes the order
of every sum, so a dose does not depend on which interface computed it. No operation checks its bounds.
Vectors also take `+`, `-` and `*`, with each other or with a number.

Each operation has an emitter of LLVM instructions, which gets the builder, the result's type, and the operands. The
Python body after it says what it means, and runs when the JIT is off.
"""

import ctypes
import inspect
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from ...arrays import Floats
from .compile import has_feature, inline
from .records import Part, define

type Value = ir.Value
type Builder = ir.IRBuilder

NOTHING, FLAG, NUMBER = types.none, types.boolean, types.float64
_INDEX = ir.IntType(32)
LANES = 8
# For batches: two registers. Any more, and four running sums would not fit in them.
WIDE = 2 * LANES if has_feature("avx512f") else LANES
type Lanes = Floats


class _Vector(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Lanes{count}")


register_model(_Vector)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(ir.DoubleType(), kind.count))
)


def compiles_to[**P, R](
    emit: Callable[..., Value], result: int | types.Type | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """In kernels, replace calls of a function by an emitter's instructions.

    The result is a vector of that many lanes, or of that type, or by default of the first operand's type.
    """

    def generate(context: Value, builder: Builder, call: Value, values: Value) -> Value:
        operands = [
            context.make_helper(builder, kind, value) if isinstance(kind, types.Array | Part) else value
            for kind, value in zip(call.args, values, strict=True)
        ]
        value = emit(builder, context.get_value_type(call.return_type), *operands)
        return context.get_dummy_value() if result is NOTHING else value

    def register(function: Callable[P, R]) -> Callable[P, R]:
        def typer(*operands: types.Type) -> types.Type:
            return _Vector(result) if isinstance(result, int) else result or operands[0]

        vars(typer)["pysig"] = inspect.signature(function)
        type_callable(function)(lambda _: typer)
        lower_builtin(function, types.VarArg(types.Any))(generate)
        return function

    return register


def _pick(builder: Builder, left: Value, right: Value, lanes: Sequence[int]) -> Value:
    return builder.shuffle_vector(left, right, ir.VectorType(_INDEX, len(lanes))(list(lanes)))


def _address(builder: Builder, vector: Value, array: Value, start: Value) -> Value:
    return builder.bitcast(builder.gep(array.data, [start]), vector.as_pointer())


def _call(builder: Builder, vector: Value, name: str, *operands: Value) -> Value:
    kind = ir.FunctionType(vector, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def _arithmetic(symbol: Callable[..., object], instruction: str) -> None:
    def result(operands: Sequence[types.Type]) -> object:
        vector = next((kind for kind in operands if isinstance(kind, _Vector)), None)
        return vector and vector(*(kind if kind is vector else NUMBER for kind in operands))

    def generate(context: Value, builder: Builder, call: Value, values: Value) -> Value:
        vector = context.get_value_type(call.return_type)
        return getattr(builder, instruction)(
            *(it if it.type == vector else _splat(builder, vector, it) for it in values)
        )

    define(symbol, result, generate, (_Vector, types.Any), (types.Float, _Vector))


for _symbol, _instruction in (operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul"):
    _arithmetic(_symbol, _instruction)


def _splat(builder: Builder, vector: Value, value: Value) -> Value:
    first = builder.insert_element(vector(None), value, _INDEX(0))
    return _pick(builder, first, first, [0] * vector.count)


@compiles_to(_splat, LANES)
def splat(value: float) -> Lanes:
    return np.full(LANES, value)


def _load(builder: Builder, vector: Value, array: Value, start: Value) -> Value:
    return builder.load(_address(builder, vector, array, start), align=8)


@compiles_to(_load, LANES)
def load(array: Floats, start: int) -> Lanes:
    return array[start : start + LANES].copy()


def _load_rest(builder: Builder, vector: Value, array: Value, start: Value) -> Value:
    places = ir.VectorType(start.type, vector.count)
    left = _splat(builder, places, builder.sub(array.nitems, start))
    inside = builder.icmp_signed("<", places(list(range(vector.count))), left)
    address = _address(builder, vector, array, start)
    return _call(builder, vector, f"llvm.masked.load.v{vector.count}f64.p0", address, _INDEX(8), inside, vector(None))


@compiles_to(_load_rest, LANES)
def load_rest(array: Floats, start: int) -> Lanes:
    """Like `load`, with zeros past the end of the array."""
    rest = array[start : start + LANES]
    return np.concatenate([rest, np.zeros(LANES - len(rest))])


def _store(builder: Builder, _: Value, array: Value, start: Value, lanes: Value) -> None:
    builder.store(lanes, _address(builder, lanes.type, array, start), align=8)


@compiles_to(_store, NOTHING)
def store(array: Floats, start: int, lanes: Lanes) -> None:
    array[start : start + len(lanes)] = lanes


@compiles_to(_splat, WIDE)
def wide_splat(value: float) -> Lanes:
    return np.full(WIDE, value)


@compiles_to(_load, WIDE)
def wide_load(array: Floats, start: int) -> Lanes:
    return array[start : start + WIDE].copy()


def _column(builder: Builder, vector: Value, rows: Value, first: Value, column: Value) -> Value:
    lanes, width = vector(None), builder.extract_value(rows.shape, 1)
    for lane in range(vector.count):
        index = builder.add(builder.mul(builder.add(first, first.type(lane)), width), column)
        lanes = builder.insert_element(lanes, builder.load(builder.gep(rows.data, [index])), _INDEX(lane))
    return lanes


@compiles_to(_column, WIDE)
def wide_column(rows: Floats, first: int, column: int) -> Lanes:
    """Part of one column of a contiguous matrix."""
    return rows[first : first + WIDE, column].copy()


def _equal(builder: Builder, _: Value, left: Value, right: Value) -> Value:
    matches = builder.bitcast(builder.fcmp_ordered("==", left, right), ir.IntType(left.type.count))
    return builder.icmp_signed("==", matches, matches.type(-1))


@compiles_to(_equal, FLAG)
def equal(left: Lanes, right: Lanes) -> bool:
    return bool((left == right).all())


def _fma(builder: Builder, vector: Value, *operands: Value) -> Value:
    return _call(builder, vector, f"llvm.fmuladd.v{vector.count}f64", *operands)


@compiles_to(_fma)
def fma(left: Lanes, right: Lanes, addend: Lanes) -> Lanes:
    return left * right + addend


def _clamp(builder: Builder, _: Value, lanes: Value, low: Value, high: Value) -> Value:
    lanes = builder.select(builder.fcmp_ordered("<", lanes, low), low, lanes)
    return builder.select(builder.fcmp_ordered(">", lanes, high), high, lanes)


@compiles_to(_clamp)
def clamp(lanes: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return np.minimum(np.maximum(lanes, low), high)


def _fold(builder: Builder, vector: Value, left: Value, right: Value) -> Value:
    return builder.fadd(*(_pick(builder, left, right, range(first, 2 * vector.count, 2)) for first in (0, 1)))


@compiles_to(_fold)
def fold(left: Lanes, right: Lanes) -> Lanes:
    """The sums of neighbouring pairs, the left's and then the right's."""
    both = np.concatenate([left, right])
    return both[::2] + both[1::2]


def _total(builder: Builder, _: Value, lanes: Value) -> Value:
    count = lanes.type.count
    for level in range(count.bit_length() - 1):  # in the order of repeated folds
        lanes = builder.fadd(lanes, _pick(builder, lanes, lanes, [lane ^ 1 << level for lane in range(count)]))
    return builder.extract_element(lanes, _INDEX(0))


@compiles_to(_total, NUMBER)
def total(lanes: Lanes) -> float:
    return float(lanes.sum())


def _erfc(builder: Builder, number: Value, x: Value) -> Value:
    """The C library's, marked as pure, so that a risk which nobody reads is not worked out."""
    call = _call(builder, number, "erfc", x)
    set.update(call.callee.attributes, ("readnone", "nounwind", "willreturn"))  # llvmlite's own `add` lacks the last
    return call


@compiles_to(_erfc, NUMBER)
def erfc(x: float) -> float:
    return math.erfc(x)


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
    start = -ctypes.addressof(ctypes.c_char.from_buffer(space.data)) // space.itemsize % LANES
    return space[start : start + size]
