"""A study's tidy CSV, and its self-contained HTML report."""

import base64
import contextlib
import math
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..extras import needs
from ..files import PathLike, as_path, check_output, make_folder, write_output
from ..settings.assumptions import normal_quantile
from ..settings.checks import one_of
from ..simulation.designs import FixedDose, Oracle, config_of
from ..simulation.plan import parse_delay
from ..simulation.results import DOSE_SHARES, Estimate, Result, visit_rows
from ..simulation.scenarios.patients import EVERYONE
from ..simulation.scenarios.synthetic import Risks
from ..simulation.scenarios.tables import Replay
from ..simulation.scenarios.visits import beneath
from ..simulation.studies import Study, StudyResults
from ..tables.delimited import write_csv
from ..version import __version__
from .plots import image_of, plot
from .wording import (
    DISCLAIMER,
    Units,
    count_note,
    design_rows,
    has_one_order,
    order_note,
    printable,
    promise,
    scenario_rows,
    timing,
)

_HEADER = "scenario,design,metric,subgroup,value,standard_error,trials,rounds,seed,version"
_FILES = ("results.csv", "report.html")
_CHANCE = 0.025  # of a mark that is undeserved, as for two standard errors


def check_folder(study: Study, folder: PathLike, *, overwrite: bool = False) -> None:
    """Refuse a folder in which the report would replace one of the study's tables, or a file that is not a report."""
    for name in _FILES:
        check_output(as_path(folder) / name, inputs=study.inputs, overwrite=overwrite)


def write_report(done: StudyResults, folder: PathLike, *, overwrite: bool = False) -> None:
    """Write `results.csv` and `report.html`. The same results give the same bytes.

    Args:
        done: What `run_study` returned.
        folder: Where to write them. An earlier report there is replaced.
        overwrite: Whether to replace other files of those names too. One of the study's own tables never is.
    """
    check_folder(one_of(done, "the study's results", StudyResults).study, folder, overwrite=overwrite)
    page, target, private = _page(done), make_folder(folder), bool(done.too_few)
    for name in _FILES if private else ():
        _make_private(target / name)
    write_csv(target / "results.csv", _tidy_rows(done), private=private, overwrite=overwrite)
    write_output(target / "report.html", page.encode(), private=private, overwrite=overwrite)


def _make_private(file: Path) -> None:
    """A file that is replaced would keep its permissions."""
    if file.is_file() and file.stat().st_mode & 0o077:
        with contextlib.suppress(OSError):  # a file system without permissions
            file.chmod(0o600)


def _tidy_rows(done: StudyResults) -> Iterator[list[str | float | None]]:
    yield [*_HEADER.split(",")]
    for scenario, results in done.results.items():
        is_real = isinstance(beneath(done.study.scenarios[scenario]), Replay)
        for design, result in results.items():
            run = done.study.trials, int(result.so_far.rounds[-1]), done.study.seed, __version__
            for metric, group, *numbers in _figures(result):
                if result.efficacy_stated or not is_real or metric not in ("efficacy", "regret"):
                    names = map(printable, (scenario, design, metric, group))
                    yield [*names, *(None if math.isnan(number) else number for number in numbers), *run]


def _figures(result: Result) -> Iterator[tuple[str, str, float, float]]:
    yield from ((metric, "", total.mean, total.error) for metric, total in result.totals.items())
    yield from (("overdose_rate", group, rate.mean, rate.error) for group, rate in result.subgroups.items())
    yield from ((f"dose_quantile_{share:g}", "", result.dose_quantile(share), math.nan) for share in DOSE_SHARES)
    for visits, figures in visit_rows(result).items():
        yield from ((metric, f"visit {visits}", each.mean, each.error) for metric, each in figures.items())
    for band in result.by_dose:
        yield "share_of_patients", f"dose {band}", band.share, math.nan
        yield "overdose_rate", f"dose {band}", band.overdose_rate, math.nan
    for group, levels in result.by_level.items():
        for dose, level in levels.items():
            where = f"dose {dose:g}" + ("" if group == EVERYONE else f", {group}")
            yield "final_dose", where, level.final.mean, level.final.error
            yield from ((metric, where, getattr(level, metric), math.nan) for metric in ("patients", "overdoses"))


class Judged(NamedTuple):
    """A rate, and whether it is above delta by more than chance explains."""

    rate: Estimate
    high: bool


