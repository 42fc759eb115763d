"""Tasks, and the workers that run them.

A task is some whole trials, with every design on the same patients. It runs anywhere, and always alike. Results are
taken in order, so that sums never depend on timing.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from typing import cast

from ...errors import ConfigError, DosingError, shown
from ...kernels.backend import digest
from ...settings.checks import count, function, one_of
from ..plan import Block, Plan
from ..results.tally import Tallier, Tally, Treated
from .dosers import Best, Doser, best_for

type OnProgress = Callable[[int, int], None]
# It is called often with the rounds just finished, and raises to stop the work.
type Report = Callable[[int], None]
type Task[T] = Callable[[Plan, int, Report], T]
_REMOTE_WORKERS = 64


def treated(plan: Plan, task: int, report: Report) -> Iterator[tuple[str, Block, Treated]]:
    """Each block of a task, under each design in turn."""
    dosers = {name: Doser(design, plan, task, functools.partial(report, 0)) for name, design in plan.designs.items()}
    maxima = {doser.config.doses.maximum for doser in dosers.values()}
    for block in plan.blocks(task):
        if len(maxima) > 1 and not block.patients.response.stated_dose:
            raise ConfigError("the designs have different maximum doses, so give the scenario's response a full_dose")
        oracles = dict[int, Best]()  # a design and its comparators share one
        for name, doser in dosers.items():
            try:
                oracles[id(doser.config)] = best = oracles.get(id(doser.config)) or best_for(block, doser.config)
                yield name, block, doser.treat(block, best)
            except DosingError as error:
                raise type(error)(f"{shown(name)} on the {type(plan.scenario).__name__} scenario: {error}") from None
        report(len(block.noise))


def tally_task(plan: Plan, task: int, report: Report) -> dict[str, Tally]:
    talliers = dict[str, Tallier]()
    for name, block, given in treated(plan, task, report):
        if name not in talliers:
            talliers[name] = Tallier(plan, name, plan.trials_in(task), block)
        talliers[name].add(block, given)
    return {name: tallier.tally() for name, tallier in talliers.items()}


def source_digest() -> str:
    """Changes whenever the code behind a result does."""
    return digest("kernels", "settings", "models", "policy", "simulation")


def _run_remotely[T](run: Task[T], expected_digest: str, task: tuple[Plan, int]) -> T:
    if source_digest() != expected_digest:
        raise ConfigError("a worker has another version of hpcdose; install the same one everywhere")
    return run(*task, lambda _: None)


def execute[T](
    work: Sequence[tuple[Plan, int]],
    run: Task[T],
    workers: int | None,
    executor: Executor | None,
    progress: OnProgress | None,
) -> Generator[tuple[int, T]]:
    """Run each plan from its given task on. Yields the plan's index and each task's result, in order."""
    one_of(executor, "executor", Executor | None)
    if progress is not None:
        function(progress, "progress")
    runs_users_code = any(plan.runs_users_code for plan, _ in work)  # which may not be thread-safe, and holds the GIL
    usual = _REMOTE_WORKERS if executor else 1 if runs_users_code else os.process_cpu_count() or 1
    workers = usual if workers is None else count(workers, "workers", 100_000)
    total = sum(plan.trials * plan.rounds for plan, _ in work)
    done = sum(min(first * plan.tasks.step, plan.trials) * plan.rounds for plan, first in work)
    lock, stopped = threading.Lock(), threading.Event()

    def report(rounds: int) -> None:
        nonlocal done
        if stopped.is_set():
            raise CancelledError
        if progress is not None and rounds:
            with lock:
                done += rounds
                progress(done, total)

    def tasks() -> Iterator[tuple[int, Plan, int]]:
        return ((at, plan, task) for at, (plan, first) in enumerate(work) for task in range(first, len(plan.tasks)))

    job = functools.partial(_run_remotely, run, source_digest()) if executor else lambda task: run(*task, report)  # type: ignore[call-arg]
    with contextlib.ExitStack() as stack:
        results: Iterator[T] = map(job, arguments := (task[1:] for task in tasks()))
        if executor or (workers > 1 and sum(len(plan.tasks) - first for plan, first in work) > 1):
            # A cluster's own `map` would submit every task at once, and hold every result.
            pool = executor or stack.enter_context(ThreadPoolExecutor(workers))
            stack.callback(stopped.set)
            results = Executor.map(pool, job, arguments, buffersize=2 * workers)
            stack.callback(cast(Generator[T], results).close)
        for (at, plan, task), result in zip(tasks(), results, strict=True):
            report(plan.trials_in(task) * plan.rounds if executor else 0)
            yield at, result
