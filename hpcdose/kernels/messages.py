"""What the step, a model and Python say to each other."""

from enum import IntEnum
from typing import NamedTuple, Self

from ..arrays import Floats

# What stopped a dose. BY_ENTRY + j is the group that entry j of the context puts the patient in.
NO_CAUSE, STOPPED, EVERYONE, AS_DECIDED, FIRST_VISITS, RETURN_VISITS, BY_ENTRY = range(7)
# Where the truth lies: `<0.05` is BELOW 0.05, and `>30` is ABOVE 30.
BELOW, EXACT, ABOVE = -1, 0, 1


class Reason(IntEnum):
    """Why a decision gave this dose, or none. `explanation` says it in words, with the remedy."""

    _value_: int
    explanation: str

    def __new__(cls, explanation: str) -> Self:
        """They are numbered from 0 in this order, and users' arrays hold the numbers, so a new one goes last."""
        reason = int.__new__(cls, code := len(cls.__members__))
        reason._value_, reason.explanation = code, explanation
        return reason

    FULL_DOSE = "The maximum dose is within the toxicity bound."
    TOXICITY_LIMITED = "This is the highest dose that the toxicity bound allows."
    NO_BENEFIT = "No dose: even on an optimistic view, the drug does not help this patient."
    NO_SAFE_LEVEL = (
        "No dose: the lowest level is not known to be safe for this patient. Add a lower level, or more history."
    )
    NEEDS_HISTORY = (
        "No dose: with no data, the lowest level is not known to be safe, and a zero dose teaches nothing. "
        "Add history (rows whose source is external) or a lower level."
    )
    BRAKE = (
        "No dose: the outcomes refute the design's assumptions. Correct any slip; or correct the design, and "
        "start a new state with the patients so far as history (rows whose source is external)."
    )
    START_DOSE = "This is the starting dose: too few outcomes are known to go higher."
    STEP_LIMITED = "The dose is capped at one step above those tolerated, or by this patient's last reading."
    WITHHELD = "No dose: overdoses have run ahead of delta. Keep reporting every patient, and dosing will resume."
    LOWEST_LEVEL_TOXIC = "No dose: the lowest level proved too toxic, so the trial has stopped for good."
    TARGET = "This dose is expected to reach the target, and is less than the highest safe one."
    ZERO_READINGS = (
        "The dose goes no higher on readings of zero alone. Leave an outcome blank while it is pending, "
        "or state the assay's detection_limit."
    )
    AFTER_OVERDOSE = "This patient passed the threshold, so their dose is cut at least in proportion, or held."
    AWAITING_OUTCOME = "The dose is not raised until this patient's last outcome, and all before it, are in."
    RECORDED = "This dose comes from a record, which does not say why it was given."
    FALLBACK = (
        "This is a low dose, but its risk may be above delta. It is not yet shown to be too toxic, "
        "and a zero dose would teach nothing."
    )
    PAST_THRESHOLD = "No dose: this patient's baseline is already at the threshold, or past it."

    def __str__(self) -> str:
        return self.name.lower()


class Source(IntEnum):
    """Who chose a dose: the `POLICY`, or someone `EXTERNAL`, as in history and overrides.

    An external dose teaches the model, but counts towards no guarantee and no overdose rate.
    """

    POLICY = 0
    EXTERNAL = 1


class Status(IntEnum):
    """What a kernel made of its input. Above OK are refusals, which change nothing; below it, alarms."""

    IMPOSSIBLE_EFFICACY = -2
    IMPOSSIBLE_TOXICITY = -1
    OK = 0
    CONTEXT_LENGTH = 1
    CONTEXT_VALUE = 2
    CONTEXT_PAST_BOUND = 3
    CONTEXT_PAST_PRECISION = 4
    CANDIDATE_COUNT = 5
    CANDIDATE_VALUE = 6
    DOSE_RANGE = 7
    OUTCOME_VALUE = 8
    OUTCOME_WITHOUT_DOSE = 9
    EFFICACY_MISSING = 10
    MISSING_CODE = 11
    SOURCE = 12
    RNG_MISSING = 13
    FULL = 14
    BOUND_NOT_A_NUMBER = 15
    TOO_MANY_GROUPS = 16
    HISTORY = 17
    SETTLED = 18
    BEYOND_LIMIT = 19
    OPEN_LIMIT = 20
    YES_OR_NO = 21
    PAST_THRESHOLD = 22
    PER_UNIT = 23
    TOXICITY_MISSING = 24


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
