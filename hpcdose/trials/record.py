"""A trial's record, with one row for each dose given, and the table of new patients."""

import re
from typing import NamedTuple

import attrs
import numpy as np

from ..arrays import Flags, Floats
from ..errors import TableError, shown
from ..kernels.rule import PRINTING_ERROR
from ..policy.config import Config, context_columns
from ..policy.inputs import Contexts, Tabular, opened
from ..tables.cells import NO, YES, as_number, distinct, is_number, key
from ..tables.layout import refuse_summaries
from ..tables.table import Table, as_table
from .identity import (
    Patients,
    checked_order,
    order_columns,
    patients_in,
    refuse_lookalikes,
    refuse_unnamed,
    repeated,
    telling_ids,
    unexpected_return,
)
from .roster import Roster

_BELOW_LIMIT = re.compile(r"(?:<=?|≤) ?(?P<limit>.+)|blq|bql|bloq|blod|bdl|below (?:the )?(?:l?loq|lod|limit)")
_LIMIT_NAMES = ("loq", "lloq", "lod", "llod", "dl")
_RECOMMENDED = ("recommended_dose", "recommended dose", "recommended-dose", "recommendeddose")
_ALWAYS_READ = ("dose", "efficacy", "toxicity", "source", "lost", "reported", *_RECOMMENDED)


class TrialLog(NamedTuple):
    """What an audit reads. A toxicity that is not known is NaN; a zero dose needs none, so its blank is 0."""

    dose: Floats
    toxicity: Floats
    own: Flags
    lost: Flags
    below_limit: Flags


class Record(NamedTuple):
    """A record in dosing order. The `table` keeps its owner's row numbers.

    An unknown outcome is NaN, but 0 at a zero dose. `reported` ranks the outcomes by their arrival, and is NaN where
    that is not known. `patients` is None unless the config names their column.
    """

    table: Table
    dose: Floats
    toxicity: Floats
    efficacy: Floats
    own: Flags
    lost: Flags
    patients: Patients | None
    reported: Floats
    below_limit: Flags

    @property
    def next_sequence(self) -> int:
        """The sequence number of the next patient."""
        numbered = "sequence" in order_columns(self.table)
        highest = np.nanmax(self.table.numbers("sequence", may_be_blank=True)) if numbered else 0
        return max(int(highest), len(self.table)) + 1

    def unused_columns(self, config: Config) -> tuple[str, ...]:
        """The columns that have no bearing on the doses, apart from any that a workbook hides."""
        read = [*context_columns(config), *order_columns(self.table), patient_column(self.table, config)]
        keys = {*map(key, filter(None, read)), *_ALWAYS_READ}
        return tuple(n for n in self.table.names if key(n) not in keys and n not in self.table.hidden_names)


def patient_column(table: Table, config: Config | None) -> str | None:
    """The column that says who is who: the design's, or else the one in a `Trial`'s own record."""
    stated = None if config is None else config.patient or None
    return stated or (next(iter(unexplained_ids(table, config)), None) if _is_a_trials(table) else None)


def _is_a_trials(table: Table) -> bool:
    """A `Trial` ranks the outcomes under `reported`. A user's own column of that name holds flags or dates."""
    if "sequence" not in table or "reported" not in table:
        return False
    try:
        ranks = table.numbers("reported", may_be_blank=True)
    except TableError:
        return False
    ranks = np.sort(ranks[~np.isnan(ranks)])
    return bool((ranks >= 1).all() and (np.diff(ranks) >= 1).all())


def table_of(given: object, name: str) -> Table:
    table = as_table(given)
    if table is None:
        raise TableError(f"{name} must be a file, a data frame or a dict of columns, not {shown(given)}")
    if table is not given:  # a file was checked as it was read
        refuse_summaries(table)
    return table


