"""What `Calibrated` has learnt, for a person to read."""

import math
from collections.abc import Iterator, Mapping

import attrs
import numpy as np

from ...arrays import Floats
from .forecaster import PRIOR_BEND
from .groups import BY_SIDE, BY_VISIT, Groups, Table, level_for, tables_in
from .layout import Memory, forecaster_of, groups_of, progress_of, settings_of
from .predicting import bend_in
from .regression import column_at, net_slope, responses_of
from .scores import variance_of


@attrs.frozen(kw_only=True, eq=False)
class CalibratedFit:
    """What a calibrated model has learnt from first visits, and the risk that it now allows.

    Attributes:
        intercept: Of the regression of toxicity at full dose, on the model's scale.
        coefficients: Its slopes, in the covariates' own units.
        exponent: Toxicity grows as the dose to this power. With a stated curve it is 1, as a power of that curve.
        exponent_error: Its standard error, which is 0 if the curve is not learnt.
        scores: The largest recent errors of prediction, up to 128, in descending order.
        level: The overdose risk now allowed. It falls with each overdose, and recovers towards delta.
        group_levels: The same for each group whose level is below delta. `x[j]` is entry j of the context.
        highest_tolerated_dose: At a first visit.
        restarts: How often it has started afresh because no level seemed safe.
    """

    intercept: float
    coefficients: Floats
    exponent: float
    exponent_error: float
    scores: Floats
    level: float
    group_levels: Mapping[str, float]
    highest_tolerated_dose: float
    restarts: int


def fit_of(memory: Memory) -> CalibratedFit:
    delta, progress, groups = settings_of(memory.block).delta, progress_of(memory.block), groups_of(memory.block)
    scores, fit = forecaster_of(memory, False)
    bend, doubt = bend_in(memory, False, PRIOR_BEND)
    slopes = np.array([net_slope(fit.slopes, j, bend) for j in range(fit.dim)])
    centre, mean = [column_at(fit.columns, j).mean for j in range(fit.dim)], responses_of(fit.means)
    return CalibratedFit(
        intercept=float(mean.toxicity - bend * mean.dose - slopes @ centre),
        coefficients=slopes,
        exponent=1.0 + bend,
        exponent_error=math.sqrt(doubt * variance_of(scores.tally)),
        scores=scores.largest[: scores.tally.kept].copy(),
        level=level_for(float(groups.debts[0]), delta),
        group_levels={name: level_for(float(debt), delta) for name, debt in _debts(groups) if debt > 0},
        highest_tolerated_dose=progress.highest,
        restarts=progress.restarts,
    )


def _debts(groups: Groups) -> Iterator[tuple[str, float]]:
    yield from zip(("first visits", "return visits"), groups.debts[BY_VISIT:BY_SIDE], strict=True)
    for place, debt in enumerate(groups.debts[BY_SIDE:]):
        yield f"x[{place // 2}] = {place % 2}", debt
    for table in tables_in(groups):
        for place in range(table.shape.used):
            yield _name(table, table.keys[place]), table.debts[place]


def _name(table: Table, key: float) -> str:
    start, size = table.shape.start, table.shape.size
    if table.shape.cut_count:
        low, high = [-math.inf, *table.cuts, math.inf][int(key) : int(key) + 2]
        return f"{low:g} ≤ x[{start}] < {high:g}"
    if size > 1:
        return f"x[{start + int(key) - 1}] = 1" if key else f"x[{start}:{start + size}] = 0"
    return f"x[{start}] = {key:.16g}"
