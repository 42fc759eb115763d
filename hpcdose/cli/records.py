"""`hpcdose recommend` and `hpcdose audit`."""

import decimal
import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import attrs
import numpy as np
import typer

import hpcdose as hd

from ..arrays import Floats
from ..files import check_output
from ..models.interface import OverdoseCount
from ..reports.wording import DISCLAIMER, promise
from ..tables import Table, as_text, check_csv_name, decimal_marks, file_and_sheet, key, limit_text, listed, write_csv
from ..trials.recommend import Recommendation, advice_for
from ..trials.record.read import ADVICE_COLUMNS, table_of
from . import options as o
from .printing import print_grid, print_json, say

type Columns = dict[str, list[str]]

MOST_PRINTED = 200
_MOST_STEPS = 2_000_000  # of a kernel's inner loops, which take Python about half a second
# What only we or the record can say. A new patient's column of such a name must not pass for it.
_RESERVED = ("dose", "toxicity", "efficacy", "lost", "reported", "reason", "row")
_OF_RECORD = ("waiting_for", "held_back", "lost", "moved", "unlearnt_overdoses", "zero_readings", "surprising")
_HEADINGS = ("waiting for an outcome", "held back until those arrive", "left out as lost", "moved by their dates")


def recommend(
    design: Annotated[Path, typer.Argument(help="The design's TOML file.")],
    record: Annotated[Path, typer.Argument(help="The doses so far: covariates, dose and outcomes.")],
    patients: Annotated[Path, typer.Argument(help="The new patients' covariates.")],
    out: Annotated[Path | None, o.option("Write the doses to this CSV file, as rows to add to the record.")] = None,
    overwrite: o.Overwrite = False,
    seed: Annotated[int, typer.Option(help="For Thompson sampling.")] = 0,
    as_json: o.Json = False,
) -> None:
    """Recommend a dose for each new patient, and say why.

    In the record, a dosed row with no outcome is pending. The design's 'patient' and 'order' name the columns of
    ids and dates. 'source' may mark history and overrides, and 'lost' the outcomes that will never come.
    Name a workbook's sheet as in trial.xlsx#record.
    """
    config = hd.read_design(design)
    if out is not None:
        check_csv_name(out)
        check_output(out, inputs=[file_and_sheet(each)[0] for each in (design, record, patients)], overwrite=overwrite)
    so_far = table_of(record, "the record", config, "dose", "toxicity")
    new = table_of(patients, "the new patients", config).visible()
    advice, own = _promptly(config, so_far, new, seed), _own_columns(new)
    if out is not None:
        _write(out, advice, so_far, new, own, overwrite)
    # Whatever is not a covariate may say who the patient is.
    labels = {name: cells for name, cells in own.items() if key(name) not in map(key, config._setup.covariate_columns)}
    if as_json:
        print_json(_as_dict(advice, new, labels))
    else:
        _print_advice(advice, so_far, new, labels)


def _promptly(config: hd.Config, record: Table, new: Table, seed: int) -> Recommendation:
    """A small record is quicker to run as Python than its kernels are to load, let alone to compile."""
    rows = len(record) + len(new)
    if rows * ((config.model.dim or 0) + rows * (config._setup.growing is not None) + 30) ** 2 <= _MOST_STEPS:
        try:
            with np.errstate(all="ignore"):
                return advice_for(config, record, new, seed, compiled=False)
        except (ArithmeticError, ValueError) as error:  # Python raises where a kernel would go on with infinity or NaN
            if isinstance(error, hd.DosingError):
                raise
    return advice_for(config, record, new, seed, compiled=True)


def _own_columns(new: Table) -> Columns:
    """The new patients' visible columns, under names that cannot be mistaken for ours."""
    own: Columns = {}
    for name, cells in zip(new.names, new.cells, strict=True):
        clashes = key(name) in _RESERVED or (key(name) == "sequence" and new.holds_numbers(name))
        if name not in new.hidden_names and key(name) not in ADVICE_COLUMNS and (not clashes or new.sample(name)):
            label = f"supplied_{name}" if clashes else name
            while label in own or (clashes and label in new):
                label += "_"
            own[label] = as_text(cells).tolist()
    return own


