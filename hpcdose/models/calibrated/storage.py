"""`Calibrated`'s buffer: its priors, and what was learnt, for a state file or for a person to read."""

import math
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from ...arrays import Floats
from ...errors import ConfigError, FileError
from ...kernels.backend import laid_out
from ...kernels.backend.lanes import padded
from ...kernels.messages import BY_ENTRY, EVERYONE, FIRST_VISITS
from ...kernels.numerics import COLUMNS, ROW, tiled
from ...kernels.rule import effect_at, rule_of
from ...kernels.step import block_of
from ...settings.assumptions import normal_quantile
from ..interface import Entry, Learnt, Start, Storage, Terms, read_fields, write_fields
from . import debts, forecasting, learning
from .debts import Block, CalibratedKernel, model_of, risk_for
from .learner import LATENT, UNKNOWNS, pieces_of
from .model import Calibrated, CalibratedFit, Effect, Scale
from .returning import CARRIED, MEAN, OWN_RIDGE, OWN_TERMS

MOST_VALUES = 1000  # in a column of groups
# The priors. Each ln θ is around 0, with a doubt in common, one between neighbours, and more for the top piece.
SPREAD, SPREAD_SD, SLOPE_SD, BEND_SD, TOP_SD = 0.45, 0.35, 0.7, 0.28, 0.3
# For yes or no: how many standard deviations of tolerance the doses span, and the weight of the anchor at their middle.
SPAN, MIDDLE_WEIGHT = 1.5, 4.0


