"""The oracle: the most helpful dose that is safe, by the truth."""

import bisect
import math
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, read_only
from ..errors import OutcomeError
from ..kernels.backend.compile import kernel
from ..kernels.rule import ROUNDING_GUARD, fraction_for, round_down
from ..policy.config import Config
from .blocks import bound_of
from .outcomes import Computed, Gain, OfDose, Tabulated, evaluated, give
from .protocols import NO_NOISE, Patients, assay_law, truth_of

_MOST_TRIED = 1000  # doses, in the search for the peak of a patient's own efficacy


class Best(NamedTuple):
    """The oracle's doses and the mean efficacy of each. `means` gives the mean efficacy of any other."""

    doses: Floats
    benefit: Floats
    means: Tabulated | Computed


def benefit_of(means: Tabulated | Computed, doses: Floats) -> Floats:
    benefit, unused = np.empty((2, len(doses)))
    give(means, doses, benefit, unused)
    return benefit


def best_for(patients: Patients, config: Config) -> Best:
    efficacy = patients.efficacy if patients.mean_efficacy is None else patients.mean_efficacy
    means = truth_of(patients, efficacy, read_only(np.zeros(len(patients.contexts))), config.doses.maximum, NO_NOISE)
    for outcome in [each for each in (efficacy, patients.toxicity) if callable(each)]:
        for row in {0, len(patients.contexts) // 2, len(patients.contexts) - 1}:
            _check_same(*(evaluated(outcome, row, config.doses.maximum) for _ in range(2)))
    limit = _safe_doses(patients, config)
    doses, benefit = limit, benefit_of(means, limit)
    if callable(efficacy) or efficacy.ndim == 2:  # a lower dose may help more
        for lower in (config.doses.levels or patients.response.doses)[::-1][:_MOST_TRIED]:
            other = np.minimum(limit, lower)
            gained = benefit_of(means, other)
            doses, benefit = np.where(gained > benefit, other, doses), np.maximum(gained, benefit)
    return Best(doses * (benefit >= 0), np.maximum(benefit, 0.0), means)


def _check_same(first: float, second: float) -> None:
    if not math.isclose(first, second, rel_tol=1e-9):
        raise OutcomeError(
            f"an outcome's function gave {first:g} and then {second:g} for one patient and dose; make it repeatable: "
            "draw each patient's own variation beforehand, and put noise in the reading with Response(assay_noise=...)"
        )


def _safe_doses(patients: Patients, config: Config) -> Floats:
    """The doses at which the planned toxicity first reaches the threshold, rounded down to a level."""
    bound, law = bound_of(patients, config), assay_law(patients.response)
    maximum, levels = config.doses.maximum, np.array(config.doses.levels, dtype=float)
    margin = 0.0 if law is None else max(law.margin(config.delta), 0.0)
    room, doses = (config.threshold - margin) / ROUNDING_GUARD, np.zeros(len(patients.contexts))
    if room <= 0:
        return doses
    if callable(bound):
        return np.array([_search(bound, row, room, maximum, levels) for row in range(len(doses))])

    truth = truth_of(patients, bound, bound, maximum, NO_NOISE)
    assert isinstance(truth, Tabulated)
    if bound.ndim == 2:
        doses, rungs = np.minimum(_crossing(truth.toxicity, truth.grid, room), maximum), np.append(0.0, levels)
        return np.take(rungs, np.searchsorted(rungs, doses, side="right") - 1) if len(levels) else doses
    if margin:
        mean = patients.mean_toxicity
        mean = mean if isinstance(mean, np.ndarray) and mean.ndim == 1 else bound
        bound = _allowing_for(margin / config.threshold, mean, bound - mean)
    at_maximum = truth.toxicity_gain.at_maximum * ROUNDING_GUARD * bound
    _invert(config.threshold / np.maximum(at_maximum, config.threshold), truth.toxicity_gain, levels, doses)
    return doses


def _allowing_for(share: float, mean: Floats, margin: Floats) -> Floats:
    """τ/g, where g·mean + √((g·margin)² + (share·τ)²) = τ: the bound that also allows for assay noise."""
    rest = 1 - share**2
    return np.asarray((mean + np.hypot(share * mean, math.sqrt(rest) * margin)) / rest, float)


@kernel
def _invert(effects: Floats, gain: Gain, levels: Floats, doses: Floats) -> None:
    for row in range(len(doses)):
        doses[row] = round_down(gain.maximum * fraction_for(effects[row], gain.exponent, gain.saturation), levels)


def _crossing(values: Floats, grid: Floats, room: float) -> Floats:
    over = values > room
    rows, high = np.arange(len(values)), over.argmax(axis=1)
    low = np.maximum(high - 1, 0)
    rise = np.where(high > 0, values[rows, high] - values[rows, low], np.inf)
    doses = grid[low] + (room - values[rows, low]) / rise * (grid[high] - grid[low])
    return np.asarray(np.where(over.any(axis=1), doses, grid[-1]), float)


def _search(toxicity: OfDose, row: int, room: float, maximum: float, levels: Floats) -> float:
    """For a function, which is taken to rise with the dose."""
    from scipy.optimize import brentq  # slow to import

    def excess(dose: float) -> float:
        return evaluated(toxicity, row, dose) - room

    if len(levels):
        safe = bisect.bisect(levels, 0.0, key=excess)
        return float(levels[safe - 1]) if safe else 0.0
    if (top := evaluated(toxicity, row, maximum)) <= room:
        return maximum

    def bracketed(dose: float) -> float:
        if dose < maximum:
            return excess(dose)
        _check_same(top, evaluated(toxicity, row, dose))
        return top - room

    slack = 1e-9 * maximum
    return max(float(brentq(bracketed, 0.0, maximum, xtol=slack, disp=False)) - 2 * slack, 0.0)
