"""A recipe's text, edited in place so that what is recorded is exactly what runs."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from motet.core.config.nodes import Node
from motet.core.config.parsing import parse
from motet.core.config.rendering import render_inline
from motet.utils.encoding import decode_text
from motet.utils.errors import InputError, did_you_mean

SET_BY = " (set by "


class Document:
    """Text, where each of its lines came from, and its tree. An edit gives a new document."""

    def __init__(self, text: str, origins: Sequence[str]) -> None:
        self.text, self.origins = text, list(origins)
        self.root = parse(text, origins)

    @classmethod
    def from_text(cls, text: str, name: object) -> "Document":
        text = text if text.endswith("\n") else text + "\n"
        return cls(text, [f"{name}:{line}" for line in range(1, text.count("\n") + 2)])

    @classmethod
    def read(cls, path: Path) -> "Document":
        try:
            content = path.read_bytes()
        except OSError as error:
            folder = path if path.is_dir() else path.parent
            hint = did_you_mean(path, folder.glob("*.y*ml"))
            raise InputError(f"Can't read the recipe {path}: {error.strerror}.{hint}") from None
        return cls.from_text(_tidy(decode_text(content, path)), path)

    def splice(self, start: int, end: int, text: str, origins: Sequence[str]) -> "Document":
        """`origins` has one entry for each line that `text` touches."""
        first, last = (self.text.count("\n", 0, index) for index in (start, end))
        return Document(
            self.text[:start] + text + self.text[end:],
            [*self.origins[:first], *origins, *self.origins[last + 1 :]],
        )

    def replace(self, old: Node, new: Node, cause: str) -> "Document":
        """The anchor stays, so that aliases follow."""
        text = lead_in(old) + render_inline(new)
        return self.splice(old.start, old.end, text, [_set_by(old, cause)])

    def add(self, mapping: Node, key: Any, new: Node, cause: str) -> "Document":
        if not mapping.children:
            return self.replace(mapping, Node({key: new}, mapping.tag), cause)
        entry = render_inline(Node({key: new}))[1:-1]
        first, last = (list(mapping.value.values())[index] for index in (0, -1))
        if mapping.bracketed:
            return self.splice(last.end, last.end, f", {entry}", [_set_by(last, cause)])
        end = self.text.index("\n", last.end)
        origins = [self.origins[self.text.count("\n", 0, end)], _set_by(mapping, cause)]
        return self.splice(end, end, f"\n{self.indentation(first)}{entry}", origins)

    def indentation(self, node: Node) -> str:
        """Spaces up to the column of the node's key."""
        line = self.text[: node.start].rpartition("\n")[2]
        return " " * (len(line) - len(re.sub(r"^ *(- +)*", "", line)))


def lead_in(node: Node) -> str:
    """What has to precede a new value in the node's place."""
    colon = ": " if node.keyed else " " if node.start == node.end else ""
    return colon + (f"&{node.anchor} " if node.anchor else "")


def _set_by(node: Node, cause: str) -> str:
    return f"{node.where.partition(SET_BY)[0]}{SET_BY}{cause})"


def _tidy(text: str) -> str:
    """Mend what editors and web pages leave, where they can mean only one thing."""
    text = re.sub(r"\r+\n|\r", "\n", text)
    text = re.sub("^[\ufeff\u200b]+|[\t\xa0 \x1a]+$", "", text, flags=re.MULTILINE)
    text = re.sub(r"\A\s*?```\w*$|^```(?=\s*\Z)", "", text, flags=re.MULTILINE)
    text = re.sub("(?m)^[\xa0 ]+", lambda blanks: " " * len(blanks[0]), text)
    if not re.search(r"(?m)^ +[^ #]", text):
        text = re.sub(r"(?m)^\t+", lambda tabs: "    " * len(tabs[0]), text)
    between_tokens = r"(?m)^(\s*(?:[\w.-]+:|-))[\t\xa0][\t\xa0 ]*|[\t\xa0][\t\xa0 ]*(?=#)"
    return re.sub(between_tokens, r"\1 ", text)
