"""Writing CSV that is safe to open in a spreadsheet."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from ..errors import FileError
from ..files import CHECKSUM, PathLike, as_path, write_output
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


def csv_blocks(rows: Iterable[Sequence[str | float | None]], separator: str) -> Iterator[bytes]:
    """The rows as CSV, with a byte-order mark so that Excel reads it as UTF-8."""
    remaining = iter(rows)
    yield "\ufeff".encode()
    while block := list(itertools.islice(remaining, 1000)):
        texts = [cell for row in block for cell in row if isinstance(cell, str)]
        if _MAY_RUN.search("\0".join(["", *texts, ""])):
            block = [[as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in block]
        text = io.StringIO()
        csv.writer(text, delimiter=separator).writerows(block)
        yield text.getvalue().encode(errors="backslashreplace")


def write_csv(
    path: PathLike,
    rows: Iterable[Sequence[str | float | None]],
    separator: str = ",",
    *,
    private: bool = True,
    overwrite: bool = False,
) -> None:
    """Write a header and its rows as output. The file's checksum is in a last column, in the first row."""
    ends = itertools.chain(["checksum", CHECKSUM], itertools.repeat(""))
    lines = [[*row, end] for row, end in zip(rows, ends, strict=False)]
    if len(lines) == 1:  # with no rows, it can only be the column's name
        lines[0][-1] = CHECKSUM
    write_output(path, b"".join(csv_blocks(lines, separator)), private=private, overwrite=overwrite)
