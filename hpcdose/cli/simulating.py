"""`hpcdose simulate` and `hpcdose replay`."""

import bisect
import re
from concurrent.futures import Executor
from pathlib import Path
from typing import Annotated, Literal, cast

import numpy as np
import typer
lazy from distributed import Client

import hpcdose as hd

from ..errors import needs
from ..policy import baselines_of, design_from, read_toml
from ..reports.report import check_figure, check_folder
from ..simulation.simulating import Options
from ..simulation.studies import study_from
from ..tables import key
from ..trials.record.read import ADVICE_COLUMNS, TRIAL_COLUMNS
from . import options as o
from .printing import print_json, print_results, progress_bar, say

_ENOUGH = 100_000  # patients, to find the best fixed dose
_IN_THE_FILE = "{} cannot be used with a file; set it in the file"
_TRIALS: o.Table = {
    "rounds": (int, "Patients, or visits, in each trial."),
    "trials": (int, "How many trials to run."),
    "seed": (int, "The same seed gives the same result; 0 by default."),
    "cohort": (int, "Patients dosed together; 1 by default."),
    "delay": (int, "An outcome arrives after this many more patients; 0 by default."),
}
_SCENARIO: o.Table = {
    "scenario": (Literal["sphere", "bump", "log_normal", "superlinear"], "sphere, or log_normal for calibrated."),
    "true_noise": (float, "The scenario's noise, if not what the design states."),
    "assay_noise": (float, "The deviation of noise in a toxicity reading at any dose. A design of options states it."),
}
_VISITS: o.Table = {
    "visits": (int, "How many times each patient comes."),
    "apart": (int, "New patients who start between one patient's visits; 0 by default."),
    "variation": (float, "The deviation of log toxicity from visit to visit."),
    "drift": (float, "The deviation of its lasting step before each return."),
    "carry_over": (float, "The share of an exposure that lasts to the next reading."),
}
_OUTPUT: o.Table = {
    "baselines": (bool, "Add the oracle, and the best safe fixed dose or the policy that is safe only in expectation."),
    "fixed_dose": (float, "Add a comparator that gives everyone this dose."),
    "workers": (int, "Threads; all cores by default."),
    "plot": (Path, "Save a figure: .png, .svg or .pdf."),
    "overwrite": o.Overwrite,
    "as_json": o.Json,
}


@o.taking({**o.DESIGN, **_SCENARIO, **_VISITS, **_TRIALS, **_OUTPUT, "scheduler": (str, "A Dask cluster's address.")})
def simulate(
    context: typer.Context,
    file: Annotated[Path | None, typer.Argument(help="A study's TOML file, or a design's.", show_default=False)] = None,
    dim: Annotated[int | None, o.option("Covariates for each patient; 10 by default.")] = None,
    risks: Annotated[str | None, o.option("A yes/no scenario: the risk at each level, such as 0.1,0.3,0.5.")] = None,
    out: Annotated[Path | None, o.option("A study's folder; by default, its name and '-results'.")] = None,
    **_: object,
) -> None:
    """Run simulated trials (by default 100, of 1,000 patients), or a whole design study with its report."""
    if file is None:
        config = o.config_from(context, (0 if risks else 10) if dim is None else dim)
    else:
        o.refuse(o.given(context, *o.DESIGN, "dim"), _IN_THE_FILE)
        if {"designs", "scenarios"} & {*(data := read_toml(file))}:
            o.refuse(o.given(context, *_SCENARIO, *_VISITS, "risks", "baselines", "fixed_dose"), _IN_THE_FILE)
            study = study_from(data | o.given(context, *_TRIALS), file.parent)
            return _run_study(context, study, out or Path(f"{file.stem}-results"))
        config = design_from(data, "")
    o.refuse(o.given(context, "out"), "{} is for a study file; here, use --json or --plot")
    patients = _scenario(context, config)
    if returning := o.given(context, *_VISITS):
        o.refuse(() if "visits" in returning else returning, "{} is for patients who return; add --visits")
        patients = hd.Visits(patients, **returning)  # type: ignore[arg-type]
    return _run(context, config, patients, {"rounds": 1000, "trials": 100, "executor": _cluster(context)})


