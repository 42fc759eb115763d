"""Writing CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from ..files import PathLike, replacing

_PLAIN_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula."""
    risky = cell.lstrip()[:1] in tuple("=+-@＝＋－＠") or cell[:1] in tuple("\t\r\n")
    return f"'{cell}" if risky and not _PLAIN_NUMBER.fullmatch(cell.strip()) else cell


def write_csv(
    path: PathLike, rows: Iterable[Sequence[str | float | None]], separator: str = ",", *, private: bool = True
) -> None:
    """Write whole or not at all, with a byte-order mark so that Excel reads it as UTF-8."""
    with replacing(path, private=private) as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8-sig", newline="")
        writer = csv.writer(text, delimiter=separator)
        writer.writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
        text.detach()
