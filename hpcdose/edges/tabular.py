"""The calls that take tables. Each reads any file that it is given, and hands over to a lower floor."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from ..kernels.codes import Source
from ..policy import batch
from ..policy.config import Config, covariate_columns
from ..policy.decision import Decisions
from ..policy.files import PathLike
from ..policy.inputs import Contexts, parse_column, parse_rows, parse_sources
from ..policy.state import State
from ..studies import auditing, recommending
from ..studies.designs import Design, config_of
from ..studies.groups import By, named_groups
from ..studies.plan import parse_designs
from ..studies.protocols import Response
from ..studies.results import Result
from ..studies.scenarios import Replay
from ..studies.simulation import Options, simulate
from ..values.checks import one_of, positive, probability
from ..values.covariates import Covariate, parse_covariates
from ..values.errors import ConfigError, TableError
from .tables import read_table

Tabular: TypeAlias = Contexts | PathLike
_PROPORTIONAL = Response()


def _opened(table: Tabular, config: Config | None, columns: Iterable[object] = ()) -> Contexts:
    if type(table) is np.ndarray or not isinstance(table, str | os.PathLike):
        return table
    covariates = covariate_columns(config) if isinstance(config, Config) else []
    return read_table(table, expect=[*covariates, *(name for name in columns if isinstance(name, str))])


def decide_many(state: State, contexts: Tabular, *, rng: np.random.Generator | None = None) -> Decisions:
    """`decide` for each row of an array, a data frame or a file, all from the same state."""
    return batch.decide_many(state, _opened(contexts, one_of(state, "state", State).config), rng=rng)


def update_many(
    state: State,
    contexts: Tabular,
    *,
    dose: ArrayLike | str,
    toxicity: ArrayLike | str,
    efficacy: ArrayLike | str | None = None,
    source: Source | Sequence[Source] | str = Source.POLICY,
) -> State:
    """`update` for each row in turn. If any row is refused, none is learnt.

    With a data frame or a file, each other argument may be the name of one of its columns.
    """
    config = one_of(state, "state", State).config
    rows = parse_rows(config, _opened(contexts, config, (dose, toxicity, efficacy)))
    return batch.learn_rows(
        state,
        rows,
        parse_column(dose, "dose", rows),
        None if efficacy is None else parse_column(efficacy, "efficacy", rows),
        parse_column(toxicity, "toxicity", rows),
        parse_sources(source, rows),
    )


def recommend(config: Config, record: Tabular, patients: Tabular, *, seed: int = 0) -> recommending.Recommendation:
    """Doses for new patients, from the record of those so far. The same inputs always give the same answer.

    The record is in dosing order, with the covariates, `dose`, `toxicity` and (but for `Calibrated`)
    `efficacy`. A dosed row without its outcome is pending. An optional `source` column marks history
    and overrides, and `lost` marks outcomes that will never come. Only Thompson sampling uses `seed`.
    """
    return recommending.recommend(
        config, _opened(record, config, ("dose", "toxicity")), _opened(patients, config), seed
    )


def audit(
    log: Tabular,
    config: Config | None = None,
    *,
    threshold: float | None = None,
    delta: float | None = None,
    by: By = (),
    covariates: Sequence[Covariate | str] | None = None,
    dose: str = "dose",
    toxicity: str = "toxicity",
    false_alarm: float = 0.05,
) -> auditing.Audit:
    """Test whether a log's overdose rate is compatible with delta: overall, by dose, and `by` subgroups.

    A `config` supplies the threshold, delta, dose levels and covariates. If every patient's risk is at
    most delta, the chance that any finding is ever EXCEEDED, however often you look, is at most `false_alarm`.
    """
    levels: Sequence[float] = ()
    one_of(config, "config", Config | None)
    if config is not None:
        threshold, delta = (
            config.threshold if threshold is None else threshold,
            config.delta if delta is None else delta,
        )
        covariates, levels = config.covariates if covariates is None else covariates, config.doses.levels
    if threshold is None or delta is None:
        raise ConfigError("an audit needs a threshold and a delta; pass both, or a config")
    terms = auditing.Terms(
        positive(threshold, "threshold"),
        probability(delta, "delta"),
        probability(false_alarm, "false_alarm"),
        levels,
        parse_covariates(covariates or (), "covariates"),
    )
    return auditing.audit(_opened(log, config, (dose, toxicity)), terms, by, (dose, toxicity))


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
    rows = parse_rows(configs[0], _opened(table, configs[0], (toxicity, efficacy)))
    if rows.table is not None and "dose" in rows.table and response.full_dose is None:
        raise TableError(
            f"{rows.table.origin} has a 'dose' column, but a replay needs every outcome at one full dose; "
            "to judge a trial's record use audit, or else state the full dose"
        )
    if efficacy is None and rows.table is not None and "efficacy" in rows.table:
        efficacy = "efficacy"
    if efficacy is None and any(config.model.bounds_each_risk for config in configs):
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
