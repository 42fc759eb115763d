"""A window of the latest scores, kept in order of size."""

from typing import NamedTuple

from ...kernels.backend.compile import Floats
from ...kernels.backend.inlining import inline
from ...kernels.backend.records import part
from ...kernels.rule import count_up_to


class Scores(NamedTuple):
    by_size: Floats
    by_age: Floats  # a ring


@inline
def _move(by_size: Floats, hole: int, target: int) -> None:
    """Shift the values between two places by one, towards the hole."""
    if hole < target:
        upper, lower = part(by_size, hole + 1, target - hole), part(by_size, hole, target - hole)
        for i in range(len(lower)):
            lower[i] = upper[i]
    else:
        for i in range(hole - target):
            part(by_size, hole - i, 1)[0] = part(by_size, hole - i - 1, 1)[0]


@inline
def add_score(scores: Scores, count: int, oldest: int, score: float) -> tuple[int, int]:
    """Add a score, in place of the oldest if the window is full. Returns the new count and oldest."""
    window, held = len(scores.by_age), part(scores.by_size, 0, count)
    hole = count if count < window else count_up_to(held, scores.by_age[oldest]) - 1
    place = count_up_to(held, score)
    place -= place > hole
    _move(scores.by_size, hole, place)
    scores.by_size[place] = score
    scores.by_age[(oldest + count) % window] = score
    return (count + 1, oldest) if count < window else (count, (oldest + 1) % window)


@inline
def drop_largest(scores: Scores, count: int, oldest: int) -> int:
    """Returns the new count."""
    window, found = len(scores.by_age), False
    for age in range(count - 1):
        found |= scores.by_age[(oldest + age) % window] == scores.by_size[count - 1]
        if found:
            scores.by_age[(oldest + age) % window] = scores.by_age[(oldest + age + 1) % window]
    return count - 1
