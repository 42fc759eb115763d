import attrs
import numpy as np
import pytest
from helpers import MODELS, config, finite, linear, patients, signal, smooth, trained

import hpcdose as hd
from hpcdose.policy.state import learnt

X, OUTCOME = [0.5, 0.5, 0.0], {"dose": 0.5, "efficacy": 0.1, "toxicity": 0.1}


def decide(state, context):
    return hd.decide(state, context, rng=np.random.default_rng(0))


@pytest.mark.parametrize("tiny", [0.0, 1e-30, 1e-170, 5e-324])
def test_a_vanishing_context_gives_a_finite_dose_and_state(model, tiny):
    state = hd.init(config(model))
    for context in [[tiny, 0, 0], [0, 0, 0]] * 4:
        assert 0 <= decide(state, context).dose <= 1
        state = hd.update(state, context, **OUTCOME)
    assert all(np.isfinite(field).all() for field in learnt(state).values())
    assert np.isfinite([decide(state, context).toxicity_bound for context in (X, [tiny, 0, 0])]).all()


BAD_CONTEXTS = [
    [np.nan, 0, 0],
    np.array([0, 0, np.inf]),
    np.array([1e200, 0, 0]),
    [10**400, 0, 0],
    ["0.1", "0", "0"],
    [None, 0, 0],
    np.array([1j, 0, 0]),
    np.ma.array([0.1, 0.0, 0.0], mask=[True, False, False]),
    [[0.1, 0, 0]],
    [0.1, [0, 0], 0],
    "abc",
    None,
    0.5,
]


@pytest.mark.parametrize("context", BAD_CONTEXTS, ids=lambda context: repr(context)[:24])
def test_a_bad_context_is_refused_and_the_state_still_works(model, context):
    state = trained(model, 8)
    before = decide(state, X)
    with pytest.raises(hd.ContextError):
        decide(state, context)
    with pytest.raises(hd.ContextError):
        hd.update(state, context, **OUTCOME)
    with pytest.raises(hd.ContextError):
        hd.update(state, context, dose=0, efficacy=0, toxicity=0)
    assert decide(state, X) == before


@pytest.mark.parametrize("context", BAD_CONTEXTS, ids=lambda context: repr(context)[:24])
def test_jit_called_from_python_refuses_a_bad_context_too(context):
    state = trained(count=8)
    learner = hd.jit.thaw(state)
    with pytest.raises(hd.ContextError):
        hd.jit.decide(learner, context)
    with pytest.raises(hd.ContextError):
        hd.jit.update(learner, context, **OUTCOME)
    assert hd.jit.freeze(state.config, learner) == state


@pytest.mark.parametrize("name", ["dose", "efficacy", "toxicity"])
@pytest.mark.parametrize("value", ["0.1", [0.1], np.complex128(0.1), np.ma.masked], ids=repr)
def test_jit_called_from_python_refuses_an_outcome_that_is_not_a_number(name, value):
    state = trained(count=8)
    learner = hd.jit.thaw(state)
    with pytest.raises(hd.OutcomeError, match=name):
        hd.jit.update(learner, X, **OUTCOME | {name: value})
    assert hd.jit.freeze(state.config, learner) == state


@pytest.mark.parametrize("name", ["tight", "smooth", "calibrated"])
@pytest.mark.parametrize("length", [0, 2, 4, 40])
def test_a_context_of_the_wrong_length_is_refused(name, length):
    state = hd.init(config(MODELS[name]))
    with pytest.raises(hd.ContextError, match=f"got {length} values for dim=3"):
        hd.decide(state, np.zeros(length))
    with pytest.raises(hd.ContextError, match=f"got {length} values for dim=3"):
        hd.decide_many(state, np.zeros((2, length)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dose": np.nan}, "between 0 and the maximum"),
        ({"dose": -0.1}, "between 0 and the maximum"),
        ({"dose": 1.5}, "between 0 and the maximum"),
        ({"toxicity": np.nan}, "NaN or infinite"),
        ({"efficacy": np.nan}, "NaN or infinite"),
        ({"efficacy": -np.inf}, "NaN or infinite"),
        ({"dose": 1e-320, "toxicity": 1.0}, "scaled to the full dose"),
        ({"dose": 0.0}, "no drug as Config.baseline"),
        ({"toxicity": "0.1"}, "real numbers"),
        ({"toxicity": None}, "real numbers"),
        ({"source": "external"}, "Source.POLICY or Source.EXTERNAL"),
    ],
)
def test_a_bad_outcome_is_refused_alone_and_in_a_batch(model, change, message):
    state = trained(model, 8)
    with pytest.raises(hd.OutcomeError, match=message):
        hd.update(state, X, **OUTCOME | change)
    with pytest.raises(hd.OutcomeError, match=message):
        hd.update_many(state, [X, X], **OUTCOME | change)
    assert state == trained(model, 8)


