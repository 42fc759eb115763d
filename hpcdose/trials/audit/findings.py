"""What an audit finds, and the tests behind it."""

import enum
import math

import attrs
import numpy as np
lazy from scipy.special import fdtrc, stdtrit

from ...arrays import Floats

# The alternatives that the test mixes: odds of an overdose from 1.008 to 129 times those at delta.
_ODDS_RATIOS = 1 + 2.0 ** np.arange(-7, 8)
_FEWEST_SPARE_ROWS, _MOST_UNUSABLE, _BENDS = 10, 0.05, 5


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


@attrs.frozen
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
class Proportionality:
    """The slope of log toxicity on log dose, allowing for the covariates, among each patient's first dose.

    Unlike the verdict, the interval is for one look only.

    Attributes:
        slope: 1 if toxicity is proportional to dose. NaN, like the interval, if the log gives no estimate.
        low: The lower end of its 95% interval.
        high: The upper end.
        note: What that shows, or why the log "cannot tell".
    """

    slope: float
    low: float
    high: float
    note: str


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
        if any(each.verdict is Verdict.EXCEEDED for each in self.findings):
            return Verdict.EXCEEDED
        worst = (evidence_against(self.delta, f.patients, f.overdoses + f.unknown) >= f.needed for f in self.findings)
        return (
            Verdict.INCONCLUSIVE if self.overall.verdict is Verdict.COMPATIBLE and any(worst) else self.overall.verdict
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
    return Finding(group, patients, overdoses, unknown, evidence, needed, verdict)


def no_slope(why: str) -> Proportionality:
    return Proportionality(slope=math.nan, low=math.nan, high=math.nan, note=f"cannot tell: {why}")


def proportionality(dose: Floats, toxicity: Floats, contexts: Floats, all_covariates: bool) -> Proportionality:
    """For one row to a patient. `all_covariates` says that the doses followed nothing else about the patients."""
    known = (dose > 0) & ~np.isnan(toxicity)
    usable = known & (toxicity > 0)
    if usable.sum() < (1 - _MOST_UNUSABLE) * known.sum():
        return no_slope("too many toxicities are limits, or at or past the baseline, and have no logarithm")
    if usable.sum() - contexts.shape[1] - _BENDS * bool(contexts.size) - 2 < _FEWEST_SPARE_ROWS:
        return no_slope("too few dosed patients")

    columns, logs = _standardised(contexts[usable]), np.log([dose[usable], toxicity[usable]]).T
    logs -= logs.mean(axis=0)
    straight, rank = _residuals(columns, logs)
    bent, bent_rank = _residuals(np.hstack([columns, _bends(columns, logs - straight)]), logs)
    (x, y), spare = bent.T, len(logs) - bent_rank - 2
    if x @ x <= 1e-12 * len(x):
        return no_slope("the dose does not vary between patients with the same covariates")
    # A policy gives less to those whom it finds sensitive. Where it follows them more closely than a straight line
    # does, what is left of the dose still marks their sensitivity, and the slope comes out too low.
    explained, bends = max(straight[:, 0] @ straight[:, 0] - x @ x, 0), bent_rank - rank
    if bends > 0 and fdtrc(bends, spare, explained / bends / (x @ x / spare)) < 0.01:
        return no_slope("the doses were fitted to the patients, so the effects of the two cannot be told apart")

    slope = float(x @ y / (x @ x))
    # A sandwich error, since the noise need not be the same at every dose. It runs low if a few rows hold most of
    # the doses' spread, as a trial's first do, so it is never taken as less than the plain one.
    misses = (y - slope * x) ** 2
    error = math.sqrt(max(x**2 @ misses * len(x), (x @ x) * misses.sum()) / spare) / (x @ x)
    reach = float(stdtrit(spare, 0.975) * error) + 1e-9
    if slope - reach > 1:
        note = "toxicity grows faster than the dose"
    elif slope + reach >= 1:
        note = "compatible with proportional toxicity"
    elif all_covariates:
        note = "toxicity grows more slowly than the dose"
    else:
        note = "cannot tell: a low slope also comes from giving less to sensitive patients; name the covariates"
    return Proportionality(slope=slope, low=slope - reach, high=slope + reach, note=note)


def _standardised(columns: Floats) -> Floats:
    shifted = (columns - columns[0]) / np.maximum(np.ptp(columns, axis=0), 1e-300)
    return np.asarray(shifted - shifted.mean(axis=0))


def _residuals(columns: Floats, targets: Floats) -> tuple[Floats, int]:
    """What the centred columns leave unexplained, and their rank."""
    effects, _, rank, _ = np.linalg.lstsq(columns, targets, rcond=1e-6)
    return targets - columns @ effects, int(rank)


def _bends(columns: Floats, fitted: Floats) -> Floats:
    """Curved terms: in the fitted dose, in the fitted sensitivity, and in a patient's distance from the usual."""
    dose, sensitivity = _standardised(np.column_stack([fitted[:, 0], fitted[:, 1] - fitted[:, 0]])).T
    distance = np.sum((columns / np.maximum(columns.std(axis=0), 1e-300)) ** 2, axis=1)
    return _standardised(np.column_stack([dose**2, dose**3, sensitivity**2, sensitivity**3, distance]))
