"""Design studies: every design under every scenario, resumable, from Python or a short TOML file.

A study's files may be shared, so it reports a real table at ten people or more to a point. The first tasks are run once
beforehand, to see who comes when and gets what. Later ones can only add people.
"""

import contextlib
import math
import time
import zipfile
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import cast

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Flags, Ints
from ..errors import ConfigError, shown
from ..files import PathLike, as_path, make_folder, replacing
from ..policy.files import checksum, design_from, read_toml
from ..settings.checks import checked, each, members, one_of, parse_seed, parsed, text, up_to
from ..settings.plain import build, build_any, describe, kind_of, known
from ..tables.reading import file_and_sheet
from .designs import Design, FixedDose, InExpectation, Oracle, config_of, named, parse_designs
from .engine import OnProgress, execute, source_digest, tally_task, treated
from .plan import KINDS_OF_VISIT, MOST_ROUNDS, MOST_TRIALS, MOST_WAITING, Delay, Plan, Points, parse_delay
from .results import Result
from .results.tally import Tally, added, dose_edges, results_of
from .scenarios import TABLE_OPTIONS, Replay, Synthetic, Visits, beneath, replay_scenario
from .scenarios.patients import Response, Scenario, TableRows, parse_scenario
from .simulating import rounds_for

_SECONDS_BETWEEN_SAVES, _SUMS = 0.5, Tally._fields[2:]
_FEWEST, _ROUNDS_TRIED = 10, 2**16


def _delay(given: object, name: str) -> Delay | int:
    return given if isinstance(given, Delay) else parse_delay(given, name).patients


@attrs.frozen(kw_only=True, field_transformer=checked)
class Study:
    """A grid of designs and scenarios, for `run_study`.

    Args:
        title: The report's heading.
        designs: Designs by name.
        scenarios: Scenarios by name.
        trials: How many trials of each design to run in each scenario.
        rounds: The patients in a trial or, if they return, the visits. For a table, all of its rows by default.
        seed: With the other settings, it settles the results.
        cohort: How many patients are dosed together, from one state.
        delay: How many more patients are dosed before an outcome arrives.
        dose_unit: The unit of a dose, such as "mg", for the report.
        toxicity_unit: That of toxicity, such as "ng/mL".
        inputs: Files that the report must never replace. `read_study` lists the tables that it read.
    """

    title: str = attrs.field(default="Design study", metadata=parsed(text))
    designs: Mapping[str, Design] = attrs.field(metadata=parsed(parse_designs))
    scenarios: Mapping[str, Scenario] = attrs.field(metadata=parsed(named(parse_scenario)))
    trials: int = attrs.field(metadata=parsed(up_to(MOST_TRIALS)))
    rounds: int | None = attrs.field(default=None, metadata=parsed(up_to(MOST_ROUNDS)))
    seed: int = attrs.field(default=0, metadata=parsed(parse_seed))
    cohort: int = attrs.field(default=1, metadata=parsed(up_to(MOST_WAITING)))
    delay: Delay | int = attrs.field(default=0, metadata=parsed(_delay))
    dose_unit: str | None = attrs.field(default=None, metadata=parsed(text))
    toxicity_unit: str | None = attrs.field(default=None, metadata=parsed(text))
    inputs: Sequence[PathLike] = attrs.field(
        default=(), eq=False, metadata=parsed(each(lambda given, _: as_path(given).absolute()))
    )

    def __attrs_post_init__(self) -> None:
        self.plans()

    def plans(self) -> list[Plan]:
        """One for each scenario."""
        shared = {name: getattr(self, name) for name in ("designs", "trials", "seed", "cohort", "delay")}
        return [Plan(scenario=each, rounds=rounds_for(each, self.rounds), **shared) for each in self.scenarios.values()]


@attrs.frozen(kw_only=True, eq=False)
class StudyResults:
    """What `run_study` returns, and `write_report` takes.

    Attributes:
        study: The study that was run.
        results: `results[scenario][design]` is a `Result`.
        too_few: The scenarios that replay fewer than ten people, whom no pooling can hide.
    """

    study: Study
    results: Mapping[str, Mapping[str, Result]]
    too_few: tuple[str, ...] = ()


