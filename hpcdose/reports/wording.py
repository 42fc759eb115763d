"""Designs, scenarios and what they promise, in words and with their units. The command line shares some."""

import re
from collections.abc import Mapping
from typing import cast

import numpy as np

from ..models.interface import OverdoseCount
from ..policy import Config
from ..settings.plain import FUNCTION, Plain, describe
from ..simulation.designs import Custom, Design, FixedDose, InExpectation, Oracle, config_of
from ..simulation.results import Result
from ..simulation.scenarios import Replay, Scenario, Visits

DISCLAIMER = "Research software, not a medical device."
# What is not listed here is shown under its own name. A kind with no braces is followed by its fields.
_KINDS = {
    "dose_range": "any, up to {maximum}",
    "dose_levels": "{levels}, or nothing",
    "proportional": "in proportion to the dose",
    "power": "as the dose to the power {exponent}",
    "hill": "along a Hill curve of exponent {exponent}, which is half way up at {half_dose}",
    "sub_gaussian": "sub-Gaussian, with constant {scale}",
    "gaussian": "normal, with standard deviation {scale}",
    "bounded": "from {low} to {high}",
    "known_noise": "your own, with sub-Gaussian constant {scale}",
    "uniform": "uniform, within ± {half_width}",
    "two_point": "a jump of {size}, with a chance of {probability}",
    "brake": "stops dosing if the outcomes refute the design; it is set for a {false_alarm} chance of a false alarm",
    "categorical": "{name} ({categories})",
    "optimism": "dose whoever may benefit",
    "calibrated": "Calibrated, which learns its margin from the patients so far",
    "linear": "linear in the covariates",
    "finite": "one of a list of candidate functions",
    "smooth": "a smooth function of the covariates",
    "sphere": "simulated, with outcomes that are linear in the covariates",
    "bump": "simulated, with outcomes that peak for one kind of patient",
    "assumed": "simulated, so as to meet a model's own assumptions",
    "log_normal": "simulated, with skewed (log-normal) toxicity",
    "risks": "simulated, each with a toxicity or not",
}
_LABELS = {
    "threshold": "an overdose is a reading past",
    "baseline": "reading with no drug",
    "per": "the start and the steps are per unit of",
    "delta": "overdose risk allowed (δ)",
    "curve": "outcomes are taken to grow",
    "dim": "values that describe a patient",
    "start_dose": "starting dose",
    "max_step": "largest step up, as a multiple of the dose tolerated",
    "target": "reading aimed for",
    "norm_bound": "bound on the size of the covariates' effects",
    "assay_noise": "noise in each reading",
    "noise": "noise at full dose",
    "groups": "further groups protected",
    "patient": "column that names a returning patient",
    "order": "what gives the dosing order",
    "median": "median effect on the reading at full dose",
    "variation": "standard deviation of log toxicity that the covariates explain",
    "spread": "standard deviation of log toxicity that they do not",
    "risks": "risk of a toxicity at each dose",
    "shares": "relative sizes of the groups",
    "correlation": "correlation of the two noises",
}
_DOSES = frozenset({"maximum", "levels", "start_dose", "half_dose", "full_dose", "doses"})
_TOXICITIES = frozenset({"threshold", "baseline", "detection_limit", "target", "median", "assay_noise", "noise"})
_CHANCES = frozenset({"delta", "false_alarm", "estimation_risk", "probability", "risks"})
_USUAL = {"centre": (0,), "scale": (1,), "low": (None,), "high": (None,)}
type Units = tuple[str, str]  # of a dose and of a reading; each is empty, or starts with a space
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """A user's text, with its control characters spelt out."""
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], text)


def promise(design: Design, dose_unit: str = "") -> str:
    match design:
        case Config():
            return design.guarantee.promise
        case InExpectation():
            return "A comparator that holds only the mean toxicity under the threshold."
        case Oracle():
            return "A comparator that knows the truth. No real trial can run it."
        case FixedDose():
            return f"A comparator that gives everyone {design.dose:g}{dose_unit}. It promises nothing."
        case Custom():
            return "Your own policy. hpcdose promises nothing for it."


def count_note(result: Result) -> str:
    """A bound on the count of overdoses as a number, for trials of this size and timing. It starts with a space."""
    if not (isinstance(result.design, Config) and isinstance(guarantee := result.design.guarantee, OverdoseCount)):
        return ""
    delay, cohort = cast(dict[str, int], result.settings["delay"]), cast(int, result.settings["cohort"])
    return " " + guarantee.promise_for(int(result.so_far.rounds[-1]), cohort - 1 + delay["patients"] + delay["extra"])


def has_one_order(result: Result) -> bool:
    """Whether every trial met a table's patients in the same order. More trials then show no more patients."""
    scenario = result.settings["scenario"]
    while isinstance(scenario, dict) and scenario["kind"] == "visits":
        scenario = scenario["scenario"]
    return isinstance(scenario, dict) and scenario["kind"] == "replay" and not scenario["shuffle"]


