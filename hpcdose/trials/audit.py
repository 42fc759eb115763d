"""Is a log of doses and outcomes compatible with delta? The verdict stays valid however often you look."""

import enum
import math
from collections.abc import Iterator, Sequence

import attrs
import numpy as np
lazy from scipy.special import fdtrc, stdtrit

from ..arrays import Floats, Ints
from ..errors import ConfigError, TableError, shown
from ..policy import Config, Tabular, cuts_of, is_yes_or_no
from ..settings.checks import number, one_of, positive, probability
from ..settings.covariates import Categorical, Covariate, Numeric, column_names, parse_covariates
from ..settings.encoding import MOST_GROUPS, By, Encoding, named_groups, parse_groups
from ..tables import Table, key
from .record.ids import patients_in, refuse_copies, repeated
from .record.order import dosing_order, order_columns
from .record.read import ONE_ROW, id_column, is_own, read_log, refuse_flags, table_of

# The alternatives that the test mixes: odds of an overdose from 1.008 to 129 times those at delta.
_ODDS_RATIOS = 1 + 2.0 ** np.arange(-7, 8)
_FEWEST_SPARE_ROWS, _MOST_UNUSABLE, _CURVED_TERMS = 10, 0.05, 5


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


def audit(
    log: Tabular,
    config: Config | None = None,
    *,
    threshold: float | None = None,
    delta: float | None = None,
    baseline: float | str | None = None,
    by: By = (),
    covariates: Sequence[Covariate | str] | None = None,
    dose: str = "dose",
    toxicity: str = "toxicity",
    false_alarm: float = 0.05,
) -> Audit:
    """Test whether a log's overdose rate is compatible with delta: overall, by dose, and in groups.

    Args:
        log: A file or a table with one row for each dose given. It may have `source` and `lost` columns.
        config: A design, which supplies the next three, the dose levels, the covariates, the groups and the ids.
        threshold: Toxicity above this is an overdose.
        delta: The overdose risk allowed.
        baseline: The reading with no drug, or its column. If the threshold is under it, a low reading is the overdose.
        by: Columns whose values are groups to test, besides the design's groups and its categorical and 0/1
            covariates. A mapping may give the points at which to cut a numeric one,
            as in `{"genotype": None, "age": [50, 70]}`.
        covariates: What the doses were chosen from, for the check of proportionality.
        dose: The name of the dose column.
        toxicity: The name of the toxicity column.
        false_alarm: If every dose's risk is at most delta, the chance that any finding is ever `EXCEEDED` is at
            most this, however often you look and whichever outcomes are lost.

    Example:
        >>> log = {"dose": [10] * 40, "toxicity": [0.6, 0.9, 1.4, 0.7] * 10}
        >>> found = hd.audit(log, threshold=1.2, delta=0.05)
        >>> found.overall.rate, found.verdict.value
        (0.25, 'exceeded')
    """
    one_of(config, "config", Config | None)
    groups = parse_groups(by, "by")
    if config is not None:
        threshold = config.threshold if threshold is None else threshold
        delta = config.delta if delta is None else delta
        baseline = config.baseline if baseline is None else baseline
        covariates = config.covariates if covariates is None else covariates
        groups = cuts_of(config) | groups
    if threshold is None or delta is None:
        raise ConfigError("an audit needs a threshold and a delta; pass both, or a config")
    baseline = baseline if baseline is None or isinstance(baseline, str) else number(baseline, "baseline")
    threshold, delta = (positive if baseline is None else number)(threshold, "threshold"), probability(delta, "delta")
    false_alarm, named = probability(false_alarm, "false_alarm"), parse_covariates(covariates or (), "covariates")

    table = table_of(log, "the log", config, dose, toxicity)
    rows = read_log(table, config, threshold, baseline, dose, toxicity, words=0 < threshold < 1)
    # As in a trial, most patients say whether high or low is bad.
    worse = 1 if np.sign(threshold - rows.baseline).sum() >= 0 else -1
    excess, side = worse * (rows.toxicity - threshold), worse * rows.side
    past = (excess > 0) | ((excess == 0) & (side > 0))
    if (is_open := (side != 0) & (past != (side > 0))).any():
        table.refuse(toxicity, is_open, "this may or may not be an overdose; give the reading, or leave it blank")
    if threshold >= 1 and not is_yes_or_no(config):
        remedy = f"so none can pass the threshold of {threshold:g}; to count each 1, audit with a threshold of 0.5"
        refuse_flags(table, toxicity, rows, threshold, remedy)
    patients = _patients(table, config, rows.dose)
    names = column_names([each for each in (config._setup.covariates if config else ()) if _is_grouping(table, each)])
    groups = {name: () for name in names if key(name) not in map(key, groups)} | groups
    included = (own := is_own(rows.dose, rows.decided)) | (rows.dose == 0) | ~own.any()
    dosed, overdosed, missing = included & (rows.dose > 0), past & (rows.dose > 0), np.isnan(rows.toxicity)
    undosed_readings = (rows.dose == 0) & ((rows.toxicity != 0) | (rows.side != 0))

    def counts(names: list[str], index: Ints) -> Iterator[tuple[str, int, int, int]]:
        among = (index, index[overdosed[dosed]], index[missing[dosed]])
        return zip(names, *(np.bincount(part, minlength=len(names)).tolist() for part in among), strict=True)

    [whole] = counts(["all dosed patients"], np.zeros(dosed.sum(), np.int64))
    bands = [c for c in counts(*_dose_bands(rows.dose[dosed], config)) if c[1]]
    parts = [c for names, index in named_groups(table, groups) for c in counts(names, index[dosed]) if c[1]]
    # Half the false alarms go to the whole log. Groups appear as a log grows, and the m-th to appear is
    # never tested with a share above 1/(m(m+1)) of the rest, so the shares sum to 1 over all looks.
    needed = 2 * (size := len(bands) + len(parts)) * (size + 1) / false_alarm
    contexts = Encoding(named).table(table) if named else np.empty((len(table), 0))
    amounts = (rows.side == 0) * worse * (rows.toxicity - rows.baseline) / abs(threshold - rows.baseline).clip(1e-100)
    is_all = bool(named or (config and config.model.dim == 0))
    try:
        slope = _proportionality(_first_doses(table, config, rows.dose, patients), amounts, contexts, is_all)
    except TableError as error:
        slope = _no_slope(str(error))
    return Audit(
        threshold=threshold,
        low_is_bad=worse < 0,
        delta=delta,
        overall=_finding(*whole, delta=delta, needed=2 / false_alarm),
        by_dose=tuple(_finding(*count, delta=delta, needed=needed) for count in bands),
        subgroups=tuple(_finding(*count, delta=delta, needed=needed) for count in parts),
        proportionality=_no_slope("the outcomes are yes or no") if is_yes_or_no(config) else slope,
        undosed=int((rows.dose == 0).sum()),
        undosed_readings=int(undosed_readings.sum()),
        undosed_past_threshold=int((undosed_readings & past).sum()),
        pending=int((dosed & missing & ~rows.lost).sum()),
        lost=int((dosed & missing & rows.lost).sum()),
        external=int((~included).sum()),
        external_overdoses=int((~included & overdosed).sum()),
        notes=table.notes,
    )


