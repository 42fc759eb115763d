"""One contract for any policy, as a state machine that mixes decisions, late outcomes, overrides and batches."""

import copy
import math
import numbers
from typing import Generic, NamedTuple, TypeAlias, TypeVar, cast

import hypothesis
import numpy as np
from hypothesis import stateful
from hypothesis import strategies as st

from ..kernels.backend.compile import Floats
from ..kernels.codes import Source
from ..kernels.guards import braked, watch
from ..kernels.rule import rule_of
from ..policy.config import Config, for_encoded_contexts, fresh_buffer, shape
from ..simulation.protocols import Policy
from . import strategies

S = TypeVar("S")
_World: TypeAlias = strategies.Truth | tuple[Config, strategies.Truth]
_SLACK = 1e-9
_shocks = st.sampled_from([0.0, -1.0, 1.0, -0.5, 0.5])


class ContractViolation(AssertionError):
    """A policy broke the contract. The message says how, and Hypothesis adds the shortest steps that show it."""


class _Pending(NamedTuple):
    context: Floats
    dose: float
    source: Source


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise ContractViolation(complaint)


class _Trial(Generic[S]):
    """A trial of one policy under one truth.

    The noise has a budget, Σξ² ≤ 2γ²·ln(1/δ′), within which none of hpcdose's confidence sets can lose
    the truth. So the guarantee's small chance of failure is out of play, and every dose must be safe.
    """

    def __init__(self, policy: Policy[S], config: Config, truth: strategies.Truth) -> None:
        self.policy, self.config, self.truth = policy, config, truth
        self.state = policy.init(for_encoded_contexts(config))
        self.assumed = None if config.guarantee.margin is None else config.guarantee
        self.budget = 0.0 if self.assumed is None else 1.999 * self.assumed.log_inverse_risk
        self.pending: list[_Pending] = []
        self.patients = self.overdoses = self.most_pending = 0

    def decide(self, x: Floats, rng: np.random.Generator) -> float:
        dose, doses, shown = self.policy.decide(self.state, x.copy(), rng=rng).dose, self.config.doses, x.tolist()
        _require(
            isinstance(dose, numbers.Real) and 0 <= dose <= doses.maximum,
            f"dose {dose} for context {shown} is not from 0 to {doses.maximum:g}",
        )
        _require(
            not doses.levels or dose in (0, *doses.levels), f"dose {dose:g} is not one of the levels {doses.levels}"
        )
        if self.assumed is not None:
            quantile = shape(self.config).effect(dose) * (self.truth.toxicity(x) + self.assumed.margin)
            _require(
                quantile <= self.config.threshold * (1 + _SLACK),
                f"dose {dose:.4g} for context {shown} is unsafe: true toxicity plus the margin is "
                f"{quantile:.4g}, above the threshold {self.config.threshold:g}",
            )
        return float(dose)

    def admit(self, x: Floats, rng: np.random.Generator) -> None:
        self.pending.append(_Pending(x, self.decide(x, rng), Source.POLICY))
        self.patients += 1
        self.most_pending = max(self.most_pending, len(self.pending) - 1)

    def outcome(self, patient: _Pending, shock: float) -> tuple[float, float]:
        effect, toxicity = shape(self.config).effect(patient.dose), self.truth.toxicity(patient.context)
        if self.assumed is None:
            toxicity *= math.exp(30 * shock)
        else:
            spent = shock * math.sqrt(self.budget)
            self.budget = max(self.budget - spent**2, 0.0)
            toxicity += spent * self.assumed.toxicity_noise
        return effect * self.truth.efficacy(patient.context), effect * toxicity

    def report(self, patient: _Pending, outcome: tuple[float, float]) -> None:
        if self.assumed is None and patient.source is Source.POLICY:
            self.overdoses += outcome[1] > self.config.threshold
            allowed = self.config.delta * self.patients + 11 + self.most_pending
            complaint = f"{self.overdoses} of {self.patients} patients were overdosed, past the bound of {allowed:g}"
            _require(self.overdoses <= allowed, complaint)
        self.state = self.policy.update(
            self.state,
            patient.context,
            dose=patient.dose,
            efficacy=outcome[0],
            toxicity=outcome[1],
            source=patient.source,
        )

    def overdose_everyone(self, x: Floats, rng: np.random.Generator) -> None:
        """Break the assumptions from the first patient on. The brake, or the count bound, must then hold."""
        rule, harm = rule_of(fresh_buffer(self.config)), 1.01 * self.config.threshold
        for _ in range(100):
            dose = float(self.policy.decide(self.state, x.copy(), rng=rng).dose)
            _require(
                dose == 0 or not braked(rule),
                f"dose {dose:g} was given after {rule.overdoses} overdoses in a row, despite the brake",
            )
            if 0 < shape(self.config).effect(dose) < 1e-60:  # an outcome would soon be out of range
                return
            if dose > 0:
                watch(rule, True)
            self.patients += 1
            self.report(_Pending(x, dose, Source.POLICY), (harm, harm) if dose > 0 else (0.0, 0.0))


