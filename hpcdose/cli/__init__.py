"""The command line."""

import codecs
import contextlib
import io
import os
import sys

from ..errors import DosingError
from ..extras import needs
from ..reports.wording import printable

_IN_ASCII = {"−": "-", "×": "x", "·": "*", "±": "+/-", "δ": "delta", "τ": "tau", "′": "'", "≤": "<=", "≥": ">="}


def main() -> None:
    """Bad input, or output that cannot be written, exits with 2 and one message."""
    codecs.register_error("hpcdose", _spelt_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="hpcdose")
    try:
        with needs("cli"):
            from .commands import app
        try:
            app(prog_name="hpcdose")
        finally:
            print(end="", flush=True)
    except DosingError as error:
        _fail(str(error))
    except OSError as error:  # files raise typed errors, so this is the output itself
        with contextlib.suppress(OSError):  # or Python would try again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _fail(f"cannot write the output: {error.strerror or error}; send it somewhere else")


def _fail(message: str) -> None:
    print("error:", "\n".join(map(printable, message.splitlines())), file=sys.stderr)
    sys.exit(2)


def _spelt_out(error: UnicodeError) -> tuple[str, int]:
    """What stands for characters that the output's encoding lacks, as redirected output on Windows does."""
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_IN_ASCII.get(character) or ascii(character)[1:-1] for character in lacking), error.end
