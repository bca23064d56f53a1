"""From YAML text to nodes."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML, ScalarNode, YAMLError, events

from motet.core.config.limits import Expansion, LimitError, check_bits, check_nesting
from motet.core.config.nodes import ALIAS, CALLS, INCLUDE, REFERENCES, TAGS, TUPLE, Node
from motet.utils.errors import InputError, did_you_mean

STANDARD_TAG = "tag:yaml.org,2002:"
TYPES = ("null", "bool", "int", "float")
# Text that an editor has put in curly quotes. A run of such marks, as in «», is text itself.
CURLY_QUOTED = re.compile(r"[“„«‘]((?:[^“”„«»‘’]|(?<=\w)’(?=\w))+)[”“»’]")
_INDICATOR = re.compile(r"(\s|#.*\n)*[:-]")
_SCALARS = YAML(typ="safe", pure=True)


def scalar(text: str, kind: str | None = None) -> Any:
    """What unquoted text means in YAML 1.2, which HyperPyYAML follows. Dates stay text."""
    if kind is None:
        tag = _SCALARS.resolver.resolve(ScalarNode, text, (True, False))
        kind = str(tag).removeprefix(STANDARD_TAG)
    if kind not in TYPES or text != text.strip():
        return text
    construct = getattr(_SCALARS.constructor, f"construct_yaml_{kind}")
    try:
        return construct(ScalarNode(STANDARD_TAG + kind, text))
    except (ValueError, KeyError, IndexError):
        return text


def parse(text: str, origins: Sequence[str]) -> Node:
    """`origins` says where each line of the text came from."""
    try:
        return _Parser(text, origins).document()
    except YAMLError as error:
        raise _syntax_error(error, text, origins) from None


def parse_value(text: str, origin: str) -> Node:
    return parse(text, [origin] * (text.count("\n") + 1))


def parse_tuple(text: str, where: str) -> Node:
    """`(1e-3, (2, 3))` as a tuple. Text that only looks like one stays text."""
    brackets = {"(": f"{TUPLE} [", ")": "]"}
    listed = re.sub(r"""'[^']*'|"[^"]*"|[()]""", lambda m: brackets.get(m[0], m[0]), text)
    try:
        return parse_value(listed, where)
    except LimitError:
        raise
    except InputError:
        return Node(text, where=where)


def looks_like_tuple(text: str) -> bool:
    return text.startswith("(") and text.endswith(")")


