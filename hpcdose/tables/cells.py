"""What one cell's text means: a name, a category, a number or nothing."""

import re
import unicodedata
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..arrays import Ints

TEXT = np.dtypes.StringDType()
Column: TypeAlias = NDArray[np.generic]

# The ways to write "not known". "None" is no number either, but as a category it is an answer.
UNKNOWNS = frozenset({"", ".", "na", "n/a", "nan", "null", "<na>", "nat"})
BLANKS = UNKNOWNS | {"none"}
NO, YES = ("no", "n", "false", "0"), ("yes", "y", "true", "1", "x", "lost")

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)  # a thousand, or three decimals
# Thousands marks that cannot be decimal: spaces, apostrophes, or one mark followed by the other.
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([ '’]|,(?=.*\.)|\.(?=.*,))\d{3}(\1\d{3})*([.,]\d+)?", re.ASCII)
_WHOLE = re.compile(r"(-?\d+)(?:[.,]0{1,2})?", re.ASCII)
# Full-width forms, and characters of no width. NFKC would also turn 10² into 102.
_LOOKALIKES = {0xFEE0 + code: code for code in range(0x21, 0x7F)} | dict.fromkeys([0x200B, 0x2060, 0xFEFF])
FORMULA_SIGNS = "=+-@＝＋－＠"
_TRUTHS = {"true": "1", "false": "0"}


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
    return folded.replace(grouped[1], "") if grouped else _TRUTHS.get(folded, folded)


def with_point(cell: str) -> str:
    """A cell with any decimal comma as a point."""
    return cell if "." in cell else cell.replace(",", ".")


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(bare(cell)))


def as_number(cell: str) -> float:
    """One cell's number, taking its mark as decimal, or NaN. `Table.numbers` also refuses a doubtful mark."""
    return float(with_point(bare(cell))) if is_number(cell) else np.nan


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some cell shows to be decimal."""
    marks: set[str] = set()
    for cell in cells:
        mark = "," if "," in cell else "." if "." in cell else None
        if mark and mark not in marks and NUMBER.fullmatch(cell) and not GROUPED.fullmatch(cell):
            marks.add(mark)
    return marks


def distinct(column: Column) -> tuple[list[str], Ints]:
    """A column's different cells as text, in order of appearance, and each row's index among them."""
    if column.dtype.kind in "biufM":
        cells, first, index = np.unique(column, return_index=True, return_inverse=True)
        order = np.argsort(first)
        return cells[order].astype(TEXT).tolist(), np.argsort(order)[index]
    texts = (column if column.dtype.kind in "TUS" else column.astype(TEXT)).tolist()
    places = {cell: place for place, cell in enumerate(dict.fromkeys(texts))}
    return [*map(str, places)], np.fromiter(map(places.__getitem__, texts), np.int64, len(texts))


def labels(column: Column) -> tuple[list[str], Ints]:
    """As `distinct`, with cells matched as categories and named by their first spelling. An unknown's index is -1."""
    cells, index = distinct(column)
    keys = [*map(category_key, cells)]
    places = {folded: place for place, folded in enumerate(dict.fromkeys(k for k in keys if k not in UNKNOWNS))}
    spellings = dict(zip(reversed(keys), reversed(cells), strict=True))
    names = [" ".join(unguarded(spellings[folded]).split()) for folded in places]
    return names, np.array([places.get(folded, -1) for folded in keys], dtype=np.int64)[index]
