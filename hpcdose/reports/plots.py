"""Figures. They are built without pyplot, so they change no global state and need no display."""

import io
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import EngFormatter, PercentFormatter

from ..errors import ConfigError, FileError, needs
from ..files import PathLike, as_path, check_output, write_output
from ..settings.checks import one_of
from ..settings.plain import describe
from ..simulation.designs import config_of, has_regret_bound, regret_bound
from ..simulation.plan import Delay
from ..simulation.results import Result
from ..tables.reading import file_and_sheet
from .wording import printable

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
_STYLES = [(colour, dashes) for dashes in ("-", "-.", (0, (5, 1))) for colour in COLOURS]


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
        labels.append(label if len(label := printable(str(name))) <= 60 else f"{label[:59]}…")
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
        set_label(f"dose ({printable(dose_unit)})" if dose_unit else "dose", parse_math=False)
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
