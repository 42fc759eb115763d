"""The options that commands share, and the design or scenario that they describe."""

import enum
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, assert_never

import typer

from ..errors import ConfigError, shown
from ..policy.config import Config
from ..policy.design_files import design_from
from ..settings.doses import Power
from ..settings.noise import Gaussian
from ..simulation.designs import Design, FixedDose, InExpectation, Oracle
from ..simulation.protocols import Response, Scenario
from ..simulation.scenarios import Bump, LogNormal, Sphere


class ModelName(enum.StrEnum):
    LINEAR = enum.auto()
    SMOOTH = enum.auto()
    CALIBRATED = enum.auto()


class ConfidenceName(enum.StrEnum):
    TIGHT = enum.auto()
    PAPER = enum.auto()


class ScenarioName(enum.StrEnum):
    SPHERE = enum.auto()
    BUMP = enum.auto()
    LOG_NORMAL = enum.auto()
    SUPERLINEAR = enum.auto()


def _option(text: str) -> object:
    return typer.Option(help=text, show_default=False)


Threshold = Annotated[float | None, _option("Toxicity above this is an overdose.")]
Delta = Annotated[float | None, _option("The overdose risk allowed.")]
Model = Annotated[
    ModelName | None,
    _option(
        "linear (the default) and smooth bound each patient's risk; calibrated bounds only the count of overdoses."
    ),
]
Noise = Annotated[float | None, _option("Toxicity's sub-Gaussian constant.")]
NormBound = Annotated[float | None, _option("A bound on the norm of toxicity's parameters.")]
EfficacyNoise = Annotated[float | None, _option("Efficacy's sub-Gaussian constant, if it differs.")]
EfficacyNormBound = Annotated[float | None, _option("Efficacy's norm bound, if it differs.")]
Confidence = Annotated[ConfidenceName | None, _option("The linear model's confidence sets; tight by default.")]
ContextBound = Annotated[float | None, _option("A bound on a context's norm, for paper confidence.")]
EstimationRisk = Annotated[
    float | None, _option("The chance that a confidence set fails; a tenth of delta by default.")
]
Thompson = Annotated[bool | None, _option("Explore by Thompson sampling.")]
LengthScale = Annotated[float | None, _option("The smooth model's RBF length scale.")]
StartDose = Annotated[float | None, _option("The calibrated model's starting dose.")]
MaxDose = Annotated[float | None, _option("The full dose, in your unit; 1 by default.")]
Levels = Annotated[str | None, _option("The doses that exist, such as 2.5,5,10.")]

Rounds = Annotated[int | None, _option("Patients in each trial.")]
Trials = Annotated[int | None, _option("How many trials to run.")]
Seed = Annotated[int | None, _option("The same seed gives the same result; 0 by default.")]
Cohort = Annotated[int | None, _option("Patients dosed together; 1 by default.")]
Delay = Annotated[int | None, _option("An outcome arrives after this many more patients; 0 by default.")]
Baselines = Annotated[bool | None, _option("Add the oracle, and the policy that holds toxicity only in expectation.")]
Fixed = Annotated[float | None, _option("Add a baseline that gives everyone this dose.")]
Workers = Annotated[int | None, _option("Threads; all cores by default.")]

