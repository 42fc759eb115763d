import numpy as np
import pytest

import hpcdose as hd
from hpcdose.trials.auditing import evidence_against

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


def test_no_outcome_gives_no_verdict_and_lost_rows_dilute_nothing():
    assert hd.audit({"dose": [1], "toxicity": [""]}, **TERMS).verdict is hd.Verdict.NO_OUTCOMES
    audit = hd.audit({"dose": [1] * 55, "toxicity": [9] * 5 + [""] * 50, "lost": [0] * 5 + [1] * 50}, **TERMS)
    assert (audit.verdict, audit.lost, audit.overall.rate) == (hd.Verdict.EXCEEDED, 50, 1)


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
    assert hd.audit(table, **TERMS).proportionality.high < power - 0.5


def test_it_says_when_the_slope_cannot_be_known():
    for table, why in (({"dose": np.ones(99)}, "does not vary"), ({"toxicity": np.zeros(99)}, "no logarithm")):
        found = hd.audit(log(99) | table, **TERMS).proportionality
        assert np.isnan(found.slope)
        assert why in found.note


def test_too_many_groups_are_refused():
    with pytest.raises(hd.LimitError, match="points at which to cut"):
        hd.audit(log(5000), by="age", **TERMS)
