"""Run every model on the same patients, and print the tables of docs/models.md."""

import numpy as np

import hpcdose as hd

NOISE = hd.SubGaussian(0.1)
SIGNAL = hd.Signal(noise=NOISE, norm_bound=1)


def on_a_line_and_a_bump() -> None:
    models = {
        "`Linear`": hd.Linear(dim=2, efficacy=SIGNAL, toxicity=SIGNAL),
        "`Smooth`": hd.Smooth(dim=2, efficacy=SIGNAL, toxicity=SIGNAL, covariance=hd.RBF(0.5)),
        "`Calibrated`": hd.Calibrated(dim=2, start_dose=0.2, scale=hd.Scale.LINEAR),
    }
    print("| Truth | Model | Efficacy | Overdosed | In the sensitive group | Brake fired |\n|---|---|---|---|---|---|")
    for truth, kind in (("Linear", hd.Sphere), ("A bump", hd.Bump)):
        designs: dict[str, hd.Design] = {
            name: hd.Config(model=model, threshold=0.5, delta=0.05) for name, model in models.items()
        }
        if kind is hd.Sphere:
            del designs["`Smooth`"]  # a line's norm in its space is above the stated bound
        designs["Oracle"] = hd.Oracle(designs["`Linear`"])
        for name, result in hd.simulate(designs, kind(dim=2, noise=hd.Gaussian(0.1)), rounds=500, trials=400).items():
            (group,) = result.subgroups.values()
            rates = (f"{rate.mean:.1%}" for rate in (result.overdose_rate, group, result.brake_rate))
            print(f"| {truth} | {name} | {result.efficacy.mean:.3f} | {' | '.join(rates)} |")


def among_a_hundred_functions() -> None:
    slopes = np.random.default_rng(0).standard_normal((100, 5))
    candidates = hd.Candidates(lambda x: np.tanh(slopes @ x), noise=hd.SubGaussian(0.5))
    models = {
        type(each).__name__: hd.Finite(efficacy=candidates, toxicity=candidates, confidence=each)
        for each in (hd.Paper(), hd.Tight())
    }
    designs = {name: hd.Config(model=model, threshold=0.5, delta=0.01) for name, model in models.items()}
    scenario = hd.Assumed(model=models["Tight"], dim=5, noise=hd.Gaussian(0.5))
    print("\n| `Finite` with | Regret |\n|---|---|")
    for name, result in hd.simulate(designs, scenario, rounds=10_000, trials=20).items():
        print(f"| `{name}` | {result.regret:.1f} |")


def small_calibrated_trials() -> None:
    print("\n| Scenario | Patients | Start | `max_step` | Cohort | Mean dose | Overdosed | Worst cohort |")
    print("|---" * 8 + "|")
    scenarios = {
        "Log-normal": hd.LogNormal(dim=5),
        "Squared dose": hd.LogNormal(dim=5, response=hd.Response(toxicity=hd.Power(2))),
    }
    cases = [("Log-normal", rounds, start, 2, 1) for rounds, start in ((40, 0.1), (100, 0.1), (40, 0.8))]
    cases += [("Squared dose", 42, 0.1, step, 3) for step in (2, 1.3)]
    for name, rounds, start, step, cohort in cases:
        design = hd.Config(model=hd.Calibrated(dim=5, start_dose=start, max_step=step), threshold=1, delta=0.05)
        result = hd.simulate(design, scenarios[name], rounds=rounds, trials=10_000, cohort=cohort)
        rates = f"{result.overdose_rate.mean:.1%} | {result.worst_cohort.mean:.1%}"
        print(f"| {name} | {rounds} | {start} | {step} | {cohort} | {result.dose.mean:.3f} | {rates} |")


if __name__ == "__main__":
    on_a_line_and_a_bump()
    among_a_hundred_functions()
    small_calibrated_trials()
