"""Is a log of doses and outcomes compatible with delta? The verdict stays valid however often you look."""

import enum
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from ..errors import ConfigError
from ..kernels.backend.compile import Flags, Floats, Ints
from ..policy.config import Config
from ..policy.inputs import Contexts, Tabular, opened
from ..settings.checks import one_of, positive, probability
from ..settings.covariates import Covariate, encode, parse_covariates
from ..tables.groups import By, named_groups
from .proportionality import Proportionality, proportionality
from .record import read_log, table_of

# The alternatives that the test mixes: odds of an overdose from 1.008 to 129 times those at delta.
_ODDS_RATIOS = 1 + 2.0 ** np.arange(-7, 8)


class Terms(NamedTuple):
    threshold: float
    delta: float
    false_alarm: float
    levels: Sequence[float]
    covariates: Sequence[Covariate]


class Verdict(enum.Enum):
    """Compatible means that the data do not refute delta. It is not a proof of safety."""

    COMPATIBLE = "compatible"
    EXCEEDED = "exceeded"
    NO_OUTCOMES = "no outcomes"


@attrs.frozen(kw_only=True)
class Finding:
    """One group of dosed patients. The verdict is EXCEEDED once `evidence`, an e-value, reaches `needed`."""

    group: str
    patients: int
    overdoses: int
    evidence: float
    needed: float

    @property
    def rate(self) -> float:
        return self.overdoses / self.patients if self.patients else math.nan

    @property
    def verdict(self) -> Verdict:
        return Verdict.EXCEEDED if self.evidence >= self.needed else Verdict.COMPATIBLE


@attrs.frozen(kw_only=True)
class Audit:
    """Findings for the dosed patients. The counts say which of the log's rows were what.

    `pending` rows have no outcome, and count as not overdosed. `external` rows are left out, unless
    there are no others. `lost` rows are left out too, as are `undosed` ones, which cannot be overdosed.
    """

    threshold: float
    delta: float
    overall: Finding
    by_dose: tuple[Finding, ...]
    subgroups: tuple[Finding, ...]
    proportionality: Proportionality
    undosed: int
    pending: int
    lost: int
    external: int

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.overall, *self.by_dose, *self.subgroups

    @property
    def verdict(self) -> Verdict:
        exceeded = any(finding.verdict is Verdict.EXCEEDED for finding in self.findings)
        usual = Verdict.COMPATIBLE if self.overall.patients > self.pending else Verdict.NO_OUTCOMES
        return Verdict.EXCEEDED if exceeded else usual


def evidence_against(delta: float, patients: int, overdoses: int) -> float:
    """A mixture of likelihood ratios. It is a supermartingale while each patient's risk is at most delta."""
    logs = overdoses * np.log(_ODDS_RATIOS) - patients * np.log1p(delta * (_ODDS_RATIOS - 1))
    return math.exp(min(np.logaddexp.reduce(logs) - math.log(len(logs)), 700.0))


def audit(
    log: Tabular,
    config: Config | None = None,
    *,
    threshold: float | None = None,
    delta: float | None = None,
    by: By = (),
    covariates: Sequence[Covariate | str] | None = None,
    dose: str = "dose",
    toxicity: str = "toxicity",
    false_alarm: float = 0.05,
) -> Audit:
    """Test whether a log's overdose rate is compatible with delta: overall, by dose, and `by` subgroups.

    A `config` supplies the threshold, delta, dose levels and covariates. If every patient's risk is at
    most delta, the chance that any finding is ever EXCEEDED, however often you look, is at most `false_alarm`.
    """
    levels: Sequence[float] = ()
    one_of(config, "config", Config | None)
    if config is not None:
        threshold, delta = (
            config.threshold if threshold is None else threshold,
            config.delta if delta is None else delta,
        )
        covariates, levels = config.covariates if covariates is None else covariates, config.doses.levels
    if threshold is None or delta is None:
        raise ConfigError("an audit needs a threshold and a delta; pass both, or a config")
    terms = Terms(
        positive(threshold, "threshold"),
        probability(delta, "delta"),
        probability(false_alarm, "false_alarm"),
        levels,
        parse_covariates(covariates or (), "covariates"),
    )
    return _audit(opened(log, config, (dose, toxicity)), terms, by, (dose, toxicity))


def _audit(log: Contexts, terms: Terms, by: By, columns: tuple[str, str]) -> Audit:
    """`hpcdose.audit`, once its file is read. `columns` names the dose and the toxicity."""
    table = table_of(log, "the log")
    rows = read_log(table, math.inf, threshold=terms.threshold, counting=True, columns=columns)
    included = rows.own | ~rows.own.any()
    lost = included & rows.lost & np.isnan(rows.toxicity)
    dosed, overdosed = included & (rows.dose > 0) & ~lost, rows.toxicity > terms.threshold
    doses = [*_counts(*_dose_bands(rows.dose[dosed], terms.levels), overdosed[dosed])]
    groups = [
        count for names, index in named_groups(table, by) for count in _counts(names, index[dosed], overdosed[dosed])
    ]

    def finding(name: str, patients: int, overdoses: int, share: float) -> Finding:
        evidence = evidence_against(terms.delta, patients, overdoses)
        return Finding(
            group=name,
            patients=patients,
            overdoses=overdoses,
            evidence=evidence,
            needed=1 / (terms.false_alarm * share),
        )

    # Half the false alarms go to the whole log. Groups appear as a log grows, and the m-th to appear is
    # never tested with a share above 1/(m(m+1)) of the rest, so the shares sum to 1 over all looks.
    size = len(doses) + len(groups)
    share = 0.5 / max(size * (size + 1), 1)
    contexts = encode(terms.covariates, table) if terms.covariates else np.empty((len(table), 0))
    return Audit(
        threshold=terms.threshold,
        delta=terms.delta,
        overall=finding("all dosed patients", int(dosed.sum()), int(overdosed[dosed].sum()), 0.5),
        by_dose=tuple(finding(*count, share) for count in doses),
        subgroups=tuple(finding(*count, share) for count in groups),
        proportionality=proportionality(rows.dose, rows.toxicity, contexts),
        undosed=int((included & (rows.dose == 0)).sum()),
        pending=int((dosed & np.isnan(rows.toxicity)).sum()),
        lost=int(lost.sum()),
        external=int((~included).sum()),
    )


def _counts(names: list[str], index: Ints, overdosed: Flags) -> Iterator[tuple[str, int, int]]:
    patients, overdoses = (np.bincount(rows, minlength=len(names)).tolist() for rows in (index, index[overdosed]))
    return (count for count in zip(names, patients, overdoses, strict=True) if count[1])


def _dose_bands(doses: Floats, levels: Sequence[float]) -> tuple[list[str], Ints]:
    """Bands that the data do not choose: the dose levels if all doses are among them, or else doublings."""
    if np.isin(doses, levels).all():
        return [f"dose {level:g}" for level in levels], np.searchsorted(levels, doses)
    exponents, index = np.unique(np.frexp(doses)[1], return_inverse=True)
    return [f"dose {2.0 ** (int(e) - 1):.3g} to under {2 * 2.0 ** (int(e) - 1):.3g}" for e in exponents], index
