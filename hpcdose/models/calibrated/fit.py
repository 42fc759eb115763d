"""What `Calibrated` has learnt, for a person to read."""

import attrs

from ...kernels.backend.compile import Floats


@attrs.frozen(kw_only=True, eq=False)
class CalibratedFit:
    """What a calibrated model has learnt: a regression in the covariates' own units, and its past errors.

    `level` is the overdose risk now allowed. It falls with each overdose, and recovers towards delta.
    """

    intercept: float
    coefficients: Floats
    scores: Floats
    level: float
    highest_tolerated_dose: float
    restarts: int
