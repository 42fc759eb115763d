"""The single, batch, jit and simulated rounds are the same rounds."""

import copy
import pickle

import attrs
import numba
import numpy as np
import pytest
from helpers import MODELS, config, patients, play, trained
from hypothesis import given
from hypothesis import strategies as st

import hpcdose as hd
from hpcdose import jit, testing
from hpcdose.policy.config import baselines_of
from hpcdose.settings.checks import generator


@numba.njit
def jit_trial(learner, rows, efficacy, toxicity, maximum, rng, baselines=None):
    doses = np.empty(len(rows))
    for t in range(len(rows)):
        doses[t] = jit.decide(learner, rows[t], rng=rng).dose
        share = doses[t] / maximum
        baseline = 0.0 if baselines is None else baselines[t]
        jit.update(learner, rows[t], doses[t], share * efficacy[t], baseline + share * (toxicity[t] - baseline))
    return doses


def thawed(state, contexts):
    """A learner with room for these contexts, and the x that it takes for them."""
    model = state.config.model
    if not isinstance(model, hd.Finite):
        return jit.thaw(state, state.counts.dosed + len(contexts)), contexts
    values = model.efficacy.values(contexts), model.toxicity.values(contexts)
    return jit.thaw(state, (values[0].shape[1], values[1].shape[1])), np.hstack(values)


def assert_all_agree(design, contexts, efficacy, amounts):
    fresh, maximum, baselines = hd.init(design), design.doses.maximum, baselines_of(design, contexts)
    toxicity = baselines + np.sign(design.threshold - baselines) * amounts
    final, decisions = play(fresh, contexts, efficacy, toxicity, generator(0, 0, 1))
    doses = np.array([decision.dose for decision in decisions])

    share = doses / maximum
    readings = baselines + share * (toxicity - baselines)
    assert hd.update_many(fresh, contexts, dose=doses, efficacy=share * efficacy, toxicity=readings) == final

    if design._setup.takes_any_array:  # a learner cannot check a covariate's range
        learner, rows = thawed(fresh, contexts)
        compiled = jit_trial(learner, rows, efficacy, toxicity, maximum, generator(0, 0, 1), baselines)
        np.testing.assert_array_equal(compiled, doses)
        assert jit.freeze(design, learner) == final

    scenario = hd.Replay(contexts=contexts, efficacy=efficacy, toxicity=toxicity)
    for result in hd.simulate(
        {"ours": design, "theirs": hd.Custom(design, policy=hd)}, scenario, keep_rounds=True
    ).values():
        np.testing.assert_array_equal(result.record.dose[0], doses)
        assert list(result.record.reason[0]) == [decision.reason for decision in decisions]


def test_every_interface_gives_the_same_doses(model):
    assert_all_agree(config(model, doses=hd.DoseLevels([0.1, 0.25, 1, 2])), *patients(150))


@given(st.data(), testing.configs())
def test_every_interface_agrees_on_any_config(data, design):
    contexts = np.array(data.draw(st.lists(testing.contexts(design), min_size=1, max_size=12)))
    assert_all_agree(design, contexts, *patients(len(contexts), seed=data.draw(st.integers(0, 9)))[1:])


@pytest.mark.parametrize("size", [0, 1, 2, 7, 8, 9, 1000])
@pytest.mark.parametrize("seen", [0, 30])
def test_a_batch_is_its_rows(model, size, seen):
    state, contexts, rng = trained(model, seen), patients(size, seed=2)[0], np.random.default_rng(0)
    batch = hd.decide_many(state, contexts, rng=np.random.default_rng(0))
    assert len(batch) == size
    for together, context in zip(batch, contexts, strict=True):
        alone = attrs.astuple(hd.decide(state, context, rng=rng))
        assert attrs.astuple(together) == pytest.approx(alone, abs=1e-12, nan_ok=True)


@pytest.mark.parametrize("dim", [1, 7, 8, 9, 16, 17, 50, 130])
@pytest.mark.parametrize("name", ["tight", "paper"])
@pytest.mark.parametrize("triangular", [False, True])
def test_a_linear_batch_is_its_rows_at_any_width(name, dim, triangular, monkeypatch):
    monkeypatch.setattr("hpcdose.models.linear_batch._REPAYS_A_TRIANGLE", 0 if triangular else np.inf)
    model = attrs.evolve(MODELS[name], dim=dim)
    model = attrs.evolve(model, toxicity=attrs.evolve(model.toxicity, prior=np.linspace(-0.1, 0.1, dim)))
    state, contexts = play(hd.init(config(model)), *patients(200, dim))[0], patients(301, dim, seed=1)[0]
    for together, context in zip(hd.decide_many(state, contexts), contexts, strict=True):
        assert attrs.astuple(together) == pytest.approx(attrs.astuple(hd.decide(state, context)), abs=1e-12)


