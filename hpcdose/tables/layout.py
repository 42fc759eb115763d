"""Where a table lies among what people put around it: titles above, and totals below."""

import re
from collections.abc import Sequence

import numpy as np

from ..arrays import Floats
from ..errors import LimitError, TableError, shown
from .cells import BLANKS, bare, is_number, key
from .table import MOST_ROWS, Table

ROWS_SEARCHED, MOST_CELLS = 100, 200_000_000
_SUMMARY = re.compile(
    r"(grand |sub-? ?)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|overall|all|mean|avg|average|mittelwert"
    r"|moyenne|median|min|max|minimum|maximum|sd|count)\W*(\(?n ?= ?\d+\)?|\(.*\))?\W*"
)


def header_of(rows: Sequence[Sequence[str]], wanted: set[str]) -> tuple[tuple[int, int], int]:
    """The header's merit and index: the first row with the most expected names or, with none, the most words."""

    def merit(row: Sequence[str]) -> tuple[int, int]:
        found, filled = len(wanted & set(map(key, row))), sum(bool(cell.strip()) for cell in row)
        return found, 1 if found else min(filled, 1) if any(map(is_number, row)) else 2 * filled

    merits = [merit(row) for row in rows]
    best = max(merits, default=(0, 0))
    return best, merits.index(best) if merits else 0


def find_header(head: Sequence[Sequence[str]], numbers: Sequence[int], wanted: set[str], origin: str) -> int:
    """The index of the column names among the first rows, which have these `numbers`. No patient may be above it."""
    merit, place = header_of(head, wanted)
    if merit == (0, 0):
        raise TableError(f"{origin} is empty; it needs a row of column names")
    names = [*map(key, head[place])]
    shapes = {_shape(row) for row in head[place + 1 :]}
    for number, row in zip(numbers, head[:place], strict=False):
        shape = _shape(row)
        expected = sum(kind == "9" and name in wanted for kind, name in zip(shape, names, strict=False))
        wide = 2 * len(shape.replace(" ", "")) >= sum(map(bool, names))
        if expected >= 2 or (wide and shape.count("9") >= 2) or (shape in shapes and "9" in shape and len(shape) > 2):
            raise TableError(
                f"{origin}, row {number}: data above the column names in row {numbers[place]}, as a sort can leave "
                "it; move the names back to the top, or remove the row"
            )
    return place


def _shape(row: Sequence[str]) -> str:
    return "".join("9" if is_number(cell) else "a" if cell.strip() else " " for cell in row).rstrip()


def check_extent(rows: int, columns: int, origin: str) -> None:
    if rows > MOST_ROWS or rows * columns > MOST_CELLS:
        raise LimitError(f"{origin} is past the limit of {MOST_ROWS:,} rows or {MOST_CELLS:,} cells; split it")


def refuse_summaries(table: Table) -> None:
    """A row of totals would be learnt as a patient who tolerated everyone's doses at once. Nor are units one."""
    if len(table) < 2:
        return
    first, second = ([key(column[row]) for column in table.cells] for row in (0, 1))
    words = sum(is_number(below) and cell not in BLANKS for cell, below in zip(first, second, strict=True))
    if words >= 2 and not any(map(is_number, first)):
        raise TableError(f"{table.where(0)} has no numbers, and seems to hold units or labels; remove the row")
    # Subtotals can be anywhere, but have a label.
    early = table.cells[0][:2000].tolist() if table.cells[0].dtype.kind in "TUO" else []
    labelled = {cell for cell in set(early) if _SUMMARY.fullmatch(key(cell))}
    rows = [row for row, cell in enumerate(early) if cell in labelled][:5]
    for row in sorted({*rows, *range(max(len(table) - 5, 1), len(table))}):
        if why := _why_a_summary(table, row):
            raise TableError(f"{table.where(row)}: {why}; remove the row")


def _why_a_summary(table: Table, row: int) -> str | None:
    cells = [key(column[row]) for column in table.cells]
    place = next((place for place, cell in enumerate(cells) if cell not in BLANKS), 0)
    labelled = bool(_SUMMARY.fullmatch(cells[place]))
    near = table.cells[place if labelled else 0][max(row - 20, 0) : row or 20]
    others = [cell for cell in map(key, near) if not _SUMMARY.fullmatch(cell)]
    numbered = bool(others) and all(any(map(str.isdigit, cell)) for cell in others)
    # "Total" may also be a category, as of a resection, so the label alone settles it only among identifiers.
    identifiers = numbered or 6 <= len(others) == len(set(others))
    if labelled and (identifiers or (place and all(table.cells[0][:row].astype(bool)))):
        return f"{shown(cells[place].rstrip(':'))} is a summary, not a patient"
    stands_out = labelled or (numbered and not any(map(str.isdigit, cells[0])))
    stands_out |= cells[0] in BLANKS and not BLANKS & set(others)
    if "sequence" in table and row and _follows(*map(key, table.column("sequence")[row - 1 : row + 1])):
        return None
    if not row or not (stands_out or (row >= 3 and is_number(cells[0]))):
        return None
    sums = means = 0
    for name, cell in zip(table.names, cells, strict=True):
        if (values := _numbers(table, name) if is_number(cell) else None) is None:
            continue
        value, above = values[row], values[:row][~np.isnan(values[:row])]
        if not len(above):
            continue
        rounding = 0.5 * 10.0 ** -len(re.sub(r"^[^.,]*[.,]?", "", bare(cell))) + 1e-9 * abs(value)
        if abs(value - above.sum()) <= min(rounding, 0.01 * abs(value)):
            sums += bool(labelled or abs(value) > np.abs(above).max())
        elif stands_out and min(abs(value - above.mean()), abs(value - np.median(above))) <= rounding:
            means += bool(labelled or np.ptp(above) > 2 * rounding)
        else:
            return None
    if sums + means >= (1 if labelled or (sums and stands_out) else 2):
        return "its numbers are the sums or means of those above, so it is a summary, not a patient"
    return None


def _follows(before: str, after: str) -> bool:
    return before.isdecimal() and after.isdecimal() and int(after) == int(before) + 1


def _numbers(table: Table, name: str) -> Floats | None:
    try:
        return table.numbers(name, may_be_blank=True)
    except TableError:
        return None
