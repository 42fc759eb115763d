"""Designs, scenarios and what they promise, in words and with their units. The command line shares some."""

import re
from collections.abc import Mapping
from typing import NamedTuple, assert_never, cast

import numpy as np

from ..models.guarantees import OverdoseCount
from ..policy.config import Config
from ..settings.plain import FUNCTION, Plain, describe
from ..simulation.designs import Custom, Design, FixedDose, InExpectation, Oracle, config_of
from ..simulation.plan import Delay
from ..simulation.results import Result
from ..simulation.scenarios.patients import Scenario
from ..simulation.scenarios.synthetic import Risks
from ..simulation.scenarios.tables import Replay
from ..simulation.scenarios.visits import Visits

DISCLAIMER = "Research software, not a medical device."
# A kind or a field that is not listed here is shown under its own name.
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
    "intercept": "a constant",
    "optimism": "dose whoever may benefit",
    "thompson": "Thompson sampling",
}
_HEADINGS = {
    "calibrated": "Calibrated, which learns its margin from the patients so far",
    "linear": "linear in the covariates",
    "finite": "one of a list of candidate functions",
    "smooth": "a smooth function of the covariates",
    "tight": "the tighter of the two",
    "paper": "the paper's",
    "rbf": "squared exponential",
    "matern": "Matérn",
    "sphere": "simulated, with outcomes that are linear in the covariates",
    "bump": "simulated, with outcomes that peak for one kind of patient",
    "assumed": "simulated, so as to meet a model's own assumptions",
    "log_normal": "simulated, with skewed (log-normal) toxicity",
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
    "scale": "scale of a reading",
    "target": "reading aimed for",
    "norm_bound": "bound on the size of the covariates' effects",
    "evaluate": "candidates",
    "confidence": "confidence set",
    "assay_noise": "noise in each reading",
    "noise": "noise at full dose",
    "groups": "further groups protected",
    "patient": "column that names a returning patient",
    "order": "what gives the dosing order",
    "median": "median effect on the reading at full dose",
    "variation": "standard deviation of log toxicity that the covariates explain",
    "spread": "standard deviation of log toxicity that they do not",
    "correlation": "correlation of the two noises",
    "full_dose": "full dose",
}
_DOSES = frozenset({"maximum", "levels", "start_dose", "half_dose", "full_dose"})
_TOXICITIES = frozenset({"threshold", "baseline", "detection_limit", "target", "median", "assay_noise", "noise"})
_CHANCES = frozenset({"delta", "false_alarm", "estimation_risk", "probability"})
_SIZES_OF_NOISE = frozenset({"scale", "low", "high", "half_width", "size"})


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


class Units(NamedTuple):
    """Each is empty, or starts with a space."""

    dose: str
    toxicity: str


def _words(name: str, data: Plain, units: Units, inherited: str = "") -> str:
    units = units._replace(toxicity="") if name == "efficacy" else units
    unit = units.dose if name in _DOSES else units.toxicity if name in _TOXICITIES else inherited
    if isinstance(data, list):
        return ("; " if name == "covariates" else ", ").join(_words("", item, units) for item in data) + unit
    if isinstance(data, bool):
        return "yes" if data else "no"
    if isinstance(data, int | float):
        return f"{100 * data:g}%" if name in _CHANCES else f"{data:g}{unit}"
    if not isinstance(data, dict):
        return {FUNCTION: "your own function", "yes_no": "yes or no"}.get(str(data), str(data))
    kind, fields = str(data.get("kind", "")), _stated(data)
    if name == "groups":
        return "; ".join(f"{by}, cut at {_words('', cuts, units)}" if cuts else by for by, cuts in data.items())
    if kind in _KINDS:
        parts = {field: _words(field, item, units, unit * (field in _SIZES_OF_NOISE)) for field, item in data.items()}
        return _KINDS[kind].format_map(parts)
    if kind == "numeric":
        usual = {"name": data["name"], "scale": 1}
        limits = [f"{field} {_words('', item, units)}" for field, item in fields.items() if item != usual.get(field)]
        return str(data["name"]) + (f" ({', '.join(limits)})" if limits else "")
    listed = "; ".join(f"{_label(field)}: {_words(field, item, units)}" for field, item in fields.items())
    if name in ("efficacy", "toxicity"):
        return listed
    return _HEADINGS.get(kind, kind.replace("_", " ")) + (f" ({listed})" if listed else "")


