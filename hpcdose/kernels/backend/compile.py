"""How kernels are compiled and cached.

Kernels are built without fast-math, which would let NaN pass their checks, and without `prange`,
which does not survive a host's forks and threads.
"""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from typing import cast, get_args, get_origin

import numba
from numba import types
from numba.core import codegen, config
from numba.core.caching import FunctionCache

_STRICT = {"fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_owners: list[object] = []  # the dispatchers that own the machine code which `exactly` hands out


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


def has_feature(name: str) -> bool:
    """Whether kernels are compiled for a processor with this feature. Numba keeps a cache for each processor."""
    stated = vars(config)["CPU_FEATURES"]
    return f"+{name}" in (codegen.get_host_cpu_features() if stated is None else stated).split(",")


class _ForgivingCache(FunctionCache):
    """A cache is never a reason to fail: what cannot be read is compiled, and what cannot be written is not kept."""

    def load_overload(self, sig: object, target_context: object) -> object:
        try:
            return super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        except Exception:  # a damaged pickle can raise anything
            with contextlib.suppress(OSError):
                self.flush()  # type: ignore[no-untyped-call]
            return None

    def save_overload(self, sig: object, data: object) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]


def cached[**P, R](function: Callable[P, R], variant: str = "", **options: bool) -> Callable[P, R]:
    """Compile on first use, and keep the machine code on disk."""
    # Numba's cache misses a change to a callee in another file, so the name holds a hash of all that it may call.
    own = digest("simulation") if function.__module__.startswith("hpcdose.simulation") else ""
    function.__qualname__ = f"{function.__name__}{variant}_{BUILD}{own}"
    compiled = numba.njit(**_STRICT | options)(function)  # type: ignore[call-overload]
    if compiled is not function:  # else the JIT is off
        with contextlib.suppress(Exception):  # there is nowhere to keep it
            compiled._cache = _ForgivingCache(function)  # type: ignore[no-untyped-call]
    return cast(Callable[P, R], compiled)


def borrowing[**P, R](function: Callable[P, R], variant: str = "", **options: bool) -> Callable[P, R]:
    """Like `cached`, for a kernel that allocates nothing itself. It counts no references, so arrays pass faster."""
    return cached(function, variant, _nrt=False, **options)


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """A long-running kernel: it releases the GIL, so that threads can share the work."""
    return cached(function, nogil=True)


def exactly[**P, R](function: Callable[P, R], variant: str) -> Callable[P, R]:
    """A `borrowing` kernel's machine code for its annotated types. Nothing checks its arguments: the caller must.

    Arrays are flat, contiguous float64, and the one named `x` may be read-only.
    """
    kinds = {float: types.float64, int: types.int64, bool: types.boolean}

    def type_of(name: str, kind: type) -> types.Type:
        kind = getattr(kind, "__value__", kind)  # of an alias
        if get_origin(kind) is tuple:
            return cast(types.Type, types.BaseTuple.from_types([type_of(name, each) for each in get_args(kind)]))
        return kinds.get(kind, types.Array(types.float64, 1, "C", readonly=name == "x"))

    signature = tuple(type_of(*each) for each in function.__annotations__.items() if each[0] != "return")
    _owners.append(compiled := borrowing(function, variant))
    compile_for = getattr(compiled, "compile", None)  # absent with the JIT off
    return function if compile_for is None else cast(Callable[P, R], compile_for(signature))
