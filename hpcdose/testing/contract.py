"""One contract for any policy, as a state machine of late, lost and overridden visits."""

from typing import TypeAlias, cast

import hypothesis
import numpy as np
from hypothesis import stateful
from hypothesis import strategies as st

from ..policy.config import Config, for_encoded_contexts
from ..settings.checks import count
from ..simulation.designs import Policy, parse_policy
from . import strategies
from .clinic import Clinic, Comparison
from .drivers import S, Subject, V, driver_of

_Configs: TypeAlias = Config | st.SearchStrategy[Config] | None
_World: TypeAlias = strategies.Truth | tuple[Config, strategies.Truth]
_Context: TypeAlias = tuple[float, ...]
# Over all its trials, a wrapper must give this share of what the library would.
_LEAST_SHARE = 0.05

_contexts = st.runner().flatmap(lambda machine: machine.contexts)
_ids = st.sampled_from([None, "P1", "P2"])
_shocks = st.sampled_from([0.0, -1.0, 1.0, -0.5, 0.5])
_places = st.sampled_from([0, -1, 1])


def _machine(
    policy: Subject[S, V], configs: _Configs, comparison: Comparison | None
) -> type[stateful.RuleBasedStateMachine]:
    parse_policy(policy, "the policy")
    drawn = strategies.configs() if configs is None else configs
    # A counterexample shows the config only if it was drawn.
    worlds: st.SearchStrategy[_World] = (
        strategies.truths(drawn)
        if isinstance(drawn, Config)
        else drawn.flatmap(lambda config: st.tuples(st.just(config), strategies.truths(config)))
    )

    class Contract(stateful.RuleBasedStateMachine):
        trial: Clinic
        has_harmed = has_overdosed = False

        def _new_trial(self) -> Clinic:
            return Clinic(driver_of(policy, self.config), self.config, self.truth, comparison)

        @stateful.initialize(world=worlds)
        def start(self, world: _World) -> None:
            config, self.truth = world if isinstance(world, tuple) else (cast(Config, drawn), world)
            self.config = for_encoded_contexts(config)
            self.trial, self.contexts = self._new_trial(), strategies.contexts(self.config)

        @stateful.rule(context=_contexts, patient=_ids)
        def dose(self, context: _Context, patient: str | None = None) -> None:
            """The outcome stays pending, but for a zero dose's."""
            if not (visit := self.trial.admit(np.array(context), patient)).dose:
                self.trial.close(visit, self.trial.outcome(visit, 0.0))

        @stateful.rule(context=_contexts, patient=_ids, share=st.sampled_from([1.0, 0.5, 0.0, 0.01]), shock=_shocks)
        def override(self, context: _Context, patient: str | None, share: float, shock: float) -> None:
            """A clinician gives this share of the full dose, whatever was decided."""
            visit = self.trial.admit(np.array(context), patient)
            self.trial.close(visit, self.trial.outcome(visit, shock, share * self.config.doses.maximum))

        @stateful.precondition(lambda self: bool(self.trial.pending))
        @stateful.rule(place=_places, shock=_shocks, share=st.sampled_from([None, None, 1.0, 0.0]))
        def outcome_arrives(self, place: int, shock: float, share: float | None = None) -> None:
            """That of any pending visit. With a share, it turns out that another dose was given."""
            visit = self.trial.pending[place % len(self.trial.pending)]
            given = None if share is None else share * self.config.doses.maximum
            self.trial.close(visit, self.trial.outcome(visit, shock, given))

        @stateful.precondition(lambda self: bool(self.trial.pending))
        @stateful.rule(place=_places)
        def outcome_is_lost(self, place: int) -> None:
            self.trial.close(self.trial.pending[place % len(self.trial.pending)], None)

        @stateful.rule(
            context=_contexts, patient=_ids, shock=_shocks, size=st.sampled_from([1, 3, 30]), together=st.booleans()
        )
        def run_of_patients(
            self, context: _Context, patient: str | None, shock: float, size: int, together: bool
        ) -> None:
            """Like patients, in turn or as one cohort. Every pending outcome arrives, the newest first."""
            for turn in range(1, size + 1):
                self.dose(context, patient)
                while self.trial.pending and (turn == size or not together):
                    self.outcome_arrives(-1, shock)

        @stateful.precondition(lambda self: hasattr(policy, "decide_many"))
        @stateful.rule(contexts=st.lists(_contexts, min_size=1, max_size=3))
        def dose_batch(self, contexts: list[_Context]) -> None:
            self.trial.driver.try_batch(np.array(contexts))

        @stateful.precondition(lambda self: not self.has_overdosed)
        @stateful.rule(
            victim=st.tuples(_contexts, _ids),
            others=st.tuples(_contexts, st.sampled_from([None, "P3"])),
            size=st.sampled_from([1.01, 3.0, 30.0]),
        )
        def every_dose_overdoses(
            self, victim: tuple[_Context, str | None], others: tuple[_Context, str | None], size: float
        ) -> None:
            """In trials of their own: alone, among the others, and after overrides."""
            self.has_overdosed, who = True, (np.array(victim[0]), victim[1])
            self._new_trial().overdose(who, None, size)
            if self.config.guarantee.counts_groups:
                self._new_trial().overdose(who, (np.array(others[0]), others[1]), size)
            if isinstance(policy, Policy):  # a trial is never told a source, and a careful one may have allowed more
                self._new_trial().overdose(who, None, size, overrides=20)

        @stateful.precondition(lambda self: comparison is not None and not self.has_harmed)
        @stateful.rule(context=_contexts, size=st.sampled_from([2.0, 4.0]))
        def drug_does_harm(self, context: _Context, size: float) -> None:
            """In a trial of its own."""
            self.has_harmed = True
            self._new_trial().harm(np.array(context), size)

        @stateful.precondition(lambda self: self.trial.driver.knows_patients)
        @stateful.rule(context=_contexts, size=st.sampled_from([1.1, 2.0]))
        def overdosed_patient_returns(self, context: _Context, size: float) -> None:
            """In a trial of its own."""
            self._new_trial().bring_back(np.array(context), size)

        # Hypothesis can delete only a step of few draws. It shrinks needless steps to this one, which has none.
        @stateful.rule()
        def bad_context(self) -> None:
            """It must be refused, or get no dose."""
            self.trial.offer_bad_context()

    return Contract


