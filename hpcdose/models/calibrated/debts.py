"""The count bound, as a wrapper around a forecaster that knows nothing of it. The promise rests on this file alone.

Each group of patients has a debt: how far its overdoses have run ahead of δ. A patient may run less risk as their
groups' debts grow, and gets no dose while one is at its limit. This is adaptive conformal inference (Gibbs and
Candès, 2021), with a cap.
"""

import math
from typing import NamedTuple

from ...arrays import Floats
from ...kernels.backend import called, inline, part, record
from ...kernels.messages import AS_DECIDED, BY_ENTRY, EVERYONE, FIRST_VISITS, Bounds, Patient, Reason, Report, Status
from ...kernels.rule import Rule, check_context, count_up_to, effect_at, refused
from ..interface import SLACK
from . import dosing, learning
from .forecasting import Forecaster, Work, unit_of

MOST_DEBT = SLACK - 1.0
FIRST_DEBT = 1.3  # the whole trial's, so that it spends less risk while the model is mostly prior
MOST_CREDIT = 3.0  # so that a lucky stretch offsets an unlucky one


class Debts:
    owed: Floats  # by the code of each cause, and then by each covariate's 0 and 1
    met: Floats  # how many groups each grouping has met
    keys: Floats  # of those groups, ascending in each grouping
    grouped: Floats  # what they owe


class Block:
    context_size: int
    sides: Floats  # what each covariate's 0 and 1 are in a context
    groupings: Floats  # for each: its first entry, its entries, where its keys start, its room, and its cuts' count
    cuts: Floats  # each grouping's lie where its keys do
    work_layout: Floats  # the places in a laid-out `Work` that are not zero, and then their values
    debts: Debts
    forecaster: Forecaster


model_of, _ = record(Block)
work_of, _ = record(Work)


@inline
def _work_in(model: CalibratedKernel) -> Work:
    layout, work = model_of(model.block).work_layout, work_of(model.scratch)
    for k in range(0 if len(work.changes) else len(layout) // 2):  # scratch space starts as zeros
        model.scratch[int(layout[k])] = layout[len(layout) // 2 + k]
    return work


@inline
def weighed(debt: float, cause: int) -> float:
    """A patient is in many groups, and chance alone gives one of them a small debt. So theirs count as a square."""
    return debt if cause == EVERYONE else debt * abs(debt) * (1.0 / MOST_DEBT)


@inline
def risk_for(debt: float, delta: float) -> float:
    return delta * (1.0 - min(max(debt, 0.0) * (1.0 / MOST_DEBT), 1.0 - 1e-6))


@inline
def _charged(owed: Floats, place: int, amount: float, worst: tuple[float, int], cause: int) -> tuple[float, int]:
    if amount != 0.0:  # a decision writes nothing
        owed[place] = max(owed[place] + amount, -MOST_CREDIT)
    debt = weighed(owed[place], cause)
    return (debt, cause) if debt > worst[0] else worst


@called
def charge(block: Block, patient: Patient, amount: float, as_decided: bool) -> tuple[float, int]:
    """Add an amount, which may be 0, to each of a patient's groups. Returns the largest debt, and whose it is.

    That debt is NaN if one of their groups is new, and there is no room for it.
    """
    x, sides, owed, visit = patient.x, block.sides, block.debts.owed, FIRST_VISITS + patient.returning
    worst = _charged(owed, visit, amount, _charged(owed, EVERYONE, amount, (-math.inf, 0), EVERYONE), visit)
    worst = _charged(owed, AS_DECIDED, amount * as_decided, worst, AS_DECIDED)
    for j in range(len(sides) // 2):
        if (x[j] == sides[2 * j]) | (x[j] == sides[2 * j + 1]):
            worst = _charged(owed, BY_ENTRY + 2 * j + (x[j] != sides[2 * j]), amount, worst, BY_ENTRY + j)
    for g in range(len(block.debts.met)):
        grouping, met = part(block.groupings, 5 * g, 5), int(block.debts.met[g])
        start, at, key = int(grouping[0]), int(grouping[2]), x[int(grouping[0])]
        if grouping[4] > 0:
            key = 1.0 * count_up_to(part(block.cuts, at, int(grouping[4])), key)
        for j in range(1, int(grouping[1])):
            key = j + 1.0 if x[start + j] != 0.0 else key
        keys, owed = part(block.debts.keys, at, met + 1), part(block.debts.grouped, at, met + 1)
        place = count_up_to(part(keys, 0, met), key) - 1
        if place < 0 or keys[place] != key:
            if met == grouping[3]:
                return math.nan, EVERYONE
            if amount == 0.0:
                continue
            place, block.debts.met[g] = place + 1, met + 1
            for later in range(met, place, -1):
                keys[later], owed[later] = keys[later - 1], owed[later - 1]
            keys[place], owed[place] = key, 0.0
        worst = _charged(owed, place, amount, worst, BY_ENTRY + start)
    return worst


@inline
def _check(block: Block, x: Floats) -> Status:
    status = check_context(x, block.context_size)
    return status if status != Status.OK or unit_of(block.forecaster, x) > 1e-60 else Status.PER_UNIT


class CalibratedKernel(NamedTuple):
    block: Floats
    scratch: Floats

    def assess(self, rule: Rule, levels: Floats, patient: Patient) -> Bounds:
        block, status = model_of(self.block), _check(model_of(self.block), patient.x)
        debt, cause = charge(block, patient, 0.0, True) if status == Status.OK else (math.nan, 0)
        if math.isnan(debt):
            return refused(Status.TOO_MANY_GROUPS if status == Status.OK else status)
        risk = risk_for(debt, rule.delta)
        bounds = dosing.propose(block.forecaster, _work_in(self), rule, levels, patient, risk)
        if debt >= MOST_DEBT:
            return Bounds(status, bounds.efficacy, bounds.toxicity, 0.0, Reason.WITHHELD, cause)
        return bounds

    def check(self, rule: Rule, patient: Patient, report: Report) -> Status:
        block, status = model_of(self.block), _check(model_of(self.block), patient.x)
        may_be_full = status == Status.OK and report.own and len(block.debts.met) > 0
        return Status.TOO_MANY_GROUPS if may_be_full and math.isnan(charge(block, patient, 0.0, True)[0]) else status

    def notice(self, rule: Rule, patient: Patient, report: Report) -> None:
        if report.own:
            charge(model_of(self.block), patient, report.overdosed - rule.delta, report.as_decided)
        learning.notice(model_of(self.block).forecaster, rule, patient, report)

    def learn(self, rule: Rule, levels: Floats, patient: Patient, report: Report) -> None:
        learning.learn(model_of(self.block).forecaster, _work_in(self), rule, levels, patient, report)

    def risk(self, rule: Rule, patient: Patient, bounds: Bounds, dose: float) -> float:
        model, work = model_of(self.block).forecaster, work_of(self.scratch)
        return dosing.risk_at(model, work, patient, effect_at(rule, dose)) if dose > 0.0 else 0.0

    def forecast(self, rule: Rule, patient: Patient, dose: float) -> tuple[float, float]:
        model, work, effect = model_of(self.block).forecaster, work_of(self.scratch), effect_at(rule, dose)
        if model.free == 1 or math.isnan(dosing.risk_at(model, work, patient, effect)):
            return math.nan, math.nan
        median, upper = dosing.reading_at(model, work, effect, 0.5), dosing.reading_at(model, work, effect, rule.delta)
        return patient.allowance * median, patient.allowance * upper
