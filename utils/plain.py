"""Python values as strict JSON and back, with nothing lost and no pickle.

A plain round trip through JSON turns integer keys into text and tuples into lists, and has no
infinity. Here each such value is an object with one key that starts with `$`.
"""

import base64
import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

from motet.utils.errors import InputError

Encoder = Callable[[Any, str], Any]

_SEQUENCES: dict[type, str] = {tuple: "$tuple", set: "$set", frozenset: "$frozenset"}
_MAPPINGS: dict[type, str] = {dict: "$dict", OrderedDict: "$ordered", Counter: "$counter"}
_FACTORIES = {kind.__name__: kind for kind in (int, float, str, list, dict, set)}
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "$float": float,
    "$complex number": complex,
    "$bytes": base64.b64decode,
    "$path": Path,
    "$fraction": Fraction,
    "$tuple": tuple,
    "$set": set,
    "$frozenset": frozenset,
    "$deque": lambda stored: deque(*stored),
    "$dict": dict,
    "$ordered": OrderedDict,
    "$counter": lambda pairs: Counter(dict(pairs)),
    "$defaultdict": lambda stored: defaultdict(_FACTORIES[stored[0]], stored[1]),
}


def refuse(value: Any, where: str) -> Any:
    raise InputError(
        f"{where} is a {type(value).__name__}, which can't be stored. "
        "Use numbers, text, tensors, arrays, and lists, tuples, sets or dicts of them."
    )


def encode(value: Any, where: str, other: Encoder = refuse) -> Any:
    """`where` names the value in errors. `other` encodes the types that aren't known here."""
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if math.isfinite(value) else {"$float": repr(value)}
    if kind is complex:
        return {"$complex number": repr(value)}
    if kind is bytes:
        return {"$bytes": base64.b64encode(value).decode()}
    if kind is Fraction:
        return {"$fraction": str(value)}
    if isinstance(value, Path):
        return {"$path": str(value)}
    if kind in (set, frozenset):
        value = sorted(value, key=repr)
    if kind in (list, deque, *_SEQUENCES):
        items = [encode(item, f"{where}/{index}", other) for index, item in enumerate(value)]
        if kind is deque:
            return {"$deque": [items, value.maxlen]}
        return items if kind is list else {_SEQUENCES[kind]: items}
    if kind is dict and all(type(key) is str and not key.startswith("$") for key in value):
        return {key: encode(item, f"{where}/{key}", other) for key, item in value.items()}
    if kind in _MAPPINGS:
        pairs = [
            [encode(key, where, other), encode(item, f"{where}/{key}", other)]
            for key, item in value.items()
        ]
        return {_MAPPINGS[kind]: pairs}
    if kind is defaultdict and value.default_factory in _FACTORIES.values():
        return {"$defaultdict": [value.default_factory.__name__, encode(dict(value), where, other)]}
    return other(value, where)


def decode(stored: Any, others: Mapping[str, Callable[[Any], Any]] | None = None) -> Any:
    """`others` has a decoder for each tag that `encode`'s `other` wrote."""
    decoders = {**_DECODERS, **(others or {})}

    def visit(node: Any) -> Any:
        if isinstance(node, list):
            return [visit(item) for item in node]
        if not isinstance(node, dict):
            return node
        if len(node) == 1 and (tag := next(iter(node))).startswith("$"):
            return decoders[tag](visit(node[tag]))
        return {key: visit(item) for key, item in node.items()}

    return visit(stored)
