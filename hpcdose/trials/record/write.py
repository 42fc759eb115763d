"""Writing a trial's record: what its ledger holds, with who each patient is, and their covariates as given."""

import collections
from typing import cast

import attrs
import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats
from ...errors import ConfigError, ContextError, TableError, shown
from ...kernels.ledger import LOST, UNNAMED
from ...policy.config import Config, context_columns
from ...policy.inputs import NAMELESS, POLICY, SOURCES, sources_in
from ...settings.doses import Doses
from ...tables.cells import TEXT, UNKNOWNS, Column, as_text, key
from ...tables.reading import as_row
from ...tables.table import Table
from .ids import NEEDS_ID, PatientId, PatientIds, id_text, unexpected_return
from .read import TRIAL_COLUMNS, Record, lost_in, not_used, recommended_in, record_encoding, who_is_who

_DECIDED = "recommended_dose"


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class TrialTable(Table):
    """A trial's record. It knows what a later version of itself may change, and so what it may be saved over."""

    _doses: Doses
    _replaced: frozenset[float]  # the doses of pending visits, for which others were given

    def _compared(self, old: Table, name: str) -> tuple[Floats, Floats]:
        both: tuple[Table, Table] = old, self
        match key(name):
            case "sequence" | "reported" if old.holds_numbers(name):  # a resumed trial numbers them afresh
                before, after = np.full(len(old), np.nan), np.zeros(len(self))
            case "source":  # the default is as good as a blank
                before, after = (np.where((codes := sources_in(t)) == POLICY, np.nan, codes) for t in both)
            case "lost":
                before, after = (np.where(lost_in(table), 1.0, np.nan) for table in both)
            case _:
                before, after = super()._compared(old, name)
        if "dose" not in old or "toxicity" not in old:
            return before, after
        dose, (toxicity, side) = old.numbers("dose", may_be_blank=True), old.readings("toxicity")
        if key(name) in ("dose", "recommended_dose"):  # a dose as printed is saved as its level
            before, after = self._doses.snapped(before), self._doses.snapped(after)
        if key(name) in ("dose", "source"):
            replaced = np.isnan(toxicity) & (side == 0) & np.isin(self._doses.snapped(dose), [*self._replaced])
            before = np.where(replaced, np.nan, before)
        elif key(name) in ("efficacy", "toxicity"):  # a zero dose's reading may come later
            before = np.where((dose == 0) & ~(np.abs(toxicity) > 0) & (side == 0), np.nan, before)
        return before, after


