"""Each kind of design, as something that doses a block of simulated patients."""

import bisect
import collections
import math
import numbers
from collections.abc import Callable
from typing import NamedTuple, Protocol, assert_never, cast

import numpy as np

from ...arrays import Floats, read_only
from ...errors import OutcomeError, refusal, shown
from ...kernels.backend.compile import kernel
from ...kernels.codes import Reason, Source
from ...kernels.entries import RowsDone
from ...kernels.ledger import rewind
from ...kernels.rule import ROUNDING_GUARD, fraction_for, round_down
from ...policy.batch import NO_DRAWS, pieces
from ...policy.config import Config, for_encoded_contexts, fresh_buffer
from ...policy.inputs import Rows, check_length
from ...trials.book import Book
from ..designs import Custom, Design, FixedDose, HasDose, InExpectation, Oracle, Policy, TrialLike, id_of, start_trial
from ..plan import Plan
from ..scenarios.outcomes import Computed, Gain, OfDose, Tabulated, evaluated, give, in_python, part_of
from ..scenarios.patients import NO_NOISE, Patients, assay_law, bound_of, truth_of
from .loop import NO_REASON, NOBODY, Block, Laboratory, Log, Setting, compiled_play, empty_log, play, send

_MOST_TRIED = 1000  # doses, in the search for the peak of a patient's own efficacy


class Best(NamedTuple):
    """The oracle's doses and the mean efficacy of each. `means` gives the mean efficacy of any other."""

    doses: Floats
    benefit: Floats
    means: Tabulated | Computed


def benefit_of(means: Tabulated | Computed, doses: Floats) -> Floats:
    benefit, unused = np.empty((2, len(doses)))
    give(means, doses, benefit, unused)
    return benefit


