"""Reading a table from a file, as people save it."""

import re
from collections.abc import Collection
from pathlib import Path

import attrs

from ..errors import TableError, shown
from ..extras import needs
from ..files import PathLike, as_path, read_text, reading
from .cells import key
from .delimited import parse_delimited
from .layout import check_extent, refuse_summaries
from .table import Table, as_table
from .workbooks import WORKBOOKS, read_workbook

LARGEST_CSV, LARGEST_WORKBOOK = 2 * 2**30, 512 * 2**20
_WITH_SHEET = re.compile(rf"(.+(?:{'|'.join(map(re.escape, WORKBOOKS))}))#(.+)", re.IGNORECASE)


def read_table(path: PathLike, *, expect: Collection[str] = (), sheet: str | None = None) -> Table:
    """Read a table, for any call that takes one. Those calls also take the path itself.

    Rows are numbered as a spreadsheet shows them. Empty rows and columns, and titles, are passed over. Whatever
    could be read in two ways is refused, with its row.

    Args:
        path: A CSV or other delimited text file, which may be gzipped, a workbook, or a Parquet file.
            `"trial.xlsx#record"` names a workbook's sheet.
        expect: Names of columns. The header is the early row that holds the most of them.
        sheet: The workbook's sheet. By default, the one visible sheet with the expected columns.
    """
    file, named = file_and_sheet(path)
    wanted, sheet = {key(name) for name in ([expect] if isinstance(expect, str) else expect)}, sheet or named
    if file.suffix.lower() in WORKBOOKS:
        with reading(file, LARGEST_WORKBOOK):
            table = read_workbook(file, wanted, sheet)
    elif sheet is not None:
        raise TableError(f"{file} is not a workbook, so it has no sheet {shown(sheet)}; leave the sheet out")
    elif file.suffix.lower() in (".parquet", ".pq"):
        with reading(file, LARGEST_CSV):
            table = _read_parquet(file)
    else:
        table = parse_delimited(read_text(file, LARGEST_CSV), wanted, str(file))
    refuse_summaries(table)
    return table


def file_and_sheet(path: PathLike) -> tuple[Path, str | None]:
    """The file that a path means, and the sheet that follows its #, if any."""
    file = as_path(path)
    found = _WITH_SHEET.fullmatch(str(file))
    return (Path(found[1]), found[2]) if found and not file.exists() else (file, None)


def _read_parquet(file: Path) -> Table:
    with needs("parquet"):
        from pyarrow import ArrowException, parquet  # type: ignore[import-untyped]

    try:
        with parquet.ParquetFile(file) as source:
            check_extent(source.metadata.num_rows, source.metadata.num_columns, str(file))
            table = as_table(source.read())
    except ArrowException as error:
        raise TableError(f"{file} is not a Parquet file that can be read ({error}); save it again") from None
    assert table is not None
    return attrs.evolve(table, rows=table.rows + 2, origin=str(file))  # as its CSV would be numbered
