"""Lends a NumPy generator to a kernel, as bare addresses.

Numba can take the generator itself, but it then calls Python without checking the result, so that
a Ctrl-C at that moment crashes the process.
"""

import ctypes
from typing import NewType, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

Loan = NewType("Loan", object)

_GENERATOR = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
_FUNCTIONS = "next_uint64", "next_uint32", "next_double"


def lend(rng: np.random.Generator) -> Loan:
    """The argument for one call of a kernel. The caller keeps `rng` alive until that returns."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return Loan(rng)
    bits = rng.bit_generator.ctypes
    functions = [ctypes.c_void_p.from_buffer(getattr(bits, name)).value for name in _FUNCTIONS]
    return Loan(np.array([bits.state.value, *functions], np.uintp))


def borrow(loan: Loan) -> np.random.Generator:
    """In a kernel: the generator that was lent."""
    return cast(np.random.Generator, loan)


def _borrow(context: ir.Value, builder: ir.IRBuilder, call: ir.Value, values: ir.Value) -> ir.Value:
    addresses = context.make_array(call.args[0])(context, builder, values[0]).data
    bits = context.make_helper(builder, types.NumPyRandomBitGeneratorType("bit_generator"))
    for at, field in enumerate(["state", *(f"fnptr_{name}" for name in _FUNCTIONS)]):
        setattr(bits, field, builder.load(cgutils.gep(builder, addresses, at)))
    rng = context.make_helper(builder, _GENERATOR)  # no owner, so no reference is counted
    rng.bit_generator = bits._getvalue()
    return rng._getvalue()


type_callable(borrow)(lambda _: lambda loan: _GENERATOR)
lower_builtin(borrow, types.Array)(_borrow)
