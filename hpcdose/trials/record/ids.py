"""Who each row is about. Ids are text, and are never merged.

A slip in an id would make a stranger of a patient, who could then get a dose that has already overdosed them. Merging
ids that look alike would give one patient another's dose. So two that may or may not be one person are refused.
"""

import re
import string
import unicodedata
from typing import NamedTuple

import numpy as np

from ...arrays import Flags, Ints
from ...errors import ContextError, TableError, shown
from ...kernels.ledger import UNNAMED
from ...policy.inputs import NAMELESS
from ...tables.cells import UNKNOWNS, distinct, key, unguarded
from ...tables.table import Table

PatientId = str | int | np.integer

NEEDS_ID = (
    f"each visit needs its patient's id in full; fill it in, or write {NAMELESS!r} for someone who will not return"
)
_PLACEHOLDER = re.compile(r"[\W_]*(ditto|do\.|idem|same|(same )?as above|unknown|none|tb[cd])?[\W_]*")
_BARE = re.compile(r"[a-z]*(?:[1-9][0-9]*)?")
_ZEROS = re.compile(r"0(?<!\d0)(?<!\d\.0)0*(?=\d)|(?<=\d)\.0$")  # but 1.01 is not 1.1
_MARKS = re.compile(rf"[{re.escape(string.punctuation)}\u2010-\u2027\u2212]+")
_LOOSE = re.compile(r"-(?:(?<!\d-)|(?!\d))")


class IdColumn(NamedTuple):
    """A column's different `ids`, and each row's `index` among them. A row that names nobody has `UNNAMED`."""

    ids: list[str]
    index: Ints  # type: ignore[assignment]


def id_text(cell: object) -> str:
    """An id as text, without the padding around its cell. pandas turns whole numbers into floats."""
    if type(cell) in (float, np.float64) and float(cell).is_integer():  # type: ignore[arg-type]
        if abs(cell) >= 2**53:  # type: ignore[arg-type]
            raise TableError(f"the id {cell} is stored as a float, and has lost digits; keep the ids as text")
        cell = int(cell)  # type: ignore[call-overload]
    return unicodedata.normalize("NFC", unguarded(str(cell)).strip())


def patients_in(table: Table, name: str) -> IdColumn:
    """The patients of the column `name`."""
    column = table._stored(name)
    if isinstance(column, np.ndarray) and column.dtype.kind in "fO":
        column = np.array([*map(id_text, column.tolist())], object)
    cells, index = distinct(column)
    texts = [*map(id_text, cells)]
    named = (text for text in texts if (folded := text.casefold()) not in UNKNOWNS and folded != NAMELESS)
    places = {text: place for place, text in enumerate(dict.fromkeys(named))}
    return IdColumn([*places], np.array([places.get(text, UNNAMED) for text in texts], np.int64)[index])


def repeated(index: Ints) -> Flags:
    """Which rows share their index with another. Those at -1 never do."""
    return np.asarray((np.bincount(index + 1)[index + 1] > 1) & (index >= 0))


def unexpected_return(name: str) -> str:
    """The remedies for a patient who appears twice, when the design expects each once."""
    return (
        f'the patient appears more than once; for repeat visits, put patient = "{name}" in the design '
        f"(in Python, Config(patient={shown(name)})), and if nobody returns, put patient = false"
    )


def refuse_unnamed(table: Table, name: str, patients: IdColumn, outside: Flags) -> None:
    """Refuse blanks and ditto marks. Rows from `outside` the trial may go without ids, if none of them has one."""
    marks = np.array([*(_is_placeholder(id_.casefold()) for id_ in patients.ids), False])[patients.index]
    if (blank := patients.index == UNNAMED).any():
        cells, index = distinct(table._stored(name))
        blank &= np.array([key(cell) != NAMELESS for cell in cells])[index]
        if (blank <= outside).all() and (patients.index[outside] == UNNAMED).all():
            blank[:] = False
    if (marks | blank).any():
        table.refuse(name, marks | blank, NEEDS_ID)


def refuse_copies(table: Table, patients: Ints) -> None:
    """Refuse two rows of one patient that are alike in every column."""
    tied, group = np.flatnonzero(patients >= 0), patients[patients >= 0]
    for name in sorted(table.names, key=lambda name: key(name) not in ("sequence", "toxicity")):  # the most telling
        shared = repeated(group)
        tied, group = tied[shared], group[shared]
        column = table._columns[table.names.index(name)][tied]
        group = np.unique(group * len(tied) + distinct(column)[1], return_inverse=True)[1]
    if (shared := repeated(group)).any():
        first, second = table.rows[tied[group == group[shared.argmax()]][:2]]
        raise TableError(
            f"{table.origin}, row {second} is a copy of row {first}; remove it or, if they are two visits, "
            "tell them apart with a 'date' or 'sequence' column"
        )


def _is_placeholder(folded: str) -> bool:
    return not folded[-1:].isdigit() and bool(_PLACEHOLDER.fullmatch(folded))


def _outline(text: str) -> str:
    """What ids that look alike share. P-031 is like p31, but a mark between two numbers counts: 1-1 is not 11."""
    folded = key(text)
    if _BARE.fullmatch(folded):
        return folded
    return _LOOSE.sub("", _MARKS.sub("-", _ZEROS.sub("", folded.replace(" ", ""))))


class PatientIds:
    """The patients so far, who are numbered as they first appear."""

    def __init__(self) -> None:
        self.given: list[PatientId] = []
        self.numbers: dict[object, int] = {}  # by each id as it was given, and as text
        self._outlines: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self.given)

    def find(self, patient: object) -> int:
        """The patient's number. A newcomer's is the next."""
        return self._parsed(patient)[0]

    def add(self, patient: PatientId) -> int:
        """As `find`, and a newcomer joins."""
        number, text, outline = self._parsed(patient)
        if number == len(self.given):
            self.given.append(patient)
            self._outlines[outline] = self.numbers[text] = number
        if number != UNNAMED:
            self.numbers[patient] = number
        return number

    def _parsed(self, patient: object) -> tuple[int, str, str]:
        text = id_text(patient) if isinstance(patient, str | int | np.integer) and type(patient) is not bool else ""
        if (folded := text.casefold()) in UNKNOWNS or "\0" in text:
            raise ContextError(f"a patient is named by some text or an integer, not {shown(patient)}")
        if _is_placeholder(folded):
            raise ContextError(f"patient {shown(patient)}: {NEEDS_ID}")
        if folded == NAMELESS or text in self.numbers:
            return self.numbers.get(text, UNNAMED), text, ""
        if (other := self._outlines.get(outline := _outline(text))) is not None:
            raise ContextError(
                f"the id {shown(text)} differs from {shown(str(self.given[other]))} only in letter case, spacing, "
                "punctuation or leading zeros, so they may or may not be one person; write one patient's id in one "
                "way, and give two patients ids that differ more"
            )
        return len(self.given), text, outline

    def add_column(self, table: Table, name: str, patients: IdColumn) -> Ints:
        """Each row's number."""
        numbers: list[int] = []
        try:
            for id_ in patients.ids:
                numbers.append(self.add(id_))
        except ContextError as error:
            table.refuse(name, patients.index == len(numbers), str(error))
        return np.array([*numbers, UNNAMED])[patients.index]

    def forget_latest(self) -> None:
        """Take back a newcomer whose visit was refused, so that their id stands in nobody's way."""
        self.given.pop()
        for found in (self.numbers, self._outlines):
            while found and next(reversed(found.values())) == len(self.given):
                found.popitem()