class _Checkpoint:
    """One scenario's finished tasks, and the file that keeps them."""

    def __init__(self, plan: Plan, folder: Path | None) -> None:
        self.plan, self.first_save = pooled(plan)
        self.tasks, self.tallies, self.saved_at, self.file = 0, dict[str, Tally](), time.monotonic(), None
        # Nothing can show that a user's function is unchanged, so its results are never reused.
        if folder is not None and self.first_save is not None and not plan.runs_users_code:
            inputs = describe([list(plan.designs.values()), plan.scenario], hash_data=True)
            self.file = folder / f"{checksum([plan.settings, inputs, source_digest(), np.__version__])}.npz"
            damaged = contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)  # so start again
            with damaged, self.file.open("rb") as stream, np.load(stream, allow_pickle=False) as saved:
                groups, tasks = tuple(saved["groups"].tolist()), int(saved["tasks"])
                sums = [[saved[f"{name}_{at}"] for name in _SUMS] for at in range(len(plan.designs))]
                self.tallies = {name: Tally(groups, [], *sums[at]) for at, name in enumerate(plan.designs)}
                self.tasks = tasks

    def add(self, tallies: dict[str, Tally]) -> None:
        self.tallies, self.tasks = added(self.tallies, tallies), self.tasks + 1
        is_due = self.tasks == len(self.plan.tasks) or time.monotonic() - self.saved_at > _SECONDS_BETWEEN_SAVES
        if is_due and self.file and self.tasks >= (self.first_save or 0):
            listed = [*self.tallies.values()]
            sums = {f"{name}_{at}": getattr(tally, name) for at, tally in enumerate(listed) for name in _SUMS}
            with replacing(self.file, lambda _: None) as stream:
                np.savez(stream, allow_pickle=False, tasks=self.tasks, groups=np.array(listed[0].groups, str), **sums)
            self.saved_at = time.monotonic()


def run_study(
    study: Study,
    *,
    checkpoints: PathLike | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: OnProgress | None = None,
) -> StudyResults:
    """Run a study. The result is the same on any number of threads and on any executor.

    A replayed table is pooled at ten people or more to a point: a stretch of rounds, a visit, a group or a dose.

    Args:
        study: The designs, the scenarios and the size of the trials.
        checkpoints: A folder for finished work, which is kept under a hash of its settings, its data and this
            library's code. A later run goes on from there.
        workers: How many threads to use: by default all cores, or one if your own code is involved.
        executor: A process pool or a cluster, to use in place of threads.
        progress: Called often, with the rounds done and their total.

    Example:
        >>> config = hd.Config(model=hd.Calibrated(dim=2, start_dose=0.1), threshold=1, delta=0.05)
        >>> designs, scenarios = {"fixed": hd.FixedDose(config, dose=0.25)}, {"skewed": hd.LogNormal(dim=2)}
        >>> done = hd.run_study(hd.Study(designs=designs, scenarios=scenarios, trials=10, rounds=30))
        >>> done.results["skewed"]["fixed"].dose.mean
        0.25
    """
    plans = one_of(study, "study", Study).plans()
    folder = None if checkpoints is None else make_folder(checkpoints)
    parts = [_Checkpoint(plan, folder) for plan in plans]
    work = [(part.plan, part.tasks) for part in parts]
    with contextlib.closing(execute(work, tally_task, workers, executor, progress)) as finished:
        for index, task in finished:
            parts[index].add(task)
    by_name = dict(zip(study.scenarios, parts, strict=True))
    return StudyResults(
        study=study,
        results={name: results_of(part.plan, part.tallies) for name, part in by_name.items()},
        too_few=tuple(name for name, part in by_name.items() if part.first_save is None),
    )


def read_study(path: PathLike) -> Study:
    """A `Study` from a TOML file.

    Args:
        path: The file. The paths of its tables are relative to it.
    """
    file = as_path(path)
    return study_from(read_toml(file), file.parent)


def _section(data: object, where: str) -> dict[str, object]:
    if not isinstance(data, dict):
        raise ConfigError(f"{where} must be a TOML table, such as [{where}], not {shown(data)}")
    return dict(data)


def _scenario(item: dict[str, object], where: str, designs: Mapping[str, Design], folder: Path) -> Scenario:
    if "visits" in item:  # a number, or the other arguments of `Visits`
        visits = item.pop("visits")
        options = visits if isinstance(visits, dict) else {"visits": visits}
        return build(Visits, options | {"scenario": _scenario(item, where, designs, folder)}, f"{where}.visits")
    if "risks" in item:  # at the designs' own levels, unless it says otherwise
        levels = {tuple(config_of(design).doses.levels) for design in designs.values()} - {()}
        item = {"kind": "risks"} | ({"doses": list(levels.pop())} if len(levels) == 1 else {}) | item
    if "kind" in item:
        known(str(item["kind"]).lower(), dict.fromkeys([*map(kind_of, members(Synthetic)), "table"]), f"{where}.kind")
    if str(item.get("kind", "table" if "path" in item else "")).lower() != "table":
        return cast(Scenario, build_any(Synthetic, item, where))
    for name in item:
        known(name, dict.fromkeys(["kind", "path", *TABLE_OPTIONS]), where)
    options = {name: item[name] for name in item.keys() - {"kind", "path"}}
    options["response"] = build(Response, item.get("response", {}), f"{where}.response")
    return replay_scenario(designs, folder / text(item.get("path"), f"{where}.path"), **options)


