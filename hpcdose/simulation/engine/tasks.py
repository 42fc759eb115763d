"""Tasks, and the workers that run them.

A task is some whole trials, with every design on the same patients. It runs anywhere, and always alike. Results are
taken in order, so that sums never depend on timing.
"""

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints, read_only
from ...errors import ConfigError, DosingError, shown
from ...kernels.backend.compile import digest
from ...policy.config import context_length, for_encoded_contexts
from ...settings.checks import count, function, generator, one_of
from ..designs import Custom, Design, FixedDose, Oracle, config_of
from ..plan import Plan, tells_ids
from ..results.group_counts import GroupCounts, Tightest
from ..results.summaries import Kept
from ..results.tally import FEWEST, SIZE, Block, PeopleSeen, Recorder, Returns, Tally
from ..scenarios import drawn, enlarged, with_noise
from ..scenarios.patients import NOBODY, TableRows, stated_dose
from ..scenarios.visits import check_visits, number_visits
from .dosers import Best, Doser, best_for

type OnProgress = Callable[[int, int], None]
KINDS_OF_VISIT = "visit: first", "visit: return"
_MOST_GROUPS_BY_LEVEL = 20  # each costs one more decision in every trial
_REMOTE_WORKERS = 64
# Patients are drawn faster off the main thread. From this many rounds on, that repays the start of a pool.
_POOLED_ROUNDS = 200_000


class Finished(NamedTuple):
    """For each design, a task's tally and whatever else the plan keeps."""

    tallies: tuple[Tally, ...]
    kept: tuple[list[Kept], ...]
    counts: tuple[Floats, ...]
    tightest: tuple[Tightest, ...]
    dosed: tuple[PeopleSeen, ...]


def blocks_of(plan: Plan, task: int) -> Iterator[Block]:
    configs = list({id(config): config for config in map(config_of, plan.designs.values())}.values())
    (trials, rounds), points, done, seen = (plan.trials_in(task), plan.rounds), plan.points, 0, NOBODY
    blocks, names = enlarged(drawn(plan.patients, generator(plan.seed, task, 0), trials, rounds), configs), None
    for patients, noise in with_noise(blocks, plan.seed, task):
        groups, size, returns = dict(patients.groups), len(patients.contexts), None
        if patients.patient is not None:
            seen = seen if done else np.zeros(trials * check_visits(rounds), np.int64)
            who, visit = np.arange(done, done + size) // rounds * rounds + patients.patient, np.empty(size, np.int64)
            number_visits(who, seen, visit)
            returns = Returns(who, visit, np.searchsorted(points.visits[:-1], visit, side="right"))
            groups |= dict(zip(KINDS_OF_VISIT, (visit == 0, visit > 0), strict=True))
        if points.groups is not None:
            groups = {name: np.any([groups[part] for part in parts], axis=0) for name, parts in points.groups.items()}
        names = names or tuple(groups)
        yield Block(
            patients, done, noise, returns, names, np.array([groups[name] for name in names], bool).reshape(-1, size)
        )
        done += size


