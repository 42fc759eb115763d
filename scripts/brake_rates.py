"""Print how often the brake stops `Calibrated`, which is the table in docs/guarantee.md."""

import argparse

import attrs

import hpcdose as hd

DESIGN = hd.Config(model=hd.Calibrated(dim=5, start_dose=0.1), threshold=1, delta=0.05)
PATIENTS = hd.LogNormal(dim=5)
STEEP_AND_NOISY = hd.LogNormal(
    dim=5, median=8, variation=1.2, spread=0.9, response=hd.Response(toxicity=hd.Power(3), assay_noise=0.2)
)
# Each has a design, its patients, and any more arguments of `simulate`.
CASES = {
    "Toxicity in proportion to the dose": (DESIGN, PATIENTS, {}),
    "The same, with six visits each": (DESIGN, hd.Visits(PATIENTS, visits=6, apart=10, variation=0.15), {}),
    "The same, with high results 100 patients late": (DESIGN, PATIENTS, {"delay": hd.Delay(extra=100)}),
    "A start dose that overdoses half": (
        attrs.evolve(DESIGN, model=hd.Calibrated(dim=5, start_dose=0.5)),
        PATIENTS,
        {},
    ),
    "A cubic curve and a noisy assay": (DESIGN, STEEP_AND_NOISY, {}),
    "The same, at δ = 1%": (attrs.evolve(DESIGN, delta=0.01), STEEP_AND_NOISY, {}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4000, help="of 600 doses each")
    trials = parser.parse_args().trials
    print("| Patients | Trials stopped | Overdosed | Given nothing |\n|---|---|---|---|")
    for name, (design, patients, options) in CASES.items():
        result = hd.simulate(design, patients, rounds=600, trials=trials, **options)
        shares = f"{result.overdose_rate.mean:.1%} | {1 - result.dosed_rate.mean:.1%}"
        print(f"| {name} | {result.brake_rate.mean:.2%} | {shares} |")


if __name__ == "__main__":
    main()
