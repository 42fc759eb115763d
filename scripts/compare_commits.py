"""Compare two commits' speed, regret and overdose rate, and exit non-zero on a regression.

Each commit runs `benchmarks/jobs.py` in a process of its own, with this environment's packages. The two take turns
of a few milliseconds on one core, so that the machine's drift cancels. A process can be lucky in its memory layout,
so each figure is a median over fresh pairs of processes, and a suspect is given more pairs.
"""

import argparse
import contextlib
import functools
import itertools
import math
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from statistics import median

Case = tuple[str, str, str]  # interface, model, size
Turns = list[list[float]]  # for each turn, a round's seconds in the base and in the head

ROOT = Path(__file__).resolve().parents[1]
KEPT = ROOT / ".asv" / "commits"  # with their compiled kernels, so that a second comparison is quick
PAIRS, MORE_PAIRS = 3, 4
SECONDS, LEAST_TURNS = 0.12, 5  # for one case in one pair
ERRORS = 3  # a statistic must move by this many standard errors, since a commit may draw other patients


def checkout(name: str) -> Path:
    """The folder that holds this commit's package. A folder that has one already is taken as it is."""
    if (Path(name) / "hpcdose" / "__init__.py").exists():
        return Path(name).resolve()
    git = ["git", "-C", str(ROOT)]
    found = subprocess.run(
        [*git, "rev-parse", "--verify", "--quiet", f"{name}:hpcdose"], capture_output=True, text=True
    )
    if found.returncode:
        raise argparse.ArgumentTypeError(f"{name} is neither a commit nor a folder that holds hpcdose")
    folder = KEPT / found.stdout.strip()
    if not folder.exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=KEPT) as scratch:
            subprocess.run([*git, "archive", "--output", f"{scratch}/tree.tar", name, "hpcdose"], check=True)
            shutil.unpack_archive(f"{scratch}/tree.tar", f"{scratch}/tree")
            Path(scratch, "tree").rename(folder)
    return folder


# These run in a commit's own process.


def enter(folder: Path) -> None:
    cache = folder / ".asv" / "numba"
    os.environ.update(NUMBA_CACHE_DIR=str(cache), OPENBLAS_NUM_THREADS="1", PYTHONDONTWRITEBYTECODE="")
    sys.path.insert(0, str(folder))
    import hpcdose  # noqa: F401

    sys.path.insert(0, str(ROOT))  # both commits run today's benchmarks


def all_cases() -> list[Case]:
    from benchmarks import cases, jobs

    return list(itertools.product(jobs.INTERFACES, cases.MODELS, cases.SIZES))


@functools.lru_cache(1)
def job_for(case: Case):
    from benchmarks import jobs

    return jobs.INTERFACES[case[0]](*case[1:])


def turn(case: Case) -> float:
    job = job_for(case)
    call, start = job.prepare(), time.perf_counter()
    call()
    return (time.perf_counter() - start) / job.rounds


def warm(cases: list[Case], report: bool) -> None:
    for case in shown(cases, "Compiling") if report else cases:
        turn(case)


def figures(model: str) -> dict[str, tuple[float, float]]:
    from benchmarks import jobs

    result = jobs.outcomes(model)
    estimates = {"regret": result.regret, "overdose rate": result.overdose_rate}
    return {name: (estimate.mean, estimate.error) for name, estimate in estimates.items()}


def pin() -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


# These run in the process that compares them.


def shown(cases: list[Case], doing: str) -> Iterator[Case]:
    """The cases, with progress on standard error: in place on a terminal, and otherwise a line for each interface."""
    for done, case in enumerate(cases):
        line = f"{doing}: {done + 1} of {len(cases)}, {' '.join(case)}"
        if sys.stderr.isatty():
            print(f"\r\033[K{line}", end="\n" if case == cases[-1] else "", file=sys.stderr, flush=True)
        elif not done or case[0] != cases[done - 1][0]:
            print(line, file=sys.stderr, flush=True)
        yield case


@contextlib.contextmanager
def processes(folders: list[Path]) -> Iterator[list[Executor]]:
    fresh = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(ProcessPoolExecutor(1, fresh, enter, (folder,))) for folder in folders]


