"""The patients of a real table, as a scenario."""

from __future__ import annotations  # keeps the signatures in help() short

import functools
import os
import re
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path

import attrs
import numpy as np
from attrs.converters import optional
from numpy.typing import ArrayLike

from ...arrays import Flags, Floats, Ints, read_only
from ...errors import ConfigError, OutcomeError, TableError, shown
from ...kernels.backend import kernel
from ...kernels.ledger import UNNAMED
from ...policy import Config, Rows, Tabular, baselines_of, cuts_of, is_yes_or_no, opened, parse_column, parse_rows
from ...settings.checks import count, floats, one_of
from ...settings.doses import Curve, shape_of
from ...settings.encoding import By, named_groups, parse_groups
from ...tables import Table, aligned, key, refuse_summaries
from ...trials.record.ids import patients_in
from ...trials.record.order import dosing_order, holds_dates, order_columns
from ..designs import Design, config_of, parse_designs
from . import patients
from .outcomes import OfDose, Outcomes
from .patients import PROPORTIONAL, Patients, Response, TableRows, parse_contexts, parse_flags, parse_outcomes
from .synthetic import MOST_APART, staggered


@kernel
def _shuffle(places: Ints, uniforms: Floats, order: Ints) -> None:
    """Turn places in a trial into a table's rows, without replacement, by Fisher and Yates's shuffle of `order`."""
    for row, place in enumerate(places):
        other = min(place + int(uniforms[row] * (len(order) - place)), len(order) - 1)
        order[place], order[other] = order[other], order[place]
        places[row] = order[place]


def _comparable(value: object) -> Hashable:
    """A key by which values that hold arrays are compared and hashed."""
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    return tuple((name, _comparable(item)) for name, item in value.items()) if isinstance(value, Mapping) else value


def _by_first_appearance(given: ArrayLike) -> Ints:
    """Any numbers or names, as 0, 1, 2 and so on."""
    names, seen = np.asarray(given, dtype=object), dict[object, int]()
    if names.ndim != 1 or not all(isinstance(name, str | int | float | np.integer) and name == name for name in names):
        raise ConfigError("patient needs a number or a name for each row, with none missing")
    return read_only(np.array([seen.setdefault(name, len(seen)) for name in names], np.int64))


@attrs.frozen(kw_only=True)
class Replay:
    """Real patients, with the outcomes that each would have. `replay` builds one from a table.

    The oracle has hindsight: it gives each patient the dose that takes their own toxicity to the threshold, less a
    margin for any assay noise.

    Args:
        contexts: A row of covariates for each patient, or for each visit.
        toxicity: A value for each row, at the full dose; a row of values, over `response.doses`; or a function of the
            row's index and the dose, which gives the same answer each time.
        efficacy: The same for efficacy. Without it, results count the share of the full dose as the benefit.
        shuffle: Whether each trial draws the patients in a new order. Each patient's own visits keep theirs.
        groups: For each group to report on, True or False for each row.
        response: How outcomes grow with the dose, and any noise in the reading.
        patient: If patients return, who each row is about: any numbers or names.
        apart: How many new patients start between one patient's visits. With 0, and no shuffle, rows keep their order.
        id_column: The column that `patient` was read from, if any. A design with no `Config.patient` is then not told.
        origin: The names of the file and the column that the toxicities were read from, if any, for a report.

    Example:
        >>> table = hd.Replay(contexts=[[0], [1]], toxicity=lambda row, dose: (1 + row) * dose**2)
        >>> config = hd.Config(model=hd.Calibrated(dim=1, start_dose=0.1), threshold=1, delta=0.05)
        >>> hd.simulate(hd.FixedDose(config, dose=0.8), table).overdose_rate.mean
        0.5
    """

    contexts: Floats = attrs.field(converter=parse_contexts, eq=_comparable)
    toxicity: Outcomes = attrs.field(converter=parse_outcomes, eq=_comparable)
    efficacy: Outcomes | None = attrs.field(default=None, converter=optional(parse_outcomes), eq=_comparable)
    shuffle: bool = False
    groups: Mapping[str, Flags] = attrs.field(default=None, converter=parse_flags, eq=_comparable)
    response: Response = PROPORTIONAL
    patient: Ints | None = attrs.field(default=None, converter=optional(_by_first_appearance), eq=_comparable)
    apart: int = 0
    id_column: str | None = None
    origin: tuple[str, str] = attrs.field(default=("", ""), eq=False)

    def __attrs_post_init__(self) -> None:
        one_of(self.shuffle, "Replay.shuffle", bool)
        object.__setattr__(self, "apart", count(self.apart, "apart", MOST_APART, least=0))
        if self.apart and self.patient is None:
            raise ConfigError("`apart` spaces a patient's visits; say who each row is, with Config(patient=...)")
        if not len(self._rows.contexts):  # which also checks the shapes
            raise ConfigError("there are no patients to replay; pass at least one row")

    @functools.cached_property
    def _rows(self) -> TableRows:
        shared = {name: getattr(self, name) for name in ("contexts", "toxicity", "groups", "response", "patient")}
        efficacy = np.ones(len(self.contexts)) if self.efficacy is None else self.efficacy
        person = np.arange(len(self.contexts)) if self.patient is None else self.patient
        return TableRows(efficacy=efficacy, person=person, has_efficacy=self.efficacy is not None, **shared)

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        """Yield the patients of `trials` trials of `rounds` rounds, drawn with `rng`."""
        if rounds > len(self.contexts):
            raise ConfigError(f"the table has {len(self.contexts):,} rows, so a trial cannot have {rounds:,} rounds")
        dim, table = self.contexts.shape[1], self._rows
        if self.patient is None or not (self.shuffle or self.apart):
            order = np.arange(len(self.contexts))
            for span in patients.spans(trials * rounds, dim):
                rows = np.arange(span.start, span.stop) % rounds
                if self.shuffle:
                    _shuffle(rows, rng.random(len(span)), order)
                yield patients.take(table, rows)
            return
        visits, by_patient = np.bincount(self.patient), np.argsort(self.patient, kind="stable")
        firsts, most = np.cumsum(visits) - visits, min(len(visits), rounds)
        for _ in range(trials):
            chosen = rng.choice(len(visits), most, replace=False) if self.shuffle else np.arange(most)
            who, visit = staggered(visits[chosen], self.apart, rounds)
            rows = by_patient[firsts[chosen[who]] + visit]
            yield from (patients.take(table, rows[span], patient=who[span]) for span in patients.spans(rounds, dim))


