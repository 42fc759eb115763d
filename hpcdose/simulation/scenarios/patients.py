"""Blocks of simulated patients: what a scenario yields, and how they are checked, cut and joined."""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol, TypeVar, runtime_checkable

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...arrays import Flags, Floats, Ints, read_only
from ...errors import ConfigError, ContextError, LimitError, OutcomeError, shown
from ...policy.config import Config
from ...settings.assumptions import Gaussian
from ...settings.checks import (
    LARGEST,
    between,
    checked,
    each,
    floats,
    function,
    generator,
    number,
    one_of,
    parsed,
    positive,
)
from ...settings.doses import Curve, Proportional, shape_of
from .outcomes import Computed, NoiseLaw, OfDose, Outcomes, Tabulated, Truth, noise_from

Scalar = TypeVar("Scalar", bound=np.generic)

EVERYONE = "everyone"
MOST_GROUPS = 1000  # each has a flag for every patient
SMALL_BLOCK = 2048  # a smaller block is held back, to be joined with the next
NO_NOISE, NOBODY = read_only(np.empty(0)), read_only(np.empty(0, np.int64))


def _grid(given: object, name: str) -> tuple[float, ...]:
    doses = each(between(0, LARGEST))(given, name)
    if doses and (sorted(set(doses)) != list(doses) or not doses[-1]):
        raise ConfigError(f"{name} must rise to some dose above zero; list each once, from the lowest")
    return doses


def _assay_noise(given: object, name: str) -> NoiseLaw | None:
    if isinstance(given, NoiseLaw):
        return given
    return Gaussian(scale) if (scale := number(given, name, 0)) else None


@attrs.frozen(kw_only=True, field_transformer=checked)
class Response:
    """How a scenario's outcomes really grow with the dose, and how they are read.

    Args:
        full_dose: The dose at which single outcomes are stated. By default it is the highest of `doses`, or else the
            maximum dose, which the designs must then share.
        efficacy: The curve that scales a single efficacy to other doses.
        toxicity: The same for toxicity.
        doses: The rising doses at which each patient's own outcomes are stated, one for each column. Outcomes are
            interpolated between them, and from zero up to the first.
        assay_noise: Noise that is added to each dosed patient's toxicity, whatever the dose. A number is the standard
            deviation of Gaussian noise. Designs see that reading, and are judged by it. It can be negative.
    """

    full_dose: float | None = attrs.field(default=None, metadata=parsed(positive))
    efficacy: Curve = attrs.field(factory=Proportional)
    toxicity: Curve = attrs.field(factory=Proportional)
    doses: Sequence[float] = attrs.field(default=(), metadata=parsed(_grid))
    assay_noise: NoiseLaw | float | None = attrs.field(default=None, metadata=parsed(_assay_noise))


PROPORTIONAL = Response()
parse_carry_over = between(0, 0.999)


def stated_dose(response: Response) -> float | None:
    return response.full_dose or (response.doses[-1] if response.doses else None)


def assay_law(response: Response) -> NoiseLaw | None:
    return response.assay_noise if isinstance(response.assay_noise, NoiseLaw) else None


def _held(array: NDArray[Scalar]) -> NDArray[Scalar]:
    """A small array is copied, as the scenario may refill it while the block is held back."""
    held = array.copy() if len(array) < SMALL_BLOCK else array.view()
    held.setflags(write=False)
    return held


def parse_contexts(given: "ArrayLike") -> Floats:
    contexts = floats(given, "contexts", ContextError)
    if contexts.ndim != 2:
        raise ContextError(f"contexts need one row for each patient, not shape {contexts.shape}")
    return _held(contexts)


