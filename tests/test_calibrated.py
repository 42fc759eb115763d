import attrs
import numpy as np
import pytest
import reference
from helpers import config, play, teach
from hypothesis import given
from hypothesis import strategies as st

import hpcdose as hd


def design(dim=3, start_dose=0.1, delta=0.05, doses=None, **options):
    model = hd.Calibrated(dim=dim, start_dose=start_dose, **options)
    return config(model, threshold=1.0, delta=delta, doses=doses or hd.DoseRange())


def skewed(count, dim=3, seed=0):
    rng = np.random.default_rng(seed)
    contexts = rng.standard_normal((count, dim))
    contexts[:, -1] = rng.random(count) < 0.1  # constant at first
    return contexts, 2 * np.exp(0.4 * contexts[:, 0] + 0.5 * contexts[:, -1] + 0.3 * rng.standard_normal(count))


def trial(settings, contexts, toxicity, **options):
    return hd.replay(settings, contexts, toxicity=toxicity, keep_rounds=True, **options).record


@pytest.mark.parametrize(("count", "dim", "delta"), [(1300, 3, 0.05), (200, 12, 0.2), (200, 8, 0.01)])
def test_doses_match_a_naive_reference(count, dim, delta):
    contexts, y = skewed(count, dim)
    expected = reference.calibrated_doses(contexts, y, 1.0, delta, 0.1)
    np.testing.assert_allclose(trial(design(dim, delta=delta), contexts, y).dose[0], expected, rtol=1e-9)


def test_the_fit_is_the_regression_in_raw_units():
    contexts, y = skewed(5000)
    fit = teach(hd.init(design()), contexts * [10, 1, 1] + 100, None, y).fit
    assert fit.coefficients == pytest.approx([0.04, 0, 0.5], rel=0.06, abs=0.01)
    assert fit.intercept + 100 * fit.coefficients.sum() == pytest.approx(np.log(2), abs=0.02)
    assert len(fit.scores) == 1000


@given(
    st.lists(st.tuples(st.floats(-80, 80), st.floats(-3, 3), st.integers(1, 80)), min_size=1, max_size=12),
    st.sampled_from([0.01, 0.05, 0.3]),
    st.sampled_from([None, hd.DoseLevels([0.01, 0.1, 0.5, 1])]),
    st.integers(0, 9),
    st.integers(1, 5),
)
def test_no_outcomes_break_the_count_bound(stretches, delta, doses, delay, cohort):
    logs = np.concatenate([jump + drift * np.arange(length) for jump, drift, length in stretches]).clip(-200, 200)
    contexts = np.random.default_rng(0).standard_normal((len(logs), 3))
    record = trial(design(delta=delta, doses=doses), contexts, np.exp(logs), delay=delay, cohort=cohort)
    overdoses = np.cumsum(record.toxicity[0] > 1)
    assert (overdoses <= delta * np.arange(1, len(logs) + 1) + 11 + delay + cohort - 1).all()


def test_an_adversary_who_overdoses_everyone_meets_the_bound():
    state, withheld = hd.init(attrs.evolve(design(dim=0), brake=None)), 0
    for patients in range(1, 1001):
        decision = hd.decide(state, [])
        withheld += decision.reason is hd.Reason.WITHHELD
        state = hd.update(state, [], dose=decision.dose, toxicity=2.0 * (decision.dose > 1e-50) or decision.dose)
        assert state.counts.overdoses <= 0.05 * patients + 11
    assert withheld > 100
    assert not state.braked


@given(st.floats(-30, 30), st.floats(-1e6, 1e6), st.integers(0, 2), st.integers(0, 99), st.booleans())
def test_units_do_not_matter(log_scale, shift, column, seed, flip):
    contexts, y = skewed(120, seed=seed)
    moved = contexts.copy()
    moved[:, column] = (moved[:, column] + shift * moved[:, column].std()) * 10**log_scale * (-1) ** flip
    np.testing.assert_allclose(trial(design(), moved, y).dose, trial(design(), contexts, y).dose, rtol=0, atol=1e-9)


def test_the_start_and_the_step_cap():
    contexts = np.zeros((9, 3))
    _, decisions = play(hd.init(design(start_dose=7, doses=hd.DoseRange(70))), contexts, np.ones(9), np.full(9, 0.01))
    assert [decision.dose for decision in decisions] == [7, 7, 7, 7, 14, 28, 56, 70, 70]
    assert [str(decision.reason) for decision in decisions[3:8]] == ["start_dose", *["step_limited"] * 3, "full_dose"]
    levels = design(start_dose=0.3, doses=hd.DoseLevels([0.1, 0.3, 2.1, 30]))
    assert list(trial(levels, contexts, np.full(9, 0.01)).dose[0]) == [0.3] * 4 + [2.1] + [30] * 4


def test_an_unfamiliar_patient_is_not_taken_to_be_tolerant():
    contexts, y = skewed(2000)
    state = teach(hd.init(design()), contexts, None, y)
    assert hd.decide(state, [-70_000, 0, 0]).dose < hd.decide(state, [0, 0, 0]).dose


def test_a_toxic_start_costs_few_patients():
    result = hd.simulate(design(5, start_dose=0.8), hd.LogNormal(dim=5), rounds=40, trials=2000)
    assert result.by_round.overdose_rate.mean[0] > 0.75
    assert 40 * result.overdose_rate.mean <= 4


@pytest.mark.parametrize("rounds", [40, 100])
def test_small_trials_beat_the_best_fixed_dose(rounds):
    result = hd.simulate(design(5), hd.LogNormal(dim=5), rounds=rounds, trials=2000)
    assert result.overdose_rate.mean <= 0.05
    assert result.dose.mean > 0.5 / np.exp(1.645 * np.hypot(0.4, 0.3))


@pytest.mark.parametrize("when", [0, 2, 10, 25, 150])
@pytest.mark.parametrize("wild", [1e3, 1e30, 1e-30])
def test_one_wild_outcome_does_not_end_the_trial(when, wild):
    contexts, y = skewed(400)
    y[when] *= wild
    record = trial(design(doses=hd.DoseLevels([0.05, 0.1, 0.2, 0.4, 1])), contexts, y)
    assert (record.dose[0, -100:] > 0).mean() > 0.8


def test_a_toxic_lowest_level_ends_the_trial():
    contexts, y = skewed(400)
    record = trial(design(doses=hd.DoseLevels([0.1, 1])), contexts, 50 * y)
    assert np.count_nonzero(record.dose) == 4
    assert record.reason[0, -1] == hd.Reason.LOWEST_LEVEL_TOXIC


def test_external_doses_teach_but_do_not_move_the_level():
    contexts, y = skewed(100)
    state = teach(hd.init(design()), contexts, None, y)
    assert (state.fit.level, len(state.fit.scores)) == (0.05, 99)
    assert hd.update(state, contexts[0], dose=1, toxicity=2).fit.level == pytest.approx(0.05 - 0.005 * 0.95)


def test_zero_and_negative_toxicity():
    x = [0, 0, 0]
    with pytest.raises(hd.OutcomeError, match=r"detection_limit.*Scale\.LINEAR"):
        hd.update(hd.init(design()), x, dose=0.1, toxicity=0)
    limited = hd.init(design(detection_limit=0.02))
    assert hd.update(limited, x, dose=0.1, toxicity=0) == hd.update(limited, x, dose=0.1, toxicity=0.01)
    result = hd.simulate(design(scale=hd.Scale.LINEAR), hd.Sphere(dim=3, noise=hd.Gaussian(1)), rounds=1000, trials=20)
    assert 0.03 < result.overdose_rate.mean <= 0.05
