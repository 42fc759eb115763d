"""One task: some whole trials, with every design on the same patients. It runs anywhere, and always alike."""

import collections
import contextlib
import os
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from typing import NamedTuple, TypeAlias

import attrs
import numpy as np

from ...arrays import Flags, Floats
from ...errors import ConfigError, DosingError, shown
from ...kernels.backend.compile import digest
from ...policy.config import context_length, for_encoded_contexts
from ...settings.checks import count, function, generator, one_of
from ...settings.plain import describe, holds_code
from ..designs import Custom, Design, FixedDose, Oracle, config_of
from ..plan import Plan, tells_ids
from ..results import tally
from ..results.group_counts import GroupCounts, Tightest
from ..results.people import FEWEST, Census
from ..results.tally import Returns, Tally
from ..scenarios.patients import Patients, Replayed, changed_groups, drawn, enlarged, stated_dose, with_noise
from ..scenarios.visits import VisitCounter
from .dosers import Best, benefit_of, best_for, doser_for
from .loop import Log

KINDS_OF_VISIT = "visit: first", "visit: return"


class Dealt(NamedTuple):
    """A block of patients, as every design meets it. It starts `done` rounds into its task."""

    patients: Patients
    noise: Floats
    returns: Returns | None
    groups: Mapping[str, Flags]
    done: int


class Kept(NamedTuple):
    """Every round of a block, for one design."""

    contexts: Floats
    returns: Returns | None
    oracle: Floats
    log: Log


class Sums(NamedTuple):
    """What some trials came to: the names of the groups, and a tally for each design."""

    groups: tuple[str, ...]
    tallies: tuple[Tally, ...]

    def plus(self, later: "Sums") -> "Sums":
        """Neither is changed, as an executor may hand one result to two equal tasks."""
        if self.groups != later.groups:
            raise changed_groups()
        pairs = zip(self.tallies, later.tallies, strict=True)
        return Sums(self.groups, tuple(Tally(*map(np.add, mine, theirs)) for mine, theirs in pairs))


class Finished(NamedTuple):
    """A task's sums and, for each design, whatever else the plan keeps."""

    sums: Sums
    kept: tuple[list[Kept], ...]
    counts: tuple[Floats, ...]
    tightest: tuple[Tightest, ...]
    dosed: tuple[Census, ...]


def blocks_of(plan: Plan, task: int) -> Iterator[Dealt]:
    configs = list({id(config): config for config in map(config_of, plan.designs.values())}.values())
    blocks = enlarged(drawn(plan.scenario, generator(plan.seed, task, 0), plan.trials_in(task), plan.rounds), configs)
    points, number, done = plan.points, VisitCounter(plan.rounds), 0
    for patients, noise in with_noise(blocks, plan.seed, task):
        groups, returns = dict(patients.groups), None
        if patients.patient is not None:
            visit = number(patients.patient)
            returns = Returns(patients.patient, visit, np.searchsorted(points.visits[:-1], visit, side="right"))
            groups |= dict(zip(KINDS_OF_VISIT, (visit == 0, visit > 0), strict=True))
        if points.groups is not None:
            groups = {name: np.any([groups[part] for part in parts], axis=0) for name, parts in points.groups.items()}
        yield Dealt(patients, noise, returns, groups, done)
        done += len(patients.contexts)