def read_record(record: Tabular, config: Config) -> Record:
    """A record from a file or a table, checked and put in dosing order."""
    table = table_of(opened(record, config, ("dose", "toxicity")), "the record")
    log = read_log(table, config, config.threshold)
    efficacy = reported = np.full(len(table), np.nan)
    if "reported" in table and table.holds_numbers("reported"):
        reported = table.numbers("reported", may_be_blank=True)
    # A trial's own record holds the amounts that it was told.
    if np.isnan(reported[(log.dose > 0) & ~np.isnan(log.toxicity)]).any() or not _is_a_trials(table):
        refuse_yes_or_no(table, "toxicity", log, config.threshold)
    if config.guarantee.needs_efficacy or "efficacy" in table:
        efficacy = _zero_if_undosed(table.numbers("efficacy", may_be_blank=True), log.dose)
    complete = ~np.isnan(log.toxicity) & ~(np.isnan(efficacy) & config.guarantee.needs_efficacy)
    if (found := log.lost & complete & (log.dose > 0)).any():
        table.refuse("lost", found, "the row has its outcome; clear the mark")

    patients = _patients(table, config, patient_column(table, config))
    order = checked_order(table, log.own, None if patients is None else patients.index)
    return Record(
        table.take(order) if (np.diff(order) < 0).any() else table,
        log.dose[order],
        log.toxicity[order],
        efficacy[order],
        log.own[order],
        log.lost[order],
        None if patients is None else Patients(patients.index[order], patients.ids),
        reported[order],
        log.below_limit[order],
    )


def read_patients(
    patients: Tabular, config: Config, record: Record, roster: Roster
) -> tuple[Contexts, Patients | None]:
    """The new patients, without any that a workbook hides, and who they are if the config names their column.

    They join the `roster` of the record's patients.
    """
    given = opened(patients, config)
    table, name = as_table(given), config.patient or None
    if table is None:
        if name is not None and np.size(given):  # type: ignore[arg-type]
            raise TableError(f"the design has returning patients, so pass the new ones as a table with {shown(name)}")
        return given, None
    if table is not given:
        refuse_summaries(table)
    table = table.visible()
    if name is None and (known := patient_column(record.table, config)) is not None and known in table:
        name = known
    who = _patients(table, config, name)
    if name is not None and who is not None:
        if (twice := repeated(who.index)).any():
            table.refuse(name, twice, "the patient is listed twice; ask for one dose at a time")
        refuse_lookalikes(table, name, who, roster)
        return table, who
    for column in unexplained_ids(table, config):
        if column in record.table:
            roster = Roster()
            seen = set(refuse_lookalikes(record.table, column, patients_in(record.table, column), roster))
            ids = refuse_lookalikes(table, column, who := patients_in(table, column), roster)
            if (back := np.array([*(id_ in seen for id_ in ids), False])[who.index]).any():
                table.refuse(column, back, f"counting the record, {unexpected_return(column)}")
    return table, None


def unexplained_ids(table: Table, config: Config | None) -> list[str]:
    """The columns of ids that are no covariates."""
    explained = set() if config is None else set(map(key, context_columns(config)))
    return [name for name in telling_ids(table) if key(name) not in explained]


def _patients(table: Table, config: Config, stated: str | None) -> Patients | None:
    if stated is not None:
        patients = patients_in(table, stated)
        if config.patient:
            refuse_unnamed(table, stated, patients)
        return patients
    for name in unexplained_ids(table, config):
        index = patients_in(table, name).index
        if (twice := repeated(index)).any():
            table.refuse(name, index == index[twice.argmax()], unexpected_return(name))
    return None


