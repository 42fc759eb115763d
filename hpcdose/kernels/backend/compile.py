"""How kernels are compiled and cached.

Kernels are built without fast-math, which would let NaN pass their checks, and without `prange`,
which does not survive a host's forks and threads.
"""

import functools
import hashlib
from collections.abc import Callable, Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from typing import ParamSpec, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.extending import overload, register_jitable
from numpy.typing import NDArray

P = ParamSpec("P")
R = TypeVar("R")
Scalar = TypeVar("Scalar", bound=np.generic)

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Codes: TypeAlias = NDArray[np.int8]

_STRICT = {"fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# Without reference counts a view of an array is free. The price: an inlined kernel cannot allocate,
# and must not return a view to a function that counts references.
INLINE = {**_STRICT, "forceinline": True, "_nrt": False}


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):
            yield entry.read_bytes()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry)


@functools.cache
def digest(*folders: str) -> str:
    """A hash of the Python sources under these folders of the package."""
    root = resources.files("hpcdose")
    return hashlib.sha256(b"".join(text for folder in folders for text in _sources(root / folder))).hexdigest()[:16]


BUILD = digest("kernels", "models")


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """A helper that is inlined into kernels. Called from Python, it runs as plain Python."""
    return register_jitable(**INLINE)(function)


def allocating(function: Callable[P, R]) -> Callable[P, R]:
    """Like `inline`, but it counts references, so it may allocate."""
    return register_jitable(**INLINE | {"_nrt": True})(function)


def method(function: Callable[P, R]) -> Callable[P, R]:
    """In kernels, send `function(owner, ...)` to the method of that name on the owner's named tuple, if any.

    The choice is made while compiling, so it costs nothing and the result can be cached.
    """

    def select(owner: types.NamedTuple, *_: types.Type) -> object:
        return getattr(owner.instance_class, function.__name__, function)

    overload(function, jit_options=INLINE, strict=False)(select)  # type: ignore[arg-type]
    return function


def cached(function: Callable[P, R], variant: str = "", **options: bool) -> Callable[P, R]:
    """Compile on first use, and keep the machine code on disk."""
    # Numba's cache misses a change to a callee in another file, so the name holds a hash of all that it may call.
    topic = function.__module__.split(".")[1]
    own = digest(topic) if topic == "simulation" else ""
    function.__qualname__ = f"{function.__name__}{variant}_{BUILD}{own}"
    settings = {**_STRICT, **options}
    try:
        return cast(Callable[P, R], numba.njit(cache=True, **settings)(function))  # type: ignore[call-overload]
    except RuntimeError:  # no writable cache folder
        return cast(Callable[P, R], numba.njit(**settings)(function))  # type: ignore[call-overload]


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """A long-running kernel: it releases the GIL, so that threads can share the work."""
    return cached(function, nogil=True)


def exactly(function: Callable[P, R], *signature: types.Type) -> Callable[P, R]:
    """The machine code for one signature. Nothing checks its arguments: the caller must."""
    compile_for = getattr(function, "compile", None)  # absent with the JIT off
    return function if compile_for is None else cast(Callable[P, R], _keep(function, compile_for(signature)))


@functools.cache
def _keep(owner: object, entry_point: object) -> object:
    """Hold on to the dispatcher, which owns the machine code."""
    return entry_point


def read_only(array: NDArray[Scalar]) -> NDArray[Scalar]:
    """A read-only view: one flavour of array, so one compilation, whatever the caller passed."""
    view = array.view()
    view.setflags(write=False)
    return view
