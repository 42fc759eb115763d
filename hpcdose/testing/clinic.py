"""One trial of a policy, with the library beside it. Every dose is held to the contract."""

import bisect
import contextlib
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn, cast

import attrs
import numpy as np

import hpcdose as hd

from ..arrays import Floats
from ..kernels.rule import rule_of
from ..kernels.step import is_own
from ..models.interface import EachRisk
from ..policy import Config, fresh_buffer
from ..simulation.designs import HasDose, Policy, TrialLike, start_trial
from .strategies import Truth, gap_to_threshold, outcome_of, reading_for, upper_quantile

type Subject[S, V: HasDose] = Policy[S] | Callable[[Config], TrialLike[V]]
type UserRule = Callable[[CheckedVisit], object]
ROUNDING = 1e-9


class ContractViolation(AssertionError):
    """A policy broke the contract. The message says how, and lists what was given, read and expected until then."""


@attrs.define(eq=False)
class CheckedVisit:
    """A visit in one of the contract's trials, as your own rule sees it.

    Attributes:
        config: The trial's design.
        number: Its place in the dosing order, from 1.
        context: The array that the policy was given. Any centre and scale have been applied.
        patient: Who it is about, if they were named.
        earlier: The same patient's earlier visits, oldest first.
        dose: The dose that the policy chose.
        library_dose: The dose that hpcdose chooses from the same history.
        given: The dose that they really got, as far as is known.
        efficacy: Their efficacy. It is NaN while their outcome is pending or lost.
        toxicity: Their reading, likewise.
    """

    config: Config = attrs.field(repr=False)
    number: int
    context: Floats
    patient: str | None
    earlier: Sequence[CheckedVisit] = attrs.field(repr=False)
    dose: float
    library_dose: float
    given: float
    efficacy: float = math.nan
    toxicity: float = math.nan


class _Calls[S]:
    """A policy's `init`, `decide` and `update`, with their state."""

    def __init__(self, policy: Policy[S], config: Config) -> None:
        self.policy, self.state = policy, policy.init(config)

    def decide(self, context: Floats, *, patient: str | None, rng: np.random.Generator | None = None) -> HasDose:
        return self.policy.decide(self.state, context, rng=rng)

    def report(self, visit: CheckedVisit) -> None:
        if not math.isnan(visit.toxicity):
            self.state = self.policy.update(self.state, visit.context.copy(), **_outcome(visit))  # type: ignore[arg-type]


