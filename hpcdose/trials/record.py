"""A trial's record: one row for each patient dosed so far, in dosing order."""

from typing import NamedTuple

import numpy as np

from ..errors import TableError, shown
from ..kernels.backend.compile import Flags, Floats
from ..policy.inputs import Rows, parse_sources
from ..tables.table import Table, as_table

_NO_AND_YES = ("no", "n", "false", "0", "yes", "y", "true", "1", "x", "lost")


class TrialLog(NamedTuple):
    """An outcome that is not known is NaN. A zero dose needs none, so its outcomes are 0."""

    dose: Floats
    toxicity: Floats
    own: Flags
    lost: Flags


def table_of(given: object, name: str) -> Table:
    table = as_table(given)
    if table is None:
        raise TableError(f"{name} must be a file, a data frame or a dict of columns, not {shown(given)}")
    return table


def outcome_column(table: Table, name: str, dose: Floats) -> Floats:
    values = table.numbers(name, may_be_blank=True)
    return np.where(np.isnan(values) & (dose == 0), 0.0, values)


def read_log(table: Table, maximum: float, dose_column: str = "dose", toxicity_column: str = "toxicity") -> TrialLog:
    dose = table.numbers(dose_column)
    if (outside := (dose < 0) | (dose > maximum)).any():
        table.refuse(dose_column, outside, f"a dose must be from 0 to the maximum, {maximum:g}; check its unit")
    toxicity = outcome_column(table, toxicity_column, dose)
    if (baseline := (dose == 0) & (toxicity != 0)).any():
        table.refuse(toxicity_column, baseline, "a zero dose came with a non-zero outcome; subtract the baseline")
    own, lost = np.ones(len(table), bool), np.zeros(len(table), bool)
    if "source" in table:
        own = parse_sources("source", Rows(dose, table))
    if "lost" in table:
        lost = table.categories("lost", _NO_AND_YES, blank=0) >= _NO_AND_YES.index("yes")
    return TrialLog(dose, toxicity, own, lost)