type Stated = ArrayLike | str | OfDose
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
        designs: The designs that will meet it. If their `patient` names a column, each row is a visit. Rows
            are played in their `order`.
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
    harm, response = _outcomes(toxicity, "toxicity", rows, response)
    if efficacy is None and rows.table is not None and "efficacy" in rows.table:
        efficacy = "efficacy"
    if efficacy is None and any(config.guarantee.needs_efficacy for config in configs):
        raise ConfigError("this model needs an efficacy; add an 'efficacy' column, name another, or use Calibrated")

    is_one_grade = isinstance(harm, np.ndarray) and harm.ndim == 1 and np.isin(harm, range(6)).all()
    if is_one_grade and any(map(is_yes_or_no, configs)):
        raise TableError(
            "a yes, a no or a grade at one dose does not say what another dose would do; give a column for each dose, "
            "as in toxicity='dlt_{dose}', or state the risks with Risks"
        )
    benefit, response = (None, response) if efficacy is None else _outcomes(efficacy, "efficacy", rows, response)
    if dose is not None:
        full = response.stated_dose or max(config.doses.maximum for config in configs)
        given, response = parse_column(dose, "dose", rows), attrs.evolve(response, full_dose=full)
        for row in np.flatnonzero(~((given > 0) & np.isfinite(given))).tolist():
            raise OutcomeError(f"{rows.where(row)}: only a dose above zero says what another would do; remove the row")
        baselines = baselines_of(next((each for each in configs if each.baseline), configs[0]), rows.contexts)
        harm = _at_full_dose(harm, given, response.toxicity, full, baselines)
        benefit = None if benefit is None else _at_full_dose(benefit, given, response.efficacy, full)
    elif rows.table is not None and "dose" in rows.table and not (response.stated_dose or callable(harm)):
        raise TableError(
            f"{rows.table.origin} has a 'dose' column, but a replay needs every outcome at one full dose; pass "
            "dose='dose' (--dose dose) to scale each row from its own, state the full dose, or judge a trial with audit"
        )

    file = Path(table).name if isinstance(table, str | os.PathLike) else ""
    order = _order(configs, rows, patient)
    return Replay(
        contexts=rows.contexts[order],
        toxicity=patients.rows_of(harm, order),
        efficacy=None if benefit is None else patients.rows_of(benefit, order),
        shuffle=shuffle,
        groups={name: members[order] for name, members in _groups(configs, rows.table, by).items()},
        response=response,
        patient=None if patient is None else patient[order],
        apart=apart,
        id_column=next((config.patient for config in configs if config.patient), None),
        origin=(file, toxicity if isinstance(toxicity, str) else ""),
    )


