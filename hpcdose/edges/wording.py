"""What each design promises, in the words that the command line and the report both use."""

from typing import assert_never

from ..policy.config import Config
from ..studies.designs import Custom, Design, FixedDose, InExpectation, Oracle

DISCLAIMER = "Research software, not a medical device."


def promise(design: Design) -> str:
    match design:
        case Config() if not design.model.bounds_each_risk:
            return (
                f"Calibrated bounds a count, not each patient's risk: for any data, at most {design.delta:g}·n + 11 "
                "of the first n patients are overdosed, plus the most outcomes ever pending at once."
            )
        case Config():
            return (
                f"If the model's assumptions hold, each patient's toxicity is at most {design.threshold:g} with "
                f"probability at least 1 − {design.delta:g}, less the estimation risk."
            )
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
