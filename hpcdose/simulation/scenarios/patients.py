"""What a scenario yields: blocks of patients, with the outcomes that each would have."""

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Protocol, runtime_checkable

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...arrays import Flags, Floats, Ints, read_only
from ...errors import ConfigError, ContextError, LimitError, OutcomeError, shown
from ...policy.config import Config, baselines_of
from ...policy.inputs import check_length
from ...settings.assumptions import Gaussian
from ...settings.checks import (
    LARGEST,
    between,
    checked,
    each,
    floats,
    function,
    number,
    one_of,
    parsed,
    positive,
)
from ...settings.doses import Curve, Proportional, shape_of
from .outcomes import Computed, Endpoint, NoiseLaw, OfDose, Outcomes, Tabulated, TrueOutcomes, scaled

EVERYONE = "everyone"
MOST_GROUPS = 1000  # each has a flag for every patient
SMALL_BLOCK = 2048  # a smaller block is held back, to be joined with the next
NO_NOISE, NOBODY = read_only(np.empty(0)), read_only(np.empty(0, np.int64))
PLAIN = Endpoint(0.5, NO_NOISE, 1.0)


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


def _held[Scalar: np.generic](array: NDArray[Scalar]) -> NDArray[Scalar]:
    """A small array is copied, as the scenario may refill it while the block is held back."""
    held = array.copy() if len(array) < SMALL_BLOCK else array.view()
    held.setflags(write=False)
    return held


def parse_contexts(given: ArrayLike) -> Floats:
    contexts = floats(given, "contexts", ContextError)
    if contexts.ndim != 2:
        raise ContextError(f"contexts need one row for each patient, not shape {contexts.shape}")
    return _held(contexts)


def parse_outcomes(given: ArrayLike | OfDose) -> Outcomes:
    if callable(given):
        return given
    values = floats(given, "a scenario's outcomes", OutcomeError)
    # A sum of squares is the quickest sign that a few are finite. For many, it would wake BLAS's threads.
    is_finite = (values.size < SMALL_BLOCK and math.isfinite(np.vdot(values, values))) or np.isfinite(values).all()
    if not (is_finite and 1 <= values.ndim <= 2):
        raise OutcomeError("a scenario's outcomes need one finite number for each patient, or a row of them")
    return _held(values)


def _optional_outcomes(given: ArrayLike | OfDose | None) -> Outcomes | None:
    return None if given is None else parse_outcomes(given)


def _identities(given: ArrayLike | None) -> Ints | None:
    if given is None:
        return None
    who = np.asarray(given)
    if who.ndim != 1 or who.dtype.kind not in "iu":
        raise ConfigError("patient needs a whole number for each row; number each trial's patients from 0")
    return _held(np.ascontiguousarray(who, np.int64))


def parse_groups(given: Mapping[str, ArrayLike] | None) -> Mapping[str, Flags]:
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
        >>> block.truth(20).outcome_at(0, 15)
        (0.75, 2.5)
    """

    contexts: Floats = attrs.field(converter=parse_contexts, eq=comparable)
    efficacy: Outcomes = attrs.field(converter=parse_outcomes, eq=comparable)
    toxicity: Outcomes = attrs.field(converter=parse_outcomes, eq=comparable)
    mean_efficacy: Outcomes | None = attrs.field(default=None, converter=_optional_outcomes, eq=comparable)
    true_bound: Callable[[Config], ArrayLike | OfDose] | None = None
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

    def truth(
        self, maximum: float, noise: Floats = NO_NOISE, exposures: Floats | None = None, endpoint: Endpoint = PLAIN
    ) -> TrueOutcomes:
        """Their outcomes at any dose up to `maximum`, with `noise`, if there is any, added to each reading.

        With carry-over, `exposures` holds each patient's from one block to the next. If the `endpoint` has baselines,
        these patients' toxicities must already be measured from there.
        """
        who = self.patient if self.carry_over and self.patient is not None else NOBODY
        return TrueOutcomes(
            efficacy=efficacy_of(self, self.efficacy, maximum),
            toxicity=toxicity_of(self, self.toxicity, maximum, endpoint),
            endpoint=endpoint,
            noise=noise,
            # The first whole number past the threshold, which suits grades as well as 0 and 1.
            yes=float(np.floor(np.max(endpoint.allowances())) + 1) if isinstance(self, YesOrNo) else 0.0,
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
class Effects(Patients):
    """Our own scenarios' patients. Their `toxicity` is not a reading, but how far the drug moves it towards harm."""


@attrs.frozen(kw_only=True)
class YesOrNo(Effects):
    """Patients whose `toxicity` is the full dose over their own tolerance. A reading says only whether it reached 1."""


def _check_curve(name: str, outcomes: Outcomes, curve: Curve) -> None:
    if not isinstance(curve, Proportional) and (callable(outcomes) or outcomes.ndim == 2):
        raise ConfigError(
            f"each patient's {name} has its own curve, so the response's {name} curve would do nothing; remove it"
        )


def _check_shape[Scalar: np.generic](column: NDArray[Scalar], patients: Patients) -> None:
    if len(column) != len(patients.contexts):
        raise OutcomeError(f"there are {len(patients.contexts)} contexts; give every outcome and group as many values")
    if column.ndim == 2 and not 0 < column.shape[1] == len(patients.response.doses):
        raise OutcomeError(
            f"an outcome has {column.shape[1]} columns for {len(patients.response.doses)} doses; "
            "give each column's dose in Response(doses=...)"
        )


def endpoint_of(config: Config, contexts: Floats) -> Endpoint:
    """Where each patient has their own baseline, most of them say whether high or low is bad."""
    if config.baseline is None:
        return Endpoint(config.threshold, NO_NOISE, 1.0)
    if contexts.shape[1] <= (config._kit.baseline_entry or 0) and isinstance(config.baseline, str):
        check_length(config, contexts.shape[1])
    baselines = read_only(baselines_of(config, contexts))
    return Endpoint(config.threshold, baselines, 1.0 if np.mean(baselines < config.threshold) >= 0.5 else -1.0)


def toxicity_of(patients: Patients, outcomes: Outcomes, maximum: float, endpoint: Endpoint) -> Tabulated | Computed:
    """Any changes in these patients' readings, as effects for which higher is worse, at doses up to the `maximum`."""
    if endpoint.direction < 0 and not isinstance(patients, Effects):
        outcomes = scaled(outcomes, np.full(len(patients.contexts), -1.0))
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


def bound_of(patients: Patients, config: Config) -> Outcomes:
    """The toxicity that the oracle plans for."""
    if patients.true_bound is None:
        return patients.toxicity
    bound = parse_outcomes(patients.true_bound(config))
    if not callable(bound):
        _check_shape(bound, patients)
    return bound
