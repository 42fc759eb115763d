"""Efficacy and toxicity that are linear in the context (Algorithm 1)."""

import math
from typing import TypeAlias

import attrs
import numpy as np

from ...arrays import Floats
from ...errors import ConfigError
from ...settings.assumptions import Confidence, Paper, Signal, Tight, prior_of
from ...settings.checks import checked, parsed, up_to
from ..guarantees import EachRisk, each_risk
from ..interface import Truth

MOST_COVARIATES = 4096


@attrs.frozen
class Optimism:
    """Dose unless even the most optimistic efficacy is negative."""


@attrs.frozen
class Thompson:
    """Dose if a random draw of efficacy is not negative. Toxicity stays pessimistic. Needs an `rng`."""


Exploration: TypeAlias = Optimism | Thompson


@attrs.frozen(kw_only=True, field_transformer=checked)
class Linear:
    """Mean efficacy and toxicity are inner products of the context with two unknown vectors.

    While that and the two signals are true, it bounds each patient's risk.

    Args:
        dim: The length of a context. There is no intercept unless the context holds a 1.
        efficacy: Efficacy's noise and norm bound.
        toxicity: Toxicity's.
        confidence: `Tight`, or `Paper` to reproduce the paper.
        exploration: `Optimism` or `Thompson`: how it judges whether the drug helps.

    Example:
        >>> signal = hd.Signal(noise=hd.SubGaussian(0.1), norm_bound=1)
        >>> model = hd.Linear(dim=2, efficacy=signal, toxicity=signal)
        >>> round(hd.decide(hd.init(hd.Config(model=model, threshold=0.5, delta=0.05)), [0.6, 0.8]).dose, 2)
        0.4
    """

    dim: int = attrs.field(metadata=parsed(up_to(MOST_COVARIATES)))
    efficacy: Signal
    toxicity: Signal
    confidence: Confidence = attrs.field(factory=Tight)
    exploration: Exploration = attrs.field(factory=Optimism)

    def __attrs_post_init__(self) -> None:
        if isinstance(self.confidence, Paper) and self.confidence.context_bound is None:
            raise ConfigError("Linear with Paper confidence needs a context_bound; give one, or use Tight")
        for signal in (self.efficacy, self.toxicity):
            if signal.prior is not None and len(signal.prior) != self.dim:
                raise ConfigError(f"a prior has {len(signal.prior)} values but dim is {self.dim}; make them equal")

    @property
    def ridge(self) -> float:
        """The ridge in use: the one given, or else dim·noise² / (2·norm_bound²), from toxicity."""
        return self.confidence.ridge or self.dim * (self.toxicity.noise.scale / self.toxicity.norm_bound) ** 2 / 2

    @property
    def is_random(self) -> bool:
        """Whether a decision needs a random draw."""
        return isinstance(self.exploration, Thompson)

    def guarantee(self, threshold: float, delta: float) -> EachRisk:
        """What it promises for a config's `threshold` and `delta`."""
        assumed = each_risk(self.efficacy, self.toxicity, self.confidence, threshold, delta)
        bound = self.confidence.context_bound if isinstance(self.confidence, Paper) else None
        return attrs.evolve(assumed, context_bound=bound or math.inf)

    def plausible(self, rng: np.random.Generator, contexts: Floats) -> tuple[Truth, Truth]:
        """A mean efficacy and a mean toxicity that meet the assumptions near `contexts`, drawn with `rng`."""

        def draw(signal: Signal) -> Truth:
            direction = rng.standard_normal(self.dim)
            truth = direction * (signal.norm_bound / np.linalg.norm(direction)) + prior_of(signal)
            return lambda rows: rows @ truth

        return draw(self.efficacy), draw(self.toxicity)