TABLE_OPTIONS = frozenset(replay_scenario.__kwdefaults__ or ())


def _rows(configs: list[Config], table: Tabular, columns: list[str]) -> tuple[Rows, Ints | None]:
    """The contexts and, for a table of visits, who each row is about."""
    id_columns = {name for config in configs if (name := config.patient)}
    # A context ends with an entry for each group that its design counts. Those that count none get it cut short.
    named = len(configs[0]._setup.covariate_columns)
    extras = {
        tuple((key(name), bool(cuts_of(each).get(name))) for name in each._setup.encoding.names[named:])
        for each in configs
    }
    orders, covariates = {config.order for config in configs}, {config.covariates for config in configs}
    if max(len(covariates), len(id_columns), len(orders - {None}), len(extras - {()})) > 1:
        raise ConfigError("designs that replay one table must have the same covariates, patient, order and any groups")
    widest = max(configs, key=lambda config: config._setup.length or 0)
    rows = parse_rows(widest, opened(table, widest, [*columns, *id_columns]))
    if rows.table is not None:
        refuse_summaries(rows.table)
    if not id_columns:
        return rows, None
    if rows.table is None:
        raise ConfigError("the design's `patient` names a column, so it needs a table; for arrays, pass it to Replay")
    patient = patients_in(rows.table, name := id_columns.pop())[1]
    if (patient < 0).any():
        rows.table.refuse(name, patient < 0, "the patient is missing; fill it in, or remove the row")
    return rows, patient


def _order(configs: list[Config], rows: Rows, patient: Ints | None) -> Ints:
    """As the designs' `order` says. Without it, visits follow `sequence` or `date`; other rows stay put."""
    config, table = max(configs, key=lambda config: (bool(config.order), bool(config.patient))), rows.table
    if table is None or (patient is None and config.order is None):
        return np.arange(len(rows.contexts))
    is_unsaid = config.order is None and not order_columns(table, None)
    if is_unsaid and (dates := [name for name in table.names if holds_dates(table, name)]):
        raise TableError(
            f'the dates in {shown(dates[0])} could order the visits; put order = "{dates[0]}" in the '
            'design (or pass --order), or order = "rows" if the rows are in order'
        )
    return dosing_order(table, config, np.full(len(table), UNNAMED) if patient is None else patient)[0]


def _outcomes(given: Stated, name: str, rows: Rows, response: Response) -> tuple[Outcomes, Response]:
    """An outcome in any of its forms, and the response with the doses that a pattern found."""
    if callable(given):
        return given, response
    if not isinstance(given, str) and response.doses and floats(given, name, OutcomeError).ndim == 2:
        return floats(given if rows.table is None else aligned(given, rows.table, name), name, OutcomeError), response
    if not isinstance(given, str) or _DOSE not in given or rows.table is None:
        return parse_column(given, name, rows), response
    before, _, after = key(given).partition(_DOSE)
    pattern = re.compile(rf"{re.escape(before)}(\d+(?:\.\d+)?){re.escape(after)}", re.ASCII)
    found = sorted((float(match[1]), each) for each in rows.table.names if (match := pattern.fullmatch(key(each))))
    doses = tuple(dose for dose, _ in found)
    if not found:
        raise TableError(f"{rows.table.origin} has no column like {shown(given)}, with a number for {_DOSE}; check it")
    if response.doses not in ((), doses) or len(set(doses)) < len(doses):
        raise TableError(f"the columns like {shown(given)} must have each dose once, and every outcome the same doses")
    return np.column_stack([rows.table.numbers(column) for _, column in found]), attrs.evolve(response, doses=doses)


def _at_full_dose(seen: Outcomes, doses: Floats, curve: Curve, full: float, baselines: Floats | float = 0.0) -> Floats:
    if callable(seen) or seen.ndim == 2:
        raise ConfigError("`dose` is for one outcome in each row, and these patients have their own curves; remove it")
    distinct, index = np.unique(doses, return_inverse=True)
    effects: Floats = np.array([*map(shape_of(curve, full).effect, distinct.tolist())])[index]
    return baselines + (seen - baselines) / effects


def _groups(configs: list[Config], table: Table | None, by: By) -> dict[str, Flags]:
    if table is None:
        if by:
            raise ConfigError("`by` names columns, so it needs a table; for arrays, pass groups to Replay")
        return {}
    wanted = [*map(cuts_of, configs), parse_groups(by, "by")]
    columns = (column for each in wanted for column in named_groups(table, each))
    return {name: np.equal(index, place) for names, index in columns for place, name in enumerate(names)}
