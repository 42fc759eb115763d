"""`hpcdose recommend`."""

import decimal
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from ..arrays import Floats
from ..files import check_output
from ..models.guarantees import OverdoseCount
from ..policy.config import covariate_columns
from ..policy.design_files import read_design
from ..policy.inputs import opened
from ..reports.wording import DISCLAIMER, promise
from ..tables.cells import Column, as_text, key
from ..tables.delimited import check_csv_name, write_csv
from ..tables.reading import file_and_sheet
from ..tables.table import Table, listed
from ..trials.recommend import Recommendation
from ..trials.record.read import ADVICE_COLUMNS, table_of
from . import options as o
from .printing import print_grid, print_json, say
from .uncompiled import recommend_promptly

MOST_PRINTED = 200
_FORECASTS = ("expected_toxicity", "upper_toxicity", "next_level", "next_level_risk")
_WORDS = ("recommendation_reason", "recommendation_explanation", "recommendation_warnings")
# What only the record can say. A new patient's column of such a name must not pass for it.
TO_FILL = ("dose", "toxicity", "efficacy", "lost", "reported")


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
    config = read_design(design)
    if out is not None:
        check_csv_name(out)
        inputs = [file_and_sheet(given)[0] for given in (design, record, patients)]
        check_output(out, inputs=inputs, overwrite=overwrite)
    covariates = covariate_columns(config)
    so_far = table_of(opened(record, config, ("dose", "toxicity")), "the record")
    new = table_of(opened(patients, config), "the new patients").visible()
    advice = recommend_promptly(config, so_far, new, seed)

    own = _own_columns(new)
    if out is not None:
        _write(out, advice, so_far, new, own, overwrite)
    # Whatever is not a covariate may say who the patient is.
    keys = set(map(key, covariates))
    others = {name: cells for name, cells in own.items() if key(name) not in keys}
    if as_json:
        print_json(_as_dict(advice, new, others))
    else:
        first = sorted(others, key=lambda name: key(name) != key(config.patient))[:4]
        _print(advice, {"row": new.rows} | {name: others[name] for name in first}, so_far, new)


def _own_columns(new: Table) -> dict[str, Column]:
    """The new patients' visible columns, under names that cannot be mistaken for ours."""
    own: dict[str, Column] = {}
    for name, cells in zip(new.names, new.cells, strict=True):
        clashes = key(name) in (*TO_FILL, "reason", "row") or (key(name) == "sequence" and new.holds_numbers(name))
        if name not in new.hidden_names and key(name) not in ADVICE_COLUMNS and not (clashes and new.is_blank(name)):
            label = f"supplied_{name}" if clashes else name
            while label in own or (clashes and label in new):
                label += "_"
            own[label] = cells
    return own


def rounded_down(dose: float) -> str:
    """Six digits of a dose. Someone may give what is printed, so it is never rounded up."""
    return f"{decimal.Context(6, decimal.ROUND_DOWN).create_decimal(repr(dose)).normalize():f}"


def _figures(advice: Recommendation, rows: slice = slice(None), mark: str = ".") -> dict[str, list[str]]:
    def texts(numbers: Floats, form: Callable[[float], str] = "{:.3g}".format) -> list[str]:
        values, index = np.unique(numbers[rows], return_inverse=True)
        written = [form(value).replace(".", mark) if abs(value) < np.inf else "" for value in values.tolist()]
        return [written[place] for place in index.tolist()]

    def reading(value: float) -> str:
        return f"{value:.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"

    figures = {
        "recommended_dose": texts(advice.decisions.dose, rounded_down),
        "overdose_risk": texts(advice.decisions.risk, "{:.3f}".format),
        "expected_toxicity": texts(advice.expected_toxicity, reading),
        "upper_toxicity": texts(advice.upper_toxicity, reading),
    }
    if advice.state.config.doses.levels:
        figures["next_level"] = texts(advice.next_level, rounded_down)
        figures["next_level_risk"] = texts(advice.next_level_risk, "{:.3f}".format)
    if advice.state.config.patient or advice.returning.any():
        last = zip(advice.last_side[rows].tolist(), texts(advice.last_toxicity, "{:.6g}".format), strict=True)
        figures["new_or_returning"] = np.where(advice.returning[rows], "returning", "new").tolist()
        figures["last_dose"] = texts(advice.last_dose, "{:.6g}".format)
        figures["last_toxicity"] = [
            "BLQ" if (side, text) == (-1, "0") else ("", ">", "<")[side] + text for side, text in last
        ]
    return figures


def _words(advice: Recommendation) -> tuple[list[str], list[str]]:
    """Each patient's reason and its explanation."""
    decisions = advice.decisions
    kinds = [(reason, decisions.causes.get(row)) for row, reason in enumerate(decisions.reason.tolist())]
    examples = {kind: decisions[row] for kind, row in dict(zip(kinds, itertools.count())).items()}
    words = {kind: (str(decision.reason), decision.explanation) for kind, decision in examples.items()}
    return [words[kind][0] for kind in kinds], [words[kind][1] for kind in kinds]


