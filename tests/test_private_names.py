"""Only `utils/internals.py` uses private names of torch or Ray."""

import ast
import re

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from tests.sources import ROOT, source_trees

LIBRARIES = r"(torch|ray|dist|nn|F)\.[\w.]*\b_[a-zA-Z][\w.]*"


def private_attributes():
    linear, loader = nn.Linear(1, 1), DataLoader([0])
    optimizer = torch.optim.SGD(linear.parameters())
    scheduler, scaler = torch.optim.lr_scheduler.StepLR(optimizer, 1), torch.GradScaler("cpu")
    objects = linear, linear.weight, linear.state_dict(), loader, optimizer, scheduler, scaler
    names = {name for each in objects for name in dir(each)} | {"_orig_mod", "_shutdown_workers"}
    return {name for name in names if re.match("_[a-z]", name)}


def private_uses(tree, attributes):
    nodes = list(ast.walk(tree))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= set(re.findall(r"self\.(\w+)(?=[^\n(]* = )", ast.unparse(tree)))
    for node in nodes:
        match node:
            case ast.Attribute(attr=name):
                paths = [ast.unparse(node)]
            case ast.Constant(value=str(name)):
                paths = [name]
            case ast.Import() | ast.ImportFrom():
                name, start = "", f"{node.module}." if hasattr(node, "module") else ""
                paths = [start + alias.name for alias in node.names]
            case _:
                continue
        for path in paths:
            if re.fullmatch(LIBRARIES, path) or name in attributes - own:
                yield path


def test_no_other_file_uses_a_private_name():
    attributes = private_attributes()
    uses = {path: list(private_uses(tree, attributes)) for path, tree in source_trees().items()}
    assert len(uses.pop(ROOT / "utils/internals.py")) >= 10
    assert {path: names for path, names in uses.items() if names} == {}


@pytest.mark.parametrize(
    "code",
    ["import torch._dynamo", "from ray import _private", "m._modules", "getattr(s, '_step_count')"],
)
def test_a_private_name_is_found(code):
    assert list(private_uses(ast.parse(code), private_attributes()))
