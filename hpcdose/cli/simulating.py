"""`hpcdose simulate` and `hpcdose replay`."""

import bisect
import contextlib
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Annotated, cast

import attrs
import numpy as np
import typer

from ..errors import ConfigError
from ..extras import needs
from ..files import check_output
from ..policy.config import Config, baselines_of, covariate_columns
from ..policy.design_files import design_from, read_design, read_toml
from ..reports import plots
from ..reports.report import check_folder, write_report
from ..settings.assumptions import Gaussian
from ..settings.doses import Power, Proportional
from ..simulation.designs import Design, FixedDose, InExpectation, Oracle
from ..simulation.scenarios.patients import Response, Scenario, stated_dose
from ..simulation.scenarios.synthetic import Bump, LogNormal, Risks, Sphere
from ..simulation.scenarios.tables import replay_scenario
from ..simulation.scenarios.visits import Visits
from ..simulation.simulating import Options
from ..simulation.simulating import simulate as run_trials
from ..simulation.studies import Study, run_study, study_from
from ..tables.cells import key
from ..tables.reading import file_and_sheet, read_table
from ..tables.table import Table
from ..trials.record.read import ADVICE_COLUMNS, TRIAL_COLUMNS
from . import options as o
from .printing import print_json, print_results, progress_bar, say, warn

_OF_VISITS = ("visits", "apart", "variation", "drift", "carry_over")
_ENOUGH = 100_000  # patients, to find the best fixed dose


@o.with_trial_options
def simulate(
    context: typer.Context,
    file: Annotated[Path | None, typer.Argument(help="A study's TOML file, or a design's.", show_default=False)] = None,
    scenario: Annotated[o.ScenarioName | None, o.option("sphere by default; log_normal for calibrated.")] = None,
    dim: Annotated[int | None, o.option("Covariates for each patient; 10 by default.")] = None,
    true_noise: Annotated[float | None, o.option("The scenario's noise, if not what the design states.")] = None,
    risks: Annotated[
        str | None, o.option("A yes/no scenario: the risk at each of --levels, such as 0.1,0.3,0.5.")
    ] = None,
    visits: Annotated[int | None, o.option("How many times each patient comes.")] = None,
    variation: Annotated[float | None, o.option("The deviation of log toxicity from visit to visit.")] = None,
    drift: Annotated[float | None, o.option("The deviation of its lasting step before each return.")] = None,
    carry_over: Annotated[float | None, o.option("The share of an exposure that lasts to the next reading.")] = None,
    scheduler: Annotated[str | None, o.option("Run on the Dask cluster at this address.")] = None,
    out: Annotated[Path | None, o.option("A study's folder; by default, its name and '-results'.")] = None,
) -> None:
    """Run simulated trials (by default 100, of 1,000 patients), or a whole design study with its report."""
    if file is None:
        implied = {"scale": "yes_no"} if risks else {}
        config = o.config_from(
            implied | o.given(context, {*o.DESIGN, "assay_noise"}), (0 if risks else 10) if dim is None else dim
        )
    else:
        o.refuse_beside(o.given(context, {*o.DESIGN, "dim"}), file)
        data = read_toml(file)
        if "designs" in data or "scenarios" in data:
            stated = ("scenario", "risks", "true_noise", "assay_noise", "baselines", "fixed_dose", *_OF_VISITS)
            o.refuse_beside(o.given(context, stated), file)
            study = study_from(data | o.given(context, o.TRIALS), file.parent)
            return _run_study(context, study, out or Path(f"{file.stem}-results"), scheduler)
        config = design_from(data, "")
    if out is not None:
        raise ConfigError("--out is for a study file; here, use --json or --plot")
    _check_plot(context, [file])
    assay_noise = o.given(context, ["assay_noise"]).get("assay_noise", config.guarantee.assay_noise)
    response = _response_from(config, context.params["max_dose"], cast(float, assay_noise))
    if risks is None:
        patients = _scenario_from(scenario, config, true_noise, response)
    elif not config.doses.levels or o.given(context, ["scenario", "true_noise", "assay_noise"]):
        raise ConfigError("--risks needs a design with levels, and takes no other scenario or noise")
    else:
        patients = Risks(doses=[*config.doses.levels], risks=o.numbers(risks, "--risks"))
    if returning := o.given(context, _OF_VISITS):
        if visits is None:
            raise ConfigError(f"{o.flags(returning)} is for patients who return; add --visits")
        patients = Visits(patients, **returning)  # type: ignore[arg-type]
    with _cluster(scheduler) as executor:
        return _run(context, config, patients, {"rounds": 1000, "trials": 100, "executor": executor})


