"""Simulated patients who return."""

import types

import attrs
import numpy as np
import pytest
from helpers import config

import hpcdose as hd

FIXED = hd.FixedDose(config(hd.Calibrated(dim=1, start_dose=0.1), threshold=1), dose=0.4)


def run(scenario, **options):
    return hd.simulate(FIXED, scenario, keep_rounds=True, **options)


def test_each_patient_returns_after_so_many_new_ones():
    record = run(hd.Visits(hd.LogNormal(dim=1), visits=3, apart=2), rounds=15, trials=40).record
    assert record.patient[-1].tolist() == [0, 1, 2, 0, 3, 1, 4, 2, 0, 3, 1, 4, 2, 3, 4]
    for patient in range(5):
        own = record.patient[0] == patient
        assert (record.visit[:, own] == [1, 2, 3]).all()
        assert not np.ptp(record.toxicity[:, own], axis=1).any()
        assert not np.ptp(record.contexts[:, own], axis=1).any()
    assert len(np.unique(record.toxicity)) == 5 * 40


def test_variation_passes_and_drift_lasts():
    scenario = hd.Visits(hd.LogNormal(dim=1), visits=4, variation=0.2, drift=0.1, trend=0.05)
    logs = np.log(run(scenario, rounds=40_000).record.toxicity).reshape(-1, 4)
    changes = logs[:, 1:] - logs[:, :1]
    np.testing.assert_allclose(changes.mean(axis=0), [0.05, 0.1, 0.15], atol=0.01)
    np.testing.assert_allclose(changes.var(axis=0), 2 * 0.04 + 0.01 * np.arange(1, 4), rtol=0.04)
    assert hd.simulate(hd.Oracle(FIXED.config), scenario, rounds=40_000).overdose_rate.mean == pytest.approx(
        0.05, abs=0.005
    )


@pytest.mark.parametrize("rounds", [30, 20_000])
@pytest.mark.parametrize("kind", ["fixed", "model", "policy"])
def test_a_reading_answers_to_the_exposure_even_after_a_zero_dose(kind, rounds):
    def decide(state, x, rng):
        return types.SimpleNamespace(dose=rng.choice([0.0, 0.3]))

    policy = types.SimpleNamespace(init=lambda _: None, decide=decide, update=lambda *_, **__: None)
    design = {"fixed": FIXED, "model": FIXED.config, "policy": hd.Custom(FIXED.config, policy=policy)}[kind]
    clinic = hd.Visits(hd.LogNormal(dim=1), visits=5, apart=2, variation=0.1)
    options = {"rounds": rounds, "trials": 40 if rounds == 30 else 1}
    per_dose = run(clinic, **options).record.toxicity / FIXED.dose
    record = hd.simulate(design, attrs.evolve(clinic, carry_over=0.6), keep_rounds=True, **options).record
    for who, doses, slopes, readings in zip(record.patient, record.dose, per_dose, record.toxicity, strict=True):
        exposure, expected = np.zeros(rounds), []
        for patient, dose, slope in zip(who, doses, slopes, strict=True):
            exposure[patient] = 0.6 * exposure[patient] + 0.4 * dose
            expected.append(slope * exposure[patient])
        np.testing.assert_allclose(readings, expected, rtol=1e-12)


@pytest.mark.parametrize(("rounds", "trials"), [(23, 100), (20_001, 2)])
def test_results_by_visit_match_the_record(rounds, trials):
    result = run(hd.Visits(hd.LogNormal(dim=1), visits=4, apart=3, variation=0.3), rounds=rounds, trials=trials)
    record, overdosed = result.record, result.record.toxicity > 1
    assert result.by_visit.rounds.tolist() == [1, 2, 3, 4]
    for visit in range(4):
        rates = np.mean(overdosed, axis=1, where=record.visit == visit + 1)
        expected = rates.mean(), rates.std(ddof=1) / np.sqrt(trials)
        estimate = result.by_visit.overdose_rate[visit]
        assert (estimate.mean, estimate.error) == pytest.approx(expected)
    counts = np.array([np.bincount(who, hits) for who, hits in zip(record.patient, overdosed, strict=True)])
    for times in (1, 2, 3, 5):
        assert result.overdosed_at_least(times).mean == pytest.approx(np.mean(counts >= times))
    assert result.repeat_overdose_rate == result.overdosed_at_least(2)
    assert result.subgroups["visit: return"].mean == pytest.approx(overdosed[record.visit > 1].mean())


@pytest.mark.parametrize("apart", [0, 2])
def test_a_shuffle_keeps_each_patients_own_order(apart):
    names = [*"abacbadda"]
    table = hd.Replay(contexts=np.arange(9)[:, None], toxicity=np.ones(9), patient=names, shuffle=True, apart=apart)
    record = run(table, trials=50).record
    own_rows = sorted([row for row in range(9) if names[row] == name] for name in "abcd")
    for rows, who in zip(record.contexts[..., 0], record.patient, strict=True):
        assert sorted(rows[who == patient].tolist() for patient in range(4)) == own_rows
    assert set(record.contexts[:, 0, 0]) == {0, 1, 3, 6}


