"""Designs and studies as short TOML files."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import attrs

from ..policy.config import Config
from ..policy.describe import build, build_any, known
from ..policy.files import PathLike, as_path, reading
from ..studies.designs import Design, FixedDose, InExpectation, Oracle
from ..studies.groups import By
from ..studies.protocols import Response, Scenario
from ..studies.scenarios import Synthetic
from ..studies.study import Study
from ..values.checks import checked, parsed, text
from ..values.covariates import Covariate, parse_covariates, width
from ..values.errors import ConfigError, FileError, shown
from .tabular import replay_scenario

LARGEST_TOML = 16 * 2**20


def read_toml(file: Path) -> dict[str, object]:
    with reading(file, LARGEST_TOML):
        content = file.read_text(encoding="utf-8-sig")
    try:
        return tomllib.loads(content)
    except (ValueError, RecursionError) as error:
        raise FileError(f"{file} is not valid TOML: {error}") from None


def read_design(path: PathLike) -> Config:
    """A `Config` from a TOML file. The model's `dim` follows from the covariates."""
    return design_from(read_toml(as_path(path)), "")


def read_study(path: PathLike) -> Study:
    """A `Study` from a TOML file. Its tables' paths are relative to it."""
    file = as_path(path)
    return study_from(read_toml(file), file.parent)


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


def _by(given: object, name: str) -> object:
    return given  # checked against the table


@attrs.frozen(kw_only=True, field_transformer=checked)
class Table:
    """A scenario that replays a file."""

    path: str = attrs.field(metadata=parsed(text))
    toxicity: str = "toxicity"
    efficacy: str | None = None
    shuffle: bool = False
    by: By = attrs.field(default=(), metadata=parsed(_by))
    response: Response = attrs.field(factory=Response)


def _section(data: object, where: str) -> dict[str, object]:
    if not isinstance(data, dict):
        raise ConfigError(f"{where} must be a TOML table, such as [{where}], not {shown(data)}")
    return dict(data)


def study_from(data: Mapping[str, object], folder: Path) -> Study:
    for name in data:
        known(name, attrs.fields_dict(Study) | {"shared": None}, "")
    shared = _section(data.get("shared", {}), "shared")
    listed = {
        name: _section(item, f"designs.{name}") for name, item in _section(data.get("designs", {}), "designs").items()
    }
    configs = {
        name: design_from(shared | item, f"designs.{name}") for name, item in listed.items() if "like" not in item
    }

    def baseline(item: dict[str, object], where: str) -> Design:
        config = configs[known(str(item.pop("like")), configs, f"{where}.like")]
        if ("dose" in item) != (item.get("kind", "fixed_dose") == "fixed_dose") or not item:
            raise ConfigError(f"{where}: a baseline needs either a dose, or kind = 'oracle' or 'in_expectation'")
        return cast(Design, build_any(FixedDose | Oracle | InExpectation, item | {"config": config}, where))

    designs = {name: configs.get(name) or baseline(item, f"designs.{name}") for name, item in listed.items()}

    def scenario(item: object, where: str) -> Scenario:
        built = build_any(Synthetic | Table, _section(item, where), where)
        if not isinstance(built, Table):
            return cast(Scenario, built)
        options = attrs.asdict(built, recurse=False)
        return replay_scenario(designs, folder / options.pop("path"), **options)

    scenarios = {
        name: scenario(item, f"scenarios.{name}")
        for name, item in _section(data.get("scenarios", {}), "scenarios").items()
    }
    settings = {name: item for name, item in data.items() if name != "shared"}
    return build(Study, settings | {"designs": designs, "scenarios": scenarios})
