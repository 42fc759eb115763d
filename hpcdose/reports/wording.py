"""What each design promises, in the words that the command line and the report both use."""

import re
from collections.abc import Mapping
from typing import assert_never

from ..policy.config import Config
from ..simulation.designs import Custom, Design, FixedDose, InExpectation, Oracle
from ..simulation.results import Result
from .judging import has_one_order, is_repeated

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


def order_note(results: Mapping[str, Result]) -> str:
    """What to say of several trials on an unshuffled table, or nothing."""
    first = next(iter(results.values()))
    if (trials := first.settings["trials"]) == 1 or not has_one_order(first):
        return ""
    repeated = [name for name, result in results.items() if is_repeated(result)]
    whose = "" if len(repeated) == len(results) else f" of {', '.join(repeated)}"
    copies = f", so the {trials:,} trials{whose} are one trial repeated" if repeated else ""
    return f"Every trial meets the table's patients in the same order{copies}. Shuffle them to learn from more trials."
