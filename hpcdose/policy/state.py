"""A config, and everything learnt under it."""

from collections.abc import Callable
from typing import Self

import attrs
import numpy as np

from ..kernels.backend.compile import Floats
from ..kernels.rule import braked, rule_of
from ..models import Fit
from ..models.interface import Learnt, fields_of, restore_fields
from ..settings.checks import one_of
from .config import Config, fresh_buffer

_TALLIES = ("patients", "dosed", "policy_dosed", "overdoses", "brake_evidence")


@attrs.frozen(kw_only=True)
class Counts:
    """Patients reported, those given a dose, those given the policy's own, and the overdoses among these."""

    patients: int
    dosed: int
    policy_dosed: int
    overdoses: int


@attrs.frozen(init=False, eq=False, repr=False, getstate_setstate=False, weakref_slot=False)
class State:
    """An immutable policy. Get one from `init`, `update` or `load`."""

    config: Config
    _buffer: Floats

    def __init__(self) -> None:
        raise TypeError("get a State from hpcdose.init(config), update or load")

    @property
    def counts(self) -> Counts:
        rule = rule_of(self._buffer)
        return Counts(**{name: int(getattr(rule, name)) for name in attrs.fields_dict(Counts)})

    @property
    def fit(self) -> Fit:
        """The model's estimates and their uncertainty. Its arrays are copies."""
        return self.config.model.fit(self._buffer)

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
        return all(np.array_equal(mine[name], theirs[name]) for name in mine)

    def __hash__(self) -> int:
        return hash((self.config, self.counts))

    def __repr__(self) -> str:
        counts = ", ".join(f"{name}={count}" for name, count in attrs.asdict(self.counts).items())
        return f"State({type(self.config.model).__name__}, {counts}{', braked' * self.braked})"

    def __reduce__(self) -> tuple[Callable[[Config, Learnt], "State"], tuple[Config, Learnt]]:
        # Named fields, as in a state file, so that a pickle does not depend on the buffer's layout.
        return restore, (self.config, {name: array.copy() for name, array in learnt(self).items()})

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


class _Draft:
    """A mutable twin of `State`, for the same reason as `Decision`'s."""

    __slots__ = ("_buffer", "config")
    config: Config
    _buffer: Floats


def state_of(config: Config, buffer: Floats) -> State:
    """Wrap a buffer that nobody will write to again."""
    draft = _Draft()
    draft.config, draft._buffer = config, buffer
    draft.__class__ = State  # type: ignore[assignment]
    return draft  # type: ignore[return-value]


def init(config: Config) -> State:
    """The state that has seen no patient."""
    return state_of(one_of(config, "config", Config), fresh_buffer(config))


def learnt(state: State) -> Learnt:
    return {**fields_of(rule_of(state._buffer), _TALLIES), **state.config.model.learnt(state._buffer)}


def restore(config: Config, fields: Learnt) -> State:
    buffer = config.model.restore(fresh_buffer(config), fields)
    restore_fields(rule_of(buffer), _TALLIES, fields)
    return state_of(config, buffer)