@o.taking({**o.DESIGN, "assay_noise": _SCENARIO["assay_noise"], "apart": _VISITS["apart"], **_TRIALS, **_OUTPUT})
def replay(
    context: typer.Context,
    table: Annotated[Path, typer.Argument(help="Patients' covariates and outcomes.")],
    design: o.DesignFile = None,
    covariate: o.Covariates = None,
    patient: Annotated[str | None, o.option("The column that says whose visit each row is.")] = None,
    order: Annotated[str | None, o.option("The column that gives the dosing order, or 'rows'.")] = None,
    toxicity: Annotated[str, o.option("Its column, if not 'toxicity'; or several, as in 'drop_{dose}'.")] = "toxicity",
    efficacy: Annotated[str | None, o.option("The same for efficacy, if not 'efficacy'.")] = None,
    dose: Annotated[str | None, o.option("The column of doses at which each row's outcomes were seen.")] = None,
    full_dose: Annotated[float | None, o.option("The one dose of all the outcomes, if not the maximum.")] = None,
    shuffle: Annotated[bool, o.option("Shuffle the patients in each trial.", "--shuffle")] = False,
    by: o.By = None,
    **_: object,
) -> None:
    """Dose the patients of a real table. Unless you name the covariates, they are its other numeric columns."""
    typed, outcomes = context.params, [toxicity, efficacy or "efficacy", *filter(None, [dose])]
    if design is not None:
        o.refuse(o.given(context, *o.DESIGN, "covariate", "patient", "order"), _IN_THE_FILE)
        patients = hd.read_table(
            table, expect=[*outcomes, *(config := hd.read_design(design))._setup.covariate_columns]
        )
    else:
        patients = hd.read_table(table, expect=[*outcomes, *(covariate or ())])
        names = covariate or _other_numbers(patients, *outcomes, *filter(None, [patient, order]))
        config = o.config_from(context, len(names), names)
    if (typed["trials"] or 1) > 1 and not (shuffle or typed["assay_noise"] or config.model.is_random):
        raise hd.ConfigError("without --shuffle every trial is the same one; add it, or drop --trials")
    # The design's curve stands in only where the patients have none of their own.
    harm, benefit = (hd.Proportional() if "{dose}" in name else config.stated_curve for name in outcomes[:2])
    full_dose = typed["max_dose"] if full_dose is None and typed["levels"] else full_dose
    response = hd.Response(full_dose=full_dose, efficacy=benefit, toxicity=harm, assay_noise=typed["assay_noise"])
    options = o.given(context, "toxicity", "efficacy", "dose", "shuffle", "apart")
    scenario = hd.replay_scenario(config, patients, by=o.subgroups(by), response=response, **options)  # type: ignore[arg-type]
    if not typed["as_json"]:
        say(f"Covariates: {', '.join(config._setup.covariate_columns) or 'none'}.")
        if dose is None and not scenario.response.doses:
            say(f"The table's outcomes are taken to be at a dose of {full_dose or config.doses.maximum:g}.")
    say(*patients.notes, stderr=True)
    _run(context, config, scenario, {})


def _scenario(context: typer.Context, config: hd.Config) -> hd.Scenario:
    """The stated risks, or patients whose outcomes grow as the design says, or else in proportion to the dose."""
    if risks := context.params["risks"]:
        o.refuse(o.given(context, *_SCENARIO), "--risks states the whole scenario; remove {}")
        return hd.Risks(doses=[*config.doses.levels], risks=o.numbers(risks, "--risks"))
    typed, dim, assumed, curve = context.params, config.model.dim or 0, config.guarantee, config.stated_curve
    name, noise = typed["scenario"] or ("log_normal" if assumed.margin is None else "sphere"), typed["true_noise"]
    assay_noise = assumed.assay_noise if typed["assay_noise"] is None else typed["assay_noise"]
    harm = hd.Power(2) if name == "superlinear" else curve
    response = hd.Response(full_dose=typed["max_dose"], efficacy=curve, toxicity=harm, assay_noise=assay_noise)
    if name in ("log_normal", "superlinear"):
        median = 2 * abs(config.threshold - baselines_of(config, np.zeros((1, dim))).item())
        return hd.LogNormal(dim=dim, median=median, spread=0.3 if noise is None else noise, response=response)
    if noise is None and assumed.margin is None:
        raise hd.ConfigError(f"the {name} scenario needs --true-noise, since this design states no noise")
    law = hd.Gaussian(assumed.toxicity_noise if noise is None else noise)  # type: ignore[union-attr]
    return (hd.Sphere if name == "sphere" else hd.Bump)(dim=dim, noise=law, response=response)


