"""A record, played back through the ledger."""

import numpy as np

from ..errors import refusal
from ..kernels.ledger import UNNAMED
from ..kernels.ledger_entries import Replayed
from ..policy.batch import pieces, sized
from ..policy.inputs import Rows
from .book import Book
from .record import Record
from .register import Register


def replay_record(book: Book, register: Register, record: Record) -> Rows:
    """Fill an empty book, and return the contexts.

    Outcomes arrive in the order of `reported`, and then the others in dosing order.
    """
    config, rows = register.config, Rows(register.read(record), record.table)
    settled = np.flatnonzero(record.lost | ~np.isnan(record.toxicity))
    visits = Replayed(
        config.doses.snapped(record.dose),
        record.efficacy,
        record.toxicity,
        record.own,
        record.lost,
        np.full(len(record.dose), UNNAMED) if record.patients is None else record.patients.index,
        settled[np.argsort(record.reported[settled], kind="stable")],
    )
    book.seat(len(register.ids))
    book.adopt(sized(config, book.buffer, rows, int(np.count_nonzero(record.dose[~record.lost]))))
    for _, x in pieces(config, book.buffer, rows):
        book.make_room(len(x), x.shape[1])
        status, row = book.doors.replay(book.arrays, x, visits)
        if status:
            raise refusal(status, rows.where(row))
    return rows
