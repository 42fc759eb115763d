"""Which overdose rates a report marks as too high, and which design it stars."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..settings.assumptions import normal_quantile
from ..simulation.designs import FixedDose, Oracle, config_of
from ..simulation.results import Estimate, Result

_CHANCE = 0.025  # of a mark that is undeserved, as for two standard errors


class Judged(NamedTuple):
    """A rate, and whether it is above delta by more than chance explains."""

    rate: Estimate
    high: bool


def has_one_order(result: Result) -> bool:
    """Whether every trial met a table's patients in the same order. More trials then show no more patients."""
    scenario = result.settings["scenario"]
    while isinstance(scenario, dict) and scenario["kind"] == "visits":
        scenario = scenario["scenario"]
    return isinstance(scenario, dict) and scenario["kind"] == "replay" and not scenario["shuffle"]


def is_repeated(result: Result) -> bool:
    """Whether several trials were all the same one."""
    courses = result.by_round.dose, result.by_round.overdose_rate
    return has_one_order(result) and all((each.spread <= 1e-5 * each.mean).all() for each in courses)


def _samples(result: Result) -> int:
    return 1 if has_one_order(result) else int(str(result.settings["trials"]))


def _chance_of(rate: Floats | float, patients: Ints | float, delta: float) -> Floats:
    """That of this rate or more, among independent patients whose risk is delta."""
    from scipy.special import betainc

    overdoses = np.multiply(rate, patients)
    return np.where(overdoses > 0, betainc(np.maximum(overdoses, 1e-9), patients - overdoses + 1, delta), 1.0)


def judged(rate: Estimate, result: Result, patients: float) -> Judged:
    """Errors across trials miss the chance in who came when, if that is the same in all. `patients` is one trial's."""
    delta, error = config_of(result.design).delta, 0.0 if math.isnan(rate.error) else rate.error
    high = rate.mean - 2 * error > delta
    # A baseline's rate on a table is the same in any order.
    if _samples(result) > 1 or (has_one_order(result) and isinstance(result.design, FixedDose | Oracle)):
        return Judged(rate, high)
    return Judged(rate, high and bool(_chance_of(rate.mean, patients, delta) < _CHANCE))


def overall(result: Result) -> Judged:
    return judged(result.overdose_rate, result, result.so_far.rounds[-1])


def among_dosed(result: Result) -> Judged:
    return judged(result.overdose_rate_dosed, result, result.so_far.rounds[-1] * result.dosed_rate.mean)


def in_group(result: Result, name: str) -> Judged:
    return judged(result.subgroups[name], result, result.subgroup_sizes[name])


def worst_cohort(result: Result) -> Judged:
    """The largest of many estimates reads high, so it must pass delta by more errors, and by a binomial's too."""
    delta, rates = config_of(result.design).delta, result.by_round.overdose_rate
    chance = _CHANCE / len(rates.mean)
    unlikely = _chance_of(rates.mean, np.diff(result.by_round.rounds, prepend=0) * _samples(result), delta) < chance
    beyond = rates.mean - normal_quantile(chance) * np.nan_to_num(rates.error) > delta
    return Judged(result.worst_cohort, bool((unlikely & beyond).any()))


def worst_group(result: Result) -> tuple[str, Judged] | None:
    """The highest of the marked groups or, if none is marked, of all."""
    groups = {name: in_group(result, name) for name, rate in result.subgroups.items() if not math.isnan(rate.mean)}
    return max(groups.items(), key=lambda group: (group[1].high, group[1].rate.mean), default=None)


def benefit(result: Result) -> Estimate:
    return result.efficacy if result.efficacy_stated else result.dose


def best_unmarked(results: Mapping[str, Result]) -> str | None:
    def is_unmarked(result: Result) -> bool:
        groups = (in_group(result, name) for name in result.subgroups)
        return not any(each.high for each in (overall(result), among_dosed(result), worst_cohort(result), *groups))

    names = [name for name, result in results.items() if is_unmarked(result) and not isinstance(result.design, Oracle)]
    return max(names, key=lambda name: benefit(results[name]).mean, default=None)
