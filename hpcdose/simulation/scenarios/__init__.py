"""Where simulated patients come from."""

from .outcomes import Endpoint, NoiseLaw, TrueOutcomes, accumulate, noise_from
from .patients import CHANGED_GROUPS, EVERYONE, Effects, Patients, Response, Scenario, YesOrNo, parse_scenario
from .synthetic import LogNormal, Risks, Synthetic, Visits, beneath, check_visits
from .tables import TABLE_OPTIONS, Replay, Stated, replay_scenario