class _DesignRun:
    """One design's progress through a task."""

    def __init__(self, design: Design, plan: Plan, task: int, first: Block, check: Callable[[], None]) -> None:
        self.design, self.config, self.plan, trials = design, config_of(design), plan, plan.trials_in(task)
        groups = len(first.patients.groups)
        self.level_rows = plan.reports_levels(self.config) * (1 + groups * (groups <= _MOST_GROUPS_BY_LEVEL))
        self.dose = Doser(design, plan, task, check)
        self.recorder = Recorder(plan, self.config, trials, first, self.level_rows)
        self.exposures = np.zeros(0 if first.returns is None else trials * plan.rounds)
        self.is_told_ids = tells_ids(design, plan.scenario)
        self.in_groups = GroupCounts(
            for_encoded_contexts(self.config) if isinstance(design, Custom) else self.config, plan, trials
        )
        self.kept: list[Kept] = []
        self.dosed, self.overdosed = PeopleSeen(), PeopleSeen()

    def treat(self, block: Block, best: Best) -> None:
        patients, returns = block.patients, block.returns
        truth = patients.truth(self.config.doses.maximum, block.noise, self.exposures, best.endpoint)
        if returns is not None:
            truth = truth._replace(patient=read_only(returns.patient))
        who = patients.patient if patients.patient is not None and self.is_told_ids else NOBODY
        played = block.done % self.plan.rounds
        log, final = self.dose(
            self._seen(patients.contexts), who, truth, best.doses, played, self._asked(block, played)
        )
        benefit = log.efficacy if patients.mean_efficacy is None else best.efficacy.values_at(log.dose)
        overdosed = best.endpoint.is_overdose(log.toxicity)
        sizes = best.endpoint.sizes(log.toxicity, overdosed)
        bins = self.recorder.add(block, log, sizes, overdosed, (benefit, best.benefit, best.doses))
        self.recorder.add_final_doses(block, final)
        if self.plan.keep_counts:
            # A policy that is not told who returns cannot protect return visits.
            by_visit = self.is_told_ids or isinstance(self.design, FixedDose | Oracle)
            self.in_groups.add(block, log.dose > 0, overdosed, by_visit=by_visit)
        if self.plan.keep_rounds:
            self.kept.append(Kept(patients.contexts.copy(), returns, best.doses, log))
        if self.plan.pooled is not None and isinstance(patients, TableRows):
            self.dosed.add(bins, patients.person)
            self.overdosed.add(np.zeros(overdosed.sum(), np.int64), patients.person[overdosed])

    def _seen(self, contexts: Floats) -> Floats:
        """Without their last entries, if those are only there for another design, or this one takes none."""
        own, width = context_length(self.config), contexts.shape[1]
        if own is None or own >= width:
            return contexts
        others = {(other.model.dim, context_length(other)) for other in map(config_of, self.plan.designs.values())}
        is_blind = own == 0 and not isinstance(self.design, Custom)
        return np.ascontiguousarray(contexts[:, :own]) if is_blind or (own, width) in others else contexts

    def _asked(self, block: Block, played: int) -> Ints:
        """For each trial that ends here, the rows that stand for one more patient: its last, and each group's."""
        ends = np.arange(self.plan.rounds - played - 1, len(block.patients.contexts), self.plan.rounds)
        asked = np.repeat(ends[:, None], self.level_rows, axis=1)
        for column in range(1, self.level_rows):
            if len(rows := np.flatnonzero(block.members[column - 1])):
                asked[:, column] = rows[np.maximum(rows.searchsorted(ends, side="right") - 1, 0)]
        return asked

    def finish(self) -> tuple[Tally, list[Kept], Floats, Tightest, PeopleSeen]:
        tally = self.recorder.tally()
        if self.plan.pooled is not None and len(self.overdosed.people().get(0, ())) < FEWEST:
            tally.rates[SIZE] = 0.0
        return tally, self.kept, self.in_groups.by_point.cumsum(axis=1), self.in_groups.tightest, self.dosed


def run_task(plan: Plan, task: int, report: Callable[[int], None] = lambda rounds: None) -> Finished:
    """`report(rounds)` is called often with the rounds just finished, and raises to stop the work."""
    runs: list[_DesignRun] = []
    for block in blocks_of(plan, task):
        patients = block.patients
        if not runs:
            plan.check_room(patients.contexts.shape[1])
            runs = [
                _DesignRun(design, plan, task, block, functools.partial(report, 0)) for design in plan.designs.values()
            ]
        if stated_dose(patients.response) is None and len({run.config.doses.maximum for run in runs}) > 1:
            raise ConfigError(
                "the designs have different maximum doses, so the scenario must say at which dose its outcomes "
                "are stated; give its response a full_dose"
            )
        oracles: dict[int, Best] = {}  # a design and its baselines share one
        for name, run in zip(plan.designs, runs, strict=True):
            try:
                if id(run.config) not in oracles:
                    oracles[id(run.config)] = best_for(patients, run.config)
                run.treat(block, oracles[id(run.config)])
            except DosingError as error:
                scenario = type(plan.scenario).__name__
                raise type(error)(f"{shown(name)} on the {scenario} scenario: {error}") from None
        report(len(patients.contexts))
    return Finished(*zip(*(run.finish() for run in runs), strict=True))


def source_digest() -> str:
    """Changes whenever the code behind a result does."""
    return digest("kernels", "settings", "models", "policy", "simulation")


def _run_remotely(plan: Plan, task: int, expected_digest: str) -> Finished:
    if source_digest() != expected_digest:
        raise ConfigError("a worker has another version of hpcdose; install the same one everywhere")
    return run_task(plan, task)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def execute(
    work: Sequence[tuple[Plan, int]], workers: int | None, executor: Executor | None, progress: OnProgress | None
) -> Generator[tuple[int, Finished]]:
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
        workers = 1 if left <= 1 or any(plan.runs_users_code for plan, _ in work) else _cores()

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
    if serial and (total < _POOLED_ROUNDS or progress or any(plan.runs_users_code for plan, _ in work)):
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
