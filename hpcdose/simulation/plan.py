"""Everything that settles a simulation's result, and its fixed division into tasks."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from ..arrays import Floats, Ints
from ..errors import ConfigError, LimitError, shown
from ..policy.config import Config
from ..policy.inputs import check_length
from ..settings.checks import checked, count, number, parse_seed, parsed, up_to
from ..settings.plain import Plain, describe, holds_code
from ..version import __version__
from .designs import Custom, Design, Policy, config_of, parse_designs
from .scenarios import drawn
from .scenarios.outcomes import scaled
from .scenarios.patients import Effects, Patients, Scenario, bound_of, endpoint_of, parse_scenario
from .scenarios.synthetic import Risks, Synthetic
from .scenarios.tables import Replay
from .scenarios.visits import Visits

MOST_ROUNDS, MOST_TRIALS, MOST_WAITING, MOST_KEPT = 10**10, 10**9, 100_000, 500_000_000
MOST_POINTS, MOST_LISTED_LEVELS = 1000, 40
_ROUNDS_PER_TASK = 65_536


@attrs.frozen(field_transformer=checked)
class Delay:
    """How late outcomes arrive in a simulated trial.

    Args:
        patients: How many more patients are dosed before an outcome arrives.
        extra: How many more again, if toxicity was high.
        above: The reading past which it counts as high; by default, half way from the baseline to the threshold.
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
    def patients(self) -> Scenario:
        """The scenario, as the engine draws from it."""
        return for_designs(self.scenario, [*map(config_of, self.designs.values())])

    @functools.cached_property
    def runs_users_code(self) -> bool:
        return holds_code([describe(self.designs), self.settings])

    def reports_levels(self, config: Config) -> bool:
        """Whether results are given by level. A pooled table's are not, as a final dose is one person's."""
        return 0 < len(config.doses.levels) <= MOST_LISTED_LEVELS and self.pooled is None


def for_designs(scenario: Scenario, configs: Sequence[Config]) -> Scenario:
    """The scenario with its toxicities measured from the baseline and, if it is ours, with patients of varied sizes.

    That comes before any `Visits`, whose variation then scales only the drug's own part of a reading.
    """
    if isinstance(scenario, Visits):
        return attrs.evolve(scenario, scenario=for_designs(scenario.scenario, configs))
    if not isinstance(scenario, Synthetic):
        return FromBaseline(scenario, configs) if any(config.baseline for config in configs) else scenario
    for kit in (config._kit for config in configs):
        for name, centre, _ in (kit.described[at] for at in (kit.baseline_entry, kit.per_entry) if at is not None):
            if centre == 0 or isinstance(scenario, Risks):
                raise ConfigError(
                    f"{type(scenario).__name__} does not know a usual value of {shown(name)}; replay a table, or "
                    f"use a scenario such as LogNormal with Numeric({shown(name)}, centre=..., scale=...)"
                )
    return next((_Sized(scenario, config) for config in configs if config._kit.per_entry is not None), scenario)


class FromBaseline(NamedTuple):
    """A user's patients, with each reading less their baseline."""

    scenario: Scenario
    configs: Sequence[Config]

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        for patients in drawn(self.scenario, rng, trials, rounds):
            yield patients if isinstance(patients, Effects) else self._measured(patients)

    def _measured(self, patients: Patients) -> Patients:
        if len({config.baseline or 0.0 for config in self.configs}) > 1:
            raise ConfigError("designs that meet the same readings must have the same baseline; run them separately")
        return _changed(
            patients, np.ones(len(patients.contexts)), -endpoint_of(self.configs[0], patients.contexts).baselines
        )


class _Sized(NamedTuple):
    """Our own patients, with a log-normal size as the covariate that doses are `per`. A larger one tolerates more."""

    scenario: Scenario
    config: Config

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        at = self.config._kit.per_entry or 0
        _, centre, scale = self.config._kit.described[at]
        for patients in self.scenario.draw(rng, trials, rounds):
            check_length(self.config, patients.contexts.shape[1])
            contexts, sizes = patients.contexts.copy(), np.exp(patients.contexts[:, at] * scale / centre)
            contexts[:, at] = (sizes - 1) * centre / scale
            yield _changed(attrs.evolve(patients, contexts=contexts), 1 / sizes, None)


def _changed(patients: Patients, factors: Floats, shifts: Floats | None) -> Patients:
    mean, bound = patients.mean_toxicity, lambda config: scaled(bound_of(patients, config), factors, shifts)
    return attrs.evolve(
        patients,
        toxicity=scaled(patients.toxicity, factors, shifts),
        mean_toxicity=None if mean is None else scaled(mean, factors, shifts),
        true_bound=bound if patients.true_bound else None,
    )


def tells_ids(design: Design, scenario: Scenario) -> bool:
    """Whether a design learns who returns. A `Policy` cannot, and a table's column serves only designs that name it."""
    if isinstance(design, Custom) and isinstance(design.policy, Policy):
        return False
    if config_of(design).patient is False:
        return False
    return not (isinstance(scenario, Replay) and scenario.id_column and not config_of(design).patient)
