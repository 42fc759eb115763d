"""Writing a trial's record: what its ledger holds, with who each patient is, and their covariates as given."""

import attrs
import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats
from ...errors import ConfigError, shown
from ...kernels.ledger import LOST, UNNAMED
from ...policy.config import Config, context_columns
from ...policy.inputs import NAMELESS, POLICY, SOURCES, sources_in
from ...settings.doses import Doses
from ...tables.cells import TEXT, Column, as_text, key
from ...tables.reading import as_row
from ...tables.table import Table
from .ids import PatientIds
from .read import TRIAL_COLUMNS, Record, lost_in, record_encoding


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
        if key(name) in ("dose", "efficacy", "toxicity") and "dose" in old and "toxicity" in old:
            dose, (toxicity, side) = (
                self._doses.snapped(old.numbers("dose", may_be_blank=True)),
                old.readings("toxicity"),
            )
            if key(name) == "dose":
                return np.where(
                    np.isnan(toxicity) & (side == 0) & np.isin(dose, [*self._replaced]), np.nan, dose
                ), after
            before = np.where((dose == 0) & (toxicity == 0), np.nan, before)  # a zero dose's reading may come later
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
        self.as_written: dict[str, dict[int, str]] = {"toxicity": {}, "source": {}}
        self._labels: dict[float, str] = {}
        self._carried: dict[str, Column] = {}  # the other columns of the record that it began with

    def begin_with(self, record: Record) -> None:
        table, log = record.table, record.log
        self.ids, self.id_column = record.ids, record.id_column or self.id_column
        self.contexts, self._labels = bytearray(record.contexts.tobytes()), record.encoding.label_texts(table)
        self.row_size = 8 * record.contexts.shape[1] if len(table) else self.row_size
        self.replaced_doses = set(table._replaced) if isinstance(table, TrialTable) else set()
        for row in np.flatnonzero(log.side).tolist():
            cell = str(table["toxicity"][row])
            self.as_written["toxicity"][row] = cell if "." in cell else cell.replace(",", ".")
        self.as_written["source"] = {row: SOURCES[log.source[row]] for row in np.flatnonzero(~log.own).tolist()}
        read = {
            *map(key, filter(None, (*record.encoding.names, *TRIAL_COLUMNS, record.id_column, *table.hidden_names)))
        }
        self._carried = {
            name: as_text(c) for name, c in zip(table, table._columns, strict=True) if key(name) not in read
        }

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
        spellings = {key(name): name for name in columns}
        for name, cells in self._carried.items():
            carried = np.concatenate([cells, np.full(count - len(cells), "", TEXT)])
            name = spellings.setdefault(key(name), name)
            columns[name] = np.where(carried == "", columns.get(name, carried), carried)
        for name, written in self.as_written.items():
            if written := {row: cell for row, cell in written.items() if row < count}:
                column = columns.get(name := spellings.get(name, name), np.full(count, "", TEXT))
                columns[name] = np.where(np.isnan(column), "", column.astype(object)) if name == "toxicity" else column
                columns[name][[*written]] = [*written.values()]
        return TrialTable(
            names=tuple(columns),
            columns=tuple(columns.values()),
            rows=np.arange(count),
            origin="the trial's record",
            doses=self._config.doses,
            replaced=frozenset(self.replaced_doses),
        )
