"""One contract for any policy, as a state machine of late, lost and overridden visits."""

import math
from typing import cast

import attrs
import hypothesis
import numpy as np
from hypothesis import stateful
from hypothesis import strategies as st

from ..kernels.guards import braked, watch
from ..kernels.rule import rule_of
from ..policy import Config, for_encoded_contexts, fresh_buffer
from ..settings.checks import count, function, number
from ..simulation.designs import HasDose, parse_policy
from . import strategies
from .clinic import ROUNDING, CheckedVisit, Clinic, Subject, UserRule

type _Configs = Config | st.SearchStrategy[Config] | None
type _Context = tuple[float, ...]
type _Person = tuple[_Context, str | None]
type _Pair = tuple[float, float]
type _Machine = type[stateful.RuleBasedStateMachine]

_contexts = st.runner().flatmap(lambda machine: machine.contexts)
_people = st.tuples(_contexts, st.sampled_from([None, "P1", "P2"]))
_shocks = st.sampled_from([0.0, -1.0, 1.0, -0.5, 0.5])
_shares = st.sampled_from([1.0, 0.5, 0.0, 0.01])  # of the full dose
_lowered = st.sampled_from([(1.0, 0.5), (0.5, 0.0), (1.0, 0.0)])


def _overdose_again_and_again(
    trial: Clinic,
    victim: _Person,
    size: float,
    other: _Person | None = None,
    shares: _Pair = (1, 1),
    overrides: int = 0,
) -> None:
    """Any dose gives the `victim` `size` times the threshold. The brake and the count bound must hold.

    The `other` comes so often that only a group's own count can stop the overdoses. They tolerate any dose. The host
    gives the two these `shares` of their doses, and a lower or held dose must not pay for the victim's overdoses.
    First, so many like patients as `overrides` tolerate a clinician's higher dose. That says nothing of the
    policy's own doses, so it must not delay the brake.
    """
    config, like = trial.config, (victim[0], None)
    brake, others = rule_of(fresh_buffer(config)), [] if other is None else [other] * min(int(0.5 / config.delta), 50)
    for who in [like] * overrides + [victim, *others] * min(math.ceil(14 / (1 - config.delta)), 100):
        visit = trial.admit(*who)
        if braked(brake) and visit.dose:
            trial.fail(f"dose {visit.dose:.4g} was given after {brake.overdoses} overdoses, despite the brake")
        if braked(brake):
            return
        given = min(visit.dose * (1.05 if who is like else shares[who is other]), config.doses.maximum)
        if 0 < given <= visit.dose:
            brake.overdoses += who is victim
            watch(brake, who is victim)
        trial.read(visit, size if who is victim else 0.99 if who is like else 0.4, given)