def _is_grouping(table: Table, covariate: object) -> bool:
    """Whether the log has this covariate, as categories or as 0 and 1. Each of their values is a protected group."""
    if isinstance(covariate, Numeric) and covariate.name in table:
        return bool(np.isin(np.nan_to_num(table.numbers(covariate.name, may_be_blank=True)), (0, 1)).all())
    return isinstance(covariate, Categorical) and covariate.name in table and len(covariate.categories) <= MOST_GROUPS


def _patients(table: Table, config: Config | None, dose: Floats) -> Ints:
    """Each row's patient, or -1. Counting needs no ids, so a log may go without."""
    name, may_return = id_column(table, config)
    if name is None or name not in table:
        return np.full(len(table), -1)
    index, doses = patients_in(table, name)[1], np.zeros(len(table) + 1)
    if any(each in table for each in order_columns(table, config.order if config else None)):
        refuse_copies(table, index)
    doses[index] = dose
    if not may_return and table.holds_numbers("time") and repeated(index).all() and (doses[index] == dose).all():
        visits = f"If these are visits, use a design with patient = {shown(name)}"
        raise TableError(f"{table.origin} seems to list several samples after each dose, {ONE_ROW}. {visits}")
    return index


def _first_doses(table: Table, config: Config | None, dose: Floats, patients: Ints) -> Floats:
    """Each patient's first dose, per unit, and 0 for the rest: those follow their past, which no covariate captures."""
    if repeated(patients).any():
        order, first = dosing_order(table, config, patients)[0], patients < 0
        order = order[dose[order] > 0]
        first[order[np.unique(patients[order], return_index=True)[1]]] = True
        dose = dose * first
    per = getattr(config and config.model, "per", None)
    return dose if per is None else dose / table.numbers(per).clip(1e-100)


def _dose_bands(doses: Floats, config: Config | None) -> tuple[list[str], Ints]:
    """Bands that the data do not choose: the dose levels if all doses are among them, or else doublings."""
    if np.isin(doses, levels := tuple(config.doses.levels) if config else ()).all():
        return [f"dose {level:g}" for level in levels], np.searchsorted(levels, doses)
    exponents, index = np.unique(np.frexp(doses)[1], return_inverse=True)
    return [f"dose {2.0 ** (int(e) - 1):.3g} to under {2 * 2.0 ** (int(e) - 1):.3g}" for e in exponents], index


