"""Draw one patient's risk against dose, as `Calibrated` sees it early and late in a trial, and as it truly is.

python scripts/plot_risk.py [--figure docs/figures/risk.png]
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.stats import norm

import hpcdose as hd
from hpcdose.reports.report import COLOURS

WEIGHT, SPREAD, MG_PER_KG = 80, 0.3, 0.5  # of the patient shown; of log tolerance; and the median tolerance
CONFIG = hd.Config(
    model=hd.Calibrated(dim=1, start_dose=10), threshold=1, delta=0.05, doses=hd.DoseRange(60), covariates=["weight"]
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--figure", type=Path, default=Path("docs/figures/risk.png"), help="where to save it")
    path, rng, trial = parser.parse_args().figure, np.random.default_rng(0), hd.Trial(CONFIG)
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for patients, colour in zip((6, 20, 200), COLOURS, strict=False):
        while trial.state.counts.patients < patients:
            visit = trial.decide([weight := rng.uniform(50, 110)])
            trial.report(visit, toxicity=visit.dose / (MG_PER_KG * weight * rng.lognormal(0, SPREAD)))
        forecast, decision = trial.forecast([WEIGHT]), hd.decide(trial.state, [WEIGHT])
        axes.plot(forecast["dose"], forecast["risk"], color=colour, label=f"After {patients} patients")
        axes.plot(decision.dose, decision.risk, "o", color=colour)
    doses = forecast["dose"]
    axes.plot(doses, norm.cdf(np.log(doses / (MG_PER_KG * WEIGHT)) / SPREAD), "k:", label="The true risk")
    axes.axhline(CONFIG.delta, color="black", linestyle="--", linewidth=0.8, label="δ")
    axes.set(title=f"A patient of {WEIGHT} kg. Dots mark the dose chosen", xlabel="Dose, mg", xlim=(0, 40))
    axes.set(ylabel="Risk of an overdose", ylim=(0, 0.4))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
