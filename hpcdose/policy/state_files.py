"""State files: versioned JSON with named fields and a checksum. They hold data, never code."""

import hashlib
import json
from pathlib import Path

import numpy as np

from ..errors import ConfigError, FileError, shown
from ..files import PathLike, as_path, reading, replacing
from ..settings.checks import one_of
from ..settings.plain import Plain, build, describe, holds_code
from ..version import __version__
from .config import Config
from .state import State, learnt, restore

FORMAT, FORMAT_VERSION = "hpcdose state", 1
LARGEST_FILE = 2 * 2**30


def checksum(content: Plain) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def save(state: State, path: PathLike) -> None:
    """Write a state file. If this is interrupted, the file is the old one or the new one, whole."""
    config = one_of(state, "state", State).config
    content: dict[str, Plain] = {
        "config": describe(config),
        "margin": _margin(config),
        "learnt": {name: array.tolist() for name, array in learnt(state).items()},
    }
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "written_by": f"hpcdose {__version__}"}
    with replacing(path) as stream:
        stream.write(json.dumps(header | {"sha256": checksum(content)} | content, allow_nan=False).encode() + b"\n")


def load(path: PathLike, *, config: Config | None = None) -> State:
    """Read a state file.

    A file holds no functions, so a state built on yours (`Finite`, `KnownNoise`) needs its `config`
    again. That is checked against the file, apart from the candidate functions themselves.
    """
    file = as_path(path)
    content = _read(file)
    saved = content["config"]
    if config is None and holds_code(saved):
        raise FileError(f"{file} was built on your own functions, which no file holds; use load(path, config=config)")
    if config is not None:
        difference = _difference(saved, describe(one_of(config, "config", Config)), "config")
        if difference or not np.isclose(_margin(config), content["margin"], rtol=1e-9, atol=0):  # type: ignore[arg-type]
            raise ConfigError(
                f"{difference or 'the noise quantile'} differs from {file}; pass the config that it was saved with"
            )
    try:
        fields = {name: np.array(item, dtype=np.float64) for name, item in content["learnt"].items()}  # type: ignore[union-attr]
        return restore(config or build(Config, saved), fields)
    except (ValueError, TypeError, AttributeError) as error:
        raise FileError(f"{file} is damaged: {error}") from None


def _read(file: Path) -> dict[str, Plain]:
    with reading(file, LARGEST_FILE):
        text = file.read_text(encoding="utf-8-sig")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FileError(f"{file} is damaged, or not a state file ({error}); use an intact copy") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise FileError(f"{file} is not a state file; pass one that hpcdose.save wrote")
    if (version := document.get("format_version")) != FORMAT_VERSION:
        raise FileError(
            f"{file} has format version {shown(version)}, and this hpcdose reads {FORMAT_VERSION}; upgrade hpcdose"
        )
    content = {name: document.get(name) for name in ("config", "margin", "learnt")}
    if document.get("sha256") != checksum(content):
        raise FileError(f"{file} is damaged or was edited: its checksum does not match; use an intact copy")
    return content


def _margin(config: Config) -> float:
    return config.guarantee.margin or 0.0


def _difference(saved: Plain, given: Plain, where: str) -> str:
    """The first setting that differs, or nothing."""
    if isinstance(saved, dict) and isinstance(given, dict):
        return next(filter(None, (_difference(saved[name], given.get(name), f"{where}.{name}") for name in saved)), "")
    return "" if saved == given else where
