"""What `Calibrated` has learnt, for a person to read."""

import math
from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np

from ...arrays import Floats
from ...kernels.factor import tiled
from ...kernels.rule import effect_at, rule_of
from ...kernels.step import block_of
from ..interface import Entry
from .debts import BY_SIDE, DEBTS, header_of, memory_of, risk_for, tables_in
from .layout import FIRST, posterior_at, progress_of, regression_of, settings_of
from .posterior import COVARIANCE, UNKNOWNS, WEIGHTS, column_of, in_piece
from .regression import COUNTS, MEANS, ROW
from .returning import CARRIED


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


def fit_of(buffer: Floats, entries: Sequence[Entry]) -> CalibratedFit:
    rule, block, memory = rule_of(buffer), block_of(buffer), memory_of(buffer)
    settings, progress, first = settings_of(memory.block), progress_of(memory.block), regression_of(memory, False)
    posterior, columns, dim = (
        posterior_at(memory.block, FIRST),
        [column_of(k, 0) for k in range(UNKNOWNS + 1)],
        first.size,
    )
    w, covariance = posterior[WEIGHTS:][: UNKNOWNS + 1], posterior[COVARIANCE:].reshape(-1, 8)[:UNKNOWNS, :UNKNOWNS]
    terms = first.slopes.reshape(-1, ROW)[:dim, columns] * w / w[0]
    slopes, terms[:, 0] = terms.sum(axis=1), -terms[:, 1:].sum(axis=1)  # of log tolerance; and their derivatives by p
    variances = (first.factor.reshape(tiled(dim), -1)[:dim] ** 2).sum(axis=1) / w[0] ** 2
    variances += np.einsum("jk,kl,jl->j", terms[:, :-1], covariance, terms[:, :-1])
    margins = np.where(first.ridges[:dim] > 0, 1.96 * np.sqrt(variances.clip(0)), np.inf)
    entries = entries[:dim] or [Entry(f"x[{j}]") for j in range(dim)]

    shares = first.block[COUNTS + 1 :][: UNKNOWNS - 1] + 1e-9
    towards = np.r_[1.0, -shares / shares.sum()]
    exponent = math.exp(towards @ posterior[:UNKNOWNS]) if settings.learns_curve else 1.0
    tolerance = w @ first.block[MEANS:][columns] / w[0] - slopes @ first.centre[:dim]
    tolerance += math.log(effect_at(rule, settings.start_dose))
    units = np.array([rule.exponent * entry.scale for entry in entries])
    with np.errstate(over="ignore"):
        factors = np.exp(np.array([slopes, slopes - margins, slopes + margins]) / units).T
    readings = () if settings.yes_no else (0.125, 0.25, 0.5, 0.75, 1.0, 2.0)
    return CalibratedFit(
        effects={entry.name: Effect(*row) for entry, row in zip(entries, factors.tolist(), strict=True)},
        curve={c: math.exp(-sum(w[k] * in_piece(k, math.log(c)) for k in range(1, UNKNOWNS)) / w[0]) for c in readings},
        spread=float(1 / w[0]),
        carry_over=float(CARRIED[progress.share]),
        exponent=exponent,
        exponent_error=exponent * math.sqrt(towards @ covariance @ towards) * settings.learns_curve,
        intercept=float(math.log(abs(rule.threshold - rule.baseline) or 1.0) - exponent * tolerance),
        coefficients=-exponent * slopes,
        level=risk_for(float(block[DEBTS]), rule.delta),
        group_levels={name: risk_for(float(debt), rule.delta) for name, debt in _debts(block) if debt > 0},
        highest_tolerated_dose=progress.highest * settings.start_dose,
    )


def _debts(block: Floats) -> Iterator[tuple[str, float]]:
    yield from zip(("first visits", "return visits"), block[DEBTS + 2 : DEBTS + BY_SIDE], strict=True)
    for place in range(2 * header_of(block).dim):
        yield f"x[{place // 2}] = {place % 2}", block[DEBTS + BY_SIDE + place]
    for table, cuts, keys, debts in tables_in(block):
        start, edges = table.start, [-math.inf, *cuts, math.inf]
        for key, debt in zip(keys[: table.used], debts, strict=False):
            if len(cuts):
                yield f"{edges[int(key)]:g} ≤ x[{start}] < {edges[int(key) + 1]:g}", debt
            elif table.size > 1:
                yield f"x[{start + int(key) - 1}] = 1" if key else f"x[{start}:{start + table.size}] = 0", debt
            else:
                yield f"x[{start}] = {key:.16g}", debt
