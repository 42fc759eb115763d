"""Pick a dose for each patient, learn as you go, and keep realised toxicity under a threshold.

This is research software, not a medical device.
"""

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
from .extras import register_environment
from .kernels.codes import Reason, Source
from .models import Fit, Model
from .models.calibrated.model import Calibrated, CalibratedFit, Scale
from .models.finite import Candidates, Finite, FiniteFit
from .models.linear import Linear, LinearFit, Optimism, Thompson
from .models.smooth import RBF, Matern, Smooth, SmoothFit
from .policy.batch import decide_many, update_many
from .policy.calls import decide, update
from .policy.config import Brake, Config
from .policy.decision import Decision, Decisions
from .policy.files import load, read_design, save
from .policy.state import Counts, State, init
from .reports.plots import plot
from .reports.report import write_report
from .settings.assumptions import Bounded, Gaussian, KnownNoise, Paper, Signal, SubGaussian, Tight
from .settings.covariates import Categorical, Intercept, Numeric
from .settings.doses import DoseLevels, DoseRange, Hill, Power, Proportional
from .simulation.designs import Custom, Design, FixedDose, InExpectation, Oracle, Policy, regret_bound
from .simulation.plan import Delay
from .simulation.results import Estimate, Result
from .simulation.scenarios.outcomes import TwoPoint, Uniform
from .simulation.scenarios.patients import Patients, Response, Scenario
from .simulation.scenarios.synthetic import Assumed, Bump, LogNormal, Risks, Sphere
from .simulation.scenarios.tables import Replay, replay_scenario
from .simulation.scenarios.visits import Visits
from .simulation.simulating import replay, simulate
from .simulation.studies import Study, StudyResults, read_study, run_study
from .tables.reading import read_table
from .tables.table import Table
from .trials.audit import Audit, Finding, Verdict, audit
from .trials.recommend import Recommendation, recommend
from .trials.trial import Trial, Visit
from .version import __version__

__all__ = [
    "RBF",
    "Assumed",
    "Audit",
    "Bounded",
    "Brake",
    "Bump",
    "Calibrated",
    "CalibratedFit",
    "Candidates",
    "Categorical",
    "Config",
    "ConfigError",
    "ContextError",
    "Counts",
    "Custom",
    "Decision",
    "Decisions",
    "Delay",
    "Design",
    "DoseLevels",
    "DoseRange",
    "DosingError",
    "Estimate",
    "FileError",
    "Finding",
    "Finite",
    "FiniteFit",
    "Fit",
    "FixedDose",
    "Gaussian",
    "Hill",
    "InExpectation",
    "Intercept",
    "KnownNoise",
    "LimitError",
    "Linear",
    "LinearFit",
    "LogNormal",
    "Matern",
    "MissingExtraError",
    "Model",
    "Numeric",
    "Optimism",
    "Oracle",
    "OutcomeError",
    "Paper",
    "Patients",
    "Policy",
    "Power",
    "Proportional",
    "Reason",
    "Recommendation",
    "Replay",
    "Response",
    "Result",
    "Risks",
    "Scale",
    "Scenario",
    "Signal",
    "Smooth",
    "SmoothFit",
    "Source",
    "Sphere",
    "State",
    "Study",
    "StudyResults",
    "SubGaussian",
    "Table",
    "TableError",
    "Thompson",
    "Tight",
    "Trial",
    "TwoPoint",
    "Uniform",
    "Verdict",
    "Visit",
    "Visits",
    "__version__",
    "audit",
    "decide",
    "decide_many",
    "init",
    "jit",
    "load",
    "plot",
    "read_design",
    "read_study",
    "read_table",
    "recommend",
    "register_environment",
    "regret_bound",
    "replay",
    "replay_scenario",
    "run_study",
    "save",
    "simulate",
    "update",
    "update_many",
    "write_report",
]

register_environment()