def _other_numbers(table: hd.Table, *taken: str) -> list[str]:
    """The columns of numbers that are not outcomes, and do not say who a patient is or when they came."""
    known = *taken, "id", "date", *TRIAL_COLUMNS, *ADVICE_COLUMNS, *table.hidden_names
    pattern = "|".join(re.escape(key(name)).replace(re.escape("{dose}"), r"[\d.]+") for name in known)
    others = sorted((name for name in table.names if not re.fullmatch(pattern, key(name))), key=key)
    if left_out := [name for name in others if not table.holds_numbers(name)]:
        say(f"Left out, as they hold no numbers: {', '.join(left_out)}. For categories, use --design.", stderr=True)
    return [name for name in others if name not in left_out]


def _best_fixed_dose(config: hd.Config, scenario: hd.Scenario, options: Options) -> hd.FixedDose:
    """The highest dose for everyone that, in hindsight, overdoses at most delta of them. Else the lowest dose."""
    grid = np.geomspace(config.doses.maximum / 1e4, config.doses.maximum, 2000).tolist()
    doses = config.doses.levels or sorted({min(float(f"{dose:.2g}"), grid[-1]) for dose in grid})
    rounds = min(options.get("rounds") or 0, _ENOUGH)
    brief = options | ({"rounds": rounds, "trials": min(options.get("trials", 1), _ENOUGH // rounds)} if rounds else {})
    designs = [hd.FixedDose(config, dose=dose) for dose in doses]
    safe = bisect.bisect(designs, config.delta, key=lambda one: hd.simulate(one, scenario, **brief).overdose_rate.mean)
    return designs[max(safe - 1, 0)]


def _run(context: typer.Context, config: hd.Config, scenario: hd.Scenario, usual: Options) -> None:
    typed, options = context.params, cast(Options, usual | o.given(context, *_TRIALS, "workers"))
    if typed["plot"]:  # fail before the work, not after it
        check_figure(
            typed["plot"], [*map(str, o.given(context, "file", "table", "design").values())], typed["overwrite"]
        )
    designs: dict[str, hd.Design] = {type(config.model).__name__.lower(): config}
    with progress_bar() as progress:
        if typed["baselines"] and config.guarantee.margin is not None:
            designs["in expectation"] = hd.InExpectation(config)
        elif typed["baselines"] and typed["fixed_dose"] is None:
            designs["best fixed dose"] = _best_fixed_dose(config, scenario, options)
        designs |= {"oracle": hd.Oracle(config)} if typed["baselines"] else {}
        designs |= {} if (dose := typed["fixed_dose"]) is None else {"fixed dose": hd.FixedDose(config, dose=dose)}
        results = hd.simulate(designs, scenario, **options | {"progress": progress})
    if typed["as_json"]:
        print_json({name: result.as_dict() for name, result in results.items()})
    else:
        print_results(results)
    if typed["plot"]:
        hd.plot(results, typed["plot"], overwrite=bool(typed["overwrite"]))


@needs("cluster")
def _cluster(context: typer.Context) -> Executor | None:
    if (address := context.params["scheduler"]) is None:
        return None
    try:
        client = context.with_resource(Client(address, set_as_default=False, timeout=10))
    except (OSError, ValueError) as error:
        raise hd.ConfigError(f"cannot reach a Dask scheduler at {address} ({error}); check the address") from None
    return cast(Executor, client.get_executor(pure=False))


def _run_study(context: typer.Context, study: hd.Study, folder: Path) -> None:
    o.refuse(o.given(context, "plot"), "a study's figures are in its report; remove {}")
    check_folder(study, folder, overwrite=(overwrite := bool(context.params["overwrite"])))
    with progress_bar() as progress:
        options = {"executor": _cluster(context), "progress": progress, "workers": context.params["workers"]}
        done = hd.run_study(study, checkpoints=folder / "checkpoints", **options)
    hd.write_report(done, folder, overwrite=overwrite)
    if context.params["as_json"]:
        return print_json({name: {n: r.as_dict() for n, r in row.items()} for name, row in done.results.items()})
    for name, results in done.results.items():
        say("", f"Scenario: {name}")
        print_results(results)
    return say("", f"Wrote {folder / 'report.html'} and {folder / 'results.csv'}.")
