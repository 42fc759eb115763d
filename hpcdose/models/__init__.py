"""The models. Each holds the statistical assumptions, and yields the two bounds."""

from typing import TypeAlias

from .calibrated.model import Calibrated, CalibratedFit
from .finite.model import Finite, FiniteFit
from .linear.model import Linear, LinearFit
from .smooth.model import Smooth, SmoothFit

Model: TypeAlias = Linear | Finite | Smooth | Calibrated
Fit: TypeAlias = LinearFit | FiniteFit | SmoothFit | CalibratedFit
