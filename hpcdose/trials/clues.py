"""Columns that say when rows were dosed without being asked to, and so can show that a record is out of order."""

import re

import numpy as np

from ..arrays import Flags, Floats, Ints
from ..tables.cells import distinct, key
from ..tables.dates import date_readings, holds_dates, times_of_day
from ..tables.table import Table

# A name counts only if each of its words is here, so a date of birth, of enrolment or of a result never does.
_DOSING = r"dos(e|ed|ing|age)|given|admin(istered|istration)?|treat(ed|ment)|infus(ed|ion)|inject(ed|ion)|visit"
_DATING = r"date|datum|fecha|dt|dtc|time|of|on|at|and|the|drug|study|actual|dd|mmm?|yy|hh|ss|utc|local|iso"
_COUNTING = r"visit|day|week|month|year|cycle|course|period|occasion|occ|seq|sequence|order"
_NUMBERING = r"no|nr|num|number|of|study|dose|dosing|treatment|ex"
_PLAIN = re.compile(rf"(?=.*({_DOSING}|^date|^datum|^fecha))({_DOSING}|{_DATING}){{1,12}}|(ex|ec)stdtc?|astdtm?")
_VAGUE = re.compile(rf"({_DOSING}|{_DATING}|{_COUNTING}|{_NUMBERING}|stamp|when|start|started){{1,12}}")
_COUNTER = re.compile(rf"({_NUMBERING})*({_COUNTING})({_NUMBERING})*|dos(e|ing)(no|nr|num|number)|exstdy")
_TIME = re.compile(rf"(?!.*date)(?=.*time)({_DOSING}|{_DATING}|day){{1,12}}")
_UNSCHEDULED = (99, 999, 9999)
_SERIAL = re.compile(r"seq|order")
_COUNT = re.compile(r"(\D*?)(-?\d+(?:\.\d+)?)(\D*)")
_REMEDY = "put the rows in dosing order, or number them so in a column named 'sequence'"


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", key(name))


def dosing_dates(table: Table) -> list[str]:
    """The columns that plainly hold the date of each dose, such as `Date given`."""
    return [name for name in table.names if _PLAIN.fullmatch(_letters(name)) and _holds_dates(table, name)]


def _holds_dates(table: Table, name: str) -> bool:
    return holds_dates(table, name, serials=bool(re.search("dat|stamp|dt", _letters(name))))


def _backwards(table: Table, name: str, rows: Ints, among: Ints | None = None) -> Ints:
    """Two of these rows, `among` one group, whose dates fall. There are none if some reading has them in order."""
    return min((first_fall(dates, rows, among) for dates in date_readings(table, name)), key=len)


def by_patient(rows: Ints, patients: Ints) -> Ints:
    """The named rows, with each patient's together and still in order."""
    named = rows[patients[rows] >= 0]
    return named[np.argsort(patients[named], kind="stable")]


def refuse_rows(table: Table, name: str, rows: Ints, remedy: str) -> None:
    if len(rows):
        table.refuse(name, np.isin(np.arange(len(table)), rows), remedy)


def refuse_disorder(table: Table, own: Flags, courses: Ints | None) -> None:
    """Refuse a record that states no order, if its other columns show that it is not in dosing order.

    A course is one patient's rows, either from the trial or from outside it.
    """
    rows, counters = np.arange(len(table)), {}
    for name in table.names:
        letters = _letters(name)
        if _VAGUE.fullmatch(letters) and _holds_dates(table, name):
            remedy = (
                f"the dates run backwards; if they are those of dosing, rename the column 'date', or else {_REMEDY}"
            )
            if courses is not None:
                refuse_rows(table, name, _backwards(table, name, by_patient(rows, courses), courses), remedy)
            if courses is None or not is_the_patients(date_readings(table, name)[0], courses):
                refuse_rows(table, name, _backwards(table, name, rows[own]), remedy)
        elif _COUNTER.fullmatch(letters) and (courses is not None or _SERIAL.search(letters)):
            counters[name] = counts = _counts(table, name)
            known = rows[own & ~np.isnan(counts)]
            if _SERIAL.search(letters) and len(np.unique(counts[known])) == len(known):
                remedy = (
                    "the numbers run backwards; if they are the order of dosing, rename the column 'sequence', "
                    f"or else {_REMEDY}"
                )
                refuse_rows(table, name, first_fall(counts, known), remedy)
    if courses is not None:
        _refuse_falls(table, counters, rows, courses)