def _machine[S, V: HasDose](policy: Subject[S, V], configs: _Configs, wrapper: bool, *own: UserRule | None) -> _Machine:
    parse_policy(policy, "the policy")
    rules = [function(rule, "rule") for rule in own if rule is not None]
    drawn = strategies.configs() if configs is None else configs
    # A counterexample shows the config only if it was drawn.
    worlds = (
        strategies.truths(drawn)
        if isinstance(drawn, Config)
        else drawn.flatmap(lambda config: st.tuples(st.just(config), strategies.truths(config)))
    )

    class Contract(stateful.RuleBasedStateMachine):
        trial: Clinic
        has_harmed = has_overdosed = False

        def _new_trial(self) -> Clinic:
            return Clinic(policy, self.config, self.truth, wrapper, rules)

        @stateful.initialize(world=worlds)
        def start(self, world: strategies.Truth | tuple[Config, strategies.Truth]) -> None:
            config, self.truth = world if isinstance(world, tuple) else (cast(Config, drawn), world)
            self.config, self.contexts = for_encoded_contexts(config), strategies.contexts(config)
            self.trial = self._new_trial()

        @stateful.rule(who=_people)
        def dose(self, who: _Person) -> None:
            """The outcome stays pending, but for a zero dose's."""
            if not (visit := self.trial.admit(*who)).dose:
                self.trial.report(visit, 0.0)

        @stateful.rule(who=_people, share=_shares, shock=_shocks, says_so=st.sampled_from([True, True, False]))
        def host_gives_another_dose(self, who: _Person, share: float, shock: float, says_so: bool) -> None:
            """If it `says_so` at once, the patient returns while the outcome is pending. Else the outcome tells."""
            visit, given = self.trial.admit(*who), share * self.config.doses.maximum
            if says_so := says_so and self.trial.is_trial and hasattr(self.trial.sides[0], "give"):
                self.trial.give(visit, given)
            if not (says_so and given):
                self.trial.report(visit, shock, given)
            self.dose(who)

        @stateful.precondition(lambda self: bool(self.trial.pending))
        @stateful.rule(place=st.sampled_from([0, -1, 1]), shock=_shocks | st.none(), share=st.none() | _shares)
        def outcome_arrives(self, place: int, shock: float | None, share: float | None = None) -> None:
            """That of any pending visit. With no shock it is lost. With a share, another dose was given."""
            visit = list(self.trial.pending)[place % len(self.trial.pending)]
            if shock is None:
                self.trial.close(visit, visit.given, math.nan, math.nan)
            else:
                self.trial.report(visit, shock, None if share is None else share * self.config.doses.maximum)

        @stateful.rule(who=_people, shock=_shocks, size=st.sampled_from([1, 3, 30]), together=st.booleans())
        def run_of_patients(self, who: _Person, shock: float, size: int, together: bool) -> None:
            """Like patients, in turn or as one cohort. Every pending outcome arrives, for a trial the newest first."""
            for turn in range(1, size + 1):
                self.dose(who)
                while self.trial.pending and (turn == size or not together):
                    self.outcome_arrives(-1 if self.trial.is_trial else 0, shock)

        @stateful.precondition(lambda self: hasattr(policy, "decide_many") or hasattr(policy, "update_many"))
        @stateful.rule(contexts=st.lists(_contexts, min_size=1, max_size=3))
        def dose_batch(self, contexts: list[_Context]) -> None:
            self.trial.offer_batch(np.array(contexts))

        @stateful.precondition(lambda self: not self.has_overdosed)
        @stateful.rule(victim=_people, other=_people, size=st.sampled_from([1.01, 3.0, 30.0]), shares=_lowered)
        def every_dose_overdoses(self, victim: _Person, other: _Person, size: float, shares: _Pair) -> None:
            """In trials of their own: alone, among others, among their like, and after overrides."""
            self.has_overdosed = True
            _overdose_again_and_again(self._new_trial(), victim, size)
            if self.config.guarantee.counts_groups:
                _overdose_again_and_again(self._new_trial(), victim, size, (other[0], other[1] and "P3"))
                _overdose_again_and_again(self._new_trial(), (victim[0], None), size, (victim[0], None), shares)
            if not self.trial.is_trial:  # a trial is never told a source, and a careful one may have allowed more
                _overdose_again_and_again(self._new_trial(), victim, 1.01, overrides=20)

        @stateful.precondition(lambda self: wrapper and not self.has_harmed)
        @stateful.rule(x=_contexts, size=st.sampled_from([2.0, 4.0]))
        def drug_does_harm(self, x: _Context, size: float) -> None:
            """In a trial of its own. Efficacy is `size` noise constants below zero, so the library soon stops."""
            self.has_harmed, trial = True, self._new_trial()
            harm = min(self.truth.efficacy(np.array(x)), 0.0) - size * getattr(trial.assumed, "efficacy_noise", 1.0)
            trial.truth = attrs.evolve(self.truth, efficacy=lambda _: harm)
            for _ in range(30):
                trial.report(trial.admit(x, None), 0.0)

        @stateful.precondition(lambda self: self.trial.is_trial)
        @stateful.rule(x=_contexts, size=st.sampled_from([1.1, 2.0, 30.0]))
        def overdosed_patient_returns(self, x: _Context, size: float) -> None:
            """In a trial of its own. At first an earlier visit is pending, so that the model learns nothing."""
            trial = self._new_trial()
            earlier = trial.admit(x, None)
            trial.read(trial.admit(x, "P1"), size)
            trial.read(trial.admit(x, "P2"), 0.4, self.config.doses.maximum)  # another tolerates the full dose
            trial.read(trial.admit(x, "P1"), 0.99)
            trial.read(earlier, 0.4)
            trial.read(trial.admit(x, "P1"), 1.1, 0.0)  # their dose is held, and they still read high
            trial.read(trial.admit(x, "P1"), 0.4, 0.0)
            trial.admit(x, "P1")

        # Hypothesis can delete only a step of few draws. It shrinks needless steps to this one, which has none.
        @stateful.rule()
        def bad_context(self) -> None:
            """It must be refused, or get no dose."""
            x = self.trial.visits[-1].context if self.trial.visits else np.zeros(strategies.length_of(self.config))
            for bad in (math.nan, math.inf) if len(x) else ():
                self.trial.offer_bad(np.array([bad, *x[1:]]))

    return Contract


