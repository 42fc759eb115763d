"""Sums over simulated trials, and the results that follow. They only add, so memory does not grow with the trials."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import attrs
import numpy as np

from ...arrays import Codes, Flags, Floats, Ints
from ...errors import ConfigError, LimitError
from ...kernels.backend import inline, kernel
from ...kernels.messages import Reason
from ...policy import Config
from ...settings.doses import Doses
from ...settings.plain import describe
from ..designs import Custom, Design, FixedDose, config_of
from ..plan import MOST_LISTED_LEVELS, Block, Plan
from ..scenarios import CHANGED_GROUPS, EVERYONE, LogNormal, Replay, Risks, accumulate, beneath
from . import Course, DoseBand, Estimate, EveryRound, Level, Result, Series

_METRICS = "regret", "efficacy", "dose", "dosed_rate", "overdose_rate", "underdose_rate"
_RATES = "overdose_rate_dosed", "overdose_size", "severe_overdose_rate", "any_overdose", "brake_rate"
# The rows of `Tally.rates`: those above, the shares overdosed at least once to ten times, and each group's rate.
_OF_DOSED, _SIZE, _SEVERELY, _ANY, _BRAKED, _REPEATS = range(6)
_METRIC_COUNT, _GROUPS = len(_METRICS), _REPEATS + 10
# A patient is under-dosed below this share of the oracle's dose, and severely overdosed above this many thresholds.
_UNDERDOSE, _SEVERE = 0.8, 2.0
_BINS, _BANDS, _MOST_KEPT = 200, 10, 500_000_000
_MOST_GROUPS_BY_LEVEL = 20  # each costs one more decision in every trial
type _Columns = tuple[Floats, Flags, Floats, Floats, Floats]  # the first fields of `Treated`


class Treated(NamedTuple):
    """What each round of a block came to, under one design."""

    dose: Floats
    overdosed: Flags
    benefit: Floats  # the mean efficacy
    oracle_benefit: Floats
    oracle_dose: Floats
    efficacy: Floats
    toxicity: Floats
    reason: Codes
    asked: Ints  # for each trial that ends here and each of the `level_groups`, the row that stands for a new patient
    final: Floats  # their dose


class Tally(NamedTuple):
    """One design's sums over trials. A ratio k/n is kept as the sums of n, k, n², k² and nk, which give its error."""

    groups: tuple[str, ...]
    kept: list[EveryRound]
    moments: Floats  # point, metric, then: total so far, its square, total since the last point, its square
    rates: Floats  # ratios
    visits: Floats  # ratios, for each metric and then each visit
    doses: Floats  # group, from everyone on; then: patients, their total dose, overdoses, final doses; then bin
    reach: Ints  # above 0 at the lowest bin that was given, the lowest above zero, and the highest


def added(earlier: Mapping[str, Tally], later: dict[str, Tally]) -> dict[str, Tally]:
    """By design. Neither is changed, as an executor may hand one result to two equal tasks."""
    if any(tally.groups != later[name].groups for name, tally in earlier.items()):
        raise ConfigError(CHANGED_GROUPS)
    pairs = {name: zip(tally[1:], later[name][1:], strict=True) for name, tally in earlier.items()}
    return later | {name: Tally(later[name].groups, *(a + b for a, b in pairs[name])) for name in earlier}  # type: ignore[operator]


@functools.lru_cache(64)
def dose_edges(doses: Doses) -> Floats:
    """Each bin's highest dose. Zero has a bin of its own, and so has each level, if they are few."""
    return np.union1d(np.linspace(0, doses.maximum, _BINS + 1), doses.levels if _has_few_levels(doses) else ())


def _has_few_levels(doses: Doses) -> bool:
    return 0 < len(doses.levels) <= MOST_LISTED_LEVELS


def level_groups(plan: Plan, config: Config, block: Block) -> Flags:
    """The members of each group that gets a table by level. A pooled table has none: a final dose is one person's."""
    groups = [np.ones(len(block.noise), bool), *block.patients.groups.values()]
    count = len(groups) if len(block.patients.groups) <= _MOST_GROUPS_BY_LEVEL else 1
    return np.array(groups[:count])[: count if _has_few_levels(config.doses) and not plan.pooled else 0]


@inline
def _metrics(dose: float, overdosed: bool, benefit: float, best: float, oracle: float) -> tuple[float, ...]:
    """The `_METRICS` of a round or, given arrays, of a block."""
    return best - benefit, benefit, dose, 1.0 * (dose > 0.0), 1.0 * overdosed, 1.0 * (dose < _UNDERDOSE * oracle)