def _refuse_falls(table: Table, counters: dict[str, Floats], rows: Ints, groups: Ints) -> None:
    if not counters:
        return
    rows = by_patient(rows[~np.isnan([counts[rows] for counts in counters.values()]).all(axis=0)], groups)
    steps = {name: np.diff(counts[rows]) for name, counts in counters.items()}
    # The day may start again with a new cycle, so a fall counts only where nothing rises.
    stalled = _together(rows, groups) & ~np.any([step > 0 for step in steps.values()], axis=0)
    for name, step in steps.items():
        refuse_rows(table, name, _pair(rows, stalled & (step < 0)), f"a patient's visits run backwards; {_REMEDY}")


def within_days(table: Table, order: Ints, courses: Ints, dates: Floats, numbered: Flags) -> Ints:
    """The `order`, with a patient's doses of one date put by their times. Refused if their counts then fall."""
    clocks = [name for name in table.names if _TIME.fullmatch(_letters(name))]
    counters = [name for name in table.names if _COUNTER.fullmatch(_letters(name))]
    if not clocks and not counters:
        return order
    days = np.unique(courses * len(table) + np.unique(dates, return_inverse=True)[1], return_inverse=True)[1]
    days[(courses < 0) | np.isnan(dates) | (np.bincount(days)[days] < 2)] = -1
    if (days < 0).all():
        return order
    for name in clocks:
        times = times_of_day(table, name)
        if np.isnan(times).all():  # a bare number may be the hours from dose to sample, so it moves nothing
            counters.append(name)
        places = by_patient(np.flatnonzero(~np.isnan(times[order])), days[order])
        order[places] = (rows := order[places])[np.lexsort((times[rows], days[rows]))]
    _refuse_falls(table, {name: _counts(table, name) for name in counters}, order[~numbered[order]], days)
    return order


def first_fall(values: Floats, rows: Ints, groups: Ints | None = None) -> Ints:
    """The first two of these rows, within one group, whose values fall. Blanks are passed over."""
    known = rows[~np.isnan(values[rows])]
    return _pair(known, (np.diff(values[known]) < 0) & _together(known, groups))


def _together(rows: Ints, groups: Ints | None) -> Flags:
    return np.diff(rows * 0 if groups is None else groups[rows]) == 0  # type: ignore[no-any-return]


def _pair(rows: Ints, falls: Flags) -> Ints:
    return rows[falls.argmax() :][:2] if falls.any() else rows[:0]


def is_the_patients(dates: Floats, patients: Ints) -> bool:
    """Whether each returning patient keeps one date, such as the start of their treatment."""
    rows = by_patient(np.flatnonzero(~np.isnan(dates)), patients)
    steps = np.diff(dates[rows])[_together(rows, patients)]
    return len(steps) > 0 and not steps.any()


def _counts(table: Table, name: str) -> Floats:
    """A column's counts, without the codes for an unscheduled visit, or a pharmacy's order numbers."""
    counts, letters = _numbers(table, name), _letters(name)
    if "order" in letters and (counts > 2 * len(table)).any():  # too large to be counting these rows
        return np.full(len(table), np.nan)
    return np.where(np.isin(np.floor(counts), _UNSCHEDULED), np.nan, counts) if "visit" in letters else counts


def _numbers(table: Table, name: str) -> Floats:
    """The numbers in cells such as 2 or "Week 2". Those worded unlike the most, such as "Day 3", are NaN."""
    column = table.column(name)
    if column.dtype.kind in "iuf":
        return column.astype(np.float64)
    cells, index = distinct(column)
    found = [_COUNT.fullmatch(re.sub(r"(?<=\w)-", " ", key(cell))) for cell in cells]
    words = [match and (match[1].strip(), match[3]) for match in found]
    usual = max(filter(None, dict.fromkeys(words[:100])), key=words.count, default=None)
    counts = [float(match[2]) if match and word == usual else np.nan for match, word in zip(found, words, strict=True)]
    return np.array(counts)[index]
