"""How each kind of design doses a block of simulated patients: the oracle, and whatever plays in the loop."""

import bisect
import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from ...arrays import Floats, Ints, read_only
from ...errors import OutcomeError, refusal, shown
from ...kernels.backend.compile import kernel
from ...kernels.codes import Reason, Source
from ...kernels.entries import RowsDone
from ...kernels.ledger import UNNAMED, in_turn
from ...kernels.rule import ROUNDING_GUARD, fraction_for, round_down
from ...policy.batch import NO_DRAWS
from ...policy.config import Config, for_encoded_contexts
from ...policy.inputs import check_length
from ...settings.checks import SMALLEST, generator
from ...trials.trial import Trial
from ..designs import (
    Custom,
    Design,
    FixedDose,
    HasDose,
    InExpectation,
    Oracle,
    Policy,
    TrialLike,
    config_of,
    credible,
    id_of,
    start_trial,
)
from ..plan import Plan
from ..results.tally import NO_REASON, Log
from ..scenarios.outcomes import Computed, Endpoint, Tabulated, TrueOutcomes
from ..scenarios.patients import Patients, YesOrNo, assay_law, bound_of, efficacy_of, endpoint_of, toxicity_of
from .loop import CompiledModel, Laboratory, Places, Queue, play, report, send

_MOST_TRIED = 1000  # doses, in the search for the peak of a patient's own efficacy


class Best(NamedTuple):
    """The oracle's doses and the mean efficacy of each. `efficacy` gives the mean at any other dose."""

    doses: Floats
    benefit: Floats
    efficacy: Tabulated | Computed
    endpoint: Endpoint


