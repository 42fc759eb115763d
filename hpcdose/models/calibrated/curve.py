"""One patient's predicted dose-response curve, and the dose at which its bound meets a limit.

With a = ln(effect) and u = a − `usual`, the bound on the log scale is

    ln(reading) ≤ usual + response + exponent·u + margin·√(1 + leverage + doubt·u²)

Below the usual dose it is a line, so that a low enough dose is always safe. A known curve has an exponent of 1
and no doubt.
"""

import math
from typing import NamedTuple

from ...kernels.backend.inlining import inline

# The least slopes that are believed, going up from the usual dose and going down.
FLATTEST_RISE, FLATTEST_FALL = 0.3, 0.4
LARGEST_LOG = 690.0


class Outlook(NamedTuple):
    usual: float  # the log effect of the doses that such patients have had
    response: float  # toxicity over effect at that dose, on the model's scale
    bend: float  # the curve's exponent, less 1
    doubt: float  # the variance of the bend, in squared scores
    descent: float  # the slope below the usual dose
    leverage: float
    spread: float  # of such patients' errors, relative to everyone's
    surprise: float  # how far above `response` they read before, if that is not already in it


@inline
def exponent_of(outlook: Outlook) -> float:
    return max(1.0 + outlook.bend, FLATTEST_RISE)


@inline
def descent_for(bend: float, error: float) -> float:
    """Going down, a steep curve is the hopeful guess, so take one standard error off the exponent."""
    return max(1.0 + bend - error, FLATTEST_FALL)


@inline
def at_face_value(outlook: Outlook) -> Outlook:
    """As if the regression had no error. Even so, a fall that is steeper than proportional needs evidence."""
    descent = max(outlook.descent, min(1.0 + outlook.bend, 1.0))
    return Outlook(outlook.usual, outlook.response, outlook.bend, 0.0, descent, 0.0, outlook.spread, outlook.surprise)


@inline
def as_they_read(outlook: Outlook) -> Outlook:
    """For a median: the curve through the patient's own readings, whether those were high or low."""
    usual, response, bend, doubt, descent, leverage, spread, surprise = outlook
    return Outlook(usual, response + surprise, bend, doubt, descent, leverage, spread, 0.0)


@inline
def width_at(outlook: Outlook, u: float) -> float:
    return math.sqrt(1.0 + outlook.leverage + outlook.doubt * u * u)


@inline
def _widened(outlook: Outlook, margin: float) -> float:
    """If a share ρ of the surprise lasts, the margin is ρ·surprise + √(1 − ρ²)·margin. This is its worst case."""
    return math.sqrt(margin * margin + outlook.surprise * outlook.surprise) if outlook.surprise > 0.0 else margin


@inline
def bounded_exp(power: float) -> float:
    return math.exp(min(max(power, -LARGEST_LOG), LARGEST_LOG))


@inline
def reading_at(outlook: Outlook, logarithmic: bool, margin: float, effect: float) -> float:
    """The bound on the reading at a dose. With no margin and no surprise, it is the median."""
    margin = _widened(outlook, margin)
    if not logarithmic or effect == 0.0:
        return effect * (outlook.response + margin * width_at(outlook, 0.0))
    u = math.log(effect) - outlook.usual
    slope = exponent_of(outlook) if u > 0.0 else outlook.descent
    return bounded_exp(outlook.usual + outlook.response + slope * u + margin * width_at(outlook, max(u, 0.0)))


@inline
def bound_for(outlook: Outlook, logarithmic: bool, margin: float, limit: float) -> float:
    """The bound over the effect, at the dose where `reading_at` is the limit. The dose rule inverts it."""
    margin = _widened(outlook, margin)
    gap = margin * width_at(outlook, 0.0)
    if not logarithmic:
        return outlook.response + gap
    log_limit = math.log(limit)
    room = log_limit - outlook.usual - outlook.response
    if room <= gap:
        u = (room - gap) / outlook.descent
    else:
        exponent, spare = exponent_of(outlook), (room - gap) * (room + gap)
        u = spare / (room * exponent + math.sqrt(margin * margin * outlook.doubt * spare + (gap * exponent) ** 2))
    return bounded_exp(log_limit - outlook.usual - u)
