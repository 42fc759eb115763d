import numpy as np
import pytest
from helpers import config, linear
from scipy import stats

import hpcdose as hd

X = [1.0, 0.0, 0.0]


def report(state, overdoses, **options):
    toxicity = np.where(overdoses, 1.0, 0.0)
    return hd.update_many(state, np.tile(X, (len(toxicity), 1)), dose=1, efficacy=1, toxicity=toxicity, **options)


@pytest.mark.parametrize("delta", [0.01, 0.05, 0.4])
def test_it_fires_exactly_when_the_evidence_reaches_a_thousand(delta):
    state, evidence, p = hd.init(config(linear(noise=1.0), delta=delta)), 0.0, min(4 * delta, (1 + delta) / 2)
    for n, overdosed in enumerate(np.random.default_rng(0).random(3000) < p, 1):
        evidence = (evidence + 1 / (n * (n + 1))) * (p / delta if overdosed else (1 - p) / (1 - delta))
        state = report(state, [overdosed])
        assert state.braked == (evidence >= 1000)
        if state.braked:
            break
    assert state.braked


def test_it_stops_dosing_says_why_and_stays_on():
    state = report(report(hd.init(config(linear(noise=1.0))), [True] * 10), [False] * 5000)
    decision = hd.decide(state, X)
    assert (decision.dose, decision.max_safe_dose, decision.reason) == (0, 0, hd.Reason.BRAKE)
    assert "start a new state" in decision.reason.explanation


def test_external_doses_do_not_move_it_and_it_can_be_turned_off():
    assert not report(hd.init(config()), [True] * 50, source=hd.Source.EXTERNAL).braked
    assert hd.decide(report(hd.init(config(brake=None)), [True] * 2000), X).dose > 0


def test_it_catches_noise_ten_times_too_large():
    design, scenario = config(linear(10), threshold=0.2, delta=0.01), hd.Sphere(dim=10, noise=hd.Gaussian(1.0))
    result = hd.simulate(design, scenario, rounds=600, trials=1000, keep_rounds=True)
    stopped = result.record.reason[:, -1] == hd.Reason.BRAKE
    assert np.mean(stopped & (np.count_nonzero(result.record.dose, axis=1) <= 150)) >= 0.99
    assert result.brake_rate.mean == stopped.mean()


def test_it_seldom_fires_at_exactly_the_allowed_rate():
    fresh, rng, contexts = (
        hd.init(config(linear(1, noise=1.0), delta=0.01)),
        np.random.default_rng(0),
        np.ones((2000, 1)),
    )
    outcomes = (1.0 * (rng.random(2000) < 0.01) for _ in range(20_000))
    stops = sum(hd.update_many(fresh, contexts, dose=1, efficacy=0, toxicity=toxicity).braked for toxicity in outcomes)
    assert stats.binomtest(stops, 20_000, 0.001, alternative="greater").pvalue > 0.01
