"""State files: versioned JSON with named fields and a checksum. They hold data, never code."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np

from ..values.checks import one_of
from ..values.errors import ConfigError, FileError, LimitError, shown
from ..values.version import __version__
from .config import Config
from .describe import Plain, build, describe, holds_code
from .state import State, learnt, restore

PathLike: TypeAlias = str | os.PathLike[str]
FORMAT, FORMAT_VERSION = "hpcdose state", 1
LARGEST_FILE = 2 * 2**30


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise FileError(f"expected a file's path, not {shown(path)}")
    return Path(path)


@contextlib.contextmanager
def reading(path: Path, most_bytes: int) -> Iterator[None]:
    """Refuse a file that is too large, and turn failures to read it into typed errors."""
    try:
        if path.stat().st_size > most_bytes:
            raise LimitError(
                f"{path} is larger than the limit of {most_bytes // 2**20:,} MiB; check that it is the right file"
            )
        yield
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}; check the path") from None
    except UnicodeDecodeError:
        raise FileError(f"{path} is not UTF-8 text; save it again as UTF-8 (in Excel, 'CSV UTF-8')") from None


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Write a file whole or not at all, keeping the permissions of the one that it replaces."""
    given = as_path(path)
    try:
        if given.exists() and not given.is_file():  # a pipe or a device cannot be replaced
            with given.open("wb") as stream:
                yield stream
            return
        target = given.resolve()
        draft = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.tmp")
        try:
            with draft.open("xb") as stream:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"cannot write {given}: {error.strerror or error}; check the folder") from None


def make_folder(path: PathLike) -> Path:
    folder = as_path(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the folder {folder}: {error.strerror}; choose another") from None
    return folder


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
    assumed = config.model.assumptions(config.delta)
    return 0.0 if assumed is None else assumed.margin


def _difference(saved: Plain, given: Plain, where: str) -> str:
    """The first setting that differs, or nothing."""
    if isinstance(saved, dict) and isinstance(given, dict):
        return next(filter(None, (_difference(saved[name], given.get(name), f"{where}.{name}") for name in saved)), "")
    return "" if saved == given else where
