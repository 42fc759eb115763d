"""Design studies: every design under every scenario, resumable."""

import contextlib
import time
import zipfile
from collections.abc import Mapping
from concurrent.futures import Executor
from pathlib import Path

import attrs
import numpy as np

from ..errors import ConfigError
from ..files import PathLike, make_folder, replacing
from ..policy.state_files import checksum
from ..settings.checks import checked, one_of, parsed, text
from ..settings.plain import describe
from .arms import Yield
from .designs import Design
from .plan import Delay, Plan, parse_designs, parse_scenario
from .protocols import Scenario
from .results import Result, results_of
from .simulating import rounds_for
from .tally import Tally
from .workers import Progress, execute, runs_users_code, source_digest

_SECONDS_BETWEEN_SAVES = 0.5


def _scenarios(given: object, name: str) -> dict[str, Scenario]:
    if not isinstance(given, Mapping) or not given:
        raise ConfigError("scenarios must map at least one name to a scenario")
    return {text(label, "a scenario's name"): parse_scenario(scenario, name) for label, scenario in given.items()}


@attrs.frozen(kw_only=True, field_transformer=checked)
class Study:
    """A grid of designs and scenarios. The other fields are those of `simulate`."""

    title: str = attrs.field(default="Design study", metadata=parsed(text))
    designs: Mapping[str, Design] = attrs.field(metadata=parsed(parse_designs))
    scenarios: Mapping[str, Scenario] = attrs.field(metadata=parsed(_scenarios))
    trials: int
    rounds: int | None = None
    seed: int = 0
    cohort: int = 1
    delay: Delay | int = 0

    def __attrs_post_init__(self) -> None:
        self.plans()

    def plans(self) -> list[Plan]:
        shared = {name: getattr(self, name) for name in ("designs", "trials", "seed", "cohort", "delay")}
        return [
            Plan(scenario=scenario, rounds=rounds_for(scenario, self.rounds), **shared)
            for scenario in self.scenarios.values()
        ]


@attrs.frozen(kw_only=True, eq=False)
class StudyResults:
    """`results[scenario][design]` is a `Result`."""

    study: Study
    results: Mapping[str, Mapping[str, Result]]


class _Progress:
    """One scenario's finished tasks, and the file that keeps them."""

    def __init__(self, plan: Plan, folder: Path | None) -> None:
        self.plan, self.tasks, self.saved_at = plan, 0, time.monotonic()
        self.done: Yield | None = None
        self.file = None
        # Nothing can show that a user's function is unchanged, so its results are never reused.
        if folder is not None and not runs_users_code(plan):
            inputs = describe([list(plan.designs.values()), plan.scenario], hash_data=True)
            self.file = folder / f"{checksum([plan.settings(), inputs, source_digest(), np.__version__])}.npz"
            with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):  # then start again
                self._read(self.file)

    def _read(self, file: Path) -> None:
        with file.open("rb") as stream, np.load(stream, allow_pickle=False) as saved:
            tallies = [Tally(*arrays) for arrays in zip(*(saved[name] for name in Tally._fields), strict=True)]
            done, tasks = (Yield(tuple(saved["names"].tolist()), tallies, [[] for _ in tallies]), int(saved["tasks"]))
        self.done, self.tasks = done, tasks

    def add(self, later: Yield) -> None:
        if self.done is None:
            self.done = later
        else:
            self.done.absorb(later)
        self.tasks += 1
        if self.tasks == self.plan.tasks or time.monotonic() - self.saved_at > _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        if self.file is not None and self.done is not None:
            arrays = dict(zip(Tally._fields, map(np.array, zip(*self.done.tallies, strict=True)), strict=True))
            with replacing(self.file) as stream:
                np.savez(
                    stream, allow_pickle=False, tasks=self.tasks, names=np.array(self.done.groups, dtype=str), **arrays
                )
        self.saved_at = time.monotonic()


def run_study(
    study: Study,
    *,
    checkpoints: PathLike | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> StudyResults:
    """Run a study. The result is the same on any number of threads and on any executor.

    Finished work is kept in the folder `checkpoints`, under a hash of its settings, its data and this
    library's code, and a later run goes on from there.
    """
    folder = None if checkpoints is None else make_folder(checkpoints)
    parts = [_Progress(plan, folder) for plan in one_of(study, "study", Study).plans()]
    with contextlib.closing(
        execute([(part.plan, part.tasks) for part in parts], workers, executor, progress)
    ) as finished:
        for index, later in finished:
            parts[index].add(later)
    results = (results_of(part.plan, part.done) for part in parts if part.done is not None)
    return StudyResults(study=study, results=dict(zip(study.scenarios, results, strict=True)))
