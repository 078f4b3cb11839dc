"""Imports point downwards, in the order that docs/architecture.md gives."""

import ast
import graphlib
from pathlib import Path

import prml_jax

ROOT = Path(prml_jax.__file__).parent
LAYERS = [
    *(
        "atomic",
        "numerics",
        "iterate",
        "gaussian",
        "gp",
        "rvm",
        "ppca",
        "check",
        "batch",
        "data",
        "families",
    ),
    *("archive", "estimators", "many", "storage", "plot", "cli", "__main__"),
]
MODULES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for file in ROOT.rglob("*.py")
    if file != ROOT / "__init__.py"
}


def imports(module):
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("prml_jax"):
            for alias in node.names:
                name = f"{node.module}.{alias.name}".removeprefix("prml_jax.")
                if found := MODULES.keys() & {name} or MODULES.keys() & {name.rpartition(".")[0]}:
                    yield from found


def test_no_layer_imports_a_higher_one():
    def level(module):
        return LAYERS.index(module.partition(".")[0])

    edges = [(module, used) for module in MODULES for used in imports(module)]
    assert len(edges) > len(MODULES)
    assert [(module, used) for module, used in edges if level(used) > level(module)] == []


def test_no_imports_form_a_cycle():
    order = graphlib.TopologicalSorter({module: set(imports(module)) for module in MODULES})
    assert set(order.static_order()) == set(MODULES)
