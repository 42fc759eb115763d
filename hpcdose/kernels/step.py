"""One decision and one update, for any model. Every interface runs these two functions.

A state's buffer is the `Rule`, then the dose levels, then the model's block.
"""

import math
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .backend.compile import Floats, inline, method
from .backend.lanes import padded
from .backend.records import part
from .codes import Status
from .rule import LARGEST_OUTCOME, RULE_SIZE, Bounds, Choice, Outcome, choose, effect_of, rule_of, watch


class Kernel(Protocol):
    """A model's arithmetic: a named tuple of its block and its scratch space, which starts as zeros."""

    def __init__(self, block: Floats, scratch: Floats, /) -> None: ...

    @property
    def block(self) -> Floats: ...

    def bounds(self, x: Floats, draw: float) -> Bounds:
        """Check the context and bound both signals, writing to the scratch space only."""

    def learn(self, x: Floats, outcome: Outcome) -> Status:
        """Check, then learn from a dosed patient."""

    def skip(self, x: Floats, own: bool) -> Status:
        """Check the context of a patient who had no dose."""


KernelType: TypeAlias = type[Kernel]


@method
def bounds(model: Kernel, x: Floats, draw: float) -> Bounds:
    return model.bounds(x, draw)


@method
def learn(model: Kernel, x: Floats, outcome: Outcome) -> Status:
    return model.learn(x, outcome)


@method
def skip(model: Kernel, x: Floats, own: bool) -> Status:
    return model.skip(x, own)


@method
def bound_rows(model: Kernel, rows: Floats, draws: Floats, efficacy: Floats, toxicity: Floats, work: Floats) -> int:
    """Optional, for a model that never caps a dose: bound a batch's leading rows faster, and return how many."""
    return 0


class Learner(NamedTuple):
    """A mutable policy, owned by whoever thawed it. Its fields are private."""

    buffer: Floats
    model: Kernel
    stamp: NDArray[np.void] | None  # see `jit.thaw`


@inline
def block_start(buffer: Floats) -> int:
    return RULE_SIZE + padded(rule_of(buffer).level_count)


def block_of(buffer: Floats) -> Floats:
    return buffer[block_start(buffer) :]


def resized(buffer: Floats, block_size: int, scratch_size: int) -> Floats:
    """A copy whose block is cut to size, or extended with zeros."""
    copy = np.empty(block_start(buffer) + block_size)
    kept = min(len(copy), len(buffer))
    copy[:kept], copy[kept:] = buffer[:kept], 0.0
    rule_of(copy).scratch_size = scratch_size
    return copy


@inline
def apply_rule(buffer: Floats, answer: Bounds) -> Choice:
    rule = rule_of(buffer)
    return choose(rule, part(buffer, RULE_SIZE, rule.level_count), answer)


@inline
def settle(buffer: Floats, answer: Bounds) -> tuple[Status, Choice]:
    """The one way from a model's answer to a dose."""
    status = answer.status
    if math.isnan(answer.efficacy) or math.isnan(answer.toxicity):
        status = Status.RNG_MISSING if rule_of(buffer).needs_draw else Status.BOUND_NOT_A_NUMBER
    return status, apply_rule(buffer, answer)


@inline
def decide(learner: Learner, x: Floats, draw: float) -> tuple[Status, Choice]:
    """Choose a dose. `draw` is a standard normal for Thompson sampling, or NaN if there is none."""
    return settle(learner.buffer, bounds(learner.model, x, draw))


@inline
def update(
    learner: Learner, x: Floats, dose: float, efficacy: float, toxicity: float, own: bool, has_efficacy: bool
) -> Status:
    """Learn one patient's outcome in place. `efficacy` is 0 if it was not measured."""
    rule = rule_of(learner.buffer)
    if not 0.0 <= dose <= rule.maximum:
        return Status.DOSE_RANGE
    if not (math.isfinite(efficacy) and math.isfinite(toxicity)):
        return Status.OUTCOME_VALUE

    if dose == 0.0:
        if efficacy != 0.0 or toxicity != 0.0:
            return Status.OUTCOME_WITHOUT_DOSE
        status = skip(learner.model, x, own)
        rule.patients += status == Status.OK
        return status

    if rule.needs_efficacy and not has_efficacy:
        return Status.EFFICACY_MISSING
    effect = effect_of(dose / rule.maximum, rule.exponent, rule.saturation)
    if not max(abs(efficacy), abs(toxicity)) < LARGEST_OUTCOME * effect:
        return Status.OUTCOME_VALUE
    overdosed = toxicity > rule.threshold
    status = learn(learner.model, x, Outcome(dose, effect, efficacy / effect, toxicity / effect, overdosed, own))
    if status == Status.OK:
        rule.patients += 1
        rule.dosed += 1
        if own:
            watch(rule, overdosed)
    return status
