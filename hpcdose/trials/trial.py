"""A running trial: the state, the visits that wait for an outcome, and the record."""

import math
import secrets
import threading

import attrs
import numpy as np

from ..arrays import Floats, Ints
from ..errors import ContextError, DosingError, LimitError, OutcomeError, refusal, shown
from ..kernels.entries import PlainOutcome
from ..kernels.ledger import PENDING, UNNAMED
from ..kernels.messages import EXACT, Reason, Status
from ..policy import ARRAY, FLOAT64, PACKED, Config, Decision, State, decision_of, fresh_buffer, refusal_of, settled
from ..policy.inputs import Context, Rows, Tabular, check_length, draws_from, parse_number, parse_raw, parse_reading
from ..settings.checks import Normals, Real, one_of
from ..settings.encoding import cells_of
from ..tables import MOST_ROWS, Table, key
from .buffers import LedgerBuffers
from .record.ids import PatientId
from .record.read import read_record
from .record.write import Recorder

_NAN = math.nan


@attrs.frozen(weakref_slot=False)
class Visit:
    """A decision that a `Trial` made. Hand it back with its outcome.

    Attributes:
        dose: The dose to give. In `pending`, it is the dose that was given, if `give` has said so.
        decision: The dose decided, with its bounds and its reason.
        number: Its place in the dosing order, from 1. The record calls it `sequence`.
        patient: Who it is about, if they were named.
    """

    dose: float
    decision: Decision
    number: int
    patient: PatientId | None
    _trial: int = attrs.field(repr=False)


# A mutable twin. Filling it and changing its class is far quicker than a frozen constructor.
_Draft = attrs.make_class("_Draft", [*attrs.fields_dict(Visit)], slots=True, weakref_slot=False)
type _Saved = tuple[Config, Table, int, dict[int, Visit], dict[int, int], dict[int, int], Ints]


