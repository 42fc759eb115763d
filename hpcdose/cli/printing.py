"""How the commands print. Users' text is printed as text, never as markup or terminal codes."""

import contextlib
import json
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from ..reports.wording import printable

_SECONDS_BETWEEN_LINES = 30


def say(text: str) -> None:
    Console(soft_wrap=True).print(Text(printable(text)))


def warn(text: str) -> None:
    Console(soft_wrap=True, stderr=True).print(Text(printable(text)))


def print_grid(header: Sequence[str], rows: Iterable[Sequence[str]], *, whole: str = "") -> None:
    """A table that fits the terminal, where the column named `whole` is never broken across lines."""
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False)
    for place, name in enumerate(header):
        justify = "right" if place else "left"
        grid.add_column(Text(printable(name)), justify=justify, overflow="fold", no_wrap=name == whole)  # type: ignore[arg-type]
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=400)).print(grid)


def print_json(data: object) -> None:
    def finite(item: object) -> object:
        if isinstance(item, dict):
            return {name: finite(part) for name, part in item.items()}
        if isinstance(item, list | tuple):
            return [finite(part) for part in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    print(json.dumps(finite(data), allow_nan=False))


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """Progress on standard error: a bar on a terminal, and otherwise a line now and then in a long run."""
    from rich.progress import Progress

    console, last_line = Console(stderr=True), math.inf
    bar = Progress(console=console, transient=True)
    task = bar.add_task("Compiling (first run only)", total=None)

    def advance(done: int, total: int) -> None:
        nonlocal last_line
        bar.update(task, description="Dosing", completed=done, total=total)
        last_line = min(last_line, time.monotonic()) if done else last_line  # compiling does not count
        if not console.is_terminal and done < total and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            console.print(f"{done:,} of {total:,} patients", highlight=False)

    with bar if console.is_terminal else contextlib.nullcontext():
        yield advance
