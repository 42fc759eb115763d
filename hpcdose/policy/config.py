"""What a policy promises, under which assumptions, and all that its calls need to know of that, worked out once."""

import bisect
import functools
import math
from collections.abc import Sequence
from typing import Literal, cast

import attrs
import numpy as np

from ..arrays import Floats
from ..errors import ConfigError, shown, suggestion
from ..kernels.backend.lanes import padded
from ..kernels.entries import entries_for
from ..kernels.messages import AS_DECIDED, BY_ENTRY, EVERYONE, FIRST_VISITS, RETURN_VISITS, STOPPED
from ..kernels.rule import RULE_SIZE, SMALLEST_EFFECT, Rule, dose_for, rule_of
from ..models import Model, storage_for
from ..models.interface import Entry, Grouping, Growing, Guarantee, Terms
from ..settings.checks import checked, number, parsed, positive, probability, text
from ..settings.covariates import Categorical, Covariate, Intercept, Numeric, column_names, parse_covariates, width
from ..settings.doses import Curve, DoseRange, Doses, Proportional, shape_of
from ..settings.encoding import By, Encoding, Label, parse_groups
from ..tables import Table, as_row, key

# The curve of a model that cannot learn one, when none is stated. Evolved to a model that can, it is learnt again.
_UNSTATED = Proportional()
_GROUPS = {
    EVERYONE: "all patients",
    AS_DECIDED: "patients who got the dose decided",
    FIRST_VISITS: "first visits",
    RETURN_VISITS: "return visits",
}


@attrs.frozen(kw_only=True, field_transformer=checked)
class Brake:
    """Stops dosing for good when overdoses are too frequent, or an outcome impossible, under the assumptions.

    Args:
        false_alarm: While each patient's risk is at most delta, the chance that the brake ever fires is at most
            this. A confidence set that loses the truth can fire it too, so in all the chance is at most this plus
            twice the estimation risk δ′, one for each signal. `Calibrated` does not bound each patient's risk, so
            for it this is only a guide.
    """

    false_alarm: float = attrs.field(default=0.001, metadata=parsed(probability))


def _number_or_column(given: object, name: str) -> float | str:
    return text(given, name) if isinstance(given, str) else number(given, f"{name}, unless it names a covariate,")


def _column_or_false(given: object, name: str) -> str | Literal[False]:
    return False if given is False else text(given, f"{name}, unless it is False,")


