"""Figures. They are built without pyplot, so they change no global state and need no display."""

import io
import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from ..errors import ConfigError, FileError
from ..extras import needs
from ..files import PathLike, as_path, write_output
from ..policy.config import Config
from ..settings.checks import one_of
from ..settings.plain import describe
from ..simulation.designs import config_of, has_regret_bound, regret_bound
from ..simulation.plan import Delay
from ..simulation.results import Result, Series
from .wording import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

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
    with needs("plot"):
        from matplotlib.figure import Figure
        from matplotlib.ticker import EngFormatter, PercentFormatter

    named = dict(results) if isinstance(results, Mapping) else {"design": results}
    if not named:
        raise ConfigError("there are no results to plot; pass what simulate returned")
    with_regret = all(one_of(result, "each result", Result).efficacy_stated for result in named.values())
    figure = Figure(figsize=(10, 6.6), layout="constrained")
    (first, rate), (dose, spread) = figure.subplots(2, 2)
    lines, labels = [], []
    for (name, result), (colour, dashes) in zip(named.items(), itertools.cycle(_STYLES)):
        course, style = result.so_far, {"color": colour, "linestyle": dashes}
        if with_regret:
            _band(first, result, course.regret, course.regret.spread, style)
        else:
            _band(first, result, result.by_round.overdose_rate, 2 * result.by_round.overdose_rate.error, style)
        _band(rate, result, course.overdose_rate, 2 * course.overdose_rate.error, style)
        _band(dose, result, course.dose, 2 * course.dose.error, style)
        values, shares = np.r_[result.dose_values[0], result.dose_values], np.r_[0, np.cumsum(result.dose_shares)]
        lines += spread.step(values, shares, where="post", **style)
        labels.append(label if len(label := printable(str(name))) <= 60 else f"{label[:59]}…")
        design = result.design
        if with_regret and isinstance(design, Config) and has_regret_bound(design) and _bound_applies(result):
            lines += first.plot(course.rounds, regret_bound(design, course.rounds), color=colour, linestyle=":")
            labels.append(f"regret bound for {labels[-1]}")

    deltas = sorted({config_of(result.design).delta for result in named.values()})
    rates = [rate] if with_regret else [first, rate]
    limits = [axes.axhline(delta, color="black", linestyle="--", linewidth=1) for axes in rates for delta in deltas]
    lines.append(limits[-1])
    labels.append("δ = " + ", ".join(f"{delta:g}" for delta in deltas))
    if len(lines) > len(named) + 1:  # a regret bound is orders of magnitude above the regret
        negative = min(result.so_far.regret.mean.min() for result in named.values()) < 0
        first.set_yscale("symlog", linthresh=1)
        first.set_ylim(bottom=None if negative else 0)
    counted = "visits" if any(result.by_visit for result in named.values()) else "patients"
    if with_regret:
        first.set(title="Regret so far")
    else:
        first.set(title="Share overdosed at each point of the trial", ylim=(0, None))
    rate.set(title="Share overdosed so far", ylim=(0, None))
    dose.set(title="Mean dose so far", ylim=(0, None))
    spread.set(title=f"Share of {counted} with at most this dose", ylim=(0, 1.02))
    for set_label in (dose.set_ylabel, spread.set_xlabel):
        set_label(f"dose ({printable(dose_unit)})" if dose_unit else "dose", parse_math=False)
    for axes in (first, rate, dose):
        axes.set_xlabel(counted)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    for axes in (*rates, spread):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)

    legend = figure.legend(
        lines, [""] * len(lines), loc="outside upper center", ncols=min(len(lines), 4), frameon=False
    )
    for entry, label in zip(legend.get_texts(), labels, strict=True):
        entry.set(text=label, parse_math=False)  # a name is text, even with $ or a leading _
    if path is not None:
        write_output(path, image_of(figure, image_format(path)), private=False, overwrite=overwrite)
    return figure


def _bound_applies(result: Result) -> bool:
    """It needs the linear scenario's oracle, and each outcome before the next patient."""
    settings = result.settings
    on_sphere = isinstance(settings["scenario"], dict) and settings["scenario"]["kind"] == "sphere"
    return on_sphere and settings["cohort"] == 1 and settings["delay"] == describe(Delay())


def _band(axes: Axes, result: Result, series: Series, reach: np.ndarray, style: Mapping[str, object]) -> None:
    rounds = result.so_far.rounds
    axes.plot(rounds, series.mean, linewidth=1.4, marker="o" if len(rounds) == 1 else None, **style)  # type: ignore[arg-type]
    axes.fill_between(rounds, series.mean - reach, series.mean + reach, color=style["color"], alpha=0.18, linewidth=0)


def image_format(path: PathLike) -> str:
    kind = as_path(path).suffix.lower().lstrip(".")
    if kind not in ("png", "svg", "pdf", "jpg", "jpeg"):
        raise FileError(f"cannot tell which image format {path} is; end its name in .png, .svg or .pdf")
    return kind


def image_of(figure: Figure, kind: str) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format=kind, dpi=130)
    return image.getvalue()
