"""Who stands behind each point of a result, so that no point need rest on fewer than ten people."""

import numpy as np

from ...arrays import Floats, Ints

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

    def include(self, other: "Census") -> None:
        self.add(other._codes >> 32, other._codes & 0xFFFFFFFF)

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


def pooled_doses(doses: Floats, census: Census) -> Floats:
    """Move each run of dose bins into the bin of its median, and mark the bins that it spans as joined."""
    pooled = np.zeros_like(doses)
    for run in census.runs():
        patients = np.cumsum(doses[run, 0])
        pooled[run[np.searchsorted(patients, patients[-1] / 2)], :3] = doses[run, :3].sum(axis=0)
        pooled[run[0] : run[-1], 3] = 1.0
    return pooled


def pooled_like(doses: Floats, earlier: Floats) -> Floats:
    """Move dose bins into the runs that were pooled `earlier`. One outside them all widens the next, or the last."""
    medians, free = np.flatnonzero(earlier[:, 0]), np.flatnonzero(earlier[:, 3] == 0)
    ends, pooled = free[np.searchsorted(free, medians)], np.zeros_like(doses)
    for place in np.flatnonzero(doses[:, 0]):
        median = medians[min(int(np.searchsorted(ends, place)), len(ends) - 1)]
        pooled[median, :3] += doses[place, :3]
        pooled[min(place, median) : max(place, median), 3] = 1.0
    return pooled
