"""What a policy promises, and under which assumptions."""

import functools
import math
from collections.abc import Sequence
from typing import Literal, cast

import attrs
import numpy as np

from ..arrays import Floats
from ..errors import ConfigError, shown
from ..kernels.backend.lanes import padded
from ..kernels.rule import RULE_SIZE, SMALLEST_EFFECT, Rule, dose_for, rule_of
from ..models import Model
from ..models.guarantees import Guarantee
from ..models.interface import Terms
from ..settings.checks import checked, number, parsed, positive, probability, text
from ..settings.covariates import Covariate, Intercept, Numeric, parse_covariates, width
from ..settings.doses import Curve, DoseRange, Doses, Proportional, Shape, shape_of
from ..settings.encoding import By, parse_groups
from ..tables.cells import key
from .setup import Setup

# The curve of a model that cannot learn one, when none is stated. Evolved to a model that can, it is learnt again.
_UNSTATED = Proportional()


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
    def _setup(self) -> Setup:
        groups = cuts_of(self) if self.guarantee.counts_groups else {}
        covariates = cast("tuple[Covariate, ...]", self.covariates)  # as stored, a bare name has become `Numeric`
        return Setup(self.model, covariates, groups, self.baseline if isinstance(self.baseline, str) else None)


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


def shape(config: Config) -> Shape:
    return shape_of(config.stated_curve, config.doses.maximum)


def fresh_buffer(config: Config) -> Floats:
    setup, levels, delta, guarantee = config._setup, tuple(config.doses.levels), config.delta, config.guarantee
    baseline = None if isinstance(config.baseline, str) else config.baseline or 0.0
    curve = shape(config), config.curve is not None
    terms = Terms(config.threshold, baseline, delta, levels, *curve, setup.groupings, setup.sides, setup.per_entry)
    start = setup.storage.start(terms)
    buffer = np.concatenate([np.zeros(RULE_SIZE + padded(len(levels))), start.block])
    buffer[RULE_SIZE : RULE_SIZE + len(levels)] = levels

    rule = rule_of(buffer)
    rule.level_count, rule.scratch_size, rule.past_size = len(levels), start.scratch_size, start.past_size
    rule.maximum, rule.exponent, rule.saturation = shape(config)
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
