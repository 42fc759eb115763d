"""An adversary who knows the truth, and aims each context at the linear model's estimation error."""

from typing import cast

import attrs
import numpy as np

from ..models.linear.fit import LinearFit
from ..models.linear.model import Linear
from ..policy.calls import decide, update
from ..policy.config import Config, shape
from ..policy.state import init
from ..settings.checks import count, one_of
from ..settings.seeds import generator, parse_seed
from ..simulation.noise_laws import NoiseLaw, noise_from
from .guarantee import Rate, hardest_noise, overdose_rate


@attrs.frozen(kw_only=True)
class Coverage:
    """Of the runs, how many ever lost each true vector from its set, and how many ever gave an unsafe dose."""

    runs: int
    efficacy_lost: int
    toxicity_lost: int
    unsafe: int
    overdoses: Rate


def adversarial_coverage(
    config: Config, *, runs: int = 200, rounds: int = 50, noise: NoiseLaw | None = None, seed: int = 0
) -> Coverage:
    """Run a linear config against the adversary. Each count should be at most `estimation_risk` of the runs.

    Use a large estimation risk, such as 0.2, or the test sees nothing. `noise` is toxicity's; efficacy's
    is the same law at its own scale.
    """
    model = cast(Linear, one_of(one_of(config, "config", Config).model, "the model", Linear))
    law = noise or hardest_noise(model.toxicity.noise, config.delta)
    count(rounds, "rounds", 10**7)
    outcomes = [
        _run(config, model, law, rounds, generator(parse_seed(seed, "seed"), run, 0))
        for run in range(count(runs, "runs", 10**7))
    ]
    efficacy_lost, toxicity_lost, unsafe, overdoses, dosed = map(int, np.sum(outcomes, axis=0))
    rate = overdose_rate(overdoses, dosed, delta=config.delta)
    return Coverage(runs=runs, efficacy_lost=efficacy_lost, toxicity_lost=toxicity_lost, unsafe=unsafe, overdoses=rate)


def _run(config: Config, model: Linear, law: NoiseLaw, rounds: int, rng: np.random.Generator) -> list[int]:
    assumed, state, curve = model.guarantee(config.threshold, config.delta), init(config), shape(config)
    theta, mu = (truth(np.eye(model.dim)) for truth in model.plausible(rng, np.eye(model.dim)))
    noises = noise_from(law, rng.standard_normal((rounds, 2))) * [assumed.efficacy_noise / assumed.toxicity_noise, 1]
    lost_efficacy = lost_toxicity = unsafe = False
    fit, dose = cast(LinearFit, state.fit), 1.0
    for turn, (efficacy_noise, toxicity_noise) in enumerate(noises):
        estimate, truth = (fit.efficacy, theta) if turn % 3 == 2 else (fit.toxicity, mu)
        # Where the estimate falls furthest short, in units of its own width. After a zero dose, anywhere else.
        x = np.linalg.solve(estimate.covariance, truth - estimate.coefficients)
        x = x if dose > 0 and x.any() else rng.standard_normal(model.dim)
        x *= min(1.0, assumed.context_bound) / np.linalg.norm(x)
        dose = decide(state, x, rng=rng).dose
        effect = curve.effect(dose)
        unsafe |= bool(effect * (x @ mu + assumed.margin) > config.threshold)
        state = update(
            state,
            x,
            dose=dose,
            efficacy=effect * (x @ theta + efficacy_noise),
            toxicity=effect * (x @ mu + toxicity_noise),
        )
        fit = cast(LinearFit, state.fit)
        lost_efficacy |= not fit.efficacy.contains(theta)
        lost_toxicity |= not fit.toxicity.contains(mu)
    return [lost_efficacy, lost_toxicity, unsafe, state.counts.overdoses, state.counts.dosed]
