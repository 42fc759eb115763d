"""Sums that summarise simulated trials. They only ever add, so memory does not grow with the trials."""

from typing import NamedTuple

import numpy as np

from ...arrays import Flags, Floats, Ints
from ...kernels.backend.compile import kernel
from ...kernels.backend.inlining import inline
from ...kernels.codes import Reason
from ...settings.doses import Doses
from ..engine.loop import Log

METRICS = ("regret", "efficacy", "dose", "dosed_rate", "overdose_rate", "underdose_rate")
METRIC_COUNT = len(METRICS)
_DOSED, _OVERDOSED = 3, 4
# A patient is under-dosed below this share of the oracle's dose, and severely overdosed above this many thresholds.
UNDERDOSE, SEVERE = 0.8, 2.0
DOSE_BINS, MOST_LISTED_LEVELS, MOST_REPEATS = 200, 40, 10
# The rows of `Tally.rates`. The patients overdosed at least once, twice and so on start at REPEATS.
AMONG_DOSED, SIZE, SEVERELY, ANY, BRAKED, REPEATS = range(6)
GROUPS = REPEATS + MOST_REPEATS


class Tally(NamedTuple):
    """Sums over finished trials. A ratio k/n is kept as the sums of n, k, n², k² and nk, which give its error."""

    moments: Floats  # point, metric, then: total so far, its square, total since the last point, its square
    rates: Floats  # ratios
    visits: Floats  # ratios, for each visit and then each metric
    doses: Floats  # bin, then: patients, their total dose, their overdoses, above 0 if it is pooled with the next


class Running(NamedTuple):
    """Sums within the trial under way."""

    totals: Floats  # up to the last point
    recent: Floats  # since then
    rates: Floats  # n and k
    visits: Floats  # n and k
    repeats: Floats  # n and k
    overdoses: Ints  # for each patient, if they return


class Facts(NamedTuple):
    """What is known of each round of a block, beside its log."""

    benefit: Floats
    oracle: Floats
    oracle_benefit: Floats
    members: Flags  # group, round
    bins: Ints  # filled in here


class Ruler(NamedTuple):
    """What rounds are measured against: the threshold, each point's last round, and each bin's highest dose."""

    threshold: float
    ends: Ints
    edges: Floats


def dose_edges(doses: Doses) -> Floats:
    """Zero has a bin of its own, and so has each level, if they are few."""
    even = np.linspace(0, doses.maximum, DOSE_BINS + 1)
    return np.union1d(even, doses.levels) if 0 < len(doses.levels) <= MOST_LISTED_LEVELS else even


def empty(ruler: Ruler, groups: int, visits: int) -> tuple[Tally, Running]:
    rates, by_visit, patients = GROUPS + groups, visits * METRIC_COUNT, ruler.ends[-1] if visits else 0
    shapes = (len(ruler.ends), METRIC_COUNT, 4), (rates, 5), (by_visit, 5), (len(ruler.edges), 4)
    totals, recent = np.zeros((2, METRIC_COUNT))
    ratios = np.zeros((rates, 2)), np.zeros((by_visit, 2)), np.zeros((MOST_REPEATS, 2))
    return Tally(*map(np.zeros, shapes)), Running(totals, recent, *ratios, np.zeros(patients, np.int64))


@inline
def _metrics(log: Log, facts: Facts, threshold: float, row: int) -> tuple[float, float, float, float, float, float]:
    dose, benefit = log.dose[row], facts.benefit[row]
    overdosed, underdosed = log.toxicity[row] > threshold, dose < UNDERDOSE * facts.oracle[row]
    return facts.oracle_benefit[row] - benefit, benefit, dose, 1.0 * (dose > 0.0), 1.0 * overdosed, 1.0 * underdosed


@inline
def _flush(sums: Floats, running: Floats) -> None:
    for row in range(len(running)):
        n, k = running[row, 0], running[row, 1]
        if n:
            sums[row, 0] += n
            sums[row, 1] += k
            sums[row, 2] += n * n
            sums[row, 3] += k * k
            sums[row, 4] += n * k
            running[row, 0] = running[row, 1] = 0.0


@inline
def _reach_point(tally: Tally, running: Running, point: int) -> None:
    for metric in range(METRIC_COUNT):
        recent = running.recent[metric]
        total = running.totals[metric] + recent
        running.totals[metric], running.recent[metric] = total, 0.0
        tally.moments[point, metric, 0] += total
        tally.moments[point, metric, 1] += total * total
        tally.moments[point, metric, 2] += recent
        tally.moments[point, metric, 3] += recent * recent


