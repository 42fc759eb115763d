import json
import tracemalloc
import types

import attrs
import numpy as np
import pytest
from helpers import MODELS, config, linear, smooth

import hpcdose as hd

SPHERE = hd.Sphere(dim=3, noise=hd.Gaussian(0.1))


def test_a_seed_gives_one_result_on_any_number_of_workers():
    def run(seed, workers):
        result = hd.simulate(config(MODELS["thompson"]), SPHERE, rounds=300, trials=70, seed=seed, workers=workers)
        return result.totals, result.so_far.regret.error.tobytes()

    assert run(0, 1) == run(0, 2) == run(0, 5) != run(1, 2)


def test_designs_meet_the_same_patients_whatever_else_runs():
    design = config(MODELS["thompson"])
    alone = hd.simulate(design, SPHERE, rounds=50, trials=3)
    designs = {"first": design, "second": design, "oracle": hd.Oracle(design), "fixed": hd.FixedDose(design, dose=0.3)}
    together = hd.simulate(designs, SPHERE, rounds=50, trials=3)
    assert together["second"].totals == alone.totals
    assert together["oracle"].regret == hd.Estimate(mean=0, error=0)
    assert together["fixed"].dose == hd.Estimate(mean=pytest.approx(0.3), error=0)


@pytest.mark.parametrize(("rounds", "trials", "cohort"), [(40, 50, 1), (41, 900, 4), (20_003, 3, 1)])
def test_summaries_match_the_record(rounds, trials, cohort):
    design, scenario = config(MODELS["calibrated"], threshold=1.0), hd.LogNormal(dim=3)
    result = hd.simulate(design, scenario, rounds=rounds, trials=trials, cohort=cohort, keep_rounds=True)
    record, ends = result.record, result.so_far.rounds
    metrics = {
        "regret": record.oracle_dose - record.dose,
        "efficacy": record.efficacy,
        "dose": record.dose,
        "dosed_rate": record.dose > 0,
        "overdose_rate": record.toxicity > 1,
        "underdose_rate": record.dose < 0.8 * record.oracle_dose,
    }
    for name, values in metrics.items():
        sums = values.cumsum(axis=1)[:, ends - 1]
        so_far = sums if name == "regret" else sums / ends
        by_round = np.diff(sums, prepend=0) / np.diff(ends, prepend=0)
        for series, expected in ((getattr(result.so_far, name), so_far), (getattr(result.by_round, name), by_round)):
            np.testing.assert_allclose(series.mean, expected.mean(axis=0), atol=1e-9)
            np.testing.assert_allclose(series.error, expected.std(axis=0, ddof=1) / np.sqrt(trials), atol=1e-7)
        assert getattr(result, name) == getattr(result.so_far, name)[-1]
    assert result.worst_cohort.mean == result.by_round.overdose_rate.mean.max()
    assert result.overdose_rate_dosed.mean == pytest.approx(np.mean(record.toxicity[record.dose > 0] > 1))
    overdosed = record.toxicity > 1
    assert result.any_overdose.mean == pytest.approx(overdosed.any(axis=1).mean())
    assert result.overdose_size.mean == pytest.approx(record.toxicity[overdosed].mean())
    assert result.severe_overdose_rate.mean == pytest.approx(np.mean(record.toxicity > 2))
    assert sum(band.share for band in result.by_dose) == pytest.approx(1)
    for band in result.by_dose:
        inside = (record.dose > band.low) & (record.dose <= band.high) if band.high else record.dose == 0
        assert (band.share, band.overdose_rate) == pytest.approx((inside.mean(), overdosed[inside].mean()))
    assert result.dose_quantile(0.5) == pytest.approx(np.median(record.dose), abs=1 / 200)


def test_subgroups_count_their_own_patients():
    everyone, first = np.ones(4, bool), np.arange(4) < 2
    table = hd.Replay(
        contexts=np.zeros((4, 3)), toxicity=[9, 0.1, 0.1, 9], shuffle=True, groups={"first": first, "all": everyone}
    )
    result = hd.simulate(hd.FixedDose(config(), dose=1), table, rounds=3, trials=200, keep_rounds=True)
    assert attrs.astuple(result.subgroups["all"]) == pytest.approx(attrs.astuple(result.overdose_rate))
    assert result.subgroups["first"].mean == pytest.approx(0.5, abs=0.06)
    assert set((result.record.toxicity > 1).sum(axis=1)) == {1, 2}, "patients are drawn without replacement"


@pytest.mark.parametrize(("cohort", "wait", "extra"), [(1, 0, 0), (3, 0, 0), (1, 4, 0), (4, 2, 9)])
@pytest.mark.parametrize("response", [hd.Response(), hd.Response(toxicity=hd.Power(2))])
def test_a_custom_policy_gets_its_outcomes_when_a_model_would(cohort, wait, extra, response):
    design, scenario = config(threshold=0.3, brake=None), attrs.evolve(SPHERE, response=response)
    options = {"rounds": 41, "trials": 20, "cohort": cohort, "delay": hd.Delay(wait, extra=extra, above=0.1)}
    results = hd.simulate(
        {"ours": design, "theirs": hd.Custom(design, policy=hd)}, scenario, keep_rounds=True, **options
    )
    for name in ("dose", "efficacy", "toxicity", "reason"):
        np.testing.assert_array_equal(*(getattr(result.record, name) for result in results.values()))


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.SFC64, np.random.Philox, np.random.MT19937])
@pytest.mark.parametrize("rounds", [5000, 30_000, 50_000])  # drawn by NumPy, and in the kernel
def test_a_scenario_draws_numpys_own_stream(bits, rounds):
    ours, numpys = np.random.Generator(bits(3)), np.random.Generator(bits(3))
    contexts = np.vstack([block.contexts for block in hd.LogNormal(dim=3).draw(ours, 1, rounds)])
    truths_then_rows = numpys.standard_normal(6 + rounds * 5)
    np.testing.assert_allclose(contexts, truths_then_rows[6:].reshape(-1, 5)[:, :3], rtol=1e-15)
    assert ours.random() == numpys.random()


