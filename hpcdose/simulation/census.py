"""Who stands behind each point of a result, so that no point need rest on fewer than ten people."""

import numpy as np

from ..kernels.backend.compile import Floats, Ints

FEWEST = 10


class Census:
    """For each point, up to ten of the people who were counted there: enough to tell whether any union has ten."""

    def __init__(self) -> None:
        self._codes = np.empty(0, np.int64)

    def add(self, points: Ints, person: Ints) -> None:
        codes = np.sort(np.concatenate([self._codes, points << 32 | person]))
        codes = codes[np.diff(codes, prepend=-1) > 0]
        keep = np.ones(len(codes), bool)
        keep[FEWEST:] = codes[FEWEST:] >> 32 != codes[:-FEWEST] >> 32
        self._codes = codes[keep]

    def people(self) -> dict[int, set[int]]:
        """By point, in order, for the points that have anyone."""
        found: dict[int, set[int]] = {}
        for code in self._codes.tolist():
            found.setdefault(code >> 32, set()).add(code & 0xFFFFFFFF)
        return found

    def runs(self) -> list[list[int]]:
        """Those points, in runs of neighbours that have ten people between them. Leftovers join the last run."""
        runs: list[list[int]] = [[]]
        held: set[int] = set()
        for point, people in self.people().items():
            runs[-1].append(point)
            held |= people
            if len(held) >= FEWEST:
                runs.append([])
                held = set()
        return runs if len(runs) == 1 else [*runs[:-2], runs[-2] + runs[-1]]


def pool_doses(doses: Floats, census: Census, *, may_drop: bool) -> None:
    """Move each run of a task's dose bins into the bin of its median, and mark the bins that it spans as joined.

    A task with too few people for even one run is left out if it `may_drop`, and else shares one bin with its like.
    """
    if len(set[int]().union(*census.people().values())) < FEWEST:
        sums = doses.sum(axis=0)
        doses[:] = 0.0
        if not may_drop:
            doses[-1], doses[:-1, 3] = sums, 1.0
        return
    for run in census.runs():
        sums, patients = doses[run, :3].sum(axis=0), np.cumsum(doses[run, 0])
        doses[run, :3] = 0.0
        doses[run[np.searchsorted(patients, patients[-1] / 2)], :3] = sums
        doses[run[0] : run[-1], 3] = 1.0
