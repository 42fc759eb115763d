"""A study's files may be shared, so it reports a real table at ten people or more to a point.

Who comes when does not depend on the doses, so rounds, visits and groups are pooled in advance, by drawing the first
tasks' patients. Doses are pooled by what those tasks gave (study.py), and the sizes of overdoses in each (tasks.py).
"""

from collections.abc import Mapping

import attrs
import numpy as np

from ..engine.tasks import KINDS_OF_VISIT, blocks_of
from ..plan import Plan, Points
from ..results.people import FEWEST, Census
from ..scenarios.patients import Replayed, Scenario
from ..scenarios.tables import Replay
from ..scenarios.visits import Visits

_MOST_DRAWN = 2**18


def table_of(scenario: Scenario) -> Replay | None:
    """The real table behind a scenario, if there is one."""
    if isinstance(scenario, Visits):
        return table_of(scenario.scenario)
    return scenario if isinstance(scenario, Replay) else None


def pooled(plan: Plan) -> tuple[Plan, int | None]:
    """The plan with its points pooled, and the tasks after which they hold ten people. None if they never do."""
    if table_of(plan.scenario) is None:
        return plan, 0
    points, names, drawn = plan.points, list[str](), 0
    by_round, by_visit, inside, outside, everyone = (Census() for _ in range(5))
    for task in range(plan.tasks):
        for block in blocks_of(plan, task):
            assert isinstance(block.patients, Replayed)
            person, names = block.patients.person, list(block.groups)
            played = (block.done + np.arange(len(person))) % plan.rounds
            by_round.add(np.searchsorted(points.rounds, played, side="right"), person)
            everyone.add(np.zeros_like(person), person)
            if block.returns is not None:
                by_visit.add(block.returns.point, person)
            for group, members in enumerate(block.groups.values()):
                inside.add(np.full(members.sum(), group), person[members])
                outside.add(np.full((~members).sum(), group), person[~members])
            drawn += len(person)
        found = [census.people() for census in (by_round, by_visit, inside, outside)]
        ample = all(len(people) == FEWEST for each in found for people in each.values())
        if (ample and len(found[2]) == len(names)) or drawn >= _MOST_DRAWN:
            break
    rounds, visits = ([run[-1] for run in census.runs() if run] for census in (by_round, by_visit))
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
