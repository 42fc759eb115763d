"""Run the paper's experiments, and print and draw what docs/reproduction.md shows. Needs the 'plot' extra."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

import hpcdose as hd
from hpcdose.reports.report import COLOURS

TIGHT = hd.Tight(estimation_risk=0.01)
RIDGES = [digit * 10.0**power for power in range(-4, 2) for digit in (1, 3)]
THRESHOLDS = (0.2, 0.5, 0.8)
PUBLISHED = {0.1: "0.2392 (0.2354 to 0.2430)", 0.5: "0.2016 (0.1964 to 0.2067)", 1.0: "0.1324 (0.1274 to 0.1374)"}


def design(
    dim: int, noise: float, threshold: float, confidence: hd.Paper | hd.Tight, **options: hd.Thompson
) -> hd.Config:
    signal = hd.Signal(noise=hd.SubGaussian(noise), norm_bound=1)
    model = hd.Linear(dim=dim, efficacy=signal, toxicity=signal, confidence=confidence, **options)
    return hd.Config(model=model, threshold=threshold, delta=0.01)


def run(designs: dict[str, hd.Design], dim: int, noise: float, rounds: int, trials: int) -> dict[str, hd.Result]:
    return hd.simulate(designs, hd.Sphere(dim=dim, noise=hd.Gaussian(noise)), rounds=rounds, trials=trials, seed=0)


def paper_at_its_best(dim: int, noise: float, threshold: float, rounds: int) -> tuple[hd.Config, float]:
    """The paper's algorithm with the ridge that gives it the least regret, found with hindsight; and that ridge."""
    designs = [
        design(dim, noise, threshold, hd.Paper(estimation_risk=0.01, context_bound=1, ridge=ridge)) for ridge in RIDGES
    ]
    results = run({str(at): each for at, each in enumerate(designs)}, dim, noise, rounds, 40)
    best = int(np.argmin([result.regret.mean for result in results.values()]))
    assert 0 < best < len(RIDGES) - 1, "the best ridge may lie outside those tried"
    return designs[best], RIDGES[best]


