"""Many seeded trials of one design or several, on the same patients."""

import contextlib
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import TypedDict, Unpack, cast, overload

from numpy.typing import ArrayLike

from ..errors import ConfigError
from ..policy import Tabular
from ..settings.encoding import By
from .designs import Design
from .engine import OnProgress, execute, tally_task
from .plan import Delay, Plan
from .results import Result
from .results.tally import Tally, added, results_of
from .scenarios import TABLE_OPTIONS, Replay, Response, Scenario, Stated, Visits, replay_scenario


class Options(TypedDict, total=False):
    rounds: int | None
    trials: int
    seed: int
    cohort: int
    delay: int | Delay
    keep_rounds: bool
    workers: int | None
    executor: Executor | None
    progress: OnProgress | None


def rows_in(scenario: Scenario) -> int | None:
    """The rounds that a real table can fill."""
    if isinstance(scenario, Visits):
        return (rows_in(scenario.scenario) or 0) * scenario.visits or None
    return len(scenario.contexts) if isinstance(scenario, Replay) else None


def rounds_for(scenario: Scenario, rounds: int | None) -> int:
    if rounds is None and (rounds := rows_in(scenario)) is None:
        raise ConfigError("say how many patients a trial has, with rounds")
    return rounds


@overload
def simulate(designs: Design, scenario: Scenario, **options: Unpack[Options]) -> Result: ...
@overload
def simulate(designs: Mapping[str, Design], scenario: Scenario, **options: Unpack[Options]) -> dict[str, Result]: ...
def simulate(
    designs: Design | Mapping[str, Design],
    scenario: Scenario,
    *,
    rounds: int | None = None,
    trials: int = 1,
    seed: int = 0,
    cohort: int = 1,
    delay: int | Delay = 0,
    keep_rounds: bool = False,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: OnProgress | None = None,
) -> Result | dict[str, Result]:
    """Run seeded trials of one design or several, all on the same patients.

    Args:
        designs: A `Config`, a comparator or a `Custom` policy, or a mapping of names to them.
        scenario: Where the patients come from.
        rounds: The patients in a trial or, if they return, the visits. For a table, all of its rows by default.
        trials: How many trials to run.
        seed: With the arguments above, `cohort` and `delay`, it settles the result.
        cohort: How many patients are dosed together, from one state.
        delay: How many more patients are dosed before an outcome arrives. Outcomes are learnt in dosing order.
        keep_rounds: Whether to keep every round in `Result.record`.
        workers: How many threads to use: by default all cores, or one if your own code is involved.
        executor: A process pool or a cluster, to use in place of threads.
        progress: Called often, with the rounds done and their total.

    Returns:
        A `Result` for one design, and for named designs a dict of them.

    Example:
        >>> config = hd.Config(model=hd.Calibrated(dim=2, start_dose=0.1), threshold=1, delta=0.05)
        >>> result = hd.simulate(config, hd.LogNormal(dim=2), rounds=60, trials=200, cohort=3)
        >>> result.overdose_rate.mean < 0.05 and result.dose.mean > 0.2
        True
    """
    plan = Plan(
        designs=designs if isinstance(designs, Mapping) else {"design": designs},
        scenario=scenario,
        rounds=rounds_for(scenario, rounds),
        trials=trials,
        seed=seed,
        cohort=cohort,
        delay=delay,  # type: ignore[arg-type]
        keep_rounds=keep_rounds,
    )
    tallies = dict[str, Tally]()
    with contextlib.closing(execute([(plan, 0)], tally_task, workers, executor, progress)) as finished:
        for _, more in finished:
            tallies = added(tallies, more)
    results = results_of(plan, tallies)
    return results if isinstance(designs, Mapping) else results["design"]


class ReplayOptions(Options, total=False):
    toxicity: Stated
    efficacy: Stated | None
    dose: ArrayLike | str | None
    shuffle: bool
    apart: int
    by: By
    response: Response


@overload
def replay(designs: Design, table: Tabular, **options: Unpack[ReplayOptions]) -> Result: ...
@overload
def replay(designs: Mapping[str, Design], table: Tabular, **options: Unpack[ReplayOptions]) -> dict[str, Result]: ...
def replay(
    designs: Design | Mapping[str, Design], table: Tabular, **options: Unpack[ReplayOptions]
) -> Result | dict[str, Result]:
    """`simulate` on real patients.

    Args:
        designs: One design, or a mapping of names to them.
        table: The patients' covariates and outcomes: a file, a data frame, columns by name, or an array of contexts.
        **options: Those of `replay_scenario`, which say how to read the table, and those of `simulate`.

    Example:
        >>> config = hd.Config(model=hd.Calibrated(dim=1, start_dose=0.1), threshold=3, delta=0.05, covariates=["age"])
        >>> table = {"age": [30, 70], "drop_0.5": [1, 3], "drop_1": [2, 4]}
        >>> hd.replay(hd.FixedDose(config, dose=0.75), table, toxicity="drop_{dose}").overdose_rate.mean
        0.5
    """
    of_table = {name: options.pop(name) for name in options.keys() & TABLE_OPTIONS}  # type: ignore[misc]
    return simulate(designs, replay_scenario(designs, table, **of_table), **cast(Options, options))
