import attrs
import numpy as np
import pytest
import reference
from helpers import SLOPES, config, finite, patients, play, teach, trained, waves

import hpcdose as hd

MARGIN = np.sqrt(2 * np.log(20))


@pytest.mark.parametrize(("tight", "scale", "noise"), [(True, 1, 0.5), (False, 30, 0.5), (False, 300, 200.0)])
def test_sets_and_bounds_match_a_naive_reference(tight, scale, noise):
    model = finite(lambda x: scale * waves(x), noise, confidence=hd.Tight() if tight else hd.Paper())
    contexts, state, sizes = patients(250)[0], hd.init(config(model)), set()
    values = np.array([scale * waves(x) for x in contexts])
    efficacy, toxicity = values[:, [2, 5]].T + noise * np.random.default_rng(0).standard_normal((2, 250))
    for t in range(1, 250):
        state = teach(state, contexts[t - 1 : t], efficacy[t - 1], toxicity[t - 1])
        helpful, harmful = (
            reference.finite_survivors(values[:t], y[:t], noise, 0.005, tight) for y in (efficacy, toxicity)
        )
        decision, fit = hd.decide(state, contexts[t]), state.fit.toxicity
        assert list(fit.survivors) == list(harmful)
        assert fit.width(contexts[t]) == np.ptp(values[t, harmful])
        assert decision.efficacy_bound == values[t, helpful].max()
        assert decision.toxicity_bound == pytest.approx(values[t, harmful].max() + noise * MARGIN)
        sizes.add(len(harmful))
    assert len(sizes) > 3
    assert (fit.best, fit.contains(5)) == (5, True)


def test_the_papers_first_dose_plans_for_a_toxicity_of_one():
    for confidence, upper in ((hd.Paper(), 1.0), (hd.Tight(), 0.2)):
        state = hd.init(config(finite(lambda x: [0.1, 0.2], confidence=confidence)))
        assert hd.decide(state, [0]).toxicity_bound == pytest.approx(upper + 0.1 * MARGIN)
        assert state.fit.toxicity.width([0]) == pytest.approx(0.1)


def test_the_two_classes_may_differ_in_size():
    noise = hd.SubGaussian(0.01)
    model = hd.Finite(
        efficacy=hd.Candidates(lambda x: [-1, 1], noise=noise), toxicity=hd.Candidates(lambda x: [1, 2, 3], noise=noise)
    )
    fit = hd.update(hd.init(config(model)), [0], dose=1, efficacy=1, toxicity=3).fit
    assert (list(fit.efficacy.survivors), list(fit.toxicity.survivors)) == ([1], [2])


@pytest.mark.parametrize(
    "values", [[np.nan, 1.0], [1.0, np.inf], [1.0], [1.0, 2.0, 3.0], [], [[1.0, 2.0]], None, ["a", "b"]]
)
def test_bad_candidate_values_are_typed_errors(values):
    state = teach(hd.init(config(finite(lambda x: values if x[0] else [1.0, 2.0]))), [[0]], 1, 1)
    with pytest.raises(hd.ContextError):
        hd.decide(state, [1])
    with pytest.raises(hd.ContextError, match="row 1"):
        teach(state, [[0], [1]], 1, 1)


def test_evaluate_may_reuse_its_array_but_not_change_the_context():
    scratch = np.empty(12)

    def reusing(x):
        scratch[:] = waves(x)
        return scratch

    contexts = patients(5)[0]
    bounds = [hd.decide_many(hd.init(config(finite(f))), contexts).toxicity_bound for f in (reusing, waves)]
    np.testing.assert_array_equal(*bounds)
    with pytest.raises(ValueError, match="read-only"):
        hd.decide(hd.init(config(finite(lambda x: x.fill(0)))), contexts[0])


def test_a_wild_outcome_never_empties_the_set():
    state = teach(hd.init(config(finite(lambda x: [1e6, 1e6 + 1e-3], noise=1e-6))), [[0]], 1e90, -1e90)
    assert (list(state.fit.efficacy.survivors), list(state.fit.toxicity.survivors)) == ([1], [0])