@inline
def _finish_trial(tally: Tally, running: Running, rounds: int) -> None:
    rates, overdoses = running.rates, running.totals[_OVERDOSED]
    rates[AMONG_DOSED, 0], rates[AMONG_DOSED, 1] = running.totals[_DOSED], overdoses
    rates[SIZE, 0], rates[SEVERELY, 0] = overdoses, rounds
    rates[ANY, 0], rates[ANY, 1], rates[BRAKED, 0] = 1.0, min(overdoses, 1.0), 1.0
    _flush(tally.rates, rates)
    for metric in range(METRIC_COUNT):
        running.totals[metric] = 0.0


@inline
def _add_stretch(tally: Tally, running: Running, log: Log, facts: Facts, ruler: Ruler, start: int, stop: int) -> None:
    """Add rounds that lie between two points."""
    threshold, edges = ruler.threshold, ruler.edges
    bins_per_dose = DOSE_BINS / edges[-1]
    for row in range(start, stop):
        values, dose = _metrics(log, facts, threshold, row), log.dose[row]
        for metric in range(METRIC_COUNT):
            running.recent[metric] += values[metric]
        place = min(int(dose * bins_per_dose), DOSE_BINS)
        while edges[place] < dose and place + 1 < len(edges):
            place += 1
        facts.bins[row] = place
        tally.doses[place, 0] += 1.0
        tally.doses[place, 1] += dose
        if values[_OVERDOSED]:
            tally.doses[place, 2] += 1.0
            running.rates[SIZE, 1] += log.toxicity[row] / threshold
            running.rates[SEVERELY, 1] += log.toxicity[row] > SEVERE * threshold
        if log.reason[row] == Reason.BRAKE.value:
            running.rates[BRAKED, 1] = 1.0
    for group in range(len(facts.members)):
        size = hits = 0
        for row in range(start, stop):
            size += facts.members[group, row]
            hits += facts.members[group, row] & (log.toxicity[row] > threshold)
        running.rates[GROUPS + group, 0] += size
        running.rates[GROUPS + group, 1] += hits


@kernel
def add_block(
    tally: Tally, running: Running, log: Log, facts: Facts, ruler: Ruler, counts: Floats, done: int, point: int
) -> None:
    """Add a block that starts `done` rounds into a task, before this `point` of its trial.

    `counts`, unless it is empty, gets each trial's overdoses and doses so far at each point.
    """
    rounds, row = ruler.ends[-1], 0
    trial, played = done // rounds, done % rounds
    while row < len(log.dose):
        size = min(ruler.ends[point] - played, len(log.dose) - row)
        _add_stretch(tally, running, log, facts, ruler, row, row + size)
        row, played = row + size, played + size
        if played == ruler.ends[point]:
            _reach_point(tally, running, point)
            if len(counts):
                counts[trial, point, 0], counts[trial, point, 1] = running.totals[_OVERDOSED], running.totals[_DOSED]
            point += 1
        if played == rounds:
            _finish_trial(tally, running, rounds)
            trial, played, point = trial + 1, 0, 0


class Returns(NamedTuple):
    """For each round: who it was, their visit from 0, and the point at which that visit is reported."""

    patient: Ints
    visit: Ints
    point: Ints


@kernel
def add_visits(
    tally: Tally, running: Running, log: Log, facts: Facts, ruler: Ruler, returns: Returns, played: int
) -> None:
    """Add the same block by visit, `played` rounds into a trial."""
    for row in range(len(log.dose)):
        values, patient = _metrics(log, facts, ruler.threshold, row), returns.patient[row]
        for metric in range(METRIC_COUNT):
            running.visits[returns.point[row] * METRIC_COUNT + metric, 0] += 1.0
            running.visits[returns.point[row] * METRIC_COUNT + metric, 1] += values[metric]
        if returns.visit[row] == 0:
            running.overdoses[patient] = 0
            for times in range(MOST_REPEATS):
                running.repeats[times, 0] += 1.0
        if values[_OVERDOSED] and running.overdoses[patient] < MOST_REPEATS:
            running.repeats[running.overdoses[patient], 1] += 1.0
            running.overdoses[patient] += 1
        played += 1
        if played == ruler.ends[-1]:
            _flush(tally.visits, running.visits)
            _flush(tally.rates[REPEATS:GROUPS], running.repeats)
            played = 0
