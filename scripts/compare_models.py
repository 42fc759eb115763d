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
    print(
        "| Truth | Model | Efficacy | Overdosed | In the sensitive group | Given nothing | Brake fired |\n"
        + "|---" * 7
        + "|"
    )
    for truth, kind in (("Linear", hd.Sphere), ("A bump", hd.Bump)):
        designs: dict[str, hd.Design] = {
            name: hd.Config(model=model, threshold=0.5, delta=0.05) for name, model in models.items()
        }
        if kind is hd.Sphere:
            del designs["`Smooth`"]  # a line's norm in its space is above the stated bound
        designs["Oracle"] = hd.Oracle(designs["`Linear`"])
        for name, result in hd.simulate(designs, kind(dim=2, noise=hd.Gaussian(0.1)), rounds=500, trials=400).items():
            (group,) = result.subgroups.values()
            rates = (
                f"{rate:.1%}"
                for rate in (result.overdose_rate.mean, group.mean, 1 - result.dosed_rate.mean, result.brake_rate.mean)
            )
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


if __name__ == "__main__":
    on_a_line_and_a_bump()
    among_a_hundred_functions()
