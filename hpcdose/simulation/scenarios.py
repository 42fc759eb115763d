"""Simulated patients. Each trial has its own truth, and every design meets the same patients."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import attrs
import numpy as np

from ..errors import ConfigError
from ..kernels.backend.compile import Flags, Floats, Ints, read_only
from ..models import Model
from ..policy.config import Config
from ..settings.checks import between, checked, parsed, positive, up_to
from ..settings.noise import normal_quantile
from .draws import draw_projections, draw_rows
from .generators import lend
from .noise_laws import NoiseLaw, noise_from
from .protocols import Patients, Response, memberships, outcomes, table_of_contexts

_dim, _correlation = parsed(up_to(4096)), parsed(between(-1, 1))


def _own_copy(parse: Callable[[object, str], Floats]) -> dict[str, object]:
    return parsed(lambda given, name: read_only(parse(given, name).copy()))


def _blocks(trials: int, rounds: int, dim: int) -> Iterator[tuple[int, int]]:
    """Each block's first row and its size: small enough to stay in the cache."""
    size = min(16_384, max(2**17 // max(dim, 1), 512))
    for start in range(0, trials * rounds, size):
        yield start, min(size, trials * rounds - start)


def _projections(
    rng: np.random.Generator, trials: int, rounds: int, dim: int, *, on_sphere: bool
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Contexts, their projections on each trial's two true directions, and two standard normals each."""
    truths = np.empty((2, dim))
    for start, size in _blocks(trials, rounds, dim):
        contexts, out = np.empty((size, dim)), np.empty((4, size))
        draw_projections(lend(rng), truths, contexts, out, (start % rounds, rounds), on_sphere)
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
        groups=groups,
        response=scenario.response,
    )


@attrs.frozen(kw_only=True, field_transformer=checked)
class Sphere:
    """The paper's scenario: contexts and both true vectors are uniform on the unit sphere, and signals are linear."""

    dim: int = attrs.field(metadata=_dim)
    noise: NoiseLaw
    correlation: float = attrs.field(default=0.0, metadata=_correlation)
    response: Response = attrs.field(factory=Response)

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        for contexts, means, normals in _projections(rng, trials, rounds, self.dim, on_sphere=True):
            yield _with_noise(self, contexts, means, normals, {"more sensitive half": means[1] > 0})


@attrs.frozen(kw_only=True, field_transformer=checked)
class Bump:
    """Contexts on the unit sphere, where each signal is a bump of height 1 around a random point.

    `Linear` is wrong here. `Smooth` is right, with an RBF covariance of this length scale and norm bounds of 1.
    """

    dim: int = attrs.field(metadata=_dim)
    noise: NoiseLaw
    length_scale: float = attrs.field(default=0.5, metadata=parsed(positive))
    correlation: float = attrs.field(default=0.0, metadata=_correlation)
    response: Response = attrs.field(factory=Response)

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        for contexts, cosines, normals in _projections(rng, trials, rounds, self.dim, on_sphere=True):
            means = np.exp(np.minimum(cosines - 1, 0) / self.length_scale**2)
            yield _with_noise(self, contexts, means, normals, {"near the toxic peak": means[1] > 0.5})


@attrs.frozen(kw_only=True, field_transformer=checked)
class Assumed:
    """A random truth that meets a model's own assumptions, with contexts on a sphere of this `radius`."""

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
        for _ in range(trials):
            truths = None
            for contexts, _, normals in _projections(rng, 1, rounds, self.dim or self.model.dim or 0, on_sphere=True):
                contexts *= self.radius
                truths = truths or self.model.plausible(rng, contexts)
                yield _with_noise(self, contexts, np.array([truth(contexts) for truth in truths]), normals, {})


@attrs.frozen(kw_only=True, field_transformer=checked)
class LogNormal:
    """Skewed exposure: toxicity at full dose is median·exp(variation·⟨x, β⟩ + spread·z), for a unit β.

    Contexts and z are standard normal, and efficacy at full dose is 1. For toxicity that grows faster
    than the dose, pass `response=Response(toxicity=Power(2))`.
    """

    dim: int = attrs.field(metadata=parsed(up_to(4096, least=0)))
    median: float = attrs.field(default=2.0, metadata=parsed(positive))
    variation: float = attrs.field(default=0.4, metadata=parsed(between(0, 10)))
    spread: float = attrs.field(default=0.3, metadata=parsed(between(0, 10)))
    response: Response = attrs.field(factory=Response)

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        for contexts, projections, normals in _projections(rng, trials, rounds, self.dim, on_sphere=False):
            yield self._patients(contexts, projections[1], normals[1])

    def _patients(self, contexts: Floats, sensitivity: Floats, normals: Floats) -> Patients:
        medians = self.median * np.exp(self.variation * sensitivity)
        return Patients(
            contexts=contexts,
            efficacy=np.ones(len(contexts)),
            toxicity=medians * np.exp(self.spread * normals),
            true_bound=lambda config: medians * math.exp(self.spread * normal_quantile(config.delta)),
            groups={"most sensitive fifth": sensitivity > normal_quantile(0.2)},
            response=self.response,
        )


@attrs.frozen(kw_only=True, field_transformer=checked)
class Replay:
    """Real patients, with the outcomes that each would have at the full dose, in table order or shuffled.

    The oracle has hindsight: it gives each patient the dose that takes their own toxicity to the
    threshold. Without an efficacy, it is 1 for everyone.
    """

    contexts: Floats = attrs.field(metadata=_own_copy(table_of_contexts))
    toxicity: Floats = attrs.field(metadata=_own_copy(outcomes))
    efficacy: Floats | None = attrs.field(default=None, metadata=_own_copy(outcomes))
    shuffle: bool = False
    groups: Mapping[str, Flags] = attrs.field(factory=dict, metadata=parsed(memberships))
    response: Response = attrs.field(factory=Response)

    def __attrs_post_init__(self) -> None:
        if len(self.contexts) == 0:
            raise ConfigError("there are no patients to replay; pass at least one row")
        self._patients(slice(None))  # checks the lengths

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        if rounds > len(self.contexts):
            raise ConfigError(
                f"the table has {len(self.contexts):,} patients, so a trial cannot have {rounds:,} rounds"
            )
        order = np.arange(len(self.contexts) if self.shuffle else 0)
        for start, size in _blocks(trials, rounds, self.contexts.shape[1]):
            played = start % rounds
            if self.shuffle:
                picks = np.empty(size, np.int64)
                draw_rows(lend(rng), order, picks, (played, rounds))
                yield self._patients(picks)
            elif played + size <= rounds:
                yield self._patients(slice(played, played + size))
            else:
                yield self._patients(np.arange(played, played + size) % rounds)

    def _patients(self, rows: slice | Ints) -> Patients:
        toxicity = self.toxicity[rows]
        return Patients(
            contexts=self.contexts[rows],
            efficacy=np.ones(len(toxicity)) if self.efficacy is None else self.efficacy[rows],
            toxicity=toxicity,
            groups={name: members[rows] for name, members in self.groups.items()},
            response=self.response,
        )


Synthetic: TypeAlias = Sphere | Bump | LogNormal | Assumed
