"""How your own policy, or your own patients, plug in."""

from collections.abc import Callable, Iterable, Mapping
from typing import Protocol, TypeVar, runtime_checkable

import attrs
import numpy as np

from ..errors import ConfigError, ContextError, LimitError, OutcomeError
from ..kernels.backend.compile import Flags, Floats, Ints, read_only
from ..kernels.codes import Source
from ..policy.config import Config
from ..settings.checks import checked, floats, function, parsed, positive
from ..settings.doses import Curve, Proportional, shape_of
from .loop import Gain

S = TypeVar("S")
MOST_GROUPS = 100  # each has a flag for every patient


class HasDose(Protocol):
    @property
    def dose(self) -> float: ...


@runtime_checkable
class Policy(Protocol[S]):
    """Anything with hpcdose's three calls: a class, or a module. The `hpcdose` module itself is one.

    `decide` returns anything with a `dose`. `update` returns the next state, and may change the old one.
    """

    def init(self, config: Config, /) -> S: ...

    def decide(self, state: S, context: Floats, /, *, rng: np.random.Generator | None) -> HasDose: ...

    def update(
        self, state: S, context: Floats, /, *, dose: float, efficacy: float, toxicity: float, source: Source
    ) -> S: ...


@attrs.frozen(kw_only=True, field_transformer=checked)
class Response:
    """How a scenario's outcomes really grow with the dose.

    They are stated at `full_dose`; by default, at the maximum dose, which the designs must then share.
    """

    full_dose: float | None = attrs.field(default=None, metadata=parsed(positive))
    efficacy: Curve = attrs.field(factory=Proportional)
    toxicity: Curve = attrs.field(factory=Proportional)

    def gains(self, maximum: float) -> tuple[Gain, Gain]:
        efficacy, toxicity = (
            Gain(shape_of(curve, self.full_dose or maximum).effect(maximum), *shape_of(curve, maximum))
            for curve in (self.efficacy, self.toxicity)
        )
        return efficacy, toxicity


def table_of_contexts(given: object, name: str) -> Floats:
    contexts = floats(given, name, ContextError)
    if contexts.ndim != 2:
        raise ContextError(f"{name} needs one row for each patient, not shape {contexts.shape}")
    return read_only(contexts)


def outcomes(given: object, name: str) -> Floats:
    column = floats(given, name, OutcomeError)
    if column.ndim != 1 or not np.isfinite(column).all():
        raise OutcomeError(f"{name} needs one finite number for each patient")
    return read_only(column)


def identities(given: object, name: str) -> Ints:
    who = np.asarray(given)
    if who.ndim != 1 or who.dtype.kind not in "iu" or who.min(initial=0) < 0:
        raise ConfigError(f"{name} needs a whole number for each row: number each trial's patients from 0")
    return read_only(np.ascontiguousarray(who, np.int64))


def memberships(given: object, name: str) -> dict[str, Flags]:
    groups = (
        {str(group): read_only(np.array(members)) for group, members in given.items()}
        if isinstance(given, Mapping)
        else None
    )
    if groups is None or any(members.dtype != bool or members.ndim != 1 for members in groups.values()):
        raise ConfigError(f"{name} must map each group's name to True or False for each patient")
    if len(groups) > MOST_GROUPS:
        raise LimitError(f"{name} has more than {MOST_GROUPS:,} groups; merge some")
    return groups


@attrs.frozen(kw_only=True, field_transformer=checked)
class Patients:
    """Simulated patients: their contexts, and the outcomes that each would have at the full dose.

    Regret and under-dosing are measured against an oracle who knows `mean_efficacy` and
    `true_bound(config)`, the toxicity at full dose to plan for. Without them, it has hindsight.
    """

    contexts: Floats = attrs.field(metadata=parsed(table_of_contexts))
    efficacy: Floats = attrs.field(metadata=parsed(outcomes))
    toxicity: Floats = attrs.field(metadata=parsed(outcomes))
    mean_efficacy: Floats | None = attrs.field(default=None, metadata=parsed(outcomes))
    true_bound: Callable[[Config], Floats] | None = attrs.field(default=None, metadata=parsed(function))
    groups: Mapping[str, Flags] = attrs.field(factory=dict, metadata=parsed(memberships))
    response: Response = attrs.field(factory=Response)
    patient: Ints | None = attrs.field(default=None, metadata=parsed(identities))

    def __attrs_post_init__(self) -> None:
        columns = self.efficacy, self.toxicity, self.mean_efficacy, self.patient, *self.groups.values()
        if any(column is not None and len(column) != len(self.contexts) for column in columns):
            raise OutcomeError(f"there are {len(self.contexts)} contexts; give every outcome and group as many values")


@runtime_checkable
class Scenario(Protocol):
    """A source of simulated patients."""

    def draw(self, rng: np.random.Generator, trials: int, rounds: int, /) -> Iterable[Patients]:
        """Yield trials × rounds patients, trial after trial, in blocks of any size. Use no randomness but `rng`."""
