"""What a model promises. Each kind of guarantee owns its wording, and the checks that hold a policy to it."""

import math
from typing import ClassVar

import attrs

from ..errors import ConfigError
from ..settings.assumptions import Candidates, Confidence, Signal, tail_bound

# The count bound's constant: δ/η overdoses use up the level, and one more may follow.
SLACK = 11


@attrs.frozen(kw_only=True)
class EachRisk:
    """While the assumptions hold, each patient is overdosed with probability at most delta.

    Attributes:
        threshold: How far the config's threshold is from its baseline. It is infinite if each patient has their own.
        delta: The config's delta.
        efficacy_noise: The sub-Gaussian constant of efficacy at full dose.
        toxicity_noise: The same for toxicity.
        efficacy_assay_noise: The constant of the error in an efficacy reading, at any dose.
        assay_noise: The same for toxicity.
        margin: What both noises may add to toxicity at full dose.
        log_inverse_risk: ln(1/δ′), for the chance δ′ that a confidence set ever loses the truth.
        context_bound: A bound on every context's norm, if the model needs one.
    """

    # The overdose rates that it bounds, by their names in a `GuaranteeReport`.
    rates: ClassVar[tuple[str, ...]] = ("overall", "start", "dosed")
    needs_efficacy: ClassVar[bool] = True
    # Whether each group needs a count of its own. What holds for each patient holds for any group.
    counts_groups: ClassVar[bool] = False
    # What is known of the chance that `Brake.false_alarm` sets.
    of_false_alarms: ClassVar[str] = "If the assumptions hold, it is at most that plus twice the estimation risk"

    threshold: float
    delta: float
    efficacy_noise: float
    toxicity_noise: float
    efficacy_assay_noise: float
    assay_noise: float
    margin: float
    log_inverse_risk: float
    context_bound: float = math.inf

    @property
    def promise(self) -> str:
        return (
            "If the model's assumptions hold, each patient's reading stays within the threshold with "
            f"probability at least 1 − {self.delta:g}, less the estimation risk."
        )

    def most_overdoses(self, patients: int, pending: int = 0) -> float:
        """The most that any data can bring. Bad luck has no limit."""
        return math.inf


@attrs.frozen(kw_only=True)
class OverdoseCount:
    """For any data, the count of overdoses stays near delta times the patients."""

    rates: ClassVar[tuple[str, ...]] = ()
    needs_efficacy: ClassVar[bool] = False
    counts_groups: ClassVar[bool] = True
    of_false_alarms: ClassVar[str] = "That is only a guide: it is not proved for this model"
    margin: ClassVar[None] = None
    assay_noise: ClassVar[float] = 0.0
    context_bound: ClassVar[float] = math.inf

    delta: float

    @property
    def promise(self) -> str:
        return (
            f"If its model is right, each patient's risk is about {self.delta:g} or less. "
            f"For any data, at most {self.delta:g}·n + {SLACK} "
            "of the first n patients are overdosed, plus the most outcomes ever pending at once; and so in each group."
        )

    def promise_for(self, patients: int, pending: int = 0) -> str:
        """The bound as a number, for a trial of so many `patients` with at most `pending` outcomes awaited at once."""
        most = min(math.floor(self.most_overdoses(patients, pending) + 1e-9), patients)
        return f"Whatever the data, at most {most:,} of {patients:,} patients are overdosed."

    def most_overdoses(self, patients: int, pending: int = 0) -> float:
        """Among this many patients, if at most `pending` outcomes were ever awaited at once."""
        return self.delta * patients + SLACK + pending


Guarantee = EachRisk | OverdoseCount
type Noisy = Signal | Candidates


def each_risk(efficacy: Noisy, toxicity: Noisy, confidence: Confidence, threshold: float, delta: float) -> EachRisk:
    assay_noise, scale = toxicity.assay_noise, toxicity.noise.scale
    if tail_bound(assay_noise, delta) >= threshold:
        raise ConfigError("the assay's noise alone passes the threshold more often than delta allows; check all three")
    return EachRisk(
        threshold=threshold,
        delta=delta,
        efficacy_noise=efficacy.noise.scale,
        toxicity_noise=scale,
        efficacy_assay_noise=efficacy.assay_noise,
        assay_noise=assay_noise,
        # A quantile of one noise says nothing of the sum of two.
        margin=tail_bound(math.hypot(scale, assay_noise), delta) if assay_noise else toxicity.noise.margin(delta),
        log_inverse_risk=-math.log(risk) if (risk := confidence.estimation_risk) else math.log(10.0) - math.log(delta),
    )