class _Parser:
    def __init__(self, text: str, origins: Sequence[str]) -> None:
        self.text, self.origins = text, origins
        self.events = YAML(typ="safe", pure=True).parse(text)
        self.anchors: dict[str, Node] = {}
        self.aliases: list[Node] = []
        self.line_ends = [end.start() for end in re.finditer("\n", text)]
        self.cursor = self.depth = 0

    def document(self) -> Node:
        root = None
        for event in self.events:
            if isinstance(event, events.DocumentStartEvent):
                node = self.node(next(self.events), in_brackets=False)
                if root is None:
                    root = node
                elif node.value is not None:
                    raise node.error("a second YAML document starts here. Remove the '---'.")
        root = root or Node(None, where=self.origins[0])
        # `<<` follows aliases before references are resolved.
        if self.aliases:
            expansion = Expansion(root)
            for alias in self.aliases:
                expansion.add(alias.value, alias)
        return root

    def node(self, event: Any, in_brackets: bool) -> Node:
        start = event.start_mark.index
        where = self.origins[bisect_left(self.line_ends, start)]
        node = Node(None, "", where, event.anchor, start, in_brackets=in_brackets)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self.anchors:
                hint = did_you_mean(event.anchor, self.anchors)
                raise node.error(f"no anchor '&{event.anchor}' stands above this alias.{hint}")
            node.tag, node.value, node.anchor = ALIAS, self.anchors[event.anchor], None
            self.cursor = event.end_mark.index
            self.aliases.append(node)
        else:
            node.tag = (event.tag or "").replace(STANDARD_TAG, "!!")
            if isinstance(event, events.ScalarEvent):
                self.read_scalar(node, event)
            else:
                self.read_collection(node, event)
            _check_tag(node)
            if node.anchor:
                self.anchors[node.anchor] = node
        node.end = self.cursor
        return node

    def read_scalar(self, node: Node, event: Any) -> None:
        text = event.value
        if text or event.style or node.tag or node.anchor:
            start = event.start_mark.index
            self.cursor = start + len(self.text[start : event.end_mark.index].rstrip())
        else:  # The parser puts an omitted value at the next token, which may be lines away.
            indicator = _INDICATOR.match(self.text, self.cursor)
            self.cursor = node.start = indicator.end() if indicator else self.cursor
        if not event.style and (quoted := CURLY_QUOTED.fullmatch(text)):
            node.value = quoted[1]
        elif node.tag.removeprefix("!!") in (*TYPES, "str"):
            node.value, node.tag = scalar(text, node.tag[2:]), ""
        elif node.tag or event.style:
            node.value = text
        elif looks_like_tuple(text):
            node.value, node.tag = text, TUPLE
        else:
            node.value = scalar(text)
        if isinstance(node.value, int):
            check_bits(node, node.value.bit_length())

    def read_collection(self, node: Node, opening: Any) -> None:
        node.bracketed = bool(opening.flow_style)
        node.value = [] if isinstance(opening, events.SequenceStartEvent) else {}
        self.cursor = opening.end_mark.index
        self.depth += 1
        check_nesting(node, self.depth)
        while not isinstance(event := next(self.events), events.CollectionEndEvent):
            item = self.node(event, node.bracketed)
            if isinstance(node.value, list):
                node.value.append(item)
                continue
            if not item.is_scalar:
                raise item.error("a key must be a plain name. Put quotes around it.")
            if item.value in node.value:
                first = node.value[item.value].where
                raise item.error(f"'{item.value}' was already set at {first}. Keep one of them.")
            value = node.value[item.value] = self.node(next(self.events), node.bracketed)
            value.where, value.start, value.keyed = item.where, item.end, True
        self.depth -= 1
        if node.bracketed:
            self.cursor = event.end_mark.index


def _check_tag(node: Node) -> None:
    name, colon, target = node.tag.partition(":")
    if node.tag == "!!python/tuple":
        node.tag = TUPLE
    elif not node.tag or node.tag.startswith("!!"):
        return
    elif name + colon not in TAGS:
        raise node.error(f"there is no tag '{name}{colon}'.{did_you_mean(name + colon, TAGS)}")
    elif colon and not target:
        raise node.error(f"write the name right after '{name}:', with no space.")
    elif node.tag in REFERENCES and not isinstance(node.value, str):
        raise node.error(f"{node.tag} takes text, as in '{node.tag} <key>'.")
    elif node.tag.startswith((*CALLS, INCLUDE)) and isinstance(node.value, str):
        if node.value:
            raise node.error(f"the arguments of {node.tag} go in a list or under it, by name.")
        node.value = {}


def _syntax_error(error: Any, text: str, origins: Sequence[str]) -> InputError:
    problem = getattr(error, "problem", None) or str(error).splitlines()[0]
    mark = getattr(error, "problem_mark", None)
    index = mark.index if mark else getattr(error, "position", 0)
    context = getattr(error, "context", None) or ""
    # An open quote or bracket, or a key with no colon, is noticed lines later.
    if re.search("quoted|flow|simple key", context) and error.context_mark:
        index, problem = error.context_mark.index, f"{problem} {context}"
    line = text.count("\n", 0, index)
    hints = {
        r"'\\t'": "Indent with spaces only.",
        "mapping values": "Check the indentation and the line above; quote text that holds ': '.",
        "block end": "Check the indentation.",
        "escape": "Put text with backslashes in single quotes.",
        "quoted scalar|flow": "Is a quote or a bracket left open?",
        "simple key": "A key needs a colon and a space after it.",
        "start any token|alias": "Put quotes around the value.",
    }
    hint = next((f" {hint}" for sign, hint in hints.items() if re.search(sign, problem)), "")
    source = text.split("\n")[line].strip()[:100]
    return InputError(f"{origins[line]}: bad YAML: {problem}.{hint}\n    {source}")
