import attrs
import numpy as np
import pytest
import reference
from helpers import config, patients, smooth, teach

import hpcdose as hd

SCALES = np.array([0.7, 1.5, 1.0])


@pytest.mark.parametrize("covariance", [hd.RBF(SCALES), *(hd.Matern(SCALES, smoothness=nu) for nu in (0.5, 1.5, 2.5))])
@pytest.mark.parametrize("count", [0, 1, 8, 90])
def test_bounds_match_a_naive_reference(covariance, count):
    contexts, efficacy, toxicity = patients(count)
    state = teach(hd.init(config(smooth(covariance=covariance))), contexts, efficacy, toxicity)
    for x in patients(5, seed=1)[0]:
        benefit, harm = (
            reference.smooth_upper(contexts, y, x, 0.1, 1.0, 0.01, 0.005, SCALES, covariance.smoothness)
            for y in (efficacy, toxicity)
        )
        decision = hd.decide(state, x)
        assert decision.efficacy_bound == pytest.approx(benefit, abs=1e-9)
        assert decision.toxicity_bound == pytest.approx(harm + 0.1 * np.sqrt(2 * np.log(20)), abs=1e-9)


def test_the_fit_predicts():
    contexts, efficacy, toxicity = patients(300)
    fit = teach(hd.init(config(smooth())), contexts, efficacy, toxicity).fit
    np.testing.assert_array_equal(fit.toxicity, toxicity)
    near, far = fit.predict([1, 0, 0]), fit.predict([50, 0, 0])
    assert (near.efficacy, near.toxicity) == pytest.approx((0.6, 0.3), abs=0.06)
    assert (far.toxicity, far.uncertainty) == (0, 1)


@pytest.mark.parametrize("noise", [1e-3, 1e-6, 1e-12])
@pytest.mark.parametrize("jitter", [0, 1e-9, 1e-4])
def test_repeated_contexts_and_noiseless_signals_stay_finite_and_safe(noise, jitter):
    rng, model = np.random.default_rng(0), smooth(noise=noise)
    contexts = np.tile(patients(4)[0], (150, 1)) + jitter * rng.standard_normal((600, 3))
    truth = model.plausible(rng, contexts)[1]
    y = truth(contexts) + noise * rng.standard_normal(600)
    state = teach(hd.init(config(model)), contexts, y, y)
    new = np.vstack([contexts[:8], patients(50, seed=1)[0]])
    bounds = hd.decide_many(state, new).toxicity_bound
    assert (bounds >= truth(new)).all()
    assert (bounds[:8] <= truth(new)[:8] + 0.01).all()


def test_states_that_branch_stay_apart():
    contexts, efficacy, toxicity = patients(120)
    rng, fresh = np.random.default_rng(0), hd.init(config(smooth(noise=0.3)))
    family = [(fresh, [])]
    for row in range(120):
        state, rows = family[-1 if rng.random() < 0.8 else rng.integers(len(family))]
        hd.decide(family[rng.integers(len(family))][0] if row % 3 else state, contexts[row])
        dose = float(row % 4 > 0)
        state = hd.update(state, contexts[row], dose=dose, efficacy=dose * efficacy[row], toxicity=dose * toxicity[row])
        family.append((state, [*rows, row]))
        if rng.random() < 0.4:
            family.pop(rng.integers(len(family)))
    for state, rows in family:
        dose = (np.array(rows, int) % 4 > 0) * 1.0
        expected = hd.update_many(
            fresh, contexts[rows], dose=dose, efficacy=dose * efficacy[rows], toxicity=dose * toxicity[rows]
        )
        assert (state, hd.decide(state, contexts[0])) == (expected, hd.decide(expected, contexts[0]))


def test_a_large_batch_is_its_rows():
    state, contexts = teach(hd.init(config(smooth(noise=0.3))), *patients(600)), patients(50, seed=1)[0]
    for together, context in zip(hd.decide_many(state, contexts), contexts, strict=True):
        assert attrs.astuple(together) == pytest.approx(attrs.astuple(hd.decide(state, context)), abs=1e-11)
    contexts[40, 1] = np.nan
    with pytest.raises(hd.ContextError, match="row 40"):
        hd.decide_many(state, contexts)
