"""Who each row of a record is about, and when they were dosed."""

import functools
import re
from typing import NamedTuple

import numpy as np

from ..errors import TableError, shown
from ..kernels.backend.compile import Flags, Floats, Ints
from ..tables.cells import Column, distinct, key, labels
from ..tables.dates import date_ranks
from ..tables.table import Table

_ID = re.compile(r"id|(patient|subject|participant)([ _]?id)?|u?subjid")
_DATE = re.compile(r"((dose|dosing|visit)[ _]?)?date([ _]?time)?")


class Patients(NamedTuple):
    """Each row's `index` among the `ids`, which are as first spelt. An unnamed patient's is -1."""

    index: Ints  # type: ignore[assignment]
    ids: list[str]


@functools.lru_cache(1024)
def names_an_id(folded: str) -> bool:
    return bool(_ID.fullmatch(folded))


def id_columns(table: Table) -> list[str]:
    """The columns whose names say that they identify a patient."""
    return [name for name in table.names if names_an_id(key(name))]


def patients_in(table: Table, name: str) -> Patients:
    """The patients of a column, in a table where no row was pasted twice."""
    ids, index = labels(table.column(name))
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


def _codes(column: Column) -> Ints:
    return np.unique(column, return_inverse=True)[1] if column.dtype.kind in "biuf" else distinct(column)[1]


def repeated(index: Ints) -> Flags:
    """Which rows share their index with another. Those at -1 never do."""
    return np.asarray((np.bincount(index + 1)[index + 1] > 1) & (index >= 0))


def unexpected_return(name: str) -> str:
    """The two remedies for a patient who appears twice, when the design expects each once."""
    return (
        f'the patient appears more than once; for repeat visits, put patient = "{name}" in the design '
        f"(in Python, Config(patient={shown(name)})), and otherwise give each patient their own id"
    )


def order_columns(table: Table) -> list[str]:
    """The columns that say in which order the rows were dosed: `sequence`, then a date."""
    dates = [name for name in table.names if _DATE.fullmatch(key(name))]
    return ["sequence"] * ("sequence" in table and table.holds_numbers("sequence")) + dates[:1]


def dosing_order(table: Table, own: Flags) -> Ints:
    """The rows in the order of their sequence numbers or else their dates. Ties keep the table's order."""
    names, order = order_columns(table), np.arange(len(table))
    if not names:
        return order
    if names[0] != "sequence":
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
        unplaced, order = blank & own, np.argsort(np.where(blank, -np.inf, ranks), kind="stable")
    if unplaced.any():
        table.refuse(name, unplaced, "the row's place in the dosing order is unknown; fill it in")
    return order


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
