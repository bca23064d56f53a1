"""Limits that stop a small recipe from taking endless time or memory. The docs state them."""

from typing import NamedTuple

from motet.core.config.nodes import ALIAS, Node
from motet.utils.errors import InputError

NESTING = 64
# Values that wait for one another to be resolved.
REFERENCE_CHAIN = 128
INCLUDES = 256
NUMBER_BITS = 1024
OPERATORS = 200
# What references and aliases may add to a recipe, beyond `GROWTH` times its own size.
ADDED_VALUES, ADDED_CHARACTERS, GROWTH = 100_000, 1_000_000, 10


class LimitError(InputError):
    """A recipe goes over a limit."""

    @classmethod
    def at(cls, node: Node, what: str, limit: int, unit: str) -> "LimitError":
        return cls(f"{node.where}: {what} goes over the limit of {limit:,} {unit}.")


class Size(NamedTuple):
    """A node's size if all that it refers to were written out."""

    values: int = 1
    characters: int = 0
    depth: int = 0


class Expansion:
    """Counts what references and aliases add to a recipe, before anything is made of them."""

    def __init__(self, root: Node) -> None:
        own = [node for _, node in root.walk()]
        self.most_values = ADDED_VALUES + GROWTH * len(own)
        self.most_characters = ADDED_CHARACTERS + GROWTH * sum(map(_characters, own))
        self.values = self.characters = 0
        self.sizes: dict[Node, Size] = {}

    def add(self, target: Node, user: Node) -> None:
        """Count one use of `target`."""
        size = self.measure(target)
        self.values += size.values
        self.characters += size.characters
        what = "with its references and aliases written out, the recipe"
        if self.values > self.most_values:
            raise LimitError.at(user, what, self.most_values, "added values")
        if self.characters > self.most_characters:
            raise LimitError.at(user, what, self.most_characters, "added characters")

    def measure(self, node: Node) -> Size:
        if node.tag == ALIAS:
            return self.measure(node.value)
        if node not in self.sizes:
            parts = [self.measure(child) for child in node.children.values()]
            self.sizes[node] = size = Size(
                1 + sum(part.values for part in parts),
                _characters(node) + sum(part.characters for part in parts),
                max((1 + part.depth for part in parts), default=0),
            )
            check_nesting(node, size.depth)
        return self.sizes[node]

    def exempt(self, node: Node) -> None:
        """Count the result of the user's own code as one value."""
        self.sizes[node] = Size()


def check_nesting(node: Node, depth: int) -> None:
    if depth > NESTING:
        raise LimitError.at(node, "the nesting", NESTING, "levels")


def check_bits(node: Node, bits: int) -> None:
    if bits > NUMBER_BITS:
        raise LimitError.at(node, "a whole number", NUMBER_BITS, "bits")


def _characters(node: Node) -> int:
    texts = node.value if isinstance(node.value, dict) else [node.value]
    return sum(
        text.bit_length() // 3 if isinstance(text, int) else len(text)
        for text in texts
        if isinstance(text, int | str)
    )
