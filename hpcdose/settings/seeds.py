"""Seeds, and the streams that follow from them."""

import numpy as np

from .checks import count


def parse_seed(given: object, name: str) -> int:
    return count(given, "seed", 2**128, least=0)


def generator(seed: int, task: int, stream: int) -> np.random.Generator:
    """Stream 0 draws a task's patients; stream 1 serves a design that needs randomness."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=(task, stream))))


class Normals:
    """A standard normal for each visit of a trial, which depends on the seed and the visit's place alone."""

    _BLOCK = 16_384

    def __init__(self, seed: object) -> None:
        self.seed, self._block, self._draws = parse_seed(seed, "seed"), -1, np.empty(0)

    def at(self, row: int) -> float:
        block, place = divmod(row, self._BLOCK)
        if block != self._block:
            self._block, self._draws = block, generator(self.seed, block, 1).standard_normal(self._BLOCK)
        return self._draws.item(place)
