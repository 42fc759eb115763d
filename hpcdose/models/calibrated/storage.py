"""`Calibrated`'s buffer: its priors, and what a state file holds of it."""

import math
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from ...arrays import Floats
from ...errors import ConfigError, FileError
from ...kernels.backend.lanes import padded
from ...kernels.factor import tiled
from ...kernels.step import block_of
from ...settings.assumptions import normal_quantile
from ..interface import Entry, Fields, Grouping, Learnt, Start, Storage, Terms
from . import debts, layout
from .debts import CalibratedKernel, forecaster_of, header_of, memory_of, tables_in
from .fit import CalibratedFit, fit_of
from .layout import Memory, Progress, covariates_of, posterior_at, progress_of, regression_of, settings_of
from .learning import SPREAD_SD
from .migration import migrate
from .model import Calibrated, Scale
from .posterior import COVARIANCE, POSTERIOR_SIZE, UNKNOWNS, WEIGHTS
from .regression import (
    CENTRE,
    COLUMNS,
    COUNTS,
    COVARIATE_SIZE,
    MEANS,
    PIECES,
    ROW,
    SCATTER,
    SHARES,
    TWO_VALUED_RIDGE,
    Totals,
    move_ridge,
    regression_sizes,
)
from .returning import past_size

SPREAD, SLOPE, SLOPE_SD, BEND_SD, TOP_SD = 0.35, -0.2, 0.5, 0.25, 0.3
SPAN, SPAN_SD, MIDDLE_WEIGHT = 1.6, 0.4, 2.0


@attrs.frozen
class CalibratedStorage(Storage):
    kernel_type = CalibratedKernel
    learns_curve = True

    model: Calibrated
    entries: Sequence[Entry] = ()

    def start(self, terms: Terms) -> Start:
        model, dim = self.model, self.model.dim
        start_dose = _checked_start(model, terms)
        sides = [side for j in range(dim) for side in terms.sides.get(j, (0.0, 1.0))]
        counted = np.concatenate(
            [np.zeros(debts.DEBTS + debts.BY_SIDE + 2 * dim), sides, *map(_table, terms.groupings)]
        )
        (first, first_work), (later, later_work) = regression_sizes(dim), regression_sizes(dim + layout.OWN_TERMS)
        first_at, first_work_at = layout.COVARIATES + padded(dim * COVARIATE_SIZE), layout.VALUES + padded(2 * dim + 3)
        kernel = CalibratedKernel(
            np.concatenate([counted, np.zeros(first_at + first + later)]),
            np.zeros(first_work_at + first_work + later_work),
        )
        header = header_of(kernel.block)
        header.dim, header.forecaster_at, kernel.block[debts.DEBTS] = dim, len(counted), debts.FIRST_DEBT
        header.context_size = max([dim, *(grouping.start + grouping.size for grouping in terms.groupings)])

        memory = forecaster_of(kernel)
        settings = settings_of(memory.block)
        settings.dim, settings.first_at, settings.later_at = dim, first_at, first_at + first
        settings.first_work_at, settings.later_work_at = first_work_at, first_work_at + first_work
        settings.start_dose, settings.max_step = start_dose, model.max_step
        settings.detection_limit = math.nan if model.detection_limit is None else model.detection_limit
        settings.target = math.nan if model.target is None else model.target
        settings.yes_no, settings.takes_negatives = model.scale is Scale.YES_NO, model.scale is Scale.LINEAR
        settings.trusts_zeros = model.scale is not Scale.LOG or model.detection_limit is not None
        settings.quantile = max(normal_quantile(max(terms.delta, 1e-300)), 0.0)
        if terms.per is not None:
            settings.per_entry, (_, settings.per, settings.per_scale) = terms.per, self.entries[terms.per]
        progress_of(memory.block).unmet_leverage = 1 / TWO_VALUED_RIDGE
        self._set_priors(memory, terms)
        lowest = terms.levels[0] if terms.levels else 0.5 * start_dose
        return Start(
            kernel.block, len(kernel.scratch), past_size(dim), lowest, 1e-6 * start_dose, bool(settings.yes_no)
        )

    def _set_priors(self, memory: Memory, terms: Terms) -> None:
        settings, prior = settings_of(memory.block), posterior_at(memory.block, layout.PRIOR)
        spread, spread_sd, slope = SPREAD, SPREAD_SD, SLOPE
        apart = np.abs(np.subtract.outer(np.arange(PIECES), np.arange(PIECES)))
        slopes = SLOPE_SD**2 + BEND_SD**2 * (2 - apart / 2)
        slopes[0, 0] += TOP_SD**2
        settings.anchor_weight = 1e-3
        settings.learns_curve = self.model.scale is Scale.LOG and not terms.known_curve
        if not settings.learns_curve:
            slope, slopes = 0.0, 1e-8 * np.eye(PIECES)
        if settings.yes_no:  # such data say little, and the doses on offer are all that says how steep the curve may be
            start = settings.start_dose
            low = terms.shape.effect(terms.levels[0] if terms.levels else start)
            span = -math.log(low) if terms.levels or terms.per is None else 2.0
            spread, spread_sd, settings.anchor_weight = max(span, 1.0) / SPAN, SPAN_SD, MIDDLE_WEIGHT
            settings.anchor_dose = span * 0.5 + (
                math.log(low / terms.shape.effect(start)) if terms.per is None else 0.0
            )
        prior[:UNKNOWNS] = np.r_[0.0, np.full(PIECES, slope)] - math.log(spread)
        prior[WEIGHTS : WEIGHTS + UNKNOWNS + 1] = np.r_[1.0, -np.ones(UNKNOWNS)] * np.exp(np.r_[prior[:UNKNOWNS], 0.0])
        free = 1 if settings.yes_no else UNKNOWNS
        covariance = spread_sd**2 + np.pad(slopes, (1, 0))
        prior[COVARIANCE:].reshape(-1, 8)[:free, :free] = covariance[:free, :free]
        memory.block[layout.POSTERIORS : layout.COVARIATES].reshape(-1, POSTERIOR_SIZE)[1:] = prior
        # A change from one's own past has no intercept, as if there had been countless rows of zeros.
        later = regression_of(memory, True)
        later.totals.weight = 1e30
        for term, ridge in enumerate((1.0, 1.0, 4.0)):
            move_ridge(later, settings.dim + term, ridge, memory.scratch)

    def learnt(self, buffer: Floats) -> Learnt:
        return {prefix + name: value for prefix, part in _fields(buffer) for name, value in part.read().items()}

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        if "posteriors" not in learnt:
            migrate(fresh, learnt, is_linear=self.model.scale is Scale.LINEAR)
        else:
            for prefix, part in _fields(fresh):
                part.write(
                    {name.removeprefix(prefix): value for name, value in learnt.items() if name.startswith(prefix)}
                )
        # Kernels index by these, and check no bounds.
        is_full = any(table.used > table.room for table, *_ in tables_in(block_of(fresh)))
        if is_full or progress_of(memory_of(fresh).block).share >= SHARES:
            raise FileError("the saved counts do not fit the config; use an intact copy")
        return fresh

    def fit(self, buffer: Floats) -> CalibratedFit:
        return fit_of(buffer, self.entries)


