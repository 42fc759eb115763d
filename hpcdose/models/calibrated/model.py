"""Toxicity whose noise nobody knows. Its guarantee is of a different kind: it bounds a count."""

import enum
from typing import ClassVar

import attrs
import numpy as np

from ...errors import ConfigError
from ...kernels.backend.compile import Floats
from ...settings.checks import LARGEST, between, checked, parsed, positive, up_to
from ..guarantees import OverdoseCount
from ..interface import Truth

MOST_COVARIATES = 500


class Scale(enum.Enum):
    """What the regression predicts: the logarithm of toxicity or, if it can be negative, toxicity itself."""

    LOG = enum.auto()
    LINEAR = enum.auto()


@attrs.frozen(kw_only=True, field_transformer=checked)
class Calibrated:
    """Learns an upper quantile of toxicity. It needs no noise constant, no norm bound and no efficacy.

    The guarantee is not per patient. For any data, the overdoses among the first n patients number
    at most delta·n + 11, plus the most outcomes ever pending at once. It takes the drug to help everyone.
    """

    is_random: ClassVar[bool] = False

    dim: int = attrs.field(metadata=parsed(up_to(MOST_COVARIATES, least=0)))
    start_dose: float = attrs.field(metadata=parsed(positive))
    max_step: float = attrs.field(default=2.0, metadata=parsed(between(1.0, LARGEST)))
    detection_limit: float | None = attrs.field(default=None, metadata=parsed(positive))
    scale: Scale = Scale.LOG

    def __attrs_post_init__(self) -> None:
        if self.detection_limit is not None and self.scale is Scale.LINEAR:
            raise ConfigError("detection_limit is for Scale.LOG only, since Scale.LINEAR takes zeros; remove it")

    def guarantee(self, threshold: float, delta: float) -> OverdoseCount:
        """What it promises for a config's `threshold` and `delta`."""
        return OverdoseCount(delta=delta)

    def plausible(self, rng: np.random.Generator, contexts: Floats) -> tuple[Truth, Truth]:
        """A mean efficacy and a mean toxicity that meet the assumptions near `contexts`, drawn with `rng`."""
        slopes = rng.standard_normal(self.dim)
        return lambda rows: np.ones(len(rows)), lambda rows: np.exp(np.tanh(rows @ slopes))
