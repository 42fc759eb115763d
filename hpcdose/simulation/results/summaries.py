"""From tallies to results."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints
from ...settings.doses import Doses
from ...settings.plain import describe
from ..designs import Custom, Design, FixedDose, config_of
from ..plan import MOST_LISTED_LEVELS, Plan
from ..scenarios.patients import EVERYONE, Scenario
from ..scenarios.synthetic import LogNormal, Risks
from ..scenarios.tables import Replay
from ..scenarios.visits import beneath
from . import Course, DoseBand, Estimate, EveryRound, Level, Result, Series, tally
from .tally import METRIC_COUNT, METRICS, Log, Returns, Tally

_BANDS = 10


class Kept(NamedTuple):
    """Every round of a block, for one design."""

    contexts: Floats
    returns: Returns | None
    oracle: Floats
    log: Log


def _states_efficacy(scenario: Scenario) -> bool:
    source = beneath(scenario)
    return source.efficacy is not None if isinstance(source, Replay) else not isinstance(source, LogNormal | Risks)


def _series(mean: Floats, scatter: Floats, squares: Floats, trials: int) -> Series:
    scatter = np.where(scatter < 1e-13 * squares, 0.0, scatter)  # all that is left is rounding
    spread = np.sqrt(scatter / (trials - 1)) if trials > 1 else np.full_like(mean, np.nan)
    return Series(mean=mean, error=spread / math.sqrt(trials), spread=spread)


def _course(moments: Floats, trials: int, rounds: Ints, patients: Ints, *, total_regret: bool) -> Course:
    sizes = np.tile(patients.astype(float), (METRIC_COUNT, 1))
    if total_regret:
        sizes[METRICS.index("regret")] = 1.0
    sums, squares = moments[..., 0].T / sizes, moments[..., 1].T / sizes**2
    every = _series(sums / trials, squares - sums**2 / trials, squares, trials)
    rows = zip(METRICS, every.mean, every.error, every.spread, strict=True)
    return Course(rounds=rounds, **{name: Series(mean=m, error=e, spread=s) for name, m, e, s in rows})


def _ratios(sums: Floats, trials: int) -> Series:
    """With the delta method's error: trials are the independent units."""
    n, k, nn, kk, nk = sums.T
    n = np.where(n > 0, n, np.nan)
    ratio, size = k / n, (n / trials) ** 2
    return _series(ratio, (kk - 2 * ratio * nk + ratio**2 * nn) / size, kk / size, trials)


def _by_visit(sums: Floats, trials: int, ends: Ints) -> Course | None:
    if not (seen := int(np.count_nonzero(sums[0, :, 0]))):
        return None
    series = {metric: _ratios(sums[at, :seen], trials) for at, metric in enumerate(METRICS)}
    return Course(rounds=ends[:seen], **series)


def _is_on_levels(bins: Floats, doses: Doses) -> bool:
    """Whether every dose was zero or one of a few levels. A user's policy and a fixed dose may stray from them."""
    given = tally.dose_edges(doses)[bins[:, 0] > 0]
    return len(doses.levels) <= MOST_LISTED_LEVELS and {0, *doses.levels}.issuperset(given.tolist())


def _by_level(sums: Tally, doses: Doses, trials: int) -> dict[str, dict[float, Level]]:
    if not len(sums.levels) or not _is_on_levels(sums.doses, doses):
        return {}
    tables = {}
    for group, (patients, overdoses, endings) in zip((EVERYONE, *sums.groups), sums.levels, strict=False):
        asked = np.full_like(endings, endings.sum())  # in a trial, n is 1 and k is 0 or 1
        final = _ratios(np.column_stack([asked, endings, asked, endings, endings]), int(asked[0]) or 1)
        tables[group] = {
            dose: Level(final=final[at], patients=patients.item(at) / trials, overdoses=overdoses.item(at) / trials)
            for at, dose in enumerate((0.0, *map(float, doses.levels)))
        }
    return tables


