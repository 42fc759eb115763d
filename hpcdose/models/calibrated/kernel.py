"""The calibrated model: a regression, a quantile of its past errors, and a control on the overdose count."""

import math
from typing import NamedTuple

from ...kernels.backend.compile import Floats
from ...kernels.backend.inlining import inline
from ...kernels.backend.lanes import dot, padded
from ...kernels.backend.records import part, record
from ...kernels.codes import Reason, Status
from ...kernels.messages import EVERYONE, NO_CAUSE, Bounds, Patient, Report
from ...kernels.rule import LARGEST_OUTCOME, Rule, check_context, count_up_to, effect_at, on_curve, refused
from .regression import (
    LEVERAGE_CAP,
    Regression,
    include,
    mean_response,
    predict,
    regression_at,
    regression_size,
    response_scatter,
)
from .scores import Scores, add_score, drop_largest

FEWEST_SCORES = 3
MOST_RESTARTS = 3
WILD_LOG_RATIO = math.log(100.0)
WILD_DEVIATIONS = 6.0


class Header:
    dim: int
    window: int
    level_count: int
    logarithmic: bool
    delta: float
    normal_quantile: float
    start_dose: float
    start_bound: float
    max_step: float
    detection_limit: float
    # Learnt:
    level: float
    restarts: int
    zero_run: int
    count: int
    score_count: int
    oldest: int
    largest: float
    tolerated: float
    multiplier: float


header_of, HEADER_SIZE = record(Header)


class Parts(NamedTuple):
    header: Header
    levels: Floats
    fit: Regression
    scores: Scores


def sizes(dim: int, window: int, level_count: int) -> tuple[int, int]:
    """Of the block and the scratch space."""
    return HEADER_SIZE + padded(level_count) + regression_size(dim) + 2 * window, padded(dim + 1)


@inline
def unpack(block: Floats, scratch: Floats) -> Parts:
    header = header_of(block)
    start, window = HEADER_SIZE + padded(header.level_count), header.window
    end = start + regression_size(header.dim)
    return Parts(
        header,
        part(block, HEADER_SIZE, header.level_count),
        regression_at(block, start, header.dim, scratch),
        Scores(part(block, end, window), part(block, end + window, window)),
    )


@inline
def _forecast(parts: Parts, x: Floats) -> tuple[float, float]:
    """The predicted response and its spread."""
    offset, leverage = predict(parts.fit, parts.header.count, x)
    if leverage > LEVERAGE_CAP:
        # Far from the patients seen, the slopes are not to be trusted. Stop extrapolating to more
        # toxicity, and fall back on the mean rather than extrapolate to less.
        trust = LEVERAGE_CAP / leverage
        offset *= math.sqrt(trust) if offset > 0.0 else trust
    return mean_response(parts.fit, len(x)) + offset, math.sqrt(1.0 + min(leverage, LEVERAGE_CAP))


@inline
def _has_quantile(header: Header) -> bool:
    return (header.score_count + 1) * header.delta >= 1.0


@inline
def _multiplier(header: Header, scores: Scores) -> float:
    """How many spreads above the prediction the bound lies."""
    count = header.score_count
    if count < FEWEST_SCORES:
        return 0.0
    if _has_quantile(header):
        return float(scores.by_size[min(count, math.ceil((count + 1) * (1.0 - header.level))) - 1])
    held = part(scores.by_size, 0, count)
    # The root mean square, times a close approximation of Student's t quantile at 1 − δ/2.
    return math.sqrt(dot(held, held) * math.expm1(min(header.normal_quantile**2 / (count - 0.5), 200.0)))


@inline
def _cap(header: Header, levels: Floats) -> float:
    cap = max(header.start_dose, header.max_step * header.tolerated)
    next_level = count_up_to(levels, header.tolerated)
    return max(cap, levels[next_level]) if next_level < len(levels) else cap


@inline
def _tamed(parts: Parts, response: float) -> float:
    """What the regression learns. One wild outcome would otherwise bend every later prediction."""
    header = parts.header
    if not header.logarithmic or header.count < FEWEST_SCORES:
        return response
    centre = mean_response(parts.fit, header.dim)
    reach = max(WILD_LOG_RATIO, WILD_DEVIATIONS * math.sqrt(response_scatter(parts.fit, header.dim) / header.count))
    return min(max(response, centre - reach), centre + reach)


@inline
def _adapt(header: Header, overdosed: bool) -> None:
    """Adaptive conformal inference, capped so that no patient spends risk that earlier ones saved."""
    header.level = min(header.delta, header.level + 0.1 * header.delta * (header.delta - overdosed))


