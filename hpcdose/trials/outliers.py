"""Covariates and readings that look like a slip or a wrong unit."""

from collections.abc import Iterator

import numpy as np

from ..arrays import Floats
from ..errors import shown
from ..policy.config import Config
from ..policy.inputs import Rows
from ..tables.table import listed
from .record import Record

_FEWEST_ROWS = 3
# In robust standard deviations. A long record has honest extremes of its own, so it is allowed more.
_NEW_REACH, _RECORD_REACH = 4.0, 8.0
# A far reading is this many robust standard deviations out on a log scale, and this many times the usual one.
_READING_REACH, _LEAST_FACTOR = 6.0, 8.0


def far_values(config: Config, seen: Rows, new: Rows) -> Iterator[str]:
    """A warning for each covariate with no stated range whose values lie far outside the record's."""
    if len(seen.contexts) < _FEWEST_ROWS:
        return
    for numeric, at in config._kit.encoding.numerics if config._kit.reads_names else ():
        known, fresh = (rows.contexts[:, at] * numeric.scale + numeric.centre for rows in (seen, new))
        if numeric.low is not None and numeric.high is not None:
            continue
        for rows, values, reach in ((new, fresh, _NEW_REACH), (seen, known, _RECORD_REACH)):
            if len(far := np.flatnonzero(_distances(values, known) > reach)):
                where = (
                    rows.where(far[0])
                    if len(far) == 1 or rows.table is None
                    else f"{rows.table.origin}, rows {listed(rows.table.rows[far])}"
                )
                yield (
                    f"{where}: {shown(numeric.name)} is {values[far[0]]:g}, far from the record's usual "
                    f"{np.median(known):g}. Check the value and its unit."
                )


def far_readings(record: Record) -> Iterator[str]:
    """A warning for the toxicities that lie far from the record's others, both as they are and for their doses."""
    rows = np.flatnonzero((record.dose > 0) & (record.toxicity > 0) & ~record.below_limit)
    if len(rows) < _FEWEST_ROWS:
        return
    logs, sample = np.log(record.toxicity[rows]), slice(None, None, max(1, len(rows) // 20_000))
    plain, for_dose = (each - np.median(each[sample]) for each in (logs, logs - np.log(record.dose[rows])))
    least = np.log(_LEAST_FACTOR)
    reach = max(_READING_REACH * 1.48 * np.median(np.abs(for_dose[sample])), least)
    far = (for_dose > reach) & (plain > least)
    if not (record.toxicity < 0).any():  # noise that can pass zero can also come close to it
        far |= (for_dose < -reach) & (plain < -least)
    if len(rows := rows[far]):
        yield (
            f"{record.table.origin}, row{'s' * (len(rows) > 1)} {listed(record.table.rows[rows])}: 'toxicity' is "
            f"{record.toxicity[rows[0]]:g}, far from the record's usual {np.exp(np.median(logs[sample])):.3g}. "
            "Check the value and its unit."
        )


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
