"""Writing a trial's record: what its ledger holds, with who each patient is, and their covariates as given."""

import contextlib
from typing import cast

import attrs
import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats
from ...errors import ConfigError, ContextError, TableError, shown
from ...kernels.ledger import LOST, UNNAMED
from ...policy import Config
from ...policy.inputs import NAMELESS, POLICY, SOURCES, sources_in
from ...settings.encoding import cells_of
from ...tables import TEXT, UNKNOWNS, Column, Table, as_text, key, limit_text
from .ids import NEEDS_ID, RETURNED, PatientId, PatientIds, id_text
from .order import dosing_order
from .read import TRIAL_COLUMNS, WHO_IS_WHO, Record, lost_in, not_used, record_encoding

_DECIDED = "recommended_dose"


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class TrialTable(Table):
    """A trial's record. It knows what a later version of itself may change, and so what it may be saved over."""

    _config: Config
    _replaced: frozenset[float]  # the doses of pending visits, for which others were given

    def _arranged(self, old: Table) -> Table:
        return old.take(dosing_order(old, self._config, np.full(len(old), UNNAMED))[0])

    def _compared(self, old: Table, name: str) -> tuple[Floats, Floats]:
        """What may change in the `old` record is NaN, as a blank is."""
        before, after = super()._compared(old, name)
        snapped, (toxicity, side) = self._config.doses.snapped, old.readings("toxicity")
        dose, is_unread = snapped(old.numbers("dose")), (np.nan_to_num(toxicity) == 0) & (side == 0)
        replaced = is_unread & np.isnan(toxicity) & np.isin(dose, [*self._replaced])
        match key(name):
            case "sequence" | "reported" if old.holds_numbers(name):  # a resumed trial numbers them afresh
                return np.full(len(old), np.nan), after
            case "source":
                before, after = (sources_in(table).astype(float) for table in (old, self))
                return np.where((before == POLICY) | replaced, np.nan, before), after
            case "lost":
                return np.where(lost_in(old), 1.0, np.nan), lost_in(self).astype(float)
            case "dose":  # a dose as printed is saved as its level
                return np.where(replaced, np.nan, dose), after
            case "efficacy" | "toxicity":  # a zero dose's reading may come later
                return np.where((dose == 0) & is_unread, np.nan, before), after
        return before, after


