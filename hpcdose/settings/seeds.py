"""Seeds, and the streams that follow from them."""

import numpy as np

from .checks import count


def parse_seed(given: object, name: str) -> int:
    return count(given, "seed", 2**128, least=0)


def generator(seed: int, task: int, stream: int) -> np.random.Generator:
    """Stream 0 draws a task's patients; stream 1 serves a design that needs randomness."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=(task, stream))))
