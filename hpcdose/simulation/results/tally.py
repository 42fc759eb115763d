"""Sums that summarise simulated trials. They only ever add, so memory does not grow with the trials."""

import functools
from typing import NamedTuple

import numpy as np

from ...arrays import Codes, Flags, Floats, Ints
from ...kernels.backend.compile import kernel
from ...kernels.backend.inlining import inline
from ...kernels.codes import Reason
from ...policy.config import Config
from ...settings.doses import Doses
from ..plan import MOST_LISTED_LEVELS, Plan
from ..scenarios import changed_groups
from ..scenarios.patients import Patients

METRICS = ("regret", "efficacy", "dose", "dosed_rate", "overdose_rate", "underdose_rate")
METRIC_COUNT = len(METRICS)
# A patient is under-dosed below this share of the oracle's dose, and severely overdosed above this many thresholds.
UNDERDOSE, SEVERE = 0.8, 2.0
DOSE_BINS, MOST_REPEATS = 200, 10
FEWEST = 10  # real people, behind any figure of a study
# The rows of `Tally.rates`. The patients overdosed at least once, twice and so on start at REPEATS.
AMONG_DOSED, SIZE, SEVERELY, ANY, BRAKED, REPEATS = range(6)
GROUPS = REPEATS + MOST_REPEATS
NO_REASON = -1


class Log(NamedTuple):
    """What each round of a block came to, under one design."""

    dose: Floats
    efficacy: Floats
    toxicity: Floats
    reason: Codes

    def of(self, rows: slice | Flags) -> Log:
        return Log(self.dose[rows], self.efficacy[rows], self.toxicity[rows], self.reason[rows])


class Returns(NamedTuple):
    """For each round: who it was, numbered across the task; their visit, from 0; and the point that reports it."""

    patient: Ints
    visit: Ints
    point: Ints


class Block(NamedTuple):
    """A block of patients, as every design meets it. It starts `done` rounds into its task."""

    patients: Patients
    done: int
    noise: Floats
    returns: Returns | None
    groups: tuple[str, ...]
    members: Flags  # group, round


class Tally(NamedTuple):
    """One design's sums over trials. A ratio k/n is kept as the sums of n, k, n², k² and nk, which give its error."""

    groups: tuple[str, ...]
    moments: Floats  # point, metric, then: total so far, its square, total since the last point, its square
    rates: Floats  # ratios
    visits: Floats  # ratios, for each metric and then each visit
    doses: Floats  # bin, then: patients, their total dose, their overdoses, above 0 if it is pooled with the next
    levels: Floats  # group, from everyone on; then: patients, overdoses, final doses; then level, from none on

    def plus(self, later: Tally) -> Tally:
        """Neither is changed, as an executor may hand one result to two equal tasks."""
        if self.groups != later.groups:
            raise changed_groups()
        return Tally(self.groups, *map(np.add, self[1:], later[1:], strict=False))


@functools.lru_cache(64)
def dose_edges(doses: Doses) -> Floats:
    """Each bin's highest dose. Zero has a bin of its own, and so has each level, if they are few."""
    even = np.linspace(0, doses.maximum, DOSE_BINS + 1)
    return np.union1d(even, doses.levels) if 0 < len(doses.levels) <= MOST_LISTED_LEVELS else even


@inline
def _metrics(dose: float, overdosed: bool, benefit: float, best: float, oracle: float) -> tuple[float, ...]:
    """The `METRICS` of a round or, given arrays, of a block. `best` is the oracle's benefit."""
    return best - benefit, benefit, dose, 1.0 * (dose > 0.0), 1.0 * overdosed, 1.0 * (dose < UNDERDOSE * oracle)