def parse_outcomes(given: "ArrayLike | OfDose") -> Outcomes:
    if callable(given):
        return given
    values = floats(given, "a scenario's outcomes", OutcomeError)
    # A sum of squares is the quickest sign that a few are finite. For many, it would wake BLAS's threads.
    is_finite = (values.size < SMALL_BLOCK and math.isfinite(np.vdot(values, values))) or np.isfinite(values).all()
    if not (is_finite and 1 <= values.ndim <= 2):
        raise OutcomeError("a scenario's outcomes need one finite number for each patient, or a row of them")
    return _held(values)


def _optional_outcomes(given: "ArrayLike | OfDose | None") -> Outcomes | None:
    return None if given is None else parse_outcomes(given)


def _identities(given: "ArrayLike | None") -> Ints | None:
    if given is None:
        return None
    who = np.asarray(given)
    if who.ndim != 1 or who.dtype.kind not in "iu":
        raise ConfigError("patient needs a whole number for each row; number each trial's patients from 0")
    return _held(np.ascontiguousarray(who, np.int64))


def parse_groups(given: "Mapping[str, ArrayLike] | None") -> Mapping[str, Flags]:
    if given is None:
        return {}
    groups = {str(name): np.array(flags) for name, flags in given.items()} if isinstance(given, Mapping) else None
    if groups is None or any(flags.dtype != bool or flags.ndim != 1 for flags in groups.values()):
        raise ConfigError("groups must map each group's name to True or False for each patient")
    if len(groups) > MOST_GROUPS:
        raise LimitError(f"there are more than {MOST_GROUPS:,} groups; merge some")
    return {name: read_only(flags) for name, flags in groups.items()}


def comparable(value: object) -> Hashable:
    """A key by which values that hold arrays are compared and hashed."""
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    return tuple((name, comparable(item)) for name, item in value.items()) if isinstance(value, Mapping) else value


@attrs.frozen(kw_only=True)
class Patients:
    """A block of simulated patients, with the outcomes that each would have.

    An outcome takes one of three forms: a value for each patient, at the full dose; a row for each, over
    `response.doses`; or a function of the row's index and a dose above zero. A function runs as Python, and the oracle
    calls it too, so it must give the same answer each time, even once later blocks have been drawn.

    Args:
        contexts: A row of covariates for each patient.
        efficacy: Their efficacy.
        toxicity: Their toxicity.
        mean_efficacy: Their efficacy without its noise, by which benefit is measured. By default, `efficacy`.
        true_bound: Takes a config, and returns the toxicity that the oracle plans for. Without it, it has hindsight.
        mean_toxicity: Their toxicity at full dose without its noise. The oracle then joins the margin in `true_bound`
            and that for assay noise as those of independent noises, where it would otherwise add them.
        groups: For each group to report on, True or False for each patient.
        response: How outcomes grow with the dose.
        patient: If patients return, who each row is: numbered from 0, afresh in each trial.
        carry_over: If they return, the share of a patient's exposure that lasts to their next reading.

    Example:
        >>> own_curves = hd.Response(doses=[10, 20])
        >>> block = hd.Patients(contexts=[[0], [1]], efficacy=[1, 1], toxicity=[[1, 4], [2, 3]], response=own_curves)
        >>> block.truth(20).outcome_at(0, 15)
        (0.75, 2.5)
    """

    contexts: Floats = attrs.field(converter=parse_contexts, eq=comparable)
    efficacy: Outcomes = attrs.field(converter=parse_outcomes, eq=comparable)
    toxicity: Outcomes = attrs.field(converter=parse_outcomes, eq=comparable)
    mean_efficacy: Outcomes | None = attrs.field(default=None, converter=_optional_outcomes, eq=comparable)
    true_bound: "Callable[[Config], ArrayLike | OfDose] | None" = None
    mean_toxicity: Outcomes | None = attrs.field(default=None, converter=_optional_outcomes, eq=comparable)
    groups: Mapping[str, Flags] = attrs.field(default=None, converter=parse_groups, eq=comparable)
    response: Response = PROPORTIONAL
    patient: Ints | None = attrs.field(default=None, converter=_identities, eq=comparable)
    carry_over: float = 0.0

    def __attrs_post_init__(self) -> None:
        if self.true_bound is not None:
            function(self.true_bound, "Patients.true_bound")
        if self.response is not PROPORTIONAL:
            one_of(self.response, "Patients.response", Response)
            _check_curve("efficacy", self.efficacy, self.response.efficacy)
            _check_curve("toxicity", self.toxicity, self.response.toxicity)
        if self.carry_over != 0.0 and parse_carry_over(self.carry_over, "carry_over") and self.patient is None:
            raise ConfigError("carry_over is for patients who return; say who each row is, with `patient`")
        size = len(self.contexts)
        optional = self.mean_efficacy, self.mean_toxicity, self.patient
        for column in (self.efficacy, self.toxicity, *optional, *self.groups.values()):
            if type(column) is np.ndarray and column.shape != (size,):
                _check_shape(column, self)

    def truth(self, maximum: float, noise: Floats = NO_NOISE, exposures: Floats | None = None) -> Truth:
        """Their outcomes at any dose up to `maximum`, with `noise`, if there is any, added to each reading.

        With carry-over, `exposures` holds each patient's from one block to the next.
        """
        who = self.patient if self.carry_over and self.patient is not None else NOBODY
        return Truth(
            efficacy=efficacy_of(self, self.efficacy, maximum),
            toxicity=toxicity_of(self, self.toxicity, maximum),
            noise=noise,
            yes=float(isinstance(self, YesOrNo)),
            carry_over=float(self.carry_over),
            exposures=np.zeros(who.max(initial=-1) + 1) if exposures is None else exposures,
            patient=who,
        )