@kernel
def _add_rounds(
    columns: _Columns,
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
        place, played = int(doses[row] * (_BINS / edges[-1])), played + 1
        while edges[place] < doses[row]:
            place += 1
        bins[row] = place
        by_dose[place] += 1.0
        by_dose[len(edges) + place] += doses[row]
        values = _metrics(doses[row], overdosed[row], benefit[row], best[row], oracle[row])
        for metric in range(_METRIC_COUNT):
            recent[metric] += values[metric]
        if played == ends[point]:
            for metric in range(_METRIC_COUNT):
                more, at = recent[metric], 4 * (point * _METRIC_COUNT + metric)
                total = totals[trial * _METRIC_COUNT + metric] + more
                totals[trial * _METRIC_COUNT + metric], recent[metric] = total, 0.0
                moments[at] += total
                moments[at + 1] += total * total
                moments[at + 2] += more
                moments[at + 3] += more * more
            point += 1
            if point == len(ends):
                trial, played, point = trial + 1, 0, 0


def _over_trials(n: Floats, k: Floats) -> Floats:
    """The five sums of each ratio, whose last axis is the trial."""
    return np.array(np.broadcast_arrays(n.sum(-1), k.sum(-1), np.vecdot(n, n), np.vecdot(k, k), np.vecdot(n, k)))


class Tallier:
    """Adds up one design's rounds through a task, keeping each trial's sums apart until the end."""

    def __init__(self, plan: Plan, name: str, trials: int, first: Block) -> None:
        numbers = plan.trials * plan.rounds * len(plan.designs) * (first.patients.contexts.shape[1] + 5)
        if plan.keep_rounds and numbers > _MOST_KEPT:
            raise LimitError(f"keep_rounds holds {_MOST_KEPT:,} numbers at most; run fewer, or keep only the summaries")
        self.plan, self.name, self.trials, self.config = plan, name, trials, config_of(plan.designs[name])
        self.groups = {group: [group] for group in first.groups} if plan.points.groups is None else plan.points.groups
        self.kept, self.edges = list[EveryRound](), dose_edges(self.config.doses)
        self.recent, self.totals = np.zeros(_METRIC_COUNT), np.zeros((trials, _METRIC_COUNT))
        self.moments = np.zeros((len(plan.points.rounds), _METRIC_COUNT, 4))
        self.n, self.k = np.zeros((2, _GROUPS + len(self.groups), trials))
        self.doses = np.zeros((len(level_groups(plan, self.config, first)) or 1, 4, len(self.edges)))
        self.visits = np.zeros((1 + _METRIC_COUNT, len(plan.points.visits) if len(first.visit) else 0, trials))
        self.overdoses = np.zeros(trials * plan.rounds if len(first.visit) else 0)  # each patient's, so far

    def add(self, block: Block, given: Treated) -> None:
        rounds, ends, bins = self.plan.rounds, self.plan.points.rounds, np.empty(len(given.dose), np.int64)
        (first, played), hits = divmod(block.done, rounds), np.flatnonzero(given.overdosed)
        flat = self.edges, self.doses.ravel(), self.recent, self.totals.ravel(), self.moments.ravel()
        _add_rounds(given[:5], flat, ends, bins, block.done, int(ends.searchsorted(played, side="right")))

        starts = np.maximum(np.arange(-played, len(bins), rounds), 0)
        by_trial = functools.partial(np.add.reduceat, indices=starts, dtype=np.int32)
        of_overdosed = functools.partial(np.bincount, (played + hits) // rounds, minlength=len(starts))
        n, k = self.n[:, first : first + len(starts)], self.k[:, first : first + len(starts)]
        sizes = block.endpoints[id(self.config)].sizes(given.toxicity, hits)
        k[:_ANY] += [*map(of_overdosed, (given.dose[hits] > 0, sizes, sizes > _SEVERE))]
        k[_BRAKED] += by_trial(given.reason == Reason.BRAKE.value)
        for row, parts in enumerate(self.groups.values(), _GROUPS):
            members = np.any([block.groups[part] for part in parts], axis=0)
            n[row] += by_trial(members)
            k[row] += of_overdosed(members[hits])
        if len(block.visit):
            accumulate(times := np.ones(len(hits)), block.patient[hits], self.overdoses, 1.0)
            n[_REPEATS:_GROUPS] += by_trial(block.visit == 1)
            k[_REPEATS:_GROUPS] += [of_overdosed(times == fewer + 1) for fewer in range(_GROUPS - _REPEATS)]
            cells = self.plan.points.visits[:-1].searchsorted(block.visit) * self.trials + block.patient // rounds
            for sums, weights in zip(self.visits, [None, *_metrics(*given[:5])], strict=True):  # type: ignore[arg-type]
                sums.ravel()[: cells.max() + 1] += np.bincount(cells, weights)

        by_bin = functools.partial(np.bincount, minlength=len(self.edges))
        self.doses[0, 2] += by_bin(bins[hits])
        for at, members in enumerate(level_groups(self.plan, self.config, block)):
            self.doses[at, 3] += by_bin(self.edges.searchsorted(given.final[:, at]), members[given.asked[:, at]])
            if at:
                self.doses[at, 0:3:2] += by_bin(bins, members), by_bin(bins[hits], members[hits])
        if self.plan.keep_rounds:
            own = {name: getattr(given, name) for name in attrs.fields_dict(EveryRound).keys() & Treated._fields}
            who = {"patient": block.patients.patient, "visit": block.visit if len(block.visit) else None}
            self.kept.append(EveryRound(contexts=block.patients.contexts, **own, **who))  # type: ignore[arg-type]

    def tally(self) -> Tally:
        (*_, dosed, overdoses, _), n, k, doses = self.totals.T, self.n, self.k, self.doses
        n[_OF_DOSED], n[_SIZE], n[_SEVERELY], n[_ANY], n[_BRAKED] = dosed, overdoses, self.plan.rounds, 1.0, 1.0
        k[_ANY], k[_BRAKED] = overdoses > 0, k[_BRAKED] > 0
        used = np.flatnonzero(doses[0, 0])
        reach = np.bincount([used[0], *used[used > 0][:1], used[-1]], minlength=len(self.edges))
        if pooled := self.plan.pooled:
            ends, doses = pooled.doses[self.name], np.zeros_like(doses)
            doses[..., ends] = np.add.reduceat(self.doses, np.append(0, ends[:-1] + 1), axis=2)
            if self.name in pooled.seldom_overdosing:
                n[_SIZE] = k[_SIZE] = 0.0
        visits, seen = np.zeros((5, *self.visits[1:].shape[:2])), np.count_nonzero(self.visits[0].any(axis=1))
        visits[..., :seen] = _over_trials(self.visits[0, :seen], self.visits[1:, :seen])
        return Tally(tuple(self.groups), self.kept, self.moments, _over_trials(n, k), visits, doses, reach)


def _series(sums: Floats, trials: int) -> Series:
    """Ratios, with the delta method's error: trials are the independent units."""
    n, k, nn, kk, nk = sums
    ratio = k / (n := np.where(n > 0, n, np.nan))
    scatter = kk - 2 * ratio * nk + ratio**2 * nn
    scatter = np.where(scatter < 1e-13 * kk, 0.0, scatter)  # all that is left is rounding
    spread = np.sqrt(scatter / (trials - 1 or np.nan)) * trials / n
    return Series(mean=ratio, error=spread / math.sqrt(trials), spread=spread)


def _course(sums: Floats, trials: int, ends: Ints) -> Course:
    rows = zip(_METRICS, *attrs.astuple(_series(sums, trials)), strict=True)
    return Course(rounds=ends, **{name: Series(mean=m, error=e, spread=s) for name, m, e, s in rows})


def _of_fixed(n: Floats | float, k: Floats, kk: Floats, trials: int) -> Floats:
    """The five sums, where every trial has the same n."""
    return np.array(np.broadcast_arrays(trials * n, k, trials * n**2, kk, n * k))


def _by_level(tally: Tally, doses: Doses, trials: int) -> dict[str, dict[float, Level]]:
    levels, tables = [0.0, *map(float, doses.levels)], dict[str, dict[float, Level]]()
    for group, sums in zip((EVERYONE, *tally.groups), tally.doses, strict=False):
        patients, _, overdoses, ends = sums[:, dose_edges(doses).searchsorted(levels)]
        final = _series(_of_fixed(1.0, ends, ends, int(ends.sum())), int(ends.sum()) or 1)
        tables[group] = {
            dose: Level(final=final[at], patients=patients.item(at) / trials, overdoses=overdoses.item(at) / trials)
            for at, dose in enumerate(levels)
        }
    return tables


def _by_dose(tally: Tally, design: Design, ends: Ints | None, *, on_levels: bool) -> Iterator[DoseBand]:
    """A band for each level, or about ten over the doses given. Each stops at one of the `ends` of any pooled bins."""
    doses, reached = config_of(design).doses, np.flatnonzero(tally.reach)
    edges, span = dose_edges(doses), reached[-1] - reached[reached > 0].min(initial=reached[-1])
    width = min(step for step in (1, 2, 4, 5, 10, 20, 40) if _BANDS * step > span)
    cuts = edges.searchsorted([0.0, *doses.levels] if on_levels else [*edges[:-1:width], edges[-1]])
    cuts = cuts[max(cuts.searchsorted(reached[0]) - (not on_levels), 0) : cuts.searchsorted(reached[-1]) + 1]
    for before, last in itertools.pairwise([-1, *np.unique(cuts if ends is None else ends[ends.searchsorted(cuts)])]):
        patients, total, overdoses, _ = tally.doses[0, :, before + 1 : last + 1].sum(axis=1).tolist()
        low, high = edges[[cuts[cuts > before][0] if on_levels else max(before, cuts[0]), min(last, cuts[-1])]].tolist()
        if isinstance(design, FixedDose):
            low = high = design.dose
        if patients:
            share = patients / tally.doses[0, 0].sum().item()
            yield DoseBand(low=low, high=high, mean=total / patients, share=share, overdose_rate=overdoses / patients)


def _result(plan: Plan, name: str, tally: Tally) -> Result:
    design, trials, rounds = plan.designs[name], plan.trials, plan.points.rounds
    total, total_squared, recent, recent_squared = tally.moments.T
    sizes = np.array([np.ones_like(rounds) if metric == "regret" else rounds for metric in _METRICS], float)
    so_far = _course(_of_fixed(sizes, total, total_squared, trials), trials, rounds)
    by_round = _course(_of_fixed(np.diff(rounds, prepend=0.0), recent, recent_squared, trials), trials, rounds)
    rates, visits = _series(tally.rates, trials), np.count_nonzero(tally.visits[0, 0])
    repeats = [rates[row] if visits else Estimate(mean=0.0, error=0.0) for row in range(_REPEATS, _GROUPS)]

    doses, (patients, total_dose, _, finals) = config_of(design).doses, tally.doses[0]
    levels, means = np.array([0.0, *doses.levels]), total_dose[patients > 0] / patients[patients > 0]
    # A user's policy and a fixed dose may stray from the levels.
    on_levels = _has_few_levels(doses) and bool(np.isin(dose_edges(doses)[patients + finals > 0], levels).all())
    if on_levels or (doses.levels and not isinstance(design, FixedDose | Custom)):
        means = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, means)]  # a pooled mean may lie between two
    is_unstated = isinstance(source := beneath(plan.scenario), LogNormal | Risks)
    return Result(
        design=design,
        settings=plan.settings | {"design": describe(design)},
        **{metric: getattr(so_far, metric)[-1] for metric in _METRICS},
        **{rate: rates[row] for row, rate in enumerate(_RATES)},
        worst_cohort=by_round.overdose_rate[int(by_round.overdose_rate.mean.argmax())],
        repeat_overdose_rate=repeats[1],
        repeats=(repeats[0] if visits else so_far.overdose_rate[-1], *repeats[1:]),
        efficacy_stated=not (is_unstated or (isinstance(source, Replay) and source.efficacy is None)),
        subgroups={group: rates[row] for row, group in enumerate(tally.groups, _GROUPS)},
        subgroup_sizes={group: tally.rates.item(0, row) / trials for row, group in enumerate(tally.groups, _GROUPS)},
        so_far=so_far,
        by_round=by_round,
        by_visit=_course(tally.visits[..., :visits], trials, plan.points.visits[:visits]) if visits else None,
        by_dose=tuple(_by_dose(tally, design, plan.points.doses.get(name), on_levels=on_levels)),
        by_level=_by_level(tally, doses, trials) if on_levels and not plan.pooled else {},
        dose_values=np.array([design.dose]) if isinstance(design, FixedDose) else means,
        dose_shares=patients[patients > 0] / patients.sum(),
        record=_joined(tally.kept, (trials, plan.rounds)) if tally.kept else None,
    )


def _joined(blocks: list[EveryRound], shape: tuple[int, int]) -> EveryRound:
    columns = {name: [getattr(block, name) for block in blocks] for name in attrs.fields_dict(EveryRound)}
    whole = {name: np.concatenate(parts) for name, parts in columns.items() if parts[0] is not None}
    return attrs.evolve(blocks[0], **{name: each.reshape(*shape, *each.shape[1:]) for name, each in whole.items()})


def results_of(plan: Plan, tallies: Mapping[str, Tally]) -> dict[str, Result]:
    return {name: _result(plan, name, tally) for name, tally in tallies.items()}