@attrs.frozen(kw_only=True, field_transformer=checked)
class Config:
    """A design: what to promise, and what to assume. Its `guarantee` says exactly what is promised.

    Args:
        model: `Calibrated` for real patients. `Linear`, `Finite` or `Smooth` where you know the noise.
        threshold: A reading past this is an overdose.
        delta: The overdose risk allowed.
        baseline: The reading with no drug, if it is not 0: a number, or the name of a numeric covariate. A threshold
            under it means that low readings are bad. Readings, targets and forecasts stay in your own units.
        doses: The doses that exist, in your own unit.
        curve: How outcomes grow with the dose. With None, `Calibrated` learns it, and the others take it as
            proportional.
        brake: Stops dosing when the outcomes refute the design. None is for experiments.
        covariates: The columns that make up a context. With them, every call takes named rows and tables.
        groups: More groups to protect: columns whose values are the groups, or a dict from each column to the
            points at which to cut it. Each category of a covariate, and each side of a 0/1 one, already is one.
        patient: The column that says who each row is about, if patients can come back. False says that nobody does.
        order: The column of dates or numbers that gives a record's dosing order, or `"rows"` if its rows are
            already in that order. By default it is `sequence` or `date`.
        day_first: Whether a date such as 01/02/2026 has its day first. It is needed only where the dates do not show.

    Example:
        >>> config = hd.Config(
        ...     model=hd.Calibrated(dim=2, start_dose=7),
        ...     threshold=1.2,
        ...     delta=0.05,
        ...     doses=hd.DoseLevels([7, 14, 21, 28]),
        ...     covariates=["age", hd.Categorical("sex", ["F", "M"])],
        ... )
        >>> hd.Trial(config).decide({"age": 64, "sex": "F"}).dose
        7.0
    """

    model: Model
    threshold: float = attrs.field(metadata=parsed(number))
    delta: float = attrs.field(metadata=parsed(probability))
    baseline: float | str | None = attrs.field(default=None, metadata=parsed(_number_or_column))
    doses: Doses = attrs.field(factory=DoseRange)
    curve: Curve | None = None
    brake: Brake | None = attrs.field(factory=Brake)
    covariates: Sequence[Covariate | str] = attrs.field(default=(), metadata=parsed(parse_covariates))
    groups: By = attrs.field(default=(), hash=False, metadata=parsed(parse_groups))
    patient: str | Literal[False] | None = attrs.field(default=None, metadata=parsed(_column_or_false))
    order: str | None = attrs.field(default=None, metadata=parsed(text))
    day_first: bool | None = None

    def __attrs_post_init__(self) -> None:
        storage, covariates = self._setup.storage, self._setup.covariates
        if self.baseline is None:
            positive(self.threshold, "Config.threshold, with no baseline,")
        elif self.baseline == self.threshold:
            raise ConfigError("the baseline is the threshold, so any dose would be an overdose; check both")
        if self.curve is None or self.curve is _UNSTATED:
            object.__setattr__(self, "curve", None if storage.learns_curve else _UNSTATED)
        if covariates and self.model.dim not in (None, size := width(covariates)):
            raise ConfigError(
                f"the covariates make a context of {size} values but dim is {self.model.dim}; set dim={size}"
            )
        if storage.needs_intercept and covariates and not (self._setup.anchors or Intercept() in covariates):
            raise ConfigError(f"every covariate is centred or categorical, so {NEEDS_INTERCEPT}")
        if self.patient and key(self.patient) in map(key, self._setup.encoding.names):
            raise ConfigError(f"{shown(self.patient)} names the patient, so it is no covariate or group; remove it")
        fresh_buffer(self)  # the model refuses terms that it cannot keep

    @functools.cached_property
    def guarantee(self) -> Guarantee:
        """What this design promises. Its `promise` says so in words."""
        allowance = math.inf if isinstance(self.baseline, str) else abs(self.threshold - (self.baseline or 0.0))
        return self.model.guarantee(allowance, self.delta)

    @property
    def stated_curve(self) -> Curve:
        """The curve, or `Proportional()` if it is left to be learnt."""
        return self.curve or Proportional()

    @functools.cached_property
    def _setup(self) -> "Setup":  # noqa: UP037 (attrs reads this before the class is defined)
        return Setup(self)


NEEDS_INTERCEPT = (
    "a linear model would take an ordinary patient to have no toxicity; "
    'add an intercept: Intercept(), or { kind = "intercept" } in a design file'
)


def cuts_of(config: Config) -> dict[str, tuple[float, ...]]:
    """The groups as stored: each column's cuts, or none if its values are the groups."""
    return cast("dict[str, tuple[float, ...]]", config.groups)


def for_encoded_contexts(config: Config) -> Config:
    """The same design, for a policy that gets simulated contexts, which are already checked and rescaled."""
    if config._setup.takes_any_array:
        return config
    for name, centre, scale in config._setup.baseline_and_per:
        if (centre, scale) != (0, 1):
            raise ConfigError(f"your own policy needs {shown(name)} in its own unit; remove its centre and scale")
    covariates = [Numeric(each.name) if isinstance(each, Numeric) else each for each in config._setup.covariates]
    scales = {key(numeric.name): numeric for numeric, _ in config._setup.encoding.numerics}
    groups = {
        name: [(cut - by.centre) / by.scale for cut in cuts] if (by := scales.get(key(name))) else cuts
        for name, cuts in cuts_of(config).items()
    }
    return attrs.evolve(config, covariates=covariates, groups=groups)


def baselines_of(config: Config, contexts: Floats) -> Floats:
    """Each patient's reading with no drug, from their encoded contexts."""
    if (at := config._setup.baseline_entry) is None:
        return np.full(len(contexts), config.baseline or 0.0)
    return config._setup.described[at].centre + config._setup.described[at].scale * contexts[:, at]


