"""Reading a record, a log to audit, and the table of new patients."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...arrays import Flags, Floats, Ints
from ...errors import TableError, shown
from ...kernels.ledger import UNNAMED
from ...kernels.rule import PRINTING_ERROR
from ...models.calibrated.model import Scale
from ...policy.config import Config, context_columns
from ...policy.inputs import (
    OR_RENAME,
    POLICY,
    Rows,
    Tabular,
    opened,
    parse_rows,
    readings_in,
    sources_in,
    takes_words,
)
from ...settings.covariates import Numeric
from ...settings.encoding import Encoding
from ...tables.cells import as_number, distinct, key
from ...tables.dates import date_readings, holds_dates
from ...tables.reading import as_table, refuse_summaries
from ...tables.table import Table
from .ids import PatientIds, patients_in, refuse_copies, refuse_unnamed, repeated, unexpected_return
from .order import ROWS, dosing_order, first_fall, is_a_trials, order_columns

# The columns that a `Trial` writes, and those that `recommend --out` adds to them.
TRIAL_COLUMNS = ("sequence", "dose", "efficacy", "toxicity", "source", "lost", "reported")
ADVICE_COLUMNS = (
    *("recommended_dose", "overdose_risk", "expected_toxicity", "upper_toxicity", "next_level", "next_level_risk"),
    *("new_or_returning", "last_dose", "last_toxicity"),
    *("recommendation_reason", "recommendation_explanation", "recommendation_warnings", "checksum"),
)
_RECOMMENDED = ("recommended_dose", "recommended dose", "recommended-dose", "recommendeddose")
_OURS = frozenset({*TRIAL_COLUMNS, *ADVICE_COLUMNS, *_RECOMMENDED})
_TOO_HIGH = (
    "a dose must be from 0 to the maximum, {:g}; check its unit. If it was really given, enter it as the maximum, "
    "which overstates its toxicity, or raise the design's doses, which lets the policy give as much"
)
NOT_LOST, IS_LOST = ("no", "n", "false", "0"), ("yes", "y", "true", "1", "x", "lost")


class Log(NamedTuple):
    """Doses and what came of them. A toxicity that is not known is NaN; a zero dose needs none, so its blank is 0.

    `side` is -1 or 1 where the reading is known only to be below or above its `toxicity`. `source` indexes `SOURCES`.
    `decided` is the policy's dose, or NaN if someone else chose.
    """

    dose: Floats
    decided: Floats
    toxicity: Floats
    side: Ints
    source: Ints
    lost: Flags

    @property
    def own(self) -> Flags:
        return _is_own(self.dose, self.decided)


def _is_own(dose: Floats, decided: Floats) -> Flags:
    """As `step.is_own`, for many."""
    return np.asarray((dose <= decided * (1 + PRINTING_ERROR)) & ((dose > 0) | (decided == 0)))


class Record(NamedTuple):
    """A record in dosing order. The `table` keeps its owner's row numbers.

    `contexts` are not yet rescaled. `reported` ranks the outcomes by their arrival, and is NaN where that is not known.
    `patients` numbers each row's patient among the `ids`, which came from `id_column`.
    """

    table: Table
    log: Log
    efficacy: Floats
    reported: Floats
    dates: Floats
    contexts: Floats
    encoding: Encoding
    patients: Ints
    ids: PatientIds
    id_column: str | None
    unused_columns: list[str]

    @property
    def next_sequence(self) -> int:
        """The sequence number of the next patient."""
        numbered = "sequence" in order_columns(self.table, None)
        highest = np.nanmax(np.append(self.table.readings("sequence")[0], 0)) if numbered else 0
        return max(int(highest), len(self.table)) + 1


def table_of(given: object, name: str) -> Table:
    table = as_table(given)
    if table is None:
        raise TableError(f"{name} must be a file, a data frame or a dict of columns, not {shown(given)}")
    if table is not given:  # a file was checked as it was read
        refuse_summaries(table)
    return table


def returning_column(table: Table, config: Config | None) -> str | None:
    """The column of patients who may return: the design's, or the one that a `Trial` wrote before `sequence`."""
    if config is not None and config.patient is not None:
        return config.patient or None
    first, *others = table.names
    return first if others[:1] == ["sequence"] and is_a_trials(table) and not_used([first], config) else None


