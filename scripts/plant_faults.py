"""Plant each classic fault in a copy of the package, and show that the quick suite fails on it.

By default it runs the tests of the guarantee first, so that a fault is caught by its effect where it can be.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TESTS = ["tests/test_guarantee.py", "tests/test_contract.py", "tests/test_linear.py", "tests/test_rule.py"]
# The fault, then its file, the right code and the wrong code.
FAULTS = {
    "no margin": ("models/linear/ellipsoid.py", "uppers[1] + header.margin", "uppers[1]"),
    "a margin 10% short": (
        "settings/noise.py",
        "scale * math.sqrt(-2.0 * math.log(delta))",
        "0.9 * scale * math.sqrt(-2.0 * math.log(delta))",
    ),
    "half the confidence width": (
        "models/linear/ellipsoid.py",
        "uppers[1] + header.margin",
        "(uppers[1] + at.toxicity) / 2 + header.margin",
    ),
    "the optimistic bound for toxicity": (
        "models/linear/ellipsoid.py",
        "uppers[1] + header.margin",
        "2 * at.toxicity - uppers[1] + header.margin",
    ),
    "zero doses counted in Σ": (
        "kernels/step.py",
        "status = skip(learner.model, x, own)",
        "status = learn(learner.model, x, Outcome(0.0, 1.0, 0.0, 0.0, False, own))",
    ),
    "outcomes not divided by the dose": (
        "kernels/step.py",
        "efficacy / effect, toxicity / effect",
        "efficacy, toxicity",
    ),
    "levels rounded to the nearest": (
        "kernels/rule.py",
        "return levels[below - 1] if below > 0 else 0.0",
        (
            "low, high = levels[below - 1] if below > 0 else 0.0, levels[min(below, len(levels) - 1)]\n"
            "    return low if dose - low < high - dose else high"
        ),
    ),
}


def first_failure(file: str, right: str, wrong: str) -> str | None:
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        for folder in ("hpcdose", "tests"):
            shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
        source = (copy / "hpcdose" / file).read_text(encoding="utf-8")
        if source.count(right) != 1:
            sys.exit(f"{file} no longer holds {right!r} exactly once; update this script")
        (copy / "hpcdose" / file).write_text(source.replace(right, wrong), encoding="utf-8")
        command = [sys.executable, "-m", "pytest", "--exitfirst", "--tb=line", "-q", *TESTS]
        run = subprocess.run(
            command,
            cwd=copy,
            env=os.environ | {"PYTHONPATH": name, "COLUMNS": "300"},
            capture_output=True,
            text=True,
            check=False,
        )
    # Only a failed check counts: a fault that merely does not compile proves nothing.
    found = re.search(r"^FAILED (\S+).* - (assert|Assertion|\S*ContractViolation)", run.stdout, re.MULTILINE)
    return found[1] if found else None


def main() -> int:
    missed = 0
    for fault, change in FAULTS.items():
        test = first_failure(*change)
        print(f"{fault}: {f'caught by {test}' if test else 'MISSED'}", flush=True)
        missed += test is None
    return missed


if __name__ == "__main__":
    sys.exit(main())
