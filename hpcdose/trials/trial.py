"""A running trial: the state, the visits that wait for an outcome, and the record."""

import math
import secrets
import threading
from collections.abc import Callable

import attrs
import numpy as np

from ..arrays import Floats, Ints
from ..errors import ContextError, DosingError, LimitError, OutcomeError, refusal, shown
from ..kernels.codes import Reason, Status
from ..kernels.entries import PlainOutcome
from ..kernels.ledger import PENDING, UNNAMED
from ..kernels.messages import EXACT
from ..policy.calls import ARRAY, FLOAT64, PACKED, refusal_of
from ..policy.causes import cause_of
from ..policy.config import Config, fresh_buffer
from ..policy.decision import Decision, decision_of
from ..policy.inputs import Context, Rows, Tabular, check_length, draws_from, parse_number, parse_raw, parse_reading
from ..policy.state import State, settled
from ..settings.checks import Normals, Real, one_of
from ..tables.delimited import MOST_ROWS
from ..tables.table import Table
from .buffers import LedgerBuffers
from .record.ids import PatientId
from .record.read import read_record
from .record.write import Recorder

_NAN, _RECORDED = math.nan, Reason.RECORDED


@attrs.frozen(init=False, weakref_slot=False, getstate_setstate=False)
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

    def __init__(self) -> None:
        raise TypeError("get a Visit from Trial.decide, or from Trial.pending")

    def __reduce__(self) -> tuple[Callable[..., Visit], tuple[object, ...]]:
        return visit_of, (self.dose, self.decision, self.number, self.patient, self._trial)


class _Draft:
    """A mutable twin of `Visit`, for the same reason as `Decision`'s."""

    __slots__ = ("_trial", "decision", "dose", "number", "patient")
    dose: float
    decision: Decision
    number: int
    patient: PatientId | None
    _trial: int


