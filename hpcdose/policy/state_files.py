"""State files: versioned JSON with named fields and a checksum. They hold data, never code."""

import hashlib
import json
from pathlib import Path

import attrs
import numpy as np

from ..arrays import Floats
from ..errors import ConfigError, FileError, shown
from ..files import PathLike, as_path, reading, replacing
from ..settings.checks import one_of
from ..settings.doses import Proportional
from ..settings.plain import Plain, build, describe, difference, holds_code
from ..version import __version__
from .config import Config
from .state import State, learnt, restore

FORMAT, FORMAT_VERSION = "hpcdose state", 2
LARGEST_FILE = 2 * 2**30


def checksum(content: Plain) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def save(state: State, path: PathLike) -> None:
    """Write a state file. If this is interrupted, the file is the old one or the new one, whole.

    Args:
        state: What to keep. To keep a `Trial`, with its pending visits and its patients, save its `record`.
        path: The file to write. A new one is readable by you alone.
    """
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

    Args:
        path: A file that `save` wrote, in this version or an earlier one.
        config: The design again, if it holds your own functions (`Finite`, `KnownNoise`), which no file does.
            It is checked against the file.
    """
    file = as_path(path)
    version, content = _read(file)
    saved = content["config"]
    if config is None and holds_code(saved):
        raise FileError(f"{file} was built on your own functions, which no file holds; use load(path, config=config)")
    if config is not None:
        changed = difference(saved, one_of(config, "config", Config), "config")
        if changed and config.curve is None:
            # A state from format 1 keeps its curve as known, however often it is saved.
            known = attrs.evolve(config, curve=Proportional())
            if not difference(saved, known, "config"):
                config, changed = known, ""
        if changed or not np.isclose(_margin(config), content["margin"], rtol=1e-9, atol=0):  # type: ignore[arg-type]
            raise ConfigError(
                f"{changed or 'the noise quantile'} differs from {file}; pass the config that it was saved with"
            )
    try:
        fields = {name: np.array(item, dtype=np.float64) for name, item in content["learnt"].items()}  # type: ignore[union-attr]
        if version == 1:
            fields = _from_format_1(fields)
        return restore(config or build(Config, saved), fields)
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        if config is not None and isinstance(error, ConfigError):  # the file is sound, but is not this config's
            raise
        raise FileError(f"{file} is damaged: {error}") from None


def _read(file: Path) -> tuple[int, dict[str, Plain]]:
    with reading(file, LARGEST_FILE):
        text = file.read_text(encoding="utf-8-sig")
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


def _from_format_1(fields: dict[str, Floats]) -> dict[str, Floats]:
    """Add what the step has since come to keep. Each model's `restore` sees to its own fields."""
    impossible = dict.fromkeys(("impossible_patient", "impossible_is_efficacy", "impossible_reading"), np.zeros(()))
    return fields | impossible | {"brake_count": fields["policy_dosed"]}
