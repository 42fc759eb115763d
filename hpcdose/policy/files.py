"""Designs as short TOML files, and states as versioned JSON with a checksum. Both hold data, never code."""

import hashlib
import json
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import attrs
import numpy as np

from ..errors import ConfigError, FileError, shown
from ..files import PathLike, as_path, read_text, reading, replacing
from ..settings.checks import one_of
from ..settings.covariates import Covariate, parse_covariates, width
from ..settings.doses import Proportional
from ..settings.plain import Plain, build, build_any, describe, difference, holds_code, known
from ..version import __version__
from .config import Config
from .state import State, learnt, restore

LARGEST_TOML = 16 * 2**20
FORMAT, FORMAT_VERSION = "hpcdose state", 3
# These say how to read a record, and have no bearing on what was learnt.
_OF_RECORDS = ("patient", "order", "day_first")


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
    if isinstance(model := data.get("model"), Mapping) and str(model.get("kind")).lower() == "finite":
        raise ConfigError("a finite model is made of functions, which no file holds; build it in Python")
    if isinstance(model, Mapping) and "dim" not in model:
        if "covariates" not in data:
            raise ConfigError(f"{where or 'the design'} needs its covariates or, for simulated patients, a model dim")
        listed = build_any(Sequence[Covariate | str], data["covariates"], f"{where}.covariates")
        data = {**data, "model": {**model, "dim": width(parse_covariates(listed, "covariates"))}}
    return build(Config, data, where)


def checksum(content: Plain) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def save(state: State, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a state file. If this is interrupted, the file is the old one or the new one, whole.

    Args:
        state: What to keep. To keep a `Trial`, with its pending visits and its patients, save its `record`.
        path: The file to write. One that is there is replaced only if it holds this state, or an earlier one.
        overwrite: Replace the file whatever is lost.
    """
    config = one_of(state, "state", State).config
    content: dict[str, Plain] = {
        "config": describe(config),
        "margin": config.guarantee.margin or 0.0,
        "learnt": {name: array.tolist() for name, array in learnt(state).items()},
    }
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "written_by": f"hpcdose {__version__}"}
    with replacing(path, lambda file: _loss(file, state, content), overwrite=overwrite) as stream:
        stream.write(json.dumps(header | {"sha256": checksum(content)} | content, allow_nan=False).encode() + b"\n")


def load(path: PathLike, *, config: Config | None = None) -> State:
    """Read a state file.

    Args:
        path: A file that `save` wrote, in this version or an earlier one.
        config: The design again, if it holds your own functions (`Finite`, `KnownNoise`), which no file does.
            It is checked against the file.
    """
    content = _read(file := as_path(path))
    saved = content["config"]
    if config is None and holds_code(saved):
        raise FileError(f"{file} was built on your own functions, which no file holds; use load(path, config=config)")
    if config is not None:
        config, changed = _matched(saved, one_of(config, "config", Config))
        if changed or not np.isclose(config.guarantee.margin or 0.0, content["margin"], rtol=1e-9, atol=0):  # type: ignore[arg-type]
            raise ConfigError(f"{changed or 'the noise quantile'} differs from {file}; pass the config saved in it")
    try:
        fields = {name: np.array(item, dtype=np.float64) for name, item in content["learnt"].items()}  # type: ignore[union-attr]
        return restore(config or build(Config, saved), fields)
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        if config is not None and isinstance(error, ConfigError):  # the file is sound, but is not this config's
            raise
        raise FileError(f"{file} is damaged: {error}") from None


def _matched(saved: Plain, config: Config) -> tuple[Config, str]:
    """The config to load a file with, and the first setting in which it differs from the `saved` one."""
    saved = saved | {name: getattr(config, name) for name in _OF_RECORDS} if isinstance(saved, dict) else saved
    # A state from format 1 keeps its curve as known, however often it is saved.
    if (changed := difference(saved, config, "config")) and config.curve is None:
        stated = attrs.evolve(config, curve=Proportional())
        return (config, changed) if difference(saved, stated, "config") else (stated, "")
    return config, changed


def _loss(file: Path, state: State, content: dict[str, Plain]) -> str | None:
    """A state does not hold its past, so it is taken to follow any of its design that has lower counts."""
    try:
        old = _read(file)
    except FileError:
        return "a file that is not a state which this version can read"
    fields, counts = cast("dict[str, float]", old["learnt"]), attrs.asdict(state.counts)
    if old == content or not fields["patients"]:
        return None
    learnt_from = f"what was learnt from {fields['patients']:,.0f} patients"
    if changed := _matched(old["config"], state.config)[1]:
        return f"{learnt_from} under another {changed}"
    if fields["patients"] == counts["patients"] and _estimates(load(file, config=state.config)) != _estimates(state):
        return learnt_from
    return learnt_from if any(fields[name] > count for name, count in counts.items()) else None


def _estimates(state: State) -> str:
    """A checksum of the fit, without the overdose levels, which also answer to results that wait their turn."""
    fit = attrs.asdict(state.fit, filter=attrs.filters.exclude("level", "group_levels"))
    return checksum(describe(fit, hash_data=True))


def _read(file: Path) -> dict[str, Plain]:
    with reading(file):
        text = file.read_bytes()
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FileError(f"{file} is damaged, or not a state file ({error}); use an intact copy") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise FileError(f"{file} is not a state file; pass one that hpcdose.save wrote")
    if (version := document.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise FileError(f"{file} has format {shown(version)}, and this reads up to {FORMAT_VERSION}; upgrade hpcdose")
    content = {name: document.get(name) for name in ("config", "margin", "learnt")}
    if document.get("sha256") != checksum(content):
        raise FileError(f"{file} is damaged or was edited: its checksum does not match; use an intact copy")
    return content
