"""Any scenario as a Gymnasium environment, `hpcdose/Dosing-v0`."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

import hpcdose as hd

from .arrays import Floats
from .errors import ConfigError, OutcomeError, needs, refusal
from .kernels.messages import Status
from .kernels.rule import LARGEST_COVARIATE
from .settings.checks import count, floats, one_of, positive
from .simulation.designs import credible
from .simulation.plan import MOST_ROUNDS, Block, blocks_of
from .simulation.scenarios import Endpoint, Patients, Scenario, TrueOutcomes, beneath, parse_scenario
from .simulation.simulating import rows_in

with needs("gym"):
    import gymnasium

hd.register_environment()

_ROUNDING = 1e-6  # of an action that has passed through float32, as a share of the maximum
_SAMPLE, _USUAL = 1000, hd.Sphere(dim=5, noise=hd.Gaussian(0.1))
type _Row = tuple[Patients, TrueOutcomes, int]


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
        config: hd.Config | None = None,
    ) -> None:
        self.scenario = _USUAL if scenario is None else parse_scenario(scenario, "scenario")
        self.rounds = rows_in(self.scenario) or 1000 if rounds is None else count(rounds, "rounds", MOST_ROUNDS)
        self.config = one_of(config, "config", hd.Config | None)
        if config and (max_dose, threshold) != (None, None):
            raise ConfigError("the config already gives max_dose and threshold; pass it, or them")
        self.threshold = config and config.threshold if threshold is None else positive(threshold, "threshold")
        first = next(self._blocks(0, math.ceil(_SAMPLE / self.rounds))).patients
        max_dose = config.doses.maximum if config else max_dose
        self.max_dose = (1.0, *first.response.doses)[-1] if max_dose is None else positive(max_dose, "max_dose")
        first.truth(self.max_dose)  # refuses a dose past the patients' own curves

        dim, pair = first.contexts.shape[1], bounds or self._bounds(first.contexts)
        limits = [floats(each, "bounds", ConfigError) for each in pair] if isinstance(pair, tuple | list) else []
        if len(limits) != 2 or any(each.shape not in ((), (dim,)) for each in limits) or not np.less(*limits).all():
            raise ConfigError(f"bounds must be a lower and a higher bound, each a number or {dim} of them")
        low, high = (np.full(dim, each) for each in limits)
        self.observation_space = gymnasium.spaces.Box(low, high, dtype=np.float64)
        self.action_space = gymnasium.spaces.Box(0.0, self.max_dose, (1,), np.float64)
        self._seed, self._played, self._exposures = 0, self.rounds, np.zeros(self.rounds if first.carry_over else 0)
        self._cursor: tuple[Iterator[_Row], _Row] | None = None

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[Floats, dict[str, object]]:
        """Start the trial with this `seed`, or the next one. There are no `options`."""
        super().reset(seed=seed)
        self._seed = int(self.np_random.integers(2**63)) if seed is None else seed
        self._played, self._exposures = 0, np.zeros_like(self._exposures)
        return self._move_to(rows := self._rows(), next(rows))

    def step(self, action: ArrayLike) -> tuple[Floats, float, bool, bool, dict[str, object]]:
        """Give the dose `action` to the patient last observed."""
        if self._played == self.rounds:
            raise gymnasium.error.ResetNeeded("no trial is under way; call reset")
        given = floats(action, "the dose", OutcomeError)
        if given.size != 1 or not -_ROUNDING <= given.item() / self.max_dose <= 1 + _ROUNDING:
            raise refusal(Status.DOSE_RANGE, f"the action {action!s}")
        rows, (patients, truth, at) = self._cursor or (fresh := self._rows(), next(fresh))
        efficacy, reading = map(float, truth.outcome_at(at, min(max(0.0, given.item()), self.max_dose)))
        outcome = {"cost": credible(self.config, patients.contexts[at], reading) if self.config else reading}
        if self.threshold is not None:
            outcome["overdose"] = bool(truth.endpoint.is_overdose(reading, at))
        self._cursor = None  # so that a scenario that fails is asked again
        observation, info = self._move_to(rows, next(rows, (patients, truth, at)))  # the last patient is seen twice
        self._played += 1
        return observation, efficacy, False, self._played == self.rounds, info | outcome

    def __getstate__(self) -> dict[str, object]:
        """A scenario's generator cannot be copied, so a copy draws the trial again from its seed."""
        return vars(self) | {"_cursor": None}

    def _move_to(self, rows: Iterator[_Row], row: _Row) -> tuple[Floats, dict[str, object]]:
        self._cursor, (patients, _, at) = (rows, row), row
        return patients.contexts[at].copy(), {} if patients.patient is None else {"patient": int(patients.patient[at])}

    def _blocks(self, seed: int, trials: int) -> Iterator[Block]:
        for block in blocks_of(self.scenario, [self.config] if self.config else [], trials, self.rounds, seed, 0):
            if not np.abs(block.patients.contexts).max(initial=0.0) <= LARGEST_COVARIATE:
                raise refusal(Status.CONTEXT_VALUE, "the scenario")
            yield block

    def _rows(self) -> Iterator[_Row]:
        for block in self._blocks(self._seed, 1):
            plain = Endpoint(self.threshold or 0.5, np.zeros(size := len(block.noise)), 1.0)
            truth = block.truth(self.max_dose, block.endpoints.get(id(self.config), plain), self._exposures)
            yield from ((block.patients, truth, at) for at in range(max(self._played - block.done, 0), size))

    def _bounds(self, sample: Floats) -> tuple[ArrayLike, ArrayLike]:
        """With room to spare, so that a cast to float32 stays inside, and a constant column has a width."""
        source, is_sized = beneath(self.scenario), self.config and self.config._setup.per_entry is not None
        if isinstance(source, hd.Sphere | hd.Bump | hd.Assumed | hd.LogNormal) and not is_sized:
            radius = 10.0 if isinstance(source, hd.LogNormal) else 1.001 * getattr(source, "radius", 1.0)
            return -radius, radius
        sample, spare = (source.contexts, 0.001) if isinstance(source, hd.Replay) else (sample, 1.0)
        low, high = sample.min(axis=0), sample.max(axis=0)
        pad = np.where(high > low, spare * (high - low), 1.0) + _ROUNDING * np.maximum(-low, high)
        return low - pad, high + pad
