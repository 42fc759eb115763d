"""Pick a dose for each patient, learn as you go, and keep realised toxicity under a threshold.

This is research software, not a medical device.
"""

from . import jit
from .edges.plots import plot
from .edges.registration import register_environment
from .edges.registration import register_on_every_import as _register_on_every_import
from .edges.report import write_report
from .edges.tables import read_table
from .edges.tabular import audit, decide_many, recommend, replay, replay_scenario, update_many
from .edges.toml_files import read_design, read_study
from .kernels.codes import Reason, Source
from .models import Fit, Model
from .models.calibrated import Calibrated, CalibratedFit, Scale
from .models.finite import Candidates, Finite, FiniteFit
from .models.linear import Linear, LinearFit, Optimism, Thompson
from .models.smooth import RBF, Matern, Smooth, SmoothFit
from .policy.calls import decide, update
from .policy.config import Brake, Config
from .policy.decision import Decision, Decisions
from .policy.files import load, save
from .policy.state import Counts, State, init
from .studies.auditing import Audit, Finding, Verdict
from .studies.designs import Custom, Design, FixedDose, InExpectation, Oracle
from .studies.noise_laws import TwoPoint, Uniform
from .studies.plan import Delay
from .studies.protocols import Patients, Policy, Response, Scenario
from .studies.recommending import Recommendation
from .studies.regret import regret_bound
from .studies.results import Estimate, Result
from .studies.scenarios import Assumed, Bump, LogNormal, Replay, Sphere
from .studies.simulation import simulate
from .studies.study import Study, StudyResults, run_study
from .values.assumptions import Paper, Signal, Tight
from .values.covariates import Categorical, Intercept, Numeric
from .values.doses import DoseLevels, DoseRange, Hill, Power, Proportional
from .values.errors import (
    ConfigError,
    ContextError,
    DosingError,
    FileError,
    LimitError,
    MissingExtraError,
    OutcomeError,
    TableError,
)
from .values.noise import Bounded, Gaussian, KnownNoise, SubGaussian
from .values.table import Table
from .values.version import __version__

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
    "TwoPoint",
    "Uniform",
    "Verdict",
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

_register_on_every_import(__spec__)