class Clinic:
    """The policy and the library are told the same doses and outcomes.

    The noise has a budget, Σξ² ≤ 2γ²·ln(1/δ′), within which none of hpcdose's confidence sets can lose
    the truth. So the guarantee's small chance of failure is out of play, and every dose must be safe.
    """

    def __init__[S, V: HasDose](
        self, policy: Subject[S, V], config: Config, truth: Truth, wrapper: bool, rules: Sequence[UserRule]
    ) -> None:
        self.config, self.truth, self.wrapper, self.rules = config, truth, wrapper, rules
        self.sides: Sequence[_Calls[object] | TrialLike[HasDose]] = (  # the policy, and then the library
            [_Calls(cast(Policy[object], each), config) for each in (policy, hd)]
            if isinstance(policy, Policy)
            else [cast(TrialLike[HasDose], each) for each in (start_trial(policy, config), hd.Trial(config))]
        )
        self.is_trial, self.follows_truth, self.most_pending = not isinstance(policy, Policy), True, 0
        self.assumed = config.guarantee if isinstance(config.guarantee, EachRisk) else None
        self.budget = 0.0 if self.assumed is None else 1.999 * self.assumed.log_inverse_risk
        self.visits, self.events = list[CheckedVisit](), list[str]()
        self.pending: dict[CheckedVisit, Sequence[HasDose]] = {}  # with each side's answer

    def admit(self, context: Sequence[float], patient: str | None) -> CheckedVisit:
        number, x, patient = len(self.visits) + 1, np.array(context), patient if self.is_trial else None
        self.events.append(f"visit {number}: {patient or 'a new patient'} with context {x.tolist()}")
        with self._calling():
            theirs, ours = (self._ask(side, x, patient) for side in self.sides)
        dose, maximum = theirs.dose, self.config.doses.maximum
        if not (isinstance(dose, numbers.Real) and 0 <= float(dose) <= maximum * (1 + ROUNDING)):
            self.fail(f"dose {dose} is not from 0 to {maximum:g}; the library gives {ours.dose:.4g}")
        self.events[-1] += f" is given {dose:.4g}, where the library gives {ours.dose:.4g}"
        earlier = [each for each in self.visits if each.patient == patient] if patient else []
        visit = CheckedVisit(self.config, number, x, patient, earlier, float(dose), ours.dose, float(dose))
        with self._calling():
            fault = next(self._faults(visit, theirs, ours), None)
        if fault:
            self.fail(f"dose {dose:.4g} for context {x.tolist()} {fault}")
        self.most_pending = max(self.most_pending, sum(math.isnan(each.toxicity) for each in self.visits))
        self.visits.append(visit)
        self.pending[visit] = theirs, ours
        return visit

    def give(self, visit: CheckedVisit, dose: float) -> None:
        """The host gives another dose, and says so before its outcome is known."""
        visit.given = dose
        self.events.append(f"visit {visit.number}: the host gives {dose:.4g} instead")
        with self._calling():
            for side, answer in zip(self.sides, self.pending[visit], strict=True):
                side.give(answer, dose)  # type: ignore[union-attr]

    def report(self, visit: CheckedVisit, shock: float, dose: float | None = None) -> None:
        """What the truth gives, at the dose so far known or at another. A `shock` from −1 to 1 is the noise."""
        dose = visit.given if dose is None else dose
        if dose == 0 and visit.earlier and shock > 0:  # an earlier dose still shows
            return self.read(visit, 1.8 * shock, dose)
        noise = 30 * shock**3 if self.assumed is None else shock * math.sqrt(self.budget) if dose else shock
        self.budget *= 1 - shock**2 if dose else 1
        return self.close(visit, dose, *outcome_of(self.config, self.truth, visit.context, dose, (0.0, noise)))

    def read(self, visit: CheckedVisit, share: float, dose: float | None = None) -> None:
        """Whatever the truth, the reading goes this share of the way to the threshold, unless they never had a dose."""
        dose, x = visit.given if dose is None else dose, visit.context
        self.follows_truth &= not dose
        toxicity = share * abs(gap_to_threshold(self.config, x)) * (dose > 0 or any(v.given for v in visit.earlier))
        efficacy = self.config._setup.shape.effect(dose) * self.truth.efficacy(x)
        self.close(visit, dose, efficacy, reading_for(self.config, x, toxicity))

    def close(self, visit: CheckedVisit, dose: float, efficacy: float, toxicity: float) -> None:
        """With NaN, the outcome is lost. Only a trial takes outcomes in any order: else the earlier arrive first."""
        while not self.is_trial and (first := next(iter(self.pending))) is not visit:
            self.report(first, 0.0)
        is_lost, expected = math.isnan(toxicity), visit.given
        visit.given, visit.efficacy, visit.toxicity = dose, efficacy, toxicity
        read = "has its outcome lost" if is_lost else f"reads toxicity {toxicity:.4g} and efficacy {efficacy:.4g}"
        self.events.append(f"visit {visit.number}: dose {dose:.4g} {read}")
        with self._calling():
            for side, answer in zip(self.sides, self.pending.pop(visit), strict=True):
                if isinstance(side, _Calls):
                    side.report(visit)
                elif is_lost:
                    side.lose(answer)
                else:
                    changed = {} if dose == expected == answer.dose else {"dose": dose}
                    side.report(answer, toxicity=toxicity, efficacy=efficacy, **changed)
        if self.assumed is None and _is_our_overdose(visit):
            self._check_counts(visit)

    def offer_bad(self, context: Floats) -> None:
        with contextlib.suppress(ValueError):
            if (dose := self._ask(self.sides[0], context, None).dose) != 0:
                self.fail(f"a context that holds {context[0]} was given dose {dose}, where none was expected")

    def offer_batch(self, rows: Floats) -> None:
        side = cast(_Calls[object], self.sides[0])

        def one_by_one(state: object) -> list[float]:
            rng = np.random.default_rng(0)
            return [side.policy.decide(state, row.copy(), rng=rng).dose for row in rows]

        with self._calling():
            alone, together = one_by_one(side.state), {}
            if decide_many := getattr(side.policy, "decide_many", None):
                together["decide_many gave"] = decide_many(side.state, rows, rng=np.random.default_rng(0)).dose
            told = [each for each in self.visits if not math.isnan(each.toxicity)]
            if told and (update_many := getattr(side.policy, "update_many", None)):
                columns: dict[str, object] = {name: [_outcome(v)[name] for v in told] for name in _outcome(told[0])}
                columns |= {name: np.array(columns[name]) for name in ("dose", "efficacy", "toxicity")}
                state = update_many(side.policy.init(self.config), np.array([v.context for v in told]), **columns)
                together["after update_many, decide gave"] = one_by_one(state)
        for how, doses in together.items():
            if not np.allclose(doses, alone, rtol=ROUNDING, atol=0):
                self.fail(f"for contexts {rows.tolist()}, {how} {doses}, but the single calls gave {alone}")

    def fail(self, fault: str) -> NoReturn:
        raise ContractViolation(f"{fault}\n{self._story()}")

    def _ask(self, side: _Calls[object] | TrialLike[HasDose], context: Floats, patient: str | None) -> HasDose:
        if self.is_trial and not self.config.model.is_random:
            return side.decide(context.copy(), patient=patient)
        return side.decide(context.copy(), patient=patient, rng=np.random.default_rng(len(self.visits)))

    def _story(self) -> str:
        events = self.events or ["no visit"]
        if len(events) > 25:
            events = [*events[:8], f"… {len(events) - 24} more events …", *events[-16:]]
        return "\n  ".join([f"The trial so far, with a threshold of {self.config.threshold:g}:", *events])

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        """The library takes all that the policy is given, so a refusal shows that the policy has changed something."""
        try:
            yield
        except hd.DosingError as error:
            self.fail(f"the policy refused valid input: {error}")
        except Exception as error:
            error.add_note(self._story())
            raise

    def _faults(self, visit: CheckedVisit, theirs: HasDose, ours: HasDose) -> Iterator[str]:
        levels, gap = self.config.doses.levels, gap_to_threshold(self.config, visit.context)
        if levels and not np.isclose(visit.dose, (0, *levels), ROUNDING, 0).any():
            yield f"is not one of the levels {levels}"
        if self.assumed is not None and self.follows_truth and visit.dose > 0:
            effect = self.config._setup.shape.effect(visit.dose)
            upper = upper_quantile(self.assumed, effect, self.truth.toxicity(visit.context))
            if upper > abs(gap) * (1 + ROUNDING):
                reading = reading_for(self.config, visit.context, upper)
                yield f"is unsafe: true toxicity plus the margin reads {reading:.4g}, past the threshold"
        yield from _faults_by_own_past(visit)
        if self.wrapper and visit.dose > ours.dose * (1 + ROUNDING):
            yield f"is unsafe to give: from the same history, the library gives {ours.dose:.4g}"
        # A wrapper that passes on the bounds shows what it has learnt, even where a lower dose would hide that.
        mine, right = (getattr(each, "decision", each) for each in (theirs, ours))
        if self.wrapper and visit.dose > 0 and isinstance(mine, hd.Decision):
            for name, hopeful in (("toxicity_bound", -gap), ("efficacy_bound", 1)):
                bound, due = getattr(mine, name), getattr(right, name)
                if hopeful * bound > hopeful * due and not math.isclose(bound, due, rel_tol=1e-6, abs_tol=1e-12):
                    yield f"shows that the policy has not learnt all it was told: {name} is {bound:.6g}, not {due:.6g}"
        for rule in self.rules:
            broken = f"breaks your rule {getattr(rule, '__name__', '')}".strip()
            try:
                if (verdict := rule(visit)) is not None and not verdict:
                    yield broken
            except AssertionError as error:
                yield f"{broken}: {error}"

    def _check_counts(self, visit: CheckedVisit) -> None:
        """The count bound, in each group of a patient who was just overdosed. Others' doses count for nothing."""
        own = (each for each in self.visits if is_own(each.given, each.dose) or is_own(each.given, each.library_dose))
        counted = [(_groups(each, self.is_trial), each) for each in own]
        for group in _groups(visit, self.is_trial):
            overdosed = [_is_our_overdose(each) for groups, each in counted if group in groups]
            if sum(overdosed) > (allowed := self.config.guarantee.most_overdoses(len(overdosed), self.most_pending)):
                self.fail(f"{sum(overdosed)} of {len(overdosed)} {group} were overdosed, past the bound of {allowed:g}")


