"""Kernels that draw patients. Inside a kernel a generator gives NumPy's own stream, twice as fast."""

import _thread
import math
import queue
import threading
from collections.abc import Callable

import numpy as np

from ..arrays import Floats, Ints
from ..kernels.backend.compile import kernel

# Fewer normals than this do not repay the start of a thread.
_FEWEST_IN_KERNEL = 30_000


def project(
    rng: np.random.Generator, truths: Floats, contexts: Floats, out: Floats, clock: tuple[int, int], on_sphere: bool
) -> None:
    """Fill in normal contexts, and in `out`: their projections on two unit vectors, and two standard normals.

    The unit vectors, `truths`, are drawn anew whenever a trial starts. `clock` is the rounds already
    played in this trial, and the rounds in a trial.
    """
    (played, rounds), (rows, dim), work = clock, contexts.shape, (truths, contexts, out, clock, on_sphere)
    normals = rows * (dim + 2) + len(range(-played % rounds, rows, rounds)) * 2 * dim
    if normals < _FEWEST_IN_KERNEL:
        _project(None, rng.standard_normal(normals), *work)
    else:
        _out_of_reach(lambda: _project(rng, np.empty(0), *work))


def _out_of_reach(work: Callable[[], None]) -> None:
    """Run work where Ctrl-C cannot land. Numba takes in a generator by calling Python, and crashes if that raises."""
    if threading.current_thread() is not threading.main_thread():
        work()
        return
    failures: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def run() -> None:
        try:
            work()
            failures.put(None)
        except BaseException as failure:
            failures.put(failure)

    _thread.start_new_thread(run, ())  # `Thread.start` itself can break on Ctrl-C
    if (failure := failures.get()) is not None:
        raise failure


@kernel
def _project(
    rng: np.random.Generator | None,
    drawn: Floats,
    truths: Floats,
    contexts: Floats,
    out: Floats,
    clock: tuple[int, int],
    on_sphere: bool,
) -> None:
    """The normals come from `rng`, or else are already `drawn`."""
    (played, rounds), dim, at = clock, contexts.shape[1], 0
    for row in range(len(contexts)):
        if played == 0:
            for signal in range(2):
                square = 0.0
                for j in range(dim):
                    truths[signal, j] = drawn[at + j] if rng is None else rng.standard_normal()
                    square += truths[signal, j] ** 2
                for j in range(dim):
                    truths[signal, j] /= math.sqrt(square)
                at += dim
        square = efficacy = toxicity = 0.0
        for j in range(dim):
            contexts[row, j] = entry = drawn[at + j] if rng is None else rng.standard_normal()
            square += entry * entry
            efficacy += entry * truths[0, j]
            toxicity += entry * truths[1, j]
        shrink = 1.0 / math.sqrt(square) if on_sphere else 1.0
        out[0, row], out[1, row] = shrink * efficacy, shrink * toxicity
        for j in range(2):
            out[2 + j, row] = drawn[at + dim + j] if rng is None else rng.standard_normal()
        for j in range(dim):
            contexts[row, j] *= shrink
        at, played = at + dim + 2, played + 1 if played + 1 < rounds else 0


@kernel
def pick_rows(uniforms: Floats, order: Ints, picks: Ints, clock: tuple[int, int]) -> None:
    """Pick rows of a table, without replacement within each trial, by Fisher and Yates's shuffle."""
    played, rounds = clock
    for row in range(len(picks)):
        other = min(played + int(uniforms[row] * (len(order) - played)), len(order) - 1)
        order[played], order[other] = order[other], order[played]
        picks[row] = order[played]
        played = played + 1 if played + 1 < rounds else 0
