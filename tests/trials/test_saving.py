"""A file is replaced only by a later version of itself."""

import concurrent.futures
import os
import struct

import attrs
import pytest

import hpcdose as hd
from hpcdose import files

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
    assert saved.column("toxicity").tolist() == ["1.125", "", "<0.05", "", "BLQ"]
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


@pytest.mark.parametrize("doses", [[10 / 3], [14, 10 / 3, 7], [0], [0, 14, 7]])
def test_a_record_is_saved_again_after_another_dose_was_given(file, doses):
    trial = hd.Trial(DESIGN, file)
    visit = trial.decide([60, 0], "P3")
    for dose in doses:
        trial.record.save(file)
        trial.give(visit, dose)
    trial.record.save(file)
    trial.report(visit, toxicity="<0.1")
    trial.record.save(file)
    hd.Trial(DESIGN, file).record.save(file)
    assert hd.Trial(DESIGN, file).state == trial.state


def state_after(*readings, design=DESIGN):
    return hd.update_many(hd.init(design), [[60, 0]] * len(readings), dose=7, toxicity=[*readings])


def test_a_state_replaces_only_an_earlier_one(file, tmp_path):
    path = tmp_path / "state.json"
    for state in (hd.init(DESIGN), state_after(0.2), state_after(0.2), state_after(0.2, 0.3)):
        hd.save(state, path)
    other = state_after(0.2, 0.3, 0.4, design=attrs.evolve(DESIGN, threshold=2))
    for state, place in ((hd.init(DESIGN), path), (state_after(0.2, 0.5), path), (other, path), (other, file)):
        before = place.read_bytes()
        with pytest.raises(hd.FileError, match=r"would lose.*overwrite=True"):
            hd.save(state, place)
        assert place.read_bytes() == before
    assert hd.load(path, config=attrs.evolve(DESIGN, order="rows")).counts.patients == 2
    hd.save(hd.init(DESIGN), path, overwrite=True)
    assert hd.load(path).counts.patients == 0


def test_a_state_whose_results_wait_their_turn_is_saved_again(tmp_path):
    trial = hd.Trial(DESIGN)
    trial.report(trial.decide([60, 0]), toxicity=0.3)
    for visit in [trial.decide([60, 0]) for _ in range(3)][::-1]:
        trial.report(visit, toxicity=1.5)
        hd.save(trial.state, tmp_path / "state.json")
    assert hd.load(tmp_path / "state.json") == trial.state


def test_output_is_replaced_until_someone_changes_it(tmp_path):
    path = tmp_path / "report.html"
    for content in (b"first", b"second"):
        files.write_output(path, content, private=False)
    path.write_bytes(path.read_bytes().replace(b"second", b"second, with a note"))
    with pytest.raises(hd.FileError, match="changed since"):
        files.write_output(path, b"third", private=False)


def test_of_two_saves_at_once_one_is_refused(file):
    def save(trial):
        try:
            trial.record.save(file)
        except hd.FileError:
            return 0
        return 1

    for _ in range(10):
        file.write_text(BY_HAND)
        trials = [hd.Trial(DESIGN, file) for _ in range(2)]
        for name, trial in zip("AB", trials, strict=True):
            trial.decide([60, 0], name)
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            assert sum(pool.map(save, trials)) == 1


def test_an_empty_file_becomes_private_and_a_killed_saves_draft_is_removed(tmp_path):
    for name in ("record.csv", ".record.csv.tmp"):
        (tmp_path / name).touch(0o644)
    hd.Trial(DESIGN).record.save(tmp_path / "record.csv")
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [("record.csv", 0o600)]


def test_a_replaced_file_keeps_its_group_and_its_acl(file):
    # The owner, one named user, the group, the mask and the others, as Linux stores them.
    entries = (1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(file, "system.posix_acl_access", acl)
        os.chown(file, -1, group := 1234 if os.getuid() == 0 else os.getgroups()[-1])
    except OSError, AttributeError, IndexError:
        pytest.skip("no ACLs or groups here")
    hd.Trial(DESIGN, file).record.save(file)
    assert (os.getxattr(file, "system.posix_acl_access"), file.stat().st_gid) == (acl, group)