def together[T](pair: list[Executor], call: Callable[..., T], *arguments: object) -> list[T]:
    return [future.result() for future in [process.submit(call, *arguments) for process in pair]]


def take_turns(pair: list[Executor], case: Case) -> Turns:
    together(pair, turn, case)
    turns, end = [], time.perf_counter() + SECONDS
    while len(turns) < LEAST_TURNS or time.perf_counter() < end:
        order = 1 if len(turns) % 2 else -1
        turns.append([process.submit(turn, case).result() for process in pair[::order]][::order])
    return turns


def summary(pairs: list[Turns]) -> tuple[float, float]:
    """A round's seconds in the base, and the head's ratio to that. Other work only ever adds time, hence `min`."""
    best = [[min(times) for times in zip(*turns, strict=True)] for turns in pairs]
    return median(base for base, _ in best), median(head / base for base, head in best)


def time_cases(folders: list[Path], cases: list[Case], factor: float) -> dict[Case, tuple[float, float]]:
    measured: dict[Case, list[Turns]] = {case: [] for case in cases}
    for number in range(PAIRS + MORE_PAIRS):
        if number >= PAIRS:
            cases = [case for case in cases if summary(measured[case])[1] > math.sqrt(factor)]
        if not cases:
            break
        with processes(folders) as pair:
            together(pair, all_cases)
            together(pair, pin)
            for case in shown(cases, f"Timing, pass {number + 1}" if number < PAIRS else "Timing suspects again"):
                measured[case].append(take_turns(pair, case))
    return {case: summary(pairs) for case, pairs in measured.items()}


def judge_speed(timed: dict[Case, tuple[float, float]], factor: float) -> list[str]:
    interfaces = list(dict.fromkeys(case[0] for case in timed))
    print("\nA round in the head, and its ratio to the base\n")
    print(f"{'':18}" + "".join(f"{interface:>21}" for interface in interfaces))
    for row in dict.fromkeys(case[1:] for case in timed):
        cells = [timed.get((interface, *row)) for interface in interfaces]
        texts = [f"{1e6 * cell[0] * cell[1]:.3g} us {cell[1]:5.2f}x" if cell else "" for cell in cells]
        print(f"{' '.join(row):18}" + "".join(f"{text:>21}" for text in texts))
    return [f"{' '.join(case)} takes {ratio:.2f} times as long" for case, (_, ratio) in timed.items() if ratio > factor]


def judge_figures(found: dict[str, list[dict[str, tuple[float, float]]]], factor: float) -> list[str]:
    worse = []
    for model, (base, head) in found.items():
        for name in base:
            (before, one_error), (after, other_error) = base[name], head[name]
            line = f"{model} {name}: {before:.4g} to {after:.4g}"
            print(line)
            if after - before > max((factor - 1) * abs(before), ERRORS * math.hypot(one_error, other_error)):
                worse.append(line)
    return worse


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", type=checkout, nargs="?", default="HEAD~1", help="a commit, or a clone's folder")
    parser.add_argument("head", type=checkout, nargs="?", default="HEAD", help="the same; '.' is the working tree")
    parser.add_argument("--bench", default="", help="a pattern for names such as 'jit calibrated small'")
    parser.add_argument("--factor", type=float, default=1.15, help="how much worse counts as a regression")
    options = parser.parse_args()
    folders = [options.base, options.head]

    with processes(folders) as pair:
        in_base, in_head = together(pair, all_cases)
        cases = [case for case in in_head if case in in_base and re.search(options.bench, " ".join(case))]
        if not cases:
            parser.error(f"no benchmark matches {options.bench}; they have names such as '{' '.join(in_head[0])}'")
        for future in [process.submit(warm, cases, process is pair[1]) for process in pair]:
            future.result()
        simulated = dict.fromkeys(model for interface, model, _ in cases if interface == "simulate")
        found = {model: together(pair, figures, model) for model in simulated}
    worse = judge_speed(time_cases(folders, cases, options.factor), options.factor)
    print()
    worse += judge_figures(found, options.factor)
    print("Regressions:" if worse else "No regression.", *worse, sep="\n  ")
    return bool(worse)


if __name__ == "__main__":
    sys.exit(main())
