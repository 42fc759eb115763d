"""The peers, each in its fastest ordinary use. Converting the patients to a peer's own format is not timed."""

import ctypes
import functools
import math
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from contextualbandits.linreg import LinearRegression
from contextualbandits.online import LinUCB
from river import bandit
from scipy.linalg import blas
lazy import vowpalwabbit

from .workload import DELTA, NOISE, THRESHOLD, Job, Workload, workload

MARGIN = NOISE * math.sqrt(2 * math.log(1 / DELTA))


def _radius(dim: int, dosed: int) -> float:
    return NOISE * math.sqrt(dim * math.log((1 + dosed) / (DELTA / 10))) + 1


def numpy_loop(work: Workload) -> Job:
    """Algorithm 1 with no checks. Returns the total dose."""
    rows, dim = work.rows(), work.dim

    def job() -> float:
        inverse, theta, mu, dosed, total = np.eye(dim), np.zeros(dim), np.zeros(dim), 0, 0.0
        for x, efficacy, toxicity in rows:
            u = inverse @ x
            q, benefit, harm = x @ u, x @ theta, x @ mu
            width = _radius(dim, dosed) * math.sqrt(q)
            if benefit + width >= 0:
                total += THRESHOLD / max(THRESHOLD, (harm + width if dosed else 1) + MARGIN)
                gain = u / (1 + q)
                inverse -= gain[:, None] * u
                theta += (efficacy - benefit) * gain
                mu += (toxicity - harm) * gain
                dosed += 1
        return total

    return job


def numpy_simulation(size: int, dim: int) -> Job:
    """Draws its patients in one block, loops, and keeps no summary but the total dose."""
    return lambda: numpy_loop(workload(size, dim))()


def numpy_batch(work: Workload) -> Job:
    seen = workload(1000, work.dim)
    inverse = np.linalg.inv(seen.contexts.T @ seen.contexts + np.eye(work.dim))
    theta, mu = (inverse @ seen.contexts.T @ y for y in (seen.efficacy, seen.toxicity))

    def job() -> np.ndarray:
        x = work.contexts
        width = _radius(work.dim, 1000) * np.sqrt(np.einsum("ij,ij->i", x @ inverse, x))
        return np.where(x @ theta + width >= 0, THRESHOLD / np.maximum(THRESHOLD, x @ mu + width + MARGIN), 0)

    return job


def numpy_tight_batch(work: Workload) -> Job:
    """`Tight`'s bound, with its second product, its rung and its ball."""
    x, rng = work.contexts, np.random.default_rng(0)
    inverse, estimates = np.eye(work.dim) / 100, rng.standard_normal((work.dim, 2))
    scales, costs = 4.0 ** np.arange(32), np.linspace(20, 12, 32)

    def job() -> np.ndarray:
        u = x @ inverse
        q, u_square, length = (np.einsum("ij,ij->i", *pair) for pair in ((u, x), (u, u), (x, x)))
        rung = np.clip((np.frexp(q / u_square)[1] >> 1), 0, 31)
        width = NOISE * np.sqrt(np.minimum(costs[0] * q, costs[rung] * (q + scales[rung] * u_square))) + np.sqrt(
            u_square
        )
        efficacy, toxicity = np.minimum((x @ estimates).T + width, np.sqrt(length))
        return np.where(efficacy >= 0, THRESHOLD / np.maximum(THRESHOLD, toxicity), 0)

    return job


@functools.cache
def _c_library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("algorithm1.c"), Path(folder) / "algorithm1"
        # Linking apart keeps -ffast-math from switching off subnormals for the whole process.
        subprocess.run(
            ["cc", "-O3", "-march=native", "-ffast-math", "-fPIC", "-c", source, "-o", f"{built}.o"], check=True
        )
        subprocess.run(["cc", "-shared", f"{built}.o", "-o", f"{built}.so", "-lm"], check=True)
        library = ctypes.CDLL(f"{built}.so")
    library.run.restype = ctypes.c_double
    library.run.argtypes = (
        [ctypes.c_long] * 2 + [np.ctypeslib.ndpointer(np.float64, flags="C")] * 3 + [ctypes.c_double] * 3
    )
    return library


def c_loop(work: Workload) -> Job:
    return lambda: _c_library().run(*work.contexts.shape, *work, NOISE, THRESHOLD, DELTA)


def blas_calls(work: Workload) -> Job:
    """The two products and the rank-one update that a factored round needs."""
    factor = np.asfortranarray(np.eye(work.dim))

    def job() -> None:
        for x in work.contexts:
            z = blas.dgemv(1.0, factor, x, trans=1)
            blas.dger(-0.1, blas.dgemv(1.0, factor, z), z, a=factor, overwrite_a=True)

    return job


def vowpal_wabbit(work: Workload) -> Job:
    """Two arms, dose or not, with epsilon-greedy exploration. It keeps no ellipsoid, and learns one signal."""
    lines = ["| " + " ".join(f"{j}:{value:.4f}" for j, value in enumerate(x)) for x in work.contexts]
    model = vowpalwabbit.Workspace("--cb_explore 2 --quiet")

    def job() -> None:
        for line, efficacy in zip(lines, work.efficacy.tolist(), strict=True):
            chances = model.predict(line)
            arm = chances[1] > chances[0]
            model.learn(f"{arm + 1}:{-efficacy * arm:.3f}:{chances[arm]:.3f} {line}")

    return job


def river(work: Workload) -> Job:
    """Two arms, each with one ellipsoid."""
    rows = [(dict(enumerate(x.tolist())), efficacy) for x, efficacy, _ in work.rows()]

    def job() -> None:
        policy = bandit.LinUCBDisjoint(seed=0)
        for x, efficacy in rows:
            arm = policy.pull([0, 1], context=x)
            policy.update(arm, x, efficacy * arm)

    return job


def _lin_ucb(dim: int) -> LinUCB:
    seen = workload(1000, dim)
    return LinUCB(2, fit_intercept=False, random_state=1).fit(
        seen.contexts, np.arange(1000) % 2, 1.0 * (seen.efficacy > 0)
    )


def contextualbandits(work: Workload) -> Job:
    """Two arms with binary rewards, in float32."""
    policy, rows = _lin_ucb(work.dim), [(x[None], np.array([1.0 * (efficacy > 0)])) for x, efficacy, _ in work.rows()]
    return lambda: [policy.partial_fit(x, policy.predict(x), reward) for x, reward in rows]


def contextualbandits_batch(work: Workload) -> Job:
    policy = _lin_ucb(work.dim)
    return lambda: policy.predict(work.contexts)


def contextualbandits_ridge(work: Workload) -> Job:
    """Its bare regression: one upper bound, and no decision."""
    seen = workload(1000, work.dim)
    ridge = LinearRegression(fit_intercept=False).fit(seen.contexts, seen.efficacy)
    return lambda: ridge.predict_ucb(work.contexts)
