"""What a simulation can run: a `Config`, a comparator, or your own policy.

Each takes a config for its threshold, delta and doses, so that all are judged alike.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Protocol, cast, runtime_checkable

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats
from ..errors import ConfigError, shown
from ..kernels.ledger import UNNAMED
from ..kernels.messages import Source
from ..models.calibrated.model import Calibrated, Scale
from ..models.interface import EachRisk
from ..models.linear import Linear
from ..models.linear_kernel import paper_radius
from ..policy import Config, baselines_of
from ..settings.assumptions import KnownNoise, Paper
from ..settings.checks import LARGEST, between, checked, floats, one_of, parsed, text


class HasDose(Protocol):
    @property
    def dose(self) -> float: ...


@runtime_checkable
class Policy[S](Protocol):
    """Anything with hpcdose's three calls: a class, or a module. The `hpcdose` module itself is one.

    `decide` returns anything with a `dose`. `update` returns the next state, and may change the old one.
    """

    def init(self, config: Config, /) -> S:
        """The state at the start of a trial under this `config`."""

    def decide(self, state: S, context: Floats, /, *, rng: np.random.Generator | None) -> HasDose:
        """The dose for the patient with this `context`, from this `state`. Use no randomness but `rng`."""

    def update(
        self, state: S, context: Floats, /, *, dose: float, efficacy: float, toxicity: float, source: Source
    ) -> S:
        """The next `state`, given a patient's `context`, `dose`, its `source`, and their `efficacy` and `toxicity`."""


class TrialLike[V: HasDose](Protocol):
    """Anything with the three calls of a `Trial`. `rng` is passed only for Thompson sampling."""

    def decide(self, context: Floats, /, *, patient: str | None, rng: np.random.Generator | None = ...) -> V: ...
    def report(self, visit: V, /, *, toxicity: float, efficacy: float, dose: float | None = ...) -> None: ...
    def lose(self, visit: V, /) -> None: ...


def parse_policy(given: object, name: str) -> object:
    """A `Policy`, or else what makes a `TrialLike` from a config."""
    if isinstance(given, type) and isinstance(given, Policy):
        if any(inspect.isfunction(inspect.getattr_static(given, call, None)) for call in ("init", "decide", "update")):
            raise ConfigError(f"{name} is the class {given.__name__}; pass an instance, such as {given.__name__}()")
    elif not (isinstance(given, Policy) or callable(given)):
        raise ConfigError(
            f"{name} must have init, decide and update, or make a trial from a config, as the class Trial does; "
            f"got {shown(given)}"
        )
    return given


def start_trial[V: HasDose](start: Callable[[Config], TrialLike[V]], config: Config) -> TrialLike[V]:
    trial = start(config)
    if not (hasattr(trial, "decide") and hasattr(trial, "report")):
        raise ConfigError(f"given a config, the policy must return a trial with decide and report, not {shown(trial)}")
    return trial


def id_of(who: int) -> str | None:
    return None if who == UNNAMED else f"P{who + 1}"


@attrs.frozen(field_transformer=checked)
class FixedDose:
    """A comparator that gives everyone the same dose.

    Args:
        config: Supplies the threshold, delta and doses by which it is judged.
        dose: The dose, in the config's unit.
    """

    config: Config
    dose: float = attrs.field(kw_only=True, metadata=parsed(between(0, LARGEST)))

    def __attrs_post_init__(self) -> None:
        if self.dose > self.config.doses.maximum:
            raise ConfigError(f"the dose {self.dose:g} is above the maximum, {self.config.doses.maximum:g}; lower it")


@attrs.frozen(field_transformer=checked)
class Oracle:
    """A comparator that applies the dose rule to the truth. Its regret is zero.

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
        model = cast(Linear, self.config.model)  # the others state their noise and confidence as it does
        risk = max(math.exp(-guarantee.log_inverse_risk), 5e-324)
        noise = KnownNoise(model.toxicity.noise.scale, quantile=lambda _: 0.0)
        changes = {
            "toxicity": attrs.evolve(model.toxicity, noise=noise),
            "confidence": attrs.evolve(model.confidence, estimation_risk=model.confidence.estimation_risk or risk),
        }
        delta = math.nextafter(1, 0)  # which leaves no margin for assay noise either
        return attrs.evolve(self.config, model=attrs.evolve(model, **changes), delta=delta, brake=None)  # type: ignore[arg-type]


def credible(config: Config, x: Floats, reading: float) -> float:
    """A simulated reading, for a policy in Python, which cannot tell it from a typed one.

    `Calibrated` refuses a negative reading far on the safe side, as a code for a missing value. It learns the same from
    the furthest one that it accepts.
    """
    if reading >= 0 or not isinstance(config.model, Calibrated) or config.model.scale is Scale.LINEAR:
        return reading
    baseline = baselines_of(config, x[None]).item()
    furthest = baseline - (1 - 1e-9) * (config.threshold - baseline)
    return max(reading, furthest) if baseline < config.threshold else min(reading, furthest)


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


Design = Config | FixedDose | Oracle | InExpectation | Custom


def config_of(design: Design) -> Config:
    return design if isinstance(design, Config) else design.config


def named[T](parse: Callable[[object, str], T]) -> Callable[[object, str], dict[str, T]]:
    def parse_all(given: object, name: str) -> dict[str, T]:
        if not isinstance(given, Mapping) or not given:
            raise ConfigError(f"{name} must be a mapping from names, with one or more; got {shown(given)}")
        return {text(label, f"each name in {name}"): parse(item, name) for label, item in given.items()}

    return parse_all


parse_designs = named(lambda given, _: cast(Design, one_of(given, "a design", Design)))


def has_regret_bound(config: Config) -> bool:
    model = config.model
    if not isinstance(model, Linear) or not isinstance(model.confidence, Paper) or isinstance(config.baseline, str):
        return False
    return not (model.is_random or config.doses.levels or model.efficacy.assay_noise or model.toxicity.assay_noise)


def regret_bound(config: Config, rounds: ArrayLike) -> Floats:
    """A bound on the regret after each number of rounds, which holds while both confidence sets hold the truth.

    It does not cover cohorts, delays, overrides or a brake that has fired.

    Args:
        config: `Linear` with `Paper` confidence and one baseline for all; no Thompson sampling, levels or assay noise.
        rounds: A number of rounds, or an array of them.
    """
    model = one_of(config, "config", Config).model
    if not isinstance(model, Linear) or not has_regret_bound(config):
        raise ConfigError(
            "the regret bound needs Linear with Paper confidence, and no Thompson, levels, assay noise or own baselines"
        )
    allowance = abs(config.threshold - float(config.baseline or 0.0))
    n, assumed = floats(rounds, "rounds", ConfigError), model.guarantee(allowance, config.delta)
    if not np.all(np.isfinite(n) & (n >= 0)):
        raise ConfigError("rounds must be finite, and 0 or more")
    length, growth = assumed.context_bound, assumed.context_bound**2 / model.ridge
    radius = paper_radius(model.dim, n, growth, assumed.log_inverse_risk)
    efficacy, toxicity = (
        signal.noise.scale * radius + math.sqrt(model.ridge) * signal.norm_bound
        for signal in (model.efficacy, model.toxicity)
    )
    largest_benefit = length * (model.efficacy.norm_bound + math.hypot(*model.efficacy.prior or ()))
    potential = 2 * max(1.0, growth) * n * model.dim * np.log1p(n * growth / model.dim)
    return np.asarray(2 * (efficacy + largest_benefit * toxicity / allowance) * np.sqrt(potential))
