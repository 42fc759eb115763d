"""The same policy inside your own `@njit` loop.

`thaw` gives a learner that you own, `update` changes it in place, and `freeze` turns it back into a
state. `decide` writes to the learner's scratch space, so give each thread its own learner. On bad
input these calls raise the usual typed errors, and leave the learner as it was.

For `Finite`, x is the candidates' values: efficacy's, then toxicity's, then any baseline that is a covariate.
"""

import functools
import math
import zlib
from importlib import resources

import numba
import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from .arrays import Floats
from .errors import ConfigError, ContextError, DosingError, refusal
from .kernels import step
from .kernels.backend import BUILD, absent, allocating, borrowing, inline, part
from .kernels.backend.lanes import compiles_to
from .kernels.entries import Decided, PlainOutcome, plainly
from .kernels.guards import LIMITS_SIZE, limits_of
from .kernels.messages import EXACT, Choice, Outcome, Patient, Reason, Source, Status
from .kernels.rule import rule_of
from .kernels.step import Learner, block_of
from .policy import Config, State, fresh_buffer, owned, parse_number, settled
from .settings.checks import Real, count, floats, one_of

__all__ = ["Choice", "Learner", "decide", "freeze", "histories", "thaw", "update"]

MOST_PATIENTS = 100_000_000
# The learner's type names this build, so that your own cached function recompiles after an upgrade.
_SOURCE = b"".join(file.read_bytes() for file in resources.files("hpcdose").iterdir() if file.name.startswith("jit."))
_STAMP = np.dtype([(f"build_{BUILD}_{zlib.crc32(_SOURCE)}", np.uint32)])
_inlined = functools.partial(borrowing, forceinline=True)


def thaw(state: State, size: int | tuple[int, int] | None = None) -> Learner:
    """A mutable copy of a state.

    Args:
        state: What has been learnt so far. Its covariates must have no centre, scale or range.
        size: For `Smooth`, the most dosed patients that it will hold. For a fresh `Finite`, the number of
            candidates, or a pair of numbers for efficacy and toxicity.

    Example:
        >>> config = hd.Config(model=hd.Calibrated(dim=1, start_dose=0.1), threshold=1, delta=0.05)
        >>> learner, x = hd.jit.thaw(hd.init(config)), np.array([70.0])
        >>> hd.jit.update(learner, x, hd.jit.decide(learner, x).dose, toxicity=0.3)
        >>> hd.jit.freeze(config, learner).counts.patients
        1
    """
    setup = one_of(state, "state", State)._setup
    if not setup.takes_any_array:
        raise ContextError(
            "a learner takes bare arrays, so it cannot rescale covariates or check their ranges; pass values by name "
            "to a Trial, or do both yourself and remove centre, scale, low and high from the config"
        )
    buffer, scratch = owned(state._buffer if setup.growing is None else setup.growing.reserve(state._buffer, size))
    return Learner(
        buffer, setup.storage.kernel_type(block_of(buffer), scratch), np.array([_fingerprint(state.config)], _STAMP)
    )


def freeze(config: Config, learner: Learner) -> State:
    """An immutable copy of a learner.

    Args:
        config: The design that it was thawed with.
        learner: The learner, which still works afterwards.
    """
    stamp = one_of(learner, "learner", Learner).stamp
    if stamp is None or stamp.item() != (_fingerprint(one_of(config, "config", Config)),):
        raise ConfigError("this learner was thawed with another config; pass that one")
    buffer = learner.buffer.copy()
    block_of(buffer)[:] = learner.model.block  # copying or pickling a learner parts the two
    return settled(config, buffer)


def histories(learner: Learner, patients: int) -> Floats:
    """Empty histories for patients who will come back. Pass a patient's own row to `decide` and `update`.

    Args:
        learner: The learner that will use them.
        patients: How many rows to make.
    """
    size = LIMITS_SIZE + rule_of(one_of(learner, "learner", Learner).buffer).past_size
    return np.zeros((count(patients, "patients", MOST_PATIENTS, 0), size))


# Called from Python, these two run as Python, around kernels that trade in plain numbers: Numba's own
# conversion of a generator, an enum or a returned named tuple crashes on Ctrl-C, or loses it.
@allocating
def decide(
    learner: Learner, x: Floats, rng: np.random.Generator | None = None, history: Floats | None = None
) -> Choice:
    """Choose a dose. Returns a named tuple with the fields of `Decision`.

    Args:
        learner: From `thaw`.
        x: The context.
        rng: The generator that Thompson sampling draws from.
        history: This patient's row of `histories`, if they may come back. Report each visit before their next.
    """
    draw = math.nan
    if rng is not None:  # noqa: SIM102 (Numba drops this branch only if it stands alone)
        if rule_of(learner.buffer).needs_draw:
            draw = rng.standard_normal()
    status, dose, safe, benefit, harm, reason, risk, _ = _decide(learner, _flat(x), draw, _history(history, learner))
    if status:
        _refuse(status)
    return Choice(dose, safe, benefit, harm, _reason(reason), risk)


