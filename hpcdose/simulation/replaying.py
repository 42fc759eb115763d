"""Simulated trials on the patients of a real table."""

from __future__ import annotations  # keeps the signatures in help() short

import re
from collections.abc import Mapping
from typing import TypeAlias, Unpack, overload

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Flags, Floats, Ints
from ..errors import ConfigError, OutcomeError, TableError, shown
from ..policy.config import Config, context_columns, context_length, covariate_columns, cuts_of
from ..policy.inputs import Rows, Tabular, opened, parse_column, parse_rows
from ..settings.checks import floats, one_of
from ..settings.doses import Curve, shape_of
from ..tables.cells import key
from ..tables.groups import By, named_groups
from ..tables.layout import refuse_summaries
from ..tables.table import Table
from ..trials.identity import dosing_order, patients_in
from .blocks import rows_of
from .designs import Design, config_of
from .outcomes import OfDose, Outcomes
from .plan import parse_designs
from .protocols import PROPORTIONAL, Response, stated_dose
from .results import Result
from .scenarios import Replay
from .simulating import Options, simulate

Stated: TypeAlias = ArrayLike | str | OfDose
_DOSE = "{dose}"


def replay_scenario(
    designs: Design | Mapping[str, Design],
    table: Tabular,
    *,
    toxicity: Stated = "toxicity",
    efficacy: Stated | None = None,
    dose: ArrayLike | str | None = None,
    shuffle: bool = False,
    apart: int = 0,
    by: By = (),
    response: Response = PROPORTIONAL,
) -> Replay:
    """A table as a scenario, with its columns matched to these designs' covariates.

    Args:
        designs: The designs that will meet it. If their `patient` names a column, each row is a visit.
        table: A file, a data frame, columns by name, or an array of contexts.
        toxicity: A column's name or an array, at the full dose. For each patient's own curve, a pattern for several
            columns, such as "drop_{dose}"; an array over `response.doses`; or a function of row index and dose.
        efficacy: The same for efficacy. By default, the column "efficacy", if there is one.
        dose: The dose at which each row's outcomes were seen, if it varies. `response` scales them to other doses.
        shuffle: Whether each trial draws the patients in a new order. Each patient's own visits keep theirs.
        apart: How many new patients start between one patient's visits.
        by: More groups to report on, beside the designs' own `groups`, and in the same form.
        response: How outcomes grow with the dose, and any noise in the reading.
    """
    named = parse_designs(designs if isinstance(designs, Mapping) else {"design": designs}, "designs")
    configs, response = [config_of(design) for design in named.values()], one_of(response, "response", Response)
    names = [name for name in (toxicity, efficacy, dose) if isinstance(name, str) and _DOSE not in name]
    rows, patient = _rows(configs, table, names)
    if efficacy is None and rows.table is not None and "efficacy" in rows.table:
        efficacy = "efficacy"
    if efficacy is None and any(config.guarantee.needs_efficacy for config in configs):
        raise ConfigError("this model needs an efficacy; add an 'efficacy' column, name another, or use Calibrated")

    harm, response = _outcomes(toxicity, "toxicity", rows, response)
    benefit, response = (None, response) if efficacy is None else _outcomes(efficacy, "efficacy", rows, response)
    if dose is not None:
        full = stated_dose(response) or max(config.doses.maximum for config in configs)
        given, response = _doses_given(dose, rows), attrs.evolve(response, full_dose=full)
        harm = _at_full_dose(harm, given, response.toxicity, full)
        benefit = None if benefit is None else _at_full_dose(benefit, given, response.efficacy, full)
    elif rows.table is not None and "dose" in rows.table and not (stated_dose(response) or callable(harm)):
        raise TableError(
            f"{rows.table.origin} has a 'dose' column, but a replay needs every outcome at one full dose; pass "
            "dose='dose' (--dose dose) to scale each row from its own, state the full dose, or judge a trial with audit"
        )

    order = np.arange(len(rows.contexts))
    if patient is not None and rows.table is not None:
        order = dosing_order(rows.table, np.ones(len(order), bool))
    return Replay(
        contexts=rows.contexts[order],
        toxicity=harm if patient is None else rows_of(harm, order),
        efficacy=benefit if patient is None or benefit is None else rows_of(benefit, order),
        shuffle=shuffle,
        groups={name: members[order] for name, members in _groups(configs, rows.table, by).items()},
        response=response,
        patient=None if patient is None else patient[order],
        apart=apart,
        id_column=next((config.patient for config in configs if config.patient), None),
    )


def _rows(configs: list[Config], table: Tabular, columns: list[str]) -> tuple[Rows, Ints | None]:
    """The contexts and, for a table of visits, who each row is about."""
    id_columns = {name for config in configs if (name := config.patient)}
    if len({config.covariates for config in configs}) > 1 or len(id_columns) > 1:
        raise ConfigError(
            "designs that replay one table must have the same covariates and patient column; replay them separately"
        )
    # A context ends with an entry for each group that its design counts. Those that count none get it cut short.
    widest = max(configs, key=lambda config: context_length(config) or 0)
    if len({_extras(config) for config in configs} - {()}) > 1:
        raise ConfigError("designs that replay one table must protect the same groups, or none; replay them separately")
    rows = parse_rows(widest, opened(table, widest, [*columns, *id_columns]))
    if rows.table is not None:
        refuse_summaries(rows.table)
    if not id_columns:
        return rows, None
    if rows.table is None:
        raise ConfigError("the design's `patient` names a column, so it needs a table; for arrays, pass it to Replay")
    patient = patients_in(rows.table, name := id_columns.pop()).index
    if (patient < 0).any():
        rows.table.refuse(name, patient < 0, "the patient is missing; fill it in, or remove the row")
    return rows, patient


