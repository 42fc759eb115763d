"""Which overdose rates a report marks as too high, and which design it stars."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..settings.noise import normal_quantile
from ..simulation.designs import Oracle, config_of
from ..simulation.results import Estimate, Result


class Judged(NamedTuple):
    """A rate, and whether it is above delta by more than Monte Carlo error explains."""

    rate: Estimate
    high: bool


def judged(rate: Estimate, result: Result) -> Judged:
    error = 0.0 if math.isnan(rate.error) else rate.error
    return Judged(rate, rate.mean - 2 * error > config_of(result.design).delta)


def worst_cohort(result: Result) -> Judged:
    """The largest of many estimates reads high, so it must pass delta by more errors, and by a binomial's too."""
    from scipy.special import bdtrc

    delta, rates = config_of(result.design).delta, result.by_round.overdose_rate
    chance = 0.025 / len(rates.mean)
    patients = np.diff(result.by_round.rounds, prepend=0) * int(str(result.settings["trials"]))
    unlikely = bdtrc(np.rint(rates.mean * patients) - 1, patients, delta) < chance
    beyond = rates.mean - normal_quantile(chance) * np.nan_to_num(rates.error) > delta
    return Judged(result.worst_cohort, bool((unlikely & beyond).any()))


def worst_group(result: Result) -> tuple[str, Judged] | None:
    """The highest of the marked groups or, if none is marked, of all."""
    groups = {name: judged(rate, result) for name, rate in result.subgroups.items() if not math.isnan(rate.mean)}
    return max(groups.items(), key=lambda group: (group[1].high, group[1].rate.mean), default=None)


def benefit(result: Result) -> Estimate:
    return result.efficacy if result.efficacy_stated else result.dose


def best_unmarked(results: Mapping[str, Result]) -> str | None:
    def is_unmarked(result: Result) -> bool:
        rates = result.overdose_rate, result.overdose_rate_dosed, *result.subgroups.values()
        return not (worst_cohort(result).high or any(judged(rate, result).high for rate in rates))

    names = [name for name, result in results.items() if is_unmarked(result) and not isinstance(result.design, Oracle)]
    return max(names, key=lambda name: benefit(results[name]).mean, default=None)
