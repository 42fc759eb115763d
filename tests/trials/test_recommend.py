import numpy as np
import pytest
from helpers import config, linear, patients

import hpcdose as hd

NAMES = ["a", "b", "c"]
NEW = dict(zip(NAMES, patients(4, seed=1)[0].T, strict=True))


def record(count=12, **changes):
    contexts, efficacy, toxicity = patients(count)
    columns = dict(zip(NAMES, contexts.T, strict=True)) | {
        "dose": np.full(count, 0.5),
        "efficacy": efficacy / 2,
        "toxicity": toxicity / 2,
    }
    columns = {name: list(column) for name, column in columns.items()}
    for name, cells in changes.items():
        columns[name] = [cells.get(row, columns.get(name, [""] * count)[row]) for row in range(count)]
    return columns


def learnt_from(design, table, rows, **options):
    kept = {name: [column[row] for row in rows] for name, column in table.items()}
    return hd.update_many(hd.init(design), kept, dose="dose", efficacy="efficacy", toxicity="toxicity", **options)


def test_the_same_inputs_give_the_same_answer(model):
    design = config(model, covariates=NAMES)
    first, second = (hd.recommend(design, record(), NEW) for _ in range(2))
    assert first.state == learnt_from(design, record(), range(12))
    assert list(first.decisions) == list(second.decisions)
    assert len(hd.recommend(design, record(0), NEW).decisions) == 4


def test_every_model_learns_up_to_the_first_pending_row(model):
    design, table = config(model, covariates=NAMES), record(toxicity={5: None, 8: ""})
    advice = hd.recommend(design, table, NEW)
    assert (list(advice.waiting_for), list(advice.held_back)) == ([5, 8], [6, 7, 9, 10, 11])
    expected = learnt_from(design, table, range(5))
    if isinstance(model, hd.Calibrated):  # whose state also counts the results that wait
        assert (advice.state.fit.effects, advice.state.fit.curve) == (expected.fit.effects, expected.fit.curve)
        assert advice.state.counts == expected.counts
    else:
        assert advice.state == expected


def test_only_the_calibrated_model_does_without_efficacy(model):
    advice = hd.recommend(config(model, covariates=NAMES), record(efficacy={8: ""}), NEW)
    assert list(advice.waiting_for) == ([] if isinstance(model, hd.Calibrated) else [8])


def test_zero_doses_lost_outcomes_and_sources():
    blank = {2: "", 4: "NA"}
    table = record(
        dose={2: 0}, toxicity=blank, efficacy=blank, lost={4: "Yes"}, source={0: "history", 1: "Override", 3: "policy"}
    )
    advice = hd.recommend(config(covariates=NAMES), table, NEW)
    assert (list(advice.waiting_for), list(advice.lost)) == ([], [4])
    assert advice.state.counts == hd.Counts(patients=11, dosed=10, policy_dosed=8, overdoses=0)


def test_a_pending_row_does_not_hide_overdoses_from_the_brake():
    advice = hd.recommend(config(covariates=NAMES), record(toxicity={0: None} | dict.fromkeys(range(1, 12), 9)), NEW)
    assert (advice.decisions.reason == hd.Reason.BRAKE).all()
    assert list(advice.unlearnt_overdoses) == list(range(1, 12))


def test_a_misnamed_column_is_reported():
    assert hd.recommend(config(covariates=NAMES, patient=False), record(sorce={}), NEW).unused_columns == ("sorce",)


def test_late_high_toxicities_cannot_raise_a_dose():
    rng, design = np.random.default_rng(0), config(linear(1, noise=1.0), covariates=["a"], brake=None)
    harm = 0.1 * (0.8 + rng.standard_normal(600))
    arrived = np.where((harm > 0.08) & (np.arange(600) >= 300), np.nan, harm)
    table = {"a": np.ones(600), "dose": np.full(600, 0.1), "efficacy": np.full(600, 0.1), "toxicity": arrived}
    safe = 0.5 / (0.8 + hd.SubGaussian(1).margin(0.05))
    assert hd.recommend(design, table, {"a": [1]}).decisions.dose[0] <= safe
    hasty = learnt_from(design, table, np.flatnonzero(~np.isnan(arrived)))
    assert hd.decide(hasty, [1]).dose > safe, "using whatever has arrived is what goes wrong"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dose": {3: ""}}, "'dose', row 3.*missing"),
        ({"dose": {9: 7}, "toxicity": {1: ""}}, "'dose', row 9.*check its unit"),
        ({"dose": {3: 0}}, "row 3.*baseline"),
        ({"toxicity": {3: "high"}}, "'toxicity', row 3.*not a number"),
        ({"source": {3: "histroy"}}, "did you mean 'history'"),
        ({"lost": {3: "yes"}}, "'lost', row 3.*has its outcome"),
    ],
)
def test_a_bad_record_names_its_cell(changes, message):
    with pytest.raises(hd.DosingError, match=message):
        hd.recommend(config(covariates=NAMES), record(**changes), NEW)


@pytest.mark.parametrize("name", ["recommended_dose", "Recommended Dose"])
def test_a_dose_above_the_recommended_one_is_an_override(name):
    design = config(covariates=NAMES)
    table = record(source={}, **{name: {0: 0.25, 1: 0.499999, 2: 1, 3: "held", 4: 0}})
    marked = record(source={0: "override", 4: "override"})
    assert hd.recommend(design, table, NEW).state == hd.recommend(design, marked, NEW).state
    assert hd.audit(table, design).external == 2


@pytest.mark.parametrize("slip", [150, 0.00015])
def test_a_far_reading_is_named(slip):
    design = config(hd.Calibrated(dim=3, start_dose=0.25), covariates=NAMES)
    assert hd.recommend(design, record(toxicity={2: 0.6}), NEW).warnings == ()
    [warning] = hd.recommend(design, record(toxicity={2: slip}), NEW).warnings
    assert f"row 2: 'toxicity' is {slip}, far from" in warning


def test_a_reading_below_a_limit_is_not_taken_for_a_pending_one():
    design = config(hd.Calibrated(dim=3, start_dose=0.25, detection_limit=0.01), covariates=NAMES)
    advice = hd.recommend(design, record(toxicity={1: "BLQ", 2: "<LLOQ", 3: "<0.01", 4: 0}), NEW)
    assert list(advice.zero_readings) == [4]
