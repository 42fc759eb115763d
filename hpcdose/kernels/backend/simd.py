"""The LLVM instructions behind `lanes`. Each emitter gets the builder, the result's type, and the operands."""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from .records import Part, define

type Value = ir.Value
type Builder = ir.IRBuilder

NOTHING, FLAG, NUMBER = types.none, types.boolean, types.float64
_INDEX = ir.IntType(32)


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


def erfc(builder: Builder, number: Value, x: Value) -> Value:
    """The C library's, marked as pure, so that a risk which nobody reads is not worked out."""
    call = _call(builder, number, "erfc", x)
    set.update(call.callee.attributes, ("readnone", "nounwind", "willreturn"))  # llvmlite's own `add` lacks the last
    return call


def splat(builder: Builder, vector: Value, value: Value) -> Value:
    first = builder.insert_element(vector(None), value, _INDEX(0))
    return _pick(builder, first, first, [0] * vector.count)


def load(builder: Builder, vector: Value, array: Value, start: Value) -> Value:
    return builder.load(_address(builder, vector, array, start), align=8)


def load_rest(builder: Builder, vector: Value, array: Value, start: Value) -> Value:
    places = ir.VectorType(start.type, vector.count)
    left = splat(builder, places, builder.sub(array.nitems, start))
    inside = builder.icmp_signed("<", places(list(range(vector.count))), left)
    address = _address(builder, vector, array, start)
    return _call(builder, vector, f"llvm.masked.load.v{vector.count}f64.p0", address, _INDEX(8), inside, vector(None))


def column(builder: Builder, vector: Value, rows: Value, first: Value, column: Value) -> Value:
    lanes, width = vector(None), builder.extract_value(rows.shape, 1)
    for lane in range(vector.count):
        index = builder.add(builder.mul(builder.add(first, first.type(lane)), width), column)
        lanes = builder.insert_element(lanes, builder.load(builder.gep(rows.data, [index])), _INDEX(lane))
    return lanes


def store(builder: Builder, _: Value, array: Value, start: Value, lanes: Value) -> None:
    builder.store(lanes, _address(builder, lanes.type, array, start), align=8)


def equal(builder: Builder, _: Value, left: Value, right: Value) -> Value:
    matches = builder.bitcast(builder.fcmp_ordered("==", left, right), ir.IntType(left.type.count))
    return builder.icmp_signed("==", matches, matches.type(-1))


def fma(builder: Builder, vector: Value, *operands: Value) -> Value:
    return _call(builder, vector, f"llvm.fmuladd.v{vector.count}f64", *operands)


def clamp(builder: Builder, _: Value, lanes: Value, low: Value, high: Value) -> Value:
    lanes = builder.select(builder.fcmp_ordered("<", lanes, low), low, lanes)
    return builder.select(builder.fcmp_ordered(">", lanes, high), high, lanes)


def fold(builder: Builder, vector: Value, left: Value, right: Value) -> Value:
    return builder.fadd(*(_pick(builder, left, right, range(first, 2 * vector.count, 2)) for first in (0, 1)))


def total(builder: Builder, _: Value, lanes: Value) -> Value:
    count = lanes.type.count
    for level in range(count.bit_length() - 1):  # in the order of repeated folds
        lanes = builder.fadd(lanes, _pick(builder, lanes, lanes, [lane ^ 1 << level for lane in range(count)]))
    return builder.extract_element(lanes, _INDEX(0))


def _arithmetic(symbol: Callable[..., object], instruction: str) -> None:
    def result(operands: Sequence[types.Type]) -> object:
        vector = next((kind for kind in operands if isinstance(kind, _Vector)), None)
        return vector and vector(*(kind if kind is vector else NUMBER for kind in operands))

    def generate(context: Value, builder: Builder, call: Value, values: Value) -> Value:
        vector = context.get_value_type(call.return_type)
        return getattr(builder, instruction)(
            *(it if it.type == vector else splat(builder, vector, it) for it in values)
        )

    define(symbol, result, generate, (_Vector, types.Any), (types.Float, _Vector))


for _symbol, _instruction in (operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul"):
    _arithmetic(_symbol, _instruction)


def _extreme(builtin: Callable[..., float], comparison: str) -> Callable[..., float]:
    """Python's `min` or `max` of a few numbers, as instructions."""

    def result(operands: Sequence[types.Type]) -> object:
        kind = NUMBER if any(isinstance(each, types.Float) for each in operands) else types.int64
        return kind(*[kind] * len(operands))

    def generate(_: Value, builder: Builder, call: Value, values: Value) -> Value:
        compare = builder.fcmp_ordered if call.return_type is NUMBER else builder.icmp_signed
        return functools.reduce(lambda best, new: builder.select(compare(comparison, new, best), new, best), values)

    return define(lambda *values: builtin(*values), result, generate, (types.VarArg(types.Any),))


lesser, greater = _extreme(min, "<"), _extreme(max, ">")
