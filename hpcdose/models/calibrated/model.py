"""The model for real patients, whose noise and curve nobody knows: its settings, its priors, and what it has learnt."""

import enum
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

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
from ...settings.checks import LARGEST, between, checked, number, parsed, positive, text, up_to
from ...settings.encoding import MOST_GROUPS
from ..interface import Entry, Learnt, OverdoseCount, Start, Storage, Terms, Truth, read_fields, write_fields
from . import debts, forecasting, learning
from .debts import Block, CalibratedKernel, model_of, risk_for
from .learner import LATENT, UNKNOWNS, pieces_of
from .returning import CARRIED, MEAN, OWN_RIDGE, OWN_TERMS

MOST_COVARIATES = 500
# The priors. Each ln θ is around 0, with a doubt in common, one between neighbours, and more for the top piece.
SPREAD, SPREAD_SD, SLOPE_SD, NEIGHBOUR_SD, TOP_SD = 0.45, 0.35, 0.7, 0.28, 0.3
# For yes or no: how many standard deviations of tolerance the doses span, and the weight of the anchor at their middle.
SPAN, MIDDLE_WEIGHT = 1.5, 4.0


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


@attrs.frozen
class CalibratedStorage(Storage):
    kernel_type = CalibratedKernel
    learns_curve = True

    model: Calibrated
    entries: Sequence[Entry] = ()

    def start(self, terms: Terms) -> Start:
        model, dim, groupings = self.model, self.model.dim, terms.groupings
        rooms = [len(cuts) + 1 if cuts else size + 1 if size > 1 else MOST_GROUPS for _, size, cuts in groupings]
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
        slopes = SLOPE_SD**2 + NEIGHBOUR_SD**2 * (2 - apart / 2) + np.diag([TOP_SD**2, 0, 0, 0, 0])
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
