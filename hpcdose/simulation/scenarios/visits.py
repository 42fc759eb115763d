"""Patients who return."""

import math
from collections.abc import Iterator

import attrs
import numpy as np

from ...arrays import Floats, Ints
from ...errors import ConfigError
from ...settings.assumptions import normal_quantile
from ...settings.checks import between, checked, count, parsed, up_to
from .outcomes import scaled
from .patients import Patients, Scenario, drawn, form_of, join, parse_carry_over, parse_scenario, spans, take

MOST_APART, MOST_VISITS = 10**6, 10**7


def check_visits(rounds: int) -> int:
    return count(rounds, "rounds, where patients return,", MOST_VISITS)


def staggered(visits: Ints, apart: int, rounds: int) -> tuple[Ints, Ints]:
    """The patient and the visit, from 0, of each round, if each returns once `apart` new patients have started."""
    who = np.repeat(np.arange(len(visits)), visits)
    visit = np.arange(len(who)) - np.repeat(np.cumsum(visits) - visits, visits)
    order = np.lexsort((visit, who + apart * visit))[:rounds]
    return who[order], visit[order]


@attrs.frozen(field_transformer=checked)
class Visits:
    """Any scenario's patients, each of whom comes several times. A trial's `rounds` then count visits.

    A patient keeps the context and the outcomes that the scenario drew, noise and all, and each visit multiplies their
    toxicity by a log-normal factor. The oracle knows each patient and their drift, but not the `variation`.

    Args:
        scenario: Where the patients come from.
        visits: How many times each comes.
        apart: How many new patients start between one patient's visits.
        variation: The standard deviation of log toxicity from visit to visit, which leaves no trace on the next.
        drift: That of the lasting step that each patient's log toxicity takes before each return.
        trend: The mean of that step.
        carry_over: The share r of an exposure that lasts to the next reading. Each dose makes the exposure
            r·exposure + (1 − r)·dose, and toxicity answers to that, even after a zero dose. The oracle gives the dose
            whose steady state is safe.

    Example:
        >>> config = hd.Config(model=hd.Calibrated(dim=2, start_dose=0.1), threshold=1, delta=0.05)
        >>> clinic = hd.Visits(hd.LogNormal(dim=2), visits=3, apart=10, variation=0.15)
        >>> hd.simulate(hd.Oracle(config), clinic, rounds=300).by_visit.rounds.tolist()
        [1, 2, 3]
    """

    scenario: Scenario = attrs.field(metadata=parsed(parse_scenario))
    visits: int = attrs.field(kw_only=True, metadata=parsed(up_to(MOST_VISITS)))
    apart: int = attrs.field(kw_only=True, default=0, metadata=parsed(up_to(MOST_APART, least=0)))
    variation: float = attrs.field(kw_only=True, default=0.0, metadata=parsed(between(0, 10)))
    drift: float = attrs.field(kw_only=True, default=0.0, metadata=parsed(between(0, 10)))
    trend: float = attrs.field(kw_only=True, default=0.0, metadata=parsed(between(-10, 10)))
    carry_over: float = attrs.field(kw_only=True, default=0.0, metadata=parsed(parse_carry_over))

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        """Yield the visits of `trials` trials of `rounds` rounds, drawn with `rng`."""
        visits = min(self.visits, check_visits(rounds))
        people = math.ceil(rounds / visits)
        who, visit = staggered(np.full(people, visits), self.apart, rounds)
        for patients, whole in self._whole_trials(rng, trials, people):
            steps = self.trend + self.drift * rng.standard_normal((whole * people, visits))
            steps[:, 0] = 0.0
            rows = (np.arange(whole)[:, None] * people + who).ravel()
            lasting = np.exp(np.clip(np.cumsum(steps, axis=1), -100, 100))[rows, np.tile(visit, whole)]
            passing = np.exp(self.variation * rng.standard_normal(len(rows)))
            for span in spans(len(rows), patients.contexts.shape[1]):
                cut = slice(span.start, span.stop)
                yield self._visited(take(patients, rows[cut]), rows[cut] % people, lasting[cut], passing[cut])

    def _visited(self, patients: Patients, who: Ints, lasting: Floats, passing: Floats) -> Patients:
        own = patients.toxicity
        return attrs.evolve(
            patients,
            patient=who,
            carry_over=self.carry_over,
            toxicity=scaled(own, lasting * passing),
            mean_toxicity=scaled(own, lasting),
            true_bound=lambda config: scaled(own, lasting * math.exp(self.variation * normal_quantile(config.delta))),
        )

    def _whole_trials(self, rng: np.random.Generator, trials: int, people: int) -> Iterator[tuple[Patients, int]]:
        """Blocks that start a trial, and the number of whole trials in each."""
        held, size = list[Patients](), 0
        for block in drawn(self.scenario, rng, trials, people):
            if block.patient is not None or (held and form_of(block) != form_of(held[0])):
                raise ConfigError("Visits needs patients who do not already return, in one form and with one Response")
            held.append(block)
            if (size := size + len(block.contexts)) >= people:
                patients, (whole, rest) = join(held), divmod(size, people)
                held, size = [take(patients, np.arange(size - rest, size))] if rest else [], rest
                yield patients, whole


def beneath(scenario: Scenario) -> Scenario:
    """Where the patients come from, whether or not they return."""
    return beneath(scenario.scenario) if isinstance(scenario, Visits) else scenario
