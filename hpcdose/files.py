"""Reading and writing files, with typed errors.

One rule covers all that we write: without `overwrite`, a file is replaced only by a later version of itself. A state
or a record is a later version if it has lost nothing. Output, such as a report, can be made again from its inputs, so
it may be replaced for as long as it is exactly as we wrote it. A checksum in the file shows that.
"""

import contextlib
import gzip
import hashlib
import os
import re
import shutil
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO
lazy import fcntl

lazy from bs4.dammit import UnicodeDammit

from .errors import FileError, LimitError, shown

type PathLike = str | os.PathLike[str]
# Says what replacing a file would lose, or None.
type Loss = Callable[[Path], str | None]

# Output holds this where its checksum is to go.
CHECKSUM = "hpcdose-" + "0" * 16
_CHECKSUM = re.compile(rb"hpcdose-[0-9a-f]{16}")
LARGEST_FILE = 2 * 2**30


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise FileError(f"expected a file's path, not {shown(path)}")
    return Path(path)


def check_size(path: Path, size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise LimitError(f"{path} is past the limit of {most_bytes // 2**20:,} MiB; check that it is the right file")


@contextlib.contextmanager
def reading(path: Path, most_bytes: int = LARGEST_FILE) -> Iterator[None]:
    """Refuse a file that is too large, and turn failures to read it into typed errors."""
    try:
        check_size(path, path.stat().st_size, most_bytes)
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FileError(f"{path} is damaged ({error}); use an intact copy") from None
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}; check the path") from None


def read_text(path: Path, most_bytes: int = LARGEST_FILE) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows-1252, which may be gzipped."""
    pieces: list[bytes] = []
    with reading(path, most_bytes), gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        while piece := stream.read(max(path.stat().st_size + 1, 2**24)):  # a pipe or an archive hides its size
            pieces.append(piece)
            check_size(path, sum(map(len, pieces)), most_bytes)
    text = UnicodeDammit(b"".join(pieces), user_encodings=["utf-8", "cp1252"]).unicode_markup if pieces else ""
    if text is None or "\0" in text:
        raise FileError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it again (in Excel, 'CSV UTF-8')")
    return text


def write_output(path: PathLike, content: bytes, *, private: bool, overwrite: bool = False) -> None:
    """Write results, a report or a figure. Content with no place for its `CHECKSUM` gets a comment at its end."""
    blank = CHECKSUM.encode()
    content = content if blank in content else b"%b\n<!-- %b -->\n" % (content, blank)
    with replacing(path, _edits, private=private, overwrite=overwrite) as stream:
        stream.write(_checksum(content).join(content.rsplit(blank, 1)))


def check_output(path: PathLike, *, inputs: Iterable[PathLike] = (), overwrite: bool = False) -> None:
    """Refuse, before any long work, what `write_output` would. Nothing allows it to replace one of the `inputs`."""
    file = as_path(path)
    with contextlib.suppress(OSError):  # writing will report it
        if file.is_file() and any(Path(given).exists() and file.samefile(given) for given in inputs):
            raise FileError(f"writing {file} would overwrite an input; choose another place")
        if not overwrite:
            _refuse_loss(file, _edits)


def _checksum(content: bytes) -> bytes:
    return f"hpcdose-{hashlib.sha256(content).hexdigest()[:16]}".encode()


def _edits(file: Path) -> str | None:
    with reading(file):
        content = file.read_bytes()
    for found in _CHECKSUM.findall(content)[-1:]:
        if found == _checksum(CHECKSUM.encode().join(content.rsplit(found, 1))):
            return None
    return "a file that this version of hpcdose did not make, or that was changed since"


def _refuse_loss(file: Path, loss: Loss) -> None:
    if file.is_file() and file.stat().st_size and (lost := loss(file)):
        remedy = "choose another place or, to replace it all the same, pass --overwrite (in Python, overwrite=True)"
        raise FileError(f"writing {file} would lose {lost}; {remedy}")


@contextlib.contextmanager
def replacing(path: PathLike, loss: Loss, *, private: bool = True, overwrite: bool = False) -> Iterator[BinaryIO]:
    """Write a file whole or not at all. Writers take turns, so each sees the `loss` of what the last one wrote.

    It keeps the permissions of a file that had content. Otherwise, if it is `private`, only its owner can read it.
    On Windows, every file takes its folder's permissions.
    """
    given = as_path(path)
    try:
        if given.exists() and not given.is_file():  # a pipe or a device cannot be replaced
            with given.open("wb") as device:
                yield device
            return
        target = given.resolve()
        draft, mode = target.with_name(f".{target.name[:50]}.tmp"), 0o600 if private or target.exists() else 0o666
        with _turn_in(target.parent), contextlib.ExitStack() as cleanup:
            draft.unlink(missing_ok=True)  # left by a killed writer; Windows refuses if a live one has it open
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
                cleanup.callback(draft.unlink)
                if not overwrite:
                    _refuse_loss(given, loss)
                if target.exists() and (target.stat().st_size or not private):
                    _copy_permissions(target, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
                cleanup.pop_all()
                if not os.path.samestat(os.fstat(stream.fileno()), draft.stat()):  # machines may not share locks
                    raise FileError(f"another program was writing {given} too; try again")
            draft.replace(target)
    except OSError as error:
        raise FileError(f"cannot write {given}: {error.strerror or error}; check the folder") from None


@contextlib.contextmanager
def _turn_in(folder: Path) -> Iterator[None]:
    """Hold a folder's lock, where it has one. That leaves no file behind, and ends with the process."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # as on Windows, which cannot open a folder
            held.callback(os.close, handle := os.open(folder, os.O_RDONLY))
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield


def _copy_permissions(target: Path, draft: Path) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # the folder's default ACL may let in more people than the file did
            os.removexattr(draft, "system.posix_acl_access")
    if sys.platform != "win32":
        try:
            os.chown(draft, -1, target.stat().st_gid)
        except OSError:  # the same permissions would let in another group
            draft.chmod(target.stat().st_mode & 0o707)
        else:
            shutil.copystat(target, draft)  # on Linux, with the ACL


def make_folder(path: PathLike) -> Path:
    try:
        (folder := as_path(path)).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the folder {folder}: {error.strerror}; choose another") from None
    return folder