def test_a_long_batch_keeps_its_digits_when_covariates_differ_in_scale():
    units, model = np.logspace(-3, 6, 40), attrs.evolve(MODELS["tight"], dim=40)
    history = {"dose": 1, "efficacy": 0.1, "toxicity": 0.1, "source": hd.Source.EXTERNAL}
    state = hd.update_many(hd.init(config(model)), patients(200, 40)[0] * units, **history)
    contexts = patients(5000, 40, seed=1)[0] * units
    bounds = [hd.decide(state, context).toxicity_bound for context in contexts[-100:]]
    assert hd.decide_many(state, contexts).toxicity_bound[-100:] == pytest.approx(bounds, rel=1e-6)


def test_an_empty_batch_changes_nothing(model):
    state = hd.init(config(model))
    assert hd.update_many(state, [], dose=[], efficacy=[], toxicity=[]) == state
    assert len(hd.decide_many(state, [])) == 0


def flavours():
    plain = np.array([1.0, 0.0, 0.0])
    frozen = plain.copy()
    frozen.flags.writeable = False
    return [
        plain.astype(np.int32),
        plain.astype(np.float32),
        np.repeat(plain, 2)[::2],
        plain[::-1].copy()[::-1],
        frozen,
    ]


@pytest.mark.parametrize("context", [*flavours(), [1, 0, 0], (True, False, False), np.array([1, 0, 0], ">f8")])
def test_any_flavour_of_context_is_its_float64_value(model, context):
    state, plain, outcome = (
        trained(model),
        np.array([1.0, 0.0, 0.0]),
        {"dose": 1, "efficacy": np.float32(0.5), "toxicity": 0.2},
    )
    expected = hd.decide(state, plain, rng=np.random.default_rng(0))
    assert hd.decide(state, context, rng=np.random.default_rng(0)) == expected
    assert hd.update(state, context, **outcome) == hd.update(state, plain, **outcome)


def test_jit_takes_any_flavour_of_array():
    state = trained()
    for context in flavours()[1:3]:
        assert tuple(jit.decide(jit.thaw(state), context)) == attrs.astuple(hd.decide(state, context))


@pytest.mark.parametrize(("column", "error"), [(0, hd.ContextError), (1, hd.OutcomeError), (2, hd.OutcomeError)])
def test_jit_raises_typed_errors_and_leaves_the_learner_alone(model, column, error):
    state, (contexts, efficacy, toxicity) = trained(model), patients(1, seed=3)
    learner, rows = thawed(state, contexts)
    columns = [rows, efficacy, toxicity]
    columns[column] = columns[column] * np.nan
    with pytest.raises(error):
        jit_trial(learner, *columns, 1.0, np.random.default_rng(0))
    with pytest.raises(hd.ContextError):
        jit_trial(learner, rows[:, 1:].copy(), efficacy, toxicity, 1.0, np.random.default_rng(0))
    assert jit.freeze(state.config, learner) == state


def test_a_callers_fast_math_does_not_let_nan_through():
    reckless = numba.njit(fastmath=True)(lambda learner, x: jit.decide(learner, x).dose)
    with pytest.raises(hd.ContextError):
        reckless(jit.thaw(trained()), np.array([np.nan, 0.0, 0.0]))


def test_jit_takes_a_source_and_no_efficacy():
    @numba.njit
    def history(learner, x):
        jit.update(learner, x, 0.5, toxicity=0.1, source=hd.Source.EXTERNAL)
        return jit.decide(learner, x).reason == hd.Reason.START_DOSE

    state, x = hd.init(config(MODELS["calibrated"])), np.ones(3)
    learner = jit.thaw(state)
    assert history(learner, x)
    assert jit.freeze(state.config, learner) == hd.update(state, x, dose=0.5, toxicity=0.1, source=hd.Source.EXTERNAL)


def test_a_frozen_learner_is_a_copy_under_its_own_config():
    state, rows = trained(), patients(5, seed=1)
    learner = jit.thaw(state)
    frozen = jit.freeze(state.config, learner)
    jit_trial(learner, *rows, 1.0, np.random.default_rng(0))
    assert frozen == state
    with pytest.raises(hd.ConfigError, match="another config"):
        jit.freeze(attrs.evolve(state.config, threshold=9), learner)


def test_a_copied_learner_keeps_what_it_learns(model):
    state, (contexts, *outcomes) = trained(model), patients(20, seed=1)
    learner, rows = thawed(state, contexts)
    learners = [learner, copy.deepcopy(learner), pickle.loads(pickle.dumps(learner))]
    for each in learners:
        jit_trial(each, rows, *outcomes, 1.0, np.random.default_rng(0))
    assert len({jit.freeze(state.config, each) for each in learners}) == 1


def test_growing_models_need_a_size_and_keep_to_it():
    for name in ("finite", "smooth"):
        with pytest.raises(hd.ConfigError, match="size"):
            jit.thaw(hd.init(config(MODELS[name])))
    with pytest.raises(hd.LimitError, match="no room"):
        jit_trial(jit.thaw(hd.init(config(MODELS["smooth"])), 2), *patients(9), 1.0, np.random.default_rng(0))
