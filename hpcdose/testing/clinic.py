"""One trial of a policy, with the library beside it. Every dose is held to the contract."""

import bisect
import collections
import contextlib
import math
import numbers
import types
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, NoReturn, TypeAlias, TypeVar, cast

import attrs
import numpy as np

from ..arrays import Floats
from ..errors import DosingError
from ..kernels.codes import Source
from ..models.guarantees import EachRisk
from ..policy import calls
from ..policy.config import Config, shape
from ..policy.decision import Decision
from ..policy.state import init
from ..simulation.designs import HasDose, Policy, TrialLike, start_trial
from ..trials.trial import Trial
from .guarantee import upper_quantile
from .strategies import Truth, length_of

S = TypeVar("S")
V = TypeVar("V", bound=HasDose)
Subject: TypeAlias = Policy[S] | Callable[[Config], TrialLike[V]]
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
        outcome: The `dose` really given, and its `toxicity` and `efficacy`. None while that is pending or lost.
    """

    number: int
    context: Floats
    patient: str | None
    dose: float
    library_dose: float
    earlier: tuple["CheckedVisit", ...] = attrs.field(repr=False)
    outcome: Outcome | None = None

    def __str__(self) -> str:
        return f"dose {self.dose:.4g} for context {self.context.tolist()}"


UserRule: TypeAlias = Callable[[CheckedVisit], object]


@attrs.define(kw_only=True)
class Demands:
    """What is asked beyond the config's promise, and the doses so far over all trials, in full doses."""

    wrapper: bool
    rule: UserRule | None
    least_share: float = 0.0
    given: float = 0.0
    allowed: float = 0.0


class _Calls(Generic[S]):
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


class _Visits(Generic[V]):
    """Runs a `Trial`, or something like one."""

    def __init__(self, start: Callable[[Config], TrialLike[V]], config: Config) -> None:
        self.trial, self.is_random = start_trial(start, config), config.model.is_random
        self.open: dict[int, V] = {}

    def decide(self, number: int, context: Floats, patient: str | None) -> HasDose:
        options = {"rng": np.random.default_rng(number)} if self.is_random else {}
        self.open[number] = self.trial.decide(context.copy(), patient=patient, **options)
        return self.open[number]

    def close(self, visit: CheckedVisit) -> None:
        theirs, outcome = self.open.pop(visit.number), visit.outcome
        if outcome is None:
            self.trial.lose(theirs)
        else:
            options = {} if outcome.dose == theirs.dose else {"dose": outcome.dose}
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
        self.library = _Visits(Trial, config) if self.is_trial else _Calls(_OUR_CALLS, config)
        self.assumed = config.guarantee if isinstance(config.guarantee, EachRisk) else None
        self.follows_truth = True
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
        if not (isinstance(dose := theirs.dose, numbers.Real) and 0 <= dose <= self.config.doses.maximum):
            self.fail(f"dose {dose} is not from 0 to {self.config.doses.maximum:g}; the library gives {ours.dose:.4g}")
        self.events[-1] += f" is given {dose:.4g}, where the library gives {ours.dose:.4g}"
        visit = CheckedVisit(
            number=self.visits,
            context=context,
            patient=patient,
            dose=float(dose),
            library_dose=ours.dose,
            earlier=tuple(earlier),
        )
        for fault in self._faults(visit, theirs, ours):
            self.fail(fault)
        self.demands.given += visit.dose / self.config.doses.maximum
        self.demands.allowed += ours.dose / self.config.doses.maximum
        self.patients.update(self._groups(visit))
        self.most_pending = max(self.most_pending, len(self.pending) + self.lost)
        earlier.append(visit)
        self.pending.append(visit)
        return visit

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
            if outcome.source is Source.POLICY and outcome.toxicity > self.config.threshold:
                self._count_overdose(visit)
        self.library.close(visit)
        with self._calling():
            self.driver.close(visit)

    def outcome(self, visit: CheckedVisit, shock: float, dose: float | None = None) -> Outcome:
        """What the truth gives at the dose decided, or at another. A `shock`, from −1 to 1, is the noise."""
        dose = visit.dose if dose is None else dose
        effect, mean, assumed = self.curve.effect(dose), self.truth.toxicity(visit.context), self.assumed
        if assumed is None:
            reading = effect * mean * 2 * self.config.threshold * math.exp(30 * shock**3)
        else:
            spent = shock * math.sqrt(self.budget) if dose else shock
            self.budget = max(self.budget - spent**2, 0.0) if dose else self.budget
            reading = effect * mean + spent * math.hypot(effect * assumed.toxicity_noise, assumed.assay_noise)
            reading = reading if dose else min(reading, 0.9 * self.config.threshold)
        source = Source.POLICY if dose <= visit.dose else Source.EXTERNAL
        return Outcome(dose, effect * self.truth.efficacy(visit.context), reading, source)

    def read(self, visit: CheckedVisit, share: float, dose: float | None = None) -> None:
        """Whatever the truth, any dose reads this share of the threshold."""
        outcome, self.follows_truth = self.outcome(visit, 0.0, dose), False
        self.close(visit, outcome._replace(toxicity=share * self.config.threshold if outcome.dose else 0.0))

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
        config, demands = self.config, self.demands
        if config.doses.levels and visit.dose not in (0, *config.doses.levels):
            yield f"dose {visit.dose:g} is not one of the levels {config.doses.levels}"
        if self.assumed is not None and self.follows_truth:
            upper = upper_quantile(self.assumed, self.curve.effect(visit.dose), self.truth.toxicity(visit.context))
            if upper > config.threshold * (1 + ROUNDING):
                yield f"{visit} is unsafe: true toxicity plus the margin is {upper:.4g}, which is past the threshold"
        yield from _faults_by_own_past(config, visit)
        if demands.wrapper:
            yield from _faults_as_wrapper(visit, theirs, ours)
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

    def _count_overdose(self, visit: CheckedVisit) -> None:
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


