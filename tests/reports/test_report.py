"""A study's report, and what it may say of real patients."""

import csv
import html
import re
import types

import attrs
import numpy as np
import pytest
from helpers import MODELS, config

import hpcdose as hd

DESIGN = config(hd.Calibrated(dim=1, start_dose=7), threshold=1.2, doses=hd.DoseRange(70))


def study_of(scenario, designs=None, **options):
    designs = designs or {"oracle": hd.Oracle(DESIGN)}
    return hd.Study(designs=designs, scenarios={"s": scenario}, **{"trials": 1} | options)


def table(size, **options):
    return hd.Replay(contexts=np.zeros((size, 1)), toxicity=np.linspace(1.5, 12, size), **options)


def text_of(study, folder):
    hd.write_report(hd.run_study(study), folder)
    page = (folder / "report.html").read_text(encoding="utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


@pytest.mark.parametrize(("trials", "visits"), [(1, 1), (50, 1), (1, 4)])
def test_a_replayed_table_has_ten_people_to_a_point(trials, visits, tmp_path):
    sites = {"site: a": np.arange(47) < 1, "site: b": np.arange(47) >= 24}
    sites["site: c"] = ~sites["site: a"] & ~sites["site: b"]
    scenario = table(47, groups=sites | {"nearly all": np.arange(47) > 0})
    study = study_of(scenario if visits == 1 else hd.Visits(scenario, visits=visits), trials=trials)
    result = hd.run_study(study, checkpoints=tmp_path).results["s"]["oracle"]
    stretches = np.split(np.repeat(np.arange(47), visits), result.so_far.rounds[:-1])
    assert min(len(set(people)) for people in stretches) == 10
    assert min(*result.dose_shares, *(band.share for band in result.by_dose)) >= 10 / 47
    assert [name for name in result.subgroups if "visit" not in name] == ["site: b", "site: all others"]
    assert result.dose.mean == pytest.approx(np.mean(70 * 1.2 / scenario.toxicity))

    (checkpoint,) = tmp_path.iterdir()
    assert checkpoint.stat().st_mode & 0o077 == 0
    with np.load(checkpoint) as saved:
        assert len(saved["moments_0"]) == len(stretches)
        assert np.count_nonzero(saved["doses_0"][:, :3].any(axis=1)) <= 4


def test_many_shuffled_trials_keep_every_cohort():
    study = study_of(table(200, shuffle=True), trials=100, rounds=30, cohort=3)
    assert hd.run_study(study).results["s"]["oracle"].so_far.rounds.tolist() == [*range(3, 31, 3)]


@pytest.mark.parametrize(("rounds", "trials"), [(1, 16), (4, 161)])
def test_tiny_trials_leave_no_patient_alone_in_a_dose_bin(rounds, trials):
    study = study_of(table(5000, shuffle=True), trials=trials, rounds=rounds)
    assert hd.run_study(study).results["s"]["oracle"].dose_shares.min() * rounds * trials >= 10


@pytest.mark.parametrize(("dose", "is_shown"), [(7.5, False), (35, True)])
def test_the_size_of_a_few_peoples_overdoses_is_withheld(dose, is_shown):
    study = study_of(table(47), {"fixed": hd.FixedDose(DESIGN, dose=dose)}, trials=100)
    result = hd.run_study(study).results["s"]["fixed"]
    assert result.overdose_rate.mean > 0
    assert np.isfinite(result.overdose_size.mean) == is_shown


def test_fewer_than_ten_people_get_no_checkpoint_and_a_private_report(tmp_path):
    done = hd.run_study(study_of(table(6)), checkpoints=tmp_path)
    assert not list(tmp_path.iterdir())
    assert done.results["s"]["oracle"].so_far.rounds.tolist() == [6]
    hd.write_report(done, tmp_path)
    assert [file.stat().st_mode & 0o077 for file in tmp_path.iterdir()] == [0, 0]


@pytest.mark.parametrize("name", ["results.csv", "report.html"])
def test_only_an_earlier_report_is_replaced_unasked(name, tmp_path):
    done, theirs = hd.run_study(study_of(table(20))), tmp_path / name
    theirs.write_text("age,toxicity\n")
    with pytest.raises(hd.FileError, match="did not make"):
        hd.write_report(done, tmp_path)
    with pytest.raises(hd.FileError, match="an input"):
        hd.write_report(attrs.evolve(done, study=attrs.evolve(done.study, inputs=[theirs])), tmp_path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["age,toxicity\n"]
    hd.write_report(done, tmp_path, overwrite=True)
    hd.write_report(done, tmp_path)
    assert "oracle" in theirs.read_text(encoding="utf-8")


def test_a_bad_first_cohort_is_marked_and_so_is_its_dose(tmp_path):
    def starting_at(dose):
        return attrs.evolve(DESIGN, model=hd.Calibrated(dim=1, start_dose=dose), doses=hd.DoseLevels([1, 2, 4, 10, 70]))

    designs = {"bold\x00": starting_at(10), "timid": hd.FixedDose(starting_at(1), dose=1)}
    options = {"trials": 300, "rounds": 90, "cohort": 3, "dose_unit": "mg", "toxicity_unit": "ng/mL"}
    study = study_of(table(200, shuffle=True), designs, **options)
    bold, text = hd.run_study(study).results["s"]["bold\x00"], text_of(study, tmp_path)
    assert bold.overdose_rate.mean < 0.05 < 0.16 < bold.worst_cohort.mean
    assert f"▲ {bold.worst_cohort.mean:.1%}" in text
    for words in (
        "Under-dosed Given nothing Mean dose",
        "Starting dose 10 mg",
        "reading past 1.2 ng/mL",
        "1 mg, 2 mg, 4 mg, 10 mg, 70 mg",
        r"bold\x00",
    ):
        assert words in text
    assert re.search(r"10 mg [\d.]+% ▲", text)
    assert not re.search(r"\b4 mg [\d.]+% ▲|★", text)
    assert not re.search("efficacy|regret", text, re.IGNORECASE)
    rows = csv.DictReader((tmp_path / "results.csv").read_text("utf-8-sig").splitlines())
    assert not {"efficacy", "regret"} & {row["metric"] for row in rows}


def test_the_summary_names_the_table_and_its_outcome(tmp_path):
    (tmp_path / "clinic.csv").write_text("age,trough\n" + "".join(f"{age},{age / 9}\n" for age in range(20, 60)))
    design = attrs.evolve(DESIGN, covariates=["age"])
    scenario = hd.replay_scenario(design, tmp_path / "clinic.csv", toxicity="trough")
    text = text_of(study_of(scenario, toxicity_unit="ng/mL"), tmp_path)
    assert "Patients: clinic.csv, a table of 40 patients. Outcome: the column “trough”, in ng/mL." in text
    assert str(tmp_path) not in text


def test_a_phase_one_study_prints_where_trials_end(tmp_path):
    (tmp_path / "study.toml").write_text("""
trials = 50
rounds = 12
[designs.ours]
threshold = 0.5
delta = 0.3
doses = [10, 20, 40]
model = { kind = "calibrated", dim = 0, start_dose = 10 }
[designs.oracle]
like = "ours"
kind = "oracle"
[scenarios.two]
risks = { young = [0, 0, 0.6], old = [0.2, 0.5, 0.9] }
""")
    study = hd.read_study(tmp_path / "study.toml")
    text = text_of(attrs.evolve(study, designs={"oracle": study.designs["oracle"]}), tmp_path)
    assert "Young Dose none 10 20 40 True risk 0% 0% 60% oracle Trials that end here 0.0% 0.0% 100.0% 0.0%" in text
    rows = csv.DictReader((tmp_path / "results.csv").read_text("utf-8-sig").splitlines())
    assert {(row["metric"], row["subgroup"]): row["value"] for row in rows}["final_dose", "dose 10, old"] == "1.0"


def test_chance_alone_does_not_mark_a_cohort(tmp_path):
    oracle = hd.Oracle(attrs.evolve(DESIGN, model=hd.Calibrated(dim=0, start_dose=7)))
    text = text_of(study_of(hd.LogNormal(dim=0), {"oracle": oracle}, trials=3, rounds=500), tmp_path)
    assert not re.search(r"▲ \d", text)


def test_every_models_assumptions_are_in_words(tmp_path):
    designs = {name: config(model) for name, model in MODELS.items() if name != "calibrated"}
    scenario = hd.Sphere(dim=3, noise=hd.TwoPoint(0.1), response=hd.Response(assay_noise=0.01))
    baselines = {name: hd.Oracle(design) for name, design in designs.items()}  # which need no compiling
    done = hd.run_study(study_of(scenario, baselines, rounds=5))
    hd.write_report(attrs.evolve(done, study=attrs.evolve(done.study, designs=designs)), tmp_path)
    text = re.sub("<[^>]*>", " ", (tmp_path / "report.html").read_text(encoding="utf-8").partition("<body>")[2])
    assert "sub-Gaussian, with constant 0.1" in text
    assert "a jump of 1, with a chance of 10%" in text
    assert not re.search(r"[_=\[{]|None", text)
    assert "at most that plus twice the estimation risk" in text


def test_calibrateds_brake_is_given_no_proved_false_alarm_rate(tmp_path):
    text = text_of(study_of(table(20), {"ours": DESIGN}), tmp_path)
    assert "0.1% chance of a false alarm. That is only a guide: it is not proved" in text


@pytest.mark.parametrize(("trials", "noise"), [(1, 0), (50, 0), (50, 0.01)])
def test_trials_in_one_order_are_judged_as_the_one_sample_that_they_are(trials, noise, tmp_path):
    few = np.isin(np.arange(200), [*range(0, 200, 20), 1, 2])  # 6% in all, and 3 of the first 10
    groups, response = {"early": np.arange(200) < 40}, hd.Response(assay_noise=noise)
    scenario = hd.Replay(contexts=np.zeros((200, 1)), toxicity=np.where(few, 12, 2), groups=groups, response=response)
    low = hd.FixedDose(DESIGN, dose=10)
    own = types.SimpleNamespace(init=lambda _: low, decide=lambda *_, rng: low, update=lambda *_, **__: low)
    designs = {"low": hd.Custom(DESIGN, policy=own), "high": hd.FixedDose(DESIGN, dose=70)}
    text = text_of(study_of(scenario, designs, trials=trials), tmp_path)
    assert set(re.findall(r"▲ ([\d.]+%)", text)) == {"100.0%"}
    exact = text_of(study_of(scenario, {"low": low}, trials=trials), tmp_path)  # the table's own rates, in any order
    assert set(re.findall(r"▲ ([\d.]+%)", exact)) == {"6.0%", "10.0%"}
    assert bool(re.search(r"± \d", text)) == bool(noise)  # which leaves an error in the size of an overdose
    assert ("the 50 trials are one trial repeated" in text) == (trials == 50)


def test_a_quantile_of_pooled_levels_is_a_level():
    design = attrs.evolve(DESIGN, doses=hd.DoseLevels([7, 14, 28, 70]))
    result = hd.run_study(study_of(table(47), {"oracle": hd.Oracle(design)})).results["s"]["oracle"]
    assert any(band.low < band.high for band in result.by_dose)
    assert {result.dose_quantile(share) for share in np.linspace(0, 1, 50)} <= {7, 14, 28}


def test_pooled_bands_stop_at_the_doses_given():
    design = attrs.evolve(DESIGN, doses=hd.DoseLevels([1, 7, 14, 28, 60, 70]))
    bands = hd.run_study(study_of(table(47), {"oracle": hd.Oracle(design)})).results["s"]["oracle"].by_dose
    assert (bands[0].low, bands[-1].high) == (1, 28)  # the highest toxicity allows just under 7


def test_many_trials_do_not_chain_their_bands_of_doses_into_one():
    clinic = hd.Visits(table(120, shuffle=True), visits=3, drift=0.2)
    study = study_of(clinic, trials=200, rounds=60)
    bands = hd.run_study(study).results["s"]["oracle"].by_dose
    doses = hd.simulate(hd.Oracle(DESIGN), clinic, trials=200, rounds=60, keep_rounds=True).record.dose
    assert len(bands) >= 6
    assert bands[-1].high % 7 == 0
    for band in bands:
        assert band.share == pytest.approx(np.mean((band.low < doses) & (doses <= band.high)))


def test_a_resumed_study_keeps_to_its_bands_of_doses(tmp_path, monkeypatch):
    def stop_half_way(done, total):
        if done > total / 2:
            raise InterruptedError

    monkeypatch.setattr("hpcdose.simulation.studies._SECONDS_BETWEEN_SAVES", -1)
    study = study_of(table(300, shuffle=True), trials=1000, rounds=200)
    with pytest.raises(InterruptedError):
        hd.run_study(study, checkpoints=tmp_path, workers=1, progress=stop_half_way)
    assert list(tmp_path.iterdir())
    resumed, whole = (hd.run_study(study, checkpoints=at).results["s"]["oracle"] for at in (tmp_path, None))
    assert resumed.by_dose == whole.by_dose
