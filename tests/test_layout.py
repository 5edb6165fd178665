"""The rules of docs/architecture.md that the import contracts cannot state."""

import ast
from graphlib import TopologicalSorter

from support import ROOT

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in (ROOT / "jsonl_analytics").rglob("*.py")
    if path.name != "__init__.py"
}


def imports_of(tree):
    """Includes the imports inside functions and under TYPE_CHECKING."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from MODULES.keys() & {node.module, *(f"{node.module}.{name.name}" for name in node.names)}


def test_no_imports_run_in_a_circle():
    graph = {name: set(imports_of(tree)) for name, tree in MODULES.items()}
    assert set(TopologicalSorter(graph).static_order()) == MODULES.keys()
