"""The pure calls, for one patient and for many, through the same kernels.

Those for one are the hot path, so the usual input skips all parsing.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats, read_only
from ..errors import ContextError, DosingError, refusal
from ..kernels.backend.lanes import aligned_zeros
from ..kernels.entries import Choices, Outcomes
from ..kernels.messages import EXACT, STOPPED, Source, Status
from ..kernels.rule import rule_of
from ..settings.checks import Real, one_of
from . import inputs
from .config import Config, why_braked
from .inputs import Context, Rows, Tabular
from .state import Decision, Decisions, State, decision_of, settled, state_of

FLOAT64, ARRAY, PACKED = np.dtype(np.float64), np.ndarray, (8,)
_POLICY, _EXTERNAL = Source.POLICY, Source.EXTERNAL
_NO_DRAW = _NOT_OURS = math.nan
NO_DRAWS = read_only(np.empty(0))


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
        x = inputs.parse_context(state.config, context, True)

    draw = rng.standard_normal() if rng is not None and inputs.draws_from(state.config, rng) else _NO_DRAW
    if setup.growing is not None:
        inputs.check_length(state.config, len(x))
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
        x = inputs.parse_context(state.config, context, False)
    if not isinstance(dose, float):
        dose = inputs.parse_number(dose, "dose")
    side = EXACT
    if not isinstance(toxicity, float):
        toxicity, side = inputs.parse_reading(state.config, toxicity)
    measured = efficacy is not None
    if not isinstance(efficacy, float):
        efficacy = inputs.parse_number(efficacy, "efficacy") if measured else 0.0
    decided = dose if source is _POLICY else _NOT_OURS
    if source is not _POLICY and source is not _EXTERNAL:
        raise refusal(Status.SOURCE)

    if setup.growing is not None:
        inputs.check_length(state.config, len(x))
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
        inputs.parse_context(config, context, False)  # its errors give the details
    is_outcome = (
        outcome is not None and Status.DOSE_RANGE <= status <= Status.MISSING_CODE and status != Status.EFFICACY_MISSING
    )
    return refusal(status, "dose {:g}, efficacy {:g}, toxicity {:g}".format(*outcome or ()) if is_outcome else "")


def owned(buffer: Floats) -> tuple[Floats, Floats]:
    """A copy of a buffer, and scratch space for it, both aligned for long work."""
    copy = aligned_zeros(len(buffer))
    copy[:] = buffer
    return copy, aligned_zeros(rule_of(buffer).scratch_size)


def sized(config: Config, buffer: Floats, rows: Rows, room: int) -> Floats:
    """A buffer that fits these rows, and can learn from `room` of them. It is shown a few of those."""
    if not (count := len(rows.contexts)):
        return buffer
    return _prepared(config, buffer, rows, slice(0, count, 1 + count // 8 if room else count), room)[0]


def pieces(config: Config, buffer: Floats, rows: Rows, quick: int = 0) -> Iterator[tuple[slice, Floats]]:
    """The rows in short runs, each as the kernel's x. The first run also holds the leading `quick` rows."""
    step = 1 + 2**22 // max(len(buffer), 256)  # few enough that a kernel returns promptly, and Ctrl-C is heard
    for start in range(quick, max(len(rows.contexts), quick + bool(quick)), step):
        span = slice(start if start > quick else 0, start + step)
        yield span, read_only(_prepared(config, buffer, rows, span, 0)[1])


def _prepared(config: Config, buffer: Floats, rows: Rows, span: slice, room: int) -> tuple[Floats, Floats]:
    if (model := config._setup.growing) is None:
        return buffer, rows.contexts[span]
    try:
        return model.prepare(buffer, np.ascontiguousarray(rows.contexts[span]), room)
    except ContextError:
        for index in range(span.start, min(span.stop, len(rows.contexts))):  # find which row it was
            try:
                buffer = model.prepare(buffer, rows.contexts[index : index + 1], 0)[0]
            except ContextError as error:
                raise ContextError(f"{rows.where(index)}: {error}") from None
        raise


def empty_choices(count: int) -> Choices:
    dose, safe, efficacy, toxicity, risk = np.empty((5, count))
    return dose, safe, efficacy, toxicity, np.empty(count, np.int8), risk, np.zeros(count, np.int64)


def part_of(out: Choices, span: slice) -> Choices:
    return out[0][span], out[1][span], out[2][span], out[3][span], out[4][span], out[5][span], out[6][span]