@kernel
def _add_rounds(
    columns: tuple[Floats, Flags, Floats, Floats, Floats],
    sums: tuple[Floats, ...],
    ends: Ints,
    bins: Ints,
    done: int,
    point: int,
) -> None:
    """All that is too slow in NumPy: each dose's bin, and each trial's running totals, whose moments points keep."""
    (doses, overdosed, benefit, best, oracle), (edges, by_dose, recent, totals, moments) = columns, sums
    trial, played = done // ends[-1], done % ends[-1]
    for row in range(len(doses)):
        dose, played = doses[row], played + 1
        place = int(dose * (DOSE_BINS / edges[-1]))
        while edges[place] < dose:
            place += 1
        bins[row] = place
        by_dose[4 * place] += 1.0
        by_dose[4 * place + 1] += dose
        values = _metrics(dose, overdosed[row], benefit[row], best[row], oracle[row])
        for metric in range(METRIC_COUNT):
            recent[metric] += values[metric]
        if played == ends[point]:
            for metric in range(METRIC_COUNT):
                added, at = recent[metric], 4 * (point * METRIC_COUNT + metric)
                total = totals[trial * METRIC_COUNT + metric] + added
                totals[trial * METRIC_COUNT + metric], recent[metric] = total, 0.0
                moments[at] += total
                moments[at + 1] += total * total
                moments[at + 2] += added
                moments[at + 3] += added * added
            point += 1
            if point == len(ends):
                trial, played, point = trial + 1, 0, 0


def _over_trials(n: Floats, k: Floats) -> Floats:
    """The five sums of each ratio, whose last axis is the trial."""
    sums = np.empty((*k.shape[:-1], 5))
    sums[..., 0], sums[..., 1] = n.sum(axis=-1), k.sum(axis=-1)
    sums[..., 2], sums[..., 3], sums[..., 4] = (np.einsum("...t,...t", *pair) for pair in ((n, n), (k, k), (n, k)))
    return sums


