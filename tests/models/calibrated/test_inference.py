"""The model as a statistician would check it: against its own prior, a plain refit, and known truths."""

import numpy as np
import pytest
from calibrated_cases import design, skewed
from scipy.optimize import minimize
from scipy.special import ndtr

import hpcdose as hd
from hpcdose.policy.state import learnt

# The priors, as docs/calibrated.md states them. Pieces run from the top of the curve down.
LOG_SPREAD, LOG_SPREAD_SD = np.log(0.45), 0.35
APART = np.abs(np.subtract.outer(np.arange(5), np.arange(5)))
SLOPE_COVARIANCE = 0.7**2 + 0.28**2 * (2 - APART / 2) + np.diag([0.3**2, 0, 0, 0, 0])
KNOTS = np.log([1e30, 3 / 4, 1 / 2, 1 / 4, 1 / 8, 1e-30])


def pieces(log_readings):
    """How much of the way from the threshold to each reading lies in each piece."""
    return np.clip(log_readings[:, None], KNOTS[1:], KNOTS[:-1]) - KNOTS[:-1].clip(max=0)


def risks_in_a_trial_from_the_prior(rng, fresh, patients=40):
    """Each patient's true risk, and the stated one."""
    spread = rng.lognormal(LOG_SPREAD, LOG_SPREAD_SD)
    curve = pieces(KNOTS[::-1]) @ np.exp(rng.multivariate_normal(np.zeros(5), SLOPE_COVARIANCE))
    contexts = rng.standard_normal((patients, 3))
    medians = contexts @ rng.normal(0, spread / np.sqrt(5), 3)
    # The start of 1 is safe: its risk is at most δ, over these patients.
    medians += 1.645 * np.hypot(spread, medians.std()) + rng.uniform(0, 1.2)
    state, risks = fresh, []
    for context, median, chance in zip(contexts, medians, rng.standard_normal(patients), strict=True):
        decision = hd.decide(state, context)
        gap = np.log(decision.dose) - median if decision.dose else -np.inf
        reading = np.exp(np.interp(gap - spread * chance, curve, KNOTS[::-1])) if decision.dose else 0
        state = hd.update(state, context, dose=decision.dose, toxicity=reading)
        risks.append((ndtr(gap / spread), decision.risk))
    return risks


def test_under_the_prior_the_risk_is_about_delta_at_most_and_is_stated_truly():
    rng, fresh = np.random.default_rng(0), hd.init(design(start_dose=1, doses=hd.DoseRange(1000)))
    true, stated = np.transpose([risks_in_a_trial_from_the_prior(rng, fresh) for _ in range(2000)])
    assert true.mean(1).max() <= 0.05
    assert np.isnan(stated[:4]).all()
    np.testing.assert_allclose(stated[9:].mean(1), true[9:].mean(1), atol=0.01)
    for low, high in (0, 0.02), (0.02, 0.04), (0.04, 0.05):
        band = (low <= stated[9:]) & (stated[9:] < high)
        assert stated[9:][band].mean() == pytest.approx(true[9:][band].mean(), abs=0.01)


@pytest.mark.parametrize(("count", "dim"), [(12, 1), (48, 3), (256, 11)])
def test_the_fast_update_is_a_plain_refit_with_the_same_ridges(count, dim):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (count, dim)) * 10.0 ** rng.integers(-2, 3, dim) + 50
    x[:, -1] = np.arange(count) % 4 == 3
    doses = 0.1 * np.exp(rng.uniform(-0.6, 0.6, count))
    readings = 0.4 * (doses / 0.1) ** 1.3 * np.exp(0.3 * x[:, -1] + rng.uniform(-0.4, 0.4, count))  # none is wild
    state = hd.update_many(hd.init(design(dim)), x, dose=doses, toxicity=readings)

    rows = np.c_[np.log(doses / 0.1), pieces(np.log(readings))]
    rows, x, ridges = rows - rows.mean(0), x - x.mean(0), learnt(state)["first.ridges"]
    slopes = np.linalg.solve(x.T @ x + np.diag(ridges), x.T @ rows)
    scatter, counts = rows.T @ (rows - x @ slopes), np.histogram(-np.log(readings), -KNOTS)[0]
    np.testing.assert_allclose(learnt(state)["first.scatter"].reshape(12, -1)[:6, :6], scatter, atol=1e-9)

    def cost(unknowns):
        log_spread, log_slopes = unknowns[0], unknowns[1:]
        w = np.r_[1, -np.exp(log_slopes)] / np.exp(log_spread)
        prior = ((log_spread - LOG_SPREAD) / LOG_SPREAD_SD) ** 2
        prior += log_slopes @ np.linalg.solve(SLOPE_COVARIANCE, log_slopes)
        return 0.5 * (w @ scatter @ w + prior) - counts @ (log_slopes - log_spread)

    spread, *thetas = np.exp(minimize(cost, np.zeros(6)).x)
    fit = state.fit
    assert fit.spread == pytest.approx(spread, rel=0.03)  # the search stops once its steps are short
    assert [*fit.curve.values()] == pytest.approx(np.exp(pieces(np.log([*fit.curve])) @ thetas), rel=0.03)
    effects = np.log([effect.factor for effect in fit.effects.values()])
    np.testing.assert_allclose(effects * x.std(0), slopes @ np.r_[1, -np.array(thetas)] * x.std(0), atol=0.002)