def read_log(
    table: Table,
    config: Config | None,
    threshold: float,
    *,
    counting: bool = False,
    columns: tuple[str, str] = ("dose", "toxicity"),
) -> TrialLog:
    """The doses and toxicities, under the names in `columns`. `counting` says that only overdoses will be counted."""
    _refuse_events(table, [] if config is None else context_columns(config))
    dose = table.numbers(columns[0])
    dose = dose if config is None else config.doses.snapped(dose)
    maximum = np.inf if counting or config is None else config.doses.maximum
    if (outside := (dose < 0) | (dose > maximum)).any():
        remedy = f"a dose must be from 0 to the maximum, {maximum:g}; check its unit"
        if (dose > maximum).any():
            remedy += (
                ". If it was really given, enter it as the maximum, which overstates its toxicity, or raise the "
                "design's doses, which lets the policy give as much"
            )
        table.refuse(columns[0], outside, remedy)
    readings, below_limit = _readings(table, columns[1], config, threshold, counting)
    toxicity = _zero_if_undosed(readings, dose)
    noisy = config is not None and config.guarantee.assay_noise > 0
    if not noisy and (baseline := (dose == 0) & (toxicity != 0)).any():
        table.refuse(columns[1], baseline, "a zero dose came with a non-zero outcome; subtract the baseline")
    own, lost = table.own_doses() if "source" in table else np.ones(len(table), bool), np.zeros(len(table), bool)
    for name in filter(table.__contains__, _RECOMMENDED):  # as in `Trial.report`, a higher dose is an override
        decided = _recommended(table, name) if config is None else config.doses.snapped(_recommended(table, name))
        own &= ~(dose > decided * (1 + PRINTING_ERROR))
    if "lost" in table:
        lost = table.categories("lost", NO + YES, blank=0) >= len(NO)
    return TrialLog(dose, toxicity, own, lost, below_limit)


def _recommended(table: Table, name: str) -> Floats:
    """The doses that `--out` wrote. A remark in place of one is no reason to refuse a record."""
    try:
        return table.numbers(name, may_be_blank=True)
    except TableError:
        cells, index = distinct(table.column(name))
        return np.array([*map(as_number, cells)])[index]


def _zero_if_undosed(outcomes: Floats, dose: Floats) -> Floats:
    return np.where(np.isnan(outcomes) & (dose == 0), 0.0, outcomes)


def _readings(table: Table, name: str, config: Config | None, threshold: float, counting: bool) -> tuple[Floats, Flags]:
    """Toxicities, and which are below a limit. `<0.05` is its limit; `BLQ`, or a limit that the model knows, is 0."""
    try:
        return table.numbers(name, may_be_blank=True), np.zeros(len(table), bool)
    except TableError:
        cells, index = distinct(table.column(name))
        limits = [*map(_limit, cells)]
        low = np.array([limit is not None for limit in limits], dtype=bool)[index]
        if not low.any():
            raise
    if not counting and config is not None and config.guarantee.margin is not None:
        table.refuse(
            name,
            low,
            "this model needs the reading itself; enter the laboratory's raw value, or else the limit with an "
            "assay_noise as large, or use Calibrated, which reads such cells",
        )
    column = np.where(low, np.array(limits, dtype=object)[index], table.column(name))
    cleared = tuple(column if cells is table.column(name) else cells for cells in table.cells)
    values = attrs.evolve(table, cells=cleared).numbers(name, may_be_blank=True)
    if (open_ended := low & (values > threshold)).any():
        table.refuse(name, open_ended, "the limit is above the threshold, so this may be an overdose; give the reading")
    known_limit = None if config is None else getattr(config.model, "detection_limit", None)
    return np.where(low & (values <= (known_limit or 0)), 0.0, values), low


def _limit(cell: str) -> str | None:
    """The limit that a reading is said to be below: "0" if it is not given, and None for any other cell."""
    found = _BELOW_LIMIT.fullmatch(key(cell))
    if found is None:
        return None
    limit = found["limit"]
    return "0" if limit is None or limit in _LIMIT_NAMES else limit if is_number(limit) else None


def refuse_yes_or_no(table: Table, name: str, log: TrialLog, threshold: float, *, counting: bool = False) -> None:
    """Refuse toxicities that are flags. A count can use them, if the threshold makes each yes an overdose."""
    known = (log.dose > 0) & ~np.isnan(log.toxicity)
    values = log.toxicity[known]
    if not known.any() or log.below_limit.any() or not np.isin(values, (0, 1)).all():
        return
    if counting and (threshold < 1 or not values.any()):
        return
    truths = key(table.column(name)[known.argmax()]) in ("true", "false")
    if truths or np.ptp(values) or (threshold >= 1 and values.sum() > 5):  # a few readings may all be 1 by chance
        remedy = (
            f"so none can pass the threshold of {threshold:g}; record a measured amount or, to count each 1 as an "
            "overdose, audit with a threshold of 0.5"
            if counting
            else "but these models need a measured amount; record the measurement (for yes-or-no outcomes, use a "
            "design such as BOIN or CRM)"
        )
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