class Recorder:
    """What a trial keeps for its record, beside its ledger."""

    def __init__(self, config: Config) -> None:
        self._config, self.id_column = config, config.patient or "patient"
        if taken := {key(name) for name in (*context_columns(config), self.id_column)} & {*TRIAL_COLUMNS}:
            raise ConfigError(
                f"a trial's record has its own column named {shown(min(taken))}; rename yours, in the design and in "
                "your tables"
            )
        self.ids = PatientIds()
        self.contexts = bytearray()  # before rescaling
        self.row_size = 8 * (config._kit.length or 0)  # in bytes
        self.replaced_doses: set[float] = set()
        # By column and row, the cells that say more than the ledger keeps, such as "<0.05".
        self.as_written: dict[str, dict[int, str]] = collections.defaultdict(dict)
        self._labels: dict[float, str] = {}
        self._checked_names: dict[str, int] = {}
        self._carried: dict[str, Column] = {}  # the other columns of the record that it began with

    def begin_with(self, record: Record) -> None:
        table, log = record.table, record.log
        self.ids, self.id_column = record.ids, record.id_column or self.id_column
        self.contexts, self._labels = bytearray(record.contexts.tobytes()), record.encoding.label_texts(table)
        self.row_size = 8 * record.contexts.shape[1] if len(table) else self.row_size
        self.replaced_doses = set(table._replaced) if isinstance(table, TrialTable) else set()
        for row in np.flatnonzero(log.side).tolist():
            self.note_limit(row, str(table["toxicity"][row]))
        for row in np.flatnonzero(log.source > SOURCES.index("external")).tolist():
            self.as_written["source"][row] = SOURCES[log.source[row]]
        if _DECIDED in table and _DECIDED not in map(key, table.hidden_names):  # keep any remark in place of a dose
            cells, numbers = as_text(table._stored(_DECIDED)), recommended_in(table, _DECIDED)
            odd = np.flatnonzero((cells != "") & np.isnan(numbers + log.decided)).tolist()
            self.as_written[_DECIDED] = {row: str(cells[row]) for row in odd}
        ours = (*record.encoding.names, *TRIAL_COLUMNS, _DECIDED, record.id_column, *table.hidden_names)
        read = {*map(key, filter(None, ours))}
        self._carried = {n: as_text(c) for n, c in zip(table, table._columns, strict=True) if key(n) not in read}

    def identify(self, context: object, row: int | None) -> PatientId | None:
        """Who a named context is about, by the rules for a record's rows. It is to be this `row`, if any."""
        config = self._config
        places, cells = config._kit.encoding.named_cells(context)
        name = key(self.id_column) if config.patient or (self.ids and key(self.id_column) in places) else "id"
        if config.patient and places and name not in places:
            raise ContextError(f"the context has no {shown(config.patient)}; add it, or pass patient=")
        if config.patient is None and places is not self._checked_names:
            if unused := not_used(places, config, name, "date", config.order):
                raise who_is_who("the context", ", ".join(map(shown, unused[:10])))
            self._checked_names = places
        if name not in places or not (config.patient or not_used([name], config)):
            return None
        if (cell := cells[places[name]]) is None or key(cell) in UNKNOWNS:
            if config.patient:
                raise ContextError(f"the context's {shown(config.patient)} is {shown(cell)}: {NEEDS_ID}")
            return None
        patient = cast(PatientId, cell) if type(cell) in (str, int) else id_text(cell)
        if config.patient is False:  # the id says nothing about the dose, but the record keeps it
            self.as_written[name] |= {} if row is None else {row: str(patient)}
            return None
        if config.patient is None and id_text(patient) in self.ids.numbers:
            raise TableError(f"the context's {shown(name)} is {shown(cell)}: {unexpected_return(name)}")
        if config.patient is None and not self.ids and row is not None:
            self.id_column = name
        return patient

    def note_limit(self, row: int, cell: str) -> None:
        """Keep a reading such as "<0.05" as it was written, but for a decimal comma."""
        has_comma = cell.rfind(",") > cell.rfind(".")
        self.as_written["toxicity"][row] = cell.replace(".", "").replace(",", ".") if has_comma else cell

    def forget(self, row: int) -> None:
        """Drop what was noted for a row that was then refused."""
        for cells in self.as_written.values():
            cells.pop(row, None)

    def note_labels(self, raw: Floats, context: object) -> None:
        """Keep the text of a group that has not been seen before."""
        kit = self._config._kit
        if any(raw.item(kit.offset + at) not in self._labels for at in kit.encoding.labels):
            row = as_row(context)
            self._labels = ({} if row is None else kit.encoding.label_texts(row)) | self._labels

    def table(self, entries: NDArray[np.void]) -> Table:
        """The record of a ledger's `entries`."""
        count, width = len(entries), self.row_size // 8
        columns: dict[str, Column] = {}
        if self._config.patient or (entries["patient"] != UNNAMED).any():
            nobody = NAMELESS if self._config.patient else ""
            columns[self.id_column] = np.array([*map(str, self.ids.given), nobody], TEXT)[entries["patient"]]
        columns["sequence"] = np.arange(1, count + 1)
        raw = np.frombuffer(self.contexts[: count * self.row_size]).reshape(count, width)
        columns |= record_encoding(self._config, None, width).decoded(raw, self._labels)
        columns |= {name: entries[name].copy() for name in ("dose", "efficacy", "toxicity")}
        columns["source"] = np.array(["external", "policy"], TEXT)[entries["own"]]
        columns["lost"] = np.array(["", "yes"], TEXT)[(entries["stage"] == LOST).astype(np.intp)]
        columns["reported"] = np.where(entries["arrival"] > 0, entries["arrival"], np.nan)
        if self._config.baseline is not None:  # where a zero dose's 0 would pass for a reading
            columns["toxicity"][(entries["dose"] == 0) & (entries["toxicity"] == 0)] = np.nan
        if self.replaced_doses or _DECIDED in self.as_written or (abs(entries["decided"] - entries["dose"]) > 0).any():
            columns[_DECIDED] = entries["decided"].copy()
        spellings = {key(name): name for name in columns}
        for name, cells in self._carried.items():
            carried = np.concatenate([cells, np.full(count - len(cells), "", TEXT)])
            name = spellings.setdefault(key(name), name)
            columns[name] = np.where(carried == "", columns.get(name, carried), carried)
        for name, written in self.as_written.items():
            if written := {row: cell for row, cell in written.items() if row < count}:
                column = columns.get(name := spellings.get(name, name), np.full(count, "", TEXT))
                is_numeric = column.dtype.kind == "f"
                columns[name] = np.where(np.isnan(column), "", column.astype(object)) if is_numeric else column
                columns[name][[*written]] = [*written.values()]
        return TrialTable(
            names=tuple(columns),
            columns=tuple(columns.values()),
            rows=np.arange(count),
            origin="the trial's record",
            doses=self._config.doses,
            replaced=frozenset(self.replaced_doses),
        )
