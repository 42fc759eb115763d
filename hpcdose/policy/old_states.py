"""Converts what was learnt under state formats 1 and 2.

Their `Calibrated` regressed toxicity over dose, and kept a margin for its errors. That is the present model with one
slope for all the pieces of the curve. The spread is set so that the next doses stay as they were.
"""

import math

import numpy as np

from ..arrays import Floats
from ..errors import FileError
from ..kernels.messages import AS_DECIDED, EVERYONE
from ..kernels.numerics import ROW, normal_cdf, upper_quantile
from ..kernels.rule import Rule, effect_at, rule_of
from ..kernels.step import block_of, levels_of
from ..models.calibrated.debts import MOST_DEBT, model_of, risk_for
from ..models.calibrated.forecasting import LARGEST_LEVERAGE, Forecaster, belief_of
from ..models.calibrated.learner import BOTTOMS, EFFICACY, OVERSHOOT, TOPS, UNKNOWNS, pieces_of
from ..models.calibrated.model import Calibrated, Scale
from ..models.calibrated.returning import CARRIED
from ..models.interface import Learnt, field
from ..settings.assumptions import normal_quantile
from .config import Config, fresh_buffer

_NONE = np.zeros(())
_DOSES = np.isin(np.arange(ROW), [0, OVERSHOOT + 1, OVERSHOOT + 2, OVERSHOOT + 3])


def upgraded(config: Config, old: Learnt) -> Learnt:
    """The same, as the present format holds it."""
    unkept = ["direction", "zeros", "ones", "impossible_patient", "impossible_is_efficacy", "impossible_reading"]
    counts = {"amounts": field(old, "dosed"), "brake_count": field(old, "policy_dosed")}
    new = {**dict.fromkeys(unkept, _NONE), **counts, **old}
    if not isinstance(config.model, Calibrated):
        return new
    buffer, dim, is_first = fresh_buffer(config), config.model.dim, "inverse_pivots" in old
    block, old = model_of(block_of(buffer)), _from_format_1(old, dim, config.delta) if is_first else old
    debts, learnt = field(old, "debts", (3 + 2 * dim,)), block.forecaster.learnt
    block.debts.owed[EVERYONE], block.debts.owed[AS_DECIDED:] = debts[0], debts
    for g, (_, _, at, room, _) in enumerate(() if is_first else block.groupings.reshape(-1, 5).astype(int)):
        block.debts.met[g] = field(old, f"grouping_{g}_used")
        block.debts.keys[at:][:room] = field(old, f"grouping_{g}_keys", (room,))
        block.debts.grouped[at:][:room] = field(old, f"grouping_{g}_debts", (room,))
    doses = [field(old, name) for name in ("frontier", "second_highest", "highest", "highest_read")]
    learnt.tolerated[:] = np.array(doses[:3]) / block.forecaster.start_dose
    learnt.highest_read = float(doses[3]) / block.forecaster.start_dose
    if field(old, "first_rows") > 0:
        margin = _margin(old, config.delta, debts[0], levels_of(buffer))
        _convert(block.forecaster, rule_of(buffer), old, margin, debts[0], config.model.scale is Scale.LINEAR)
    if is_first:  # nothing was kept of whose errors were large, and a category not met had the widest margin
        learnt.first.means[OVERSHOOT], learnt.unmet_leverage = 0.5, LARGEST_LEVERAGE
        learnt.first.scatter[OVERSHOOT * (ROW + 1)] = learnt.first.squares[OVERSHOOT] = 1.25 * learnt.visits
    return {**new, **config._setup.storage.learnt(buffer)}


