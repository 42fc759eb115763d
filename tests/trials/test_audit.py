import numpy as np
import pytest
from helpers import config, linear

import hpcdose as hd
from hpcdose.trials.audit import evidence_against

TERMS = {"threshold": 1.0, "delta": 0.05}


def log(size, risk=0.03, seed=0):
    rng = np.random.default_rng(seed)
    columns = {
        "dose": rng.choice([1.0, 2.0, 5.0], size),
        "gene": rng.choice(["AA", "aa ", "GG", ""], size),
        "age": rng.uniform(20, 90, size),
    }
    return columns | {"toxicity": np.where(rng.random(size) < (risk(columns) if callable(risk) else risk), 2.0, 0.5)}


def exceeded(audit):
    return [finding.group for finding in audit.findings if finding.verdict is hd.Verdict.EXCEEDED]


def test_a_safe_log_is_compatible_and_counted_right():
    table = log(5000)
    audit = hd.audit(table, by={"gene": None, "age": [50, 70]}, **TERMS)
    assert audit.verdict is hd.Verdict.COMPATIBLE
    assert (audit.overall.patients, audit.overall.overdoses) == (5000, np.sum(table["toxicity"] > 1))
    assert [finding.group.lower().strip() for finding in audit.subgroups] == [
        *("gene: aa", "gene: gg", "gene: missing"),
        *("age: under 50", "age: 50 to under 70", "age: 70 and over"),
    ]
    assert audit.subgroups[-1].patients == np.sum(table["age"] >= 70)
    assert [finding.patients for finding in audit.by_dose] == [np.sum(table["dose"] == dose) for dose in (1, 2, 5)]


def test_it_finds_the_subgroup_or_dose_that_the_overall_rate_hides():
    assert exceeded(hd.audit(log(5000, lambda c: 0.15 * (c["gene"] == "GG")), by="gene", **TERMS))[-1:] == ["gene: GG"]
    design = hd.Config(model=hd.Calibrated(dim=0, start_dose=1), doses=hd.DoseLevels([1, 2, 5]), **TERMS)
    assert exceeded(hd.audit(log(5000, lambda c: 0.12 * (c["dose"] == 5)), design)) == ["dose 5"]


def test_a_designs_groups_are_audited_and_a_dose_as_printed_is_its_level():
    levels = hd.DoseLevels([0.1 * 3, 2 / 3])
    design = hd.Config(model=hd.Calibrated(dim=0, start_dose=0.1 * 3), doses=levels, groups={"age": [50]}, **TERMS)
    audit = hd.audit({"dose": [0.3, 0.666666], "toxicity": [0.5, 0.4], "age": [40, 60]}, design)
    assert [f.group for f in audit.findings[1:]] == ["dose 0.3", "dose 0.666667", "age: under 50", "age: 50 and over"]


def test_looking_after_every_overdose_keeps_the_false_alarm_rate():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(300):
        patients = np.cumsum(rng.geometric(0.05, 100))
        alarms += any(evidence_against(0.05, n, k) >= 5 for k, n in enumerate(patients, 1))
    assert 0 < alarms <= 300 / 5


def test_the_evidence_has_mean_one_at_delta():
    from scipy import stats

    weights = stats.binom.pmf(np.arange(41), 40, 0.05)
    assert weights @ [evidence_against(0.05, 40, k) for k in range(41)] == pytest.approx(1)


def test_more_groups_need_more_evidence():
    few, many = (hd.audit(log(500), by=by, **TERMS) for by in ((), {"age": range(25, 90, 5)}))
    assert many.by_dose[0].needed > few.by_dose[0].needed
    assert sum(1 / finding.needed for finding in many.findings) <= 0.05


def test_rows_that_are_left_out_are_counted():
    table = {"dose": [0, 1, 1, 1, 1], "toxicity": ["", "", 2, 0.5, 9], "source": ["", "", "", "", "history"]}
    audit = hd.audit(table, **TERMS)
    assert (audit.undosed, audit.pending, audit.external, audit.overall.patients, audit.overall.overdoses) == (
        1,
        1,
        1,
        3,
        1,
    )


