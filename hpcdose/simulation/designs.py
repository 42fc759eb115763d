"""What a simulation can run: a `Config`, a baseline, or your own policy.

Each takes a config for its threshold, delta and doses, so that all are judged alike.
"""

import math
from typing import TypeAlias, assert_never

import attrs

from ..errors import ConfigError, shown
from ..models.calibrated.model import Calibrated
from ..policy.config import Config
from ..settings.checks import LARGEST, between, checked, parsed
from ..settings.noise import KnownNoise
from .protocols import Policy


@attrs.frozen(field_transformer=checked)
class FixedDose:
    """The same dose for everyone."""

    config: Config
    dose: float = attrs.field(kw_only=True, metadata=parsed(between(0, LARGEST)))

    def __attrs_post_init__(self) -> None:
        if self.dose > self.config.doses.maximum:
            raise ConfigError(
                f"the fixed dose {self.dose:g} is above the maximum {self.config.doses.maximum:g}; lower it"
            )


@attrs.frozen(field_transformer=checked)
class Oracle:
    """The dose rule, applied to the truth. Its regret is zero."""

    config: Config


@attrs.frozen(field_transformer=checked)
class InExpectation:
    """The same learner with no margin for noise and no brake: only mean toxicity is held under the threshold."""

    config: Config

    def __attrs_post_init__(self) -> None:
        self.unguarded()

    def unguarded(self) -> Config:
        model = self.config.model
        if isinstance(model, Calibrated):
            raise ConfigError("Calibrated has no margin to remove; compare it with FixedDose or Oracle")
        risk = max(math.exp(-model.guarantee(self.config.threshold, self.config.delta).log_inverse_risk), 5e-324)
        noise = KnownNoise(model.toxicity.noise.scale, quantile=lambda _: 0.0)
        changes = {
            "toxicity": attrs.evolve(model.toxicity, noise=noise),
            "confidence": attrs.evolve(model.confidence, estimation_risk=model.confidence.estimation_risk or risk),
        }
        return attrs.evolve(self.config, model=attrs.evolve(model, **changes), delta=0.5, brake=None)  # type: ignore[arg-type]


def _policy(given: object, name: str) -> object:
    if not isinstance(given, Policy) or isinstance(given, type):
        raise ConfigError(f"{name} must be an object with init, decide and update, not {shown(given)}")
    return given


@attrs.frozen(field_transformer=checked)
class Custom:
    """Your own `Policy`, run in a plain Python loop."""

    config: Config
    policy: object = attrs.field(kw_only=True, metadata=parsed(_policy))


Design: TypeAlias = Config | FixedDose | Oracle | InExpectation | Custom


def config_of(design: Design) -> Config:
    match design:
        case Config():
            return design
        case FixedDose() | Oracle() | InExpectation() | Custom():
            return design.config
        case _:
            assert_never(design)
