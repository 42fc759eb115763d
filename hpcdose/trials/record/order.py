"""The order in which a record's rows were dosed. The design's `order` says, or else `sequence` or `date`.

Dates are only ever needed to put rows in order. One format has to read a whole column.
"""

import contextlib
import datetime
import functools
import re

import numpy as np

from ...arrays import Flags, Floats, Ints
from ...errors import TableError
from ...policy import Config
from ...policy.inputs import HISTORY, sources_in
from ...tables import BLANKS, Table, Text, as_number, is_number, key
from .ids import repeated

ROWS = "rows"
_NUMBERED = re.compile(r"([^\d-]*)\d+(\D*)")
_UNPLACED = "the row's place in the dosing order is unknown; fill it in, or mark the row 'history' if it came first"
_OPPOSED = (
    "the dates and 'sequence' put these rows in opposite orders; correct the one that is wrong, or choose with "
    'order = "date" or order = "sequence" in the design'
)
_TIED = (
    "two visits of one patient tie; remove a row that was pasted twice, or else add the times, a 'sequence' column, "
    'or order = "rows" to the design if the rows are in dosing order'
)
_LATE_HISTORY = "history comes after the patient's visit; leave its place blank, or mark it 'external' if it was later"
_DAY_OR_MONTH = (
    "the rows' order depends on whether the day or the month comes first; put day_first = true or day_first = false "
    "in the design, or write the dates as 2026-03-31"
)
_USED_TWICE = "the number is used twice; remove a row that was pasted twice, renumber the rows, or rename the column"
_DAY = 86_400  # seconds
_CLOCK = re.compile(
    r"(?:[ t:,]+|(?<=\d)t)(?P<hour>\d{1,2})(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?|(?= ?[ap]m))"
    r" ?(?P<half>[ap]m)? ?(?P<zone>[a-z]{1,5})?(?: ?(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?$"
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\bof\b")
_PLAIN = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%Y%m%d")
_DAY_FIRST, _MONTH_FIRST = ("%d %m %Y", "%d %m %y", "%d%m%Y", "%d%m%y"), ("%m %d %Y", "%m %d %y", "%m%d%Y", "%m%d%y")
_YEAR_FIRST = ("%y %m %d", "%y%m%d")
# The years 2000 to 2049 as a spreadsheet counts days, and as a computer counts seconds.
_COUNTED = ((36_526, 54_789), (946_684_800, 2_524_608_000))


def is_a_trials(table: Table) -> bool:
    """Whether a `Trial` wrote this table. It ranks the outcomes under `reported`, where a user has flags or dates."""
    if all(name in table for name in ("sequence", "source", "lost", "reported")):
        with contextlib.suppress(TableError):
            return not (np.diff(np.sort(table.numbers("reported", may_be_blank=True)), prepend=0) < 1).any()
    return False


def order_columns(table: Table, stated: str | None) -> list[str]:
    """The column that gives the order, if any, and then `sequence` if that can settle its ties."""
    sequence = ["sequence"] * table.holds_numbers("sequence")
    if stated is None:
        return ["date"] * bool("date" in table and table.sample("date")) + sequence
    if key(stated) == ROWS or not len(table):
        return []
    if key(stated) == "sequence" or (stated not in table and is_a_trials(table)):
        return ["sequence"]  # a `Trial` numbers its visits, and does not date them
    return [stated, *sequence]


def dosing_order(table: Table, config: Config | None, patients: Ints) -> tuple[Ints, Floats]:
    """The rows in dosing order, and each row's date in days, or NaN. Two visits of one patient must never tie."""
    stated, day_first = (None, None) if config is None else (config.order, config.day_first)
    names, blank = order_columns(table, stated), np.full(len(table), np.nan)
    numbers = table.numbers("sequence", may_be_blank=True) if "sequence" in names else blank
    if (twice := repeated(np.unique(numbers, return_inverse=True, equal_nan=False)[1])).any():
        table.refuse("sequence", numbers == numbers[twice.argmax()], _USED_TWICE)
    name, places, dated = [*names, "sequence"][0], numbers, True
    try:
        places, dated = (numbers, False) if name == "sequence" else _places(table, name, day_first, numbers)
    except TableError:
        if not is_a_trials(table) or np.isnan(numbers).any():  # or else the trial placed these rows when it read them
            raise

    history = sources_in(table) == HISTORY
    first, rest = np.flatnonzero(history & np.isnan(places)), np.flatnonzero(~(history & np.isnan(places)))
    first, rest = (r if np.isnan(numbers[r]).any() else r[np.argsort(numbers[r], kind="stable")] for r in (first, rest))
    known = ~np.isnan(places[rest])
    if len(first_fall(places, rest)):
        if not known.all():
            table.refuse(name, rest[~known], _UNPLACED)
        rest = rest[np.lexsort((numbers[rest], places[rest]))]
    elif names and not (known := known | ~np.isnan(numbers[rest]))[-1:].all():  # a sort leaves its blanks at the end
        table.refuse(name, rest[np.flatnonzero(known).max(initial=-1) + 1 :], _UNPLACED)
    if stated is None and len(pair := first_fall(numbers, rest)):
        table.refuse(name, pair, _OPPOSED)

    earlier, later = successive(rest, patients)
    if (tied := (places[earlier] == places[later]) & np.isnan(numbers[earlier] + numbers[later])).any():
        table.refuse(name, np.array([earlier[tied][0], later[tied][0]]), _TIED)
    # Taken for a patient's latest visit, an old one would lift the limit that an overdose set.
    if not dated and (late := history[later] & ~history[earlier]).any():
        table.refuse("source", later[late], f"by {name!r}, {_LATE_HISTORY}")
    return np.concatenate([first, rest]), places if dated else blank


def _places(table: Table, name: str, day_first: bool | None, numbers: Floats) -> tuple[Floats, bool]:
    """Numbers that sort as a column does, and whether they are dates. The sequence `numbers` may settle a doubt."""
    sample, kind, dated = table.sample(name), table._stored(name).dtype.kind, holds_dates(table, name)
    if kind not in "mM" and all(map(is_number, sample)):
        # A count sorts as it is. The date 31032026 does not, and nor does 31.3 for the end of March.
        values, dated = table.numbers(name, may_be_blank=True), dated or "date" in key(name)
        if not (dated and ((values >= 1e5) & (values < 1e8) | (values < 32) & (values % 1 > 0)).any()):
            return values, dated
    elif kind not in "mM" and not dated and _NUMBERED.fullmatch(sample[0]):  # such as Week 2, if all are worded alike
        (cells, index), wording = table.distinct(name), re.split(r" ?\d+", key(sample[0]))
        if all(re.split(r" ?\d+", key(cell)) in (wording, [""]) for cell in cells):
            return np.array([as_number(re.sub(r"\D", "", cell)) for cell in cells])[index], False

    readings, by_number = date_readings(table, name, day_first), np.argsort(numbers)
    if not np.isnan(numbers[~np.isnan(readings[0])]).any():
        readings = [dates for dates in readings if not len(first_fall(dates, by_number))][:1] or readings
    ranks = np.array([np.unique(dates, return_inverse=True)[1] for dates in readings])
    if (differs := (ranks != ranks[0]).any(axis=0)).any():
        table.refuse(name, differs, _DAY_OR_MONTH)
    return readings[0], True


def is_in_order(table: Table, name: str, day_first: bool | None) -> bool:
    """Whether a `Trial` has already numbered the rows in the order of the dates under `name`."""
    with contextlib.suppress(TableError):
        rows = np.argsort(table.numbers("sequence", may_be_blank=True))
        return is_a_trials(table) and any(not len(first_fall(d, rows)) for d in date_readings(table, name, day_first))
    return False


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


def moved_by(dates: Floats, patients: Ints) -> tuple[Flags, Flags]:
    """Which rows the dates moved, and which of the dates may be slips. Newest first is an order too.

    A date is in doubt if it is one of a few that move, or if it reorders one patient's visits.
    """
    earlier, later = successive(np.flatnonzero(~np.isnan(dates)), patients)
    steps = np.concatenate([np.diff(dates[~np.isnan(dates)]), dates[later] - dates[earlier]])
    dates = dates if np.sign(steps).sum() >= 0 else -dates
    # Without the rows that are too early, the rest are in order. So they are without those that are too late.
    moved = min(dates < np.fmax.accumulate(dates), dates > np.fmin.accumulate(dates[::-1])[::-1], key=np.sum)
    doubtful = moved & (moved.sum() <= max(2, len(dates) // 10))
    against = (dates[later] < dates[earlier]) & ~doubtful[earlier] & ~doubtful[later]
    doubtful[earlier[against]] = doubtful[later[against]] = True
    return moved, doubtful


def date_readings(table: Table, name: str, day_first: bool | None) -> list[Floats]:
    """The column in days, with NaN for blanks, under each format that reads all of it. Refused if none does."""
    column = table._stored(name)
    iso = column.cast("timestamp[us]") if isinstance(column, Text) and column.is_even else column
    if isinstance(iso, np.ndarray) and iso.dtype.kind in "mM":
        return [np.where(np.isnat(iso), np.nan, iso.astype(f"{iso.dtype.kind}8[us]").astype(np.int64) / (1e6 * _DAY))]
    cells, index = table.distinct(name)
    days, seconds, zones = zip(*map(_split, cells), strict=True) if cells else ((), (), ())
    first_zone = next((zone for zone in zones if zone is not None), None)
    if any(other := [zone not in (None, first_zone) for zone in zones]):
        remedy = "the time zone is not that of the rows before; give every time in one zone, or with its offset"
        table.refuse(name, np.array(other)[index], remedy)

    # A date without its time may be at any hour, so it ties with all the others of that day.
    untimed = {day for day, zone in zip(days, zones, strict=True) if zone is None}
    times = np.array([0.0 if day in untimed else time for day, time in zip(days, seconds, strict=True)])
    formats = _PLAIN + {True: _DAY_FIRST, False: _MONTH_FIRST, None: _DAY_FIRST + _MONTH_FIRST}[day_first]
    if day_first is None and not any(re.search(r"\d[/.]\d+[/.]", cell) for cell in cells):  # 26-03-31, not 26/03/31
        formats += _YEAR_FIRST
    spellings, midnight = dict.fromkeys(day for day in days if day is not None), functools.cache(_midnight)
    fitting = [form for form in formats if not any(np.isnan(midnight(day, form)) for day in spellings)]
    if not fitting:
        best = min(formats, key=lambda form: np.isnan([midnight(day, form) for day in [*spellings][:200]]).sum())
        remedy = (
            "not a date in the format of the others. One format must read the whole column, with every day, month "
            "and year. Check that no spreadsheet has swapped day and month, and write all the dates as 2026-03-31"
        )
        unread = np.array([day is not None and np.isnan(midnight(day, best)) for day in days])[index]
        table.refuse(name, unread, remedy + ", or correct day_first in the design" * (day_first is not None))
    return [(np.array([midnight(day or "", form) for day in days]) + times)[index] / _DAY for form in fitting]


def holds_dates(table: Table, name: str) -> bool:
    """Whether a column's cells are mostly dates, however well or badly they are written."""
    sample = table.sample(name)
    return table._stored(name).dtype.kind == "M" or 2 * sum(map(_is_date, sample)) >= len(sample) > 0


def _is_date(cell: str) -> bool:
    day = _split(cell)[0] or ""
    is_spelt = len(cell) >= 6 and any(not np.isnan(_midnight(day, form)) for form in _PLAIN + _DAY_FIRST + _MONTH_FIRST)
    return is_spelt or any(low <= as_number(cell) <= high for low, high in _COUNTED)


def _split(cell: str) -> tuple[str | None, float, str | None]:
    """A date's words, or None for a blank; the seconds since its midnight; and its zone, or None if it has no time."""
    text, seconds, zone = key(cell).replace(".m.", "m"), 0.0, None
    if text in BLANKS:
        return None, seconds, zone
    if clock := _CLOCK.search(text):
        hour = int(clock["hour"]) % 12 + 12 * (clock["half"] == "pm") if clock["half"] else int(clock["hour"])
        offset = 3600 * int(clock["hours"] or 0) + 60 * int(clock["minutes"] or 0)
        seconds = 3600 * hour + 60 * int(clock["minute"] or 0) + float(clock["second"] or 0)
        seconds += offset if clock["sign"] == "-" else -offset
        # A name such as CST stands for several offsets, so it can be compared only with itself.
        zone = "utc" if clock["sign"] or clock["zone"] in ("z", "utc", "gmt") else clock["zone"] or ""
        text = text[: clock.start()]
    if re.fullmatch(r"\d{5,8}(\.0)?", text):  # as a number, 01022026 has lost its zero
        text = (digits := text.removesuffix(".0")).zfill(len(digits) + len(digits) % 2)
    words = re.findall(r"\d+|[a-z]+|[?*]", _WEEKDAY.sub("", text))
    return " ".join(word if word.isdigit() else word[:3] for word in words), seconds, zone


def _midnight(day: str, form: str) -> float:
    if " " not in form and len(day) != len(form) + 2 * ("%Y" in form):  # strptime would read 202613 as 3 January
        return np.nan
    try:
        return datetime.datetime.strptime(day, form).replace(tzinfo=datetime.UTC).timestamp()
    except ValueError:
        return np.nan
