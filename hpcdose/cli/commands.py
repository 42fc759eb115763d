"""`hpcdose simulate`, `replay`, `recommend` and `audit`."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Annotated, cast

import attrs
import typer

from ..errors import ConfigError
from ..extras import needs
from ..kernels.codes import Reason
from ..policy.config import covariate_columns
from ..policy.design_files import design_from, read_design, read_toml
from ..reports import plots
from ..reports.report import write_report
from ..reports.wording import DISCLAIMER, promise
from ..simulation import replaying
from ..simulation.protocols import Response
from ..simulation.results import Result
from ..simulation.simulating import Options
from ..simulation.simulating import simulate as run_trials
from ..simulation.study import Study, run_study
from ..simulation.study_files import study_from
from ..tables.cells import Column
from ..tables.reading import read_table
from ..tables.table import Table, key
from ..tables.writing import write_csv
from ..trials import auditing, recommending
from ..trials.recommending import Recommendation
from ..version import __version__
from . import options as o
from . import printing

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
_TRIAL_OPTIONS = ("rounds", "trials", "seed", "cohort", "delay")


@app.callback(
    help=f"Pick a dose for each patient, and keep toxicity under a threshold. {DISCLAIMER}", invoke_without_command=True
)
def _root(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(f"hpcdose {__version__}")
        raise typer.Exit


@app.command(epilog="Example: hpcdose simulate --threshold 0.5 --delta 0.05 --noise 0.1 --norm-bound 1 --baselines")
def simulate(
    context: typer.Context,
    file: Annotated[
        Path | None, typer.Argument(help="A study's TOML file, or one design's.", show_default=False)
    ] = None,
    scenario: Annotated[
        o.ScenarioName | None, typer.Option(help="sphere by default; log_normal for calibrated.")
    ] = None,
    dim: Annotated[int | None, typer.Option(help="Covariates for each patient; 10 by default.")] = None,
    true_noise: Annotated[
        float | None, typer.Option(help="The scenario's noise, if not what the design states.")
    ] = None,
    threshold: o.Threshold = None,
    delta: o.Delta = None,
    model: o.Model = None,
    noise: o.Noise = None,
    norm_bound: o.NormBound = None,
    efficacy_noise: o.EfficacyNoise = None,
    efficacy_norm_bound: o.EfficacyNormBound = None,
    confidence: o.Confidence = None,
    context_bound: o.ContextBound = None,
    estimation_risk: o.EstimationRisk = None,
    thompson: o.Thompson = None,
    length_scale: o.LengthScale = None,
    start_dose: o.StartDose = None,
    max_dose: o.MaxDose = None,
    levels: o.Levels = None,
    rounds: o.Rounds = None,
    trials: o.Trials = None,
    seed: o.Seed = None,
    cohort: o.Cohort = None,
    delay: o.Delay = None,
    baselines: o.Baselines = None,
    fixed_dose: o.Fixed = None,
    workers: o.Workers = None,
    scheduler: Annotated[str | None, typer.Option(help="Run on the Dask cluster at this address.")] = None,
    out: Annotated[Path | None, typer.Option(help="A study's folder; by default, its name and '-results'.")] = None,
    as_json: o.Json = False,
    plot: o.Plot = None,
) -> None:
    """Run simulated trials (by default 100, of 1,000 patients), or a whole design study with its report."""
    design, running = o.given(context, o.DESIGN_OPTIONS | {"dim"}), o.given(context, _TRIAL_OPTIONS)
    if file is not None:
        o.refuse_beside(design, file)
        data = read_toml(file)
        if "designs" in data or "scenarios" in data:
            o.refuse_beside(o.given(context, ("scenario", "true_noise", "baselines", "fixed_dose")), file)
            if plot is not None:
                raise ConfigError("a study's figures are in its report; remove --plot")
            study = study_from(data | running, file.parent)
            return _run_study(study, out or Path(f"{file.stem}-results"), workers, scheduler, as_json)
        config = design_from(data, "")
    else:
        config = o.config_from(o.given(context, o.DESIGN_OPTIONS), 10 if dim is None else dim)
    if out is not None:
        raise ConfigError("--out is for a study file; here, use --json or --plot")
    _check_plot(plot)
    designs = o.with_baselines(config, baselines, fixed_dose)
    patients = o.scenario_from(scenario, config, true_noise, max_dose)
    with _cluster(scheduler) as executor, printing.progress_bar() as progress:
        settings = {"rounds": 1000, "trials": 100, "workers": workers, "executor": executor, "progress": progress}
        results = run_trials(designs, patients, **cast(Options, settings | running))
    return _show(results, as_json, plot)


@app.command(epilog="Example: hpcdose replay patients.csv --threshold 1.2 --delta 0.05 --max-dose 70 --start-dose 7")
def replay(
    context: typer.Context,
    table: Annotated[Path, typer.Argument(help="CSV or Excel: covariates, and outcomes at the full dose.")],
    design: o.DesignFile = None,
    covariate: o.Covariates = None,
    toxicity: Annotated[str, typer.Option(help="The toxicity column.")] = "toxicity",
    efficacy: Annotated[str | None, typer.Option(help="The efficacy column, if not 'efficacy'.")] = None,
    full_dose: Annotated[
        float | None, typer.Option(help="The dose of the table's outcomes, if not the maximum.")
    ] = None,
    shuffle: Annotated[bool, typer.Option("--shuffle", help="Shuffle the patients in each trial.")] = False,
    by: o.By = None,
    threshold: o.Threshold = None,
    delta: o.Delta = None,
    model: o.Model = None,
    noise: o.Noise = None,
    norm_bound: o.NormBound = None,
    efficacy_noise: o.EfficacyNoise = None,
    efficacy_norm_bound: o.EfficacyNormBound = None,
    confidence: o.Confidence = None,
    context_bound: o.ContextBound = None,
    estimation_risk: o.EstimationRisk = None,
    thompson: o.Thompson = None,
    length_scale: o.LengthScale = None,
    start_dose: o.StartDose = None,
    max_dose: o.MaxDose = None,
    levels: o.Levels = None,
    rounds: o.Rounds = None,
    trials: o.Trials = None,
    seed: o.Seed = None,
    cohort: o.Cohort = None,
    delay: o.Delay = None,
    baselines: o.Baselines = None,
    fixed_dose: o.Fixed = None,
    workers: o.Workers = None,
    as_json: o.Json = False,
    plot: o.Plot = None,
) -> None:
    """Dose the patients of a real table. Unless you name the covariates, they are its other numeric columns."""
    _check_plot(plot)
    groups, outcomes = o.subgroups(by), [toxicity, efficacy or "efficacy"]
    if design is not None:
        o.refuse_beside(o.given(context, o.DESIGN_OPTIONS) | ({"covariate": covariate} if covariate else {}), design)
        config = read_design(design)
        patients = read_table(table, expect=[*outcomes, *covariate_columns(config)])
    else:
        patients = read_table(table, expect=[*outcomes, *(covariate or ())])
        patients.column(toxicity)
        others = sorted((name for name in patients.names if key(name) not in map(key, outcomes)), key=key)
        names = covariate or [name for name in others if patients.holds_numbers(name)]
        if not covariate and len(names) < len(others):
            left_out = ", ".join(name for name in others if name not in names)
            printing.warn(f"Left out, as they hold no numbers: {left_out}. For categories, use --design.")
        config = o.config_from(o.given(context, o.DESIGN_OPTIONS), len(names), names)
    response = Response(
        full_dose=max_dose if full_dose is None and levels else full_dose, efficacy=config.curve, toxicity=config.curve
    )
    if trials is not None and trials > 1 and not (shuffle or config.model.is_random):
        raise ConfigError("without --shuffle every trial is the same one; add it, or drop --trials")
    designs = o.with_baselines(config, baselines, fixed_dose)
    scenario = replaying.replay_scenario(
        designs, patients, toxicity=toxicity, efficacy=efficacy, shuffle=shuffle, by=groups, response=response
    )
    with printing.progress_bar() as progress:
        settings = o.given(context, (*_TRIAL_OPTIONS, "workers")) | {"progress": progress}
        results = run_trials(designs, scenario, **cast(Options, settings))
    if not as_json:
        printing.say(f"Covariates: {', '.join(covariate_columns(config)) or 'none'}.")
        printing.say(
            f"The table's outcomes are taken to be at a dose of {response.full_dose or config.doses.maximum:g}."
        )
    _show(results, as_json, plot)


@app.command(epilog="Example: hpcdose recommend design.toml record.csv new.csv --out doses.csv")
def recommend(
    design: Annotated[Path, typer.Argument(help="The design's TOML file.")],
    record: Annotated[Path, typer.Argument(help="Patients so far, in dosing order: covariates, dose and outcomes.")],
    patients: Annotated[Path, typer.Argument(help="The new patients' covariates.")],
    out: Annotated[Path | None, typer.Option(help="Write the new patients and their doses to this CSV file.")] = None,
    seed: Annotated[int, typer.Option(help="For Thompson sampling.")] = 0,
    as_json: o.Json = False,
) -> None:
    """Recommend a dose for each new patient, and say why.

    In the record, a dosed row with no outcome is pending. An optional 'source' column marks history
    and overrides, and 'lost' marks outcomes that will never come.
    """
    config = read_design(design)
    covariates = covariate_columns(config)
    new = read_table(patients, expect=covariates)
    advice = recommending.recommend(config, record, new, seed=seed)
    if out is not None:
        if out.suffix.lower() not in (".csv", ".txt", ""):
            raise ConfigError(f"--out writes CSV; end {out} in .csv")
        if out.exists() and any(out.samefile(given) for given in (design, record, patients)):
            raise ConfigError(f"--out would overwrite the input {out}; choose another file")
        _write_doses(out, new, advice)
    # Whatever is not a covariate may say who the patient is.
    others = {
        name: cells for name, cells in zip(new.names, new.cells, strict=True) if key(name) not in map(key, covariates)
    }
    if as_json:
        printing.print_json(_as_dict(advice, new, others))
    else:
        labels = {"row": new.rows} | dict(itertools.islice(others.items(), 4))
        printing.print_recommendation(
            advice, {name: [*map(str, cells[: printing.MOST_PRINTED])] for name, cells in labels.items()}
        )


@app.command(epilog="Example: hpcdose audit log.csv --threshold 1.2 --delta 0.05 --by genotype --by age:50,70")
def audit(
    log: Annotated[Path, typer.Argument(help="CSV or Excel, with a dose and a toxicity for each patient.")],
    design: o.DesignFile = None,
    threshold: Annotated[float | None, typer.Option(help="Toxicity above this is an overdose.")] = None,
    delta: Annotated[float | None, typer.Option(help="The overdose risk allowed.")] = None,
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
    found = auditing.audit(
        log,
        None if design is None else read_design(design),
        threshold=threshold,
        delta=delta,
        by=o.subgroups(by),
        covariates=covariate or None,
        dose=dose,
        toxicity=toxicity,
        false_alarm=false_alarm,
    )
    if as_json:
        printing.print_json(printing.audit_as_dict(found))
    else:
        printing.print_audit(found)


def _check_plot(plot: Path | None) -> None:
    """Fail before the work, not after it."""
    if plot is not None:
        plots.image_format(plot)
        with needs("plot"):
            import matplotlib  # noqa: F401


def _show(results: Mapping[str, Result], as_json: bool, plot: Path | None) -> None:
    if as_json:
        printing.print_json({name: result.as_dict() for name, result in results.items()})
    else:
        printing.print_results(results)
    if plot is not None:
        plots.plot(results, plot)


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


def _run_study(study: Study, folder: Path, workers: int | None, scheduler: str | None, as_json: bool) -> None:
    with _cluster(scheduler) as executor, printing.progress_bar() as progress:
        done = run_study(
            study, checkpoints=folder / "checkpoints", workers=workers, executor=executor, progress=progress
        )
    write_report(done, folder)
    if as_json:
        printing.print_json(
            {name: {n: r.as_dict() for n, r in results.items()} for name, results in done.results.items()}
        )
        return
    for name, results in done.results.items():
        printing.say(f"Scenario: {name}")
        printing.print_results(results)
        printing.say("")
    printing.say(f"Wrote {folder / 'report.html'} and {folder / 'results.csv'}.")


def _reasons(advice: Recommendation) -> list[str]:
    names = [str(reason) for reason in Reason]
    return [names[code] for code in advice.decisions.reason.tolist()]


def _as_dict(advice: Recommendation, patients: Table, others: Mapping[str, Column]) -> dict[str, object]:
    columns = {name: column.tolist() for name, column in attrs.asdict(advice.decisions).items()}
    labels = [{name: cells[row] for name, cells in others.items()} for row in range(len(patients))]
    columns = {"row": patients.rows.tolist(), "labels": labels} | columns | {"reason": _reasons(advice)}
    rows = ("waiting_for", "held_back", "lost", "unlearnt_overdoses")
    return {
        "patients": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        **{name: getattr(advice, name).tolist() for name in rows},
        "unused_columns": advice.unused_columns,
        "guarantee": promise(advice.state.config),
    }


def _write_doses(path: Path, patients: Table, advice: Recommendation) -> None:
    """The new patients' own columns, then their doses, with their table's separator and decimal mark."""
    mark = patients.decimal_mark or ("," if patients.separator == ";" else ".")
    doses = (printing.rounded_down(dose).replace(".", mark) for dose in advice.decisions.dose.tolist())
    added = "recommended_dose", "recommendation_reason"
    kept = [(name, cells) for name, cells in zip(patients.names, patients.cells, strict=True) if key(name) not in added]
    rows = zip(*(cells for _, cells in kept), doses, _reasons(advice), strict=True)
    write_csv(path, itertools.chain([(*(name for name, _ in kept), *added)], rows), patients.separator)
