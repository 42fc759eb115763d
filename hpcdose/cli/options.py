"""The options that commands share, and the design that they describe."""

import contextlib
import enum
import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Annotated

import typer

from ..errors import ConfigError, shown
from ..policy.config import Config
from ..policy.design_files import design_from

ModelName = enum.StrEnum("ModelName", "LINEAR SMOOTH CALIBRATED")
ConfidenceName = enum.StrEnum("ConfidenceName", "TIGHT PAPER")
ScaleName = enum.StrEnum("ScaleName", "LOG LINEAR YES_NO")
ScenarioName = enum.StrEnum("ScenarioName", "SPHERE BUMP LOG_NORMAL SUPERLINEAR")


def option(text: str, *names: str) -> object:
    return typer.Option(*names, help=text, show_default=False)


Threshold = Annotated[float | None, option("A reading past this is an overdose.")]
Delta = Annotated[float | None, option("The overdose risk allowed.")]
By = Annotated[list[str] | None, option("A column of subgroups, or one to cut, as in age:50,70. Repeatable.")]
Covariates = Annotated[list[str] | None, option("A numeric column to use as a covariate. Repeatable.")]
DesignFile = Annotated[Path | None, option("A design's TOML file.", "--design")]
Json = Annotated[bool, option("Print JSON.", "--json")]
Overwrite = Annotated[
    bool, option("Replace files that hpcdose did not make. An input is never replaced.", "--overwrite")
]

# The options of both `simulate` and `replay`: a design, the arguments of its trials, and the rest.
DESIGN = {
    "threshold": Threshold,
    "delta": Delta,
    "baseline": Annotated[str | None, option("The reading with no drug: a number, or a covariate. 0 by default.")],
    "model": Annotated[
        ModelName | None,
        option(
            "calibrated (with --start-dose) bounds the count of overdoses, and suits real patients. "
            "linear (otherwise) and smooth bound each patient's risk, if you know the noise."
        ),
    ],
    "start_dose": Annotated[float | None, option("The calibrated model's starting dose.")],
    "per": Annotated[str | None, option("A covariate, such as a weight, per unit of which the start is stated.")],
    "scale": Annotated[ScaleName | None, option("What the calibrated model takes a reading to be; log by default.")],
    "target": Annotated[float | None, option("The reading that the calibrated model aims for, where that is safe.")],
    "detection_limit": Annotated[float | None, option("The calibrated model's least reading; lower ones are noise.")],
    "max_dose": Annotated[float | None, option("The full dose, in your unit; 1 by default.")],
    "levels": Annotated[str | None, option("The doses that exist, such as 2.5,5,10.")],
    "noise": Annotated[float | None, option("Toxicity's sub-Gaussian constant.")],
    "norm_bound": Annotated[float | None, option("A bound on the norm of toxicity's parameters.")],
    "efficacy_noise": Annotated[float | None, option("Efficacy's sub-Gaussian constant, if it differs.")],
    "efficacy_norm_bound": Annotated[float | None, option("Efficacy's norm bound, if it differs.")],
    "confidence": Annotated[ConfidenceName | None, option("The linear model's confidence sets; tight by default.")],
    "context_bound": Annotated[float | None, option("A bound on a context's norm, for paper confidence.")],
    "estimation_risk": Annotated[
        float | None, option("The chance that a confidence set fails; a tenth of delta by default.")
    ],
    "thompson": Annotated[bool | None, option("Explore by Thompson sampling.")],
    "length_scale": Annotated[float | None, option("The smooth model's RBF length scale.")],
}
TRIALS = {
    "rounds": Annotated[int | None, option("Patients, or visits, in each trial.")],
    "trials": Annotated[int | None, option("How many trials to run.")],
    "seed": Annotated[int | None, option("The same seed gives the same result; 0 by default.")],
    "cohort": Annotated[int | None, option("Patients dosed together; 1 by default.")],
    "delay": Annotated[int | None, option("An outcome arrives after this many more patients; 0 by default.")],
}
_OTHERS = {
    "assay_noise": Annotated[
        float | None, option("The deviation of noise in a toxicity reading at any dose. A design of options states it.")
    ],
    "apart": Annotated[int | None, option("New patients who start between one patient's visits; 0 by default.")],
    "baselines": Annotated[
        bool | None,
        option("Add the oracle, and the best safe fixed dose or the policy that holds toxicity only in expectation."),
    ],
    "fixed_dose": Annotated[float | None, option("Add a baseline that gives everyone this dose.")],
    "workers": Annotated[int | None, option("Threads; all cores by default.")],
    "plot": Annotated[Path | None, option("Save a figure: .png, .svg or .pdf.")],
    "overwrite": Overwrite,
    "as_json": Json,
}
_SIGNALS = {"noise", "norm_bound", "efficacy_noise", "efficacy_norm_bound", "estimation_risk"}
_TAKES = {
    ModelName.LINEAR: _SIGNALS | {"confidence", "context_bound", "thompson"},
    ModelName.SMOOTH: _SIGNALS | {"length_scale"},
    ModelName.CALIBRATED: {"start_dose", "per", "scale", "target", "detection_limit"},
}
_NEEDS = {
    ModelName.LINEAR: ("noise", "norm_bound"),
    ModelName.SMOOTH: ("noise", "norm_bound", "length_scale"),
    ModelName.CALIBRATED: ("start_dose",),
}
_COMMON = {"threshold", "delta", "baseline", "model", "max_dose", "levels", "assay_noise", "patient", "order"}


def with_trial_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared options, which it reads from its context."""
    own = inspect.signature(command).parameters
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in (DESIGN | TRIALS | _OTHERS).items()
    ]

    @functools.wraps(command)
    def run(**options: object) -> None:
        command(**{name: options[name] for name in own})

    run.__signature__ = inspect.Signature([*own.values(), *shared])  # type: ignore[attr-defined]
    return run


def given(context: typer.Context, names: Collection[str]) -> dict[str, object]:
    """Those of these options that the user typed."""
    return {name: typed for name, typed in context.params.items() if name in names and typed not in (None, ())}


def flags(names: Collection[str]) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name in sorted(names))


def refuse_beside(options: Collection[str], file: Path) -> None:
    if options:
        raise ConfigError(f"{flags(options)} cannot be used with {file}; set it in the file")


def numbers(listed: str, name: str) -> list[float]:
    try:
        return [float(item) for item in listed.split(",")]
    except ValueError:
        raise ConfigError(f"{name} needs numbers with commas between them, not {shown(listed)}") from None


def subgroups(by: Sequence[str] | None) -> dict[str, list[float] | None]:
    groups: dict[str, list[float] | None] = {}
    for typed in by or ():
        column, colon, cuts = typed.rpartition(":")
        is_cut = colon and cuts and not cuts.strip("0123456789.,+-eE ")
        if is_cut:
            groups[column] = [*(groups.get(column) or ()), *numbers(cuts, f"--by {column}")]
        else:
            groups.setdefault(typed, None)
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
    design = {name: options[name] for name in ("threshold", "delta", "baseline", "patient", "order") if name in options}
    with contextlib.suppress(KeyError, ValueError):  # or it names a covariate
        design["baseline"] = float(str(design["baseline"]))
    return design_from(design | {"model": model, "doses": doses, "covariates": list(covariates)}, "")
