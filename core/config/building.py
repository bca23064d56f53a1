"""Building a resolved tree's objects with HyperPyYAML's constructors."""

import os
import traceback
from typing import Any

import ruamel.yaml
from hyperpyyaml import load_hyperpyyaml
from ruamel.yaml import MappingNode, ScalarNode, SequenceNode

from motet.core.config.nodes import TUPLE, Node, node_of
from motet.core.config.parsing import STANDARD_TAG
from motet.core.config.rendering import render_inline
from motet.core.config.signatures import check_call, describe_error
from motet.utils.errors import InputError, JobError

VALUE = "!value"


class Builder(ruamel.yaml.Loader):
    """Builds each node once, and says which line failed."""

    def __init__(self, stream: Any = "") -> None:
        super().__init__(stream)
        self.objects: dict[Node, Any] = {}

    def build(self, node: Node) -> Any:
        if node.is_scalar:
            return node.value
        if node not in self.objects:
            arguments = {key: self.build(child) for key, child in node.children.items()}
            try:
                self.objects[node] = self.construct_object(_yaml_node(node, arguments), deep=True)
            except JobError:
                raise
            except Exception as error:
                raise node.error(_failure(node, error)) from error
        return self.objects[node]


# Loading is the library's one public way to teach a loader its tags.
load_hyperpyyaml("{}", loader=Builder)
Builder.add_constructor(VALUE, lambda _, node: node.value)


class EarlyCalls:
    """Runs each `!applyref` once, however often its recipe is overridden and resolved."""

    def __init__(self) -> None:
        self.results: dict[tuple[str, str], Node] = {}

    def __call__(self, node: Node) -> Node:
        key = node.where, render_inline(node)
        if key not in self.results:
            for _, part in node.walk():
                check_call(part)
            self.results[key] = node_of(self._run(node), node.where)
        return self.results[key]

    def _run(self, node: Node) -> Any:
        builder = Builder()
        function = builder.build(Node({}, f"!name:{node.target}", node.where))
        arguments = builder.build(Node(node.value))
        args, kwargs = (arguments, {}) if isinstance(arguments, list) else ([], arguments)
        if set(kwargs) == {"_args", "_kwargs"}:
            args, kwargs = kwargs["_args"], kwargs["_kwargs"]
        try:
            return function(*args, **kwargs)
        except Exception as error:
            raise node.error(_failure(node, error)) from error


def _yaml_node(node: Node, arguments: dict[Any, Any]) -> ruamel.yaml.Node:
    tag = ("!!python/tuple" if node.tag == TUPLE else node.tag).replace("!!", STANDARD_TAG)
    if isinstance(node.value, dict):
        pairs = [(ScalarNode(VALUE, k), ScalarNode(VALUE, v)) for k, v in arguments.items()]
        return MappingNode(tag or STANDARD_TAG + "map", pairs)
    if isinstance(node.value, list):
        items = [ScalarNode(VALUE, value) for value in arguments.values()]
        return SequenceNode(tag or STANDARD_TAG + "seq", items)
    return ScalarNode(tag, node.value)


def _failure(node: Node, error: Exception) -> str:
    name = node.target or node.tag
    if isinstance(error, InputError):
        return f"{name}: {error}"
    if isinstance(error, TypeError) and str(error.args[:1]).startswith("('Invalid argument to"):
        error.args = error.args[1:]
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_loader = frame.filename == __file__ or f"hyperpyyaml{os.sep}" in frame.filename
    place = "" if is_loader else f"\n    at {frame.filename}:{frame.lineno}"
    return f"{name} raised {describe_error(error)}{place}"
