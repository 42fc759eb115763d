"""Dates, which are only ever needed to put rows in order. One format has to read a whole column."""

import datetime
import functools
import re

import numpy as np

from ..arrays import Floats
from .cells import BLANKS, as_number, key
from .columns import Text
from .table import Table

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
