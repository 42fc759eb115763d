"""`hpcdose audit`."""

import math
from pathlib import Path
from typing import Annotated, assert_never

import attrs
import typer

from ..errors import ConfigError
from ..policy.design_files import read_design
from ..trials.audit import Audit, Verdict
from ..trials.audit import audit as audit_log
from . import options as o
from .printing import print_grid, print_json, say


def audit(
    log: Annotated[Path, typer.Argument(help="A table with one row for each dose given, and its toxicity.")],
    design: o.DesignFile = None,
    threshold: o.Threshold = None,
    delta: o.Delta = None,
    baseline: Annotated[float | None, o.option("The reading with no drug. Above the threshold, low is bad.")] = None,
    by: o.By = None,
    covariate: o.Covariates = None,
    dose: Annotated[str, typer.Option(help="The dose column.")] = "dose",
    toxicity: Annotated[str, typer.Option(help="The toxicity column.")] = "toxicity",
    false_alarm: Annotated[float, typer.Option(help="The chance of ever raising a false alarm.")] = 0.05,
    as_json: o.Json = False,
) -> None:
    """Test whether a log's overdose rate is compatible with delta. Look as often as you like."""
    if design is None and (threshold is None or delta is None):
        raise ConfigError("an audit needs --threshold and --delta, or --design")
    found = audit_log(
        log,
        None if design is None else read_design(design),
        threshold=threshold,
        delta=delta,
        baseline=baseline,
        by=o.subgroups(by),
        covariates=covariate or None,
        dose=dose,
        toxicity=toxicity,
        false_alarm=false_alarm,
    )
    if as_json:
        print_json(_as_dict(found))
    else:
        _print(found)


def _as_dict(audit: Audit) -> dict[str, object]:
    findings = [attrs.asdict(f) | {"rate": f.rate, "verdict": f.verdict.value} for f in audit.findings]
    rest = attrs.asdict(audit, filter=attrs.filters.exclude("overall", "by_dose", "subgroups"))
    return {"verdict": audit.verdict.value, "findings": findings} | rest


def _print(audit: Audit) -> None:
    rows = [
        [
            f.group,
            *(f"{count:,}" for count in (f.patients, f.overdoses, f.unknown)),
            f"{f.rate:.2%}" if f.patients else "",
            f"{f.evidence:.3g}",
            f"{f.needed:,.0f}",
            f.verdict.value,
        ]
        for f in audit.findings
    ]
    print_grid(["group", "dosed", "overdosed", "unknown", "rate", "evidence", "needed", "verdict"], rows)
    say(_verdict(audit))
    if audit.external:
        warning = "WARNING: " * bool(audit.external_overdoses)
        say(f"{warning}Not judged: {audit.external:,} external doses, of which {audit.external_overdoses:,} overdosed.")
    say(f"Counted as not overdosed: {audit.pending:,} pending and {audit.lost:,} lost.")
    say(f"Left out: {audit.undosed:,} zero doses.")
    if audit.undosed_readings:
        warning = "WARNING: " * bool(audit.undosed_past_threshold)
        past = f"{audit.undosed_past_threshold:,} past the threshold"
        say(f"{warning}Readings after a zero dose: {audit.undosed_readings:,}, with {past}.")
    if audit.low_is_bad:
        say(f"An overdose is a reading under {audit.threshold:g}.")
    for note in audit.notes:
        say(note)
    slope = audit.proportionality
    figures = f"{slope.slope:.3f} (95% interval {slope.low:.3f} to {slope.high:.3f}); " * (not math.isnan(slope.slope))
    say(f"Slope of log toxicity on log dose: {figures}{slope.note}.")


def _verdict(audit: Audit) -> str:
    match audit.verdict:
        case Verdict.EXCEEDED:
            return f"EXCEEDED: the overdose rate is above {audit.delta:g} in the groups marked."
        case Verdict.COMPATIBLE:
            return f"Compatible with an overdose rate of {audit.delta:g}. That is no proof of safety."
        case Verdict.INCONCLUSIVE:
            known = audit.overall.patients - audit.overall.unknown
            return f"No verdict: too little to judge, with outcomes for {known:,} of {audit.overall.patients:,} doses."
        case Verdict.NO_OUTCOMES:
            return "No verdict: no dosed patient has an outcome yet."
        case _:
            assert_never(audit.verdict)
