"""Eight float64 values at once, as one SIMD vector.

LLVM leaves loops as short as a context unvectorised. Spelling the vectors out also fixes the order
of every sum, so a dose does not depend on which interface computed it. The Python bodies say what
each operation means, and run when the JIT is off. No operation checks its bounds. Vectors also take
`+`, `-` and `*`, with each other or with a number.
"""

import ctypes

import numpy as np

from ...arrays import Floats
from . import simd
from .compile import has_feature
from .inlining import inline

LANES = 8
# For batches: two registers. Any more, and four running sums would not fit in them.
WIDE = 2 * LANES if has_feature("avx512f") else LANES
type Lanes = Floats


@simd.compiles_to(simd.splat, LANES)
def splat(value: float) -> Lanes:
    return np.full(LANES, value)


@simd.compiles_to(simd.load, LANES)
def load(array: Floats, start: int) -> Lanes:
    return array[start : start + LANES].copy()


@simd.compiles_to(simd.load_rest, LANES)
def load_rest(array: Floats, start: int) -> Lanes:
    """Like `load`, with zeros past the end of the array."""
    rest = array[start : start + LANES]
    return np.concatenate([rest, np.zeros(LANES - len(rest))])


@simd.compiles_to(simd.store, simd.NOTHING)
def store(array: Floats, start: int, lanes: Lanes) -> None:
    array[start : start + len(lanes)] = lanes


@simd.compiles_to(simd.splat, WIDE)
def wide_splat(value: float) -> Lanes:
    return np.full(WIDE, value)


@simd.compiles_to(simd.load, WIDE)
def wide_load(array: Floats, start: int) -> Lanes:
    return array[start : start + WIDE].copy()


@simd.compiles_to(simd.column, WIDE)
def wide_column(rows: Floats, first: int, column: int) -> Lanes:
    """Part of one column of a contiguous matrix."""
    return rows[first : first + WIDE, column].copy()


@simd.compiles_to(simd.equal, simd.FLAG)
def equal(left: Lanes, right: Lanes) -> bool:
    return bool((left == right).all())


@simd.compiles_to(simd.fma)
def fma(left: Lanes, right: Lanes, addend: Lanes) -> Lanes:
    return left * right + addend


@simd.compiles_to(simd.clamp)
def clamp(lanes: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return np.minimum(np.maximum(lanes, low), high)


@simd.compiles_to(simd.fold)
def fold(left: Lanes, right: Lanes) -> Lanes:
    """The sums of neighbouring pairs, the left's and then the right's."""
    both = np.concatenate([left, right])
    return both[::2] + both[1::2]


@simd.compiles_to(simd.total, simd.NUMBER)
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
    start = -ctypes.addressof(ctypes.c_char.from_buffer(space.data)) // space.itemsize % LANES
    return space[start : start + size]
