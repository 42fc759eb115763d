import copy
import pickle

import attrs
import numpy as np
import pytest
from helpers import config, patients, play, trained

import hpcdose as hd


def test_no_call_changes_a_state_or_an_array(model):
    state, (contexts, efficacy, toxicity) = trained(model), patients(10, seed=1)
    before = [array.copy() for array in (state._buffer, contexts, efficacy, toxicity)]
    play(state, contexts, efficacy, toxicity)
    hd.decide_many(state, contexts, rng=np.random.default_rng(0))
    hd.update_many(state, contexts, dose=1, efficacy=efficacy, toxicity=toxicity)
    for array, old in zip((state._buffer, contexts, efficacy, toxicity), before, strict=True):
        assert array.tobytes() == old.tobytes()


def test_no_array_handed_out_reaches_the_state(model):
    state = trained(model)

    def arrays(thing):
        for name in (field.name for field in attrs.fields(type(thing)) if not field.name.startswith("_")):
            item = getattr(thing, name)
            yield from arrays(item) if attrs.has(type(item)) else [item] if isinstance(item, np.ndarray) else []

    handed_out = [*arrays(state.fit), hd.jit.thaw(state, 100 if isinstance(model, hd.Smooth) else None).buffer]
    assert len(handed_out) > 1
    assert not any(np.shares_memory(array, state._buffer) for array in handed_out)


def test_states_compare_copy_pickle_and_print(model):
    state = trained(model)
    assert state == trained(model)
    assert hash(state) == hash(trained(model))
    assert state != trained(model, 29)
    assert hd.init(config(model)) != hd.init(config(model, threshold=0.6))
    clones = [
        copy.copy(state),
        copy.deepcopy(state),
        *(pickle.loads(pickle.dumps(state, protocol)) for protocol in (2, 4, 5)),
    ]
    for clone in clones:
        assert clone == state
        assert play(clone, *patients(5, seed=1)) == play(state, *patients(5, seed=1))
    assert repr(state).startswith(f"State({type(model).__name__}, patients=30, dosed=")


def test_values_are_frozen():
    state = trained()
    for thing, name in ((state, "config"), (state.config, "delta"), (hd.decide(state, [1, 0, 0]), "dose")):
        with pytest.raises(attrs.exceptions.FrozenInstanceError):
            setattr(thing, name, 1)


def test_counts_tell_the_policys_doses_from_others():
    state, x = hd.init(config()), [1, 0, 0]
    state = hd.update(state, x, dose=0, efficacy=0, toxicity=0)
    state = hd.update(state, x, dose=1, efficacy=0, toxicity=0.5)
    state = hd.update(state, x, dose=1, efficacy=0, toxicity=0.6)
    state = hd.update(state, x, dose=1, efficacy=0, toxicity=0.6, source=hd.Source.EXTERNAL)
    assert state.counts == hd.Counts(patients=4, dosed=3, policy_dosed=2, overdoses=1)


def test_a_zero_dose_teaches_nothing(model):
    state, contexts = trained(model), patients(5, seed=1)[0]
    later = hd.update_many(state, contexts, dose=0, efficacy=0, toxicity=0, source=hd.Source.EXTERNAL)
    bounds = [hd.decide_many(each, contexts, rng=np.random.default_rng(0)).toxicity_bound for each in (state, later)]
    np.testing.assert_array_equal(*bounds)
    assert later.counts.patients == 35
