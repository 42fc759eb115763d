"""Reading a record, a log to audit, and the table of new patients."""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple, cast

import numpy as np

from ...arrays import Flags, Floats, Ints
from ...errors import TableError, shown
from ...kernels import step
from ...kernels.ledger import UNNAMED
from ...models.calibrated.model import Scale
from ...policy import Config, Rows, Tabular, inputs, opened, parse_rows
from ...policy.inputs import NAMELESS, OR_RENAME, POLICY, sources_in
from ...settings.covariates import Numeric
from ...settings.encoding import Encoding
from ...tables import Table, as_number, as_table, key, refuse_summaries
from .ids import NEEDS_ID, RETURNED, PatientIds, refuse_copies, repeated
from .order import ROWS, dosing_order, holds_dates, is_a_trials, is_in_order, order_columns

# The columns that a `Trial` writes, and those that `recommend --out` adds to them.
TRIAL_COLUMNS = ("sequence", "dose", "efficacy", "toxicity", "source", "lost", "reported")
ADVICE_COLUMNS = (
    *("recommended_dose", "overdose_risk", "expected_toxicity", "upper_toxicity", "next_level", "next_level_risk"),
    *("new_or_returning", "last_dose", "last_toxicity"),
    *("recommendation_reason", "recommendation_explanation", "recommendation_warnings", "checksum"),
)
_RECOMMENDED = ("recommended_dose", "recommended dose", "recommended-dose", "recommendeddose")
_OURS = frozenset({*TRIAL_COLUMNS, *ADVICE_COLUMNS, *_RECOMMENDED})
_NOT_LOST, _LOST = ("no", "n", "false", "0"), ("yes", "y", "true", "1", "x", "lost")
is_own = cast("Callable[[Floats, Floats], Flags]", step.is_own)  # its arithmetic serves arrays too
_TOO_HIGH = (
    "a dose must be from 0 to the maximum, {:g}; check its unit. If it was really given, enter it as the maximum, "
    "which overstates its toxicity, or raise the design's doses, which lets the policy give as much"
)
ONE_ROW = "but one row for each dose is needed; give each its one toxicity, such as its peak or trough"
WHO_IS_WHO = (
    "{} has columns that the design does not use ({}), and one may say who is who. If patients return, put patient = "
    '"<the column of ids>" in the design; if nobody does, put patient = false (in Python, Config(patient=False))'
)


class Log(NamedTuple):
    """Doses and what came of them."""

    dose: Floats
    decided: Floats  # the policy's dose, or NaN if someone else chose
    toxicity: Floats  # NaN if it is not known; a zero dose needs none, so its blank is 0
    side: Ints  # -1 or 1 if the reading is known only to be below or above that
    baseline: Floats
    source: Ints  # an index of `SOURCES`
    lost: Flags
    reported: Floats  # the outcome's rank by arrival, if a `Trial` took it, and so has judged it already; or NaN


class Record(NamedTuple):
    """A record in dosing order. The `table` keeps its owner's row numbers."""

    table: Table
    log: Log
    efficacy: Floats
    dates: Floats
    contexts: Floats  # not yet rescaled
    patients: Ints  # each row's number among the `ids`
    encoding: Encoding
    ids: PatientIds
    id_column: str | None
    unused_columns: list[str]


def table_of(given: Tabular, name: str, config: Config | None, *columns: str) -> Table:
    """The argument `name` as a table, whose header has the design's columns and these."""
    if (table := as_table(contents := opened(given, config, columns))) is None:
        raise TableError(f"{name} must be a file, a data frame or a dict of columns, not {shown(given)}")
    if table is not contents:  # a file was checked as it was read
        refuse_summaries(table)
    return table


def id_column(table: Table, config: Config | None) -> tuple[str | None, bool]:
    """The column of ids, and whether they may repeat. It is the design's, or a `Trial`'s own, or else `id`."""
    if config is not None and config.patient is not None:
        return config.patient or None, bool(config.patient)
    names = not_used(table, config)
    if table.names[1:2] == ("sequence",) and table.names[0] in names and is_a_trials(table):
        return table.names[0], True
    return next((name for name in names if key(name) == "id"), None), False


def not_used(names: Iterable[str], config: Config | None, *others: str | None) -> list[str]:
    """The names that are none of the design's columns, nor ours, nor among the `others`."""
    used = {*map(key, filter(None, (*others, *(() if config is None else config._setup.encoding.names))))}
    return [name for name in names if key(name) not in used and key(name).removeprefix("supplied_") not in _OURS]


