"""From nodes back to YAML text, and to flat settings."""

import json
import math
import numbers
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from motet.core.config.nodes import ALIAS, REFERENCES, TUPLE, Keys, Node, dotted, reference_to
from motet.core.config.parsing import scalar

INDENT = "    "


def render_inline(node: Node) -> str:
    """One line that means the same wherever it is pasted."""
    if node.tag == ALIAS:
        return f"*{node.value.anchor} "
    if isinstance(node.value, dict):
        pairs = (f"{_scalar(Node(k))}: {render_inline(v)}" for k, v in node.value.items())
        body = "{" + ", ".join(pairs) + "}"
    elif isinstance(node.value, list):
        items = ", ".join(map(render_inline, node.value))
        if node.tag == TUPLE:  # HyperPyYAML itself reads only the round form of !tuple.
            return f"{_anchor(node)}!!python/tuple [{items}]"
        body = f"[{items}]"
    else:
        body = _scalar(node)
    return _anchor(node) + f"{_tag(node)} {body}".lstrip()


def render(root: Node) -> str:
    """A resolved tree as a file. An object that is used twice is written once."""
    return "".join(f"{line}\n" for line in _block(share(root)))


def flatten(root: Node) -> dict[str, Any]:
    """A resolved tree as dotted keys with JSON values."""
    return {dotted(keys): value for keys, value in _settings(share(root), ()) if keys}


def share(root: Node) -> Node:
    """Keep each object at its shortest path, and refer to it from the others."""
    homes = {node: keys for keys, node in root.walk()}

    def visit(node: Node, keys: Keys) -> Node:
        if node.is_object and homes[node] != keys:
            return Node(f"<{reference_to(homes[node])}>", "!ref")
        if not node.children:
            return Node(node.value, node.tag, node.where)
        return node.with_children({k: visit(v, (*keys, k)) for k, v in node.children.items()})

    return visit(root, ())


def _settings(node: Node, keys: Keys) -> Iterator[tuple[Keys, Any]]:
    if node.tag in REFERENCES:
        yield keys, node.value
    elif node.is_plain and not (isinstance(node.value, dict) and node.value):
        yield keys, _json(node.plain())
    else:
        if node.is_object:
            yield keys, node.target or node.tag
        for key, child in node.children.items():
            yield from _settings(child, (*keys, key))


def _json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def _block(mapping: Node) -> Iterator[str]:
    for key, node in mapping.value.items():
        if isinstance(node.value, dict) and node.value:
            yield f"{_scalar(Node(key))}: {_tag(node)}".rstrip()
            yield from (INDENT + line for line in _block(node))
        else:
            yield f"{_scalar(Node(key))}: {render_inline(node)}"


def _anchor(node: Node) -> str:
    return f"&{node.anchor} " if node.anchor else ""


def _tag(node: Node) -> str:
    return quote(node.tag, safe="!:/")


def _scalar(node: Node) -> str:
    value = os.fspath(node.value) if isinstance(node.value, os.PathLike) else node.value
    if isinstance(value, str):
        if re.fullmatch(r"[\w/.<][\w/.<>-]*", value) and scalar(value) == value:
            return value
        quoted = json.dumps(value, ensure_ascii=False)
        return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)
    if isinstance(value, bool | None):
        return json.dumps(value)
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        return repr(float(value)).replace("inf", ".inf").replace("nan", ".nan")
    raise node.error(f"a {type(value).__name__} can't be written in YAML. Name it with '!new:'.")
