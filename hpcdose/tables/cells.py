"""What a cell's text means: a name, a category, a number, a reading beyond a limit, or nothing."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from ..arrays import Floats

# The ways to write "not known". "None" is no number either, but as a category it is an answer.
UNKNOWNS = frozenset({"", ".", "na", "n/a", "nan", "null", "<na>", "nat"})
BLANKS = UNKNOWNS | {"none"}
TRUTHS = dict.fromkeys(("no", "n", "false"), 0.0) | dict.fromkeys(("yes", "y", "true"), 1.0)

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)  # a thousand, or three decimals
_DECIMAL = re.compile(rf"(?!{GROUPED.pattern}\Z){NUMBER.pattern}", re.ASCII)
# Thousands marks that cannot be decimal: spaces, apostrophes, or one mark followed by the other.
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([ '’]|,(?=.*\.)|\.(?=.*,))\d{3}(\1\d{3})*([.,]\d+)?", re.ASCII)
_WHOLE = re.compile(r"(-?\d+)(?:[.,]0{1,2})?", re.ASCII)
# Full-width forms, and characters of no width. NFKC would also turn 10² into 102.
_LOOKALIKES = {0xFEE0 + code: code for code in range(0x21, 0x7F)} | dict.fromkeys([0x200B, 0x2060, 0xFEFF])
FORMULA_SIGNS = "=+-@＝＋－＠"
_SIGN = re.compile(r"^(?:(<=?|≤|below|less than)|>=?|≥|above|greater than) ?")
# A limit with no number. After a sign, its own name will do.
_UNDER = re.compile(r"<?(blq|bql|bl?loq|blod|bdl|not detected|undetectable)|<(the )?(l?lo[qd]|[dq]l|limit)")
_OVER = re.compile(r">?(alq|aql|au?loq)|>(the )?(u?loq|ql|limit)")

_FORMULA = "not a number; correct the formula, or open the workbook in a spreadsheet and save it to store its results"
_DOUBTFUL = "the mark may be for decimals or for thousands; use one decimal mark and no thousands marks"
_WORDS = (
    "not a number; write it in digits, with no unit or note. Remove a row of units or labels, list a covariate's "
    "categories in the design, and rename a column that is not to be read"
)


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
    """One cell's number, taking its mark as decimal, or NaN."""
    return float(bare(cell).replace(",", ".")) if is_number(cell) else np.nan


def split_limit(cell: str) -> tuple[str, int]:
    """A reading's number, and its side: -1 for `<0.05`, 1 for `>30`, and else 0. `BLQ` states no number."""
    text = _SIGN.sub(lambda sign: "<" if sign[1] else ">", key(cell))
    if side := bool(_OVER.fullmatch(text)) - bool(_UNDER.fullmatch(text)):
        return "", side
    return (text[1:], 1 if text[0] == ">" else -1) if text[:1] in ("<", ">") and is_number(text[1:]) else (cell, 0)


def limit_text(number: str, side: int) -> str:
    """The inverse of `split_limit`."""
    return "BLQ" if side < 0 and number in ("0", "0.0") else ("", ">", "<")[side] + number.removesuffix(".0")


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some cell shows to be decimal."""
    return {"," if "," in c else "." for c in cells if ("," in c or "." in c) and _DECIMAL.fullmatch(c)}


def parse_numbers(cells: list[str], usual_mark: str | None) -> tuple[Floats, dict[str, list[bool]]]:
    """A column's numbers, with NaN for a blank, and for each fault the cells that have it.

    A cell such as 1,234 is in doubt, unless the others show which mark is decimal, or else there is a usual one.
    """
    cells = [*map(bare, cells)]
    marks, meanings = decimal_marks(cells) or {usual_mark or ""}, dict.fromkeys(BLANKS, np.nan) | TRUTHS
    values = [float(cell.replace(",", ".")) if NUMBER.fullmatch(cell) else meanings.get(cell) for cell in cells]
    amounts = any(value not in (0, 1) and cell not in meanings for cell, value in zip(cells, values, strict=True))
    return np.array(values, np.float64), {
        _FORMULA: [cell.startswith(("#", "=")) for cell in cells],
        _WORDS: [value is None for value in values],
        _DOUBTFUL: [bool(GROUPED.fullmatch(cell)) and marks != {cell[-4]} for cell in cells],
        "a yes or no among amounts; write the amount in digits": [amounts and cell in TRUTHS for cell in cells],
    }
