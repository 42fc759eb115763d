"""Many seeded trials of one design or several, on the same patients."""

import contextlib
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import TypedDict, Unpack, overload

from ..errors import ConfigError
from .designs import Design
from .plan import Delay, Plan
from .protocols import Scenario
from .results import Result, results_of
from .scenarios import Replay
from .workers import Progress, execute


class Options(TypedDict, total=False):
    rounds: int | None
    trials: int
    seed: int
    cohort: int
    delay: int | Delay
    keep_rounds: bool
    workers: int | None
    executor: Executor | None
    progress: Progress | None


def rounds_for(scenario: Scenario, rounds: int | None) -> int:
    if rounds is not None:
        return rounds
    if isinstance(scenario, Replay):
        return len(scenario.contexts)
    raise ConfigError("say how many patients a trial has, with rounds")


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
    progress: Progress | None = None,
) -> Result | dict[str, Result]:
    """Run `trials` trials of `rounds` patients. One design gives a `Result`, and named designs a dict of them.

    Each `cohort` is dosed from one state. An outcome arrives after `delay` more patients, and is learnt
    in dosing order (by `Calibrated`, at once). The result depends on the seed, never on the `workers`
    (threads; by default all cores) or the `executor`. `progress(done, total)` counts patients.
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
    with contextlib.closing(execute([(plan, 0)], workers, executor, progress)) as finished:
        _, done = next(finished)
        for _, later in finished:
            done.absorb(later)
    results = results_of(plan, done)
    return results if isinstance(designs, Mapping) else results["design"]
