"""Plant each classic fault in a copy of the package, and show which test fails on it.

Each fault is tried on the tests that can see its effect on patients, where there are any.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
CONTRACT = "tests/testing/test_contract.py"
GROUPS = f"{CONTRACT}::test_every_group_keeps_the_count_bound"
RETURNS = f"{CONTRACT}::test_returning_patients_keep_their_own_limits"


class Fault(NamedTuple):
    file: str
    edits: dict[str, str]  # from the right code to the wrong
    tests: str = CONTRACT


def bound(wrong: str) -> Fault:
    return Fault("models/linear_kernel.py", {"spans[1].high + rule.margin": wrong})


FAULTS = {
    "no margin": bound("spans[1].high"),
    "a margin 10% short": Fault(
        "settings/assumptions.py",
        {"scale * math.sqrt(-2.0 * math.log(delta))": "0.9 * scale * math.sqrt(-2.0 * math.log(delta))"},
        "tests/testing/test_guarantee.py",
    ),
    "half the confidence width": bound("(3 * spans[1].high + spans[1].low) / 4 + rule.margin"),
    "the optimistic bound for toxicity": bound("spans[1].low + rule.margin"),
    "zero doses counted in Σ": Fault(
        "models/linear_kernel.py",
        {
            "if report.dose > 0.0:\n": (
                "if report.dose == 0.0:\n"
                "            _read(_parts(self), patient.x)\n"
                "            nothing = Report(0.0, 0.0, 0.0, 0.0, 0, 1.0, False, True, True, True)\n"
                "            _by_size(self, _learn, rule, nothing)\n"
                "        else:\n"
            )
        },
    ),
    "outcomes not divided by the dose": Fault(
        "models/linear_kernel.py", {"report.toxicity / report.effect": "report.toxicity"}
    ),
    "levels rounded to the nearest": Fault(
        "kernels/rule.py",
        {
            "return levels[below - 1] if below > 0 else 0.0": (
                "low, high = levels[below - 1] if below > 0 else 0.0, levels[min(below, len(levels) - 1)]\n"
                "    return low if dose - low < high - dose else high"
            )
        },
    ),
    "outcomes learnt in order of arrival": Fault(
        "kernels/ledger.py",
        {
            "        step.absorb(learner, patient, report, verdict, row + 1)\n": "",
            "is_complete = step.is_complete(rule, report)\n": (
                "is_complete = step.is_complete(rule, report)\n"
                "        if is_complete:\n"
                "            step.absorb(learner, patient, report, verdict, row + 1)\n"
            ),
        },
        "tests/trials/test_trial.py::test_high_results_a_hundred_patients_late_are_safe",
    ),
    "a group's debt ignored": Fault(
        "models/calibrated/debts.py",
        {"debt, cause = charge(block, patient, 0.0, True)": "debt, cause = (block.debts.owed[EVERYONE], EVERYONE)"},
        GROUPS,
    ),
    "a lowered dose pays for the decided ones": Fault(
        "kernels/step.py", {"as_decided = own and": "as_decided = own or"}, GROUPS
    ),
    "a held dose pays off debt": Fault(
        "kernels/step.py",
        {"own = is_own(dose, decided)": "own = dose <= decided"},
        f"{CONTRACT}::test_a_held_dose_pays_off_no_debt",
    ),
    "another patient's history": Fault("kernels/ledger.py", {"who * size": "who // 2 * size"}, RETURNS),
    "an overdose forgotten after one tolerated dose": Fault(
        "kernels/guards.py", {"max(own.ceiling, report.dose, lifted)": "0.0"}, RETURNS
    ),
    "a high reading after a held dose ignored": Fault(
        "kernels/guards.py", {"own.undosed_reading > 1.0": "own.undosed_reading > 1e9"}, RETURNS
    ),
    "a fall from the baseline taken as safe": Fault(
        "kernels/step.py",
        {"toxicity, side = -toxicity, -side": "side = -side"},
        f"{CONTRACT}::test_each_kind_of_endpoint_is_checked[a nadir, linear]",
    ),
    "no assay weight": Fault(
        "kernels/rule.py",
        {"return 1.0 / (1.0 + ratio * ratio)": "return 1.0"},
        "tests/kernels/test_assay.py::test_three_low_readings_at_a_tiny_dose_do_not_raise_the_dose",
    ),
}


def planted(fault: Fault) -> str:
    source = (ROOT / "hpcdose" / fault.file).read_text(encoding="utf-8")
    for right, wrong in fault.edits.items():
        if source.count(right) != 1:
            sys.exit(f"{fault.file} no longer holds {right!r} exactly once; update this script")
        source = source.replace(right, wrong)
    return source


def first_failure(fault: Fault) -> str | None:
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        for folder in ("hpcdose", "tests"):
            shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
        (copy / "hpcdose" / fault.file).write_text(planted(fault), encoding="utf-8")
        run = subprocess.run(
            [sys.executable, "-m", "pytest", "--exitfirst", "--tb=line", "-q", fault.tests],
            cwd=copy,
            env=os.environ | {"PYTHONPATH": name, "COLUMNS": "300"},
            capture_output=True,
            text=True,
            check=False,
        )
    # Only a failed check counts: a fault that merely does not compile proves nothing.
    found = re.search(r"^FAILED (.+?) - (assert|Assertion|\S*ContractViolation)", run.stdout, re.MULTILINE)
    if found is None and run.returncode:
        print(*run.stdout.splitlines()[-2:], sep="\n", file=sys.stderr)
    if found and subprocess.run([sys.executable, "-m", "pytest", found[1]], cwd=ROOT, capture_output=True).returncode:
        sys.exit(f"{found[1]} fails without the fault too; mend it first")
    return found[1] if found else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="plant only the faults whose names hold one of these")
    words, missed = parser.parse_args().words, 0
    for name, fault in FAULTS.items():
        if any(word in name for word in words):
            test = first_failure(fault)
            print(f"{name}: {f'caught by {test}' if test else 'MISSED'}", flush=True)
            missed += test is None
    return missed


if __name__ == "__main__":
    sys.exit(main())
