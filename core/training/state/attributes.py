"""State that has no `state_dict` of its own, presented as objects that have one."""

from collections import deque
from collections.abc import Container, Iterator, Mapping
from enum import Enum
from itertools import islice
from types import SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor, nn

from motet.core.checkpoint.contents import Contents
from motet.core.checkpoint.states import is_stateful
from motet.core.training.hooks import Hooks
from motet.core.training.state.setup import are_same
from motet.utils.errors import InputError
from motet.utils.internals import is_persistent_buffer

# Larger attributes are intermediate results or data, not state.
MOST_ATTRIBUTE_ELEMENTS = 100_000
MOST_ITEMS_COMPARED = 100
_SET_BY_TRAINER = {"step", "test_record", "test_records"}
_SAVED_APART = {"state", "hparams", "optimizers_dict", "schedulers"}
_MODULE_INTERNALS = set(vars(nn.Module()))


class UserState:
    """A Brain's `state` dict."""

    def __init__(self, brain: Hooks) -> None:
        self.brain = brain

    def state_dict(self) -> dict[str, Any]:
        return dict(self.brain.state)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.brain.state.clear()
        self.brain.state.update(state)


class AddedAttributes:
    """A Brain's plain attributes that don't exist until a hook sets them.

    Recipes keep `self.train_loss` at the end of training and read it at the end of validation.
    A run that resumed in between would lack it.
    """

    def __init__(self, brain: Hooks) -> None:
        self.brain, self.earlier = brain, set(dir(brain))

    def state_dict(self) -> dict[str, Any]:
        added = {key: value for key, value in vars(self.brain).items() if key not in self.earlier}
        return {name: value for name, value in added.items() if _is_plain(value)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self.brain).update({name: state[name] for name in state.keys() - self.earlier})


class ChangedValues:
    """The numbers, flags and text that hooks have changed: on the Brain, in hparams, in modules.

    A hook that thaws the encoder in epoch 3 doesn't run again when the run resumes in epoch 5.
    """

    def __init__(
        self, brain: Hooks, added: Container[str], earlier: "ChangedValues | None"
    ) -> None:
        """`earlier` watched the last call of `fit`, whose changes still count as such."""
        self.brain = brain
        self._places = {n: place for n, place in _attributes_of(brain) if n not in added}
        values = {name: getattr(*place) for name, place in self._places.items()}
        self._initial = {name: v for name, v in values.items() if _is_scalar(v)}
        self._outlines = {n: _outline(v) for n, v in values.items() if n not in self._initial}
        self._last: Mapping[str, Any] = {}
        for name, (first, changed) in earlier._last.items() if earlier else ():
            if name in self._initial and _is_scalar(changed) and are_same(values[name], changed):
                self._initial[name] = first

    def state_dict(self) -> dict[str, Any]:
        """Each changed value's first and present form."""
        self._last = changed = self._changes()[0]
        return changed

    def unsaved(self) -> list[str]:
        """The attributes that have changed, and that a resumed run would begin anew."""
        return [name for name in self._changes()[1] if self._is_worth_a_warning(name)]

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """A value that begins otherwise now was edited by the user, who has the last word."""
        to_undo = {name for name, (_, now) in self.state_dict().items() if _is_scalar(now)}
        for name in (to_undo | state.keys()) & self._initial.keys():
            initial = self._initial[name]
            first, changed = state.get(name, (initial, initial))
            setattr(*self._places[name], changed if are_same(first, initial) else initial)
        self._last = state

    def _is_worth_a_warning(self, name: str) -> bool:
        """A private attribute of a module, or one that holds an object, is mostly a cache."""
        owner, key = self._places[name]
        return not key.startswith("_") or (owner is self.brain and name in self._initial)

    def _changes(self) -> tuple[dict[str, Any], list[str]]:
        saved, unsaved, caching = {}, [], set()
        for name, (owner, key) in _attributes_of(self.brain):
            value, initial = getattr(owner, key), self._initial.get(name)
            if name in self._outlines:
                if _outline(value) != self._outlines[name]:
                    unsaved.append(name)
                    caching.add(id(owner) if isinstance(owner, nn.Module) else None)
            elif not _is_scalar(value) and not _is_state(owner, initial, value):
                if isinstance(owner, nn.Module) or not _is_saved_elsewhere(value):
                    caching.add(id(owner))
                if name in self._initial and isinstance(value, Tensor) and owner is self.brain:
                    unsaved.append(name)
            elif name in self._initial and not (_is_scalar(value) and are_same(initial, value)):
                saved[name] = [initial, value]
        for name, (initial, _) in list(saved.items()):
            owner, key = self._places[name]
            if id(owner) in caching and _may_describe_a_cache(owner, key, initial):
                del saved[name]
                unsaved.append(name)
        return saved, unsaved