@attrs.frozen(kw_only=True)
class TableRows(Patients):
    """Patients from a real table. `person` says which of its people each row is, in whichever trial."""

    person: Ints = attrs.field(eq=False)
    has_efficacy: bool


@attrs.frozen(kw_only=True)
class YesOrNo(Patients):
    """Patients whose `toxicity` is the full dose over their own tolerance. A reading says only whether it reached 1."""


def _check_curve(name: str, outcomes: Outcomes, curve: Curve) -> None:
    if not isinstance(curve, Proportional) and (callable(outcomes) or outcomes.ndim == 2):
        raise ConfigError(
            f"each patient's {name} has its own curve, so the response's {name} curve would do nothing; remove it"
        )


def _check_shape(column: NDArray[Scalar], patients: Patients) -> None:
    if len(column) != len(patients.contexts):
        raise OutcomeError(f"there are {len(patients.contexts)} contexts; give every outcome and group as many values")
    if column.ndim == 2 and not 0 < column.shape[1] == len(patients.response.doses):
        raise OutcomeError(
            f"an outcome has {column.shape[1]} columns for {len(patients.response.doses)} doses; "
            "give each column's dose in Response(doses=...)"
        )


def toxicity_of(patients: Patients, outcomes: Outcomes, maximum: float) -> Tabulated | Computed:
    """Any toxicities of these patients, at doses up to the `maximum`."""
    response = patients.response
    return _at_any_dose(outcomes, response, response.toxicity, stated_dose(response), maximum)


def efficacy_of(patients: Patients, outcomes: Outcomes, maximum: float) -> Tabulated | Computed:
    """Without an efficacy, a table's benefit is the share of the full dose, however far its grid of toxicities goes."""
    response, is_stated = patients.response, not isinstance(patients, TableRows) or patients.has_efficacy
    full_dose = stated_dose(response) if is_stated else response.full_dose
    return _at_any_dose(outcomes, response, response.efficacy, full_dose, maximum)


