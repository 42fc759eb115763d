"""Covariates, readings, dates and ids that look like a slip or a wrong unit. They are warned of, not refused."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..errors import shown
from ..policy.config import Config
from ..policy.inputs import Rows, is_yes_or_no
from ..settings.covariates import Categorical, width
from ..tables.table import Table, listed
from .record.order import moved_by, successive
from .record.read import Record

_FEWEST_ROWS = 3
# In robust standard deviations. A long record has honest extremes of its own, so it is allowed more.
_NEW_REACH, _RECORD_REACH = 4.0, 8.0
# A far reading is this many robust standard deviations out on a log scale, and this many times the usual one.
_READING_REACH, _LEAST_FACTOR = 6.0, 8.0


_NO_ROWS = np.zeros(0, np.int64)


class Slip(NamedTuple):
    """A `warning`, the column that is its `subject`, and the indices of the rows that it is about."""

    warning: str
    subject: str
    record_rows: Ints = _NO_ROWS
    new_rows: Ints = _NO_ROWS


def _where(table: Table | None, rows: Ints) -> str:
    numbers = rows if table is None else np.sort(table.rows[rows])
    return f"{'' if table is None else f'{table.origin}, '}row{'s' * (len(rows) > 1)} {listed(numbers)}"


def misplaced_dates(record: Record) -> tuple[Ints, list[Slip]]:
    """The rows that the dates moved, and a warning for any whose date may be a slip, such as last year's."""
    as_listed = np.argsort(record.table.rows)
    moved, doubtful = (as_listed[rows] for rows in moved_by(record.dates[as_listed], record.patients[as_listed]))
    warning = f"{_where(record.table, doubtful)}: the date moves it in the dosing order; check the date."
    return moved, [Slip(warning, "date", doubtful)] * bool(len(doubtful))


def changed_categories(record: Record, new: Rows, latest: Ints) -> Iterator[Slip]:
    """A known patient whose category changes may be someone else. `latest` is each new patient's last row, or -1."""
    earlier, later = successive(np.arange(len(record.patients)), record.patients)
    back = np.flatnonzero(latest >= 0)
    for column, at in record.encoding.columns:
        if isinstance(column, Categorical):
            seen, fresh = (contexts[:, at : at + width([column])] for contexts in (record.contexts, new.contexts))
            words = (
                f"{shown(column.name)} is not what it was at this patient's last visit. Check that the id is theirs."
            )
            if len(rows := later[(seen[later] != seen[earlier]).any(axis=1)]):
                yield Slip(f"{_where(record.table, rows)}: {words}", "id", rows)
            if len(rows := back[(fresh[back] != seen[latest[back]]).any(axis=1)]):
                yield Slip(f"{_where(new.table, rows)}: {words}", "id", new_rows=rows)


def far_values(config: Config, seen: Rows, new: Rows) -> Iterator[Slip]:
    """A warning for each covariate with no stated range whose values lie far outside the record's."""
    if len(seen.contexts) < _FEWEST_ROWS:
        return
    for numeric, at in config._kit.encoding.numerics if config._kit.reads_names else ():
        known, fresh = (rows.contexts[:, at] * numeric.scale + numeric.centre for rows in (seen, new))
        if numeric.low is not None and numeric.high is not None:
            continue
        for rows, values, reach in ((new, fresh, _NEW_REACH), (seen, known, _RECORD_REACH)):
            if len(far := np.flatnonzero(_distances(values, known) > reach)):
                warning = (
                    f"{_where(rows.table, far)}: {shown(numeric.name)} is {values[far[0]]:g}, far from the record's "
                    f"usual {np.median(known):g}. Check the value and its unit."
                )
                yield Slip(warning, numeric.name, new_rows=far) if rows is new else Slip(warning, numeric.name, far)


def odd_readings(config: Config, record: Record, surprises: Floats) -> Iterator[Slip]:
    """Warnings for the readings that surprised the model, and for any others that lie far from the rest.

    A model cannot be surprised by its first rows, or by those that it has not yet learnt.
    """
    log, table = record.log, record.table
    if len(rows := np.flatnonzero(surprises)):
        warning = (
            f"{_where(table, rows)}: the reading is wildly far from its forecast (the first is "
            f"{log.toxicity[rows[0]]:g} at a dose of {log.dose[rows[0]]:g}). Check the dose, the reading and the id."
        )
        yield Slip(warning, "reading", rows)
    rows = np.flatnonzero((log.dose > 0) & (log.toxicity > 0) & (log.side == 0))
    if len(rows) < _FEWEST_ROWS or is_yes_or_no(config):
        return
    logs, sample = np.log(log.toxicity[rows]), slice(None, None, max(1, len(rows) // 20_000))
    plain, for_dose = (each - np.median(each[sample]) for each in (logs, logs - np.log(log.dose[rows])))
    least = np.log(_LEAST_FACTOR)
    reach = max(_READING_REACH * 1.48 * np.median(np.abs(for_dose[sample])), least)
    far = (for_dose > reach) & (plain > least)
    if not (log.toxicity < 0).any():  # noise that can pass zero can also come close to it
        far |= (for_dose < -reach) & (plain < -least)
    if len(rows := rows[far & (surprises[rows] == 0)]):
        warning = (
            f"{_where(table, rows)}: 'toxicity' is {log.toxicity[rows[0]]:g}, far from the record's usual "
            f"{np.exp(np.median(logs[sample])):.3g}. Check the value and its unit."
        )
        yield Slip(warning, "reading", rows)


def _distances(values: Floats, known: Floats) -> Floats:
    """From the median, for the values outside all but the rarest known. Within them, 0."""
    sample = known[:: max(1, len(known) // 20_000)]
    if np.isin(sample, (0, 1)).all():
        return np.where(np.isin(values, (0, 1)), 0.0, np.inf)
    low, middle, high = np.quantile(sample, [0.005, 0.5, 0.995])
    deviations = np.abs(sample - middle)
    # A few alike patients do not show how much patients differ, so it is at least a tenth of the usual value.
    spread = max(1.48 * np.median(deviations), 0.1 * abs(middle)) or deviations.mean()
    return np.where((values < low) | (values > high), np.abs(values - middle) / spread, 0.0)
