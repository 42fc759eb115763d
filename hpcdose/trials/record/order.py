"""The order in which a record's rows were dosed. The design's `order` says, or else `sequence` or `date`."""

import bisect
import re
from typing import NamedTuple

import numpy as np

from ...arrays import Flags, Floats, Ints
from ...errors import TableError
from ...policy.config import Config
from ...tables.cells import BLANKS, distinct, is_number, key
from ...tables.dates import date_readings, holds_dates, sample_of
from ...tables.table import Table
from .ids import repeated

ROWS = "rows"
_COUNT = re.compile(r"(\D*?)(\d+)(\D*)")
_UNPLACED = "the row's place in the dosing order is unknown; fill it in, or mark the row 'history' if it came first"


class Order(NamedTuple):
    """The table's `rows` in dosing order, as indices, and each row's date in days, or NaN."""

    rows: Ints
    dates: Floats


def is_a_trials(table: Table) -> bool:
    """Whether a `Trial` wrote this table. It ranks the outcomes under `reported`, where a user has flags or dates."""
    if not all(name in table for name in ("sequence", "source", "lost", "reported")):
        return False
    try:
        ranks = table.numbers("reported", may_be_blank=True)
    except TableError:
        return False
    return bool((np.diff(np.sort(ranks[~np.isnan(ranks)]), prepend=0) >= 1).all())


def order_columns(table: Table, stated: str | None) -> list[str]:
    """The column that gives the order, if any, and then `sequence` if that can settle its ties."""
    sequence = ["sequence"] * ("sequence" in table and table.holds_numbers("sequence"))
    if stated is None:
        return ["date"] * ("date" in table and not table.is_blank("date")) + sequence
    if key(stated) == ROWS or not len(table):
        return []
    if key(stated) == "sequence" or (stated not in table and is_a_trials(table)):
        return ["sequence"]  # a `Trial` numbers its visits, and does not date them
    return [stated, *sequence]


def dosing_order(table: Table, config: Config | None, patients: Ints) -> Order:
    """Put the rows in order, or refuse if it is in doubt. Two visits of one of the `patients` must never tie."""
    stated, day_first = (None, None) if config is None else (config.order, config.day_first)
    names, blank = order_columns(table, stated), np.full(len(table), np.nan)
    numbers = _sequence(table) if "sequence" in names else blank
    if names in ([], ["sequence"]):
        return _by(table, "sequence", numbers, numbers, patients, dated=False)
    name = names[0]
    try:
        readings, dated = _readings(table, name, day_first)
    except TableError:
        if not is_a_trials(table) or np.isnan(numbers).any():
            raise
        readings, dated = [blank], True  # the trial placed these rows when it read them
    if len(readings) > 1:
        readings = _settled(table, name, readings, numbers)
    order = _by(table, name, readings[0], numbers, patients, dated=dated)
    placed = order.rows[~(_is_history(table) & np.isnan(readings[0]))[order.rows]]
    if stated is None and len(pair := first_fall(numbers, placed)):
        remedy = (
            "the dates and 'sequence' put these rows in opposite orders; correct the one that is wrong, or choose "
            'with order = "date" or order = "sequence" in the design'
        )
        table.refuse(name, pair, remedy)
    return order


def _by(table: Table, name: str, places: Floats, numbers: Floats, patients: Ints, *, dated: bool) -> Order:
    """The order of the `places`, which came from the column `name`. The sequence `numbers` settle ties and blanks."""
    history = _is_history(table)
    first, rest = np.flatnonzero(history & np.isnan(places)), np.flatnonzero(~(history & np.isnan(places)))
    first, rest = (r if np.isnan(numbers[r]).any() else r[np.argsort(numbers[r], kind="stable")] for r in (first, rest))
    known = ~np.isnan(places[rest])
    if len(first_fall(places, rest)):
        if not known.all():
            table.refuse(name, rest[~known], _UNPLACED)
        rest = rest[np.lexsort((numbers[rest], places[rest]))]
    elif (known := known | ~np.isnan(numbers[rest])).any() and not known[-1]:  # a sort leaves its blanks at the end
        table.refuse(name, rest[np.flatnonzero(known)[-1] + 1 :], _UNPLACED)

    earlier, later = successive(rest, patients)
    if (tied := (places[earlier] == places[later]) & np.isnan(numbers[earlier] + numbers[later])).any():
        remedy = (
            "two visits of one patient tie; remove a row that was pasted twice, or else add the times, a 'sequence' "
            'column, or order = "rows" to the design if the rows are in dosing order'
        )
        table.refuse(name, np.array([earlier[tied][0], later[tied][0]]), remedy)
    # Taken for a patient's latest visit, an old one would lift the limit that an overdose set.
    if not dated and (late := history[later] & ~history[earlier]).any():
        remedy = (
            f"by {name!r}, history comes after the patient's visit in the trial; leave that cell blank, or mark the "
            "row 'external' if it was given later"
        )
        table.refuse("source", later[late], remedy)
    return Order(np.concatenate([first, rest]), places if dated else np.full(len(table), np.nan))


