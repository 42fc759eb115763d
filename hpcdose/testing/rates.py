"""Overdose rates, with intervals that assume no distribution."""

import enum
import math

import attrs
import numpy as np
from scipy.special import betaincinv, logsumexp

from ..arrays import Floats
from ..settings.checks import count, probability

# The shares of their wealth that the bettors stake, and the wealth that each starts with.
_STAKES = np.array([0.999, 0.7, 0.4, 0.2, 0.1, 0.05, 0.02, 0.01, 0.004, 0.001])
_WEALTH = np.array([0.55, *[0.05] * 9])


class Conclusion(enum.Enum):
    """What an interval says of a rate.

    Attributes:
        HOLDS: All of it is at most delta.
        INCONCLUSIVE: It holds delta. More trials would narrow it.
        VIOLATED: All of it is above delta.
    """

    HOLDS = "holds"
    INCONCLUSIVE = "inconclusive"
    VIOLATED = "violated"


@attrs.frozen(kw_only=True)
class Rate:
    """An overdose rate, with its confidence interval.

    Attributes:
        overdoses: How many were overdosed.
        patients: Out of how many.
        low: The interval's lower end.
        high: Its upper end.
        verdict: Where it lies against delta.
    """

    overdoses: int
    patients: int
    low: float
    high: float
    verdict: Conclusion

    @property
    def rate(self) -> float:
        """The overdoses over the patients, or NaN if there are none."""
        return self.overdoses / self.patients if self.patients else math.nan


def _judged(overdoses: int, patients: int, low: float, high: float, delta: float) -> Rate:
    verdict = Conclusion.VIOLATED if low > delta else Conclusion.HOLDS if high <= delta else Conclusion.INCONCLUSIVE
    return Rate(overdoses=overdoses, patients=patients, low=low, high=high, verdict=verdict)


def overdose_rate(overdoses: int, patients: int, *, delta: float, confidence: float = 0.999) -> Rate:
    """Judge a count from your own simulator, by Clopper and Pearson's binomial interval.

    While each patient's risk, given the past, is at most delta, their count is no larger than a binomial's, so
    VIOLATED keeps its error rate. But patients in a trial are not independent, so HOLDS speaks only of the trials
    that were run. `check_guarantee` allows for that.

    Args:
        overdoses: How many were overdosed.
        patients: Out of how many.
        delta: The rate allowed.
        confidence: The interval's confidence level.

    Example:
        >>> overdose_rate(80, 1000, delta=0.05).verdict
        <Conclusion.VIOLATED: 'violated'>
    """
    n = count(patients, "patients", 2**62, least=0)
    k, tail = count(overdoses, "overdoses", n, least=0), (1 - probability(confidence, "confidence")) / 2
    low = float(betaincinv(k, n - k + 1, tail)) if k > 0 else 0.0
    high = float(betaincinv(k + 1, n - k, 1 - tail)) if k < n else 1.0
    return _judged(k, n, low, high, probability(delta, "delta"))


def rate_over_trials(overdoses: Floats, patients: Floats, most: int, delta: float, confidence: float) -> Rate:
    """From each independent trial's counts, of `most` patients at most. It holds however those depend on each other."""
    pairs, trials = np.unique(np.column_stack([overdoses, patients]) / most, axis=0, return_counts=True)
    (k, n), tail = pairs.T, (1 - confidence) / 2
    low, high = 1 - _upper_end(n - k, n, trials.astype(float), tail), _upper_end(k, n, trials.astype(float), tail)
    return _judged(int(overdoses.sum()), int(patients.sum()), low, high, delta)


def _upper_end(k: Floats, n: Floats, trials: Floats, tail: float) -> float:
    """The least rate r against which bettors win 1/tail times their wealth, by staking on k < r·n in each trial.

    At the true rate every bet is fair, and none loses more than its stake, so by Markov's inequality they win that
    much with probability `tail` at most. Their winnings rise with r.
    """
    low, high = 0.0, 1.0
    for _ in range(50):
        rate = (low + high) / 2
        growth = np.log1p(np.outer(_STAKES, (rate * n - k) / (1 - rate))) @ trials
        low, high = (low, rate) if logsumexp(growth, b=_WEALTH) >= -math.log(tail) else (rate, high)
    return high
