"""The commands' options, and the design that they describe."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..errors import ConfigError, shown
from ..policy import Config, design_from


def option(text: str, *names: str) -> object:
    return typer.Option(*names, help=text, show_default=False)


Threshold = Annotated[float | None, option("A reading past this is an overdose.")]
Delta = Annotated[float | None, option("The overdose risk allowed.")]
By = Annotated[list[str] | None, option("A column of subgroups, or one to cut, as in age:50,70. Repeatable.")]
Covariates = Annotated[list[str] | None, option("A numeric column to use as a covariate. Repeatable.")]
DesignFile = Annotated[Path | None, option("A design's TOML file.", "--design")]
Json = Annotated[bool, option("Print JSON.", "--json")]
Overwrite = Annotated[bool, option("Replace files that hpcdose did not make, but never an input.", "--overwrite")]

# By name: a type and its help, or an annotation such as those above.
type Table = Mapping[str, object]
_CALIBRATED: Table = {
    "start_dose": (float, "The starting dose. It selects the calibrated model, which suits real patients."),
    "per": (str, "A table's column, such as a weight, per unit of which the start is stated."),
    "scale": (Literal["log", "linear", "yes_no"], "What the calibrated model takes a reading to be; log by default."),
    "target": (float, "The reading that the calibrated model aims for, where that is safe."),
    "detection_limit": (float, "The calibrated model's least reading; lower ones are noise."),
}
_SIGNALS: Table = {
    "noise": (float, "Toxicity's sub-Gaussian constant."),
    "norm_bound": (float, "A bound on the norm of toxicity's parameters."),
    "efficacy_noise": (float, "Efficacy's sub-Gaussian constant, if it differs."),
    "efficacy_norm_bound": (float, "Efficacy's norm bound, if it differs."),
    "estimation_risk": (float, "The chance that a confidence set fails; a tenth of delta by default."),
}
_LINEAR: Table = {
    "confidence": (Literal["tight", "paper"], "The linear model's confidence sets; tight by default."),
    "context_bound": (float, "A bound on a context's norm, for paper confidence."),
    "thompson": (bool, "Explore by Thompson sampling."),
}
# The options that each model takes, and those that it needs.
_MODELS: dict[str, tuple[Table, set[str]]] = {
    "calibrated": (_CALIBRATED, {"start_dose"}),
    "linear": ({**_SIGNALS, **_LINEAR}, {"noise", "norm_bound"}),
    "smooth": ({**_SIGNALS, "length_scale": (float, "Its RBF length scale.")}, {"noise", "norm_bound", "length_scale"}),
}
_OF_MODELS = {name: kind for taken, _ in _MODELS.values() for name, kind in taken.items()}
DESIGN: Table = {
    "threshold": Threshold,
    "delta": Delta,
    "baseline": (str, "The reading with no drug: a number, or a table's column. 0 by default."),
    "max_dose": (float, "The full dose, in your unit; 1 by default."),
    "levels": (str, "The doses that exist, such as 2.5,5,10."),
    "model": (Literal[*_MODELS], "Linear and smooth bound each patient's risk, if you know the noise."),
    **_OF_MODELS,
}


def taking(options: Table) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these options after its own. It takes them as keywords, which are None if not typed."""

    def give(command: Callable[..., None]) -> Callable[..., None]:
        *parameters, _ = inspect.signature(command).parameters.values()
        for name, kind in options.items():
            stated = Annotated[kind[0] | None, option(kind[1])] if isinstance(kind, tuple) else kind
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=stated))
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return command

    return give


def given(context: typer.Context, *names: str) -> dict[str, object]:
    """Those of these options that the user typed."""
    return {name: typed for name, typed in context.params.items() if name in names and typed not in (None, ())}


def refuse(names: Collection[str], message: str) -> None:
    """If there are any `names`, they go in the message's braces, as options."""
    if names:
        raise ConfigError(message.replace("{}", ", ".join(f"--{name.replace('_', '-')}" for name in sorted(names)), 1))


def numbers(listed: object, name: str) -> list[float]:
    try:
        return [float(item) for item in str(listed).split(",")]
    except ValueError:
        raise ConfigError(f"{name} needs numbers with commas between them, not {shown(listed)}") from None


def subgroups(by: Sequence[str] | None) -> dict[str, list[float] | None]:
    groups: dict[str, list[float] | None] = {}
    for typed in by or ():
        if cut := re.fullmatch(r"(.*):([-+\d.,eE ]+)", typed):
            groups[cut[1]] = [*(groups.get(cut[1]) or ()), *numbers(cut[2], f"--by {cut[1]}")]
        else:
            groups.setdefault(typed, None)
    return groups


def config_from(context: typer.Context, dim: int, covariates: Sequence[str] = ()) -> Config:
    """The design that the options describe, built as if it were a design file."""
    among, options = functools.partial(given, context), given(context, *DESIGN)
    kind = str(options.get("model", "calibrated" if "start_dose" in options else "linear"))
    (taken, needed), model = _MODELS[kind], dict[str, object](kind=kind, dim=dim)
    refuse({"threshold", "delta", *needed} - {*options}, f"a {kind} design needs {{}}; safety has no defaults")
    refuse({*options} & {*_OF_MODELS} - {*taken}, f"a {kind} design does not use {{}}; remove it, or change --model")
    if kind == "calibrated":
        model |= ({"scale": "yes_no"} if among("risks") else {}) | among(*taken)
    else:
        benefit = {name: options.get(f"efficacy_{name}", options[name]) for name in ("noise", "norm_bound")}
        sets = {"kind": options.get("confidence", "paper" if "context_bound" in options else "tight")}
        model |= {"efficacy": benefit, "toxicity": among("noise", "norm_bound", "assay_noise")}
        model |= {"confidence": sets | among("estimation_risk", "context_bound")}
        model |= {"exploration": "thompson"} if options.get("thompson") else {}
        model |= {"covariance": {"kind": "rbf"} | among("length_scale")} if kind == "smooth" else {}
    doses = numbers(options["levels"], "--levels") if "levels" in options else options.get("max_dose", 1.0)
    design = among("threshold", "delta", "baseline", "patient", "order")
    with contextlib.suppress(KeyError, ValueError):  # or it names a covariate
        design["baseline"] = float(str(design["baseline"]))
    return design_from(design | {"model": model, "doses": doses, "covariates": list(covariates)}, "")
