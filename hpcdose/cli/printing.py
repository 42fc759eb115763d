"""How the commands print. Users' text is printed as text, never as markup or terminal codes."""

import contextlib
import json
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import cast

import rich.progress
import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from ..policy import Config
from ..reports.wording import count_note, order_note, printable, promise
from ..simulation.results import Estimate, Result, visit_rows

_SECONDS_BETWEEN_LINES, _MOST_VISITS = 30, 12


def say(*lines: str, stderr: bool = False) -> None:
    for line in lines:
        Console(soft_wrap=True, stderr=stderr).print(Text(printable(line)))


def print_grid(header: Sequence[str], rows: Iterable[Sequence[str]], *, labels: int = 1) -> None:
    """No cell is broken across lines. A table that is too wide comes in parts, each with the first `labels` columns."""
    console, parts = Console() if Console().is_terminal else Console(width=400), [[*range(labels)]]
    columns = [[*map(printable, column)] for column in zip(header, *rows, strict=True)]
    widths = [2 + max(map(len, [*name.split(), *cells, ""])) for name, *cells in columns]
    for at in range(labels, len(columns)):
        is_full = len(parts[-1]) > labels and sum(widths[place] for place in (*parts[-1], at)) > console.width
        parts[-1:] = [parts[-1], [*range(labels), at]] if is_full else [[*parts[-1], at]]
    for part in parts:
        grid = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for at in part:
            width = widths[at] - 2 if console.is_terminal else None
            grid.add_column(Text(columns[at][0]), justify="right" if at else "left", width=width, overflow="fold")
        for row in zip(*(columns[at][1:] for at in part), strict=True):
            grid.add_row(*map(Text, row))
        console.print(grid)


def print_json(data: object) -> None:
    """JSON has no NaN or infinity, so they become null."""
    print(json.dumps(json.loads(json.dumps(data), parse_constant=lambda _: None)))


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """Progress on standard error: a bar on a terminal, and otherwise a line now and then in a long run."""
    console, last_line = Console(stderr=True), math.inf
    bar = rich.progress.Progress(console=console, transient=True)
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


def print_results(results: Mapping[str, Result]) -> None:
    """What patients got, the risk that they ran, and where trials ended."""
    settings = (first := next(iter(results.values()))).settings
    size = f"{settings['trials']:,} × {settings['rounds']:,} {'patients' if first.by_visit is None else 'visits'}"
    say(f"{size}, seed {settings['seed']}, hpcdose {settings['version']}", *filter(None, [order_note(results)]))
    columns = [dict(_figures(result)) for result in results.values()]
    print_grid(["", *results], ([label, *(column.get(label, "") for column in columns)] for label in columns[0]))
    for name, result in results.items():
        for group, levels in result.by_level.items() if isinstance(result.design, Config) else ():
            rows = {
                "trials that end here": [f"{level.final.mean:.1%}" for level in levels.values()],
                "patients": [f"{level.patients:.1f}" for level in levels.values()],
                "overdosed": [f"{level.overdoses:.1f}" for level in levels.values()],
            }
            header = [f"{name}, {group}", *(f"{dose:g}" if dose else "none" for dose in levels)]
            print_grid(header, ([label, *cells] for label, cells in rows.items()))
    say(*dict.fromkeys(promise(r.design) + count_note(r) for r in results.values() if isinstance(r.design, Config)))


def _figures(result: Result) -> Iterator[tuple[str, str]]:
    yield "mean dose", f"{result.dose:.4g}"
    yield "given nothing", f"{Estimate(mean=1 - result.dosed_rate.mean, error=result.dosed_rate.error):.2%}"
    yield "overdosed", f"{result.overdose_rate:.2%}"
    groups = {name: rate for name, rate in result.subgroups.items() if not math.isnan(rate.mean)}
    if len(result.subgroups) > 1:
        yield "  in the worst group", f"{max(groups.values(), key=lambda rate: rate.mean):.2%}" if groups else ""
    for name in result.subgroups:
        yield f"  {name}", f"{groups[name]:.2%}" if name in groups else ""
    yield "  of those dosed", f"{result.overdose_rate_dosed:.2%}" if result.dosed_rate.mean else ""
    # With fewer patients to a cohort, the highest of so many rates is mostly chance.
    if cast(int, result.settings["trials"]) * cast(int, result.settings["cohort"]) >= 1000:
        yield "  in the worst cohort", f"{result.worst_cohort:.2%}"
    if result.by_visit is not None:
        yield "  more than once", f"{result.repeat_overdose_rate:.2%}"
    for visits, figures in list(visit_rows(result).items())[:_MOST_VISITS]:
        yield f"visit {visits}: dose, overdosed", f"{figures['dose'].mean:.4g}, {figures['overdose_rate'].mean:.1%}"
    yield "under-dosed", f"{result.underdose_rate:.2%}"
    yield "brake fired", f"{result.brake_rate:.1%}"
    if result.efficacy_stated:
        yield "mean efficacy", f"{result.efficacy:.4g}"
        yield "regret", f"{result.regret:.5g}"
