"""Print the tables of docs/calibrated.md, docs/warfarin.md and docs/repeat-dosing.md, and draw their figures.

It needs pandas, the 'plot' extra, and a folder that holds warfarin.csv, tacrolimus.csv and propofol.csv.
"""

import argparse
import os
from pathlib import Path

import attrs
import numpy as np
import pandas as pd
from design_figures import draw_repeat_dosing, draw_tradeoff
from standard_designs import COHORT, STANDARD

import hpcdose as hd

ROOT = Path(__file__).parents[1]
TABLETS, ANY_DOSE = hd.DoseLevels([7, 10.5, 14, 17.5, 21, 28, 35]), hd.DoseRange(70)
CURVES = {
    "e": lambda e: e,
    "e²": lambda e: e**2,
    "e³": lambda e: e**3,
    "√e": np.sqrt,
    "(1 + e)/2": lambda e: (1 + e) / 2,
    "2e³/(1 + e³)": lambda e: 2 * e**3 / (1 + e**3),
    "0.3 + 0.7e³": lambda e: 0.3 + 0.7 * e**3,
}
# The sensitive genotype, and then the large and the rare group that `Calibrated` overdoses most.
GROUPS = {"A/A": "vkorc1_aa", "Asian": "asian", "`*3/*3`": "cyp2c9_33"}


def calibrated(
    dim: int, start: float, threshold: float, doses: hd.DoseRange | hd.DoseLevels, limit: float | None = None
) -> hd.Config:
    model = hd.Calibrated(dim=dim, start_dose=start, detection_limit=limit)
    return hd.Config(model=model, threshold=threshold, delta=0.05, doses=doses)