def _is_scalar(value: Any) -> bool:
    """Not a subclass such as an enum, which no checkpoint can hold."""
    return type(value) in (bool, int, float, str, type(None)) or isinstance(
        value, np.number | np.bool_
    )


def _is_saved_elsewhere(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value
    is_container = isinstance(value, dict | list | tuple)
    return is_stateful(value) or (is_container and all(map(_is_saved_elsewhere, items)))


def _is_state(owner: Any, initial: Any, value: Any) -> bool:
    """What a module puts in place of None is a cache or its last result."""
    return (isinstance(initial, float) or not isinstance(owner, nn.Module)) and _is_plain(value)


def _may_describe_a_cache(owner: Any, key: str, initial: Any) -> bool:
    """Such as its length, or that it was made. A resumed run must not have that without it."""
    if isinstance(owner, nn.Module):
        return not isinstance(initial, float) or key.startswith("_")
    return isinstance(initial, bool) and not isinstance(owner, SimpleNamespace)


def _attributes_of(brain: Hooks) -> Iterator[tuple[str, tuple[Any, str]]]:
    """Each attribute's dotted name, with its owner and its key."""
    modules = dict(brain.modules.named_modules(prefix="modules"))
    seen = set(modules.values())
    # A hook may shadow a class's `count = 0`.
    keys = {key for key in dir(type(brain)) if _is_scalar(getattr(type(brain), key, ()))}
    keys = {key for key in keys | vars(brain).keys() if not key.startswith("__")}
    keys -= _SET_BY_TRAINER | _SAVED_APART
    places = {f"hparams.{key}": (brain.hparams, key) for key in vars(brain.hparams)}
    for name, place in (places | {f"self.{key}": (brain, key) for key in sorted(keys)}).items():
        if isinstance(value := getattr(*place), nn.Module):
            modules.update(value.named_modules(seen, name))
        yield name, place
    for path, module in modules.items():
        for key, parameter in module.named_parameters(recurse=False):
            yield f"{path}.{key}.requires_grad", (parameter, "requires_grad")
        buffers = dict(module.named_buffers(recurse=False))
        transient = [key for key in buffers if not is_persistent_buffer(module, key)]
        # A weight norm computes `weight` anew from `weight_g` or `weight_orig`.
        names = (key.rpartition("_") for key, _ in module.named_parameters(recurse=False))
        derived = {stem for stem, _, suffix in names if suffix in ("g", "orig")}
        for key in [*sorted(vars(module).keys() - _MODULE_INTERNALS - derived), *transient]:
            yield f"{path}.{key}", (module, key)


def _outline(value: Any, depth: int = 3) -> str:
    """A short text that changes when the value does. Objects with a `state_dict` are left out."""
    if _is_scalar(value) or isinstance(value, Enum):
        return repr(value)
    if isinstance(value, Tensor | np.ndarray):
        is_small = value.ndim == 0 or 0 < np.prod(value.shape) <= MOST_ATTRIBUTE_ELEMENTS
        return f"{value.shape} {value.sum().item() if is_small else ''}"
    if not depth or is_stateful(value):
        return ""
    if isinstance(value, dict | list | tuple | set | deque):
        items = value.values() if isinstance(value, dict) else value
        some = islice(items, MOST_ITEMS_COMPARED)
        inner = [_outline(item, depth - 1) for item in some]
        # Metrics in a dict are saved, so such a dict may grow.
        return f"{len(value) - inner.count('') or ''} {[text for text in inner if text]}"
    public = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
    return repr({k: v for k, v in public.items() if isinstance(v, int | float)} or "")


def _is_plain(value: Any) -> bool:
    try:
        tensors = Contents({"": value}).tensors.values()
    except InputError:
        return False
    return sum(tensor.numel() for tensor in tensors) <= MOST_ATTRIBUTE_ELEMENTS