def id_column(table: Table, config: Config | None) -> str | None:
    """The column that says who each row is about. If the design says nothing, it is `id`."""
    guessed = (config is None or config.patient is None) and "id" in table and not_used(["id"], config)
    return returning_column(table, config) or (table.names[[*map(key, table)].index("id")] if guessed else None)


def not_used(names: Iterable[str], config: Config | None, *others: str | None) -> list[str]:
    """The names that are none of the design's columns, nor ours, nor among the `others`."""
    used = {*map(key, filter(None, (*others, *(() if config is None else context_columns(config)))))}
    return [name for name in names if key(name) not in used and key(name).removeprefix("supplied_") not in _OURS]


def who_is_who(origin: str, unused: str) -> TableError:
    """The refusal of a column that may hold ids, under a design that does not say whether patients return."""
    return TableError(
        f"{origin} has columns that the design does not use ({unused}), and one may say who is who. If patients "
        'return, put patient = "<the column of ids>" in the design; if nobody does, put patient = false '
        "(in Python, Config(patient=False))"
    )


def read_record(record: Tabular, config: Config) -> Record:
    """A record from a file or a table, checked and put in dosing order."""
    table = table_of(opened(record, config, ("dose", "toxicity")), "the record")
    log = read_log(table, config, config.threshold, config.baseline, takes_words=takes_words(config))
    if (high := log.dose > config.doses.maximum).any():
        table.refuse("dose", high, _TOO_HIGH.format(config.doses.maximum))
    efficacy = reported = np.full(len(table), np.nan)
    if "reported" in table and table.holds_numbers("reported"):
        reported = table.numbers("reported", may_be_blank=True)
    # `Calibrated` sees to this itself. A trial's own record holds the amounts that it was told.
    told = is_a_trials(table) and not np.isnan(reported[(log.dose > 0) & ~np.isnan(log.toxicity)]).any()
    if config.guarantee.margin is not None and not told:
        remedy = "but this model needs a measured amount; record that, or use Calibrated(scale=Scale.YES_NO)"
        refuse_flags(table, "toxicity", log, config.threshold, remedy)
    if config.guarantee.needs_efficacy or "efficacy" in table:
        efficacy = _zero_if_undosed(table.numbers("efficacy", may_be_blank=True), log.dose)
    complete = ~np.isnan(log.toxicity) & ~(np.isnan(efficacy) & config.guarantee.needs_efficacy)
    if (found := log.lost & complete & (log.dose > 0)).any():
        table.refuse("lost", found, "the row has its outcome; clear the mark")

    encoding, ids, name = record_encoding(config, table), PatientIds(), id_column(table, config)
    contexts, patients = encoding.raw_table(table), _numbered(table, name, config, ids, log.source != POLICY)
    unused = not_used(table.names, config, name, *encoding.names, *order_columns(table, config.order))
    if "sequence" in table and not table.holds_numbers("sequence") and not table.is_blank("sequence"):
        unused.append("sequence")
    if config.patient is None or config.order is None:
        _refuse_guessing(table, config, [n for n in unused if not table.is_blank(n)], patients)
    if key(config.order) != ROWS:
        refuse_copies(table, patients)
    order, dates = dosing_order(table, config, patients)
    rows = order if (np.diff(order) < 0).any() else slice(None)
    return Record(
        table=table.take(rows),
        log=Log._make(column[rows] for column in log),
        efficacy=efficacy[rows],
        reported=reported[rows],
        dates=dates[rows],
        contexts=contexts[rows],
        encoding=encoding,
        patients=patients[rows],
        ids=ids,
        id_column=name,
        unused_columns=[name for name in unused if name not in table.hidden_names],
    )


