"""Kernels that turn NumPy's random numbers into patients.

No generator goes into a kernel: Numba would unpack it by calling Python, and Ctrl-C at that moment crashes it.
"""

import math

from ..kernels.backend.compile import Floats, Ints, kernel


@kernel
def project(
    normals: Floats, truths: Floats, contexts: Floats, out: Floats, clock: tuple[int, int], on_sphere: bool
) -> None:
    """From `normals`, fill in contexts, and in `out`: their projections on two unit vectors, and two standard normals.

    `contexts` may lie over the start of `normals`, as each is written only once it has been read.
    The unit vectors, `truths`, are made anew whenever a trial starts. `clock` is the rounds already
    played in this trial, and the rounds in a trial.
    """
    (played, rounds), dim, at = clock, contexts.shape[1], 0
    for row in range(len(contexts)):
        if played == 0:
            for signal in range(2):
                square = 0.0
                for j in range(dim):
                    square += normals[at + j] ** 2
                for j in range(dim):
                    truths[signal, j] = normals[at + j] / math.sqrt(square)
                at += dim
        square = efficacy = toxicity = 0.0
        for j in range(dim):
            entry = normals[at + j]
            square += entry * entry
            efficacy += entry * truths[0, j]
            toxicity += entry * truths[1, j]
        shrink = 1.0 / math.sqrt(square) if on_sphere else 1.0
        out[0, row], out[1, row] = shrink * efficacy, shrink * toxicity
        out[2, row], out[3, row] = normals[at + dim], normals[at + dim + 1]
        for j in range(dim):
            contexts[row, j] = normals[at + j] * shrink
        at += dim + 2
        played = played + 1 if played + 1 < rounds else 0


@kernel
def pick_rows(uniforms: Floats, order: Ints, picks: Ints, clock: tuple[int, int]) -> None:
    """Pick rows of a table, without replacement within each trial, by Fisher and Yates's shuffle."""
    played, rounds = clock
    for row in range(len(picks)):
        other = min(played + int(uniforms[row] * (len(order) - played)), len(order) - 1)
        order[played], order[other] = order[other], order[played]
        picks[row] = order[played]
        played = played + 1 if played + 1 < rounds else 0
