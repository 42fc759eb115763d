"""hpcdose, through each interface."""

import numba
import numpy as np

import hpcdose as hd
from hpcdose import jit
from hpcdose.simulation.engine.dosers import Doser
from hpcdose.simulation.plan import Plan

from .workload import DELTA, NOISE, THRESHOLD, Job, Workload, workload

SIGNAL = hd.Signal(noise=hd.SubGaussian(NOISE), norm_bound=1)


def config(dim: int, paper: bool = False) -> hd.Config:
    confidence = hd.Paper(context_bound=1) if paper else hd.Tight()
    model = hd.Linear(dim=dim, efficacy=SIGNAL, toxicity=SIGNAL, confidence=confidence)
    return hd.Config(model=model, threshold=THRESHOLD, delta=DELTA)


def calls(work: Workload, start: hd.State | None = None) -> Job:
    rows, fresh = work.rows(), start or hd.init(config(work.dim))

    def job() -> None:
        state = fresh
        for x, efficacy, toxicity in rows:
            dose = hd.decide(state, x).dose
            state = hd.update(state, x, dose=dose, efficacy=dose * efficacy, toxicity=dose * toxicity)

    return job


def after(rounds: int, dim: int) -> hd.State:
    """A state that has seen this many patients."""
    work = workload(min(rounds, 100_000), dim)
    state = hd.init(config(dim))
    for _ in range(rounds // len(work.contexts)):
        outcomes = {"efficacy": work.efficacy, "toxicity": work.toxicity}
        state = hd.update_many(state, work.contexts, dose=1, source=hd.Source.EXTERNAL, **outcomes)
    return state


@numba.njit
def loop(learner: jit.Learner, contexts: np.ndarray, efficacy: np.ndarray, toxicity: np.ndarray) -> float:
    total = 0.0
    for t in range(len(contexts)):
        dose = jit.decide(learner, contexts[t]).dose
        jit.update(learner, contexts[t], dose, dose * efficacy[t], dose * toxicity[t])
        total += dose
    return total


def jit_loop(work: Workload, paper: bool = False) -> Job:
    state = hd.init(config(work.dim, paper))
    if work.dim > 1000:  # thawing would outweigh the few rounds, in all of which the patient is dosed
        learner = jit.thaw(state)
        return lambda: loop(learner, *work)
    return lambda: loop(jit.thaw(state), *work)


def replay(work: Workload, paper: bool = False) -> Job:
    design, table = (
        config(work.dim, paper),
        hd.Replay(contexts=work.contexts, efficacy=work.efficacy, toxicity=work.toxicity),
    )
    return lambda: hd.simulate(design, table).dose.mean * len(work.contexts)


def fused_loop(work: Workload, paper: bool = False) -> Job:
    """The loop inside `replay`, without the oracle and the summaries around it."""
    design, columns = config(work.dim, paper), work._asdict()
    plan = Plan(
        designs={"a": design},
        scenario=hd.Replay(**columns),
        rounds=len(work.contexts),
        trials=1,
        seed=0,
        cohort=1,
        delay=hd.Delay(),
    )
    doser, blocks, nobody = Doser(design, plan, 0, lambda: None), list(plan.blocks(0)), np.empty((0, 0), np.int64)
    return lambda: sum(doser.play(block, block.patients.truth(1.0), nobody)[0][0].sum() for block in blocks)


def batch(work: Workload, paper: bool = False) -> Job:
    seen = workload(1000, work.dim)
    state = hd.update_many(
        hd.init(config(work.dim, paper)),
        seen.contexts,
        dose=1,
        efficacy=seen.efficacy,
        toxicity=seen.toxicity,
        source=hd.Source.EXTERNAL,
    )
    return lambda: hd.decide_many(state, work.contexts)


def simulate(dim: int, rounds: int, trials: int, workers: int) -> Job:
    design, scenario = config(dim), hd.Sphere(dim=dim, noise=hd.Gaussian(NOISE))
    return lambda: hd.simulate(design, scenario, rounds=rounds, trials=trials, workers=workers)
