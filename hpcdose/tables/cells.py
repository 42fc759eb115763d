"""What a cell's text means: a name, a category, a number, a reading beyond a limit, or nothing."""

import functools
import re
import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ..arrays import Flags, Ints

if TYPE_CHECKING:
    import pyarrow

TEXT = np.dtypes.StringDType()
type Column = NDArray[np.generic]

# The ways to write "not known". "None" is no number either, but as a category it is an answer.
UNKNOWNS = frozenset({"", ".", "na", "n/a", "nan", "null", "<na>", "nat"})
BLANKS = UNKNOWNS | {"none"}
TRUTHS = dict.fromkeys(("no", "n", "false"), 0.0) | dict.fromkeys(("yes", "y", "true"), 1.0)

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)  # a thousand, or three decimals
# Thousands marks that cannot be decimal: spaces, apostrophes, or one mark followed by the other.
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([ '’]|,(?=.*\.)|\.(?=.*,))\d{3}(\1\d{3})*([.,]\d+)?", re.ASCII)
_WHOLE = re.compile(r"(-?\d+)(?:[.,]0{1,2})?", re.ASCII)
# Full-width forms, and characters of no width. NFKC would also turn 10² into 102.
_LOOKALIKES = {0xFEE0 + code: code for code in range(0x21, 0x7F)} | dict.fromkeys([0x200B, 0x2060, 0xFEFF])
FORMULA_SIGNS = "=+-@＝＋－＠"
_BEYOND = re.compile(r"(?:(?P<below><=?|≤|below|less than)|(?P<above>>=?|≥|above|greater than)) ?(?P<limit>.+)")
_LOW_LIMIT = re.compile(r"(the )?(l?lo[qd]|[dq]l|limit)")
_HIGH_LIMIT = re.compile(r"(the )?(u?loq|ql|limit)")
_UNDER = re.compile(r"blq|bql|bl?loq|blod|bdl|not detected|undetectable")
_OVER = re.compile(r"alq|aql|au?loq")


def key(name: object) -> str:
    """A name or category as it is matched: letter case and stray spaces do not count."""
    text = str(name)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_LOOKALIKES)
    return " ".join(text.split()).casefold()


def category_key(cell: object) -> str:
    """As `key`, and 1, 1.0, 1,0 and 001 are one category, since programs turn one into another."""
    folded = key(unguarded(str(cell)))
    whole = _WHOLE.fullmatch(folded)
    return whole[1].lstrip("0") or "0" if whole else folded


def unguarded(cell: str) -> str:
    """A cell without the apostrophe that kept a spreadsheet from running it."""
    return cell[1:] if cell[:1] == "'" and cell[1:].lstrip()[:1] in tuple(FORMULA_SIGNS) else cell


def bare(cell: str) -> str:
    """A cell without the decoration that leaves its number in no doubt."""
    folded = key(cell).replace("−", "-")
    grouped = _THOUSANDS.fullmatch(folded)
    return folded.replace(grouped[1], "") if grouped else folded


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(bare(cell)))


def as_number(cell: str) -> float:
    """One cell's number, taking its mark as decimal, or NaN. `Table.numbers` also refuses a doubtful mark."""
    return float(bare(cell).replace(",", ".")) if is_number(cell) else np.nan


def split_limit(cell: str) -> tuple[str, int]:
    """A reading's number, and its side: -1 for `<0.05`, 1 for `>30`, and else 0. `BLQ` states no number."""
    folded = key(cell)
    found = _BEYOND.fullmatch(folded)
    limit, side = (found["limit"], 1 if found["above"] else -1) if found else (folded, 0)
    if side <= 0 and (_UNDER.fullmatch(limit) or (side and _LOW_LIMIT.fullmatch(limit))):
        return "", -1
    if side >= 0 and (_OVER.fullmatch(limit) or (side and _HIGH_LIMIT.fullmatch(limit))):
        return "", 1
    return (limit, side) if is_number(limit) else (cell, 0)


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some cell shows to be decimal."""
    marks: set[str] = set()
    for cell in cells:
        mark = "," if "," in cell else "." if "." in cell else None
        if mark and mark not in marks and NUMBER.fullmatch(cell) and not GROUPED.fullmatch(cell):
            marks.add(mark)
    return marks


class Text:
    """A column of text that stays with Arrow, which is far quicker than NumPy at all that we do with it."""

    dtype = TEXT

    def __init__(self, array: pyarrow.ChunkedArray) -> None:
        self._array = array

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, rows: Ints | Flags | slice) -> Text:
        if isinstance(rows, slice):
            return Text(self._array[rows])
        return Text(self._array.filter(rows) if rows.dtype == bool else self._array.take(rows))

    @functools.cached_property
    def cells(self) -> Column:
        return np.array(self._array.to_numpy(), TEXT)

    @functools.cached_property
    def distinct(self) -> tuple[list[str], Ints]:
        coded = self._array.dictionary_encode().combine_chunks()
        return coded.dictionary.to_pylist(), coded.indices.to_numpy().astype(np.int64)

    @property
    def filled(self) -> Flags:
        from pyarrow import compute

        return np.asarray(compute.not_equal(compute.utf8_trim_whitespace(self._array), "").to_numpy(), bool)

    @property
    def is_even(self) -> bool:
        """Whether all the cells that are not empty have one length."""
        from pyarrow import compute

        return len({*compute.unique(compute.binary_length(self._array)).to_pylist()} - {0}) <= 1

    def cast(self, kind: str) -> Column | None:
        """The column as this Arrow type, or None unless every cell is empty or plainly of that type."""
        from pyarrow import ArrowInvalid, compute

        empty = compute.equal(self._array, "")
        cells = compute.if_else(empty, None, self._array) if compute.any(empty).as_py() else self._array
        try:
            cells[:100].cast(kind)  # failing is slow, so fail early
            return np.asarray(cells.cast(kind).to_numpy())
        except ArrowInvalid:
            return None


def as_array(column: Column | Text) -> Column:
    return column.cells if isinstance(column, Text) else column


def as_text(column: Column | Text) -> Column:
    """The cells as a CSV file would hold them."""
    if (cells := as_array(column)).dtype.kind in "OS":
        return np.array([*map(str, cells)], TEXT)
    return np.where(cells != cells, "", cells.astype(TEXT))


def distinct(column: Column | Text) -> tuple[list[str], Ints]:
    """A column's different cells as text, in order of appearance, and each row's index among them."""
    if isinstance(column, Text):
        return column.distinct
    if column.dtype.kind in "biufM":
        cells, first, index = np.unique(column, return_index=True, return_inverse=True)
        order = np.argsort(first)
        return cells[order].astype(TEXT).tolist(), np.argsort(order)[index]
    texts = column.tolist() if column.dtype.kind in "TU" else [*map(str, column)]
    places = {cell: place for place, cell in enumerate(dict.fromkeys(texts))}
    return [*places], np.fromiter(map(places.__getitem__, texts), np.int64, len(texts))


def labels(column: Column | Text) -> tuple[list[str], Ints]:
    """As `distinct`, with cells matched as categories and named by their first spelling. An unknown's index is -1."""
    cells, index = distinct(column)
    keys = [*map(category_key, cells)]
    places = {folded: place for place, folded in enumerate(dict.fromkeys(k for k in keys if k not in UNKNOWNS))}
    spellings = dict(zip(reversed(keys), reversed(cells), strict=True))
    names = [" ".join(unguarded(spellings[folded]).split()) for folded in places]
    return names, np.array([places.get(folded, -1) for folded in keys], dtype=np.int64)[index]
