"""A config, and everything learnt under it."""

import itertools
from collections.abc import Callable
from typing import Self, cast

import attrs
import numpy as np

from ..arrays import Floats
from ..kernels.guards import braked
from ..kernels.rule import Rule, rule_of
from ..models import Fit
from ..models.interface import CHECK_PREFIX, Fields, Learnt
from ..settings.checks import one_of
from .config import Config, fresh_buffer
from .decision import mutable_twin
from .old_states import upgraded
from .setup import Setup

_TALLIES = [*itertools.dropwhile(lambda name: name != "direction", Rule.__annotations__)]


@attrs.frozen(kw_only=True)
class Counts:
    """The patients whose outcomes a state has taken in.

    Attributes:
        patients: All of them.
        dosed: Those who were given a dose.
        policy_dosed: Those who were given the policy's own.
        overdoses: The overdoses among the last.
    """

    patients: int
    dosed: int
    policy_dosed: int
    overdoses: int


@attrs.frozen(init=False, eq=False, repr=False, getstate_setstate=False, weakref_slot=False)
class State:
    """An immutable policy. Get one from `init`, `update`, `load` or a `Trial`.

    Attributes:
        config: The design that it follows.
    """

    config: Config
    _buffer: Floats
    _setup: Setup

    def __init__(self) -> None:
        raise TypeError("get a State from hpcdose.init(config), update or load")

    @property
    def counts(self) -> Counts:
        """How many patients it has taken in."""
        rule = rule_of(self._buffer)
        return Counts(**{name: int(getattr(rule, name)) for name in attrs.fields_dict(Counts)})

    @property
    def fit(self) -> Fit:
        """The model's estimates and their uncertainty. Its arrays are copies."""
        return cast(Fit, self._setup.storage.fit(self._buffer))

    @property
    def braked(self) -> bool:
        """Whether the brake has stopped dosing."""
        return bool(braked(rule_of(self._buffer)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, State):
            return NotImplemented
        if self.config != other.config:
            return False
        mine, theirs = learnt(self), learnt(other)
        return all(np.array_equal(mine[name], theirs[name]) for name in mine if not name.startswith(CHECK_PREFIX))

    def __hash__(self) -> int:
        return hash((self.config, self.counts))

    def __repr__(self) -> str:
        counts = ", ".join(f"{name}={count}" for name, count in attrs.asdict(self.counts).items())
        return f"State({type(self.config.model).__name__}, {counts}{', braked' * self.braked})"

    def __reduce__(self) -> tuple[Callable[[Config, Learnt], State], tuple[Config, Learnt]]:
        # Named fields, as in a state file, so that a pickle does not depend on the buffer's layout.
        return restore, (self.config, {name: array.copy() for name, array in learnt(self).items()})

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


_Draft = mutable_twin(State)


def state_of(config: Config, buffer: Floats, setup: Setup) -> State:
    """Wrap a buffer that nobody will write to again."""
    draft = _Draft()
    draft.config, draft._buffer, draft._setup = config, buffer, setup
    draft.__class__ = State
    return draft  # type: ignore[no-any-return]


def init(config: Config) -> State:
    """The state that has seen no patient.

    Args:
        config: The design to follow.
    """
    return state_of(one_of(config, "config", Config), fresh_buffer(config), config._setup)


def learnt(state: State) -> Learnt:
    return {**Fields(rule_of(state._buffer), _TALLIES).read(), **state._setup.storage.learnt(state._buffer)}


def restore(config: Config, fields: Learnt) -> State:
    if "direction" not in fields:
        fields = upgraded(config, fields)
    buffer = config._setup.storage.restore(fresh_buffer(config), fields)
    Fields(rule_of(buffer), _TALLIES).write(fields)
    return state_of(config, buffer, config._setup)


def settled(config: Config, buffer: Floats) -> State:
    """Wrap a buffer that was worked on, and that nobody will write to again."""
    setup = config._setup
    return state_of(config, buffer if setup.growing is None else setup.growing.trim(buffer), setup)
