"""The count bound, for everyone and in each group."""

import numpy as np
import pytest
from calibrated_cases import design, rounds_of, skewed
from helpers import teach
from hypothesis import given
from hypothesis import strategies as st

import hpcdose as hd

COVARIATES = ["age", hd.Numeric("smoker", centre=0.3, scale=0.7), hd.Categorical("gene", ["a", "b", "c"])]
GROUPED = {"dim": 4, "covariates": COVARIATES, "groups": {"age": [50], "site": None}, "brake": None}
PEOPLE = st.fixed_dictionaries(
    {
        "age": st.sampled_from([30, 50, 80]),
        "smoker": st.integers(0, 1),
        "gene": st.sampled_from("abc"),
        "site": st.sampled_from(["north", "south", "east"]),
    }
)


@given(
    st.lists(st.tuples(st.floats(-80, 80), st.floats(-3, 3), st.integers(1, 80)), min_size=1, max_size=12),
    st.sampled_from([0.01, 0.05, 0.3]),
    st.sampled_from([hd.DoseRange(), hd.DoseLevels([0.01, 0.1, 0.5, 1])]),
    st.integers(0, 9),
    st.integers(1, 5),
)
def test_no_outcomes_break_the_count_bound(stretches, delta, doses, delay, cohort):
    logs = np.concatenate([jump + drift * np.arange(length) for jump, drift, length in stretches]).clip(-200, 200)
    contexts, settings = skewed(len(logs))[0], design(delta=delta, doses=doses, brake=None)
    overdosed = rounds_of(settings, contexts, np.exp(logs), delay=delay, cohort=cohort).toxicity[0] > 1
    for members in np.ones(len(logs), bool), contexts[:, -1] == 0, contexts[:, -1] == 1:
        assert (np.cumsum(overdosed & members) <= delta * np.cumsum(members) + 11 + delay + cohort - 1).all()


def groups_of(person, returning):
    shared = {(name, value) for name, value in person.items() if name != "age"}
    return shared | {"everyone", ("old", person["age"] >= 50), ("returning", returning)}


@given(st.lists(PEOPLE, min_size=2, max_size=8), st.integers(0, 99), st.integers(0, 4), st.sampled_from([0.05, 0.2]))
def test_an_adversary_cannot_break_the_bound_in_any_group(people, seed, most_pending, delta):
    rng, trial = np.random.default_rng(seed), hd.Trial(design(delta=delta, **GROUPED))
    victims = sorted(groups_of(people[0], bool(seed % 2)), key=str)[seed % 6]
    seen, excess, waiting = set(), {}, []
    for _ in range(200):
        person, name = people[rng.integers(len(people))], int(rng.integers(100))
        visit, groups = trial.decide(person, patient=name), groups_of(person, name in seen)
        seen.add(name)
        overdosed = visit.dose > 1e-50 and victims in groups
        for group in groups:
            excess[group] = excess.get(group, 0) + overdosed - delta
            assert excess[group] <= 11 + most_pending
        if visit.dose:
            waiting.append((visit, 1.01 if overdosed else min(visit.dose, 0.9)))
        if len(waiting) > most_pending:
            visit, toxicity = waiting.pop(rng.integers(len(waiting)))
            trial.report(visit, toxicity=toxicity)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [("site", "east", "site: east"), ("gene", "a", "gene: a"), ("smoker", 0, "smoker: 0"), ("age", 80, "age: from 50")],
)
def test_a_withheld_dose_names_its_group_and_spares_the_others(name, value, cause):
    rng, state = np.random.default_rng(0), hd.init(design(**GROUPED))
    choices = {"age": [30, 40], "smoker": [1], "gene": ["b", "c"], "site": ["north", "south"]}
    others = [{key: values[rng.integers(len(values))] for key, values in choices.items()} for _ in range(30)]
    for victim in others[:11]:
        state = hd.update(state, victim | {name: value}, dose=0.1, toxicity=2)
        for person in others:
            state = hd.update(state, person, dose=0.1, toxicity=0.5)
    decision = hd.decide(state, others[0] | {name: value})
    assert (decision.dose, decision.reason) == (0, hd.Reason.WITHHELD)
    assert cause in decision.cause
    assert hd.decide(state, others[0]).dose > 0
    assert state.fit.level == 0.05
    assert min(state.fit.group_levels.values()) == pytest.approx(0, abs=1e-6)


def test_a_withheld_group_is_dosed_again():
    sound = np.random.default_rng(0).lognormal(-1, 0.3, 1000)
    state, withheld = hd.update_many(hd.init(design(0, brake=None)), np.zeros((1000, 0)), dose=0.1, toxicity=sound), 0
    for patients in range(1001, 2001):
        decision = hd.decide(state, [])
        withheld += decision.reason is hd.Reason.WITHHELD
        state = hd.update(state, [], dose=decision.dose, toxicity=1.1 * (decision.dose > 0))
        assert state.counts.overdoses <= 0.05 * patients + 11
    assert withheld > 100
    assert state.counts.overdoses > 40


def test_a_group_with_a_longer_tail_gets_a_wider_margin():
    contexts, y = skewed(20_000)
    erratic = contexts[:, -1] == 1
    y[erratic] *= np.exp(0.4 * np.random.default_rng(1).standard_normal(erratic.sum()))
    record = rounds_of(design(), contexts, y)
    assert (record.toxicity[0, erratic] > 1).mean() <= 0.05
    assert (record.dose > 0).mean() > 0.999


def test_external_doses_teach_but_do_not_move_the_level():
    contexts, y = skewed(100)
    state = teach(hd.init(design()), contexts, None, y)
    assert (state.fit.level, state.fit.group_levels) == (pytest.approx(0.05 * (1 - 1.3 / 10)), {})  # the first debt
    assert state.fit.coefficients[0] == pytest.approx(0.4, abs=0.1)
    fit, of_group = hd.update(state, [0.5, 0.5, 1], dose=1, toxicity=2).fit, 0.05 * (1 - (0.95 / 10) ** 2)
    assert fit.level == pytest.approx(0.05 * (1 - (1.3 + 0.95) / 10))
    assert fit.group_levels == pytest.approx({"first visits": of_group, "x[2] = 1": of_group})


def test_the_groups_of_a_column_are_limited():
    state = hd.init(design(dim=1, covariates=["age"], groups=["site"]))
    state = hd.update_many(
        state, {"age": [50] * 1000, "site": list(range(1000))}, dose=0.1, toxicity=np.full(1000, 0.5)
    )
    assert hd.decide(state, {"age": 50, "site": 999}).dose > 0
    with pytest.raises(hd.LimitError, match="merge some"):
        hd.decide(state, {"age": 50, "site": 1000})
