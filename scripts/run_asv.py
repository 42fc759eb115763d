"""Run asv on this repository's suite, from any folder. The arguments are asv's own."""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).resolve().parents[1] / "benchmarks"


def asv(*arguments: str) -> int:
    """asv's exit status. It first records this machine, which it would otherwise ask about."""
    command = [sys.executable, "-m", "asv"]
    subprocess.run([*command, "machine", "--yes"], cwd=BENCHMARKS, check=True, stdout=subprocess.DEVNULL)
    return subprocess.run([*command, *arguments], cwd=BENCHMARKS, check=False).returncode


if __name__ == "__main__":
    sys.exit(asv(*sys.argv[1:]))
