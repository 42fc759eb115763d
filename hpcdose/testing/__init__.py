"""Checks for a policy that wraps, embeds or replaces hpcdose's own. Needs the 'testing' extra."""

from ..errors import needs
from ..simulation.designs import Policy

with needs("testing"):
    from .clinic import CheckedVisit, ContractViolation
from .contract import check_contract, contract_machine
from .guarantee import Conclusion, Coverage, GuaranteeReport, Rate, adversarial_coverage, check_guarantee, overdose_rate
from .strategies import (
    History,
    Truth,
    calibrated_models,
    configs,
    contexts,
    finite_models,
    histories,
    linear_models,
    parameters,
    smooth_models,
    truths,
)

__all__ = [
    "CheckedVisit",
    "Conclusion",
    "ContractViolation",
    "Coverage",
    "GuaranteeReport",
    "History",
    "Policy",
    "Rate",
    "Truth",
    "adversarial_coverage",
    "calibrated_models",
    "check_contract",
    "check_guarantee",
    "configs",
    "contexts",
    "contract_machine",
    "finite_models",
    "histories",
    "linear_models",
    "overdose_rate",
    "parameters",
    "smooth_models",
    "truths",
]
