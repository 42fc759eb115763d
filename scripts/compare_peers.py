"""Time hpcdose beside its peers, interleaved in one run, and print the figures of docs/speed.md.

Needs the 'peers' extra and a C compiler. Vowpal Wabbit joins in if it is installed. Every figure is the median of the
repeats, on one thread unless it says otherwise.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from peers import ours, theirs, uses
from peers.workload import Entry, Job, workload
from threadpoolctl import threadpool_limits


def race(entries: Mapping[str, Entry], repeats: int) -> dict[str, float]:
    """Seconds for each round. The jobs take turns, so that they meet the same noise."""
    laps: dict[str, list[float]] = {name: [] for name in entries}
    for _ in range(repeats + 1):
        for name, (job, rounds) in entries.items():
            start = time.perf_counter()
            job()
            laps[name].append((time.perf_counter() - start) / rounds)
    return {name: statistics.median(times[1:]) for name, times in laps.items()}  # the first lap compiles


def duration(seconds: float) -> str:
    scale, unit = next(pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (0, "ns")) if seconds >= pair[0])
    return f"{seconds / (scale or 1e-9):.3g} {unit}"


def table(title: str, races: Mapping[str, Mapping[str, Entry]], repeats: int) -> None:
    """One column for each race. The ratio in brackets is to the first row's time."""
    columns = [race(entries, repeats) for entries in races.values()]
    print(f"\n| {title} | {' | '.join(races)} |\n|{'---|' * (len(races) + 1)}")
    for place, name in enumerate(columns[0]):
        ratios = [times[name] / next(iter(times.values())) for times in columns]
        shown = [f" ({ratio:,.0f}×)" if ratio >= 100 else f" ({ratio:.3g}×)" for ratio in ratios]
        cells = (duration(times[name]) + ratio * bool(place) for times, ratio in zip(columns, shown, strict=True))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def entry(contestant: Callable[..., Job], size: int, dim: int, **options: bool) -> Entry:
    return contestant(workload(size, dim), **options), size


def python_round(dim: int) -> dict[str, Entry]:
    return {
        "hpcdose": entry(ours.calls, 5000, dim),
        "Algorithm 1 in NumPy, no checks": entry(theirs.numpy_loop, 5000, dim),
        **({"Vowpal Wabbit": entry(theirs.vowpal_wabbit, 2000, dim)} if find_spec("vowpalwabbit") else {}),
        "river": entry(theirs.river, 500, dim),
        "contextualbandits": entry(theirs.contextualbandits, 200, dim),
    }


def compiled_round(dim: int) -> dict[str, Entry]:
    size = 100_000
    entries = {
        "Algorithm 1 in C": entry(theirs.c_loop, size, dim),
        "`jit`, `Paper`": entry(ours.jit_loop, size, dim, paper=True),
        "The fused loop of `replay`, `Paper`": entry(ours.fused_loop, size, dim, paper=True),
        "All of `replay`, `Paper`": entry(ours.replay, size, dim, paper=True),
    }
    totals = [job() for job, _ in entries.values()]
    if not all(math.isclose(total, totals[0], rel_tol=1e-6) for total in totals):
        sys.exit(f"the contestants gave different doses: {totals}")
    return entries | {
        "`jit`, `Tight`": entry(ours.jit_loop, size, dim),
        "All of `replay`, `Tight`": entry(ours.replay, size, dim),
    }


def batch(dim: int, size: int) -> dict[str, Entry]:
    return {
        "`decide_many`": entry(ours.batch, size, dim),
        "`decide_many`, `Paper`": entry(ours.batch, size, dim, paper=True),
        "`Tight` in NumPy, no checks": entry(theirs.numpy_tight_batch, size, dim),
        "`Paper` in NumPy, no checks": entry(theirs.numpy_batch, size, dim),
        "contextualbandits": entry(theirs.contextualbandits_batch, size, dim),
        "contextualbandits, bare ridge": entry(theirs.contextualbandits_ridge, size, dim),
    }


def simulation(dim: int) -> dict[str, Entry]:
    return {
        "`simulate`, one core": (ours.simulate(dim, 50_000, 40, 1), 2_000_000),
        "`simulate`, two cores": (ours.simulate(dim, 50_000, 40, 2), 2_000_000),
        "100,000 trials of 40, one core": (ours.simulate(dim, 40, 100_000, 1), 4_000_000),
        "A NumPy loop": (theirs.numpy_simulation(50_000, dim), 50_000),
    }


def start_up(folder: Path) -> dict[str, Entry]:
    (folder / "tiny.py").write_text("import numba\n@numba.njit(cache=True)\ndef f(x): return x + 1\nf(1.0)\n")
    (folder / "first.py").write_text(
        "import hpcdose as hd\ns = hd.Signal(noise=hd.SubGaussian(0.1), norm_bound=1)\n"
        "model = hd.Linear(dim=2, efficacy=s, toxicity=s)\n"
        "hd.decide(hd.init(hd.Config(model=model, threshold=0.5, delta=0.05)), [0.6, 0.8])\n"
    )

    # Both get cached bytecode, as after a normal install.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder)}

    def process(name: str) -> Entry:
        return lambda: subprocess.run([sys.executable, folder / name], check=True, env=environment), 1

    return {"A one-line cached Numba function": process("tiny.py"), "Import and first decision": process("first.py")}


def extremes(repeats: int) -> None:
    wide = {"Its BLAS calls": entry(theirs.blas_calls, 20, 2048), "`jit`": entry(ours.jit_loop, 20, 2048)}
    table("A wide round", {"d = 2,048": wide}, repeats)
    work = workload(1000, 10)
    others = {"`Smooth`, a round": uses.smooth(1), "`Smooth`, a batch row": uses.smooth(500)}
    table("", others | {"`Finite`, a batch row": uses.finite(100)}, repeats)
    late = {f"After {seen:,} patients": (ours.calls(work, ours.after(seen, 10)), 1000) for seen in (100, 10_000_000)}
    table("A Python round", {"d = 10": late}, repeats)
    with tempfile.TemporaryDirectory() as folder:
        table("A CSV row, of 300,000", uses.files(Path(folder)), repeats)
        table("A new process", {"Warm cache": start_up(Path(folder))}, repeats)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dims", type=int, nargs="+", default=[5, 10, 50])
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--only", choices=["python", "compiled", "batch", "simulate", "uses", "extremes"], nargs="+")
    options = parser.parse_args(arguments)
    sections = [
        ("python", "A round from Python", python_round),
        ("uses", "A decision on", uses.named_rows),
        ("uses", "A round of", uses.python_rounds),
        ("compiled", "A compiled round", compiled_round),
        ("uses", "A `jit` round of", uses.compiled_rounds),
        ("batch", "A row of 2,000", lambda dim: batch(dim, 2000)),
        ("batch", "A row of 200,000", lambda dim: batch(dim, 200_000)),
        ("simulate", "A simulated round", simulation),
    ]
    with threadpool_limits(1):
        for name, title, entries in sections:
            if name in (options.only or [name]):
                table(title, {f"d = {dim}": entries(dim) for dim in options.dims}, options.repeats)
        if "extremes" in (options.only or ["extremes"]):
            extremes(options.repeats)


if __name__ == "__main__":
    main()
