"""Where `Calibrated` keeps what it learns."""

import math
from typing import ClassVar

import attrs
import numpy as np

from ...errors import ConfigError, FileError
from ...kernels.backend.compile import Floats
from ...kernels.step import KernelType, block_of
from ...settings.noise import normal_quantile
from ..interface import Fields, Learnt, Start, Terms, field
from . import kernel
from .fit import CalibratedFit
from .model import Calibrated, Scale

LONGEST_WINDOW = 200_000
_SCALARS = ("level", "restarts", "zero_run", "count", "score_count", "largest", "tolerated", "multiplier")


@attrs.frozen
class CalibratedStorage:
    kernel_type: ClassVar[KernelType] = kernel.CalibratedKernel
    learns_curve: ClassVar[bool] = True
    needs_intercept: ClassVar[bool] = False

    model: Calibrated

    def start(self, terms: Terms) -> Start:
        start_dose = self._start_dose(terms)
        if (self.model.detection_limit or 0.0) > terms.threshold:
            raise ConfigError("detection_limit is above the threshold, so overdoses would go unseen; check both")
        window = math.ceil(min(max(1000, 20 / terms.delta), LONGEST_WINDOW))
        block_size, scratch_size = kernel.sizes(self.model.dim, window, len(terms.levels))
        block = np.zeros(block_size)
        header = kernel.header_of(block)
        header.dim, header.window, header.level_count = self.model.dim, window, len(terms.levels)
        header.logarithmic, header.detection_limit = self.model.scale is Scale.LOG, self.model.detection_limit or 0.0
        header.delta = header.level = terms.delta
        header.normal_quantile = normal_quantile(max(terms.delta / 2, 1e-300))
        header.start_dose, header.max_step = start_dose, self.model.max_step
        # A shade low, so that rounding cannot take the starting dose down a level. The cap then makes it exact.
        header.start_bound = terms.threshold / terms.shape.effect(start_dose) * (1 - 1e-9)
        self._unpack(block)[0].levels[:] = terms.levels
        return Start(block, scratch_size)

    def learnt(self, buffer: Floats) -> Learnt:
        parts, arrays = self._unpack(block_of(buffer))
        scores = np.roll(parts.scores.by_age, -parts.header.oldest)[: parts.header.score_count]
        return Fields(parts.header, _SCALARS).read() | arrays | {"scores": scores}

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        parts, arrays = self._unpack(block_of(fresh))
        header = parts.header
        Fields(header, _SCALARS).write(learnt)
        if header.score_count > min(header.window, header.count) or not -1e15 < header.level <= header.delta:
            raise FileError("the saved scores or level do not fit the config; use an intact copy")
        for name, array in arrays.items():
            array[...] = field(learnt, name, array.shape)
        scores = field(learnt, "scores", (header.score_count,))
        parts.scores.by_age[: len(scores)], parts.scores.by_size[: len(scores)] = scores, np.sort(scores)
        return fresh

    def fit(self, buffer: Floats) -> CalibratedFit:
        learnt = self.learnt(buffer)
        fit, dim = self._unpack(block_of(buffer))[0].fit, self.model.dim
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

    def _start_dose(self, terms: Terms) -> float:
        if terms.levels:
            nearest = min(terms.levels, key=lambda level: abs(level - self.model.start_dose))
            if not math.isclose(nearest, self.model.start_dose, rel_tol=1e-12):
                raise ConfigError(
                    f"start_dose {self.model.start_dose:g} is not a dose level; the nearest is {nearest:g}"
                )
            return nearest
        if self.model.start_dose > terms.shape.full_dose:
            raise ConfigError(
                f"start_dose {self.model.start_dose:g} is above the maximum dose {terms.shape.full_dose:g}; "
                "lower it, or state your doses"
            )
        if terms.shape.effect(self.model.start_dose) < 1e-100:
            raise ConfigError("start_dose is too small to have any effect on this curve; raise it")
        return self.model.start_dose

    def _unpack(self, block: Floats) -> tuple[kernel.Parts, dict[str, Floats]]:
        """The kernel's views, and the learnt ones without their padding."""
        size = self.model.dim + 1
        parts = kernel.unpack(block, np.zeros(size))
        vectors = {name: getattr(parts.fit, name)[:size] for name in ("origin", "mean", "inverse_pivots")}
        matrices = {name: getattr(parts.fit, name).reshape(size, -1)[:, :size] for name in ("scatter", "eliminated")}
        return parts, vectors | matrices