def study_from(data: Mapping[str, object], folder: Path) -> Study:
    for name in data:
        known(name, dict.fromkeys([*(field for field in attrs.fields_dict(Study) if field != "inputs"), "shared"]), "")
    shared = _section(data.get("shared", {}), "shared")
    listed, sections = (
        {name: _section(item, f"{part}.{name}") for name, item in _section(data.get(part, {}), part).items()}
        for part in ("designs", "scenarios")
    )
    configs = {name: design_from(shared | own, f"designs.{name}") for name, own in listed.items() if "like" not in own}

    def comparator(item: dict[str, object], where: str) -> Design:
        config = configs[known(str(item.pop("like")), configs, f"{where}.like")]
        if ("dose" in item) != (item.get("kind", "fixed_dose") == "fixed_dose") or not item:
            raise ConfigError(f"{where}: a comparator needs a dose, or kind = 'oracle' or 'in_expectation'")
        return cast(Design, build_any(FixedDose | Oracle | InExpectation, item | {"config": config}, where))

    designs = {name: configs.get(name) or comparator(item, f"designs.{name}") for name, item in listed.items()}
    scenarios = {name: _scenario(item, f"scenarios.{name}", designs, folder) for name, item in sections.items()}
    tables = [file_and_sheet(folder / str(item["path"]))[0] for item in sections.values() if "path" in item]
    settings = {name: item for name, item in data.items() if name != "shared"}
    return build(Study, settings | {"designs": designs, "scenarios": scenarios, "inputs": tables})


def pooled(plan: Plan) -> tuple[Plan, int | None]:
    """The plan with its points pooled, and the tasks after which they hold ten people. None if they never do."""
    if not isinstance(beneath(plan.scenario), Replay):
        return plan, 0
    tasks = min(math.ceil(_ROUNDS_TRIED / (plan.tasks.step * plan.rounds)), len(plan.tasks))
    tried = [each for task in range(tasks) for each in treated(plan, task, lambda _: None)]
    blocks = [block for _, block, _ in tried[:: len(plan.designs)]]
    person = np.concatenate([cast(TableRows, block.patients).person for block in blocks])
    doses, seldom_overdosing = {}, set()
    for name, design in plan.designs.items():
        dose = np.concatenate([given.dose for own, _, given in tried if own == name])
        overdosed = np.concatenate([given.overdosed for own, _, given in tried if own == name])
        doses[name] = _run_ends(dose_edges(config_of(design).doses), dose, person)
        seldom_overdosing |= {name} if _people(person[overdosed]) < _FEWEST else set()
    (rounds, visits, *_), visit = plan.points, np.concatenate([block.visit for block in blocks])
    points = Points(
        rounds[_run_ends(rounds, np.arange(len(person)) % plan.rounds + 1, person)],
        visits[_run_ends(visits, np.minimum(visit, visits[-1]), person[: len(visit)])].clip(max=visit.max(initial=1)),
        _unions({name: np.concatenate([block.groups[name] for block in blocks]) for name in blocks[0].groups}, person),
        doses,
        frozenset(seldom_overdosing),
    )
    return attrs.evolve(plan, pooled=points), tasks if _people(person) >= _FEWEST else None


def _people(person: Ints) -> int:
    return int(np.count_nonzero(np.bincount(person)))


def _run_ends(edges: ArrayLike, values: ArrayLike, person: Ints) -> Ints:
    """Join the bins that end at `edges` into runs that hold ten people. The last takes all that are left."""
    ends, held = list[int](), set[int]()
    for code in np.unique(np.searchsorted(edges, values) << 32 | person).tolist():
        if not ends or code >> 32 > ends[-1]:
            held.add(code & 0xFFFFFFFF)
        if len(held) == _FEWEST:
            ends, held = [*ends, code >> 32], set()
    return np.array([*ends[:-1], np.size(edges) - 1])


def _unions(groups: Mapping[str, Flags], person: Ints) -> dict[str, list[str]]:
    """A column's small groups become one, since one that was only left out could be found by subtraction."""
    columns, unions = dict[str, list[str]](), dict[str, list[str]]()
    for name in groups:
        columns.setdefault("kind of visit" if name in KINDS_OF_VISIT else name.partition(": ")[0], []).append(name)
    for column, names in columns.items():
        small = [name for name in names if _people(person[groups[name]]) < _FEWEST]
        large = [name for name in names if name not in small]
        people = _people(np.concatenate([person[:0], *(person[groups[name]] for name in small)]))
        if 0 < people < _FEWEST and large:
            small, people = [*small, large.pop()], _FEWEST
        shown = {name: [name] for name in large if not 0 < _people(person[~groups[name]]) < _FEWEST}
        unions |= shown | ({f"{column}: all others": small} if people >= _FEWEST and shown else {})
    return unions
