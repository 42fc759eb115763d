"""The dose rule and the steps after it: noise, curves, units, levels and reasons."""

import numpy as np
import pytest
from helpers import config, finite, linear, teach
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import hpcdose as hd
from hpcdose import testing

MARGIN = 0.1 * np.sqrt(2 * np.log(20))


def decision_at(bound, efficacy=1.0, **options):
    """The decision of a model whose toxicity bound is known."""
    noise = hd.KnownNoise(1.0, quantile=lambda _: 0.0)
    model = hd.Finite(
        efficacy=hd.Candidates(lambda x: [efficacy], noise=noise),
        toxicity=hd.Candidates(lambda x: [bound], noise=noise),
    )
    return hd.decide(hd.init(config(model, threshold=1.0, **options)), [0.0])


@pytest.mark.parametrize(
    ("bound", "efficacy", "dose", "reason"),
    [
        (4.0, 1.0, 17.5, hd.Reason.TOXICITY_LIMITED),
        (0.5, 0.0, 70.0, hd.Reason.FULL_DOSE),
        (-3.0, 1.0, 70.0, hd.Reason.FULL_DOSE),
        (4.0, -1e-9, 0.0, hd.Reason.NO_BENEFIT),
    ],
)
def test_the_rule_in_the_users_unit(bound, efficacy, dose, reason):
    decision = decision_at(bound, efficacy, doses=hd.DoseRange(70))
    assert (decision.dose, decision.reason) == (pytest.approx(dose), reason)
    assert decision.max_safe_dose == pytest.approx(70 / max(1, bound))


def test_rounding_errs_on_the_safe_side():
    assert decision_at(1.0).dose < 1.0


@pytest.mark.parametrize(("bound", "dose"), [(0.9, 10), (1.01, 5), (1.99, 5), (2.01, 2.5), (3.99, 2.5), (4.01, 0)])
def test_levels_round_down(bound, dose):
    assert decision_at(bound, doses=hd.DoseLevels([0, 2.5, 5, 10])).dose == dose


def test_no_level_says_whether_history_is_needed():
    fresh = hd.init(config(linear(2), doses=hd.DoseLevels([5, 10])))
    stuck = hd.decide(fresh, [1, 0])
    assert (stuck.dose, stuck.reason) == (0, hd.Reason.NEEDS_HISTORY)
    assert "history" in stuck.reason.explanation
    learnt = teach(fresh, np.tile(np.eye(2), (50, 1)), 1.0, np.tile([0.3, 0.9], 50))
    assert hd.decide(learnt, [1, 0]).dose == 5
    unsafe = hd.decide(learnt, [0, 1])
    assert (unsafe.dose, unsafe.reason) == (0, hd.Reason.NO_SAFE_LEVEL)
    assert "lower level" in unsafe.reason.explanation


def test_every_reason_is_explained():
    assert len({reason.explanation for reason in hd.Reason}) == len(hd.Reason)


@given(st.data(), testing.configs())
def test_doses_stay_in_range_and_on_the_levels(data, design):
    contexts, dose, efficacy, toxicity = data.draw(testing.histories(design))
    state = hd.update_many(hd.init(design), contexts, dose=dose, efficacy=efficacy, toxicity=toxicity)
    decision = hd.decide(state, data.draw(testing.contexts(design)), rng=np.random.default_rng(0))
    assert 0 <= decision.dose <= decision.max_safe_dose <= design.doses.maximum
    assert not design.doses.levels or decision.dose in (0, *design.doses.levels)


@pytest.mark.parametrize(
    ("noise", "scale", "margin"),
    [
        (hd.SubGaussian(0.1), 0.1, MARGIN),
        (hd.Gaussian(0.1), 0.1, 0.16448536),
        (hd.Bounded(-0.3, 0.1), 0.2, 0.1),
        (hd.Bounded(-0.001, 1), 0.5005, 1.0),
        (hd.KnownNoise(0.1, quantile=stats.uniform(-0.1, 0.2).ppf), 0.1, 0.09),
    ],
)
def test_known_noise_sets_the_margin(noise, scale, margin):
    assert noise.scale == pytest.approx(scale)
    assert hd.decide(hd.init(config(linear(noise=noise))), [0, 0, 0]).toxicity_bound == pytest.approx(margin)


@pytest.mark.parametrize(
    "quantile", [stats.norm(0, 1).ppf, lambda _: np.nan, lambda _: "high", stats.norm(-5, 0.1).ppf]
)
def test_a_quantile_that_contradicts_its_scale_is_refused(quantile):
    with pytest.raises(hd.ConfigError, match="quantile"):
        config(linear(noise=hd.KnownNoise(0.1, quantile=quantile)))


CURVES = [
    (hd.Power(2), lambda dose: (dose / 70) ** 2),
    (hd.Power(0.5), lambda dose: (dose / 70) ** 0.5),
    (hd.Hill(half_dose=20), lambda dose: (dose / (20 + dose)) / (70 / 90)),
    (hd.Hill(half_dose=20, exponent=3), lambda dose: (dose**3 / (20**3 + dose**3)) / (70**3 / (20**3 + 70**3))),
]


@pytest.mark.parametrize(("curve", "effect"), CURVES)
def test_a_curve_is_inverted_for_the_dose_and_divided_out_of_the_outcome(curve, effect):
    options = {"curve": curve, "doses": hd.DoseRange(70)}
    assert effect(decision_at(4.0, **options).dose) == pytest.approx(0.25)
    assert decision_at(0.5, **options).dose == 70
    fresh, x = hd.init(config(**options)), [1, 0, 0]
    partial = hd.update(fresh, x, dose=10, efficacy=0.8 * effect(10), toxicity=0.4 * effect(10))
    full = hd.update(fresh, x, dose=70, efficacy=0.8, toxicity=0.4)
    np.testing.assert_allclose(partial.fit.toxicity.coefficients, full.fit.toxicity.coefficients)
    np.testing.assert_allclose(partial.fit.efficacy.coefficients, full.fit.efficacy.coefficients)


def test_the_curve_comes_before_the_levels():
    assert decision_at(4.0, curve=hd.Power(2), doses=hd.DoseLevels([2, 4, 5, 10])).dose == 4


@pytest.mark.parametrize("delta", [5e-324, 1e-300, 1e-12, 0.5, 1 - 1e-16])
@pytest.mark.parametrize(
    "model", [linear(), linear(noise=hd.Gaussian(0.1)), finite(), hd.Calibrated(dim=3, start_dose=0.1)]
)
def test_any_delta_works(model, delta):
    state = hd.init(config(model, delta=delta))
    for harm in np.linspace(0.1, 0.7, 8):
        state = hd.update(state, [1, 0, harm], dose=1, efficacy=0.5, toxicity=harm)
        decision = hd.decide(state, [1, 0, 0])
        assert 0 <= decision.dose <= 1
        assert np.isfinite(decision.toxicity_bound)