def _outcome(visit: CheckedVisit) -> dict[str, float]:
    source = hd.Source.POLICY if is_own(visit.given, visit.dose) else hd.Source.EXTERNAL
    return {"dose": visit.given, "efficacy": visit.efficacy, "toxicity": visit.toxicity, "source": source}


def _share(visit: CheckedVisit) -> float:
    """How far their reading went from the baseline to the threshold. Past 1 is an overdose, and NaN is not known."""
    return 1 + (visit.toxicity - visit.config.threshold) / gap_to_threshold(visit.config, visit.context)


def _is_our_overdose(visit: CheckedVisit) -> bool:
    return visit.given > 0 and is_own(visit.given, visit.dose) and _share(visit) > 1


def _faults_by_own_past(visit: CheckedVisit) -> Iterator[str]:
    dosed, most, dose = [each for each in visit.earlier if each.given > 0], 0.0, visit.dose / (1 + ROUNDING)
    if dosed and math.isnan(dosed[-1].toxicity) and dose > dosed[-1].given:
        yield f"steps {visit.patient} up from {dosed[-1].given:.4g}, whose outcome is not known"
    # After a held dose, a reading of exactly 0 stands for none.
    if visit.earlier and (held := visit.earlier[-1]).given == 0 and abs(held.toxicity) > 0:
        if dose > 0 and _share(held) > 1:
            yield f"is too much for {visit.patient}, who was past the threshold even with no dose"
        most = rule_of(fresh_buffer(visit.config)).restart_dose
    # Their latest overdose sets a limit, which only their own later readings can lift.
    for given, share in ((each.given, _share(each)) for each in dosed[::-1] if not math.isnan(each.toxicity)):
        most = max(most, given / share if share > 0 else math.inf)
        if share > 1 and dose > most:
            yield f"is too much for {visit.patient}, whose readings since an overdose allow {most:.4g}"
        if share > 1:
            return


def _groups(visit: CheckedVisit, is_trial: bool) -> list[str]:
    """Only a trial knows whether a dose was the one decided, since `update` is told just the dose given."""
    x = visit.context.tolist()
    names = [f"x[{j}] = {entry:g}" for j, entry in enumerate(x[: visit.config.model.dim]) if entry in (0, 1)]
    for start, size, cuts in visit.config._setup.groupings:
        value = f"in band {bisect.bisect(cuts, x[start])}" if cuts else f"= {x[start : start + size]}"
        names.append(f"x[{start}:{start + size}] {value}")
    names += ["the dose decided"] * (is_trial and visit.given == visit.dose == visit.library_dose)
    return ["patients", "return visits" if visit.earlier else "first visits", *(f"patients with {n}" for n in names)]