@o.with_trial_options
def replay(
    context: typer.Context,
    table: Annotated[Path, typer.Argument(help="Patients' covariates and outcomes.")],
    design: o.DesignFile = None,
    covariate: o.Covariates = None,
    patient: Annotated[str | None, o.option("The column that says whose visit each row is.")] = None,
    order: Annotated[str | None, o.option("The column that gives the dosing order, or 'rows'.")] = None,
    toxicity: Annotated[
        str, typer.Option(help="The toxicity column, or a pattern such as 'drop_{dose}' for patients' own curves.")
    ] = "toxicity",
    efficacy: Annotated[str | None, o.option("The same for efficacy, if not 'efficacy'.")] = None,
    dose: Annotated[str | None, o.option("The column of doses at which each row's outcomes were seen.")] = None,
    full_dose: Annotated[float | None, o.option("The one dose of all the outcomes, if not the maximum.")] = None,
    shuffle: Annotated[bool, o.option("Shuffle the patients in each trial.", "--shuffle")] = False,
    by: o.By = None,
) -> None:
    """Dose the patients of a real table. Unless you name the covariates, they are its other numeric columns."""
    _check_plot(context, [table, design])
    typed, outcomes = context.params, [toxicity, efficacy or "efficacy", *filter(None, [dose])]
    if design is not None:
        o.refuse_beside(o.given(context, {*o.DESIGN, "covariate", "patient", "order"}), design)
        config = read_design(design)
        patients = read_table(table, expect=[*outcomes, *covariate_columns(config)])
    else:
        patients = read_table(table, expect=[*outcomes, *(covariate or ())])
        if "{dose}" not in toxicity:
            patients.column(toxicity)
        names = covariate or _other_numbers(patients, [*outcomes, *filter(None, [patient, order])])
        config = o.config_from(o.given(context, {*o.DESIGN, "assay_noise", "patient", "order"}), len(names), names)
    if (typed["trials"] or 1) > 1 and not (shuffle or typed["assay_noise"] or config.model.is_random):
        raise ConfigError("without --shuffle every trial is the same one; add it, or drop --trials")
    full_dose = typed["max_dose"] if full_dose is None and typed["levels"] else full_dose
    response = _response_from(config, full_dose, typed["assay_noise"])
    own = [name for name, column in (("toxicity", toxicity), ("efficacy", efficacy)) if "{dose}" in (column or "")]
    scenario = replay_scenario(
        config,
        patients,
        toxicity=toxicity,
        efficacy=efficacy,
        dose=dose,
        shuffle=shuffle,
        apart=typed["apart"] or 0,
        by=o.subgroups(by),
        # The design's curve stands in only where the patients have none of their own.
        response=attrs.evolve(response, **dict.fromkeys(own, Proportional())),  # type: ignore[arg-type]
    )
    if not typed["as_json"]:
        say(f"Covariates: {', '.join(covariate_columns(config)) or 'none'}.")
        if dose is None and not scenario.response.doses:
            full_dose = stated_dose(scenario.response) or config.doses.maximum
            say(f"The table's outcomes are taken to be at a dose of {full_dose:g}.")
    for note in patients.notes:
        warn(note)
    _run(context, config, scenario, {})


def _with_baselines(
    config: Config, scenario: Scenario, options: Options, *, baselines: bool, fixed_dose: float | None
) -> dict[str, Design]:
    designs: dict[str, Design] = {type(config.model).__name__.lower(): config}
    if baselines and config.guarantee.margin is not None:
        designs["in expectation"] = InExpectation(config)
    elif baselines and fixed_dose is None:
        designs["best fixed dose"] = _best_fixed_dose(config, scenario, options)
    if baselines:
        designs["oracle"] = Oracle(config)
    if fixed_dose is not None:
        designs["fixed dose"] = FixedDose(config, dose=fixed_dose)
    return designs