def test_the_fit_is_the_regression_in_raw_units():
    contexts, y = skewed(5000)
    doses = np.exp(-np.random.default_rng(1).random(5000) - 0.1 * contexts[:, 0].clip(0))
    outcomes = {"dose": doses, "toxicity": doses**2 * y}
    fit = hd.update_many(hd.init(design()), contexts * [10, 1, 1] + 100, **outcomes).fit
    assert fit.coefficients == pytest.approx([0.04, 0, 0.5], rel=0.06, abs=0.01)
    assert fit.intercept + 100 * fit.coefficients.sum() == pytest.approx(np.log(2), abs=0.03)
    assert fit.exponent == pytest.approx(2, abs=3 * fit.exponent_error)
    assert fit.exponent_error == pytest.approx(0.3 / np.sqrt(5000 / 12), rel=0.15)
    assert fit.curve == pytest.approx({reading: np.sqrt(reading) for reading in fit.curve}, rel=0.02)
    assert fit.spread == pytest.approx(0.15, rel=0.03)
    stated = hd.update_many(hd.init(design(curve=hd.Power(2))), contexts, **outcomes).fit
    assert (stated.exponent, stated.exponent_error) == (1, 0)
    assert stated.intercept == pytest.approx(np.log(2), abs=0.02)


@pytest.mark.parametrize("curve", [None, hd.Power(2)], ids=["learnt", "stated"])
def test_each_effect_is_a_factor_on_the_dose_whose_interval_covers_the_truth(curve):
    covariates = [hd.Numeric("weight", centre=70, scale=15), hd.Categorical("gene", ["fast", "slow", "absent"])]
    fresh, rng = hd.init(design(covariates=covariates, curve=curve)), np.random.default_rng(0)
    truth, found = {"weight": 1.01, "gene: slow": 0.6}, []
    for _ in range(200):
        weight, gene, doses = rng.uniform(50, 90, 256), rng.choice(["fast", "slow"], 256), rng.uniform(0.1, 0.3, 256)
        tolerance = 0.5 * 1.01 ** (weight - 70) * 0.6 ** (gene == "slow") * rng.lognormal(0, 0.25, 256)
        state = hd.update_many(fresh, {"weight": weight, "gene": gene}, dose=doses, toxicity=(doses / tolerance) ** 2)
        found.append(state.fit.effects)
    for name, factor in truth.items():
        assert np.mean([np.log(each[name].factor) for each in found]) == pytest.approx(np.log(factor), rel=0.06)
        assert 0.9 <= np.mean([each[name].low < factor < each[name].high for each in found]) <= 0.99
    assert (found[0]["gene: absent"].low, found[0]["gene: absent"].high) == (0, np.inf)


def test_readings_beyond_a_limit_are_learnt_as_what_they_are():
    rng, fresh = np.random.default_rng(0), hd.init(design(0, curve=hd.Proportional()))
    exact = 0.2 * rng.lognormal(np.log(3), 0.5, 2048)  # a third are under 0.5, and 8% over 1.2

    def taught(readings):
        return hd.update_many(fresh, np.zeros((2048, 0)), dose=0.2, toxicity=readings, source=hd.Source.EXTERNAL).fit

    limited = taught(["<0.5" if reading < 0.5 else ">1.2" if reading > 1.2 else reading for reading in exact])
    assert limited.spread == pytest.approx(taught(exact).spread, rel=0.05)
    assert limited.intercept == pytest.approx(taught(exact).intercept, abs=0.03)
    assert taught(exact.clip(0.5, 1.2)).spread < 0.7 * limited.spread, "taken at their limits, they hide the spread"


def test_a_clinics_titrated_history_does_not_overdose_the_first_cohort():
    """Its doses vary while its readings do not, which looks like a flat curve."""
    rng, fresh, overdosed, later = np.random.default_rng(0), hd.init(design(1, 0.05)), [], []
    for _ in range(100):
        x = rng.standard_normal((360, 1))
        tolerance, readings = 0.3 * np.exp(0.3 * x[:, 0] + rng.normal(0, 0.35, 360)), rng.lognormal(-0.25, 0.1, 300)
        history = {"dose": (tolerance[:300] * readings).clip(max=1), "toxicity": readings}
        state = hd.update_many(fresh, x[:300], **history, source=hd.Source.EXTERNAL)
        assert hd.decide_many(state, x[300:]).dose.max() <= 0.05
        for cohort in np.arange(300, 360).reshape(6, 10):
            doses = hd.decide_many(state, x[cohort]).dose
            state = hd.update_many(state, x[cohort], dose=doses, toxicity=doses / tolerance[cohort])
            overdosed.append(doses > tolerance[cohort])
        later.append(doses / (0.3 * np.exp(0.3 * x[cohort, 0] - 1.645 * 0.35)))
    assert np.reshape(overdosed, (100, 6, 10)).mean(axis=(0, 2)).max() <= 0.06
    assert np.mean(later) > 0.85, "of the safe dose"
