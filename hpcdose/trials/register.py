"""What a trial keeps for its record, beside the ledger: who each patient is, and their covariates as given."""

import itertools
from collections.abc import Callable
from typing import cast

import numpy as np

from ..arrays import Floats, Ints
from ..errors import ConfigError, ContextError, TableError, shown
from ..kernels.ledger import LOST, UNNAMED
from ..policy.config import Config, context_columns
from ..policy.inputs import Rows, parse_rows
from ..settings.covariates import Numeric
from ..settings.encoding import Encoding
from ..tables.cells import TEXT, UNKNOWNS, Column, category_key, key, with_point
from ..tables.table import SOURCES, Table, as_row, as_table
from .book import Book
from .identity import is_unique, names_an_id, patients_in, refuse_lookalikes, unexpected_return
from .record import Record, patient_column, unexplained_ids
from .roster import NAMELESS, NEEDS_ID, Roster, is_no_id, too_alike
from .visit import PatientId

_OWN_COLUMNS = ("sequence", "dose", "efficacy", "toxicity", "source", "lost", "reported")


class Register:
    def __init__(self, config: Config) -> None:
        self.config, self.id_column = config, config.patient or "patient"
        if taken := {key(name) for name in (*context_columns(config), self.id_column)} & {*_OWN_COLUMNS}:
            raise ConfigError(
                f"a trial's record has its own column named {shown(min(taken))}; rename yours, in the design and in "
                "your tables"
            )
        self.contexts = bytearray()  # before rescaling
        self.row_size = 8 * (config._kit.length or 0)  # in bytes
        self.ids: list[PatientId] = []
        self.seats: dict[object, int] = {}  # by each spelling seen, and by the one in which they are matched
        self.roster = Roster()
        self.labels: dict[float, str] = {}
        self.carried: dict[str, Column] = {}  # other columns of the record that it began with
        self._as_written: dict[str, tuple[Ints, Column]] = {}  # its cells that say more than the ledger keeps
        self._id_key = None if not config.patient else key(config.patient)
        self._covariates = {key(name) for name in context_columns(config)}

    def seat_of(self, patient: object) -> int:
        """The patient's place among the ids. A newcomer's is the next."""
        return self.seats.get(self._folded(patient), len(self.ids))

    def _folded(self, patient: object) -> str:
        folded = category_key(patient)
        if (
            not isinstance(patient, str | int | np.integer)
            or isinstance(patient, bool)
            or folded in UNKNOWNS
            or not folded.isprintable()
        ):
            raise ContextError(f"a patient is named by some text or an integer, not {shown(patient)}")
        if is_no_id(folded):
            raise ContextError(f"patient {shown(patient)}: {NEEDS_ID}")
        return folded

    def seat(self, patient: PatientId) -> int:
        if (folded := self._folded(patient)) == NAMELESS:
            return UNNAMED
        if (seat := self.seats.get(folded, len(self.ids))) == len(self.ids):
            if found := self.roster.add([folded]):
                raise ContextError(f"patient {shown(patient)}: {too_alike(found[1])}")
            self.ids.append(patient)
        self.seats[patient] = self.seats[folded] = seat
        return seat

    def unseat(self) -> None:
        """Forget the latest newcomer, whose visit was refused, so that their id stands in nobody's way."""
        self.roster.remove(category_key(self.ids.pop()))
        while self.seats and next(reversed(self.seats.values())) == len(self.ids):
            self.seats.popitem()

    def identify(self, context: object, has_come: Callable[[int], bool]) -> PatientId | None:
        """Who a named row is about. Unless the design names its column of ids, each id may come only once."""
        places, cells = self.config._kit.encoding.named_cells(context)
        name = self._id_key if self._id_key in places else None
        if name is None and (names := [name for name in filter(names_an_id, places) if name not in self._covariates]):
            name = names[0] if len(names) == 1 else min(names, key=self._preference)
        if name is None:
            if places and self._id_key is not None:  # taken for a stranger, they could be overdosed again
                raise ContextError(f"the context has no {shown(self.config.patient)}; add it, or pass patient=")
            return None
        if self._id_key not in (None, name):
            raise TableError(f"the context has {shown(name)}, but the design has {shown(self._id_key)}; rename it")
        cell = cells[places[name]]
        if isinstance(cell, float) and cell.is_integer():  # pandas turns a row of numbers into floats
            cell = int(cell)
        if cell is None or key(cell) in UNKNOWNS:
            if self._id_key is not None:
                raise ContextError(f"the context's {shown(self.config.patient)} is {shown(cell)}: {NEEDS_ID}")
            return None
        if self._id_key is None and has_come(self.seat_of(cell)):
            raise TableError(f"the context's {shown(name)} is {shown(cell)}: {unexpected_return(name)}")
        if self._id_key is None and not self.ids:
            self.id_column = name
        return cast(PatientId, cell)

    def _preference(self, name: str) -> tuple[bool, ...]:
        return name != key(self.id_column), not is_unique(name), name == "id"

    def with_ids(self, record: Record) -> Record:
        """The record, with any column of ids taken to name its patients, who may yet come back."""
        if self.config.patient or not (names := unexplained_ids(record.table, self.config)):
            return record
        self.id_column = names[0]
        return record._replace(patients=record.patients or patients_in(record.table, names[0]))

    def note_labels(self, raw: Floats, context: object) -> None:
        """Keep the text of a group that has not been seen before."""
        kit = self.config._kit
        if any(raw.item(kit.offset + at) not in self.labels for at in kit.encoding.labels):
            row = as_row(context)
            self.labels = ({} if row is None else kit.encoding.label_texts(row)) | self.labels

    def read(self, record: Record) -> Floats:
        """Begin with this record. Returns its contexts."""
        table, encoding = record.table, self._encoding(record.table)
        raw = encoding.raw_table(table)
        self.contexts, self.labels = bytearray(raw.data), encoding.label_texts(table)
        self.row_size = 8 * raw.shape[1] if len(raw) else self.row_size
        if record.patients is not None:
            self.ids = [*record.patients.ids]
            name = patient_column(table, self.config) or self.id_column
            folded = refuse_lookalikes(table, name, record.patients, self.roster)
            self.seats = dict(zip(folded, itertools.count()))
        if len(rows := np.flatnonzero(record.below_limit)):
            limits = [with_point(str(cell)) for cell in table.column("toxicity")[rows]]
            self._as_written["toxicity"] = rows, np.array(limits, TEXT)
        if "source" in table and not record.own.all():
            sources = table.categories("source", SOURCES, blank=0)
            self._as_written["source"] = np.flatnonzero(sources), np.array(SOURCES, TEXT)[sources[sources > 0]]
        read = {key(getattr(column, "name", "")) for column, _ in encoding.columns} | {*_OWN_COLUMNS}
        read |= set() if record.patients is None else {key(self.id_column)}
        columns = zip(table.names, table.cells, strict=True)
        self.carried = {
            name: cells for name, cells in columns if key(name) not in read and name not in table.hidden_names
        }
        return encoding.rescaled(raw)

    def rows_of(self, patients: object) -> Rows:
        """New patients. A design that names no covariates takes an array, or columns named as in its record."""
        table = as_table(patients)
        if table is None or self.config._kit.reads_names:
            return parse_rows(self.config, patients)
        return Rows(self._encoding(table).table(table), table)

    def write(self, book: Book) -> Table:
        entries, count = book.entries, book.clock.count
        columns: dict[str, Column] = {}
        if self.config.patient or (entries["patient"] != UNNAMED).any():
            nobody = "" if not self.config.patient else NAMELESS
            columns[self.id_column] = np.array([*map(str, self.ids), nobody], TEXT)[entries["patient"]]
        columns["sequence"] = np.arange(1, count + 1)
        raw = np.frombuffer(self.contexts[: count * self.row_size]).reshape(count, self.row_size // 8)
        columns |= self._encoding(None).decoded(raw, self.labels)
        columns |= {name: entries[name].copy() for name in ("dose", "efficacy", "toxicity")}
        columns["source"] = np.array(["external", "policy"], TEXT)[entries["own"]]
        columns["lost"] = np.array(["", "yes"], TEXT)[(entries["stage"] == LOST).astype(np.intp)]
        columns["reported"] = np.where(entries["arrival"] > 0, entries["arrival"], np.nan)
        for name, (rows, cells) in self._as_written.items():
            if columns[name].dtype.kind == "f":
                columns[name] = np.where(np.isnan(columns[name]), "", columns[name].astype(object))
            columns[name][rows] = cells.tolist()
        for name, cells in self.carried.items():
            if key(name) not in map(key, columns):
                columns[name] = np.concatenate([cells.astype(TEXT), np.full(count - len(cells), "", TEXT)])
        return Table(
            names=tuple(columns), cells=tuple(columns.values()), rows=np.arange(count), origin="the trial's record"
        )

    def _encoding(self, table: Table | None) -> Encoding:
        """A design that names no covariates has them in its record as x0, x1 and so on."""
        kit, size = self.config._kit, self.config.model.dim or self.row_size // 8
        if kit.reads_names:
            return kit.encoding
        if table is not None and len(table) and "x0" not in table:
            parse_rows(self.config, table)  # refuses it
        if table is not None and self.config.model.dim is None:
            size = next(j for j in itertools.count() if f"x{j}" not in table)
        return Encoding([*(Numeric(f"x{j}") for j in range(size)), *(column for column, _ in kit.encoding.columns)])