class Trial:
    """Doses patients, and takes their results whenever they arrive. It is mutable. Threads take turns with it.

    The model learns in dosing order, as the guarantee needs. The brake, the overdose levels and the
    check for impossible outcomes see each result the moment that it is reported.

    Args:
        config: The design to follow.
        record: Patients so far, to carry on from: a trial's `record`, or any table or file that `recommend` reads.
        seed: Settles the draws of Thompson sampling. Nothing else is random.

    Example:
        >>> config = hd.Config(model=hd.Calibrated(dim=1, start_dose=0.1), threshold=1, delta=0.05)
        >>> trial = hd.Trial(config)
        >>> first, second = trial.decide([70], patient="P1"), trial.decide([55], patient="P2")
        >>> trial.report(second, toxicity=0.2)
        >>> trial.pending == (first,)
        True
        >>> hd.Trial(config, record=trial.record).state == trial.state
        True
    """

    def __init__(self, config: Config, record: Tabular | None = None, *, seed: int = 0) -> None:
        self._config, self._setup = one_of(config, "config", Config), config._setup
        self._ledger, self._normals = LedgerBuffers(config, fresh_buffer(config), keeps=True), Normals(seed)
        so_far = None if record is None else read_record(record, config)
        self._recorder, self._kernels, self._lock = Recorder(config, so_far), self._ledger.kernels, threading.RLock()
        self._is_random, self._needs_efficacy = config.model.is_random, config.guarantee.needs_efficacy
        self._takes_arrays = self._setup.takes_any_array and self._setup.encoding.is_onto
        self._room = 0  # visits that are sure to fit
        self._open: dict[int, Visit] = {}  # the ledger alone says what is pending, so Ctrl-C cannot part the two
        # A visit carries its trial's mark. A copy has a new one, and honours the old for the visits that it inherits.
        self._mark, self._inherited = secrets.randbits(60), dict[int, int]()
        self._given: dict[int, int] = {}  # for each visit that got another dose, the row that now stands for it
        if so_far is not None:
            self._ledger.play_back(config, so_far)

    @property
    def config(self) -> Config:
        """The design."""
        return self._config

    @property
    def state(self) -> State:
        """What has been learnt, as an immutable copy. It knows nothing of any one patient."""
        with self._lock:
            return settled(self._config, self._ledger.buffer.copy())

    @property
    def pending(self) -> tuple[Visit, ...]:
        """The visits that wait for an outcome, oldest first. Learning stops at the first, until it is closed."""
        with self._lock:
            head, entries = self._ledger.clock.head, self._ledger.entries
            numbers = np.flatnonzero(entries["stage"][head:] == PENDING) + head + 1
            return tuple(self._open.get(number) or self._recorded(number) for number in numbers.tolist())

    @property
    def record(self) -> Table:
        """Every visit so far, for `recommend`, `audit` and `Trial(config, record)`. Its `save` writes a CSV file."""
        with self._lock:
            return self._recorder.table(self._ledger.entries)

    def decide(
        self, context: Context, patient: PatientId | None = None, *, rng: np.random.Generator | None = None
    ) -> Visit:
        """Choose a dose, and open a visit for it. A zero dose counts at once, and waits for nothing.

        Args:
            context: The patient's covariates: a list or array, or a named row if the config names them.
            patient: Who they are, if they may come back. By default, a named row's cell under `Config.patient`,
                where `"unnamed"` stands for someone who will not return.
            rng: A generator for Thompson sampling, in place of the trial's own draws.
        """
        try:
            self._lock.acquire()  # `with` would add a tenth to the round
            setup, recorder, ledger = self._setup, self._recorder, self._ledger
            row, draw, who = ledger.clock.count, _NAN, UNNAMED
            if type(context) is ARRAY and context.dtype is FLOAT64 and context.strides == PACKED and self._takes_arrays:
                raw = x = context
            else:
                x = setup.encoding.rescaled(raw := self._parse(context))
                if patient is None and not isinstance(context, list):
                    patient = recorder.identify(context, row)
            if rng is not None:
                draw = rng.standard_normal() if draws_from(self._config, rng) else _NAN
            elif self._is_random:
                draw = self._normals.at(row)
            if self._room <= 0 or setup.growing is not None or not row:
                x = self._make_room(x)
            if patient is not None:
                who = recorder.ids.numbers.get(patient, UNNAMED) if type(patient) in (str, int) else UNNAMED
                if who == UNNAMED or self._config.patient is False:
                    who = self._number(patient)

            self._room -= 1
            recorder.contexts[row * recorder.row_size :] = raw.tobytes()
            status, dose, safe, efficacy, toxicity, reason, risk, cause = self._kernels.admit(
                ledger.arrays, x, draw, who
            )
            if status:
                raise refusal_of(status, self._config, context)
            words = self._setup.cause_of(ledger.buffer, cause, x, context) if cause else ""
            decision = decision_of(dose, safe, efficacy, toxicity, reason, risk, words)
            visit: Visit = _Draft(dose, decision, row + 1, patient, self._mark)
            visit.__class__ = Visit
            if dose:
                self._open[row + 1] = visit
            else:
                self._kernels.settle(ledger.arrays, row, 0.0, 0.0, 0.0, EXACT, False, False)
            return visit
        except DosingError:
            self._recorder.forget_after(self._ledger.entries)
            raise
        finally:
            self._lock.release()

    def give(self, visit: Visit, dose: Real) -> None:
        """Say that another dose was given. It counts from now, and not only when its outcome arrives.

        Args:
            visit: What `decide` returned, or one of `pending`. Report it as usual.
            dose: The dose that was really given. One above the dose decided is an override.
        """
        with self._lock:
            (number, before), dose, ledger = self._standing(visit), parse_number(dose, "dose"), self._ledger
            self._given[visit.number] = number
            if before:
                self._recorder.replaced_doses.add(before)
                status = self._kernels.give(ledger.arrays, number - 1, dose)
            else:
                status = self._override(number, (dose, _NAN, 0.0, 0.0, EXACT, False), is_known=False) if dose else 0
            if status:
                raise refusal(status, f"dose {dose:g}")
            self._open.pop(number, None)
            if dose:
                self._given[number] = self._given[visit.number] = number = number if before else ledger.clock.count
                given = ledger.entries["dose"].item(number - 1)
                self._open[number] = Visit(given, visit.decision, number, visit.patient, self._mark)
            elif before:
                self._kernels.settle(ledger.arrays, number - 1, 0.0, 0.0, 0.0, EXACT, False, False)

    def report(
        self, visit: Visit, *, toxicity: Real | str, efficacy: Real | None = None, dose: Real | None = None
    ) -> None:
        """Give a visit's outcome, once, whenever it arrives. If this raises, nothing has changed.

        Args:
            visit: What `decide` returned, or one of `pending`.
            toxicity: The reading. `Calibrated` also takes a limit, such as "<0.05", "BLQ" or ">30", and for
                `Scale.YES_NO` true or false. A returning patient may have a reading after a zero dose.
            efficacy: The benefit. Only `Calibrated` can do without it.
            dose: The dose that was really given, if it was another. One above the dose decided is an override.
        """
        try:
            self._lock.acquire()
            if type(visit) is Visit and visit._trial == self._mark and not self._given:
                number, before = visit.number, visit.dose
            else:
                number, before = self._standing(visit)
            reading, side = (toxicity, EXACT) if isinstance(toxicity, float) else parse_reading(self._config, toxicity)
            measured = efficacy is not None
            if not isinstance(efficacy, float):
                efficacy = parse_number(efficacy, "efficacy") if measured else 0.0
            dose = before if dose is None else parse_number(dose, "dose")

            if self._needs_efficacy and dose and not measured:
                status = Status.EFFICACY_MISSING.value
            elif dose and not before:
                status = self._override(number, (dose, _NAN, efficacy, reading, side, measured), is_known=True)
            else:
                arrays = self._ledger.arrays
                status = self._kernels.settle(arrays, number - 1, dose, efficacy, reading, side, measured, False)
            if status:
                raise refusal_of(status, self._config, None, (dose, efficacy, reading))
            if before and dose != before:
                self._recorder.replaced_doses.add(before)
                self._ledger.entries["answered"][number - 1] = not dose
            self._open.pop(number, None)
        finally:
            self._lock.release()

    def lose(self, visit: Visit) -> None:
        """Say that a visit's outcome will never come, so that learning can move past it.

        Args:
            visit: What `decide` returned, or one of `pending`.
        """
        with self._lock:
            number, dose = self._standing(visit)
            reading = _NAN if dose else 0.0
            if status := self._kernels.settle(self._ledger.arrays, number - 1, dose, 0.0, reading, EXACT, False, True):
                raise refusal(status)
            self._open.pop(number, None)

    def forecast(self, context: Context, patient: PatientId | None = None) -> Table:
        """What each dose would do to a patient now. It opens no visit.

        The table has a row for each level, or for a hundred doses over a range. Its columns are `dose`,
        `expected_toxicity`, its bound `upper_toxicity`, and the `risk` of an overdose. What is not yet known is NaN.

        Args:
            context: The patient's covariates, as for `decide`.
            patient: Who they are, as for `decide`.
        """
        with self._lock:
            config, x = self._config, self._setup.encoding.rescaled(self._parse(context))
            if patient is None and config.patient is not False:
                patient = self._recorder.identify(context, self._ledger.clock.count)
            who = np.array([UNNAMED if patient is None else self._recorder.ids.number(patient, joins=False)])
            doses = np.array(config.doses.levels or np.linspace(0, config.doses.maximum, 101)[1:], np.float64)
            columns = tuple(self._ledger.advise(config, Rows(x[None], None), who, np.zeros(1), doses)[1][0].T.copy())
        return Table(("dose", "expected_toxicity", "upper_toxicity", "risk"), columns, np.arange(len(doses)))

    def __repr__(self) -> str:
        model = type(self._config.model).__name__
        return f"Trial({model}, visits={self._ledger.clock.count}, pending={len(self.pending)})"

    def __getstate__(self) -> _Saved:
        """The record, and the little that it does not hold. So a pickle does not depend on the ledger's layout."""
        with self._lock:
            inherited = self._inherited | {self._mark: self._ledger.clock.count}
            visits = self._open.copy(), inherited, self._given.copy(), self._ledger.entries["answered"].copy()
            return self._config, self.record, self._normals.seed, *visits

    def __setstate__(self, saved: _Saved) -> None:
        Trial.__init__(self, saved[0], saved[1], seed=saved[2])
        self._open, self._inherited, self._given, self._ledger.entries["answered"] = saved[3:]

    def _parse(self, context: Context) -> Floats:
        raw, encoding = parse_raw(self._config, context, True), self._setup.encoding
        if not (encoding.is_onto or isinstance(context, dict) or encoding.encodes(raw)):
            raise ContextError("the context does not encode its intercept or categories rightly; pass a named row")
        if encoding.labels and (cells := cells_of(context)):
            for label, at in encoding.labels:
                self._recorder.labels.setdefault(raw.item(at), "" if (c := cells[key(label.name)]) is None else str(c))
        return raw

    def _number(self, patient: PatientId) -> int:
        self._ledger.make_room_for_patients((known := len(self._recorder.ids)) + 1)
        if 0 <= (who := self._recorder.ids.number(patient)) < known and self._config.patient is False:
            raise ContextError(f"patient {shown(patient)} has come back; remove patient = false from the design")
        return who

    def _make_room(self, x: Floats) -> Floats:
        """Returns the kernel's x."""
        ledger, recorder, growing = self._ledger, self._recorder, self._setup.growing
        if ledger.clock.count >= MOST_ROWS:
            raise LimitError(f"a trial holds {MOST_ROWS:,} visits at most; start another, or use decide and update")
        check_length(self._config, len(x))
        if ledger.clock.count and x.nbytes != recorder.row_size:
            raise refusal(Status.CONTEXT_LENGTH, f"got {len(x)} values after {recorder.row_size // x.itemsize}")
        recorder.row_size = x.nbytes
        if growing is not None:
            held = ledger.buffer if ledger.clock.count else fresh_buffer(self._config)
            buffer, (x,) = growing.prepare(held, x[None], ledger.clock.count - ledger.clock.head + 1)
            ledger.adopt(buffer)
        if self._room <= 0 or ledger.clock.count == 0:
            self._room = min(ledger.make_room(1 + 1024 // (len(x) + 1), len(x)), MOST_ROWS - ledger.clock.count)
        return x

    def _standing(self, visit: Visit) -> tuple[int, float]:
        """The number of the row that stands for one of this trial's visits, and its dose."""
        if type(visit) is not Visit:
            raise OutcomeError(f"expected the Visit that decide returned, not {shown(visit)}")
        if visit._trial != self._mark and visit.number > self._inherited.get(visit._trial, 0):
            raise OutcomeError(f"visit {visit.number} belongs to another trial; after resuming, take it from `pending`")
        number = visit.number
        while self._given.get(number, number) != number:
            number = self._given[number]
        return number, self._ledger.entries["dose"].item(number - 1) if visit.number in self._given else visit.dose

    def _override(self, number: int, outcome: PlainOutcome, *, is_known: bool) -> int:
        """Giving nothing has already counted, so a dose given in spite of it is a row of its own."""
        ledger, contexts, size = self._ledger, self._recorder.contexts, self._recorder.row_size
        contexts[ledger.clock.count * size :] = raw = contexts[(number - 1) * size : number * size]
        x = self._make_room(self._setup.encoding.rescaled(np.frombuffer(raw)))
        self._room -= 1
        return self._kernels.override(ledger.arrays, x, number - 1, outcome, is_known)

    def _recorded(self, number: int) -> Visit:
        dose, who = self._ledger.entries[["dose", "patient"]].item(number - 1)
        decision = decision_of(dose, dose, _NAN, _NAN, Reason.RECORDED, _NAN, "")
        visit = Visit(dose, decision, number, None if who == UNNAMED else self._recorder.ids.given[who], self._mark)
        return self._open.setdefault(number, visit)
