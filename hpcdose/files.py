"""Reading and writing files, with typed errors."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

from .errors import FileError, LimitError, shown

PathLike: TypeAlias = str | os.PathLike[str]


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
