import attrs
import numpy as np
import pytest
import reference
from helpers import config, linear, patients, play, signal, teach
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import optimize

import hpcdose as hd
from hpcdose import testing

MARGIN = 0.1 * np.sqrt(2 * np.log(1 / 0.05))


@pytest.mark.parametrize("dim", [1, 2, 5, 8, 9, 16, 17, 37])
@pytest.mark.parametrize("confidence", [hd.Paper(context_bound=1.0, ridge=0.5), hd.Tight()], ids=["paper", "tight"])
def test_doses_match_a_naive_reference(dim, confidence):
    model = hd.Linear(dim=dim, efficacy=signal(0.05, 0.7), toxicity=signal(0.1, 1.5), confidence=confidence)
    contexts, efficacy, toxicity = patients(300, dim)
    _, decisions = play(hd.init(config(model, threshold=0.4, brake=None)), contexts, efficacy, toxicity)
    dosed = []
    for t, (x, decision) in enumerate(zip(contexts, decisions, strict=True)):
        signals = (efficacy[dosed], x, 0.05, 0.7), (toxicity[dosed], x, 0.1, 1.5)
        if isinstance(confidence, hd.Paper):
            benefit, harm = (reference.paper_upper(contexts[dosed], *each, 0.5, 1.0, 0.005) for each in signals)
            harm = harm if dosed else 1.5
        else:
            ridge = dim * 0.1**2 / (2 * 1.5**2)
            benefit, harm = (reference.tight_upper(contexts[dosed], *each, ridge, 0.005) for each in signals)
        expected = benefit, harm + MARGIN, reference.dose_rule(0.4, benefit, harm + MARGIN)
        assert (decision.efficacy_bound, decision.toxicity_bound, decision.dose) == pytest.approx(expected, abs=1e-9)
        dosed += [t] * (decision.dose > 0)
    assert len(dosed) < 300 or dim > 16, "some rounds must have a zero dose, which teaches nothing"


def test_closed_form_solves_the_papers_convex_program():
    contexts, efficacy, toxicity = patients(40, 4)
    state = teach(hd.init(config(linear(4, confidence=hd.Paper(context_bound=1.0)))), contexts, efficacy, toxicity)
    gram = contexts.T @ contexts + np.eye(4)
    centre, radius = np.linalg.solve(gram, contexts.T @ toxicity), reference.paper_radius(40, 4, 0.1, 1, 1, 1, 0.005)
    inside = {"type": "ineq", "fun": lambda mu: radius**2 - (mu - centre) @ gram @ (mu - centre)}
    for x in patients(5, 4, seed=1)[0]:
        solved = optimize.minimize(lambda mu, x=x: -x @ mu, centre, constraints=inside, method="SLSQP", tol=1e-13)
        assert hd.decide(state, x).toxicity_bound == pytest.approx(-solved.fun + MARGIN, abs=1e-6)


def test_factored_update_matches_the_textbook_one():
    contexts, efficacy, toxicity = patients(200, 6)
    inverse = np.eye(6)
    for x in contexts:
        u = inverse @ x
        inverse -= np.outer(u, u) / (1 + x @ u)
    fit = teach(hd.init(config(linear(6, confidence=hd.Tight(ridge=1)))), contexts, efficacy, toxicity).fit
    np.testing.assert_allclose(fit.toxicity.covariance, 0.01 * inverse, atol=1e-15)
    np.testing.assert_allclose(fit.toxicity.standard_errors, 0.1 * np.sqrt(np.diag(inverse)))
    np.testing.assert_allclose(fit.toxicity.coefficients, inverse @ contexts.T @ toxicity, atol=1e-12)
    np.testing.assert_allclose(fit.efficacy.coefficients, inverse @ contexts.T @ efficacy, atol=1e-12)


def test_a_fresh_width_is_the_context_over_the_root_of_the_ridge():
    state = hd.init(config(linear(2, confidence=hd.Paper(context_bound=5, ridge=4))))
    radius = reference.paper_radius(0, 2, 0.1, 1, 4, 5, 0.005)
    decision = hd.decide(state, [3, 4])
    assert decision.efficacy_bound / radius == pytest.approx(2.5)
    assert decision.dose == pytest.approx(0.5 / (MARGIN + 5))


def test_membership_matches_the_definition():
    contexts, _, _ = patients(60)
    rng, truth = np.random.default_rng(1), np.array([0.5, -0.3, 0.75])
    y = contexts @ truth + 0.1 * rng.standard_normal(60)
    vectors = truth + 0.06 * rng.standard_normal((200, 3))
    tight = teach(hd.init(config()), contexts, y, y).fit.toxicity
    expected = [reference.in_tight_set(contexts, y, vector, 0.1, 1.0, 0.015, 0.005) for vector in vectors]
    assert [tight.contains(vector) for vector in vectors] == expected
    assert 20 < sum(expected) < 180

    paper = teach(hd.init(config(linear(confidence=hd.Paper(context_bound=1)))), contexts, y, y).fit.toxicity
    errors, gram = 4 * (vectors - truth) + truth - paper.coefficients, contexts.T @ contexts + np.eye(3)
    near = np.einsum("ij,jk,ik->i", errors, gram, errors) <= reference.paper_radius(60, 3, 0.1, 1, 1, 1, 0.005) ** 2
    expected = near & (np.linalg.norm(paper.coefficients + errors, axis=1) <= 1)
    assert [paper.contains(paper.coefficients + error) for error in errors] == list(expected)
    assert 20 < sum(expected) < 180