def read_record(record: Tabular, config: Config) -> Record:
    """A record from a file or a table, checked and put in dosing order."""
    table, needs_efficacy = table_of(record, "the record", config, "dose", "toxicity"), config.guarantee.needs_efficacy
    log = read_log(
        table, config, config.threshold, config.baseline, "dose", "toxicity", words=inputs.takes_words(config)
    )
    if (high := log.dose > config.doses.maximum).any():
        table.refuse("dose", high, _TOO_HIGH.format(config.doses.maximum))
    if not inputs.is_yes_or_no(config) and getattr(config.model, "detection_limit", None) is None:
        remedy = "but this model needs a measured amount; record that, or use Calibrated(scale=Scale.YES_NO)"
        refuse_flags(table, "toxicity", log, config.threshold, remedy)
    efficacy = np.full(len(table), np.nan)
    if needs_efficacy or "efficacy" in table:
        efficacy = table.numbers("efficacy", may_be_blank=True)
        efficacy[np.isnan(efficacy) & (log.dose == 0)] = 0.0
    if (found := log.lost & (log.dose > 0) & ~np.isnan(log.toxicity + (efficacy if needs_efficacy else 0))).any():
        table.refuse("lost", found, "the row has its outcome; clear the mark")

    encoding, ids, (name, may_return) = record_encoding(config, table), PatientIds(), id_column(table, config)
    contexts, patients = encoding.raw_table(table), _numbered(table, name, config, ids, log.source != POLICY)
    if name and not may_return and (twice := repeated(patients)).any():
        table.refuse(name, patients == patients[twice.argmax()], RETURNED.format(name))
    unused = not_used(table, config, name, "date", *encoding.names, *order_columns(table, config.order))
    if "sequence" in table and table.sample("sequence") and not table.holds_numbers("sequence"):
        unused.append("sequence")
    _refuse_guessing(table, config, unused, may_return, bool(repeated(patients).any()))
    if key(config.order) != ROWS:
        refuse_copies(table, patients)
    order, dates = dosing_order(table, config, patients)
    rows = order if (np.diff(order) < 0).any() else slice(None)
    parts = efficacy[rows], dates[rows], contexts[rows], patients[rows]
    unused = [each for each in unused if each not in table.hidden_names]
    return Record(table.take(rows), Log._make(column[rows] for column in log), *parts, encoding, ids, name, unused)


def _refuse_guessing(table: Table, config: Config, unused: list[str], may_return: bool, has_returns: bool) -> None:
    """Any column that we do not use may hold the ids or the order. Its heading cannot tell us, so the design must."""

    def named(names: list[str]) -> str:
        return ", ".join("a hidden one" if name in table.hidden_names else shown(name) for name in names[:10])

    if config.patient is None and not may_return and (filled := [*filter(table.sample, unused)]):
        raise TableError(WHO_IS_WHO.format(table.origin, named(filled)))
    if config.order is None:
        columns = order_columns(table, None)
        rivals = [n for n in unused if (table.sample(n) if has_returns and not columns else holds_dates(table, n))]
        if rivals := [name for name in rivals if not is_in_order(table, name, config.day_first)]:
            example = next((name for name in rivals if name not in table.hidden_names), "<that column>")
            other = f'"{columns[0]}" if that gives it' if columns else f'"{ROWS}" if the rows are in dosing order'
            raise TableError(
                f"{table.origin} has columns that the design does not use ({named(rivals)}), and one may give the "
                f'dosing order. Name it in the design, as in order = "{example}", or put order = {other}'
            )


def _numbered(table: Table, name: str | None, config: Config, ids: PatientIds, outside: Flags) -> Ints:
    """Each row's number among the `ids`. Rows from `outside` the trial may go without ids, if none of them has one."""
    patients = np.full(len(table), UNNAMED) if name is None else ids.number_rows(table, name)
    if config.patient and (blank := patients == UNNAMED).any():
        blank &= table.mapped(config.patient, key) != NAMELESS
        if (blank & ~outside).any() or (blank.any() and (patients[outside] != UNNAMED).any()):
            table.refuse(config.patient, blank, NEEDS_ID)
    return patients


def record_encoding(config: Config, table: Table | None, width: int = 0) -> Encoding:
    """A design that names no covariates has them in its record as x0, x1 and so on: `dim` or `width` of them."""
    if config._setup.reads_names:
        return config._setup.encoding
    if table is not None and not (width := next(j for j in itertools.count() if f"x{j}" not in table)) and len(table):
        parse_rows(config, table)  # refuses it
    numbered = (Numeric(f"x{j}") for j in range(config.model.dim or width))
    return Encoding([*numbered, *(column for column, _ in config._setup.encoding.columns)])


