"""Any scenario as a Gymnasium environment, `hpcdose/Dosing-v0`."""

import numpy as np

from .errors import OutcomeError, refusal
from .extras import needs
from .kernels.backend.compile import Floats
from .kernels.codes import Status
from .kernels.rule import LARGEST_COVARIATE
from .settings.checks import count, floats, positive
from .settings.noise import Gaussian
from .settings.seeds import generator
from .simulation.arms import patients_of
from .simulation.loop import gain_at
from .simulation.plan import MOST_ROUNDS, parse_scenario
from .simulation.protocols import Scenario
from .simulation.scenarios import Replay, Sphere

with needs("gym"):
    import gymnasium


class DosingEnv(gymnasium.Env[Floats, Floats]):
    """The observation is a context, the action is a dose, the reward is efficacy, and `info["cost"]` is toxicity.

    An episode is one trial, truncated after `rounds` patients. `reset(seed=s)` brings the patients
    of `simulate(..., rounds=rounds, trials=1, seed=s)`.
    """

    def __init__(
        self,
        scenario: Scenario | None = None,
        rounds: int | None = None,
        max_dose: float = 1.0,
        render_mode: None = None,
    ) -> None:
        self.scenario = Sphere(dim=5, noise=Gaussian(0.1)) if scenario is None else parse_scenario(scenario, "scenario")
        usual = len(scenario.contexts) if isinstance(scenario, Replay) else 1000
        self.rounds = usual if rounds is None else count(rounds, "rounds", MOST_ROUNDS)
        self.max_dose = positive(max_dose, "max_dose")
        dim = next(patients_of(self.scenario, generator(0, 0, 0), 1, self.rounds)).contexts.shape[1]
        self.observation_space = gymnasium.spaces.Box(-LARGEST_COVARIATE, LARGEST_COVARIATE, (dim,), np.float64)
        self.action_space = gymnasium.spaces.Box(0.0, self.max_dose, (1,), np.float64)
        self._left = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[Floats, dict[str, object]]:
        super().reset(seed=seed)
        trial_seed = int(self.np_random.integers(2**63)) if seed is None else seed
        self._blocks = patients_of(self.scenario, generator(trial_seed, 0, 0), 1, self.rounds)
        self._left = self.rounds
        self._next_block()
        return self._patients.contexts[0].copy(), {}

    def step(self, action: Floats | float) -> tuple[Floats, float, bool, bool, dict[str, object]]:
        if not self._left:
            raise gymnasium.error.ResetNeeded("no trial is under way; call reset")
        given = floats(action, "the dose", OutcomeError)
        if given.size != 1 or not 0.0 <= (dose := given.item()) <= self.max_dose:
            raise refusal(Status.DOSE_RANGE, f"the action {action}")
        efficacy = gain_at(self._gains[0], dose) * self._patients.efficacy.item(self._row)
        toxicity = gain_at(self._gains[1], dose) * self._patients.toxicity.item(self._row)
        self._left -= 1
        if self._left:  # the last observation repeats the last patient
            self._row += 1
            if self._row == len(self._patients.contexts):
                self._next_block()
        return self._patients.contexts[self._row].copy(), efficacy, False, not self._left, {"cost": toxicity}

    def _next_block(self) -> None:
        self._patients, self._row = next(self._blocks), 0
        if not np.abs(self._patients.contexts).max(initial=0.0) <= LARGEST_COVARIATE:
            raise refusal(Status.CONTEXT_VALUE, "the scenario")
        self._gains = self._patients.response.gains(self.max_dose)