@pytest.mark.parametrize(
    ("safe", "overdosed", "unknown", "verdict"),
    [
        (0, 0, 1, hd.Verdict.NO_OUTCOMES),
        (1, 0, 99, hd.Verdict.INCONCLUSIVE),
        (2, 0, 0, hd.Verdict.INCONCLUSIVE),
        (0, 5, 50, hd.Verdict.INCONCLUSIVE),
        (3, 3, 0, hd.Verdict.INCONCLUSIVE),
        (20, 0, 0, hd.Verdict.COMPATIBLE),
        (94, 3, 3, hd.Verdict.COMPATIBLE),
        (10, 30, 60, hd.Verdict.EXCEEDED),
    ],
)
@pytest.mark.parametrize("lost", [0, 1])
def test_the_verdict_says_when_there_is_too_little_to_judge(safe, overdosed, unknown, verdict, lost):
    toxicity = np.repeat([0.5, 2, np.nan], [safe, overdosed, unknown])
    audit = hd.audit({"dose": np.ones(len(toxicity)), "toxicity": toxicity, "lost": np.isnan(toxicity) * lost}, **TERMS)
    assert (audit.verdict, audit.lost, audit.pending) == (verdict, unknown * lost, unknown * (1 - lost))


def test_well_patients_who_drop_out_raise_no_false_alarm():
    alarms = 0
    for seed in range(100):
        table = log(1000, 0.05, seed)
        lost = (table["toxicity"] < 1) & (np.random.default_rng([seed, 1]).random(1000) < 0.6)
        table |= {"lost": lost, "toxicity": np.where(lost, np.nan, table["toxicity"])}
        alarms += hd.audit(table, **TERMS).verdict is hd.Verdict.EXCEEDED
    assert alarms <= 5


def test_overdoses_by_overrides_are_counted_beside_the_verdict():
    audit = hd.audit({"dose": [7] * 11, "toxicity": [0.2] + [2.5] * 10, "source": [""] + ["override"] * 10}, **TERMS)
    assert (audit.overall.patients, audit.external, audit.external_overdoses) == (1, 10, 10)


@pytest.mark.parametrize("marks", [{"EVID": [1, 0, 0] * 2}, {"AMT": [25, ".", "."] * 2}, {}])
def test_samples_are_not_counted_as_patients(marks):
    events = {"ID": [1, 1, 1, 2, 2, 2], "TIME": [0, 1, 4] * 2, "DV": [0, 1.5, 0.6, 0, 1.7, 0.8], "dose": [25] * 6}
    with pytest.raises(hd.TableError, match="one row for each dose is needed"):
        hd.audit(events | marks, toxicity="DV", **TERMS)


def test_none_is_a_category_and_float32_is_the_number_that_it_prints_as():
    table = {"dose": [1, 1, 1], "toxicity": np.float32([1.2, 1.2, 1.3]), "drug": ["None", None, "statin"]}
    audit = hd.audit(table, threshold=1.2, delta=0.05, by="drug")
    assert [(f.group, f.overdoses) for f in audit.subgroups] == [
        ("drug: None", 0),
        ("drug: statin", 1),
        ("drug: missing", 0),
    ]


@pytest.mark.parametrize(("power", "note"), [(1, "compatible"), (1.5, "faster"), (0.5, "more slowly")])
def test_the_slope_allows_for_the_covariates(power, note):
    rng = np.random.default_rng(0)
    weight = rng.normal(70, 10, 3000)
    dose = np.exp(0.03 * weight + 0.2 * rng.standard_normal(3000))
    table = {
        "weight": weight,
        "dose": dose,
        "toxicity": dose**power * np.exp(-0.03 * weight + 0.2 * rng.standard_normal(3000)),
    }
    found = hd.audit(table, covariates=["weight"], **TERMS).proportionality
    assert found.low < power < found.high < found.low + 0.1
    assert note in found.note
    assert "name the covariates" in hd.audit(table, **TERMS).proportionality.note


def test_a_policys_own_log_is_not_taken_for_a_flat_curve():
    notes = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        contexts = np.column_stack([np.ones(400), rng.uniform(-1, 1, (400, 2))])
        outcomes = contexts @ [0.7, 0.3, 0.2] + 0.03 * rng.standard_normal(400)
        state, doses = hd.init(config(linear(3))), []
        for rows in np.split(np.arange(400), 40):
            doses.append(dose := hd.decide_many(state, contexts[rows]).dose)
            state = hd.update_many(state, contexts[rows], dose=dose, efficacy=dose, toxicity=dose * outcomes[rows])
        dose = np.concatenate(doses)
        table = {"a": contexts[:, 1], "b": contexts[:, 2], "dose": dose, "toxicity": dose * outcomes}
        notes.append(hd.audit(table, covariates=["a", "b"], **TERMS).proportionality.note)
    assert not any("grows" in note for note in notes)


