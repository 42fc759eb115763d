"""Everything that settles a simulation's result, its fixed division into tasks, and each task's patients."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from ..arrays import Flags, Floats, Ints, read_only
from ..errors import ConfigError, shown
from ..policy import Config, baselines_of, check_length
from ..settings.checks import checked, count, generator, number, parse_seed, parsed, up_to
from ..settings.plain import Plain, describe, holds_code
from ..version import __version__
from .designs import Custom, Design, Policy, config_of, parse_designs
from .scenarios import Replay, Risks, Synthetic, Visits, check_visits
from .scenarios.outcomes import Endpoint, NoiseLaw, Outcomes, TrueOutcomes, accumulate, noise_from, scaled
from .scenarios.patients import NOBODY, Effects, Patients, Scenario, bound_of, drawn, enlarged, parse_scenario

MOST_ROUNDS, MOST_TRIALS, MOST_WAITING = 10**10, 10**9, 100_000
MOST_POINTS, MOST_LISTED_LEVELS = 1000, 40
KINDS_OF_VISIT = "visit: first", "visit: return"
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
    """Where results are reported. The last three fields are for a table whose people are pooled."""

    rounds: Ints  # the last of each stretch
    visits: Ints  # likewise; the last stands for all later ones
    groups: Mapping[str, Sequence[str]] | None = None  # each is a union of the scenario's
    doses: Mapping[str, Ints] = frozendict()  # by design, the last of each run of bins
    seldom_overdosing: frozenset[str] = frozenset()  # designs whose overdoses are too few to show their size


@attrs.frozen(kw_only=True, field_transformer=checked)
class Plan:
    """The arguments of `simulate`, parsed."""

    designs: Mapping[str, Design] = attrs.field(metadata=parsed(parse_designs))
    scenario: Scenario = attrs.field(metadata=parsed(parse_scenario))
    rounds: int = attrs.field(metadata=parsed(lambda given, _: count(given, "rounds", MOST_ROUNDS)))
    trials: int = attrs.field(metadata=parsed(lambda given, _: count(given, "trials", MOST_TRIALS)))
    seed: int = attrs.field(metadata=parsed(parse_seed))
    cohort: int = attrs.field(metadata=parsed(lambda given, _: count(given, "cohort", MOST_WAITING)))
    delay: Delay = attrs.field(metadata=parsed(lambda given, _: parse_delay(given, "delay")))
    keep_rounds: bool = False
    pooled: Points | None = None

    @property
    def tasks(self) -> range:
        """Each task's first trial. It never depends on the workers, so neither does the result."""
        return range(0, self.trials, max(1, min(_ROUNDS_PER_TASK // self.rounds, math.ceil(self.trials / 16))))

    def trials_in(self, task: int) -> int:
        return min(self.tasks.step, self.trials - self.tasks[task])

    @functools.cached_property
    def points(self) -> Points:
        stride = self.cohort * math.ceil(self.rounds / (self.cohort * MOST_POINTS))
        rounds = np.minimum(np.arange(stride, self.rounds + stride, stride), self.rounds)
        return self.pooled or Points(rounds, np.arange(1, min(self.rounds, MOST_POINTS) + 1))

    @functools.cached_property
    def settings(self) -> dict[str, Plain]:
        """All but the designs, as plain data."""
        names = "scenario", "rounds", "trials", "seed", "cohort", "delay"
        return {"version": __version__} | {name: describe(getattr(self, name)) for name in names}

    @functools.cached_property
    def runs_users_code(self) -> bool:
        return holds_code([describe(self.designs), self.settings])

    def blocks(self, task: int) -> Iterator[Block]:
        configs = {id(config): config for config in map(config_of, self.designs.values())}
        return blocks_of(self.scenario, [*configs.values()], self.trials_in(task), self.rounds, self.seed, task)


class Block(NamedTuple):
    """Patients as every design meets them. They start `done` rounds into their task."""

    patients: Patients
    done: int
    noise: Floats  # in each reading
    bounds: Mapping[int, Outcomes]  # what the oracle plans for, by the `id` of each config
    endpoints: Mapping[int, Endpoint]  # likewise
    groups: Mapping[str, Flags]
    patient: Ints  # who each row is, numbered across the task; empty unless patients return
    visit: Ints  # which of their visits it is, from 1

    def truth(self, maximum: float, endpoint: Endpoint | None, exposures: Floats) -> TrueOutcomes:
        truth = self.patients.truth(maximum, endpoint)
        return truth._replace(noise=self.noise, exposures=exposures, patient=self.patient)


def blocks_of(
    scenario: Scenario, configs: Sequence[Config], trials: int, rounds: int, seed: int, task: int
) -> Iterator[Block]:
    """Noise in the readings has a stream of its own, so it leaves the patients unchanged."""
    done, visits, directions, noises = 0, None, dict[int, float](), functools.cache(lambda: generator(seed, task, 2))
    blocks = drawn(_adapted(scenario, configs), generator(seed, task, 0), trials, rounds)
    for patients, bounds in enlarged(blocks, configs):
        size, law, groups, endpoints = len(patients.contexts), patients.response.assay_noise, patients.groups, {}
        noise = noise_from(law, noises().standard_normal(size)) if isinstance(law, NoiseLaw) else np.zeros(size)
        for config in configs:  # most of the first patients say whether high or low is bad
            baselines = _baselines(config, patients)
            if not done:
                directions[id(config)] = 1.0 if 2 * np.count_nonzero(baselines < config.threshold) >= size else -1.0
            endpoints[id(config)] = Endpoint(config.threshold, baselines, directions[id(config)])
        who = visit = NOBODY
        if patients.patient is not None:
            visits = np.zeros(trials * check_visits(rounds)) if visits is None else visits
            who = read_only(np.arange(done, done + size) // rounds * rounds + patients.patient)
            accumulate(counted := np.ones(size), who, visits, 1.0)
            visit = counted.astype(np.int64)
            groups = {**groups, **dict(zip(KINDS_OF_VISIT, (visit == 1, visit > 1), strict=True))}
        yield Block(patients, done, noise, dict(zip(endpoints, bounds, strict=True)), endpoints, groups, who, visit)
        done += size


def _baselines(config: Config, patients: Patients) -> Floats:
    if isinstance(config.baseline, str) and patients.contexts.shape[1] <= (config._setup.baseline_entry or 0):
        check_length(config, patients.contexts.shape[1])
    return baselines_of(config, patients.contexts)


class _Changed(NamedTuple):
    scenario: Scenario
    change: Callable[[Patients], Patients]

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        return map(self.change, drawn(self.scenario, rng, trials, rounds))


def _adapted(scenario: Scenario, configs: Sequence[Config]) -> Scenario:
    """The scenario with its toxicities measured from the baseline and, if it is ours, with patients of varied sizes.

    That comes before any `Visits`, whose variation then scales only the drug's own part of a reading.
    """
    if isinstance(scenario, Visits):
        return attrs.evolve(scenario, scenario=_adapted(scenario.scenario, configs))
    if not isinstance(scenario, Synthetic):
        has_baseline = any(config.baseline for config in configs)
        return _Changed(scenario, functools.partial(_from_baseline, configs)) if has_baseline else scenario
    for setup in (config._setup for config in configs):
        for name, centre, _ in setup.baseline_and_per:
            if centre == 0 or isinstance(scenario, Risks):
                raise ConfigError(
                    f"{type(scenario).__name__} does not know a usual value of {shown(name)}; replay a table, or "
                    f"use a scenario such as LogNormal with Numeric({shown(name)}, centre=..., scale=...)"
                )
    sized = [functools.partial(_sized, config, at) for config in configs if (at := config._setup.per_entry) is not None]
    return _Changed(scenario, sized[0]) if sized else scenario


def _from_baseline(configs: Sequence[Config], patients: Patients) -> Patients:
    if isinstance(patients, Effects):
        return patients
    if len({config.baseline for config in configs}) > 1:
        raise ConfigError("designs that meet the same readings must have the same baseline; run them separately")
    return _rescaled(patients, np.ones(len(patients.contexts)), -_baselines(configs[0], patients))


def _sized(config: Config, at: int, patients: Patients) -> Patients:
    """With a log-normal size as the covariate that doses are `per`. A larger patient tolerates more."""
    check_length(config, patients.contexts.shape[1])
    (_, centre, scale), contexts = config._setup.described[at], patients.contexts.copy()
    sizes = np.exp(contexts[:, at] * scale / centre)
    contexts[:, at] = (sizes - 1) * centre / scale
    return _rescaled(attrs.evolve(patients, contexts=contexts), 1 / sizes, None)


def _rescaled(patients: Patients, factors: Floats, shifts: Floats | None) -> Patients:
    return attrs.evolve(
        patients,
        toxicity=scaled(patients.toxicity, factors, shifts),
        mean_toxicity=None if (mean := patients.mean_toxicity) is None else scaled(mean, factors, shifts),
        true_bound=lambda config: scaled(bound_of(patients, config), factors, shifts),
    )


def tells_ids(design: Design, scenario: Scenario) -> bool:
    """Whether a design learns who returns. A `Policy` cannot, and a table's column serves only designs that name it."""
    column, is_policy = config_of(design).patient, isinstance(design, Custom) and isinstance(design.policy, Policy)
    return not (is_policy or column is False or (isinstance(scenario, Replay) and scenario.id_column and not column))
