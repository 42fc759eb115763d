"""A study's files may be shared, so it reports a real table at ten people or more to a point.

Who comes when does not depend on the doses, so rounds, visits and groups are pooled in advance, by drawing the first
tasks' patients. Doses are pooled by what those tasks gave (`run_study`), and the sizes of overdoses in each (tasks.py).
"""

from collections.abc import Mapping

import attrs
import numpy as np

from ...arrays import Floats
from ..engine.tasks import KINDS_OF_VISIT, blocks_of
from ..plan import Plan, Points
from ..results.tally import FEWEST, PeopleSeen
from ..scenarios.patients import TableRows
from ..scenarios.tables import Replay
from ..scenarios.visits import beneath

_MOST_DRAWN = 2**18


def pooled(plan: Plan) -> tuple[Plan, int | None]:
    """The plan with its points pooled, and the tasks after which they hold ten people. None if they never do."""
    if not isinstance(beneath(plan.scenario), Replay):
        return plan, 0
    points, names, drawn = plan.points, list[str](), 0
    by_round, by_visit, inside, outside, everyone = (PeopleSeen() for _ in range(5))
    for task in range(plan.tasks):
        for block in blocks_of(plan, task):
            assert isinstance(block.patients, TableRows)
            person, names = block.patients.person, list(block.groups)
            played = (block.done + np.arange(len(person))) % plan.rounds
            by_round.add(np.searchsorted(points.rounds, played, side="right"), person)
            everyone.add(np.zeros_like(person), person)
            if block.returns is not None:
                by_visit.add(block.returns.point, person)
            for group, members in enumerate(block.members):
                inside.add(np.full(members.sum(), group), person[members])
                outside.add(np.full((~members).sum(), group), person[~members])
            drawn += len(person)
        found = [seen.people() for seen in (by_round, by_visit, inside, outside)]
        ample = all(len(people) == FEWEST for each in found for people in each.values())
        if (ample and len(found[2]) == len(names)) or drawn >= _MOST_DRAWN:
            break
    rounds, visits = ([run[-1] for run in seen.runs() if run] for seen in (by_round, by_visit))
    groups = _pooled_groups(names, found[2], found[3])
    plan = attrs.evolve(plan, pooled=Points(points.rounds[rounds], points.visits[visits or [0]], groups))
    return plan, task + 1 if len(everyone.people()[0]) == FEWEST else None


def _pooled_groups(
    names: list[str], inside: Mapping[int, set[int]], outside: Mapping[int, set[int]]
) -> dict[str, tuple[str, ...]]:
    """A column's small groups become one, since one that was only left out could be found by subtraction."""
    columns: dict[str, list[int]] = {}
    for group, name in enumerate(names):
        columns.setdefault("kind of visit" if name in KINDS_OF_VISIT else name.partition(": ")[0], []).append(group)
    unions: dict[str, tuple[str, ...]] = {}
    for column, groups in columns.items():
        small = [group for group in groups if len(inside.get(group, ())) < FEWEST]
        large = [group for group in groups if group not in small]
        people = len(set[int]().union(*(inside.get(group, ()) for group in small)))
        if 0 < people < FEWEST and large:
            small, people = [*small, large.pop()], FEWEST
        shown = [group for group in large if not 0 < len(outside.get(group, ())) < FEWEST]
        unions |= {names[group]: (names[group],) for group in shown}
        if people >= FEWEST and shown:
            unions[f"{column}: all others"] = tuple(names[group] for group in small)
    return unions


def pooled_doses(doses: Floats, seen: PeopleSeen) -> Floats:
    """Move each run of dose bins into the bin of its median, and mark the bins that it spans as joined."""
    pooled = np.zeros_like(doses)
    for run in seen.runs():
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
