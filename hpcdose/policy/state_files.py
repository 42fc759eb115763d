"""State files: versioned JSON with named fields and a checksum. They hold data, never code."""

import hashlib
import json
from pathlib import Path
from typing import cast

import attrs
import numpy as np

from ..errors import ConfigError, FileError, shown
from ..files import PathLike, as_path, reading, replacing
from ..settings.checks import one_of
from ..settings.doses import Proportional
from ..settings.plain import Plain, build, describe, difference, holds_code
from ..version import __version__
from .config import Config
from .state import State, learnt, restore

FORMAT, FORMAT_VERSION = "hpcdose state", 3
# These say how to read a record, and have no bearing on what was learnt.
_OF_RECORDS = ("patient", "order", "day_first")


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
        "margin": _margin(config),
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
    file = as_path(path)
    content = _read(file)[1]
    saved = content["config"]
    if config is None and holds_code(saved):
        raise FileError(f"{file} was built on your own functions, which no file holds; use load(path, config=config)")
    if config is not None:
        config, changed = _matched(saved, one_of(config, "config", Config))
        if changed or not np.isclose(_margin(config), content["margin"], rtol=1e-9, atol=0):  # type: ignore[arg-type]
            raise ConfigError(
                f"{changed or 'the noise quantile'} differs from {file}; pass the config that it was saved with"
            )
    try:
        fields = {name: np.array(item, dtype=np.float64) for name, item in content["learnt"].items()}  # type: ignore[union-attr]
        return restore(config or build(Config, saved), fields)
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        if config is not None and isinstance(error, ConfigError):  # the file is sound, but is not this config's
            raise
        raise FileError(f"{file} is damaged: {error}") from None


def _matched(saved: Plain, config: Config) -> tuple[Config, str]:
    """The config to load a file with, and the first setting in which it differs from the `saved` one."""
    if isinstance(saved, dict):
        saved = saved | {name: getattr(config, name) for name in _OF_RECORDS}
    changed = difference(saved, config, "config")
    # A state from format 1 keeps its curve as known, however often it is saved.
    if changed and config.curve is None:
        known = attrs.evolve(config, curve=Proportional())
        return (config, changed) if difference(saved, known, "config") else (known, "")
    return config, changed


def _loss(file: Path, state: State, content: dict[str, Plain]) -> str | None:
    """A state does not hold its past, so it is taken to follow any of its design that has lower counts."""
    try:
        old = _read(file)[1]
    except FileError:
        return "a file that is not a state which this version can read"
    fields, counts = cast("dict[str, float]", old["learnt"]), attrs.asdict(state.counts)
    if old == content or not fields["patients"]:
        return None
    learnt_from = f"what was learnt from {fields['patients']:,.0f} patients"
    if changed := _matched(old["config"], state.config)[1]:
        return f"{learnt_from} under another {changed}"
    if any(fields[name] > count for name, count in counts.items()):
        return learnt_from
    if fields["patients"] == counts["patients"] and _estimates(load(file, config=state.config)) != _estimates(state):
        return learnt_from
    return None


def _estimates(state: State) -> str:
    """A checksum of the fit, without the overdose levels, which also answer to results that wait their turn."""
    fit = attrs.asdict(state.fit, filter=attrs.filters.exclude("level", "group_levels"))
    return checksum(describe(fit, hash_data=True))


def _read(file: Path) -> tuple[int, dict[str, Plain]]:
    with reading(file):
        text = file.read_bytes()
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FileError(f"{file} is damaged, or not a state file ({error}); use an intact copy") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise FileError(f"{file} is not a state file; pass one that hpcdose.save wrote")
    if (version := document.get("format_version")) not in range(1, FORMAT_VERSION + 1) or not isinstance(version, int):
        raise FileError(
            f"{file} has format version {shown(version)}, and this reads up to {FORMAT_VERSION}; upgrade hpcdose"
        )
    content = {name: document.get(name) for name in ("config", "margin", "learnt")}
    if document.get("sha256") != checksum(content):
        raise FileError(f"{file} is damaged or was edited: its checksum does not match; use an intact copy")
    return version, content


def _margin(config: Config) -> float:
    return config.guarantee.margin or 0.0
