"""How near simulated trials come to a bound on the count of overdoses, in each group that a design protects."""

import collections
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...arrays import Flags, Floats
from ...policy.config import Config, for_encoded_contexts
from ...settings.covariates import Categorical, Numeric
from ...tables.cells import key
from ..designs import Custom, FixedDose, Oracle, config_of
from ..plan import KINDS_OF_VISIT, Block, Plan, tells_ids
from ..scenarios.outcomes import accumulate
from ..scenarios.patients import EVERYONE
from . import execute, treated


class Tightest(NamedTuple):
    """The `overdoses` among a group's first `patients` in one trial, which are `excess` more than delta's share."""

    excess: float = -math.inf
    group: str = ""
    overdoses: int = 0
    patients: int = 0


def _groups(config: Config, block: Block) -> Iterator[tuple[str, Flags]]:
    """Each group's name and members. It is written apart from the model's own groups, so as to be a check on them."""
    x, setup, bands = block.patients.contexts, config._setup, config._setup.cuts
    columns = {setup.offset + at: column for column, at in setup.encoding.columns}
    yield EVERYONE, np.ones(len(x), bool)
    for start, size, cuts in setup.groupings:
        name = getattr(column := columns[start], "name", "")
        if isinstance(column, Categorical):
            for category, entries in zip(column.categories, np.eye(size + 1)[:, 1:], strict=True):
                yield f"{name}: {category}", (x[:, start : start + size] == entries).all(axis=1)
        elif cuts:
            edges, places = bands[key(name)], np.searchsorted(cuts, x[:, start], side="right")
            inner = (f"{low:g} to under {high:g}" for low, high in itertools.pairwise(edges))
            for place, band in enumerate([f"under {edges[0]:g}", *inner, f"{edges[-1]:g} and over"]):
                yield f"{name}: {band}", places == place
        else:  # a context holds only the hash of a label, so a table's own name for the group is better
            named = [group for group in block.groups if key(group.partition(": ")[0]) == key(name)]
            for label, row in zip(*np.unique(x[:, start], return_index=True), strict=True):
                own = (group for group in named if block.groups[group][row])
                yield next(own, f"{name}: {label:.17g}"), x[:, start] == label
    for at in range(config.model.dim or 0):
        if not setup.reads_names or isinstance(columns.get(at), Numeric):
            for side, entry in enumerate(setup.sides.get(at, (0.0, 1.0))):
                yield f"{getattr(columns.get(at), 'name', f'x[{at}]')}: {side}", x[:, at] == entry


def _count_task(early: int, plan: Plan, task: int, report: Callable[[int], None]) -> tuple[Floats, Tightest]:
    (design,), trials, tightest = plan.designs.values(), plan.trials_in(task), Tightest()
    config = for_encoded_contexts(design.config) if isinstance(design, Custom) else config_of(design)
    # A policy that is not told who returns cannot protect return visits.
    kinds = KINDS_OF_VISIT if tells_ids(design, plan.scenario) or isinstance(design, FixedDose | Oracle) else ()
    counts, so_far = np.zeros((3, trials)), collections.defaultdict[str, Floats](lambda: np.zeros((2, trials)))
    for _, block, given in treated(plan, task, report):
        trial, played = np.divmod(block.done + np.arange(len(given.dose)), plan.rounds)
        counted = given.overdosed, given.overdosed & (played < early), given.dose > 0
        counts += [np.bincount(trial, weights, trials) for weights in counted]
        groups = itertools.chain(_groups(config, block), (each for each in block.groups.items() if each[0] in kinds))
        for name, members in groups if config.guarantee.counts_groups else ():
            if members.any():
                accumulate(patients := np.ones(members.sum()), trial[members], so_far[name][0], 1.0)
                accumulate(overdoses := given.overdosed[members].astype(float), trial[members], so_far[name][1], 1.0)
                at = (excess := overdoses - config.delta * patients).argmax()
                if excess[at] > tightest.excess:
                    tightest = Tightest(float(excess[at]), name, int(overdoses[at]), int(patients[at]))
    return counts, tightest


def count_overdoses(plan: Plan, early: int) -> tuple[Floats, Tightest]:
    """For one design: each trial's overdoses, those in its `early` rounds, and its doses; and the tightest group."""
    with contextlib.closing(execute([(plan, 0)], functools.partial(_count_task, early), None, None, None)) as finished:
        counts, tightest = zip(*(task for _, task in finished), strict=True)
    return np.concatenate(counts, axis=1), max(tightest, key=lambda each: each.excess)
