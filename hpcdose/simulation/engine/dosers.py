"""How each kind of design doses a block of simulated patients: the oracle, and whatever plays in the loop."""

import bisect
import functools
import math
import numbers
from collections.abc import Callable
from typing import cast

import numpy as np
lazy from scipy.optimize import brentq

from ...arrays import Codes, Floats, Ints, read_only
from ...errors import OutcomeError, refusal, shown
from ...kernels.backend import kernel
from ...kernels.entries import RowsDone
from ...kernels.ledger import UNNAMED, in_turn
from ...kernels.messages import Reason, Source
from ...kernels.rule import ROUNDING_GUARD, fraction_for
from ...policy import Config, check_length, for_encoded_contexts
from ...settings.checks import SMALLEST, generator
from ...trials.trial import Trial
from .. import designs
from ..designs import Custom, Design, FixedDose, HasDose, InExpectation, Oracle, Policy, config_of, credible, id_of
from ..plan import Block, Plan, tells_ids
from ..results.tally import Treated, level_groups
from ..scenarios.outcomes import Computed, NoiseLaw, Tabulated, TrueOutcomes
from ..scenarios.patients import YesOrNo, at_any_dose
from .loop import CompiledModel, Laboratory, Places, Queue, Seen, laboratory_for, play

_MOST_TRIED = 1000  # doses, in the search for the peak of a patient's own efficacy
_NO_REASON = -1
# The oracle's doses, the mean efficacy of each, and that of any other dose.
type Best = tuple[Floats, Floats, Tabulated | Computed]
type Filled = tuple[Floats, Floats, Floats, Codes]  # the last fields of a `Queue`


