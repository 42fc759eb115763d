"""A ledger's arrays, and how they grow."""

import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Ints
from ..errors import refusal
from ..kernels.backend import dtype_of
from ..kernels.entries import Arrays, Logged, Outcomes
from ..kernels.guards import LIMITS_SIZE
from ..kernels.ledger import CLOCK_SIZE, ENTRY_SIZE, LedgerEntry, clock_of
from ..kernels.rule import rule_of
from ..policy import Config, Decisions, Rows, decisions_of, empty_choices, owned, part_of, pieces, sized
from .record.read import Record

_ENTRY = dtype_of(LedgerEntry)


class LedgerBuffers:
    """Owns the `arrays` that the ledger's `kernels` take. If it `keeps` its entries, their ring never wraps."""

    def __init__(self, config: Config, buffer: Floats, *, keeps: bool) -> None:
        self.kernels, self._keeps = config._setup.entries, keeps
        self._history_size = LIMITS_SIZE + rule_of(buffer).past_size
        self.arrays: Arrays = (*owned(buffer), np.zeros(CLOCK_SIZE), np.zeros(ENTRY_SIZE), np.zeros(0), np.zeros(0))
        self.clock = clock_of(self.arrays[2])

    @property
    def buffer(self) -> Floats:
        return self.arrays[0]

    @property
    def entries(self) -> NDArray[np.void]:
        """Every visit so far, if it keeps them."""
        return self.arrays[3].view(_ENTRY)[: self.clock.count]

    def adopt(self, buffer: Floats) -> None:
        """Move to the buffer that a growing model has prepared."""
        if buffer is not self.buffer:
            self.arrays = buffer, np.zeros(rule_of(buffer).scratch_size), *self.arrays[2:]

    def make_room(self, visits: int, width: int) -> int:
        """Make room for at least this many more visits, whose contexts have this width. Returns how many fit."""
        clock, (buffer, scratch, clock_array, entries, contexts, histories) = self.clock, self.arrays
        context_mask, oldest = clock.context_mask, 0 if self._keeps else clock.head
        if clock.count == 0 and width != clock.width:
            context_mask, contexts = 0, np.zeros(width)
        entries, entry_mask = _ring(entries, clock.entry_mask, range(oldest, clock.count), visits)
        contexts, context_mask = _ring(contexts, context_mask, range(clock.head, clock.count), visits)
        # With no call between these, Ctrl-C cannot leave a mask that is larger than its ring.
        self.arrays = buffer, scratch, clock_array, entries, contexts, histories
        clock.width, clock.entry_mask, clock.context_mask = width, entry_mask, context_mask
        return min(oldest + clock.entry_mask, clock.head + clock.context_mask) + 1 - clock.count

    def make_room_for_patients(self, patients: int) -> None:
        """Make room for the histories of this many patients in all."""
        if (lacking := patients * self._history_size - len(histories := self.arrays[5])) > 0:
            self.arrays = *self.arrays[:5], np.append(histories, np.zeros(max(lacking, len(histories))))

    def play_back(self, config: Config, record: Record) -> Rows:
        """Fill an empty ledger, and return the contexts. Outcomes arrive as `reported`, and then in dosing order."""
        log, rows = record.log, Rows(record.encoding.rescaled(record.contexts), record.table)
        settled = np.flatnonzero(log.lost | ~np.isnan(log.toxicity))
        arrivals = settled[np.argsort(log.reported[settled], kind="stable")]
        outcomes = Outcomes(log.dose, log.decided, record.efficacy, log.toxicity, log.side)
        visits = Logged(outcomes, log.lost, record.patients, arrivals)
        self.make_room_for_patients(len(record.ids))
        self.adopt(sized(config, self.buffer, rows, int(np.count_nonzero(log.dose[~log.lost]))))
        for _, x in pieces(config, self.buffer, rows):
            self.make_room(len(x), x.shape[1])
            status, row = self.kernels.replay(self.arrays, x, visits)
            if status:
                raise refusal(status, rows.where(row))
        return rows

    def advise(self, config: Config, new: Rows, who: Ints, draws: Floats, doses: Floats) -> tuple[Decisions, Floats]:
        """Decide for patients without entering them, and forecast at the `doses`, or else at theirs and the next level.

        Each forecast is a dose, its expected reading, the bound on that, and its risk.
        """
        out, forecasts = empty_choices(len(who)), np.zeros((len(who), len(doses) or 2, 4))
        self.make_room_for_patients(int(who.max(initial=-1)) + 1)
        self.adopt(sized(config, self.buffer, new, 0))
        for span, x in pieces(config, self.buffer, new):
            cohort = x, draws[span], who[span]
            status, row = self.kernels.advise(self.arrays, cohort, doses, part_of(out, span), forecasts[span])
            if status:
                raise refusal(status, new.where(span.start + row))
        return decisions_of(config, self.buffer, new, out), forecasts


def _ring(flat: Floats, mask: int, held: range, more: int) -> tuple[Floats, int]:
    """A ring that holds these rows and has room for more, and its mask."""
    if len(held) + more <= mask + 1:
        return flat, mask
    size = 1 << (len(held) + more - 1).bit_length()
    old = flat.reshape(mask + 1, len(flat) // (mask + 1))
    new = np.zeros((size, old.shape[1]))
    rows = np.arange(held.start, held.stop)
    new[rows & (size - 1)] = old[: len(rows)] if held.start == 0 else old[rows & mask]
    return new.ravel(), size - 1
