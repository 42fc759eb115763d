"""The paper's regret bound, with its constants."""

from __future__ import annotations  # keeps the signatures in help() short

import math

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats
from ..errors import ConfigError
from ..models.linear.ellipsoid import paper_radius
from ..models.linear.model import Linear
from ..policy.config import Config
from ..settings.assumptions import Paper
from ..settings.checks import floats, one_of


def has_regret_bound(config: Config) -> bool:
    model = config.model
    return (
        isinstance(model, Linear)
        and isinstance(model.confidence, Paper)
        and not (model.is_random or config.doses.levels or model.efficacy.assay_noise or model.toxicity.assay_noise)
    )


def regret_bound(config: Config, rounds: ArrayLike) -> Floats:
    """A bound on the regret after each number of rounds, which holds while both confidence sets hold the truth.

    It does not cover cohorts, delays, overrides or a brake that has fired.

    Args:
        config: `Linear` with `Paper` confidence, and no Thompson sampling, dose levels or assay noise.
        rounds: A number of rounds, or an array of them.
    """
    model = one_of(config, "config", Config).model
    if not isinstance(model, Linear) or not has_regret_bound(config):
        raise ConfigError(
            "the regret bound needs Linear with Paper confidence, and no Thompson sampling, dose levels or assay noise"
        )
    n, assumed = floats(rounds, "rounds", ConfigError), model.guarantee(config.threshold, config.delta)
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
    return np.asarray(2 * (efficacy + largest_benefit * toxicity / config.threshold) * np.sqrt(potential))
