"""Everything that settles a simulation's result, and its fixed division into tasks."""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import attrs
import numpy as np

from ..arrays import Ints
from ..errors import LimitError
from ..policy.config import Config
from ..settings.checks import checked, count, number, parse_seed, parsed, up_to
from ..settings.plain import Plain, describe, holds_code
from ..version import __version__
from .designs import Custom, Design, Policy, config_of, parse_designs
from .scenarios.patients import Scenario, parse_scenario
from .scenarios.tables import Replay

MOST_ROUNDS, MOST_TRIALS, MOST_WAITING, MOST_KEPT = 10**10, 10**9, 100_000, 500_000_000
MOST_POINTS, MOST_LISTED_LEVELS = 1000, 40
_ROUNDS_PER_TASK = 65_536


@attrs.frozen(field_transformer=checked)
class Delay:
    """How late outcomes arrive in a simulated trial.

    Args:
        patients: How many more patients are dosed before an outcome arrives.
        extra: How many more again, if toxicity was high.
        above: The toxicity above which it counts as high; by default, half the threshold.
    """

    patients: int = attrs.field(default=0, metadata=parsed(up_to(MOST_WAITING, least=0)))
    extra: int = attrs.field(kw_only=True, default=0, metadata=parsed(up_to(MOST_WAITING, least=0)))
    above: float | None = attrs.field(kw_only=True, default=None, metadata=parsed(number))


def parse_delay(given: object, name: str) -> Delay:
    return given if isinstance(given, Delay) else Delay(count(given, name, MOST_WAITING, least=0))


class Points(NamedTuple):
    """Where results are reported.

    `rounds` and `visits` hold the last number in each stretch, and the last visit stands for all later ones. If
    there are `groups`, each is a union of the scenario's, and doses are pooled too: see pooling.py.
    """

    rounds: Ints
    visits: Ints
    groups: Mapping[str, tuple[str, ...]] | None = None


@attrs.frozen(kw_only=True, field_transformer=checked)
class Plan:
    """The arguments of `simulate`, parsed.

    `keep_counts` keeps each trial's running count of overdoses and doses, and the tightest count in any group.
    """

    designs: Mapping[str, Design] = attrs.field(metadata=parsed(parse_designs))
    scenario: Scenario = attrs.field(metadata=parsed(parse_scenario))
    rounds: int = attrs.field(metadata=parsed(lambda given, _: count(given, "rounds", MOST_ROUNDS)))
    trials: int = attrs.field(metadata=parsed(lambda given, _: count(given, "trials", MOST_TRIALS)))
    seed: int = attrs.field(metadata=parsed(parse_seed))
    cohort: int = attrs.field(metadata=parsed(lambda given, _: count(given, "cohort", MOST_WAITING)))
    delay: Delay = attrs.field(metadata=parsed(lambda given, _: parse_delay(given, "delay")))
    keep_rounds: bool = False
    keep_counts: bool = False
    pooled: Points | None = None

    def check_room(self, dim: int) -> None:
        """Refuse to keep more than fits. A round is its context and about five other numbers."""
        if self.keep_rounds and self.trials * self.rounds * len(self.designs) * (dim + 5) > MOST_KEPT:
            raise LimitError(f"keep_rounds holds {MOST_KEPT:,} numbers at most; run fewer, or keep only the summaries")

    @property
    def task_trials(self) -> int:
        """Trials in a task. It never depends on the workers, so neither does the result."""
        return max(1, min(_ROUNDS_PER_TASK // self.rounds, math.ceil(self.trials / 16)))

    @property
    def tasks(self) -> int:
        return math.ceil(self.trials / self.task_trials)

    def trials_in(self, task: int) -> int:
        return min(self.task_trials, self.trials - task * self.task_trials)

    @functools.cached_property
    def points(self) -> Points:
        if self.pooled is not None:
            return self.pooled
        stride = self.cohort * math.ceil(self.rounds / (self.cohort * MOST_POINTS))
        rounds = np.minimum(np.arange(stride, self.rounds + stride, stride), self.rounds)
        return Points(rounds, np.arange(1, min(self.rounds, MOST_POINTS) + 1))

    @functools.cached_property
    def settings(self) -> dict[str, Plain]:
        """All but the designs, as plain data."""
        names = "scenario", "rounds", "trials", "seed", "cohort", "delay"
        return {"version": __version__} | {name: describe(getattr(self, name)) for name in names}

    @functools.cached_property
    def runs_users_code(self) -> bool:
        return holds_code([describe(self.designs), self.settings])

    def reports_levels(self, config: Config) -> bool:
        """Whether results are given by level. A pooled table's are not, as a final dose is one person's."""
        return 0 < len(config.doses.levels) <= MOST_LISTED_LEVELS and self.pooled is None


def tells_ids(design: Design, scenario: Scenario) -> bool:
    """Whether a design learns who returns. A `Policy` cannot, and a table's column serves only designs that name it."""
    if isinstance(design, Custom) and isinstance(design.policy, Policy):
        return False
    if config_of(design).patient is False:
        return False
    return not (isinstance(scenario, Replay) and scenario.id_column and not config_of(design).patient)
