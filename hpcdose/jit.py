"""The same policy inside your own `@njit` loop.

`thaw` gives a learner that you own, `update` changes it in place, and `freeze` turns it back into a
state. `decide` writes to the learner's scratch space, so give each thread its own learner. On bad
input these calls raise the usual typed errors, and leave the learner as it was.

For `Finite`, x is the candidates' values: efficacy's, then toxicity's.
"""

import functools
import math
import zlib
from importlib import resources

import numba
import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from .errors import ConfigError, ContextError, DosingError, refusal
from .kernels import step
from .kernels.backend.compile import BUILD, Floats, allocating, cached
from .kernels.backend.simd import compiles_to
from .kernels.codes import Reason, Source, Status
from .kernels.entries import Decided, decide_plainly
from .kernels.rule import Choice, rule_of
from .kernels.step import Learner, block_of
from .policy.batch import owned
from .policy.config import Config, fresh_buffer
from .policy.inputs import growing, parse_number, refuse_if_rescaled
from .policy.state import State, state_of
from .settings.checks import floats, one_of

__all__ = ["Choice", "Learner", "decide", "freeze", "thaw", "update"]

# The learner's type names this build, so that your own cached function recompiles after an upgrade.
_STAMP = np.dtype(
    [(f"build_{BUILD}_{zlib.crc32(resources.files('hpcdose').joinpath('jit.py').read_bytes())}", np.uint32)]
)
_inlined = functools.partial(cached, forceinline=True)


def thaw(state: State, size: int | tuple[int, int] | None = None) -> Learner:
    """A mutable copy of a state.

    `Smooth` needs a `size`: the most dosed patients that it will hold. So does a fresh `Finite`:
    the number of candidates, or a pair of numbers for efficacy and toxicity.
    """
    config = one_of(state, "state", State).config
    refuse_if_rescaled(config)
    model = growing(config)
    buffer, scratch = owned(state._buffer if model is None else model.reserve(state._buffer, size))
    return Learner(buffer, config.model.kernel(block_of(buffer), scratch), np.array([_fingerprint(config)], _STAMP))


def freeze(config: Config, learner: Learner) -> State:
    """An immutable copy of a learner. The config must be the one that it was thawed with."""
    stamp = one_of(learner, "learner", Learner).stamp
    if stamp is None or stamp.item() != (_fingerprint(one_of(config, "config", Config)),):
        raise ConfigError("this learner was thawed with another config; pass that one")
    model, buffer = growing(config), learner.buffer.copy()
    block_of(buffer)[:] = learner.model.block  # copying or pickling a learner parts the two
    return state_of(config, buffer if model is None else model.trim(buffer))


# Called from Python, these two run as Python, around kernels that trade in plain numbers: Numba's own
# conversion of a generator, an enum or a returned named tuple crashes on Ctrl-C, or loses it.
@allocating
def decide(learner: Learner, x: Floats, rng: np.random.Generator | None = None) -> Choice:
    """Choose a dose. Returns a named tuple with the fields of `Decision`."""
    draw = math.nan
    if rng is not None:  # noqa: SIM102 (Numba drops this branch only if it stands alone)
        if rule_of(learner.buffer).needs_draw:
            draw = rng.standard_normal()
    status, dose, safe, efficacy, toxicity, reason = _decide(learner, _flat(x), draw)
    if status:
        _refuse(status)
    return Choice(dose, safe, efficacy, toxicity, _reason(reason))


@allocating
def update(
    learner: Learner, x: Floats, dose: float, efficacy: float | None, toxicity: float, source: Source = Source.POLICY
) -> None:
    """Learn one patient's outcome, in place. For `Calibrated`, efficacy may be None."""
    own, status = source == Source.POLICY, Status.SOURCE.value
    if own or source == Source.EXTERNAL:
        benefit = 0.0 if efficacy is None else _number(efficacy, "efficacy")
        given, harm = _number(dose, "dose"), _number(toxicity, "toxicity")
        status = _update(learner, _flat(x), given, benefit, harm, own, efficacy is not None)
    if status:
        _refuse(status)


@_inlined
def _decide(learner: Learner, x: Floats, draw: float) -> Decided:
    return decide_plainly(learner, x, draw)


@_inlined
def _update(
    learner: Learner, x: Floats, dose: float, efficacy: float, toxicity: float, own: bool, measured: bool
) -> int:
    return step.update(learner, x, dose, efficacy, toxicity, own, measured).value


def _flat(x: Floats) -> Floats:
    """A context as contiguous float64, copied only if it must be. Any other shape is refused for its length."""
    x = floats(x, "the context", ContextError)
    return x if x.ndim == 1 else np.empty(0)


@overload(_flat, jit_options={"forceinline": True})
def _compiled_flat(x):  # type: ignore[no-untyped-def]
    if not isinstance(x, types.Array):
        return lambda x: _flat(np.asarray(x))
    if x.ndim != 1:
        return lambda x: np.empty(0)
    if x.dtype == types.float64 and x.layout == "C":
        return lambda x: x
    return lambda x: x.astype(np.float64)


def _number(given: float, name: str) -> float:
    return given if type(given) is float else parse_number(given, name)


@overload(_number, jit_options={"forceinline": True})
def _compiled_number(given, name):  # type: ignore[no-untyped-def]
    return lambda given, name: float(given)


@compiles_to(lambda builder, kind, code: code, numba.typeof(Reason.FULL_DOSE))
def _reason(code: int) -> Reason:
    return Reason(code)


def _fingerprint(config: Config) -> int:
    return zlib.crc32(fresh_buffer(config).data, zlib.crc32(repr(config.covariates).encode()))


class _Refusal(Exception):
    """Compiled code can only raise a class known in advance. Building this one gives the status's own error."""

    def __new__(cls, status: int) -> DosingError:  # type: ignore[misc]
        return refusal(status)


@register_jitable
def _refuse(status: int) -> None:
    raise _Refusal(status)