def _stated(data: Mapping[str, Plain]) -> dict[str, Plain]:
    return {
        name: item
        for name, item in data.items()
        if name != "kind" and (item or (item == 0 and name in ("low", "high", "threshold")))
    }


def _label(name: str) -> str:
    return _LABELS.get(name, name.replace("_", " "))


def _rows(heading: str, data: Plain, units: Units) -> dict[str, str]:
    assert isinstance(data, dict)
    rows = {heading: _HEADINGS.get(str(data["kind"]), str(data["kind"]))} if heading else {}
    return rows | {_label(name): _words(name, item, units) for name, item in _stated(data).items()}


def design_rows(design: Design, units: Units) -> dict[str, str]:
    config = config_of(design)
    data = describe(config)
    assert isinstance(data, dict)
    model = data.pop("model")
    rows = _rows("", data, units)
    if not isinstance(design, Config | InExpectation):  # the others take only these from their config
        return {
            label: rows[label] for label in map(_label, ("threshold", "delta", "baseline", "doses")) if label in rows
        }
    rows.setdefault(_label("curve"), "along a curve that is learnt")
    if config is not design or config.brake is None:
        rows["brake"] = "none"
    else:
        rows["brake"] += f". {config.guarantee.of_false_alarms}"
    return rows | _rows("model", model, units)


def scenario_rows(scenario: Scenario, units: Units, *, efficacy: bool) -> dict[str, str]:
    if isinstance(scenario, Visits):
        change = f"mean {scenario.trend:g}, standard deviation {scenario.drift:g}"
        return scenario_rows(scenario.scenario, units, efficacy=efficacy) | {
            "visits": f"{scenario.visits} for each patient, {scenario.apart} new patients apart",
            "standard deviation of log toxicity from visit to visit": f"{scenario.variation:g}",
            "lasting change in log toxicity at each return": change,
            "share of an exposure that lasts to the next reading": f"{100 * scenario.carry_over:g}%",
        }
    if isinstance(scenario, Risks):
        shares = np.array(scenario.shares or [1.0] * len(scenario.by_group))
        return {
            "patients": "simulated, each with a toxicity or not",
            "doses": _words("levels", [*scenario.doses], units),
        } | {
            f"risk at each, for {group} ({share:.0%} of patients)": ", ".join(
                _words("probability", risk, units) for risk in risks
            )
            for (group, risks), share in zip(scenario.by_group.items(), shares / shares.sum(), strict=True)
        }
    data = describe(scenario)
    if not isinstance(data, dict):
        return {"patients": "from your own scenario"}
    response = data.pop("response")
    assert isinstance(response, dict)
    rows = _table_rows(scenario, units) if isinstance(scenario, Replay) else _rows("patients", data, units)
    for name in ("toxicity", "efficacy")[: 1 + efficacy]:
        shared = np.ndim(getattr(scenario, name, [0])) == 1
        rows[f"{name} grows"] = _words(name, response[name], units) if shared else "along each patient's own curve"
    stated = _stated(response).keys() & {"full_dose", "assay_noise"}
    return rows | {_label(name): _words(name, response[name], units) for name in sorted(stated)}


def _table_rows(table: Replay, units: Units) -> dict[str, str]:
    size = f"{len(table.contexts):,}"
    if table.patient is not None:
        size += f" visits of {table.patient.max() + 1:,}"
    order = "shuffled for each trial" if table.shuffle else "as in the table"
    apart = f", with a patient's visits {table.apart} new patients apart" if table.apart else ""
    name, column = table.origin
    outcome = (
        {"outcome": f"the column “{column}”" + (f", in{units.toxicity}" if units.toxicity else "")} if column else {}
    )
    return {"patients": f"{f'{name}, ' if name else ''}a table of {size} patients", **outcome, "order": order + apart}


def timing(cohort: int, delay: Delay, units: Units) -> str:
    dosed = "one at a time" if cohort == 1 else f"in cohorts of {cohort}"
    arrives = f"after {delay.patients} more patients" if delay.patients else "at once"
    high = "half way to the threshold" if delay.above is None else f"{delay.above:g}{units.toxicity}"
    later = f", or {delay.extra} patients later if the reading is past {high}" if delay.extra else ""
    return f"Patients are dosed {dosed}. An outcome is known {arrives}{later}."
