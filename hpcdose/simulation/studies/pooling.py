"""A study's files may be shared, so it reports a real table at ten people or more to a point.

The first tasks are run once beforehand, to see who comes when and gets what. Later ones can only add people.
"""

import math
from collections.abc import Mapping
from typing import cast

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ...arrays import Flags, Ints
from ..designs import config_of
from ..engine import treated
from ..plan import KINDS_OF_VISIT, Plan, Points
from ..results.tally import dose_edges
from ..scenarios.patients import TableRows
from ..scenarios.tables import Replay
from ..scenarios.visits import beneath

_FEWEST, _ROUNDS_TRIED = 10, 2**16


def pooled(plan: Plan) -> tuple[Plan, int | None]:
    """The plan with its points pooled, and the tasks after which they hold ten people. None if they never do."""
    if not isinstance(beneath(plan.scenario), Replay):
        return plan, 0
    tasks = min(math.ceil(_ROUNDS_TRIED / (plan.tasks.step * plan.rounds)), len(plan.tasks))
    tried = [each for task in range(tasks) for each in treated(plan, task, lambda _: None)]
    blocks = [block for _, block, _ in tried[:: len(plan.designs)]]
    person = np.concatenate([cast(TableRows, block.patients).person for block in blocks])
    doses, seldom_overdosing = {}, set()
    for name, design in plan.designs.items():
        dose = np.concatenate([given.dose for own, _, given in tried if own == name])
        overdosed = np.concatenate([given.overdosed for own, _, given in tried if own == name])
        doses[name] = _run_ends(dose_edges(config_of(design).doses), dose, person)
        seldom_overdosing |= {name} if _people(person[overdosed]) < _FEWEST else set()
    (rounds, visits, *_), visit = plan.points, np.concatenate([block.visit for block in blocks])
    points = Points(
        rounds[_run_ends(rounds, np.arange(len(person)) % plan.rounds + 1, person)],
        visits[_run_ends(visits, np.minimum(visit, visits[-1]), person[: len(visit)])].clip(max=visit.max(initial=1)),
        _unions({name: np.concatenate([block.groups[name] for block in blocks]) for name in blocks[0].groups}, person),
        doses,
        frozenset(seldom_overdosing),
    )
    return attrs.evolve(plan, pooled=points), tasks if _people(person) >= _FEWEST else None


def _people(person: Ints) -> int:
    return int(np.count_nonzero(np.bincount(person)))


def _run_ends(edges: ArrayLike, values: ArrayLike, person: Ints) -> Ints:
    """Join the bins that end at `edges` into runs that hold ten people. The last takes all that are left."""
    ends, held = list[int](), set[int]()
    for code in np.unique(np.searchsorted(edges, values) << 32 | person).tolist():
        if not ends or code >> 32 > ends[-1]:
            held.add(code & 0xFFFFFFFF)
        if len(held) == _FEWEST:
            ends, held = [*ends, code >> 32], set()
    return np.array([*ends[:-1], np.size(edges) - 1])


def _unions(groups: Mapping[str, Flags], person: Ints) -> dict[str, list[str]]:
    """A column's small groups become one, since one that was only left out could be found by subtraction."""
    columns, unions = dict[str, list[str]](), dict[str, list[str]]()
    for name in groups:
        columns.setdefault("kind of visit" if name in KINDS_OF_VISIT else name.partition(": ")[0], []).append(name)
    for column, names in columns.items():
        small = [name for name in names if _people(person[groups[name]]) < _FEWEST]
        large = [name for name in names if name not in small]
        people = _people(np.concatenate([person[:0], *(person[groups[name]] for name in small)]))
        if 0 < people < _FEWEST and large:
            small, people = [*small, large.pop()], _FEWEST
        shown = {name: [name] for name in large if not 0 < _people(person[~groups[name]]) < _FEWEST}
        unions |= shown | ({f"{column}: all others": small} if people >= _FEWEST and shown else {})
    return unions
