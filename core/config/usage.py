"""What `--help` prints."""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

from motet.core.config.document import Document
from motet.core.config.nodes import MERGE, PLACEHOLDER, Keys, Node, dotted
from motet.core.config.rendering import render_inline
from motet.core.config.run_options import OPTIONS, kind_of

COLUMN = 44


def usage(document: Document | None, path: object) -> str:
    lines = [f"usage: {Path(sys.argv[0]).name} RECIPE.yaml [--KEY VALUE ...]"]
    if document:
        lines += ["", f"Keys of {path}:", *_keys(document, document.root, ())]
    lines += ["", "Run options, which may also stand in the recipe:"]
    for name, field in OPTIONS.items():
        kind = kind_of(name)
        choices = f" ({', '.join(kind)})" if isinstance(kind, tuple) else ""
        value = render_inline(Node(field.default))
        lines.append(_row(name, value, field.metadata["help"] + choices))
    return "\n".join(lines)


def _keys(document: Document, mapping: Node, parents: Keys) -> Iterator[str]:
    for key, node in mapping.value.items():
        if key == MERGE or str(key).startswith("__"):
            continue
        above = document.text[: node.start].split("\n")[-2::-1]
        comments = itertools.takewhile(lambda line: line.lstrip().startswith("#"), above)
        yield from reversed([f"  {line.strip()}" for line in comments])
        is_nested = isinstance(node.value, dict) and node.value and not node.bracketed
        source = document.text[node.start : node.end].lstrip(": ")
        rest = document.text[node.start if "\n" in source else node.end :].partition("\n")[0]
        if is_nested:
            source = node.tag
        elif "\n" in source:
            source = render_inline(node)
        value = "(required)" if node.tag == PLACEHOLDER else source
        yield _row(dotted((*parents, key)), value, rest.partition(" #")[2].strip())
        if is_nested:
            yield from _keys(document, node, (*parents, key))


def _row(name: str, value: str, comment: str) -> str:
    return f"{f'  --{name} {value}':{COLUMN}}  {comment}".rstrip()
