"""What a state file holds of `Calibrated`, by name."""

from collections.abc import Iterator

from ...arrays import Floats
from ...errors import FileError
from ...kernels.factor import tiled
from ..interface import Fields, Learnt, field
from .format_one import migrate
from .groups import tables_in
from .layout import Memory, Progress, forecaster_of, groups_of, progress_of
from .regression import COLUMN_SIZE, RESPONSES_SIZE, Column, Responses, Sums
from .scores import FEWEST_SCORES, KEPT, Tally


def read(memory: Memory) -> Learnt:
    return {prefix + name: value for prefix, fields in _fields(memory) for name, value in fields.read().items()}


def write(memory: Memory, learnt: Learnt) -> None:
    if "inverse_pivots" in learnt:
        migrate(memory, learnt)
        return
    for prefix, fields in _fields(memory):
        fields.write({name.removeprefix(prefix): value for name, value in learnt.items() if name.startswith(prefix)})
    # Kernels index by these counts, and check no bounds.
    tallies = [forecaster_of(memory, returns).scores.tally for returns in (False, True)]
    if not all(min(tally.count, FEWEST_SCORES) <= tally.kept <= min(tally.count, KEPT) for tally in tallies):
        raise FileError("the saved scores do not fit their count; use an intact copy")
    if any(table.shape.used > table.shape.room for table in tables_in(groups_of(memory.block))):
        raise FileError("the saved groups do not fit the config; use an intact copy")
    if not field(learnt, "start_dose") > 0:
        raise FileError("the saved starting dose is not positive; use an intact copy")


def _fields(memory: Memory) -> Iterator[tuple[str, Fields]]:
    """Each part that is learnt, with the prefix of its names."""
    groups = groups_of(memory.block)
    yield "", Fields(progress_of(memory.block), tuple(Progress.__annotations__), {"debts": groups.debts})
    for number, table in enumerate(tables_in(groups)):
        yield f"grouping_{number}_", Fields(table.shape, ("used",), {"keys": table.keys, "debts": table.debts})
    for prefix, returns in ("first_", False), ("return_", True):
        scores, fit = forecaster_of(memory, returns)
        yield f"{prefix}score_", Fields(scores.tally, tuple(Tally.__annotations__), {"largest": scores.largest})
        rows, responses = tiled(fit.dim), len(Responses.__annotations__)
        arrays = {
            "means": fit.means[:responses],
            "squares": fit.squares[:responses],
            "slopes": fit.slopes.reshape(rows, RESPONSES_SIZE)[: fit.dim, :responses],
            "factor": fit.factor.reshape(rows, -1)[: fit.dim, : fit.dim],
        }
        yield prefix, Fields(fit.sums, tuple(Sums.__annotations__), arrays | _by_name(fit.columns))


def _by_name(columns: Floats) -> dict[str, Floats]:
    table = columns.reshape(-1, COLUMN_SIZE)
    return {f"covariate_{name}": table[:, at] for at, name in enumerate(Column.__annotations__)}
