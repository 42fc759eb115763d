"""The models. Each holds the statistical assumptions, and says how much is safe. This is their one list."""

from typing import TypeAlias, assert_never

from .calibrated.fit import CalibratedFit
from .calibrated.model import Calibrated
from .calibrated.storage import CalibratedStorage
from .finite import Finite, FiniteFit, FiniteStorage
from .interface import Storage
from .linear import Linear, LinearFit, LinearStorage
from .smooth import Smooth, SmoothFit, SmoothStorage

Model: TypeAlias = Linear | Finite | Smooth | Calibrated
Fit: TypeAlias = LinearFit | FiniteFit | SmoothFit | CalibratedFit


def storage_for(model: Model) -> Storage:
    match model:
        case Linear():
            return LinearStorage(model)
        case Finite():
            return FiniteStorage(model)
        case Smooth():
            return SmoothStorage(model)
        case Calibrated():
            return CalibratedStorage(model)
        case _:
            assert_never(model)
