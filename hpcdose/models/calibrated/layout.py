"""The model's block: its settings, the trial's progress, two forecasters, and the groups' debts."""

from typing import NamedTuple

from ...arrays import Floats
from ...kernels.backend.inlining import inline
from ...kernels.backend.records import part, record
from .forecaster import Forecaster, forecaster_at, forecaster_size
from .groups import BY_SIDE, Groups
from .regression import work_size
from .scores import TALLY_SIZE, Tally, tally_of
from .visits import CHANGES


class Settings:
    dim: int
    context_size: int
    logarithmic: bool
    learns_curve: bool
    delta: float
    normal_quantile: float  # at 1 − δ
    early_quantile: float  # for the t formula
    max_step: float
    detection_limit: float  # or 0
    aim: float  # the target, or else the threshold


class Progress:
    start_dose: float
    # The three highest doses tolerated.
    highest: float
    second_highest: float
    frontier: float
    highest_read: float  # the highest dose with a reading that was not a bare zero
    highest_reading: float
    worst_ratio: float  # the largest reading over effect, among readings that were not low
    floor: float  # a reading below this is censored
    start_too_high: bool
    # At the fallback dose, or below:
    fallback_given: int
    fallback_overdoses: int
    waiting: int  # outcomes that have arrived, and wait their turn to be learnt
    stalled: int  # patients in a row for whom no level was safe
    restarts: int
    measured: int  # rows of the first regression that had an efficacy
    refused: int  # patients whom the drug seemed to harm


class Latest:
    """A forecaster's latest outlook. An update reuses the work of the decision before it."""

    fresh: bool
    usual: float
    response: float
    bend: float
    doubt: float
    descent: float
    leverage: float
    spread: float
    inside: float
    outside: float
    change: float  # of a return visit: what the first forecaster expects of its changed covariates


_latest_of, LATEST_SIZE = record(Latest)
settings_of, SETTINGS_SIZE = record(Settings)
_progress_of, PROGRESS_SIZE = record(Progress)
HEADER_SIZE = SETTINGS_SIZE + PROGRESS_SIZE


class Memory(NamedTuple):
    block: Floats
    scratch: Floats


@inline
def progress_of(block: Floats) -> Progress:
    return _progress_of(part(block, SETTINGS_SIZE, PROGRESS_SIZE))


@inline
def latest_in(scratch: Floats, returns: bool) -> Latest:
    return _latest_of(part(scratch, LATEST_SIZE if returns else 0, LATEST_SIZE))


@inline
def outdate(scratch: Floats) -> None:
    """Call this after any change to a forecaster."""
    latest_in(scratch, False).fresh = latest_in(scratch, True).fresh = False


@inline
def forecaster_start(dim: int, returns: bool) -> int:
    return HEADER_SIZE + (forecaster_size(dim) if returns else 0)


@inline
def groups_start(dim: int) -> int:
    return HEADER_SIZE + forecaster_size(dim) + forecaster_size(dim + CHANGES)


@inline
def covariates_start(dim: int) -> int:
    """The scratch space holds both forecasters' `Latest`, their work, and then a return visit's covariates."""
    return 2 * LATEST_SIZE + work_size(dim) + work_size(dim + CHANGES)


@inline
def forecaster_of(memory: Memory, returns: bool) -> Forecaster:
    dim = settings_of(memory.block).dim
    size = dim + CHANGES if returns else dim
    block = part(memory.block, forecaster_start(dim, returns), forecaster_size(size))
    scratch = part(memory.scratch, 2 * LATEST_SIZE + (work_size(dim) if returns else 0), work_size(size))
    return forecaster_at(block, scratch, size)


@inline
def tally_in(block: Floats, returns: bool) -> Tally:
    return tally_of(part(block, forecaster_start(settings_of(block).dim, returns), TALLY_SIZE))


@inline
def groups_of(block: Floats) -> Groups:
    dim = settings_of(block).dim
    debts = groups_start(dim)
    sides, tables = debts + BY_SIDE + 2 * dim, debts + BY_SIDE + 4 * dim
    return Groups(
        dim, part(block, debts, sides - debts), part(block, sides, 2 * dim), part(block, tables, len(block) - tables)
    )