def best_for(block: Block, config: Config) -> Best:
    """The most helpful dose that is safe, by the truth."""
    patients, maximum = block.patients, config.doses.maximum
    means = patients.efficacy if patients.mean_efficacy is None else patients.mean_efficacy
    for outcome in [Computed(each) for each in (means, patients.toxicity) if callable(each)]:
        for row in {0, len(patients.contexts) // 2, len(patients.contexts) - 1}:
            _check_same(outcome.value_at(row, maximum), outcome.value_at(row, maximum))
    efficacy, limit = at_any_dose(patients, means, "efficacy", maximum), _safe_doses(block, config)
    doses, benefit = limit, efficacy.values_at(limit)
    if callable(means) or means.ndim == 2:  # a lower dose may help more
        for lower in (config.doses.levels or patients.response.doses)[::-1][:_MOST_TRIED]:
            gained = efficacy.values_at(other := np.minimum(limit, lower))
            doses, benefit = np.where(gained > benefit, other, doses), np.maximum(gained, benefit)
    return doses * (benefit >= 0), np.maximum(benefit, 0.0), efficacy


def _check_same(first: float, second: float) -> None:
    if not math.isclose(first, second):
        raise OutcomeError(
            f"an outcome's function gave {first:g} and then {second:g} for one patient and dose; make it repeatable: "
            "draw each patient's own variation beforehand, and put noise in the reading with Response(assay_noise=...)"
        )


def _safe_doses(block: Block, config: Config) -> Floats:
    """The doses at which the planned toxicity first reaches the threshold, rounded down to a level."""
    patients, endpoint, maximum = block.patients, block.endpoints[id(config)], config.doses.maximum
    effects = functools.partial(at_any_dose, patients, name="toxicity", maximum=maximum, direction=endpoint.direction)
    planned, law, levels = effects(block.bounds[id(config)]), patients.response.assay_noise, [0.0, *config.doses.levels]
    allowed = np.ones(len(patients.contexts)) if isinstance(patients, YesOrNo) else endpoint.allowances
    margin = max(law.margin(config.delta), 0.0) if isinstance(law, NoiseLaw) else 0.0
    has_room = allowed > margin + SMALLEST
    allowed[~has_room] = margin + 1.0  # which keeps the arithmetic finite
    if isinstance(planned, Computed):
        rooms = enumerate(((allowed - margin) / ROUNDING_GUARD).tolist())
        doses = np.array([_search(planned, row, room, maximum, levels) for row, room in rooms])
    elif planned.values.shape[1] > 1:
        doses = _crossing(planned.values - (allowed[:, None] - margin) / ROUNDING_GUARD, planned.grid).clip(0, maximum)
    else:
        bound, stated = planned.values[:, 0], patients.mean_toxicity
        if margin:  # τ/g, where g·mean + √((g·(bound − mean))² + margin²) = τ
            has_mean = isinstance(stated, np.ndarray) and stated.ndim == 1
            mean, share = effects(stated).values[:, 0] if has_mean else bound, margin / allowed  # type: ignore[arg-type, union-attr]
            bound = (mean + np.hypot(share * mean, np.sqrt(1 - share**2) * (bound - mean))) / (1 - share**2)
        reached = allowed / np.maximum(planned.at_maximum * ROUNDING_GUARD * bound, allowed)
        if (planned.exponent, planned.saturation) != (1.0, 0.0):
            _to_fractions(reached, planned.exponent, planned.saturation)
        doses = maximum * reached
    return np.where(has_room, np.take(levels, np.searchsorted(levels, doses, "right") - 1) if levels[1:] else doses, 0)


@kernel
def _to_fractions(effects: Floats, exponent: float, saturation: float) -> None:
    for row in range(len(effects)):
        effects[row] = fraction_for(effects[row], exponent, saturation)


def _crossing(excess: Floats, grid: Floats) -> Floats:
    """The dose at which each row first passes zero."""
    rows, high = np.arange(len(excess)), (excess > 0).argmax(axis=1)
    low = np.maximum(high - 1, 0)
    rise = np.where(high > 0, excess[rows, high] - excess[rows, low], np.inf)
    return np.where(excess[rows, high] > 0, grid[low] - excess[rows, low] / rise * (grid[high] - grid[low]), grid[-1])


def _search(toxicity: Computed, row: int, room: float, maximum: float, levels: list[float]) -> float:
    """For a function, which is taken to rise with the dose."""
    excess, slack = functools.cache(lambda dose: toxicity.value_at(row, dose) - room), 1e-9 * maximum
    if levels[1:]:
        return levels[bisect.bisect(levels, 0.0, key=excess) - 1]
    if excess(maximum) <= 0:
        return maximum
    _check_same(excess(maximum) + room, toxicity.value_at(row, maximum))
    return max(float(brentq(excess, 0.0, maximum, xtol=slack, disp=False)) - 2 * slack, 0.0)


class _TrialPlayer:
    """A user's trial in the loop. It is told who each patient is, and gets each outcome as it arrives."""

    def __init__(self, policy: object, config: Config, plan: Plan, task: int, check: Callable[[], None]) -> None:
        self.policy, self.config, self.rounds, self.check = policy, for_encoded_contexts(config), plan.rounds, check
        # Those who are only asked have a stream of their own, so they change no later trial.
        self.rngs = generator(plan.seed, task, 1), generator(plan.seed, task, 3)
        self.open = dict[int, tuple[Floats, HasDose]]()

    def play(self, laboratory: Laboratory | None, queue: Queue, truth: TrueOutcomes, places: Places) -> RowsDone:
        # A list's items are quicker to read and to compute with than an array's.
        queue = queue._replace(rows=queue.rows.tolist(), who=queue.who.tolist())
        endpoint = truth.endpoint._replace(baselines=truth.endpoint.baselines.tolist())
        return play(self, laboratory, queue, truth._replace(noise=truth.noise.tolist(), endpoint=endpoint), places)

    def begin(self) -> None:
        self.trial = designs.start_trial(cast(Callable[[Config], designs.TrialLike[HasDose]], self.policy), self.config)

    def choose(self, now: int, x: Floats, draw: float, who: int) -> tuple[int, float, int]:
        self.check()
        self.open[now] = x, (answer := self.decide(x, who, self.rngs[now >= self.rounds]))
        dose, reason = getattr(answer, "dose", None), getattr(getattr(answer, "decision", answer), "reason", None)
        if not (isinstance(dose, (float, numbers.Real)) and 0.0 <= float(dose) <= self.config.doses.maximum):
            raise OutcomeError(f"your policy's decide must return a `dose` from 0 to the maximum, not {shown(answer)}")
        return 0, float(dose), reason if type(reason) is Reason else _NO_REASON

    def report(self, row: int, latest: Floats, outcome: Seen) -> int:
        (x, visit), (dose, efficacy, reading) = self.open.pop(row), map(float, outcome)
        self.learn(row, x, visit, (dose, efficacy, credible(self.config, x, reading)))
        return 0

    def decide(self, x: Floats, who: int, rng: np.random.Generator) -> HasDose:
        return self.trial.decide(x, patient=id_of(who), **{"rng": rng} if self.config.model.is_random else {})

    def learn(self, row: int, x: Floats, visit: HasDose, outcome: Seen) -> None:
        self.trial.report(visit, toxicity=outcome[2], efficacy=outcome[1])


class _PolicyPlayer(_TrialPlayer):
    """A policy has only `update`, so it gets each outcome when the ledger's rule says that its turn has come."""

    policy: Policy[object]

    def begin(self) -> None:
        self.state, self.head, self.arrived = self.policy.init(self.config), 0, dict[int, tuple[Floats, Seen]]()

    def decide(self, x: Floats, who: int, rng: np.random.Generator) -> HasDose:
        return self.policy.decide(self.state, x, rng=rng)

    def is_pending(self, row: int) -> bool:
        return row not in self.arrived

    def learn(self, row: int, x: Floats, visit: HasDose, outcome: Seen) -> None:
        self.arrived[row] = x, outcome
        first, self.head = self.head, in_turn(self, self.head, self.rounds)
        for context, (dose, efficacy, toxicity) in map(self.arrived.pop, range(first, self.head)):
            self.state = self.policy.update(
                self.state, context, dose=dose, efficacy=efficacy, toxicity=toxicity, source=Source.POLICY
            )


class Doser:
    """Gives one design's doses, block after block, through a task. `check` is called often, and raises to stop it."""

    def __init__(self, design: Design, plan: Plan, task: int, check: Callable[[], None]) -> None:
        self.design, self.config, self.plan, self.task, self.check = design, config_of(design), plan, task, check
        self.rng = generator(plan.seed, task, 1) if self.config.model.is_random else None
        self.player: CompiledModel | _TrialPlayer | None = None
        self.exposures = np.zeros(0)

    def treat(self, block: Block, best: Best) -> Treated:
        patients, (oracle, most_benefit, mean_efficacy), rounds = block.patients, best, self.plan.rounds
        if patients.carry_over and not block.done:
            self.exposures = np.zeros(self.plan.trials_in(self.task) * rounds)
        truth = block.truth(self.config.doses.maximum, block.endpoints[id(self.config)], self.exposures)
        # For each trial that ends here, the latest patient in each group stands for one more.
        latest = np.maximum.accumulate(level_groups(self.plan, self.config, block) * np.arange(len(oracle)), axis=1)
        asked = latest[:, -(block.done + 1) % rounds :: rounds].T
        if isinstance(self.design, FixedDose | Oracle):
            dose = oracle if isinstance(self.design, Oracle) else np.full_like(oracle, self.design.dose)
            (efficacy, toxicity), reason = truth.outcomes_at(dose), np.full(len(dose), _NO_REASON, np.int8)
            final = dose[asked]
        else:
            (dose, efficacy, toxicity, reason), final = self.play(block, truth, asked)
        benefit = efficacy if patients.mean_efficacy is None else mean_efficacy.values_at(dose)
        overdosed = truth.endpoint.is_overdose(toxicity)
        return Treated(dose, overdosed, benefit, most_benefit, oracle, efficacy, toxicity, reason, asked, final)

    def play(self, block: Block, truth: TrueOutcomes, asked: Ints) -> tuple[Filled, Floats]:
        """What each round came to, and the doses for new patients like those `asked` at the end of each trial."""
        x, ids, (ends, each) = self._seen(block.patients.contexts), block.patients.patient, asked.shape
        rows, rounds = np.arange(len(x)), self.plan.rounds
        is_named = ids is not None and tells_ids(self.design, self.plan.scenario)
        who = np.array(ids) if is_named else np.full(len(x), UNNAMED)
        draws = self.rng.standard_normal(len(x)) if self.rng else np.zeros(len(x))
        after = np.repeat(rounds * np.arange(1, ends + 1) - block.done % rounds, each)
        if asked.size:
            rows, who = np.insert(rows, after, asked.ravel()), np.insert(who, after, UNNAMED)
            x, draws = read_only(x.take(rows, axis=0)), np.insert(draws, after, 0.0)
        filled = np.empty(len(x)), np.empty(len(x)), np.empty(len(x)), np.empty(len(x), np.int8)
        has_functions = Computed in (type(truth.efficacy), type(truth.toxicity))
        if self.player is None:
            self.laboratory = laboratory_for(self.plan, truth.endpoint, each, is_named=is_named)
            self.player = self._player(x, each, has_functions=has_functions)
        elif has_functions and isinstance(self.player, CompiledModel):
            raise OutcomeError("the scenario's blocks differ; give outcomes as functions in all, or in none")
        places = block.done % rounds, rounds, rounds + each
        status, about = self.player.play(self.laboratory, Queue(x, rows, who, draws, *filled), truth, places)
        if status:
            raise refusal(status, f"patient {about + 1} of a simulated trial")
        after += np.arange(asked.size)
        dosed = cast(Filled, [np.delete(column, after) for column in filled]) if asked.size else filled
        return dosed, filled[0][after].reshape(asked.shape)

    def _seen(self, contexts: Floats) -> Floats:
        """Without their last entries, if those are only there for another design, or this one takes none."""
        own, width, is_ours = self.config._setup.length, contexts.shape[1], not isinstance(self.design, Custom)
        others = {(other.model.dim, other._setup.length) for other in map(config_of, self.plan.designs.values())}
        if own is not None and own < width and ((own == 0 and is_ours) or (own, width) in others):
            return read_only(contexts[:, :own].copy())
        if is_ours:
            check_length(self.config, width)
        return contexts

    def _player(self, x: Floats, asked: int, *, has_functions: bool) -> CompiledModel | _TrialPlayer:
        config = self.design.unguarded() if isinstance(self.design, InExpectation) else self.config
        policy = self.design.policy if isinstance(self.design, Custom) else Trial if has_functions else None
        if policy is None:
            most_open = max(len(self.laboratory.waiting), asked) if self.laboratory else 1
            return CompiledModel(config, x, self.plan.rounds, most_open, self.check)
        kind = _PolicyPlayer if isinstance(policy, Policy) else _TrialPlayer
        return kind(policy, config, self.plan, self.task, self.check)
