"""Doses for new patients, from the table of patients so far. The table is the only record."""

from collections.abc import Iterator

import attrs
import numpy as np

from ..arrays import Flags, Floats, Ints
from ..kernels.guards import braked
from ..kernels.ledger import LOST, PENDING, REPORTED, UNNAMED
from ..kernels.rule import rule_of
from ..policy.causes import why_braked
from ..policy.config import Config, fresh_buffer
from ..policy.decision import Decisions
from ..policy.inputs import Rows, Tabular, is_yes_or_no
from ..policy.state import State, settled
from ..settings.checks import Normals, one_of
from ..tables.table import listed
from .buffers import LedgerBuffers
from .record.read import Record, read_patients, read_record
from .slips import Slip, changed_categories, far_values, misplaced_dates, odd_readings


@attrs.frozen(kw_only=True, eq=False)
class Recommendation:
    """Doses for new patients, and what bears on them. Rows are numbered as the record's owner would number them.

    Attributes:
        decisions: One for each new patient, with the `risk` of an overdose at their dose.
        expected_toxicity: Each one's expected reading at that dose. It is NaN where the model cannot yet say.
        upper_toxicity: The bound on that reading. Where low readings are bad, it is the lower number.
        next_level: The dose level above each one's dose, or NaN if there is none.
        next_level_risk: The risk of an overdose at that level.
        returning: Whether each one is in the record.
        last_dose: Each one's latest dose in the record, or NaN. A zero dose counts if it has a reading.
        last_toxicity: Its reading, or NaN.
        last_side: -1 or 1 if that reading was only known to be below or above this, and else 0.
        warnings: Whatever the person who gives these doses should know.
        cautions: For each one, a few words on the warnings about their own rows, or nothing.
        state: The state that gave them.
        waiting_for: The rows that have no outcome yet.
        held_back: The complete rows after the first of those. Learning from them first could bias the bounds.
        lost: The rows that are marked as never to be completed.
        unlearnt_overdoses: Those of all three that are known to be overdoses.
        zero_readings: The dosed rows with a toxicity of exactly 0, which people also type for "not back yet".
        surprising: The rows whose reading was wildly far from its forecast.
        moved: The rows whose dates put them elsewhere in the dosing order than they stand.
        unused_columns: The record's columns that have no bearing on the doses.
        next_sequence: The first new patient's place in the dosing order.
    """

    decisions: Decisions
    expected_toxicity: Floats
    upper_toxicity: Floats
    next_level: Floats
    next_level_risk: Floats
    returning: Flags
    last_dose: Floats
    last_toxicity: Floats
    last_side: Ints
    warnings: tuple[str, ...]
    cautions: tuple[str, ...]
    state: State
    waiting_for: Ints
    held_back: Ints
    lost: Ints
    unlearnt_overdoses: Ints
    zero_readings: Ints
    surprising: Ints
    moved: Ints
    unused_columns: tuple[str, ...]
    next_sequence: int


def recommend(config: Config, record: Tabular, patients: Tabular, *, seed: int = 0) -> Recommendation:
    """What `Trial(config, record)` would give each new patient next. The same inputs always give the same answer.

    Args:
        config: The design.
        record: The patients so far, in a file or a table: their covariates, `dose`, `toxicity` and (but for
            `Calibrated`) `efficacy`. A dosed row without its outcome is pending. The design's `patient` and `order`
            name the columns of ids and dates. `source` may mark history and overrides, and `lost` what will never come.
        patients: The new patients' covariates. They are dosed as one cohort.
        seed: Settles the draws of Thompson sampling.

    Example:
        >>> config = hd.Config(model=hd.Calibrated(dim=1, start_dose=0.1), threshold=1, delta=0.05, covariates=["age"])
        >>> record = {"age": [55, 70], "dose": [0.1, 0.1], "toxicity": [0.2, None]}
        >>> advice = hd.recommend(config, record, {"age": [64]})
        >>> advice.decisions.dose, advice.waiting_for
        (array([0.1]), array([1]))
    """
    ledger = LedgerBuffers(config, fresh_buffer(one_of(config, "config", Config)), keeps=True)
    return recommend_from(ledger, config, record, patients, seed)


