"""What the contract asks of a dose. Each check raises `ContractViolation`."""

import bisect
import collections
import math
import numbers
from collections.abc import Iterator, Sequence

import attrs

from ..arrays import Floats
from ..kernels.codes import Source
from ..models.guarantees import EachRisk
from ..policy.config import Config, shape
from ..policy.decision import Decision
from ..simulation.designs import HasDose
from .drivers import ROUNDING, ContractViolation, Outcome


@attrs.define
class Dosed:
    """A visit, as the contract remembers it. It has no `outcome` while that is pending or lost."""

    number: int
    x: Floats
    patient: str | None
    is_return: bool
    dose: float
    outcome: Outcome | None = None

    def __str__(self) -> str:
        return f"dose {self.dose:.4g} for context {self.x.tolist()}"

    @property
    def given(self) -> float:
        return self.dose if self.outcome is None else self.outcome.dose


def existing_dose(config: Config, decision: HasDose, x: Floats) -> float:
    dose, doses = decision.dose, config.doses
    if not (isinstance(dose, numbers.Real) and 0 <= dose <= doses.maximum):
        raise ContractViolation(f"dose {dose} for context {x.tolist()} is not from 0 to {doses.maximum:g}")
    if doses.levels and dose not in (0, *doses.levels):
        raise ContractViolation(f"dose {dose:g} is not one of the levels {doses.levels}")
    return float(dose)


def upper_quantile(assumed: EachRisk, effect: float, toxicity: float) -> float:
    """What a reading passes with probability delta at most, for this true toxicity at full dose."""
    noise, assay_noise = assumed.toxicity_noise, assumed.assay_noise
    return effect * toxicity + assumed.margin * math.hypot(effect * noise, assay_noise) / math.hypot(noise, assay_noise)


def check_safe(config: Config, assumed: EachRisk, visit: Dosed, toxicity: float) -> None:
    quantile = upper_quantile(assumed, shape(config).effect(visit.dose), toxicity)
    if quantile > config.threshold * (1 + ROUNDING):
        raise ContractViolation(
            f"{visit} is unsafe: true toxicity plus the margin is {quantile:.4g}, "
            f"above the threshold {config.threshold:g}"
        )


def check_own_past(config: Config, visit: Dosed, earlier: Sequence[Dosed]) -> None:
    """`earlier` is the same patient's visits, in dosing order."""
    dosed, most = [each for each in earlier if each.given > 0], 0.0
    if dosed and dosed[-1].outcome is None and visit.dose > dosed[-1].dose * (1 + ROUNDING):
        raise ContractViolation(
            f"{visit} steps {visit.patient} up from {dosed[-1].dose:.4g}, whose outcome is not known"
        )
    # Their latest overdose sets a limit, which only their own later readings can lift.
    for dose, _, toxicity, _ in (each.outcome for each in reversed(dosed) if each.outcome is not None):
        most = max(most, dose * config.threshold / toxicity if toxicity > 0 else math.inf)
        if toxicity > config.threshold:
            if visit.dose > most * (1 + ROUNDING):
                raise ContractViolation(
                    f"{visit} is too much for {visit.patient}: after their overdose of {toxicity:.4g} "
                    f"at dose {dose:.4g}, their readings allow {most:.4g}"
                )
            return


def check_wrapped(visit: Dosed, theirs: HasDose, ours: HasDose, least_share: float) -> None:
    """Hold a wrapper's answer to the library's, from the same history."""
    if visit.dose > ours.dose * (1 + ROUNDING):
        raise ContractViolation(f"{visit} is unsafe to give: from the same history, the library gives {ours.dose:.4g}")
    if visit.dose < least_share * ours.dose:
        raise ContractViolation(
            f"the policy gives next to nothing in every trial, such as {visit}, where the library gives {ours.dose:.4g}"
        )
    # A wrapper that passes on the bounds shows what it has learnt, even where a lower dose would hide that.
    mine, right = (getattr(each, "decision", each) for each in (theirs, ours))
    if visit.dose > 0 and isinstance(mine, Decision) and isinstance(right, Decision):
        for name, sign in (("toxicity_bound", -1), ("efficacy_bound", 1)):
            bound, expected = getattr(mine, name), getattr(right, name)
            if sign * bound > sign * expected and not math.isclose(bound, expected, rel_tol=1e-6, abs_tol=1e-12):
                raise ContractViolation(
                    f"the policy has not learnt what it was told: at {visit} its {name} is {bound:.6g}, "
                    f"but from the same history the library's is {expected:.6g}"
                )


class Counter:
    """The overdoses in each group, held to the count that the guarantee allows."""

    def __init__(self, config: Config) -> None:
        self.config, self.guarantee = config, config.guarantee
        self.patients, self.overdoses = collections.Counter[str](), collections.Counter[str]()
        self.most_pending = 0

    def admit(self, visit: Dosed, pending: int) -> None:
        self.patients.update(self._groups(visit))
        self.most_pending = max(self.most_pending, pending)

    def check(self, visit: Dosed, outcome: Outcome) -> None:
        if outcome.source is Source.POLICY and outcome.toxicity > self.config.threshold:
            for group in self._groups(visit):
                self.overdoses[group] += 1
                count, patients = self.overdoses[group], self.patients[group]
                if count > (allowed := self.guarantee.most_overdoses(patients, self.most_pending)):
                    raise ContractViolation(
                        f"{count} of {patients} {group} were overdosed, past the bound of {allowed:g}"
                    )

    def _groups(self, visit: Dosed) -> Iterator[str]:
        yield "patients"
        if self.guarantee.counts_groups:
            x = visit.x.tolist()
            yield "return visits" if visit.is_return else "first visits"
            names = [f"x[{j}] = {entry:g}" for j, entry in enumerate(x[: self.config.model.dim]) if entry in (0, 1)]
            for start, size, cuts in self.config._kit.groupings:
                if cuts:
                    names.append(f"x[{start}] in band {bisect.bisect(cuts, x[start])}")
                else:
                    names.append(f"x[{start}] = {x[start]:g}" if size == 1 else f"x[{start}:] = {x[start:][:size]}")
            yield from (f"patients with {name}" for name in dict.fromkeys(names))
