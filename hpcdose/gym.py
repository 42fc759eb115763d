"""Any scenario as a Gymnasium environment, `hpcdose/Dosing-v0`."""

from __future__ import annotations  # keeps the signatures in help() short

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats
from .errors import ConfigError, OutcomeError, refusal
from .extras import needs, register_environment
from .kernels.codes import Status
from .kernels.rule import LARGEST_COVARIATE
from .policy.config import Config
from .settings.assumptions import Gaussian
from .settings.checks import count, floats, generator, one_of, positive
from .simulation.designs import credible
from .simulation.plan import MOST_ROUNDS, FromBaseline, for_designs
from .simulation.scenarios import drawn, with_noise
from .simulation.scenarios.outcomes import TrueOutcomes
from .simulation.scenarios.patients import PLAIN, Patients, Scenario, endpoint_of, parse_scenario
from .simulation.scenarios.synthetic import Assumed, Bump, LogNormal, Risks, Sphere
from .simulation.scenarios.tables import Replay
from .simulation.scenarios.visits import Visits
from .simulation.simulating import rows_in

with needs("gym"):
    import gymnasium

register_environment()

_ROUNDING = 1e-6  # of an action that has passed through float32, as a share of the maximum
_SAMPLE = 1000


class _Row(NamedTuple):
    patients: Patients
    truth: TrueOutcomes
    at: int


class DosingEnv(gymnasium.Env[Floats, Floats]):
    """The observation is a context, the action is a dose, the reward is efficacy, and `info["cost"]` is the reading.

    An episode is one trial. `reset(seed=s)` brings the patients of `simulate(..., rounds=rounds, trials=1, seed=s)`.
    If patients return, `info["patient"]` says whose the observation is.

    Args:
        scenario: Where the patients come from. By default, `Sphere(dim=5, noise=Gaussian(0.1))`.
        rounds: The steps after which an episode is truncated: by default 1,000, or all the rows of a table.
        max_dose: The largest action: by default 1, or the highest dose of the patients' own curves.
        render_mode: Must be None, as there is nothing to draw.
        threshold: With it, `info["overdose"]` says whether the cost was above it.
        config: A design, in place of `max_dose` and `threshold`. The scenario then follows its `baseline` and its
            model's `per`, as in `simulate`.
        bounds: The lowest and highest observation, each a number or a context. Our scenarios know theirs. For yours,
            the default is the range of a sample, widened by itself on each side.
    """

    def __init__(
        self,
        scenario: Scenario | None = None,
        rounds: int | None = None,
        max_dose: float | None = None,
        render_mode: None = None,
        *,
        threshold: float | None = None,
        bounds: tuple[ArrayLike, ArrayLike] | None = None,
        config: Config | None = None,
    ) -> None:
        self.scenario = Sphere(dim=5, noise=Gaussian(0.1)) if scenario is None else parse_scenario(scenario, "scenario")
        self.rounds = rows_in(self.scenario) or 1000 if rounds is None else count(rounds, "rounds", MOST_ROUNDS)
        self.threshold = None if threshold is None else positive(threshold, "threshold")
        self.config = one_of(config, "config", Config | None)
        self._patients = for_designs(self.scenario, [] if config is None else [config])
        if config is not None:
            if (max_dose, threshold) != (None, None):
                raise ConfigError("the config already gives max_dose and threshold; pass it, or them")
            max_dose, self.threshold = config.doses.maximum, config.threshold
        first = next(drawn(self._patients, generator(0, 0, 0), 1, self.rounds))
        self.max_dose = (1.0, *first.response.doses)[-1] if max_dose is None else positive(max_dose, "max_dose")
        first.truth(self.max_dose)  # refuses a dose past the patients' own curves

        low, high = _parse_bounds(bounds or _bounds_of(self._patients, self.rounds), first.contexts.shape[1])
        self.observation_space = gymnasium.spaces.Box(low, high, dtype=np.float64)
        self.action_space = gymnasium.spaces.Box(0.0, self.max_dose, (1,), np.float64)
        self._seed, self._played = 0, self.rounds
        self._exposures = np.zeros(self.rounds if first.carry_over else 0)
        self._cursor: tuple[Iterator[_Row], _Row] | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[Floats, dict[str, object]]:
        """Start the trial with this `seed`, or the next one. There are no `options`."""
        super().reset(seed=seed)
        self._seed = int(self.np_random.integers(2**63)) if seed is None else seed
        self._played, self._cursor, self._exposures = 0, None, np.zeros_like(self._exposures)
        return _observed(self._place()[1])

    def step(self, action: ArrayLike) -> tuple[Floats, float, bool, bool, dict[str, object]]:
        """Give the dose `action` to the patient last observed."""
        if self._played == self.rounds:
            raise gymnasium.error.ResetNeeded("no trial is under way; call reset")
        given = floats(action, "the dose", OutcomeError)
        if given.size != 1 or not -_ROUNDING <= given.item() / self.max_dose <= 1 + _ROUNDING:
            raise refusal(Status.DOSE_RANGE, f"the action {action!s}")
        rows, row = self._place()
        efficacy, toxicity = row.truth.outcome_at(row.at, min(max(0.0, given.item()), self.max_dose))
        if self.config is not None:
            toxicity = credible(self.config, row.patients.contexts[row.at], toxicity)
        outcome: dict[str, object] = {"cost": float(toxicity)}
        if self.threshold is not None:
            outcome["overdose"] = bool(row.truth.endpoint.is_overdose(toxicity, row.at))
        self._cursor = None  # so that a scenario that fails is asked again
        row = next(rows, row)  # the last observation repeats the last patient
        self._cursor, self._played = (rows, row), self._played + 1
        observation, info = _observed(row)
        return observation, float(efficacy), False, self._played == self.rounds, info | outcome

    def __getstate__(self) -> dict[str, object]:
        """A scenario's generator cannot be copied, so a copy draws the trial again from its seed."""
        return vars(self) | {"_cursor": None}

    def _place(self) -> tuple[Iterator[_Row], _Row]:
        if self._cursor is None:
            rows = self._rows(self._played)
            self._cursor = rows, next(rows)
        return self._cursor

    def _rows(self, skip: int) -> Iterator[_Row]:
        blocks = drawn(self._patients, generator(self._seed, 0, 0), 1, self.rounds)
        for patients, noise in with_noise(blocks, self._seed, 0):
            contexts = _usable(patients.contexts)
            plain = PLAIN._replace(threshold=self.threshold or PLAIN.threshold)
            endpoint = plain if self.config is None else endpoint_of(self.config, contexts)
            truth, size = patients.truth(self.max_dose, noise, self._exposures, endpoint), len(contexts)
            yield from (_Row(patients, truth, at) for at in range(skip, size))
            skip = max(skip - size, 0)


