"""Doses for new patients, from the table of patients so far. The table is the only record."""

import collections
from collections.abc import Iterator

import attrs
import numpy as np

from ..arrays import Flags, Floats, Ints
from ..errors import ContextError, shown
from ..kernels.entries import EntryPoints
from ..kernels.guards import braked
from ..kernels.ledger import LOST, PENDING, REPORTED, UNNAMED
from ..kernels.rule import rule_of
from ..policy import (
    Config,
    Decisions,
    Rows,
    State,
    Tabular,
    baselines_of,
    fresh_buffer,
    is_yes_or_no,
    settled,
    why_braked,
)
from ..settings.checks import Normals, one_of
from ..settings.covariates import Categorical, width
from ..tables import listed
from .buffers import LedgerBuffers
from .record.order import moved_by, successive
from .record.read import Log, Record, read_patients, read_record

# What looks like a slip is warned of, not refused: the record or the new patients, which rows, what to check, and why.
type _Slip = tuple[Rows, Ints, str, str]

_FEWEST_ROWS, _MOST_SAMPLED = 3, 20_000
# In robust standard deviations. A long record has honest extremes of its own, so it is allowed more.
_NEW_REACH, _RECORD_REACH = 4.0, 8.0
# A far reading is this many robust standard deviations out on a log scale, and this many times the usual one.
_READING_REACH, _LEAST_FACTOR = 6.0, 8.0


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
    return advice_for(one_of(config, "config", Config), record, patients, seed, compiled=True)


def advice_for(config: Config, record: Tabular, patients: Tabular, seed: int, *, compiled: bool) -> Recommendation:
    """`recommend`, whose kernels run as Python unless they are `compiled`."""
    ledger = LedgerBuffers(config, fresh_buffer(config), keeps=True)
    ledger.kernels = ledger.kernels if compiled else EntryPoints(ledger.kernels.kernel_type, compiled=False)
    so_far, normals = read_record(record, config), Normals(seed)
    seen = ledger.play_back(config, so_far)
    state = settled(config, ledger.buffer.copy())
    new, who = read_patients(patients, config, so_far)
    sides = np.sign(baselines_of(config, new.contexts) - config.threshold)
    if rule_of(ledger.buffer).direction == 0.0 and sides.min(initial=0) < 0 < sides.max(initial=0):
        raise ContextError(
            "the new patients' baselines lie on both sides of the threshold, and the record does not yet show which "
            "side is harmful; leave out those who are already past it"
        )
    draws = np.array([normals.at(len(so_far.table) + n) if config.model.is_random else np.nan for n in range(len(who))])
    decisions, forecasts = ledger.advise(config, new, who, draws, np.zeros(0))
    higher = np.where(forecasts[:, 1, :1] > 0, forecasts[:, 1], np.nan)

    entries, numbers, log = ledger.entries, so_far.table.rows, so_far.log
    held = (entries["stage"] == REPORTED) & (np.arange(len(entries)) >= ledger.clock.head)
    unlearnt = numbers[(held | (entries["stage"] != REPORTED)) & (entries["overdosed"] != 0)]
    zeros = numbers[(log.dose > 0) & (log.toxicity == 0) & (log.side == 0) & (not is_yes_or_no(config))]
    last = _last_rows(so_far, (log.dose > 0) | (log.toxicity != 0) | (log.side != 0))[who]
    latest, as_listed = _last_rows(so_far, np.ones(len(entries), bool))[who], np.argsort(numbers)
    moved, doubtful = (as_listed[rows] for rows in moved_by(so_far.dates[as_listed], so_far.patients[as_listed]))

    warnings, subjects = [*_warnings(ledger.buffer, seen, unlearnt, zeros)], collections.defaultdict(set)
    for rows, found, subject, words in (
        *_odd_readings(config, log, seen, entries["surprise"] != 0),
        *_odd_covariates(so_far, seen, new, latest),
        (seen, doubtful, "date", "the date moves it in the dosing order. Check the date"),
    ):
        warnings += [f"{rows.where(*found)}: {words}."] if len(found) else []
        for row in found if rows is new else np.flatnonzero(np.isin(who, so_far.patients[found]) & (who != UNNAMED)):
            subjects[row].add(subject)
    sequence = so_far.table.readings("sequence")[0] if so_far.table.holds_numbers("sequence") else ()
    return Recommendation(
        decisions=decisions,
        expected_toxicity=forecasts[:, 0, 1],
        upper_toxicity=forecasts[:, 0, 2],
        next_level=higher[:, 0],
        next_level_risk=higher[:, 3],
        returning=latest >= 0,
        last_dose=np.append(log.dose, np.nan)[last],
        last_toxicity=np.append(log.toxicity, np.nan)[last],
        last_side=np.append(log.side, 0)[last],
        warnings=(*warnings, *so_far.table.notes, *getattr(new.table, "notes", ())),
        cautions=tuple(f"check {', '.join(sorted(subjects[r]))}" if r in subjects else "" for r in range(len(who))),
        state=state,
        waiting_for=numbers[entries["stage"] == PENDING],
        held_back=numbers[held],
        lost=numbers[entries["stage"] == LOST],
        unlearnt_overdoses=unlearnt,
        zero_readings=zeros,
        surprising=numbers[entries["surprise"] != 0],
        moved=numbers[moved],
        unused_columns=tuple(so_far.unused_columns),
        next_sequence=int(np.nanmax(np.append(sequence, len(entries)))) + 1,
    )


