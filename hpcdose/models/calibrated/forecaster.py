"""The forecaster's answers to the step."""

import math

from ...arrays import Floats
from ...kernels.backend.inlining import inline
from ...kernels.codes import Status
from ...kernels.guards import limits_of
from ...kernels.messages import EXACT, Patient, Report
from ...kernels.rule import Rule, effect_at
from .dosing import FIRST_PATIENTS, propose
from .forecasting import margin_at, reading_at, unit_of
from .layout import Memory, located_of, progress_of, settings_of
from .learning import learn
from .posterior import normal_cdf

__all__ = ["learn", "propose"]
MOST_ONES = 5


@inline
def check(memory: Memory, x: Floats) -> Status:
    return Status.OK if unit_of(memory.block, x) > 1e-60 else Status.PER_UNIT


@inline
def screen(memory: Memory, rule: Rule, patient: Patient, report: Report) -> Status:
    settings, progress = settings_of(memory.block), progress_of(memory.block)
    is_far_below = report.reading < 0.0 and report.toxicity < -patient.allowance
    if is_far_below and not (settings.takes_negatives or rule.simulated):
        return Status.MISSING_CODE
    zeros, ones = progress.zeros + (report.reading == 0.0), progress.ones + (report.reading == 1.0)
    is_flag = report.side == EXACT and zeros + ones > progress.zeros + progress.ones
    looks_like_flags = is_flag and progress.amounts == 0 and (min(zeros, ones) > 0 or ones > MOST_ONES)
    return Status.YES_OR_NO if looks_like_flags and not settings.trusts_zeros else Status.OK


@inline
def notice(memory: Memory, rule: Rule, patient: Patient, report: Report) -> None:
    progress = progress_of(memory.block)
    if report.dose > 0.0:
        progress.is_alarmed |= report.overdosed
        progress.zeros += report.reading == 0.0
        progress.ones += report.reading == 1.0
        progress.amounts += report.side != EXACT or (report.reading != 0.0 and report.reading != 1.0)
        if report.own and settings_of(memory.block).yes_no:
            progress.excess = max(progress.excess + report.overdosed - rule.delta, 0.0)
            progress.third_last_dose, progress.second_last_dose = progress.second_last_dose, progress.last_dose
            progress.last_dose = report.dose / unit_of(memory.block, patient.x)


@inline
def _is_known(memory: Memory, patient: Patient) -> bool:
    is_waiting = len(patient.limits) > 0 and limits_of(patient.limits).hold > 0.0  # for their own last reading
    return progress_of(memory.block).visits > FIRST_PATIENTS and not is_waiting


@inline
def risk(memory: Memory, rule: Rule, patient: Patient, dose: float) -> float:
    if not _is_known(memory, patient):
        return math.nan
    error, variance = margin_at(memory, effect_at(rule, dose), 0.0)
    return normal_cdf(error / (located_of(memory.scratch).spread * math.sqrt(1.0 + variance)))


@inline
def forecast(memory: Memory, rule: Rule, patient: Patient, dose: float) -> tuple[float, float]:
    settings, effect = settings_of(memory.block), effect_at(rule, dose)
    if settings.yes_no or not _is_known(memory, patient):
        return math.nan, math.nan
    upper = reading_at(memory, effect, located_of(memory.scratch).spread * settings.quantile)
    return patient.allowance * reading_at(memory, effect, 0.0), patient.allowance * upper