def _best_fixed_dose(config: Config, scenario: Scenario, options: Options) -> FixedDose:
    """The highest dose for everyone that, in hindsight, overdoses at most delta of them. Else the lowest dose."""
    grid = np.geomspace(config.doses.maximum / 1e4, config.doses.maximum, 2000).tolist()
    doses = config.doses.levels or sorted({min(float(f"{dose:.2g}"), grid[-1]) for dose in grid})
    brief = options.copy()
    if (rounds := options.get("rounds") or 0) > 0:
        brief["rounds"] = min(rounds, _ENOUGH)
        brief["trials"] = min(options.get("trials", 1), max(_ENOUGH // rounds, 1))

    def overdose_rate(dose: float) -> float:
        return run_trials(FixedDose(config, dose=dose), scenario, **brief).overdose_rate.mean

    return FixedDose(config, dose=doses[max(bisect.bisect(doses, config.delta, key=overdose_rate) - 1, 0)])


def _response_from(config: Config, full_dose: float | None, assay_noise: float | None) -> Response:
    """Outcomes that grow as the design says, or else in proportion to the dose."""
    curve = config.stated_curve
    return Response(full_dose=full_dose, efficacy=curve, toxicity=curve, assay_noise=assay_noise or None)


def _scenario_from(
    name: o.ScenarioName | None, config: Config, true_noise: float | None, response: Response
) -> Scenario:
    dim, assumed = config.model.dim or 0, config.guarantee
    name = name or (o.ScenarioName.SPHERE if assumed.margin is not None else o.ScenarioName.LOG_NORMAL)
    if name in (o.ScenarioName.LOG_NORMAL, o.ScenarioName.SUPERLINEAR):
        response = attrs.evolve(response, toxicity=Power(2)) if name is o.ScenarioName.SUPERLINEAR else response
        spread = 0.3 if true_noise is None else true_noise
        usual = baselines_of(config, np.zeros((1, dim))).item()
        return LogNormal(dim=dim, median=2 * abs(config.threshold - usual), spread=spread, response=response)
    if true_noise is None:
        if assumed.margin is None:
            raise ConfigError(f"the {name} scenario needs --true-noise, since this design states no noise")
        true_noise = assumed.toxicity_noise
    return (Sphere if name is o.ScenarioName.SPHERE else Bump)(dim=dim, noise=Gaussian(true_noise), response=response)


def _other_numbers(table: Table, taken: Sequence[str]) -> list[str]:
    """The columns of numbers that are not outcomes, and do not say who a patient is or when they came."""
    keeping = ["id", "date", *TRIAL_COLUMNS, *ADVICE_COLUMNS, *table.hidden_names]
    patterns = [re.escape(key(name)).replace(re.escape("{dose}"), r"[\d.]+") for name in (*taken, *keeping)]
    others = sorted((name for name in table.names if not re.fullmatch("|".join(patterns), key(name))), key=key)
    names = [name for name in others if table.holds_numbers(name)]
    if left_out := [name for name in others if name not in names]:
        warn(f"Left out, as they hold no numbers: {', '.join(left_out)}. For categories, use --design.")
    return names


def _check_plot(context: typer.Context, inputs: Sequence[Path | None]) -> None:
    """Fail before the work, not after it."""
    if (plot := context.params["plot"]) is not None:
        plots.image_format(plot)
        files = [file_and_sheet(given)[0] for given in inputs if given is not None]
        check_output(plot, inputs=files, overwrite=bool(context.params["overwrite"]))
        with needs("plot"):
            import matplotlib  # noqa: F401


def _run(context: typer.Context, config: Config, scenario: Scenario, defaults: Options) -> None:
    typed, options = context.params, cast(Options, defaults | o.given(context, {*o.TRIALS, "workers"}))
    with progress_bar() as progress:
        designs = _with_baselines(
            config, scenario, options, baselines=bool(typed["baselines"]), fixed_dose=typed["fixed_dose"]
        )
        results = run_trials(designs, scenario, **options | {"progress": progress})
    if typed["as_json"]:
        print_json({name: result.as_dict() for name, result in results.items()})
    else:
        print_results(results)
    if typed["plot"] is not None:
        plots.plot(results, typed["plot"], overwrite=bool(typed["overwrite"]))


@contextlib.contextmanager
def _cluster(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    with needs("cluster"):
        from distributed import Client
    try:
        client = Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot reach a Dask scheduler at {address} ({error}); check the address") from None
    with client:
        yield client.get_executor(pure=False)


def _run_study(context: typer.Context, study: Study, folder: Path, scheduler: str | None) -> None:
    typed = context.params
    if typed["plot"] is not None:
        raise ConfigError("a study's figures are in its report; remove --plot")
    check_folder(study, folder, overwrite=bool(typed["overwrite"]))
    with _cluster(scheduler) as executor, progress_bar() as progress:
        done = run_study(
            study, checkpoints=folder / "checkpoints", workers=typed["workers"], executor=executor, progress=progress
        )
    write_report(done, folder, overwrite=bool(typed["overwrite"]))
    if typed["as_json"]:
        print_json({name: {n: r.as_dict() for n, r in results.items()} for name, results in done.results.items()})
        return
    for name, results in done.results.items():
        say(f"Scenario: {name}")
        print_results(results)
        say("")
    say(f"Wrote {folder / 'report.html'} and {folder / 'results.csv'}.")