@attrs.frozen
class CalibratedStorage(Storage):
    kernel_type = CalibratedKernel
    learns_curve = True

    model: Calibrated
    entries: Sequence[Entry] = ()

    def start(self, terms: Terms) -> Start:
        model, dim, groupings = self.model, self.model.dim, terms.groupings
        rooms = [len(cuts) + 1 if cuts else size + 1 if size > 1 else MOST_VALUES for _, size, cuts in groupings]
        sizes = {"sides": 2 * dim, "groupings": 5 * len(rooms), "cuts": sum(rooms), "debts.met": len(rooms)}
        sizes |= {"debts.owed": BY_ENTRY + 2 * dim, "debts.keys": sum(rooms), "debts.grouped": sum(rooms)}
        sizes |= {f"forecaster.learnt.{name}": padded(dim) for name in ("low", "high", "mean", "scatter")}
        work = {"x": padded(dim), "changes": padded(dim + OWN_TERMS)}
        for name, size in ("first", dim), ("later", dim + OWN_TERMS):
            rows, width = tiled(size) * bool(size), padded(size)
            parts = {"ridges": size, "centre": width, "slopes": rows * ROW, "factor": rows * width}
            sizes |= {f"forecaster.learnt.{name}.{part}": length for part, length in parts.items()}
            work |= {f"{name}.{part}": width for part in ("offsets", "z", "u")}
        places = np.flatnonzero((scratch := laid_out(forecasting.Work, work)).view(np.int64))
        block = model_of(buffer := laid_out(Block, sizes | {"work_layout": 2 * len(places)}))
        block.work_layout[:] = np.r_[places, scratch[places]]
        block.context_size = max([dim, *(start + size for start, size, _ in groupings)])
        block.sides[:] = [side for j in range(dim) for side in terms.sides.get(j, (0.0, 1.0))]
        for g, ((start, size, cuts), room) in enumerate(zip(groupings, rooms, strict=True)):
            at = sum(rooms[:g])
            block.groupings[5 * g :][:5], block.cuts[at:][: len(cuts)] = (start, size, at, room, len(cuts)), cuts
        block.debts.owed[EVERYONE] = debts.FIRST_DEBT
        self._set_up(block.forecaster, terms)
        start_dose, is_log = block.forecaster.start_dose, model.scale is Scale.LOG
        rule = {"restart_dose": min(terms.levels, default=0.0 if model.per else 0.5 * start_dose), "takes_limits": True}
        rule |= {"smallest_dose": 1e-6 * start_dose, "refuses_codes": model.scale is not Scale.LINEAR}
        rule |= {"refuses_flags": is_log and not model.detection_limit, "reads_placebo": model.scale is Scale.YES_NO}
        return Start(buffer, len(scratch), MEAN + 2 * (COLUMNS + dim), rule)

    def _set_up(self, to: forecasting.Forecaster, terms: Terms) -> None:
        model, levels = self.model, terms.levels
        to.start_dose, to.max_step = _checked_start(model, terms), model.max_step
        to.detection_limit, to.target = (math.nan if it is None else it for it in (model.detection_limit, model.target))
        to.trusts_zeros = model.scale is not Scale.LOG or model.detection_limit is not None
        to.learns_curve = model.scale is Scale.LOG and not terms.known_curve
        if terms.per is not None:
            to.per_entry, (_, to.per, to.per_scale) = terms.per, self.entries[terms.per]
        to.quantile = max(normal_quantile(max(terms.delta, 1e-300)), 0.0)
        to.free, to.anchor_weight, to.anchor[LATENT], spread = UNKNOWNS, 1e-3, -to.quantile, SPREAD
        if model.scale is Scale.YES_NO:  # such data say little, and only the doses on offer say how steep the curve is
            low = terms.shape.effect(levels[0] if levels else to.start_dose)
            span = -math.log(low) if levels or terms.per is None else 2.0
            to.free, to.anchor_weight, spread = 1, MIDDLE_WEIGHT, max(span, 1.0) / SPAN
            to.anchor[0] = 0.5 * span + math.log(low / terms.shape.effect(to.start_dose)) * (terms.per is None)
        apart = np.abs(np.subtract.outer(np.arange(UNKNOWNS - 1), np.arange(UNKNOWNS - 1)))
        slopes = SLOPE_SD**2 + BEND_SD**2 * (2 - apart / 2) + np.diag([TOP_SD**2, 0, 0, 0, 0])
        covariance = SPREAD_SD**2 + np.pad(slopes if to.learns_curve else 1e-8 * (apart == 0), (1, 0))
        to.prior.covariance.reshape(-1, 8)[: to.free, : to.free] = covariance[: to.free, : to.free]
        to.prior.logs[:UNKNOWNS] = -math.log(spread)
        to.prior.weights[: LATENT + 1] = np.exp(to.prior.logs[: LATENT + 1]) * [1, *[-1] * LATENT]
        learnt, to.learnt.unmet_leverage = to.learnt, 1 / learning.TWO_VALUED_RIDGE
        for belief in learnt.belief, *(forecasting.belief_of(learnt, True, share) for share in range(len(CARRIED))):
            write_fields(belief, read_fields(to.prior))
        learnt.later.weight = 1e30  # a change from one's own past has no intercept, as after countless rows of zeros
        for j in range(model.dim, model.dim + OWN_TERMS):
            learnt.later.ridges[j], learnt.later.factor[j * (len(learnt.later.centre) + 1)] = OWN_RIDGE, OWN_RIDGE**-0.5

    def learnt(self, buffer: Floats) -> Learnt:
        block = model_of(block_of(buffer))
        return read_fields(block.forecaster.learnt) | read_fields(block.debts, "debts.")

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        block = model_of(block_of(fresh))
        write_fields(block.forecaster.learnt, learnt)
        write_fields(block.debts, learnt, "debts.")
        met = block.debts.met
        if block.forecaster.learnt.share >= len(CARRIED) or not ((met >= 0) & (met <= block.groupings[3::5])).all():
            raise FileError("the saved counts do not fit the config; use an intact copy")  # kernels index by them
        return fresh

    def fit(self, buffer: Floats) -> CalibratedFit:
        rule, block, dim = rule_of(buffer), model_of(block_of(buffer)), self.model.dim
        model, first, belief = block.forecaster, block.forecaster.learnt.first, block.forecaster.learnt.belief
        w, covariance = belief.weights / belief.weights[0], belief.covariance.reshape(-1, 8)[:, :UNKNOWNS]
        terms = first.slopes.reshape(-1, ROW)[:dim, :8] * w
        slopes, terms[:, 0] = terms.sum(axis=1), -terms[:, 1:].sum(axis=1)  # of log tolerance; then derivatives by p
        variances = (first.factor[: dim * padded(dim)].reshape(dim, padded(dim)) ** 2).sum(axis=1)
        variances = variances / belief.weights[0] ** 2 + (terms[:, :UNKNOWNS] @ covariance * terms[:, :UNKNOWNS]).sum(1)
        margins = np.where(first.ridges > 0, 1.96 * np.sqrt(variances.clip(0)), np.inf)
        entries = self.entries or [Entry(f"x[{j}]") for j in range(dim)]
        units = [rule.exponent * each.scale for each in entries]
        with np.errstate(over="ignore"):
            factors = np.exp(np.array([slopes, slopes - margins, slopes + margins]) / units)
        readings = (1 / 8, 1 / 4, 1 / 2, 3 / 4, 1.0, 2.0) if model.free > 1 else ()
        owed = {name: debts.weighed(debt, BY_ENTRY) for name, debt in _debts(block) if debt > 0}
        by_piece = np.r_[1.0, -(seen := belief.counts[1:UNKNOWNS] + 1e-9) / seen.sum()] * model.learns_curve
        exponent = math.exp(by_piece @ belief.logs[:UNKNOWNS])
        tolerance = w @ first.means[:8] - slopes @ first.centre[:dim] + math.log(effect_at(rule, model.start_dose))
        return CalibratedFit(
            effects={each.name: Effect(*row) for each, row in zip(entries, factors.T.tolist(), strict=True)},
            curve={reading: math.exp(-w @ pieces_of(math.log(reading))) for reading in readings},
            spread=float(1 / belief.weights[0]),
            carry_over=float(CARRIED[model.learnt.share]),
            exponent=exponent,
            exponent_error=exponent * math.sqrt(max(by_piece @ covariance @ by_piece, 0.0)),
            intercept=float(math.log(abs(rule.threshold - rule.baseline) or 1.0) - exponent * tolerance),
            coefficients=-exponent * slopes,
            level=risk_for(block.debts.owed[EVERYONE], rule.delta),
            group_levels={name: risk_for(debt, rule.delta) for name, debt in owed.items()},
            highest_tolerated_dose=float(model.learnt.tolerated[-1] * model.start_dose),
        )