def _write(
    path: Path, advice: Recommendation, record: Table, new: Table, own: dict[str, Column], overwrite: bool
) -> None:
    """The record's columns in its order, so that the rows can be pasted into it, and then the rest."""
    mark = new.decimal_mark or ("," if new.separator == ";" else ".")
    columns: dict[str, Sequence[str | int]] = {name: as_text(cells).tolist() for name, cells in own.items()}
    if "sequence" not in record or record.holds_numbers("sequence") or record.is_blank("sequence"):
        columns["sequence"] = range(advice.next_sequence, advice.next_sequence + len(new))
    words = (
        *_words(advice),
        [
            " ".join([f"For this patient, {caution}."] * bool(caution) + [*advice.warnings])
            for caution in advice.cautions
        ],
    )
    figures = _figures(advice, mark=mark)
    columns |= {"recommended_dose": figures.pop("recommended_dose"), _WORDS[0]: words[0], **figures}
    columns |= dict(zip(_WORDS, words, strict=True))

    by_key, blank = {key(name): cells for name, cells in columns.items()}, [""] * len(new)
    names = [name for name in record.names if name not in record.hidden_names and key(name) != "checksum"]
    taken = set(map(key, names))
    names += [name for name in columns if key(name) not in taken]
    rows = zip(*(by_key.get(key(name), blank) for name in names), strict=True)
    write_csv(path, itertools.chain([names], rows), new.separator, overwrite=overwrite)


def _as_dict(advice: Recommendation, new: Table, others: dict[str, Column]) -> dict[str, object]:
    decisions, rows, (reasons, explanations) = advice.decisions, range(len(new)), _words(advice)
    texts = {name: as_text(cells).tolist() for name, cells in others.items()}
    columns = {
        "row": new.rows.tolist(),
        "labels": [{name: cells[row] for name, cells in texts.items()} for row in rows],
        "sequence": [advice.next_sequence + row for row in rows],
        **{n: getattr(decisions, n).tolist() for n in ("dose", "max_safe_dose", "efficacy_bound", "toxicity_bound")},
        "risk": decisions.risk.tolist(),
        "reason": reasons,
        "cause": [decisions.causes.get(row, "") for row in rows],
        "explanation": explanations,
        **{
            name: getattr(advice, name).tolist()
            for name in (*_FORECASTS, "returning", "last_dose", "last_toxicity", "last_side")
        },
        "caution": advice.cautions,
    }
    of_record = ("waiting_for", "held_back", "lost", "unlearnt_overdoses", "zero_readings", "surprising", "moved")
    return {
        "patients": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        "warnings": advice.warnings,
        **{name: getattr(advice, name).tolist() for name in of_record},
        "unused_columns": advice.unused_columns,
        "guarantee": promise(advice.state.config),
    }


def _print(advice: Recommendation, labels: dict[str, Column], record: Table, new: Table) -> None:
    first, (reasons, explanations) = slice(MOST_PRINTED), _words(advice)
    figures = {name.replace("_", " "): cells for name, cells in _figures(advice, first).items() if any(cells)}
    columns = {name: as_text(cells[first]).tolist() for name, cells in labels.items()}
    columns |= {"dose": figures.pop("recommended dose", []), "reason": reasons[first], **figures}
    columns |= {"warning": [*advice.cautions[first]]} if any(advice.cautions[first]) else {}
    print_grid([*columns], zip(*columns.values(), strict=True), whole="dose")
    if len(new) > MOST_PRINTED:
        say(f"These are the first {MOST_PRINTED} of {len(new):,} patients; for all, use --out or --json.")
    for reason, explanation in sorted(set(zip(reasons, explanations, strict=True))):
        say(f"{reason}: {explanation}")
    for table, what in ((record, "The record"), (new, "The new patients")):
        if ", sheet " in table.origin:
            say(f"{what}: {table.origin}.")
    say(f"Rows of the record learnt from: {advice.state.counts.patients:,}.")
    if advice.unused_columns:
        say(f"Columns of the record not used: {', '.join(advice.unused_columns)}.")
    for rows, what in (
        (advice.waiting_for, "Rows waiting for an outcome:"),
        (advice.held_back, "Rows held back until those arrive:"),
        (advice.lost, "Rows left out as lost:"),
        (advice.moved, "Rows moved by their dates:"),
    ):
        if len(rows):
            say(f"{what} {listed(rows)}.")
    for warning in advice.warnings:
        say(f"WARNING: {warning}")
    if np.isnan(advice.decisions.risk).any():
        say("A risk that is not shown is not yet known.")
    say(promise(advice.state.config))
    if isinstance(guarantee := advice.state.config.guarantee, OverdoseCount) and len(new):
        patients = int(np.count_nonzero(advice.decisions.dose)) + advice.state.counts.policy_dosed
        say(f"With these doses: {guarantee.promise_for(patients)} Add the most outcomes ever pending at once.")
    say(DISCLAIMER)