def fresh_buffer(config: Config) -> Floats:
    setup, levels, delta, guarantee = config._setup, tuple(config.doses.levels), config.delta, config.guarantee
    baseline = None if isinstance(config.baseline, str) else config.baseline or 0.0
    curve = setup.shape, config.curve is not None
    terms = Terms(config.threshold, baseline, delta, levels, *curve, setup.groupings, setup.sides, setup.per_entry)
    start = setup.storage.start(terms)
    buffer = np.concatenate([np.zeros(RULE_SIZE + padded(len(levels))), start.block])
    buffer[RULE_SIZE : RULE_SIZE + len(levels)] = levels

    rule = rule_of(buffer)
    rule.level_count, rule.scratch_size, rule.past_size = len(levels), start.scratch_size, start.past_size
    rule.maximum, rule.exponent, rule.saturation = setup.shape
    rule.needs_efficacy, rule.needs_draw = guarantee.needs_efficacy, config.model.is_random
    for name in attrs.fields_dict(type(guarantee)).keys() & Rule.__annotations__.keys():  # its assumptions
        setattr(rule, name, getattr(guarantee, name))
    rule.threshold, rule.delta, rule.baseline = config.threshold, delta, baseline or 0.0
    if setup.baseline_entry is not None:
        _, rule.baseline, rule.baseline_scale = setup.described[setup.baseline_entry]
        rule.baseline_entry = -1 if config.model.dim is None else setup.baseline_entry  # `Finite` puts it last
    for name, value in start.rule.items():
        setattr(rule, name, value)
    rule.reads_placebo |= config.baseline is not None
    rule.smallest_dose = max(rule.smallest_dose, dose_for(rule, SMALLEST_EFFECT))
    if config.brake is None:
        rule.brake_limit = math.inf  # and the evidence stays 0
    else:
        rule.brake_limit = min(1 / config.brake.false_alarm, 1e300)
        # Likelihood ratios for an overdose rate of min(4δ, (1 + δ)/2) against δ.
        rule.brake_rise = min(4.0, (1 + delta) / (2 * delta))
        rule.brake_fall = max((1 - 4 * delta) / (1 - delta), 0.5)
    return buffer