def _samples(result: Result) -> int:
    return 1 if has_one_order(result) else int(str(result.settings["trials"]))


def _chance_of(rate: Floats | float, patients: Ints | float, delta: float) -> Floats:
    """That of this rate or more, among independent patients whose risk is delta."""
    from scipy.special import betainc

    overdoses = np.multiply(rate, patients)
    return np.where(overdoses > 0, betainc(np.maximum(overdoses, 1e-9), patients - overdoses + 1, delta), 1.0)


def _judged(rate: Estimate, result: Result, patients: float) -> Judged:
    """Errors across trials miss the chance in who came when, if that is the same in all. `patients` is one trial's."""
    delta, error = config_of(result.design).delta, 0.0 if math.isnan(rate.error) else rate.error
    high = rate.mean - 2 * error > delta
    # A baseline's rate on a table is the same in any order.
    if _samples(result) > 1 or (has_one_order(result) and isinstance(result.design, FixedDose | Oracle)):
        return Judged(rate, high)
    return Judged(rate, high and bool(_chance_of(rate.mean, patients, delta) < _CHANCE))


def _worst_cohort(result: Result) -> Judged:
    """The largest of many estimates reads high, so it must pass delta by more errors, and by a binomial's too."""
    delta, rates = config_of(result.design).delta, result.by_round.overdose_rate
    chance = _CHANCE / len(rates.mean)
    unlikely = _chance_of(rates.mean, np.diff(result.by_round.rounds, prepend=0) * _samples(result), delta) < chance
    beyond = rates.mean - normal_quantile(chance) * np.nan_to_num(rates.error) > delta
    return Judged(result.worst_cohort, bool((unlikely & beyond).any()))


def _marks(result: Result) -> dict[str, object]:
    """Every rate that the page may mark. The worst group is the highest of those marked or, if none is, of all."""
    rounds, delta = result.so_far.rounds[-1], config_of(result.design).delta
    groups = {name: _judged(rate, result, result.subgroup_sizes[name]) for name, rate in result.subgroups.items()}
    known = [name for name, (rate, _) in groups.items() if not math.isnan(rate.mean)]
    # One of many bands may read high by chance, so each must be that much less likely.
    chances = (_chance_of(band.overdose_rate, band.share * rounds * _samples(result), delta) for band in result.by_dose)
    return {
        "overall": _judged(result.overdose_rate, result, rounds),
        "among_dosed": _judged(result.overdose_rate_dosed, result, rounds * result.dosed_rate.mean),
        "worst_cohort": _worst_cohort(result),
        "groups": groups,
        "worst_group": max(known, key=lambda name: (groups[name].high, groups[name].rate.mean), default=None),
        "bands": [chance < _CHANCE / len(result.by_dose) for chance in chances],
    }


def _page(done: StudyResults) -> str:
    with needs("report"):
        import jinja2

    study, sources = done.study, {name: beneath(scenario) for name, scenario in done.study.scenarios.items()}
    units = Units(*(f" {unit}" if unit else "" for unit in (study.dose_unit, study.toxicity_unit)))
    pages = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda shown: printable(shown) if type(shown) is str else shown,
    )
    template = pages.from_string(resources.files("hpcdose.reports").joinpath("report.html").read_text(encoding="utf-8"))
    figures = {name: image_of(plot(row, dose_unit=study.dose_unit), "png") for name, row in done.results.items()}
    return template.render(
        study=study,
        results=done.results,
        order_note=order_note,
        too_few=done.too_few,
        any_efficacy=any(result.efficacy_stated for row in done.results.values() for result in row.values()),
        version=__version__,
        disclaimer=DISCLAIMER,
        units=units,
        timing=timing(study.cohort, parse_delay(study.delay, "delay"), units),
        figures={name: base64.b64encode(image).decode() for name, image in figures.items()},
        marks={name: {design: _marks(each) for design, each in row.items()} for name, row in done.results.items()},
        promise=promise,
        count_note=count_note,
        config_of=config_of,
        design_rows=design_rows,
        scenario_rows=scenario_rows,
        visit_rows=visit_rows,
        tables={name for name, source in sources.items() if isinstance(source, Replay)},
        risks={name: source for name, source in sources.items() if isinstance(source, Risks)},
        stretch=lambda result: int(np.diff(result.by_round.rounds, prepend=0).max()),
        rest=lambda share: Estimate(mean=1 - share.mean, error=share.error),
        isnan=math.isnan,
    )
