"""One patient, dosed once."""

from collections.abc import Callable
from typing import TypeAlias

import attrs
import numpy as np

from ..policy.decision import Decision

PatientId: TypeAlias = str | int | np.integer


@attrs.frozen(init=False, weakref_slot=False, getstate_setstate=False)
class Visit:
    """A decision that a `Trial` made. Hand it back with its outcome.

    Attributes:
        dose: The dose to give.
        decision: The same dose, with its bounds and its reason.
        number: Its place in the dosing order, from 1. The record calls it `sequence`.
        patient: Who it is about, if they were named.
    """

    dose: float
    decision: Decision
    number: int
    patient: PatientId | None
    _trial: int = attrs.field(repr=False)

    def __init__(self) -> None:
        raise TypeError("get a Visit from Trial.decide, or from Trial.pending")

    def __reduce__(self) -> tuple[Callable[..., "Visit"], tuple[object, ...]]:
        return visit_of, (self.decision, self.number, self.patient, self._trial)


class _Draft:
    """A mutable twin of `Visit`, for the same reason as `Decision`'s."""

    __slots__ = ("_trial", "decision", "dose", "number", "patient")
    dose: float
    decision: Decision
    number: int
    patient: PatientId | None
    _trial: int


def visit_of(decision: Decision, number: int, patient: PatientId | None, trial: int) -> Visit:
    draft = _Draft()
    draft.dose, draft.decision, draft.number = decision.dose, decision, number
    draft.patient, draft._trial = patient, trial
    draft.__class__ = Visit  # type: ignore[assignment]
    return draft  # type: ignore[return-value]
