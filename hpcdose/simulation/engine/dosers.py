"""How each kind of design doses a block of simulated patients: the oracle, and whatever plays in the loop."""

import bisect
import functools
import math
import numbers
from collections.abc import Callable
from typing import cast

import attrs
import numpy as np
lazy from scipy.optimize import brentq

from ...arrays import Codes, Floats, Ints, read_only
from ...errors import OutcomeError, refusal, shown
from ...kernels.backend.compile import kernel
from ...kernels.codes import Reason, Source
from ...kernels.entries import RowsDone
from ...kernels.ledger import UNNAMED, in_turn
from ...kernels.rule import ROUNDING_GUARD, fraction_for
from ...policy.config import Config, context_length, for_encoded_contexts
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
from ..plan import Block, Plan, tells_ids
from ..results.tally import Treated, level_groups
from ..scenarios.outcomes import Computed, NoiseLaw, Tabulated, TrueOutcomes
from ..scenarios.patients import YesOrNo, at_any_dose
from .loop import CompiledModel, Laboratory, Places, Queue, Seen, play

_MOST_TRIED = 1000  # doses, in the search for the peak of a patient's own efficacy
_NO_REASON = -1
# The oracle's doses, the mean efficacy of each, and that of any other dose.
type Best = tuple[Floats, Floats, Tabulated | Computed]


