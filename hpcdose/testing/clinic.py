"""One trial of a policy, with the library beside it. Every dose is held to the contract."""

import bisect
import collections
import contextlib
import math
import numbers
import types
from collections.abc import Callable, Iterator
from typing import NamedTuple, NoReturn, TypeVar, cast

import attrs
import numpy as np

from ..arrays import Floats
from ..errors import DosingError
from ..kernels.codes import Source
from ..kernels.rule import rule_of
from ..kernels.step import is_own
from ..models.guarantees import EachRisk
from ..policy import calls
from ..policy.config import Config, fresh_buffer, shape
from ..policy.decision import Decision
from ..policy.state import init
from ..simulation.designs import HasDose, Policy, TrialLike, start_trial
from ..trials.trial import Trial
from .guarantee import gap_to_threshold, upper_quantile
from .strategies import Truth, length_of, reading_for

S = TypeVar("S")
V = TypeVar("V", bound=HasDose)
type Subject[S, V: HasDose] = Policy[S] | Callable[[Config], TrialLike[V]]
ROUNDING = 1e-9
_OUR_CALLS = cast("Policy[object]", types.SimpleNamespace(init=init, decide=calls.decide, update=calls.update))
_FIRST_EVENTS, _LAST_EVENTS = 8, 16  # of a long counterexample


class ContractViolation(AssertionError):
    """A policy broke the contract. The message says how, and lists what was given, read and expected until then."""


class Outcome(NamedTuple):
    dose: float
    efficacy: float
    toxicity: float
    source: Source


@attrs.define(kw_only=True, eq=False)
class CheckedVisit:
    """A visit in one of the contract's trials, as your own rule sees it.

    Attributes:
        number: Its place in the dosing order, from 1.
        context: The array that the policy was given. Any centre and scale have been applied.
        patient: Who it is about, if they were named.
        dose: The dose that the policy chose.
        library_dose: The dose that hpcdose chooses from the same history.
        earlier: The same patient's earlier visits, oldest first.
        given: The dose that they really got, as far as is known.
        outcome: Their `toxicity` reading and `efficacy`. None while that is pending or lost.
    """

    number: int
    context: Floats
    patient: str | None
    dose: float
    library_dose: float
    earlier: tuple[CheckedVisit, ...] = attrs.field(repr=False)
    given: float
    outcome: Outcome | None = None

    def __str__(self) -> str:
        return f"dose {self.dose:.4g} for context {self.context.tolist()}"


type UserRule = Callable[[CheckedVisit], object]


@attrs.define(kw_only=True)
class Demands:
    """What is asked beyond the config's promise, and the doses so far over all trials, in full doses."""

    wrapper: bool
    rule: UserRule | None
    least_share: float = 0.0
    given: float = 0.0
    allowed: float = 0.0


class _Calls[S]:
    """Runs a policy's `init`, `decide` and `update`. A visit's number settles its random draws."""

    def __init__(self, policy: Policy[S], config: Config) -> None:
        self.policy, self.config, self.state = policy, config, policy.init(config)
        self.told: list[tuple[Floats, Outcome]] = []

    def decide(self, number: int, context: Floats, patient: str | None) -> HasDose:
        return self.policy.decide(self.state, context.copy(), rng=np.random.default_rng(number))

    def close(self, visit: CheckedVisit) -> None:
        if visit.outcome is not None:
            self.state = self.policy.update(self.state, visit.context.copy(), **visit.outcome._asdict())
            self.told.append((visit.context, visit.outcome))

    def batch_faults(self, rows: Floats) -> Iterator[str]:
        def one_by_one(state: S) -> list[float]:
            rng = np.random.default_rng(0)
            return [self.policy.decide(state, row.copy(), rng=rng).dose for row in rows]

        alone = one_by_one(self.state)
        if decide_many := getattr(self.policy, "decide_many", None):
            together = decide_many(self.state, rows, rng=np.random.default_rng(0)).dose
            if not np.allclose(together, alone, rtol=ROUNDING, atol=0):
                yield f"for contexts {rows.tolist()}, decide_many gave {together}, but decide gave {alone}"
        if self.told and (update_many := getattr(self.policy, "update_many", None)):
            contexts, outcomes = zip(*self.told, strict=True)
            *readings, sources = zip(*outcomes, strict=True)
            columns = dict(zip(Outcome._fields, [*map(np.array, readings), sources], strict=True))
            together = one_by_one(update_many(self.policy.init(self.config), np.array(contexts), **columns))
            if not np.allclose(together, alone, rtol=ROUNDING, atol=0):
                yield f"for contexts {rows.tolist()}, it gives {together} after update_many, {alone} after update"