class Recorder:
    """What a trial keeps for its record, beside its ledger and the `record` that it began with."""

    def __init__(self, config: Config, record: Record | None) -> None:
        self._config, self.id_column = config, (record and record.id_column) or config.patient or "patient"
        if taken := {key(name) for name in (*config._setup.encoding.names, self.id_column)} & {*TRIAL_COLUMNS}:
            raise ConfigError(f"a trial's record has its own column named {shown(min(taken))}; rename yours")
        self.ids, self.contexts = PatientIds(), bytearray()  # the contexts are not rescaled
        self.row_size = 8 * (config._setup.length or 0)  # in bytes
        self.replaced_doses: set[float] = set()
        self.labels: dict[float, str] = {}  # the text of each group
        self.unused_ids: dict[int, str] = {}  # by row, where nobody returns
        self._checked_names: set[str] = set()
        self._carried: dict[str, Column] = {}
        if record is not None:
            table, self.ids, self.contexts = record.table, record.ids, bytearray(record.contexts.tobytes())
            self.labels = record.encoding.label_texts(table)
            self.row_size = 8 * record.contexts.shape[1] if len(table) else self.row_size
            self.replaced_doses = set(getattr(table, "_replaced", ()))
            ours = (*record.encoding.names, *TRIAL_COLUMNS, record.id_column, *table.hidden_names)
            read = {*map(key, filter(None, ours))}
            self._carried = {n: as_text(c) for n, c in zip(table, table._columns, strict=True) if key(n) not in read}
            self._carried["source"] = np.array(["", *SOURCES[1:]], TEXT)[record.log.source]

    def identify(self, context: object, row: int) -> PatientId | None:
        """Who a named context is about, by the rules for a record's rows. It is to be this `row`."""
        config, cells = self._config, cells_of(context) or {}
        name = key(self.id_column) if config.patient or (self.ids and key(self.id_column) in cells) else "id"
        if config.patient is None and cells.keys() != self._checked_names:
            if unused := not_used(cells, config, name, "date", config.order):
                raise TableError(WHO_IS_WHO.format("the context", ", ".join(map(shown, unused[:10]))))
            self._checked_names = set(cells)
        if (cell := cells.get(name)) is None or key(cell) in UNKNOWNS:
            if config.patient and cells:
                raise ContextError(f"the context has no {shown(config.patient)}: {NEEDS_ID}, or pass patient=")
            return None
        patient = cast(PatientId, cell) if type(cell) in (str, int) else id_text(cell)
        if config.patient or not not_used([name], config):  # or else `id` is a covariate
            return patient if config.patient else None
        if config.patient is False:
            self.unused_ids[row] = str(patient)
            return None
        if id_text(patient) in self.ids.numbers:
            raise TableError(f"the context's {shown(name)} is {shown(cell)}: {RETURNED.format(name)}")
        self.id_column = self.id_column if self.ids else name
        return patient

    def forget_after(self, entries: NDArray[np.void]) -> None:
        """Drop what was noted for a visit that was then refused."""
        self.ids.keep(entries["patient"].max(initial=UNNAMED) + 1)
        self.unused_ids.pop(len(entries), None)

    def table(self, entries: NDArray[np.void]) -> Table:
        """The record of a ledger's `entries`."""
        config, count, width = self._config, len(entries), self.row_size // 8
        columns: dict[str, Column] = {}
        if config.patient or (entries["patient"] != UNNAMED).any():
            names = [*map(str, self.ids.given), NAMELESS if config.patient else ""]
            columns[self.id_column] = np.array(names, TEXT)[entries["patient"]]
        columns["sequence"] = np.arange(1, count + 1)
        raw = np.frombuffer(self.contexts[: count * self.row_size]).reshape(count, width)
        columns |= record_encoding(config, None, width).decoded(raw, self.labels)
        columns |= {name: entries[name].copy() for name in ("dose", "efficacy", "toxicity")}
        if config.baseline is not None:  # where a zero dose's 0 would pass for a reading
            columns["toxicity"][(entries["dose"] == 0) & (entries["toxicity"] == 0)] = np.nan
        for row in np.flatnonzero(entries["side"]):
            columns["toxicity"] = cells = columns["toxicity"].astype(object, copy=False)
            cells[row] = limit_text(str(cells[row]), entries["side"][row])
        columns["source"] = np.array(["external", "policy"], TEXT)[entries["own"]]
        columns["lost"] = np.array(["", "yes"], TEXT)[(entries["stage"] == LOST).astype(np.intp)]
        columns["reported"] = np.where(entries["arrival"] > 0, entries["arrival"], np.nan)
        if self.replaced_doses or (abs(entries["decided"] - entries["dose"]) > 0).any():
            columns[_DECIDED] = entries["decided"].copy()
        if self.unused_ids:
            columns["id"] = np.array([self.unused_ids.get(row, "") for row in range(count)], TEXT)
        spellings = {key(name): name for name in columns}
        for name, cells in self._carried.items():
            carried = np.concatenate([cells, np.full(count - len(cells), "", TEXT)])
            name = spellings.setdefault(key(name), name)
            columns[name] = np.where(carried == "", as_text(columns.get(name, carried)), carried)
        with contextlib.suppress(KeyError, ValueError):  # a user's may hold remarks
            columns[_DECIDED] = np.where((text := as_text(columns[_DECIDED])) == "", "nan", text).astype(np.float64)
        parts = tuple(columns), tuple(columns.values()), np.arange(count), "the trial's record"
        return TrialTable(*parts, config=config, replaced=frozenset(self.replaced_doses))
