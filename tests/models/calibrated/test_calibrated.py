"""The course of a trial: its start, its steps, and what slips do to it."""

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


@pytest.mark.parametrize("delta", [0.3, 0.05, 0.002])
def test_a_long_trial_spends_its_risk_in_a_fixed_space(delta):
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
    state = teach(hd.init(design(curve=hd.Proportional())), contexts, None, y / 4)
    carrier, other = (hd.decide(state, [-70_000, 0, gene]).toxicity_bound for gene in (1, 0))
    assert carrier > 1.3 * other
    assert teach(state, [[-70_000, 0, 0]], None, [0.5]).fit.coefficients[0] > 0.2


def test_the_start_and_the_step_cap():
    decisions = decisions_of(design(0, 7, doses=hd.DoseRange(70)), [lambda dose: dose / 7000] * 13)
    assert [decision.dose for decision in decisions] == [7] * 3 + [14] * 3 + [28] * 3 + [56] * 3 + [70]
    assert [str(decisions[t].reason) for t in (2, 3, 12)] == ["start_dose", "step_limited", "full_dose"]
    levels = design(0, 0.3, doses=hd.DoseLevels([0.1, 0.3, 2.1, 30]))
    assert [each.dose for each in decisions_of(levels, [lambda dose: dose / 3e5] * 7)] == [0.3] * 3 + [2.1] * 3 + [30]


@pytest.mark.parametrize("name", CURVES)
def test_an_unknown_curve_is_learnt(name):
    contexts, y = skewed(5000, dim=5)
    grid = np.geomspace(0.004, 1, 40)
    table = {"toxicity": CURVES[name](y[:, None] * grid), "response": hd.Response(doses=grid), "shuffle": True}
    long = hd.replay(design(5), contexts, rounds=300, trials=100, cohort=3, **table)
    # The safe doses average 0.32. Steps up a flat curve are shortened, since it may turn steep.
    assert long.dose.mean > (0.245 if name in ("root", "baseline") else 0.27)
    assert long.overdose_rate.mean <= 0.05
    for start in 0.02, 0.15:
        short = hd.replay(design(5, start), contexts, rounds=42, trials=1000, cohort=3, **table)
        assert short.worst_cohort.mean <= 0.09


def test_a_dose_is_cut_at_least_in_proportion_while_the_curve_is_unknown():
    history = {"dose": 0.4, "toxicity": [2.1, 2.2, 2.3, 2.4, 2.2, 2.3], "source": hd.Source.EXTERNAL}
    state = hd.update_many(hd.init(design(0, 0.4)), np.zeros((6, 0)), **history)
    assert 0 < hd.decide(state, []).dose <= 0.4 / 2.3


@pytest.mark.parametrize("reading", [1.4, 2.7, 7])
def test_one_high_first_reading_cuts_the_dose_about_in_proportion(reading):
    dose = decisions_of(design(0), [lambda _: reading, lambda _: 0.5])[1].dose
    assert 0.2 * 0.1 / reading <= dose <= 0.1 / reading  # the margin for δ halves it, and doubt at most again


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


def test_a_drug_that_is_toxic_at_every_level_overdoses_few():
    decisions = decisions_of(design(0, 0.2, doses=LEVELS), [lambda dose: 50 * dose] * 200)
    first, *others = (decision.dose for decision in decisions if decision.dose)
    assert (first, decisions[-1].dose) == (0.2, 0)
    assert others == [0.05] * min(len(others), 3)


@given(st.lists(st.tuples(st.sampled_from("ABCDE"), st.floats(-3, 3)), min_size=6, max_size=30), st.booleans())
def test_no_dose_has_a_median_forecast_that_is_an_overdose(visits, on_levels):
    trial = hd.Trial(design(0, doses=LEVELS if on_levels else hd.DoseRange(), brake=None))
    for who, log in visits:
        visit = trial.decide([], patient=who)
        assert not visit.decision.risk > 0.5
        if visit.dose:
            trial.report(visit, toxicity=5 * visit.dose * np.exp(log))


def test_the_start_the_steps_and_the_doses_are_per_kilogram():
    rng = np.random.default_rng(0)
    weights, y = rng.uniform(5, 80, (4000, 1)), rng.lognormal(np.log(2), 0.3, 4000)
    by_weight = design(1, 0.1, per="weight", covariates=["weight"], doses=hd.DoseRange(80))
    options = {"shuffle": True, "rounds": 40, "trials": 500}
    record = rounds_of(by_weight, weights, 80 * y / weights[:, 0], **options)
    per_kilogram, is_small = record.dose / record.contexts[..., 0], record.contexts[..., 0] < 15
    np.testing.assert_allclose(per_kilogram[:, :3], 0.1)
    assert per_kilogram[:, 3].max() == pytest.approx(0.2)
    same_for_all = rounds_of(design(1), weights, y, **options).dose
    assert per_kilogram[:, 20:].mean() == pytest.approx(same_for_all[:, 20:].mean(), rel=0.02)
    assert (record.toxicity[is_small] > 1).mean() <= 0.05


@pytest.mark.parametrize(
    ("dim", "doses", "most"), [(50, hd.DoseRange(), 0.055), (5, hd.DoseLevels(np.arange(1, 101) / 100), 0.05)]
)
def test_many_covariates_or_fine_levels_keep_a_trial_near_delta(dim, doses, most):
    result = hd.simulate(design(dim, doses=doses), hd.LogNormal(dim=dim), rounds=200, trials=500)
    assert result.so_far.overdose_rate.mean.max() <= most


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
