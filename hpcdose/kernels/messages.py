"""What the step and a model say to each other."""

from typing import NamedTuple

from ..arrays import Floats
from .codes import Reason, Status

# What stopped a dose. BY_ENTRY + j is the group that entry j of the context puts the patient in.
NO_CAUSE, STOPPED, EVERYONE, AS_DECIDED, FIRST_VISITS, RETURN_VISITS, BY_ENTRY = range(7)
# Where the truth lies: `<0.05` is BELOW 0.05, and `>30` is ABOVE 30.
BELOW, EXACT, ABOVE = -1, 0, 1


class Patient(NamedTuple):
    """Someone to dose, or to learn from. `past` and `limits` start as zeros, and are empty for an unnamed patient."""

    x: Floats
    draw: float  # a standard normal for Thompson sampling, or NaN if there is none
    baseline: float  # their reading with no drug
    allowance: float  # how far the drug may move that reading; 0 if it is already past the threshold
    past: Floats  # the model's memory of them
    returning: bool
    limits: Floats  # the step's memory of them: see `guards.Limits`


class Outcome(NamedTuple):
    """What became of a visit, as the user tells it."""

    dose: float
    decided: float  # the policy's dose, or NaN if someone else chose
    efficacy: float  # 0 if not measured
    reading: float  # of toxicity, in the user's units
    side: int
    measured: bool


class Report(NamedTuple):
    """An outcome that has been checked. Its toxicity is the drug's own part of the reading, and higher is worse."""

    dose: float
    efficacy: float
    toxicity: float
    reading: float
    side: int
    effect: float  # the stated curve, at this dose
    overdosed: bool
    own: bool  # the policy's dose, or a lower one that was not zero
    as_decided: bool
    measured: bool


class Bounds(NamedTuple):
    """A model's answer about one patient: each signal's bound at full dose, and the most that it would give."""

    status: Status
    efficacy: float
    toxicity: float
    dose: float
    reason: Reason
    cause: int


class Span(NamedTuple):
    """What a confidence set allows one signal to be, at full dose."""

    low: float
    high: float


class Choice(NamedTuple):
    """A decision, inside compiled code.

    Attributes:
        dose: The dose to give.
        max_safe_dose: The most that the policy would allow, before rounding to a level.
        efficacy_bound: An optimistic efficacy at the full dose, not at the dose chosen.
        toxicity_bound: A pessimistic reading at the full dose, not at the dose chosen.
        reason: Why this dose.
        risk: The chance of an overdose at the dose chosen, or NaN while that is not known.
    """

    dose: float
    max_safe_dose: float
    efficacy_bound: float
    toxicity_bound: float
    reason: Reason
    risk: float
