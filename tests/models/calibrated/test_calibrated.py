"""The regression, the curve and the course of a small trial."""

import numpy as np
import pytest
from calibrated_cases import decisions_of, design, rounds_of, skewed
from helpers import teach
from hypothesis import given
from hypothesis import strategies as st

import hpcdose as hd

LEVELS = hd.DoseLevels([0.05, 0.1, 0.2, 0.4, 1])
CURVES = {
    "proportional": lambda e: e,
    "square": lambda e: e**2,
    "cube": lambda e: e**3,
    "root": np.sqrt,
    "baseline": lambda e: (1 + e) / 2,
    "sigmoid": lambda e: 2 * e**3 / (1 + e**3),
}


def test_the_fit_is_the_regression_in_raw_units():
    contexts, y = skewed(5000)
    doses = np.exp(-np.random.default_rng(1).random(5000) - 0.1 * contexts[:, 0].clip(0))
    outcomes = {"dose": doses, "toxicity": doses**2 * y, "source": hd.Source.EXTERNAL}
    fit = hd.update_many(hd.init(design()), contexts * [10, 1, 1] + 100, **outcomes).fit
    assert fit.coefficients == pytest.approx([0.04, 0, 0.5], rel=0.06, abs=0.01)
    assert fit.intercept + 100 * fit.coefficients.sum() == pytest.approx(np.log(2), abs=0.03)
    assert fit.exponent == pytest.approx(2, abs=3 * fit.exponent_error)
    assert fit.exponent_error == pytest.approx(0.3 / np.sqrt(5000 / 12), rel=0.15)
    stated = hd.update_many(hd.init(design(curve=hd.Power(2))), contexts, **outcomes).fit
    assert (stated.exponent, stated.exponent_error) == (1, 0)
    assert stated.intercept == pytest.approx(np.log(2), abs=0.02)


@pytest.mark.parametrize("delta", [0.3, 0.05, 0.002])
def test_the_largest_scores_give_the_quantile_in_a_fixed_space(delta):
    result = hd.simulate(design(0, delta=delta), hd.LogNormal(dim=0), rounds=round(400 / delta), trials=4)
    assert 0.75 * delta < result.overdose_rate.mean <= delta
    assert hd.init(design(0, delta=delta))._buffer.size == hd.init(design(0, delta=1e-6))._buffer.size


@given(st.floats(-30, 30), st.floats(-1e6, 1e6), st.integers(0, 1), st.integers(0, 99), st.booleans())
def test_units_do_not_matter(log_scale, shift, column, seed, flip):
    contexts, y = skewed(120, seed=seed)
    moved = contexts.copy()
    moved[:, column] = (moved[:, column] + shift) * 10**log_scale * (-1) ** flip
    np.testing.assert_allclose(rounds_of(design(), moved, y).dose, rounds_of(design(), contexts, y).dose, atol=1e-7)


@given(
    st.integers(4, 200),
    st.lists(st.floats(-1e5, 1e5) | st.floats(-5, 5), min_size=3, max_size=3),
    st.integers(0, 2),
    st.sampled_from([{}, {"doses": LEVELS}, {"target": 0.4}, {"scale": hd.Scale.LINEAR}]),
)
def test_a_value_outside_the_range_seen_earns_no_more_than_its_edge(count, x, column, options):
    contexts, y = skewed(count, seed=count)
    doses = np.random.default_rng(0).choice([0.1, 0.2, 0.4], count)
    outcomes = {"dose": doses, "toxicity": doses * y, "efficacy": doses * contexts[:, 1], "source": hd.Source.EXTERNAL}
    state = hd.update_many(hd.init(design(**options)), contexts, **outcomes)
    edge = np.array(x)
    edge[column] = np.clip(x[column], contexts[:, column].min(), contexts[:, column].max())
    assert hd.decide(state, x).dose <= hd.decide(state, edge).dose * (1 + 1e-12)


def test_a_mistyped_covariate_erases_neither_another_nor_itself():
    contexts, y = skewed(500)
    state = teach(hd.init(design(curve=hd.Proportional())), contexts, None, 3 * y)
    carrier, other = (hd.decide(state, [-70_000, 0, gene]).toxicity_bound for gene in (1, 0))
    assert carrier > 1.3 * other
    assert teach(state, [[-70_000, 0, 0]], None, [6]).fit.coefficients[0] > 0.2


def test_the_start_and_the_step_cap():
    decisions = decisions_of(design(0, 7, doses=hd.DoseRange(70)), [lambda dose: dose / 7000] * 14)
    assert [decision.dose for decision in decisions] == [7] * 4 + [14] * 3 + [28] * 3 + [56] * 3 + [70]
    assert [str(decisions[t].reason) for t in (3, 4, 13)] == ["start_dose", "step_limited", "full_dose"]
    levels = design(0, 0.3, doses=hd.DoseLevels([0.1, 0.3, 2.1, 30]))
    assert [each.dose for each in decisions_of(levels, [lambda dose: dose / 3e5] * 8)] == [0.3] * 4 + [2.1] * 3 + [30]


