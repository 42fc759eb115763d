"""Toxicity whose noise nobody knows. Its guarantee is of a different kind: it bounds a count."""

import enum
import math
from typing import ClassVar

import attrs
import numpy as np

from ...errors import ConfigError, FileError
from ...kernels.backend.compile import Floats
from ...kernels.step import KernelType, block_of
from ...settings.checks import LARGEST, between, checked, parsed, positive, up_to
from ...settings.noise import normal_quantile
from ..guarantees import OverdoseCount
from ..interface import Learnt, Start, Terms, Truth, field, fields_of, restore_fields
from . import kernel as calibrated

MOST_COVARIATES = 500
LONGEST_WINDOW = 200_000
_SCALARS = ("level", "restarts", "zero_run", "count", "score_count", "largest", "tolerated", "multiplier")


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

    kernel: ClassVar[KernelType] = calibrated.CalibratedKernel
    is_random: ClassVar[bool] = False

    dim: int = attrs.field(metadata=parsed(up_to(MOST_COVARIATES, least=0)))
    start_dose: float = attrs.field(metadata=parsed(positive))
    max_step: float = attrs.field(default=2.0, metadata=parsed(between(1.0, LARGEST)))
    detection_limit: float | None = attrs.field(default=None, metadata=parsed(positive))
    scale: Scale = Scale.LOG

    def __attrs_post_init__(self) -> None:
        if self.detection_limit is not None and self.scale is Scale.LINEAR:
            raise ConfigError("detection_limit is for Scale.LOG only, since Scale.LINEAR takes zeros; remove it")

    def start(self, terms: Terms) -> Start:
        start_dose = self._start_dose(terms)
        if (self.detection_limit or 0.0) > terms.threshold:
            raise ConfigError("detection_limit is above the threshold, so overdoses would go unseen; check both")
        window = math.ceil(min(max(1000, 20 / terms.delta), LONGEST_WINDOW))
        block_size, scratch_size = calibrated.sizes(self.dim, window, len(terms.levels))
        block = np.zeros(block_size)
        header = calibrated.header_of(block)
        header.dim, header.window, header.level_count = self.dim, window, len(terms.levels)
        header.logarithmic, header.detection_limit = self.scale is Scale.LOG, self.detection_limit or 0.0
        header.delta = header.level = terms.delta
        header.normal_quantile = normal_quantile(max(terms.delta / 2, 1e-300))
        header.start_dose, header.max_step = start_dose, self.max_step
        # A shade low, so that rounding cannot take the starting dose down a level. The cap then makes it exact.
        header.start_bound = terms.threshold / terms.shape.effect(start_dose) * (1 - 1e-9)
        self._unpack(block)[0].levels[:] = terms.levels
        return Start(block, scratch_size)

    def guarantee(self, threshold: float, delta: float) -> OverdoseCount:
        return OverdoseCount(delta=delta)

    def learnt(self, buffer: Floats) -> Learnt:
        parts, arrays = self._unpack(block_of(buffer))
        scores = np.roll(parts.scores.by_age, -parts.header.oldest)[: parts.header.score_count]
        return fields_of(parts.header, _SCALARS) | arrays | {"scores": scores}

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        parts, arrays = self._unpack(block_of(fresh))
        header = parts.header
        restore_fields(header, _SCALARS, learnt)
        if header.score_count > min(header.window, header.count) or not -1e15 < header.level <= header.delta:
            raise FileError("the saved scores or level do not fit the config; use an intact copy")
        for name, array in arrays.items():
            array[...] = field(learnt, name, array.shape)
        scores = field(learnt, "scores", (header.score_count,))
        parts.scores.by_age[: len(scores)], parts.scores.by_size[: len(scores)] = scores, np.sort(scores)
        return fresh

    def fit(self, buffer: Floats) -> "CalibratedFit":
        learnt = self.learnt(buffer)
        fit, dim = self._unpack(block_of(buffer))[0].fit, self.dim
        upper, slopes = learnt["eliminated"], np.zeros(dim)
        for k in reversed(range(dim)):
            slopes[k] = fit.inverse_pivots[k] * (upper[k, dim] - upper[k, k + 1 : dim] @ slopes[k + 1 :])
        centre = learnt["origin"] + learnt["mean"]
        return CalibratedFit(
            intercept=float(centre[dim] - slopes @ centre[:dim]),
            coefficients=slopes,
            scores=learnt["scores"],
            level=float(learnt["level"]),
            highest_tolerated_dose=float(learnt["tolerated"]),
            restarts=int(learnt["restarts"]),
        )

    def plausible(self, rng: np.random.Generator, contexts: Floats) -> tuple[Truth, Truth]:
        slopes = rng.standard_normal(self.dim)
        return lambda rows: np.ones(len(rows)), lambda rows: np.exp(np.tanh(rows @ slopes))

    def _start_dose(self, terms: Terms) -> float:
        if terms.levels:
            nearest = min(terms.levels, key=lambda level: abs(level - self.start_dose))
            if not math.isclose(nearest, self.start_dose, rel_tol=1e-12):
                raise ConfigError(f"start_dose {self.start_dose:g} is not a dose level; the nearest is {nearest:g}")
            return nearest
        if self.start_dose > terms.shape.full_dose:
            raise ConfigError(
                f"start_dose {self.start_dose:g} is above the maximum dose {terms.shape.full_dose:g}; "
                "lower it, or state your doses"
            )
        if terms.shape.effect(self.start_dose) < 1e-100:
            raise ConfigError("start_dose is too small to have any effect on this curve; raise it")
        return self.start_dose

    def _unpack(self, block: Floats) -> tuple[calibrated.Parts, dict[str, Floats]]:
        """The kernel's views, and the learnt ones without their padding."""
        size = self.dim + 1
        parts = calibrated.unpack(block, np.zeros(size))
        vectors = {name: getattr(parts.fit, name)[:size] for name in ("origin", "mean", "inverse_pivots")}
        matrices = {name: getattr(parts.fit, name).reshape(size, -1)[:, :size] for name in ("scatter", "eliminated")}
        return parts, vectors | matrices


@attrs.frozen(kw_only=True, eq=False)
class CalibratedFit:
    """What a calibrated model has learnt: a regression in the covariates' own units, and its past errors.

    `level` is the overdose risk now allowed. It falls with each overdose, and recovers towards delta.
    """

    intercept: float
    coefficients: Floats
    scores: Floats
    level: float
    highest_tolerated_dose: float
    restarts: int
