"""Where `Calibrated` keeps what it learns."""

import math
from collections.abc import Sequence
from typing import ClassVar

import attrs
import numpy as np

from ...arrays import Floats
from ...errors import ConfigError
from ...kernels.step import KernelType, block_of
from ...settings.assumptions import normal_quantile
from ..interface import Grouping, Learnt, Start, Terms
from . import saving
from .fit import CalibratedFit, fit_of
from .groups import BY_SIDE, MOST_VALUES, SHAPE_SIZE, shape_of
from .kernel import CalibratedKernel
from .layout import Memory, covariates_start, groups_start, progress_of, settings_of
from .model import Calibrated, Scale
from .visits import CHANGES, past_size

# The share of delta at which the t formula is taken. Levels this far apart, in logarithms, give that slack by rounding.
EARLY_SHARE, COARSE_GAP = 0.6, 0.2


@attrs.frozen
class CalibratedStorage:
    kernel_type: ClassVar[KernelType] = CalibratedKernel
    learns_curve: ClassVar[bool] = True
    needs_intercept: ClassVar[bool] = False

    model: Calibrated

    def start(self, terms: Terms) -> Start:
        model, dim = self.model, self.model.dim
        if (model.detection_limit or 0.0) > terms.threshold:
            raise ConfigError("detection_limit is above the threshold, so overdoses would go unseen; check both")
        if (model.target or 0.0) > terms.threshold:
            raise ConfigError("target is above the threshold, so reaching it would be an overdose; check both")
        sides = [side for j in range(dim) for side in terms.sides.get(j, (0.0, 1.0))]
        block = np.concatenate(
            [np.zeros(groups_start(dim) + BY_SIDE + 2 * dim), sides, *map(_empty_table, terms.groupings)]
        )
        settings, progress = settings_of(block), progress_of(block)
        settings.dim = dim
        settings.context_size = max([dim, *(grouping.start + grouping.size for grouping in terms.groupings)])
        settings.logarithmic = model.scale is Scale.LOG
        settings.learns_curve = model.scale is Scale.LOG and not terms.known_curve
        settings.delta, settings.max_step, settings.aim = terms.delta, model.max_step, model.target or terms.threshold
        settings.normal_quantile = _upper_quantile(terms.delta)
        settings.early_quantile = _upper_quantile(terms.delta * _early_share(terms.levels))
        settings.detection_limit = progress.floor = model.detection_limit or 0.0
        progress.start_dose = self._start_dose(terms)
        return Start(block, self._scratch_size, past_size(dim))

    def learnt(self, buffer: Floats) -> Learnt:
        return saving.read(self._memory(buffer))

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        saving.write(self._memory(fresh), learnt)
        return fresh

    def fit(self, buffer: Floats) -> CalibratedFit:
        return fit_of(self._memory(buffer))

    @property
    def _scratch_size(self) -> int:
        return covariates_start(self.model.dim) + self.model.dim + CHANGES

    def _memory(self, buffer: Floats) -> Memory:
        return Memory(block_of(buffer), np.zeros(self._scratch_size))

    def _start_dose(self, terms: Terms) -> float:
        dose = self.model.start_dose
        if terms.levels:
            nearest = min(terms.levels, key=lambda level: abs(level - dose))
            if not math.isclose(nearest, dose, rel_tol=1e-12):
                raise ConfigError(f"start_dose {dose:g} is not a dose level; the nearest is {nearest:g}")
            return nearest
        if dose > terms.shape.full_dose:
            raise ConfigError(
                f"start_dose {dose:g} is above the maximum dose {terms.shape.full_dose:g}; "
                "lower it, or state your doses"
            )
        if terms.shape.effect(dose) < 1e-100:
            raise ConfigError("start_dose is too small to have any effect on this curve; raise it")
        return dose


def _early_share(levels: Sequence[float]) -> float:
    gap = math.log(levels[-1] / levels[0]) / (len(levels) - 1) if len(levels) > 1 else COARSE_GAP * len(levels)
    return float(np.interp(gap, [0.0, COARSE_GAP], [EARLY_SHARE, 1.0]))


def _upper_quantile(risk: float) -> float:
    return max(normal_quantile(max(risk, 1e-300)), 0.0)


def _empty_table(grouping: Grouping) -> Floats:
    cuts = grouping.cuts
    room = len(cuts) + 1 if cuts else grouping.size + 1 if grouping.size > 1 else MOST_VALUES
    table = np.concatenate([np.zeros(SHAPE_SIZE), cuts, np.zeros(2 * room)])
    shape = shape_of(table)
    shape.start, shape.size, shape.cut_count, shape.room = grouping.start, grouping.size, len(cuts), room
    return table