def _last_rows(record: Record, among: Flags) -> Ints:
    """Each patient's latest row `among` these, or -1. The last entry is for the unnamed."""
    latest, rows = np.full(len(record.ids) + 1, -1), np.flatnonzero(among & (record.patients != UNNAMED))
    np.maximum.at(latest, record.patients[rows], rows)
    return latest


def _warnings(buffer: Floats, seen: Rows, unlearnt: Ints, zeros: Ints) -> Iterator[str]:
    if braked(rule := rule_of(buffer)):
        where = seen.where(rule.impossible_patient - 1) if 0 < rule.impossible_patient <= len(seen.contexts) else ""
        yield f"The brake has stopped dosing: {why_braked(buffer, where)}."
    if len(unlearnt):
        yield f"These doses do not yet allow for the overdoses in rows: {listed(unlearnt)}."
    if len(zeros):
        yield f"A toxicity of 0 is a result, so leave it blank while pending. See rows: {listed(zeros)}."


def _odd_readings(config: Config, log: Log, seen: Rows, surprised: Flags) -> Iterator[_Slip]:
    """The readings that `surprised` the model. It cannot judge its first rows, so also those far from the rest."""
    if len(rows := np.flatnonzero(surprised)):
        first = f"{log.toxicity[rows[0]]:g} at a dose of {log.dose[rows[0]]:g}" + " (and so on)" * (len(rows) > 1)
        yield seen, rows, "reading", f"{first} is wildly far from its forecast. Check the reading, the dose and the id"
    rows = np.flatnonzero((log.dose > 0) & (log.toxicity > 0) & (log.side == 0))
    if len(rows) < _FEWEST_ROWS or is_yes_or_no(config):
        return
    logs, least = np.log(log.toxicity[rows]), np.log(_LEAST_FACTOR)
    plain, for_dose = (each - np.median(each) for each in (logs, logs - np.log(log.dose[rows])))
    reach = max(_READING_REACH * 1.48 * np.median(np.abs(for_dose)), least)
    # Noise that can pass zero can also come close to it.
    low = (for_dose < -reach) & (plain < -least) & ~(log.toxicity < 0).any()
    if len(rows := rows[(low | (for_dose > reach) & (plain > least)) & ~surprised[rows]]):
        yield seen, rows, "reading", _far_from("toxicity", log.toxicity[rows[0]], np.exp(np.median(logs)))


def _odd_covariates(record: Record, seen: Rows, new: Rows, latest: Ints) -> Iterator[_Slip]:
    """Numbers far from the record's, and categories that change. `latest` is each new patient's last row, or -1."""
    earlier, later = successive(np.arange(len(record.patients)), record.patients)
    back = np.flatnonzero(latest >= 0)
    for column, at in record.encoding.columns:
        if isinstance(column, Categorical):
            known, fresh = (rows.contexts[:, at : at + width([column])] for rows in (seen, new))
            words = f"{shown(column.name)} is not what it was at this patient's last visit. Check that the id is theirs"
            yield seen, later[(known[later] != known[earlier]).any(axis=1)], "id", words
            yield new, back[(fresh[back] != known[latest[back]]).any(axis=1)], "id", words
    for numeric, at in record.encoding.numerics if len(seen.contexts) >= _FEWEST_ROWS else ():
        known, fresh = (rows.contexts[:, at] * numeric.scale + numeric.centre for rows in (seen, new))
        for rows, values, reach in ((new, fresh, _NEW_REACH), (seen, known, _RECORD_REACH)):
            if None in (numeric.low, numeric.high) and len(far := np.flatnonzero(_distances(values, known) > reach)):
                yield rows, far, numeric.name, _far_from(numeric.name, values[far[0]], np.median(known))


def _far_from(name: str, value: float, usual: float) -> str:
    return f"{shown(name)} is {value:g}, far from the record's usual {usual:.4g}. Check the value and its unit"


def _distances(values: Floats, known: Floats) -> Floats:
    """From the median, for the values outside all but the rarest known. Within them, 0."""
    sample = known[:: max(1, len(known) // _MOST_SAMPLED)]
    if np.isin(sample, (0, 1)).all():
        return np.where(np.isin(values, (0, 1)), 0.0, np.inf)
    low, middle, high = np.quantile(sample, [0.005, 0.5, 0.995])
    deviations = np.abs(sample - middle)
    # A few alike patients do not show how much patients differ, so it is at least a tenth of the usual value.
    spread = max(1.48 * np.median(deviations), 0.1 * abs(middle)) or deviations.mean()
    return np.where((values < low) | (values > high), np.abs(values - middle) / spread, 0.0)