def read_patients(patients: Tabular, config: Config, record: Record) -> tuple[Rows, Ints]:
    """The new patients, without any that a workbook hides, and each one's number among the record's ids."""
    given, known = opened(patients, config), len(record.ids)
    if as_table(given) is None:
        if len((rows := parse_rows(config, given)).contexts) and config.patient:
            raise TableError(f"patients may return, so pass the new ones as a table with {shown(config.patient)}")
        return rows, np.full(len(rows.contexts), UNNAMED)
    table, (name, may_return) = table_of(given, "the new patients", config).visible(), id_column(record.table, config)
    name = name if name and name in table else id_column(table, config)[0]
    numbers = _numbered(table, name, config, record.ids, np.zeros(len(table), bool))
    if name and (twice := repeated(numbers)).any():
        table.refuse(name, twice, "the patient is listed twice; ask for one dose at a time")
    if name and not may_return and (back := (numbers >= 0) & (numbers < known)).any():
        table.refuse(name, back, f"counting the record, {RETURNED.format(name)}")
    named = config._setup.reads_names
    return parse_rows(config, table) if named else Rows(record_encoding(config, table).table(table), table), numbers


def read_log(
    table: Table, config: Config | None, threshold: float, baseline: float | str | None, *names: str, words: bool
) -> Log:
    """The doses and toxicities, under those two `names`. `words` allows yes and no."""
    snapped = np.asarray if config is None else config.doses.snapped
    # A pharmacometric data set has a row for each dose and for each sample, which would count as so many patients.
    for name in (n for n in not_used(table, config) if key(n) in ("evid", *("mdv", "amt") * ("time" in table))):
        if table.holds_numbers(name) and 0 < np.sum(table.numbers(name, may_be_blank=True) > 0) < len(table):
            raise TableError(f"{table.origin} lists dosing and sampling events (column {shown(name)}), {ONE_ROW}")
    if ((dose := snapped(table.numbers(names[0]))) < 0).any():
        table.refuse(names[0], dose < 0, "a dose cannot be negative; correct it")
    readings, side = inputs.readings_in(table, names[1], takes_words=words)
    reported = table.numbers("reported", may_be_blank=True) if is_a_trials(table) else np.full(len(table), np.nan)
    baselines = table.numbers(baseline) if isinstance(baseline, str) else np.full(len(table), baseline or 0.0)
    if (codes := _missing_codes(readings, config, threshold, baselines) & np.isnan(reported)).any():
        remedy = (
            "this looks like a code for a missing reading; leave it blank or, if it is real, state the right baseline"
        )
        table.refuse(names[1], codes, remedy)

    source = sources_in(table)
    decided = np.where(source == POLICY, dose, np.nan)
    for name in filter(table.__contains__, _RECOMMENDED):  # as in `Trial.report`, a higher dose is an override
        stated = snapped(table.mapped(name, as_number).astype(float))  # a remark is no reason to refuse
        decided = np.where(np.isnan(stated) | ((source != POLICY) & is_own(dose, stated)), decided, stated)
    readings[np.isnan(readings) & (dose == 0)] = 0.0
    return Log(dose, decided, readings, side, baselines, source, lost_in(table), reported)


def _missing_codes(readings: Floats, config: Config | None, threshold: float, baselines: Floats) -> Flags:
    """Noise can take a reading a little below zero, but not far. From a baseline of 0, hardly to exactly -1 or -9."""
    whole, depth = readings == np.rint(readings), (baselines - readings) / np.abs(threshold - baselines).clip(1e-100)
    if config and (config.guarantee.margin is not None or getattr(config.model, "scale", None) is Scale.LINEAR):
        return np.asarray((readings < 0) & (depth > 5) & whole)
    is_exact = (baselines == 0) & (threshold > 0) & (getattr(config and config.model, "detection_limit", None) is None)
    return np.asarray((readings < 0) & ((depth > np.where(is_exact & (config is None), 5, 1)) | (whole & is_exact)))


def lost_in(table: Table) -> Flags:
    if "lost" not in table:
        return np.zeros(len(table), bool)
    return table.categories("lost", _NOT_LOST + _LOST, blank=0, remedy=OR_RENAME) >= len(_NOT_LOST)


def refuse_flags(table: Table, name: str, log: Log, threshold: float, remedy: str) -> None:
    """Refuse toxicities that are 0 and 1, as for no and yes. A few amounts may all be 1 by chance."""
    values = log.toxicity[known := (log.dose > 0) & ~np.isnan(log.toxicity)]
    are_flags = np.isnan(log.reported[known]).any() and not log.side.any() and np.isin(values, (0, 1)).all()
    if are_flags and (np.ptp(values) or (threshold >= 1 and values.sum() > 5)):
        table.refuse(name, known, f"every toxicity is 0 or 1, as for no and yes, {remedy}")
