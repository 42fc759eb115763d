"""What the policy says about a patient."""

import math
from collections.abc import Callable, Iterator, Mapping

import attrs

from ..arrays import Codes, Floats
from ..kernels.messages import Reason

_REASONS, _NO_WORDS = tuple(Reason), ""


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
        return f"Decision({', '.join(f'{name}={value!r}' for name, value in shown.items() if value != _NO_WORDS)})"

    def __reduce__(self) -> tuple[Callable[..., Decision], tuple[object, ...]]:
        return decision_of, (*attrs.astuple(self), self.cause)


def mutable_twin(frozen: type) -> type:
    """A class with the same slots. Filling one and changing its class is far quicker than a frozen constructor."""
    return type("Draft", frozen.__bases__, {"__slots__": vars(frozen)["__slots__"]})


_Draft = mutable_twin(Decision)


def decision_of(
    dose: float, safe: float, efficacy: float, toxicity: float, reason: int, risk: float, cause: str
) -> Decision:
    draft = _Draft()
    draft.dose, draft.max_safe_dose, draft.reason = dose, safe, _REASONS[reason]
    draft.efficacy_bound, draft.toxicity_bound, draft.risk = efficacy, toxicity, risk
    if cause:
        draft._cause = cause
    draft.__class__ = Decision
    return draft  # type: ignore[no-any-return]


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
