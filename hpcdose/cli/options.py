"""The options that commands share."""

import enum
import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Annotated

import typer

from ..errors import ConfigError, shown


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


def option(text: str, *names: str) -> object:
    return typer.Option(*names, help=text, show_default=False)


Threshold = Annotated[float | None, option("Toxicity above this is an overdose.")]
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
    "model": Annotated[
        ModelName | None,
        option(
            "calibrated (with --start-dose) bounds the count of overdoses, and suits real patients. "
            "linear (otherwise) and smooth bound each patient's risk, if you know the noise."
        ),
    ],
    "start_dose": Annotated[float | None, option("The calibrated model's starting dose.")],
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
