"""A small record is quicker to run as Python than its kernels are to load, let alone to compile.

The command line does so whether or not they are cached, so that the same inputs always print the same doses.
"""

import numpy as np

from ..errors import DosingError
from ..kernels.entries import Entries
from ..policy.config import Config, fresh_buffer
from ..policy.inputs import Tabular, growing
from ..tables.table import Table
from ..trials.buffers import LedgerBuffers
from ..trials.recommend import Recommendation, recommend, recommend_from

# About half a second of Python, in steps of a kernel's inner loops.
_MOST_STEPS = 2_000_000


def recommend_promptly(config: Config, record: Table, patients: Table, seed: int) -> Recommendation:
    rows = len(record) + len(patients)
    size = (config.model.dim or 0) + (0 if growing(config) is None else rows)
    if rows * (size + 30) ** 2 <= _MOST_STEPS:
        try:
            return as_python(config, record, patients, seed)
        except DosingError:
            raise
        except ArithmeticError, ValueError:  # Python raises where a kernel would go on with infinity or NaN
            pass
    return recommend(config, record, patients, seed=seed)


def as_python(config: Config, record: Tabular, patients: Tabular, seed: int) -> Recommendation:
    ledger = LedgerBuffers(config, fresh_buffer(config), keeps=True)
    ledger.kernels = Entries(ledger.kernels.kernel_type, compiled=False)
    with np.errstate(all="ignore"):
        return recommend_from(ledger, config, record, patients, seed)