def taught(design, history):
    return hd.update_many(
        hd.init(design), history.contexts, dose=history.dose, efficacy=history.efficacy, toxicity=history.toxicity
    )


@given(st.data(), testing.configs(testing.linear_models()))
def test_the_dose_is_safe_whenever_the_truth_is_in_the_set(data, design):
    model = design.model
    mu = np.array(data.draw(testing.parameters(model.toxicity, model.dim)))
    truth = testing.Truth(description="", efficacy=lambda x: 0.0, toxicity=lambda x: x @ mu)
    state = taught(design, data.draw(testing.histories(design, truth)))
    assume(state.fit.toxicity.contains(mu))
    x = np.array(data.draw(testing.contexts(design)))
    decision = hd.decide(state, x, rng=np.random.default_rng(0))
    worst = x @ mu + model.toxicity.noise.margin(design.delta)
    baseline = design.baseline or 0.0  # the bound is a reading, and low ones may be the bad ones
    assert worst <= np.sign(design.threshold - baseline) * (decision.toxicity_bound - baseline) + 1e-11
    assert design._setup.shape.effect(decision.dose) * worst <= abs(design.threshold - baseline)


@given(st.data(), testing.configs(testing.linear_models()), st.floats(1, 10), st.floats(1, 1.6))
def test_more_tolerance_never_lowers_the_safe_dose(data, design, more_threshold, more_delta):
    model = attrs.evolve(design.model, confidence=attrs.evolve(design.model.confidence, estimation_risk=0.01))
    strict = attrs.evolve(design, model=model, brake=None)
    further = (more_threshold - 1) * (design.threshold - (design.baseline or 0.0))
    lax = attrs.evolve(strict, threshold=design.threshold + further, delta=more_delta * design.delta)
    history, x = data.draw(testing.histories(strict)), data.draw(testing.contexts(strict))
    low, high = (hd.decide(taught(each, history), x, rng=np.random.default_rng(0)) for each in (strict, lax))
    assert high.max_safe_dose >= low.max_safe_dose


@pytest.mark.parametrize("confidence", [hd.Tight(), hd.Paper(context_bound=1)])
@pytest.mark.parametrize("count", [0, 25])
def test_a_prior_shifts_the_problem(confidence, count):
    prior, (contexts, efficacy, toxicity) = np.array([3.0, -2.0, 1.0]), patients(count)
    shifted = hd.Linear(dim=3, efficacy=signal(prior=-prior), toxicity=signal(prior=prior), confidence=confidence)
    moved = teach(hd.init(config(shifted)), contexts, efficacy - contexts @ prior, toxicity + contexts @ prior)
    plain = teach(hd.init(config(linear(confidence=confidence))), contexts, efficacy, toxicity)
    new = patients(10, seed=1)[0]
    with_prior, without = hd.decide_many(moved, new), hd.decide_many(plain, new)
    np.testing.assert_allclose(with_prior.toxicity_bound, without.toxicity_bound + new @ prior, atol=1e-12)
    np.testing.assert_allclose(with_prior.efficacy_bound, without.efficacy_bound - new @ prior, atol=1e-12)
    assert moved.fit.toxicity.contains(prior + plain.fit.toxicity.coefficients)
    assert not moved.fit.toxicity.contains(np.zeros(3))


@pytest.mark.parametrize(("noise", "scale"), [(0.5, 0.5), (1e-6, 0.1)])
def test_thompson_draws_efficacy_and_leaves_toxicity_alone(noise, scale):
    model = hd.Linear(dim=3, efficacy=signal(noise), toxicity=signal(0.1))
    history, x = patients(20), np.array([0.1, 0.5, -0.4])
    optimist = teach(hd.init(config(model)), *history)
    sampler = teach(hd.init(config(attrs.evolve(model, exploration=hd.Thompson()))), *history)
    drawn = hd.decide(sampler, x, rng=np.random.default_rng(3))
    q = x @ np.linalg.solve(history[0].T @ history[0] + 0.015 * np.eye(3), x)
    expected = x @ sampler.fit.efficacy.coefficients + np.random.default_rng(3).standard_normal() * scale * np.sqrt(q)
    assert drawn.efficacy_bound == pytest.approx(expected)
    assert drawn.toxicity_bound == hd.decide(optimist, x).toxicity_bound
    with pytest.raises(hd.ConfigError, match="needs a generator"):
        hd.decide(sampler, x)
    with pytest.raises(hd.ConfigError, match="needs a generator"):
        hd.decide_many(sampler, [x])


def test_a_context_past_the_bound_is_refused_but_rounding_is_not():
    state = hd.init(config(linear(confidence=hd.Paper(context_bound=1))))
    assert (hd.decide_many(state, patients(500)[0].astype(np.float32)).dose > 0).all()
    with pytest.raises(hd.ContextError, match="longer than context_bound"):
        hd.decide(state, [1.001, 0, 0])


def test_a_threshold_below_zero_is_measured_from_the_baseline():
    low, high = config(threshold=-1.5, baseline=-1.0), config(threshold=0.5)
    assert hd.decide(hd.init(low), [1, 0, 0]).dose == hd.decide(hd.init(high), [1, 0, 0]).dose
