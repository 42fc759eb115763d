"""Simulated patients, and return visits for those of any scenario.

Each trial has its own truth, and every design meets the same patients. They draw the drug's own effect. Under a design
with a baseline, it moves the reading towards the threshold.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np

from ...arrays import Flags, Floats, Ints
from ...errors import ConfigError
from ...kernels.backend import kernel
from ...models import Model
from ...policy import Config
from ...settings.assumptions import normal_quantile
from ...settings.checks import SMALLEST, between, checked, count, each, parsed, positive, text, up_to
from . import patients
from .outcomes import NoiseLaw, noise_from, scaled
from .patients import EVERYONE, Effects, Patients, Response, Scenario, YesOrNo, parse_carry_over, parse_scenario, spans

type _Clock = tuple[int, int]  # the rounds played, and those in a trial
_dim, _correlation = parsed(up_to(4096)), parsed(between(-1, 1))
MOST_APART, MOST_VISITS = 10**6, 10**7


@kernel
def _project(normals: Floats, truths: Floats, contexts: Floats, out: Floats, clock: _Clock, on_sphere: bool) -> None:
    """Fill in the contexts, and in `out` two projections and two more normals. Each trial has new `truths`."""
    (played, rounds), dim, at = clock, contexts.shape[1], 0
    for row in range(len(contexts)):
        for signal in range(2 if played == 0 else 0):
            square = 0.0
            for j in range(dim):
                square += normals[at + j] * normals[at + j]
            for j in range(dim):
                truths[signal, j] = normals[at + j] / math.sqrt(square)
            at += dim
        square = efficacy = toxicity = 0.0
        for j in range(dim):
            square += normals[at + j] * normals[at + j]
            efficacy += normals[at + j] * truths[0, j]
            toxicity += normals[at + j] * truths[1, j]
        shrink = 1.0 / math.sqrt(square) if on_sphere else 1.0
        for j in range(dim):
            contexts[row, j] = shrink * normals[at + j]
        out[0, row], out[1, row] = shrink * efficacy, shrink * toxicity
        out[2, row], out[3, row] = normals[at + dim], normals[at + dim + 1]
        at, played = at + dim + 2, played + 1 if played + 1 < rounds else 0


def _projections(
    rng: np.random.Generator, trials: int, rounds: int, dim: int, *, on_sphere: bool
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Normal contexts, their projections on each trial's two true directions, and two standard normals each."""
    truths = np.empty((2, dim))
    for span in spans(trials * rounds, dim):
        contexts, out, played = np.empty((len(span), dim)), np.empty((4, len(span))), span.start % rounds
        size = len(span) * (dim + 2) + len(range(-played % rounds, len(span), rounds)) * 2 * dim
        _project(rng.standard_normal(size), truths, contexts, out, (played, rounds), on_sphere)
        yield contexts, out[:2], out[2:]


