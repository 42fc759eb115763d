import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import config, run_python

import hpcdose as hd

NAME = "hpcdose:hpcdose/Dosing-v0"


def test_it_passes_gymnasiums_checker():
    check_env(gymnasium.make(NAME).unwrapped)


@pytest.mark.parametrize("imports", ["gymnasium", "gymnasium, hpcdose", "hpcdose, gymnasium"])
def test_make_works_whichever_is_imported_first(imports):
    assert run_python(f"import {imports}; print(gymnasium.make({NAME!r}).observation_space.shape)") == "(5,)\n"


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