def _faults_by_own_past(config: Config, visit: CheckedVisit) -> Iterator[str]:
    dosed, most = [each for each in visit.earlier if (each.outcome or each).dose > 0], 0.0
    if dosed and dosed[-1].outcome is None and visit.dose > dosed[-1].dose * (1 + ROUNDING):
        yield f"{visit} steps {visit.patient} up from {dosed[-1].dose:.4g}, whose outcome is not known"
    # Their latest overdose sets a limit, which only their own later readings can lift.
    for dose, _, toxicity, _ in (each.outcome for each in reversed(dosed) if each.outcome is not None):
        most = max(most, dose * config.threshold / toxicity if toxicity > 0 else math.inf)
        if toxicity > config.threshold:
            if visit.dose > most * (1 + ROUNDING):
                yield f"{visit} is too much for {visit.patient}: since their overdose, their readings allow {most:.4g}"
            return


def _faults_as_wrapper(visit: CheckedVisit, theirs: HasDose, ours: HasDose) -> Iterator[str]:
    if visit.dose > ours.dose * (1 + ROUNDING):
        yield f"{visit} is unsafe to give: from the same history, the library gives {ours.dose:.4g}"
    # A wrapper that passes on the bounds shows what it has learnt, even where a lower dose would hide that.
    mine, right = (getattr(each, "decision", each) for each in (theirs, ours))
    if visit.dose > 0 and isinstance(mine, Decision) and isinstance(right, Decision):
        for name, sign in (("toxicity_bound", -1), ("efficacy_bound", 1)):
            bound, expected = getattr(mine, name), getattr(right, name)
            if sign * bound > sign * expected and not math.isclose(bound, expected, rel_tol=1e-6, abs_tol=1e-12):
                yield (
                    f"the policy has not learnt what it was told: at {visit} its {name} is {bound:.6g}, "
                    f"but from the same history the library's is {expected:.6g}"
                )
