"""Small configs and patients that many tests share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import hpcdose as hd
from hpcdose.policy.config import baselines_of

ROOT = Path(__file__).parents[1]
DIM = 3
SLOPES = np.random.default_rng(7).uniform(-0.5, 0.5, (12, DIM))


def signal(noise=0.1, norm_bound=1.0, **options):
    return hd.Signal(noise=hd.SubGaussian(noise) if np.isscalar(noise) else noise, norm_bound=norm_bound, **options)


def linear(dim=DIM, noise=0.1, norm_bound=1.0, **options):
    return hd.Linear(dim=dim, efficacy=signal(noise, norm_bound), toxicity=signal(noise, norm_bound), **options)


def waves(context):
    return 0.3 + np.sin(SLOPES @ context)


def finite(evaluate=waves, noise=0.1, **options):
    candidates = hd.Candidates(evaluate, noise=hd.SubGaussian(noise))
    return hd.Finite(efficacy=candidates, toxicity=candidates, **options)


def smooth(dim=DIM, noise=0.1, covariance=None, **options):
    covariance = covariance or hd.RBF(1.0)
    return hd.Smooth(dim=dim, efficacy=signal(noise), toxicity=signal(noise), covariance=covariance, **options)


# A new model adds one line here, and meets every test that takes the `model` fixture.
MODELS = {
    "tight": linear(),
    "paper": linear(confidence=hd.Paper(context_bound=1.0)),
    "thompson": linear(exploration=hd.Thompson()),
    "finite": finite(),
    "finite-paper": finite(confidence=hd.Paper()),
    "smooth": smooth(),
    "calibrated": hd.Calibrated(dim=DIM, start_dose=0.25),
}


def config(model=None, threshold=0.5, delta=0.05, **options):
    return hd.Config(model=model or linear(), threshold=threshold, delta=delta, **options)


def patients(count, dim=DIM, seed=0):
    """Unit contexts, and outcomes at full dose that every model can take."""
    rng = np.random.default_rng(seed)
    contexts = rng.standard_normal((count, dim))
    contexts /= np.linalg.norm(contexts, axis=1, keepdims=True)
    efficacy = 0.6 * contexts[:, 0] + 0.1 * rng.standard_normal(count)
    return contexts, efficacy, 0.3 * np.exp(0.4 * contexts[:, -1] + 0.1 * rng.standard_normal(count))


def play(state, contexts, efficacy, toxicity, rng=None):
    """The policy's own doses, one call at a time, for proportional outcomes."""
    decisions, rng, baselines = [], rng or np.random.default_rng(0), baselines_of(state.config, np.asarray(contexts))
    for context, benefit, harm, baseline in zip(contexts, efficacy, toxicity, baselines, strict=True):
        decisions.append(hd.decide(state, context, rng=rng))
        dose = decisions[-1].dose
        share = dose / state.config.doses.maximum
        reading = baseline + share * (harm - baseline)
        state = hd.update(state, context, dose=dose, efficacy=share * benefit, toxicity=reading)
    return state, decisions


def trained(model=None, count=30, **options):
    return play(hd.init(config(model, **options)), *patients(count))[0]


def teach(state, contexts, efficacy, toxicity):
    """History at the full dose."""
    dose = state.config.doses.maximum
    return hd.update_many(state, contexts, dose=dose, efficacy=efficacy, toxicity=toxicity, source=hd.Source.EXTERNAL)


def python_command(code, *arguments):
    return [
        sys.executable,
        "-c",
        f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n{code}",
        *map(str, arguments),
    ]


def run_python(code, *arguments, cwd=None, **environment):
    """Run code in a new process, and return what it printed."""
    command = python_command(code, *arguments)
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=os.environ | environment, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def cells(table):
    return {name: [*map(str, column.tolist())] for name, column in zip(table.names, table.cells, strict=True)}
