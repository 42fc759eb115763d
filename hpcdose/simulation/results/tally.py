"""Sums over simulated trials, and the results that follow. They only add, so memory does not grow with the trials."""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import attrs
import numpy as np

from ...arrays import Codes, Flags, Floats, Ints
from ...errors import ConfigError, LimitError
from ...kernels.backend.compile import kernel
from ...kernels.backend.inlining import inline
from ...kernels.codes import Reason
from ...policy.config import Config
from ...settings.checks import SMALLEST
from ...settings.doses import Doses
from ...settings.plain import describe
from ..designs import Custom, FixedDose, config_of
from ..plan import MOST_LISTED_LEVELS, Block, Plan
from ..scenarios import CHANGED_GROUPS
from ..scenarios.outcomes import accumulate
from ..scenarios.patients import EVERYONE
from ..scenarios.synthetic import LogNormal, Risks
from ..scenarios.tables import Replay
from ..scenarios.visits import beneath
from . import Course, DoseBand, Estimate, EveryRound, Level, Result, Series

_METRICS = "regret", "efficacy", "dose", "dosed_rate", "overdose_rate", "underdose_rate"
_RATES = "overdose_rate_dosed", "overdose_size", "severe_overdose_rate", "any_overdose", "brake_rate"
# The rates are followed by the shares overdosed at least once, twice and so on, and then by each group's rate.
_METRIC_COUNT, _REPEATS, _GROUPS = len(_METRICS), len(_RATES), len(_RATES) + 10
# A patient is under-dosed below this share of the oracle's dose, and severely overdosed above this many thresholds.
_UNDERDOSE, _SEVERE = 0.8, 2.0
_BINS, _BANDS, _MOST_KEPT = 200, 10, 500_000_000
_MOST_GROUPS_BY_LEVEL = 20  # each costs one more decision in every trial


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
    reach: Floats  # above 0 at the lowest bin that was given, the lowest above zero, and the highest


def added(earlier: Mapping[str, Tally], later: dict[str, Tally]) -> dict[str, Tally]:
    """By design. Neither is changed, as an executor may hand one result to two equal tasks."""
    if any(tally.groups != later[name].groups for name, tally in earlier.items()):
        raise ConfigError(CHANGED_GROUPS)
    pairs = {name: zip(tally[1:], later[name][1:], strict=True) for name, tally in earlier.items()}
    return later | {name: Tally(later[name].groups, *(a + b for a, b in pairs[name])) for name in earlier}  # type: ignore[arg-type, operator]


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