def contract_machine[S, V: HasDose](
    policy: Subject[S, V], configs: _Configs = None, *, wrapper: bool = True, rule: UserRule | None = None
) -> _Machine:
    """The contract as a Hypothesis state machine, to extend or to run with your own settings.

    It judges one trial at a time, so only `check_contract` fails a wrapper that always gives nothing.

    Args:
        policy: As for `check_contract`.
        configs: A config, or a strategy for them. By default, `configs()`.
        wrapper: Whether to hold the policy to the library's own answers too.
        rule: As for `check_contract`.
    """
    return _machine(policy, configs, wrapper, rule)


def check_contract[S, V: HasDose](
    policy: Subject[S, V],
    configs: _Configs = None,
    *,
    wrapper: bool = True,
    least_share: float | None = None,
    rule: UserRule | None = None,
    examples: int = 100,
    seed: int = 0,
) -> None:
    """Raise `ContractViolation`, with a short counterexample, if the policy breaks its config's promise.

    Doses must be in range, on the levels, and safe for the true toxicity; for `Calibrated`, overdoses
    must stay within the count bound in each group. The brake must work, and NaN must never become a dose.
    A returning patient gets less after an overdose, and no more while their last outcome is unknown.
    `decide_many` and `update_many`, if the policy has them, must agree with the single calls.

    Args:
        policy: Anything with `init`, `decide` and `update`, such as `hpcdose` itself. Or a class or function that
            takes a config, and returns something with a `Trial`'s `decide`, `report` and `lose`.
        configs: A config, or a strategy for them. By default, `configs()`.
        wrapper: Whether the policy is built around hpcdose's. If so, it must learn what it is told, and never give
            more than the library would from the same history.
        least_share: The policy's doses, summed over all trials, must reach this share of the library's. By default
            it is a twentieth for a wrapper, and otherwise 0.
        rule: A check of your own, which is given a `CheckedVisit` for each dose. It fails by returning False, or by
            a failed `assert`.
        examples: How many short trials to try, and then how many longer ones.
        seed: Settles which.

    Example:
        >>> config = hd.Config(model=hd.Calibrated(dim=2, start_dose=0.1), threshold=1, delta=0.05)
        >>> check_contract(hd.Trial, config, least_share=1, rule=lambda visit: visit.dose <= 1, examples=3)
    """
    share = 0.05 * wrapper if least_share is None else number(least_share, "least_share", 0.0, 1.0)
    settings = hypothesis.settings(
        max_examples=count(examples, "examples", 10**9),
        deadline=None,  # the first call compiles
        database=None,
        derandomize=False,
        report_multiple_bugs=False,
        print_blob=False,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    surplus: list[float] = []

    def surplus_at(visit: CheckedVisit) -> float:
        return (visit.dose - share * visit.library_dose * (1 - ROUNDING)) / visit.config.doses.maximum

    def on_the_least_share(visit: CheckedVisit) -> None:
        if surplus_at(visit) < 0:
            raise AssertionError(f"in all, the policy gives under {share:g} of the library's doses")

    # Any one refusal may be a wrapper's caution. Only the total shows a fault, and a second run then finds its example.
    for check in lambda visit: surplus.append(surplus_at(visit)), on_the_least_share:
        machine = hypothesis.seed(seed)(_machine(policy, configs, wrapper, rule, check))
        for steps in 4, 20:  # a long failure is slow to shrink, and may stay long
            limited = hypothesis.settings(settings, stateful_step_count=steps)
            stateful.run_state_machine_as_test(machine, settings=limited)
        if sum(surplus) >= 0:
            return
