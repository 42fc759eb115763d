"""Past errors of prediction, and the margin that they call for.

Only the largest are kept, so the space is the same whatever the risk.
"""

import math
from typing import NamedTuple

from ...arrays import Floats
from ...kernels.backend.inlining import inline
from ...kernels.backend.records import part, record

KEPT = 128
FEWEST_SCORES = 3
# Ranks replace the t formula once this many scores are expected beyond the quantile.
SETTLED = 3.0
FIRST_GUESS = 0.3


class Tally:
    count: int
    kept: int
    squares: float


tally_of, TALLY_SIZE = record(Tally)
SCORES_SIZE = TALLY_SIZE + KEPT


class Scores(NamedTuple):
    tally: Tally
    largest: Floats  # in descending order


@inline
def scores_at(block: Floats) -> Scores:
    return Scores(tally_of(block), part(block, TALLY_SIZE, KEPT))


@inline
def is_ready(tally: Tally) -> bool:
    return tally.count >= FEWEST_SCORES


@inline
def is_settled(tally: Tally, delta: float) -> bool:
    return (tally.count + 1) * delta >= SETTLED


@inline
def variance_of(tally: Tally) -> float:
    """The mean squared score on the log scale, starting from one made-up score."""
    return (FIRST_GUESS**2 + tally.squares) / (1 + tally.count)


@inline
def add_score(scores: Scores, delta: float, score: float) -> None:
    tally, largest = scores
    if tally.count * delta >= KEPT // 2:
        # The quantile is halfway down those kept. Merge neighbours, which halves the weight of the past.
        tally.count, tally.kept, tally.squares = tally.count // 2, tally.kept // 2, tally.squares / 2
        for rank in range(tally.kept):
            largest[rank] = 0.5 * (largest[2 * rank] + largest[2 * rank + 1])
    tally.count += 1
    tally.squares += score * score
    if tally.kept < KEPT or score > largest[KEPT - 1]:
        rank = min(tally.kept, KEPT - 1)
        tally.kept = rank + 1
        while rank > 0 and largest[rank - 1] < score:
            largest[rank] = largest[rank - 1]
            rank -= 1
        largest[rank] = score


@inline
def drop_largest(scores: Scores) -> None:
    tally, largest = scores
    tally.count, tally.kept = tally.count - 1, tally.kept - 1
    tally.squares = max(tally.squares - largest[0] ** 2, 0.0)
    for rank in range(tally.kept):
        largest[rank] = largest[rank + 1]


@inline
def _ranked(scores: Scores, level: float) -> float:
    """The score that a new one passes with this chance."""
    tally, largest = scores
    rank = min(max((tally.count + 1) * level, 1.0), tally.kept - 1.0)
    whole = int(rank)
    return max(float(largest[whole - 1] + (rank - whole) * (largest[whole] - largest[whole - 1])), 0.0)


@inline
def margin(scores: Scores, delta: float, level: float, early_quantile: float) -> float:
    """How far above a prediction its bound lies, for each unit of width. Few scores make it wider."""
    tally = scores.tally
    if is_settled(tally, delta):
        return _ranked(scores, level)
    normal_square = early_quantile**2 + 2.0 * math.log(delta / level)
    # The root mean square, times a close approximation of Student's t quantile.
    return math.sqrt(tally.squares * math.expm1(min(normal_square / (tally.count - 0.5), 200.0)))


@inline
def plain_margin(scores: Scores, delta: float, level: float, normal_quantile: float) -> float:
    """The same, taking the scores at face value."""
    tally = scores.tally
    if (tally.count + 1) * delta >= 1.0:
        return _ranked(scores, level)
    return normal_quantile * math.sqrt(tally.squares / tally.count)
