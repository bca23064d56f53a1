"""A recipe as it will run: read, overridden and checked, with nothing built yet."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from motet.core.config.building import Builder, EarlyCalls
from motet.core.config.document import Document
from motet.core.config.includes import paste_includes
from motet.core.config.nodes import PLACEHOLDER, Node, dotted
from motet.core.config.overrides import apply_overrides
from motet.core.config.references import Resolver
from motet.core.config.rendering import flatten, render
from motet.core.config.signatures import check_call
from motet.utils.errors import InputError, did_you_mean
from motet.utils.files import PathLike


class Recipe:
    """A HyperPyYAML file with its overrides. Get one from `load_recipe`."""

    def __init__(self, document: Document, path: Path, calls: EarlyCalls | None = None) -> None:
        self.path = path
        self._document = paste_includes(document, path)
        self._calls = calls or EarlyCalls()
        self._root = self._document.root
        _check_placeholders(self._root)
        Resolver(self._root).resolve(self._root)
        self._resolver = Resolver(self._root, self._calls)
        self._builder = Builder()

    def __repr__(self) -> str:
        return f"<Recipe {self.path}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A loader worker that is sent the recipe gets its text, not its models."""
        return Recipe, (self._document, self.path, self._calls)

    @property
    def text(self) -> str:
        """The YAML as it runs, with its comments, overrides and included files."""
        return self._document.text

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Every value by its dotted key, as JSON. An object's key gives its class."""
        return flatten(self._tree)

    def get(self, key: str, default: Any = None) -> Any:
        """A top-level value that is no object, without building any."""
        if (node := self._root.entries.get(key)) is None:
            return default
        resolved = self._resolver.resolve(node)
        if not resolved.is_plain:
            raise node.error(f"'{key}' is read before objects are built, so it can't hold one.")
        return resolved.plain()

    def with_overrides(self, overrides: Mapping[str, Any]) -> "Recipe":
        return Recipe(apply_overrides(self._document, overrides), self.path, self._calls)

    def subset(self, keys: Iterable[str]) -> "Recipe":
        """A recipe of these top-level keys alone, with what they refer to written out."""
        entries, chosen = self._root.entries, {}
        for key in keys:
            if key not in entries:
                raise InputError(f"{self.path} has no '{key}'.{did_you_mean(key, entries)}")
            chosen[key] = self._resolver.resolve(entries[key])
        return Recipe(Document.from_text(render(Node(chosen)), self.path), self.path)

    def check(self) -> None:
        """Import every class and function that is named, and check its arguments."""
        for _, node in self._tree.walk():
            check_call(node)

    def build(self) -> dict[str, Any]:
        """Build the objects, from top to bottom. A second call gives the same ones."""
        self.check()
        built = self._builder.build(self._tree)
        return {key: value for key, value in built.items() if not str(key).startswith("__")}

    @property
    def _tree(self) -> Node:
        return self._resolver.resolve(self._root)


def load_recipe(path: PathLike, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read a recipe. `overrides` may have dotted keys or nested dicts."""
    return Recipe(apply_overrides(read_document(Path(path)), overrides or {}), Path(path))


def built_objects(recipe: Recipe) -> dict[Node, Any]:
    """What each node became, so that an object can be traced back to its YAML."""
    return recipe._builder.objects


def read_document(path: Path) -> Document:
    document = paste_includes(Document.read(path), path)
    if not isinstance(document.root.value, dict) or document.root.tag:
        raise document.root.error("a recipe is made of 'key: value' lines, and this has none.")
    return document


def _check_placeholders(root: Node) -> None:
    missing = [
        f"{node.where}: '{dotted(keys)}' needs a value. Pass --{dotted(keys)} VALUE."
        for keys, node in root.walk()
        if node.tag == PLACEHOLDER
    ]
    if missing:
        raise InputError("\n".join(missing))
