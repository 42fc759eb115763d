"""A study's tidy CSV, and its self-contained HTML report."""

import base64
import contextlib
import math
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

import numpy as np

from ..extras import needs
from ..files import PathLike, as_path, check_output, make_folder, write_output
from ..settings.checks import one_of
from ..simulation.designs import config_of
from ..simulation.plan import parse_delay
from ..simulation.results import DOSE_SHARES, Estimate, Result, visit_rows
from ..simulation.studies.pooling import table_of
from ..simulation.studies.study import Study, StudyResults
from ..tables.writing import write_csv
from ..version import __version__
from . import judging
from .plots import image_of, plot
from .settings import Units, design_rows, scenario_rows, timing
from .wording import DISCLAIMER, order_note, printable, promise

_HEADER = "scenario,design,metric,subgroup,value,standard_error,trials,rounds,seed,version"
_FILES = ("results.csv", "report.html")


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
        is_real = table_of(done.study.scenarios[scenario]) is not None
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


def _page(done: StudyResults) -> str:
    with needs("report"):
        import jinja2

    study = done.study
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
        judging=judging,
        promise=promise,
        config_of=config_of,
        design_rows=design_rows,
        scenario_rows=scenario_rows,
        visit_rows=visit_rows,
        table_of=table_of,
        stretch=lambda result: int(np.diff(result.by_round.rounds, prepend=0).max()),
        rest=lambda share: Estimate(mean=1 - share.mean, error=share.error),
        isnan=math.isnan,
    )