def _figures(advice: Recommendation, mark: str = ".") -> Columns:
    """Each patient's dose and its reason, and the figures that go with it."""

    def texts(numbers: Floats, form: Callable[[float], str]) -> list[str]:
        return [form(number).replace(".", mark) if abs(number) < np.inf else "" for number in numbers.tolist()]

    def dose(value: float) -> str:  # someone may give what is printed, so it is never rounded up
        return f"{decimal.Context(6, decimal.ROUND_DOWN).create_decimal(repr(value)).normalize():f}"

    def reading(value: float) -> str:
        return f"{value:.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"

    figures = {
        "recommended_dose": texts(advice.decisions.dose, dose),
        "recommendation_reason": [str(decision.reason) for decision in advice.decisions],
        "overdose_risk": texts(advice.decisions.risk, "{:.3f}".format),
        "expected_toxicity": texts(advice.expected_toxicity, reading),
        "upper_toxicity": texts(advice.upper_toxicity, reading),
    }
    if advice.state.config.doses.levels:
        figures["next_level"] = texts(advice.next_level, dose)
        figures["next_level_risk"] = texts(advice.next_level_risk, "{:.3f}".format)
    if advice.state.config.patient or advice.returning.any():
        figures["new_or_returning"] = np.where(advice.returning, "returning", "new").tolist()
        figures["last_dose"] = texts(advice.last_dose, "{:.6g}".format)
        last = texts(advice.last_toxicity, "{:.6g}".format)
        figures["last_toxicity"] = [*map(limit_text, last, advice.last_side.tolist(), strict=True)]
    return figures


def _write(path: Path, advice: Recommendation, record: Table, new: Table, own: Columns, overwrite: bool) -> None:
    """The record's columns in its order, so that the rows can be pasted into it, and then the rest."""
    columns, warnings = dict(own), " ".join(advice.warnings)
    if "sequence" not in record or record.holds_numbers("sequence") or not record.sample("sequence"):
        columns["sequence"] = [str(advice.next_sequence + row) for row in range(len(new))]
    marks = decimal_marks(itertools.chain(*own.values())) or {"," if new.separator == ";" else "."}
    columns |= _figures(advice, max(marks))
    columns["recommendation_explanation"] = [decision.explanation for decision in advice.decisions]
    columns["recommendation_warnings"] = [f"For this patient, {c}. " * bool(c) + warnings for c in advice.cautions]
    by_key, blank = {key(name): cells for name, cells in columns.items()}, [""] * len(new)
    names = [name for name in record if name not in record.hidden_names and key(name) != "checksum"]
    names += [name for name in columns if key(name) not in map(key, names)]
    rows = zip(*(by_key.get(key(name), blank) for name in names), strict=True)
    write_csv(path, itertools.chain([names], rows), new.separator, overwrite=overwrite)


def _as_dict(advice: Recommendation, new: Table, labels: Columns) -> dict[str, object]:
    arrays = {n: part.tolist() for n, part in attrs.asdict(advice, recurse=False).items() if hasattr(part, "tolist")}
    patients = [
        {"row": new.rows.item(row), "labels": {name: cells[row] for name, cells in labels.items()}}
        | {"sequence": advice.next_sequence + row, **attrs.asdict(decision), "reason": str(decision.reason)}
        | {"cause": decision.cause, "explanation": decision.explanation, "caution": advice.cautions[row]}
        | {name: values[row] for name, values in arrays.items() if name not in _OF_RECORD}
        for row, decision in enumerate(advice.decisions)
    ]
    rest = {"unused_columns": advice.unused_columns, "guarantee": promise(advice.state.config)}
    return {"patients": patients, "warnings": advice.warnings} | {name: arrays[name] for name in _OF_RECORD} | rest


