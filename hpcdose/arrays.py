"""Names for the kinds of array that the package passes around."""

from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Scalar = TypeVar("Scalar", bound=np.generic)

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Codes: TypeAlias = NDArray[np.int8]


def read_only(array: NDArray[Scalar]) -> NDArray[Scalar]:
    """A read-only view: one flavour of array, so one compilation, whatever the caller passed."""
    view = array.view()
    view.setflags(write=False)
    return view
