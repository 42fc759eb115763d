"""Simulated trials on the patients of a real table."""

from collections.abc import Mapping
from typing import Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ConfigError, TableError
from ..policy.inputs import Tabular, opened, parse_column, parse_rows
from ..tables.groups import By, named_groups
from .designs import Design, config_of
from .plan import parse_designs
from .protocols import Response
from .results import Result
from .scenarios import Replay
from .simulating import Options, simulate

_PROPORTIONAL = Response()


def replay_scenario(
    designs: Design | Mapping[str, Design],
    table: Tabular,
    *,
    toxicity: ArrayLike | str = "toxicity",
    efficacy: ArrayLike | str | None = None,
    shuffle: bool = False,
    by: By = (),
    response: Response = _PROPORTIONAL,
) -> Replay:
    """A table as a scenario, with its columns matched to these designs' covariates. See `replay`."""
    named = parse_designs(designs if isinstance(designs, Mapping) else {"design": designs}, "designs")
    configs = [config_of(design) for design in named.values()]
    if len({config.covariates for config in configs}) > 1:
        raise ConfigError("designs that replay one table must have the same covariates; replay them separately")
    rows = parse_rows(configs[0], opened(table, configs[0], (toxicity, efficacy)))
    if rows.table is not None and "dose" in rows.table and response.full_dose is None:
        raise TableError(
            f"{rows.table.origin} has a 'dose' column, but a replay needs every outcome at one full dose; "
            "to judge a trial's record use audit, or else state the full dose"
        )
    if efficacy is None and rows.table is not None and "efficacy" in rows.table:
        efficacy = "efficacy"
    if efficacy is None and any(config.guarantee.needs_efficacy for config in configs):
        raise ConfigError("this model needs an efficacy; add an 'efficacy' column, name another, or use Calibrated")
    if by and rows.table is None:
        raise ConfigError("`by` names columns, so it needs a table; for arrays, pass groups to Replay")
    columns = () if rows.table is None else named_groups(rows.table, by)
    return Replay(
        contexts=rows.contexts,
        toxicity=parse_column(toxicity, "toxicity", rows),
        efficacy=None if efficacy is None else parse_column(efficacy, "efficacy", rows),
        shuffle=shuffle,
        groups={name: np.equal(index, place) for names, index in columns for place, name in enumerate(names)},
        response=response,
    )


class ReplayOptions(Options, total=False):
    toxicity: ArrayLike | str
    efficacy: ArrayLike | str | None
    shuffle: bool
    by: By
    response: Response


@overload
def replay(designs: Design, table: Tabular, **options: Unpack[ReplayOptions]) -> Result: ...
@overload
def replay(designs: Mapping[str, Design], table: Tabular, **options: Unpack[ReplayOptions]) -> dict[str, Result]: ...
def replay(
    designs: Design | Mapping[str, Design],
    table: Tabular,
    *,
    toxicity: ArrayLike | str = "toxicity",
    efficacy: ArrayLike | str | None = None,
    shuffle: bool = False,
    by: By = (),
    response: Response = _PROPORTIONAL,
    **options: Unpack[Options],
) -> Result | dict[str, Result]:
    """`simulate` on real patients. The table holds their covariates, and their outcomes at the full dose."""
    scenario = replay_scenario(
        designs, table, toxicity=toxicity, efficacy=efficacy, shuffle=shuffle, by=by, response=response
    )
    return simulate(designs, scenario, **options)
