"""Print the tables of docs/warfarin.md and docs/results.md, and draw their figures.

It needs pandas, the 'plot' extra, and a folder that holds warfarin.csv, tacrolimus.csv and propofol.csv.
"""

import argparse
import os
from pathlib import Path

import attrs
import numpy as np
import pandas as pd
from design_figures import BLIND, draw_repeat_dosing, draw_tradeoff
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
RIDGES = 0.01, 0.1, 0.3, 1, 3, 10, 100, 10_000, 1_000_000
LARGE_GROUP, RAREST = 200, "cyp2c9_33"
SUMMARY = "Mean dose", "Overdosed", "Worst group", "Given nothing"


def calibrated(
    dim: int, start: float, threshold: float, doses: hd.DoseRange | hd.DoseLevels, limit: float | None = None
) -> hd.Config:
    model = hd.Calibrated(dim=dim, start_dose=start, detection_limit=limit)
    return hd.Config(model=model, threshold=threshold, delta=0.05, doses=doses)


def heading(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |")


def summary(result: hd.Result, dose: str = "{:.1f} mg") -> list[str]:
    rate, group = max((rate.mean, name) for name, rate in result.subgroups.items() if name != RAREST)
    shares = f"{result.overdose_rate.mean:.1%}", f"{rate:.1%} of {group}", f"{1 - result.dosed_rate.mean:.1%}"
    return [dose.format(result.dose.mean), *shares]


def large_groups(covariates: pd.DataFrame) -> dict[str, np.ndarray]:
    """Each side of a 0/1 column that has enough patients."""
    flags = [name for name in covariates if covariates[name].isin([0, 1]).all()]
    sides = {"not " * (1 - side) + name: covariates[name].to_numpy() == side for name in flags for side in (0, 1)}
    return {name: members for name, members in sides.items() if members.sum() >= LARGE_GROUP}


def warfarin_patients(table: pd.DataFrame) -> hd.Replay:
    covariates = table.drop(columns=["efficacy", "toxicity"])
    return hd.Replay(
        contexts=covariates.to_numpy(float),
        toxicity=table["toxicity"].to_numpy(),
        efficacy=table["efficacy"].to_numpy(),
        shuffle=True,
        groups=large_groups(covariates) | {RAREST: table[RAREST].to_numpy() == 1},
        response=hd.Response(full_dose=70),
    )


def paper_at_its_best(patients: hd.Replay, **options: int) -> tuple[float, hd.Result]:
    """The ridge at which it gives the most. It finds no tablet safe, so it may give any dose."""
    signals = {  # these constants hold for this table
        "efficacy": hd.Signal(noise=hd.SubGaussian(5.4), norm_bound=10),
        "toxicity": hd.Signal(noise=hd.SubGaussian(4), norm_bound=6),
    }
    with_intercept, results = attrs.evolve(patients, contexts=np.insert(patients.contexts, 0, 1, axis=1)), {}
    for ridge in RIDGES:
        confidence = hd.Paper(context_bound=8.6, ridge=ridge)
        model = hd.Linear(dim=with_intercept.contexts.shape[1], confidence=confidence, **signals)
        design = hd.Config(model=model, threshold=1.2, delta=0.05, doses=ANY_DOSE)
        results[ridge] = hd.simulate(design, with_intercept, **options)
    return max(results.items(), key=lambda pair: pair[1].dose.mean)


def tablets(patients: hd.Replay, trials: int, path: Path) -> None:
    ours, blind = calibrated(patients.contexts.shape[1], 7, 1.2, TABLETS), calibrated(0, 7, 1.2, TABLETS)
    designs = {name: hd.Custom(blind, policy=policy) for name, policy in STANDARD.items()} | {BLIND: blind}
    heading("Patients", "Design", *SUMMARY, f"Of {RAREST}")
    for rounds in 36, 99:
        options = {"rounds": rounds, "trials": trials, "cohort": COHORT}
        without = hd.simulate(designs, attrs.evolve(patients, contexts=patients.contexts[:, :0]), **options)
        ridge, paper = paper_at_its_best(patients, **options)
        results = {
            "Calibrated": hd.simulate(ours, patients, **options),
            f"The paper's, at any dose (λ = {ridge})": paper,
        }
        for name, result in (without | results).items():
            row(rounds, name, *summary(result), f"{result.subgroups[RAREST].mean:.0%}")
    deltas = 0.02, 0.05, 0.08, 0.12
    by_delta = {delta: hd.simulate(attrs.evolve(ours, delta=delta), patients, **options) for delta in deltas}
    draw_tradeoff(by_delta, without, paper, path)
    print(f"\nOver all the patients, the paper's best ridge is {paper_at_its_best(patients, trials=10)[0]}.")


def with_a_formula(patients: hd.Replay, trials: int) -> None:
    """Like the consortium's, the formula is a regression of the square root of each patient's dose."""
    terms = np.insert(patients.contexts, 0, 1, axis=1)
    formula = (terms @ np.linalg.lstsq(terms, np.sqrt(70 / patients.toxicity))[0]) ** 2
    informed = attrs.evolve(patients, contexts=np.column_stack([patients.contexts, formula]))
    names = [*(f"x{j}" for j in range(patients.contexts.shape[1])), "formula"]
    told = attrs.evolve(calibrated(len(names), 7, 1.2, ANY_DOSE), covariates=names)
    cases = {
        "Not used": (calibrated(len(names) - 1, 7, 1.2, ANY_DOSE), patients),
        "One more covariate": (told, informed),
        '`per="formula"`': (
            attrs.evolve(told, model=attrs.evolve(told.model, start_dose=0.4, per="formula")),
            informed,
        ),
    }
    heading("The formula", *SUMMARY)
    for name, (design, scenario) in cases.items():
        row(name, *summary(hd.simulate(design, scenario, rounds=30, trials=trials, cohort=COHORT)))


def with_a_clinics_history(table: pd.DataFrame, trials: int) -> None:
    """The history is 300 real doses and INRs. Each of 30 new patients has an INR of 2 at their own dose."""
    table = table[table["toxicity"] >= 1]  # the others need more than the maximum
    people, need = table.drop(columns=["efficacy", "toxicity"]), 70 / table["toxicity"].to_numpy()
    history = people.assign(dose=need, toxicity=1 + table["efficacy"] / table["toxicity"], source="history")
    design = attrs.evolve(
        calibrated(people.shape[1], 7, 4, ANY_DOSE), covariates=[*people], patient=False, order="rows"
    )
    heading("History", *SUMMARY, "Of the first cohort")
    for name, size in ("None", 0), ("300 patients", 300):
        rng, contexts = np.random.default_rng(0), people.to_numpy(float)
        rows = np.array([rng.permutation(len(table))[:330] for _ in range(trials)])
        new, doses = rows[:, :30], []
        for drawn in rows:
            trial = hd.Trial(design, record=history.iloc[drawn[30:]] if size else None)
            for cohort in drawn[:30].reshape(-1, COHORT):
                for who, visit in [(who, trial.decide(contexts[who])) for who in cohort]:
                    trial.report(visit, toxicity=2 * visit.dose / need[who])
                    doses.append(visit.dose)
        dose = np.reshape(doses, new.shape)
        over = dose > 2 * need[new]
        rate, group = max((over[members[new]].mean(), name) for name, members in large_groups(people).items())
        shares = f"{over.mean():.1%}", f"{rate:.1%} of {group}", f"{(dose == 0).mean():.1%}"
        row(name, f"{dose.mean():.1f} mg", *shares, f"{over[:, :COHORT].mean():.1%}")


def curves(trials: int) -> None:
    """e is log-normal, as in `hd.LogNormal(dim=5)`, and every curve has the same safe dose."""
    rng, doses = np.random.default_rng(0), np.geomspace(0.002, 1, 60)
    contexts = rng.standard_normal((50_000, 5))
    exposure = np.outer(2 * np.exp(0.4 * contexts[:, 0] + 0.3 * rng.standard_normal(len(contexts))), doses)
    groups = {"sensitive": contexts[:, 0] > np.quantile(contexts[:, 0], 0.8)}
    for rounds, start in (300, 0.1), (42, 0.1), (42, 0.02):
        heading(
            f"{rounds} patients, from {start}",
            "Mean dose",
            "Overdosed",
            "Sensitive fifth",
            "Worst cohort",
            "Given nothing",
        )
        for name, curve in CURVES.items():
            outcomes = {"toxicity": curve(exposure), "response": hd.Response(doses=doses)}
            patients = hd.Replay(contexts=contexts, shuffle=True, groups=groups, **outcomes)
            design = calibrated(5, start, 1, hd.DoseRange())
            result = hd.simulate(design, patients, rounds=rounds, trials=trials, cohort=COHORT)
            shares = result.overdose_rate.mean, result.subgroups["sensitive"].mean, result.worst_cohort.mean
            row(name, f"{result.dose.mean:.3f}", *(f"{s:.1%}" for s in (*shares, 1 - result.dosed_rate.mean)))


def propofol(data: Path, trials: int) -> None:
    heading("Monitor's noise", *SUMMARY, "Lowest final dose")
    for noise, limit in (0, None), (5, 1):
        design = attrs.evolve(
            calibrated(4, 20, 27, hd.DoseRange(300), limit), covariates=["age", "height", "weight", "male"]
        )
        outcomes = {"toxicity": "pressure_drop_{dose}", "response": hd.Response(assay_noise=noise), "shuffle": True}
        options = {"by": {"male": None, "age": [40, 65], "weight": [60, 90]}, "rounds": 300, "trials": trials}
        result = hd.replay(design, data / "propofol.csv", **outcomes, **options, keep_rounds=True)
        row(f"{noise} mmHg", *summary(result), f"{result.record.dose[:, -30:].mean(axis=1).min():.1f} mg")


def return_visits(patients: hd.Replay, trials: int) -> None:
    """Efficacy is the dose over the patient's need. Squared or not, the threshold is at 1.2 times that need."""
    design = calibrated(patients.contexts.shape[1], 7, 1.2, ANY_DOSE)
    visits = 1, 2, 3, 6
    heading("Toxicity", *(f"Visit {n}" for n in visits), "Near need at 6", *SUMMARY[1:], "Three overdoses")
    for name, power in ("Proportional", 1), ("Squared", 2):
        response = hd.Response(full_dose=70, toxicity=hd.Power(power))
        toxicity = 1.2 * (patients.toxicity / 1.2) ** power
        steeper = attrs.evolve(patients, toxicity=toxicity, efficacy=patients.toxicity, response=response)
        clinic = hd.Visits(steeper, visits=6, apart=10, variation=0.15 * power)
        result = hd.simulate(design, clinic, rounds=3000, trials=trials, keep_rounds=True)
        near = np.abs(result.record.efficacy[result.record.visit == 6] - 1) <= 0.2
        doses = (f"{result.by_visit.dose.mean[visit - 1]:.1f} mg" for visit in visits)
        row(name, *doses, f"{near.mean():.0%}", *summary(result)[1:], f"{result.overdosed_at_least(3).mean:.2%}")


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
    heading("Tacrolimus, return visits", "Above 15", "Below 5", "Given nothing")
    for name, (visit, trough) in troughs.items():
        row(name, *(f"{share[visit > 1].mean():.1%}" for share in (trough > 15, trough < 5, trough == 0)))
    clinic = hd.Visits(hd.LogNormal(dim=5, spread=0.4), visits=8, apart=10, variation=0.15)
    made_up = hd.simulate(calibrated(5, 0.1, 1, hd.DoseRange()), clinic, rounds=1600, keep_rounds=True)
    draw_repeat_dosing(made_up.record, troughs, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("HPCDOSE_DATA"), help="by default, $HPCDOSE_DATA")
    parser.add_argument("--figures", type=Path, default=ROOT / "docs" / "figures", help="the folder to draw in")
    parser.add_argument(
        "--trials", type=int, default=2000, help="for each case; a tenth as many with history or returns"
    )
    given = parser.parse_args()
    if given.data is None or not (given.data / "warfarin.csv").exists():
        parser.error("pass the folder that holds warfarin.csv, with --data")
    table = pd.read_csv(given.data / "warfarin.csv").drop(columns="intercept", errors="ignore")
    patients, fewer = warfarin_patients(table), max(given.trials // 10, 1)
    tablets(patients, given.trials, given.figures / "tradeoff.png")
    with_a_formula(patients, given.trials)
    with_a_clinics_history(table, fewer)
    curves(given.trials)
    propofol(given.data, given.trials)
    return_visits(patients, fewer)
    tacrolimus(given.data, fewer, given.figures / "repeat-dosing.png")


if __name__ == "__main__":
    main()
