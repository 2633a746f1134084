"""What the library's modules take from each other. `test_project.py` has their layers."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TAKEN = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): [
        (node.module, alias.name)
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("bncount")
        for alias in node.names
    ]
    for path in (ROOT / "bncount").rglob("*.py")
}


def test_no_module_takes_another_s_private_name():
    taken = [(module, name) for module, pairs in TAKEN.items() for _, name in pairs]
    assert taken
    assert [pair for pair in taken if pair[1].startswith("_") and not pair[1].endswith("__")] == []


def test_modules_taken_from_their_package_form_no_cycle():
    def origin(source, name):
        return f"{source}.{name}" if f"{source}.{name}" in TAKEN else source

    uses = {module: {origin(*pair) for pair in pairs} for module, pairs in TAKEN.items()}
    order = list(TopologicalSorter(uses).static_order())
    assert order.index("bncount.engine.host_rows") < order.index("bncount.engine.panel")