def order_note(results: Mapping[str, Result]) -> str:
    """What to say of several trials on an unshuffled table, or nothing."""
    first = next(iter(results.values()))
    if (trials := first.settings["trials"]) == 1 or not has_one_order(first):
        return ""
    courses = {name: (result.by_round.dose, result.by_round.overdose_rate) for name, result in results.items()}
    repeated = [name for name, pair in courses.items() if all((each.spread <= 1e-5 * each.mean).all() for each in pair)]
    whose = "" if len(repeated) == len(results) else f" of {', '.join(repeated)}"
    copies = f", so the {trials:,} trials{whose} are one trial repeated" if repeated else ""
    return f"Every trial meets the table's patients in the same order{copies}. Shuffle them to learn from more trials."


def _words(name: str, data: Plain, units: Units, inherited: str = "") -> str:
    units = (units[0], "") if name == "efficacy" else units
    unit = units[0] if name in _DOSES else units[1] if name in _TOXICITIES else "%" if name in _CHANCES else inherited
    if isinstance(data, list):
        return ("; " if name == "covariates" else ", ").join(_words("", item, units, unit) for item in data)
    if isinstance(data, int | float) and not isinstance(data, bool):
        return f"{data * (100 if unit == '%' else 1):g}{unit}"
    if not isinstance(data, dict):
        return {FUNCTION: "your own function", "yes_no": "yes or no", True: "yes", False: "no"}.get(data, str(data))
    if name in ("groups", "risks"):
        joint = ", cut at " if name == "groups" else ": "
        return "; ".join(by + joint + _words("", each, units, unit) if each else by for by, each in data.items())
    if "{" in (template := _KINDS.get(str(data["kind"]), "")):
        return template.format_map({field: _words(field, item, units, unit) for field, item in data.items()})
    if data["kind"] == "numeric":
        limits = [f"{at} {data[at]:g}" for at in ("centre", "scale", "low", "high") if data[at] not in _USUAL[at]]
        return str(data["name"]) + (f" ({', '.join(limits)})" if limits else "")
    (_, heading), *fields = _rows("", data, units).items()
    listed = "; ".join(map(": ".join, fields))
    return listed if name in ("efficacy", "toxicity") else heading + (f" ({listed})" if listed else "")


def _rows(heading: str, data: Plain, units: Units) -> dict[str, str]:
    """The kind under this heading, and then each field that is stated."""
    assert isinstance(data, dict)
    stated = {name: item for name, item in data.items() if name != "kind" and (item or name == "threshold")}
    rows = {_LABELS.get(name, name.replace("_", " ")): _words(name, item, units) for name, item in stated.items()}
    return {heading: _KINDS.get(str(data["kind"]), str(data["kind"]).replace("_", " "))} | rows


def design_rows(design: Design, units: Units) -> dict[str, str]:
    config, data = config_of(design), cast(dict[str, Plain], describe(config_of(design)))
    if not isinstance(design, Config | InExpectation):  # the others take only these from their config
        return _rows("", {name: data[name] for name in ("kind", "threshold", "delta", "baseline", "doses")}, units)
    model, rows = _rows("model", data.pop("model"), units), _rows("", data, units)
    brake = f"{rows['brake']}. {config.guarantee.of_false_alarms}" if config is design and config.brake else "none"
    return rows | {"brake": brake, _LABELS["curve"]: rows.get(_LABELS["curve"], "along a curve that is learnt")} | model


def scenario_rows(scenario: Scenario, units: Units, *, efficacy: bool) -> dict[str, str]:
    if isinstance(scenario, Visits):
        return scenario_rows(scenario.scenario, units, efficacy=efficacy) | {
            "visits": f"{scenario.visits} for each patient, {scenario.apart} new patients apart",
            "standard deviation of log toxicity from visit to visit": f"{scenario.variation:g}",
            "lasting change in it at each return": f"mean {scenario.trend:g}, standard deviation {scenario.drift:g}",
            "share of an exposure that lasts to the next reading": f"{100 * scenario.carry_over:g}%",
        }
    if not isinstance(data := describe(scenario), dict):
        return {"patients": "from your own scenario"}
    response = cast(dict[str, Plain], data.pop("response", {"kind": ""}))
    rows = _table_rows(scenario, units) if isinstance(scenario, Replay) else _rows("patients", data, units)
    for name in [name for name in ("toxicity", "efficacy")[: 1 + efficacy] if name in response]:
        is_shared = getattr(getattr(scenario, name, np.zeros(0)), "ndim", 0) == 1
        rows[f"{name} grows"] = _words(name, response[name], units) if is_shared else "along each patient's own curve"
    return rows | _rows("", {name: response.get(name) for name in ("kind", "full_dose", "assay_noise")}, units)


def _table_rows(table: Replay, units: Units) -> dict[str, str]:
    (name, column), people = table.origin, "" if table.patient is None else f" visits of {table.patient.max() + 1:,}"
    apart = f", with a patient's visits {table.apart} new patients apart" if table.apart else ""
    return {
        "patients": f"{f'{name}, ' if name else ''}a table of {len(table.contexts):,}{people} patients",
        "outcome": column and f"the column “{column}”" + (units[1] and f", in{units[1]}"),
        "order": ("shuffled for each trial" if table.shuffle else "as in the table") + apart,
    }
