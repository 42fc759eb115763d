"""Sums that summarise simulated trials. They only ever add, so memory does not grow with the trials."""

from typing import NamedTuple

from ..kernels.backend.compile import Flags, Floats, inline, kernel
from ..kernels.codes import Reason
from ..kernels.rule import uncapped
from ..kernels.step import apply_rule
from .loop import Gain, Log, gain_at

METRICS = ("regret", "efficacy", "dose", "dosed", "overdosed", "underdosed")
METRIC_COUNT = len(METRICS)
# A patient is under-dosed below this share of the oracle's dose.
UNDERDOSE = 0.8
DOSE_BINS = 200


class Tally(NamedTuple):
    """Sums over finished trials."""

    moments: Floats  # checkpoint, metric, then: total so far, its square, total since the last checkpoint, its square
    groups: Floats  # group (the dosed come first), then: patients n, overdoses k, n², k², nk
    doses: Floats  # bin, then: patients, their total dose
    trials: Floats  # all, and those in which the brake fired


class Running(NamedTuple):
    """Sums within the trial under way."""

    totals: Floats  # up to the last checkpoint
    recent: Floats  # since then; last comes whether the brake has fired
    groups: Floats  # group, then: patients, overdoses


@kernel
def oracle_doses(rule_buffer: Floats, efficacy: Floats, toxicity_bound: Floats, scale: float, doses: Floats) -> None:
    """The dose rule, applied to the truth."""
    for row in range(len(doses)):
        doses[row] = apply_rule(rule_buffer, uncapped(efficacy[row], scale * toxicity_bound[row])).dose


@kernel
def give(doses: Floats, gain: Gain, stated: Floats, outcomes: Floats) -> None:
    for row in range(len(doses)):
        outcomes[row] = gain_at(gain, doses[row]) * stated[row]


@inline
def _checkpoint(tally: Tally, running: Running, index: int) -> None:
    for metric in range(METRIC_COUNT):
        recent = running.recent[metric]
        total = running.totals[metric] + recent
        running.totals[metric], running.recent[metric] = total, 0.0
        tally.moments[index, metric, 0] += total
        tally.moments[index, metric, 1] += total * total
        tally.moments[index, metric, 2] += recent
        tally.moments[index, metric, 3] += recent * recent


@inline
def _finish(tally: Tally, running: Running) -> None:
    running.groups[0, 0], running.groups[0, 1] = running.totals[3], running.totals[4]
    for group in range(len(running.groups)):
        n, k = running.groups[group, 0], running.groups[group, 1]
        for place, value in enumerate((n, k, n * n, k * k, n * k)):
            tally.groups[group, place] += value
        running.groups[group, 0] = running.groups[group, 1] = 0.0
    tally.trials[0] += 1.0
    tally.trials[1] += running.recent[METRIC_COUNT]
    running.recent[METRIC_COUNT] = 0.0
    for metric in range(METRIC_COUNT):
        running.totals[metric] = 0.0


@inline
def _add_stretch(
    tally: Tally,
    running: Running,
    log: Log,
    truth: tuple[Floats, Floats, Flags],
    gain: Gain,
    threshold: float,
    rows: range,
) -> None:
    """Add rows that lie between two checkpoints."""
    mean_efficacy, oracle, members = truth
    regret = efficacy = doses = 0.0
    dosed = overdosed = underdosed = braked = 0
    bins_per_dose = DOSE_BINS / gain.maximum
    for row in rows:
        dose, benefit = log.dose[row], gain_at(gain, log.dose[row]) * mean_efficacy[row]
        regret += gain_at(gain, oracle[row]) * mean_efficacy[row] - benefit
        efficacy += benefit
        doses += dose
        dosed += dose > 0.0
        overdosed += log.toxicity[row] > threshold
        underdosed += dose < UNDERDOSE * oracle[row]
        braked += log.reason[row] == Reason.BRAKE.value
        place = min(int(dose * bins_per_dose) + (dose > 0.0), DOSE_BINS)
        tally.doses[place, 0] += 1.0
        tally.doses[place, 1] += dose
    for metric, value in enumerate((regret, efficacy, doses, float(dosed), float(overdosed), float(underdosed))):
        running.recent[metric] += value
    if braked:
        running.recent[METRIC_COUNT] = 1.0
    for group in range(len(members)):
        size = hits = 0
        for row in rows:
            size += members[group, row]
            hits += members[group, row] & (log.toxicity[row] > threshold)
        running.groups[group + 1, 0] += size
        running.groups[group + 1, 1] += hits


@kernel
def add_block(
    tally: Tally,
    running: Running,
    log: Log,
    truth: tuple[Floats, Floats, Flags],
    gain: Gain,
    threshold: float,
    clock: tuple[int, int, int],
) -> None:
    """Add a block of patients.

    `truth` is their mean efficacy, the oracle's doses and the groups' members. `clock` is the rounds
    already played in this trial, the rounds between checkpoints, and the rounds in a trial.
    """
    played, stride, rounds = clock
    index, row = played // stride, 0
    while row < len(log.dose):
        checkpoint = min((index + 1) * stride, rounds)
        count = min(checkpoint - played, len(log.dose) - row)
        _add_stretch(tally, running, log, truth, gain, threshold, range(row, row + count))
        row, played = row + count, played + count
        if played == checkpoint:
            _checkpoint(tally, running, index)
            index += 1
        if played == rounds:
            _finish(tally, running)
            played = index = 0
