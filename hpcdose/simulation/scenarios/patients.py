"""Blocks of patients, with the outcomes that each would have; and how a scenario's are checked, cut and joined."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, Protocol, runtime_checkable

import attrs
import numpy as np
from attrs.converters import optional
from numpy.typing import ArrayLike

from ...arrays import Flags, Floats, Ints, read_only
from ...errors import ConfigError, ContextError, LimitError, OutcomeError, shown
from ...policy import Config
from ...settings.assumptions import Gaussian
from ...settings.checks import LARGEST, between, checked, each, floats, function, number, one_of, parsed, positive
from ...settings.doses import Curve, Proportional, shape_of
from .outcomes import Computed, Endpoint, NoiseLaw, OfDose, Outcomes, Tabulated, TrueOutcomes, scaled

EVERYONE = "everyone"
MOST_GROUPS = 1000  # each has a flag for every patient
NOBODY = read_only(np.empty(0, np.int64))
CHANGED_GROUPS = "the scenario's groups changed between blocks; name the same ones, and give `patient` always or never"
_COLUMNS = "contexts", "efficacy", "toxicity", "mean_efficacy", "mean_toxicity", "patient", "person"
_SMALL_BLOCK = 4096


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

    @property
    def stated_dose(self) -> float | None:
        """The dose at which single outcomes are stated, unless that is left to the design."""
        return self.full_dose or (self.doses[-1] if self.doses else None)


PROPORTIONAL = Response()
parse_carry_over = between(0, 0.999)


# Each parser copies, as a scenario may refill its own arrays for its next block.
def parse_contexts(given: ArrayLike) -> Floats:
    if (contexts := floats(given, "contexts", ContextError)).ndim != 2:
        raise ContextError(f"contexts need one row for each patient, not shape {contexts.shape}")
    return read_only(contexts.copy())


def parse_outcomes(given: ArrayLike | OfDose) -> Outcomes:
    if callable(given):
        return given
    if (values := floats(given, "a scenario's outcomes", OutcomeError)).ndim in (1, 2) and np.isfinite(values).all():
        return read_only(values.copy())
    raise OutcomeError("a scenario's outcomes need one finite number for each patient, or a row of them")


def _identities(given: ArrayLike) -> Ints:
    if (who := np.asarray(given)).ndim != 1 or who.dtype.kind not in "iu":
        raise ConfigError("patient needs a whole number for each row; number each trial's patients from 0")
    return read_only(who.astype(np.int64))


def parse_flags(given: Mapping[str, ArrayLike] | None) -> Mapping[str, Flags]:
    groups = {str(name): np.array(flags) for name, flags in given.items()} if isinstance(given, Mapping) else {}
    if not isinstance(given, Mapping | None) or any(each.dtype != bool or each.ndim != 1 for each in groups.values()):
        raise ConfigError("groups must map each group's name to True or False for each patient")
    if len(groups) > MOST_GROUPS:
        raise LimitError(f"there are more than {MOST_GROUPS:,} groups; merge some")
    return {name: read_only(flags) for name, flags in groups.items()}


@attrs.frozen(kw_only=True, eq=False)
class Patients:
    """A block of simulated patients, with the outcomes that each would have.

    An outcome takes one of three forms: a value for each patient, at the full dose; a row for each, over
    `response.doses`; or a function of the row's index and a dose above zero. A function runs as Python, and the oracle
    calls it too, so it must give the same answer each time, even once later blocks have been drawn.

    Args:
        contexts: A row of covariates for each patient.
        efficacy: Their efficacy.
        toxicity: Their reading. If the design has a `baseline`, it is the distance from there that grows with the dose.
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
        >>> [float(outcome) for outcome in block.truth(20).outcome_at(0, 15)]
        [0.75, 2.5]
    """

    contexts: Floats = attrs.field(converter=parse_contexts)
    efficacy: Outcomes = attrs.field(converter=parse_outcomes)
    toxicity: Outcomes = attrs.field(converter=parse_outcomes)
    mean_efficacy: Outcomes | None = attrs.field(default=None, converter=optional(parse_outcomes))
    true_bound: Callable[[Config], ArrayLike | OfDose] | None = None
    mean_toxicity: Outcomes | None = attrs.field(default=None, converter=optional(parse_outcomes))
    groups: Mapping[str, Flags] = attrs.field(default=None, converter=parse_flags)
    response: Response = PROPORTIONAL
    patient: Ints | None = attrs.field(default=None, converter=optional(_identities))
    carry_over: float = 0.0

    def __attrs_post_init__(self) -> None:
        one_of(self.response, "Patients.response", Response)
        if self.true_bound is not None:
            function(self.true_bound, "Patients.true_bound")
        if self.carry_over != 0.0 and parse_carry_over(self.carry_over, "carry_over") and self.patient is None:
            raise ConfigError("carry_over is for patients who return; say who each row is, with `patient`")
        for name in ("efficacy", "toxicity"):
            if getattr(getattr(self, name), "ndim", 2) == 2 and getattr(self.response, name) != Proportional():
                raise ConfigError(f"each patient's {name} has its own curve; remove the response's {name} curve")
        columns = self.efficacy, self.toxicity, self.mean_efficacy, self.mean_toxicity, self.patient
        _check_shapes(self, *columns, *self.groups.values())

    def truth(self, maximum: float, endpoint: Endpoint | None = None) -> TrueOutcomes:
        """Their outcomes at any dose up to `maximum`. An `endpoint` adds baselines, which `toxicity` must then lack."""
        zeros, who = np.zeros(len(self.contexts)), NOBODY if self.patient is None else self.patient
        endpoint = endpoint or Endpoint(0.5, zeros, 1.0)
        efficacy = at_any_dose(self, self.efficacy, "efficacy", maximum)
        toxicity = at_any_dose(self, self.toxicity, "toxicity", maximum, endpoint.direction)
        # The first whole number past the threshold, which suits grades as well as 0 and 1.
        yes = float(endpoint.allowances.max() // 1 + 1) if isinstance(self, YesOrNo) else 0.0
        exposures = np.zeros(who.max(initial=-1) + 1)
        return TrueOutcomes(efficacy, toxicity, endpoint, zeros, yes, float(self.carry_over), exposures, who)


@attrs.frozen(kw_only=True, eq=False)
class TableRows(Patients):
    """Patients from a real table. `person` says which of its people each row is, in whichever trial."""

    person: Ints
    has_efficacy: bool


class Effects(Patients):
    """Our own scenarios' patients. Their `toxicity` is not a reading, but how far the drug moves it towards harm."""


