"""Who each row of a record is about, and when they were dosed."""

import functools
import re
from typing import NamedTuple

import numpy as np

from ..arrays import Flags, Floats, Ints
from ..errors import TableError, shown
from ..tables.cells import BLANKS, Column, category_key, distinct, key, labels
from ..tables.dates import date_readings, dates_in, whole_days
from ..tables.table import SOURCES, Table
from .clues import by_patient, dosing_dates, first_fall, is_the_patients, refuse_disorder, refuse_rows, within_days
from .roster import NAMELESS, NEEDS_ID, Roster, is_no_id, too_alike

# Without spaces or marks. A name or a "study id" is left out, since two patients may share one.
_ID = re.compile(
    r"(unique)?(patient|subject|participant)(id|identifier|code|no|nr|num|number)?|(pt|pat|u?subj)(id|no|nr|num|number)"
    r"|id(no|nr|number)?|(p|person|record)id|subj|mrn|(medicalrecord|hospital|nhs)(no|number)"
)
_UNIQUE = re.compile(r"usubj|unique")
_LIFELONG = re.compile(r"mrn|medical|hospital|nhs")
_DATE = re.compile(r"((dose|dosing|visit)[ _]?)?date([ _]?time)?")
_UNPLACED = "the row's place in the dosing order is unknown; fill it in"


class Patients(NamedTuple):
    """Each row's `index` among the `ids`, which are as first spelt. An unnamed patient's is -1."""

    index: Ints  # type: ignore[assignment]
    ids: list[str]


@functools.lru_cache(1024)
def names_an_id(folded: str) -> bool:
    return bool(_ID.fullmatch(re.sub(r"[\W_]", "", folded)))


def id_columns(table: Table) -> list[str]:
    """The columns whose names say that they identify a patient. `id` is last, since it may only number visits."""
    return sorted((name for name in table.names if names_an_id(key(name))), key=lambda name: key(name) == "id")


def is_unique(name: str) -> bool:
    """Whether an id's name says that no two sites share it."""
    return bool(_UNIQUE.match(key(name)))


def telling_ids(table: Table) -> list[str]:
    """The `id_columns`, without those that may start again at each site if a unique one names every row."""
    names = id_columns(table)
    named = {name: labels(table.column(name))[1] >= 0 for name in names if is_unique(name) and len(names) > 1}
    unique = [name for name in named if named[name].any()]
    complete = any(named[name].all() for name in unique)
    return unique + [name for name in names if name not in unique and (not complete or _LIFELONG.match(key(name)))]


def patients_in(table: Table, name: str) -> Patients:
    """The patients of a column, in a table where no row was pasted twice."""
    ids, index = labels(table.column(name))
    if NAMELESS in (folded := [*map(str.casefold, ids)]):
        del ids[place := folded.index(NAMELESS)]
        index = np.where(index == place, -1, index - (index > place))
    tied, group = np.flatnonzero(index >= 0), index[index >= 0]
    # Split each patient's rows by one column after another. Numbers are the quickest to compare.
    for column in sorted(table.cells, key=lambda column: column.dtype.kind != "f"):
        shared = repeated(group)
        tied, group = tied[shared], group[shared]
        group = np.unique(group * len(tied) + _codes(column[tied]), return_inverse=True)[1]
    if (shared := repeated(group)).any():
        first, second = table.rows[tied[group == group[shared.argmax()]][:2]]
        raise TableError(
            f"{table.origin}, row {second} is a copy of row {first}; remove it or, if they are two visits, "
            "tell them apart with a 'date' or 'sequence' column"
        )
    return Patients(index, ids)


def refuse_unnamed(table: Table, name: str, patients: Patients) -> None:
    """Taken for a stranger, a patient with a blank or a ditto mark for an id would lose the limits that they have."""
    marks = np.array([*(is_no_id(id_.casefold()) for id_ in patients.ids), False])[patients.index]
    if (blank := patients.index < 0).any():
        cells, index = distinct(table.column(name))
        blank &= np.array([key(cell) != NAMELESS for cell in cells])[index]
        if (blank <= (history := _from(table, "history", "external"))).all() and (patients.index[history] < 0).all():
            blank[:] = False  # history that names nobody
    if (marks | blank).any():
        table.refuse(name, marks | blank, NEEDS_ID)


def refuse_lookalikes(table: Table, name: str, patients: Patients, roster: Roster) -> list[str]:
    """Add the patients to the roster, and return their ids as they are matched."""
    folded = [*map(category_key, patients.ids)]
    if found := roster.add(folded):
        table.refuse(name, patients.index == found[0], too_alike(found[1]))
    return folded


def _codes(column: Column) -> Ints:
    return np.unique(column, return_inverse=True)[1] if column.dtype.kind in "biuf" else distinct(column)[1]


def repeated(index: Ints) -> Flags:
    """Which rows share their index with another. Those at -1 never do."""
    return np.asarray((np.bincount(index + 1)[index + 1] > 1) & (index >= 0))


def unexpected_return(name: str) -> str:
    """The two remedies for a patient who appears twice, when the design expects each once."""
    return (
        f'the patient appears more than once; for repeat visits, put patient = "{name}" in the design '
        f"(in Python, Config(patient={shown(name)})), and otherwise give each patient their own id "
        "(one that includes the site, if sites share numbers), or rename the column if it only numbers the rows"
    )


def order_columns(table: Table) -> list[str]:
    """The columns that say in which order the rows were dosed: `sequence`, then a date."""
    dates = [name for name in table.names if _DATE.fullmatch(key(name))]
    if not any(_is_filled(table, name) for name in dates[:1]):
        dates = dosing_dates(table) + dates
    return ["sequence"] * ("sequence" in table and table.holds_numbers("sequence")) + dates[:1]


