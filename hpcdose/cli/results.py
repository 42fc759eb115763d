"""Simulated trials, as the commands print them: what patients got, and then the risk that they ran."""

import math
from collections.abc import Iterator, Mapping
from typing import cast

from ..policy.config import Config
from ..reports.wording import order_note, promise
from ..simulation.results import Estimate, Result, visit_rows
from .printing import print_grid, say

_MOST_VISITS = 12


def print_results(results: Mapping[str, Result]) -> None:
    first = next(iter(results.values()))
    settings = first.settings
    size = f"{settings['trials']:,} × {settings['rounds']:,} {'patients' if first.by_visit is None else 'visits'}"
    say(f"{size}, seed {settings['seed']}, hpcdose {settings['version']}")
    if note := order_note(results):
        say(note)
    columns = [dict(_figures(result)) for result in results.values()]
    print_grid(["", *results], ([label, *(column.get(label, "") for column in columns)] for label in columns[0]))
    for line in dict.fromkeys(promise(r.design) for r in results.values() if isinstance(r.design, Config)):
        say(line)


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