class YesOrNo(Effects):
    """Patients whose `toxicity` is the full dose over their own tolerance. A reading says only whether it reached 1."""


def _check_shapes(patients: Patients, *columns: object) -> None:
    rows, doses = len(patients.contexts), len(patients.response.doses)
    for shape in {column.shape for column in columns if isinstance(column, np.ndarray)} - {(rows,)}:
        if shape[0] != rows:
            raise OutcomeError(f"there are {rows} contexts; give every outcome and group as many values")
        if not 0 < shape[1] == doses:
            raise OutcomeError(f"an outcome has {shape[1]} columns for {doses} doses; list them in Response(doses=...)")


def bound_of(patients: Patients, config: Config) -> Outcomes:
    """The toxicity that the oracle plans for."""
    bound = patients.toxicity if patients.true_bound is None else parse_outcomes(patients.true_bound(config))
    _check_shapes(patients, bound)
    return bound


def at_any_dose(
    patients: Patients, outcomes: Outcomes, name: Literal["efficacy", "toxicity"], maximum: float, direction: float = 1
) -> Tabulated | Computed:
    """Outcomes of these patients, at doses up to the `maximum`. With the `direction` of harm, higher is worse."""
    response, curve, full_dose = patients.response, getattr(patients.response, name), patients.response.stated_dose
    if response.doses and maximum > (top := response.doses[-1]):
        raise ConfigError(f"the patients' outcomes stop at a dose of {top:g}; lower the maximum dose, {maximum:g}")
    if name == "efficacy" and isinstance(patients, TableRows) and not patients.has_efficacy:
        full_dose = response.full_dose  # benefit is then the share of that, however far the toxicities go
    if direction < 0 and not isinstance(patients, Effects):
        outcomes = scaled(outcomes, np.full(len(patients.contexts), direction))
    if callable(outcomes):
        return Computed(outcomes)
    grid, at_maximum = np.array(sorted({0.0, *response.doses})), shape_of(curve, full_dose or maximum).effect(maximum)
    if outcomes.ndim == 2 and outcomes.shape[1] < len(grid):
        outcomes = read_only(np.pad(outcomes, [(0, 0), (1, 0)]))
    return Tabulated(outcomes.reshape(len(outcomes), -1), grid, at_maximum, *shape_of(curve, maximum))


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