def best_for(block: Block, config: Config) -> Best:
    """The most helpful dose that is safe, by the truth."""
    patients, maximum = block.patients, config.doses.maximum
    means = patients.efficacy if patients.mean_efficacy is None else patients.mean_efficacy
    for outcome in [Computed(each) for each in (means, patients.toxicity) if callable(each)]:
        for row in {0, len(patients.contexts) // 2, len(patients.contexts) - 1}:
            if not math.isclose(outcome.value_at(row, maximum), outcome.value_at(row, maximum)):
                raise OutcomeError(
                    "an outcome's function gave two answers for one patient and dose; make it repeatable: draw each "
                    "patient's own variation beforehand, and put noise in the reading with Response(assay_noise=...)"
                )
    efficacy, limit = at_any_dose(patients, means, "efficacy", maximum), _safe_doses(block, config)
    doses, benefit = limit, efficacy.values_at(limit)
    if callable(means) or means.ndim == 2:  # a lower dose may help more
        for lower in (config.doses.levels or patients.response.doses)[::-1][:_MOST_TRIED]:
            gained = efficacy.values_at(other := np.minimum(limit, lower))
            doses, benefit = np.where(gained > benefit, other, doses), np.maximum(gained, benefit)
    return doses * (benefit >= 0), np.maximum(benefit, 0.0), efficacy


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
        doses = maximum * (reached if planned[-2:] == (1.0, 0.0) else _fractions_for(reached, *planned[-2:]))
    return has_room * (np.take(levels, np.searchsorted(levels, doses, "right") - 1) if levels[1:] else doses)


@kernel
def _fractions_for(effects: Floats, exponent: float, saturation: float) -> Floats:
    for row in range(len(effects)):
        effects[row] = fraction_for(effects[row], exponent, saturation)
    return effects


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
    return (
        maximum if excess(maximum) <= 0 else max(brentq(excess, 0.0, maximum, xtol=slack, disp=False) - 2 * slack, 0.0)
    )


class _TrialPlayer:
    """A user's trial in the loop. It is told who each patient is, and gets each outcome as it arrives."""

    def __init__(self, policy: object, config: Config, plan: Plan, task: int, check: Callable[[], None]) -> None:
        self.policy, self.config, self.rounds, self.check = policy, for_encoded_contexts(config), plan.rounds, check
        # Those who are only asked have a stream of their own, so they change no later trial.
        self.rngs = generator(plan.seed, task, 1), generator(plan.seed, task, 3)
        self.open = dict[int, tuple[Floats, HasDose]]()

    def play(self, laboratory: Laboratory | None, queue: Queue, truth: TrueOutcomes, places: Places) -> RowsDone:
        lists = queue._replace(rows=queue.rows.tolist(), who=queue.who.tolist())
        return play(self, laboratory, lists, truth, places)

    def begin(self) -> None:
        self.trial = start_trial(cast(Callable[[Config], TrialLike[HasDose]], self.policy), self.config)

    def choose(self, now: int, x: Floats, draw: float, who: int) -> tuple[int, float, int]:
        self.check()
        self.open[now] = x, (answer := self.decide(x, who, self.rngs[now >= self.rounds]))
        dose, reason = getattr(answer, "dose", None), getattr(getattr(answer, "decision", answer), "reason", None)
        if not (isinstance(dose, (float, numbers.Real)) and 0.0 <= float(dose) <= self.config.doses.maximum):
            raise OutcomeError(f"your policy's decide must return a `dose` from 0 to the maximum, not {shown(answer)}")
        return 0, float(dose), reason if type(reason) is Reason else _NO_REASON

    def report(self, row: int, latest: Floats, outcome: Seen) -> int:
        x, visit = self.open.pop(row)
        self.learn(row, x, visit, (float(outcome[0]), float(outcome[1]), credible(self.config, x, float(outcome[2]))))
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
        patients, (oracle, most_benefit, mean_efficacy) = block.patients, best
        if patients.carry_over and not len(self.exposures):
            self.exposures = np.zeros(self.plan.trials_in(self.task) * self.plan.rounds)
        truth = block.truth(self.config.doses.maximum, block.endpoints[id(self.config)], self.exposures)
        members = level_groups(self.plan, self.config, block)
        # For each trial that ends here, the latest patient in each group stands for one more.
        ends = np.arange(-(block.done + 1) % self.plan.rounds, len(oracle), self.plan.rounds)
        asked = np.maximum.accumulate(members * np.arange(len(oracle)), axis=1)[:, ends].T
        if isinstance(self.design, FixedDose | Oracle):
            dose = oracle if isinstance(self.design, Oracle) else np.full_like(oracle, self.design.dose)
            (efficacy, toxicity), reason, final = (
                truth.outcomes_at(dose),
                np.full(len(dose), _NO_REASON, np.int8),
                dose[asked],
            )
        else:
            dose, efficacy, toxicity, reason, final = self.play(block, truth, ends, asked)
        benefit = efficacy if patients.mean_efficacy is None else mean_efficacy.values_at(dose)
        overdosed = truth.endpoint.is_overdose(toxicity)
        return Treated(dose, overdosed, benefit, most_benefit, oracle, efficacy, toxicity, reason, asked, final)

    def play(
        self, block: Block, truth: TrueOutcomes, ends: Ints, asked: Ints
    ) -> tuple[Floats, Floats, Floats, Codes, Floats]:
        """Each round's dose, outcomes and reason; and the doses for new patients like those `asked`, after each end."""
        x, rounds, ids = self._seen(block.patients.contexts), self.plan.rounds, block.patients.patient
        is_named = ids is not None and tells_ids(self.design, self.plan.scenario)
        rows, who = np.arange(len(x)), np.array(ids) if is_named else np.full(len(x), UNNAMED)
        draws, after = (
            self.rng.standard_normal(len(x)) if self.rng else np.zeros(len(x)),
            np.repeat(ends + 1, asked.shape[1]),
        )
        if asked.size:
            rows, who, draws = (
                np.insert(column, after, more) for column, more in ((rows, asked.ravel()), (who, UNNAMED), (draws, 0))
            )
            x = read_only(x.take(rows, axis=0))
        queue = Queue(x, rows, who, draws, *np.empty((3, len(x))), np.empty(len(x), np.int8))  # type: ignore[call-arg]
        self._meet(block, x, truth, asked.shape[1], is_named=is_named)
        assert self.player is not None
        status, about = self.player.play(
            self.laboratory, queue, truth, (block.done % rounds, rounds, rounds + asked.shape[1])
        )
        if status:
            raise refusal(status, f"patient {about + 1} of a simulated trial")
        after += np.arange(asked.size)
        dose, efficacy, toxicity, reason = (np.delete(column, after) if asked.size else column for column in queue[4:])
        return dose, efficacy, toxicity, reason, queue.dose[after].reshape(asked.shape)  # type: ignore[return-value]

    def _seen(self, contexts: Floats) -> Floats:
        """Without their last entries, if those are only there for another design, or this one takes none."""
        own, width, is_ours = context_length(self.config), contexts.shape[1], not isinstance(self.design, Custom)
        others = {(other.model.dim, context_length(other)) for other in map(config_of, self.plan.designs.values())}
        if own is not None and own < width and ((own == 0 and is_ours) or (own, width) in others):
            return read_only(contexts[:, :own].copy())
        if is_ours:
            check_length(self.config, width)
        return contexts

    def _meet(self, block: Block, x: Floats, truth: TrueOutcomes, asked: int, *, is_named: bool) -> None:
        """The task's first block settles who plays, and how results reach them."""
        design, plan, has_functions = self.design, self.plan, Computed in (type(truth.efficacy), type(truth.toxicity))
        if has_functions and isinstance(self.player, CompiledModel):
            raise OutcomeError("the scenario's blocks differ; give outcomes as functions in all, or in none")
        if self.player is not None:
            return
        (wait, extra, above), (threshold, baselines, direction) = attrs.astuple(plan.delay), truth.endpoint
        above = (np.median(baselines) + threshold) / 2 if extra and above is None else above
        waiting = np.zeros((1 << (min(wait + extra + plan.cohort, plan.rounds) - 1).bit_length(), 3))
        late_above, closes_after = direction * above if extra else math.inf, plan.rounds + (not asked)
        laboratory = Laboratory(plan.cohort, wait, wait + extra, direction, late_above, closes_after, waiting)
        self.laboratory = laboratory if is_named or wait + extra + plan.cohort > 1 else None
        config = design.unguarded() if isinstance(design, InExpectation) else self.config
        if isinstance(design, Custom) or has_functions:
            policy = design.policy if isinstance(design, Custom) else Trial
            self.player = (_PolicyPlayer if isinstance(policy, Policy) else _TrialPlayer)(
                policy, config, plan, self.task, self.check
            )
        else:
            self.player = CompiledModel(config, x, plan.rounds, max(len(waiting), asked), self.check)
