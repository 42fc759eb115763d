"""The command line."""

import codecs
import contextlib
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated

from ..errors import DosingError
from ..extras import needs
from ..reports.wording import DISCLAIMER, printable
from ..version import __version__

_IN_ASCII = {"−": "-", "×": "x", "·": "*", "±": "+/-", "δ": "delta", "τ": "tau", "′": "'", "≤": "<=", "≥": ">="}


def main() -> None:
    """Bad input, or output that cannot be written, exits with 2 and one message."""
    codecs.register_error("hpcdose", _spelt_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="hpcdose")
    try:
        with needs("cli"):
            app = _commands()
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


def _commands() -> Callable[..., object]:
    import typer

    from .records import audit, recommend
    from .simulating import replay, simulate

    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

    @app.callback(
        help=f"Pick a dose for each patient, and keep toxicity under a threshold. {DISCLAIMER}",
        invoke_without_command=True,
    )
    def root(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
        if version:
            print(f"hpcdose {__version__}")
            raise typer.Exit

    for command, example in (
        (simulate, "--threshold 1 --delta 0.05 --start-dose 0.1 --baselines"),
        (replay, "patients.csv --threshold 1.2 --delta 0.05 --max-dose 70 --start-dose 7"),
        (recommend, "design.toml record.csv new.csv --out doses.csv"),
        (audit, "log.csv --threshold 1.2 --delta 0.05 --by genotype --by age:50,70"),
    ):
        app.command(epilog=f"Example: hpcdose {command.__name__} {example}")(command)
    return app


def _fail(message: str) -> None:
    print("error:", "\n".join(map(printable, message.splitlines())), file=sys.stderr)
    sys.exit(2)


def _spelt_out(error: UnicodeError) -> tuple[str, int]:
    """What stands for characters that the output's encoding lacks, as redirected output on Windows does."""
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_IN_ASCII.get(character) or ascii(character)[1:-1] for character in lacking), error.end
