"""Noise in the reading that does not shrink with the dose, against naive weighted references."""

import attrs
import numpy as np
import pytest
import reference
from helpers import DIM, MODELS, config, linear, patients, signal, waves
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import hpcdose as hd
from hpcdose import jit, testing

NOISE, ASSAY, RISK = 0.1, 0.05, 0.005
TAIL = np.sqrt(2 * np.log(1 / 0.05))
NAMES = ["tight", "paper", "finite", "finite-paper", "smooth"]
every_model = pytest.mark.parametrize("name", NAMES)


def assayed(name, toxicity=ASSAY, efficacy=0.0):
    model = MODELS[name]
    return attrs.evolve(
        model,
        efficacy=attrs.evolve(model.efficacy, assay_noise=efficacy),
        toxicity=attrs.evolve(model.toxicity, assay_noise=toxicity),
    )


def history(name, count, assay_noises, exponent=1):
    """Contexts, doses from tiny to full, their effects, and both readings."""
    rng, contexts = np.random.default_rng(1), patients(count)[0]
    dose = rng.choice([0.02, 0.1, 0.5, 1.0], count)
    effect, means = dose**exponent, np.array([waves(x)[:2] if "finite" in name else 0.4 * x[:2] for x in contexts]).T
    noise, error = rng.standard_normal((2, 2, count))
    return contexts, dose, effect, effect * (means + NOISE * noise) + np.array(assay_noises)[:, None] * error


def taught(design, contexts, dose, readings):
    efficacy, toxicity = readings
    source = hd.Source.EXTERNAL
    return hd.update_many(hd.init(design), contexts, dose=dose, efficacy=efficacy, toxicity=toxicity, source=source)


def naive_upper(name, seen, y, weights, x):
    model, roots = MODELS[name], np.sqrt(weights)
    if name == "tight":
        return reference.tight_upper(seen * roots[:, None], y * roots, x, NOISE, 1, model.ridge, RISK)
    if name == "paper":
        return reference.paper_upper(seen * roots[:, None], y * roots, x, NOISE, 1, model.ridge, 1, RISK)
    if name == "smooth":
        gram, k = (reference.covariance(seen, other, 1, np.inf) for other in (seen, x[None]))
        solved = np.linalg.solve(gram + np.diag(model.ridge / weights), k[:, 0])
        log_det = np.linalg.slogdet(np.eye(len(y)) + np.outer(roots, roots) * gram / model.ridge)[1]
        radius = NOISE**2 * (log_det + 2 * np.log(1 / RISK)) / model.ridge + 1
        return min(solved @ y + np.sqrt((1 - solved @ k[:, 0]) * radius), 1.0)
    values = np.array([waves(row) for row in seen]) * roots[:, None]
    return waves(x)[reference.finite_survivors(values, y * roots, NOISE, RISK, name == "finite")].max()


@every_model
@pytest.mark.parametrize(("efficacy_assay", "assay"), [(0, ASSAY), (0.2, ASSAY), (0.03, 0)])
@pytest.mark.parametrize(("count", "exponent"), [(3, 1), (60, 1), (60, 2)])
def test_the_bounds_are_those_of_weighted_rows(name, efficacy_assay, assay, count, exponent):
    contexts, dose, effect, readings = history(name, count, (efficacy_assay, assay), exponent)
    state = taught(config(assayed(name, assay, efficacy_assay), curve=hd.Power(exponent)), contexts, dose, readings)
    weights = NOISE**2 / (NOISE**2 + np.array([[efficacy_assay], [assay]]) ** 2 / effect**2)
    if "finite" not in name:  # the two signals share a factor
        weights[:] = weights.min(axis=0)
    new = patients(20, seed=2)[0]
    expected = np.array(
        [[naive_upper(name, contexts, y, w, x) for x in new] for y, w in zip(readings / effect, weights, strict=True)]
    )
    expected[1] += TAIL * np.hypot(NOISE, assay)
    for found in (hd.decide_many(state, new), [hd.decide(state, x) for x in new]):
        bounds = [[each.efficacy_bound, each.toxicity_bound] for each in found]
        np.testing.assert_allclose(np.transpose(bounds), expected, rtol=1e-8, atol=1e-9)