@inline
def _recover(block: Floats, parts: Parts) -> None:
    """Nobody has been dosed for 1/δ patients: suspect a wild outcome."""
    header = parts.header
    header.zero_run = 0
    if _has_quantile(header) and header.score_count >= FEWEST_SCORES:
        header.score_count = drop_largest(parts.scores, header.score_count, header.oldest)
    elif header.restarts < MOST_RESTARTS:
        header.restarts += 1
        header.count = header.score_count = header.oldest = 0
        header.largest = header.tolerated = 0.0
        for at in range(HEADER_SIZE + padded(header.level_count), len(block)):
            block[at] = 0.0


class CalibratedKernel(NamedTuple):
    block: Floats
    scratch: Floats

    def assess(self, rule: Rule, levels: Floats, patient: Patient) -> Bounds:
        parts, x = unpack(self.block, self.scratch), patient.x
        header = parts.header
        status = check_context(x, header.dim)
        if status != Status.OK:
            return refused(status)
        if header.score_count < FEWEST_SCORES:
            bound, cap, reason = max(header.largest, header.start_bound), header.start_dose, Reason.START_DOSE
        else:
            prediction, spread = _forecast(parts, x)
            bound = prediction + header.multiplier * spread
            if header.logarithmic:
                bound = math.exp(690.0 if bound > 690.0 else bound)
            cap, reason = _cap(header, parts.levels), Reason.STEP_LIMITED
        if header.level <= 0.0:
            cap, reason = 0.0, Reason.WITHHELD
        given_up = header.restarts == MOST_RESTARTS and not _has_quantile(header)
        no_level = Reason.LOWEST_LEVEL_TOXIC if given_up else Reason.NO_SAFE_LEVEL
        free = on_curve(rule, math.inf, bound)
        if cap <= free.dose and cap < rule.maximum:
            return Bounds(status, math.inf, bound, cap, reason, no_level, EVERYONE if cap == 0.0 else NO_CAUSE)
        return Bounds(status, math.inf, bound, free.dose, free.reason, no_level, NO_CAUSE)

    def forecast(self, rule: Rule, patient: Patient, dose: float) -> tuple[float, float]:
        parts, effect = unpack(self.block, self.scratch), effect_at(rule, dose)
        if parts.header.score_count < FEWEST_SCORES:
            return math.nan, math.nan
        middle, spread = _forecast(parts, patient.x)
        upper = middle + parts.header.multiplier * spread
        if parts.header.logarithmic:
            middle, upper = math.exp(min(middle, 690.0)), math.exp(min(upper, 690.0))
        return effect * middle, effect * upper

    def check(self, rule: Rule, patient: Patient, report: Report) -> Status:
        header = header_of(self.block)
        status = check_context(patient.x, header.dim)
        if status == Status.OK and header.logarithmic and report.dose > 0.0:
            if report.toxicity < 0.0 or (report.toxicity == 0.0 and header.detection_limit == 0.0):
                return Status.TOXICITY_WITHOUT_LOG
            if not 0.5 * header.detection_limit < LARGEST_OUTCOME * report.effect:
                return Status.OUTCOME_VALUE
        return status

    def notice(self, rule: Rule, patient: Patient, report: Report) -> None:
        header = header_of(self.block)
        if report.own:
            header.zero_run = header.zero_run + 1 if header.level > 0.0 and report.dose == 0.0 else 0
            _adapt(header, report.toxicity > rule.threshold)
            header.multiplier = _multiplier(header, unpack(self.block, self.scratch).scores)

    def learn(self, rule: Rule, levels: Floats, patient: Patient, report: Report) -> None:
        parts, x = unpack(self.block, self.scratch), patient.x
        header = parts.header
        if report.dose > 0.0:
            y = response = report.toxicity / report.effect
            if header.logarithmic:
                y = max(y, 0.5 * header.detection_limit / report.effect)
                response = math.log(y)
            if header.count > 0:
                prediction, spread = _forecast(parts, x)
                score = min(max((response - prediction) / spread, -LARGEST_OUTCOME), LARGEST_OUTCOME)
                header.score_count, header.oldest = add_score(parts.scores, header.score_count, header.oldest, score)
            include(parts.fit, header.count + 1, x, _tamed(parts, response))
            header.count += 1
            header.largest = max(header.largest, y)
            if report.toxicity <= rule.threshold:
                header.tolerated = max(header.tolerated, report.dose)
        elif header.zero_run * header.delta >= 1.0:
            _recover(self.block, parts)
        header.multiplier = _multiplier(header, parts.scores)
