"""Floor 1: the models. Each holds the statistical assumptions, and yields the two bounds."""

from typing import TypeAlias

from .calibrated import Calibrated, CalibratedFit
from .finite import Finite, FiniteFit
from .linear import Linear, LinearFit
from .smooth import Smooth, SmoothFit

Model: TypeAlias = Linear | Finite | Smooth | Calibrated
Fit: TypeAlias = LinearFit | FiniteFit | SmoothFit | CalibratedFit
