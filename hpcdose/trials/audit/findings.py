"""What an audit finds, and the test behind it."""

import enum
import math

import attrs
import numpy as np

from .proportionality import Proportionality

# The alternatives that the test mixes: odds of an overdose from 1.008 to 129 times those at delta.
_ODDS_RATIOS = 1 + 2.0 ** np.arange(-7, 8)


class Verdict(enum.Enum):
    """What the outcomes say about delta.

    Attributes:
        COMPATIBLE: They do not refute it, and nor could those still unknown. That is no proof of safety.
        EXCEEDED: They refute it.
        INCONCLUSIVE: They do not refute it, but the unknown outcomes could, or so few are known that overdosing
            half the patients would pass.
        NO_OUTCOMES: No dosed patient has an outcome.
    """

    COMPATIBLE = "compatible"
    EXCEEDED = "exceeded"
    INCONCLUSIVE = "too little to judge"
    NO_OUTCOMES = "no outcomes"


@attrs.frozen(kw_only=True)
class Finding:
    """The test of one group of doses.

    Attributes:
        group: Its name.
        patients: The doses given. A patient who returns counts at each visit.
        overdoses: Those known to be overdoses.
        unknown: Those whose outcome is pending or lost. They count as not overdosed.
        evidence: An e-value against delta.
        needed: The evidence at which the verdict is `EXCEEDED`.
        verdict: The result.
    """

    group: str
    patients: int
    overdoses: int
    unknown: int
    evidence: float
    needed: float
    verdict: Verdict

    @property
    def rate(self) -> float:
        """The share of the doses that are known to be overdoses."""
        return self.overdoses / self.patients if self.patients else math.nan


@attrs.frozen(kw_only=True)
class Audit:
    """What `audit` found.

    Attributes:
        threshold: Toxicity past this counted as an overdose.
        low_is_bad: Whether that means below it, as it does when the baseline is above it.
        delta: The overdose risk that was tested.
        overall: The finding for all dosed patients.
        by_dose: One for each dose level, or band of doses.
        subgroups: One for each group.
        proportionality: How toxicity grew with the dose.
        undosed: Rows with a zero dose, which are left out.
        undosed_readings: Those of them that have a reading, such as after a held dose.
        undosed_past_threshold: Those readings that are past the threshold. No dose could have been lower.
        pending: Rows that wait for an outcome.
        lost: Rows whose outcome will never come.
        external: Rows of history and overrides. They are left out of the findings, unless there are no others.
        external_overdoses: The overdoses among those left out.
        notes: What someone who looks at the log's file would not see.
    """

    threshold: float
    low_is_bad: bool
    delta: float
    overall: Finding
    by_dose: tuple[Finding, ...]
    subgroups: tuple[Finding, ...]
    proportionality: Proportionality
    undosed: int
    undosed_readings: int
    undosed_past_threshold: int
    pending: int
    lost: int
    external: int
    external_overdoses: int
    notes: tuple[str, ...]

    @property
    def findings(self) -> tuple[Finding, ...]:
        """All the findings, with the overall one first."""
        return self.overall, *self.by_dose, *self.subgroups

    @property
    def verdict(self) -> Verdict:
        """`EXCEEDED` if any finding is. Else the overall one's, unless unknown outcomes could yet turn a group's."""
        if any(finding.verdict is Verdict.EXCEEDED for finding in self.findings):
            return Verdict.EXCEEDED
        could_turn = any(
            evidence_against(self.delta, f.patients, f.overdoses + f.unknown) >= f.needed for f in self.findings
        )
        return (
            Verdict.INCONCLUSIVE if could_turn and self.overall.verdict is Verdict.COMPATIBLE else self.overall.verdict
        )


def evidence_against(delta: float, patients: int, overdoses: float) -> float:
    """A mixture of likelihood ratios. It is a supermartingale while each patient's risk is at most delta."""
    logs = overdoses * np.log(_ODDS_RATIOS) - patients * np.log1p(delta * (_ODDS_RATIOS - 1))
    return math.exp(min(np.logaddexp.reduce(logs) - math.log(len(logs)), 700.0))


def finding(group: str, patients: int, overdoses: int, unknown: int, *, delta: float, needed: float) -> Finding:
    # Leaving out an unknown outcome would raise false alarms, since those who are well may be the ones who drop out.
    # Counting it as no overdose can only lower the evidence.
    evidence, known = evidence_against(delta, patients, overdoses), patients - unknown
    could_turn = evidence_against(delta, patients, overdoses + unknown) >= needed
    glaring = max(0.5, min(2 * delta, (1 + delta) / 2))  # a rate that no verdict of "compatible" may let pass
    too_few = evidence_against(delta, known, math.floor(known * glaring)) < needed
    if evidence >= needed:
        verdict = Verdict.EXCEEDED
    elif not known:
        verdict = Verdict.NO_OUTCOMES
    else:
        verdict = Verdict.INCONCLUSIVE if could_turn or too_few else Verdict.COMPATIBLE
    return Finding(
        group=group,
        patients=patients,
        overdoses=overdoses,
        unknown=unknown,
        evidence=evidence,
        needed=needed,
        verdict=verdict,
    )
