"""Opens states of formats 1 and 2, which regressed toxicity over dose and kept a margin for its errors.

That is the present model with one slope for all the pieces. The spread is set so that the next doses stay as they were.
"""

import math

import numpy as np

from ...arrays import Floats
from ...errors import FileError
from ...kernels.rule import effect_at, rule_of
from ...kernels.step import block_of, levels_of
from ...settings.assumptions import normal_quantile
from ..interface import Fields, Learnt, field
from .debts import DEBTS, MOST_DEBT, header_of, memory_of, risk_for, tables_in
from .forecasting import LARGEST_LEVERAGE
from .layout import FIRST, covariates_of, posterior_at, progress_of, regression_of, settings_of
from .posterior import COVARIANCE, KNOTS, UNKNOWNS, WEIGHTS, in_piece, normal_cdf, upper_quantile
from .regression import CENTRE, COUNTS, CURVE, EFFICACY, LATENT, MEANS, OVERSHOOT, ROW, SCATTER, Covariate


def migrate(buffer: Floats, learnt: Learnt, *, is_linear: bool) -> None:
    """Fill a fresh buffer."""
    rule, block, memory, dim = rule_of(buffer), block_of(buffer), memory_of(buffer), header_of(block_of(buffer)).dim
    old = _from_format_1(learnt, dim, rule.delta) if "inverse_pivots" in learnt else learnt
    debts = field(old, "debts", (3 + 2 * dim,))
    block[DEBTS:][: len(debts) + 1] = np.r_[debts[0], debts]
    for number, (table, _, keys, owed) in enumerate(tables_in(block) if old is learnt else ()):
        saved = {name.removeprefix(f"grouping_{number}_"): old[name] for name in old if f"_{number}_" in name}
        Fields(table, ("used",), {"keys": keys, "debts": owed}).write(saved)
    progress, first, start = (
        progress_of(memory.block),
        regression_of(memory, False),
        settings_of(memory.block).start_dose,
    )
    for name in "highest", "second_highest", "frontier", "highest_read":
        setattr(progress, name, float(field(old, name)) / start)
    rows, count, worst = (float(field(old, name)) for name in ("first_rows", "first_score_count", "worst_ratio"))
    if not 0 <= count <= rows < 2**53:
        raise FileError("the saved scores do not fit their count; use an intact copy")
    if not rows:
        return
    progress.visits, progress.amounts, progress.efficacies = int(rows), 1, float(field(old, "measured"))
    progress.is_alarmed, progress.refused = worst * effect_at(rule, start) > rule.threshold, int(1 / rule.delta)
    columns = [field(old, f"first_covariate_{name}", (dim,)) for name in Covariate.__annotations__]
    covariates_of(memory.block)[:], first.centre[:dim] = np.transpose(columns).ravel(), columns[0]
    first.ridges[:dim] = field(old, "first_covariate_ridge", (dim,))
    first.factor.reshape(-1, len(first.centre))[:dim, :dim] = field(old, "first_factor", (dim, dim))
    first.totals.weight, first.totals.rows = rows, int(rows if count >= 3 else min(rows, 2))

    # The means, and then each covariate's slopes, of: log effect, toxicity over effect, overshoot and efficacy.
    lines = np.vstack([field(old, "first_means", (4,)), field(old, "first_slopes", (dim, 4))])
    squares, margin = field(old, "first_squares", (4,)), _margin(old, rule.delta, debts[0], levels_of(buffer))
    if count < 3:  # it went by the worst reading alone
        lines[:, 1], margin = np.r_[math.log(max(worst, 0.1 * rule.threshold)), np.zeros(dim)], 1e-3
    elif is_linear:
        bound = max(lines[0, 1] + margin, 1e-3 * rule.threshold)
        lines[:, 1], margin = (
            np.r_[math.log(bound) - min(margin / bound, 1), lines[1:, 1] / bound],
            min(margin / bound, 1),
        )
    lines[0, 1] -= math.log(rule.threshold)
    exponent, doubt = 1.0, 0.0
    if settings_of(memory.block).learns_curve and count >= 3:
        variance = (0.09 + float(field(old, "first_score_squares"))) / (1 + count)
        prior = variance / (0.09 + 1.69 * variance)
        doubt = 1 / (max(squares[0], 0) + prior)
        exponent = max(1 + doubt * (float(field(old, "first_dose_by_toxicity")) + 0.3 * prior), 0.3)
    else:  # the doses given were not kept, so take them to have been the safe ones
        lines[:, 0] = -lines[:, 1] - margin * np.eye(1, dim + 1)[0]
    noise = max(margin, 1e-3) / max(upper_quantile(risk_for(debts[0], rule.delta)), 0.1)

    reading = lines[:, 0] + lines[:, 1]
    shares = -np.diff([normal_cdf((knot - reading[0]) / max(noise, 0.2)) for knot in KNOTS])
    new = np.zeros((dim + 1, ROW))
    new[:, :CURVE], new[:, CURVE:LATENT] = lines[:, :1], np.outer(reading, shares)
    new[:, OVERSHOOT], new[:, EFFICACY] = lines[:, 2] / noise**2, lines[:, 3]
    new[0, :CURVE] -= math.log(effect_at(rule, start))
    new[0, CURVE:LATENT] = [in_piece(k, reading[0]) for k in range(1, UNKNOWNS)]
    first.block[MEANS:COUNTS], first.slopes[: dim * ROW] = new[0], new[1:].ravel()
    along, across = np.r_[np.ones(CURVE), exponent * shares], np.r_[np.zeros(CURVE), shares]
    scatter = first.block[SCATTER:CENTRE].reshape(-1, ROW)
    scatter[:LATENT, :LATENT] = max(squares[0], 0) * np.outer(along, along)
    scatter[:LATENT, :LATENT] += rows * (noise if count >= 3 else 0.3) ** 2 * np.outer(across, across)
    scatter[OVERSHOOT, OVERSHOOT], scatter[EFFICACY, EFFICACY] = squares[2] / noise**4, squares[3]
    first.totals.overshoot_scatter = float(field(old, "first_overshoot_scatter")) / noise**4
    if old is not learnt:  # nothing was kept of whose errors were large, or of a category not met
        first.block[MEANS + OVERSHOOT], progress.unmet_leverage, progress.refused = 0.5, LARGEST_LEVERAGE, 0
        scatter[OVERSHOOT, OVERSHOOT] = first.totals.overshoot_scatter = 1.25 * rows
    first.block[COUNTS + 1 :][: len(shares)] = rows * shares

    posterior = posterior_at(memory.block, FIRST)
    posterior[WEIGHTS:][:UNKNOWNS] = np.r_[exponent, -np.ones(len(shares))] / noise
    posterior[:UNKNOWNS], posterior[COVARIANCE:] = np.log(np.abs(posterior[WEIGHTS:][:UNKNOWNS])), 0.0
    posterior[COVARIANCE] = doubt * (noise / exponent) ** 2
    # No patient's own past is in a state, so of return visits only their spread can carry on.
    later, returns = regression_of(memory, True), float(field(old, "return_score_count"))
    later.totals.rows = later.block[COUNTS] = kept = int(min(max(returns, 0), 20))
    variance = float(field(old, "return_score_squares")) / max(returns, 1) / exponent**2
    later.block[SCATTER:CENTRE].reshape(-1, ROW)[:CURVE, :CURVE] = kept * variance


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
    columns["many_valued"] = 1.0 * (~is_flag & (deviations > 0))
    unkept = ["measured", "first_overshoot_scatter", "return_score_count", "return_score_squares"]
    return {
        **{f"first_covariate_{name}": column for name, column in columns.items()},
        **dict.fromkeys(unkept, np.zeros(())),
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
