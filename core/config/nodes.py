"""The tree that a recipe is read into. Every node knows the line that it came from."""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from motet.utils.errors import InputError

Keys = tuple[Any, ...]

ALIAS, MERGE, PLACEHOLDER, TUPLE, INCLUDE = "*", "<<", "!PLACEHOLDER", "!tuple", "!include:"
REFERENCES = ("!ref", "!copy")
CALLS = ("!new:", "!name:", "!module:", "!apply:", "!applyref:")
TAGS = (*REFERENCES, *CALLS, INCLUDE, PLACEHOLDER, TUPLE)
REFERENCE = re.compile(r"<([^<>]*)>")


@dataclass(eq=False)
class Node:
    """`value` is a scalar, a list or dict of nodes, or the node that an alias stands for."""

    value: Any
    tag: str = ""
    where: str = ""
    anchor: str | None = None
    # The node's place in the text. A mapping's value starts right after its key.
    start: int = 0
    end: int = 0
    keyed: bool = False
    in_brackets: bool = False
    bracketed: bool = False

    @property
    def is_object(self) -> bool:
        return self.tag.startswith((*CALLS, "!!"))

    @property
    def is_scalar(self) -> bool:
        return not self.tag and not isinstance(self.value, dict | list)

    @property
    def is_plain(self) -> bool:
        """Whether it holds only numbers, text and the like, at any depth."""
        return all(node.tag in ("", TUPLE) for _, node in self.walk())

    @property
    def target(self) -> str:
        """What a tag such as `!new:a.B` names."""
        return self.tag.partition(":")[2]

    @property
    def children(self) -> dict[Any, "Node"]:
        if isinstance(self.value, list):
            return dict(enumerate(self.value))
        return self.value if isinstance(self.value, dict) else {}

    @property
    def entries(self) -> dict[str, "Node"]:
        """The children by name, with those that `<<` brings in."""
        return {str(key): child for key, child in self.merged().items()}

    def merged(self) -> dict[Any, "Node"]:
        children = dict(self.children)
        if (merge := children.pop(MERGE, None)) is None:
            return children
        inherited = {}
        for base in reversed(merge.value if isinstance(merge.value, list) else [merge]):
            mapping = base.value if base.tag == ALIAS else base
            if not isinstance(mapping.value, dict):
                raise merge.error("'<<' takes an alias of a mapping, as in '<<: *defaults'.")
            inherited.update(mapping.merged())
        return inherited | children

    def with_children(self, children: Mapping[Any, "Node"]) -> "Node":
        value = list(children.values()) if isinstance(self.value, list) else dict(children)
        return Node(value, self.tag, self.where)

    def walk(self) -> Iterator[tuple[Keys, "Node"]]:
        """Each node once, with the shortest path to it."""
        queue: deque[tuple[Keys, Node]] = deque([((), self)])
        seen = {self}
        while queue:
            keys, node = queue.popleft()
            yield keys, node
            for key, child in node.children.items():
                if child not in seen:
                    seen.add(child)
                    queue.append(((*keys, key), child))

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        if isinstance(self.value, list):
            return (tuple if self.tag == TUPLE else list)(child.plain() for child in self.value)
        return self.value

    def error(self, message: str) -> InputError:
        return InputError(f"{self.where}: {message}")


def node_of(value: Any, where: str = "") -> Node:
    if isinstance(value, Node):
        return value
    if isinstance(value, Mapping):
        return Node({key: node_of(item, where) for key, item in value.items()}, where=where)
    if isinstance(value, list | tuple):
        tag = TUPLE if isinstance(value, tuple) else ""
        return Node([node_of(item, where) for item in value], tag, where)
    return Node(value, where=where)


def dotted(keys: Keys) -> str:
    return ".".join(map(str, keys))


def reference_to(keys: Keys) -> str:
    """("a", "b") as a reference spells it: a[b]."""
    return str(keys[0]) + "".join(f"[{key}]" for key in keys[1:])


def keys_in(reference: str) -> Keys:
    """The keys of `a[b].attribute`."""
    return tuple(key.strip("] ") for key in reference.partition(".")[0].split("["))


def names_a_place(key: object) -> bool:
    """Whether a key holds a path or a name, which is text even if it looks like a number."""
    return bool(re.search(r"(^|_)(folder|dir|directory|path|file|root|name)$", str(key)))
