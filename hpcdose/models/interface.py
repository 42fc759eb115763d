"""What the policy asks of a model: a value that users see, and a storage that lays out its buffer.

The value has `dim`, `is_random`, `guarantee` and `plausible`. mypy checks each use of those against every `Model`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np

from ..arrays import Floats
from ..errors import ContextError, FileError
from ..kernels.backend import leaves
from ..kernels.step import KernelType
from ..settings.checks import floats
from ..settings.doses import Shape

type Learnt = Mapping[str, Floats]
type Truth = Callable[[Floats], Floats]
MOST_COVARIATES = 4096
# Saved fields that start so only check the config on loading. Two states may differ in them and still be equal.
CHECK_PREFIX = "check_"


class Grouping(NamedTuple):
    """EntryPoints of the context that put each patient in one of several groups.

    Several entries are a category's 0/1 entries, with all zeros for the reference. One entry is cut at
    the `cuts`, each of which starts a group; with none, each of its values is a group.
    """

    start: int
    size: int
    cuts: tuple[float, ...] = ()


class Entry(NamedTuple):
    """One entry of a context. Its value in the user's table is the centre, plus the scale times the entry."""

    name: str
    centre: float = 0.0
    scale: float = 1.0


class Terms(NamedTuple):
    """What a model needs to know of the config. A context may have entries past `dim`, which only name groups."""

    threshold: float
    baseline: float | None  # None if it is a covariate
    delta: float
    levels: Sequence[float]
    shape: Shape
    known_curve: bool
    groupings: Sequence[Grouping]
    # What 0 and 1 become in each covariate that is centred or scaled, by its entry.
    sides: Mapping[int, tuple[float, float]]
    per: int | None  # the entry that doses are per unit of


class Start(NamedTuple):
    """A model that has seen nobody, and the room that it needs for its work and for each named patient."""

    block: Floats
    scratch_size: int
    past_size: int = 0
    rule: Mapping[str, float] = frozendict()  # the fields of `Rule` that it sets


class Storage(Protocol):
    """Built from the model. A buffer is a whole state's: `block_of` gives the model's part.

    A storage that lists this as its base gets the defaults below.
    """

    kernel_type: ClassVar[KernelType]
    # Whether it learns the curve when the config states none.
    learns_curve: ClassVar[bool] = False
    # Whether it takes a context of zeros to have no toxicity.
    needs_intercept: ClassVar[bool] = False

    def start(self, terms: Terms) -> Start:
        """Refuse terms that the model cannot keep; else lay out its block."""

    def learnt(self, buffer: Floats) -> Learnt:
        """Everything learnt, by name: what a state file holds."""

    def restore(self, fresh: Floats, learnt: Learnt) -> Floats:
        """The inverse of `learnt`, from a fresh buffer that it may write to. It takes earlier formats' fields too."""

    def fit(self, buffer: Floats) -> object:
        """What was learnt, for a person to read."""

    def bound_rows(self, buffer: Floats, rows: Floats, draws: Floats, efficacy: Floats, toxicity: Floats, /) -> int:
        """Optional, and quicker than one at a time: write some leading rows' bounds on the stated curve.

        It stops short of any row that is refused, and returns how many it did.
        """
        return 0


@runtime_checkable
class Growing(Protocol):
    """A storage whose buffer has no fixed size. Each call returns a new buffer, or its own if that will do."""

    def prepare(self, buffer: Floats, contexts: Floats, room: int) -> tuple[Floats, Floats]:
        """A buffer that can learn from `room` more patients, and the kernel's x for these contexts."""

    def reserve(self, buffer: Floats, size: int | tuple[int, int] | None) -> Floats:
        """A buffer for `jit.thaw`, of the size that the user asked for."""

    def trim(self, buffer: Floats) -> Floats:
        """A buffer fit for a `State`, with little room to spare."""


class Fields(NamedTuple):
    """The learnt parts of a buffer: some of a record's scalars, and views of arrays."""

    record: object
    scalars: Sequence[str]
    arrays: Mapping[str, Floats] = {}

    def read(self) -> dict[str, Floats]:
        return {name: np.array(getattr(self.record, name), dtype=np.float64) for name in self.scalars} | {**self.arrays}

    def write(self, learnt: Learnt) -> None:
        for name in self.scalars:
            saved, is_count = float(field(learnt, name)), isinstance(getattr(self.record, name), int)
            if is_count and not 0 <= saved < 2**53:
                raise FileError(f"the saved count {name!r} is out of range; use an intact copy")
            setattr(self.record, name, int(saved) if is_count else saved)
        for name, array in self.arrays.items():
            array[...] = field(learnt, name, array.shape)


def read_fields(record: object, prefix: str = "") -> dict[str, Floats]:
    """All of a record, by name."""
    return {path: np.asarray(getattr(owner, name), np.float64) for path, owner, name in leaves(record, prefix)}


def write_fields(record: object, learnt: Learnt, prefix: str = "") -> None:
    for path, owner, name in leaves(record, prefix):
        if isinstance(held := getattr(owner, name), np.ndarray):
            held[:] = field(learnt, path, held.shape)
        else:
            Fields(owner, [name]).write({name: field(learnt, path)})


def field(learnt: Learnt, name: str, shape: tuple[int, ...] = ()) -> Floats:
    """A saved field, checked: kernels trust their buffers."""
    if name not in learnt or learnt[name].size != np.prod(shape) or not np.isfinite(learnt[name]).all():
        raise FileError(f"the saved field {name!r} is missing or does not fit the config; use an intact copy")
    return learnt[name].reshape(shape)


def vector(given: object, name: str, dim: int | None) -> Floats:
    """One finite vector from a user."""
    values = floats(given, name, ContextError)
    if values.ndim != 1 or len(values) != (dim or len(values)) or not np.isfinite(values).all():
        raise ContextError(f"{name} must be a list of {dim or 'some'} finite numbers")
    return values