def band(axes: Axes, x: np.ndarray, mean: np.ndarray, spread: np.ndarray, colour: str, label: str) -> None:
    axes.plot(x, mean, color=colour, label=label)
    axes.fill_between(x, mean - spread, mean + spread, color=colour, alpha=0.2, linewidth=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def regret(folder: Path) -> None:
    figure = Figure(figsize=(10, 6), layout="constrained")
    print("| d | τ | Best λ | `Paper` | `Tight` | Ratio | `Paper`'s slope | `Paper`'s bound |\n" + "|---" * 8 + "|")
    for dim, row in zip((5, 10), figure.subplots(2, 3, sharex=True, sharey=True), strict=True):
        for threshold, axes in zip(THRESHOLDS, row, strict=True):
            tuned, ridge = paper_at_its_best(dim, 0.1, threshold, 100_000)
            designs = {"Paper": tuned, "Tight": design(dim, 0.1, threshold, TIGHT)}
            results = run(designs, dim, 0.1, 100_000, 40)
            rounds, curve = results["Paper"].so_far.rounds, results["Paper"].so_far.regret.mean
            bound = hd.regret_bound(designs["Paper"], rounds)
            axes.plot(rounds, bound, ":", color=COLOURS[1], label="Regret bound for Paper")
            axes.set(
                title=f"d = {dim}, τ = {threshold}", xscale="log", yscale="log", xlabel="patients", ylabel="regret"
            )
            for (name, result), colour in zip(results.items(), COLOURS[1::-1], strict=True):
                band(axes, rounds, result.so_far.regret.mean, result.so_far.regret.spread, colour, name)
            axes.label_outer()
            paper, tight, slope = (
                results["Paper"].regret,
                results["Tight"].regret,
                np.log10(curve[-1] / curve[rounds == 10_000][0]),
            )
            cells = f"{paper:.0f} | {tight:.0f} | {paper.mean / tight.mean:.2f} | {slope:.2f} | {bound[-1]:,.0f}"
            print(f"| {dim} | {threshold} | {ridge:g} | {cells} |")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(folder / "regret.png", dpi=110)


def violations(folder: Path) -> None:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    print(
        "\n| τ | Best λ | `Paper` | Published | `Tight` | In expectation | Published |\n|---|---|---|---|---|---|---|"
    )
    for (threshold, published), axes in zip(PUBLISHED.items(), figure.subplots(1, 3, sharey=True), strict=True):
        paper, ridge = paper_at_its_best(5, 1.0, threshold, 10_000)
        designs = {"Tight": design(5, 1.0, threshold, TIGHT), "Paper": paper, "In expectation": hd.InExpectation(paper)}
        results = run(designs, 5, 1.0, 10_000, 500)
        for (name, result), colour in zip(results.items(), COLOURS, strict=False):
            rounds, rate = result.so_far.rounds, result.so_far.overdose_rate
            band(axes, rounds, rounds * rate.mean, rounds * rate.spread, colour, name)
        axes.plot(rounds, 0.01 * rounds, "k--", linewidth=1, label="δ = 1% of patients")
        axes.set(title=f"τ = {threshold}", xlabel="patients", ylabel="overdoses")
        axes.set(yscale="log", ylim=(0.1, 5000))
        axes.label_outer()
        tight, ours, mean = (f"{result.overdose_rate.mean:.5f}" for result in results.values())
        print(f"| {threshold} | {ridge:g} | {ours} | 0.0002 | {tight} | {mean[:-1]} | {published} |")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(folder / "violations.png", dpi=110)


def thompson() -> None:
    print("\n| d | γ | Best λ | `Paper` | `Tight` | `Tight` with Thompson sampling |\n|---|---|---|---|---|---|")
    for dim, noise in ((10, 0.1), (10, 1.0), (5, 1.0)):
        tuned, ridge = paper_at_its_best(dim, noise, 0.5, 30_000)
        designs = {"paper": tuned, "tight": design(dim, noise, 0.5, TIGHT)}
        designs["thompson"] = design(dim, noise, 0.5, TIGHT, exploration=hd.Thompson())
        paper, *others = (result.regret for result in run(designs, dim, noise, 30_000, 40).values())
        cells = (f"{other:.0f} ({paper.mean / other.mean:.1f}× less)" for other in others)
        print(f"| {dim} | {noise:g} | {ridge:g} | {paper:.0f} | {' | '.join(cells)} |")


def headline(folder: Path) -> None:
    """Why realised toxicity needs a margin, and what the tighter bounds gain."""
    paper, tight = paper_at_its_best(10, 0.1, 0.2, 10_000)[0], design(10, 0.1, 0.2, TIGHT)
    designs = {"hpcdose": tight, "The paper's algorithm": paper, "Safe only on average": hd.InExpectation(tight)}
    results = run({**designs, "oracle": hd.Oracle(tight)}, 10, 0.1, 10_000, 400)
    best = results.pop("oracle").so_far.efficacy.mean
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    harm, benefit = figure.subplots(1, 2)
    for (name, result), colour in zip(results.items(), COLOURS, strict=False):
        course = result.so_far
        band(harm, course.rounds, course.overdose_rate.mean, 2 * course.overdose_rate.error, colour, name)
        band(benefit, course.rounds, course.efficacy.mean / best, 2 * course.efficacy.error / best, colour, name)
    harm.lines[1].set_linestyle((0, (4, 4)))  # it lies on the first
    harm.axhline(0.01, color="black", linestyle="--", linewidth=1, label="Risk allowed, δ")
    harm.set(title="Patients overdosed so far", xlabel="patients")
    benefit.set(title="Benefit so far, against the best safe doses", xlabel="patients", ylim=(0, None))
    for axes in (harm, benefit):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*harm.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(folder / "why.png", dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).resolve().parents[1] / "docs" / "figures")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    regret(out)
    violations(out)
    thompson()
    headline(out)
