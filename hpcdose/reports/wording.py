"""What each design promises, in the words that the command line and the report both use."""

import re
from typing import assert_never

from ..policy.config import Config
from ..simulation.designs import Custom, Design, FixedDose, InExpectation, Oracle

DISCLAIMER = "Research software, not a medical device."


def printable(text: str) -> str:
    """A user's text, with its control characters spelt out."""
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]",
        lambda found: repr(found[0])[1:-1],
        text,
    )


def promise(design: Design, dose_unit: str = "") -> str:
    match design:
        case Config():
            return design.guarantee.promise
        case InExpectation():
            return "A baseline that holds only the mean toxicity under the threshold."
        case Oracle():
            return "A baseline that knows the truth. No real trial can run it."
        case FixedDose():
            return f"A baseline that gives everyone {design.dose:g}{dose_unit}. It promises nothing."
        case Custom():
            return "Your own policy. hpcdose promises nothing for it."
        case _:
            assert_never(design)
