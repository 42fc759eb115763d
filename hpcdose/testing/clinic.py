"""One trial of a policy, in which every dose is held to the promises."""

import collections
import contextlib
import math
from collections.abc import Iterator
from typing import assert_never

import attrs
import numpy as np

from ..arrays import Floats
from ..errors import DosingError
from ..kernels.codes import Source
from ..kernels.guards import braked, watch
from ..kernels.rule import rule_of
from ..models.guarantees import EachRisk, OverdoseCount
from ..policy.config import Config, fresh_buffer, shape
from . import promises
from .drivers import NO_VISIT, ContractViolation, Driver, Outcome, library_beside
from .promises import Dosed
from .strategies import Truth, length_of


@attrs.define
class Comparison:
    """A wrapper's doses beside the library's, summed over trials, in full doses."""

    least_share: float = 0.0
    given: float = 0.0
    allowed: float = 0.0


@contextlib.contextmanager
def _sound(what: str) -> Iterator[None]:
    """The policy is given nothing that the library refuses, so an error shows that it has changed something."""
    try:
        yield
    except DosingError as error:
        raise ContractViolation(f"the policy refused {what}, which is valid: {error}") from error


class Clinic:
    """With a `comparison`, the library follows along, and is told the same doses and outcomes.

    The noise has a budget, Σξ² ≤ 2γ²·ln(1/δ′), within which none of hpcdose's confidence sets can lose
    the truth. So the guarantee's small chance of failure is out of play, and every dose must be safe.
    """

    def __init__(self, driver: Driver, config: Config, truth: Truth, comparison: Comparison | None) -> None:
        self.driver, self.config, self.truth, self.comparison = driver, config, truth, comparison
        self.library = None if comparison is None else library_beside(driver, config)
        self.guarantee, self.curve, self.counter = config.guarantee, shape(config), promises.Counter(config)
        self.assumed = self.guarantee if isinstance(self.guarantee, EachRisk) else None
        self.budget = 0.0 if self.assumed is None else 1.999 * self.assumed.log_inverse_risk
        self.pending: list[Dosed] = []
        self.pasts = collections.defaultdict[str, list[Dosed]](list)
        self.visits = self.lost = 0
        self.latest = np.zeros(length_of(config))

    def admit(self, x: Floats, patient: str | None) -> Dosed:
        self.visits, self.latest = self.visits + 1, x
        patient = patient if self.driver.knows_patients else None
        earlier = [] if patient is None else self.pasts[patient]
        with _sound(f"the context {x.tolist()}"):
            decision = self.driver.decide(self.visits, x, patient)
        visit = Dosed(self.visits, x, patient, bool(earlier), promises.existing_dose(self.config, decision, x))
        if self.assumed is not None:
            promises.check_safe(self.config, self.assumed, visit, self.truth.toxicity(x))
        promises.check_own_past(self.config, visit, earlier)
        if self.library is not None and self.comparison is not None:
            ours = self.library.decide(self.visits, x, patient)
            promises.check_wrapped(visit, decision, ours, self.comparison.least_share)
            self.comparison.given += visit.dose / self.config.doses.maximum
            self.comparison.allowed += ours.dose / self.config.doses.maximum
        self.counter.admit(visit, len(self.pending) + self.lost + self.driver.held_back)
        earlier.append(visit)
        self.pending.append(visit)
        return visit

    def close(self, visit: Dosed, outcome: Outcome | None) -> None:
        """With None, the outcome is lost."""
        self.pending = [other for other in self.pending if other is not visit]
        visit.outcome, self.lost = outcome, self.lost + (outcome is None)
        if outcome is not None:
            self.counter.check(visit, outcome)
        with _sound(f"{'the loss of the outcome' if outcome is None else outcome} after {visit}"):
            self.driver.close(visit.number, outcome)
        if self.library is not None:
            self.library.close(visit.number, outcome)

    def outcome(self, visit: Dosed, shock: float, dose: float | None = None) -> Outcome:
        """What the truth gives at the dose decided, or at another. A `shock`, from −1 to 1, is the noise."""
        dose = visit.dose if dose is None else dose
        effect, mean, guarantee = self.curve.effect(dose), self.truth.toxicity(visit.x), self.guarantee
        match guarantee:
            case EachRisk():
                spent = shock * math.sqrt(self.budget) if dose else shock
                self.budget = max(self.budget - spent**2, 0.0) if dose else self.budget
                reading = effect * mean + spent * math.hypot(effect * guarantee.toxicity_noise, guarantee.assay_noise)
                reading = reading if dose else min(reading, 0.9 * self.config.threshold)
            case OverdoseCount():
                reading = effect * mean * 2 * self.config.threshold * math.exp(30 * shock**3)
            case _:
                assert_never(guarantee)
        source = Source.POLICY if dose <= visit.dose else Source.EXTERNAL
        return Outcome(dose, effect * self.truth.efficacy(visit.x), reading, source)

    def offer_bad_context(self) -> None:
        for bad in (math.nan, math.inf) if len(self.latest) else ():
            with contextlib.suppress(ValueError):
                if (dose := self.driver.decide(NO_VISIT, np.array([bad, *self.latest[1:]]), None).dose) != 0:
                    raise ContractViolation(f"a context that holds {bad} was given dose {dose}")

    def bring_back(self, x: Floats, size: float) -> None:
        """One patient is overdosed, and another tolerates the full dose. The first returns, barely tolerates their
        dose, and returns again. For a while an earlier visit is pending, so that the model learns none of this.
        """
        earlier, self.assumed = self.admit(x, None), None
        self._read(self.admit(x, "P1"), size)
        self._read(self.admit(x, "P2"), 0.5, self.config.doses.maximum)
        self._read(self.admit(x, "P1"), 0.99)
        self._read(earlier, 0.5)
        self.admit(x, "P1")

    def _read(self, visit: Dosed, share: float, dose: float | None = None) -> None:
        """Whatever the truth, any dose reads this share of the threshold."""
        outcome = self.outcome(visit, 0.0, dose)
        self.close(visit, outcome._replace(toxicity=share * self.config.threshold if outcome.dose else 0.0))

    def harm(self, x: Floats, size: float) -> None:
        """Efficacy is `size` noise constants below zero, or less, so the library soon stops giving it."""
        noise = 1.0 if self.assumed is None else self.assumed.efficacy_noise
        for _ in range(30):
            visit = self.admit(x, None)
            efficacy = self.curve.effect(visit.dose) * (min(self.truth.efficacy(x), 0.0) - size * noise)
            self.close(visit, self.outcome(visit, 0.0)._replace(efficacy=efficacy))

    def overdose(
        self,
        victim: tuple[Floats, str | None],
        other: tuple[Floats, str | None] | None,
        size: float,
        *,
        overrides: int = 0,
    ) -> None:
        """Any dose gives the `victim` `size` times the threshold. The brake and the count bound must hold.

        Each is a context and an id. The `other` tolerates any dose, and comes so often that only a group's
        own count can stop the overdoses. First, so many like patients as `overrides` tolerate a clinician's higher
        dose. That says nothing of the policy's own doses, so it must not delay the brake.
        """
        rule, delta = rule_of(fresh_buffer(self.config)), self.config.delta
        others = [] if other is None or not self.guarantee.counts_groups else [other] * min(int(0.5 / delta), 50)
        self.assumed = None
        like = victim[0], None
        for who in [like] * overrides + [victim, *others] * min(math.ceil(14 / (1 - delta)), 100):
            visit = self.admit(*who)
            if braked(rule) and visit.dose:
                raise ContractViolation(f"{visit} was given after {rule.overdoses} overdoses, despite the brake")
            if braked(rule) or 0 < self.curve.effect(visit.dose) < 1e-60:  # an outcome would soon be out of range
                return
            given = min(1.05 * visit.dose, self.config.doses.maximum) if who is like else visit.dose
            if 0 < given == visit.dose:
                rule.overdoses += who is victim
                watch(rule, who is victim)
            self._read(visit, size if who is victim else 0.99 if who is like else 0.5, given)