def _refuse_guessing(table: Table, config: Config, unused: list[str], patients: Ints) -> None:
    """Any column that we do not use may hold the ids or the order. Its heading cannot tell us, so the design must."""

    def named(names: list[str]) -> str:
        return ", ".join("a hidden one" if name in table.hidden_names else shown(name) for name in names[:10])

    if unused and config.patient is None and not returning_column(table, config):
        raise who_is_who(table.origin, named(unused))
    if config.order is not None:
        return
    columns = order_columns(table, None)
    rivals = unused if not columns and repeated(patients).any() else [n for n in unused if holds_dates(table, n)]
    if rivals := [name for name in rivals if not _is_followed(table, name, config)]:
        example = next((name for name in rivals if name not in table.hidden_names), "<that column>")
        rest = f'"{columns[0]}" if that gives it' if columns else f'"{ROWS}" if the rows are already in dosing order'
        raise TableError(
            f"{table.origin} has columns that the design does not use ({named(rivals)}), and one may give the dosing "
            f'order. Name it in the design, as in order = "{example}", or put order = {rest}'
        )


def _is_followed(table: Table, name: str, config: Config) -> bool:
    """Whether a `Trial` has already numbered the rows in the order of these dates."""
    if not is_a_trials(table):
        return False
    try:
        readings = date_readings(table, name, config.day_first)
    except TableError:
        return False
    rows = np.argsort(table.numbers("sequence", may_be_blank=True))
    return any(not len(first_fall(dates, rows)) for dates in readings)


def _numbered(table: Table, name: str | None, config: Config, ids: PatientIds, outside: Flags) -> Ints:
    """Each row's number among the `ids`, which its patient joins."""
    if name is None:
        return np.full(len(table), UNNAMED)
    patients = patients_in(table, name)
    if config.patient:
        refuse_unnamed(table, name, patients, outside)
    elif (twice := repeated(patients.index)).any() and not returning_column(table, config):
        table.refuse(name, patients.index == patients.index[twice.argmax()], unexpected_return(name))
    return ids.add_column(table, name, patients)


def record_encoding(config: Config, table: Table | None, width: int = 0) -> Encoding:
    """A design that names no covariates has them in its record as x0, x1 and so on: `dim` or `width` of them."""
    kit = config._kit
    if kit.reads_names:
        return kit.encoding
    if table is not None and len(table) and "x0" not in table:
        parse_rows(config, table)  # refuses it
    if table is not None:
        width = next(j for j in itertools.count() if f"x{j}" not in table)
    numbered = (Numeric(f"x{j}") for j in range(config.model.dim or width))
    return Encoding([*numbered, *(column for column, _ in kit.encoding.columns)])


def read_patients(patients: Tabular, config: Config, record: Record) -> tuple[Rows, Ints]:
    """The new patients, without any that a workbook hides, and each one's number among the record's ids."""
    given, known = opened(patients, config), len(record.ids)
    if as_table(given) is None:
        if config.patient and np.size(given):  # type: ignore[arg-type]
            raise TableError(
                f"the design has returning patients, so pass the new ones as a table with {shown(config.patient)}"
            )
        rows = parse_rows(config, given)
        return rows, np.full(len(rows.contexts), UNNAMED)
    table, returning = table_of(given, "the new patients").visible(), returning_column(record.table, config)
    name = returning if returning and returning in table else id_column(table, config)
    if name is not None and (twice := repeated(patients_in(table, name).index)).any():
        table.refuse(name, twice, "the patient is listed twice; ask for one dose at a time")
    numbers = _numbered(table, name, config, record.ids, np.zeros(len(table), bool))
    if name is not None and not returning and (back := (numbers >= 0) & (numbers < known)).any():
        table.refuse(name, back, f"counting the record, {unexpected_return(name)}")
    named = config._kit.reads_names
    return parse_rows(config, table) if named else Rows(record_encoding(config, table).table(table), table), numbers


