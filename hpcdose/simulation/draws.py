"""Random patients. Inside a kernel a generator gives NumPy's own stream, faster and without the GIL."""

import math

import numpy as np

from ..kernels.backend.compile import Floats, Ints, kernel
from .generators import Loan, borrow


@kernel
def draw_projections(
    loan: Loan, truths: Floats, contexts: Floats, out: Floats, clock: tuple[int, int], on_sphere: bool
) -> None:
    """Fill in normal contexts, and in `out`: their projections on two unit vectors, and two standard normals.

    The unit vectors, `truths`, are drawn anew whenever a trial starts. `clock` is the rounds already
    played in this trial, and the rounds in a trial.
    """
    rng, (played, rounds), dim = borrow(loan), clock, contexts.shape[1]
    for row in range(len(contexts)):
        if played == 0:
            for signal in range(2):
                for j in range(dim):
                    truths[signal, j] = rng.standard_normal()
                truths[signal] /= math.sqrt(np.sum(truths[signal] ** 2))
        square = efficacy = toxicity = 0.0
        for j in range(dim):
            contexts[row, j] = entry = rng.standard_normal()
            square += entry * entry
            efficacy += entry * truths[0, j]
            toxicity += entry * truths[1, j]
        shrink = 1.0 / math.sqrt(square) if on_sphere else 1.0
        out[0, row], out[1, row] = shrink * efficacy, shrink * toxicity
        out[2, row], out[3, row] = rng.standard_normal(), rng.standard_normal()
        for j in range(dim):
            contexts[row, j] *= shrink
        played = played + 1 if played + 1 < rounds else 0


@kernel
def draw_rows(loan: Loan, order: Ints, picks: Ints, clock: tuple[int, int]) -> None:
    """Pick rows of a table, without replacement within each trial, by Fisher and Yates's shuffle."""
    rng, (played, rounds) = borrow(loan), clock
    for row in range(len(picks)):
        other = min(played + int(rng.random() * (len(order) - played)), len(order) - 1)
        order[played], order[other] = order[other], order[played]
        picks[row] = order[played]
        played = played + 1 if played + 1 < rounds else 0