def evidence_against(delta: float, patients: int, overdoses: float) -> float:
    """A mixture of likelihood ratios. It is a supermartingale while each patient's risk is at most delta."""
    logs = overdoses * np.log(_ODDS_RATIOS) - patients * np.log1p(delta * (_ODDS_RATIOS - 1))
    return math.exp(min(np.logaddexp.reduce(logs) - math.log(len(logs)), 700.0))


def _finding(group: str, patients: int, overdoses: int, unknown: int, *, delta: float, needed: float) -> Finding:
    # Leaving out an unknown outcome would raise false alarms, since those who are well may be the ones who drop out.
    # Counting it as no overdose can only lower the evidence.
    evidence, known = evidence_against(delta, patients, overdoses), patients - unknown
    could_turn = evidence_against(delta, patients, overdoses + unknown) >= needed
    glaring = max(0.5, min(2 * delta, (1 + delta) / 2))  # a rate that no verdict of "compatible" may let pass
    too_few = evidence_against(delta, known, math.floor(known * glaring)) < needed
    verdict = Verdict.INCONCLUSIVE if could_turn or too_few else Verdict.COMPATIBLE
    verdict = Verdict.EXCEEDED if evidence >= needed else verdict if known else Verdict.NO_OUTCOMES
    return Finding(group, patients, overdoses, unknown, evidence, needed, verdict)


def _no_slope(why: str) -> Proportionality:
    return Proportionality(slope=math.nan, low=math.nan, high=math.nan, note=f"cannot tell: {why}")


def _proportionality(dose: Floats, toxicity: Floats, contexts: Floats, all_covariates: bool) -> Proportionality:
    """For one row to a patient. `all_covariates` says that the doses followed nothing else about the patients."""
    known = (dose > 0) & ~np.isnan(toxicity)
    usable = known & (toxicity > 0)
    if usable.sum() < (1 - _MOST_UNUSABLE) * known.sum():
        return _no_slope("too many toxicities are limits, or at or past the baseline, and have no logarithm")
    if usable.sum() - contexts.shape[1] - _CURVED_TERMS * bool(contexts.size) - 2 < _FEWEST_SPARE_ROWS:
        return _no_slope("too few dosed patients")

    columns, logs = _standardised(contexts[usable]), np.log([dose[usable], toxicity[usable]]).T
    logs -= logs.mean(axis=0)
    straight, rank = _residuals(columns, logs)
    curved, curved_rank = _residuals(np.hstack([columns, _curved_terms(columns, logs - straight)]), logs)
    (x, y), spare = curved.T, len(logs) - curved_rank - 2
    if x @ x <= 1e-12 * len(x):
        return _no_slope("the dose does not vary between patients with the same covariates")
    # A policy gives less to those whom it finds sensitive. Where it follows them more closely than a straight line
    # does, what is left of the dose still marks their sensitivity, and the slope comes out too low.
    explained, terms = max(straight[:, 0] @ straight[:, 0] - x @ x, 0), curved_rank - rank
    if terms > 0 and fdtrc(terms, spare, explained / terms / (x @ x / spare)) < 0.01:
        return _no_slope("the doses were fitted to the patients, so the effects of the two cannot be told apart")

    slope = float(x @ y / (x @ x))
    # A sandwich error, since the noise need not be the same at every dose. It runs low if a few rows hold most of
    # the doses' spread, as a trial's first do, so it is never taken as less than the plain one.
    misses = (y - slope * x) ** 2
    error = math.sqrt(max(x**2 @ misses * len(x), (x @ x) * misses.sum()) / spare) / (x @ x)
    reach = float(stdtrit(spare, 0.975) * error) + 1e-9
    if abs(slope - 1) <= reach:
        note = "compatible with proportional toxicity"
    elif slope > 1 or all_covariates:
        note = f"toxicity grows {'faster' if slope > 1 else 'more slowly'} than the dose"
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


def _curved_terms(columns: Floats, fitted: Floats) -> Floats:
    """Curved terms: in the fitted dose, in the fitted sensitivity, and in a patient's distance from the usual."""
    dose, sensitivity = _standardised(np.column_stack([fitted[:, 0], fitted[:, 1] - fitted[:, 0]])).T
    distance = np.sum((columns / np.maximum(columns.std(axis=0), 1e-300)) ** 2, axis=1)
    return _standardised(np.column_stack([dose**2, dose**3, sensitivity**2, sensitivity**3, distance]))
