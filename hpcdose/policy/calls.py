"""One patient at a time. These are the hot path, so the usual input skips all parsing."""

import math

import numpy as np

from ..errors import DosingError, refusal
from ..kernels.messages import EXACT, Source, Status
from ..settings.checks import Real, one_of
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
    setup, buffer = state._setup, state._buffer
    if type(context) is ARRAY and context.dtype is FLOAT64 and context.strides == PACKED and setup.takes_any_array:
        x = context
    else:
        x = parse_context(state.config, context, True)

    draw = rng.standard_normal() if rng is not None and draws_from(state.config, rng) else _NO_DRAW
    if setup.growing is not None:
        check_length(state.config, len(x))
        buffer, (x,) = setup.growing.prepare(buffer, x[None], 0)
    status, dose, safe, efficacy, toxicity, reason, risk, cause = setup.entries.decide(buffer, x, draw)
    if status:
        raise refusal_of(status, state.config, context)
    words = setup.cause_of(buffer, cause, x, context) if cause else ""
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
    setup, buffer = state._setup, state._buffer
    if type(context) is ARRAY and context.dtype is FLOAT64 and context.strides == PACKED and setup.takes_any_array:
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

    if setup.growing is not None:
        check_length(state.config, len(x))
        buffer, (x,) = setup.growing.prepare(buffer, x[None], int(dose != 0.0))
    if buffer is state._buffer:
        buffer = buffer.copy()
    if status := setup.entries.update(buffer, x, dose, decided, efficacy, toxicity, side, measured):
        raise refusal_of(status, state.config, context, (dose, efficacy, toxicity))
    return state_of(state.config, buffer if setup.growing is None else setup.growing.trim(buffer), setup)


def refusal_of(
    status: int, config: Config, context: object, outcome: tuple[float, float, float] | None = None
) -> DosingError:
    if context is not None:
        parse_context(config, context, False)  # its errors give the details
    is_outcome = (
        outcome is not None and Status.DOSE_RANGE <= status <= Status.MISSING_CODE and status != Status.EFFICACY_MISSING
    )
    return refusal(status, "dose {:g}, efficacy {:g}, toxicity {:g}".format(*outcome or ()) if is_outcome else "")
