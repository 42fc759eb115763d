"""Toxicity whose noise and curve nobody knows. Its guarantee is of a different kind: it bounds a count."""

import enum
from typing import ClassVar

import attrs
import numpy as np

from ...arrays import Floats
from ...errors import ConfigError
from ...settings.checks import LARGEST, between, checked, parsed, positive, up_to
from ..guarantees import OverdoseCount
from ..interface import Truth

MOST_COVARIATES = 500


class Scale(enum.Enum):
    """What `Calibrated` regresses: the `LOG` of toxicity or, if it can be negative, toxicity itself (`LINEAR`)."""

    LOG = enum.auto()
    LINEAR = enum.auto()


@attrs.frozen(kw_only=True, field_transformer=checked)
class Calibrated:
    """Learns an upper quantile of toxicity, the dose-response curve, and each returning patient.

    It needs no noise constant and no norm bound, and uses efficacy if that is reported. Its guarantee
    is not for each patient. For any data, the overdoses among the first n patients number at most
    delta·n + 11, plus the most outcomes ever pending at once; and so in each group of patients.

    Attributes:
        dim: The number of covariates, up to 500, in any units. No intercept is needed.
        start_dose: A dose believed safe, given until four outcomes are known. With levels, it is one of them.
        max_step: No dose passes this multiple of one that three patients tolerated, or the next level
            up if that is more. A returning patient steps from their own highest.
        detection_limit: The assay's lowest reliable reading. Without it, zeros cannot take the dose
            past four times the start, and negative readings are refused.
        scale: `Scale.LINEAR` suits a toxicity that can be negative. The curve is then taken as known.
        target: The reading to aim for, when that needs less than the highest safe dose.

    Example:
        >>> model = hd.Calibrated(dim=2, start_dose=7)
        >>> state = hd.init(hd.Config(model=model, threshold=1.2, delta=0.05, doses=hd.DoseRange(70)))
        >>> hd.decide(state, [64, 81]).dose
        7.0
    """

    is_random: ClassVar[bool] = False

    dim: int = attrs.field(metadata=parsed(up_to(MOST_COVARIATES, least=0)))
    start_dose: float = attrs.field(metadata=parsed(positive))
    max_step: float = attrs.field(default=2.0, metadata=parsed(between(1.0, LARGEST)))
    detection_limit: float | None = attrs.field(default=None, metadata=parsed(positive))
    scale: Scale = Scale.LOG
    target: float | None = attrs.field(default=None, metadata=parsed(positive))

    def __attrs_post_init__(self) -> None:
        if self.detection_limit is not None and self.scale is Scale.LINEAR:
            raise ConfigError("detection_limit is for Scale.LOG only, since Scale.LINEAR takes zeros; remove it")
        if self.target is not None and self.target < (self.detection_limit or 0.0):
            raise ConfigError("target is below the detection_limit, so it could never be seen; check both")

    def guarantee(self, threshold: float, delta: float) -> OverdoseCount:
        """What it promises for a config's `threshold` and `delta`."""
        return OverdoseCount(delta=delta)

    def plausible(self, rng: np.random.Generator, contexts: Floats) -> tuple[Truth, Truth]:
        """A mean efficacy and a mean toxicity that meet the assumptions near `contexts`, drawn with `rng`."""
        slopes = rng.standard_normal(self.dim)
        return lambda rows: np.ones(len(rows)), lambda rows: np.exp(np.tanh(rows[..., : self.dim] @ slopes))
