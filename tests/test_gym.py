import copy
import pickle
import types

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import RescaleAction
from helpers import config, run_python

import hpcdose as hd

NAME = "hpcdose.gym:hpcdose/Dosing-v0"


def test_it_passes_gymnasiums_checker():
    check_env(gymnasium.make(NAME).unwrapped)


@pytest.mark.parametrize("imports", ["gymnasium", "gymnasium, hpcdose", "hpcdose, gymnasium"])
def test_make_works_whichever_is_imported_first(imports):
    assert run_python(f"import {imports}; print(gymnasium.make({NAME!r}).observation_space.shape)") == "(5,)\n"


@pytest.mark.parametrize(
    "imports", ["gymnasium", "gymnasium, hpcdose", "hpcdose as hd, gymnasium; hd.register_environment()"]
)
def test_the_package_alone_registers_it_once_gymnasium_is_there(imports):
    assert (
        run_python(f"import {imports}; print(gymnasium.make('hpcdose:hpcdose/Dosing-v0').action_space.shape)")
        == "(1,)\n"
    )


@pytest.mark.parametrize(
    "scenario",
    [hd.Sphere(dim=3, noise=hd.Gaussian(0.1)), hd.LogNormal(dim=3, response=hd.Response(toxicity=hd.Power(2)))],
)
def test_our_policy_gives_the_doses_of_simulate(scenario):
    design, rounds = config(doses=hd.DoseRange(70), brake=None), 17_000
    env, state, doses, truncated = (
        gymnasium.make(NAME, scenario=scenario, rounds=rounds, max_dose=70),
        hd.init(design),
        [],
        False,
    )
    context, _ = env.reset(seed=4)
    while not truncated:
        doses.append(hd.decide(state, context).dose)
        following, reward, terminated, truncated, info = env.step(np.array(doses[-1:]))
        state, context = hd.update(state, context, dose=doses[-1], efficacy=reward, toxicity=info["cost"]), following
        assert not terminated
    np.testing.assert_array_equal(
        doses, hd.simulate(design, scenario, rounds=rounds, seed=4, keep_rounds=True).record.dose[0]
    )
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.zeros(1))


@pytest.mark.parametrize("action", [[np.nan], [1.5], [-0.1], [0.1, 0.1]])
def test_a_bad_action_is_refused(action):
    env = gymnasium.make(NAME).unwrapped
    env.reset(seed=0)
    with pytest.raises(hd.OutcomeError):
        env.step(action)


def ages(rng, trials, rounds):
    size = trials * rounds
    yield hd.Patients(contexts=rng.normal(60, 10, (size, 2)), efficacy=np.ones(size), toxicity=np.ones(size))


TABLE = hd.Replay(contexts=[[1, 0.1], [1, 70.7], [1, 3]], toxicity=[1, 2, 3], shuffle=True)
SCENARIOS = [None, hd.LogNormal(dim=2), TABLE, hd.Visits(TABLE, visits=2), types.SimpleNamespace(draw=ages)]


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.skipif(gymnasium.__version__ < "1", reason="these wrappers came with Gymnasium 1.0")
def test_rescaled_float32_observations_stay_in_their_space_and_apart(scenario):
    env = gymnasium.make(NAME, scenario=scenario)
    env = gymnasium.wrappers.DtypeObservation(env, np.float32)
    env = gymnasium.wrappers.RescaleObservation(env, np.float32(-1), np.float32(1))
    seen, truncated = [env.reset(seed=1)[0]], False
    while not truncated:
        observation, _, _, truncated, _ = env.step(np.zeros(1))
        seen.append(observation)
    assert all(map(env.observation_space.contains, seen))
    assert np.ptp(seen, axis=0).max() > 0.2


@pytest.mark.parametrize("maximum", [0.1, 0.7, 70.3, 1e-3])
def test_the_top_action_is_the_full_dose_after_rescaling_or_a_cast(maximum):
    table = hd.Replay(contexts=np.zeros((3, 1)), toxicity=[2, 2, 2])
    env = gymnasium.make(NAME, scenario=table, max_dose=maximum, threshold=1.5)
    env.reset(seed=0)
    rescaled = RescaleAction(env, -1.0, 1.0)
    infos = [env.step(np.float32([maximum]))[4], rescaled.step(np.ones(1))[4], rescaled.step(-np.ones(1))[4]]
    assert [info["cost"] for info in infos] == pytest.approx([2, 2, 0])
    assert max(info["cost"] for info in infos) <= 2
    assert [info["overdose"] for info in infos] == [True, True, False]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_carries_on_like_the_original(clone):
    env = gymnasium.make(NAME, scenario=hd.LogNormal(dim=400, response=hd.Response(assay_noise=1)), rounds=1100)
    env.reset(seed=3)
    for _ in range(600):  # into the second block
        env.step(np.ones(1))
    twin = clone(env)
    for _ in range(500):
        np.testing.assert_equal(twin.step(np.ones(1)), env.step(np.ones(1)))
    np.testing.assert_equal(twin.reset(), env.reset())


def test_returning_patients_with_their_own_curves_are_those_of_simulate():
    response = hd.Response(doses=[10, 30], assay_noise=0.5)
    table = hd.Replay(contexts=np.eye(3), toxicity=[[1, 2], [3, 9], [0, 4]], shuffle=True, response=response)
    scenario = hd.Visits(table, visits=3, apart=1, variation=0.2, carry_over=0.5)
    env = gymnasium.make(NAME, scenario=scenario)
    who = [env.reset(seed=5)[1]["patient"]]
    infos = [env.step(np.array([20.0]))[4] for _ in range(9)]
    design = hd.FixedDose(config(doses=hd.DoseRange(30)), dose=20)
    record = hd.simulate(design, scenario, seed=5, keep_rounds=True).record
    assert who + [info["patient"] for info in infos[:-1]] == record.patient[0].tolist()
    assert [info["cost"] for info in infos] == record.toxicity[0].tolist()
