"""What saving a table over a file would lose."""

import collections
import csv
import io
from pathlib import Path

import numpy as np

from ..arrays import Floats
from ..errors import DosingError, shown
from ..files import read_text
from ..kernels.rule import PRINTING_ERROR
from .cells import NO, UNKNOWNS, YES, as_number, category_key, distinct, is_number, key, with_point
from .delimited import parse_delimited
from .reading import LARGEST_CSV
from .table import Table

# A trial's record words these in its own way. What is only the default is as good as blank.
_SYNONYMS = {"source": {"policy": ""}, "lost": dict.fromkeys(NO, "") | dict.fromkeys(YES, "yes")}


def first_loss(file: Path, new: Table) -> str | None:
    """Something in the file that the table lacks. Rows may be added or reordered, and blanks filled in."""
    try:
        text = read_text(file, LARGEST_CSV)
        if not text.strip():
            return None
        old = parse_delimited(text, set(map(key, new.names)), str(file))
        top = next(csv.reader(io.StringIO(text[: 2**20].lstrip("\r\n"), newline=""), delimiter=old.separator))
        if [*map(key, top[: len(old.names)])] != [*map(key, old.names)]:
            return "its title, or a column that has no name"
        if gone := [name for name in old.names if name not in new or name in new.hidden_names]:
            return f"its column {shown(gone[0])}"
        return _first_lost_row(old, new) if len(old) else None
    except (DosingError, csv.Error):
        return "what it holds, which cannot be read as a table"


def _first_lost_row(old: Table, new: Table) -> str | None:
    # A resumed trial numbers its rows and results afresh.
    names = [key(n) for n in old.names if key(n) not in ("sequence", "reported") or not old.holds_numbers(n)]
    names = names or [*map(key, old.names)]
    before, after = (np.column_stack(side) for side in zip(*(_values(old, new, n) for n in names), strict=True))
    shared = min(len(old), len(new))
    changed = (before[:shared] != after[:shared]) & ~np.isnan(before[:shared])
    if "dose" in names and "toxicity" in names:
        # A report brings the dose that was really given, and a placebo's readings.
        dose, toxicity = names.index("dose"), names.index("toxicity")
        changed[np.isnan(before[:shared, toxicity]) & ~np.isnan(after[:shared, toxicity]), dose] = False
        for place in (names.index(name) for name in ("toxicity", "efficacy") if name in names):
            changed[(before[:shared, dose] == 0) & (before[:shared, place] == 0), place] = False
    if (shared == len(old) and not changed.any()) or (row := _unmatched(before, after)) is None:
        return None
    if row < shared and changed[row].sum() == 1:
        name = names[changed[row].argmax()]
        return f"{shown(str(old.column(name)[row]))} under {shown(name)} in its row {old.rows[row]}"
    return f"its row {old.rows[row]}"


def _unmatched(before: Floats, after: Floats) -> int | None:
    """An old row for which no new row is left that has all its cells. The fullest rows choose first."""
    patterns, kinds = np.unique(~np.isnan(before), axis=0, return_inverse=True)
    free = np.ones(len(after), bool)
    for kind in np.argsort(-patterns.sum(axis=1)):
        filled, offered = patterns[kind], collections.defaultdict(list)
        for row, cells in zip(np.flatnonzero(free)[::-1], after[free][::-1, filled].tolist(), strict=True):
            offered[tuple(cells)].append(row)
        for row in np.flatnonzero(kinds.ravel() == kind):
            if not (matches := offered[tuple(before[row, filled].tolist())]):
                return int(row)
            free[matches.pop()] = False
    return None


def _values(old: Table, new: Table, name: str) -> tuple[Floats, Floats]:
    """Both columns as numbers that are equal where the cells mean the same, and NaN for blanks."""
    if name not in _SYNONYMS:
        try:
            before, after = (table.numbers(name, may_be_blank=True) for table in (old, new))
        except DosingError:
            pass
        else:
            return (_as_saved(before, after) if name == "dose" else before), after
    codes: dict[str | float, float] = dict.fromkeys(UNKNOWNS, np.nan) | {0.0: 0.0}

    def coded(table: Table) -> Floats:
        cells, index = distinct(table.column(name))
        words = (_SYNONYMS.get(name, {}).get(folded, folded) for folded in map(category_key, cells))
        meanings = (as_number(word) if is_number(word) else with_point(word) for word in words)
        return np.array([codes.setdefault(meaning, len(codes)) for meaning in meanings], np.float64)[index]

    return coded(old), coded(new)


def _as_saved(doses: Floats, saved: Floats) -> Floats:
    """A dose as printed is saved as its level."""
    levels = np.append(np.unique(saved), np.nan)
    near = levels[np.searchsorted(levels, doses * (1 - PRINTING_ERROR))]
    return np.where(np.isin(doses, levels) | ~(near <= doses * (1 + PRINTING_ERROR)), doses, near)
