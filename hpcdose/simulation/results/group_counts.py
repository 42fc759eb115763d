"""How near simulated trials come to a bound on the count of overdoses, in each group that a design protects."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...arrays import Flags, Floats, Ints
from ...kernels.backend.compile import kernel
from ...policy.config import Config, cuts_of
from ...settings.covariates import Categorical, Numeric
from ...tables.cells import key
from ..plan import Plan
from ..scenarios.patients import EVERYONE, Patients
from .tally import Block


class Tightest(NamedTuple):
    """The `overdoses` among a group's first `patients` in one trial, which are `excess` more than delta's share."""

    excess: float = -math.inf
    group: str = ""
    overdoses: int = 0
    patients: int = 0


class _Split(NamedTuple):
    """One way to part a block: a key for each row, which is NaN in no group, and the name of a row's group."""

    keys: Floats
    name: Callable[[int], str]


def _value_name(column: str, patients: Patients, at: int, row: int) -> str:
    """A context holds only the hash of a label, so a table's own name for the group is better."""
    named = (name for name, members in patients.groups.items() if members[row])
    return next(
        (name for name in named if key(name.partition(": ")[0]) == key(column)),
        f"{column}: {patients.contexts[row, at]:g}",
    )


def _listed(column: str, names: list[str], keys: Floats) -> _Split:
    return _Split(keys, lambda row: f"{column}: {names[int(keys[row])]}")


def _splits(config: Config, patients: Patients, visit: Ints | None) -> Iterator[_Split]:
    """The same splits for every block. It is written apart from the model's own, so as to be a check on them."""
    x, kit = patients.contexts, config._kit
    yield _Split(np.zeros(len(x)), lambda _: EVERYONE)
    if visit is not None:
        yield _listed("visit", ["first", "return"], (visit > 0).astype(float))
    columns = {kit.offset + at: column for column, at in kit.encoding.columns}
    bands = {key(name): cuts for name, cuts in cuts_of(config).items()}
    for start, size, cuts in kit.groupings:
        column, entries = columns[start], x[:, start : start + size]
        name = getattr(column, "name", "")
        if isinstance(column, Categorical):
            places = np.where(np.isin(entries, (0, 1)).all(axis=1), (entries * np.arange(1, size + 1)).max(1), np.nan)
            yield _listed(name, [*map(str, column.categories)], places)
        elif cuts:
            edges = bands[key(name)]
            names = [f"{low:g} to under {high:g}" for low, high in itertools.pairwise(edges)]
            names = [f"under {edges[0]:g}", *names, f"{edges[-1]:g} and over"]
            yield _listed(name, names, np.searchsorted(cuts, x[:, start], side="right").astype(float))
        else:
            yield _Split(x[:, start], functools.partial(_value_name, name, patients, start))
    for at in range(config.model.dim or 0):
        if not kit.reads_names or isinstance(columns.get(at), Numeric):
            zero, one = kit.sides.get(at, (0.0, 1.0))
            sides = np.where(x[:, at] == zero, 0.0, np.where(x[:, at] == one, 1.0, np.nan))
            yield _listed(getattr(columns.get(at), "name", f"x[{at}]"), ["0", "1"], sides)


@kernel
def _count(rows: Ints, groups: Ints, overdosed: Flags, counts: Ints, clock: Ints, delta: float, so_far: Ints) -> None:
    """A row of `counts` is a group's trial, patients and overdoses. `so_far` gets the tightest row, and its two."""
    most = -math.inf
    for at in range(len(rows)):
        group, trial = groups[at], (clock[0] + rows[at]) // clock[1]
        if counts[group, 0] != trial:
            counts[group, 0], counts[group, 1], counts[group, 2] = trial, 0, 0
        counts[group, 1] += 1
        counts[group, 2] += overdosed[rows[at]]
        if counts[group, 2] - delta * counts[group, 1] > most:
            most = counts[group, 2] - delta * counts[group, 1]
            so_far[0], so_far[1], so_far[2] = rows[at], counts[group, 1], counts[group, 2]


class GroupCounts:
    """Follows a task's trials patient by patient, if the plan keeps counts.

    `by_point` has each trial's overdoses and doses in each stretch. `tightest` is over every protected group.
    """

    def __init__(self, config: Config, plan: Plan, trials: int) -> None:
        self.config, self.rounds, self.ends, self.tightest = config, plan.rounds, plan.points.rounds, Tightest()
        self.by_point = np.zeros((trials * plan.keep_counts, len(self.ends), 2))
        self.places: dict[tuple[int, float], int] = {}
        self.counts = np.zeros((0, 3), np.int64)

    def add(self, block: Block, dosed: Flags, overdosed: Flags, *, by_visit: bool) -> None:
        """First and return visits are groups too, if the design is held to them `by_visit`."""
        patients, done = block.patients, block.done
        trial, played = np.divmod(np.arange(done, done + len(dosed)), self.rounds)
        cells = 2 * (trial * len(self.ends) + self.ends.searchsorted(played, side="right"))
        np.add.at(self.by_point.ravel(), np.append(cells[overdosed], cells[dosed] + 1), 1.0)
        if not self.config.guarantee.counts_groups:
            return
        visit = block.returns.visit if block.returns is not None and by_visit else None
        places, delta, found = self.places, self.config.delta, np.zeros(3, np.int64)
        for number, split in enumerate(_splits(self.config, patients, visit)):
            if not len(rows := np.flatnonzero(~np.isnan(split.keys))):
                continue
            keys, index = np.unique(split.keys[rows], return_inverse=True)
            groups = np.array([places.setdefault((number, each), len(places)) for each in keys.tolist()])[index]
            self.counts = np.vstack([self.counts, np.zeros((len(places) - len(self.counts), 3), np.int64)])
            _count(rows, groups, overdosed, self.counts, np.array([done, self.rounds]), delta, found)
            row, members, overdoses = found.tolist()
            if (excess := overdoses - delta * members) > self.tightest.excess:
                self.tightest = Tightest(excess, split.name(row), overdoses, members)
