"""`help()` alone teaches each public name."""

import doctest
import enum
import inspect
import re

import attrs
import numpy as np
import pytest

import hpcdose as hd
from hpcdose import testing

PUBLIC = {
    f"{module.__name__}.{name}": thing
    for module in (hd, hd.jit, testing)
    for name in module.__all__
    if inspect.isclass(thing := getattr(module, name)) or inspect.isfunction(thing)
}
MAIN = (
    "Config Trial Calibrated Linear Finite Smooth decide update decide_many update_many recommend audit simulate replay"
)


def arguments(thing):
    if inspect.isclass(thing) and attrs.has(thing):
        return [field.name for field in attrs.fields(thing) if not field.name.startswith("_")]
    if inspect.isclass(thing) and (issubclass(thing, enum.Enum | Exception) or "__init__" not in vars(thing)):
        return []
    return [name for name in inspect.signature(thing).parameters if name not in ("self", "args", "kwargs")]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_argument_is_explained(name):
    thing = PUBLIC[name]
    methods = [item for label, item in vars(thing).items() if inspect.isfunction(item) and not label.startswith("_")]
    for call in (thing, *methods):
        assert call.__doc__, call
        assert [each for each in arguments(call) if not re.search(rf"\b{each}\b", call.__doc__)] == [], call


@pytest.mark.parametrize("name", [name for name, thing in PUBLIC.items() if attrs.has(thing)])
def test_a_value_shows_its_true_types_and_defaults(name):
    for parameter in inspect.signature(PUBLIC[name]).parameters.values():
        assert (parameter.default is attrs.NOTHING, parameter.annotation is parameter.empty) == (False, False), (
            parameter
        )


@pytest.mark.parametrize("name", [name for name, thing in PUBLIC.items() if ">>>" in (thing.__doc__ or "")])
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {"hd": hd, "np": np, "testing": testing, name.rpartition(".")[2]: PUBLIC[name]}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), scope, name, None, 0)
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS).run(example).failed == 0


@pytest.mark.parametrize("name", MAIN.split())
def test_the_main_names_have_an_example(name):
    assert ">>>" in getattr(hd, name).__doc__
