"""The command line."""

import sys

from ..errors import DosingError
from ..extras import needs


def main() -> None:
    """Bad input exits with 2 and one message."""
    try:
        with needs("cli"):
            from .commands import app
            from .printing import printable
        try:
            app(prog_name="hpcdose")
        except DosingError as error:
            raise DosingError("\n".join(map(printable, str(error).splitlines()))) from None
    except DosingError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
