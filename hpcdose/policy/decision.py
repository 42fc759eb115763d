"""What the policy says about a patient."""

import attrs

from ..kernels.codes import Reason
from ..kernels.compile import Codes, Floats

REASONS = tuple(Reason)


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

    def __getitem__(self, row: int) -> Decision:
        return Decision(
            dose=float(self.dose[row]),
            max_safe_dose=float(self.max_safe_dose[row]),
            efficacy_bound=float(self.efficacy_bound[row]),
            toxicity_bound=float(self.toxicity_bound[row]),
            reason=REASONS[self.reason[row]],
        )