def _extras(config: Config) -> tuple[tuple[str, bool], ...]:
    """The columns that follow the covariates in a context, and whether each is numeric."""
    names = context_columns(config)[len(covariate_columns(config)) :]
    return tuple((key(name), bool(cuts_of(config)[name])) for name in names)


def _outcomes(given: Stated, name: str, rows: Rows, response: Response) -> tuple[Outcomes, Response]:
    """An outcome in any of its forms, and the response with the doses that a pattern found."""
    if callable(given):
        return given, response
    if not isinstance(given, str):
        if response.doses and floats(given, name, OutcomeError).ndim == 2:
            return floats(
                given if rows.table is None else rows.table.aligned(given, name), name, OutcomeError
            ), response
        return parse_column(given, name, rows), response
    if _DOSE not in given or rows.table is None:
        return parse_column(given, name, rows), response
    before, _, after = key(given).partition(_DOSE)
    pattern = re.compile(rf"{re.escape(before)}(\d+(?:\.\d+)?){re.escape(after)}", re.ASCII)
    found = sorted(
        (float(match[1]), column) for column in rows.table.names if (match := pattern.fullmatch(key(column)))
    )
    doses = tuple(dose for dose, _ in found)
    if not found:
        raise TableError(f"{rows.table.origin} has no column like {shown(given)}, with a number for {_DOSE}; check it")
    if response.doses not in ((), doses) or len(set(doses)) < len(doses):
        raise TableError(f"the columns like {shown(given)} must have each dose once, and every outcome the same doses")
    return np.column_stack([rows.table.numbers(column) for _, column in found]), attrs.evolve(response, doses=doses)


def _doses_given(dose: ArrayLike | str, rows: Rows) -> Floats:
    given = parse_column(dose, "dose", rows)
    if not (usable := (given > 0) & np.isfinite(given)).all():
        where = rows.where(int(usable.argmin()))
        raise OutcomeError(f"{where}: only a dose above zero says what another dose would do; remove the row")
    return given


def _at_full_dose(outcomes: Outcomes, doses: Floats, curve: Curve, full: float) -> Floats:
    if callable(outcomes) or outcomes.ndim == 2:
        raise ConfigError("`dose` is for one outcome in each row, and these patients have their own curves; remove it")
    distinct, index = np.unique(doses, return_inverse=True)
    return np.asarray(outcomes / np.array([*map(shape_of(curve, full).effect, distinct.tolist())])[index])


def _groups(configs: list[Config], table: Table | None, by: By) -> dict[str, Flags]:
    if table is None:
        if by:
            raise ConfigError("`by` names columns, so it needs a table; for arrays, pass groups to Replay")
        return {}
    wanted = [*(config.groups for config in configs), by]
    columns = (column for each in wanted for column in named_groups(table, each))
    return {name: np.equal(index, place) for names, index in columns for place, name in enumerate(names)}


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
    designs: Design | Mapping[str, Design],
    table: Tabular,
    *,
    toxicity: Stated = "toxicity",
    efficacy: Stated | None = None,
    dose: ArrayLike | str | None = None,
    shuffle: bool = False,
    apart: int = 0,
    by: By = (),
    response: Response = PROPORTIONAL,
    **options: Unpack[Options],
) -> Result | dict[str, Result]:
    """`simulate` on real patients.

    Args:
        designs: One design, or a mapping of names to them. If their `patient` names a column, each row is a visit.
        table: The patients' covariates and outcomes: a file, a data frame, columns by name, or an array of contexts.
        toxicity: A column's name or an array, at the full dose. For each patient's own curve, a pattern for several
            columns, such as "drop_{dose}"; an array over `response.doses`; or a function of row index and dose.
        efficacy: The same for efficacy. By default, the column "efficacy", if there is one.
        dose: The dose at which each row's outcomes were seen, if it varies. `response` scales them to other doses.
        shuffle: Whether each trial draws the patients in a new order. Each patient's own visits keep theirs.
        apart: How many new patients start between one patient's visits.
        by: More groups to report on, beside the designs' own `groups`, and in the same form.
        response: How outcomes grow with the dose, and any noise in the reading.
        **options: Those of `simulate`.

    Example:
        >>> config = hd.Config(model=hd.Calibrated(dim=1, start_dose=0.1), threshold=3, delta=0.05, covariates=["age"])
        >>> table = {"age": [30, 70], "drop_0.5": [1, 3], "drop_1": [2, 4]}
        >>> hd.replay(hd.FixedDose(config, dose=0.75), table, toxicity="drop_{dose}").overdose_rate.mean
        0.5
    """
    columns = {"toxicity": toxicity, "efficacy": efficacy, "dose": dose}
    scenario = replay_scenario(designs, table, shuffle=shuffle, apart=apart, by=by, response=response, **columns)  # type: ignore[arg-type]
    return simulate(designs, scenario, **options)
