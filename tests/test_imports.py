"""No module imports itself by way of others, counting imports in functions and for types."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest


def import_graph(root):
    """For each module of the package in this folder, those of the package that it imports."""
    files = {}
    for path in root.rglob("*.py"):
        parts = path.relative_to(root.parent).with_suffix("").parts
        files[".".join(parts).removesuffix(".__init__")] = path
    graph = {}
    for name, path in files.items():
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        # A subpackage that imports lazily lists its imports in a stub.
        if name != root.name and path.with_suffix(".pyi").exists():
            path = path.with_suffix(".pyi")
        imported = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                origin = resolve_name("." * node.level + (node.module or ""), package)
                members = (f"{origin}.{alias.name}" for alias in node.names)
                imported.update(member if member in files else origin for member in members)
        graph[name] = imported & files.keys()
    return graph


def test_the_package_has_no_import_circle():
    graph = import_graph(Path(__file__).parent.parent / "varinf")
    assert "varinf.lab.runner" in graph["varinf.lab"]
    TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    "hidden",
    ["def f():\n    from p.a import x", "if TYPE_CHECKING:\n    import p.a", "from . import a"],
)
def test_a_hidden_circle_is_found(tmp_path, hidden):
    (tmp_path / "p").mkdir()
    (tmp_path / "p/a.py").write_text("from p import b")
    (tmp_path / "p/b.py").write_text(hidden)
    with pytest.raises(CycleError):
        TopologicalSorter(import_graph(tmp_path / "p")).prepare()
