"""The model for real patients, whose noise and curve nobody knows."""

import enum
from collections.abc import Mapping
from typing import ClassVar

import attrs
import numpy as np

from ...arrays import Floats
from ...errors import ConfigError
from ...settings.checks import LARGEST, between, checked, number, parsed, positive, text, up_to
from ..guarantees import OverdoseCount
from ..interface import Truth

MOST_COVARIATES = 500


class Scale(enum.Enum):
    """What a toxicity reading is.

    On the `LOG` scale it is an amount, whose curve is learnt. On the `LINEAR` scale it is proportional to the dose, and
    may be negative. With `YES_NO`, only whether it passes the threshold is learnt: use a threshold of 0.5 for 0 and 1,
    or 2.5 for grades of 3 and over.
    """

    LOG = enum.auto()
    LINEAR = enum.auto()
    YES_NO = enum.auto()


@attrs.frozen(kw_only=True, field_transformer=checked)
class Calibrated:
    """Learns each patient's tolerance, the dose at which they would just reach the threshold, and stays under it.

    It learns the covariates' effects, the dose-response curve, each returning patient, and how much of a dose carries
    over. If its model is right, each patient's risk is about delta or less. Whatever the data, the overdoses among the
    first n patients number at most delta·n + 11, plus the most outcomes ever pending at once; and so in each group.

    Attributes:
        dim: The number of covariates, up to 500, in any units. No intercept is needed.
        start_dose: A dose believed safe, given to the first three patients. With levels and no `per`, it is a level.
        per: A numeric covariate, such as a weight or a formula's dose. The start, the steps and the model are then per
            unit of it. Doses in and out stay in your own unit.
        max_step: No dose passes this multiple of one that three patients tolerated, or the next level
            up if that is more. A returning patient steps from their own highest.
        detection_limit: The assay's lowest reliable reading. Without it, zeros cannot take the dose
            past four times the start, since people type 0 for "not back yet".
        scale: What a reading is. `Scale.YES_NO` suits a dose-limiting toxicity, or grades.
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
    per: str | None = attrs.field(default=None, metadata=parsed(text))
    max_step: float = attrs.field(default=2.0, metadata=parsed(between(1.0, LARGEST)))
    detection_limit: float | None = attrs.field(default=None, metadata=parsed(positive))
    scale: Scale = Scale.LOG
    target: float | None = attrs.field(default=None, metadata=parsed(number))

    def __attrs_post_init__(self) -> None:
        if self.detection_limit is not None and self.scale is not Scale.LOG:
            raise ConfigError("detection_limit is for Scale.LOG only, since the other scales take zeros; remove it")
        if self.target is not None and self.scale is Scale.YES_NO:
            raise ConfigError("a yes or no has no reading to aim for; remove target, and set the rate by delta")
        if self.target is not None and self.detection_limit is not None and self.target < self.detection_limit:
            raise ConfigError("target is below the detection_limit, so it could never be seen; check both")

    def guarantee(self, threshold: float, delta: float) -> OverdoseCount:
        """What it promises for a config's `threshold` and `delta`."""
        return OverdoseCount(delta=delta)

    def plausible(self, rng: np.random.Generator, contexts: Floats) -> tuple[Truth, Truth]:
        """A mean efficacy and a mean toxicity that meet the assumptions near `contexts`, drawn with `rng`."""
        slopes = rng.standard_normal(self.dim)
        return lambda rows: np.ones(len(rows)), lambda rows: np.exp(np.tanh(rows[..., : self.dim] @ slopes))


@attrs.frozen
class Effect:
    """A factor on the dose, with its 95% interval."""

    factor: float
    low: float
    high: float


@attrs.frozen(kw_only=True, eq=False)
class CalibratedFit:
    """What a calibrated model has learnt from first visits, and the risk that it now allows.

    Attributes:
        effects: By name, the factor on the dose for one more unit of each covariate, or for each category against the
            first. A covariate that has not yet varied has an interval from 0 to infinity.
        curve: For a reading at each share of the way to the threshold, the dose as a share of the patient's tolerance.
        spread: The standard deviation of log tolerance among patients with the same covariates.
        carry_over: The share of a patient's exposure that lasts from one reading to the next.
        exponent: Around the readings seen, toxicity grows as the dose to this power. A stated curve has 1.
        exponent_error: Its standard error.
        intercept: Of the log of toxicity at full dose, if that power held throughout.
        coefficients: Its slopes, for each entry of the context.
        level: The overdose risk now allowed. It falls with each overdose, and recovers towards delta.
        group_levels: The same for each group whose level is below delta. `x[j]` is entry j of the context.
        highest_tolerated_dose: At a first visit, and per unit if doses are.
    """

    effects: Mapping[str, Effect]
    curve: Mapping[float, float]
    spread: float
    carry_over: float
    exponent: float
    exponent_error: float
    intercept: float
    coefficients: Floats
    level: float
    group_levels: Mapping[str, float]
    highest_tolerated_dose: float