def _at_any_dose(
    outcomes: Outcomes, response: Response, curve: Curve, full_dose: float | None, maximum: float
) -> Tabulated | Computed:
    grid, *shape = _curve_terms(tuple(response.doses), curve, full_dose, maximum)
    if callable(outcomes):
        return Computed(outcomes)
    if outcomes.ndim == 2 and outcomes.shape[1] < len(grid):
        outcomes = read_only(np.pad(outcomes, [(0, 0), (1, 0)]))
    return Tabulated(outcomes.reshape(len(outcomes), -1), grid, *shape)


@functools.lru_cache(64)
def _curve_terms(
    doses: tuple[float, ...], curve: Curve, full_dose: float | None, maximum: float
) -> tuple[Floats, float, float, float, float]:
    if doses and maximum > doses[-1]:
        raise ConfigError(
            f"the patients' outcomes stop at a dose of {doses[-1]:g}; lower the maximum dose, {maximum:g}"
        )
    at_maximum = shape_of(curve, full_dose or maximum).effect(maximum)
    return read_only(np.array(sorted({0.0, *doses}))), at_maximum, *shape_of(curve, maximum)


@runtime_checkable
class Scenario(Protocol):
    """A source of simulated patients: any object with this `draw`."""

    def draw(self, rng: np.random.Generator, trials: int, rounds: int, /) -> Iterable[Patients]:
        """Yield `trials` × `rounds` patients, trial after trial, in blocks of any size. Use no randomness but `rng`."""


def parse_scenario(given: object, name: str) -> Scenario:
    if not isinstance(given, Scenario) or isinstance(given, type):
        raise ConfigError(f"a scenario needs a draw(rng, trials, rounds) method, and {shown(given)} has none")
    return given