def heading(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |")


def warfarin_patients(data: Path) -> hd.Replay:
    table = pd.read_csv(data / "warfarin.csv")
    return hd.Replay(
        contexts=table.drop(columns=["intercept", "efficacy", "toxicity"], errors="ignore").to_numpy(float),
        toxicity=table["toxicity"].to_numpy(),
        efficacy=table["efficacy"].to_numpy(),
        shuffle=True,
        groups={name: table[column].to_numpy() == 1 for name, column in GROUPS.items()},
        response=hd.Response(full_dose=70),
    )


def tablets(patients: hd.Replay, trials: int) -> dict[str, hd.Result]:
    """Returns the results of the larger trials."""
    ours = calibrated(patients.contexts.shape[1], 7, 1.2, TABLETS)
    designs = {name: hd.Custom(ours, policy=policy) for name, policy in STANDARD.items()} | {"Calibrated": ours}
    heading("Patients", "Design", "Mean dose", "Overdosed", *(f"Of {name}" for name in GROUPS), "Given nothing")
    for rounds in 36, 99:
        results = hd.simulate(designs, patients, rounds=rounds, trials=trials, cohort=COHORT)
        for name, result in results.items():
            shares = (
                result.overdose_rate.mean,
                *(result.subgroups[name].mean for name in GROUPS),
                1 - result.dosed_rate.mean,
            )
            row(rounds, name, f"{result.dose.mean:.1f} mg", *(f"{share:.1%}" for share in shares))
    return results


def tradeoff(patients: hd.Replay, standard: dict[str, hd.Result], trials: int, path: Path) -> None:
    ours = calibrated(patients.contexts.shape[1], 7, 1.2, TABLETS)
    options = {"rounds": 99, "trials": trials, "cohort": COHORT}
    by_delta = {
        delta: hd.simulate(attrs.evolve(ours, delta=delta), patients, **options) for delta in (0.02, 0.05, 0.08, 0.12)
    }
    # The paper's algorithm finds no tablet safe, so it may give any dose. Its constants hold for this table.
    linear = hd.Linear(
        dim=patients.contexts.shape[1] + 1,
        efficacy=hd.Signal(noise=hd.SubGaussian(5.4), norm_bound=10),
        toxicity=hd.Signal(noise=hd.SubGaussian(4), norm_bound=6),
        confidence=hd.Paper(context_bound=8.6),
    )
    with_intercept = attrs.evolve(patients, contexts=np.insert(patients.contexts, 0, 1, axis=1))
    paper = hd.simulate(attrs.evolve(ours, model=linear, doses=ANY_DOSE), with_intercept, **options)
    draw_tradeoff(by_delta, {name: standard[name] for name in STANDARD}, paper, path)


def curves(trials: int) -> None:
    """e is log-normal, as in `hd.LogNormal(dim=5)`, and every curve has the same safe dose."""
    rng, doses = np.random.default_rng(0), np.geomspace(0.002, 1, 60)
    contexts = rng.standard_normal((50_000, 5))
    exposure = np.outer(2 * np.exp(0.4 * contexts[:, 0] + 0.3 * rng.standard_normal(len(contexts))), doses)
    cases = {"300 patients": (300, 0.1), "42 patients": (42, 0.1), "42, starting at 0.02": (42, 0.02)}
    heading("Toxicity", *cases)
    for name, curve in CURVES.items():
        patients = hd.Replay(
            contexts=contexts, toxicity=curve(exposure), shuffle=True, response=hd.Response(doses=doses)
        )
        results = (
            hd.simulate(calibrated(5, start, 1, hd.DoseRange()), patients, rounds=rounds, trials=trials, cohort=COHORT)
            for rounds, start in cases.values()
        )
        row(name, *(f"{r.dose.mean:.3f}, {r.overdose_rate.mean:.1%}, {r.worst_cohort.mean:.0%}" for r in results))


def propofol(data: Path, trials: int) -> None:
    heading("Monitor's noise", "Mean dose", "Overdosed", "Lowest final dose")
    for noise, limit in (0, None), (5, 1):
        design = attrs.evolve(
            calibrated(4, 20, 27, hd.DoseRange(300), limit), covariates=["age", "height", "weight", "male"]
        )
        outcomes = {"toxicity": "pressure_drop_{dose}", "response": hd.Response(assay_noise=noise), "shuffle": True}
        result = hd.replay(design, data / "propofol.csv", **outcomes, rounds=300, trials=trials, keep_rounds=True)
        final = result.record.dose[:, -30:].mean(axis=1).min()
        row(f"{noise} mmHg", f"{result.dose.mean:.1f} mg", f"{result.overdose_rate.mean:.1%}", f"{final:.1f} mg")


def return_visits(patients: hd.Replay, trials: int) -> None:
    """Efficacy is the dose over the patient's need. Squared or not, the threshold is at 1.2 times that need."""
    design = calibrated(patients.contexts.shape[1], 7, 1.2, ANY_DOSE)
    heading(
        "Toxicity", "Visit 1", "2", "3", "6", "First visits", "Returns", "Three overdoses", "Near need at the sixth"
    )
    for name, power in ("Proportional", 1), ("Squared", 2):
        response = hd.Response(full_dose=70, toxicity=hd.Power(power))
        toxicity = 1.2 * (patients.toxicity / 1.2) ** power
        steeper = attrs.evolve(patients, toxicity=toxicity, efficacy=patients.toxicity, response=response)
        clinic = hd.Visits(steeper, visits=6, apart=10, variation=0.15 * power)
        result = hd.simulate(design, clinic, rounds=3000, trials=trials, keep_rounds=True)
        rates = (f"{result.subgroups[f'visit: {kind}'].mean:.1%}" for kind in ("first", "return"))
        near = np.abs(result.record.efficacy[result.record.visit == 6] - 1) <= 0.2
        doses = (f"{result.by_visit.dose.mean[visit - 1]:.1f} mg" for visit in (1, 2, 3, 6))
        row(name, *doses, *rates, f"{result.overdosed_at_least(3).mean:.2%}", f"{near.mean():.0%}")


def tacrolimus(data: Path, trials: int, path: Path) -> None:
    visits = pd.read_csv(data / "tacrolimus.csv").assign(log_day=lambda table: np.log(table["day"]))
    covariates = ["log_day", "weight", "haematocrit", "expresser"]
    design = attrs.evolve(calibrated(4, 4, 15, hd.DoseRange(40)), covariates=covariates, patient="id")
    outcomes = {"toxicity": "trough", "dose": "dose", "shuffle": True, "apart": 3}
    record = hd.replay(design, visits, **outcomes, trials=trials, keep_rounds=True).record
    troughs = {
        "Calibrated": (record.visit.ravel(), record.toxicity.ravel()),
        "The clinicians": (visits.groupby("id").cumcount().to_numpy() + 1, visits["trough"].to_numpy()),
    }
    heading("Tacrolimus, return visits", "Above 15", "Below 5")
    for name, (visit, trough) in troughs.items():
        row(name, f"{(trough[visit > 1] > 15).mean():.1%}", f"{(trough[visit > 1] < 5).mean():.1%}")
    clinic = hd.Visits(hd.LogNormal(dim=5, spread=0.4), visits=8, apart=10, variation=0.15)
    made_up = hd.simulate(calibrated(5, 0.1, 1, hd.DoseRange()), clinic, rounds=1600, keep_rounds=True)
    draw_repeat_dosing(made_up.record, troughs, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("HPCDOSE_DATA"), help="by default, $HPCDOSE_DATA")
    parser.add_argument("--figures", type=Path, default=ROOT / "docs" / "figures", help="the folder to draw in")
    parser.add_argument("--trials", type=int, default=2000, help="for each case; a tenth as many with return visits")
    given = parser.parse_args()
    if given.data is None or not (given.data / "warfarin.csv").exists():
        parser.error("pass the folder that holds warfarin.csv, with --data")
    patients, fewer = warfarin_patients(given.data), max(given.trials // 10, 1)
    tradeoff(patients, tablets(patients, given.trials), given.trials, given.figures / "tradeoff.png")
    curves(given.trials)
    propofol(given.data, given.trials)
    return_visits(patients, fewer)
    tacrolimus(given.data, fewer, given.figures / "repeat-dosing.png")


if __name__ == "__main__":
    main()
