"""Writing down how live modules are built, as a recipe that holds nothing else."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from motet.core.config.nodes import Node, node_of
from motet.core.config.recipe import Recipe, built_objects
from motet.core.config.rendering import render
from motet.core.nn import Augmentation
from motet.utils.errors import InputError

OURS = ("motet", "torch", "torchaudio")


class Blueprint:
    """The text of `model.yaml`, from each module's `export_arguments()` or else its recipe."""

    def __init__(self, modules: Mapping[str, nn.Module], recipe: Recipe | None) -> None:
        self._objects = built_objects(recipe) if recipe else {}
        self._sources = {id(built): node for node, built in self._objects.items()}
        # With the value itself, so that its id can't pass to another.
        self._described: dict[int, tuple[Node, Any]] = {}
        self._root = Node({name: self._describe(module, name) for name, module in modules.items()})
        self.text = render(self._root)

    def own_code(self) -> list[Path]:
        """The user's single-file Python modules that the YAML names."""
        names = {node.target.partition(".")[0] for _, node in self._root.walk()}
        names -= {*OURS, *sys.stdlib_module_names, "__main__"}
        files = [Path(getattr(sys.modules.get(name), "__file__", None) or "") for name in names]
        return [file for file in files if file.suffix == ".py" and file.stem in names]

    def _describe(self, value: Any, name: str) -> Node:
        if _is_plain(value):
            return node_of(value)
        if id(value) not in self._described:
            self._described[id(value)] = self._describe_object(value, name), value
        return self._described[id(value)][0]

    def _describe_object(self, value: Any, name: str) -> Node:
        if isinstance(value, type):
            return Node({}, f"!name:{_public_name(value)}")
        if isinstance(value, Augmentation) and not value.state_dict():
            # It does nothing outside training, and may name the training's files.
            return Node({}, "!new:motet.core.nn.Chain")
        if hasattr(value, "export_arguments"):
            arguments = value.export_arguments().items()
            described = {key: self._describe(item, f"{name}.{key}") for key, item in arguments}
            return Node(described, f"!new:{_public_name(type(value))}")
        if (source := self._sources.get(id(value))) is not None:
            # Going by the built values drops whatever only served to compute a number.
            parts = {k: self._objects.get(part, part.value) for k, part in source.children.items()}
        elif isinstance(value, list | tuple | dict):
            source = node_of(value)
            parts = value if isinstance(value, dict) else dict(enumerate(value))
        else:
            raise InputError(
                f"Can't export '{name}': this {type(value).__name__} was not built by the recipe. "
                "Move it into the YAML and pass `recipe`, or give its class an export_arguments() "
                "method. For a last layer that the script sizes, use motet.core.nn.Output."
            )
        return source.with_children({k: self._describe(v, f"{name}.{k}") for k, v in parts.items()})


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | Path | None)


def _public_name(kind: type) -> str:
    """The shortest name of a class, which outlasts moves between a package's files."""
    parts = kind.__module__.split(".")
    for depth in range(1, len(parts)):
        package = ".".join(parts[:depth])
        if getattr(sys.modules.get(package), kind.__qualname__, None) is kind:
            return f"{package}.{kind.__qualname__}"
    return f"{kind.__module__}.{kind.__qualname__}"
