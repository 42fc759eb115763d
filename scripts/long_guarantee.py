"""Test the guarantee over a billion rounds, and print every case behind docs/verifying.md."""

import argparse
import itertools
import sys

import hpcdose as hd
from hpcdose import testing

THRESHOLD, DELTA, ROUNDS = 0.2, 0.05, 10_000
# What the design states, what the scenario draws, and the assay's noise in both.
NOISES = {
    "Gaussian, stated as sub-Gaussian": (hd.SubGaussian(0.5), hd.Gaussian(0.5), 0),
    "The same, with assay noise of τ/10": (hd.SubGaussian(0.5), hd.Gaussian(0.5), THRESHOLD / 10),
    "Gaussian, stated as Gaussian": (hd.Gaussian(0.5), hd.Gaussian(0.5), 0),
    "Uniform, stated as bounded": (hd.Bounded(-0.5, 0.5), hd.Uniform(0.5), 0),
    "Two-point, p = 0.051": (hd.SubGaussian(hd.TwoPoint(0.051).scale), hd.TwoPoint(0.051), 0),
    "Two-point, p = 0.02": (hd.SubGaussian(hd.TwoPoint(0.02).scale), hd.TwoPoint(0.02), 0),
}


def design(signal: hd.Signal, confidence: hd.Tight | hd.Paper, dim: int) -> hd.Config:
    model = hd.Linear(dim=dim, efficacy=signal, toxicity=signal, confidence=confidence)
    return hd.Config(model=model, threshold=THRESHOLD, delta=DELTA, brake=None)  # the brake would hide a fault


def shown(rate: testing.Rate) -> str:
    return f"{rate.rate:.2%} (≤ {rate.high:.2%})"


def rates(total: float) -> bool:
    cases = list(itertools.product(NOISES, (hd.Tight(), hd.Paper(context_bound=1)), (0, 0.9)))
    trials, holds = max(1, round(total / len(cases) / ROUNDS)), True
    print(f"{len(cases)} cases of {trials:,} trials of {ROUNDS:,} rounds\n")
    print("| Noise | Confidence | Correlation | All patients | First 10 | Those dosed | Verdict |")
    print("|---" * 7 + "|")
    for seed, (name, confidence, correlation) in enumerate(cases):
        stated, drawn, assay_noise = NOISES[name]
        signal = hd.Signal(noise=stated, norm_bound=1, assay_noise=assay_noise)
        scenario = hd.Sphere(dim=5, noise=drawn, correlation=correlation, response=hd.Response(assay_noise=assay_noise))
        report = testing.check_guarantee(
            design(signal, confidence, 5), scenario, trials=trials, rounds=ROUNDS, seed=seed
        )
        cells = (
            name,
            f"`{type(confidence).__name__}`",
            f"{correlation:g}",
            *map(shown, (report.overall, report.start, report.dosed)),
        )
        print(f"| {' | '.join(cells)} | {report.verdict.value} |", flush=True)
        holds &= report.verdict is not testing.Conclusion.VIOLATED
    return holds


def adversary(runs: int) -> bool:
    print("\n| Noise | Confidence | Lost efficacy | Lost toxicity | An unsafe dose | Overdosed |")
    print("|---" * 6 + "|")
    holds, confidences = True, (hd.Tight(estimation_risk=0.2), hd.Paper(estimation_risk=0.2, context_bound=1))
    for law, confidence in itertools.product((hd.Gaussian(1), hd.TwoPoint(0.1, size=3)), confidences):
        signal = hd.Signal(noise=hd.SubGaussian(law.scale), norm_bound=1)
        found = testing.adversarial_coverage(design(signal, confidence, 2), runs=runs, rounds=100, noise=law)
        shares = [count / runs for count in (found.efficacy_lost, found.toxicity_lost, found.unsafe)]
        cells = (
            type(law).__name__,
            f"`{type(confidence).__name__}`",
            *(f"{share:.1%}" for share in shares),
            shown(found.overdoses),
        )
        print(f"| {' | '.join(cells)} |", flush=True)
        holds &= max(shares) <= 0.2
    return holds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=float, default=1e9, help="simulated rounds in all")
    parser.add_argument("--runs", type=int, default=1000, help="adversarial runs in each case")
    options = parser.parse_args()
    sys.exit(not (rates(options.rounds) & adversary(options.runs)))
