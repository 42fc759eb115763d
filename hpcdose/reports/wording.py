"""What each design promises, in the words that the command line and the report both use."""

from typing import assert_never

from ..policy.config import Config
from ..simulation.designs import Custom, Design, FixedDose, InExpectation, Oracle

DISCLAIMER = "Research software, not a medical device."


def promise(design: Design) -> str:
    match design:
        case Config():
            return design.guarantee.promise
        case InExpectation():
            return "A baseline that holds only the mean toxicity under the threshold."
        case Oracle():
            return "A baseline that knows the truth. No real trial can run it."
        case FixedDose():
            return f"A baseline that gives everyone {design.dose:g}. It promises nothing."
        case Custom():
            return "Your own policy. hpcdose promises nothing for it."
        case _:
            assert_never(design)