def decisions_of(config: Config, buffer: Floats, rows: Rows, out: Choices) -> Decisions:
    dose, safe, efficacy, toxicity, reasons, risk, codes = out
    causes: dict[int, str] = {}
    if len(codes) and codes[0] == STOPPED:
        causes = dict.fromkeys(range(len(codes)), why_braked(buffer))
    elif np.count_nonzero(codes):
        for row in np.flatnonzero(codes).tolist():
            causes[row] = config._setup.cause_of(buffer, int(codes[row]), rows.contexts[row], rows.table, row)
    return Decisions(
        dose=dose,
        max_safe_dose=safe,
        efficacy_bound=efficacy,
        toxicity_bound=toxicity,
        reason=reasons,
        risk=risk,
        causes=causes,
    )


def decide_many(state: State, contexts: Tabular, *, rng: np.random.Generator | None = None) -> Decisions:
    """`decide` for many patients, all from the same state.

    Args:
        state: What has been learnt so far.
        contexts: A row for each patient: an array, a data frame, a dict of columns, or a file's path.
        rng: The generator that Thompson sampling draws from.

    Example:
        >>> config = hd.Config(model=hd.Calibrated(dim=1, start_dose=0.1), threshold=1, delta=0.05, covariates=["age"])
        >>> hd.decide_many(hd.init(config), {"age": [55, 70]}).dose
        array([0.1, 0.1])
    """
    config, setup = one_of(state, "state", State).config, state._setup
    rows = inputs.parse_rows(config, inputs.opened(contexts, config))
    inputs.refuse_named(config, rows.table)
    count = len(rows.contexts)
    draws = read_only(rng.standard_normal(count)) if rng is not None and inputs.draws_from(config, rng) else NO_DRAWS
    out, buffer = empty_choices(count), sized(config, state._buffer, rows, 0)
    scratch = np.zeros(rule_of(buffer).scratch_size)
    shares_baseline = setup.baseline_entry is None
    bounded = setup.storage.bound_rows(buffer, read_only(rows.contexts), draws, *out[2:4]) if shares_baseline else 0
    for span, x in pieces(config, buffer, rows, bounded):
        piece = out if len(x) == count else part_of(out, span)
        status, row = setup.entries.decide_rows(buffer, scratch, x, draws[span], piece, max(bounded - span.start, 0))
        if status:
            raise refusal(status, rows.where(span.start + row))
    return decisions_of(config, buffer, rows, out)


def update_many(
    state: State,
    contexts: Tabular,
    *,
    dose: ArrayLike | str,
    toxicity: ArrayLike | str,
    efficacy: ArrayLike | str | None = None,
    source: Source | Sequence[Source] | str | None = None,
) -> State:
    """`update` for each row in turn. If any row is refused, none is learnt.

    Each argument after `contexts` is one value for all, a value for each row, or the name of one of the
    table's columns. A pandas Series is matched to a frame by its index.

    Args:
        state: What has been learnt so far.
        contexts: A row for each patient, in dosing order: an array, a data frame, a dict of columns, or a file's path.
        dose: The doses that were really given.
        toxicity: The readings.
        efficacy: The benefits. Only `Calibrated` can do without them.
        source: Who chose the doses. By default, what the table's `source` column says, or else the policy.

    Example:
        >>> config = hd.Config(model=hd.Calibrated(dim=1, start_dose=0.1), threshold=1, delta=0.05)
        >>> hd.update_many(hd.init(config), [[55], [70]], dose=0.1, toxicity=[0.2, 0.3]).counts.patients
        2
    """
    config, measured = one_of(state, "state", State).config, efficacy is not None
    rows = inputs.parse_rows(config, inputs.opened(contexts, config, (dose, toxicity, efficacy)), deciding=False)
    doses, own = inputs.parse_column(dose, "dose", rows), inputs.parse_sources(source, rows)
    benefits = inputs.parse_column(efficacy if measured else np.nan, "efficacy", rows)
    if measured:  # NaN would pass for an efficacy that was not measured
        benefits = np.where(np.isnan(benefits), np.inf, benefits)
    harms, sides = inputs.parse_readings(config, toxicity, rows)
    outcomes = Outcomes(doses, np.where(own, doses, np.nan), benefits, harms, sides)
    buffer, scratch = owned(sized(config, state._buffer, rows, int(np.count_nonzero(doses))))
    for span, x in pieces(config, buffer, rows):
        columns = Outcomes._make(read_only(column[span]) for column in outcomes)
        status, row = state._setup.entries.update_rows(buffer, scratch, x, columns)
        if status:
            raise refusal(status, rows.where(span.start + row))
    return settled(config, buffer)
