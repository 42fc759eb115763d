"""Dates, which are only ever needed to put rows in order."""

import contextlib
import datetime
import functools
import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..arrays import Flags, Floats, Ints
from .cells import BLANKS, TEXT, Column, as_number, distinct, is_number, key
from .table import Table

_CLOCK = re.compile(r"[ t:,]+(\d{1,2}):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?(?: utc| [a-z]{2,3}t)?$")
_HALVES = {"am": "8:00", "morning": "8:00", "pm": "20:00", "evening": "20:00"}
_DAY = 86_400  # seconds
_NAMED = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%b %Y")
# The ways to read a date such as 01/02/03. One column is read in one way.
_READINGS = (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d",))
_FIRST_SERIAL = 10_000  # a smaller number is a count of days within a study


def dates_in(table: Table, name: str, excused: Flags) -> Floats:
    """Numbers that sort as a column's dates do, and NaN for blanks. Refused if the order is in doubt.

    An `excused` row may hold something else, which counts as a blank.
    """
    readings, blank, index = _read(table, name)
    unread = np.isnan(readings) & ~blank
    needed = unread & (np.bincount(index[~excused], minlength=len(blank)) > 0)
    if needed.any(axis=1).all():
        remedy = "not a date; write dates as 2026-03-31, or rename the column if it is not the date of dosing"
        table.refuse(name, needed[needed.sum(axis=1).argmin()][index] & ~excused, remedy)
    misses = np.where(needed.any(axis=1), np.inf, unread.sum(axis=1))
    first, *others = readings[misses == misses.min()]
    for other in others:
        if (differs := _ranks(first) != _ranks(other)).any():
            remedy = "the rows' order depends on whether the day or the month comes first; write dates as 2026-03-31"
            table.refuse(name, differs[index], remedy)
    return first[index]  # type: ignore[no-any-return]


def _ranks(dates: Floats) -> Ints:
    return np.where(np.isnan(dates), -1, np.unique(dates, return_inverse=True)[1])


def whole_days(dates: Floats) -> Floats:
    """The dates, without the times of any day on which one has none: it may have been given at any hour."""
    days = np.floor(dates)
    return np.where(np.isin(days, dates[days == dates]), days, dates) if (days < dates).any() else dates


def times_of_day(table: Table, name: str) -> Floats:
    """The seconds since midnight in cells such as 20:00, 8 pm or PM. Other cells are NaN."""
    cells, index = distinct(table.column(name))
    texts = (re.sub(r"^(\d+) ?(?=[ap]m$)", r"\1:00", _HALVES.get(text, text)) for text in map(key, cells))
    return np.array([_time(clock) if (clock := _CLOCK.search(f" {text}")) else np.nan for text in texts])[index]


def date_readings(table: Table, name: str) -> Floats:
    """Numbers that sort as the dates do, under each reading that makes the most cells dates. Other cells are NaN."""
    readings, _, index = _read(table, name)
    unread = np.isnan(readings).sum(axis=1)
    return np.take(readings[unread == unread.min()], index, axis=1)


def holds_dates(table: Table, name: str, *, serials: bool) -> bool:
    """Whether a column's cells are mostly dates. With `serials`, a spreadsheet's or a clock's count is one."""
    column = table.column(name)
    if column.dtype.kind in "biuf":
        return serials and bool(_FIRST_SERIAL <= np.nanmin(column.astype(np.float64), initial=np.inf) < np.inf)
    filled = column[column != ""] if column.dtype.kind in "TU" else column
    cells = [cell for cell in distinct(filled[:: len(filled) // 50 + 1])[0] if key(cell) not in BLANKS]
    dates = sum(
        serials and as_number(cell) >= _FIRST_SERIAL if is_number(cell) else not np.isnan(_seconds(cell, _day)).all()
        for cell in cells
    )
    return 2 * dates >= len(cells) > 0


def _read(table: Table, name: str) -> tuple[Floats, Flags, Ints]:
    """The column's different cells in days under each reading, which are blank, and each row's index among them."""
    column = _if_iso(table.column(name))
    if column.dtype.kind in "mM":
        moments, index = np.unique(column, return_inverse=True)
        ticks = moments.astype(f"{column.dtype.kind}8[us]").astype(np.int64)
        return np.where(np.isnat(moments), np.nan, ticks / (1e6 * _DAY))[None], np.isnat(moments), index
    cells, index = distinct(column)
    blank = np.array([key(cell) in BLANKS for cell in cells], dtype=bool)
    if all(skip or is_number(cell) for cell, skip in zip(cells, blank, strict=True)):
        days = table.numbers(name, may_be_blank=True)
        # Counts of days or seconds, but not 31032026, or 31.3 for the end of March.
        if not (((days >= 1e5) & (days < 1e8)) | ((days < 1000) & (days % 1 > 0))).any():
            return days[None], np.isnan(days), np.arange(len(days))
        cells = [cell.removesuffix(".0") for cell in cells]

    day = functools.cache(_day)
    return np.array([_seconds(cell, day) for cell in cells]).T / _DAY, blank, index


def _if_iso(column: Column) -> Column:
    """The column as NumPy's dates, if that is quick and safe: all are blank or as in 2026-03-31 14:30, or in UTC."""
    if column.dtype.kind in "TUO":
        texts = np.strings.rstrip(column.astype(TEXT), " UTC")
        plain = (np.strings.find(texts, "-") == 4) & (np.strings.rfind(texts, "-") == 7)
        if (plain | (texts == "")).all() and _are_unzoned(texts):
            with contextlib.suppress(ValueError):
                return texts.astype("datetime64[us]")
    return column


def _are_unzoned(texts: NDArray[np.str_]) -> bool:
    """NumPy takes whatever follows a time for a zone, and only warns. Warning filters are the host's, not ours."""
    timed = texts[np.strings.str_len(texts) > len("2026-03-31")]
    clocks = np.strings.lstrip(timed, "0123456789-")  # such as " 14:30" or "T14:30:05.5"
    lengths, rest = np.strings.str_len(clocks), np.strings.strip(np.strings.lstrip(clocks, " T"), "0123456789:.")
    last_colon = np.select([lengths == 3, lengths == 6], [-1, 3], 6)
    fits = np.isin(lengths, [3, 6, 9, *range(11, 17)]) & (np.strings.rfind(clocks, ":") == last_colon)
    return bool((fits & (rest == "")).all())


def _seconds(cell: str, day: Callable[[str], list[float]]) -> list[float]:
    """A moment under each reading, and NaN where it is none."""
    with contextlib.suppress(ValueError):
        moment = datetime.datetime.fromisoformat(cell.strip())
        return [moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()] * len(_READINGS)
    text, time = key(cell), 0.0
    if clock := _CLOCK.search(text):
        text, time = text[: clock.start()], _time(clock)
    return [midnight + time for midnight in day(text)]


def _time(clock: re.Match[str]) -> float:
    hour = int(clock[1]) % 12 + 12 * (clock[4] == "pm") if clock[4] else int(clock[1])
    return 3600 * hour + 60 * int(clock[2]) + float(clock[3] or 0)


def _day(text: str) -> list[float]:
    words = " ".join(re.findall(r"\d+|[a-z]{3,}", re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", "", text)))

    def midnight(formats: tuple[str, ...]) -> float:
        for form in formats:
            with contextlib.suppress(ValueError):
                return datetime.datetime.strptime(words, form).replace(tzinfo=datetime.UTC).timestamp()
        return np.nan

    # Years come first with two digits only between hyphens.
    return [midnight(_NAMED + forms) if "-" in text or forms[0][1] != "y" else np.nan for forms in _READINGS]