def test_the_papers_finite_set_weighs_its_distances():
    levels = hd.Candidates(lambda x: [0.0, 40.0], noise=hd.SubGaussian(1), assay_noise=1)
    design = config(hd.Finite(efficacy=levels, toxicity=levels, confidence=hd.Paper()), threshold=5)
    for dose, survivors in ((1.0, [0]), (0.1, [0, 1])):
        state = taught(design, np.ones((20, 1)), dose, np.zeros((2, 20)))
        assert list(state.fit.toxicity.survivors) == survivors


@given(
    upper=st.floats(-3, 30),
    noise=st.sampled_from([1e-6, 0.1, 3.0]),
    room=st.sampled_from([1e-9, 0.1, 0.9, 0.999]),
    delta=st.sampled_from([1e-6, 0.05, 0.6]),
    exponent=st.sampled_from([1, 0.5, 2]),
    kind=st.sampled_from([hd.SubGaussian, hd.Gaussian]),
)
def test_the_dose_is_the_largest_whose_reading_is_covered(upper, noise, room, delta, exponent, kind):
    tail = np.sqrt(2 * np.log(1 / delta))
    assay = room * 0.5 / tail
    known = hd.Candidates(lambda x: [upper], noise=kind(noise), assay_noise=assay)
    design = config(
        hd.Finite(efficacy=known, toxicity=known), delta=delta, doses=hd.DoseRange(70), curve=hd.Power(exponent)
    )

    def excess(effect):
        return effect * upper + tail * np.hypot(effect * noise, assay) - 0.5

    effect = (hd.decide(hd.init(design), [0]).max_safe_dose / 70) ** exponent
    assert effect == pytest.approx(1 if excess(1) <= 0 else optimize.brentq(excess, 0, 1, xtol=1e-15), rel=1e-7)
    assert excess(effect) <= 1e-15


def test_recommend_shows_the_bound_on_the_reading():
    design = config(assayed("tight"), covariates=["a", "b", "c"], doses=hd.DoseLevels([0.25, 1]))
    advice = hd.recommend(design, hd.Trial(design).record, {"a": [0.6], "b": [0], "c": [0.8]})
    assert advice.upper_toxicity == pytest.approx([0.25 + TAIL * np.hypot(0.25 * NOISE, ASSAY)])


def test_an_assay_too_noisy_for_any_dose_is_refused():
    with pytest.raises(hd.ConfigError, match="assay's noise alone"):
        config(assayed("tight", 0.5 / TAIL * 1.001))


@every_model
def test_a_placebo_may_read_above_zero_only_with_assay_noise(name):
    x = patients(1)[0][0]
    state = hd.init(config(assayed(name)))
    after = hd.update(state, x, dose=0, efficacy=0, toxicity=0.08)
    assert (after.counts.patients, after.counts.dosed, hd.decide(after, x)) == (1, 0, hd.decide(state, x))
    plain = hd.init(config(MODELS[name]))
    for refuser, efficacy, toxicity in ((plain, 0, 0.08), (state, 0.08, 0), (state, 0, 8 * ASSAY)):
        with pytest.raises(hd.OutcomeError):
            hd.update(refuser, x, dose=0, efficacy=efficacy, toxicity=toxicity)


def test_a_placebos_reading_survives_the_record(tmp_path):
    trial = hd.Trial(config(assayed("tight"), doses=hd.DoseLevels([1])))
    trial.report(trial.decide([0.6, 0, 0.8]), toxicity=-0.08)
    trial.record.save(tmp_path / "record.csv")
    resumed = hd.Trial(trial.config, tmp_path / "record.csv")
    assert (resumed.state, list(resumed.record.numbers("toxicity"))) == (trial.state, [-0.08])


