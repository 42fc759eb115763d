"""What the policy asks of a model. Every model's module follows this order."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np

from ..errors import ContextError, FileError
from ..kernels.backend.compile import Floats
from ..kernels.step import KernelType
from ..settings.assumptions import Confidence, log_inverse_risk
from ..settings.checks import floats
from ..settings.doses import Shape
from ..settings.noise import Noise
from .guarantees import EachRisk, Guarantee

Learnt: TypeAlias = Mapping[str, Floats]
Truth: TypeAlias = Callable[[Floats], Floats]


class Terms(NamedTuple):
    """What a model needs to know of the config."""

    threshold: float
    delta: float
    levels: Sequence[float]
    shape: Shape


class Start(NamedTuple):
    """A model that has seen nobody."""

    block: Floats
    scratch_size: int


class ModelInterface(Protocol):
    kernel: ClassVar[KernelType]

    @property
    def dim(self) -> int | None:
        """The length of a context, if the model knows it."""

    @property
    def is_random(self) -> bool:
        """Whether a decision needs a random draw."""

    def start(self, terms: Terms) -> Start:
        """Refuse terms that the model cannot keep; else lay out its block."""

    def guarantee(self, threshold: float, delta: float) -> Guarantee:
        """What it promises on these terms."""

    def learnt(self, buffer: Floats) -> Learnt:
        """Everything learnt, by name: what a state file holds."""

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        """The inverse of `learnt`, from a fresh buffer that it may write to."""

    def fit(self, buffer: Floats) -> object:
        """What was learnt, for a person to read."""

    def plausible(self, rng: np.random.Generator, contexts: Floats) -> tuple[Truth, Truth]:
        """A random mean efficacy and mean toxicity that meet the assumptions, for contexts like these."""


@runtime_checkable
class Growing(Protocol):
    """A model whose buffer has no fixed size. Each call returns a new buffer, or its own if that will do."""

    def prepare(self, buffer: Floats, contexts: Floats, room: int) -> tuple[Floats, Floats]:
        """A buffer that can learn from `room` more patients, and the kernel's x for these contexts."""

    def reserve(self, buffer: Floats, size: int | tuple[int, int] | None) -> Floats:
        """A buffer for `jit.thaw`, of the size that the user asked for."""

    def trim(self, buffer: Floats) -> Floats:
        """A buffer with no room to spare."""


def each_risk(efficacy: Noise, toxicity: Noise, confidence: Confidence, threshold: float, delta: float) -> EachRisk:
    return EachRisk(
        threshold=threshold,
        delta=delta,
        efficacy_noise=efficacy.scale,
        toxicity_noise=toxicity.scale,
        margin=toxicity.margin(delta),
        log_inverse_risk=log_inverse_risk(confidence, delta),
    )


def fields_of(record: object, names: tuple[str, ...]) -> dict[str, Floats]:
    return {name: np.array(getattr(record, name), dtype=np.float64) for name in names}


def field(learnt: Learnt, name: str, shape: tuple[int, ...] = ()) -> Floats:
    """A saved field, checked: kernels trust their buffers."""
    if name not in learnt or learnt[name].size != np.prod(shape) or not np.isfinite(learnt[name]).all():
        raise FileError(f"the saved field {name!r} is missing or does not fit the config; use an intact copy")
    return learnt[name].reshape(shape)


def restore_fields(record: object, names: tuple[str, ...], learnt: Learnt) -> None:
    for name in names:
        saved, is_count = float(field(learnt, name)), isinstance(getattr(record, name), int)
        if is_count and not 0 <= saved < 2**53:
            raise FileError(f"the saved count {name!r} is out of range; use an intact copy")
        setattr(record, name, int(saved) if is_count else saved)


def vector(given: object, name: str, dim: int | None) -> Floats:
    """One finite vector from a user."""
    values = floats(given, name, ContextError)
    if values.ndim != 1 or len(values) != (dim or len(values)) or not np.isfinite(values).all():
        raise ContextError(f"{name} must be a list of {dim or 'some'} finite numbers")
    return values