def read_log(
    table: Table,
    config: Config | None,
    threshold: float,
    baseline: float | str | None,
    *,
    takes_words: bool,
    columns: tuple[str, str] = ("dose", "toxicity"),
) -> Log:
    """The doses and toxicities, under the names in `columns`."""

    def snapped(doses: Floats) -> Floats:
        return doses if config is None else config.doses.snapped(doses)

    _refuse_events(table, [] if config is None else context_columns(config))
    if ((dose := snapped(table.numbers(columns[0]))) < 0).any():
        table.refuse(columns[0], dose < 0, "a dose cannot be negative; correct it")
    readings, side = readings_in(table, columns[1], takes_words=takes_words)
    if (codes := _missing_codes(readings, config, threshold, baselines_in(table, baseline), baseline is None)).any():
        unreported = np.isnan(table.numbers("reported", may_be_blank=True)) if is_a_trials(table) else True
        if (codes & unreported).any():  # a trial has already judged what it was told
            remedy = "this looks like a code for a missing reading; leave it blank or, if it is real, state a baseline"
            table.refuse(columns[1], codes & unreported, remedy)

    source = sources_in(table) if "source" in table else np.full(len(table), POLICY)
    decided = np.where(source == POLICY, dose, np.nan)
    for name in filter(table.__contains__, _RECOMMENDED):  # as in `Trial.report`, a higher dose is an override
        stated = snapped(recommended_in(table, name))
        decided = np.where(np.isnan(stated) | ((source != POLICY) & _is_own(dose, stated)), decided, stated)
    return Log(dose, decided, _zero_if_undosed(readings, dose), side, source, lost_in(table))


def baselines_in(table: Table, baseline: float | str | None) -> Floats:
    """Each row's reading with no drug."""
    return table.numbers(baseline) if isinstance(baseline, str) else np.full(len(table), baseline or 0.0)


def _missing_codes(readings: Floats, config: Config | None, threshold: float, baselines: Floats, bare: bool) -> Flags:
    """Noise can take a reading a little below zero, but not far. If it is `bare` of a baseline, hardly to -1 or -9."""
    whole, depth = readings == np.rint(readings), (baselines - readings) / np.abs(threshold - baselines).clip(1e-100)
    if config is None:
        codes = (depth > 5) | whole if bare else depth > 1
    elif config.guarantee.margin is not None or getattr(config.model, "scale", None) is Scale.LINEAR:
        codes = (depth > 5) & whole
    else:
        codes = (depth > 1) | (whole & bare & (getattr(config.model, "detection_limit", None) is None))
    return np.asarray(codes & (readings < 0))


def lost_in(table: Table) -> Flags:
    if "lost" not in table:
        return np.zeros(len(table), bool)
    return table.categories("lost", NOT_LOST + IS_LOST, blank=0, remedy=OR_RENAME) >= len(NOT_LOST)


def recommended_in(table: Table, name: str) -> Floats:
    """The doses that `--out` wrote. A remark in place of one is no reason to refuse a record."""
    try:
        return table.numbers(name, may_be_blank=True)
    except TableError:
        cells, index = distinct(table.column(name))
        return np.array([*map(as_number, cells)])[index]


def _zero_if_undosed(outcomes: Floats, dose: Floats) -> Floats:
    return np.where(np.isnan(outcomes) & (dose == 0), 0.0, outcomes)


def refuse_flags(table: Table, name: str, log: Log, threshold: float, remedy: str) -> None:
    """Refuse toxicities that are 0 and 1, as for no and yes. A few amounts may all be 1 by chance."""
    known = (log.dose > 0) & ~np.isnan(log.toxicity)
    values = log.toxicity[known]
    are_flags = known.any() and not log.side.any() and np.isin(values, (0, 1)).all()
    if are_flags and (np.ptp(values) or (threshold >= 1 and values.sum() > 5)):
        table.refuse(name, known, f"every toxicity is 0 or 1, as for no and yes, {remedy}")


def _refuse_events(table: Table, covariates: list[str]) -> None:
    """A pharmacometric data set has a row for each dose and for each sample, which would count as so many patients."""
    for name in sorted({"evid", "mdv", "amt"} - set(map(key, covariates)), key=("evid", "mdv", "amt").index):
        if name in table and ("time" in table or name == "evid") and table.holds_numbers(name):
            marks = np.nan_to_num(table.numbers(name, may_be_blank=True)) != 0
            if marks.any() and not marks.all():
                raise TableError(
                    f"{table.origin} lists dosing and sampling events (column {shown(name.upper())}), but one row for "
                    "each dose is needed; give each dose one row, with its one toxicity, such as its peak or trough"
                )
