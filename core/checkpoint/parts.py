"""Divides an object's state into what all ranks hold and what belongs to sharded weights."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import nn
from torch.optim import Optimizer

from motet.utils.distributed.sharded_weight import ShardedWeight

Keys = tuple[Any, ...]  # The way to an entry of nested dicts.


def sharded_entries(target: Any) -> dict[Keys, ShardedWeight]:
    """The entries of an object's state that go with a sharded weight, whichever rank holds it."""
    entries: Iterable[tuple[Keys, Any]] = ()
    if isinstance(target, nn.Module):
        entries = (((key,), value) for key, value in target.state_dict(keep_vars=True).items())
    elif isinstance(target, Optimizer):
        weights = (weight for group in target.param_groups for weight in group["params"])
        entries = ((("state", index), weight) for index, weight in enumerate(weights))
    elif hasattr(type(target), "entries_by_weight"):
        entries = target.entries_by_weight()
    return {keys: value for keys, value in entries if isinstance(value, ShardedWeight)}


def divide(state: Any, entries: Iterable[Keys]) -> tuple[Any, dict[Any, Any]]:
    """The state without these entries, and with only those of them that it has.

    >>> divide({"state": {0: "a", 1: "b"}, "rate": 3}, [("state", 1), ("state", 2)])
    ({'state': {0: 'a'}, 'rate': 3}, {'state': {1: 'b'}})
    """
    below: dict[Any, list[Keys]] = {}
    for first, *others in entries:
        below.setdefault(first, []).append(tuple(others))
    if not below:
        return state, {}
    rest, chosen = {}, {}
    for key, value in state.items():
        if below.get(key) == [()]:
            chosen[key] = value
        else:
            rest[key], inner = divide(value, below.get(key, ()))
            chosen |= {key: inner} if inner else {}
    return rest, chosen


def merge(state: Any, part: Mapping[Any, Any]) -> Any:
    """The reverse of `divide`."""
    if not part:
        return state
    return {**state, **{k: merge(state[k], v) if k in state else v for k, v in part.items()}}
