"""Nothing here reads a real clock for its verdict: speed belongs in benchmarks."""

import inspect
import itertools
import math
import re
import runpy
import sys
import types
from pathlib import Path

import pytest

import hpcdose as hd
from hpcdose import tracking

PAGE = Path(__file__).parents[1] / "docs" / "tracking.md"


class Plain(tracking.Benchmark):
    config = hd.Config(model=hd.Calibrated(dim=2, start_dose=0.1), threshold=1, delta=0.05)
    scenario = hd.LogNormal(dim=2)


def with_policy(**calls):
    benchmark = Plain()
    benchmark.policy = types.SimpleNamespace(**{"init": hd.init, "decide": hd.decide, "update": hd.update} | calls)
    return benchmark


def scaled(factor):
    return with_policy(decide=lambda *args, rng: types.SimpleNamespace(dose=factor * hd.decide(*args).dose))


@pytest.fixture
def clock(monkeypatch):
    """Time passes only when work is charged to it, and a yardstick's step takes a microsecond."""
    clock = types.SimpleNamespace(now=0.0, slowness=1.0)

    def charge(steps):
        clock.now += 1e-6 * steps * clock.slowness

    clock.charge = charge
    monkeypatch.setattr(tracking, "time", types.SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(tracking, "_python_steps", lambda contexts: charge(len(contexts)))
    return clock


def test_the_recipe_gives_three_figures_with_units(tmp_path, monkeypatch):
    for file, code in re.findall(r"^```python (\S+)\n(.*?)^```$", PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL):
        (tmp_path / file).write_text(code, "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    recipe = runpy.run_path(str(tmp_path / "dosing.py"))
    del sys.modules["clinic"]
    assert inspect.isabstract(recipe["Benchmark"])  # or asv would run the base class too
    tracks = {name: call for name, call in inspect.getmembers(recipe["Dosing"]()) if name.startswith("track_")}
    assert [track.unit for track in tracks.values()] == ["ratio", "share", "yardsticks"]
    assert 0 < tracks["track_round"]() < math.inf
    assert tracks["track_overdose_rate"]() == Plain().track_overdose_rate() < 0.05
    assert tracks["track_dose_shortfall"]() == Plain().track_dose_shortfall() > 1


def test_drift_interruptions_and_preparation_do_not_count(clock):
    interruptions = itertools.cycle([9000, 9000, 0])

    def prepare():
        clock.slowness *= 1.2
        clock.charge(50_000)
        return lambda: clock.charge(3000 + next(interruptions))

    assert tracking.yardsticks(prepare) == pytest.approx(3000)


def test_a_round_is_the_wrappers_decision_and_update_alone(clock):
    def costing(steps, call):
        return lambda *args, **options: clock.charge(steps) or call(*args, **options)

    benchmark = with_policy(init=costing(999, hd.init), decide=costing(30, hd.decide), update=costing(40, hd.update))
    assert benchmark.track_round() == pytest.approx(70)


def test_wrappers_that_change_the_doses_move_a_figure():
    assert scaled(0.5).track_dose_shortfall() > 1.3 * Plain().track_dose_shortfall()
    assert with_policy(decide=lambda *_, rng: types.SimpleNamespace(dose=1.0)).track_overdose_rate() > 0.2
    assert scaled(0).track_dose_shortfall() == math.inf


def test_rounds_that_give_nothing_are_not_timed():
    with pytest.raises(hd.ConfigError, match="nobody got a dose"):
        scaled(0).track_round()


def test_a_job_in_place_of_its_preparation_is_refused():
    with pytest.raises(hd.ConfigError, match="what prepare returns"):
        tracking.yardsticks(lambda: 1)


def test_a_trials_wrapper_is_tracked_with_its_returning_patients(clock):
    class Costly(hd.Trial):
        def decide(self, context, patient):
            clock.charge(30 if patient else 0)
            return super().decide(context, patient)

    ours, theirs = Plain(), Plain()
    ours.scenario = theirs.scenario = hd.Visits(Plain.scenario, visits=3, apart=2, variation=0.1)
    ours.rounds, theirs.rounds, theirs.policy = 60, 60, Costly
    assert theirs.track_round() == pytest.approx(30)
    assert theirs.track_dose_shortfall() == ours.track_dose_shortfall()


def test_what_is_no_policy_is_refused_by_its_own_name():
    benchmark = Plain()
    benchmark.policy = hd.Trial(Plain.config)
    with pytest.raises(hd.ConfigError, match=r"^policy must have"):
        benchmark.track_round()