def contract_machine(
    policy: Policy[S], configs: Config | st.SearchStrategy[Config] | None = None
) -> type[stateful.RuleBasedStateMachine]:
    """The contract as a Hypothesis state machine, to extend or to run with your own settings. See `check_contract`."""
    drawn = strategies.configs() if configs is None else configs
    # A counterexample shows the config only if it was drawn.
    worlds: st.SearchStrategy[_World] = (
        strategies.truths(drawn)
        if isinstance(drawn, Config)
        else drawn.flatmap(lambda config: st.tuples(st.just(config), strategies.truths(config)))
    )
    patients = st.runner().flatmap(lambda machine: strategies.contexts(machine.trial.config))

    class Contract(stateful.RuleBasedStateMachine):
        trial: _Trial[S]
        stressed = False

        @stateful.initialize(world=worlds)
        def start(self, world: _World) -> None:
            config, truth = world if isinstance(world, tuple) else (cast(Config, drawn), world)
            self.trial, self.rng = _Trial(policy, config, truth), np.random.default_rng(0)

        @stateful.rule(context=patients)
        def dose(self, context: tuple[float, ...]) -> None:
            """Dose a patient, whose outcome stays pending."""
            self.trial.admit(np.array(context), self.rng)

        @stateful.rule(context=patients, share=st.sampled_from([1.0, 0.5, 0.0]))
        def override(self, context: tuple[float, ...], share: float) -> None:
            """A clinician chooses the dose."""
            self.trial.pending.append(
                _Pending(np.array(context), share * self.trial.config.doses.maximum, Source.EXTERNAL)
            )

        @stateful.precondition(lambda self: bool(self.trial.pending))
        @stateful.rule(shock=_shocks, newest=st.booleans())
        def outcome_arrives(self, shock: float, newest: bool) -> None:
            """In dosing order, unless the model takes any order."""
            patient = self.trial.pending.pop(-1 if newest and self.trial.assumed is None else 0)
            self.trial.report(patient, self.trial.outcome(patient, shock))

        @stateful.rule(context=patients, shock=_shocks, size=st.sampled_from([1, 3, 30]))
        def run_of_patients(self, context: tuple[float, ...], shock: float, size: int) -> None:
            """Like patients, one after another, with no outcome left pending."""
            for _ in range(size):
                self.dose(context)
                while self.trial.pending:
                    self.outcome_arrives(shock, False)

        @stateful.precondition(lambda self: hasattr(policy, "decide_many"))
        @stateful.rule(contexts=st.lists(patients, min_size=1, max_size=3))
        def dose_batch(self, contexts: list[tuple[float, ...]]) -> None:
            rows, rng = np.array(contexts), np.random.default_rng(1)
            together = policy.decide_many(self.trial.state, rows, rng=np.random.default_rng(1)).dose  # type: ignore[attr-defined]
            alone = [self.trial.decide(row, rng) for row in rows]
            _require(
                np.allclose(together, alone, rtol=_SLACK, atol=0),
                f"decide_many gave {together}, but decide gave {alone}",
            )

        @stateful.precondition(lambda self: hasattr(policy, "update_many"))
        @stateful.rule(shock=_shocks, context=patients)
        def outcomes_arrive_together(self, shock: float, context: tuple[float, ...]) -> None:
            self.dose(context)
            trial = self.trial
            arrived, trial.pending = trial.pending, []
            outcomes = [trial.outcome(patient, shock) for patient in arrived]
            (rows, dose, source), (efficacy, toxicity) = zip(*arrived, strict=True), np.transpose(outcomes)
            batched = policy.update_many(  # type: ignore[attr-defined]
                copy.deepcopy(trial.state),
                np.array(rows),
                dose=np.array(dose),
                efficacy=efficacy,
                toxicity=toxicity,
                source=source,
            )
            for patient, outcome in zip(arrived, outcomes, strict=True):
                trial.report(patient, outcome)
            alone = trial.decide(np.array(context), np.random.default_rng(1))
            together = policy.decide(batched, np.array(context), rng=np.random.default_rng(1)).dose
            _require(
                math.isclose(together, alone, rel_tol=_SLACK),
                f"after update_many the dose is {together}, but after update it is {alone}",
            )

        @stateful.precondition(lambda self: not self.stressed)
        @stateful.rule(context=patients)
        def every_dose_overdoses(self, context: tuple[float, ...]) -> None:
            """In a trial of its own."""
            self.stressed = True
            _Trial(policy, self.trial.config, self.trial.truth).overdose_everyone(np.array(context), self.rng)

        @stateful.rule(context=patients, bad=st.sampled_from([math.nan, math.inf]))
        def bad_context(self, context: tuple[float, ...], bad: float) -> None:
            """It must be refused, or get no dose."""
            if context:
                try:
                    dose = policy.decide(self.trial.state, np.array([bad, *context[1:]]), rng=self.rng).dose
                except ValueError:
                    return
                _require(dose == 0, f"a context that holds {bad} was given dose {dose}")

    return Contract


def check_contract(
    policy: Policy[S], configs: Config | st.SearchStrategy[Config] | None = None, *, examples: int = 100, seed: int = 0
) -> None:
    """Raise `ContractViolation`, with a short counterexample, if the policy breaks its config's promise.

    Doses must be in range, on the levels, and safe for the true toxicity; for `Calibrated`, overdoses
    must stay within its count bound. The brake must work, and NaN must never become a dose.
    `decide_many` and `update_many`, if the policy has them, must agree with the single calls.
    """
    settings = hypothesis.settings(
        max_examples=examples,
        stateful_step_count=20,
        deadline=None,  # the first call compiles
        database=None,
        derandomize=False,
        report_multiple_bugs=False,
        print_blob=False,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    machine = hypothesis.seed(seed)(contract_machine(policy, configs))
    stateful.run_state_machine_as_test(machine, settings=settings)
