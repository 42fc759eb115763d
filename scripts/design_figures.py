"""The figures of compare_designs.py."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import hpcdose as hd
from hpcdose.reports.report import COLOURS
from hpcdose.simulation.results import EveryRound

BLUE, ORANGE, GREEN, PINK, *_, GREY = COLOURS
BLIND = "Calibrated, no covariates"


def draw_tradeoff(
    by_delta: Mapping[float, hd.Result], standard: Mapping[str, hd.Result], paper: hd.Result, path: Path
) -> None:
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    risks = {
        "All patients overdosed": lambda result: result.overdose_rate.mean,
        "Patients with the sensitive genotype (VKORC1 A/A) overdosed": lambda result: (
            result.subgroups["vkorc1_aa"].mean
        ),
    }
    for axes, (title, risk) in zip(figure.subplots(1, 2, sharey=True), risks.items(), strict=True):
        axes.axvline(0.05, color="black", linestyle="--", linewidth=0.8)
        axes.plot(*zip(*((risk(each), each.dose.mean) for each in by_delta.values()), strict=True), color=BLUE)
        # Each point has a label, a colour, and the label's offset.
        points = [
            (
                result,
                "Calibrated\nδ = 5%" if delta == 0.05 else f"δ = {delta:.0%}",
                BLUE,
                (-5, 6) if delta > 0.02 else (7, -7),
            )
            for delta, result in by_delta.items()
        ]
        offsets = {"EWOC": (-4, -13), BLIND: (6, -16)}
        points += [
            (result, name.replace(", ", ",\n"), PINK if name == BLIND else ORANGE, offsets.get(name, (6, -9)))
            for name, result in standard.items()
        ]
        points.append((paper, "The paper's\nalgorithm,\nat any dose", GREEN, (8, -3)))
        for result, label, colour, offset in points:
            place, is_ours = (risk(result), result.dose.mean), label.startswith("Calibrated\n")
            axes.plot(*place, "o", color=colour, markersize=10 if is_ours else 6, clip_on=False)
            style = {"color": colour, "ha": "left" if offset[0] > 0 else "right", "weight": "bold" if is_ours else None}
            axes.annotate(label, place, xytext=offset, textcoords="offset points", fontsize=9, **style)
        axes.set(xlabel=title, xlim=(0, None), ylim=(0, 19))
        axes.margins(x=0.12)
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set(ylabel="Mean dose, mg a week", xlim=(0, 0.08))
    figure.axes[1].set(xlim=(0, 0.17), xticks=[0, 0.05, 0.1, 0.15])
    figure.suptitle(
        "Trials of 99 warfarin patients, on tablets. The dashed line is 5%.\n"
        "Calibrated's lead comes from covariates, which BOIN, CRM and EWOC do not see."
    )
    figure.savefig(path, dpi=110)


def draw_repeat_dosing(made_up: EveryRound, troughs: Mapping[str, tuple[np.ndarray, np.ndarray]], path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    few, real = figure.subplots(1, 2)
    patient, dose, safe = made_up.patient[0], made_up.dose[0], made_up.oracle_dose[0]
    later = sorted(range(100, 150), key=lambda who: safe[patient == who][0])
    for who, colour in zip(later[4::13], (BLUE, ORANGE, GREEN, PINK), strict=True):
        own = patient == who
        few.plot(made_up.visit[0, own], dose[own], "o-", color=colour)
        few.axhline(safe[own][0], color=colour, linestyle=":")
    few.set(title="Four simulated patients, and their safe doses", xlabel="Visit", ylabel="Dose", ylim=(0, None))

    real.axhspan(5, 15, color=GREEN, alpha=0.1, linewidth=0)
    visits = np.arange(1, 7)
    for (name, (visit, trough)), colour, shift in zip(troughs.items(), (BLUE, GREY), (-0.1, 0.1), strict=True):
        low, middle, high = np.array([np.quantile(trough[visit == each], [0.1, 0.5, 0.9]) for each in visits]).T
        real.errorbar(visits + shift, middle, [middle - low, high - middle], fmt="o", color=colour, label=name)
    real.set(
        title="Tacrolimus: the median, and 80% of patients", xlabel="Visit", ylabel="Trough, ng/mL", ylim=(0, None)
    )
    real.legend(frameon=False, loc="lower right", ncols=2)
    for axes in few, real:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
