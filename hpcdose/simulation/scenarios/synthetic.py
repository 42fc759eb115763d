"""Simulated patients. Each trial has its own truth, and every design meets the same patients."""

import _thread
import math
import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import attrs
import numpy as np

from ...arrays import Flags, Floats, Ints
from ...errors import ConfigError
from ...kernels.backend.compile import kernel
from ...models import Model
from ...policy.config import Config
from ...settings.assumptions import normal_quantile
from ...settings.checks import between, checked, parsed, positive, up_to
from .outcomes import NoiseLaw, noise_from
from .patients import Patients, Response, spans

# Fewer normals than this do not repay the start of a thread.
_FEWEST_IN_KERNEL = 30_000


def project(
    rng: np.random.Generator, truths: Floats, contexts: Floats, out: Floats, clock: tuple[int, int], on_sphere: bool
) -> None:
    """Fill in normal contexts, and in `out`: their projections on two unit vectors, and two standard normals.

    The unit vectors, `truths`, are drawn anew whenever a trial starts. `clock` is the rounds already
    played in this trial, and the rounds in a trial.
    """
    (played, rounds), (rows, dim), work = clock, contexts.shape, (truths, contexts, out, clock, on_sphere)
    normals = rows * (dim + 2) + len(range(-played % rounds, rows, rounds)) * 2 * dim
    if normals < _FEWEST_IN_KERNEL:
        _project(None, rng.standard_normal(normals), *work)
    else:
        _out_of_reach(lambda: _project(rng, np.empty(0), *work))


def _out_of_reach(work: Callable[[], None]) -> None:
    """Run work where Ctrl-C cannot land. Numba takes in a generator by calling Python, and crashes if that raises."""
    if threading.current_thread() is not threading.main_thread():
        work()
        return
    failures: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def run() -> None:
        try:
            work()
            failures.put(None)
        except BaseException as failure:
            failures.put(failure)

    _thread.start_new_thread(run, ())  # `Thread.start` itself can break on Ctrl-C
    if (failure := failures.get()) is not None:
        raise failure


@kernel
def _project(
    rng: np.random.Generator | None,
    drawn: Floats,
    truths: Floats,
    contexts: Floats,
    out: Floats,
    clock: tuple[int, int],
    on_sphere: bool,
) -> None:
    """The normals come from `rng`, or else are already `drawn`."""
    (played, rounds), dim, at = clock, contexts.shape[1], 0
    for row in range(len(contexts)):
        if played == 0:
            for signal in range(2):
                square = 0.0
                for j in range(dim):
                    truths[signal, j] = drawn[at + j] if rng is None else rng.standard_normal()
                    square += truths[signal, j] ** 2
                for j in range(dim):
                    truths[signal, j] /= math.sqrt(square)
                at += dim
        square = efficacy = toxicity = 0.0
        for j in range(dim):
            contexts[row, j] = entry = drawn[at + j] if rng is None else rng.standard_normal()
            square += entry * entry
            efficacy += entry * truths[0, j]
            toxicity += entry * truths[1, j]
        shrink = 1.0 / math.sqrt(square) if on_sphere else 1.0
        out[0, row], out[1, row] = shrink * efficacy, shrink * toxicity
        for j in range(2):
            out[2 + j, row] = drawn[at + dim + j] if rng is None else rng.standard_normal()
        for j in range(dim):
            contexts[row, j] *= shrink
        at, played = at + dim + 2, played + 1 if played + 1 < rounds else 0


@kernel
def pick_rows(uniforms: Floats, order: Ints, picks: Ints, clock: tuple[int, int]) -> None:
    """Pick rows of a table, without replacement within each trial, by Fisher and Yates's shuffle."""
    played, rounds = clock
    for row in range(len(picks)):
        other = min(played + int(uniforms[row] * (len(order) - played)), len(order) - 1)
        order[played], order[other] = order[other], order[played]
        picks[row] = order[played]
        played = played + 1 if played + 1 < rounds else 0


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


Synthetic: TypeAlias = Sphere | Bump | LogNormal | Assumed
