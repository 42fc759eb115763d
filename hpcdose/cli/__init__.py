"""The command line."""

import atexit
import contextlib
import gc
import io
import os
import sys

lazy import typer

from ..errors import DosingError, needs
from ..reports.wording import DISCLAIMER, printable
from ..version import __version__
lazy from .records import audit, recommend
lazy from .simulating import replay, simulate


def main() -> None:
    """Bad input, or output that cannot be written, exits with 2 and one message."""
    gc.set_threshold(200_000)  # collecting more often adds a tenth to the time that Numba takes to compile
    atexit.register(gc.freeze)  # and so does the last collection
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        _app()(prog_name="hpcdose")
    except DosingError as error:
        message = str(error)
    except OSError as error:  # files raise typed errors, so this is the output itself
        message = f"cannot write the output: {error.strerror or error}; send it somewhere else"
        with contextlib.suppress(OSError):  # or Python would try again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    print("error:", "\n".join(map(printable, message.splitlines())), file=sys.stderr)
    sys.exit(2)


@needs("cli")
def _app() -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    about = f"Pick a dose for each patient, and keep toxicity under a threshold. {DISCLAIMER}"

    @app.callback(help=about, invoke_without_command=True)
    def root(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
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
