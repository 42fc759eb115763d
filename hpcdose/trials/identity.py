"""Who each row of a record is about, and when they were dosed."""

import functools
import re
from typing import NamedTuple

import numpy as np

from ..errors import TableError, shown
from ..kernels.backend.compile import Flags, Floats, Ints
from ..tables.cells import BLANKS, Column, category_key, distinct, key, labels
from ..tables.dates import date_ranks
from ..tables.table import SOURCES, Table
from .clues import backwards, by_patient, dosing_dates, refuse_disorder, refuse_rows
from .roster import NAMELESS, NEEDS_ID, Roster, is_no_id, too_alike

# Without spaces or marks. A name or a "study id" is left out, since two patients may share one.
_ID = re.compile(
    r"(unique)?(patient|subject|participant)(id|identifier|code|no|nr|num|number)?|(pt|pat|u?subj)(id|no|nr|num|number)"
    r"|id(no|nr|number)?|(p|person|record)id|subj|mrn|(medicalrecord|hospital|nhs)(no|number)"
)
_DATE = re.compile(r"((dose|dosing|visit)[ _]?)?date([ _]?time)?")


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
        if (blank <= (history := _from_before(table))).all() and (patients.index[history] < 0).all():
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
        f"(in Python, Config(patient={shown(name)})), and otherwise give each patient their own id, "
        "or rename the column if it only numbers the rows"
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
    names, order = order_columns(table), dosing_order(table, own)
    if not names or not _is_filled(table, names[0]):
        refuse_disorder(table, own, patients)
    elif len(names) > 1:  # numbers filled in after a sort; history may rightly be numbered as it was found
        remedy = (
            "'sequence' has these rows in the opposite order to their dates; correct a date, or number the rows in "
            "the order of their dates, or rename the column that is not the dosing order"
        )
        refuse_rows(table, names[1], backwards(table, names[1], order[own[order]]), remedy)
        if patients is not None and not own.all():
            refuse_rows(table, names[1], backwards(table, names[1], by_patient(order, patients), patients), remedy)
    return order


def dosing_order(table: Table, own: Flags) -> Ints:
    """The rows in the order of their sequence numbers or else their dates. Ties keep the table's order."""
    names, order = order_columns(table), np.arange(len(table))
    if not names:
        return order
    if names[0] != "sequence":
        # Under a name of the user's own, dates need not be well written unless the rows have to be moved.
        if not _DATE.fullmatch(key(names[0])) and not len(backwards(table, names[0], order)):
            return order
        return _by_rank(table, names[0], date_ranks(table, names[0]), own)
    numbers = _sequence(table)
    if len(names) > 1 and np.isnan(numbers).any():  # the dates place the rows that have no number
        dates = date_ranks(table, names[1])
        if not np.isnan(dates).any():
            return np.lexsort((np.nan_to_num(numbers, nan=-np.inf), dates))
        order = _by_rank(table, names[1], dates, own)
    return order[_by_rank(table.take(order), "sequence", numbers[order], own[order])]


def _by_rank(table: Table, name: str, ranks: Floats, own: Flags) -> Ints:
    blank = np.isnan(ranks)
    if (np.diff(ranks[~blank]) >= 0).all():
        # Rows from before the numbering began come first. Lower down, they may be where a sort left its blanks.
        unplaced = blank & own & np.logical_or.accumulate(~blank) & (name == "sequence")
        order = np.arange(len(table))
    else:  # the table has been sorted, so a row's place in it says nothing; history is taken to come first
        unplaced = blank & (own if own[blank].all() else ~_from_before(table))
        order = np.argsort(np.where(blank, -np.inf, ranks), kind="stable")
    if unplaced.any():
        table.refuse(name, unplaced, "the row's place in the dosing order is unknown; fill it in")
    return order


def _from_before(table: Table) -> Flags:
    """The rows from outside the trial. An override is not: it has its place among the policy's doses."""
    sources = table.categories("source", SOURCES, blank=0) if "source" in table else np.zeros(len(table))
    return np.isin(sources, [SOURCES.index("history"), SOURCES.index("external")])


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
