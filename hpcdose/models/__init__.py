"""The models. Each holds the statistical assumptions, and says how much is safe. This is their one list."""

from collections.abc import Sequence

from .calibrated.model import Calibrated, CalibratedFit, CalibratedStorage
from .finite import Finite, FiniteFit, FiniteStorage
from .interface import Entry, Storage
from .linear import Linear, LinearFit, LinearStorage
from .smooth import Smooth, SmoothFit, SmoothStorage

Model = Linear | Finite | Smooth | Calibrated
Fit = LinearFit | FiniteFit | SmoothFit | CalibratedFit


def storage_for(model: Model, entries: Sequence[Entry], baseline_entry: int | None) -> Storage:
    """`entries` describes a context, if the config names its covariates."""
    match model:
        case Linear():
            return LinearStorage(model)
        case Finite():
            return FiniteStorage(model, baseline_entry)
        case Smooth():
            return SmoothStorage(model)
        case Calibrated():
            return CalibratedStorage(model, entries)
