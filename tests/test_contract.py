"""`hpcdose.testing` passes our own policy, and fails broken ones."""

import types

import attrs
import numpy as np
import pytest
from helpers import MODELS, config, linear

import hpcdose as hd
from hpcdose import testing


def test_every_model_keeps_the_contract(model):
    testing.check_contract(hd, config(model, covariates=["a", "b", "c"]), examples=15)


def test_any_config_keeps_the_contract():
    testing.check_contract(hd, examples=120)


def wrapper(change, **calls):
    def decide(state, context, *, rng=None):
        decision = hd.decide(state, context, rng=rng)
        return attrs.evolve(decision, dose=change(decision.dose))

    return types.SimpleNamespace(**{"init": hd.init, "decide": decide, "update": hd.update} | calls)


def as_history(state, context, **outcome):
    return hd.update(state, context, **outcome | {"source": hd.Source.EXTERNAL})


def forgets_to_check(state, context, *, rng=None):
    return hd.decide(state, np.nan_to_num(context, posinf=0), rng=rng)


@pytest.mark.parametrize(
    ("policy", "design", "complaint"),
    [
        (wrapper(lambda dose: min(1.0, 1.05 * dose)), config(linear(1)), "is unsafe"),
        (wrapper(lambda dose: dose + 1), config(), "is not from 0 to 1"),
        (wrapper(lambda dose: 0.9 * dose), config(doses=hd.DoseLevels([0.1, 1])), "not one of the levels"),
        (wrapper(lambda dose: 0.9 * dose, decide_many=hd.decide_many), config(), "decide_many gave"),
        (wrapper(float, update_many=lambda state, *_, **__: state), config(), "after update_many"),
        (wrapper(float, decide=forgets_to_check), config(), "holds nan"),
        (wrapper(lambda dose: dose and max(dose, 0.3)), config(linear(2)), "is unsafe"),
        (wrapper(float, update=as_history), config(), "despite the brake"),
        (wrapper(float, update=as_history), config(MODELS["calibrated"], brake=None), "past the bound"),
        (wrapper(lambda dose: 0.25), config(MODELS["calibrated"], brake=None), "past the bound"),
    ],
)
def test_a_broken_wrapper_fails_with_a_short_counterexample(policy, design, complaint):
    with pytest.raises(testing.ContractViolation, match=complaint) as caught:
        testing.check_contract(policy, design)
    assert len(caught.value.__notes__) <= 9


def test_a_more_careful_wrapper_passes():
    testing.check_contract(wrapper(lambda dose: dose / 2), config(), examples=15)


def test_the_binomial_interval_is_exact():
    from scipy import stats

    for overdoses, verdict in ((0, "holds"), (50, "inconclusive"), (100, "violated"), (1000, "violated")):
        rate = testing.overdose_rate(overdoses, 1000, delta=0.05, confidence=0.99)
        assert (rate.low, rate.high) == pytest.approx(stats.binomtest(overdoses, 1000).proportion_ci(0.99))
        assert rate.verdict.value == verdict