@pytest.mark.parametrize("wild", [7e7, 1e12, -1e40])
def test_a_wild_candidate_does_not_blur_the_others(wild):
    state = teach(hd.init(config(finite(lambda x: [wild, 0.3, 1.0], noise=0.01))), [[0]], 1, 0.996)
    assert list(state.fit.toxicity.survivors) == [2]


def test_eluder_lower_bound():
    noise = hd.SubGaussian(1)
    indicators = hd.Candidates(lambda x: np.arange(6) == x[0], noise=noise)
    assert indicators.eluder_lower_bound(np.arange(6)[:, None], resolution=0.5) == 5
    assert hd.Candidates(lambda x: [0, 1, 2], noise=noise).eluder_lower_bound(np.ones((9, 1)), resolution=0.5) == 1


def test_a_vectorised_evaluate_gives_the_same_decisions():
    rowwise = hd.Candidates(lambda rows: 0.3 + np.sin(rows @ SLOPES.T), noise=hd.SubGaussian(0.1), vectorised=True)
    models, contexts = (finite(), hd.Finite(efficacy=rowwise, toxicity=rowwise)), patients(50, seed=1)[0]
    single, together = (hd.decide_many(trained(model), contexts) for model in models)
    np.testing.assert_allclose(together.dose, single.dose, rtol=1e-12)
    one_row = attrs.evolve(rowwise, evaluate=lambda rows: [[1.0, 2.0]])
    with pytest.raises(hd.ContextError):
        hd.decide_many(hd.init(config(hd.Finite(efficacy=one_row, toxicity=one_row))), contexts)


def steps(order):
    """Candidates whose values are only ever 0.2 or 0.9, and which all agree at the first context below."""
    return config(finite(lambda x: np.where(x[0] > np.array(order), 0.9, 0.2)))


def one_by_one(design, contexts):
    return play(hd.init(design), contexts, np.full(len(contexts), 0.5), np.full(len(contexts), 0.5))[0]


def in_a_batch(design, contexts):
    return teach(hd.init(design), contexts, 0.5, 0.5)


def in_a_trial(design, contexts):
    trial = hd.Trial(design)
    for context in contexts:
        visit = trial.decide(context)
        trial.report(visit, efficacy=0.5 * visit.dose, toxicity=0.5 * visit.dose)
    return trial.state


@pytest.mark.parametrize("learn", [one_by_one, in_a_batch, in_a_trial])
@pytest.mark.parametrize("other", [[3, 2, 1], [1, 3, 2], [1, 2, 30], [1, 2], [1, 2, 3, 4]])
def test_a_saved_state_refuses_other_candidates(learn, other, tmp_path):
    state = learn(steps([1, 2, 3]), np.repeat([[0.0], [1.5], [2.5], [3.5]], 20, axis=0))
    hd.save(state, tmp_path / "state.json")
    with pytest.raises(hd.ConfigError, match="same functions in the same order"):
        hd.load(tmp_path / "state.json", config=steps(other))
    loaded = hd.load(tmp_path / "state.json", config=state.config)
    hd.save(loaded, tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == (tmp_path / "state.json").read_bytes()


def test_a_saved_state_allows_for_rounding_in_its_candidates(tmp_path):
    state = trained(finite())
    hd.save(state, tmp_path / "state.json")
    rounded = config(finite(lambda x: waves(x).astype(np.float32)))
    assert hd.load(tmp_path / "state.json", config=rounded).counts == state.counts


def test_a_refused_context_does_not_spoil_the_check(tmp_path):
    trial = hd.Trial(config(finite(lambda x: [0.5, x[0] or np.nan])))
    trial.report(trial.decide([1.0]), efficacy=0.1, toxicity=0.1)
    with pytest.raises(hd.ContextError):
        trial.decide([0.0])
    hd.save(trial.state, tmp_path / "state.json")
    assert hd.load(tmp_path / "state.json", config=trial.state.config) == trial.state
