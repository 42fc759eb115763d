"""Simulated patients. Each trial has its own truth, and every design meets the same patients."""

import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Flags, Floats, Ints, read_only
from ..errors import ConfigError
from ..models import Model
from ..policy.config import Config
from ..settings.checks import between, checked, count, one_of, parsed, positive, up_to
from ..settings.noise import normal_quantile
from .blocks import Replayed, rows_of, spans
from .draws import pick_rows, project
from .noise_laws import NoiseLaw, noise_from
from .outcomes import OfDose, Outcomes
from .protocols import PROPORTIONAL, Patients, Response, comparable, parse_contexts, parse_groups, parse_outcomes
from .visits import MOST_APART, by_first_appearance, staggered

_dim, _correlation = parsed(up_to(4096)), parsed(between(-1, 1))


def _projections(
    rng: np.random.Generator, trials: int, rounds: int, dim: int, *, on_sphere: bool
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Contexts, their projections on each trial's two true directions, and two standard normals each."""
    truths = np.empty((2, dim))
    for span in spans(trials * rounds, dim):
        contexts, out = np.empty((len(span), dim)), np.empty((4, len(span)))
        project(rng, truths, contexts, out, (span.start % rounds, rounds), on_sphere)
        yield contexts, out[:2], out[2:]


def _with_noise(
    scenario: "Sphere | Bump | Assumed", contexts: Floats, means: Floats, normals: Floats, groups: Mapping[str, Flags]
) -> Patients:
    def true_bound(config: Config) -> Floats:
        margin = config.guarantee.margin
        return np.asarray(means[1] + (scenario.noise.margin(config.delta) if margin is None else margin))

    if scenario.correlation:
        normals[0] = scenario.correlation * normals[1] + math.sqrt(1 - scenario.correlation**2) * normals[0]
    efficacy, toxicity = means + noise_from(scenario.noise, normals)
    return Patients(
        contexts=contexts,
        efficacy=efficacy,
        toxicity=toxicity,
        mean_efficacy=means[0],
        true_bound=true_bound,
        mean_toxicity=means[1],
        groups=groups,
        response=scenario.response,
    )


@attrs.frozen(kw_only=True, field_transformer=checked)
class Sphere:
    """The paper's scenario: contexts and both true vectors are uniform on the unit sphere, and signals are linear.

    Args:
        dim: The length of a context.
        noise: The noise in both outcomes at full dose: `Gaussian`, `Uniform` or `TwoPoint`.
        correlation: That of the two standard normals behind the two noises.
        response: How outcomes grow with the dose, and any noise in the reading.
    """

    dim: int = attrs.field(metadata=_dim)
    noise: NoiseLaw
    correlation: float = attrs.field(default=0.0, metadata=_correlation)
    response: Response = attrs.field(factory=Response)

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        """Yield the patients of `trials` trials of `rounds` rounds, drawn with `rng`."""
        for contexts, means, normals in _projections(rng, trials, rounds, self.dim, on_sphere=True):
            yield _with_noise(self, contexts, means, normals, {"more sensitive half": means[1] > 0})


@attrs.frozen(kw_only=True, field_transformer=checked)
class Bump:
    """Contexts on the unit sphere, where each signal is a bump of height 1 around a random point.

    `Linear` is wrong here. `Smooth` is right, with an RBF covariance of this length scale and norm bounds of 1.

    Args:
        dim: The length of a context.
        noise: The noise in both outcomes at full dose: `Gaussian`, `Uniform` or `TwoPoint`.
        length_scale: The width of the bumps.
        correlation: That of the two standard normals behind the two noises.
        response: How outcomes grow with the dose, and any noise in the reading.
    """

    dim: int = attrs.field(metadata=_dim)
    noise: NoiseLaw
    length_scale: float = attrs.field(default=0.5, metadata=parsed(positive))
    correlation: float = attrs.field(default=0.0, metadata=_correlation)
    response: Response = attrs.field(factory=Response)

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        """Yield the patients of `trials` trials of `rounds` rounds, drawn with `rng`."""
        for contexts, cosines, normals in _projections(rng, trials, rounds, self.dim, on_sphere=True):
            means = np.exp(np.minimum(cosines - 1, 0) / self.length_scale**2)
            yield _with_noise(self, contexts, means, normals, {"near the toxic peak": means[1] > 0.5})


@attrs.frozen(kw_only=True, field_transformer=checked)
class Assumed:
    """A random truth that meets a model's own assumptions.

    Args:
        model: The model whose assumptions hold.
        noise: The noise in both outcomes at full dose: `Gaussian`, `Uniform` or `TwoPoint`.
        dim: The length of a context, if the model does not say.
        radius: That of the sphere on which contexts lie.
        correlation: That of the two standard normals behind the two noises.
        response: How outcomes grow with the dose, and any noise in the reading.
    """

    model: Model
    noise: NoiseLaw
    dim: int | None = attrs.field(default=None, metadata=_dim)
    radius: float = attrs.field(default=1.0, metadata=parsed(positive))
    correlation: float = attrs.field(default=0.0, metadata=_correlation)
    response: Response = attrs.field(factory=Response)

    def __attrs_post_init__(self) -> None:
        if not (self.dim or self.model.dim):
            raise ConfigError("this model does not know the length of a context; pass dim")

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        """Yield the patients of `trials` trials of `rounds` rounds, drawn with `rng`."""
        for _ in range(trials):
            truths = None
            for contexts, _, normals in _projections(rng, 1, rounds, self.dim or self.model.dim or 0, on_sphere=True):
                contexts *= self.radius
                truths = truths or self.model.plausible(rng, contexts)
                yield _with_noise(self, contexts, np.array([truth(contexts) for truth in truths]), normals, {})


@attrs.frozen(kw_only=True, field_transformer=checked)
class LogNormal:
    """Skewed exposure: toxicity at full dose is median·exp(variation·⟨x, β⟩ + spread·z), for a unit β.

    Contexts and z are standard normal, and efficacy at full dose is 1.

    Args:
        dim: The length of a context.
        median: The median toxicity at full dose.
        variation: The standard deviation of log toxicity that the context explains.
        spread: That which it does not.
        response: How outcomes grow with the dose. `Response(toxicity=Power(2))` is steeper than proportional.
    """

    dim: int = attrs.field(metadata=parsed(up_to(4096, least=0)))
    median: float = attrs.field(default=2.0, metadata=parsed(positive))
    variation: float = attrs.field(default=0.4, metadata=parsed(between(0, 10)))
    spread: float = attrs.field(default=0.3, metadata=parsed(between(0, 10)))
    response: Response = attrs.field(factory=Response)

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        """Yield the patients of `trials` trials of `rounds` rounds, drawn with `rng`."""
        for contexts, projections, normals in _projections(rng, trials, rounds, self.dim, on_sphere=False):
            yield self._patients(contexts, projections[1], normals[1])

    def _patients(self, contexts: Floats, sensitivity: Floats, normals: Floats) -> Patients:
        medians = self.median * np.exp(self.variation * sensitivity)
        return Patients(
            contexts=contexts,
            efficacy=np.ones(len(contexts)),
            toxicity=medians * np.exp(self.spread * normals),
            true_bound=lambda config: medians * math.exp(self.spread * normal_quantile(config.delta)),
            mean_toxicity=medians,
            groups={"most sensitive fifth": sensitivity > normal_quantile(0.2)},
            response=self.response,
        )


def _own_contexts(given: "ArrayLike") -> Floats:
    return read_only(parse_contexts(given).copy())


def _own_outcomes(given: "ArrayLike | OfDose") -> Outcomes:
    outcomes = parse_outcomes(given)
    return outcomes if callable(outcomes) else read_only(outcomes.copy())


def _own_efficacy(given: "ArrayLike | OfDose | None") -> Outcomes | None:
    return None if given is None else _own_outcomes(given)


def _apart(given: int) -> int:
    return count(given, "apart", MOST_APART, least=0)


@attrs.frozen(kw_only=True)
class Replay:
    """Real patients, with the outcomes that each would have. `replay` builds one from a table.

    The oracle has hindsight: it gives each patient the dose that takes their own toxicity to the threshold, less a
    margin for any assay noise.

    Args:
        contexts: A row of covariates for each patient, or for each visit.
        toxicity: A value for each row, at the full dose; a row of values, over `response.doses`; or a function of the
            row's index and the dose, which gives the same answer each time.
        efficacy: The same for efficacy. Without it, results count the share of the full dose as the benefit.
        shuffle: Whether each trial draws the patients in a new order. Each patient's own visits keep theirs.
        groups: For each group to report on, True or False for each row.
        response: How outcomes grow with the dose, and any noise in the reading.
        patient: If patients return, who each row is about: any numbers or names.
        apart: How many new patients start between one patient's visits. With 0, and no shuffle, rows keep their order.
        id_column: The column that `patient` was read from, if any. A design with no `Config.patient` is then not told.

    Example:
        >>> table = hd.Replay(contexts=[[0], [1]], toxicity=lambda row, dose: (1 + row) * dose**2)
        >>> config = hd.Config(model=hd.Calibrated(dim=1, start_dose=0.1), threshold=1, delta=0.05)
        >>> hd.simulate(hd.FixedDose(config, dose=0.8), table).overdose_rate.mean
        0.5
    """

    contexts: Floats = attrs.field(converter=_own_contexts, eq=comparable)
    toxicity: Outcomes = attrs.field(converter=_own_outcomes, eq=comparable)
    efficacy: Outcomes | None = attrs.field(default=None, converter=_own_efficacy, eq=comparable)
    shuffle: bool = False
    groups: Mapping[str, Flags] = attrs.field(default=None, converter=parse_groups, eq=comparable)
    response: Response = PROPORTIONAL
    patient: Ints | None = attrs.field(default=None, converter=by_first_appearance, eq=comparable)
    apart: int = attrs.field(default=0, converter=_apart)
    id_column: str | None = None

    def __attrs_post_init__(self) -> None:
        one_of(self.shuffle, "Replay.shuffle", bool)
        one_of(self.id_column, "Replay.id_column", str | None)
        if len(self.contexts) == 0:
            raise ConfigError("there are no patients to replay; pass at least one row")
        if self.apart and self.patient is None:
            raise ConfigError("`apart` spaces a patient's visits; say who each row is, with Config(patient=...)")
        efficacy = np.ones(len(self.contexts)) if self.efficacy is None else self.efficacy
        shared = {name: getattr(self, name) for name in ("contexts", "toxicity", "groups", "response", "patient")}
        Patients(efficacy=efficacy, **shared)  # checks the shapes

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        """Yield the patients of `trials` trials of `rounds` rounds, drawn with `rng`."""
        if rounds > len(self.contexts):
            raise ConfigError(f"the table has {len(self.contexts):,} rows, so a trial cannot have {rounds:,} rounds")
        dim = self.contexts.shape[1]
        if self.patient is not None and (self.shuffle or self.apart):
            for rows, who in self._staggered(rng, self.patient, trials, rounds):
                for span in spans(rounds, dim):
                    yield self._patients(rows[span.start : span.stop], who[span.start : span.stop])
            return
        order = np.arange(len(self.contexts) if self.shuffle else 0)
        for span in spans(trials * rounds, dim):
            rows = np.arange(span.start, span.stop) % rounds
            if self.shuffle:
                pick_rows(rng.random(len(span)), order, rows, (span.start % rounds, rounds))
            yield self._patients(rows, None if self.patient is None else self.patient[rows])

    def _staggered(
        self, rng: np.random.Generator, patient: Ints, trials: int, rounds: int
    ) -> Iterator[tuple[Ints, Ints]]:
        """For each trial, the table's rows in dosing order, and each one's patient as the trial numbers them."""
        visits, by_patient = np.bincount(patient), np.argsort(patient, kind="stable")
        firsts, most = np.cumsum(visits) - visits, min(len(visits), rounds)
        for _ in range(trials):
            chosen = rng.choice(len(visits), most, replace=False) if self.shuffle else np.arange(most)
            who, visit = staggered(visits[chosen], self.apart, rounds)
            yield by_patient[firsts[chosen[who]] + visit], who

    def _patients(self, rows: Ints, who: Ints | None) -> Patients:
        return Replayed(
            contexts=self.contexts.take(rows, axis=0),
            efficacy=np.ones(len(rows)) if self.efficacy is None else rows_of(self.efficacy, rows),
            toxicity=rows_of(self.toxicity, rows),
            groups={name: members[rows] for name, members in self.groups.items()},
            response=self.response,
            patient=who,
            person=rows if self.patient is None else self.patient[rows],
            has_efficacy=self.efficacy is not None,
        )


Synthetic: TypeAlias = Sphere | Bump | LogNormal | Assumed
