"""The count bound, as a wrapper around a forecaster that knows nothing of it. The promise rests on this file alone.

Each group of patients has a debt: how far its overdoses have run ahead of δ. A patient may run less risk as their
groups' debts grow, and gets no dose while one of them is at its limit. This is adaptive conformal inference (Gibbs and
Candès, 2021), with a cap.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from ...kernels.backend.inlining import called, inline
from ...kernels.backend.records import part, record
from ...kernels.codes import Reason, Status
from ...kernels.messages import AS_DECIDED, BY_ENTRY, EVERYONE, FIRST_VISITS, Bounds, Patient, Report
from ...kernels.rule import Rule, check_context, count_up_to, refused, rule_of
from ...kernels.step import block_of
from ..guarantees import SLACK
from . import forecaster
from .layout import Memory

MOST_DEBT = SLACK - 1.0
# The trial starts in debt, so that it spends less risk while the model is mostly prior. A lucky stretch earns credit.
FIRST_DEBT, MOST_CREDIT = 2.0, 3.0
MOST_VALUES, POWER = 1000, 1.5
BY_SIDE = BY_ENTRY - EVERYONE


class Header:
    """It is followed by the debts: a cause's code less `EVERYONE` places the first few, and each covariate has two.

    Then come what each covariate's 0 and 1 are in a context, and a table for each of the config's groupings.
    """

    dim: int
    context_size: int
    forecaster_at: int


class TableHeader:
    """A `Grouping`. It is followed by its cuts, the keys of the groups met so far in ascending order, and their debts."""

    start: int
    size: int
    cut_count: int
    room: int
    used: int


header_of, DEBTS = record(Header)
table_header_of, CUTS = record(TableHeader)


@inline
def table_at(block: Floats, at: int) -> tuple[TableHeader, Floats, Floats, int]:
    """A table's header, its keys, its debts, and where it ends."""
    table = table_header_of(part(block, at, CUTS))
    keys = at + CUTS + table.cut_count
    return table, part(block, keys, table.room), part(block, keys + table.room, table.room), keys + 2 * table.room


def tables_in(block: Floats) -> Iterator[tuple[TableHeader, Floats, Floats, Floats]]:
    """Each table's header, cuts, keys and debts."""
    at = DEBTS + BY_SIDE + 4 * header_of(block).dim
    while at < header_of(block).forecaster_at:
        table, keys, debts, end = table_at(block, at)
        yield table, part(block, at + CUTS, table.cut_count), keys, debts
        at = end


@inline
def risk_for(debt: float, delta: float) -> float:
    return delta * (1.0 - (min(max(debt, 0.0) / MOST_DEBT, 1.0 - 1e-6)) ** POWER)


@inline
def _charged(debts: Floats, place: int, amount: float) -> float:
    if amount != 0.0:
        debts[place] = max(debts[place] + amount, -MOST_CREDIT)
    return float(debts[place])


@called
def charge(block: Floats, patient: Patient, amount: float, as_decided: bool) -> tuple[float, int]:
    """Add an amount, which may be 0, to each of a patient's groups. Returns the largest debt, and whose it is.

    That debt is NaN if one of their groups is new, and there is no room for it.
    """
    x, dim = patient.x, header_of(block).dim
    debts, sides = part(block, DEBTS, BY_SIDE + 2 * dim), part(block, DEBTS + BY_SIDE + 2 * dim, 2 * dim)
    worst, cause = _charged(debts, 0, amount), EVERYONE
    for group in FIRST_VISITS + patient.returning, AS_DECIDED if as_decided else EVERYONE:
        debt = _charged(debts, group - EVERYONE, amount if group != EVERYONE else 0.0)
        worst, cause = (debt, group) if debt > worst else (worst, cause)
    for j in range(dim):
        if x[j] == sides[2 * j] or x[j] == sides[2 * j + 1]:
            debt = _charged(debts, BY_SIDE + 2 * j + (x[j] != sides[2 * j]), amount)
            worst, cause = (debt, BY_ENTRY + j) if debt > worst else (worst, cause)
    at = DEBTS + BY_SIDE + 4 * dim
    while at < header_of(block).forecaster_at:
        table, keys, debts, end = table_at(block, at)
        key = float(x[table.start])
        if table.cut_count > 0:
            key = float(count_up_to(part(block, at + CUTS, table.cut_count), key))
        for j in range(1, table.size):
            key = j + 1.0 if x[table.start + j] != 0.0 else key
        place, at = count_up_to(part(keys, 0, table.used), key) - 1, end
        if place < 0 or keys[place] != key:
            if table.used == table.room:
                return math.nan, cause
            if amount == 0.0:
                continue
            place, table.used = place + 1, table.used + 1
            for later in range(table.used - 1, place, -1):
                keys[later], debts[later] = keys[later - 1], debts[later - 1]
            keys[place], debts[place] = key, 0.0
        debt = _charged(debts, place, amount)
        worst, cause = (debt, BY_ENTRY + table.start) if debt > worst else (worst, cause)
    return worst, cause


@inline
def forecaster_of(model: CalibratedKernel) -> Memory:
    at = header_of(model.block).forecaster_at
    return Memory(part(model.block, at, len(model.block) - at), model.scratch)


def memory_of(buffer: Floats) -> Memory:
    return forecaster_of(CalibratedKernel(block_of(buffer), np.zeros(rule_of(buffer).scratch_size)))


@inline
def _check(model: CalibratedKernel, x: Floats) -> Status:
    status = check_context(x, header_of(model.block).context_size)
    return forecaster.check(forecaster_of(model), x) if status == Status.OK else status


class CalibratedKernel(NamedTuple):
    block: Floats
    scratch: Floats

    def assess(self, rule: Rule, levels: Floats, patient: Patient) -> Bounds:
        status = _check(self, patient.x)
        if status != Status.OK:
            return refused(status)
        debt, cause = charge(self.block, patient, 0.0, True)
        if math.isnan(debt):
            return refused(Status.TOO_MANY_GROUPS)
        bounds = forecaster.propose(forecaster_of(self), rule, levels, patient, risk_for(debt, rule.delta))
        if debt >= MOST_DEBT:
            return Bounds(status, bounds.efficacy, bounds.toxicity, 0.0, Reason.WITHHELD, cause)
        return bounds

    def check(self, rule: Rule, patient: Patient, report: Report) -> Status:
        status, header = _check(self, patient.x), header_of(self.block)
        may_be_full = status == Status.OK and report.own and header.context_size > header.dim
        return (
            Status.TOO_MANY_GROUPS if may_be_full and math.isnan(charge(self.block, patient, 0.0, True)[0]) else status
        )

    def notice(self, rule: Rule, patient: Patient, report: Report) -> None:
        if report.own:
            charge(self.block, patient, report.overdosed - rule.delta, report.as_decided)
        forecaster.notice(forecaster_of(self), rule, patient, report)

    def risk(self, rule: Rule, patient: Patient, bounds: Bounds, dose: float) -> float:
        return forecaster.risk(forecaster_of(self), rule, patient, dose)

    def forecast(self, rule: Rule, patient: Patient, dose: float) -> tuple[float, float]:
        return forecaster.forecast(forecaster_of(self), rule, patient, dose)

    def screen(self, rule: Rule, patient: Patient, report: Report) -> Status:
        return forecaster.screen(forecaster_of(self), rule, patient, report)

    def learn(self, rule: Rule, levels: Floats, patient: Patient, report: Report) -> None:
        forecaster.learn(forecaster_of(self), rule, levels, patient, report)
