"""What the library's modules take from each other. `test_project.py` has their layers."""

import ast
import re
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


def test_no_module_reaches_for_another_s_private_attribute():
    """A module may use those of its own classes. Other libraries' have tests of their own."""
    defined, used = {}, {}
    for path in (ROOT / "bncount").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        is_own = {node: getattr(node.value, "id", "") == "self" for node in attributes}
        defined[path] = {node.attr for node in attributes if is_own[node]}
        defined[path] |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        fields = (node.target for node in nodes if isinstance(node, ast.AnnAssign))
        defined[path] |= {getattr(field, "id", "") for field in fields}
        used[path] = {node.attr for node in attributes if not is_own[node]}
    ours = {name for names in defined.values() for name in names if re.match("_[a-z]", name)}
    others = {"dask_parquet.py": {"_plan"}}  # the same name in Dask
    reached = {
        (path.name, name)
        for path, names in used.items()
        for name in names & ours - defined[path] - others.get(path.name, set())
    }
    assert len(ours) > 100
    assert reached == set()


def test_modules_taken_from_their_package_form_no_cycle():
    def origin(source, name):
        return f"{source}.{name}" if f"{source}.{name}" in TAKEN else source

    uses = {module: {origin(*pair) for pair in pairs} for module, pairs in TAKEN.items()}
    order = list(TopologicalSorter(uses).static_order())
    assert order.index("bncount.engine.host_rows") < order.index("bncount.engine.panel")
