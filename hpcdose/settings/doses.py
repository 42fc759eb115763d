"""Which doses exist, in the user's unit, and how their effect grows."""

import math
from typing import ClassVar, NamedTuple

import attrs
import numpy as np

from ..arrays import Floats
from ..errors import ConfigError, LimitError
from ..kernels.rule import PRINTING_ERROR, as_given, effect_of
from .checks import Numbers, between, checked, each, parsed, positive

MOST_LEVELS = 100_000
_exponent = between(0.05, 50)


def _snapped(doses: Doses, recorded: Floats) -> Floats:
    """The `recorded` doses, with any that is a level or the maximum, but for how it was printed, made exact."""
    values, index = np.unique(recorded, return_inverse=True)
    anchors, levels = np.array(doses.levels or [doses.maximum]), np.array(doses.levels)
    below, above = (np.searchsorted(anchors, values * (1 + side * PRINTING_ERROR)) for side in (-2, 2))
    values[below < above] = [as_given(dose, doses.maximum, levels) for dose in values[below < above]]
    return values[index]


@attrs.frozen(field_transformer=checked)
class DoseRange:
    """Any dose from zero up.

    Args:
        maximum: The full dose, in your own unit.
    """

    maximum: float = attrs.field(default=1.0, metadata=parsed(positive))
    levels: ClassVar[tuple[float, ...]] = ()
    snapped = _snapped


def _levels(given: object, name: str) -> tuple[float, ...]:
    levels = each(lambda level, name: 0.0 if level == 0 and level is not False else positive(level, name))(given, name)
    if len(levels) > MOST_LEVELS:
        raise LimitError(f"{name} has more than {MOST_LEVELS:,} levels; use DoseRange")
    if not any(levels):
        raise ConfigError(f"{name} needs at least one dose above zero")
    if sorted(set(levels)) not in (list(levels), list(levels[::-1])):
        raise ConfigError(f"{name} are out of order or repeat, which often means a typo; list each once, in order")
    return tuple(sorted(set(levels) - {0.0}))


@attrs.frozen(field_transformer=checked)
class DoseLevels:
    """Zero, or one of these doses. The highest is the full dose, and rounding is always down.

    Args:
        levels: The doses that exist, in order and in your own unit.
    """

    levels: Numbers = attrs.field(metadata=parsed(_levels))
    snapped = _snapped

    @property
    def maximum(self) -> float:
        """The highest level."""
        return float(self.levels[-1])


Doses = DoseRange | DoseLevels


@attrs.frozen
class Proportional:
    """Outcomes are proportional to dose."""


@attrs.frozen(field_transformer=checked)
class Power:
    """Outcomes grow as a power of the dose.

    Args:
        exponent: The power, from 0.05 to 50.
    """

    exponent: float = attrs.field(metadata=parsed(_exponent))


@attrs.frozen(kw_only=True, field_transformer=checked)
class Hill:
    """Outcomes that level off.

    Args:
        half_dose: The dose at which they reach half their plateau.
        exponent: The steepness. With 1, this is the Emax curve.
    """

    half_dose: float = attrs.field(metadata=parsed(positive))
    exponent: float = attrs.field(default=1.0, metadata=parsed(_exponent))


Curve = Proportional | Power | Hill


class Shape(NamedTuple):
    """A curve as the kernels take it, scaled to be 1 at `full_dose`."""

    full_dose: float
    exponent: float
    saturation: float

    def effect(self, dose: float) -> float:
        return effect_of(dose / self.full_dose, self.exponent, self.saturation)


def shape_of(curve: Curve, full_dose: float) -> Shape:
    match curve:
        case Proportional():
            return Shape(full_dose, 1.0, 0.0)
        case Power():
            return Shape(full_dose, curve.exponent, 0.0)
        case Hill():
            if curve.exponent * math.log10(full_dose / curve.half_dose) > 100:
                raise ConfigError("the Hill curve is flat over every dose; give half_dose in the doses' unit")
            return Shape(full_dose, curve.exponent, (full_dose / curve.half_dose) ** curve.exponent)
