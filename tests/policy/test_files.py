"""State files and design files."""

import json
import pickle
import subprocess

import attrs
import numpy as np
import pytest
from helpers import MODELS, ROOT, config, linear, patients, play, python_command, run_python, trained

import hpcdose as hd
from hpcdose.policy.files import FORMAT_VERSION, checksum


def test_every_model_continues_bit_for_bit_in_a_new_process(tmp_path):
    rows, whole = patients(1100), {}
    for name, model in MODELS.items():
        half = 1050 if name == "calibrated" else 50  # by then it is seldom fitted again
        state = play(hd.init(config(model, doses=hd.DoseRange(2))), *(column[:half] for column in rows))[0]
        hd.save(state, tmp_path / name)
        whole[name] = play(state, *(column[-50:] for column in rows))
    code = """
import pickle, helpers as h, hpcdose as hd
given = lambda name: h.config(h.MODELS[name], doses=hd.DoseRange(2)) if "finite" in name else None
rest = [column[-50:] for column in h.patients(1100)]
pickle.dump({name: h.play(hd.load(name, config=given(name)), *rest) for name in h.MODELS}, open("continued", "wb"))
"""
    run_python(code, cwd=tmp_path)
    assert pickle.loads((tmp_path / "continued").read_bytes()) == whole


def test_a_fresh_state_and_every_option_survive(model, tmp_path):
    options = {"doses": hd.DoseLevels([0.25, 3]), "curve": hd.Hill(half_dose=2), "brake": None}
    state = hd.init(config(model, covariates=["a", hd.Categorical("é", [1, "b"]), hd.Intercept()], **options))
    hd.save(state, tmp_path / "state")
    assert hd.load(tmp_path / "state", config=state.config if isinstance(model, hd.Finite) else None) == state


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", MODELS)
def test_a_file_of_every_format_version_still_opens(version, name):
    folder = ROOT / "tests" / "data" / f"format-{version}"
    state = hd.load(folder / f"{name}.json", config=config(MODELS[name]) if "finite" in name else None)
    curve = hd.Proportional() if version == 1 else None  # no curve was learnt then
    assert (state.config, state.counts.patients) == (config(MODELS[name], curve=curve), 12)
    bounds = json.loads((folder / "toxicity-bounds.json").read_text())
    decision = hd.decide(state, [0.6, 0, 0.8], rng=np.random.default_rng(0))
    if name == "calibrated" and version < 3:  # another model wrote these
        assert decision.dose == pytest.approx(0.5 / bounds[name], rel=0.15)
    else:
        assert decision.toxicity_bound == pytest.approx(bounds[name])


def test_functions_are_asked_for_again_and_the_rest_is_checked(tmp_path):
    def design(margin, **options):
        return config(linear(noise=hd.KnownNoise(0.1, quantile=lambda _: margin)), **options)

    hd.save(hd.init(design(0.1)), tmp_path / "state")
    assert hd.load(tmp_path / "state", config=design(0.1)).counts.patients == 0
    with pytest.raises(hd.FileError, match="config=config"):
        hd.load(tmp_path / "state")
    with pytest.raises(hd.ConfigError, match="quantile differs"):
        hd.load(tmp_path / "state", config=design(0.05))
    with pytest.raises(hd.ConfigError, match=r"config\.threshold differs"):
        hd.load(tmp_path / "state", config=design(0.1, threshold=2))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: "[1, 2]", "not a state file"),
        (lambda text: text.replace('"threshold": 0.5', '"threshold": 5.5'), "checksum"),
        (lambda text: text.replace(f'"format_version": {FORMAT_VERSION}', '"format_version": 99'), "upgrade hpcdose"),
    ],
)
def test_a_damaged_or_later_file_is_a_typed_error(tmp_path, damage, message):
    path = tmp_path / "state"
    hd.save(trained(), path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(hd.FileError, match=message):
        hd.load(path)


@pytest.mark.parametrize("bad", [None, "x", [[1.0] * 9] * 9, float("nan")])
def test_fields_that_do_not_fit_are_refused_even_with_a_true_checksum(model, bad, tmp_path):
    path, state = tmp_path / "state", trained(model)
    hd.save(state, path)
    document = json.loads(path.read_text())
    for name in document["learnt"]:
        content = {
            "config": document["config"],
            "margin": document["margin"],
            "learnt": document["learnt"] | {name: bad},
        }
        path.write_text(json.dumps(document | content | {"sha256": checksum(content)}))
        with pytest.raises(hd.FileError):
            hd.load(path, config=state.config)


def test_a_kill_during_a_save_leaves_a_whole_file(tmp_path):
    path, old = tmp_path / "state", trained()
    hd.save(old, path)
    code = """
import os, time, helpers, hpcdose as hd
os.fsync = lambda file: (print("written", flush=True), time.sleep(600))
hd.save(hd.init(helpers.config()), sys.argv[1], overwrite=True)
"""
    with subprocess.Popen(python_command(code, path), stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.kill()
    assert hd.load(path) == old


def test_a_save_keeps_permissions_and_links(tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    hd.save(trained(), tmp_path / "link")
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600
    assert hd.load(tmp_path / "private") == trained()
    with pytest.raises(hd.FileError, match="cannot write"):
        hd.save(trained(), tmp_path / "absent" / "state")


DESIGN = """
threshold = 1.2
delta = 0.05
doses = { levels = [5, 10] }
curve = { half_dose = 4 }
covariates = ["age", { name = "gene", categories = ["GG", "AG", "AA"] }, { kind = "intercept" }]
[model]
kind = "linear"
efficacy = { noise = { scale = 0.1 }, norm_bound = 1 }
toxicity = { noise = { kind = "gaussian", scale = 0.1 }, norm_bound = 1 }
exploration = "thompson"
"""


def test_a_design_file_is_a_config(tmp_path):
    (tmp_path / "design.toml").write_text(DESIGN)
    model = attrs.evolve(linear(4, exploration=hd.Thompson()), toxicity=hd.Signal(noise=hd.Gaussian(0.1), norm_bound=1))
    covariates = ["age", hd.Categorical("gene", ["GG", "AG", "AA"]), hd.Intercept()]
    expected = config(model, 1.2, doses=hd.DoseLevels([5, 10]), curve=hd.Hill(half_dose=4), covariates=covariates)
    assert hd.read_design(tmp_path / "design.toml") == expected
    short = DESIGN.replace("{ levels = [5, 10] }", "[5, 10]").replace("{ scale = 0.1 }", "0.1")
    (tmp_path / "design.toml").write_text(f"brake = false{short}")
    assert hd.read_design(tmp_path / "design.toml") == attrs.evolve(expected, brake=None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("threshold", "treshold", "'treshold' is not known here; did you mean 'threshold'"),
        ("norm_bound", "normbound", "model.efficacy: 'normbound' is not known here; did you mean 'norm_bound'"),
        ("levels", "level", "did you mean 'levels'"),
        ('"linear"', '"liner"', "did you mean 'linear'"),
        ('"linear"', '"finite"', "build it in Python"),
        ("delta = 0.05", "", "needs delta; there is no default"),
        ("0.05", "5", "strictly between 0 and 1"),
        ("0.05", "0,05", "not valid TOML"),
        ("{ scale = 0.1 }", "[0.1]", "must be SubGaussian"),
    ],
)
def test_a_bad_design_names_its_key(tmp_path, old, new, message):
    (tmp_path / "design.toml").write_text(DESIGN.replace(old, new, 1))
    with pytest.raises(hd.DosingError, match=message):
        hd.read_design(tmp_path / "design.toml")
