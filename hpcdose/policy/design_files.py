"""Designs as short TOML files."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from ..errors import ConfigError, FileError
from ..files import PathLike, as_path, read_text
from ..settings.covariates import Covariate, parse_covariates, width
from ..settings.plain import build, build_any, known
from .config import Config

LARGEST_TOML = 16 * 2**20


def read_toml(file: Path) -> dict[str, object]:
    content = read_text(file, LARGEST_TOML).replace("\r\n", "\n").replace("\r", "\n")
    try:
        return tomllib.loads(content)
    except (ValueError, RecursionError) as error:
        raise FileError(f"{file} is not valid TOML: {error}") from None


def read_design(path: PathLike) -> Config:
    """A `Config` from a TOML file, whose keys are the arguments of `Config` and of its parts.

    Args:
        path: The design file. The model's `dim` may be left out, since it follows from the covariates.
    """
    return design_from(read_toml(as_path(path)), "")


def design_from(data: Mapping[str, object], where: str) -> Config:
    for name in data:
        known(name, attrs.fields_dict(Config), where)
    model = data.get("model")
    if isinstance(model, Mapping) and str(model.get("kind")).lower() == "finite":
        raise ConfigError("a finite model is made of functions, which no file holds; build it in Python")
    if isinstance(model, Mapping) and "dim" not in model and "covariates" in data:
        listed = build_any(Sequence[Covariate | str], data["covariates"], f"{where}.covariates")
        data = {**data, "model": {**model, "dim": width(parse_covariates(listed, "covariates"))}}
    elif isinstance(model, Mapping) and "dim" not in model:
        raise ConfigError(
            f"{where or 'the design'} needs its covariates listed or, for simulated patients, a model dim"
        )
    return build(Config, data, where)