def _is_filled(table: Table, name: str) -> bool:
    column = table.column(name)
    return any(key(cell) not in BLANKS for part in (column[:100], column) for cell in distinct(part)[0])


def checked_order(table: Table, own: Flags, patients: Ints | None) -> Ints:
    """The `dosing_order`, unless another column shows that it is not the order of dosing."""
    order, numbers, dates = _placed(table, own)
    numbered, dated, outside = ~np.isnan(numbers), ~np.isnan(dates), _outside(table, own, "history", "external")
    courses = None if patients is None else np.where(patients < 0, -1, 2 * patients + outside)
    if not (numbered | dated).any():
        refuse_disorder(table, own, courses)
    if patients is None or courses is None:
        return order
    history = _outside(table, own, "history")
    if dated.any():
        courses = np.where(patients < 0, -1, 2 * patients + history)  # a `Trial` writes its overrides as external
        order = within_days(table, order, courses, dates, numbered)
    if dated.any() and numbered.any():
        # A cohort is dosed in any order, but a patient's own visits are decided one at a time.
        remedy = (
            "'sequence' has a patient's visits in the opposite order to their dates or times; correct the one that is "
            "wrong, or rename the column that is not the dosing order"
        )
        name = order_columns(table)[1]
        refuse_rows(table, name, first_fall(numbers, by_patient(order, courses), courses), remedy)
        if len(moved := first_fall(numbers, order[~history[order]])) and is_the_patients(dates, courses):
            remedy = (
                "these dates contradict 'sequence', and no patient's date changes between visits; rename the column "
                "if it is not the date of each dose, or else number the rows in the order of their dates"
            )
            refuse_rows(table, name, moved, remedy)
    if outside.any():  # taken for a patient's latest visits, old ones would lift the limit that an overdose set
        ranked = numbered | dated
        if (loose := outside & ~history & ~ranked & np.logical_or.accumulate(ranked) & repeated(patients)).any():
            table.refuse(order_columns(table)[-1], loose, f"{_UNPLACED}, or mark the row 'history' if it came first")
        stages = np.where(history & ~dated, 0, np.where(outside, np.nan, 1))
        remedy = (
            "history comes after the patient's visit in the trial; move it, and any 'sequence' number, before that "
            "visit, or mark it 'external' if it was given later"
        )
        refuse_rows(table, "source", first_fall(stages, by_patient(order, patients), patients), remedy)
    return order


def dosing_order(table: Table, own: Flags) -> Ints:
    """The rows in the order of their dates, then of their sequence numbers, and then of the table."""
    return _placed(table, own)[0]


def _placed(table: Table, own: Flags) -> tuple[Ints, Floats, Floats]:
    """The dosing order, and each row's sequence number and date, or NaN."""
    names, order, unknown = order_columns(table), np.arange(len(table)), np.full(len(table), np.nan)
    history, outside = _outside(table, own, "history"), _outside(table, own, "history", "external")
    numbers = _sequence(table) if "sequence" in names else unknown
    numbered = ~np.isnan(numbers)
    # Rows from before the numbering began come first. Lower down, they may be where a sort left its blanks.
    unplaced = ~numbered & own & np.logical_or.accumulate(numbered)
    if len(first_fall(numbers, order)):  # the table has been sorted, so a row's place in it says nothing
        unplaced, order = ~numbered & ~outside, np.argsort(np.where(numbered, numbers, -np.inf), kind="stable")
    if numbered.any():
        order = _put_first(order, history & ~numbered, outside)

    dates = unknown if names in ([], ["sequence"]) else _dates(table, names[-1], order, numbered, history)
    undated = np.isnan(dates)
    if unplaced.any() and (undated & ~outside).any():
        table.refuse("sequence", unplaced, _UNPLACED)
    if not undated.all():
        order = _put_first(order, history & undated, outside)
    if len(first_fall(dates, order)):
        early = (history | (outside & ~numbered))[order] & undated[order]
        latest, next_ = np.fmax.accumulate(dates[order]), np.fmin.accumulate(dates[order][::-1])[::-1]
        # Among numbered rows, one with no date keeps its place, unless the dates move another past it.
        if (loose := undated[order] & ~early & ((latest > next_) | ~numbered.any())).any():
            refuse_rows(table, names[-1], order[loose], _UNPLACED)
        ranks = np.where(undated[order], latest, dates[order])
        order = order[np.argsort(np.where(early | np.isnan(ranks), -np.inf, ranks), kind="stable")]
    return order, numbers, dates


def _dates(table: Table, name: str, order: Ints, numbered: Flags, history: Flags) -> Floats:
    def rounded(dates: Floats) -> Floats:
        return whole_days(dates) if numbered.any() else dates

    # Beside a sequence, or under a name of the user's own, dates need not be well written unless they move rows.
    if (numbered.any() and (numbered | history).all()) or not _DATE.fullmatch(key(name)):
        for dates in map(rounded, date_readings(table, name)):
            if not len(first_fall(dates, order)):
                return dates
    return rounded(dates_in(table, name, numbered | history))


def _put_first(order: Ints, rows: Flags, outside: Flags) -> Ints:
    """The order, with any of these rows that come after one of the trial's moved to the front."""
    late = rows[order] & np.logical_or.accumulate(~outside[order])
    return np.concatenate([order[late], order[~late]])


def _outside(table: Table, own: Flags, *sources: str) -> Flags:
    """The rows from these sources. A table whose doses are all its `own` may mean something else by `source`."""
    return ~own if own.all() else _from(table, *sources)


def _from(table: Table, *sources: str) -> Flags:
    found = table.categories("source", SOURCES, blank=0) if "source" in table else np.zeros(len(table))
    return np.isin(found, [*map(SOURCES.index, sources)])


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
