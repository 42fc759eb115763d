"""`hpcdose` and its four commands."""

from typing import Annotated

import typer

from ..reports.wording import DISCLAIMER
from ..version import __version__
from .auditing import audit
from .recommending import recommend
from .simulating import replay, simulate

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback(
    help=f"Pick a dose for each patient, and keep toxicity under a threshold. {DISCLAIMER}", invoke_without_command=True
)
def _root(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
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