def _by_dose(bins: Floats, design: Design) -> tuple[DoseBand, ...]:
    """A band for each level, or about ten over the doses given. Pooled bins stay together."""
    doses = config_of(design).doses
    edges, used = tally.dose_edges(doses), np.flatnonzero(bins[:, 0])
    on_levels = _is_on_levels(bins, doses)
    width = 1 if on_levels else math.ceil((used[-1] - used[used > 0].min() + 1) / _BANDS)
    width = min(step for step in (1, 2, 4, 5, 10, 20, 40) if step >= width)
    free = np.flatnonzero(bins[:, 3] == 0)
    lasts = np.unique(free[np.searchsorted(free, [*range(0, len(bins), width), len(bins) - 1])]).tolist()
    if not on_levels:  # the highest dose is one person's, so round it up
        top = next(last for last in lasts if last >= used[-1])
        lasts = [last for last in lasts if last < top] + [min(math.ceil(top / width) * width, len(bins) - 1)]
    bands = []
    for first, last in zip([0, *(last + 1 for last in lasts)], lasts, strict=False):
        patients, total, overdoses = bins[first : last + 1, :3].sum(axis=0).tolist()
        if patients:
            low, high = edges[max(first - 1, 0)], edges[last]
            if on_levels:  # a pooled run of bins starts and ends at doses that were given
                low = edges[first]
            elif isinstance(design, FixedDose):
                low = high = design.dose
            bands.append(
                DoseBand(
                    low=float(low),
                    high=float(high),
                    mean=total / patients,
                    share=patients / float(bins[:, 0].sum()),
                    overdose_rate=overdoses / patients,
                )
            )
    return tuple(bands)


def _dose_values(bins: Floats, design: Design) -> Floats:
    """Each used bin's mean dose. A pooled bin's may lie between levels, where nobody was, so it takes the nearest."""
    doses, used = config_of(design).doses, bins[:, 0] > 0
    means, levels = bins[used, 1] / bins[used, 0], np.array([0, *doses.levels])
    may_stray = isinstance(design, Custom) and not _is_on_levels(bins, doses)
    if not doses.levels or isinstance(design, FixedDose) or may_stray:
        return np.asarray(means)
    return np.asarray(levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, means)], float)


def _every_round(plan: Plan, kept: Sequence[Kept]) -> EveryRound:
    shape = plan.trials, plan.rounds
    log = Log(*map(np.concatenate, zip(*(block.log for block in kept), strict=True)))
    contexts = np.concatenate([block.contexts for block in kept])
    returns = [block.returns for block in kept if block.returns is not None]
    return EveryRound(
        contexts=contexts.reshape(*shape, contexts.shape[1]),
        oracle_dose=np.concatenate([block.oracle for block in kept]).reshape(shape),
        patient=np.concatenate([each.patient for each in returns]).reshape(shape) % plan.rounds if returns else None,
        visit=np.concatenate([each.visit for each in returns]).reshape(shape) + 1 if returns else None,
        **{name: getattr(log, name).reshape(shape) for name in ("dose", "efficacy", "toxicity", "reason")},
    )


def _result(plan: Plan, design: Design, sums: Tally, kept: Sequence[Kept]) -> Result:
    trials, (rounds, visits, _) = plan.trials, plan.points
    so_far = _course(sums.moments[..., :2], trials, rounds, rounds, total_regret=True)
    by_round = _course(sums.moments[..., 2:], trials, rounds, np.diff(rounds, prepend=0), total_regret=False)
    rates, by_visit = _ratios(sums.rates, trials), _by_visit(sums.visits, trials, visits)
    repeats = tuple(rates[row] for row in range(tally.REPEATS, tally.GROUPS))
    if by_visit is None:
        repeats = so_far.overdose_rate[-1], *[Estimate(mean=0.0, error=0.0)] * (tally.MOST_REPEATS - 1)
    patients = sums.doses[sums.doses[:, 0] > 0, 0]
    return Result(
        design=design,
        settings=plan.settings | {"design": describe(design)},
        **{metric: getattr(so_far, metric)[-1] for metric in METRICS},
        overdose_rate_dosed=rates[tally.AMONG_DOSED],
        worst_cohort=by_round.overdose_rate[int(by_round.overdose_rate.mean.argmax())],
        brake_rate=rates[tally.BRAKED],
        any_overdose=rates[tally.ANY],
        overdose_size=rates[tally.SIZE],
        severe_overdose_rate=rates[tally.SEVERELY],
        repeat_overdose_rate=repeats[1],
        repeats=repeats,
        efficacy_stated=_states_efficacy(plan.scenario),
        subgroups={name: rates[row] for row, name in enumerate(sums.groups, tally.GROUPS)},
        subgroup_sizes={name: float(sums.rates[row, 0]) / trials for row, name in enumerate(sums.groups, tally.GROUPS)},
        so_far=so_far,
        by_round=by_round,
        by_visit=by_visit,
        by_dose=_by_dose(sums.doses, design),
        by_level=_by_level(sums, config_of(design).doses, trials),
        dose_values=_dose_values(sums.doses, design),
        dose_shares=patients / patients.sum(),
        record=_every_round(plan, kept) if kept else None,
    )


def results_of(plan: Plan, tallies: Sequence[Tally], kept: Sequence[Sequence[Kept]] = ()) -> dict[str, Result]:
    """By design. `kept` has each design's blocks, if the plan keeps them."""
    return {
        name: _result(plan, design, tallies[at], kept[at] if kept else ())
        for at, (name, design) in enumerate(plan.designs.items())
    }