@pytest.mark.parametrize("name", ["tight", "smooth", "finite"])
def test_three_low_readings_at_a_tiny_dose_do_not_raise_the_dose(name):
    """The truth is 1 at 70 mg, so under 35 mg is safe. At 1 mg, an ordinary error of the assay reads as none at all."""

    def doses(assay_noise):
        stated = signal(0.1, assay_noise=assay_noise)
        lines = hd.Candidates(lambda x: [0.0, 0.5, 1.0], noise=stated.noise, assay_noise=assay_noise)
        model = MODELS[name] if name == "finite" else attrs.evolve(MODELS[name], dim=1)
        both = lines if name == "finite" else stated
        design = config(attrs.evolve(model, efficacy=both, toxicity=both), doses=hd.DoseRange(70))
        after = taught(design, np.ones((3, 1)), 1.0, [np.full(3, 0.01), np.zeros(3)])
        return [hd.decide(state, [1.0]).dose for state in (hd.init(design), after)]

    (before, after), misled = doses(ASSAY), doses(0.0)[1]
    assert after == before < 35 < misled


@every_model
def test_states_round_trip_and_every_interface_agrees(name, tmp_path):
    contexts, dose, _, readings = history(name, 40, (0.02, ASSAY))
    design = config(assayed(name, efficacy=0.02), covariates=["a", "b", "c"])
    state, x = taught(design, contexts, dose, readings), patients(1, seed=2)[0][0]
    hd.save(state, tmp_path / "state.json")
    loaded = hd.load(tmp_path / "state.json", config=design)
    columns = dict(zip("abc", contexts.T, strict=True)) | dict(zip(["efficacy", "toxicity"], readings, strict=True))
    resumed = hd.Trial(design, columns | {"dose": dose, "source": ["history"] * 40})
    assert loaded == state == resumed.state == jit.freeze(design, jit.thaw(state, 40 if name == "smooth" else None))
    assert hd.decide(loaded, x) == hd.decide(state, x) == resumed.decide(x).decision
    with pytest.raises(hd.ConfigError, match="assay_noise"):
        hd.load(tmp_path / "state.json", config=attrs.evolve(design, model=MODELS[name]))


@every_model
def test_each_rounds_overdose_rate_is_at_most_delta_from_the_first(name):
    """Both noises jump a little more often than delta, and the assay's is a tenth of the threshold."""
    noise, error = (hd.TwoPoint(0.075, size=scale / hd.TwoPoint(0.075).scale) for scale in (NOISE, ASSAY))
    model, trials = assayed(name), 1000 if isinstance(MODELS[name], hd.Linear) else 400
    for law, assay in ((noise, error), (hd.Gaussian(NOISE), ASSAY)):
        scenario = hd.Assumed(model=model, dim=DIM, noise=law, response=hd.Response(assay_noise=assay))
        record = hd.simulate(config(model, brake=None), scenario, rounds=20, trials=trials, keep_rounds=True).record
        assert (record.toxicity > 0.5).mean(axis=0).max() <= 0.05
        assert (record.dose > 0).mean() > 0.5


def test_the_same_assay_overdoses_if_it_is_not_stated():
    scenario = hd.Assumed(model=linear(1), noise=hd.Gaussian(0.01), response=hd.Response(assay_noise=ASSAY))
    stated = attrs.evolve(linear(1, 0.01), toxicity=signal(0.01, assay_noise=ASSAY))
    right, wrong = (
        hd.simulate(config(model, brake=None), scenario, rounds=20, trials=1000, keep_rounds=True).record.toxicity > 0.5
        for model in (stated, linear(1, 0.01))
    )
    assert right.mean(axis=0).max() <= 0.05 < wrong.mean(axis=0).max()


@every_model
def test_the_contract_holds(name):
    design = config(assayed(name), covariates=["a", "b", "c"], brake=None)
    testing.check_contract(hd.Trial, design, wrapper=False, examples=5)


@pytest.mark.parametrize("confidence", [hd.Tight(estimation_risk=0.2), hd.Paper(estimation_risk=0.2, context_bound=1)])
def test_an_adversary_gains_nothing_from_the_assay(confidence):
    stated = signal(0.05, assay_noise=0.15)
    design = config(hd.Linear(dim=2, efficacy=stated, toxicity=stated, confidence=confidence), brake=None)
    coverage = testing.adversarial_coverage(design, runs=60, rounds=30, noise=hd.Gaussian(0.05))
    assert coverage.unsafe <= coverage.toxicity_lost
    assert max(coverage.efficacy_lost, coverage.toxicity_lost) <= 0.2 * 60
    assert coverage.overdoses.verdict is testing.Conclusion.HOLDS