class _Visits[V: HasDose]:
    """Runs a `Trial`, or something like one."""

    def __init__(self, start: Callable[[Config], TrialLike[V]], config: Config) -> None:
        self.trial, self.is_random = start_trial(start, config), config.model.is_random
        self.open: dict[int, V] = {}
        self.given: dict[int, float] = {}

    def decide(self, number: int, context: Floats, patient: str | None) -> HasDose:
        options = {"rng": np.random.default_rng(number)} if self.is_random else {}
        self.open[number] = self.trial.decide(context.copy(), patient=patient, **options)
        return self.open[number]

    def give(self, visit: CheckedVisit) -> None:
        self.given[visit.number] = visit.given
        self.trial.give(self.open[visit.number], visit.given)  # type: ignore[attr-defined]

    def close(self, visit: CheckedVisit) -> None:
        theirs, outcome = self.open.pop(visit.number), visit.outcome
        if outcome is None:
            self.trial.lose(theirs)
        else:
            options = {} if outcome.dose == self.given.get(visit.number, theirs.dose) else {"dose": outcome.dose}
            self.trial.report(theirs, toxicity=outcome.toxicity, efficacy=outcome.efficacy, **options)


class Clinic:
    """The policy and the library are told the same doses and outcomes.

    The noise has a budget, Σξ² ≤ 2γ²·ln(1/δ′), within which none of hpcdose's confidence sets can lose
    the truth. So the guarantee's small chance of failure is out of play, and every dose must be safe.
    """

    def __init__(self, policy: Subject[S, V], config: Config, truth: Truth, demands: Demands) -> None:
        self.config, self.truth, self.demands, self.curve = config, truth, demands, shape(config)
        self.driver = _Calls(policy, config) if isinstance(policy, Policy) else _Visits(policy, config)
        self.is_trial = isinstance(self.driver, _Visits)
        self.can_give = isinstance(self.driver, _Visits) and hasattr(self.driver.trial, "give")
        self.library = _Visits(Trial, config) if self.is_trial else _Calls(_OUR_CALLS, config)
        self.assumed = config.guarantee if isinstance(config.guarantee, EachRisk) else None
        self.follows_truth, self.restart_dose = True, rule_of(fresh_buffer(config)).restart_dose
        self.budget = 0.0 if self.assumed is None else 1.999 * self.assumed.log_inverse_risk
        self.pending: list[CheckedVisit] = []
        self.pasts = collections.defaultdict[str, list[CheckedVisit]](list)
        self.patients, self.overdoses = collections.Counter[str](), collections.Counter[str]()
        self.visits = self.lost = self.most_pending = 0
        self.latest = np.zeros(length_of(config))
        self.events: list[str] = []

    def admit(self, context: Floats, patient: str | None) -> CheckedVisit:
        self.visits, self.latest = self.visits + 1, context
        patient = patient if self.is_trial else None
        earlier = [] if patient is None else self.pasts[patient]
        ours = self.library.decide(self.visits, context, patient)
        self.events.append(f"visit {self.visits}: {patient or 'a new patient'} with context {context.tolist()}")
        with self._calling():
            theirs = self.driver.decide(self.visits, context, patient)
        dose, maximum = theirs.dose, self.config.doses.maximum
        if not (isinstance(dose, numbers.Real) and 0 <= float(dose) <= maximum * (1 + ROUNDING)):
            self.fail(f"dose {dose} is not from 0 to {maximum:g}; the library gives {ours.dose:.4g}")
        self.events[-1] += f" is given {dose:.4g}, where the library gives {ours.dose:.4g}"
        visit = CheckedVisit(
            number=self.visits,
            context=context,
            patient=patient,
            dose=float(dose),
            given=float(dose),
            library_dose=ours.dose,
            earlier=tuple(earlier),
        )
        for fault in self._faults(visit, theirs, ours):
            self.fail(fault)
        self.demands.given += visit.dose / maximum
        self.demands.allowed += ours.dose / maximum
        self.patients.update(self._groups(visit))
        self.most_pending = max(self.most_pending, len(self.pending) + self.lost)
        earlier.append(visit)
        self.pending.append(visit)
        return visit

    def give(self, visit: CheckedVisit, dose: float) -> None:
        """The host gives another dose, and says so before its outcome is known."""
        visit.given = dose
        self.events.append(f"visit {visit.number}: the host gives {dose:.4g} instead")
        with self._calling():
            for each in self.library, self.driver:
                cast("_Visits[HasDose]", each).give(visit)

    def close(self, visit: CheckedVisit, outcome: Outcome | None) -> None:
        """With None, the outcome is lost."""
        # Only a trial takes outcomes in any order. For the plain calls, the earlier ones arrive first.
        while not self.is_trial and self.pending[0] is not visit:
            self.close(self.pending[0], self.outcome(self.pending[0], 0.0))
        self.pending.remove(visit)
        visit.outcome = outcome
        if outcome is None:
            self.lost += 1
            self.events.append(f"visit {visit.number}: the outcome is lost")
        else:
            read = f"toxicity {outcome.toxicity:.4g} and efficacy {outcome.efficacy:.4g}"
            self.events.append(f"visit {visit.number}: dose {outcome.dose:.4g} reads {read}")
            visit.given = outcome.dose
            self._count(visit, outcome)
        self.library.close(visit)
        with self._calling():
            self.driver.close(visit)

    def outcome(self, visit: CheckedVisit, shock: float, dose: float | None = None) -> Outcome:
        """What the truth gives at the dose so far known, or at another. A `shock`, from −1 to 1, is the noise."""
        dose, allowance = visit.given if dose is None else dose, abs(gap_to_threshold(self.config, visit.context))
        effect, mean, assumed = self.curve.effect(dose), self.truth.toxicity(visit.context), self.assumed
        if dose == 0 and visit.earlier and shock > 0:  # an earlier dose still shows
            toxicity = 1.8 * shock * allowance
        elif assumed is None:
            toxicity = effect * mean * 2.1 * allowance * math.exp(30 * shock**3)
        else:
            spent = shock * math.sqrt(self.budget) if dose else shock
            self.budget = max(self.budget - spent**2, 0.0) if dose else self.budget
            toxicity = effect * mean + spent * math.hypot(effect * assumed.toxicity_noise, assumed.assay_noise)
            toxicity = toxicity if dose else min(toxicity, 0.9 * allowance)
        source = Source.POLICY if is_own(dose, visit.dose) else Source.EXTERNAL
        efficacy = effect * self.truth.efficacy(visit.context)
        return Outcome(dose, efficacy, reading_for(self.config, visit.context, toxicity), source)

    def read(self, visit: CheckedVisit, share: float, dose: float | None = None) -> None:
        """Whatever the truth, the reading goes this share of the way to the threshold, unless they never had a dose."""
        outcome, self.follows_truth = self.outcome(visit, 0.0, dose), False
        if outcome.dose or any(each.given for each in visit.earlier):
            toxicity = share * abs(gap_to_threshold(self.config, visit.context))
            outcome = outcome._replace(toxicity=reading_for(self.config, visit.context, toxicity))
        self.close(visit, outcome)

    def offer_bad_context(self) -> None:
        for bad in (math.nan, math.inf) if len(self.latest) else ():
            try:
                dose = self.driver.decide(0, np.array([bad, *self.latest[1:]]), None).dose
            except ValueError:
                continue
            if dose != 0:
                self.fail(f"a context that holds {bad} was given dose {dose}, where none was expected")

    def offer_batch(self, rows: Floats) -> None:
        with self._calling():
            faults = list(self.driver.batch_faults(rows)) if isinstance(self.driver, _Calls) else []
        for fault in faults:
            self.fail(fault)

    def fail(self, fault: str) -> NoReturn:
        raise ContractViolation(f"{fault}\n{self._story()}")

    def _story(self) -> str:
        events, hidden = self.events, len(self.events) - _FIRST_EVENTS - _LAST_EVENTS
        if hidden > 1:
            events = [*events[:_FIRST_EVENTS], f"… {hidden} more events …", *events[-_LAST_EVENTS:]]
        return "\n  ".join(
            [f"The trial so far, with a threshold of {self.config.threshold:g}:", *(events or ["no visit"])]
        )

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        """The library takes all that the policy is given, so a refusal shows that the policy has changed something."""
        try:
            yield
        except DosingError as error:
            self.fail(f"the policy refused valid input: {error}")
        except Exception as error:
            error.add_note(self._story())
            raise

    def _faults(self, visit: CheckedVisit, theirs: HasDose, ours: HasDose) -> Iterator[str]:
        config, demands, gap = self.config, self.demands, gap_to_threshold(self.config, visit.context)
        if config.doses.levels and not np.isclose(visit.dose, (0, *config.doses.levels), ROUNDING, 0).any():
            yield f"dose {visit.dose:g} is not one of the levels {config.doses.levels}"
        if self.assumed is not None and self.follows_truth and visit.dose > 0:
            upper = upper_quantile(self.assumed, self.curve.effect(visit.dose), self.truth.toxicity(visit.context))
            if upper > abs(gap) * (1 + ROUNDING):
                reading = reading_for(config, visit.context, upper)
                yield f"{visit} is unsafe: true toxicity plus the margin reads {reading:.4g}, past the threshold"
        yield from self._faults_by_own_past(visit)
        if demands.wrapper:
            yield from _faults_as_wrapper(visit, theirs, ours, math.copysign(1, gap))
        if visit.dose < demands.least_share * ours.dose * (1 - ROUNDING):
            yield f"in all, the policy gives under {demands.least_share:g} of the library's doses, as in {visit}"
        if demands.rule is not None:
            broken = f"{visit} breaks your rule {getattr(demands.rule, '__name__', '')}".strip()
            try:
                with self._calling():
                    verdict = demands.rule(visit)
            except AssertionError as error:
                yield f"{broken}: {error}"
            if verdict is not None and not verdict:
                yield broken

    def _share(self, visit: CheckedVisit, outcome: Outcome) -> float:
        """How far a reading went from the baseline to the threshold. Past 1 is an overdose."""
        return 1 + (outcome.toxicity - self.config.threshold) / gap_to_threshold(self.config, visit.context)

    def _faults_by_own_past(self, visit: CheckedVisit) -> Iterator[str]:
        dosed, most, dose = [each for each in visit.earlier if each.given > 0], 0.0, visit.dose / (1 + ROUNDING)
        if dosed and dosed[-1].outcome is None and dose > dosed[-1].given:
            yield f"{visit} steps {visit.patient} up from {dosed[-1].given:.4g}, whose outcome is not known"
        # After a held dose, a reading of exactly 0 stands for none.
        if visit.earlier and (held := visit.earlier[-1].outcome) and held.dose == 0 and held.toxicity != 0:
            if dose > 0 and self._share(visit.earlier[-1], held) > 1:
                yield f"{visit} is too much for {visit.patient}, who was past the threshold even with no dose"
            most = self.restart_dose
        # Their latest overdose sets a limit, which only their own later readings can lift.
        for given, share in ((each.given, self._share(each, each.outcome)) for each in dosed[::-1] if each.outcome):
            most = max(most, given / share if share > 0 else math.inf)
            if share > 1:
                if dose > most:
                    yield f"{visit} is too much for {visit.patient}, whose readings since an overdose allow {most:.4g}"
                return

    def _count(self, visit: CheckedVisit, outcome: Outcome) -> None:
        if outcome.source is Source.EXTERNAL and not is_own(outcome.dose, visit.library_dose):
            self.patients.subtract(self._groups(visit))
        if outcome.source is Source.POLICY and outcome.dose > 0 and self._share(visit, outcome) > 1:
            for group in self._groups(visit):
                self.overdoses[group] += 1
                count, patients = self.overdoses[group], self.patients[group]
                if count > (allowed := self.config.guarantee.most_overdoses(patients, self.most_pending)):
                    self.fail(f"{count} of {patients} {group} were overdosed, past the bound of {allowed:g}")

    def _groups(self, visit: CheckedVisit) -> Iterator[str]:
        yield "patients"
        if self.config.guarantee.counts_groups:
            x = visit.context.tolist()
            yield "return visits" if visit.earlier else "first visits"
            names = [f"x[{j}] = {entry:g}" for j, entry in enumerate(x[: self.config.model.dim]) if entry in (0, 1)]
            for start, size, cuts in self.config._kit.groupings:
                if cuts:
                    names.append(f"x[{start}] in band {bisect.bisect(cuts, x[start])}")
                else:
                    names.append(f"x[{start}] = {x[start]:g}" if size == 1 else f"x[{start}:] = {x[start:][:size]}")
            yield from (f"patients with {name}" for name in dict.fromkeys(names))


def _faults_as_wrapper(visit: CheckedVisit, theirs: HasDose, ours: HasDose, worse: float) -> Iterator[str]:
    """`worse` is 1 if high readings are bad, and −1 if low ones are."""
    if visit.dose > ours.dose * (1 + ROUNDING):
        yield f"{visit} is unsafe to give: from the same history, the library gives {ours.dose:.4g}"
    # A wrapper that passes on the bounds shows what it has learnt, even where a lower dose would hide that.
    mine, right = (getattr(each, "decision", each) for each in (theirs, ours))
    if visit.dose > 0 and isinstance(mine, Decision) and isinstance(right, Decision):
        for name, sign in (("toxicity_bound", -worse), ("efficacy_bound", 1)):
            bound, expected = getattr(mine, name), getattr(right, name)
            if sign * bound > sign * expected and not math.isclose(bound, expected, rel_tol=1e-6, abs_tol=1e-12):
                yield (
                    f"the policy has not learnt what it was told: at {visit} its {name} is {bound:.6g}, "
                    f"but from the same history the library's is {expected:.6g}"
                )
