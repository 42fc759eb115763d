"""What the policy says about a patient."""

from collections.abc import Iterator

import attrs

from ..kernels.backend.compile import Codes, Floats
from ..kernels.codes import Reason

_REASONS = tuple(Reason)


@attrs.frozen(kw_only=True, weakref_slot=False)
class Decision:
    """A dose, in the config's unit, and why.

    `max_safe_dose` is the highest dose that the policy would allow, before rounding to a level and
    whether or not the drug helps. The bounds are at full dose: `efficacy_bound` is optimistic, and
    `toxicity_bound` is pessimistic and includes the margin for noise.
    """

    dose: float
    max_safe_dose: float
    efficacy_bound: float
    toxicity_bound: float
    reason: Reason


class _Draft:
    """A mutable twin of `Decision`. Filling it and changing its class is far quicker than a frozen constructor."""

    __slots__ = ("dose", "efficacy_bound", "max_safe_dose", "reason", "toxicity_bound")
    dose: float
    max_safe_dose: float
    efficacy_bound: float
    toxicity_bound: float
    reason: Reason


def decision_of(
    dose: float, max_safe_dose: float, efficacy_bound: float, toxicity_bound: float, reason: int
) -> Decision:
    draft = _Draft()
    draft.dose, draft.max_safe_dose, draft.reason = dose, max_safe_dose, _REASONS[reason]
    draft.efficacy_bound, draft.toxicity_bound = efficacy_bound, toxicity_bound
    draft.__class__ = Decision  # type: ignore[assignment]
    return draft  # type: ignore[return-value]


@attrs.frozen(kw_only=True, eq=False)
class Decisions:
    """The fields of `Decision`, as arrays. `reason == Reason.BRAKE` works on the array; indexing gives a `Decision`."""

    dose: Floats
    max_safe_dose: Floats
    efficacy_bound: Floats
    toxicity_bound: Floats
    reason: Codes

    def __len__(self) -> int:
        return len(self.dose)

    def __iter__(self) -> Iterator[Decision]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, row: int) -> Decision:
        numbers = self.dose, self.max_safe_dose, self.efficacy_bound, self.toxicity_bound
        dose, safe, efficacy, toxicity = (column.item(row) for column in numbers)
        return decision_of(dose, safe, efficacy, toxicity, self.reason.item(row))
