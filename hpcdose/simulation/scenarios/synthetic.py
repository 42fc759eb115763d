"""Simulated patients. Each trial has its own truth, and every design meets the same patients.

They draw the drug's own effect. Under a design with a baseline, it moves the reading towards the threshold.
"""

import _thread
import functools
import math
import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs
import numpy as np

from ...arrays import Flags, Floats, Ints
from ...errors import ConfigError
from ...kernels.backend.compile import kernel
from ...models import Model
from ...policy.config import Config
from ...settings.assumptions import normal_quantile
from ...settings.checks import SMALLEST, between, checked, each, parsed, positive, text, up_to
from . import spans
from .outcomes import NoiseLaw, noise_from
from .patients import EVERYONE, Effects, Patients, Response, YesOrNo

# In a kernel, a generator gives NumPy's own stream twice as fast. From this many normals on, that repays the start of a
# thread. Off the sphere it must also repay compiling, as the model is then mostly `Calibrated`, whose rounds dwarf it.
_MANY_ON_SPHERE, _MANY_OFF_IT = 10_000, 200_000
_dim, _correlation = parsed(up_to(4096)), parsed(between(-1, 1))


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
    """Fill in the contexts, and in `out` their two projections and two normals. Each trial draws its `truths` anew.

    The normals come from `rng`, or else are already `drawn`. `clock` is the rounds played, and those in a trial.
    """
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


def _projections(
    rng: np.random.Generator, trials: int, rounds: int, dim: int, *, on_sphere: bool
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Normal contexts, their projections on each trial's two true directions, and two standard normals each."""
    truths, is_long = (
        np.empty((2, dim)),
        trials * rounds * (dim + 2) >= (_MANY_ON_SPHERE if on_sphere else _MANY_OFF_IT),
    )
    for span in spans(trials * rounds, dim):
        contexts, out, played = np.empty((len(span), dim)), np.empty((4, len(span))), span.start % rounds
        work = truths, contexts, out, (played, rounds), on_sphere
        if is_long:
            _out_of_reach(functools.partial(_project, rng, np.empty(0), *work))
        else:
            starts = len(range(-played % rounds, len(span), rounds))
            _project(None, rng.standard_normal(len(span) * (dim + 2) + starts * 2 * dim), *work)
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
        if not (rows and self.response.doses) or any(len(row) != len(self.doses) for row in rows):
            raise ConfigError(f"there are {len(self.doses)} doses; give at least one, and a risk for each")
        if np.any(np.diff(rows) < 0):
            raise ConfigError("a risk falls as the dose rises; list the risks in the order of the doses")
        if len(self.shares) not in (0, len(rows)):
            raise ConfigError("shares needs one number for each group in risks")

    @property
    def by_group(self) -> Mapping[str, Sequence[float]]:
        """The risks in each group, or for "everyone"."""
        return self.risks if isinstance(self.risks, Mapping) else {EVERYONE: self.risks}

    @property
    def response(self) -> Response:
        """It stops at the highest dose."""
        return Response(doses=self.doses)

    def draw(self, rng: np.random.Generator, trials: int, rounds: int) -> Iterator[Patients]:
        """Yield the patients of `trials` trials of `rounds` rounds, drawn with `rng`."""
        count = len(self.by_group)
        shares = np.array(self.shares or [1.0] * count)
        for span in spans(trials * rounds, count):
            group = rng.choice(count, len(span), p=shares / shares.sum()) if count > 1 else np.zeros(len(span), int)
            yield self._patients(group, rng.random(len(span)))

    def _patients(self, group: Ints, luck: Floats) -> Patients:
        """A patient tolerates every dose whose risk is at most their `luck`, which is uniform."""
        members = {name: group == place for place, name in enumerate(self.by_group)}
        doses, toxicity = [0.0, *self.doses], np.empty(len(group))

        def at_full_dose(risks: Sequence[float], luck: Floats | float) -> Floats:
            tolerance = np.interp(luck, [0.0, *risks], doses, right=np.inf)
            return np.asarray(doses[-1] / np.maximum(tolerance, SMALLEST))

        def true_bound(config: Config) -> Floats:
            # A dose whose risk is just delta is safe, whatever the rounding.
            return (1 - 1e-9) * np.take([at_full_dose(risks, config.delta) for risks in self.by_group.values()], group)

        for name, risks in self.by_group.items():
            toxicity[members[name]] = at_full_dose(risks, luck[members[name]])
        return YesOrNo(
            contexts=np.equal.outer(group, np.arange(1, len(members))),
            efficacy=np.ones(len(group)),
            toxicity=toxicity,
            true_bound=true_bound,
            groups=members if isinstance(self.risks, Mapping) else None,
            response=self.response,
        )


Synthetic = Sphere | Bump | LogNormal | Assumed | Risks
