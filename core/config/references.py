"""Resolving `!ref`, `!copy` and aliases. All references to a node end as that one node."""

import re
from collections.abc import Callable
from dataclasses import replace

from motet.core.config.arithmetic import calculate
from motet.core.config.limits import REFERENCE_CHAIN, Expansion, LimitError
from motet.core.config.nodes import (
    ALIAS,
    REFERENCE,
    REFERENCES,
    TUPLE,
    Node,
    dotted,
    keys_in,
    names_a_place,
)
from motet.core.config.parsing import looks_like_tuple, parse_tuple
from motet.utils.errors import did_you_mean

APPLYREF = "!applyref:"


class Resolver:
    """Without `call`, nothing runs, and what depends on an `!applyref` stays open."""

    def __init__(self, root: Node, call: Callable[[Node], Node] | None = None) -> None:
        self.root, self.call = root, call
        self.paths = {node: keys for keys, node in root.walk()}
        self.resolved: dict[Node, Node] = {}
        self.underway: list[Node] = []
        self.expansion = Expansion(root)

    def resolve(self, node: Node) -> Node:
        if node in self.underway:
            loop = [*self.underway[self.underway.index(node) :], node]
            names = " -> ".join(dotted(self.paths.get(step, ())) for step in loop)
            raise self.underway[-1].error(f"these references go in a circle: {names}.")
        if node not in self.resolved:
            if len(self.underway) >= REFERENCE_CHAIN:
                raise LimitError.at(node, "a chain of references", REFERENCE_CHAIN, "steps")
            self.underway.append(node)
            try:
                result = self.resolved[node] = self._resolve(node)
            finally:
                self.underway.pop()
            self.expansion.measure(result)
            self.resolved.setdefault(result, result)
        return self.resolved[node]

    def _resolve(self, node: Node) -> Node:
        if node.tag == ALIAS:
            target = self.resolve(node.value)
            self.expansion.add(target, node)
            return target
        if node.tag in REFERENCES:
            if not (whole := REFERENCE.fullmatch(node.value)):
                return self._interpolate(node)
            target = self._look_up(whole[1], node)
            return _copy(target, {}) if node.tag == "!copy" else target
        if node.tag == TUPLE and isinstance(node.value, str):
            return self.resolve(parse_tuple(node.value, node.where))
        if not isinstance(node.value, dict | list):
            return node
        resolved = node.with_children({k: self.resolve(v) for k, v in node.merged().items()})
        if self.call and node.tag.startswith(APPLYREF):
            self.expansion.exempt(resolved := self.call(resolved))
        return resolved

    def _look_up(self, reference: str, user: Node) -> Node:
        node, keys = self.root, keys_in(reference)
        for depth, key in enumerate(keys):
            # A mapping is entered unresolved, since its entries may refer to each other.
            if node.tag.startswith((ALIAS, TUPLE, APPLYREF, *REFERENCES)):
                node = self.resolve(node)
            if node.tag.startswith(APPLYREF):
                return node
            if key not in node.entries:
                owner = f"'{dotted(keys[:depth])}'" if depth else "the recipe"
                hint = did_you_mean(key, node.entries)
                raise user.error(f"can't resolve <{reference}>: {owner} has no '{key}'.{hint}")
            node = node.entries[key]
        node = self.resolve(node)
        for attribute in reference.split(".")[1:]:
            if not node.is_object and attribute in node.entries:
                raise user.error(f"<{reference}> means an attribute. For a key: [{attribute}].")
            node = Node([node, Node(attribute)], "!apply:getattr", user.where)
            self.expansion.measure(node)
        self.expansion.add(node, user)
        return node

    def _interpolate(self, node: Node) -> Node:
        if re.search(r"<[^<>]*$|^[^<]*>", node.value):
            raise node.error(f"'{node.value}' lacks a '<' or a '>'.")
        if node.value in self.root.entries:
            raise node.error(f"a reference needs brackets: {node.tag} <{node.value}>.")
        values = {}
        for reference in REFERENCE.findall(node.value):
            part = self._look_up(reference, node)
            if part.tag.startswith(APPLYREF):
                return part
            if not part.is_plain or part.value is None:
                what = "null" if part.value is None else "an object"
                raise node.error(f"<{reference}> is {what}, so it can't be part of text or a sum.")
            values[reference] = part.plain()
        text = REFERENCE.sub(lambda match: str(values[match[1]]), node.value)
        if any(map(names_a_place, self.paths.get(node, ())[-1:])):
            return Node(text, where=node.where)
        if values and (number := calculate(node, values)) is not None:
            return Node(number, where=node.where)
        if looks_like_tuple(text):
            return self.resolve(parse_tuple(text, node.where))
        return Node(text, where=node.where)


def _copy(node: Node, copies: dict[Node, Node]) -> Node:
    """What the original shares within itself, the copy shares too."""
    if node not in copies:
        children = {key: _copy(child, copies) for key, child in node.children.items()}
        copies[node] = node.with_children(children) if children else replace(node)
    return copies[node]
