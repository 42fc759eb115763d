"""What a policy promises, and under which assumptions."""

import math
from collections.abc import Sequence
from typing import cast

import attrs
import numpy as np

from ..errors import ConfigError
from ..kernels.backend.compile import Floats
from ..kernels.backend.lanes import padded
from ..kernels.rule import RULE_SIZE, rule_of
from ..models import Model
from ..models.guarantees import Guarantee
from ..models.interface import ModelInterface, Terms
from ..models.linear.model import Linear
from ..settings.checks import checked, parsed, positive, probability
from ..settings.covariates import Covariate, can_be_zero, column_names, is_rescaled, parse_covariates, width
from ..settings.doses import Curve, DoseRange, Doses, Proportional, Shape, shape_of


@attrs.frozen(kw_only=True, field_transformer=checked)
class Brake:
    """Stops dosing when overdoses are too frequent for the assumptions to be true.

    While they are true, it stops at most a share `false_alarm` of all runs, however long.
    """

    false_alarm: float = attrs.field(default=0.001, metadata=parsed(probability))


@attrs.frozen(kw_only=True, field_transformer=checked)
class Config:
    """Keep each patient's toxicity at or under `threshold` with probability at least 1 − `delta`.

    `Calibrated` promises a bound on the count of overdoses instead, and ignores `brake`.
    Naming the `covariates` lets every call take named rows and tables.
    """

    model: Model
    threshold: float = attrs.field(metadata=parsed(positive))
    delta: float = attrs.field(metadata=parsed(probability))
    doses: Doses = attrs.field(factory=DoseRange)
    curve: Curve = attrs.field(factory=Proportional)
    brake: Brake | None = attrs.field(factory=Brake)
    covariates: Sequence[Covariate | str] = attrs.field(default=(), metadata=parsed(parse_covariates))

    def __attrs_post_init__(self) -> None:
        size = width(named_covariates(self))
        if self.covariates and self.model.dim not in (None, size):
            raise ConfigError(
                f"the covariates make a context of {size} values but dim is {self.model.dim}; set dim={size}"
            )
        if isinstance(self.model, Linear) and self.covariates and all(map(can_be_zero, named_covariates(self))):
            raise ConfigError(
                "every covariate is centred or categorical, so a linear model would take an ordinary patient to "
                'have no toxicity; add an intercept: Intercept(), or { kind = "intercept" } in a design file'
            )
        fresh_buffer(self)  # the model refuses terms that it cannot keep

    @property
    def guarantee(self) -> Guarantee:
        """What this design promises. Its `promise` says so in words."""
        return self.model.guarantee(self.threshold, self.delta)


def named_covariates(config: Config) -> tuple[Covariate, ...]:
    """The covariates as stored, where a bare name has become `Numeric`."""
    return cast("tuple[Covariate, ...]", config.covariates)


def covariate_columns(config: Config) -> list[str]:
    return column_names(named_covariates(config))


def context_length(config: Config) -> int | None:
    """None for a finite model with no named covariates."""
    if config.model.dim is not None:
        return config.model.dim
    return width(named_covariates(config)) or None


def rescales(config: Config) -> bool:
    return any(map(is_rescaled, config.covariates))


def for_encoded_contexts(config: Config) -> Config:
    """The config for a policy that gets simulated contexts, which need no rescaling."""
    return attrs.evolve(config, covariates=()) if rescales(config) else config


def shape(config: Config) -> Shape:
    return shape_of(config.curve, config.doses.maximum)


def fresh_buffer(config: Config) -> Floats:
    model: ModelInterface = config.model
    levels, delta = config.doses.levels, config.delta
    start = model.start(Terms(config.threshold, delta, levels, shape(config)))
    buffer = np.concatenate([np.zeros(RULE_SIZE + padded(len(levels))), start.block])
    buffer[RULE_SIZE : RULE_SIZE + len(levels)] = levels

    rule = rule_of(buffer)
    rule.threshold, rule.level_count, rule.scratch_size = config.threshold, len(levels), start.scratch_size
    rule.maximum, rule.exponent, rule.saturation = shape(config)
    rule.needs_efficacy, rule.needs_draw = config.guarantee.needs_efficacy, model.is_random
    if config.brake is None or not config.guarantee.needs_efficacy:
        rule.brake_limit = math.inf  # and the evidence stays 0
    else:
        rule.brake_limit = min(1 / config.brake.false_alarm, 1e300)
        # Likelihood ratios for an overdose rate of min(4δ, (1 + δ)/2) against δ.
        rule.brake_rise = min(4.0, (1 + delta) / (2 * delta))
        rule.brake_fall = max((1 - 4 * delta) / (1 - delta), 0.5)
    return buffer
