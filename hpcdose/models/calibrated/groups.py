"""Each group's debt: how far its overdoses have run ahead of δ. The promise rests on this file alone.

The groups are everyone, first visits, return visits, each side of any covariate that is 0 or 1,
and those of the config's groupings.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...arrays import Floats
from ...kernels.backend.inlining import inline
from ...kernels.backend.records import part, record
from ...kernels.messages import BY_ENTRY, EVERYONE, FIRST_VISITS, RETURN_VISITS, Patient
from ...kernels.rule import count_up_to
from ..guarantees import SLACK

# A group that owes this much gets no dose.
MOST_DEBT = SLACK - 1.0
MOST_VALUES = 1000
# Where the debts lie: everyone's, the two kinds of visit, and then two for each covariate.
BY_VISIT, BY_SIDE = 1, 3


class Shape:
    """A `Grouping`, and the room that it takes."""

    start: int
    size: int
    cut_count: int
    room: int
    used: int


shape_of, SHAPE_SIZE = record(Shape)


class Table(NamedTuple):
    """The groups that one grouping has met, each known by a key."""

    shape: Shape
    cuts: Floats
    keys: Floats  # ascending
    debts: Floats
    end: int


class Groups(NamedTuple):
    dim: int
    debts: Floats
    sides: Floats  # what each covariate's 0 and 1 are in a context, which may be centred and scaled
    tables: Floats  # end to end


class Standing(NamedTuple):
    """The largest debt among a patient's groups, and whose it is."""

    debt: float
    cause: int


@inline
def level_for(debt: float, delta: float) -> float:
    """The risk that a patient may run. A small debt, which chance alone brings, costs little."""
    return delta * (1.0 - (debt / MOST_DEBT) ** 2)


@inline
def table_at(tables: Floats, at: int) -> Table:
    shape = shape_of(part(tables, at, SHAPE_SIZE))
    keys = at + SHAPE_SIZE + shape.cut_count
    return Table(
        shape,
        part(tables, at + SHAPE_SIZE, shape.cut_count),
        part(tables, keys, shape.room),
        part(tables, keys + shape.room, shape.room),
        keys + 2 * shape.room,
    )


def tables_in(groups: Groups) -> Iterator[Table]:
    at = 0
    while at < len(groups.tables):
        yield (table := table_at(groups.tables, at))
        at = table.end


@inline
def _find(table: Table, x: Floats) -> tuple[float, int, bool]:
    """The key of a patient's group, its place in the table, and whether it is there yet."""
    shape = table.shape
    key = float(x[shape.start])
    if shape.cut_count > 0:
        key = float(count_up_to(table.cuts, key))
    elif shape.size > 1:
        key = 0.0
        for j in range(shape.size):
            key = j + 1.0 if x[shape.start + j] != 0.0 else key
    after = count_up_to(part(table.keys, 0, shape.used), key)
    found = after > 0 and table.keys[after - 1] == key
    return key, after - 1 if found else after, found


@inline
def _side(sides: Floats, x: Floats, j: int) -> int:
    """Where the debt of a patient's side of a covariate lies, or 0 if their value is neither 0 nor 1."""
    if x[j] == sides[2 * j]:
        return BY_SIDE + 2 * j
    return BY_SIDE + 2 * j + 1 if x[j] == sides[2 * j + 1] else 0


@inline
def has_room(tables: Floats, x: Floats) -> bool:
    at = 0
    while at < len(tables):
        table = table_at(tables, at)
        if table.shape.used == table.shape.room and not _find(table, x)[2]:
            return False
        at = table.end
    return True


@inline
def standing_of(groups: Groups, patient: Patient) -> Standing:
    x, debts = patient.x, groups.debts
    worst, cause = debts[0], EVERYONE
    if debts[BY_VISIT + patient.returning] > worst:
        worst, cause = debts[BY_VISIT + patient.returning], RETURN_VISITS if patient.returning else FIRST_VISITS
    for j in range(groups.dim):
        place = _side(groups.sides, x, j)
        if place and debts[place] > worst:
            worst, cause = debts[place], BY_ENTRY + j
    at = 0
    while at < len(groups.tables):
        table = table_at(groups.tables, at)
        _, place, found = _find(table, x)
        if found and table.debts[place] > worst:
            worst, cause = table.debts[place], BY_ENTRY + table.shape.start
        at = table.end
    return Standing(worst, cause)


@inline
def _add(debts: Floats, place: int, amount: float) -> None:
    """A debt stops at zero, so that no patient spends risk that earlier ones saved."""
    debts[place] = max(debts[place] + amount, 0.0)


@inline
def charge(groups: Groups, patient: Patient, amount: float) -> None:
    """Add to the debt of each of a patient's groups."""
    x, debts = patient.x, groups.debts
    _add(debts, 0, amount)
    _add(debts, BY_VISIT + patient.returning, amount)
    for j in range(groups.dim):
        place = _side(groups.sides, x, j)
        if place:
            _add(debts, place, amount)
    at = 0
    while at < len(groups.tables):
        table = table_at(groups.tables, at)
        key, place, found = _find(table, x)
        if not found:
            for later in range(table.shape.used, place, -1):
                table.keys[later], table.debts[later] = table.keys[later - 1], table.debts[later - 1]
            table.keys[place], table.debts[place] = key, 0.0
            table.shape.used += 1
        _add(table.debts, place, amount)
        at = table.end
