"""The models and patients that the benchmarks share. Older commits run this too, so it uses public names only."""

from typing import NamedTuple

import numba
import numpy as np

import hpcdose as hd
from hpcdose import jit

MODELS = ["tight", "paper", "thompson", "finite", "smooth", "calibrated"]
DIMS = {"small": 5, "large": 50}
SIZES = list(DIMS)
SIGNAL = hd.Signal(noise=hd.SubGaussian(0.1), norm_bound=1)
SLOPES = np.array([[0.9, 0.2], [0.8, -0.1]])  # of efficacy and of toxicity, in the first two covariates


def candidate_slopes(size: str | int) -> np.ndarray:
    """20 linear functions, or 2,000 if large. The first two are the truth."""
    slopes = np.random.default_rng(0).standard_normal((2000 if size == "large" else 20, DIMS.get(size, size)))
    slopes[:2] = 0
    slopes[:2, :2] = SLOPES
    return slopes


def config_for(name: str, size: str | int, *, named: bool = False) -> hd.Config:
    """The size is small, large, or a number of covariates."""
    dim, slopes = DIMS.get(size, size), candidate_slopes(size)
    signals = {"dim": dim, "efficacy": SIGNAL, "toxicity": SIGNAL}
    candidates = hd.Candidates(lambda x: slopes @ x, noise=SIGNAL.noise)
    models = {
        "tight": hd.Linear(**signals),
        "paper": hd.Linear(**signals, confidence=hd.Paper(context_bound=1)),
        "thompson": hd.Linear(**signals, exploration=hd.Thompson()),
        "finite": hd.Finite(efficacy=candidates, toxicity=candidates),
        "smooth": hd.Smooth(**signals, covariance=hd.RBF(1)),
        "calibrated": hd.Calibrated(dim=dim, start_dose=0.1),
    }
    return hd.Config(model=models[name], threshold=0.5, delta=0.05, covariates=[f"x{j}" for j in range(dim * named)])


class Patients(NamedTuple):
    contexts: np.ndarray
    efficacy: np.ndarray
    toxicity: np.ndarray


def patients(count: int, dim: int, seed: int = 0) -> Patients:
    """They meet every model's assumptions, and the drug helps them all: each round learns, and none is braked."""
    rng = np.random.default_rng(seed)
    contexts = rng.standard_normal((count, dim))
    contexts *= 0.7 / np.linalg.norm(contexts, axis=1, keepdims=True)
    contexts[:, 0] = rng.uniform(0.5, 0.7, count)
    return Patients(contexts, *(SLOPES @ contexts[:, :2].T + rng.uniform(-0.1, 0.1, (2, count))))


def scenario_for(config: hd.Config, dim: int) -> hd.Scenario:
    if isinstance(config.model, hd.Calibrated):
        return hd.LogNormal(dim=dim)
    if isinstance(config.model, hd.Finite):
        return hd.Assumed(model=config.model, dim=dim, noise=hd.Gaussian(0.1))
    return hd.Sphere(dim=dim, noise=hd.Gaussian(0.1))


def dosing(state: hd.State, x: np.ndarray) -> hd.State:
    """The state, if it still doses. Rounds that give nothing would flatter any timing."""
    decision = hd.decide(state, x, rng=np.random.default_rng(0))
    if not decision.dose:
        raise RuntimeError(f"the benchmark's patients get no dose: {decision.reason.name}")
    return state


def taught(config: hd.Config, count: int, dim: int) -> hd.State:
    contexts, efficacy, toxicity = patients(count, dim, seed=1)
    outcomes = {"dose": 0.5, "efficacy": efficacy / 2, "toxicity": toxicity / 2}
    return dosing(hd.update_many(hd.init(config), contexts, **outcomes, source=hd.Source.EXTERNAL), contexts[0])


def trained(name: str, size: str) -> hd.State:
    """After 50 patients if small, and 1,000 if large."""
    return taught(config_for(name, size), 50 if size == "small" else 1000, DIMS[size])


def thawed(state: hd.State, contexts: np.ndarray) -> tuple[jit.Learner, np.ndarray]:
    """A learner with room for these contexts, and the x that it takes for them."""
    model = state.config.model
    if isinstance(model, hd.Finite):
        return jit.thaw(state), np.tile(model.efficacy.values(contexts), 2)
    return jit.thaw(state, state.counts.dosed + len(contexts)), contexts


def python_rounds(state: hd.State, rows: list[tuple[np.ndarray, float, float]], rng: np.random.Generator) -> hd.State:
    draws = rng if isinstance(getattr(state.config.model, "exploration", None), hd.Thompson) else None
    for x, efficacy, toxicity in rows:
        dose = hd.decide(state, x, rng=draws).dose
        state = hd.update(state, x, dose=dose, efficacy=dose * efficacy, toxicity=dose * toxicity)
    return state


def rows_of(given: Patients) -> list[tuple[np.ndarray, float, float]]:
    return list(zip(given.contexts, given.efficacy.tolist(), given.toxicity.tolist(), strict=True))


@numba.njit(cache=True)
def jit_rounds(
    learner: jit.Learner, rows: np.ndarray, efficacy: np.ndarray, toxicity: np.ndarray, rng: np.random.Generator
) -> None:
    for t in range(len(rows)):
        dose = jit.decide(learner, rows[t], rng).dose
        jit.update(learner, rows[t], dose, dose * efficacy[t], dose * toxicity[t])
