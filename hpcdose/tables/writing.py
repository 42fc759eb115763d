"""Writing CSV that is safe to open in a spreadsheet."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence

from ..errors import FileError
from ..files import PathLike, as_path, replacing
from .cells import FORMULA_SIGNS

_PLAIN_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
# In cells that each follow a NUL: the start of one that may need an apostrophe.
_MAY_RUN = re.compile(rf"\0(?:[\s{re.escape(FORMULA_SIGNS.replace('-', ''))}]|-(?![\d.,]+\0))")


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula."""
    risky = cell.lstrip()[:1] in tuple(FORMULA_SIGNS) or cell[:1] in tuple("\t\r\n")
    return f"'{cell}" if risky and not _PLAIN_NUMBER.fullmatch(cell.strip()) else cell


def check_csv_name(path: PathLike) -> None:
    """Under a workbook's name, CSV would destroy the workbook, and could not be read back."""
    if as_path(path).suffix.lower() not in (".csv", ".txt", ""):
        raise FileError(f"the table is written as CSV; end {path} in .csv")


def write_csv(
    path: PathLike, rows: Iterable[Sequence[str | float | None]], separator: str = ",", *, private: bool = True
) -> None:
    """Write whole or not at all, with a byte-order mark so that Excel reads it as UTF-8."""
    remaining = iter(rows)
    with replacing(path, private=private) as stream:
        stream.write("\ufeff".encode())
        while block := list(itertools.islice(remaining, 1000)):
            texts = [cell for row in block for cell in row if isinstance(cell, str)]
            if _MAY_RUN.search("\0".join(["", *texts, ""])):
                block = [[as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in block]
            text = io.StringIO()
            csv.writer(text, delimiter=separator).writerows(block)
            stream.write(text.getvalue().encode(errors="backslashreplace"))
