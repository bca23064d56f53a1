"""SpeechBrain's schedulers, statistics and metrics, presented as objects with a `state_dict`."""

import copy
from collections.abc import Callable, Mapping
from functools import cache
from inspect import isfunction
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from motet.core.checkpoint.states import map_tensors
from motet.core.porting.origin import is_speechbrains


def saves_by_hooks(value: object) -> bool:
    """Whether only SpeechBrain's checkpoint hooks reach the state. Weights need none."""
    has_weights = isinstance(value, torch.nn.Module) and next(value.parameters(), None) is not None
    return not has_weights and _hook(value, "saver") is not None


def _hook(value: object, role: str) -> Any:
    """The method that SpeechBrain has marked as the object's "saver" or "loader", or None."""
    kind: type = type(value)
    return _marked_method(kind, role)


@cache
def _marked_method(kind: type, role: str) -> Callable[..., Any] | None:
    members = (member for base in kind.__mro__ for member in vars(base).values())
    return next((m for m in members if isfunction(m) and hasattr(m, f"_speechbrain_{role}")), None)


class SavedByHooks:
    """An object that writes its state to a file. The state here is that file's bytes."""

    def __init__(self, target: object) -> None:
        self._target = target

    def state_dict(self) -> dict[str, torch.Tensor]:
        with TemporaryDirectory() as folder:
            _hook(self._target, "saver")(self._target, path := Path(folder, "state"))
            return {"file": torch.tensor(bytearray(path.read_bytes()), dtype=torch.uint8)}

    def load_state_dict(self, state: Mapping[str, torch.Tensor]) -> None:
        with TemporaryDirectory() as folder:
            (path := Path(folder, "state")).write_bytes(state["file"].numpy().tobytes())
            _hook(self._target, "loader")(self._target, path, True)


class MergedStats:
    """One of SpeechBrain's metrics as one of ours: its lists are joined, and its counts added."""

    def __init__(self, stats: Any, empty: dict[str, Any]) -> None:
        self._stats, self._empty = stats, empty

    @classmethod
    def of(cls, stats: Any) -> "MergedStats | None":
        """None for a metric that collects in any other way."""
        if is_speechbrains(stats, "speechbrain.utils.Accuracy"):
            return cls(stats, {"correct": 0, "total": 0})
        if not (is_speechbrains(stats) and hasattr(stats, "clear")):
            return None
        # What `clear` assigns on a blank instance is what the metric collects.
        blank = object.__new__(type(stats))
        try:
            blank.clear()
        except AttributeError:
            return None
        empty = {key: value for key, value in vars(blank).items() if key != "summary"}
        is_mergeable = empty and all(value in ([], 0) for value in empty.values())
        return cls(stats, empty) if is_mergeable else None

    def summarize(self, *args: Any) -> Any:
        return self._stats.summarize(*args)

    def state_dict(self) -> dict[str, Any]:
        state = {key: getattr(self._stats, key, empty) for key, empty in self._empty.items()}
        # Summarizing may have stacked a list into a tensor.
        lists = {key: list(state[key]) for key, empty in self._empty.items() if empty == []}
        return map_tensors(state | lists, lambda tensor: tensor.detach().cpu())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.clear()
        self.merge(state)

    def merge(self, state: Mapping[str, Any]) -> None:
        vars(self._stats).update({key: own + state[key] for key, own in self.state_dict().items()})

    def clear(self) -> None:
        vars(self._stats).update(copy.deepcopy(self._empty), summary={})
