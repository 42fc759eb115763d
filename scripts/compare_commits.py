"""Compare two commits with `asv continuous`, and exit non-zero on a regression. Needs the 'bench' extra.

Noise seldom strikes one benchmark again and again, so a regression counts only if it shows in every
attempt. Each further attempt reruns just the suspects.
"""

import argparse
import re
import subprocess
import sys

from run_asv import BENCHMARKS, asv

# A row of asv's table that is worse (+) or has begun to fail (!). Its last cell names the benchmark.
_WORSE = re.compile(r"^\| *[+!] *\|.*\| *(\S[^|]*?) *\|$", re.MULTILINE)


def commit(name: str) -> str:
    found = subprocess.run(
        ["git", "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}"],
        cwd=BENCHMARKS,
        capture_output=True,
        text=True,
        check=False,
    )
    if found.returncode:
        raise argparse.ArgumentTypeError(f"{name} is not a commit")
    return found.stdout.strip()


def worse(base: str, head: str, factor: str) -> set[str]:
    command = [sys.executable, "-m", "asv", "compare", "--factor", factor, "--only-changed", base, head]
    return set(
        _WORSE.findall(subprocess.run(command, cwd=BENCHMARKS, capture_output=True, text=True, check=True).stdout)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", type=commit, nargs="?", default="HEAD~1")
    parser.add_argument("head", type=commit, nargs="?", default="HEAD")
    parser.add_argument("--bench", default=r"^gate\.", help="a pattern for the benchmarks; '.' runs the whole suite")
    parser.add_argument("--factor", default="1.15", help="how much worse counts as a regression")
    parser.add_argument("--attempts", type=int, default=3)
    options = parser.parse_args()

    patterns, suspects = [options.bench], None
    for _ in range(options.attempts):
        selection = [f"--bench={pattern}" for pattern in patterns]
        status = asv("continuous", "--factor", options.factor, "--show-stderr", *selection, options.base, options.head)
        if status == 0:
            print("No regression.")
            return 0
        found = {
            name
            for name in worse(options.base, options.head, options.factor)
            if any(re.search(pattern, name) for pattern in patterns)
        }
        if not found:
            print("asv failed before it could compare the commits; see above.")
            return status
        suspects, patterns = found, [f"^{re.escape(name)}$" for name in found]
    print("Regressions:", *sorted(suspects or ()), sep="\n  ")
    return 1


if __name__ == "__main__":
    sys.exit(main())
