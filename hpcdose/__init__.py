"""Pick a dose for each patient, learn as you go, and keep realised toxicity under a threshold.

Most programs need about ten names:

- `Config` is a design. Its model is usually `Calibrated`, and its doses are `DoseLevels` or a `DoseRange`.
  `Categorical` describes a covariate that is not a number.
- `Trial` doses patients from your own program, and takes their results as they arrive.
- `recommend` does the same from a table of the patients so far, and `audit` checks such a table.
- `simulate` tries a design on made-up patients, and `replay` on a table of real ones.

This is research software, not a medical device.
"""

import sys

from . import jit
from .errors import (
    ConfigError,
    ContextError,
    DosingError,
    FileError,
    LimitError,
    MissingExtraError,
    OutcomeError,
    TableError,
)
from .kernels.messages import Reason, Source
from .models import Fit, Model
from .models.calibrated.model import Calibrated, CalibratedFit, Scale
from .models.finite import Finite, FiniteFit
from .models.linear import Linear, LinearFit, Optimism, Thompson
from .models.smooth import RBF, Matern, Smooth, SmoothFit
from .policy.calls import decide, decide_many, update, update_many
from .policy.config import Brake, Config
from .policy.files import load, read_design, save
from .policy.state import Counts, Decision, Decisions, State, init
from .reports.report import plot, write_report
from .settings.assumptions import Bounded, Candidates, Gaussian, KnownNoise, Paper, Signal, SubGaussian, Tight
from .settings.covariates import Categorical, Intercept, Numeric
from .settings.doses import DoseLevels, DoseRange, Hill, Power, Proportional
from .simulation.designs import Custom, Design, FixedDose, InExpectation, Oracle, Policy, regret_bound
from .simulation.plan import Delay
from .simulation.results import Estimate, Result
from .simulation.scenarios.outcomes import TwoPoint, Uniform
from .simulation.scenarios.patients import Patients, Response, Scenario
from .simulation.scenarios.synthetic import Assumed, Bump, LogNormal, Risks, Sphere, Visits
from .simulation.scenarios.tables import Replay, replay_scenario
from .simulation.simulating import replay, simulate
from .simulation.studies import Study, StudyResults, read_study, run_study
from .tables.reading import read_table
from .tables.table import Table
from .trials.audit import Audit, Finding, Verdict, audit
from .trials.recommend import Recommendation, recommend
from .trials.trial import Trial, Visit
from .version import __version__

__all__ = [  # noqa: RUF022 (by topic)
    # Most programs need only these.
    "Config", "Calibrated", "DoseLevels", "DoseRange", "Categorical", "Trial", "recommend", "audit", "simulate",
    "replay",
    # The rest of a design.
    "Scale", "Numeric", "Intercept", "Brake", "Proportional", "Power", "Hill", "read_design",
    # The models whose noise is known.
    "Linear", "Finite", "Smooth", "Signal", "Candidates", "Gaussian", "SubGaussian", "Bounded", "KnownNoise", "Tight",
    "Paper", "Optimism", "Thompson", "RBF", "Matern", "Model",
    # Dosing without a `Trial`.
    "State", "init", "decide", "update", "decide_many", "update_many", "save", "load", "jit",
    # What comes back.
    "Visit", "Decision", "Decisions", "Reason", "Source", "Counts", "Fit", "CalibratedFit", "LinearFit", "FiniteFit",
    "SmoothFit", "Recommendation", "Audit", "Finding", "Verdict", "Table", "read_table",
    # Simulated patients.
    "Risks", "LogNormal", "Sphere", "Bump", "Assumed", "Visits", "Replay", "replay_scenario", "Response", "Scenario",
    "Patients", "TwoPoint", "Uniform", "Delay", "register_environment",
    # Comparing designs.
    "FixedDose", "Oracle", "InExpectation", "Custom", "Policy", "Design", "Result", "Estimate", "regret_bound", "Study",
    "StudyResults", "read_study", "run_study", "plot", "write_report",
    # Errors, and the version.
    "DosingError", "ConfigError", "ContextError", "OutcomeError", "TableError", "FileError", "LimitError",
    "MissingExtraError", "__version__",
]  # fmt: skip


def register_environment() -> None:
    """Register `hpcdose/Dosing-v0`, if Gymnasium has been imported. Importing `hpcdose` or `hpcdose.gym` does so."""
    gymnasium, name = sys.modules.get("gymnasium"), "hpcdose/Dosing-v0"
    if gymnasium is not None and hasattr(gymnasium, "register") and name not in gymnasium.registry:
        gymnasium.register(name, entry_point="hpcdose.gym:DosingEnv")


register_environment()