By = Annotated[
    list[str] | None, typer.Option(help="A column of subgroups, or one to cut, as in age:50,70. Repeatable.")
]
Covariates = Annotated[list[str] | None, typer.Option(help="A numeric column to use as a covariate. Repeatable.")]
DesignFile = Annotated[Path | None, typer.Option("--design", help="A design's TOML file.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Plot = Annotated[Path | None, typer.Option(help="Save a figure: .png, .svg or .pdf.")]

_SIGNALS = {"noise", "norm_bound", "efficacy_noise", "efficacy_norm_bound", "estimation_risk"}
_TAKES = {
    ModelName.LINEAR: _SIGNALS | {"confidence", "context_bound", "thompson"},
    ModelName.SMOOTH: _SIGNALS | {"length_scale"},
    ModelName.CALIBRATED: {"start_dose"},
}
_NEEDS = {
    ModelName.LINEAR: ("noise", "norm_bound"),
    ModelName.SMOOTH: ("noise", "norm_bound", "length_scale"),
    ModelName.CALIBRATED: ("start_dose",),
}
_COMMON = {"threshold", "delta", "model", "max_dose", "levels"}
DESIGN_OPTIONS = _COMMON.union(*_TAKES.values())


def given(context: typer.Context, names: Sequence[str] | set[str]) -> dict[str, object]:
    """Those of these options that the user typed."""
    return {name: option for name, option in context.params.items() if name in names and option is not None}


def flags(names: Sequence[str] | set[str] | dict[str, object]) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name in sorted(names))


def refuse_beside(options: dict[str, object], file: Path) -> None:
    if options:
        raise ConfigError(f"{flags(options)} cannot be used with {file}; set it in the file")


def numbers(listed: str, name: str) -> list[float]:
    try:
        return [float(item) for item in listed.split(",")]
    except ValueError:
        raise ConfigError(f"{name} needs numbers with commas between them, not {shown(listed)}") from None


def subgroups(by: Sequence[str] | None) -> dict[str, list[float] | None]:
    groups: dict[str, list[float] | None] = {}
    for option in by or ():
        column, colon, cuts = option.rpartition(":")
        is_cut = colon and cuts and not cuts.strip("0123456789.,+-eE ")
        if is_cut:
            groups[column] = [*(groups.get(column) or ()), *numbers(cuts, f"--by {column}")]
        else:
            groups.setdefault(option, None)
    return groups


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
        model["start_dose"] = options["start_dose"]
    else:
        for signal in ("efficacy", "toxicity"):
            noise, norm_bound = (options.get(f"{signal}_{name}", options[name]) for name in ("noise", "norm_bound"))
            model[signal] = {"noise": {"scale": noise}, "norm_bound": norm_bound}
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
    design = {name: options[name] for name in ("threshold", "delta")}
    return design_from(design | {"model": model, "doses": doses, "covariates": list(covariates)}, "")


def with_baselines(config: Config, baselines: bool | None, fixed_dose: float | None) -> dict[str, Design]:
    designs: dict[str, Design] = {type(config.model).__name__.lower(): config}
    if baselines and config.guarantee.margin is not None:
        designs["in expectation"] = InExpectation(config)
    if baselines:
        designs["oracle"] = Oracle(config)
    if fixed_dose is not None:
        designs["fixed dose"] = FixedDose(config, dose=fixed_dose)
    return designs


def scenario_from(
    name: ScenarioName | None, config: Config, true_noise: float | None, full_dose: float | None
) -> Scenario:
    dim, assumed = config.model.dim or 1, config.guarantee
    response = Response(full_dose=full_dose, efficacy=config.curve, toxicity=config.curve)
    name = name or (ScenarioName.SPHERE if assumed.margin is not None else ScenarioName.LOG_NORMAL)
    match name:
        case ScenarioName.SPHERE | ScenarioName.BUMP:
            if true_noise is None:
                if assumed.margin is None:
                    raise ConfigError(f"the {name} scenario needs --true-noise, since this design states no noise")
                true_noise = assumed.toxicity_noise
            return (Sphere if name is ScenarioName.SPHERE else Bump)(
                dim=dim, noise=Gaussian(true_noise), response=response
            )
        case ScenarioName.LOG_NORMAL | ScenarioName.SUPERLINEAR:
            if name is ScenarioName.SUPERLINEAR:
                response = Response(full_dose=full_dose, toxicity=Power(2))
            spread = 0.3 if true_noise is None else true_noise
            return LogNormal(dim=dim, median=2 * config.threshold, spread=spread, response=response)
        case _:
            assert_never(name)
