"""Plays a user's own policy. This is Python, and each call costs as much as the policy's own, so there are few."""

import collections
import numbers
from collections.abc import Callable
from typing import cast

import numpy as np

from ..arrays import Floats, read_only
from ..errors import OutcomeError, shown
from ..kernels.codes import Reason, Source
from ..kernels.ledger import UNNAMED
from ..policy.batch import NO_DRAWS
from ..policy.config import Config, for_encoded_contexts
from .designs import Custom
from .loop import NO_REASON, NOBODY, Block, Laboratory, Log, empty_log, play, send
from .outcomes import Computed, Tabulated, in_python
from .protocols import HasDose, Patients, Policy, TrialLike, start_trial


def _dose_of(decision: object, maximum: float) -> float:
    dose = getattr(decision, "dose", None)
    if not (isinstance(dose, numbers.Real) and 0.0 <= float(dose) <= maximum):
        raise OutcomeError(f"your policy's decide must return a `dose` from 0 to the maximum, not {shown(decision)}")
    return float(dose)


def id_of(who: int) -> str | None:
    return None if who == UNNAMED else f"P{who + 1}"


class PolicyDoser:
    """A policy has only `update`, so it gets each outcome in its turn: once all before it have arrived too."""

    def __init__(
        self, design: Custom, rounds: int, laboratory: Laboratory, rng: np.random.Generator, check: Callable[[], None]
    ) -> None:
        self.config, self.policy = for_encoded_contexts(design.config), cast(Policy[object], design.policy)
        self.rounds, self.laboratory, self.rng, self.check = rounds, laboratory, rng, check
        self.state: object = None
        self.waiting = collections.deque[tuple[int, Floats, float, float, float]]()

    def __call__(self, patients: Patients, truth: Tabulated | Computed, oracle: Floats, played: int) -> Log:
        decide, update, outcome_at, own = self.policy.decide, self.policy.update, in_python(truth), Source.POLICY
        state, waiting, rng, maximum = self.state, self.waiting, self.rng, self.config.doses.maximum
        cohort, wait, late_wait, late_above, _ = self.laboratory
        prompt, rounds = cohort == 1 and late_wait == 0, self.rounds
        columns: list[float] = []
        reasons = np.full(len(oracle), NO_REASON, np.int8)
        for row, x in enumerate(read_only(patients.contexts.copy())):  # the scenario may refill its own
            if not row & 15:
                self.check()
            if played == 0:
                state = self.policy.init(self.config)
                waiting.clear()
            decision = decide(state, x, rng=rng)
            dose = getattr(decision, "dose", None)
            if type(dose) is not float or not 0.0 <= dose <= maximum:
                dose = _dose_of(decision, maximum)
            if type(reason := getattr(decision, "reason", None)) is Reason:
                reasons[row] = reason
            efficacy, toxicity = outcome_at(row, dose)
            columns += dose, efficacy, toxicity
            if prompt:
                state = update(state, x, dose=dose, efficacy=efficacy, toxicity=toxicity, source=own)
            else:  # a result is read at the end of a cohort, as in `loop.send`
                ready = played + (late_wait if toxicity > late_above else wait)
                waiting.append((ready - ready % cohort + cohort - 1 if dose else played, x, dose, efficacy, toxicity))
                while waiting and waiting[0][0] <= played:
                    _, x, dose, efficacy, toxicity = waiting.popleft()
                    state = update(state, x, dose=dose, efficacy=efficacy, toxicity=toxicity, source=own)
            played = played + 1 if played + 1 < rounds else 0
        self.state = state
        doses, efficacies, toxicities = np.array(columns).reshape(-1, 3).T.copy()
        return Log(doses, efficacies, toxicities, reasons)


class TrialDoser:
    """A trial is told who each patient is, and gets each outcome as it arrives. It plays in the Python loop."""

    trial: TrialLike[HasDose]

    def __init__(
        self, design: Custom, rounds: int, laboratory: Laboratory, rng: np.random.Generator, check: Callable[[], None]
    ) -> None:
        self.config = for_encoded_contexts(design.config)
        self.start = cast(Callable[[Config], TrialLike[HasDose]], design.policy)
        self.rounds, self.laboratory, self.check = rounds, laboratory, check
        self.options = {"rng": rng} if self.config.model.is_random else {}
        self.open: dict[int, HasDose] = {}

    def __call__(self, patients: Patients, truth: Tabulated | Computed, oracle: Floats, played: int) -> Log:
        who, log = NOBODY if patients.patient is None else patients.patient, empty_log(len(oracle))
        play(self, Block(read_only(patients.contexts.copy()), NO_DRAWS, who), truth, log, played, self.rounds)
        return log

    def begin(self) -> None:
        self.trial, self.open = start_trial(self.start, self.config), {}

    def choose(self, x: Floats, draw: float, who: int) -> tuple[int, float, int]:
        self.check()
        self.latest = visit = self.trial.decide(x, patient=id_of(who), **self.options)
        reason = getattr(getattr(visit, "decision", visit), "reason", None)
        return 0, _dose_of(visit, self.config.doses.maximum), reason if type(reason) is Reason else NO_REASON

    def receive(self, now: int, x: Floats, outcome: tuple[float, float, float]) -> tuple[int, int]:
        self.open[now] = self.latest
        return send(self, self.laboratory, now, outcome)

    def report(self, row: int, dose: float, efficacy: float, toxicity: float) -> int:
        self.trial.report(self.open.pop(row), toxicity=float(toxicity), efficacy=float(efficacy))
        return 0
