"""What the step and a model say to each other."""

from typing import NamedTuple

from ..arrays import Floats
from .codes import Reason, Status

# What stopped a dose. BY_ENTRY + j is the group that entry j of the context puts the patient in.
NO_CAUSE, STOPPED, EVERYONE, FIRST_VISITS, RETURN_VISITS, BY_ENTRY = range(6)


class Patient(NamedTuple):
    """Someone to dose, or to learn from. `past` and `limits` start as zeros, and are empty for an unnamed patient."""

    x: Floats
    draw: float  # a standard normal for Thompson sampling, or NaN if there is none
    past: Floats  # the model's memory of them
    returning: bool
    limits: Floats  # the step's memory of them: see `guards.Limits`


class Report(NamedTuple):
    """A dose and its readings, as they were taken. A zero dose has readings of zero."""

    dose: float
    efficacy: float  # 0 if not measured
    toxicity: float
    effect: float  # the stated curve, at this dose
    own: bool
    measured: bool


class Bounds(NamedTuple):
    """A model's answer about one patient: each signal's bound at full dose, and the most that it would give."""

    status: Status
    efficacy: float
    toxicity: float
    dose: float
    reason: Reason
    no_level_reason: Reason  # if that dose is below the lowest level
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
        efficacy_bound: An optimistic efficacy, at full dose.
        toxicity_bound: A pessimistic toxicity, at full dose.
        reason: Why this dose.
    """

    dose: float
    max_safe_dose: float
    efficacy_bound: float
    toxicity_bound: float
    reason: Reason
