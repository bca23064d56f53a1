"""No source files import each other in a circle."""

import ast
from graphlib import CycleError, TopologicalSorter

import pytest

from tests.sources import ROOT, imported_names, source_trees


def find_circle(trees):
    """`trees` maps the names of modules to their code."""
    needs = {module: set() for module in trees}
    for module, tree in trees.items():
        for parts in (name.split(".") for name in imported_names(tree)):
            path = [step for n in range(len(parts)) if (step := ".".join(parts[: n + 1])) in trees]
            # Python runs each package on the way too, but for those that hold the importer.
            needs[module].update(step for step in path if not f"{module}.".startswith(f"{step}."))
            needs[module].update(path[-1:])
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        return " imports ".join(reversed(error.args[1]))
    return None


def test_no_files_import_each_other_in_a_circle():
    def name_of(path):
        parts = path.relative_to(ROOT).with_suffix("").parts
        return ".".join(["motet", *parts]).removesuffix(".__init__")

    assert find_circle({name_of(path): tree for path, tree in source_trees().items()}) is None


@pytest.mark.parametrize(
    ("files", "is_circle"),
    [
        ({"a": "import b", "b": "if TYPE_CHECKING:\n  from a import A"}, True),
        ({"a": "import b", "b": "def f():\n  import a"}, True),
        ({"p": "import a", "p.x": "", "a": "from p.x import X"}, True),
        ({"p": "import p.x", "p.x": "from p import name"}, True),
        ({"p": "import p.x", "p.x": "from p import y", "p.y": ""}, False),
    ],
)
def test_a_circle_is_found_wherever_it_hides(files, is_circle):
    assert bool(find_circle({name: ast.parse(code) for name, code in files.items()})) == is_circle
