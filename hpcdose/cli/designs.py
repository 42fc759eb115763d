"""The design, the baselines and the patients that a command's options describe."""

import bisect
from collections.abc import Sequence
from typing import assert_never

import attrs
import numpy as np

from ..errors import ConfigError
from ..policy.config import Config
from ..policy.design_files import design_from
from ..settings.assumptions import Gaussian
from ..settings.doses import Power
from ..simulation.designs import Design, FixedDose, InExpectation, Oracle
from ..simulation.scenarios.patients import Response, Scenario
from ..simulation.scenarios.synthetic import Bump, LogNormal, Sphere
from ..simulation.simulating import Options, simulate
from .options import ModelName, ScenarioName, flags, numbers

_ENOUGH = 100_000  # patients, to find the best fixed dose
_SIGNALS = {"noise", "norm_bound", "efficacy_noise", "efficacy_norm_bound", "estimation_risk"}
_TAKES = {
    ModelName.LINEAR: _SIGNALS | {"confidence", "context_bound", "thompson"},
    ModelName.SMOOTH: _SIGNALS | {"length_scale"},
    ModelName.CALIBRATED: {"start_dose", "target", "detection_limit"},
}
_NEEDS = {
    ModelName.LINEAR: ("noise", "norm_bound"),
    ModelName.SMOOTH: ("noise", "norm_bound", "length_scale"),
    ModelName.CALIBRATED: ("start_dose",),
}
_COMMON = {"threshold", "delta", "model", "max_dose", "levels", "assay_noise", "patient"}


def config_from(options: dict[str, object], dim: int, covariates: Sequence[str] = ()) -> Config:
    """The design that the options describe, built as if it were a design file."""
    kind = ModelName(str(options.get("model", "calibrated" if "start_dose" in options else "linear")))
    if missing := {"threshold", "delta", *_NEEDS[kind]} - set(options):
        raise ConfigError(
            f"a {kind} design needs {flags(missing)}; nothing that safety rests on has a default (see --help)"
        )
    if unused := set(options) - _COMMON - _TAKES[kind]:
        raise ConfigError(f"a {kind} design does not use {flags(unused)}; remove it, or choose another --model")

    model: dict[str, object] = {"kind": str(kind), "dim": dim}
    if kind is ModelName.CALIBRATED:
        model |= {name: options[name] for name in _TAKES[kind] if name in options}
    else:
        for signal in ("efficacy", "toxicity"):
            noise, norm_bound = (options.get(f"{signal}_{name}", options[name]) for name in ("noise", "norm_bound"))
            assay_noise = options.get("assay_noise", 0) if signal == "toxicity" else 0
            model[signal] = {"noise": {"scale": noise}, "norm_bound": norm_bound, "assay_noise": assay_noise}
        settings = {name: options[name] for name in ("estimation_risk", "context_bound") if name in options}
        model["confidence"] = {
            "kind": str(options.get("confidence", "paper" if "context_bound" in options else "tight"))
        } | settings
    if options.get("thompson"):
        model["exploration"] = "thompson"
    if kind is ModelName.SMOOTH:
        model["covariance"] = {"kind": "rbf", "length_scale": options["length_scale"]}
    doses = (
        {"levels": numbers(str(options["levels"]), "--levels")}
        if "levels" in options
        else {"maximum": options.get("max_dose", 1.0)}
    )
    design = {name: options[name] for name in ("threshold", "delta", "patient") if name in options}
    return design_from(design | {"model": model, "doses": doses, "covariates": list(covariates)}, "")


def with_baselines(
    config: Config, scenario: Scenario, options: Options, *, baselines: bool, fixed_dose: float | None
) -> dict[str, Design]:
    designs: dict[str, Design] = {type(config.model).__name__.lower(): config}
    if baselines and config.guarantee.margin is not None:
        designs["in expectation"] = InExpectation(config)
    elif baselines and fixed_dose is None:
        designs["best fixed dose"] = _best_fixed_dose(config, scenario, options)
    if baselines:
        designs["oracle"] = Oracle(config)
    if fixed_dose is not None:
        designs["fixed dose"] = FixedDose(config, dose=fixed_dose)
    return designs


def _best_fixed_dose(config: Config, scenario: Scenario, options: Options) -> FixedDose:
    """The highest dose for everyone that, in hindsight, overdoses at most delta of them. Else the lowest dose."""
    grid = np.geomspace(config.doses.maximum / 1e4, config.doses.maximum, 2000).tolist()
    doses = config.doses.levels or sorted({min(float(f"{dose:.2g}"), grid[-1]) for dose in grid})
    brief = options.copy()
    if (rounds := options.get("rounds") or 0) > 0:
        brief["rounds"] = min(rounds, _ENOUGH)
        brief["trials"] = min(options.get("trials", 1), max(_ENOUGH // rounds, 1))

    def overdose_rate(dose: float) -> float:
        return simulate(FixedDose(config, dose=dose), scenario, **brief).overdose_rate.mean

    return FixedDose(config, dose=doses[max(bisect.bisect(doses, config.delta, key=overdose_rate) - 1, 0)])


def response_from(config: Config, full_dose: float | None, assay_noise: float | None) -> Response:
    """Outcomes that grow as the design says, or else in proportion to the dose."""
    curve = config.stated_curve
    return Response(full_dose=full_dose, efficacy=curve, toxicity=curve, assay_noise=assay_noise or None)


def scenario_from(name: ScenarioName | None, config: Config, true_noise: float | None, response: Response) -> Scenario:
    dim, assumed = config.model.dim or 0, config.guarantee
    name = name or (ScenarioName.SPHERE if assumed.margin is not None else ScenarioName.LOG_NORMAL)
    match name:
        case ScenarioName.SPHERE | ScenarioName.BUMP:
            if true_noise is None:
                if assumed.margin is None:
                    raise ConfigError(f"the {name} scenario needs --true-noise, since this design states no noise")
                true_noise = assumed.toxicity_noise
            kind = Sphere if name is ScenarioName.SPHERE else Bump
            return kind(dim=dim, noise=Gaussian(true_noise), response=response)
        case ScenarioName.LOG_NORMAL | ScenarioName.SUPERLINEAR:
            if name is ScenarioName.SUPERLINEAR:
                response = attrs.evolve(response, toxicity=Power(2))
            spread = 0.3 if true_noise is None else true_noise
            return LogNormal(dim=dim, median=2 * config.threshold, spread=spread, response=response)
        case _:
            assert_never(name)