def recommend_from(
    ledger: LedgerBuffers, config: Config, record: Tabular, patients: Tabular, seed: int
) -> Recommendation:
    """`recommend`, in an empty ledger."""
    so_far, normals = read_record(record, config), Normals(seed)
    seen = ledger.play_back(config, so_far)
    state = settled(config, ledger.buffer.copy())
    new, who = read_patients(patients, config, so_far)
    places = range(ledger.clock.count, ledger.clock.count + len(who))
    draws = np.array([*map(normals.at, places)]) if config.model.is_random else np.full(len(who), np.nan)
    decisions, forecasts = ledger.advise(config, new, who, draws, np.zeros(0))
    higher = np.where(forecasts[:, 1, :1] > 0, forecasts[:, 1], np.nan)

    entries, numbers = ledger.entries, so_far.table.rows
    held = (entries["stage"] == REPORTED) & (np.arange(len(entries)) >= ledger.clock.head)
    unlearnt = held | (entries["stage"] != REPORTED)
    zeros = (entries["dose"] > 0) & (entries["toxicity"] == 0) & (entries["side"] == 0)
    last = _last_rows(so_far, (so_far.log.dose > 0) | (so_far.log.toxicity != 0) | (so_far.log.side != 0))[who]
    latest = _last_rows(so_far, np.ones(len(entries), bool))[who]
    moved, misplaced = misplaced_dates(so_far)
    slips = [
        *odd_readings(config, so_far, entries["surprise"]),
        *far_values(config, seen, new),
        *misplaced,
        *changed_categories(so_far, new, latest),
    ]
    advice = Recommendation(
        decisions=decisions,
        expected_toxicity=forecasts[:, 0, 1],
        upper_toxicity=forecasts[:, 0, 2],
        next_level=higher[:, 0],
        next_level_risk=higher[:, 3],
        returning=latest >= 0,
        last_dose=np.append(entries["dose"], np.nan)[last],
        last_toxicity=np.append(entries["toxicity"], np.nan)[last],
        last_side=np.append(so_far.log.side, 0)[last],
        warnings=(),
        cautions=_cautions(slips, so_far, who),
        state=state,
        waiting_for=numbers[entries["stage"] == PENDING],
        held_back=numbers[held],
        lost=numbers[entries["stage"] == LOST],
        unlearnt_overdoses=numbers[unlearnt & (entries["overdosed"] != 0)],
        zero_readings=numbers[zeros & (not is_yes_or_no(config))],
        surprising=numbers[entries["surprise"] != 0],
        moved=numbers[moved],
        unused_columns=tuple(so_far.unused_columns),
        next_sequence=so_far.next_sequence,
    )
    notes = *so_far.table.notes, *(() if new.table is None else new.table.notes)
    return attrs.evolve(advice, warnings=(*_warnings(advice, seen), *(slip.warning for slip in slips), *notes))


def _last_rows(record: Record, among: Flags) -> Ints:
    """Each patient's latest row `among` these, or -1. The last entry is for the unnamed."""
    latest, rows = np.full(len(record.ids) + 1, -1), np.flatnonzero(among & (record.patients != UNNAMED))
    np.maximum.at(latest, record.patients[rows], rows)
    return latest


def _cautions(slips: list[Slip], record: Record, who: Ints) -> tuple[str, ...]:
    found: dict[int, dict[str, None]] = {}
    for slip in slips:
        theirs = np.isin(who, record.patients[slip.record_rows]) & (who != UNNAMED)
        for row in np.union1d(np.flatnonzero(theirs), slip.new_rows).tolist():
            found.setdefault(row, {})[slip.subject] = None
    return tuple(f"check {', '.join(found[row])}" if row in found else "" for row in range(len(who)))


def _warnings(advice: Recommendation, seen: Rows) -> Iterator[str]:
    buffer = advice.state._buffer
    rule = rule_of(buffer)
    if braked(rule):
        where = seen.where(rule.impossible_patient - 1) if 0 < rule.impossible_patient <= len(seen.contexts) else ""
        yield f"The brake has stopped dosing: {why_braked(buffer, where)}."
    if len(advice.unlearnt_overdoses):
        yield f"These doses do not yet allow for the overdoses in rows: {listed(advice.unlearnt_overdoses)}."
    if len(advice.zero_readings):
        yield f"A toxicity of 0 is a result, so leave it blank while pending. See rows: {listed(advice.zero_readings)}."
