"""The patients that every contestant gets."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

NOISE, THRESHOLD, DELTA = 0.1, 0.5, 0.05
type Job = Callable[[], object]
type Entry = tuple[Job, int]  # a job, and the rounds that it does


class Workload(NamedTuple):
    contexts: np.ndarray
    efficacy: np.ndarray
    toxicity: np.ndarray

    @property
    def dim(self) -> int:
        return self.contexts.shape[1]

    def rows(self) -> list[tuple[np.ndarray, float, float]]:
        return list(zip(self.contexts, self.efficacy.tolist(), self.toxicity.tolist(), strict=True))


def workload(size: int, dim: int) -> Workload:
    """The paper's scenario."""
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((size + 2, dim))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    efficacy, toxicity = vectors[:2] @ vectors[2:].T + NOISE * rng.standard_normal((2, size))
    return Workload(vectors[2:], efficacy, toxicity)
