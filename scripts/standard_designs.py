"""Three standard dose-finding designs, as policies for `hd.Custom`.

Each gives a whole cohort one level, ignores covariates, sees only who was overdosed, and takes δ as its target rate.
"""

import math
from collections.abc import Callable

import attrs
import numpy as np
from numpy.typing import NDArray
from scipy import special

import hpcdose as hd

COHORT = 3


@attrs.define
class Escalation:
    """A trial so far. Its `dose` is the next patient's, so it serves as the decision too."""

    config: hd.Config
    given: NDArray[np.float64]
    overdosed: NDArray[np.float64]
    level: int = 0  # −1 once the trial has stopped

    @property
    def dose(self) -> float:
        return self.config.doses.levels[self.level] if self.level >= 0 else 0.0


@attrs.frozen
class ByCohort:
    """Starts at the lowest level. After each cohort it moves where `choose` says, but skips no level upwards."""

    choose: Callable[[Escalation], int]

    def init(self, config: hd.Config) -> Escalation:
        return Escalation(config, *np.zeros((2, len(config.doses.levels))))

    def decide(self, trial: Escalation, context: object, *, rng: object) -> Escalation:
        return trial

    def update(self, trial: Escalation, context: object, *, toxicity: float, **_: object) -> Escalation:
        if trial.level >= 0:
            trial.given[trial.level] += 1
            trial.overdosed[trial.level] += toxicity > trial.config.threshold
            if trial.given[trial.level] % COHORT == 0:
                trial.level = min(self.choose(trial), trial.level + 1)
        return trial


def boin_boundaries(target: float) -> tuple[float, float]:
    """The rates at which to go up and down (Liu and Yuan, 2015), with the usual 0.6 and 1.4 times the target."""

    def between(low: float, high: float) -> float:
        return math.log((1 - low) / (1 - high)) / math.log(high * (1 - low) / (low * (1 - high)))

    return between(0.6 * target, target), between(target, 1.4 * target)


def boin(trial: Escalation) -> int:
    """The Bayesian optimal interval design. A level that is 95% sure to be too toxic is closed, with all above it."""
    given, overdosed, target = trial.given, trial.overdosed, trial.config.delta
    closed = (given >= 3) & (special.betainc(overdosed + 1, given - overdosed + 1, target) < 0.05)
    highest = int(closed.argmax() if closed.any() else len(closed)) - 1
    rate, (up, down) = overdosed[trial.level] / given[trial.level], boin_boundaries(target)
    return min(max(trial.level + int(rate <= up) - int(rate >= down), 0), highest)


def _posterior(trial: Escalation, risks: NDArray[np.float64], log_prior: NDArray[np.float64]) -> NDArray[np.float64]:
    """Over a grid of models, each with a row of risks by level."""
    logs = log_prior + np.log(risks) @ trial.overdosed + np.log1p(-risks) @ (trial.given - trial.overdosed)
    return np.asarray(special.softmax(logs))


def crm(trial: Escalation) -> int:
    """The continual reassessment method: the power model, a prior variance of 1.34, and the level nearest the target.

    The skeleton puts the target at the middle level, with an indifference interval of 0.4 of it each way.
    """
    target, steps = trial.config.delta, np.arange(len(trial.given)) - len(trial.given) // 2
    skeleton = target ** ((math.log(1.4 * target) / math.log(0.6 * target)) ** steps)
    powers = np.linspace(-4, 4, 81)
    risks = np.maximum(skeleton ** np.exp(powers)[:, None], 1e-300)
    power = _posterior(trial, risks, -(powers**2) / (2 * 1.34)) @ powers
    return int(np.abs(skeleton ** math.exp(power) - target).argmin())


def ewoc(trial: Escalation) -> int:
    """Escalation with overdose control: the highest level that is at most 25% likely to be too toxic.

    The model is logistic, with flat priors on the highest tolerable dose and on the lowest level's risk.
    """
    levels, target = np.array(trial.config.doses.levels), trial.config.delta
    tolerable = np.repeat(np.linspace(levels[0], levels[-1], 41)[1:], 10)
    lowest = special.logit(np.tile(target * np.linspace(0.05, 0.95, 10), 40))
    slopes = (special.logit(target) - lowest) / (tolerable - levels[0])
    risks = special.expit(np.minimum(lowest[:, None] + slopes[:, None] * (levels - levels[0]), 30))
    shares = _posterior(trial, risks, np.zeros(len(risks))).cumsum()
    return int(np.searchsorted(levels, tolerable[np.searchsorted(shares, 0.25)], side="right")) - 1


STANDARD = {"BOIN": ByCohort(boin), "CRM": ByCohort(crm), "EWOC": ByCohort(ewoc)}
