"""Columns that say when rows were dosed without being asked to, and so can show that a record is out of order."""

import re

import numpy as np

from ..kernels.backend.compile import Flags, Floats, Ints
from ..tables.cells import distinct, key
from ..tables.dates import date_readings, holds_dates
from ..tables.table import Table

# A name counts only if each of its words is here, so a date of birth, of enrolment or of a result never does.
_DOSING = r"dos(e|ed|ing|age)|given|admin(istered|istration)?|treat(ed|ment)|infus(ed|ion)|inject(ed|ion)|visit"
_DATING = r"date|datum|fecha|dt|dtc|time|of|on|at|and|the|drug|study|actual|dd|mmm?|yy|hh|ss|utc|local|iso"
_COUNTING = r"visit|day|week|month|cycle|course|period|occasion|occ|seq|sequence|order"
_NUMBERING = r"no|nr|num|number|of|study|dose|dosing|treatment|ex"
_PLAIN = re.compile(rf"(?=.*({_DOSING}|^date|^datum|^fecha))({_DOSING}|{_DATING}){{1,12}}|(ex|ec)stdtc?|astdtm?")
_VAGUE = re.compile(rf"({_DOSING}|{_DATING}|{_COUNTING}|{_NUMBERING}|stamp|when|start|started){{1,12}}")
_COUNTER = re.compile(rf"({_NUMBERING})*({_COUNTING})({_NUMBERING})*|dos(e|ing)(no|nr|num|number)|exstdy")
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


def backwards(table: Table, name: str, rows: Ints, among: Ints | None = None) -> Ints:
    """Two of these rows, `among` one group, whose dates fall. There are none if some reading has them in order."""
    found = []
    for dates in date_readings(table, name):
        known = rows[~np.isnan(dates[rows])]
        found.append(_first_fall(known, (np.diff(dates[known]) < 0) & _together(known, among)))
    return min(found, key=len)


def by_patient(rows: Ints, patients: Ints) -> Ints:
    """The named rows, with each patient's together and still in order."""
    named = rows[patients[rows] >= 0]
    return named[np.argsort(patients[named], kind="stable")]


def refuse_rows(table: Table, name: str, rows: Ints, remedy: str) -> None:
    if len(rows):
        table.refuse(name, np.isin(np.arange(len(table)), rows), remedy)


def refuse_disorder(table: Table, own: Flags, patients: Ints | None) -> None:
    """Refuse a record that states no order, if its other columns show that it is not in dosing order."""
    rows, counters = np.arange(len(table)), {}
    for name in table.names:
        letters = _letters(name)
        if _VAGUE.fullmatch(letters) and _holds_dates(table, name):
            remedy = (
                f"the dates run backwards; if they are those of dosing, rename the column 'date', or else {_REMEDY}"
            )
            if patients is not None:
                refuse_rows(table, name, backwards(table, name, by_patient(rows, patients), patients), remedy)
            if patients is None or not _is_the_patients(table, name, patients):
                refuse_rows(table, name, backwards(table, name, rows[own]), remedy)
        elif _COUNTER.fullmatch(letters) and (patients is not None or _SERIAL.search(letters)):
            counters[name] = counts = _counts(table, name)
            known = rows[own & ~np.isnan(counts)]
            if _SERIAL.search(letters) and len(np.unique(counts[known])) == len(known):
                remedy = f"the numbers run backwards; rename the column 'sequence' to follow them, or else {_REMEDY}"
                refuse_rows(table, name, _first_fall(known, np.diff(counts[known]) < 0), remedy)
    if counters and patients is not None:
        rows = by_patient(rows[~np.isnan([*counters.values()]).all(axis=0)], patients)
        steps = {name: np.diff(counts[rows]) for name, counts in counters.items()}
        # The day may start again with a new cycle, so a fall counts only where nothing rises.
        stalled = _together(rows, patients) & ~np.any([step > 0 for step in steps.values()], axis=0)
        for name, step in steps.items():
            refuse_rows(
                table, name, _first_fall(rows, stalled & (step < 0)), f"a patient's visits run backwards; {_REMEDY}"
            )


def _together(rows: Ints, groups: Ints | None) -> Flags:
    return np.diff(rows * 0 if groups is None else groups[rows]) == 0  # type: ignore[no-any-return]


def _first_fall(rows: Ints, falls: Flags) -> Ints:
    return rows[falls.argmax() :][:2] if falls.any() else rows[:0]


def _is_the_patients(table: Table, name: str, patients: Ints) -> bool:
    """Whether each returning patient keeps one date, such as the start of their treatment."""
    dates = date_readings(table, name)[0]
    rows = by_patient(np.flatnonzero(~np.isnan(dates)), patients)
    steps = np.diff(dates[rows])[_together(rows, patients)]
    return len(steps) > 0 and not steps.any()


def _counts(table: Table, name: str) -> Floats:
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
