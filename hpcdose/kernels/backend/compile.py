"""How kernels are compiled and cached, and the helpers that exist only inside them.

Kernels are built without fast-math, which would let NaN pass their checks, and without `prange`,
which does not survive a host's forks and threads.

Numba would optimise each helper, turn it into machine code, and then do both again inside every
caller. Here a helper stops at LLVM's intermediate form, so that this work is done once for a kernel.
"""

import contextlib
import functools
import gc
import hashlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from importlib.resources.abc import Traversable
from types import FunctionType
from typing import cast, get_args, get_origin

import numba
from llvmlite import ir
from numba import types
from numba.core import codegen, compiler, config, typed_passes, untyped_passes
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import lower_builtin

from .records import ABSENT, define

_STRICT = {"fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_owners: list[object] = []  # the dispatchers that own the machine code which `exactly` hands out
# Each of these copies or rescans a function, for features that helpers do not use.
_UNUSED_PASSES = (
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    untyped_passes.InlineClosureLikes,
    untyped_passes.InlineInlinables,
    typed_passes.NopythonRewrites,
)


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


class _Unoptimised(codegen.JITCodeLibrary):
    def _optimize_functions(self, ll_module: ir.Value) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Unlinked(_Unoptimised):
    """One helper's own code. It only lists what it calls, or each would be copied for every caller above it."""

    def finalize(self) -> None:
        self._finalized = True


@functools.cache
def _linked(helper: ir.Value) -> _Unoptimised:
    """A helper with all that it calls."""
    whole: ir.Value = _Unoptimised(helper.codegen, helper.name)  # type: ignore[no-untyped-call]
    libraries = [helper]
    for library in libraries:
        if isinstance(library, _Unlinked):
            whole._final_module.link_in(library._final_module, preserve=True)
            libraries += [callee for callee in dict.fromkeys(library._linking_libraries) if callee not in libraries]
        else:
            whole.add_linking_library(library)
    return cast(_Unoptimised, whole)


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[object]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.passes = [(kind, label) for kind, label in passes.passes if kind not in _UNUSED_PASSES]
        passes.finalize()
        return [passes]


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes millions of small objects, and looking through them for garbage takes a fifth of its time."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


def _extreme(builtin: Callable[..., float], comparison: str) -> Callable[..., float]:
    """Python's `min` or `max` of a few numbers, as instructions."""

    def result(operands: Sequence[types.Type]) -> object:
        kind = types.float64 if any(isinstance(each, types.Float) for each in operands) else types.int64
        return kind(*[kind] * len(operands))

    def generate(_: ir.Value, builder: ir.IRBuilder, call: ir.Value, values: ir.Value) -> ir.Value:
        compare = builder.fcmp_ordered if call.return_type is types.float64 else builder.icmp_signed
        return functools.reduce(lambda best, new: builder.select(compare(comparison, new, best), new, best), values)

    return define(lambda *values: builtin(*values), result, generate, (types.VarArg(types.Any),))


_EXTREMES = {"min": _extreme(min, "<"), "max": _extreme(max, ">")}


@functools.cache
def _lowered(
    function: FunctionType, arguments: tuple[types.Type, ...], counts_references: bool, inlined: bool
) -> ir.Value:
    flags: ir.Value = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt, flags.forceinline, flags.error_model, flags.fastmath = counts_references, inlined, "numpy", False
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _Unlinked(target.codegen(), function.__qualname__)  # type: ignore[no-untyped-call]
    # Numba's own `min` and `max` are functions that it compiles and links, for each mix of types.
    names = function.__globals__ | _EXTREMES
    plain = FunctionType(function.__code__, names, function.__name__, function.__defaults__, function.__closure__)
    plain.__qualname__ = function.__qualname__
    with _collector_paused():
        result = compiler.compile_extra(typing, target, plain, arguments, None, flags, {}, library, _Pipeline)
    if not inlined:  # unrolling its loops would add a tenth to the compiling, and gain nothing
        library._final_module.get_function(result.fndesc.llvm_func_name).add_function_attribute("optsize")
    return result


_signature = functools.cache(inspect.signature)


def _register[**P, R](
    function: Callable[P, R], select: Callable[..., object], *, counts_references: bool = False, inlined: bool = True
) -> Callable[P, R]:
    def lowered(arguments: tuple[types.Type, ...]) -> ir.Value:
        return _lowered(select(*arguments), tuple(map(types.unliteral, arguments)), counts_references, inlined)

    class Template(templates.AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[types.Type, ...], keywords: dict[str, types.Type]) -> object:
            if arguments and select(*arguments) is None:
                return types.none(*arguments)
            parameters = _signature(function)
            bound = parameters.bind(*arguments, **keywords).arguments
            given = (bound.get(name, types.Omitted(each.default)) for name, each in parameters.parameters.items())
            return lowered(tuple(given)).signature.replace(pysig=parameters)

    def call(context: ir.Value, builder: ir.IRBuilder, signature: ir.Value, values: ir.Value) -> ir.Value:
        if select(*signature.args) is None:
            return context.get_dummy_value()
        helper = lowered(signature.args)
        is_nested = isinstance(context.active_code_library, _Unlinked)
        context.add_linking_libs([helper.library if is_nested else _linked(helper.library)])
        return context.call_internal(builder, helper.fndesc, signature, values)

    templates.infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(call)
    return function


def inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """A helper that is inlined into kernels. From Python, it runs as Python.

    It counts no references, so it cannot allocate, and any view that it returns must come from `records.part`.
    """
    return _register(function, lambda *_: function)


def allocating[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Like `inline`, but it counts references, so it may allocate."""
    return _register(function, lambda *_: function, counts_references=True)


def called[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Like `inline`, but its callers share one copy: for a large helper that is used seldom, or in several places."""
    return _register(function, lambda *_: function, inlined=False)


def if_present[**P](function: Callable[P, None]) -> Callable[P, None]:
    """Like `called`, for a function that is never called with `records.absent` first, and is not compiled for it."""
    return _register(function, lambda first, *_: None if first is ABSENT else function, inlined=False)


def method[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Send `function(owner, ...)` to the owner's method of that name. The function's own body is the default.

    In a kernel the owner is a named tuple, and the choice is made while compiling: it is free, and can be cached.
    """
    name, default = function.__name__, cast(Callable[..., object], function)

    @functools.wraps(function)
    def dispatch(*arguments: object) -> object:
        return getattr(type(arguments[0]), name, default)(*arguments)

    return _register(cast(Callable[P, R], dispatch), lambda owner, *_: getattr(owner.instance_class, name, function))
