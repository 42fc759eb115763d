"""Products with the factor W of the inverse covariance, Σ⁻¹ = W Wᵀ.

W is stored by rows, with zeros that pad it to whole tiles of 4 rows by one vector. Four rows at a
time keep the sums in registers for a small W, and stream a large one through the cache once.
"""

from ..arrays import Floats
from .backend.inlining import inline
from .backend.lanes import LANES, Lanes, fma, fold, load, repeat, splat, store, total

TILE = 4


@inline
def tiled(rows: int) -> int:
    return max((rows + TILE - 1) & -TILE, 2 * TILE)


@inline
def project(factor: Floats, rows: int, x: Floats, z: Floats) -> float:
    """Write z = Wᵀx, and return ‖z‖²."""
    width = len(z)
    squares = splat(0.0)
    for tile in range(rows // TILE):
        i = tile * TILE
        x0, x1, x2, x3 = repeat(x, i), repeat(x, i + 1), repeat(x, i + 2), repeat(x, i + 3)
        squares = splat(0.0)
        for column in range(width // LANES):
            j = column * LANES
            at = i * width + j
            sums = load(z, j) if tile > 0 else splat(0.0)
            sums = fma(x1, load(factor, at + width), fma(x0, load(factor, at), sums))
            sums = fma(x3, load(factor, at + 3 * width), fma(x2, load(factor, at + 2 * width), sums))
            store(z, j, sums)
            squares = fma(sums, sums, squares)
    return total(squares)


@inline
def _tile_times(factor: Floats, row: int, z: Floats) -> Lanes:
    """Four rows' products with z, each still in two halves."""
    width = len(z)
    s0 = s1 = s2 = s3 = splat(0.0)
    for column in range(width // LANES):
        j = column * LANES
        at, lanes = row * width + j, load(z, j)
        s0 = fma(load(factor, at), lanes, s0)
        s1 = fma(load(factor, at + width), lanes, s1)
        s2 = fma(load(factor, at + 2 * width), lanes, s2)
        s3 = fma(load(factor, at + 3 * width), lanes, s3)
    return fold(fold(s0, s1), fold(s2, s3))


@inline
def pull_back(factor: Floats, rows: int, z: Floats, u: Floats) -> float:
    """Write u = W z, and return ‖u‖²."""
    squares = splat(0.0)
    # Whole vectors are stored: a vector load of values stored one by one stalls the processor.
    for column in range(len(u) // LANES):
        i = column * LANES
        upper = _tile_times(factor, i, z)
        lanes = fold(upper, _tile_times(factor, i + TILE, z) if i + TILE < rows else splat(0.0))
        store(u, i, lanes)
        squares = fma(lanes, lanes, squares)
    return total(squares)


@inline
def add_outer(factor: Floats, rows: int, scale: float, u: Floats, z: Floats) -> None:
    """W += scale · u zᵀ."""
    width = len(z)
    for tile in range(rows // TILE):
        i = tile * TILE
        u0, u1 = splat(scale * u[i]), splat(scale * u[i + 1])
        u2, u3 = splat(scale * u[i + 2]), splat(scale * u[i + 3])
        for column in range(width // LANES):
            j = column * LANES
            at, lanes = i * width + j, load(z, j)
            store(factor, at, fma(u0, lanes, load(factor, at)))
            store(factor, at + width, fma(u1, lanes, load(factor, at + width)))
            store(factor, at + 2 * width, fma(u2, lanes, load(factor, at + 2 * width)))
            store(factor, at + 3 * width, fma(u3, lanes, load(factor, at + 3 * width)))
