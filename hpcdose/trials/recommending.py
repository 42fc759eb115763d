"""Doses for new patients, from the table of patients so far. The table is the only record."""

import attrs
import numpy as np

from ..kernels.backend.compile import Flags, Ints
from ..kernels.entries import watch_all
from ..kernels.rule import braked, rule_of
from ..policy.batch import decide_many, learn_rows
from ..policy.config import Config, covariate_columns, fresh_buffer
from ..policy.decision import Decisions
from ..policy.inputs import Rows, Tabular, opened, parse_rows
from ..policy.state import State, init, state_of
from ..settings.seeds import generator, parse_seed
from ..tables.table import key
from .record import outcome_column, read_log, table_of


@attrs.frozen(kw_only=True, eq=False)
class Recommendation:
    """Doses, the state that gave them, and the rows of the record that it could not use.

    `waiting_for` have no outcome yet. `held_back` are complete, but come after a pending row: learning
    from them first could bias the bounds. `lost` are marked as never to be completed.
    `unlearnt_overdoses` are those of all three that are known to be overdoses.
    """

    decisions: Decisions
    state: State
    waiting_for: Ints
    held_back: Ints
    lost: Ints
    unlearnt_overdoses: Ints
    unused_columns: tuple[str, ...]


def recommend(config: Config, record: Tabular, patients: Tabular, *, seed: int = 0) -> Recommendation:
    """Doses for new patients, from the record of those so far. The same inputs always give the same answer.

    The record is in dosing order, with the covariates, `dose`, `toxicity` and (but for `Calibrated`)
    `efficacy`. A dosed row without its outcome is pending. An optional `source` column marks history
    and overrides, and `lost` marks outcomes that will never come. Only Thompson sampling uses `seed`.
    """
    table, fresh = table_of(opened(record, config, ("dose", "toxicity")), "the record"), init(config)
    rows, log = parse_rows(config, table), read_log(table, config.doses.maximum)
    in_order = config.guarantee.needs_efficacy
    efficacy = outcome_column(table, "efficacy", log.dose) if in_order else np.zeros(len(table))
    complete = ~np.isnan(log.toxicity) & ~np.isnan(efficacy)
    if (log.lost & complete & (log.dose > 0)).any():
        table.refuse("lost", log.lost & complete & (log.dose > 0), "the row has its outcome; clear the mark")
    pending = ~complete & ~log.lost
    held = complete & np.logical_or.accumulate(pending) & in_order

    used = complete & ~held
    usable = Rows(rows.contexts[used], attrs.evolve(table, rows=table.rows[used]))
    state = learn_rows(fresh, usable, log.dose[used], efficacy[used], log.toxicity[used], log.own[used])
    watched = log.own & (log.dose > 0) & (pending | ~np.isnan(log.toxicity))
    state = _with_brake(state, log.toxicity[watched] > config.threshold)

    read = {*map(key, covariate_columns(config)), "dose", "efficacy", "toxicity", "source", "lost"}
    # The draws follow the record's length, or every new patient would get the same one.
    rng = generator(parse_seed(seed, "seed"), len(table), 1)
    return Recommendation(
        decisions=decide_many(state, patients, rng=rng),
        state=state,
        waiting_for=table.rows[pending],
        held_back=table.rows[held],
        lost=table.rows[~complete & log.lost],
        unlearnt_overdoses=table.rows[~used & (log.toxicity > config.threshold)],
        unused_columns=tuple(name for name in table.names if key(name) not in read),
    )


def _with_brake(state: State, overdosed: Flags) -> State:
    """Let the brake see overdoses that the model cannot learn from yet.

    A pending patient counts as not overdosed, which only lowers the evidence, so the test stays valid.
    """
    watcher = fresh_buffer(state.config)
    watch_all(watcher, overdosed)
    if not braked(rule_of(watcher)):
        return state
    buffer = state._buffer.copy()
    rule_of(buffer).brake_evidence = rule_of(watcher).brake_evidence
    return state_of(state.config, buffer)