def _checked_start(model: Calibrated, terms: Terms) -> float:
    """Refuse settings that do not fit the config's, and return the starting dose."""
    dose, threshold, baseline = model.start_dose, terms.threshold, terms.baseline
    if model.detection_limit is not None and model.detection_limit > threshold:
        raise ConfigError("detection_limit is above the threshold, so some overdoses could not be told; check both")
    if (
        model.target is not None
        and baseline is not None
        and not 0 < (model.target - baseline) / (threshold - baseline) <= 1
    ):
        where = "above the threshold" if model.target > threshold > baseline else "not between baseline and threshold"
        raise ConfigError(f"target is {where}, so no safe dose reaches it; check both")
    if terms.levels and model.per is None:
        nearest = min(terms.levels, key=lambda level: abs(level - dose))
        if not math.isclose(nearest, dose, rel_tol=1e-12):
            raise ConfigError(f"start_dose {dose:g} is not a dose level; the nearest is {nearest:g}")
        return nearest
    if dose > (maximum := terms.shape.full_dose) and model.per is None:
        raise ConfigError(f"start_dose {dose:g} is above the maximum dose {maximum:g}; lower it, or state your doses")
    if terms.shape.effect(dose) < 1e-50:
        raise ConfigError("start_dose is too small to have any effect on this curve; raise it")
    return dose


def _table(grouping: Grouping) -> Floats:
    start, size, cuts = grouping
    room = len(cuts) + 1 if cuts else size + 1 if size > 1 else debts.MOST_VALUES
    table = np.concatenate([np.zeros(debts.CUTS), cuts, np.zeros(2 * room)])
    header = debts.table_header_of(table)
    header.start, header.size, header.cut_count, header.room = start, size, len(cuts), room
    return table


def _fields(buffer: Floats) -> Iterator[tuple[str, Fields]]:
    """Each part that is learnt, with the prefix of its names."""
    block, memory = block_of(buffer), memory_of(buffer)
    arrays = {
        "debts": block[debts.DEBTS :][: debts.BY_SIDE + 2 * header_of(block).dim],
        "history": memory.block[layout.HISTORY :][:COLUMNS],
        "posteriors": memory.block[layout.POSTERIORS : layout.COVARIATES].reshape(-1, POSTERIOR_SIZE)[layout.FIRST :],
        "covariates": covariates_of(memory.block).reshape(-1, COVARIATE_SIZE),
    }
    yield "", Fields(progress_of(memory.block), tuple(Progress.__annotations__), arrays)
    for number, (table, _, keys, owed) in enumerate(tables_in(block)):
        yield f"grouping_{number}_", Fields(table, ("used",), {"keys": keys, "debts": owed})
    for prefix, returns in ("first_", False), ("return_", True):
        fit = regression_of(memory, returns)
        arrays = {
            "means": fit.block[MEANS:][:COLUMNS],
            "counts": fit.block[COUNTS:][:UNKNOWNS],
            "scatter": fit.block[SCATTER:CENTRE].reshape(COLUMNS, ROW)[:, :COLUMNS],
            "centre": fit.centre[: fit.size],
            "ridges": fit.ridges[: fit.size],
            "slopes": fit.slopes.reshape(-1, ROW)[: fit.size, :COLUMNS],
            "factor": fit.factor.reshape(tiled(fit.size), -1)[: fit.size, : fit.size],
        }
        yield prefix, Fields(fit.totals, tuple(Totals.__annotations__), arrays)
