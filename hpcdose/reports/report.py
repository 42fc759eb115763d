"""Figures, and a study's tidy CSV and self-contained HTML report.

Figures are built without pyplot, so they change no global state and need no display.
"""

import base64
import contextlib
import io
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources

import numpy as np
lazy import jinja2
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import EngFormatter, PercentFormatter
lazy from scipy.special import betainc

from ..arrays import Floats, Ints
from ..errors import ConfigError, FileError, needs
from ..files import PathLike, as_path, check_output, make_folder, write_output
from ..settings.assumptions import normal_quantile
from ..settings.checks import one_of
from ..settings.plain import describe
from ..simulation.designs import FixedDose, Oracle, config_of, has_regret_bound, regret_bound
from ..simulation.plan import Delay, parse_delay
from ..simulation.results import DOSE_SHARES, Estimate, Result, visit_rows
from ..simulation.scenarios import EVERYONE, Replay, Risks, beneath
from ..simulation.studies import Study, StudyResults
from ..tables import file_and_sheet, write_csv
from ..version import __version__
from . import wording

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
_STYLES = [(colour, dashes) for dashes in ("-", "-.", (0, (5, 1))) for colour in COLOURS]
_HEADER = "scenario,design,metric,subgroup,value,standard_error,trials,rounds,seed,version"
_FILES = ("results.csv", "report.html")
_CHANCE = 0.025  # of a mark that is undeserved, as for two standard errors


def plot(
    results: Result | Mapping[str, Result],
    path: PathLike | None = None,
    *,
    dose_unit: str | None = None,
    overwrite: bool = False,
) -> Figure:
    """Draw regret, the overdose rate and the doses, and return the Matplotlib figure.

    With no efficacy, each cohort's overdose rate takes the place of regret. Bands show one standard deviation
    between trials for regret, and two standard errors elsewhere.

    Args:
        results: What `simulate` or `replay` returned.
        path: A file to save it in, whose name ends in .png, .svg or .pdf.
        dose_unit: The unit of a dose, such as "mg", for the axes.
        overwrite: Whether to replace a file that is not an earlier figure of ours.
    """
    named = dict(results) if isinstance(results, Mapping) else {"design": results}
    if not named:
        raise ConfigError("there are no results to plot; pass what simulate returned")
    with_regret = all(one_of(result, "each result", Result).efficacy_stated for result in named.values())
    with needs("plot"):
        figure = Figure(figsize=(10, 6.6), layout="constrained")
    (first, rate), (dose, spread) = figure.subplots(2, 2)
    lines, labels, rates = [], [], [rate] if with_regret else [first, rate]
    for (name, result), (colour, dashes) in zip(named.items(), itertools.cycle(_STYLES)):
        course, leading = result.so_far, result.so_far.regret if with_regret else result.by_round.overdose_rate
        for axes, series in ((first, leading), (rate, course.overdose_rate), (dose, course.dose)):
            x, y, reach = course.rounds, series.mean, series.spread if series is course.regret else 2 * series.error
            axes.plot(x, y, linewidth=1.4, marker="o" if len(x) == 1 else None, color=colour, linestyle=dashes)
            axes.fill_between(x, y - reach, y + reach, color=colour, alpha=0.18, linewidth=0)
        values, shares = np.r_[result.dose_values[0], result.dose_values], np.r_[0, np.cumsum(result.dose_shares)]
        lines += spread.step(values, shares, where="post", color=colour, linestyle=dashes)
        labels.append(label if len(label := wording.printable(str(name))) <= 60 else f"{label[:59]}…")
        if with_regret and _has_bound(result):
            lines += first.plot(x, regret_bound(config_of(result.design), x), color=colour, linestyle=":")
            labels.append(f"regret bound for {labels[-1]}")
    if len(lines) > len(named):  # a regret bound is orders of magnitude above the regret
        first.set_yscale("symlog", linthresh=1)
        first.set_ylim(bottom=None if any(each.so_far.regret.mean.min() < 0 for each in named.values()) else 0)

    deltas = sorted({config_of(result.design).delta for result in named.values()})
    limits = [axes.axhline(delta, color="black", linestyle="--", linewidth=1) for axes in rates for delta in deltas]
    lines, labels = [*lines, limits[-1]], [*labels, "δ = " + ", ".join(f"{delta:g}" for delta in deltas)]
    counted = "visits" if any(result.by_visit for result in named.values()) else "patients"
    titles = "Share overdosed so far", "Mean dose so far", f"Share of {counted} with at most this dose"
    heading = "Regret so far" if with_regret else "Share overdosed at each point of the trial"
    for axes, title in zip(figure.axes, (heading, *titles), strict=True):
        axes.set(title=title, xlabel=counted, ylim=(None if axes is first and with_regret else 0, None))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        if axes is not spread:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if axes in (*rates, spread):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    for set_label in (dose.set_ylabel, spread.set_xlabel):
        set_label(f"dose ({wording.printable(dose_unit)})" if dose_unit else "dose", parse_math=False)
    legend = figure.legend(lines, [""] * len(lines), loc="outside upper center", ncols=4, frameon=False)
    for entry, label in zip(legend.get_texts(), labels, strict=True):
        entry.set(text=label, parse_math=False)  # a name is text, even with $ or a leading _
    if path is not None:
        write_output(path, image_of(figure, check_figure(path, (), overwrite)), private=False, overwrite=overwrite)
    return figure