def test_each_rows_own_dose_is_scaled_to_the_dose_given():
    design = config(hd.Calibrated(dim=1, start_dose=1), doses=hd.DoseRange(40), covariates=["age"])
    table = {"age": [30, 40], "dose": [5, 20], "toxicity": [3.0, 8.0]}
    squared = hd.Response(toxicity=hd.Power(2))
    result = hd.replay(hd.FixedDose(design, dose=10), table, dose="dose", response=squared, keep_rounds=True)
    assert result.record.toxicity[0] == pytest.approx([12, 2])
    with pytest.raises(hd.TableError, match="dose='dose'"):
        hd.replay(design, table)
    with pytest.raises(hd.OutcomeError, match="row 1: only a dose above zero"):
        hd.replay(design, table | {"dose": [5, 0]}, dose="dose")


@pytest.mark.parametrize("who", [[0, 2], [-1, 0], [0.5, 1]])
def test_a_bad_patient_number_is_refused(who):
    def draw(*_):
        yield hd.Patients(contexts=np.zeros((2, 1)), efficacy=[1, 1], toxicity=[1, 1], patient=who)

    with pytest.raises(hd.ConfigError, match="number each trial's patients"):
        run(types.SimpleNamespace(draw=draw), rounds=2)


def test_a_table_of_visits_is_played_in_date_order_as_a_trial_would():
    design = config(hd.Calibrated(dim=1, start_dose=0.2), threshold=1, covariates=["age"], patient="id")
    rng = np.random.default_rng(0)
    who, dates = rng.choice([*"abcdef"], 40), np.datetime64("2020-01-01") + rng.permutation(40)
    table = {"id": who, "date": dates, "age": rng.uniform(20, 80, 40), "toxicity": rng.lognormal(1, 0.5, 40)}
    trial, doses = hd.Trial(design), []
    for row in np.argsort(dates):
        visit = trial.decide({"age": table["age"][row]}, patient=str(who[row]))
        trial.report(visit, toxicity=visit.dose * table["toxicity"][row], efficacy=visit.dose)
        doses.append(visit.dose)
    assert hd.replay(design, table, keep_rounds=True).record.dose[0].tolist() == doses
    with pytest.raises(hd.TableError, match="the patient is missing"):
        hd.replay(design, table | {"id": ["", *who[1:]]})


def test_a_replay_follows_the_designs_order_and_never_guesses_it():
    design = config(hd.Calibrated(dim=1, start_dose=0.2), threshold=1, covariates=["age"])
    table = {"who": [*"aba"], "seen": ["2020-03-01", "2020-01-01", "2020-02-01"], "age": [3, 1, 2], "toxicity": [2] * 3}

    def ages(**settings):
        baseline = hd.FixedDose(attrs.evolve(design, **settings), dose=0.1)
        return hd.replay(baseline, table, keep_rounds=True).record.contexts.ravel().tolist()

    assert ages(order="seen") == ages(order="seen", patient="who") == [1, 2, 3]
    assert ages() == ages(patient=False) == ages(order="rows", patient="who") == [3, 1, 2]
    with pytest.raises(hd.TableError, match='order = "seen"'):
        ages(patient="who")


def test_a_designs_groups_are_reported_beside_a_design_that_has_none():
    plain = config(hd.Calibrated(dim=1, start_dose=0.2), threshold=1, covariates=["age"])
    table = {"age": np.arange(30) % 7, "site": [*"xyz"] * 10, "toxicity": 2 + np.arange(30) % 3}
    results = hd.replay({"plain": plain, "grouped": attrs.evolve(plain, groups="site")}, table)
    assert [*results["grouped"].subgroups] == ["site: x", "site: y", "site: z"]
    assert results["plain"].totals == hd.replay(plain, table).totals


def test_a_design_with_no_patient_column_is_not_told_the_ids_of_another():
    unnamed = config(hd.Calibrated(dim=1, start_dose=0.2), threshold=1, covariates=["age"])
    who, own = np.arange(60) % 6, np.random.default_rng(0).lognormal(1, 0.5, 6)
    table = {"id": who, "age": 50 + np.arange(60) / 60, "toxicity": own[who]}
    results = hd.replay({"unnamed": unnamed, "named": attrs.evolve(unnamed, patient="id")}, table)
    assert results["unnamed"].dose == hd.replay(unnamed, table).dose != results["named"].dose
    assert results["unnamed"].by_visit is not None


@pytest.mark.parametrize("timing", [{}, {"cohort": 3, "delay": hd.Delay(2, extra=5)}])
def test_a_trial_as_a_custom_policy_gives_the_configs_own_doses(timing):
    design, clinic = config(hd.Calibrated(dim=1, start_dose=0.2), threshold=1), hd.LogNormal(dim=1)
    designs = {"config": design, "trial": hd.Custom(design, policy=hd.Trial)}
    scenario = hd.Visits(clinic, visits=3, apart=2, variation=0.2)
    ours, theirs = hd.simulate(designs, scenario, rounds=45, trials=40, keep_rounds=True, **timing).values()
    np.testing.assert_array_equal(theirs.record.dose, ours.record.dose)
    np.testing.assert_array_equal(theirs.record.reason, ours.record.reason)
