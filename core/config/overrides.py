"""Setting a recipe's keys from flags or from Python."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from motet.core.config.document import Document
from motet.core.config.nodes import (
    ALIAS,
    REFERENCE,
    TAGS,
    TUPLE,
    Keys,
    Node,
    dotted,
    keys_in,
    names_a_place,
    node_of,
)
from motet.core.config.parsing import looks_like_tuple, parse_value, scalar
from motet.utils.errors import InputError, did_you_mean

ALWAYS_KNOWN = ("seed", "output_folder")
NAMED_SETS = (("valid_data",), ("test_data",))  # Their keys are names that the user chooses.
LOADER_SETTINGS = (
    "batch_size",
    "batch_seconds",
    "num_workers",
    "shuffle",
    "drop_last",
    "multiprocessing_context",
    "prefetch_factor",
)
# A loader takes these too, but other mappings may well have such keys.
CURRICULUM_SETTINGS = ("min_seconds", "max_seconds", "weights", "plan")
BOOLEANS = dict.fromkeys(["true", "yes", "on", "1"], True) | dict.fromkeys(
    ["false", "no", "off", "0"], False
)


def apply_overrides(document: Document, overrides: Mapping[str, Any]) -> Document:
    """Keys may be dotted. Text is taken as it is, unless it starts with one of the tags."""
    for name, value in overrides.items():
        cause = f"--{name}"
        tagged = isinstance(value, str) and value.startswith(TAGS)
        node = parse_value(value, cause) if tagged else node_of(value, cause)
        document = assign(document, tuple(name.split(".")), node, cause)
    return document


def read_flag(name: str, text: str, current: Node | None) -> Node:
    """What a flag's text means, given the value that it replaces."""
    flag = f"--{name}"
    old = current.value if current and not current.tag else None
    if text.startswith(TAGS):
        return parse_value(text, flag)
    if isinstance(old, bool) and scalar(text) is not None:
        if text.lower() not in BOOLEANS:
            raise InputError(f"{flag} takes true or false, not '{text}'.")
        return Node(BOOLEANS[text.lower()])
    if text.startswith(("[", "{", "'", '"')) and (node := _read_yaml(text, flag, old)):
        return node
    if not text or (names_a_place(name.rpartition(".")[2]) and text != "null"):
        # A shell leaves the ~ of --folder=~/x alone.
        return Node(str(Path(text).expanduser()) if text.startswith("~/") else text)
    if looks_like_tuple(text):
        return Node(text, TUPLE)
    value = None if text == "None" and not isinstance(old, str) else scalar(text)
    if isinstance(old, int | float) and isinstance(value, str) and re.match(r"[-−.]?\d", text):
        raise InputError(f"{flag} takes a number such as {old}, not '{text}'.")
    if isinstance(old, list) and value is not None:
        raise InputError(f"{flag} takes a list. Write it as {flag} '[{text}]'.")
    return Node(value)


def _read_yaml(text: str, flag: str, old: Any) -> Node | None:
    """None for text such as `{data}/x`, which only starts like YAML."""
    try:
        node = parse_value(text, flag)
    except InputError:
        if isinstance(old, list | dict):
            raise
        return None
    is_text = (isinstance(old, str) and not node.is_scalar) or re.fullmatch(r"\{\w+\}", text)
    return None if is_text else node


def find(root: Node, keys: Keys) -> Node | None:
    node: Node | None = root
    for key in keys:
        node = node and _followed(root, node).entries.get(str(key))
    return node


def assign(
    document: Document, keys: Keys, new: Node, cause: str, *, may_add: bool = False
) -> Document:
    """Set one key. A mapping is merged into the one that stands there, unless it has a tag."""
    parent = _parent(document.root, keys, cause)
    old = parent.entries.get(str(keys[-1]))
    mergeable = old is not None and isinstance(_followed(document.root, old).value, dict)
    if mergeable and isinstance(new.value, dict) and new.value and not new.tag:
        for key, child in new.value.items():
            document = assign(document, (*keys, key), child, cause, may_add=may_add)
        return document
    if old is not None and old in parent.children.values():
        return document.replace(old, new, cause)
    if old is None and not _accepts(parent, keys, may_add):
        raise _no_such_key(parent, keys, cause)
    return document.add(parent, keys[-1], new, cause)


def _parent(root: Node, keys: Keys, cause: str) -> Node:
    node = root
    for depth, key in enumerate(keys[:-1], start=1):
        if (child := node.entries.get(str(key))) is None:
            raise _no_such_key(node, keys[:depth], cause)
        original = _followed(root, child)
        is_shared = original is not child or child not in node.children.values()
        # An object is the same under all its names. Shared settings would change by surprise.
        if child.tag == "!copy" or (is_shared and not original.is_object):
            raise child.error(
                f"{cause}: '{dotted(keys[:depth])}' only repeats another value. "
                "Set that one, or write this one out in the file."
            )
        node = original
    return node


def _followed(root: Node, node: Node) -> Node:
    """What an alias or a plain reference stands for."""
    seen = set()
    while node not in seen:
        seen.add(node)
        if node.tag == ALIAS:
            node = node.value
        elif node.tag == "!ref" and REFERENCE.fullmatch(node.value) and "." not in node.value:
            target: Node | None = root
            for key in keys_in(node.value[1:-1]):
                target = target and target.entries.get(key)
            node = target or node
    return node


def _accepts(parent: Node, keys: Keys, may_add: bool) -> bool:
    if not isinstance(parent.value, dict):
        return parent.is_scalar and parent.value is None
    if may_add or keys[:-1] in NAMED_SETS:
        return True
    if len(keys) == 1:
        return keys[0] in ALWAYS_KNOWN
    # An object's arguments are checked against its signature, once it may be imported.
    return parent.is_object or not parent.value or keys[-1] in _known_keys(parent)


def _known_keys(mapping: Node) -> list[str]:
    is_loader = any(key in mapping.entries for key in LOADER_SETTINGS)
    return [*mapping.entries, *(LOADER_SETTINGS + CURRICULUM_SETTINGS if is_loader else ())]


def _no_such_key(parent: Node, keys: Keys, cause: str) -> InputError:
    owner = f"'{dotted(keys[:-1])}'" if keys[:-1] else "the recipe"
    if isinstance(parent.value, list):
        hint = f" Its items go by position, from '{dotted((*keys[:-1], 0))}'."
    else:
        hint = did_you_mean(keys[-1], _known_keys(parent) if keys[:-1] else parent.entries)
    return parent.error(f"{cause}: {owner} has no key '{keys[-1]}'.{hint}")
