"""Everything that settles a simulation's result, and its fixed division into tasks."""

import math
from collections.abc import Mapping

import attrs

from ..errors import ConfigError, LimitError, shown
from ..policy.config import Config
from ..settings.checks import checked, count, number, one_of, parsed, text, up_to
from ..settings.plain import Plain, describe
from ..settings.seeds import parse_seed
from ..version import __version__
from .designs import Design, config_of
from .loop import Schedule
from .protocols import Scenario

MOST_ROUNDS, MOST_TRIALS, MOST_WAITING, MOST_KEPT = 10**10, 10**9, 100_000, 500_000_000
CHECKPOINTS = 1000
_ROUNDS_PER_TASK = 65_536


@attrs.frozen(field_transformer=checked)
class Delay:
    """An outcome arrives after `patients` more have been dosed, and `extra` more again if toxicity was high.

    High means above `above`; by default, half the threshold.
    """

    patients: int = attrs.field(default=0, metadata=parsed(up_to(MOST_WAITING, least=0)))
    extra: int = attrs.field(kw_only=True, default=0, metadata=parsed(up_to(MOST_WAITING, least=0)))
    above: float | None = attrs.field(kw_only=True, default=None, metadata=parsed(number))


def parse_delay(given: object, name: str) -> Delay:
    return given if isinstance(given, Delay) else Delay(count(given, name, MOST_WAITING, least=0))


def parse_designs(given: object, name: str) -> dict[str, Design]:
    if not isinstance(given, Mapping) or not given:
        raise ConfigError("designs must map at least one name to a design")
    return {text(label, "a design's name"): one_of(design, "a design", Design) for label, design in given.items()}


def parse_scenario(given: object, name: str) -> Scenario:
    if not isinstance(given, Scenario) or isinstance(given, type):
        raise ConfigError(f"a scenario needs a draw(rng, trials, rounds) method, and {shown(given)} has none")
    return given


@attrs.frozen(kw_only=True, field_transformer=checked)
class Plan:
    designs: Mapping[str, Design] = attrs.field(metadata=parsed(parse_designs))
    scenario: Scenario = attrs.field(metadata=parsed(parse_scenario))
    rounds: int = attrs.field(metadata=parsed(lambda given, _: count(given, "rounds", MOST_ROUNDS)))
    trials: int = attrs.field(metadata=parsed(lambda given, _: count(given, "trials", MOST_TRIALS)))
    seed: int = attrs.field(metadata=parsed(parse_seed))
    cohort: int = attrs.field(metadata=parsed(lambda given, _: count(given, "cohort", MOST_WAITING)))
    delay: Delay = attrs.field(metadata=parsed(lambda given, _: parse_delay(given, "delay")))
    keep_rounds: bool = False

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

    @property
    def stride(self) -> int:
        """Rounds between checkpoints: whole cohorts."""
        return self.cohort * math.ceil(self.rounds / (self.cohort * CHECKPOINTS))

    def schedule(self, config: Config) -> Schedule:
        delay = self.delay
        above = config.threshold / 2 if delay.above is None else delay.above
        # A model with a confidence set must learn in dosing order. Without delays, all orders are that one.
        any_order = not config.guarantee.needs_efficacy and delay.patients + delay.extra > 0
        return Schedule(
            self.rounds,
            self.cohort,
            delay.patients,
            delay.patients + delay.extra,
            above if delay.extra else math.inf,
            any_order,
        )

    def settings(self) -> dict[str, Plain]:
        """All but the designs, as plain data."""
        names = "scenario", "rounds", "trials", "seed", "cohort", "delay"
        return {"version": __version__} | {name: describe(getattr(self, name)) for name in names}

    def maximum_doses(self) -> set[float]:
        return {config_of(design).doses.maximum for design in self.designs.values()}
