"""Imports point one way, between the packages and between the folders inside them."""

import ast
from collections import defaultdict
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src/trtbisect"
MAY_IMPORT = {
    "failure": set(),
    "graph": set(),
    "store": {"failure"},
    "targets": {"failure"},
    "strategies": {"graph"},
    "reports": {"store", "failure", "targets", "graph"},
    "bisect": {"strategies", "graph", "targets", "failure", "store", "reports"},
    "daemon": {"bisect", "strategies", "graph", "targets", "failure", "store", "reports"},
}


def imports(source):
    """Pairs of modules, each as the parts of its path. Lazy imports and those for type checking count."""
    for path in source.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, *parts = (prefix + alias.name).split(".")
                if package == source.name and parts:
                    yield path.relative_to(source).with_suffix("").parts, tuple(parts)


def folders_in_cycles(source):
    """A folder is in a cycle if it leads back to itself through the files and folders beside it."""
    edges = defaultdict(set)
    for importer, imported in imports(source):
        depth = next(
            (i for i, pair in enumerate(zip(importer, imported, strict=False)) if len(set(pair)) > 1), None
        )
        if depth is not None:
            edges[importer[: depth + 1]].add(imported[: depth + 1])

    def reached_from(start):
        reached, waiting = set(), [start]
        while waiting:
            new = edges.get(waiting.pop(), set()) - reached
            reached |= new
            waiting += new
        return reached

    return sorted(
        "/".join(each) for each in edges if source.joinpath(*each).is_dir() and each in reached_from(each)
    )


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_packages_import_only_those_below_them(package):
    imported = {module[0] for importer, module in imports(SOURCE) if importer[0] == package}
    assert imported & {*MAY_IMPORT, "cli"} <= {package, *MAY_IMPORT[package]}


def test_no_folders_import_each_other():
    assert folders_in_cycles(SOURCE) == []


def test_a_cycle_is_found_at_any_depth(tmp_path):
    files = {
        "a/b/one/x.py": "def lazily():\n    from top.a.b.two import y",
        "a/b/two/y.py": "import top.a.b.between",
        "a/b/between.py": "from top.a.b.one.x import lazily",
        "a/b/three/z.py": "from top.a.b.one import x",
    }
    for name, text in files.items():
        (tmp_path / "top" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "top" / name).write_text(text)
    assert folders_in_cycles(tmp_path / "top") == ["a/b/one", "a/b/two"]