class _DesignRun:
    """One design's progress through a task."""

    def __init__(self, design: Design, plan: Plan, task: int, first: Dealt, check: Callable[[], None]) -> None:
        self.config, self.plan, points = config_of(design), plan, plan.points
        self.dose = doser_for(design, plan, generator(plan.seed, task, 1), check)
        self.ruler = tally.Ruler(self.config.threshold, points.rounds, tally.dose_edges(self.config.doses))
        self.tally, self.running = tally.empty(self.ruler, len(first.groups), len(points.visits) * bool(first.returns))
        self.counts = np.zeros((plan.trials_in(task) * plan.keep_counts, len(points.rounds), 2))
        self.widths = {(other.model.dim, context_length(other)) for other in map(config_of, plan.designs.values())}
        self.is_told_ids = tells_ids(design, plan.scenario)
        # A policy that is not told who returns cannot protect return visits.
        self.by_visit = self.is_told_ids or isinstance(design, FixedDose | Oracle)
        own = for_encoded_contexts(self.config) if isinstance(design, Custom) else self.config
        self.in_groups = GroupCounts(own, plan.rounds)
        self.kept: list[Kept] = []
        self.dosed, self.overdosed = Census(), Census()

    def treat(self, block: Dealt, members: Flags, best: Best) -> None:
        patients, played = block.patients, block.done % self.plan.rounds
        truth = patients.truth(self.config.doses.maximum, block.noise)
        log = self.dose(self._as_seen(patients), truth, best.doses, played)
        benefit = log.efficacy if patients.mean_efficacy is None else benefit_of(best.means, log.dose)
        facts = tally.Facts(benefit, best.doses, best.benefit, members, np.empty(len(benefit), np.int64))
        point = int(np.searchsorted(self.ruler.ends, played, side="right"))
        tally.add_block(self.tally, self.running, log, facts, self.ruler, self.counts, block.done, point)
        if block.returns is not None:
            tally.add_visits(self.tally, self.running, log, facts, self.ruler, block.returns, played)
        if self.plan.keep_counts and self.config.guarantee.counts_groups:
            visit = block.returns.visit if block.returns is not None and self.by_visit else None
            self.in_groups.add(patients, visit, log.toxicity > self.config.threshold, block.done)
        if self.plan.keep_rounds:
            returns = block.returns and block.returns._replace(patient=block.returns.patient.copy())
            self.kept.append(Kept(patients.contexts.copy(), returns, best.doses, log))
        if self.plan.pooled is not None and isinstance(patients, Replayed):
            self.dosed.add(facts.bins, patients.person)
            overdosed = patients.person[log.toxicity > self.config.threshold]
            self.overdosed.add(np.zeros_like(overdosed), overdosed)

    def _as_seen(self, patients: Patients) -> Patients:
        """Without the ids, or the last entries of each context, if those are only there for another design."""
        if patients.patient is not None and not self.is_told_ids:
            patients = attrs.evolve(patients, patient=None)
        width, own = patients.contexts.shape[1], context_length(self.config)
        if own is None or own >= width or (own, width) not in self.widths:
            return patients
        return attrs.evolve(patients, contexts=patients.contexts[:, :own])

    def finish(self) -> Tally:
        if self.plan.pooled is not None and len(self.overdosed.people().get(0, ())) < FEWEST:
            self.tally.rates[tally.SIZE] = 0.0
        return self.tally


def run_task(plan: Plan, task: int, report: Callable[[int], None] = lambda rounds: None) -> Finished:
    """`report(rounds)` is called often with the rounds just finished, and raises to stop the work."""
    runs: list[_DesignRun] = []
    groups: tuple[str, ...] = ()
    for block in blocks_of(plan, task):
        patients, size = block.patients, len(block.patients.contexts)
        if stated_dose(patients.response) is None and len(plan.maximum_doses()) > 1:
            raise ConfigError(
                "the designs have different maximum doses, so the scenario must say at which dose its outcomes "
                "are stated; give its response a full_dose"
            )
        if not runs:
            plan.check_room(patients.contexts.shape[1])
            groups = tuple(block.groups)
            runs = [_DesignRun(design, plan, task, block, lambda: report(0)) for design in plan.designs.values()]
        members = np.array([block.groups[name] for name in groups], dtype=bool).reshape(-1, size)
        oracles: dict[int, Best] = {}  # a design and its baselines share one
        for name, run in zip(plan.designs, runs, strict=True):
            try:
                if id(run.config) not in oracles:
                    oracles[id(run.config)] = best_for(patients, run.config)
                run.treat(block, members, oracles[id(run.config)])
            except DosingError as error:
                scenario = type(plan.scenario).__name__
                raise type(error)(f"{shown(name)} on the {scenario} scenario: {error}") from None
        report(size)
    sums = Sums(groups, tuple(run.finish() for run in runs))
    extras = ((run.kept, run.counts, run.in_groups.tightest, run.dosed) for run in runs)
    return Finished(sums, *zip(*extras, strict=True))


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
