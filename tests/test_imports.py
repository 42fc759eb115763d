"""Imports point down only."""

import ast
import sys
from pathlib import Path

import pytest

import hpcdose

ROOT = Path(hpcdose.__file__).parent
# Each may import from its own row, and from those before it.
ORDER = [
    "version arrays kernels",
    "errors extras files settings tables",
    "models",
    "policy jit",
    "trials",
    "simulation",
    "reports cli testing tracking gym __init__ __main__",
]
RANKS = {topic: rank for rank, row in enumerate(ORDER) for topic in row.split()}
CORE = {"numpy", "numba", "llvmlite", "attrs", "scipy"}


@pytest.mark.parametrize("path", sorted(path.relative_to(ROOT) for path in ROOT.rglob("*.py")), ids=str)
def test_imports_point_down(path):
    parts = path.with_suffix("").parts
    module = ast.parse((ROOT / path).read_text(encoding="utf-8"))
    for node in ast.walk(module):
        if isinstance(node, ast.ImportFrom) and node.level:
            for alias in node.names:
                target = (*parts[: -node.level], *(node.module or alias.name).split("."))
                assert RANKS[target[0]] <= RANKS[parts[0]], f"{path} imports {'.'.join(target)}"
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for name in [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]:
                package = name.partition(".")[0]
                if node in module.body and not node.is_lazy and RANKS[parts[0]] < len(ORDER) - 1:
                    assert package in sys.stdlib_module_names or package in CORE, f"{path} always imports {name}"
