"""Many patients at a time, through the same kernels as one."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ContextError, refusal
from ..kernels.backend.compile import Flags, Floats, read_only
from ..kernels.backend.lanes import aligned_zeros
from ..kernels.codes import Source
from ..kernels.rule import rule_of
from ..models.linear.rows import work_size
from ..settings.checks import one_of
from .config import Config
from .decision import Decisions
from .inputs import (
    ENTRIES,
    Rows,
    Tabular,
    draws_from,
    growing,
    opened,
    parse_column,
    parse_rows,
    parse_sources,
    rows_at_once,
)
from .state import State, state_of

NO_DRAWS = read_only(np.empty(0))


def owned(buffer: Floats) -> tuple[Floats, Floats]:
    """A copy of a buffer, and scratch space for it, both aligned for long work."""
    copy = aligned_zeros(len(buffer))
    copy[:] = buffer
    return copy, aligned_zeros(rule_of(buffer).scratch_size)


def _sized(config: Config, buffer: Floats, rows: Rows, room: int) -> Floats:
    """A buffer that fits these rows, and can learn from `room` of them."""
    model = growing(config)
    return buffer if model is None or not len(rows.contexts) else model.prepare(buffer, rows.contexts[:1], room)[0]


def pieces(config: Config, buffer: Floats, rows: Rows) -> Iterator[tuple[slice, Floats]]:
    """The rows in short runs, each as the kernel's x."""
    model, step = growing(config), rows_at_once(buffer)
    for start in range(0, len(rows.contexts), step):
        span = slice(start, start + step)
        x = rows.contexts[span]
        if model is not None:
            try:
                x = model.prepare(buffer, x, 0)[1]
            except ContextError:
                for index in range(start, start + len(x)):  # find which row it was
                    try:
                        model.prepare(buffer, rows.contexts[index : index + 1], 0)
                    except ContextError as error:
                        raise ContextError(f"{rows.where(index)}: {error}") from None
                raise
        yield span, read_only(x)


def decide_many(state: State, contexts: Tabular, *, rng: np.random.Generator | None = None) -> Decisions:
    """`decide` for each row of an array, a data frame or a file, all from the same state."""
    config = one_of(state, "state", State).config
    rows = parse_rows(config, opened(contexts, config))
    count = len(rows.contexts)
    draws = read_only(rng.standard_normal(count)) if rng is not None and draws_from(config, rng) else NO_DRAWS
    (dose, safe, efficacy, toxicity), reasons = np.empty((4, count)), np.empty(count, np.int8)
    work = aligned_zeros(work_size(config.model.dim or 0))
    buffer, scratch = owned(_sized(config, state._buffer, rows, 0))
    decide_rows = ENTRIES[type(config.model)].decide_rows
    for span, x in pieces(config, buffer, rows):
        out = dose[span], safe[span], efficacy[span], toxicity[span], reasons[span]
        status, row = decide_rows(buffer, scratch, work, x, draws[span], out)
        if status:
            raise refusal(status, rows.where(span.start + row))
    return Decisions(dose=dose, max_safe_dose=safe, efficacy_bound=efficacy, toxicity_bound=toxicity, reason=reasons)


def update_many(
    state: State,
    contexts: Tabular,
    *,
    dose: ArrayLike | str,
    toxicity: ArrayLike | str,
    efficacy: ArrayLike | str | None = None,
    source: Source | Sequence[Source] | str = Source.POLICY,
) -> State:
    """`update` for each row in turn. If any row is refused, none is learnt.

    With a data frame or a file, each other argument may be the name of one of its columns.
    """
    config = one_of(state, "state", State).config
    rows = parse_rows(config, opened(contexts, config, (dose, toxicity, efficacy)))
    return learn_rows(
        state,
        rows,
        parse_column(dose, "dose", rows),
        None if efficacy is None else parse_column(efficacy, "efficacy", rows),
        parse_column(toxicity, "toxicity", rows),
        parse_sources(source, rows),
    )


def learn_rows(state: State, rows: Rows, dose: Floats, efficacy: Floats | None, toxicity: Floats, own: Flags) -> State:
    """`hpcdose.update_many`, once its arguments are parsed."""
    config, measured = state.config, efficacy is not None
    columns = [
        read_only(column) for column in (dose, np.zeros_like(dose) if efficacy is None else efficacy, toxicity, own)
    ]
    buffer, scratch = owned(_sized(config, state._buffer, rows, int(np.count_nonzero(dose))))
    update_rows = ENTRIES[type(config.model)].update_rows
    for span, x in pieces(config, buffer, rows):
        status, row = update_rows(buffer, scratch, x, *(column[span] for column in columns), measured)
        if status:
            raise refusal(status, rows.where(span.start + row))
    model = growing(config)
    return state_of(config, buffer if model is None else model.trim(buffer))
