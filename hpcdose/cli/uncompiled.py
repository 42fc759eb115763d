"""A small record is quicker to run as Python than its kernels are to load, let alone to compile.

The command line does so whether or not they are cached, so that the same inputs always print the same doses.
"""

import contextlib
from collections.abc import Iterator

import numpy as np

from ..errors import DosingError
from ..kernels.ledger_entries import ledger_entries_for
from ..policy.config import Config
from ..policy.inputs import growing
from ..tables.table import Table
from ..trials.recommending import Recommendation, recommend

# About half a second of Python, in steps of a kernel's inner loops.
_MOST_STEPS = 2_000_000


def recommend_promptly(config: Config, record: Table, patients: Table, seed: int) -> Recommendation:
    rows = len(record) + len(patients)
    size = (config.model.dim or 0) + (0 if growing(config) is None else rows)
    if rows * (size + 30) ** 2 <= _MOST_STEPS:
        try:
            with _as_python(config):
                return recommend(config, record, patients, seed=seed)
        except DosingError:
            raise
        except Exception:  # Python raises where a kernel would go on with infinity or NaN
            pass
    return recommend(config, record, patients, seed=seed)


@contextlib.contextmanager
def _as_python(config: Config) -> Iterator[None]:
    """The model's doors are shared by the whole process, so only a command may swap them."""
    doors = ledger_entries_for(config._kit.storage.kernel_type)
    compiled = {"replay": doors.replay, "advise": doors.advise}
    vars(doors).update({name: getattr(door, "py_func", door) for name, door in compiled.items()})
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        vars(doors).update(compiled)
