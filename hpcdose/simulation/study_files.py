"""Studies as short TOML files."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

import attrs

from ..errors import ConfigError, shown
from ..files import PathLike, as_path
from ..policy.design_files import design_from, read_toml
from ..settings.checks import checked, members, parsed, text
from ..settings.plain import build, build_any, kind_of, known
from ..tables.groups import By
from ..tables.reading import file_and_sheet
from .designs import Design, FixedDose, InExpectation, Oracle
from .protocols import Response, Scenario
from .replaying import replay_scenario
from .scenarios import Synthetic
from .study import Study
from .visits import Visits


def read_study(path: PathLike) -> Study:
    """A `Study` from a TOML file.

    Args:
        path: The file. The paths of its tables are relative to it.
    """
    file = as_path(path)
    return study_from(read_toml(file), file.parent)


def _by(given: object, name: str) -> object:
    return given  # checked against the table


@attrs.frozen(kw_only=True, field_transformer=checked)
class TableScenario:
    """A scenario of the kind "table": a file, and the options of `replay`."""

    path: str = attrs.field(metadata=parsed(text))
    toxicity: str = "toxicity"
    efficacy: str | None = None
    dose: str | None = None
    shuffle: bool = False
    apart: int = 0
    by: By = attrs.field(default=(), metadata=parsed(_by))
    response: Response = attrs.field(factory=Response)


def _section(data: object, where: str) -> dict[str, object]:
    if not isinstance(data, dict):
        raise ConfigError(f"{where} must be a TOML table, such as [{where}], not {shown(data)}")
    return dict(data)


def _scenario(data: object, where: str, designs: Mapping[str, Design], folder: Path) -> Scenario:
    item = _section(data, where)
    if "visits" in item:  # a number, or the other arguments of `Visits`
        visits = item.pop("visits")
        options = visits if isinstance(visits, dict) else {"visits": visits}
        return build(Visits, options | {"scenario": _scenario(item, where, designs, folder)}, f"{where}.visits")
    if "kind" in item:
        known(str(item["kind"]).lower(), dict.fromkeys([*map(kind_of, members(Synthetic)), "table"]), f"{where}.kind")
    if str(item.get("kind", "table" if "path" in item else "")).lower() != "table":
        return cast(Scenario, build_any(Synthetic, item, where))
    options = attrs.asdict(build(TableScenario, item | {"kind": kind_of(TableScenario)}, where), recurse=False)
    return replay_scenario(designs, folder / options.pop("path"), **options)


def study_from(data: Mapping[str, object], folder: Path) -> Study:
    for name in data:
        known(name, dict.fromkeys([*(field for field in attrs.fields_dict(Study) if field != "inputs"), "shared"]), "")
    shared = _section(data.get("shared", {}), "shared")
    listed = {
        name: _section(item, f"designs.{name}") for name, item in _section(data.get("designs", {}), "designs").items()
    }
    configs = {
        name: design_from(shared | item, f"designs.{name}") for name, item in listed.items() if "like" not in item
    }

    def baseline(item: dict[str, object], where: str) -> Design:
        config = configs[known(str(item.pop("like")), configs, f"{where}.like")]
        if ("dose" in item) != (item.get("kind", "fixed_dose") == "fixed_dose") or not item:
            raise ConfigError(f"{where}: a baseline needs either a dose, or kind = 'oracle' or 'in_expectation'")
        return cast(Design, build_any(FixedDose | Oracle | InExpectation, item | {"config": config}, where))

    designs = {name: configs.get(name) or baseline(item, f"designs.{name}") for name, item in listed.items()}

    sections = _section(data.get("scenarios", {}), "scenarios")
    scenarios = {name: _scenario(item, f"scenarios.{name}", designs, folder) for name, item in sections.items()}
    tables = tuple(
        file_and_sheet(folder / item["path"])[0]
        for item in sections.values()
        if isinstance(item, dict) and "path" in item
    )
    settings = {name: item for name, item in data.items() if name != "shared"}
    return build(Study, settings | {"designs": designs, "scenarios": scenarios, "inputs": tables})