@allocating
def update(
    learner: Learner,
    x: Floats,
    dose: Real,
    efficacy: Real | None = None,
    toxicity: Real | None = None,
    source: Source = Source.POLICY,
    history: Floats | None = None,
) -> None:
    """Learn one patient's outcome, in place and in dosing order.

    Args:
        learner: From `thaw`.
        x: The context.
        dose: The dose that was really given.
        efficacy: The benefit at that dose. `Calibrated` can do without it.
        toxicity: The reading at that dose. It is always needed.
        source: `Source.EXTERNAL` for history and overrides.
        history: This patient's row of `histories`, if they may come back. It is updated too.
    """
    status = Status.SOURCE.value
    if toxicity is None:
        status = Status.TOXICITY_MISSING.value
    elif _is_own(source) >= 0:
        given, benefit = _number(dose, "dose"), 0.0 if efficacy is None else _number(efficacy, "efficacy")
        decided = given if _is_own(source) else math.nan
        outcome = given, decided, benefit, _number(toxicity, "toxicity"), EXACT, efficacy is not None
        status = _update(learner, _flat(x), outcome, _history(history, learner))
    if status:
        _refuse(status)


@inline
def _patient(learner: Learner, x: Floats, draw: float, history: Floats) -> tuple[bool, Patient]:
    """Whether the history fits the learner, and the patient."""
    rule = rule_of(learner.buffer)
    is_named = len(history) == LIMITS_SIZE + rule.past_size
    patient = step.patient_of(rule, x, draw, history, is_named and limits_of(history).visits > 0)
    return is_named or len(history) == 0, patient


@_inlined
def _decide(learner: Learner, x: Floats, draw: float, history: Floats) -> Decided:
    fits, patient = _patient(learner, x, draw, history)
    return plainly(step.decide(learner, patient)) if fits else (Status.HISTORY.value, 0.0, 0.0, 0.0, 0.0, 0, 0.0, 0)


@_inlined
def _update(learner: Learner, x: Floats, outcome: PlainOutcome, history: Floats) -> int:
    fits, patient = _patient(learner, x, math.nan, history)
    status = step.update(learner, patient, Outcome(*outcome)) if fits else Status.HISTORY
    if status == Status.OK and len(history):
        limits_of(history).visits += 1
    return status.value


def _history(given: Floats | None, learner: Learner) -> Floats:
    """The history itself, an empty one for None, or else one that fits no learner."""
    is_row = type(given) is np.ndarray and given.ndim == 1 and given.dtype == np.float64 and given.flags.carray
    return given if given is not None and is_row and len(given) else np.zeros(0 if given is None else 1)


@overload(_history, jit_options={"forceinline": True})
def _compiled_history(given, learner):  # type: ignore[no-untyped-def]
    if isinstance(given, types.NoneType | types.Omitted):
        return lambda given, learner: absent(learner.buffer)
    if given == types.float64[::1]:
        return lambda given, learner: given
    return lambda given, learner: part(learner.buffer, 0, 1)


def _is_own(source: Source) -> int:
    """1 for the policy's dose, 0 for an external one, and -1 for what is no `Source`."""
    return int(source is Source.POLICY) if isinstance(source, Source) else -1


@overload(_is_own, jit_options={"forceinline": True})
def _compiled_is_own(source):  # type: ignore[no-untyped-def]
    is_source = getattr(source, "instance_class", None) is Source
    return (lambda source: int(source == Source.POLICY)) if is_source else lambda source: -1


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


def _number(given: Real, name: str) -> float:
    return given if type(given) is float else parse_number(given, name)


@overload(_number, jit_options={"forceinline": True})
def _compiled_number(given, name):  # type: ignore[no-untyped-def]
    return lambda given, name: float(given)


@compiles_to(lambda builder, kind, code: code, numba.typeof(Reason.FULL_DOSE))
def _reason(code: int) -> Reason:
    return Reason(code)  # type: ignore[arg-type]


def _fingerprint(config: Config) -> int:
    return zlib.crc32(fresh_buffer(config).data, zlib.crc32(repr((config.covariates, config.groups)).encode()))


class _Refusal(Exception):
    """Compiled code can only raise a class known in advance. Building this one gives the status's own error."""

    def __new__(cls, status: int) -> DosingError:  # type: ignore[misc]
        return refusal(status)


@register_jitable
def _refuse(status: int) -> None:
    raise _Refusal(status)