def _convert(model: Forecaster, rule: Rule, old: Learnt, margin: float, debt: float, is_linear: bool) -> None:
    learnt, first, dim = model.learnt, model.learnt.first, len(model.learnt.first.ridges)
    rows, count, worst = (float(field(old, name)) for name in ("first_rows", "first_score_count", "worst_ratio"))
    if not 0 <= count <= rows < 2**53:
        raise FileError("the saved scores do not fit their count; use an intact copy")
    learnt.visits, learnt.efficacies = int(rows), float(field(old, "measured"))
    learnt.is_alarmed = worst * effect_at(rule, model.start_dose) > rule.threshold
    for name in "low", "high", "mean", "scatter":
        getattr(learnt, name)[:dim] = field(old, f"first_covariate_{name}", (dim,))
    first.centre[:], first.ridges[:] = learnt.mean, field(old, "first_covariate_ridge", (dim,))
    first.factor[: dim * len(first.centre)].reshape(dim, len(first.centre))[:, :dim] = field(
        old, "first_factor", (dim, dim)
    )
    first.weight, first.rows = rows, int(rows if count >= 3 else min(rows, 2))

    # The mean, and then each covariate's slope, of: log effect, toxicity over effect, overshoot and efficacy.
    dose, toxicity, overshoot, efficacy = np.c_[field(old, "first_means", (4,)), field(old, "first_slopes", (dim, 4)).T]
    squares, of_mean = field(old, "first_squares", (4,)).clip(0), np.eye(1, dim + 1)[0]
    exponent, descent, doubt, z = 1.0, 1.0, 0.0, max(upper_quantile(risk_for(debt, rule.delta)), 0.1)
    if count < 3:  # it went by the worst reading alone
        toxicity, margin = math.log(max(worst, 0.1 * rule.threshold)) * of_mean, 1e-3
    elif is_linear:
        bound = max(toxicity[0] + margin, 1e-3 * rule.threshold)
        toxicity, margin = toxicity / bound, min(margin / bound, 1)
        toxicity[0] = math.log(bound) - margin
    toxicity[0] -= math.log(rule.threshold)
    if model.learns_curve and count >= 3:
        variance = (0.09 + float(field(old, "first_score_squares"))) / (1 + count)
        doubt = 1 / (squares[0] + (prior := variance / (0.09 + 1.69 * variance)))
        exponent = max(1 + doubt * (float(field(old, "first_dose_by_toxicity")) + 0.3 * prior), 0.3)
        descent = max(exponent - 0.7 * math.sqrt(doubt * variance), 0.4)  # its slope below the usual dose
    else:  # the doses do not matter, so take them to have been the safe ones
        dose = -toxicity - margin * of_mean
    noise = max(margin, 1e-3) / z

    reading, shares = dose + toxicity, np.zeros(ROW)
    for k in range(1, UNKNOWNS):  # how the readings would have fallen among the pieces
        top, bottom = (normal_cdf((end[k] - reading[0]) / max(noise, 0.2)) for end in (TOPS, BOTTOMS))
        shares[k] = top - bottom
    lines = np.outer(dose - math.log(effect_at(rule, model.start_dose)) * of_mean, _DOSES) + np.outer(reading, shares)
    lines[:, OVERSHOOT], lines[:, EFFICACY] = overshoot / noise**2, efficacy
    lines[0, 1:UNKNOWNS] = pieces_of(reading[0])[1:UNKNOWNS]
    first.means[:], first.slopes[: dim * ROW], learnt.belief.counts[:] = lines[0], lines[1:].ravel(), rows * shares[:8]
    scatter = squares[0] * np.outer(*[_DOSES + exponent * shares] * 2)
    scatter += rows * (noise if count >= 3 else 0.3) ** 2 * np.outer(shares, shares)
    scatter[OVERSHOOT, OVERSHOOT], scatter[EFFICACY, EFFICACY] = squares[2] / noise**4, squares[3]
    first.scatter[:] = scatter.flat[: len(first.scatter)]
    first.squares[OVERSHOOT] = float(field(old, "first_overshoot_scatter")) / noise**4
    belief = learnt.belief
    belief.weights[:UNKNOWNS] = np.r_[descent, -np.ones(UNKNOWNS - 1)] / noise
    belief.logs[:UNKNOWNS], belief.covariance[:] = np.log(np.abs(belief.weights[:UNKNOWNS])), 0.0
    # Above the usual dose, the slope is made up by a margin that grows with the step, and by the shorter flat step.
    belief.covariance[1:UNKNOWNS] = 0.5 * min(1 - exponent / descent, 0) / z**2
    belief.covariance[0] = doubt * (noise / descent) ** 2

    # No patient's own past is in a state, so of return visits only their spread can carry on.
    returns = float(field(old, "return_score_count"))
    learnt.later.rows = int(min(max(returns, 0), 20))
    for share in range(len(CARRIED)):
        belief_of(learnt, True, share).counts[0] = learnt.later.rows
    variance = float(field(old, "return_score_squares")) / max(returns, 1) / exponent**2
    learnt.later.scatter[:] = (learnt.later.rows * variance * np.outer(_DOSES, _DOSES)).flat[: len(first.scatter)]


