"""One patient at a time. These are the hot path, so the usual input skips all parsing."""

import math

import numpy as np

from ..errors import DosingError, refusal
from ..kernels.backend.compile import Floats
from ..kernels.codes import Source, Status
from ..settings.checks import Real, one_of
from .causes import cause_of
from .config import Config
from .decision import Decision, decision_of
from .inputs import Context, check_length, draws_from, parse_context, parse_number
from .state import State, state_of

FLOAT64, ARRAY, PACKED = np.dtype(np.float64), np.ndarray, (8,)
_POLICY, _EXTERNAL = Source.POLICY, Source.EXTERNAL
_NO_DRAW = math.nan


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
    if kit.growing is not None:
        buffer, (x,) = kit.growing.prepare(buffer, _as_rows(state.config, x), 0)

    draw = rng.standard_normal() if rng is not None and draws_from(state.config, rng) else _NO_DRAW
    status, dose, safe, efficacy, toxicity, reason, cause = kit.entries.decide(buffer, x, draw)
    if status:
        raise refusal_of(status, state.config, context)
    words = cause_of(state.config, buffer, cause, x, context) if cause else ""
    return decision_of(dose, safe, efficacy, toxicity, reason, words)


def update(
    state: State,
    context: Context,
    *,
    dose: Real,
    toxicity: Real,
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
        toxicity: The reading at that dose.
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
    if not isinstance(toxicity, float):
        toxicity = parse_number(toxicity, "toxicity")
    measured = efficacy is not None
    if not isinstance(efficacy, float):
        efficacy = parse_number(efficacy, "efficacy") if measured else 0.0
    if source is not _POLICY and source is not _EXTERNAL:
        raise refusal(Status.SOURCE)

    growing = kit.growing
    if growing is not None:
        buffer, (x,) = growing.prepare(buffer, _as_rows(state.config, x), int(dose != 0.0))
    if buffer is state._buffer:
        buffer = buffer.copy()
    status = kit.entries.update(buffer, x, dose, efficacy, toxicity, source is _POLICY, measured)
    if status:
        raise refusal_of(status, state.config, context, (dose, efficacy, toxicity))
    return state_of(state.config, buffer if growing is None else growing.trim(buffer), kit)


def _as_rows(config: Config, x: Floats) -> Floats:
    check_length(config, len(x))
    return x[None]


def refusal_of(
    status: int, config: Config, context: object, outcome: tuple[float, float, float] | None = None
) -> DosingError:
    if context is not None:
        parse_context(config, context, False)  # its errors give the details
    is_outcome = outcome is not None and Status.DOSE_RANGE <= status <= Status.TOXICITY_WITHOUT_LOG
    return refusal(status, "dose {:g}, efficacy {:g}, toxicity {:g}".format(*outcome or ()) if is_outcome else "")
