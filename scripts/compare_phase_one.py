"""Yes/no trials of 60 patients in two equal groups, whose right levels are two apart.

    python scripts/compare_phase_one.py [--trials 1000]

The right level is the one whose risk is 30%. BOIN and CRM take that as their target, and cannot see the group.
`Calibrated` takes BOIN's upper boundary, 36%, as its bound. Cohorts are of three.
"""

import argparse
import itertools
from collections.abc import Callable

import attrs
import numpy as np
from scipy import optimize, special
from standard_designs import ByCohort, Escalation, boin, crm

import hpcdose as hd

LEVELS, TARGET, BOUND, PATIENTS = (10, 20, 33, 50, 70, 93), 0.3, 0.36, 60
GROUPS = "sensitive", "tolerant"
BLIND = hd.Config(
    model=hd.Calibrated(dim=0, start_dose=LEVELS[0], scale=hd.Scale.YES_NO),
    threshold=0.5,
    delta=BOUND,
    doses=hd.DoseLevels(LEVELS),
)
SEEING = attrs.evolve(BLIND, model=attrs.evolve(BLIND.model, dim=1), covariates=[hd.Categorical("group", GROUPS)])


def boin_choice(trial: Escalation) -> int:
    """BOIN's pick at the end: of the open levels that were tried, the one whose isotonic rate is nearest the target."""
    given, overdosed = trial.given, trial.overdosed
    closed = (given >= 3) & (special.betainc(overdosed + 1, given - overdosed + 1, TARGET) < 0.05)
    if not len(tried := np.flatnonzero((given > 0) & (closed.cumsum() == 0))):
        return -1
    a, b = overdosed[tried] + 0.05, (given - overdosed)[tried] + 0.05
    rates = optimize.isotonic_regression(a / (a + b), weights=(a + b) ** 2 * (a + b + 1) / (a * b)).x
    return int(tried[np.abs(rates + 1e-10 * tried - TARGET).argmin()])  # ties go up if under the target, else down


def standard(step: Callable[[Escalation], int], choice: Callable[[Escalation], int], patients: int) -> hd.Custom:
    """A design that ends on its own `choice`, so that this is its final dose."""

    @attrs.frozen
    class Choosing(ByCohort):
        def decide(self, trial: Escalation, context: object, *, rng: object) -> Escalation:
            return attrs.evolve(trial, level=choice(trial)) if trial.given.sum() == patients else trial

    return hd.Custom(attrs.evolve(BLIND, delta=TARGET), policy=Choosing(step))


def figures(result: hd.Result, group: str, right: int) -> tuple[float, float, float]:
    table = result.by_level[group]
    above = sum(table[dose].patients for dose in LEVELS[right + 1 :])
    return table[LEVELS[right]].final.mean, above, sum(level.overdoses for level in table.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000, help="in each of eight scenarios")
    trials = parser.parse_args().trials
    designs: dict[str, hd.Design] = {
        "Calibrated, with the group": SEEING,
        "Calibrated, on everyone": BLIND,
        "BOIN, on everyone": standard(boin, boin_choice, PATIENTS),
        "CRM, on everyone": standard(crm, crm, PATIENTS),
    }
    alone = standard(boin, boin_choice, PATIENTS // 2)
    found: dict[str, list[tuple[float, float, float]]] = {name: [] for name in (*designs, "BOIN, on each group alone")}
    # From one level to the next, the odds of a toxicity grow by one of two factors.
    for lower, factor in itertools.product(range(4), (1.8, 2.5)):
        rights, steps = dict(zip(GROUPS, (lower, lower + 2), strict=True)), np.arange(len(LEVELS))
        risks = {
            name: special.expit(special.logit(TARGET) + (steps - at) * np.log(factor)) for name, at in rights.items()
        }
        results = hd.simulate(designs, hd.Risks(doses=LEVELS, risks=risks), rounds=PATIENTS, trials=trials, cohort=3)
        for seed, (group, right) in enumerate(rights.items()):
            for name, result in results.items():
                found[name].append(figures(result, group, right))
            own = hd.Risks(doses=LEVELS, risks=risks[group])
            result = hd.simulate(alone, own, rounds=PATIENTS // 2, trials=trials, cohort=3, seed=seed)
            found["BOIN, on each group alone"].append(figures(result, "everyone", right))

    print("| Design | Right level: sensitive | Right level: tolerant | Patients above their level | Toxicities |")
    print("|---|---|---|---|---|")
    for name, rows in found.items():
        chosen, above, toxicities = np.reshape(rows, (-1, len(GROUPS), 3)).mean(axis=0).T
        print(f"| {name} | {chosen[0]:.1%} | {chosen[1]:.1%} | {above.sum():.1f} | {toxicities.sum():.1f} |")


if __name__ == "__main__":
    main()