def _usable(contexts: Floats) -> Floats:
    if not np.abs(contexts).max(initial=0.0) <= LARGEST_COVARIATE:
        raise refusal(Status.CONTEXT_VALUE, "the scenario")
    return contexts


def _observed(row: _Row) -> tuple[Floats, dict[str, object]]:
    who = row.patients.patient
    return row.patients.contexts[row.at].copy(), {} if who is None else {"patient": int(who[row.at])}


def _bounds_of(scenario: Scenario, rounds: int) -> tuple[ArrayLike, ArrayLike]:
    """With room to spare, so that a cast to float32 stays inside, and a constant column has a width."""
    match scenario:
        case Visits():
            return _bounds_of(scenario.scenario, -(-rounds // scenario.visits))
        case Sphere() | Bump() | Assumed():
            radius = 1.001 * getattr(scenario, "radius", 1.0)
            return -radius, radius
        case LogNormal():
            return -10.0, 10.0
        case FromBaseline():
            return _bounds_of(scenario.scenario, rounds)
        case Risks():
            return -0.001, 1.001
        case Replay():
            sample, spare = scenario.contexts, 0.001
        case _:
            blocks = drawn(scenario, generator(0, 0, 0), -(-_SAMPLE // rounds), rounds)
            parts, size = [], 0
            while size < _SAMPLE:
                parts.append(next(blocks).contexts.copy())
                size += len(parts[-1])
            sample, spare = np.concatenate(parts), 1.0
    low, high = _usable(sample).min(axis=0), sample.max(axis=0)
    pad = np.where(high > low, spare * (high - low), 1.0) + _ROUNDING * np.maximum(-low, high)
    return low - pad, high + pad


def _parse_bounds(bounds: tuple[ArrayLike, ArrayLike], dim: int) -> tuple[Floats, Floats]:
    pair = [floats(each, "bounds", ConfigError) for each in bounds] if isinstance(bounds, tuple | list) else []
    if len(pair) != 2 or any(each.shape not in ((), (dim,)) for each in pair) or not np.all(pair[0] < pair[1]):
        raise ConfigError(f"bounds must be a lower and a higher bound, each a number or {dim} of them")
    return np.full(dim, pair[0]), np.full(dim, pair[1])