def best_for(patients: Patients, config: Config) -> Best:
    """The most helpful dose that is safe, by the truth."""
    means, maximum = (
        patients.efficacy if patients.mean_efficacy is None else patients.mean_efficacy,
        config.doses.maximum,
    )
    for outcome in [Computed(each) for each in (means, patients.toxicity) if callable(each)]:
        for row in {0, len(patients.contexts) // 2, len(patients.contexts) - 1}:
            _check_same(outcome.value_at(row, maximum), outcome.value_at(row, maximum))
    endpoint = endpoint_of(config, patients.contexts)
    efficacy, limit = efficacy_of(patients, means, maximum), _safe_doses(patients, config, endpoint)
    doses, benefit = limit, efficacy.values_at(limit)
    if callable(means) or means.ndim == 2:  # a lower dose may help more
        for lower in (config.doses.levels or patients.response.doses)[::-1][:_MOST_TRIED]:
            other = np.minimum(limit, lower)
            gained = efficacy.values_at(other)
            doses, benefit = np.where(gained > benefit, other, doses), np.maximum(gained, benefit)
    return Best(doses * (benefit >= 0), np.maximum(benefit, 0.0), efficacy, endpoint)


def _check_same(first: float, second: float) -> None:
    if not math.isclose(first, second, rel_tol=1e-9):
        raise OutcomeError(
            f"an outcome's function gave {first:g} and then {second:g} for one patient and dose; make it repeatable: "
            "draw each patient's own variation beforehand, and put noise in the reading with Response(assay_noise=...)"
        )


def _safe_doses(patients: Patients, config: Config, endpoint: Endpoint) -> Floats:
    """The doses at which the planned toxicity first reaches the threshold, rounded down to a level."""
    maximum, levels, law = config.doses.maximum, np.array(config.doses.levels, float), assay_law(patients.response)
    planned = toxicity_of(patients, bound_of(patients, config), maximum, endpoint)
    allowed = 1.0 if isinstance(patients, YesOrNo) else endpoint.allowances()
    margin = 0.0 if law is None else max(law.margin(config.delta), 0.0)
    has_room = allowed > margin + SMALLEST
    allowed = np.where(has_room, allowed, margin + 1.0)  # which keeps the arithmetic finite
    room = (allowed - margin) / ROUNDING_GUARD
    if isinstance(planned, Computed):
        rooms = np.broadcast_to(room, len(patients.contexts)).tolist()
        doses = np.array([_search(planned, row, each, maximum, levels) for row, each in enumerate(rooms)])
    elif planned.values.shape[1] > 1:
        doses = np.minimum(_crossing(planned.values - room[..., None], planned.grid), maximum)
    else:
        bound, stated = planned.values[:, 0], patients.mean_toxicity
        if margin:
            mean = planned if stated is None else toxicity_of(patients, stated, maximum, endpoint)
            means = mean.values[:, 0] if isinstance(mean, Tabulated) and mean.values.shape[1] == 1 else bound
            bound = _allowing_for(margin / allowed, means, bound - means)
        fractions = allowed / np.maximum(planned.at_maximum * ROUNDING_GUARD * bound, allowed)
        if not planned.is_proportional:
            _invert(fractions, planned.exponent, planned.saturation)
        doses = maximum * fractions
    if len(levels):
        _round_down(doses, levels)
    return doses if np.all(has_room) else np.where(has_room, doses, 0.0)


def _allowing_for(share: Floats, mean: Floats, margin: Floats) -> Floats:
    """τ/g, where g·mean + √((g·margin)² + (share·τ)²) = τ: the bound that also allows for assay noise."""
    rest = 1 - share**2
    return np.asarray((mean + np.hypot(share * mean, np.sqrt(rest) * margin)) / rest, float)


@kernel
def _invert(effects: Floats, exponent: float, saturation: float) -> None:
    """Turn each effect into the fraction of the maximum dose that has it."""
    for row in range(len(effects)):
        effects[row] = fraction_for(effects[row], exponent, saturation)


@kernel
def _round_down(doses: Floats, levels: Floats) -> None:
    for row in range(len(doses)):
        doses[row] = round_down(doses[row], levels)


def _crossing(excess: Floats, grid: Floats) -> Floats:
    """The dose at which each row first passes zero."""
    over = excess > 0
    rows, high = np.arange(len(excess)), over.argmax(axis=1)
    low = np.maximum(high - 1, 0)
    rise = np.where(high > 0, excess[rows, high] - excess[rows, low], np.inf)
    doses = grid[low] - excess[rows, low] / rise * (grid[high] - grid[low])
    return np.asarray(np.where(over.any(axis=1), doses, grid[-1]), float)


def _search(toxicity: Computed, row: int, room: float, maximum: float, levels: Floats) -> float:
    """For a function, which is taken to rise with the dose."""
    from scipy.optimize import brentq  # slow to import

    def excess(dose: float) -> float:
        return toxicity.value_at(row, dose) - room

    if len(levels):
        safe = bisect.bisect(levels, 0.0, key=excess)
        return float(levels[safe - 1]) if safe else 0.0
    if (top := toxicity.value_at(row, maximum)) <= room:
        return maximum

    def bracketed(dose: float) -> float:
        if dose < maximum:
            return excess(dose)
        _check_same(top, toxicity.value_at(row, dose))
        return top - room

    slack = 1e-9 * maximum
    return max(float(brentq(bracketed, 0.0, maximum, xtol=slack, disp=False)) - 2 * slack, 0.0)


class _PythonPlayer:
    """What a user's policy needs to play in the loop. `count` is how many of this trial's patients it has met."""

    def __init__(
        self,
        policy: object,
        config: Config,
        laboratory: Laboratory,
        rngs: Sequence[np.random.Generator],
        check: Callable[[], None],
    ) -> None:
        self.policy, self.config = cast(Policy[object], policy), for_encoded_contexts(config)
        self.laboratory, self.rngs, self.check = laboratory, rngs, check
        self.maximum, self.is_prompt, self.count = config.doses.maximum, laboratory.is_prompt, 0

    def take_turn(self) -> np.random.Generator:
        """Those who are asked after a trial has closed have a stream of their own, so they change no later trial."""
        self.check()
        self.count += 1
        return self.rngs[self.count > self.laboratory.closes_after]

    def chosen(self, answer: object, decision: object) -> tuple[int, float, int]:
        dose, reason = getattr(answer, "dose", None), getattr(decision, "reason", None)
        if not ((type(dose) is float or isinstance(dose, numbers.Real)) and 0.0 <= float(dose) <= self.maximum):
            raise OutcomeError(f"your policy's decide must return a `dose` from 0 to the maximum, not {shown(answer)}")
        return 0, float(dose), reason if type(reason) is Reason else NO_REASON

    def receive(self, now: int, x: Floats, outcome: tuple[float, float, float]) -> tuple[int, int]:
        if outcome[2] < 0.0:
            outcome = *outcome[:2], credible(self.config, x, outcome[2])
        return (report(self, now, *outcome), now) if self.is_prompt else send(self, self.laboratory, now, outcome)

    def play(self, queue: Queue, truth: TrueOutcomes, log: Log, places: Places) -> RowsDone:
        contexts = read_only(queue.x.copy())  # the scenario may refill its own
        lists = Queue(contexts, [], queue.who.tolist(), queue.rows.tolist())  # type: ignore[arg-type]
        return play(self, lists, truth, log, places)


class _TrialPlayer(_PythonPlayer):
    """A trial is told who each patient is, and gets each outcome as it arrives."""

    def begin(self) -> None:
        start = cast(Callable[[Config], TrialLike[HasDose]], self.policy)
        self.trial, self.open, self.count = start_trial(start, self.config), dict[int, HasDose](), 0

    def choose(self, x: Floats, draw: float, who: int) -> tuple[int, float, int]:
        row, rng = self.count, self.take_turn()
        options = {"rng": rng} if self.config.model.is_random else {}
        self.open[row] = visit = self.trial.decide(x, patient=id_of(who), **options)
        return self.chosen(visit, getattr(visit, "decision", visit))

    def report(self, row: int, dose: float, efficacy: float, toxicity: float) -> int:
        self.trial.report(self.open.pop(row), toxicity=float(toxicity), efficacy=float(efficacy))
        return 0


class _PolicyPlayer(_PythonPlayer):
    """A policy has only `update`, so it gets each outcome when the ledger's rule says that its turn has come."""

    def begin(self) -> None:
        self.state, self.count, self.head = self.policy.init(self.config), 0, 0
        self.contexts, self.outcomes = dict[int, Floats](), dict[int, tuple[float, float, float]]()

    def choose(self, x: Floats, draw: float, who: int) -> tuple[int, float, int]:
        self.contexts[self.count] = x
        decision = self.policy.decide(self.state, x, rng=self.take_turn())
        return self.chosen(decision, decision)

    def is_pending(self, row: int) -> bool:
        return row not in self.outcomes

    def report(self, row: int, dose: float, efficacy: float, toxicity: float) -> int:
        self.outcomes[row] = float(dose), float(efficacy), float(toxicity)
        first, self.head = self.head, in_turn(self, self.head, self.count)
        for row in range(first, self.head):
            x, (dose, efficacy, toxicity) = self.contexts.pop(row), self.outcomes.pop(row)
            self.state = self.policy.update(
                self.state, x, dose=dose, efficacy=efficacy, toxicity=toxicity, source=Source.POLICY
            )
        return 0


def _laboratory(config: Config, plan: Plan, endpoint: Endpoint) -> Laboratory:
    delay, usual = plan.delay, float(np.median(endpoint.baselines)) if len(endpoint.baselines) else 0.0
    above = (usual + config.threshold) / 2 if delay.above is None else delay.above
    most_open = min(delay.patients + delay.extra + plan.cohort, plan.rounds)
    return Laboratory(
        cohort=plan.cohort,
        wait=delay.patients,
        late_wait=delay.patients + delay.extra,
        direction=endpoint.direction,
        late_above=endpoint.direction * above if delay.extra else math.inf,
        closes_after=plan.rounds + (not plan.reports_levels(config)),
        waiting=np.zeros((1 << (most_open - 1).bit_length(), 3)),
    )


class Doser:
    """Gives one design's doses, block after block, through a task. `check` is called often, and raises to stop it."""

    def __init__(self, design: Design, plan: Plan, task: int, check: Callable[[], None]) -> None:
        self.design = design.unguarded() if isinstance(design, InExpectation) else design
        self.config, self.plan, self.task, self.check = config_of(self.design), plan, task, check
        self.player: CompiledModel | _PythonPlayer | None = None

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        return generator(self.plan.seed, self.task, 1)

    def __call__(
        self, x: Floats, who: Ints, truth: TrueOutcomes, oracle: Floats, played: int, asked: Ints
    ) -> tuple[Log, Floats]:
        """Dose a block that starts `played` rounds into a trial.

        `asked` has a row for each trial that ends in the block. Returned with the log are the doses that new patients
        like those would get, once all of that trial's outcomes are in.
        """
        if isinstance(self.design, FixedDose | Oracle):
            doses = oracle if isinstance(self.design, Oracle) else np.full_like(oracle, self.design.dose)
            reasons = np.full(len(doses), NO_REASON, np.int8)
            return Log(doses, truth.efficacy.values_at(doses), truth.readings_at(doses), reasons), doses[asked]
        rounds, rows, draws = self.plan.rounds, np.arange(len(x)), NO_DRAWS
        player = self._player_for(x, who, truth, asked.shape[1])
        if isinstance(player, CompiledModel) and self.config.model.is_random:
            draws = self.rng.standard_normal(len(x))
        if asked.size:
            after = np.repeat(rounds - played + rounds * np.arange(len(asked)), asked.shape[1])
            rows = np.insert(rows, after, asked.ravel())
            who = np.insert(who, after, UNNAMED) if len(who) else who
            x, draws = x.take(rows, axis=0), np.insert(draws, after, 0.0) if len(draws) else draws
        queue, places = Queue(x, read_only(draws), read_only(who), rows), (played, rounds, rounds + asked.shape[1])
        dose, efficacy, toxicity = np.empty((3, len(x)))
        log = Log(dose, efficacy, toxicity, np.empty(len(x), np.int8))
        status, about = player.play(queue, truth, log, places)
        if status:
            raise refusal(status, f"patient {about + 1} of a simulated trial")
        if not asked.size:
            return log, np.empty(asked.shape)
        is_dosed = np.ones(len(x), bool)
        is_dosed[after + np.arange(asked.size)] = False
        return log.of(is_dosed), dose[~is_dosed].reshape(asked.shape)

    def _player_for(self, x: Floats, who: Ints, truth: TrueOutcomes, asked: int) -> CompiledModel | _PythonPlayer:
        """The task's first block settles who plays."""
        has_functions = Computed in (type(truth.efficacy), type(truth.toxicity))
        policy = self.design.policy if isinstance(self.design, Custom) else Trial if has_functions else None
        if not isinstance(self.design, Custom):
            check_length(self.config, x.shape[1])
        if self.player is None:
            laboratory = _laboratory(self.config, self.plan, truth.endpoint)
            if policy is None:
                self.player = CompiledModel(
                    self.config, laboratory, x, self.plan.rounds, asked, self.check, named=len(who) > 0
                )
            else:
                kind = _PolicyPlayer if isinstance(policy, Policy) else _TrialPlayer
                rngs = self.rng, generator(self.plan.seed, self.task, 3)
                self.player = kind(policy, self.config, laboratory, rngs, self.check)
        elif has_functions and isinstance(self.player, CompiledModel):
            raise OutcomeError("the scenario's blocks differ; give outcomes as functions in all, or in none")
        return self.player