def _checked_start(model: Calibrated, terms: Terms) -> float:
    """Refuse settings that do not fit the config's, and return the starting dose."""
    dose, threshold, baseline, target = model.start_dose, terms.threshold, terms.baseline, model.target
    if model.detection_limit is not None and model.detection_limit > threshold:
        raise ConfigError("detection_limit is above the threshold, so some overdoses could not be told; check both")
    if target is not None and baseline is not None and not 0 < (target - baseline) / (threshold - baseline) <= 1:
        where = "above the threshold" if target > threshold > baseline else "not between baseline and threshold"
        raise ConfigError(f"target is {where}, so no safe dose reaches it; check both")
    if terms.levels and model.per is None:
        dose = min(terms.levels, key=lambda level: abs(level - dose))
        if not math.isclose(dose, model.start_dose, rel_tol=1e-12):
            raise ConfigError(f"start_dose {model.start_dose:g} is not a dose level; the nearest is {dose:g}")
    if dose > (maximum := terms.shape.full_dose) and model.per is None:
        raise ConfigError(f"start_dose {dose:g} is above the maximum dose {maximum:g}; lower it, or state your doses")
    if terms.shape.effect(dose) < 1e-50:
        raise ConfigError("start_dose is too small to have any effect on this curve; raise it")
    return dose


def _debts(block: Block) -> Iterator[tuple[str, float]]:
    sides = (f"x[{j}] = {side}" for j in range(len(block.sides) // 2) for side in (0, 1))
    yield from zip(("first visits", "return visits", *sides), block.debts.owed[FIRST_VISITS:].tolist(), strict=True)
    for (j, size, at, _, count), met in zip(block.groupings.reshape(-1, 5).astype(int), block.debts.met, strict=True):
        edges = [-math.inf, *block.cuts[at:][:count], math.inf]
        for key, debt in zip(block.debts.keys[at:][: int(met)], block.debts.grouped[at:].tolist(), strict=False):
            if count:
                yield f"{edges[int(key)]:g} ≤ x[{j}] < {edges[int(key) + 1]:g}", debt
            elif size == 1 or key == 0:  # another category is one side of its own entry
                yield f"x[{j}] = {key:.16g}" if size == 1 else f"x[{j}:{j + size}] = 0", debt