class Recorder:
    """Adds up one design's rounds through a task, keeping each trial's sums apart until the end."""

    def __init__(self, plan: Plan, config: Config, trials: int, first: Block, level_rows: int) -> None:
        self.plan, self.trials, self.groups, self.edges = plan, trials, first.groups, dose_edges(config.doses)
        self.recent, self.totals = np.zeros(METRIC_COUNT), np.zeros((trials, METRIC_COUNT))
        self.moments = np.zeros((len(plan.points.rounds), METRIC_COUNT, 4))
        self.sizes, self.counts = np.zeros((2, GROUPS + len(first.groups), trials))  # each ratio's n and k
        self.doses, self.rungs = np.zeros((len(self.edges), 4)), np.array([0.0, *config.doses.levels])
        self.levels = np.zeros((level_rows, 3, len(self.rungs)))
        returning = first.returns is not None
        self.visits = np.zeros((1 + METRIC_COUNT, returning * len(plan.points.visits), trials))  # n, then each k
        self.overdosed: list[Ints] = []  # who, if patients return

    def add(
        self, block: Block, log: Log, sizes: Floats, overdosed: Flags, benefits: tuple[Floats, Floats, Floats]
    ) -> Ints:
        """Returns each dose's bin. `sizes` are those of the overdoses, in thresholds, and `benefits` are the design's
        mean efficacies, the oracle's, and the oracle's doses.
        """
        rounds, ends, columns = self.plan.rounds, self.plan.points.rounds, (log.dose, overdosed, *benefits)
        (trial, played), bins = divmod(block.done, rounds), np.empty(len(overdosed), np.int64)
        flat = self.edges, self.doses.ravel(), self.recent, self.totals.ravel(), self.moments.ravel()
        _add_rounds(columns, flat, ends, bins, block.done, int(ends.searchsorted(played, side="right")))

        starts = np.maximum(np.arange(-played, len(bins), rounds), 0)
        trials, hits = slice(trial, trial + len(starts)), overdosed.nonzero()[0]
        self.sizes[GROUPS:, trials] += np.add.reduceat(block.members, starts, axis=1, dtype=np.int32)
        self.counts[BRAKED, trials] += np.logical_or.reduceat(log.reason == Reason.BRAKE.value, starts)
        if len(hits):
            self.doses[:, 2] += np.bincount(bins[hits], minlength=len(self.doses))
            rows, within = (AMONG_DOSED, SIZE, SEVERELY, *range(GROUPS, len(self.counts))), (played + hits) // rounds
            for row, added in zip(
                rows, (log.dose[hits] > 0, sizes, sizes > SEVERE, *block.members[:, hits]), strict=True
            ):
                self.counts[row, trials] += np.bincount(within, added, len(starts))
        if len(self.levels):
            level = (self.rungs.searchsorted(self.edges, side="right") - 1).take(bins)
            for sums, members in zip(self.levels, [None, *block.members], strict=False):
                sums[0] += np.bincount(level, members, len(self.rungs))
                sums[1] += np.bincount(level[hits], None if members is None else members[hits], len(self.rungs))
        if block.returns is not None:
            patient, visit, points = block.returns
            self.sizes[REPEATS:GROUPS, trials] += np.add.reduceat(visit == 0, starts, dtype=np.int32)
            self.overdosed.append(patient[hits])
            cells = points * self.trials + patient // rounds
            for sums, weights in zip(self.visits, [None, *_metrics(*columns)], strict=True):  # type: ignore[arg-type]
                added = np.bincount(cells, weights)
                sums.ravel()[: len(added)] += added
        return bins

    def add_final_doses(self, block: Block, doses: Floats) -> None:
        """They have a row for each trial, and a column for everyone and then each group."""
        for sums, final, members in zip(self.levels, doses.T, [np.True_, *block.members], strict=False):
            if members.any():  # or nobody stood for this group
                sums[2] += np.bincount(self.rungs.searchsorted(final, side="right") - 1, minlength=len(self.rungs))

    def tally(self) -> Tally:
        (*_, dosed, overdoses, _), n, k = self.totals.T, self.sizes, self.counts
        n[AMONG_DOSED], n[SIZE], n[SEVERELY], n[ANY], n[BRAKED] = dosed, overdoses, self.plan.rounds, 1.0, 1.0
        k[ANY], k[BRAKED] = overdoses > 0, k[BRAKED] > 0
        visits = np.zeros((METRIC_COUNT, self.visits.shape[1], 5))
        if self.overdosed:
            patients, times = np.unique(np.concatenate(self.overdosed), return_counts=True)
            for fewer in range(MOST_REPEATS):
                k[REPEATS + fewer] = np.bincount(patients[times > fewer] // self.plan.rounds, minlength=self.trials)
            seen = np.count_nonzero(self.visits[0].any(axis=1))
            visits[:, :seen] = _over_trials(self.visits[0, :seen], self.visits[1:, :seen])
        return Tally(self.groups, self.moments, _over_trials(n, k), visits, self.doses, self.levels)


class PeopleSeen:
    """For each point, up to ten of the real people who were counted there: enough to tell whether any union has ten."""

    def __init__(self) -> None:
        self._codes = np.empty(0, np.int64)

    def add(self, points: Ints, person: Ints) -> None:
        codes = np.sort(np.concatenate([self._codes, points << 32 | person]))
        codes = codes[np.diff(codes, prepend=-1) > 0]
        keep = np.ones(len(codes), bool)
        keep[FEWEST:] = codes[FEWEST:] >> 32 != codes[:-FEWEST] >> 32
        self._codes = codes[keep]

    def include(self, other: PeopleSeen) -> None:
        self.add(other._codes >> 32, other._codes & 0xFFFFFFFF)

    def people(self) -> dict[int, set[int]]:
        """By point, in order, for the points that have anyone."""
        found: dict[int, set[int]] = {}
        for code in self._codes.tolist():
            found.setdefault(code >> 32, set()).add(code & 0xFFFFFFFF)
        return found

    def runs(self) -> list[list[int]]:
        """Those points, in runs of neighbours that have ten people between them. Leftovers join the last run."""
        runs: list[list[int]] = [[]]
        held: set[int] = set()
        for point, people in self.people().items():
            runs[-1].append(point)
            held |= people
            if len(held) >= FEWEST:
                runs.append([])
                held = set()
        return runs if len(runs) == 1 else [*runs[:-2], runs[-2] + runs[-1]]
