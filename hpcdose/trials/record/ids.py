"""Who each row is about. Ids are text, and are never merged.

A slip in an id would make a stranger of a patient, who could then get a dose that has already overdosed them. Merging
ids that look alike would give one patient another's dose. So two that may or may not be one person are refused.
"""

import re
import string
import unicodedata

import numpy as np

from ...arrays import Flags, Ints
from ...errors import ContextError, TableError, shown
from ...kernels.ledger import UNNAMED
from ...policy.inputs import NAMELESS
from ...tables import UNKNOWNS, Table, distinct, key, unguarded

PatientId = str | int | np.integer

NEEDS_ID = f"each visit needs its id in full; fill it in, or write {NAMELESS!r} for someone who will not return"
RETURNED = (
    'the patient appears more than once; for repeat visits, put patient = "{0}" in the design '
    '(in Python, Config(patient="{0}")), and if nobody returns, put patient = false'
)
# Ditto marks and the like, and what a spreadsheet leaves of a long number.
_PLACEHOLDER = re.compile(r"[\W_]*(ditto|do\.|idem|same|(same )?as above|unknown|none|tb[cd]|\d[.,]?\d*e\+\d+)?[\W_]*")
_ZEROS = re.compile(r"0(?<!\d0)(?<!\d\.0)0*(?=\d)|(?<=\d)\.0$")  # but 1.01 is not 1.1
_MARKS = re.compile(rf"[{re.escape(string.punctuation)}\u2010-\u2027\u2212]+")
_LOOSE = re.compile(r"-(?:(?<!\d-)|(?!\d))")


def id_text(cell: object) -> str:
    """An id as text, without the padding around its cell. pandas turns whole numbers into floats."""
    if isinstance(cell, float) and cell.is_integer():
        if abs(cell) >= 2**53:
            raise TableError(f"the id {cell} is stored as a float, and has lost digits; keep the ids as text")
        cell = int(cell)
    return unicodedata.normalize("NFC", unguarded(str(cell)).strip())


def patients_in(table: Table, name: str) -> tuple[list[str], Ints]:
    """A column's different ids, and each row's index among them. A row that names nobody has `UNNAMED`."""
    column = table._stored(name)
    if isinstance(column, np.ndarray) and column.dtype.kind in "fO":
        column = np.array([*map(id_text, column.tolist())], object)
    cells, index = distinct(column)
    texts = [*map(id_text, cells)]
    named = (text for text in texts if (folded := text.casefold()) not in UNKNOWNS and folded != NAMELESS)
    places = {text: place for place, text in enumerate(dict.fromkeys(named))}
    return [*places], np.array([places.get(text, UNNAMED) for text in texts], np.int64)[index]


def repeated(index: Ints) -> Flags:
    """Which rows share their index with another. Those at -1 never do."""
    return np.asarray((np.bincount(index + 1)[index + 1] > 1) & (index >= 0))


def refuse_copies(table: Table, patients: Ints) -> None:
    """Refuse two rows of one patient that are alike in every column."""
    tied, group = np.arange(len(table)), patients
    for column in reversed(table._columns):  # outcomes tend to come last, and tell the most rows apart
        tied, group = tied[shared := repeated(group)], group[shared]
        group = np.unique(group * len(tied) + distinct(column[tied])[1], return_inverse=True)[1]
    if (shared := repeated(group)).any():
        first, second = table.rows[tied[group == group[shared.argmax()]][:2]]
        remedy = "remove it or, if they are two visits, tell them apart with a 'date' or 'sequence' column"
        raise TableError(f"{table.origin}, row {second} is a copy of row {first}; {remedy}")


class PatientIds:
    """The patients so far, who are numbered as they first appear."""

    def __init__(self) -> None:
        self.given: list[PatientId] = []
        self.numbers: dict[object, int] = {}  # by each id as it was given, and as text
        self._outlines: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self.given)

    def number(self, patient: PatientId, *, joins: bool = True) -> int:
        """The patient's number. A newcomer's is the next, which is theirs from now on if the newcomer `joins`."""
        text = id_text(patient) if isinstance(patient, PatientId) and type(patient) is not bool else "\0"
        if (folded := key(text)) in UNKNOWNS or "\0" in text or _PLACEHOLDER.fullmatch(folded):
            raise ContextError(f"{shown(patient)} is not text or an integer that names one patient: {NEEDS_ID}")
        if folded == NAMELESS or text in self.numbers:
            return self.numbers.get(text, UNNAMED)
        # What ids that look alike share. P-031 is like p31, but a mark between two numbers counts: 1-1 is not 11.
        outline = _LOOSE.sub("", _MARKS.sub("-", _ZEROS.sub("", folded.replace(" ", ""))))
        if outline in self._outlines:
            raise ContextError(
                f"the id {shown(text)} differs from {shown(str(self.given[self._outlines[outline]]))} only in letter "
                "case, spacing, punctuation or leading zeros, so they may or may not be one person; write one "
                "patient's id in one way, and give two patients ids that differ more"
            )
        number = len(self.given)
        if joins:
            self.given.append(patient)
            self._outlines[outline] = self.numbers[text] = self.numbers[patient] = number
        return number

    def number_rows(self, table: Table, name: str) -> Ints:
        """The number of each row's patient, under the column `name`."""
        (ids, index), numbers = patients_in(table, name), list[int]()
        try:
            numbers.extend(map(self.number, ids))
        except ContextError as error:
            table.refuse(name, index == len(numbers), str(error))
        return np.array([*numbers, UNNAMED])[index]

    def keep(self, count: int) -> None:
        """Take back any newcomer after the first `count`, so that a refused visit's id stands in nobody's way."""
        del self.given[count:]
        for found in (self.numbers, self._outlines):
            while found and next(reversed(found.values())) >= count:
                found.popitem()
