"""Tasks, and the workers that run them.

A task is some whole trials, with every design on the same patients. It runs anywhere, and always alike. Results are
taken in order, so that sums never depend on timing. One kind of task tallies the results. The other finds how near
trials come to a bound on the count of overdoses, in each group that a design protects.
"""

import collections
import contextlib
import functools
import itertools
import math
import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from typing import NamedTuple, cast

import numpy as np

from ...arrays import Flags, Floats
from ...errors import ConfigError, DosingError, shown
from ...kernels.backend import digest
from ...policy import Config, for_encoded_contexts
from ...settings.checks import count, function, one_of
from ...settings.covariates import Categorical, Numeric
from ...tables import key
from ..designs import Custom, FixedDose, Oracle, config_of
from ..plan import KINDS_OF_VISIT, Block, Plan, tells_ids
from ..results.tally import Tallier, Tally, Treated
from ..scenarios import EVERYONE, accumulate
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


class Tightest(NamedTuple):
    """The `overdoses` among a group's first `patients` in one trial, which are `excess` more than delta's share."""

    excess: float = -math.inf
    group: str = ""
    overdoses: int = 0
    patients: int = 0


def _groups(config: Config, block: Block) -> Iterator[tuple[str, Flags]]:
    """Each group's name and members. It is written apart from the model's own groups, so as to be a check on them."""
    x, setup, bands = block.patients.contexts, config._setup, config._setup.cuts
    columns = {setup.offset + at: column for column, at in setup.encoding.columns}
    yield EVERYONE, np.ones(len(x), bool)
    for start, size, cuts in setup.groupings:
        name = getattr(column := columns[start], "name", "")
        if isinstance(column, Categorical):
            for category, entries in zip(column.categories, np.eye(size + 1)[:, 1:], strict=True):
                yield f"{name}: {category}", (x[:, start : start + size] == entries).all(axis=1)
        elif cuts:
            edges, places = bands[key(name)], np.searchsorted(cuts, x[:, start], side="right")
            inner = (f"{low:g} to under {high:g}" for low, high in itertools.pairwise(edges))
            for place, band in enumerate([f"under {edges[0]:g}", *inner, f"{edges[-1]:g} and over"]):
                yield f"{name}: {band}", places == place
        else:  # a context holds only the hash of a label, so a table's own name for the group is better
            named = [group for group in block.groups if key(group.partition(": ")[0]) == key(name)]
            for label, row in zip(*np.unique(x[:, start], return_index=True), strict=True):
                own = (group for group in named if block.groups[group][row])
                yield next(own, f"{name}: {label:.17g}"), x[:, start] == label
    for at in range(config.model.dim or 0):
        if not setup.reads_names or isinstance(columns.get(at), Numeric):
            for side, entry in enumerate(setup.sides.get(at, (0.0, 1.0))):
                yield f"{getattr(columns.get(at), 'name', f'x[{at}]')}: {side}", x[:, at] == entry


def _count_task(early: int, plan: Plan, task: int, report: Report) -> tuple[Floats, Tightest]:
    (design,), trials, tightest = plan.designs.values(), plan.trials_in(task), Tightest()
    config = for_encoded_contexts(design.config) if isinstance(design, Custom) else config_of(design)
    # A policy that is not told who returns cannot protect return visits.
    kinds = KINDS_OF_VISIT if tells_ids(design, plan.scenario) or isinstance(design, FixedDose | Oracle) else ()
    counts, so_far = np.zeros((3, trials)), collections.defaultdict[str, Floats](lambda: np.zeros((2, trials)))
    for _, block, given in treated(plan, task, report):
        trial, played = np.divmod(block.done + np.arange(len(given.dose)), plan.rounds)
        counted = given.overdosed, given.overdosed & (played < early), given.dose > 0
        counts += [np.bincount(trial, weights, trials) for weights in counted]
        groups = itertools.chain(_groups(config, block), (each for each in block.groups.items() if each[0] in kinds))
        for name, members in groups if config.guarantee.counts_groups else ():
            if members.any():
                accumulate(patients := np.ones(members.sum()), trial[members], so_far[name][0], 1.0)
                accumulate(overdoses := given.overdosed[members].astype(float), trial[members], so_far[name][1], 1.0)
                at = (excess := overdoses - config.delta * patients).argmax()
                if excess[at] > tightest.excess:
                    tightest = Tightest(float(excess[at]), name, int(overdoses[at]), int(patients[at]))
    return counts, tightest


def count_overdoses(plan: Plan, early: int) -> tuple[Floats, Tightest]:
    """For one design: each trial's overdoses, those in its `early` rounds, and its doses; and the tightest group."""
    with contextlib.closing(execute([(plan, 0)], functools.partial(_count_task, early), None, None, None)) as finished:
        counts, tightest = zip(*(task for _, task in finished), strict=True)
    return np.concatenate(counts, axis=1), max(tightest, key=lambda each: each.excess)
