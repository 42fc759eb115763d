"""Ctrl-C ends a call with KeyboardInterrupt wherever it lands, and never takes the host process with it."""

import contextlib
import gc
import inspect
import itertools
import signal
import subprocess
import sys

import numpy as np
import pytest
from helpers import MODELS, config, patients, python_command, run_python, teach, trained

import hpcdose as hd
from hpcdose import jit

CONTEXTS, EFFICACY, TOXICITY = patients(5)


def simulating(scenario, rounds=5):
    design = config()
    return lambda: hd.simulate(design, scenario, rounds=rounds, workers=1)


def single_calls():
    return lambda: trained(MODELS["thompson"], count=2)


def batch_calls():
    state = hd.init(config())
    return lambda: hd.decide_many(teach(state, CONTEXTS, EFFICACY, TOXICITY), CONTEXTS)


def jit_calls():
    learner, rng = jit.thaw(hd.init(config(MODELS["thompson"]))), np.random.default_rng(0)

    def calls():
        jit.decide(learner, CONTEXTS[0], rng)
        jit.update(learner, CONTEXTS[0], 0.1, 0.01, 0.01, hd.Source.EXTERNAL)
        with contextlib.suppress(hd.ContextError):
            jit.decide(learner, np.full(3, np.nan), rng)
        with contextlib.suppress(hd.OutcomeError):
            jit.update(learner, CONTEXTS[0], 0.1, 0.01, np.nan)

    return calls


JOBS = {
    "sphere": lambda: simulating(hd.Sphere(dim=3, noise=hd.Gaussian(0.1))),
    "long": lambda: simulating(hd.Sphere(dim=3, noise=hd.Gaussian(0.1)), 12_000),
    "shuffled": lambda: simulating(hd.Replay(contexts=CONTEXTS, toxicity=TOXICITY, shuffle=True)),
    "single": single_calls,
    "batch": batch_calls,
    "jit": jit_calls,
}


def is_interrupted(job, at_call):
    """Raise as a signal handler does: on entering a Python function, even one that compiled code has called."""
    calls = 0

    def interrupt(frame, event, _):
        nonlocal calls
        # Python itself drops whatever is raised while it finalises a generator.
        if event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            calls += 1
            if calls == at_call:
                raise KeyboardInterrupt

    sys.setprofile(interrupt)
    try:
        job()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    assert calls < at_call, f"the interrupt at call {at_call} was lost"
    return False


def count_interrupts(name):
    job = JOBS[name]()
    job()  # compiles
    gc.collect()
    gc.disable()
    return next(call for call in itertools.count(1) if not is_interrupted(job, call))


@pytest.mark.parametrize("name", JOBS)
def test_an_interrupt_at_any_call_arrives(name):
    assert int(run_python(f"import test_interrupts; print(test_interrupts.count_interrupts({name!r}))")) > 5


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_stops_an_endless_run(workers):
    code = f"""
import faulthandler, signal, helpers, hpcdose as hd
faulthandler.enable()
signal.signal(signal.SIGINT, signal.default_int_handler)
say = lambda done, total: done < 50_000 and print(done, flush=True)
sphere = hd.Sphere(dim=3, noise=hd.Gaussian(0.1))
hd.simulate(helpers.config(), sphere, rounds=10**10, trials=99, workers={workers}, progress=say)
"""
    with subprocess.Popen(python_command(code), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=120)[1]
        finally:
            process.kill()
