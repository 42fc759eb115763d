"""What is remembered of a named patient, and how a return visit is told as a change from it.

A dose chosen from a patient's past is confounded with that past, so one regression over all visits would be wrong.
"""

import math

import numpy as np

from ...arrays import Floats
from ...kernels.backend import if_present, part, record
from ...kernels.backend.lanes import dot, store
from ...kernels.numerics import COLUMNS, Regression
from .learner import LATENT, Posterior, dose_column, effect_of, pieces_of

CARRIED = np.array([0.0, 0.3, 0.55, 0.75])  # the shares of an exposure that may last to the next reading
REMEMBERED = 4  # the running means weigh each visit alike up to this many, and then let the oldest fade
LASTS = 0.3  # of a patient's first error, before any return visit has shown how much does
# A return visit's covariates are the change in each of the patient's own, and then three with this ridge: their
# lasting error over their number of visits, their latest error less the lasting one, and one over that number.
OWN_TERMS, OWN_RIDGE = 3, 4.0


class Past:
    """It is followed by their exposure under each share, their mean row and covariates, and their latest."""

    visits: int
    tolerated: float  # these three are in starting doses
    highest_read: float
    most: float  # that their latest reading allows, or 0
    has_amount: bool  # whether any reading was more than a limit
    was_surprising: bool


past_of, _ = record(Past)
EXPOSURES = len(Past.__annotations__)
MEAN = EXPOSURES + len(CARRIED)


@if_present
def expose(past: Floats, effect: float, row: Floats) -> None:
    """Add a dose to what is left of the earlier ones, and write the logarithms in the row."""
    for share in range(len(CARRIED)):
        past[EXPOSURES + share] = CARRIED[share] * past[EXPOSURES + share] + effect
        row[dose_column(share)] = math.log(max(past[EXPOSURES + share], 1e-300))


@if_present
def remember(past: Floats, row: Floats, shift: float, x: Floats) -> None:
    own, size = past_of(past), (len(past) - MEAN) // 2
    own.visits = min(own.visits + 1, REMEMBERED)
    for k in range(size):
        value = x[k - COLUMNS] if k >= COLUMNS else row[k] + shift if k == 0 or k > LATENT else row[k]
        # In this form a first visit, or an unchanged value, leaves no rounding error.
        past[MEAN + k], past[MEAN + size + k] = value + (1.0 - 1.0 / own.visits) * (past[MEAN + k] - value), value


@if_present
def describe(
    past: Floats, undosed: float, first: Regression, belief: Posterior, share: int, x: Floats, out: Floats, base: Floats
) -> None:
    """Write a return visit's covariates, and the row that it is a change from.

    An `undosed` reading, in thresholds, takes the place of their latest one if something carries over.
    """
    dim, w, dose, newness = len(first.ridges), belief.weights, dose_column(share), 1.0 / past_of(past).visits
    mean, latest = part(past, MEAN, COLUMNS + dim), part(past, MEAN + COLUMNS + dim, COLUMNS + dim)
    # Their errors as first visits: at their means, and at their latest visit less that.
    usual = dot(part(mean, 1, LATENT - 1), part(w, 1, LATENT - 1)) + w[0] * mean[dose]
    recent = dot(part(latest, 1, LATENT - 1), part(w, 1, LATENT - 1)) + w[0] * latest[dose] - usual
    if undosed > 0.0 and share > 0 and past[EXPOSURES + share] > 1e-9:
        store(base, 0, pieces_of(math.log(undosed)))
        recent = min(dot(part(base, 0, 8), w) + w[0] * math.log(past[EXPOSURES + share]) - usual, 1.0)
    lasting, moved = usual - dot(part(first.means, 0, 8), w), 0.0
    for j in range(dim):
        effect, out[j] = effect_of(first, belief, j), x[j] - mean[COLUMNS + j]
        lasting -= effect * (mean[COLUMNS + j] - first.centre[j])
        recent -= effect * (latest[COLUMNS + j] - mean[COLUMNS + j])
        moved += effect * out[j]
    out[dim], out[dim + 1], out[dim + 2] = lasting * newness, recent, newness
    for k in range(COLUMNS):
        base[k] = mean[k] if 0 < k < LATENT else 0.0
    for each in range(len(CARRIED)):
        base[dose_column(each)] = mean[dose_column(each)] + (moved - LASTS * lasting * newness) / w[0]
