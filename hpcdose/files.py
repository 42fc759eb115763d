"""Reading and writing files, with typed errors."""

import contextlib
import glob
import gzip
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

from .errors import FileError, LimitError, shown

PathLike: TypeAlias = str | os.PathLike[str]

# In order of preference. Left free, the detector reads short Western files as Baltic or Chinese.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise FileError(f"expected a file's path, not {shown(path)}")
    return Path(path)


def check_size(path: Path, size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise LimitError(
            f"{path} is larger than the limit of {most_bytes // 2**20:,} MiB; check that it is the right file"
        )


@contextlib.contextmanager
def reading(path: Path, most_bytes: int) -> Iterator[None]:
    """Refuse a file that is too large, and turn failures to read it into typed errors."""
    try:
        check_size(path, path.stat().st_size, most_bytes)
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FileError(f"{path} is damaged ({error}); use an intact copy") from None
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}; check the path") from None
    except UnicodeDecodeError:
        raise FileError(f"{path} is not UTF-8 text; save it again as UTF-8") from None


def read_text(path: Path, most_bytes: int) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows-1252, which may be gzipped."""
    from charset_normalizer import from_bytes

    pieces: list[bytes] = []
    with reading(path, most_bytes), gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        while piece := stream.read(max(path.stat().st_size + 1, 2**24)):  # a pipe or an archive hides its size
            pieces.append(piece)
            check_size(path, sum(map(len, pieces)), most_bytes)
    # A table is mostly digits and punctuation, which the default threshold takes for a wrong decoding.
    matches = from_bytes(b"".join(pieces), cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    decoded = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if decoded is None:
        raise FileError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it again (in Excel, 'CSV UTF-8')")
    return str(decoded)


def refuse_to_overwrite(
    path: PathLike, *, ours: Callable[[Path], bool], inputs: Iterable[PathLike] = (), overwrite: bool = False
) -> None:
    """Refuse to replace one of the `inputs` and, unless told to `overwrite`, any file that is not `ours`."""
    file = as_path(path)
    if not os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises for a folder that cannot be searched)
        return
    with reading(file, sys.maxsize):
        if any(Path(given).exists() and file.samefile(given) for given in inputs):
            raise FileError(f"writing {file} would overwrite an input; choose another place")
        if not overwrite and file.stat().st_size and not ours(file):
            raise FileError(
                f"writing {file} would overwrite a file that hpcdose did not make, or that was since filled in; "
                "choose another place, or pass --overwrite (in Python, overwrite=True)"
            )


def marked(mark: bytes) -> Callable[[Path], bool]:
    """A test for `ours`: whether a file holds these bytes near its start."""

    def ours(file: Path) -> bool:
        with file.open("rb") as stream:
            return mark in stream.read(4096)

    return ours


@contextlib.contextmanager
def replacing(path: PathLike, *, private: bool = True) -> Iterator[BinaryIO]:
    """Write a file whole or not at all.

    It keeps the permissions of the file that it replaces. A new one, if `private`, is its owner's alone.
    """
    given = as_path(path)
    try:
        if given.exists() and not given.is_file():  # a pipe or a device cannot be replaced
            with given.open("wb") as device:
                yield device
            return
        target = given.resolve()
        draft, stream = _new_draft(target, 0o600 if private or target.exists() else 0o666)
        try:
            with stream:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
                if sys.platform == "win32":  # which cannot rename an open file
                    stream.close()
                draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"cannot write {given}: {error.strerror or error}; check the folder") from None


def _new_draft(target: Path, mode: int) -> tuple[Path, BinaryIO]:
    """A locked file beside the target. Drafts that nobody has locked were left by a killed save, and are removed."""
    stem = f".{target.name[:50]}."
    for old in target.parent.glob(f"{glob.escape(stem)}{'[0-9a-f]' * 12}.tmp"):
        with contextlib.suppress(OSError):
            if sys.platform == "win32":  # which cannot remove an open file
                old.unlink()
            elif old.is_file():
                with old.open("r+b") as abandoned:
                    _lock(abandoned, wait=False)
                    old.unlink()
    while True:
        draft = target.with_name(f"{stem}{os.urandom(6).hex()}.tmp")
        stream = open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
        with contextlib.suppress(OSError):  # a file system without locks
            _lock(stream, wait=True)
        if draft.exists():  # another save may have removed it just before it was locked
            return draft, stream
        stream.close()


def _lock(stream: BinaryIO, *, wait: bool) -> None:
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(stream, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def make_folder(path: PathLike) -> Path:
    folder = as_path(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the folder {folder}: {error.strerror}; choose another") from None
    return folder
