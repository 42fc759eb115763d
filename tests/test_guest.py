"""hpcdose inside someone else's program."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import MODELS, config, patients, play, run_python, trained

import hpcdose as hd

OPTIONAL = (
    "typer",
    "rich",
    "matplotlib",
    "jinja2",
    "gymnasium",
    "distributed",
    "hypothesis",
    "python_calamine",
    "openpyxl",
    "pyarrow",
    "pandas",
    "polars",
)
FIRST_DOSE = (
    "import helpers, hpcdose as hd; print(hd.decide(hd.init(helpers.config(helpers.MODELS['finite'])), [1, 0, 0]).dose)"
)


def test_importing_leaves_no_trace():
    code = f"""
import logging, os, pickle, random, signal, threading, warnings, numba, numpy
def snapshot():
    return (threading.active_count(), dict(os.environ), list(warnings.filters), list(sys.meta_path), list(sys.path),
        random.getstate(), pickle.dumps(numpy.random.get_state()), numpy.geterr(), logging.root.handlers[:],
        signal.getsignal(signal.SIGINT), sys.excepthook, vars(numba.config).copy())
before = snapshot()
from hpcdose import *
assert snapshot() == before
assert not {{*{OPTIONAL}, "scipy.stats"}} & set(sys.modules)
"""
    assert run_python(code) == ""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_it_works_in_child_processes(method):
    code = f"""
import functools, multiprocessing, helpers, hpcdose as hd
run = functools.partial(hd.simulate, helpers.config(), rounds=500, trials=20, workers=2)
scenario = hd.Sphere(dim=3, noise=hd.Gaussian(0.1))
expected = run(scenario).totals, helpers.trained()
with multiprocessing.get_context({method!r}).Pool(1) as pool:
    print((pool.apply(run, [scenario]).totals, pool.apply(helpers.trained)) == expected)
"""
    assert run_python(code) == "True\n"


def test_a_long_file_is_read_again_after_a_fork(tmp_path):
    (tmp_path / "long.csv").write_text("id,x\n" + "P1,0.5\n" * 400_000)
    code = """
import multiprocessing, hpcdose as hd
count = lambda: print(len(hd.read_table("long.csv")), flush=True)
count()
child = multiprocessing.get_context("fork").Process(target=count, daemon=True)
child.start()
child.join(60)
"""
    assert run_python(code, cwd=tmp_path) == "400000\n" * 2


def test_threads_can_share_a_state(model):
    state, rows = trained(model), patients(60, seed=1)
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda _: play(state, *rows), range(8)))
    assert outcomes == [play(state, *rows)] * 8


def test_with_the_jit_off_it_gives_the_same_doses():
    code = """
import warnings, numpy, helpers as h, hpcdose as hd
warnings.simplefilter("error")
for model in h.MODELS.values():
    state = h.trained(model)
    rng, rows = numpy.random.default_rng(0), h.patients(20, seed=1)[0]
    print(hd.decide_many(state, rows, rng=rng).dose.sum())
    print(hd.simulate(h.config(model), hd.LogNormal(dim=3) if isinstance(model, hd.Calibrated)
        else hd.Sphere(dim=3, noise=hd.Gaussian(0.1)), rounds=30, trials=2, delay=1).dose.mean)
