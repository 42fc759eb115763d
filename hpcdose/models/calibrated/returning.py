"""What is remembered of a named patient, and how a return visit is told as a change from it.

A dose chosen from a patient's past is confounded with that past, so one regression over all visits would be wrong.
"""

import math

import numpy as np

from ...arrays import Floats
from ...kernels.backend.inlining import called, inline
from ...kernels.backend.records import part, record
from ...kernels.guards import limits_of
from ...kernels.messages import Patient
from .layout import BASE, FIRST, LASTING, LATEST, NEWNESS, VALUES, Memory, posterior_at, progress_of, regression_of
from .posterior import UNKNOWNS, WEIGHTS, column_of, in_piece
from .regression import LATENT, MEANS, ROW, SHARES

# The shares of an exposure that may last to the next reading.
CARRIED = np.array([0.0, 0.3, 0.55, 0.75])
# The running means weigh each visit alike up to this many, and then let the oldest fade.
REMEMBERED = 4
# Before any return visit, this much of a patient's first error is expected to last.
LASTS = 0.3


class Past:
    """It is followed by their exposure under each share, and by their mean and latest row and covariates."""

    visits: int
    tolerated: float  # these three are doses, in starting doses
    highest_read: float
    doubted_at: float  # the most that they may have until a second reading agrees with a surprising one, or 0
    was_surprising: bool


past_of, _ = record(Past)
EXPOSURES = len(Past.__annotations__)
MEAN = EXPOSURES + SHARES


def past_size(dim: int) -> int:
    return MEAN + 2 * (LATENT + dim)


@inline
def expose(past: Floats, effect: float, row: Floats) -> None:
    """Add a dose to what is left of the earlier ones, and write the logarithms in the row."""
    for k in range(SHARES):
        past[EXPOSURES + k] = CARRIED[k] * past[EXPOSURES + k] + effect
        row[k] = math.log(past[EXPOSURES + k]) if effect > 0.0 else 0.0


@inline
def remember(past: Floats, row: Floats, shift: float, x: Floats) -> None:
    """The `shift` in log dose makes a reading beyond a limit into what is expected of it."""
    own, size = past_of(past), LATENT + len(x)
    own.visits = min(own.visits + 1, REMEMBERED)
    kept = 1.0 - 1.0 / own.visits  # in this form a first visit, or an unchanged value, leaves no rounding error
    for k in range(size):
        value = row[k] + shift if k < SHARES else row[k] if k < LATENT else x[k - LATENT]
        past[MEAN + k], past[MEAN + size + k] = value + kept * (past[MEAN + k] - value), value


@called
def describe(memory: Memory, patient: Patient) -> None:
    """After a patient's covariates, write those of their return visit; and the row that it is a change from."""
    first, share, past = regression_of(memory, False), progress_of(memory.block).share, patient.past
    w, dim = part(posterior_at(memory.block, FIRST), WEIGHTS, 8), first.size
    mean, latest = part(past, MEAN, LATENT + dim), part(past, MEAN + LATENT + dim, LATENT + dim)
    x, changes = part(memory.scratch, VALUES, dim), part(memory.scratch, VALUES + dim, dim + NEWNESS + 1)
    undosed = limits_of(patient.limits).undosed_reading if share and past[EXPOSURES + share] > 1e-9 else 0.0
    # Their errors as first visits: the lasting one, and how the latest differs from it.
    lasting, recent, moved = first.block[MEANS + LATENT], 0.0, 0.0
    for k in range(UNKNOWNS):
        column = column_of(k, share)
        now = latest[column]
        if undosed > 0.0:
            now = in_piece(k, math.log(undosed)) if k else math.log(past[EXPOSURES + share])
        lasting += w[k] * (mean[column] - first.block[MEANS + column_of(k, 0)])
        recent += w[k] * (now - mean[column])
    for j in range(dim):
        effect = w[0] * first.slopes[j * ROW]
        for k in range(1, UNKNOWNS + 1):
            effect += w[k] * first.slopes[j * ROW + SHARES - 1 + k]
        changes[j] = x[j] - mean[LATENT + j]
        lasting -= effect * (mean[LATENT + j] - first.centre[j])
        recent -= effect * (latest[LATENT + j] - mean[LATENT + j])
        moved += effect * changes[j]
    newness = 1.0 / past_of(past).visits
    changes[dim + LASTING], changes[dim + NEWNESS] = lasting * newness, newness
    changes[dim + LATEST] = min(recent, 1.0) if undosed > 0.0 else recent
    for k in range(LATENT):
        memory.scratch[BASE + k] = mean[k] + ((moved - LASTS * lasting * newness) / w[0] if k < SHARES else 0.0)
