"""What a simulation can run: a `Config`, a baseline, or your own policy.

Each takes a config for its threshold, delta and doses, so that all are judged alike.
"""

import math
from typing import TypeAlias, assert_never, cast

import attrs

from ..errors import ConfigError
from ..models.guarantees import EachRisk
from ..models.linear.model import Linear
from ..policy.config import Config
from ..settings.checks import LARGEST, between, checked, parsed
from ..settings.noise import KnownNoise
from .protocols import parse_policy


@attrs.frozen(field_transformer=checked)
class FixedDose:
    """A baseline that gives everyone the same dose.

    Args:
        config: Supplies the threshold, delta and doses by which it is judged.
        dose: The dose, in the config's unit.
    """

    config: Config
    dose: float = attrs.field(kw_only=True, metadata=parsed(between(0, LARGEST)))

    def __attrs_post_init__(self) -> None:
        if self.dose > self.config.doses.maximum:
            raise ConfigError(
                f"the fixed dose {self.dose:g} is above the maximum {self.config.doses.maximum:g}; lower it"
            )


@attrs.frozen(field_transformer=checked)
class Oracle:
    """A baseline that applies the dose rule to the truth. Its regret is zero.

    Args:
        config: Supplies the threshold, delta and doses.
    """

    config: Config


@attrs.frozen(field_transformer=checked)
class InExpectation:
    """The same learner with no margin for noise and no brake: only mean toxicity is held under the threshold.

    Args:
        config: A design whose model states its noise: `Linear`, `Finite` or `Smooth`.
    """

    config: Config

    def __attrs_post_init__(self) -> None:
        self.unguarded()

    def unguarded(self) -> Config:
        """The config that is really run."""
        guarantee = self.config.guarantee
        if not isinstance(guarantee, EachRisk):
            raise ConfigError(
                f"{type(self.config.model).__name__} has no margin to remove; compare it with FixedDose or Oracle"
            )
        model, risk = stating_noise(self.config), max(math.exp(-guarantee.log_inverse_risk), 5e-324)
        noise = KnownNoise(model.toxicity.noise.scale, quantile=lambda _: 0.0)
        changes = {
            "toxicity": attrs.evolve(model.toxicity, noise=noise),
            "confidence": attrs.evolve(model.confidence, estimation_risk=model.confidence.estimation_risk or risk),
        }
        delta = math.nextafter(1, 0)  # which leaves no margin for assay noise either
        return attrs.evolve(self.config, model=attrs.evolve(model, **changes), delta=delta, brake=None)  # type: ignore[arg-type]


def stating_noise(config: Config) -> Linear:
    """The model behind an `EachRisk` guarantee. Each such model states its noise and confidence as `Linear` does."""
    return cast(Linear, config.model)


@attrs.frozen(field_transformer=checked)
class Custom:
    """Your own policy, run in a plain Python loop.

    Args:
        config: Is passed to the policy, and supplies the threshold, delta and doses by which it is judged.
        policy: Anything with the three calls of `Policy`. Or a class or function that takes the config, and returns
            something with a `Trial`'s `decide` and `report`; only this kind is told who a patient is.
    """

    config: Config
    policy: object = attrs.field(kw_only=True, metadata=parsed(parse_policy))


Design: TypeAlias = Config | FixedDose | Oracle | InExpectation | Custom


def config_of(design: Design) -> Config:
    match design:
        case Config():
            return design
        case FixedDose() | Oracle() | InExpectation() | Custom():
            return design.config
        case _:
            assert_never(design)