def visit_of(dose: float, decision: Decision, number: int, patient: PatientId | None, trial: int) -> Visit:
    draft = _Draft()
    draft.dose, draft.decision, draft.number = dose, decision, number
    draft.patient, draft._trial = patient, trial
    draft.__class__ = Visit  # type: ignore[assignment]
    return draft  # type: ignore[return-value]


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
        self._config, self._kit = one_of(config, "config", Config), config._kit
        self._ledger, self._recorder = LedgerBuffers(config, fresh_buffer(config), keeps=True), Recorder(config)
        self._kernels, self._normals = self._ledger.kernels, Normals(seed)
        self._is_random, self._needs_efficacy = config.model.is_random, config.guarantee.needs_efficacy
        self._takes_arrays = self._kit.takes_any_array and self._kit.encoding.is_onto
        self._room = 0  # visits that are sure to fit
        # The ledger alone says what is pending, so Ctrl-C cannot part the two. None is a visit that it has to describe.
        self._waiting: dict[int, Visit | None] = {}
        # A visit carries its trial's mark. A copy has a new one, and honours the old for the visits that it inherits.
        self._mark, self._inherited = secrets.randbits(60), dict[int, int]()
        # For each visit that was given another dose, the number of the row that now stands for it.
        self._given: dict[int, int] = {}
        self._lock = threading.RLock()
        if record is not None:
            self._recorder.begin_with(so_far := read_record(record, config))
            self._ledger.play_back(config, so_far)
            self._waiting = dict.fromkeys((np.flatnonzero(self._ledger.entries["stage"] == PENDING) + 1).tolist())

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
            stages = self._ledger.entries["stage"]
            numbers = [number for number in self._waiting if number <= len(stages) and stages[number - 1] == PENDING]
            return tuple(self._waiting[number] or self._recorded(number) for number in numbers)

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
            kit, recorder, ledger = self._kit, self._recorder, self._ledger
            if type(context) is ARRAY and context.dtype is FLOAT64 and context.strides == PACKED and self._takes_arrays:
                raw = x = context
            else:
                raw = self._parse(context)
                x = kit.encoding.rescaled(raw)
                if patient is None and not isinstance(context, list):
                    patient = recorder.identify(context, ledger.clock.count)
            row, draw = ledger.clock.count, _NAN
            if rng is not None:
                draw = rng.standard_normal() if draws_from(self._config, rng) else _NAN
            elif self._is_random:
                draw = self._normals.at(row)
            if self._room <= 0 or kit.growing is not None or not row:
                x = self._make_room(x)
            who = UNNAMED
            if patient is not None:
                who = recorder.ids.numbers.get(patient, UNNAMED) if type(patient) in (str, int) else UNNAMED
                if who == UNNAMED or self._config.patient is False:
                    who = self._number(patient)

            self._room, self._waiting[row + 1] = self._room - 1, None
            recorder.contexts[row * recorder.row_size :] = raw.tobytes()
            status, dose, safe, efficacy, toxicity, reason, risk, cause = self._kernels.admit(
                ledger.arrays, x, draw, who
            )
            if status:
                if who != UNNAMED and who == len(recorder.ids) - 1 and not ledger.has_come(who):
                    recorder.ids.forget_latest()
                raise refusal_of(status, self._config, context)
            words = cause_of(self._config, ledger.buffer, cause, x, context) if cause else ""
            visit = visit_of(
                dose, decision_of(dose, safe, efficacy, toxicity, reason, risk, words), row + 1, patient, self._mark
            )
            if dose:
                self._waiting[row + 1] = visit
            else:
                self._kernels.settle(ledger.arrays, row, 0.0, 0.0, 0.0, EXACT, False, False)
                del self._waiting[row + 1]
            return visit
        except DosingError:
            self._recorder.forget(self._ledger.clock.count)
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
            self._check_ours(visit)
            ledger, dose = self._ledger, parse_number(dose, "dose")
            number, before = self._standing(visit)
            self._given[visit.number] = number
            if before:
                self._recorder.replaced_doses.add(before)
                status = self._kernels.give(ledger.arrays, number - 1, dose)
            else:
                status = self._override(number, (dose, _NAN, 0.0, 0.0, EXACT, False), is_known=False) if dose else 0
            if status:
                raise refusal(status, f"dose {dose:g}")
            if dose:
                self._given[visit.number] = self._given[number] = number = number if before else ledger.clock.count
                given = ledger.entries["dose"].item(number - 1)
                self._waiting[number] = visit_of(given, visit.decision, number, visit.patient, self._mark)
            elif before:
                self._kernels.settle(ledger.arrays, number - 1, 0.0, 0.0, 0.0, EXACT, False, False)
                self._waiting.pop(number, None)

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
            if type(visit) is not Visit or visit._trial != self._mark:
                self._check_ours(visit)
            reading, side = (toxicity, EXACT) if isinstance(toxicity, float) else parse_reading(self._config, toxicity)
            measured = efficacy is not None
            if not isinstance(efficacy, float):
                efficacy = parse_number(efficacy, "efficacy") if measured else 0.0
            number, before = visit.number, visit.dose
            if self._given:
                number, before = self._standing(visit)
            dose = before if dose is None else parse_number(dose, "dose")

            if self._needs_efficacy and dose and not measured:
                status = Status.EFFICACY_MISSING.value
            elif dose and not before:
                status = self._override(number, (dose, _NAN, efficacy, reading, side, measured), is_known=True)
            else:
                status = self._kernels.settle(
                    self._ledger.arrays, number - 1, dose, efficacy, reading, side, measured, False
                )
            if status:
                raise refusal_of(status, self._config, None, (dose, efficacy, reading))
            if side or dose != before:
                number = self._note_report(number, before, dose, str(toxicity) if side else "")
            self._waiting.pop(number, None)
        finally:
            self._lock.release()

    def lose(self, visit: Visit) -> None:
        """Say that a visit's outcome will never come, so that learning can move past it.

        Args:
            visit: What `decide` returned, or one of `pending`.
        """
        with self._lock:
            self._check_ours(visit)
            number, dose = self._standing(visit)
            reading = _NAN if dose else 0.0
            if status := self._kernels.settle(self._ledger.arrays, number - 1, dose, 0.0, reading, EXACT, False, True):
                raise refusal(status)
            self._waiting.pop(number, None)

    def forecast(self, context: Context, patient: PatientId | None = None) -> Table:
        """What each dose would do to a patient now. It opens no visit.

        The table has a row for each level, or for a hundred doses over a range. Its columns are `dose`,
        `expected_toxicity`, its bound `upper_toxicity`, and the `risk` of an overdose. What is not yet known is NaN.

        Args:
            context: The patient's covariates, as for `decide`.
            patient: Who they are, as for `decide`.
        """
        with self._lock:
            config, x = self._config, self._kit.encoding.rescaled(self._parse(context))
            patient = self._recorder.identify(context, None) if patient is None else patient
            who = np.array([UNNAMED if patient is None else self._recorder.ids.find(patient)])
            doses = np.array(config.doses.levels or np.linspace(0, config.doses.maximum, 101)[1:], np.float64)
            forecasts = self._ledger.advise(config, Rows(x[None], None), who, np.zeros(1), doses)[1][0]
        names = "dose", "expected_toxicity", "upper_toxicity", "risk"
        return Table(names=names, columns=tuple(forecasts.T.copy()), rows=np.arange(len(doses)), origin="the forecast")

    def __repr__(self) -> str:
        model = type(self._config.model).__name__
        return f"Trial({model}, visits={self._ledger.clock.count}, pending={len(self.pending)})"

    def __reduce__(self) -> tuple[Callable[..., Trial], tuple[object, ...]]:
        with self._lock:
            inherited = self._inherited | {self._mark: self._ledger.clock.count}
            visits = self.pending, self._ledger.entries["answered"].copy(), inherited, dict(self._given)
            return _copy, (self._config, self.record, self._normals.seed, *visits)

    def _parse(self, context: Context) -> Floats:
        raw, encoding = parse_raw(self._config, context, True), self._kit.encoding
        if not (encoding.is_onto or isinstance(context, dict) or encoding.encodes(raw)):
            raise ContextError(
                "the context's intercept or categories are not as the config encodes them; pass a named row"
            )
        if encoding.labels:
            self._recorder.note_labels(raw, context)
        return raw

    def _number(self, patient: PatientId) -> int:
        ids = self._recorder.ids
        self._ledger.make_room_for_patients(len(ids) + 1)
        who = ids.add(patient)
        if self._config.patient is False and who != UNNAMED and self._ledger.has_come(who):
            raise ContextError(f"patient {shown(patient)} has come back; remove patient = false from the design")
        return who

    def _make_room(self, x: Floats) -> Floats:
        """Returns the kernel's x."""
        ledger, recorder, growing = self._ledger, self._recorder, self._kit.growing
        if ledger.clock.count >= MOST_ROWS:
            raise LimitError(f"a trial holds {MOST_ROWS:,} visits at most; start another, or use decide and update")
        check_length(self._config, len(x))
        if ledger.clock.count == 0:
            recorder.row_size = x.nbytes
        elif x.nbytes != recorder.row_size:
            raise refusal(Status.CONTEXT_LENGTH, f"got {len(x)} values after {recorder.row_size // x.itemsize}")
        if growing is not None:
            held = ledger.buffer if ledger.clock.count else fresh_buffer(self._config)
            buffer, (x,) = growing.prepare(held, x[None], ledger.clock.count - ledger.clock.head + 1)
            ledger.adopt(buffer)
        if self._room <= 0 or ledger.clock.count == 0:
            self._room = min(ledger.make_room(1 + 1024 // (len(x) + 1), len(x)), MOST_ROWS - ledger.clock.count)
        return x

    def _check_ours(self, visit: Visit) -> None:
        if type(visit) is not Visit:
            raise OutcomeError(f"expected the Visit that decide returned, not {shown(visit)}")
        if visit._trial != self._mark and visit.number > self._inherited.get(visit._trial, 0):
            raise OutcomeError(f"visit {visit.number} belongs to another trial; after resuming, take it from `pending`")

    def _standing(self, visit: Visit) -> tuple[int, float]:
        """The number of the row that stands for a visit, and its dose."""
        number = visit.number
        while self._given.get(number, number) != number:
            number = self._given[number]
        return number, self._ledger.entries["dose"].item(number - 1) if visit.number in self._given else visit.dose

    def _override(self, number: int, outcome: PlainOutcome, *, is_known: bool) -> int:
        """Giving nothing has already counted, so a dose given in spite of it is a row of its own."""
        ledger, recorder = self._ledger, self._recorder
        raw = recorder.contexts[(number - 1) * recorder.row_size : number * recorder.row_size]
        x = self._make_room(self._kit.encoding.rescaled(np.frombuffer(raw)))
        self._room, self._waiting[ledger.clock.count + 1] = self._room - 1, None
        recorder.contexts[ledger.clock.count * recorder.row_size :] = raw
        return self._kernels.override(ledger.arrays, x, number - 1, outcome, is_known)

    def _note_report(self, number: int, before: float, dose: float, limit: str) -> int:
        """Keep what the ledger does not, of a report with a limit or another dose. Returns its row's number."""
        if dose and not before:
            number = self._ledger.clock.count
        elif dose != before:
            self._recorder.replaced_doses.add(before)
            self._ledger.entries["answered"][number - 1] = not dose
        if limit:
            self._recorder.note_limit(number - 1, limit)
        return number

    def _recorded(self, number: int) -> Visit:
        dose, who = self._ledger.entries[["dose", "patient"]].item(number - 1)
        patient = None if who == UNNAMED else self._recorder.ids.given[who]
        visit = self._waiting[number] = visit_of(
            dose, decision_of(dose, dose, _NAN, _NAN, _RECORDED, _NAN, ""), number, patient, self._mark
        )
        return visit


def _copy(
    config: Config,
    record: Table,
    seed: int,
    pending: tuple[Visit, ...],
    answered: Ints,
    inherited: dict[int, int],
    given: dict[int, int],
) -> Trial:
    trial = Trial(config, record, seed=seed)
    trial._waiting, trial._inherited, trial._given = {visit.number: visit for visit in pending}, inherited, given
    trial._ledger.entries["answered"] = answered
    return trial