def _columns(patients: Patients) -> dict[str, Outcomes]:
    return {name: column for name in _COLUMNS if (column := getattr(patients, name, None)) is not None}


def rows_of(column: Outcomes, rows: Ints) -> Outcomes:
    return (lambda row, dose: column(int(rows[row]), dose)) if callable(column) else column.take(rows, axis=0)


def take(patients: Patients, rows: Ints, **changes: Ints) -> Patients:
    """Some rows, in any order and with repeats, and any other `changes`. The oracle's bound is left behind."""
    columns = {name: rows_of(column, rows) for name, column in _columns(patients).items()}
    groups = {name: members[rows] for name, members in patients.groups.items()}
    return attrs.evolve(patients, true_bound=None, groups=groups, **columns | changes)  # type: ignore[arg-type]


def _end_to_end(parts: Sequence[Outcomes], blocks: Sequence[Patients]) -> Outcomes:
    if not callable(parts[0]):
        return read_only(np.concatenate(parts))  # type: ignore[arg-type]
    starts = [0, *itertools.accumulate(len(block.contexts) for block in blocks)]
    return lambda row, dose: parts[at := bisect.bisect(starts, row) - 1](row - starts[at], dose)  # type: ignore[operator]


def join(blocks: Sequence[Patients]) -> Patients:
    """Blocks of one form, end to end. The oracle's bound is left behind."""
    columns = {name: _end_to_end([getattr(block, name) for block in blocks], blocks) for name in _columns(blocks[0])}
    groups = {name: np.concatenate([block.groups[name] for block in blocks]) for name in blocks[0].groups}
    return attrs.evolve(blocks[0], true_bound=None, groups=groups, **columns)  # type: ignore[arg-type]


def form_of(patients: Patients, *bounds: Outcomes) -> tuple[object, ...]:
    """What two blocks must share to be joined. It holds None if an outcome is a function."""
    columns = _columns(patients)
    axes = (getattr(column, "ndim", None) for column in (*columns.values(), *bounds))
    return *columns, *axes, type(patients), patients.contexts.shape[1], patients.response, patients.carry_over


def drawn(scenario: Scenario, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
    """The scenario's blocks, checked."""
    left, first = trials * rounds, None
    for patients in scenario.draw(rng, trials, rounds):
        if not isinstance(patients, Patients):
            raise ConfigError(f"a scenario's draw must yield Patients, not {shown(patients)}")
        if (left := left - len(patients.contexts)) < 0:
            break
        if len(patients.contexts):
            first = first or patients
            if patients.groups.keys() != first.groups.keys() or (patients.patient is None) != (first.patient is None):
                raise ConfigError(CHANGED_GROUPS)
            if patients.patient is not None and not 0 <= patients.patient.min() <= patients.patient.max() < rounds:
                raise ConfigError(f"patient must be from 0 to {rounds - 1:,}; number each trial's patients afresh")
            yield patients
    if left:
        raise ConfigError(f"the scenario drew too {'few' if left > 0 else 'many'} patients; yield trials × rounds")


def enlarged(blocks: Iterable[Patients], configs: Sequence[Config]) -> Iterator[tuple[Patients, list[Outcomes]]]:
    """The same patients with small blocks joined, since each has a fixed cost; and their bound under each config.

    A user's functions may read variables that the scenario's next step changes. So `true_bound` is called at once, and
    a block with any other function is passed straight on.
    """
    held, size, held_form = list[tuple[Patients, list[Outcomes]]](), 0, None

    def release() -> tuple[Patients, list[Outcomes]]:
        parts, bounds = zip(*held, strict=True)
        held.clear()
        if len(parts) == 1:
            return parts[0], bounds[0]
        return join(parts), [_end_to_end(each, parts) for each in zip(*bounds, strict=True)]

    for patients in blocks:
        bounds = [bound_of(patients, config) for config in configs]
        if (form := form_of(patients, *bounds)) != held_form and held:
            yield release()
        size, held_form = len(patients.contexts) + (size if held else 0), form
        held.append((patients, bounds))
        if size >= _SMALL_BLOCK or None in form:
            yield release()
    if held:
        yield release()
