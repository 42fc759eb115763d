"""Doses for new patients, from the table of patients so far. The table is the only record."""

from collections.abc import Iterator

import attrs
import numpy as np

from ..arrays import Floats, Ints
from ..errors import refusal
from ..kernels.guards import braked
from ..kernels.ledger import LOST, PENDING, REPORTED, UNNAMED
from ..kernels.rule import rule_of
from ..policy.batch import decisions_of, empty_choices, part_of, pieces, sized
from ..policy.causes import why_braked
from ..policy.config import Config, fresh_buffer
from ..policy.decision import Decisions
from ..policy.inputs import Rows, Tabular
from ..policy.state import State, settled
from ..settings.checks import Normals, one_of
from ..tables.table import listed
from .book import Book
from .identity import Patients
from .outliers import far_readings, far_values
from .record import Record, read_patients, read_record
from .register import Register
from .resuming import replay_record


@attrs.frozen(kw_only=True, eq=False)
class Recommendation:
    """Doses for new patients, and what bears on them. Rows are numbered as the record's owner would number them.

    Attributes:
        decisions: One for each new patient.
        expected_toxicity: Each one's expected reading at that dose. It is NaN where the model cannot yet say.
        upper_toxicity: The bound on that reading.
        last_dose: Each one's latest dose in the record, or NaN.
        last_toxicity: Its reading, or NaN.
        warnings: Whatever the person who gives these doses should know.
        state: The state that gave them.
        waiting_for: The rows that have no outcome yet.
        held_back: The complete rows after the first of those. Learning from them first could bias the bounds.
        lost: The rows that are marked as never to be completed.
        unlearnt_overdoses: Those of all three that are known to be overdoses.
        zero_readings: The dosed rows with a toxicity of exactly 0, which people also type for "not back yet".
        unused_columns: The record's columns that have no bearing on the doses.
        next_sequence: The first new patient's place in the dosing order.
    """

    decisions: Decisions
    expected_toxicity: Floats
    upper_toxicity: Floats
    last_dose: Floats
    last_toxicity: Floats
    warnings: tuple[str, ...]
    state: State
    waiting_for: Ints
    held_back: Ints
    lost: Ints
    unlearnt_overdoses: Ints
    zero_readings: Ints
    unused_columns: tuple[str, ...]
    next_sequence: int


def recommend(config: Config, record: Tabular, patients: Tabular, *, seed: int = 0) -> Recommendation:
    """What `Trial(config, record)` would give each new patient next. The same inputs always give the same answer.

    Args:
        config: The design.
        record: The patients so far, in a file or a table: their covariates, `dose`, `toxicity` and (but for
            `Calibrated`) `efficacy`. A dosed row without its outcome is pending. Optional columns are `sequence`
            or `date` for the dosing order, `source` for history and overrides, and `lost`.
        patients: The new patients' covariates. They are dosed as one cohort.
        seed: Settles the draws of Thompson sampling.

    Example:
        >>> config = hd.Config(model=hd.Calibrated(dim=1, start_dose=0.1), threshold=1, delta=0.05, covariates=["age"])
        >>> record = {"age": [55, 70], "dose": [0.1, 0.1], "toxicity": [0.2, None]}
        >>> advice = hd.recommend(config, record, {"age": [64]})
        >>> advice.decisions.dose, advice.waiting_for
        (array([0.1]), array([1]))
    """
    return recommend_from(
        Book(config, fresh_buffer(one_of(config, "config", Config)), keeps=True), config, record, patients, seed
    )


def recommend_from(book: Book, config: Config, record: Tabular, patients: Tabular, seed: int) -> Recommendation:
    """`recommend`, in an empty book."""
    register = Register(config)
    so_far, normals = read_record(record, config), Normals(seed)
    seen = replay_record(book, register, so_far)
    state = settled(config, book.buffer.copy())
    given, who = read_patients(patients, config, so_far, register.roster)
    new = register.rows_of(given)
    seats = _seats(register, who, len(new.contexts))
    decisions, readings = _advise(config, book, new, seats, normals)

    entries, numbers = book.entries, so_far.table.rows
    held = (entries["stage"] == REPORTED) & (np.arange(len(entries)) >= book.clock.head)
    unlearnt = held | (entries["stage"] != REPORTED)
    last = _last_rows(so_far, seats)
    advice = Recommendation(
        decisions=decisions,
        expected_toxicity=readings[:, 0],
        upper_toxicity=readings[:, 1],
        last_dose=np.append(entries["dose"], np.nan)[last],
        last_toxicity=np.append(entries["toxicity"], np.nan)[last],
        warnings=(),
        state=state,
        waiting_for=numbers[entries["stage"] == PENDING],
        held_back=numbers[held],
        lost=numbers[entries["stage"] == LOST],
        unlearnt_overdoses=numbers[unlearnt & (entries["toxicity"] > config.threshold)],
        zero_readings=numbers[(entries["dose"] > 0) & (entries["toxicity"] == 0) & ~so_far.below_limit],
        unused_columns=tuple(name for name in so_far.unused_columns(config) if name in register.carried),
        next_sequence=so_far.next_sequence,
    )
    notes = *so_far.table.notes, *(() if new.table is None else new.table.notes)
    return attrs.evolve(
        advice, warnings=(*_warnings(advice, seen), *far_readings(so_far), *far_values(config, seen, new), *notes)
    )


def _seats(register: Register, who: Patients | None, count: int) -> Ints:
    """Each new patient's place among the histories. All newcomers share the first empty one."""
    if who is None:
        return np.full(count, UNNAMED)
    return np.array([*(register.seat_of(patient) for patient in who.ids), UNNAMED])[who.index]


def _advise(config: Config, book: Book, new: Rows, seats: Ints, normals: Normals) -> tuple[Decisions, Floats]:
    count, first = len(seats), book.clock.count
    out, readings = empty_choices(count), np.zeros((count, 2))
    draws = (
        np.array([normals.at(first + row) for row in range(count)])
        if config.model.is_random
        else np.full(count, np.nan)
    )
    book.seat(int(seats.max(initial=UNNAMED)) + 1)
    book.adopt(sized(config, book.buffer, new, 0))
    for span, x in pieces(config, book.buffer, new):
        status, row = book.doors.advise(book.arrays, x, draws[span], seats[span], part_of(out, span), readings[span])
        if status:
            raise refusal(status, new.where(span.start + row))
    return decisions_of(config, book.buffer, new, out), readings


def _last_rows(record: Record, seats: Ints) -> Ints:
    """Each new patient's latest dosed row, or -1."""
    latest = np.full(int(seats.max(initial=0)) + 2, -1)
    if record.patients is not None:
        index = record.patients.index
        rows = np.flatnonzero((record.dose > 0) & (index >= 0) & (index < len(latest) - 1))
        np.maximum.at(latest, index[rows], rows)
    return latest[seats]


def _warnings(advice: Recommendation, seen: Rows) -> Iterator[str]:
    buffer = advice.state._buffer
    rule = rule_of(buffer)
    if braked(rule):
        where = seen.where(rule.impossible_patient - 1) if 0 < rule.impossible_patient <= len(seen.contexts) else ""
        yield f"The brake has stopped dosing: {why_braked(buffer, where)}."
    if len(advice.unlearnt_overdoses):
        yield f"These doses do not yet allow for the overdoses in rows: {listed(advice.unlearnt_overdoses)}."
    if len(advice.zero_readings):
        yield f"A toxicity of 0 is a result, so leave it blank while pending. See rows: {listed(advice.zero_readings)}."
