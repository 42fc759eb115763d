"""Toxicity as a yes or a no, in cohorts of three."""

import attrs
import numpy as np
import pytest

import hpcdose as hd

LEVELS = [10, 12, 15, 30, 45, 50]  # some are within a doubling of the last but one
DESIGN = hd.Config(
    model=hd.Calibrated(dim=0, start_dose=10, scale=hd.Scale.YES_NO),
    threshold=0.5,
    delta=0.36,
    doses=hd.DoseLevels(LEVELS),
)
RISKS = {
    "safe": [0.01, 0.02, 0.03, 0.05, 0.08, 0.1],
    "rising": [0.05, 0.08, 0.12, 0.3, 0.55, 0.65],
    "steep": [0.1, 0.3, 0.6, 0.8, 0.9, 0.95],
    "toxic": [0.7, 0.8, 0.85, 0.9, 0.95, 0.99],
}


def cohorts_of(name, rounds=36):
    """For each trial and cohort: the level from 1, or 0 for no dose; the toxicities; and the reason."""
    scenario = hd.Risks(doses=LEVELS, risks=RISKS[name])
    record = hd.simulate(DESIGN, scenario, rounds=rounds, trials=500, cohort=3, keep_rounds=True).record
    levels = np.searchsorted(LEVELS, record.dose[:, ::3], side="right")
    return levels, record.toxicity.reshape(500, -1, 3).sum(2), record.reason[:, ::3]


@pytest.mark.parametrize("name", RISKS)
def test_no_level_is_skipped_and_none_is_gained_after_too_many_toxicities(name):
    levels, toxicities, _ = cohorts_of(name)
    assert (levels[:, 0] == 1).all()
    assert (levels[:, 1:] <= np.maximum.accumulate(levels, axis=1)[:, :-1] + 1).all()
    assert (np.diff(levels)[toxicities[:, :-1] >= 2] <= 0).all()


@pytest.mark.parametrize(("name", "right"), [("safe", 6), ("rising", 4), ("steep", 2)])
def test_a_trial_ends_at_the_right_level_or_the_one_below(name, right):
    table = hd.simulate(DESIGN, hd.Risks(doses=LEVELS, risks=RISKS[name]), rounds=36, trials=500, cohort=3).by_level
    shares = [line.final.mean for line in table["everyone"].values()]  # the first is of no dose
    assert shares[right] > 0.4
    assert shares[right] + shares[right - 1] > 0.7


def test_a_toxic_lowest_level_stops_the_trial_for_good():
    levels, _, reasons = cohorts_of("toxic", rounds=300)
    has_stopped = np.logical_or.accumulate(reasons == hd.Reason.LOWEST_LEVEL_TOXIC, axis=1)
    assert has_stopped[:, 11].mean() > 0.95
    assert has_stopped[:, -1].all()
    assert not levels[has_stopped].any()
    assert (cohorts_of("rising")[2] == hd.Reason.LOWEST_LEVEL_TOXIC).mean() < 0.01


def test_each_group_gets_its_own_level():
    risks = {"robust": [0.02, 0.03, 0.06, 0.27, 0.55, 0.65], "frail": [0.12, 0.27, 0.55, 0.8, 0.9, 0.95]}
    design = attrs.evolve(DESIGN, model=attrs.evolve(DESIGN.model, dim=1))
    tables = hd.simulate(design, hd.Risks(doses=LEVELS, risks=risks), rounds=60, trials=500).by_level
    for group, right in ("robust", 30), ("frail", 12):
        assert max(tables[group], key=lambda level, group=group: tables[group][level].final.mean) == right


def test_the_default_scale_refuses_a_run_of_zeros_and_ones():
    amounts = attrs.evolve(DESIGN, model=attrs.evolve(DESIGN.model, scale=hd.Scale.LOG))
    trial, state = hd.Trial(amounts), hd.init(amounts)
    learner = hd.jit.thaw(state)
    for report in (
        lambda flag: trial.report(trial.decide([]), dose=10, toxicity=flag),
        lambda flag: hd.jit.update(learner, np.zeros(0), 10.0, toxicity=flag),
    ):
        with pytest.raises(hd.OutcomeError, match=r"Scale\.YES_NO"):
            list(map(report, [0.0, 0.0, 1.0, 0.0, 1.0, 0.0]))
    with pytest.raises(hd.DosingError, match=r"Scale\.YES_NO"):
        hd.update_many(state, np.zeros((6, 0)), dose=10, toxicity=[0, 0, 1, 0, 1, 0])


@pytest.mark.parametrize(("toxicities", "stops"), [([1, 1, 1], True), ([1, 0, 1], False), ([1, 0, 1, 1, 1, 1], True)])
@pytest.mark.parametrize("delta", [0.25, 0.3, 0.36])
def test_a_plain_count_at_the_lowest_level_stops_the_trial(toxicities, stops, delta):
    state = hd.init(attrs.evolve(DESIGN, delta=delta))
    for toxicity in toxicities:
        state = hd.update(state, [], dose=10, toxicity=toxicity)
    assert (hd.decide(state, []).reason is hd.Reason.LOWEST_LEVEL_TOXIC) == stops
