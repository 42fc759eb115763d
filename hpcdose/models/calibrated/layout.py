"""Where the forecaster keeps its settings, what it has learnt, and its work."""

from typing import NamedTuple

from ...arrays import Floats
from ...kernels.backend.inlining import inline
from ...kernels.backend.records import part, record
from .posterior import FIT_WORK, POSTERIOR_SIZE
from .regression import COVARIATE_SIZE, ROW, SHARES, Regression, regression_at

# A return visit's covariates are the change in each of the patient's own, and then these.
LASTING, LATEST, NEWNESS, OWN_TERMS = range(4)


class Settings:
    dim: int
    yes_no: bool
    learns_curve: bool
    trusts_zeros: bool  # as results, where people might type them for "not back yet"
    takes_negatives: bool
    start_dose: float
    # Doses are per unit of this, plus the scale times an entry of the context.
    per: float
    per_scale: float
    per_entry: int
    max_step: float
    detection_limit: float  # NaN if there is none, as is the target
    target: float
    anchor_weight: float
    anchor_dose: float
    quantile: float  # of the standard normal, at 1 − δ
    # Where the parts of the block and of the scratch space start:
    first_at: int
    later_at: int
    first_work_at: int
    later_work_at: int


class Progress:
    """Doses here are in starting doses."""

    visits: int  # with a dose, as are all that follow
    refit_due: int
    is_named: bool  # whether anybody is
    share: int  # which of the `CARRIED` has best foretold return visits
    efficacies: float
    unmet_leverage: float  # of a value that differs from a covariate's only one so far
    history_rows: int
    is_alarmed: bool  # whether anybody has been overdosed
    # The three highest doses tolerated at a first visit, and the highest whose reading was not a bare zero.
    highest: float
    second_highest: float
    frontier: float
    highest_read: float
    refused: int  # patients given nothing since the last overdose
    # How many readings were 0, were 1, or were anything else.
    zeros: int
    ones: int
    amounts: int
    # For yes and no: how far the latest toxicities ran ahead of δ, the latest three doses, and the stopping rule.
    excess: float
    last_dose: float
    second_last_dose: float
    third_last_dose: float
    is_too_toxic: bool
    is_stopped: bool


class Located:
    """The patient whose row is predicted in the scratch space."""

    returns: bool
    unit: float  # their starting dose
    steady: float  # the effect of a dose whose log exposure settles at 0
    leverage: float
    outside: float  # more leverage, from covariates outside the range seen
    spread: float  # of such patients' errors, relative to everyone's


settings_of, PROGRESS = record(Settings)
_progress_of, _PROGRESS_SIZE = record(Progress)
located_of, EXPECTED = record(Located)
# The block goes on with the mean row of history, the posteriors, the covariates and the two regressions.
HISTORY = PROGRESS + _PROGRESS_SIZE
POSTERIORS = HISTORY + ROW
PRIOR, FIRST, LATER_PRIOR, LATER = range(4)  # and one more for each further share
COVARIATES = POSTERIORS + (LATER + SHARES) * POSTERIOR_SIZE
# The scratch space goes on with the row that a change is taken from, the visit's own row, and its covariates.
BASE, VISIT, REFIT = EXPECTED + 16, EXPECTED + 16 + ROW, EXPECTED + 16 + 2 * ROW
VALUES = REFIT + FIT_WORK


class Memory(NamedTuple):
    block: Floats
    scratch: Floats


@inline
def progress_of(block: Floats) -> Progress:
    return _progress_of(part(block, PROGRESS, _PROGRESS_SIZE))


@inline
def covariates_of(block: Floats) -> Floats:
    return part(block, COVARIATES, settings_of(block).dim * COVARIATE_SIZE)


@inline
def posterior_at(block: Floats, which: int) -> Floats:
    return part(block, POSTERIORS + which * POSTERIOR_SIZE, POSTERIOR_SIZE)


@inline
def regression_of(memory: Memory, returns: bool) -> Regression:
    """That of first visits, or that of the change at a return visit."""
    block, scratch = memory
    settings = settings_of(block)
    at, work = (settings.later_at, settings.later_work_at) if returns else (settings.first_at, settings.first_work_at)
    size = settings.dim + OWN_TERMS if returns else settings.dim
    return regression_at(part(block, at, len(block) - at), part(scratch, work, len(scratch) - work), size)
