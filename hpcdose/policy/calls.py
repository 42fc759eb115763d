"""One patient at a time. These are the hot path, so the usual input skips all parsing."""

import math

import numpy as np

from ..errors import DosingError, refusal
from ..kernels.codes import Source, Status
from ..settings.checks import one_of
from .decision import Decision, decision_of
from .inputs import ENTRIES, GROWING, Context, draws_from, parse_context, parse_number
from .state import State, state_of

_FLOAT64, _ARRAY, _PACKED = np.dtype(np.float64), np.ndarray, (8,)
_POLICY, _EXTERNAL = Source.POLICY, Source.EXTERNAL
_NO_DRAW = math.nan


def decide(state: State, context: Context, *, rng: np.random.Generator | None = None) -> Decision:
    """Choose a dose for one patient. Changes nothing; only Thompson sampling needs `rng`, and draws from it.

    The context is a list or array, or a named row if the config names its covariates.
    """
    if type(state) is not State:
        one_of(state, "state", State)
    config, buffer = state.config, state._buffer
    kind = type(config.model)
    if type(context) is _ARRAY and context.dtype is _FLOAT64 and context.strides == _PACKED and not config.covariates:
        x = context
    else:
        x = parse_context(config, context)
    if kind in GROWING:
        buffer, rows = config.model.prepare(buffer, x[None], 0)  # type: ignore[union-attr]
        x = rows[0]

    draw = rng.standard_normal() if rng is not None and draws_from(config, rng) else _NO_DRAW
    status, dose, safe, efficacy, toxicity, reason = ENTRIES[kind].decide(buffer, x, draw)
    if status:
        raise _refusal(status, state, context)
    return decision_of(dose, safe, efficacy, toxicity, reason)


def update(
    state: State,
    context: Context,
    *,
    dose: float,
    toxicity: float,
    efficacy: float | None = None,
    source: Source = Source.POLICY,
) -> State:
    """The state after one more patient, who was really given `dose`. The old state still works.

    Report every patient, zero doses too, in the order in which they were dosed: hold an outcome back
    while an earlier one is pending, or late high toxicities will bias the bounds. `Calibrated` takes
    outcomes in any order, and needs no efficacy. Mark history and overrides as `Source.EXTERNAL`.
    """
    if type(state) is not State:
        one_of(state, "state", State)
    config, buffer = state.config, state._buffer
    kind = type(config.model)
    if type(context) is _ARRAY and context.dtype is _FLOAT64 and context.strides == _PACKED and not config.covariates:
        x = context
    else:
        x = parse_context(config, context)
    if not isinstance(dose, float):
        dose = parse_number(dose, "dose")
    if not isinstance(toxicity, float):
        toxicity = parse_number(toxicity, "toxicity")
    measured = efficacy is not None
    if not isinstance(efficacy, float):
        efficacy = parse_number(efficacy, "efficacy") if measured else 0.0
    if source is not _POLICY and source is not _EXTERNAL:
        raise refusal(Status.SOURCE)

    grows = kind in GROWING
    if grows:
        buffer, rows = config.model.prepare(buffer, x[None], int(dose != 0.0))  # type: ignore[union-attr]
        x = rows[0]
    if buffer is state._buffer:
        buffer = buffer.copy()
    status = ENTRIES[kind].update(buffer, x, dose, efficacy, toxicity, source is _POLICY, measured)
    if status:
        raise _refusal(status, state, context, f"dose {dose:g}, efficacy {efficacy:g}, toxicity {toxicity:g}")
    return state_of(config, config.model.trim(buffer) if grows else buffer)  # type: ignore[union-attr]


def _refusal(status: int, state: State, context: Context, outcome: str = "") -> DosingError:
    parse_context(state.config, context)  # its errors give the details
    return refusal(status, outcome if Status.DOSE_RANGE <= status <= Status.TOXICITY_WITHOUT_LOG else "")