def _has_bound(result: Result) -> bool:
    """It needs the linear scenario's oracle, and each outcome before the next patient."""
    settings, config = result.settings, config_of(result.design)
    on_sphere = isinstance(settings["scenario"], dict) and settings["scenario"]["kind"] == "sphere"
    is_prompt = settings["cohort"] == 1 and settings["delay"] == describe(Delay())
    return config is result.design and has_regret_bound(config) and on_sphere and is_prompt


@needs("plot")
def check_figure(path: PathLike, inputs: Sequence[PathLike], overwrite: bool) -> str:
    """Refuse a file that a figure cannot be saved in. Returns its format."""
    Figure()  # which needs Matplotlib
    if (kind := as_path(path).suffix.lower().lstrip(".")) not in ("png", "svg", "pdf", "jpg", "jpeg"):
        raise FileError(f"cannot tell which image format {path} is; end its name in .png, .svg or .pdf")
    check_output(path, inputs=[file_and_sheet(each)[0] for each in inputs], overwrite=overwrite)
    return kind


def image_of(figure: Figure, kind: str) -> bytes:
    figure.savefig(image := io.BytesIO(), format=kind, dpi=130)
    return image.getvalue()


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
    for name in _FILES if private else ():  # a file that is replaced would keep its permissions
        with contextlib.suppress(OSError):
            (target / name).chmod(0o600)
    write_csv(target / "results.csv", _tidy_rows(done), private=private, overwrite=overwrite)
    write_output(target / "report.html", page.encode(), private=private, overwrite=overwrite)


def _tidy_rows(done: StudyResults) -> Iterator[list[str | float | None]]:
    yield [*_HEADER.split(",")]
    for scenario, results in done.results.items():
        is_real = isinstance(beneath(done.study.scenarios[scenario]), Replay)
        for design, result in results.items():
            run = done.study.trials, int(result.so_far.rounds[-1]), done.study.seed, __version__
            for metric, group, *numbers in _figures(result):
                if result.efficacy_stated or not is_real or metric not in ("efficacy", "regret"):
                    names = map(wording.printable, (scenario, design, metric, group))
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


def _is_high(
    result: Result, rate: Floats | float, error: Floats | float, patients: Ints | float, among: int = 1
) -> bool:
    """Whether a rate, or any of several, is above delta by more than chance explains. `patients` is one trial's.

    It must be so by its error across trials, and by a binomial's. The highest `among` many reads high, so needs more.
    """
    delta, chance, has_one_order = config_of(result.design).delta, _CHANCE / among, wording.has_one_order(result)
    size = patients * (1 if has_one_order else int(str(result.settings["trials"])))
    is_unlikely = betainc(np.maximum(rate * size, 1e-9), size - rate * size + 1, delta) < chance
    # A comparator's overall rate on a table is the same in any order, so there is no chance in it.
    is_exact = has_one_order and among == 1 and isinstance(result.design, FixedDose | Oracle)
    return bool(np.any((rate - normal_quantile(chance) * np.nan_to_num(error) > delta) & (is_unlikely | is_exact)))


def _marks(result: Result) -> dict[str, object]:
    """Every rate that the page may mark, and whether to. The worst group is the highest of those marked, or of all."""

    def judged(rate: Estimate, patients: float) -> tuple[Estimate, bool]:
        return rate, _is_high(result, rate.mean, rate.error, patients)

    ends, cohorts, bands = result.by_round.rounds, result.by_round.overdose_rate, result.by_dose
    groups = {name: judged(rate, result.subgroup_sizes[name]) for name, rate in result.subgroups.items()}
    known = [name for name, (rate, _) in groups.items() if not math.isnan(rate.mean)]
    has_bad_cohort = _is_high(result, cohorts.mean, cohorts.error, np.diff(ends, prepend=0), len(ends))
    return {
        "overall": judged(result.overdose_rate, ends[-1]),
        "among_dosed": judged(result.overdose_rate_dosed, ends[-1] * result.dosed_rate.mean),
        "worst_cohort": (result.worst_cohort, has_bad_cohort),
        "stretch": np.diff(ends, prepend=0).max(),
        "groups": groups,
        "worst_group": max(known, key=lambda name: (groups[name][1], groups[name][0].mean), default=None),
        "bands": [_is_high(result, band.overdose_rate, 0.0, band.share * ends[-1], len(bands)) for band in bands],
    }


@needs("report")
def _page(done: StudyResults) -> str:
    study, sources = done.study, {name: beneath(scenario) for name, scenario in done.study.scenarios.items()}
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.finalize = lambda shown: wording.printable(shown) if type(shown) is str else shown
    figures = {name: image_of(plot(row, dose_unit=study.dose_unit), "png") for name, row in done.results.items()}
    return pages.from_string(resources.read_text("hpcdose.reports", "report.html")).render(
        done=done,
        version=__version__,
        units=tuple(f" {unit}" if unit else "" for unit in (study.dose_unit, study.toxicity_unit)),
        delay=parse_delay(study.delay, "delay"),
        figures={name: base64.b64encode(image).decode() for name, image in figures.items()},
        marks={name: {design: _marks(each) for design, each in row.items()} for name, row in done.results.items()},
        tables={name for name, source in sources.items() if isinstance(source, Replay)},
        risks={name: source for name, source in sources.items() if isinstance(source, Risks)},
        wording=wording,
        config_of=config_of,
        visit_rows=visit_rows,
    )
