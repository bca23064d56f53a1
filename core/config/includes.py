"""`!include:` pastes a file into the recipe, so that the recorded text stands alone."""

import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from ruamel.yaml import YAML, tokens

from motet.core.config.document import Document, lead_in
from motet.core.config.limits import INCLUDES, LimitError, check_nesting
from motet.core.config.nodes import (
    INCLUDE,
    REFERENCE,
    REFERENCES,
    Keys,
    Node,
    keys_in,
    reference_to,
)
from motet.core.config.overrides import assign
from motet.core.config.rendering import INDENT, render_inline
from motet.utils.errors import did_you_mean


def paste_includes(document: Document, path: Path) -> Document:
    return _paste_all(document, path, (), count(1))


def _paste_all(
    document: Document, path: Path, parents: tuple[Path, ...], counter: Iterator[int]
) -> Document:
    parents = (*parents, path.resolve())
    while found := [pair for pair in document.root.walk() if pair[1].tag.startswith(INCLUDE)]:
        keys, node = found[0]
        file = path.parent / node.target
        if not keys:
            raise node.error(f"put the include under a key, as in 'base: {node.tag}'.")
        if not file.is_file():
            hint = did_you_mean(file.name, (other.name for other in file.parent.glob("*.y*ml")))
            raise node.error(f"there is no file {file} to include.{hint}")
        if file.resolve() in parents:
            raise node.error(f"{file} includes itself, directly or through this file.")
        check_nesting(node, len(parents))
        if next(counter) > INCLUDES:
            raise LimitError.at(node, "the recipe", INCLUDES, "includes")
        included = _paste_all(Document.read(file), file, parents, counter)
        document = _paste(document, node, _moved(included, keys))
        for key, value in node.children.items():
            document = assign(document, (*keys, key), value, value.where, may_add=True)
    return document


def _moved(document: Document, keys: Keys) -> Document:
    """The same text, with references and anchors that still hold once it stands under `keys`."""

    def move(reference: re.Match[str]) -> str:
        _, dot, attribute = reference[1].partition(".")
        return f"<{reference_to(keys + keys_in(reference[1]))}{dot}{attribute}>"

    edits = []
    for _, node in document.root.walk():
        if node.tag in REFERENCES:
            moved = Node(REFERENCE.sub(move, node.value), node.tag)
            start = document.text.index(node.tag, node.start)
            breaks = "\n" * document.text.count("\n", start, node.end)
            edits.append((start, node.end, render_inline(moved) + breaks))
    prefix = re.sub(r"\W", "_", reference_to(keys))
    for token in YAML(typ="safe", pure=True).scan(document.text):
        start, end = token.start_mark.index, token.end_mark.index
        if isinstance(token, tokens.AnchorToken | tokens.AliasToken):
            edits.append((start + 1, start + 1, f"{prefix}_"))
        elif isinstance(
            token, tokens.DirectiveToken | tokens.DocumentStartToken | tokens.DocumentEndToken
        ):
            edits.append((start, end, ""))
    text = document.text
    for start, end, replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    return Document(text, document.origins)


def _paste(document: Document, node: Node, included: Document) -> Document:
    if node.in_brackets:
        return document.replace(node, included.root, node.tag)
    indent = document.indentation(node) + INDENT
    lines = [indent + line if line else "" for line in included.text.split("\n")]
    text = "\n".join([lead_in(node).rstrip(), *lines])
    return document.splice(node.start, node.end, text, [node.where, *included.origins])
