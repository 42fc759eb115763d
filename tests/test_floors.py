"""Imports point down only."""

import ast
import sys
from pathlib import Path

import pytest

import hpcdose

ROOT = Path(hpcdose.__file__).parent
FLOORS = {"kernels": 0, "values": 1, "models": 1, "policy": 2, "jit": 2, "studies": 3, "edges": 4, "testing": 4}
TOP = 4
# The lowest floor that may use each package. Any other is optional, and belongs to the top floor.
PACKAGES = {"numpy": 0, "numba": 0, "llvmlite": 0, "attrs": 1, "scipy": 1}


@pytest.mark.parametrize("path", sorted(path.relative_to(ROOT) for path in ROOT.rglob("*.py")), ids=str)
def test_imports_point_down(path):
    parts = path.with_suffix("").parts
    floor = TOP if parts[0].startswith("__") else FLOORS[parts[0]]
    for node in ast.walk(ast.parse((ROOT / path).read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            for alias in node.names:
                target = (*parts[: -node.level], *(node.module or alias.name).split("."))
                assert FLOORS[target[0]] <= floor, f"{path} imports {'.'.join(target)}"
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for name in [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]:
                package = name.partition(".")[0]
                assert package in sys.stdlib_module_names or PACKAGES.get(package, TOP) <= floor, (
                    f"{path} imports {name}"
                )
