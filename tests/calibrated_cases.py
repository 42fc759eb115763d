"""Designs and patients that the tests of `Calibrated` share. The threshold is 1."""

import attrs
import numpy as np

import hpcdose as hd


def design(dim=3, start_dose=0.1, delta=0.05, **options):
    of_model = {name: options.pop(name) for name in attrs.fields_dict(hd.Calibrated).keys() & options.keys()}
    model = hd.Calibrated(dim=dim, start_dose=start_dose, **of_model)
    return hd.Config(model=model, threshold=1.0, delta=delta, **options)


def skewed(count, dim=3, seed=0):
    """Contexts, and toxicity at full dose."""
    rng = np.random.default_rng(seed)
    contexts = rng.standard_normal((count, dim))
    contexts[:, -1] = rng.random(count) < 0.1  # constant at first
    return contexts, 2 * np.exp(0.4 * contexts[:, 0] + 0.5 * contexts[:, -1] + 0.3 * rng.standard_normal(count))


def rounds_of(settings, contexts, toxicity, **options):
    return hd.replay(settings, contexts, toxicity=toxicity, keep_rounds=True, **options).record


def decisions_of(settings, readings):
    """Patients with no covariates, each of whose readings is a function of their dose."""
    state, decisions = hd.init(settings), []
    for reading_at in readings:
        decisions.append(hd.decide(state, []))
        dose = decisions[-1].dose
        state = hd.update(state, [], dose=dose, toxicity=reading_at(dose) if dose else 0)
    return decisions
