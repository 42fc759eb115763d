"""One task: some whole trials, with every design on the same patients. It runs anywhere, and always alike."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..errors import ConfigError, DosingError, shown
from ..kernels.backend.compile import Floats
from ..kernels.rule import rule_of
from ..kernels.step import block_start
from ..policy.config import fresh_buffer
from ..settings.seeds import generator
from . import tally
from .designs import Design, config_of
from .dosers import doser_for
from .loop import Log
from .plan import Plan
from .protocols import Patients, Scenario, outcomes


class Kept(NamedTuple):
    """Every round of a block."""

    contexts: Floats
    oracle: Floats
    log: Log


class Yield(NamedTuple):
    """What some trials came to. Each list has an entry for each design."""

    groups: tuple[str, ...]
    tallies: list[tally.Tally]
    kept: list[list[Kept]]

    def absorb(self, later: "Yield") -> None:
        _same_groups(self.groups, later.groups)
        for mine, theirs in zip(self.tallies, later.tallies, strict=True):
            for total, part in zip(mine, theirs, strict=True):
                total += part
        for blocks, more in zip(self.kept, later.kept, strict=True):
            blocks.extend(more)


def _same_groups(first: tuple[str, ...], later: tuple[str, ...]) -> None:
    if first != later:
        raise ConfigError("the scenario's groups changed between blocks; name the same groups every time")


def patients_of(scenario: Scenario, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
    """The scenario's blocks, checked."""
    left = trials * rounds
    for patients in scenario.draw(rng, trials, rounds):
        if not isinstance(patients, Patients):
            raise ConfigError(f"a scenario's draw must yield Patients, not {shown(patients)}")
        left -= len(patients.contexts)
        if left < 0:
            break
        if len(patients.contexts):
            yield patients
    if left:
        raise ConfigError(
            f"the scenario drew too {'few' if left > 0 else 'many'} patients; it must yield trials × rounds"
        )


class _Arm:
    """One design's progress through a task."""

    def __init__(self, design: Design, plan: Plan, task: int, groups: int, check: Callable[[], None]) -> None:
        self.config, self.plan = config_of(design), plan
        self.dose = doser_for(design, plan, generator(plan.seed, task, 1), check)
        buffer = fresh_buffer(self.config)
        self.oracle_rule = buffer[: block_start(buffer)].copy()
        moments = np.zeros((math.ceil(plan.rounds / plan.stride), tally.METRIC_COUNT, 4))
        self.tally = tally.Tally(moments, np.zeros((groups + 1, 5)), np.zeros((tally.DOSE_BINS + 1, 2)), np.zeros(2))
        self.running = tally.Running(
            np.zeros(tally.METRIC_COUNT), np.zeros(tally.METRIC_COUNT + 1), np.zeros((groups + 1, 2))
        )
        self.kept: list[Kept] = []

    def treat(self, patients: Patients, played: int) -> None:
        config, size = self.config, len(patients.contexts)
        gains = patients.response.gains(config.doses.maximum)
        efficacy = patients.efficacy if patients.mean_efficacy is None else patients.mean_efficacy
        bound = (
            patients.toxicity if patients.true_bound is None else outcomes(patients.true_bound(config), "true_bound")
        )
        if len(bound) != size:
            raise ConfigError("true_bound must return one number for each patient in its block")
        rule, oracle = rule_of(self.oracle_rule), np.empty(size)
        rule.exponent, rule.saturation = gains[1].exponent, gains[1].saturation  # the oracle knows the true curve
        tally.oracle_doses(self.oracle_rule, efficacy, bound, gains[1].at_maximum, oracle)

        log = self.dose(patients, oracle, gains, played)
        members = np.array([*patients.groups.values()], dtype=bool).reshape(-1, size)
        clock = played, self.plan.stride, self.plan.rounds
        tally.add_block(self.tally, self.running, log, (efficacy, oracle, members), gains[0], config.threshold, clock)
        if self.plan.keep_rounds:
            self.kept.append(Kept(patients.contexts.copy(), oracle, log))


def run_task(plan: Plan, task: int, report: Callable[[int], None] = lambda rounds: None) -> Yield:
    """`report(rounds)` is called often with the rounds just finished, and raises to stop the work."""
    arms: list[_Arm] = []
    groups: tuple[str, ...] = ()
    played = 0
    for patients in patients_of(plan.scenario, generator(plan.seed, task, 0), plan.trials_in(task), plan.rounds):
        if patients.response.full_dose is None and len(plan.maximum_doses()) > 1:
            raise ConfigError(
                "the designs have different maximum doses, so the scenario must say at which dose its outcomes "
                "are stated; give its response a full_dose"
            )
        if not arms:
            plan.check_room(patients.contexts.shape[1])
            groups = tuple(patients.groups)
            arms = [_Arm(design, plan, task, len(groups), lambda: report(0)) for design in plan.designs.values()]
        _same_groups(groups, tuple(patients.groups))
        for name, arm in zip(plan.designs, arms, strict=True):
            try:
                arm.treat(patients, played)
            except DosingError as error:
                scenario = type(plan.scenario).__name__
                raise type(error)(f"{shown(name)} on the {scenario} scenario: {error}") from None
        played = (played + len(patients.contexts)) % plan.rounds
        report(len(patients.contexts))
    return Yield(groups, [arm.tally for arm in arms], [arm.kept for arm in arms])
