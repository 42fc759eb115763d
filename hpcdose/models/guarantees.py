"""What a model promises. Each kind of guarantee owns its wording, and the checks that hold a policy to it."""

import math
from typing import ClassVar, TypeAlias

import attrs

# The count bound's constant: δ/η overdoses use up the level, and one more may follow.
SLACK = 11


@attrs.frozen(kw_only=True)
class EachRisk:
    """While the assumptions hold, each patient is overdosed with probability at most delta.

    `margin` is what the noise may add to toxicity at full dose, and `log_inverse_risk` is ln(1/δ′).
    """

    # The overdose rates that it bounds, by their names in a `GuaranteeReport`.
    rates: ClassVar[tuple[str, ...]] = ("overall", "start", "dosed")
    needs_efficacy: ClassVar[bool] = True

    threshold: float
    delta: float
    efficacy_noise: float
    toxicity_noise: float
    margin: float
    log_inverse_risk: float
    context_bound: float = math.inf

    @property
    def promise(self) -> str:
        return (
            f"If the model's assumptions hold, each patient's toxicity is at most {self.threshold:g} with "
            f"probability at least 1 − {self.delta:g}, less the estimation risk."
        )

    def most_overdoses(self, patients: int, pending: int) -> float:
        """The most that any data can bring. Bad luck has no limit."""
        return math.inf


@attrs.frozen(kw_only=True)
class OverdoseCount:
    """For any data, the count of overdoses stays near delta times the patients."""

    rates: ClassVar[tuple[str, ...]] = ()
    needs_efficacy: ClassVar[bool] = False
    margin: ClassVar[None] = None
    context_bound: ClassVar[float] = math.inf

    delta: float

    @property
    def promise(self) -> str:
        return (
            f"Calibrated bounds a count, not each patient's risk: for any data, at most {self.delta:g}·n + {SLACK} "
            "of the first n patients are overdosed, plus the most outcomes ever pending at once."
        )

    def most_overdoses(self, patients: int, pending: int) -> float:
        """Among this many patients, if at most `pending` outcomes were ever awaited at once."""
        return self.delta * patients + SLACK + pending


Guarantee: TypeAlias = EachRisk | OverdoseCount
