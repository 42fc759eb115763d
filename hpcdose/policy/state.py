"""What the policy gives back: a `Decision` about a patient, and a `State` of all that it has learnt."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Self, cast

import attrs
import numpy as np

from ..arrays import Codes, Floats
from ..kernels.guards import braked
from ..kernels.messages import Reason
from ..kernels.rule import Rule, rule_of
from ..models import Fit
from ..models.interface import CHECK_PREFIX, Fields, Learnt
from ..settings.checks import one_of
from .config import Config, Setup, fresh_buffer
from .old_states import upgraded

_REASONS = tuple(Reason)
_TALLIES = [*itertools.dropwhile(lambda name: name != "direction", Rule.__annotations__)]


class _Caused:
    """Room for words that few decisions need, so that the rest pay nothing for them."""

    __slots__ = ("_cause",)


@attrs.frozen(kw_only=True, weakref_slot=False, repr=False)
class Decision(_Caused):
    """A dose, and why.

    Attributes:
        dose: The dose to give, in the config's unit.
        max_safe_dose: The most that the policy would allow, before rounding to a level and whether or not it helps.
        efficacy_bound: An optimistic efficacy at the full dose, not at the dose chosen.
        toxicity_bound: A pessimistic reading at the full dose, not at the dose chosen, so it often passes the
            threshold. For the dose chosen, see `risk` and `Trial.forecast`.
        reason: Why this dose. `explanation` says it in words.
        risk: The chance of an overdose at the dose chosen. `Calibrated` gives its estimate, which is NaN while too
            little is known. The other models give their bound, which is delta.
    """

    dose: float
    max_safe_dose: float
    efficacy_bound: float
    toxicity_bound: float
    reason: Reason
    risk: float = attrs.field(default=math.nan, eq=repr)  # so that two unknown risks are equal

    @property
    def cause(self) -> str:
        """Which outcome fired the brake, or which group withheld the dose. Otherwise it is empty."""
        return getattr(self, "_cause", "")

    @property
    def explanation(self) -> str:
        """The reason in words, with its cause and its remedy."""
        return self.reason.explanation + f" The cause: {self.cause}." * bool(self.cause)

    def __repr__(self) -> str:
        shown = {name: getattr(self, name) for name in ("dose", "risk", "reason", "max_safe_dose", "cause")}
        return f"Decision({', '.join(f'{name}={value!r}' for name, value in shown.items() if value != '')})"

    def __reduce__(self) -> tuple[Callable[..., Decision], tuple[object, ...]]:
        return decision_of, (*attrs.astuple(self), self.cause)


@attrs.frozen(kw_only=True, eq=False)
class Decisions:
    """Decisions as arrays. Indexing or iterating gives each `Decision`.

    Attributes:
        dose: The doses to give.
        max_safe_dose: The most that the policy would allow.
        efficacy_bound: An optimistic efficacy at the full dose, not at the dose chosen.
        toxicity_bound: A pessimistic reading at the full dose, not at the dose chosen.
        reason: Integers that compare equal to a `Reason`, as in `reason == Reason.BRAKE`.
        risk: The chance of an overdose at each dose chosen.
        causes: The `cause` of each row that has one.
    """

    dose: Floats
    max_safe_dose: Floats
    efficacy_bound: Floats
    toxicity_bound: Floats
    reason: Codes
    risk: Floats
    causes: Mapping[int, str] = frozendict()

    def __len__(self) -> int:
        return len(self.dose)

    def __iter__(self) -> Iterator[Decision]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, row: int) -> Decision:
        numbers = self.dose, self.max_safe_dose, self.efficacy_bound, self.toxicity_bound, self.reason, self.risk
        dose, safe, efficacy, toxicity, reason, risk = (column.item(row) for column in numbers)
        return decision_of(dose, safe, efficacy, toxicity, int(reason), risk, self.causes.get(row % len(self), ""))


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


def _mutable_twin(frozen: type) -> type:
    """A class with the same slots. Filling one and changing its class is far quicker than a frozen constructor."""
    return type("Draft", frozen.__bases__, {"__slots__": vars(frozen)["__slots__"]})


_DecisionDraft, _StateDraft = _mutable_twin(Decision), _mutable_twin(State)


def decision_of(
    dose: float, safe: float, efficacy: float, toxicity: float, reason: int, risk: float, cause: str
) -> Decision:
    draft = _DecisionDraft()
    draft.dose, draft.max_safe_dose, draft.reason = dose, safe, _REASONS[reason]
    draft.efficacy_bound, draft.toxicity_bound, draft.risk = efficacy, toxicity, risk
    if cause:
        draft._cause = cause
    draft.__class__ = Decision
    return draft  # type: ignore[no-any-return]


def state_of(config: Config, buffer: Floats, setup: Setup) -> State:
    """Wrap a buffer that nobody will write to again."""
    draft = _StateDraft()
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
