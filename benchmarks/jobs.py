"""What `scripts/compare_commits.py` judges: each model through each fast interface, in jobs of a few milliseconds.

Older commits run this too, so it uses public names only.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import hpcdose as hd

from .cases import DIMS, config_for, dosing, jit_rounds, patients, python_rounds, rows_of, scenario_for, thawed, trained

# Compiled rounds in a job. A `Smooth` round slows as patients are added.
_ROUNDS = {"small": {"finite": 5000, "smooth": 60}, "large": {"finite": 100, "smooth": 3}}
_USUAL_ROUNDS = {"small": 10_000, "large": 2000}


class Job(NamedTuple):
    rounds: int
    prepare: Callable[[], Callable[[], object]]  # is not timed, and returns the call that is


def _count(model: str, size: str) -> int:
    return _ROUNDS[size].get(model, _USUAL_ROUNDS[size])


def python(model: str, size: str) -> Job:
    state, rng = trained(model, size), np.random.default_rng(0)
    rows = rows_of(patients(min(_count(model, size), 100 if model == "finite" else 400), DIMS[size]))
    dosing(python_rounds(state, rows, rng), rows[0][0])
    return Job(len(rows), lambda: lambda: python_rounds(state, rows, rng))


def jit(model: str, size: str) -> Job:
    state, rng = trained(model, size), np.random.default_rng(0)
    contexts, *outcomes = patients(_count(model, size), DIMS[size])
    learner, rows = thawed(state, contexts)
    jit_rounds(learner, rows, *outcomes, rng)
    dosing(hd.jit.freeze(state.config, learner), contexts[0])

    def prepare() -> Callable[[], None]:
        learner = hd.jit.thaw(state, None if model == "finite" else state.counts.dosed + len(rows))
        return lambda: jit_rounds(learner, rows, *outcomes, rng)

    return Job(len(rows), prepare)


def batch(model: str, size: str) -> Job:
    state, rng = trained(model, size), np.random.default_rng(0)
    contexts = patients(100 if model == "finite" else 4 * _count(model, size), DIMS[size]).contexts
    return Job(len(contexts), lambda: lambda: hd.decide_many(state, contexts, rng=rng))


def simulate(model: str, size: str) -> Job:
    config, rounds = config_for(model, size), 50 if model in ("finite", "smooth") else _count(model, size) // 2
    scenario = scenario_for(config, DIMS[size])
    return Job(4 * rounds, lambda: lambda: hd.simulate(config, scenario, rounds=rounds, trials=4, workers=1))


def trial(model: str, size: str) -> Job:
    config = config_for(model, size)
    rows = rows_of(patients(60 if model in ("finite", "smooth") else 400, DIMS[size]))

    def play(running: hd.Trial) -> None:
        for x, efficacy, toxicity in rows:
            visit = running.decide(x)
            running.report(visit, efficacy=visit.dose * efficacy, toxicity=visit.dose * toxicity)

    def prepare() -> Callable[[], None]:
        running = hd.Trial(config)
        return lambda: play(running)

    return Job(len(rows), prepare)


INTERFACES = {job.__name__: job for job in (python, jit, batch, simulate, *[trial] * hasattr(hd, "Trial"))}


def outcomes(model: str) -> hd.Result:
    """Seeded trials, whose figures change only if the doses or the draws do."""
    config = config_for(model, "small")
    if model == "calibrated":
        return hd.simulate(config, hd.LogNormal(dim=5), rounds=300, trials=40, workers=1)
    scenario = hd.Assumed(model=config.model, dim=5, noise=hd.Gaussian(0.1))
    return hd.simulate(config, scenario, rounds=300, trials=40, workers=1)