def best_for(patients: Patients, config: Config) -> Best:
    efficacy = patients.efficacy if patients.mean_efficacy is None else patients.mean_efficacy
    means = truth_of(patients, efficacy, read_only(np.zeros(len(patients.contexts))), config.doses.maximum, NO_NOISE)
    for outcome in [each for each in (efficacy, patients.toxicity) if callable(each)]:
        for row in {0, len(patients.contexts) // 2, len(patients.contexts) - 1}:
            _check_same(*(evaluated(outcome, row, config.doses.maximum) for _ in range(2)))
    limit = _safe_doses(patients, config)
    doses, benefit = limit, benefit_of(means, limit)
    if callable(efficacy) or efficacy.ndim == 2:  # a lower dose may help more
        for lower in (config.doses.levels or patients.response.doses)[::-1][:_MOST_TRIED]:
            other = np.minimum(limit, lower)
            gained = benefit_of(means, other)
            doses, benefit = np.where(gained > benefit, other, doses), np.maximum(gained, benefit)
    return Best(doses * (benefit >= 0), np.maximum(benefit, 0.0), means)


def _check_same(first: float, second: float) -> None:
    if not math.isclose(first, second, rel_tol=1e-9):
        raise OutcomeError(
            f"an outcome's function gave {first:g} and then {second:g} for one patient and dose; make it repeatable: "
            "draw each patient's own variation beforehand, and put noise in the reading with Response(assay_noise=...)"
        )


def _safe_doses(patients: Patients, config: Config) -> Floats:
    """The doses at which the planned toxicity first reaches the threshold, rounded down to a level."""
    bound, law = bound_of(patients, config), assay_law(patients.response)
    maximum, levels = config.doses.maximum, np.array(config.doses.levels, dtype=float)
    margin = 0.0 if law is None else max(law.margin(config.delta), 0.0)
    room, doses = (config.threshold - margin) / ROUNDING_GUARD, np.zeros(len(patients.contexts))
    if room <= 0:
        return doses
    if callable(bound):
        return np.array([_search(bound, row, room, maximum, levels) for row in range(len(doses))])

    truth = truth_of(patients, bound, bound, maximum, NO_NOISE)
    assert isinstance(truth, Tabulated)
    if bound.ndim == 2:
        doses, rungs = np.minimum(_crossing(truth.toxicity, truth.grid, room), maximum), np.append(0.0, levels)
        return np.take(rungs, np.searchsorted(rungs, doses, side="right") - 1) if len(levels) else doses
    if margin:
        mean = patients.mean_toxicity
        mean = mean if isinstance(mean, np.ndarray) and mean.ndim == 1 else bound
        bound = _allowing_for(margin / config.threshold, mean, bound - mean)
    at_maximum = truth.toxicity_gain.at_maximum * ROUNDING_GUARD * bound
    _invert(config.threshold / np.maximum(at_maximum, config.threshold), truth.toxicity_gain, levels, doses)
    return doses


def _allowing_for(share: float, mean: Floats, margin: Floats) -> Floats:
    """τ/g, where g·mean + √((g·margin)² + (share·τ)²) = τ: the bound that also allows for assay noise."""
    rest = 1 - share**2
    return np.asarray((mean + np.hypot(share * mean, math.sqrt(rest) * margin)) / rest, float)


@kernel
def _invert(effects: Floats, gain: Gain, levels: Floats, doses: Floats) -> None:
    for row in range(len(doses)):
        doses[row] = round_down(gain.maximum * fraction_for(effects[row], gain.exponent, gain.saturation), levels)


def _crossing(values: Floats, grid: Floats, room: float) -> Floats:
    over = values > room
    rows, high = np.arange(len(values)), over.argmax(axis=1)
    low = np.maximum(high - 1, 0)
    rise = np.where(high > 0, values[rows, high] - values[rows, low], np.inf)
    doses = grid[low] + (room - values[rows, low]) / rise * (grid[high] - grid[low])
    return np.asarray(np.where(over.any(axis=1), doses, grid[-1]), float)


def _search(toxicity: OfDose, row: int, room: float, maximum: float, levels: Floats) -> float:
    """For a function, which is taken to rise with the dose."""
    from scipy.optimize import brentq  # slow to import

    def excess(dose: float) -> float:
        return evaluated(toxicity, row, dose) - room

    if len(levels):
        safe = bisect.bisect(levels, 0.0, key=excess)
        return float(levels[safe - 1]) if safe else 0.0
    if (top := evaluated(toxicity, row, maximum)) <= room:
        return maximum

    def bracketed(dose: float) -> float:
        if dose < maximum:
            return excess(dose)
        _check_same(top, evaluated(toxicity, row, dose))
        return top - room

    slack = 1e-9 * maximum
    return max(float(brentq(bracketed, 0.0, maximum, xtol=slack, disp=False)) - 2 * slack, 0.0)


def _dose_of(decision: object, maximum: float) -> float:
    dose = getattr(decision, "dose", None)
    if not (isinstance(dose, numbers.Real) and 0.0 <= float(dose) <= maximum):
        raise OutcomeError(f"your policy's decide must return a `dose` from 0 to the maximum, not {shown(decision)}")
    return float(dose)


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


class Doser(Protocol):
    def __call__(self, patients: Patients, truth: Tabulated | Computed, oracle: Floats, played: int, /) -> Log:
        """Dose a block that starts `played` rounds into a trial."""


def doser_for(design: Design, plan: Plan, rng: np.random.Generator, check: Callable[[], None]) -> Doser:
    """`check` is called often, and raises to stop the work."""
    match design:
        case Config():
            return _ModelDoser(design, plan, rng, check)
        case InExpectation():
            return _ModelDoser(design.unguarded(), plan, rng, check)
        case Custom():
            doser = PolicyDoser if isinstance(design.policy, Policy) else TrialDoser
            return doser(design, plan.rounds, _laboratory(design.config, plan), rng, check)
        case FixedDose():
            return lambda _, truth, oracle, __: _given(np.full_like(oracle, design.dose), truth)
        case Oracle():
            return lambda _, truth, oracle, __: _given(oracle, truth)
        case _:
            assert_never(design)


def joined(logs: list[Log]) -> Log:
    return logs[0] if len(logs) == 1 else Log(*map(np.concatenate, zip(*logs, strict=True)))


def _given(doses: Floats, truth: Tabulated | Computed) -> Log:
    log = empty_log(len(doses))
    log.dose[:] = doses
    give(truth, log.dose, log.efficacy, log.toxicity)
    return log


def _laboratory(config: Config, plan: Plan) -> Laboratory:
    delay = plan.delay
    above = config.threshold / 2 if delay.above is None else delay.above
    most_open = min(delay.patients + delay.extra + plan.cohort, plan.rounds)
    waiting = np.zeros((1 << (most_open - 1).bit_length(), 3))
    return Laboratory(
        plan.cohort, delay.patients, delay.patients + delay.extra, above if delay.extra else math.inf, waiting
    )


def _refuse_if_failed(done: RowsDone) -> None:
    if done[0]:
        raise refusal(done[0], f"patient {done[1] + 1} of a simulated trial")


class _ModelDoser:
    """Runs the compiled loop or, where outcomes are a user's functions, plays in the Python one."""

    def __init__(self, config: Config, plan: Plan, rng: np.random.Generator, check: Callable[[], None]) -> None:
        self.config, self.rounds, self.rng, self.check = config, plan.rounds, rng, check
        self.fresh, self.laboratory = fresh_buffer(config), _laboratory(config, plan)
        self.book = Book(config, self.fresh, keeps=False)
        self.prompt: bool | None = None

    def __call__(self, patients: Patients, truth: Tabulated | Computed, oracle: Floats, played: int) -> Log:
        check_length(self.config, patients.contexts.shape[1])
        book, who, logs = self.book, NOBODY if patients.patient is None else patients.patient, []
        if self.prompt is None:
            self._start(patients, isinstance(truth, Tabulated))
        elif self.prompt and (len(who) or isinstance(truth, Computed)):
            raise OutcomeError("the scenario's blocks differ; name the patients, or use functions, in all or in none")
        book.seat(int(who.max(initial=-1)) + 1)
        for span, x in pieces(self.config, self.fresh, Rows(patients.contexts, None)):
            self.check()
            draws = read_only(self.rng.standard_normal(len(x))) if self.config.model.is_random else NO_DRAWS
            logs.append(empty_log(len(x)))
            work = Block(x, draws, who[span]), part_of(truth, span), logs[-1], (played + span.start) % self.rounds
            if isinstance(truth, Computed):
                _refuse_if_failed(play(self, *work, self.rounds))
            else:
                loop = compiled_play(self.config._kit.storage.kernel_type, prompt=bool(self.prompt))
                _refuse_if_failed(loop(Setting(book.arrays, self.fresh, self.laboratory), *work, self.rounds))
        return joined(logs)

    def _start(self, patients: Patients, is_compiled: bool) -> None:
        first = patients.contexts[:1]
        if growing := self.config._kit.growing:
            self.fresh, first = growing.prepare(self.fresh, first, self.rounds)
            self.book.adopt(self.fresh.copy())
        at_once = self.laboratory.cohort == 1 and self.laboratory.late_wait == 0
        self.prompt = is_compiled and patients.patient is None and at_once
        self.book.make_room(len(self.laboratory.waiting), first.shape[1])

    def begin(self) -> None:
        buffer, scratch, *_, histories = self.book.arrays
        buffer[:], scratch[:], histories[:] = self.fresh, 0.0, 0.0
        rewind(self.book.clock)

    def choose(self, x: Floats, draw: float, who: int) -> tuple[int, float, int]:
        status, dose, *_, reason, _ = self.book.doors.admit(self.book.arrays, x, draw, who)
        return status, dose, reason

    def receive(self, now: int, x: Floats, outcome: tuple[float, float, float]) -> tuple[int, int]:
        return send(self, self.laboratory, now, outcome)

    def report(self, row: int, dose: float, efficacy: float, toxicity: float) -> int:
        return self.book.doors.settle(self.book.arrays, row, dose, efficacy, toxicity, True, True, False)
