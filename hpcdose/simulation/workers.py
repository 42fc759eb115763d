"""Hands tasks to an executor, and takes their results in order, so that sums never depend on timing."""

import collections
import contextlib
import os
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from typing import TypeAlias

from ..errors import ConfigError
from ..kernels.backend.compile import digest
from ..settings.checks import count, function, one_of
from ..settings.plain import describe, holds_code
from .plan import Plan
from .tasks import Finished, run_task

Progress: TypeAlias = Callable[[int, int], None]
_REMOTE_WORKERS = 64
# Patients are drawn faster off the main thread. From this many rounds on, that repays the start of a pool.
_POOLED_ROUNDS = 200_000


def source_digest() -> str:
    """Changes whenever the code behind a result does."""
    return digest("kernels", "settings", "models", "policy", "simulation")


def runs_users_code(plan: Plan) -> bool:
    return holds_code(describe([plan.designs, plan.scenario]))


def _run_remotely(plan: Plan, task: int, expected_digest: str) -> Finished:
    if source_digest() != expected_digest:
        raise ConfigError("a worker has another version of hpcdose; install the same one everywhere")
    return run_task(plan, task)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def execute(
    work: Sequence[tuple[Plan, int]], workers: int | None, executor: Executor | None, progress: Progress | None
) -> Generator[tuple[int, Finished], None, None]:
    """Run each plan from its given task on. Yields the plan's index and each task's result, in order."""
    one_of(executor, "executor", Executor | None)
    if progress is not None:
        function(progress, "progress")
    left = sum(plan.tasks - first for plan, first in work)
    if workers is not None:
        count(workers, "workers", 100_000)
    elif executor is not None:
        workers = _REMOTE_WORKERS
    else:  # users' functions may not be thread-safe, and hold the GIL anyway
        workers = 1 if left <= 1 or any(runs_users_code(plan) for plan, _ in work) else _cores()

    total = sum(plan.trials * plan.rounds for plan, _ in work)
    done = sum(min(first * plan.task_trials, plan.trials) * plan.rounds for plan, first in work)
    lock, stopped = threading.Lock(), threading.Event()

    def report(rounds: int) -> None:
        nonlocal done
        if stopped.is_set():
            raise CancelledError
        if progress is not None and rounds:
            with lock:
                done += rounds
                progress(done, total)

    tasks = ((index, plan, task) for index, (plan, first) in enumerate(work) for task in range(first, plan.tasks))
    serial = executor is None and (workers == 1 or left <= 1)
    if serial and (total < _POOLED_ROUNDS or progress or any(runs_users_code(plan) for plan, _ in work)):
        yield from ((index, run_task(plan, task, report)) for index, plan, task in tasks)
        return

    expected = source_digest() if executor else ""
    window: collections.deque[tuple[int, int, Future[Finished]]] = collections.deque()

    def collect() -> tuple[int, Finished]:
        index, rounds, future = window[0]
        result = future.result()
        window.popleft()
        report(rounds if executor else 0)
        return index, result

    with contextlib.nullcontext(executor) if executor else ThreadPoolExecutor(workers) as pool:
        try:
            for index, plan, task in tasks:
                future = (
                    pool.submit(_run_remotely, plan, task, expected)
                    if executor
                    else pool.submit(run_task, plan, task, report)
                )
                window.append((index, plan.trials_in(task) * plan.rounds, future))
                if len(window) > 2 * workers:  # bounds the results held in memory
                    yield collect()
            while window:
                yield collect()
        finally:
            stopped.set()
            for *_, future in window:
                future.cancel()
