"""An adversary who knows the truth, and aims each context at the linear model's estimation error."""

from typing import cast

import attrs
import numpy as np

from ..models.linear import Linear, LinearFit
from ..policy.calls import decide, update
from ..policy.config import Config, shape
from ..policy.state import init
from ..settings.checks import count, generator, one_of, parse_seed
from ..simulation.scenarios.outcomes import NoiseLaw, noise_from
from .guarantee import Rate, hardest_noise, overdose_rate, upper_quantile


@attrs.frozen(kw_only=True)
class Coverage:
    """How a linear model fared against the adversary.

    Attributes:
        runs: How many trials were run.
        efficacy_lost: Those in which the true efficacy vector ever left its confidence set.
        toxicity_lost: The same for toxicity.
        unsafe: Those in which any dose had a risk above delta.
        overdoses: The rate among all dosed patients.
    """

    runs: int
    efficacy_lost: int
    toxicity_lost: int
    unsafe: int
    overdoses: Rate


def adversarial_coverage(
    config: Config, *, runs: int = 200, rounds: int = 50, noise: NoiseLaw | None = None, seed: int = 0
) -> Coverage:
    """Run a linear config against the adversary. Each count should be at most `estimation_risk` of the runs.

    Args:
        config: A design with a `Linear` model. Give it a large estimation risk, such as 0.2, or the test sees nothing.
        runs: How many trials to run.
        rounds: The patients in a trial.
        noise: Toxicity's noise. By default, the hardest that the config allows. Efficacy's, and any assay noise that
            the config states, are the same law at their own scales.
        seed: Settles the result.

    Example:
        >>> signal = hd.Signal(noise=hd.SubGaussian(0.5), norm_bound=1, assay_noise=0.05)
        >>> model = hd.Linear(dim=2, efficacy=signal, toxicity=signal, confidence=hd.Tight(estimation_risk=0.2))
        >>> adversarial_coverage(hd.Config(model=model, threshold=0.5, delta=0.05), runs=20, rounds=10).unsafe <= 4
        True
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
    scales = [[assumed.efficacy_noise, assumed.toxicity_noise], [assumed.efficacy_assay_noise, assumed.assay_noise]]
    noises = noise_from(law, rng.standard_normal((2, rounds, 2))).swapaxes(0, 1) * scales / assumed.toxicity_noise
    lost_efficacy = lost_toxicity = unsafe = False
    fit, dose = cast(LinearFit, state.fit), 1.0
    for turn, (own_noise, assay_noise) in enumerate(noises):
        estimate, truth = (fit.efficacy, theta) if turn % 3 == 2 else (fit.toxicity, mu)
        # Where the estimate falls furthest short, in units of its own width. After a zero dose, anywhere else.
        x = np.linalg.solve(estimate.covariance, truth - estimate.coefficients)
        x = x if dose > 0 and x.any() else rng.standard_normal(model.dim)
        x *= min(1.0, assumed.context_bound) / np.linalg.norm(x)
        dose = decide(state, x, rng=rng).dose
        effect = curve.effect(dose)
        unsafe |= upper_quantile(assumed, effect, float(x @ mu)) > config.threshold
        efficacy, toxicity = effect * (own_noise + np.array([theta, mu]) @ x) + (dose > 0) * assay_noise
        state = update(state, x, dose=dose, efficacy=efficacy, toxicity=toxicity)
        fit = cast(LinearFit, state.fit)
        lost_efficacy |= not fit.efficacy.contains(theta)
        lost_toxicity |= not fit.toxicity.contains(mu)
    return [lost_efficacy, lost_toxicity, unsafe, state.counts.overdoses, state.counts.dosed]