def test_a_batch_names_its_bad_row(model):
    contexts, state = patients(5)[0], hd.init(config(model))
    with pytest.raises(hd.OutcomeError, match="row 2"):
        hd.update_many(state, contexts, dose=1, efficacy=0.1, toxicity=[0.1, 0.1, np.nan, 0.1, 0.1])
    with pytest.raises(hd.OutcomeError, match="for 5 patients"):
        hd.update_many(state, contexts, dose=[1, 1], efficacy=0.1, toxicity=0.1)
    with pytest.raises(hd.ContextError, match="masked"):
        hd.decide_many(state, list(np.ma.masked_less(contexts, 0)))
    contexts[3, 1] = np.nan
    with pytest.raises(hd.ContextError, match="row 3"):
        hd.decide_many(state, contexts, rng=np.random.default_rng(0))


def test_efficacy_is_needed_by_all_but_the_calibrated_model(model):
    state = hd.init(config(model))
    if isinstance(model, hd.Calibrated):
        assert hd.update(state, X, dose=0.5, toxicity=0.1).counts == hd.update(state, X, **OUTCOME).counts
    else:
        with pytest.raises(hd.OutcomeError, match="needs an efficacy"):
            hd.update(state, X, dose=0.5, toxicity=0.1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        *[(lambda ridge=ridge: hd.Tight(ridge=ridge), "ridge") for ridge in (0, -1, np.nan, 1e-300)],
        *[(lambda delta=delta: config(delta=delta), "strictly between") for delta in (0, 1, np.nan, "0.05", True)],
        *[(lambda threshold=threshold: config(threshold=threshold), "threshold") for threshold in (0, np.inf, None)],
        (lambda: hd.Signal(noise=0.1, norm_bound=1), "must be SubGaussian or Gaussian"),
        (lambda: hd.SubGaussian(0), "scale"),
        (lambda: hd.Bounded(0.1, 0.2), "low"),
        (lambda: linear(dim=2.5), "whole number"),
        (lambda: linear(confidence=hd.Paper()), "needs a context_bound"),
        (lambda: linear(confidence=hd.Tight), "must be Tight or Paper"),
        (lambda: attrs.evolve(linear(), toxicity=signal(prior=[1, 2])), "prior has 2 values"),
        (lambda: smooth(confidence=hd.Paper()), "must be Tight"),
        (lambda: smooth(confidence=hd.Tight(ridge=1e-12)), "ridge of at least"),
        (lambda: smooth(covariance=hd.RBF([1, 2])), "2 length scales"),
        (lambda: attrs.evolve(smooth(), toxicity=signal(prior=[1, 2, 3])), "no parameters for a prior"),
        (lambda: hd.Matern(1, smoothness=2), "0.5, 1.5 or 2.5"),
        (lambda: finite(evaluate=[1, 2]), "must be a function"),
        (lambda: hd.DoseLevels([]), "at least one dose"),
        (lambda: hd.DoseLevels([1, np.nan]), "levels"),
        (lambda: config(doses=70), "DoseRange or DoseLevels"),
        (lambda: config(covariates=["a", "b"]), "set dim=2"),
        (lambda: config(covariates=["a", "b", " A"]), "twice"),
        (lambda: config(hd.Calibrated(dim=1, start_dose=7)), "above the maximum"),
        (lambda: config(hd.Calibrated(dim=1, start_dose=7), doses=hd.DoseLevels([5, 10])), "not a dose level"),
        (lambda: hd.DoseLevels([5, 10, 150, 20]), "out of order"),
        (lambda: config(linear(1), covariates=[hd.Numeric("age", centre=60)]), "add an intercept"),
        (lambda: hd.simulate(config(), hd.LogNormal(dim=3), rounds=5, progress=True), "progress"),
        (lambda: hd.simulate(config(), hd.LogNormal(dim=3), rounds=5, workers=2, executor="x"), "executor"),
        (lambda: hd.init(linear()), "must be Config"),
        (lambda: hd.decide(config(), X), "must be State"),
        (lambda: hd.decide(hd.init(config()), X, rng=0), "numpy.random.Generator"),
    ],
)
def test_a_bad_setting_is_refused_by_name(build, message):
    with pytest.raises(hd.ConfigError, match=message):
        build()


def test_nothing_that_safety_rests_on_has_a_default():
    for build in (
        lambda: hd.Config(model=linear(), delta=0.1),
        lambda: hd.Config(model=linear(), threshold=1),
        hd.Signal,
        hd.SubGaussian,
    ):
        with pytest.raises(TypeError, match="missing"):
            build()


@pytest.mark.parametrize(
    "build",
    [
        lambda: linear(dim=10**6),
        lambda: hd.Calibrated(dim=501, start_dose=0.1),
        lambda: hd.decide(hd.init(config(finite(lambda x: np.zeros(4001), confidence=hd.Paper()))), X),
        lambda: hd.update_many(hd.init(config(smooth())), np.zeros((10_001, 3)), **OUTCOME),
        lambda: hd.simulate(config(smooth()), hd.Sphere(dim=3, noise=hd.Gaussian(1)), rounds=10**6),
        lambda: hd.simulate(config(), hd.Sphere(dim=3, noise=hd.Gaussian(1)), rounds=10**9, keep_rounds=True),
    ],
)
def test_limits_are_refused_before_the_work(build):
    with pytest.raises(hd.LimitError):
        build()
