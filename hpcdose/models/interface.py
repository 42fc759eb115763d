"""What the policy asks of a model: a value that users see, its guarantee, and a storage that lays out its buffer.

The value has `dim`, `is_random`, `guarantee` and `plausible`. mypy checks each use of those against every `Model`.
Each kind of guarantee owns its wording, and the checks that hold a policy to it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple, Protocol, runtime_checkable

import attrs
import numpy as np

from ..arrays import Floats
from ..errors import ConfigError, ContextError, FileError
from ..kernels.backend import leaves
from ..kernels.step import KernelType
from ..settings.assumptions import Candidates, Confidence, Signal, tail_bound
from ..settings.checks import floats
from ..settings.doses import Shape

# The count bound's constant: δ/η overdoses use up the level, and one more may follow.
SLACK = 11
type Learnt = Mapping[str, Floats]
type Truth = Callable[[Floats], Floats]
MOST_COVARIATES = 4096
# Saved fields that start so only check the config on loading. Two states may differ in them and still be equal.
CHECK_PREFIX = "check_"


@attrs.frozen(kw_only=True)
class EachRisk:
    """While the assumptions hold, each patient is overdosed with probability at most delta.

    Attributes:
        threshold: How far the config's threshold is from its baseline. It is infinite if each patient has their own.
        delta: The config's delta.
        efficacy_noise: The sub-Gaussian constant of efficacy at full dose.
        toxicity_noise: The same for toxicity.
        efficacy_assay_noise: The constant of the error in an efficacy reading, at any dose.
        assay_noise: The same for toxicity.
        margin: What both noises may add to toxicity at full dose.
        log_inverse_risk: ln(1/δ′), for the chance δ′ that a confidence set ever loses the truth.
        context_bound: A bound on every context's norm, if the model needs one.
    """

    # The overdose rates that it bounds, by their names in a `GuaranteeReport`.
    rates: ClassVar[tuple[str, ...]] = ("overall", "start", "dosed")
    needs_efficacy: ClassVar[bool] = True
    # Whether each group needs a count of its own. What holds for each patient holds for any group.
    counts_groups: ClassVar[bool] = False
    # What is known of the chance that `Brake.false_alarm` sets.
    of_false_alarms: ClassVar[str] = "If the assumptions hold, it is at most that plus twice the estimation risk"

    threshold: float
    delta: float
    efficacy_noise: float
    toxicity_noise: float
    efficacy_assay_noise: float
    assay_noise: float
    margin: float
    log_inverse_risk: float
    context_bound: float = math.inf

    @property
    def promise(self) -> str:
        return (
            "If the model's assumptions hold, each patient's reading stays within the threshold with "
            f"probability at least 1 − {self.delta:g}, less the estimation risk."
        )

    def most_overdoses(self, patients: int, pending: int = 0) -> float:
        """The most that any data can bring. Bad luck has no limit."""
        return math.inf


@attrs.frozen(kw_only=True)
class OverdoseCount:
    """For any data, the count of overdoses stays near delta times the patients."""

    rates: ClassVar[tuple[str, ...]] = ()
    needs_efficacy: ClassVar[bool] = False
    counts_groups: ClassVar[bool] = True
    of_false_alarms: ClassVar[str] = "That is only a guide: it is not proved for this model"
    margin: ClassVar[None] = None
    assay_noise: ClassVar[float] = 0.0
    context_bound: ClassVar[float] = math.inf

    delta: float

    @property
    def promise(self) -> str:
        return (
            f"If its model is right, each patient's risk is about {self.delta:g} or less. "
            f"For any data, at most {self.delta:g}·n + {SLACK} "
            "of the first n patients are overdosed, plus the most outcomes ever pending at once; and so in each group."
        )

    def promise_for(self, patients: int, pending: int = 0) -> str:
        """The bound as a number, for a trial of so many `patients` with at most `pending` outcomes awaited at once."""
        most = min(math.floor(self.most_overdoses(patients, pending) + 1e-9), patients)
        weakness = "." if most < patients else ", so that bound says nothing of a trial this small."
        return f"Whatever the data, at most {most:,} of {patients:,} patients are overdosed{weakness}"

    def most_overdoses(self, patients: int, pending: int = 0) -> float:
        """Among this many patients, if at most `pending` outcomes were ever awaited at once."""
        return self.delta * patients + SLACK + pending


Guarantee = EachRisk | OverdoseCount
type Noisy = Signal | Candidates


def each_risk(efficacy: Noisy, toxicity: Noisy, confidence: Confidence, threshold: float, delta: float) -> EachRisk:
    assay_noise, scale = toxicity.assay_noise, toxicity.noise.scale
    if tail_bound(assay_noise, delta) >= threshold:
        raise ConfigError("the assay's noise alone passes the threshold more often than delta allows; check all three")
    return EachRisk(
        threshold=threshold,
        delta=delta,
        efficacy_noise=efficacy.noise.scale,
        toxicity_noise=scale,
        efficacy_assay_noise=efficacy.assay_noise,
        assay_noise=assay_noise,
        # A quantile of one noise says nothing of the sum of two.
        margin=tail_bound(math.hypot(scale, assay_noise), delta) if assay_noise else toxicity.noise.margin(delta),
        log_inverse_risk=-math.log(risk) if (risk := confidence.estimation_risk) else math.log(10.0) - math.log(delta),
    )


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
