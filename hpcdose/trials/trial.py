"""A running trial: the state, the visits that wait for an outcome, and the record."""

import math
import secrets
from collections.abc import Callable

import numpy as np

from ..arrays import Floats, Ints
from ..errors import ContextError, LimitError, OutcomeError, refusal, shown
from ..kernels.codes import Reason, Status
from ..kernels.guards import is_placebo
from ..kernels.ledger import PENDING, UNNAMED
from ..kernels.rule import PRINTING_ERROR, rule_of
from ..policy.calls import ARRAY, FLOAT64, PACKED, refusal_of
from ..policy.causes import cause_of
from ..policy.config import Config, fresh_buffer
from ..policy.decision import decision_of
from ..policy.inputs import Context, Tabular, check_length, draws_from, parse_number, parse_raw
from ..policy.state import State, settled
from ..settings.checks import Normals, Real, one_of
from ..tables.table import MOST_ROWS, Table
from .book import Book
from .record import read_record
from .register import Register
from .resuming import replay_record
from .visit import PatientId, Visit, visit_of

_NAN, _RECORDED = math.nan, Reason.RECORDED


class Trial:
    """Doses patients, and takes their results whenever they arrive. It is mutable, and belongs to one thread.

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
        self._book, self._register = Book(config, fresh_buffer(config), keeps=True), Register(config)
        self._doors, self._normals = self._book.doors, Normals(seed)
        self._is_random, self._needs_efficacy = config.model.is_random, config.guarantee.needs_efficacy
        self._takes_arrays = self._kit.takes_any_array and self._kit.encoding.is_onto
        self._room = 0  # visits that are sure to fit
        # The ledger alone says what is pending, so Ctrl-C cannot part the two. None is a visit that it has to describe.
        self._waiting: dict[int, Visit | None] = {}
        # A visit carries its trial's mark. A copy has a new one, and honours the old for the visits that it inherits.
        self._mark, self._inherited = secrets.randbits(60), dict[int, int]()
        if record is not None:
            replay_record(self._book, self._register, self._register.with_ids(read_record(record, config)))
            self._waiting = dict.fromkeys((np.flatnonzero(self._book.entries["stage"] == PENDING) + 1).tolist())

    @property
    def config(self) -> Config:
        """The design."""
        return self._config

    @property
    def state(self) -> State:
        """What has been learnt, as an immutable copy. It knows nothing of any one patient."""
        return settled(self._config, self._book.buffer.copy())

    @property
    def pending(self) -> tuple[Visit, ...]:
        """The visits that wait for an outcome, oldest first. Learning stops at the first, until it is closed."""
        stages = self._book.entries["stage"]
        numbers = [number for number in self._waiting if number <= len(stages) and stages[number - 1] == PENDING]
        return tuple(self._waiting[number] or self._recorded(number) for number in numbers)

    @property
    def record(self) -> Table:
        """Every visit so far, for `recommend`, `audit` and `Trial(config, record)`. Its `save` writes a CSV file."""
        return self._register.write(self._book)

    def decide(
        self, context: Context, patient: PatientId | None = None, *, rng: np.random.Generator | None = None
    ) -> Visit:
        """Choose a dose, and open a visit for it. A zero dose counts at once, and waits for nothing.

        Args:
            context: The patient's covariates: a list or array, or a named row if the config names them.
            patient: Who they are, if they may come back. By default, a named row's id, which can
                repeat only if it is the column `Config.patient`. There, `"unnamed"` stands in for a blank.
            rng: A generator for Thompson sampling, in place of the trial's own draws.
        """
        kit, register, book = self._kit, self._register, self._book
        if type(context) is ARRAY and context.dtype is FLOAT64 and context.strides == PACKED and self._takes_arrays:
            raw = x = context
        else:
            raw = self._parse(context)
            x = kit.encoding.rescaled(raw)
            if patient is None and not isinstance(context, list):
                patient = register.identify(context, book.has_come)
        row, draw = book.clock.count, _NAN
        if rng is not None:
            draw = rng.standard_normal() if draws_from(self._config, rng) else _NAN
        elif self._is_random:
            draw = self._normals.at(row)
        if self._room <= 0 or kit.growing is not None or not row:
            x = self._make_room(x)
        seat = UNNAMED
        if patient is not None:
            seat = register.seats.get(patient, UNNAMED) if type(patient) in (str, int) else UNNAMED
            if seat == UNNAMED:
                book.seat(len(register.ids) + 1)
                seat = register.seat(patient)

        self._room, self._waiting[row + 1] = self._room - 1, None
        register.contexts[row * register.row_size :] = raw.tobytes()
        status, dose, safe, efficacy, toxicity, reason, cause = self._doors.admit(book.arrays, x, draw, seat)
        if status:
            if seat != UNNAMED and seat == len(register.ids) - 1 and seat not in book.entries["patient"]:
                register.unseat()
            raise refusal_of(status, self._config, context)
        words = cause_of(self._config, book.buffer, cause, x, context) if cause else ""
        visit = visit_of(decision_of(dose, safe, efficacy, toxicity, reason, words), row + 1, patient, self._mark)
        if dose:
            self._waiting[row + 1] = visit
        else:
            self._doors.settle(book.arrays, row, 0.0, 0.0, 0.0, True, False, False)
            del self._waiting[row + 1]
        return visit

    def report(self, visit: Visit, *, toxicity: Real, efficacy: Real | None = None, dose: Real | None = None) -> None:
        """Give a visit's outcome, once, whenever it arrives. If this raises, nothing has changed.

        Args:
            visit: What `decide` returned, or one of `pending`.
            toxicity: The reading.
            efficacy: The benefit. Only `Calibrated` can do without it.
            dose: The dose that was really given, if it was another. One above the dose decided is an override.
        """
        if type(visit) is not Visit or visit._trial != self._mark:
            self._check_ours(visit)
        if not isinstance(toxicity, float):
            toxicity = parse_number(toxicity, "toxicity")
        measured = efficacy is not None
        if not isinstance(efficacy, float):
            efficacy = parse_number(efficacy, "efficacy") if measured else 0.0
        number, own = visit.number, True
        if is_recorded := visit.decision.reason is _RECORDED:
            own = bool(self._book.entries["own"][number - 1])
        if dose is None:
            dose = visit.dose
        else:
            dose = parse_number(dose, "dose")
            own = own and dose <= visit.dose * (1 + PRINTING_ERROR)

        if self._needs_efficacy and dose and not measured:
            status = Status.EFFICACY_MISSING.value
        elif visit.dose or is_recorded:
            status = self._doors.settle(self._book.arrays, number - 1, dose, efficacy, toxicity, own, measured, False)
        else:
            status = self._report_undosed(visit, dose, efficacy, toxicity, measured)
        if status:
            raise refusal_of(status, self._config, None, (dose, efficacy, toxicity))
        self._waiting.pop(number, None)

    def lose(self, visit: Visit) -> None:
        """Say that a visit's outcome will never come, so that learning can move past it.

        Args:
            visit: What `decide` returned, or one of `pending`.
        """
        self._check_ours(visit)
        if visit.dose or visit.decision.reason is _RECORDED:
            status = self._doors.settle(self._book.arrays, visit.number - 1, visit.dose, 0.0, _NAN, True, False, True)
        else:
            status = self._report_undosed(visit, 0.0, 0.0, 0.0, False)
        if status:
            raise refusal(status)
        self._waiting.pop(visit.number, None)

    def __repr__(self) -> str:
        return (
            f"Trial({type(self._config.model).__name__}, visits={self._book.clock.count}, pending={len(self.pending)})"
        )

    def __reduce__(self) -> tuple[Callable[..., "Trial"], tuple[object, ...]]:
        inherited, answered = (
            self._inherited | {self._mark: self._book.clock.count},
            self._book.entries["answered"].copy(),
        )
        return _copy, (self._config, self.record, self._normals.seed, self.pending, answered, inherited)

    def _parse(self, context: Context) -> Floats:
        raw, encoding = parse_raw(self._config, context, True), self._kit.encoding
        if not (encoding.is_onto or isinstance(context, dict) or encoding.encodes(raw)):
            raise ContextError(
                "the context's intercept or categories are not as the config encodes them; pass a named row"
            )
        if encoding.labels:
            self._register.note_labels(raw, context)
        return raw

    def _make_room(self, x: Floats) -> Floats:
        """Returns the kernel's x."""
        book, register, growing = self._book, self._register, self._kit.growing
        if book.clock.count >= MOST_ROWS:
            raise LimitError(f"a trial holds {MOST_ROWS:,} visits at most; start another, or use decide and update")
        check_length(self._config, len(x))
        if book.clock.count == 0:
            register.row_size = x.nbytes
        elif x.nbytes != register.row_size:
            raise refusal(Status.CONTEXT_LENGTH, f"got {len(x)} values after {register.row_size // x.itemsize}")
        if growing is not None:
            held = book.buffer if book.clock.count else fresh_buffer(self._config)
            buffer, (x,) = growing.prepare(held, x[None], book.clock.count - book.clock.head + 1)
            book.adopt(buffer)
        if self._room <= 0 or book.clock.count == 0:
            self._room = min(book.make_room(1 + 1024 // (len(x) + 1), len(x)), MOST_ROWS - book.clock.count)
        return x

    def _check_ours(self, visit: Visit) -> None:
        if type(visit) is not Visit:
            raise OutcomeError(f"expected the Visit that decide returned, not {shown(visit)}")
        if visit._trial != self._mark and visit.number > self._inherited.get(visit._trial, 0):
            raise OutcomeError(f"visit {visit.number} belongs to another trial; after resuming, take it from `pending`")

    def _report_undosed(self, visit: Visit, dose: float, efficacy: float, toxicity: float, measured: bool) -> int:
        """The decision to give nothing has already counted. A dose given in spite of it is a row of its own."""
        book, register, row = self._book, self._register, visit.number - 1
        entry = book.entries[row]
        if entry["answered"]:
            return Status.SETTLED
        if dose == 0:
            if not is_placebo(rule_of(book.buffer), efficacy, toxicity):
                return Status.OUTCOME_WITHOUT_DOSE if math.isfinite(efficacy + toxicity) else Status.OUTCOME_VALUE
            entry["efficacy"], entry["toxicity"], entry["answered"] = efficacy, toxicity, True
            return Status.OK
        raw = register.contexts[row * register.row_size : (row + 1) * register.row_size]
        x = self._make_room(self._kit.encoding.rescaled(np.frombuffer(raw)))
        self._room -= 1
        register.contexts[book.clock.count * register.row_size :] = raw
        return self._doors.override(book.arrays, x, row, dose, efficacy, toxicity, measured)

    def _recorded(self, number: int) -> Visit:
        dose, seat = self._book.entries[["dose", "patient"]].item(number - 1)
        patient = None if seat == UNNAMED else self._register.ids[seat]
        visit = self._waiting[number] = visit_of(
            decision_of(dose, dose, _NAN, _NAN, _RECORDED, ""), number, patient, self._mark
        )
        return visit


def _copy(
    config: Config, record: Table, seed: int, pending: tuple[Visit, ...], answered: Ints, inherited: dict[int, int]
) -> Trial:
    trial = Trial(config, record, seed=seed)
    trial._waiting, trial._inherited = {visit.number: visit for visit in pending}, inherited
    trial._book.entries["answered"] = answered
    return trial