def test_the_sphere_is_the_papers_scenario():
    scenario = hd.Sphere(dim=4, noise=hd.Gaussian(0.5), correlation=0.8)
    (block,) = scenario.draw(np.random.default_rng(0), 2, 5000)
    np.testing.assert_allclose(np.linalg.norm(block.contexts, axis=1), 1)
    means = block.mean_efficacy, block.true_bound(config()) - hd.SubGaussian(0.1).margin(0.05)
    first, second = (
        np.linalg.lstsq(block.contexts[rows], means[1][rows])[0] for rows in (slice(5000), slice(5000, None))
    )
    assert np.linalg.norm([first, second], axis=1) == pytest.approx(1)
    assert abs(first @ second) < 0.999
    noises = block.efficacy - means[0], block.toxicity - means[1]
    np.testing.assert_allclose(np.cov(noises), [[0.25, 0.2], [0.2, 0.25]], atol=0.01)


def test_a_wrong_model_overdoses_where_the_right_one_does_not():
    designs = {"linear": config(linear(2), brake=None), "smooth": config(smooth(2, covariance=hd.RBF(0.5)))}
    results = hd.simulate(designs, hd.Bump(dim=2, noise=hd.Gaussian(0.1)), rounds=300, trials=20)
    right, wrong = (results[name].subgroups["near the toxic peak"].mean for name in ("smooth", "linear"))
    assert right < 0.01 < 0.05 < wrong


def test_outcomes_follow_the_scenarios_own_curve_and_unit():
    response = hd.Response(full_dose=70, toxicity=hd.Power(2))
    table = hd.Replay(contexts=np.zeros((1, 3)), toxicity=[8.0], efficacy=[7.0], response=response)
    design = config(doses=hd.DoseRange(35))
    record = hd.simulate(hd.FixedDose(design, dose=7), table, keep_rounds=True).record
    assert (record.toxicity.item(), record.efficacy.item(), record.oracle_dose.item()) == pytest.approx(
        (0.08, 0.7, 17.5)
    )
    with pytest.raises(hd.ConfigError, match="full_dose"):
        hd.simulate({"a": design, "b": config()}, SPHERE, rounds=5)


def test_a_result_records_its_settings():
    settings = json.loads(json.dumps(hd.simulate(config(), SPHERE, rounds=5, seed=9).as_dict(), allow_nan=False))[
        "settings"
    ]
    assert (settings["version"], settings["seed"], settings["scenario"]["dim"]) == (hd.__version__, 9, 3)
    assert settings["design"]["model"]["toxicity"]["noise"] == {"kind": "sub_gaussian", "scale": 0.1}


def test_memory_grows_with_neither_trials_nor_rounds():
    def peak(trials, rounds):
        tracemalloc.start()
        hd.simulate(config(), SPHERE, rounds=rounds, trials=trials, workers=1)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(1, 1)  # compiles
    assert peak(300_000, 40) < 1.2 * peak(30_000, 40)
    assert peak(1, 5_000_000) < 1.2 * peak(1, 500_000)


def block_of(size, **changes):
    return hd.Patients(
        **{"contexts": np.zeros((size, 3)), "efficacy": np.ones(size), "toxicity": np.ones(size)} | changes
    )


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda *_: [block_of(4)], "too few"),
        (lambda *_: [block_of(6)], "too many"),
        (lambda *_: [(1, 2)], "must yield Patients"),
        (lambda *_: [block_of(5, toxicity=np.full(5, np.nan))], "finite number"),
        (lambda *_: [block_of(5, toxicity=[1])], "as many values"),
        (lambda *_: [block_of(5, contexts=np.full((5, 3), np.nan))], "patient 1 of a simulated trial"),
        (lambda *_: [block_of(5, contexts=np.zeros((5, 2)))], "got 2 values for dim=3"),
        (lambda *_: [block_of(2), block_of(3, groups={"a": np.ones(3, bool)})], "groups changed"),
    ],
)
def test_a_bad_scenario_is_a_typed_error(draw, message):
    with pytest.raises(hd.DosingError, match=message):
        hd.simulate(config(), types.SimpleNamespace(draw=draw), rounds=5)


def test_a_users_nan_dose_is_refused():
    policy = types.SimpleNamespace(
        init=hd.init, update=hd.update, decide=lambda *_, rng: types.SimpleNamespace(dose=np.nan)
    )
    with pytest.raises(hd.OutcomeError, match="your policy's decide"):
        hd.simulate(hd.Custom(config(), policy=policy), SPHERE, rounds=5)


def test_the_plot_draws_each_design_and_the_bound(tmp_path):
    results = hd.simulate({r"_$\bad$": config(MODELS["paper"]), "tight": config()}, SPHERE, rounds=200, trials=3)
    figure = hd.plot(results, tmp_path / "figure.png")
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels == [r"_$\bad$", r"regret bound for _$\bad$", "tight", "δ = 0.05"]
    np.testing.assert_array_equal(figure.axes[0].lines[-1].get_ydata(), results["tight"].so_far.regret.mean)
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