def spans(rows: int, dim: int) -> Iterator[range]:
    """These rows in blocks that are small enough to stay in the cache."""
    size = min(16_384, max(2**17 // max(dim, 1), 512))
    return (range(start, min(start + size, rows)) for start in range(0, rows, size))


def _columns(kind: type[Patients]) -> tuple[str, ...]:
    """The fields that hold something for each patient."""
    shared = "true_bound", "groups", "response", "carry_over", "has_efficacy"
    return tuple(name for name in attrs.fields_dict(kind) if name not in shared)


def rows_of(outcomes: Outcomes, rows: Ints) -> Outcomes:
    if callable(outcomes):
        return lambda row, dose: outcomes(int(rows[row]), dose)
    return outcomes.take(rows, axis=0)


def take(patients: Patients, rows: Ints) -> Patients:
    """Some rows, in any order and with repeats. The oracle's bound is left behind."""
    columns = {name: getattr(patients, name) for name in _columns(type(patients))}
    taken = {name: rows_of(column, rows) for name, column in columns.items() if column is not None}
    groups = {name: members[rows] for name, members in patients.groups.items()}
    return attrs.evolve(patients, true_bound=None, groups=groups, **taken)  # type: ignore[arg-type]


def _end_to_end(parts: Sequence[Outcomes], blocks: Sequence[Patients]) -> Outcomes:
    if not callable(parts[0]):
        return np.concatenate(parts)  # type: ignore[arg-type]
    functions: list[OfDose] = [part for part in parts if callable(part)]
    starts = [0, *itertools.accumulate(len(block.contexts) for block in blocks)]

    def outcome(row: int, dose: float) -> float:
        block = bisect.bisect(starts, row) - 1
        return functions[block](row - starts[block], dose)

    return outcome


def join(blocks: Sequence[Patients], true_bound: Callable[[Config], Outcomes] | None = None) -> Patients:
    """Blocks of one form, end to end."""
    first = blocks[0]
    names = [name for name in _columns(type(first)) if getattr(first, name) is not None]
    columns = {name: _end_to_end([getattr(block, name) for block in blocks], blocks) for name in names}
    groups = {name: np.concatenate([block.groups[name] for block in blocks]) for name in first.groups}
    return attrs.evolve(first, true_bound=true_bound, groups=groups, **columns)  # type: ignore[arg-type]


def _axes(*outcomes: Outcomes | None) -> tuple[int | None, ...]:
    """Each array's number of axes: 0 if it is absent, and None for a function."""
    return tuple(0 if each is None else getattr(each, "ndim", None) for each in outcomes)


def form_of(patients: Patients) -> tuple[object, ...]:
    """What two blocks must share to be joined. It holds None if an outcome is a function."""
    axes = _axes(patients.efficacy, patients.toxicity, patients.mean_efficacy, patients.mean_toxicity)
    width = patients.contexts.shape[1]
    return *axes, type(patients), width, patients.response, patients.carry_over, not patients.true_bound


def bound_of(patients: Patients, config: Config) -> Outcomes:
    """The toxicity that the oracle plans for."""
    if patients.true_bound is None:
        return patients.toxicity
    bound = parse_outcomes(patients.true_bound(config))
    if not callable(bound):
        _check_shape(bound, patients)
    return bound


def drawn(scenario: Scenario, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
    """The scenario's blocks, checked."""
    left, first = trials * rounds, None
    for patients in scenario.draw(rng, trials, rounds):
        if not isinstance(patients, Patients):
            raise ConfigError(f"a scenario's draw must yield Patients, not {shown(patients)}")
        size = len(patients.contexts)
        left -= size
        if left < 0:
            break
        if size:
            first = first or patients
            if patients.groups.keys() != first.groups.keys() or (patients.patient is None) != (first.patient is None):
                raise changed_groups()
            if patients.patient is not None and not 0 <= patients.patient.min() <= patients.patient.max() < rounds:
                raise ConfigError(f"patient must be from 0 to {rounds - 1:,}; number each trial's patients afresh")
            yield patients
    if left:
        raise ConfigError(
            f"the scenario drew too {'few' if left > 0 else 'many'} patients; it must yield trials × rounds"
        )


def changed_groups() -> ConfigError:
    return ConfigError(
        "the scenario's groups changed between blocks; name the same groups every time, "
        "and give `patient` always or never"
    )


def enlarged(blocks: Iterable[Patients], configs: Sequence[Config]) -> Iterator[Patients]:
    """The same patients with small blocks joined, since each block has a fixed cost.

    A user's functions may read variables that the scenario's next step changes. So `true_bound` is called at once, for
    each of `configs`, and a block with any other function is passed straight on.
    """
    held: list[Patients] = []
    bounds: list[list[Outcomes]] = []
    size, held_form = 0, None

    def release() -> Patients:
        joined = [_end_to_end(parts, held) for parts in zip(*bounds, strict=True)]
        by_config = dict(zip(map(id, configs), joined, strict=False))
        bound = (lambda config: by_config[id(config)]) if joined else None
        block = held[0] if len(held) == 1 and bound is None else join(held, bound)
        held.clear()
        bounds.clear()
        return block

    for patients in blocks:
        rows, form = len(patients.contexts), form_of(patients)
        small, planned = rows < SMALL_BLOCK and None not in form, []
        if small and patients.true_bound:
            planned = [bound_of(patients, config) for config in configs]
            form, small = (*form, *_axes(*planned)), not any(map(callable, planned))
        if held and (not small or form != held_form or size >= 4 * SMALL_BLOCK):
            yield release()
        if small:
            size, held_form = rows + (size if held else 0), form
            held.append(patients)
            bounds.append(planned)
        else:
            yield patients
    if held:
        yield release()


def with_noise(blocks: Iterable[Patients], seed: int, task: int) -> Iterator[tuple[Patients, Floats]]:
    """Each block, and the noise in its readings. That has a stream of its own, so it leaves the patients unchanged."""
    rng = None
    for patients in blocks:
        if (law := assay_law(patients.response)) is None:
            yield patients, NO_NOISE
        else:
            rng = rng or generator(seed, task, 2)
            yield patients, read_only(noise_from(law, rng.standard_normal(len(patients.contexts))))
