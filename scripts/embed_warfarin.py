"""A worked example of hpcdose inside someone else's simulator: 90 days of warfarin, in Hamberg's model.

    python scripts/embed_warfarin.py [--figure docs/figures/inr.png]

The host, hamberg.py, owns the clock and the bodies. We only meet a patient at a visit, where we report the INR that
their last dose brought, and decide the daily dose until the next. Warfarin takes days to act and to leave, so each
reading also answers to earlier doses. `Calibrated` is not told so: it learns how much carries over.
"""

import argparse
from collections.abc import Collection
from pathlib import Path

import numpy as np
from hamberg import CYP2C9, VKORC1, Floats, Hamberg, population
from matplotlib.figure import Figure

import hpcdose as hd
from hpcdose.reports.report import COLOURS

DAYS, PATIENTS, STARTING_EACH_DAY = 90, 100, 2
WEEKLY = (0, 2, *range(5, DAYS, 7))
CONFIG = hd.Config(
    model=hd.Calibrated(dim=8, start_dose=5, target=2.5),
    baseline=1,  # the INR with no warfarin
    threshold=4,
    delta=0.05,
    doses=hd.DoseRange(15),
    covariates=["age", hd.Categorical("CYP2C9", CYP2C9), hd.Categorical("VKORC1", VKORC1)],
)


def run_clinic(visit_days: Collection[int], seed: int, *, narrow: bool = False) -> tuple[Floats, Floats]:
    """Each patient's dose and INR on each day of their own treatment."""
    rng = np.random.default_rng(seed)
    people = population(PATIENTS, rng)
    bodies, trial = Hamberg(people, rng, narrow=narrow), hd.Trial(CONFIG)
    rows = [{"age": age, "CYP2C9": CYP2C9[c], "VKORC1": VKORC1[v]} for age, c, v in zip(*people, strict=True)]
    starts, latest = np.arange(PATIENTS) // STARTING_EACH_DAY, dict[int, hd.Visit]()
    dose, inr = np.zeros(PATIENTS), np.ones(PATIENTS)
    doses, inrs = np.zeros((2, PATIENTS, DAYS))

    for today in range(starts[-1] + DAYS):
        day = today - starts
        for who in np.flatnonzero(np.isin(day, [*visit_days, DAYS])).tolist():
            if who in latest:
                trial.report(latest.pop(who), toxicity=inr[who])
            if day[who] < DAYS:
                latest[who] = trial.decide(rows[who], patient=who)
            dose[who] = latest[who].dose if who in latest else 0.0
        inr = bodies.day(dose)
        treated = np.flatnonzero((day >= 0) & (day < DAYS))
        doses[treated, day[treated]], inrs[treated, day[treated]] = dose[treated], inr[treated]
    return doses, inrs


def draw(doses: Floats, inrs: Floats, path: Path) -> None:
    figure, days = Figure(figsize=(10, 4.2), layout="constrained"), np.arange(1, DAYS + 1)
    everyone, few = figure.subplots(1, 2)
    low, median, high = np.quantile(inrs, [0.1, 0.5, 0.9], axis=0)
    everyone.axhspan(2, 3, color=COLOURS[2], alpha=0.15, linewidth=0, label="Range aimed for")
    everyone.axhline(CONFIG.threshold, color="black", linestyle="--", linewidth=0.8, label="Threshold")
    everyone.fill_between(days, low, high, color=COLOURS[0], alpha=0.25, linewidth=0, label="80% of patients")
    everyone.plot(days, median, color=COLOURS[0], label="Median")
    everyone.set(title="INR, with weekly visits", ylabel="INR", ylim=(0.8, 4.3))
    everyone.legend(frameon=False, loc="lower right", ncols=2)
    by_need = np.argsort(doses[:, -1])
    for who, colour in zip(by_need[len(by_need) // 10 :: len(by_need) // 5], COLOURS, strict=False):
        few.step(days, doses[who], where="post", color=colour)
    few.set(title="Five patients' doses", ylabel="Warfarin, mg a day", ylim=(0, None))
    for axes in everyone, few:
        axes.set(xlabel="Day of treatment", xlim=(1, DAYS))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Simulated with the model of Hamberg et al. (2007), with parameters as in ReiL.", fontsize=9)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--figure", type=Path, help="where to save the figure of weekly visits")
    parser.add_argument("--clinics", type=int, default=5, help=f"how many to simulate, each of {PATIENTS} patients")
    options = parser.parse_args()
    print("| Visits | Days in range | Above 4 | On no drug |\n|---|---|---|---|")
    for name, visit_days, narrow in (
        ("Weekly", WEEKLY, False),
        ("Weekly, with patients who vary less", WEEKLY, True),
        ("Every other day", range(0, DAYS, 2), False),
    ):
        doses, inrs = np.hstack([run_clinic(visit_days, seed, narrow=narrow) for seed in range(options.clinics)])
        shares = (inrs >= 2) & (inrs <= 3), inrs > CONFIG.threshold, doses == 0
        print(f"| {name} |", " | ".join(f"{share.mean():.1%}" for share in shares), "|")
        if options.figure and name == "Weekly":
            draw(doses, inrs, options.figure)


if __name__ == "__main__":
    main()
