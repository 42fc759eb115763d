"""The models and patients that the benchmarks share."""

from typing import NamedTuple

import numba
import numpy as np

import hpcdose as hd
from hpcdose import jit

MODELS = ["tight", "paper", "thompson", "finite", "smooth", "calibrated"]
DIMS = {"small": 5, "large": 50}
SIZES = list(DIMS)
SIGNAL = hd.Signal(noise=hd.SubGaussian(0.1), norm_bound=1)


def config_for(name: str, size: str, *, named: bool = False) -> hd.Config:
    """Small is 5 covariates and 20 candidates; large is 50 and 2,000."""
    dim = DIMS[size]
    signals = {"dim": dim, "efficacy": SIGNAL, "toxicity": SIGNAL}
    slopes = np.random.default_rng(0).standard_normal((20 if size == "small" else 2000, dim))
    candidates = hd.Candidates(lambda x: np.tanh(slopes @ x), noise=SIGNAL.noise)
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


def patients(count: int, size: str, seed: int = 0) -> Patients:
    rng = np.random.default_rng(seed)
    contexts = rng.standard_normal((count, DIMS[size]))
    contexts /= np.linalg.norm(contexts, axis=1, keepdims=True)
    noise = 0.1 * rng.standard_normal((2, count))
    return Patients(contexts, contexts[:, 0] + noise[0], 0.2 * np.exp(0.3 * contexts[:, 1] + noise[1]))


def scenario_for(name: str, size: str) -> hd.Scenario:
    dim = DIMS[size]
    return hd.LogNormal(dim=dim) if name == "calibrated" else hd.Sphere(dim=dim, noise=hd.Gaussian(0.1))


def trained(name: str, size: str) -> hd.State:
    """After 50 patients if small, and 1,000 if large."""
    contexts, efficacy, toxicity = patients(50 if size == "small" else 1000, size, seed=1)
    state = hd.init(config_for(name, size))
    return hd.update_many(state, contexts, dose=1, efficacy=efficacy, toxicity=toxicity, source=hd.Source.EXTERNAL)


def thawed(state: hd.State, contexts: np.ndarray) -> tuple[jit.Learner, np.ndarray]:
    """A learner with room for these contexts, and the x that it takes for them."""
    model = state.config.model
    if isinstance(model, hd.Finite):
        return jit.thaw(state), np.tile(model.efficacy.values(contexts), 2)
    return jit.thaw(state, state.counts.dosed + len(contexts)), contexts


def one_round(
    state: hd.State, x: np.ndarray, efficacy: float, toxicity: float, rng: np.random.Generator | None
) -> hd.State:
    dose = hd.decide(state, x, rng=rng).dose
    return hd.update(state, x, dose=dose, efficacy=dose * efficacy, toxicity=dose * toxicity)


@numba.njit(cache=True)
def jit_rounds(
    learner: jit.Learner, rows: np.ndarray, efficacy: np.ndarray, toxicity: np.ndarray, rng: np.random.Generator
) -> None:
    for t in range(len(rows)):
        dose = jit.decide(learner, rows[t], rng).dose
        jit.update(learner, rows[t], dose, dose * efficacy[t], dose * toxicity[t])
