"""What the commands print. Users' text is printed as text, never as markup or terminal codes."""

import contextlib
import decimal
import json
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs
from rich import box
from rich.console import Console
from rich.progress import Progress as ProgressBar
from rich.table import Table as Grid
from rich.text import Text

from ..kernels.backend.compile import Ints
from ..kernels.codes import Reason
from ..policy.config import Config
from ..reports.wording import DISCLAIMER, promise
from ..simulation.results import Result
from ..simulation.workers import Progress
from ..trials.auditing import Audit, Verdict
from ..trials.recommending import Recommendation

MOST_PRINTED = 200
_TOTALS = {
    "dose": ("mean dose", ".4g"),
    "efficacy": ("mean efficacy", ".4g"),
    "regret": ("regret", ".5g"),
    "dosed_rate": ("given a dose", ".2%"),
    "underdose_rate": ("under-dosed", ".2%"),
    "overdose_rate": ("overdosed", ".3%"),
    "overdose_rate_dosed": ("  of those dosed", ".3%"),
    "worst_cohort": ("  in the worst cohort", ".2%"),
}


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def say(text: str) -> None:
    Console(soft_wrap=True).print(Text(printable(text)))


def warn(text: str) -> None:
    Console(soft_wrap=True, stderr=True).print(Text(printable(text)))


def print_grid(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False)
    for place, name in enumerate(header):
        grid.add_column(Text(printable(name)), justify="right" if place else "left", overflow="fold")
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
def progress_bar() -> Iterator[Progress]:
    """Progress on standard error: a bar on a terminal, and otherwise a line every ten seconds."""
    console, last_line = Console(stderr=True), time.monotonic()
    with ProgressBar(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Compiling (first run only)", total=None)

        def advance(done: int, total: int) -> None:
            nonlocal last_line
            bar.update(task, description="Dosing", completed=done, total=total)
            if not console.is_terminal and time.monotonic() - last_line > 10:
                last_line = time.monotonic()
                console.print(f"{done:,} of {total:,} patients", highlight=False)

        yield advance


def print_results(results: Mapping[str, Result]) -> None:
    first = next(iter(results.values()))
    settings = first.settings
    size = f"{settings['trials']:,} × {settings['rounds']:,} patients"
    say(f"{size}, seed {settings['seed']}, hpcdose {settings['version']}")
    totals = {name: shown for name, shown in _TOTALS.items() if name != "worst_cohort" or settings["trials"] != 1}
    rows = [
        [label, *(format(r.totals[name], spec) for r in results.values())] for name, (label, spec) in totals.items()
    ]
    rows += [
        [f"  {group}", *(format(r.subgroups[group], ".3%") for r in results.values())] for group in first.subgroups
    ]
    rows.append(["brake fired", *(format(r.brake_rate, ".1%") for r in results.values())])
    print_grid(["", *results], rows)
    for line in dict.fromkeys(promise(r.design) for r in results.values() if isinstance(r.design, Config)):
        say(line)


def audit_as_dict(audit: Audit) -> dict[str, object]:
    findings = [attrs.asdict(f) | {"rate": f.rate, "verdict": f.verdict.value} for f in audit.findings]
    summary = {
        name: item for name, item in attrs.asdict(audit).items() if name not in ("overall", "by_dose", "subgroups")
    }
    return {"verdict": audit.verdict.value, "findings": findings} | summary


def print_audit(audit: Audit) -> None:
    print_grid(
        ["group", "dosed", "overdosed", "rate", "evidence", "needed", "verdict"],
        (
            [
                f.group,
                f"{f.patients:,}",
                f"{f.overdoses:,}",
                f"{f.rate:.2%}",
                f"{f.evidence:.3g}",
                f"{f.needed:,.0f}",
                f.verdict.value,
            ]
            for f in audit.findings
        ),
    )
    if audit.verdict is Verdict.EXCEEDED:
        say(f"EXCEEDED: the overdose rate is above {audit.delta:g} in the groups marked.")
    elif audit.verdict is Verdict.INCONCLUSIVE:
        say("No verdict: there is too little to judge.")
    elif audit.verdict is Verdict.NO_OUTCOMES:
        say("No verdict: no dosed patient has an outcome yet.")
    else:
        say(f"Compatible with an overdose rate of {audit.delta:g}. That is no proof of safety.")
    say(f"Left out: {audit.undosed:,} zero doses, {audit.external:,} external and {audit.lost:,} lost.")
    say(f"Pending, and counted as not overdosed: {audit.pending:,}.")
    slope = audit.proportionality
    figures = (
        "" if math.isnan(slope.slope) else f"{slope.slope:.3f} (95% interval {slope.low:.3f} to {slope.high:.3f}); "
    )
    say(f"Slope of log toxicity on log dose: {figures}{slope.note}.")


def rounded_down(dose: float) -> str:
    """Six digits of a dose. Someone may give what is printed, so it is never rounded up."""
    return f"{decimal.Context(6, decimal.ROUND_DOWN).create_decimal(repr(dose)).normalize():f}"


def _listed(rows: Ints) -> str:
    return ", ".join(map(str, rows[:20])) + (f" and {len(rows) - 20:,} more" if len(rows) > 20 else "")


def print_recommendation(advice: Recommendation, labels: Mapping[str, Sequence[str]]) -> None:
    decisions = advice.decisions
    shown = (decisions[row] for row in range(min(len(decisions), MOST_PRINTED)))
    print_grid(
        [*labels, "dose", "reason"],
        ([*names, rounded_down(d.dose), str(d.reason)] for d, *names in zip(shown, *labels.values(), strict=True)),
    )
    if len(decisions) > MOST_PRINTED:
        say(f"These are the first {MOST_PRINTED} of {len(decisions):,} patients; for all, use --out or --json.")
    for reason in map(Reason, sorted(set(decisions.reason.tolist()))):
        say(f"{reason}: {reason.explanation}")
    say(f"Rows of the record learnt from: {advice.state.counts.patients:,}.")
    if advice.unused_columns:
        say(f"Columns of the record not used: {', '.join(advice.unused_columns)}.")
    for rows, what in (
        (advice.waiting_for, "Rows waiting for an outcome:"),
        (advice.held_back, "Rows held back until those arrive:"),
        (advice.lost, "Rows left out as lost:"),
        (advice.unlearnt_overdoses, "WARNING: these doses do not yet allow for the overdoses in rows:"),
    ):
        if len(rows):
            say(f"{what} {_listed(rows)}.")
    say(f"{promise(advice.state.config)} {DISCLAIMER}")
