"""`Config(groups=)` through each interface, and the words for the group that withheld a dose."""

import numpy as np
import pytest
from helpers import config, linear

import hpcdose as hd

COVARIATES = [hd.Numeric("age", centre=60, scale=10), "smoker", hd.Categorical("gene", ["GG", "AG", "AA"])]
DESIGN = config(
    hd.Calibrated(dim=4, start_dose=0.1),
    threshold=1,
    brake=None,
    covariates=COVARIATES,
    groups={"age": [50, 70], "site": None, "weight": [100]},
)


def people(rng):
    choices = {
        "age": [40, 60, 80],
        "smoker": [0, 1],
        "gene": ["GG", "AG", "AA"],
        "site": ["North", 2, "East"],
        "weight": [70, 120],
    }
    while True:
        yield {name: values[rng.integers(len(values))] for name, values in choices.items()}


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("age", 60, "age: from 50, under 70"),
        ("smoker", 0, "smoker: 0"),
        ("gene", "GG", "gene: GG"),
        ("gene", "AA", "gene: AA"),
        ("site", "North", "site: North"),
        ("site", 2, "site: 2"),
        ("weight", 120, "weight: from 100"),
    ],
)
def test_a_withheld_dose_names_its_group(column, value, words, tmp_path):
    trial, arrivals = hd.Trial(DESIGN), people(np.random.default_rng(0))
    members = (person | {column: value} for person in arrivals)
    while (visit := trial.decide(member := next(members))).decision.reason is not hd.Reason.WITHHELD:
        trial.report(visit, toxicity=1.01 * bool(visit.dose))
        for other in (person for _, person in zip(range(150), arrivals, strict=False) if person[column] != value):
            visit = trial.decide(other)
            trial.report(visit, toxicity=0.5 * visit.dose)
    assert visit.decision.cause == f"too many overdoses among {words}"

    trial.record.save(tmp_path / "record.csv")
    advice = hd.recommend(DESIGN, tmp_path / "record.csv", [member])
    assert advice.state == trial.state
    decisions = advice.decisions[0], hd.decide(trial.state, member), hd.decide_many(trial.state, [member])[0]
    assert {decision.cause for decision in decisions} == {trial.decide(member).decision.cause}


def test_a_bare_array_needs_a_number_for_each_column_of_groups():
    state = hd.init(config(hd.Calibrated(dim=1, start_dose=0.1), groups="site"))
    assert hd.decide(state, [70, 3]).dose == 0.1
    with pytest.raises(hd.ContextError, match=r"a number for each of .*site"):
        hd.decide(state, [70])


@pytest.mark.parametrize("site", [-1, 0.5, 1e-7, 12])
def test_a_number_is_one_group_in_an_array_a_row_and_a_record(site):
    design = config(hd.Calibrated(dim=1, start_dose=0.1), covariates=["a"], groups="site")
    by_array, by_name = hd.Trial(design), hd.Trial(design)
    for trial, context in ((by_array, [2, site]), (by_name, {"a": 2, "site": site})):
        trial.report(trial.decide(context), toxicity=0.6)
    assert by_array.state == by_name.state == hd.Trial(design, by_array.record).state


def test_a_promise_to_each_patient_needs_no_groups():
    assert hd.decide(hd.init(config(linear(1), groups="site")), [1]) == hd.decide(hd.init(config(linear(1))), [1])