def _with_noise(
    scenario: Sphere | Bump | Assumed, contexts: Floats, means: Floats, normals: Floats, groups: Mapping[str, Flags]
) -> Patients:
    def true_bound(config: Config) -> Floats:
        margin = config.guarantee.margin
        return np.asarray(means[1] + (scenario.noise.margin(config.delta) if margin is None else margin))

    if scenario.correlation:
        normals[0] = scenario.correlation * normals[1] + math.sqrt(1 - scenario.correlation**2) * normals[0]
    efficacy, toxicity = means + noise_from(scenario.noise, normals)
    return Effects(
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
        median: The median toxicity at full dose. Under a design with a baseline, it is the distance from there.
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
        return Effects(
            contexts=contexts,
            efficacy=np.ones(len(contexts)),
            toxicity=medians * np.exp(self.spread * normals),
            true_bound=lambda config: medians * math.exp(self.spread * normal_quantile(config.delta)),
            mean_toxicity=medians,
            groups={"most sensitive fifth": sensitivity > normal_quantile(0.2)},
            response=self.response,
        )


def _risks(given: object, name: str) -> tuple[float, ...] | dict[str, tuple[float, ...]]:
    if not isinstance(given, Mapping):
        return each(between(0, 1))(given, name)
    return {text(group, "a group's name"): each(between(0, 1))(row, name) for group, row in given.items()}


@attrs.frozen(kw_only=True, field_transformer=checked)
class Risks:
    """A phase I scenario: each patient has a toxicity or not, with a stated risk at each dose.

    A reading is 0 or 1. The oracle gives the highest dose whose risk is at most delta.

    Args:
        doses: The rising doses at which the risks are stated. Between them, the risk is interpolated.
        risks: The chance of a toxicity at each dose, or a dict of such lists by group. A patient's context then says
            which group they are in, as a `Categorical` covariate with the groups in this order would.
        shares: Each group's share of the patients, in the same order. By default they are equal.

    Example:
        >>> model, levels = hd.Calibrated(dim=0, start_dose=10), hd.DoseLevels([10, 20, 40])
        >>> oracle = hd.Oracle(hd.Config(model=model, threshold=0.5, delta=0.3, doses=levels))
        >>> hd.simulate(oracle, hd.Risks(doses=[10, 20, 40], risks=[0.1, 0.25, 0.5]), rounds=30).final_dose[20].mean
        1.0
    """

    doses: Sequence[float] = attrs.field(metadata=parsed(each(positive)))
    risks: Sequence[float] | Mapping[str, Sequence[float]] = attrs.field(hash=False, metadata=parsed(_risks))
    shares: Sequence[float] = attrs.field(default=(), metadata=parsed(each(positive)))

    def __attrs_post_init__(self) -> None:
        rows = [*self.by_group.values()]
        if not (rows and Response(doses=self.doses).doses) or any(len(row) != len(self.doses) for row in rows):
            raise ConfigError(f"there are {len(self.doses)} dose levels; give at least one, and a risk for each")
        if np.any(np.diff(rows) < 0):
            raise ConfigError("a risk falls as the dose rises; list the risks in the order of the doses")
        if len(self.shares) not in (0, len(rows)):
            raise ConfigError("shares needs one number for each group in risks")

    @property
    def by_group(self) -> Mapping[str, Sequence[float]]:
        """The risks in each group, or for "everyone"."""
        return self.risks if isinstance(self.risks, Mapping) else {EVERYONE: self.risks}

    @property
    def group_shares(self) -> Floats:
        """The share of patients in each."""
        return np.divide(shares := self.shares or [1.0] * len(self.by_group), sum(shares))

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        """Yield the patients of `trials` trials of `rounds` rounds, drawn with `rng`."""
        count = len(self.by_group)
        for span in spans(trials * rounds, count):
            group = rng.choice(count, len(span), p=self.group_shares) if count > 1 else np.zeros(len(span), int)
            yield self._patients(group, rng.random(len(span)))

    def _toxicities(self, luck: Floats | float) -> list[Floats]:
        """In each group, the full dose over a patient's tolerance: the dose whose risk is their `luck`."""
        doses = [0.0, *self.doses]
        tolerances = (np.interp(luck, [0.0, *risks], doses, right=np.inf) for risks in self.by_group.values())
        return [doses[-1] / np.maximum(tolerance, SMALLEST) for tolerance in tolerances]

    def _patients(self, group: Ints, luck: Floats) -> Patients:
        members = np.equal.outer(np.arange(len(self.by_group)), group)
        return YesOrNo(
            contexts=members[1:].T,
            efficacy=np.ones(len(group)),
            toxicity=(members * self._toxicities(luck)).sum(axis=0),
            # A dose whose risk is just delta is safe, whatever the rounding.
            true_bound=lambda config: (1 - 1e-9) * np.take(self._toxicities(config.delta), group),
            groups=dict(zip(self.risks, members, strict=True)) if isinstance(self.risks, Mapping) else None,
            response=Response(doses=self.doses),
        )


Synthetic = Sphere | Bump | LogNormal | Assumed | Risks


def check_visits(rounds: int) -> int:
    return count(rounds, "rounds, where patients return,", MOST_VISITS)


def staggered(visits: Ints, apart: int, rounds: int) -> tuple[Ints, Ints]:
    """The patient and the visit, from 0, of each round, if each returns once `apart` new patients have started."""
    who = np.repeat(np.arange(len(visits)), visits)
    visit = np.arange(len(who)) - np.repeat(np.cumsum(visits) - visits, visits)
    order = np.lexsort((visit, who + apart * visit))[:rounds]
    return who[order], visit[order]


@attrs.frozen(field_transformer=checked)
class Visits:
    """Any scenario's patients, each of whom comes several times. A trial's `rounds` then count visits.

    A patient keeps the context and the outcomes that the scenario drew, noise and all, and each visit multiplies their
    toxicity by a log-normal factor. The oracle knows each patient and their drift, but not the `variation`.

    Args:
        scenario: Where the patients come from.
        visits: How many times each comes.
        apart: How many new patients start between one patient's visits.
        variation: The standard deviation of log toxicity from visit to visit, which leaves no trace on the next.
        drift: That of the lasting step that each patient's log toxicity takes before each return.
        trend: The mean of that step.
        carry_over: The share r of an exposure that lasts to the next reading. Each dose makes the exposure
            r·exposure + (1 − r)·dose, and toxicity answers to that, even after a zero dose. The oracle gives the dose
            whose steady state is safe.

    Example:
        >>> config = hd.Config(model=hd.Calibrated(dim=2, start_dose=0.1), threshold=1, delta=0.05)
        >>> clinic = hd.Visits(hd.LogNormal(dim=2), visits=3, apart=10, variation=0.15)
        >>> hd.simulate(hd.Oracle(config), clinic, rounds=300).by_visit.rounds.tolist()
        [1, 2, 3]
    """

    scenario: Scenario = attrs.field(metadata=parsed(parse_scenario))
    visits: int = attrs.field(kw_only=True, metadata=parsed(up_to(MOST_VISITS)))
    apart: int = attrs.field(kw_only=True, default=0, metadata=parsed(up_to(MOST_APART, least=0)))
    variation: float = attrs.field(kw_only=True, default=0.0, metadata=parsed(between(0, 10)))
    drift: float = attrs.field(kw_only=True, default=0.0, metadata=parsed(between(0, 10)))
    trend: float = attrs.field(kw_only=True, default=0.0, metadata=parsed(between(-10, 10)))
    carry_over: float = attrs.field(kw_only=True, default=0.0, metadata=parsed(parse_carry_over))

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        """Yield the visits of `trials` trials of `rounds` rounds, drawn with `rng`."""
        visits = min(self.visits, check_visits(rounds))
        people = math.ceil(rounds / visits)
        who, visit = staggered(np.full(people, visits), self.apart, rounds)
        for block, whole in self._whole_trials(rng, trials, people):
            steps = self.trend + self.drift * rng.standard_normal((whole * people, visits))
            steps[:, 0] = 0.0
            rows = (np.arange(whole)[:, None] * people + who).ravel()
            lasting = np.exp(np.clip(np.cumsum(steps, axis=1), -100, 100))[rows, np.tile(visit, whole)]
            passing = np.exp(self.variation * rng.standard_normal(len(rows)))
            for span in spans(len(rows), block.contexts.shape[1]):
                cut = slice(span.start, span.stop)
                yield self._visited(patients.take(block, rows[cut]), rows[cut] % people, lasting[cut], passing[cut])

    def _visited(self, block: Patients, who: Ints, lasting: Floats, passing: Floats) -> Patients:
        own = block.toxicity
        return attrs.evolve(
            block,
            patient=who,
            carry_over=self.carry_over,
            toxicity=scaled(own, lasting * passing),
            mean_toxicity=scaled(own, lasting),
            true_bound=lambda config: scaled(own, lasting * math.exp(self.variation * normal_quantile(config.delta))),
        )

    def _whole_trials(self, rng: np.random.Generator, trials: int, people: int) -> Iterator[tuple[Patients, int]]:
        """Blocks that start a trial, and the number of whole trials in each."""
        held, size = list[Patients](), 0
        for block in patients.drawn(self.scenario, rng, trials, people):
            if block.patient is not None or (held and patients.form_of(block) != patients.form_of(held[0])):
                raise ConfigError("Visits needs patients who do not already return, in one form and with one Response")
            held.append(block)
            if (size := size + len(block.contexts)) >= people:
                joined, (whole, rest) = patients.join(held), divmod(size, people)
                held, size = [patients.take(joined, np.arange(size - rest, size))] if rest else [], rest
                yield joined, whole


def beneath(scenario: Scenario) -> Scenario:
    """Where the patients come from, whether or not they return."""
    return beneath(scenario.scenario) if isinstance(scenario, Visits) else scenario
