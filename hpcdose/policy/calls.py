"""One patient at a time. These are the hot path, so the usual input skips all parsing."""

import math
import weakref

import numpy as np

from ..arrays import Floats
from ..errors import DosingError, refusal
from ..kernels.codes import Source, Status
from ..kernels.entries import Decided, PlainOutcome
from ..kernels.messages import EXACT
from ..kernels.rule import rule_of
from ..models.interface import Growing
from ..settings.checks import Real, one_of
from .causes import cause_of
from .config import Config
from .decision import Decision, decision_of
from .inputs import Context, check_length, draws_from, parse_context, parse_number, parse_reading
from .state import State, state_of

FLOAT64, ARRAY, PACKED = np.dtype(np.float64), np.ndarray, (8,)
_POLICY, _EXTERNAL = Source.POLICY, Source.EXTERNAL
_NO_DRAW = _NOT_OURS = math.nan


def decide(state: State, context: Context, *, rng: np.random.Generator | None = None) -> Decision:
    """Choose a dose for one patient. It changes nothing.

    Args:
        state: What has been learnt so far.
        context: The patient's covariates: a list or array, or a named row if the config names them.
        rng: The generator that Thompson sampling draws from. Nothing else needs one.

    Example:
        >>> config = hd.Config(model=hd.Calibrated(dim=1, start_dose=0.1), threshold=1, delta=0.05)
        >>> decision = hd.decide(hd.init(config), [70])
        >>> print(decision.dose, decision.reason)
        0.1 start_dose
    """
    if type(state) is not State:
        one_of(state, "state", State)
    kit, buffer = state._kit, state._buffer
    if type(context) is ARRAY and context.dtype is FLOAT64 and context.strides == PACKED and kit.takes_any_array:
        x = context
    else:
        x = parse_context(state.config, context, True)

    draw = rng.standard_normal() if rng is not None and draws_from(state.config, rng) else _NO_DRAW
    if kit.growing is None:
        status, dose, safe, efficacy, toxicity, reason, risk, cause = kit.entries.decide(buffer, x, draw)
    else:
        status, dose, safe, efficacy, toxicity, reason, risk, cause = _decide_growing(state, kit.growing, x, draw)
    if status:
        raise refusal_of(status, state.config, context)
    words = cause_of(state.config, buffer, cause, x, context) if cause else ""
    return decision_of(dose, safe, efficacy, toxicity, reason, risk, words)


def update(
    state: State,
    context: Context,
    *,
    dose: Real,
    toxicity: Real | str,
    efficacy: Real | None = None,
    source: Source = Source.POLICY,
) -> State:
    """The state after one more patient. The old state still works.

    Report every patient, zero doses too, in the order in which they were dosed. If results can come
    late, or patients come back, use a `Trial`, which sees to that.

    Args:
        state: What has been learnt so far.
        context: The patient's covariates, as for `decide`.
        dose: The dose that was really given.
        toxicity: The reading at that dose. `Calibrated` also takes a limit, such as "<0.05", and for `Scale.YES_NO`
            true or false.
        efficacy: The benefit at that dose. Only `Calibrated` can do without it.
        source: `Source.EXTERNAL` for history and overrides.

    Example:
        >>> config = hd.Config(model=hd.Calibrated(dim=1, start_dose=0.1), threshold=1, delta=0.05)
        >>> hd.update(hd.init(config), [70], dose=0.1, toxicity=0.3).counts.patients
        1
    """
    if type(state) is not State:
        one_of(state, "state", State)
    kit, buffer = state._kit, state._buffer
    if type(context) is ARRAY and context.dtype is FLOAT64 and context.strides == PACKED and kit.takes_any_array:
        x = context
    else:
        x = parse_context(state.config, context, False)
    if not isinstance(dose, float):
        dose = parse_number(dose, "dose")
    side = EXACT
    if not isinstance(toxicity, float):
        toxicity, side = parse_reading(state.config, toxicity)
    measured = efficacy is not None
    if not isinstance(efficacy, float):
        efficacy = parse_number(efficacy, "efficacy") if measured else 0.0
    decided = dose if source is _POLICY else _NOT_OURS
    if source is not _POLICY and source is not _EXTERNAL:
        raise refusal(Status.SOURCE)

    if kit.growing is None:
        buffer = buffer.copy()
        status = kit.entries.update(buffer, x, dose, decided, efficacy, toxicity, side, measured)
    else:
        status, buffer = _update_growing(state, kit.growing, x, (dose, decided, efficacy, toxicity, side, measured))
    if status:
        raise refusal_of(status, state.config, context, (dose, efficacy, toxicity))
    return state_of(state.config, buffer, kit)


def _decide_growing(state: State, growing: Growing, x: Floats, draw: float) -> Decided:
    """Its work can be long, so it is left for the update that is likely to follow."""
    check_length(state.config, len(x))
    buffer, (x,) = growing.prepare(state._buffer, x[None], 0)
    scratch = np.zeros(rule_of(buffer).scratch_size)
    decided = state._kit.entries.decide_in(buffer, scratch, x, draw)
    state._kit.latest_work = weakref.ref(buffer), scratch
    return decided


def _update_growing(state: State, growing: Growing, x: Floats, outcome: PlainOutcome) -> tuple[int, Floats]:
    check_length(state.config, len(x))
    successor, (x,) = growing.prepare(state._buffer, x[None], int(outcome[0] != 0.0))
    successor = successor.copy() if successor is state._buffer else successor
    scratch, work = np.zeros(rule_of(successor).scratch_size), state._kit.latest_work
    if work is not None and work[0]() is state._buffer:  # the kernel sees whether it was for this context
        scratch[: len(work[1])] = work[1][: len(scratch)]
    status = state._kit.entries.update_in(successor, scratch, x, outcome)
    return status, growing.trim(successor)


def refusal_of(
    status: int, config: Config, context: object, outcome: tuple[float, float, float] | None = None
) -> DosingError:
    if context is not None:
        parse_context(config, context, False)  # its errors give the details
    is_outcome = (
        outcome is not None and Status.DOSE_RANGE <= status <= Status.MISSING_CODE and status != Status.EFFICACY_MISSING
    )
    return refusal(status, "dose {:g}, efficacy {:g}, toxicity {:g}".format(*outcome or ()) if is_outcome else "")
