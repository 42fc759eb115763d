"""Imports point down only, and form no circle. Those that are lazy or inside functions count too."""

import ast
import graphlib
import sys
from pathlib import Path

import pytest

import hpcdose

ROOT = Path(hpcdose.__file__).parent
# Each may import from its own row, and from those before it.
ORDER = [
    "version arrays kernels",
    "errors files settings tables",
    "models",
    "policy jit",
    "trials",
    "simulation",
    "reports cli testing tracking gym __init__ __main__",
]
RANKS = {topic: rank for rank, row in enumerate(ORDER) for topic in row.split()}
CORE = {"numpy", "numba", "llvmlite", "attrs", "scipy"}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text(encoding="utf-8"))
    for path in sorted(ROOT.rglob("*.py"))
}


def rank(module):
    return RANKS[module.partition(".")[0]]


def imports_of(module):
    """Each import statement, with the full name of each thing that it takes."""
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.Import):
            yield from ((node, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = ["hpcdose", *module.split(".")][: -node.level] + (node.module.split(".") if node.module else [])
            yield from ((node, [*parent, alias.name]) for alias in node.names)


def ours_in(module):
    """The modules of the package that one imports."""
    for _, (package, *parts) in imports_of(module):
        if package == "hpcdose":
            options = [parts, [*parts, "__init__"], parts[:-1], [*parts[:-1], "__init__"]]
            yield next(name for name in map(".".join, options) if name in MODULES)


@pytest.mark.parametrize("module", MODULES)
def test_imports_point_down(module):
    assert [target for target in ours_in(module) if rank(target) > rank(module)] == []


def test_no_circle_of_modules():
    order = graphlib.TopologicalSorter({module: {*ours_in(module)} for module in MODULES}).static_order()
    assert {*order} == {*MODULES}


def test_no_circle_of_top_level_topics():
    graph = {topic: set() for topic in RANKS}
    for module in MODULES:
        topic = module.partition(".")[0]
        graph[topic] |= {target.partition(".")[0] for target in ours_in(module)} - {topic}
    assert {*graphlib.TopologicalSorter(graph).static_order()} == {*RANKS}


@pytest.mark.parametrize("module", [module for module in MODULES if rank(module) < len(ORDER) - 1])
def test_only_core_packages_are_always_imported(module):
    always = {name[0] for node, name in imports_of(module) if node in MODULES[module].body and not node.is_lazy}
    assert always - sys.stdlib_module_names - CORE <= {"hpcdose"}