class Setup:
    """A config's storage and entry points, where its covariates and groups lie in a context, and their names."""

    def __init__(self, config: Config) -> None:
        model, groups = config.model, cuts_of(config) if config.guarantee.counts_groups else {}
        covariates = cast("tuple[Covariate, ...]", config.covariates)  # as stored, a bare name has become `Numeric`
        self.shape = shape_of(config.stated_curve, config.doses.maximum)
        self.covariates, self.covariate_columns = covariates, column_names(covariates)
        self.described = described = [entry for covariate in covariates for entry in _entries_of(covariate)]
        self.baseline_entry = _entry_named(config.baseline, covariates, "baseline")
        self.per_entry = _entry_named(getattr(model, "per", None), covariates, "per")
        self.baseline_and_per = [described[at] for at in (self.baseline_entry, self.per_entry) if at is not None]
        self.storage = storage = storage_for(model, described, self.baseline_entry)
        self.entries = entries_for(storage.kernel_type)
        self.growing = storage if isinstance(storage, Growing) else None

        # A column of groups that is not a covariate follows the covariates in the context.
        names = {key(getattr(covariate, "name", "")) for covariate in covariates}
        extras = [Numeric(name) if cuts else Label(name) for name, cuts in groups.items() if key(name) not in names]
        self.encoding = Encoding([*covariates, *extras])
        self.reads_names = bool(covariates) or model.dim == 0
        # None for a finite model with no named covariates.
        self.length = (width(covariates) or None) if model.dim is None else model.dim + len(extras)
        self.takes_any_array = not (self.encoding.rescales or self.encoding.ranges)
        # Without an intercept, a linear model needs one of these entries of a named row to stand in for it.
        stand_ins = [at for column, at in self.encoding.numerics if not column.centre]
        self.anchors = stand_ins if storage.needs_intercept and Intercept() not in covariates else []

        zero, one = (self.encoding.rescaled(np.full(self.encoding.width, side)).tolist() for side in (0.0, 1.0))
        self.sides = {at: pair for at, pair in enumerate(zip(zero, one, strict=True)) if pair != (0, 1)}
        self.groupings: list[Grouping] = []
        self.offset = 0 if self.reads_names else model.dim or 0  # of the encoding, in the context
        self.cuts = {key(name): cuts for name, cuts in groups.items()}
        for column, at in self.encoding.columns:
            if isinstance(column, Categorical):
                self.groupings.append(Grouping(at, width([column])))
            elif isinstance(column, Label):
                self.groupings.append(Grouping(self.offset + at, 1))
            elif isinstance(column, Numeric) and key(column.name) in self.cuts:
                cuts = tuple((cut - column.centre) / column.scale for cut in self.cuts[key(column.name)])
                self.groupings.append(Grouping(self.offset + at, 1, cuts))

    def cause_of(self, buffer: Floats, code: int, x: Floats, named: object, row: int = 0) -> str:
        """A kernel's cause, for the context `x`, which came from this row of a named row or table, if from any."""
        if code == STOPPED:
            return why_braked(buffer)
        table = named if named is None or isinstance(named, Table) else as_row(named)
        return f"too many overdoses among {_GROUPS.get(code) or self._group(code - BY_ENTRY, x, table, row)}"

    def _group(self, entry: int, x: Floats, table: Table | None, row: int) -> str:
        before = [(column, at) for column, at in self.encoding.columns if self.offset + at <= entry]
        column, start = before[-1] if before else (None, 0)
        if isinstance(column, Categorical):
            marks = x[start : start + width([column])].tolist()
            return f"{column.name}: {column.categories[marks.index(1) + 1 if 1 in marks else 0]}"
        if isinstance(column, Label):
            return f"{column.name}: {f'{x[entry]:g}' if table is None else table.column(column.name)[row]}"
        if not isinstance(column, Numeric):
            return f"patients whose context[{entry}] is {x[entry]:g}"
        if not (cuts := self.cuts.get(key(column.name))):
            return f"{column.name}: {x[entry] * column.scale + column.centre:g}"
        band = bisect.bisect_right([(cut - column.centre) / column.scale for cut in cuts], x[entry])
        sides = [f"from {cut:g}" for cut in cuts[:band][-1:]] + [f"under {cut:g}" for cut in cuts[band:][:1]]
        return f"{column.name}: {', '.join(sides)}"


def why_braked(buffer: Floats, where: str = "") -> str:
    """`where` names the patient whose outcome was impossible, if not by their number."""
    rule = rule_of(buffer)
    if not rule.impossible_patient:
        return "overdoses were too frequent for delta"
    signal = "efficacy" if rule.impossible_is_efficacy else "toxicity"
    where = where or f"patient {rule.impossible_patient:,}, in dosing order"
    return f"the {signal} of {rule.impossible_reading:g} ({where}) is impossible under the stated noise and bounds"


def _entries_of(covariate: Covariate) -> list[Entry]:
    match covariate:
        case Numeric():
            return [Entry(covariate.name, covariate.centre, covariate.scale)]
        case Categorical():
            return [Entry(f"{covariate.name}: {category}") for category in covariate.categories[1:]]
        case Intercept():
            return [Entry("intercept")]


def _entry_named(name: object, covariates: Sequence[Covariate], setting: str) -> int | None:
    """Where the numeric covariate that a setting names lies in a context."""
    if not isinstance(name, str):
        return None
    numerics = {each.name: width(covariates[:at]) for at, each in enumerate(covariates) if isinstance(each, Numeric)}
    found = next((at for known, at in numerics.items() if key(known) == key(name)), None)
    if found is None:
        others = f", or {suggestion(name, numerics)}" if numerics else ""
        raise ConfigError(f"{setting} is {shown(name)}, which is not a numeric covariate; add it as one{others}")
    return found