def contract_machine(
    policy: Subject[S, V], configs: _Configs = None, *, wrapper: bool = True
) -> type[stateful.RuleBasedStateMachine]:
    """The contract as a Hypothesis state machine, to extend or to run with your own settings.

    It judges one trial at a time, so only `check_contract` fails a wrapper that always gives nothing.

    Args:
        policy: As for `check_contract`.
        configs: A config, or a strategy for them. By default, `configs()`.
        wrapper: Whether to hold the policy to the library's own answers too.
    """
    return _machine(policy, configs, Comparison() if wrapper else None)


def check_contract(
    policy: Subject[S, V], configs: _Configs = None, *, wrapper: bool = True, examples: int = 100, seed: int = 0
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
        wrapper: Whether the policy is built around hpcdose's. If so, it must learn what it is told, never give more
            than the library would from the same history, and give at least a twentieth as much in all.
        examples: How many short trials to try, and then how many longer ones.
        seed: Settles which.

    Example:
        >>> config = hd.Config(model=hd.Calibrated(dim=2, start_dose=0.1), threshold=1, delta=0.05)
        >>> check_contract(hd.Trial, config, examples=3)
    """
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

    def run(comparison: Comparison | None) -> None:
        machine = hypothesis.seed(seed)(_machine(policy, configs, comparison))
        for steps in (4, 20):  # a long failure is slow to shrink, and may stay long
            stateful.run_state_machine_as_test(
                machine, settings=hypothesis.settings(settings, stateful_step_count=steps)
            )

    run(totals := Comparison() if wrapper else None)
    # Any one refusal may be a wrapper's caution. Only the totals show a fault, and a second run then finds its example.
    if totals is not None and totals.given < _LEAST_SHARE * totals.allowed:
        run(Comparison(least_share=_LEAST_SHARE))