print(hd.jit.decide(hd.jit.thaw(state), rows[0]).dose)
"""
    compiled, plain = ([float(line) for line in run_python(code, NUMBA_DISABLE_JIT=off).split()] for off in "01")
    assert len(plain) == 2 * len(MODELS) + 1
    assert plain == pytest.approx(compiled, rel=1e-9)


@pytest.fixture
def copy(tmp_path):
    """A second install, which a process started in its parent folder imports."""
    ignore = shutil.ignore_patterns("__pycache__")
    return Path(shutil.copytree(Path(hd.__file__).parent, tmp_path / "hpcdose", ignore=ignore))


def test_it_works_with_nowhere_to_write(copy):
    # A file in each cache folder's place blocks even the superuser.
    for folder in [copy, *filter(Path.is_dir, copy.rglob("*"))]:
        (folder / "__pycache__").touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(copy / "py.typed" / "cache"))
    assert run_python(FIRST_DOSE, cwd=copy.parent, **nowhere) == run_python(FIRST_DOSE)
    assert not list(copy.parent.rglob("*.nbi"))


@pytest.mark.parametrize("damaged", ["*.nbi", "*.nbc"])
def test_an_emptied_cache_file_is_replaced(tmp_path, damaged):
    expected = run_python(FIRST_DOSE, NUMBA_CACHE_DIR=str(tmp_path))
    files = list(tmp_path.rglob(damaged))
    for file in files:
        file.write_bytes(b"")
    assert run_python(FIRST_DOSE, NUMBA_CACHE_DIR=str(tmp_path)) == expected
    assert min(file.stat().st_size for file in files) > 0


def test_it_works_when_the_cache_cannot_be_written(tmp_path):
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    assert run_python(full_disk + FIRST_DOSE, NUMBA_CACHE_DIR=str(tmp_path)) == run_python(FIRST_DOSE)


def test_it_works_from_a_zip_with_nowhere_to_write(copy):
    archive = shutil.make_archive(copy.parent / "library", "zip", copy.parent, "hpcdose")
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), f"{archive}/cache")
    code = f"sys.path.insert(0, {archive!r})\n{FIRST_DOSE}; assert '.zip' in hd.__file__"
    assert run_python(code, **nowhere) == run_python(FIRST_DOSE)


def test_a_second_process_compiles_nothing_and_an_upgrade_runs_no_stale_code(copy):
    (copy.parent / "mine.py").write_text(
        "import numba, hpcdose\n@numba.njit(cache=True)\n"
        "def dose(learner, x):\n    return hpcdose.jit.decide(learner, x).dose\n"
    )
    code = """
import numpy, helpers, mine, hpcdose as hd
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    state = hd.init(helpers.config(helpers.finite(lambda x: [1.0])))
    print(hd.decide(state, [0]).dose, mine.dose(hd.jit.thaw(state, 1), numpy.ones(2)))
print(len(compiled.buffer))
"""
    first, second = (run_python(code, cwd=copy.parent).split() for _ in range(2))
    assert (int(first[2]) > 0, second) == (True, [*first[:2], "0"])
    rule = copy / "kernels" / "rule.py"
    rule.write_text(rule.read_text().replace("ROUNDING_GUARD = 1.0 + 1e-12", "ROUNDING_GUARD = 2.0"))
    upgraded = run_python(code, cwd=copy.parent).split()
    assert [float(dose) for dose in upgraded[:2]] == pytest.approx([float(first[0]) / 2] * 2)


def test_a_missing_extra_says_what_to_install(tmp_path):
    (tmp_path / "table.xlsx").touch()
    code = f"""
sys.modules.update(dict.fromkeys({OPTIONAL}))
import helpers, hpcdose as hd, hpcdose.cli
result = hd.simulate(helpers.config(), hd.Sphere(dim=3, noise=hd.Gaussian(1)), rounds=5)
for call in (lambda: hd.plot(result), lambda: hd.read_table("table.xlsx"), lambda: __import__("hpcdose.testing"),
        lambda: __import__("hpcdose.gym"), hpcdose.cli.main):
    try:
        call()
    except (hd.MissingExtraError, SystemExit) as error:
        print(error)
"""
    printed = run_python(code, cwd=tmp_path)
    assert all(f"pip install '.[{extra}]'" in printed for extra in ("plot", "excel", "testing", "gym", "cli"))


def test_only_thompson_sampling_draws_from_the_generator(model):
    import numpy as np

    rng = np.random.default_rng(0)
    hd.decide(hd.init(config(model)), [1, 0, 0], rng=rng)
    assert (rng.random() != np.random.default_rng(0).random()) == model.is_random