@pytest.mark.parametrize("name", CURVES)
def test_an_unknown_curve_is_learnt(name):
    contexts, y = skewed(5000, dim=5)
    grid = np.geomspace(0.004, 1, 40)
    table = {"toxicity": CURVES[name](y[:, None] * grid), "response": hd.Response(doses=grid), "shuffle": True}
    long = hd.replay(design(5), contexts, rounds=300, trials=100, cohort=3, **table)
    assert long.dose.mean > 0.27  # the safe doses average 0.32
    assert long.overdose_rate.mean <= 0.05
    for start in 0.02, 0.15:
        short = hd.replay(design(5, start), contexts, rounds=42, trials=1000, cohort=3, **table)
        assert short.worst_cohort.mean <= 0.09


def test_a_dose_is_cut_at_least_in_proportion_while_the_curve_is_unknown():
    history = {"dose": 0.4, "toxicity": [2.1, 2.2, 2.3, 2.4, 2.2, 2.3], "source": hd.Source.EXTERNAL}
    state = hd.update_many(hd.init(design(0, 0.4)), np.zeros((6, 0)), **history)
    assert 0 < hd.decide(state, []).dose <= 0.4 / 2.3


def test_a_toxic_start_costs_few_patients():
    result = hd.simulate(design(5, start_dose=0.8), hd.LogNormal(dim=5), rounds=40, trials=2000)
    assert result.by_round.overdose_rate.mean[0] > 0.75
    assert 40 * result.overdose_rate.mean <= 4


def test_lack_of_data_does_not_withhold_the_lowest_level():
    levels = hd.DoseLevels([0.12, 0.2, 0.3, 0.45])
    patients = hd.LogNormal(dim=15, response=hd.Response(full_dose=1))
    result = hd.simulate(design(15, 0.12, doses=levels), patients, rounds=36, trials=1000, cohort=3)
    assert result.dosed_rate.mean > 0.96
    assert result.overdose_rate.mean <= 0.05


@pytest.mark.parametrize("when", [0, 2, 10, 25, 150])
@pytest.mark.parametrize("wild", [1e3, 1e30, 1e-30])
def test_one_wild_outcome_does_not_end_the_trial(when, wild):
    contexts, y = skewed(400)
    y[when] *= wild
    assert (rounds_of(design(doses=LEVELS), contexts, y).dose[0, -100:] > 0).mean() > 0.8
    assert rounds_of(design(), contexts, y).dose[0, -100:].mean() > 0.1


def test_a_restart_begins_at_the_lowest_level_and_the_fourth_ends_the_trial():
    decisions = decisions_of(design(0, 0.2, doses=LEVELS), [lambda dose: 50 * dose] * 200)
    assert [decision.dose for decision in decisions if decision.dose] == [0.2, 0.05, 0.05, 0.05]
    assert decisions[-1].reason is hd.Reason.LOWEST_LEVEL_TOXIC


@pytest.mark.parametrize(("dim", "doses"), [(50, hd.DoseRange()), (5, hd.DoseLevels(np.arange(1, 101) / 100))])
def test_many_covariates_or_fine_levels_keep_a_trial_within_delta(dim, doses):
    result = hd.simulate(design(dim, doses=doses), hd.LogNormal(dim=dim), rounds=200, trials=500)
    assert result.so_far.overdose_rate.mean.max() <= 0.05


def test_the_brake_seldom_fires_in_a_sound_trial():
    result = hd.simulate(design(5), hd.LogNormal(dim=5), rounds=300, trials=2000, cohort=3)
    assert result.brake_rate.mean <= 0.001


def test_late_high_results_do_no_harm():
    late = hd.Delay(extra=100)
    record = hd.simulate(design(5), hd.LogNormal(dim=5), rounds=1000, trials=400, delay=late, keep_rounds=True).record
    stretches = (record.toxicity > 1).mean(0).reshape(-1, 25).mean(1)
    assert stretches.mean() <= 0.05
    assert stretches.max() <= 0.08
    assert (record.reason[:, -1] == hd.Reason.BRAKE).mean() <= 0.01


def test_a_target_is_reached_by_the_median_patient():
    contexts, y = skewed(1500)
    record = rounds_of(design(target=0.3), contexts, y**2, response=hd.Response(toxicity=hd.Power(2)))
    at_target = record.reason[0] == hd.Reason.TARGET
    assert np.median(rounds_of(design(target=0.3), contexts, y).toxicity[0, 200:]) == pytest.approx(0.3, rel=0.04)
    assert at_target.mean() > 0.5
    assert np.median(record.toxicity[0, at_target]) == pytest.approx(0.3, rel=0.08)
    too_high = hd.simulate(design(target=0.99), hd.LogNormal(dim=3), rounds=500, trials=50)
    assert too_high.overdose_rate.mean <= 0.05
    with pytest.raises(hd.ConfigError, match="target is above the threshold"):
        design(target=1.5)
