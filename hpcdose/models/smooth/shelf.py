"""Moving and sharing a smooth model's rows, which are most of its buffer.

A state's buffer is the far end of a shelf. The next state's is a longer stretch of the same shelf,
with a new front and a new row before the old front, so that an update copies no rows.
"""

import threading
import weakref

import numpy as np

from ...arrays import Floats
from ...kernels.backend.compile import borrowing
from ...kernels.backend.inlining import inline
from ...kernels.rule import rule_of
from ...kernels.step import block_of, block_start
from . import kernel


class _Shelf(bytearray):
    def __init__(self, values: int) -> None:
        super().__init__(8 * values)
        self.lock, self.buffers = threading.Lock(), list[weakref.ref[Floats]]()  # from the shortest

    def end(self, size: int) -> Floats:
        buffer: Floats = np.ndarray(size, np.float64, self, len(self) - 8 * size)
        self.buffers.append(weakref.ref(buffer))
        return buffer


def is_shelved(buffer: Floats) -> bool:
    return isinstance(buffer.base, _Shelf)


def moved(buffer: Floats, room: int, capacity: int) -> Floats:
    """A copy with room for this many rows in all, on a new shelf with room for `capacity`."""
    old = block_of(buffer)
    dim, count = kernel.header_of(old).dim, kernel.header_of(old).count
    kept = block_start(buffer) + kernel.index_start(dim)
    shelf = _Shelf((1 + capacity - room) * (kept + capacity) + kernel.rows_size(dim, capacity))
    copy = shelf.end(kept + capacity + kernel.rows_size(dim, room))
    copy[:kept] = buffer[:kept]
    rule_of(copy).scratch_size, header = kernel.POSTERIOR_SIZE + dim + capacity, kernel.header_of(block_of(copy))
    header.capacity, header.used = capacity, 0
    if count:
        kernel.copy_rows(old, block_of(copy), count)
    return copy


def extended(buffer: Floats, rows: int) -> Floats | None:
    """A writable successor with room for this many more rows, unless the shelf is full or has a longer one in use."""
    shelf, growth = buffer.base, _growth(buffer, rows)
    # Never waiting for the lock also keeps a forked child from waiting for ever.
    if not isinstance(shelf, _Shelf) or growth < 0 or not shelf.lock.acquire(blocking=False):
        return None
    try:
        while shelf.buffers[-1]() is None:
            shelf.buffers.pop()
        if shelf.buffers[-1]() is not buffer or 8 * (len(buffer) + growth) > len(shelf):
            return None
        successor = shelf.end(len(buffer) + growth)
    finally:
        shelf.lock.release()
    _copy_front(buffer, successor)
    return successor


@inline
def _front_size(buffer: Floats) -> int:
    header = kernel.header_of(block_of(buffer))
    return block_start(buffer) + kernel.index_start(header.dim) + header.capacity


@borrowing
def _growth(buffer: Floats, rows: int) -> int:
    """How much longer the successor is. It is negative if the index is full."""
    header = kernel.header_of(block_of(buffer))
    more = kernel.rows_size(header.dim, header.count + rows) - kernel.rows_size(header.dim, header.count)
    return _front_size(buffer) + more if header.count + rows <= header.capacity else -1


@borrowing
def _copy_front(buffer: Floats, successor: Floats) -> None:
    for at in range(_front_size(buffer)):
        successor[at] = buffer[at]
    kernel.header_of(block_of(successor)).used = len(buffer)