def _margin(old: Learnt, delta: float, debt: float, levels: Floats) -> float:
    """How far above its prediction the bound lay: a rank among the largest errors or, with few, a t quantile."""
    if "multiplier" in old:
        return float(field(old, "multiplier"))
    count, level = float(field(old, "first_score_count")), delta * (1 - min(debt / MOST_DEBT, 0.999) ** 2)
    if (count + 1) * delta >= 3:
        largest = field(old, "first_score_largest", (128,))[: int(field(old, "first_score_kept"))]
        return float(np.interp((count + 1) * level, np.arange(1, len(largest) + 1), largest))
    gap = math.log(levels[-1] / levels[0]) / (len(levels) - 1) if len(levels) > 1 else len(levels)
    square = max(normal_quantile(delta * min(0.6 + 2 * gap, 1)), 0) ** 2 + 2 * math.log(delta / level)
    return math.sqrt(field(old, "first_score_squares") * math.expm1(min(square / max(count - 0.5, 1), 200)))


def _from_format_1(old: Learnt, dim: int, delta: float) -> Learnt:
    """It held one scatter matrix of the covariates and toxicity, and one level."""
    rows, scatter = max(float(field(old, "count")), 1), field(old, "scatter", (dim + 1, dim + 1))
    centre, spreads = field(old, "origin", (dim + 1,)) + field(old, "mean", (dim + 1,)), np.diag(scatter)[:dim]
    deviations, factor = np.sqrt(spreads / rows) * (spreads > 1e-200), np.zeros((dim, dim))
    varying = np.ix_(deviations > 0, deviations > 0)
    standard = scatter[varying] / np.outer(deviations, deviations)[varying]
    factor[varying] = np.linalg.inv(np.linalg.cholesky(standard + np.eye(len(standard)))).T
    factor[deviations > 0] /= deviations[deviations > 0, None]
    # The range was not saved. Only 0 and 1 give this variance; take any other to reach four deviations each way.
    is_flag = np.isclose(deviations**2, centre[:dim] * (1 - centre[:dim]), rtol=1e-9, atol=0) & (deviations > 0)
    low, high = (np.where(is_flag, side, centre[:dim] + (8 * side - 4) * deviations) for side in (0, 1))
    columns = {"mean": centre[:dim], "low": low, "high": high, "scatter": spreads, "ridge": deviations**2}
    unkept = ["measured", "first_overshoot_scatter", "return_score_count", "return_score_squares"]
    return {
        **{f"first_covariate_{name}": column for name, column in columns.items()},
        **dict.fromkeys(unkept, _NONE),
        **dict.fromkeys(("highest", "highest_read"), field(old, "tolerated")),
        **dict.fromkeys(("second_highest", "frontier"), field(old, "tolerated") * (field(old, "score_count") >= 3)),
        "first_rows": old["count"],
        "first_score_count": old["score_count"],
        "worst_ratio": old["largest"],
        "multiplier": old["multiplier"],
        "debts": np.r_[MOST_DEBT * (1 - field(old, "level") / delta), np.zeros(2 + 2 * dim)],
        "first_means": np.array([0, centre[dim], 0, 0]),
        "first_slopes": np.outer(factor @ factor.T @ scatter[:dim, dim], [0, 1, 0, 0]),
        "first_squares": np.zeros(4),
        "first_factor": factor,
    }
