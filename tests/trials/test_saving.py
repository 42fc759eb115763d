"""Saving a record loses nothing that the file held."""

import pytest

import hpcdose as hd

DESIGN = hd.Config(
    model=hd.Calibrated(dim=2, start_dose=7),
    threshold=1.2,
    delta=0.05,
    doses=hd.DoseLevels([10 / 3, 7, 14]),
    covariates=["age", hd.Categorical("sex", ["F", "M"])],
    patient="id",
)
BY_HAND = """ID;date;age;sex;dose;toxicity;source;lost;note
007;2026-03-01;55,5;m;3,33333;< 0,05;override;no;=ill
H1;2025-01-01;70;F;14;1,125;history;;
P2;2026-02-01;60;f;7;;;x;moved
P3;2026-04-01;61;F;7;;policy;;
P4;2026-04-02;61;F;7;BLQ;;;
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "record.csv").write_text(BY_HAND)
    return tmp_path / "record.csv"


@pytest.mark.parametrize("start", ["by hand", "afresh"])
def test_the_ordinary_loop_needs_no_option(file, start):
    if start == "afresh":
        file.write_text("")
        hd.Trial(DESIGN).record.save(file)
    for number in range(8):
        trial = hd.Trial(DESIGN, file)
        visit = trial.decide({"id": f"N{number % 3}", "age": 60, "sex": "M"})
        trial.record.save(file)
        if number % 4 == 1:
            trial.lose(visit)
        elif number % 4 == 2:
            for each in trial.pending[::-1]:
                trial.report(each, toxicity=0.4, efficacy=1, dose=14)
        trial.record.save(file)
        assert hd.Trial(DESIGN, file).state == trial.state
    assert len(hd.read_table(file)) == 8 + 5 * (start == "by hand")


def test_a_resumed_record_keeps_its_limits_and_sources(file):
    hd.Trial(DESIGN, file).record.save(file)
    saved = hd.read_table(file)
    assert saved.column("toxicity").tolist() == ["1.125", "", "< 0.05", "", "BLQ"]
    assert saved.column("source").tolist() == ["history", "policy", "override", "policy", "policy"]


@pytest.mark.parametrize(
    ("edit", "lost"),
    [
        (lambda text: text + "P9,6,50,F,7,,0.2,,,,,\n", "its row 7"),
        (lambda text: text + text.splitlines()[-1], "its row 7"),
        (lambda text: text.replace("\n", ",ward\n"), "its column 'ward'"),
        (lambda text: text.replace("1.125", "1.126"), "'1.126' under 'toxicity' in its row 2"),
        (lambda text: text.replace("61.0,F,7.0,,,", "61.0,F,7.0,,3,"), "'3' under 'toxicity' in its row 5"),
        (lambda text: text.replace("61.0,F,7.0,,,", "61.0,F,14,,,"), "'14' under 'dose' in its row 5"),
        (lambda text: "Ward 4\n" + text, "its title"),
        (lambda text: text + "a remark\n", "cannot be read"),
    ],
)
def test_what_was_added_by_hand_is_not_lost(file, edit, lost):
    record = hd.Trial(DESIGN, file).record
    record.save(file)
    file.write_text(edited := edit(file.read_text("utf-8-sig")))
    with pytest.raises(hd.FileError, match=f"{lost}.*overwrite=True"):
        record.save(file)
    assert file.read_text() == edited
    record.save(file, overwrite=True)
    assert len(hd.read_table(file)) == 5


def test_another_trials_record_is_not_replaced(tmp_path):
    trial = hd.Trial(DESIGN)
    trial.decide([60, 0], "P1")
    trial.record.save(tmp_path / "record.csv")
    with pytest.raises(hd.FileError, match="its row 2"):
        hd.Trial(DESIGN).record.save(tmp_path / "record.csv")


@pytest.mark.parametrize("name", ["mine.xlsx", "mine.parquet", "mine.csv.gz"])
def test_csv_is_not_written_under_another_formats_name(tmp_path, name):
    with pytest.raises(hd.FileError, match=r"in \.csv"):
        hd.Trial(DESIGN).record.save(tmp_path / name, overwrite=True)


def test_a_trial_whose_amounts_were_all_0_or_1_resumes(tmp_path):
    trial = hd.Trial(DESIGN)
    for toxicity in (0.0, 1.0, 0.0):
        trial.report(trial.decide([60, 0]), toxicity=toxicity)
        trial.lose(trial.decide([50, 1]))
        trial.record.save(tmp_path / "record.csv")
        state, trial = trial.state, hd.Trial(DESIGN, tmp_path / "record.csv")
        assert trial.state == state