class Recorder:
    """Adds up one design's rounds through a task, keeping each trial's sums apart until the end."""

    def __init__(self, plan: Plan, name: str, trials: int, first: Block) -> None:
        numbers = plan.trials * plan.rounds * len(plan.designs) * (first.patients.contexts.shape[1] + 5)
        if plan.keep_rounds and numbers > _MOST_KEPT:
            raise LimitError(f"keep_rounds holds {_MOST_KEPT:,} numbers at most; run fewer, or keep only the summaries")
        self.plan, self.name, self.config, self.kept = plan, name, config_of(plan.designs[name]), list[EveryRound]()
        self.groups = {group: [group] for group in first.groups} if plan.points.groups is None else plan.points.groups
        self.recent, self.totals = np.zeros(_METRIC_COUNT), np.zeros((trials, _METRIC_COUNT))
        self.moments, self.edges = np.zeros((len(plan.points.rounds), _METRIC_COUNT, 4)), dose_edges(self.config.doses)
        self.n, self.k = np.zeros((2, _GROUPS + len(self.groups), trials))
        self.doses = np.zeros((len(level_groups(plan, self.config, first)) or 1, 4, len(self.edges)))
        self.visits = np.zeros((1 + _METRIC_COUNT, len(plan.points.visits) if len(first.visit) else 0, trials))
        self.overdoses = np.zeros(trials * plan.rounds if len(first.visit) else 0)  # each patient's, so far

    def add(self, block: Block, given: Treated) -> None:
        rounds, ends, bins = self.plan.rounds, self.plan.points.rounds, np.empty(len(given.dose), np.int64)
        flat = self.edges, self.doses.ravel(), self.recent, self.totals.ravel(), self.moments.ravel()
        _add_rounds(given[:5], flat, ends, bins, block.done, int(ends.searchsorted(block.done % rounds, side="right")))

        starts, hits = (
            np.maximum(np.arange(-(block.done % rounds), len(bins), rounds), 0),
            np.flatnonzero(given.overdosed),
        )
        trials, endpoint = (
            slice(block.done // rounds, block.done // rounds + len(starts)),
            block.endpoints[id(self.config)],
        )
        hit_trials, allowed = (block.done + hits) // rounds, endpoint.allowances[hits]
        sizes = np.where(allowed > SMALLEST, np.abs(given.toxicity[hits] - endpoint.baselines[hits]) / allowed, 1.0)
        counted = dict(enumerate([given.dose[hits] > 0, sizes, sizes > _SEVERE]))
        self.k[_RATES.index("brake_rate"), trials] += np.logical_or.reduceat(given.reason == Reason.BRAKE.value, starts)
        for row, parts in enumerate(self.groups.values(), _GROUPS):
            members = functools.reduce(np.logical_or, map(block.groups.__getitem__, parts))
            self.n[row, trials] += np.add.reduceat(members, starts, dtype=np.int32)
            counted[row] = members[hits]
        if len(block.visit):
            self.n[_REPEATS:_GROUPS, trials] += np.add.reduceat(block.visit == 1, starts, dtype=np.int32)
            accumulate(times := np.ones(len(hits)), block.patient[hits], self.overdoses, 1.0)
            counted |= {row: times == row - _REPEATS + 1 for row in range(_REPEATS, _GROUPS)}
            cells = self.plan.points.visits[:-1].searchsorted(block.visit) * len(self.totals) + block.patient // rounds
            for sums, weights in zip(self.visits, [None, *_metrics(*given[:5])], strict=True):  # type: ignore[arg-type]
                sums.ravel()[: cells.max() + 1] += np.bincount(cells, weights)
        for row, weights in counted.items() if len(hits) else ():
            self.k[row] += np.bincount(hit_trials, weights, len(self.totals))

        by_bin = functools.partial(np.bincount, minlength=len(self.edges))
        self.doses[0, 2] += by_bin(bins[hits])
        for at, members in enumerate(level_groups(self.plan, self.config, block)):
            self.doses[at, 3] += by_bin(self.edges.searchsorted(given.final[:, at]), members[given.asked[:, at]])
            if at:
                self.doses[at, 0:3:2] += by_bin(bins, members), by_bin(bins[hits], members[hits])
        if self.plan.keep_rounds:
            patients, own = block.patients, attrs.fields_dict(EveryRound).keys() & Treated._fields
            visit, columns = block.visit if len(block.visit) else None, {name: getattr(given, name) for name in own}
            self.kept.append(EveryRound(contexts=patients.contexts, patient=patients.patient, visit=visit, **columns))

    def tally(self) -> Tally:
        (*_, dosed, overdoses, _), n, k, doses = self.totals.T, self.n, self.k, self.doses
        n[0], n[1], n[2], n[3:5], k[3], k[4] = dosed, overdoses, self.plan.rounds, 1.0, overdoses > 0, k[4] > 0
        reach = np.zeros(len(self.edges))
        used = np.flatnonzero(doses[0, 0])
        reach[[used[0], *used[used > 0][:1], used[-1]]] = 1.0
        if pooled := self.plan.pooled:
            ends, doses = pooled.doses[self.name], np.zeros_like(doses)
            doses[..., ends] = np.add.reduceat(self.doses, np.append(0, ends[:-1] + 1), axis=2)
            n[1], k[1] = (0.0, 0.0) if self.name in pooled.seldom_overdosing else (n[1], k[1])
        visits = _over_trials(self.visits[0], self.visits[1:])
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


def _by_level(tally: Tally, places: Ints, edges: Floats, trials: int) -> dict[str, dict[float, Level]]:
    tables = dict[str, dict[float, Level]]()
    for group, (patients, _, overdoses, ends) in zip((EVERYONE, *tally.groups), tally.doses[..., places], strict=False):
        final = _series(_of_fixed(1.0, ends, ends, int(ends.sum())), int(ends.sum()) or 1)
        rows = enumerate(
            zip(edges[places].tolist(), (patients / trials).tolist(), (overdoses / trials).tolist(), strict=True)
        )
        tables[group] = {dose: Level(final=final[at], patients=n, overdoses=k) for at, (dose, n, k) in rows}
    return tables


def _by_dose(tally: Tally, edges: Floats, levels: Ints | None, ends: Ints, fixed: float | None) -> tuple[DoseBand, ...]:
    """A band for each of the bins of `levels`, or else about ten over the doses given. Each stops at one of `ends`."""
    lowest, highest = (reached := np.flatnonzero(tally.reach))[[0, -1]]
    width = min(
        step for step in (1, 2, 4, 5, 10, 20, 40) if _BANDS * step > highest - reached[reached > 0].min(initial=highest)
    )
    cuts = np.append(np.arange(0, len(edges) - 1, width), len(edges) - 1) if levels is None else levels
    cuts, bands = cuts[max(cuts.searchsorted(lowest) - (levels is None), 0) : cuts.searchsorted(highest) + 1], []
    lasts = np.unique(ends[ends.searchsorted(cuts)])
    for before, last in zip([-1, *lasts], lasts, strict=False):
        patients, total, overdoses, _ = tally.doses[0, :, before + 1 : last + 1].sum(axis=1).tolist()
        if patients:
            low = edges[max(before, cuts[0]) if levels is None else cuts[cuts > before][0]].item()
            low, high = (low, edges[min(last, cuts[-1])].item()) if fixed is None else (fixed, fixed)
            share = patients / tally.doses[0, 0].sum().item()
            bands.append(
                DoseBand(low=low, high=high, mean=total / patients, share=share, overdose_rate=overdoses / patients)
            )
    return tuple(bands)


def _result(plan: Plan, name: str, tally: Tally) -> Result:
    design, trials, rounds, source = plan.designs[name], plan.trials, plan.points.rounds, beneath(plan.scenario)
    sizes = np.array([np.ones_like(rounds) if metric == "regret" else rounds for metric in _METRICS], float)
    (total, total_squared, recent, recent_squared), lengths = tally.moments.T, np.diff(rounds, prepend=0.0)
    so_far = _course(_of_fixed(sizes, total, total_squared, trials), trials, rounds)
    by_round = _course(_of_fixed(lengths, recent, recent_squared, trials), trials, rounds)
    rates, visits = _series(tally.rates, trials), np.count_nonzero(tally.visits[0, 0])
    repeats = [rates[row] if visits else Estimate(mean=0.0, error=0.0) for row in range(_REPEATS, _GROUPS)]

    doses, (patients, total_dose, _, finals) = config_of(design).doses, tally.doses[0]
    edges, levels, means = (
        dose_edges(doses),
        np.array([0.0, *doses.levels]),
        total_dose[patients > 0] / patients[patients > 0],
    )
    # A user's policy and a fixed dose may stray from the levels.
    places = (
        edges.searchsorted(levels)
        if _has_few_levels(doses) and np.isin(edges[patients + finals > 0], levels).all()
        else None
    )
    if places is not None or (doses.levels and not isinstance(design, FixedDose | Custom)):
        means = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, means)]  # a pooled mean may lie between two
    ends = plan.pooled.doses[name] if plan.pooled else np.arange(len(edges))
    return Result(
        design=design,
        settings=plan.settings | {"design": describe(design)},
        **{metric: getattr(so_far, metric)[-1] for metric in _METRICS},
        **{rate: rates[row] for row, rate in enumerate(_RATES)},
        worst_cohort=by_round.overdose_rate[int(by_round.overdose_rate.mean.argmax())],
        repeat_overdose_rate=repeats[1],
        repeats=(repeats[0] if visits else so_far.overdose_rate[-1], *repeats[1:]),
        efficacy_stated=source.efficacy is not None
        if isinstance(source, Replay)
        else not isinstance(source, LogNormal | Risks),
        subgroups={group: rates[row] for row, group in enumerate(tally.groups, _GROUPS)},
        subgroup_sizes={group: tally.rates.item(0, row) / trials for row, group in enumerate(tally.groups, _GROUPS)},
        so_far=so_far,
        by_round=by_round,
        by_visit=_course(tally.visits[..., :visits], trials, plan.points.visits[:visits]) if visits else None,
        by_dose=_by_dose(tally, edges, places, ends, design.dose if isinstance(design, FixedDose) else None),
        by_level={} if places is None or plan.pooled else _by_level(tally, places, edges, trials),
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
