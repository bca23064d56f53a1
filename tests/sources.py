"""The project's Python files, parsed, and what each imports."""

import ast
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parent.parent


@cache
def source_trees(folders=("utils", "core", "recipes", "templates")):
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    return {path: ast.parse(path.read_bytes()) for path in paths}


def imported_names(tree):
    """Every dotted name that an import names, in functions and under TYPE_CHECKING too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"Write the import from .{node.module} in full."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