def test_return_visits_are_not_taken_for_new_patients():
    rng = np.random.default_rng(0)
    sensitivity, first = np.exp(rng.normal(0, 0.5, 100)), rng.uniform(0.2, 1, 100)
    dose = np.concatenate([first, *[0.8 / sensitivity] * 9])  # each patient is then given what they need
    toxicity = dose * np.tile(sensitivity, 10) * np.exp(rng.normal(0, 0.1, 1000))
    table = {"id": np.tile(np.arange(100), 10), "sequence": np.arange(1000), "dose": dose, "toxicity": toxicity}
    found = hd.audit({name: cells[::-1] for name, cells in table.items()}, **TERMS).proportionality
    assert found.slope == pytest.approx(hd.audit({n: c[:100] for n, c in table.items()}, **TERMS).proportionality.slope)
    assert found.low < 1 < found.high


def test_it_says_when_the_slope_cannot_be_known():
    for table, why in (({"dose": np.ones(99)}, "does not vary"), ({"toxicity": np.zeros(99)}, "no logarithm")):
        found = hd.audit(log(99) | table, **TERMS).proportionality
        assert np.isnan(found.slope)
        assert why in found.note


def test_too_many_groups_are_refused():
    with pytest.raises(hd.LimitError, match="points at which to cut"):
        hd.audit(log(5000), by="age", **TERMS)


@pytest.mark.parametrize("toxicity", [[0, 1] * 30, [False, True] * 30, [1] * 60])
def test_yes_or_no_is_refused_unless_a_yes_is_an_overdose(toxicity):
    table = {"dose": [7] * 60, "DLT": toxicity}
    with pytest.raises(hd.TableError, match=r"'DLT'.*threshold of 0\.5"):
        hd.audit(table, toxicity="DLT", **TERMS)
    assert hd.audit(table, toxicity="DLT", threshold=0.5, delta=0.05).overall.overdoses == sum(toxicity)


def test_a_designs_categorical_and_yes_or_no_covariates_are_audited():
    covariates = ["age", "smoker", hd.Categorical("gene", ["GG", "AA"])]
    design = hd.Config(model=hd.Calibrated(dim=3, start_dose=1), covariates=covariates, **TERMS)
    rows = np.arange(400)
    table = {"dose": np.ones(400), "toxicity": np.where(rows < 12, 2, 0.5), "age": rows % 60, "smoker": rows % 2}
    for by in ((), "Gene"):
        audit = hd.audit(table | {"gene": np.where(rows < 20, "AA", "GG")}, design, by=by)
        assert [f.group.lower() for f in audit.subgroups] == ["smoker: 0", "smoker: 1", "gene: aa", "gene: gg"]
        assert [*map(str.lower, exceeded(audit))] == ["gene: aa"]
    assert len(hd.audit(table, design, covariates=()).subgroups) == 2


def test_a_group_whose_unknown_outcomes_could_exceed_delta_holds_back_the_verdict():
    table = {"dose": np.ones(2000), "toxicity": [None] * 30 + [0.5] * 1970, "site": ["a"] * 30 + ["b"] * 1970}
    assert hd.audit(table, **TERMS).verdict is hd.Verdict.COMPATIBLE
    assert hd.audit(table, by="site", **TERMS).verdict is hd.Verdict.INCONCLUSIVE


def test_readings_beyond_a_limit_are_counted():
    found = hd.audit({"dose": [1] * 5, "toxicity": [">30", ">1", "<BLQ", "<1", 0.4]}, **TERMS).overall
    assert (found.patients, found.overdoses, found.unknown) == (5, 2, 0)


@pytest.mark.parametrize("code", [-99, -1, -99.9])
def test_a_code_for_a_missing_reading_is_not_counted_as_safe(code):
    with pytest.raises(hd.TableError, match=r"row 1.*code for a missing reading"):
        hd.audit({"dose": [1] * 3, "toxicity": [0.4, code, -0.02]}, **TERMS)


def test_counting_needs_neither_ids_nor_an_order():
    design = hd.Config(model=hd.Calibrated(dim=0, start_dose=1), patient="mrn", order="Clinic date", **TERMS)
    table = {"dose": [1] * 3, "toxicity": [0.4, 2, 0.3], "id": ["a", "A", "a"], "date": ["soon", "", "01/02/2026"]}
    again = {"id": ["A"] * 3, "dose": [1] * 3, "toxicity": [0.4, 0.4, 2]}
    assert hd.audit(again, **TERMS).overall.patients == 3
    with pytest.raises(hd.TableError, match="row 1 is a copy of row 0"):
        hd.audit(again | {"date": ["2026-01-05"] * 3}, **TERMS)
    for found in (hd.audit(table, **TERMS), hd.audit(table, design), hd.audit(table | {"mrn": [7] * 3}, design)):
        assert found.overall.overdoses == 1