def _readings(table: Table, name: str, day_first: bool | None) -> tuple[list[Floats], bool]:
    """Numbers that sort as a column does, under each way to read it, and whether they are dates."""
    is_dated = "date" in key(name) or table._stored(name).dtype.kind == "m" or holds_dates(table, name)
    if table._stored(name).dtype.kind in "mM" or not all(map(is_number, sample_of(table, name))):
        counts = None if is_dated else _counts(table, name)
        return (date_readings(table, name, day_first), True) if counts is None else ([counts], False)
    numbers = table.numbers(name, may_be_blank=True)
    # A count of days or seconds sorts as it is. 31032026 does not, and nor does 31.3 for the end of March.
    if ((numbers >= 1e5) & (numbers < 1e8) | (is_dated & (numbers < 1000) & (numbers % 1 > 0))).any():
        try:
            return date_readings(table, name, day_first), True
        except TableError:
            if is_dated:
                raise
    return [numbers], is_dated


def _counts(table: Table, name: str) -> Floats | None:
    """The numbers in cells such as "Week 2", if all are worded alike."""
    cells, index = distinct(table._stored(name))
    found = {cell: _COUNT.fullmatch(key(cell)) for cell in cells if key(cell) not in BLANKS}
    wordings = {match and (match[1].strip(), match[3]) for match in found.values()}
    if len(wordings) != 1 or None in wordings or any(match and match[1].endswith(" -") for match in found.values()):
        return None
    return np.array([float(match[2]) if (match := found.get(cell)) else np.nan for cell in cells])[index]


def _settled(table: Table, name: str, readings: list[Floats], numbers: Floats) -> list[Floats]:
    """The readings of doubtful dates that are left, if they all give one order, or the sequence `numbers` pick one."""
    by_number = np.argsort(numbers)
    if not np.isnan(numbers[~np.isnan(readings[0])]).any():
        readings = [dates for dates in readings if not len(first_fall(dates, by_number))][:1] or readings
    first, *others = (np.unique(dates, return_inverse=True)[1] for dates in readings)
    if (differs := np.any([ranks != first for ranks in others], axis=0)).any():
        remedy = (
            "the rows' order depends on whether the day or the month comes first; put day_first = true or "
            "day_first = false in the design, or write the dates as 2026-03-31"
        )
        table.refuse(name, differs, remedy)
    return readings


def _sequence(table: Table) -> Floats:
    numbers = table.numbers("sequence", may_be_blank=True)
    twice = repeated(np.where(np.isnan(numbers), -1, np.unique(numbers, return_inverse=True)[1]))
    if twice.any():
        table.refuse(
            "sequence",
            numbers == numbers[twice.argmax()],
            "the number is used twice; remove a row that was pasted twice, or number the rows in dosing order "
            "(if the column means something else, rename it)",
        )
    return numbers


def _is_history(table: Table) -> Flags:
    if "source" not in table:
        return np.zeros(len(table), bool)
    cells, index = distinct(table._stored("source"))
    return np.array([key(cell) == "history" for cell in cells], bool)[index]


def first_fall(values: Floats, rows: Ints) -> Ints:
    """The first two of these rows whose values fall, or none. Blanks are passed over."""
    known = rows[~np.isnan(values[rows])]
    falls = np.diff(values[known]) < 0
    return known[falls.argmax() :][:2] if falls.any() else known[:0]


def successive(rows: Ints, patients: Ints) -> tuple[Ints, Ints]:
    """Each of these rows whose patient comes again among them, and the row in which they next come."""
    named = rows[patients[rows] >= 0]
    named = named[np.argsort(patients[named], kind="stable")]
    same = np.diff(patients[named]) == 0
    return named[:-1][same], named[1:][same]


def moved_by(dates: Floats, patients: Ints) -> tuple[Ints, Ints]:
    """The fewest rows that the dates moved, and the rows whose dates may be slips. Newest first is an order too.

    A date is in doubt if it reorders one patient's visits, or if it is one of a few that move.
    """
    rows = np.flatnonzero(~np.isnan(dates))
    if not len(first_fall(dates, rows)):
        return rows[:0], rows[:0]
    earlier, later = successive(rows, patients)
    steps = np.concatenate([np.diff(dates[rows]), dates[later] - dates[earlier]])
    dates = dates if np.sign(steps).sum() >= 0 else -dates
    # The longest run of rows that are already in order, by patience sorting.
    ends: list[float] = []
    lengths = []
    for date in dates[rows].tolist():
        lengths.append(length := bisect.bisect_right(ends, date))
        ends[length : length + 1] = [date]
    moved, wanted = [], len(ends) - 1
    for row, length in zip(rows.tolist()[::-1], lengths[::-1], strict=True):
        if length == wanted:
            wanted -= 1
        else:
            moved.append(row)
    few = moved if len(moved) <= max(2, len(rows) // 10) else []
    against = dates[later] < dates[earlier]
    pairs = np.column_stack([earlier[against], later[against]])
    unexplained = pairs[~np.isin(pairs, few).any(axis=1)]
    return np.array(moved[::-1], np.int64), np.union1d(few, unexplained).astype(np.int64)
