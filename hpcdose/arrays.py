"""Names for the kinds of array that the package passes around."""

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Flags = NDArray[np.bool_]
type Codes = NDArray[np.int8]


def read_only[Scalar: np.generic](array: NDArray[Scalar]) -> NDArray[Scalar]:
    """A read-only view: one flavour of array, so one compilation, whatever the caller passed."""
    view = array.view()
    view.setflags(write=False)
    return view