def _print_advice(advice: Recommendation, record: Table, new: Table, labels: Columns) -> None:
    config, figures = advice.state.config, _figures(advice) | {"warning": [*advice.cautions]}
    first = sorted(labels, key=lambda name: key(name) != key(config.patient))[:4]
    columns = {"row": [*map(str, new.rows)]} | {name: labels[name] for name in first}
    columns |= {"dose": figures.pop("recommended_dose"), "reason": figures.pop("recommendation_reason")}
    columns |= {name.replace("_", " "): cells for name, cells in figures.items() if any(cells)}
    print_grid([*columns], itertools.islice(zip(*columns.values(), strict=True), MOST_PRINTED), labels=1 + bool(labels))
    if len(new) > MOST_PRINTED:
        say(f"These are the first {MOST_PRINTED} of {len(new):,} patients; for all, use --out or --json.")
    say(*sorted({f"{decision.reason}: {decision.explanation}" for decision in advice.decisions}))
    say(*(f"Read from {table.origin}." for table in (record, new) if ", sheet " in table.origin))
    say(f"Rows of the record learnt from: {advice.state.counts.patients:,}.")
    if advice.unused_columns:
        say(f"Columns of the record not used: {', '.join(advice.unused_columns)}.")
    for name, heading in zip(_OF_RECORD, _HEADINGS, strict=False):  # the rest have warnings
        if len(rows := getattr(advice, name)):
            say(f"Rows {heading}: {listed(rows)}.")
    say(*(f"WARNING: {warning}" for warning in advice.warnings))
    if np.isnan(advice.decisions.risk).any():
        say("A risk that is not shown is not yet known.")
    say(promise(config))
    if isinstance(config.guarantee, OverdoseCount) and len(new):
        pending = int(np.count_nonzero(advice.decisions.dose)) + len(advice.waiting_for)
        size = advice.state.counts.policy_dosed + len(advice.held_back) + pending
        say(f"{config.guarantee.promise_for(size, pending)[:-1]}, with these doses and {pending:,} pending at once.")
    say(DISCLAIMER)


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
        raise hd.ConfigError("an audit needs --threshold and --delta, or --design")
    terms = functools.partial(hd.audit, threshold=threshold, delta=delta, baseline=baseline, false_alarm=false_alarm)
    config = None if design is None else hd.read_design(design)
    found = terms(log, config, by=o.subgroups(by), covariates=covariate or None, dose=dose, toxicity=toxicity)
    if as_json:
        findings = [attrs.asdict(f) | {"rate": f.rate, "verdict": f.verdict.value} for f in found.findings]
        rest = attrs.asdict(found, filter=attrs.filters.exclude("overall", "by_dose", "subgroups"))
        print_json({"verdict": found.verdict.value, "findings": findings} | rest)
    else:
        _print_audit(found)


def _print_audit(found: hd.Audit) -> None:
    rows = []
    for f in found.findings:
        sizes, rate = map("{:,}".format, (f.patients, f.overdoses, f.unknown)), f"{f.rate:.2%}" * bool(f.patients)
        rows.append([f.group, *sizes, rate, f"{f.evidence:.3g}", f"{f.needed:,.0f}", f.verdict.value])
    print_grid(["group", "dosed", "overdosed", "unknown", "rate", "evidence", "needed", "verdict"], rows)
    known = f"{found.overall.patients - found.overall.unknown:,} of {found.overall.patients:,}"
    verdicts = {
        hd.Verdict.EXCEEDED: f"EXCEEDED: the overdose rate is above {found.delta:g} in the groups marked.",
        hd.Verdict.COMPATIBLE: f"Compatible with an overdose rate of {found.delta:g}. That is no proof of safety.",
        hd.Verdict.INCONCLUSIVE: f"No verdict: too little to judge, with outcomes for {known} doses.",
        hd.Verdict.NO_OUTCOMES: "No verdict: no dosed patient has an outcome yet.",
    }
    say(verdicts[found.verdict])
    if found.external:
        counts = f"{found.external:,} external doses, of which {found.external_overdoses:,} overdosed"
        say(f"{'WARNING: ' * bool(found.external_overdoses)}Not judged: {counts}.")
    if found.undosed_readings:
        counts = f"{found.undosed_readings:,}, with {found.undosed_past_threshold:,} past the threshold"
        say(f"{'WARNING: ' * bool(found.undosed_past_threshold)}Readings after a zero dose: {counts}.")
    say(f"Counted as not overdosed: {found.pending:,} pending and {found.lost:,} lost.")
    say(f"Left out: {found.undosed:,} zero doses.", *found.notes)
    say(f"An overdose is a reading {'under' if found.low_is_bad else 'above'} {found.threshold:g}.")
    slope = found.proportionality
    figures = "" if np.isnan(slope.slope) else f"{slope.slope:.3f} (95% interval {slope.low:.3f} to {slope.high:.3f}); "
    say(f"Slope of log toxicity on log dose: {figures}{slope.note}.")
