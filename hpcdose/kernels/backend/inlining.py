"""Helpers that exist only inside the kernels that call them.

Numba would optimise each helper, turn it into machine code, and then do both again inside every
caller. Here a helper stops at LLVM's intermediate form, so that this work is done once for a kernel.
"""

import contextlib
import functools
import gc
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import cast

from llvmlite import ir
from numba import types
from numba.core import codegen, compiler, typed_passes, untyped_passes
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import lower_builtin

from . import simd
from .records import ABSENT

# Each of these copies or rescans a function, for features that helpers do not use.
_UNUSED_PASSES = (
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    untyped_passes.InlineClosureLikes,
    untyped_passes.InlineInlinables,
    typed_passes.NopythonRewrites,
)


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
    names = function.__globals__ | {"min": simd.lesser, "max": simd.greater}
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
