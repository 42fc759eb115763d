"""Is a log of doses and outcomes compatible with delta? The verdict stays valid however often you look."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...arrays import Flags, Floats, Ints
from ...errors import ConfigError, TableError, shown
from ...policy.config import Config, cuts_of, named_covariates
from ...policy.inputs import Tabular, is_yes_or_no
from ...settings.checks import number, one_of, positive, probability
from ...settings.covariates import Categorical, Covariate, Numeric, column_names, parse_covariates
from ...settings.encoding import Encoding
from ...settings.groups import MOST_GROUPS, By, named_groups, parse_groups
from ...tables.cells import key
from ...tables.table import Table
from ..record.ids import patients_in, refuse_copies, repeated
from ..record.order import ROWS, dosing_order
from ..record.read import ONE_ROW, Log, id_column, is_own, read_log, refuse_flags, table_of
from .findings import Audit, finding, no_slope, proportionality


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
    past = _past_threshold(table, toxicity, rows, threshold, worse)
    if threshold >= 1 and not is_yes_or_no(config):
        remedy = f"so none can pass the threshold of {threshold:g}; to count each 1, audit with a threshold of 0.5"
        refuse_flags(table, toxicity, rows, threshold, remedy)
    patients = _patients(table, config, rows.dose)
    names = column_names([each for each in (named_covariates(config) if config else ()) if _is_grouping(table, each)])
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
    size = len(bands) + len(parts)
    needed = 2 * size * (size + 1) / false_alarm
    contexts = Encoding(named).table(table) if named else np.empty((len(table), 0))
    amounts = (rows.side == 0) * worse * (rows.toxicity - rows.baseline) / abs(threshold - rows.baseline).clip(1e-100)
    is_all = bool(named or (config and config.model.dim == 0))
    try:
        slope = proportionality(_first_doses(table, config, rows.dose, patients), amounts, contexts, is_all)
    except TableError as error:
        slope = no_slope(str(error))
    return Audit(
        threshold=threshold,
        low_is_bad=worse < 0,
        delta=delta,
        overall=finding(*whole, delta=delta, needed=2 / false_alarm),
        by_dose=tuple(finding(*count, delta=delta, needed=needed) for count in bands),
        subgroups=tuple(finding(*count, delta=delta, needed=needed) for count in parts),
        proportionality=no_slope("the outcomes are yes or no") if is_yes_or_no(config) else slope,
        undosed=int((rows.dose == 0).sum()),
        undosed_readings=int(undosed_readings.sum()),
        undosed_past_threshold=int((undosed_readings & past).sum()),
        pending=int((dosed & missing & ~rows.lost).sum()),
        lost=int((dosed & missing & rows.lost).sum()),
        external=int((~included).sum()),
        external_overdoses=int((~included & overdosed).sum()),
        notes=table.notes,
    )


def _past_threshold(table: Table, name: str, rows: Log, threshold: float, worse: int) -> Flags:
    """Which readings are past the threshold, in the direction that is `worse`. A limit has to settle it."""
    excess, side = worse * (rows.toxicity - threshold), worse * rows.side
    past = (excess > 0) | ((excess == 0) & (side > 0))
    if (is_open := (side != 0) & (past != (side > 0))).any():
        table.refuse(name, is_open, "this may or may not be an overdose; give the reading itself, or leave it blank")
    return np.asarray(past)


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
    if config is None or key(config.order) != ROWS:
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
