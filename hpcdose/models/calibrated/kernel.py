"""The calibrated model, as the step sees it: a dose from the forecasters, within the groups' debts."""

import math
from typing import NamedTuple

from ...arrays import Floats
from ...kernels.backend.inlining import inline
from ...kernels.codes import Reason, Status
from ...kernels.guards import limits_of
from ...kernels.messages import Bounds, Patient, Report
from ...kernels.rule import Rule, check_context, effect_at, refused
from .curve import as_they_read, reading_at
from .dosing import nothing_read, propose
from .groups import MOST_DEBT, charge, has_room, level_for, standing_of
from .layout import Memory, forecaster_of, groups_of, progress_of, settings_of
from .learning import learn_dosed, learn_undosed
from .predicting import goes_by_past, look
from .scores import is_ready, margin


@inline
def _check_patient(block: Floats, x: Floats, is_counted: bool) -> Status:
    status = check_context(x, settings_of(block).context_size)
    if status == Status.OK and is_counted and not has_room(groups_of(block).tables, x):
        return Status.TOO_MANY_GROUPS
    return status


@inline
def _level(debt: float, delta: float) -> float:
    """A withheld patient's bounds are shown as they will be when dosing resumes."""
    return level_for(min(debt, MOST_DEBT * (1.0 - 1e-6)), delta)


class CalibratedKernel(NamedTuple):
    block: Floats
    scratch: Floats

    def assess(self, rule: Rule, levels: Floats, patient: Patient) -> Bounds:
        status = _check_patient(self.block, patient.x, True)
        if status != Status.OK:
            return refused(status)
        debt, cause = standing_of(groups_of(self.block), patient)
        level = _level(debt, settings_of(self.block).delta)
        bounds = propose(Memory(self.block, self.scratch), rule, levels, patient, level)
        if debt >= MOST_DEBT:
            return Bounds(status, bounds.efficacy, bounds.toxicity, 0.0, Reason.WITHHELD, Reason.WITHHELD, cause)
        return bounds

    def forecast(self, rule: Rule, patient: Patient, dose: float) -> tuple[float, float]:
        memory, settings = Memory(self.block, self.scratch), settings_of(self.block)
        returns = goes_by_past(self.block, patient.past)
        scores = forecaster_of(memory, returns).scores
        is_stale = len(patient.limits) > 0 and limits_of(patient.limits).hold > 0.0  # their last reading is not learnt
        if is_stale or not is_ready(scores.tally) or nothing_read(progress_of(self.block)):
            return math.nan, math.nan
        outlook, effect = look(memory, patient.x, patient.past, returns)[0], effect_at(rule, dose)
        level = _level(standing_of(groups_of(self.block), patient).debt, settings.delta)
        z = outlook.spread * margin(scores, settings.delta, level, settings.early_quantile)
        is_log = settings.logarithmic
        return reading_at(as_they_read(outlook), is_log, 0.0, effect), reading_at(outlook, is_log, z, effect)

    def check(self, rule: Rule, patient: Patient, report: Report) -> Status:
        settings, status = settings_of(self.block), _check_patient(self.block, patient.x, report.own)
        lowest = -rule.threshold if settings.detection_limit > 0.0 else 0.0
        if status == Status.OK and settings.logarithmic and report.toxicity < lowest:
            return Status.TOXICITY_WITHOUT_LOG
        return status

    def notice(self, rule: Rule, patient: Patient, report: Report) -> None:
        progress_of(self.block).waiting += 1
        if report.own:
            charge(groups_of(self.block), patient, (report.toxicity > rule.threshold) - settings_of(self.block).delta)

    def learn(self, rule: Rule, levels: Floats, patient: Patient, report: Report) -> None:
        progress_of(self.block).waiting -= 1
        if report.dose > 0.0:
            learn_dosed(Memory(self.block, self.scratch), rule, levels, patient, report)
        elif report.own:
            learn_undosed(Memory(self.block, self.scratch), rule, levels, patient)
