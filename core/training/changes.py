"""What has changed between a checkpoint and the run that resumes it.

Loading state would silently undo an edited learning rate. So a checkpoint also records how each
object looked when it was new. Where a new object now looks otherwise, the user has edited it.
"""

import copy
import logging
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from motet.core.checkpoint.contents import Contents
from motet.core.training.optimizers import advance

logger = logging.getLogger(__name__)
# These choose a kernel, and follow the machine.
KERNEL_FLAGS = ("fused", "foreach", "capturable")
Settings = dict[Any, Any]


@dataclass
class Setup:
    """What a run was started with."""

    settings: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    batching: dict[str, Any] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)
    classes: dict[str, str] = field(default_factory=dict)
    when_new: dict[str, Settings] = field(default_factory=dict)

    def note_new(self, name: str, target: Any) -> None:
        self.when_new[name] = settings_of(target, target.state_dict())
        if isinstance(target, Optimizer | LRScheduler):
            self.classes[name] = type(target).__name__

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))


def settings_of(target: Any, state: Any) -> Settings:
    if isinstance(target, nn.Module):
        # Filter banks and the like are often buffers that the constructor's arguments decide.
        buffers = {name for name, _ in target.named_buffers()}
        return {key: _summary(value) for key, value in state.items() if key in buffers}
    if isinstance(target, Optimizer):
        return {
            (index, key): float(value) if isinstance(value, torch.Tensor) else value
            for index, group in enumerate(state["param_groups"])
            for key, value in group.items()
            if key not in ("params", "param_names")
        }
    entries = state.items() if isinstance(state, Mapping) else ()
    return {
        key: copy.deepcopy(value) for key, value in entries if not Contents({"": value}).tensors
    }


def with_edits(target: Any, state: Any, edits: Settings) -> Any:
    if not isinstance(target, Optimizer):
        return {**state, **edits} if edits else state
    for group, own in zip(state["param_groups"], target.param_groups, strict=False):
        group.update({flag: own[flag] for flag in KERNEL_FLAGS if flag in own})
    for (index, key), value in edits.items():
        state["param_groups"][index][key] = value
    return state


class Changes:
    """Sorts changes into `edits` to apply to the stored state, and `obstacles` to stop at."""

    def __init__(self, before: Setup, now: Setup) -> None:
        self.before, self.now = before, now
        self.edits: dict[str, Settings] = {}
        self.obstacles: list[str] = []
        self.replaced: set[str] = set()  # Objects that the stored state is of no use to.
        self.optimizer_edits: list[str] = []

    def compare_text(self) -> None:
        for name, fingerprint in self.before.fingerprints.items():
            if self.now.fingerprints.get(name, fingerprint) != fingerprint:
                self.obstacles.append(f"{name} has changed, so the model's ids mean other things")

    def compare_data(self, mid_epoch: bool) -> bool:
        """Returns whether the stored place in the epoch has lost its meaning."""
        found = [
            f"the {split} data has changed: it was {_data_text(self.before.data.get(split))}, "
            f"and is {_data_text(self.now.data.get(split))}"
            for split in _differing(self.before.data, self.now.data)
        ]
        if mid_epoch:
            found += [
                f"{key} was {self.before.batching[key]} and is {self.now.batching[key]}, "
                "which changes the batches of an epoch that is half done"
                for key in _differing(self.before.batching, self.now.batching)
            ]
        self.obstacles += found
        return bool(found) and mid_epoch

    def compare_object(self, name: str, target: Any, state: Any) -> None:
        was, now = self.before.when_new.get(name, {}), self.now.when_new.get(name, {})
        old_class, new_class = self.before.classes.get(name), self.now.classes.get(name)
        if old_class != new_class:
            self.obstacles.append(f"{name} was {old_class} and is {new_class}")
            self.replaced.add(name)
            return
        stored = settings_of(target, state)
        for key in (key for key in was if key in now and key in stored):
            if _same(now[key], was[key]) or not self._is_edit(target, key, now, stored):
                continue
            label = key[1] if isinstance(target, Optimizer) else key
            change = f"{name}'s {label} was {was[key]} and is {now[key]}"
            is_untouched = _same(stored[key], was[key])
            if isinstance(target, nn.Module):
                if is_untouched:
                    self.obstacles.append(f"the model has changed: {name} computes {key} otherwise")
            elif is_untouched or isinstance(target, Optimizer | LRScheduler):
                self.edits.setdefault(name, {})[key] = now[key]
                if isinstance(target, Optimizer):
                    self.optimizer_edits.append(change)
            else:
                self.obstacles.append(f"{change}, but training had moved it to {stored[key]}")

    def replay_schedule(self, name: str, optimizer_name: str, scheduler: Any, steps: int) -> None:
        """Bring an edited schedule to where it would be if it had been so from the start."""
        edited = name in self.edits or optimizer_name in self.edits
        if not edited or isinstance(scheduler, ReduceLROnPlateau):
            return
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That the optimizer hasn't stepped.
            for _ in range(steps - scheduler.last_epoch):
                advance(scheduler)
        for key, target in (name, scheduler), (optimizer_name, scheduler.optimizer):
            self.edits[key] = settings_of(target, target.state_dict())

    def log_settings(self) -> None:
        before, now = self.before.settings, self.now.settings
        for key in _differing(before, now):
            logger.info(
                "Changed since the checkpoint: %s was %s and is %s.",
                key,
                before.get(key),
                now.get(key),
            )

    @staticmethod
    def _is_edit(target: Any, key: Any, now: Settings, stored: Settings) -> bool:
        if isinstance(target, Optimizer):
            # Under a scheduler, "lr" is only the schedule's first value.
            is_scheduled = key[1] == "lr" and (key[0], "initial_lr") in now
            return key[1] not in KERNEL_FLAGS and not is_scheduled
        # An object that has trained in this very process is as the checkpoint has it.
        return isinstance(target, LRScheduler) or not _same(now[key], stored[key])


def _differing(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [key for key in {**before, **now} if before.get(key) != now.get(key)]


def _data_text(identity: Mapping[str, Any] | None) -> str:
    if identity is None:
        return "absent"
    seconds = f" of {identity['seconds']} s" if identity["seconds"] else ""
    return f"{identity['utterances']} utterances{seconds} ({identity['fingerprint'][:8]})"


def _summary(tensor: torch.Tensor) -> complex:
    """Two sums, as one number that can be compared within rounding."""
    if nn.parameter.is_lazy(tensor):
        return 0j
    values = (tensor.detach().cpu() * 1.0).abs().double().nan_to_num(0, 0, 0).flatten()
    ramp = torch.linspace(0, 1, len(values), dtype=torch.float64)
    return complex(values.sum(), values @ ramp)


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, complex) and isinstance(other, complex):
        return abs(one - other) <= 1e-4 * abs(one)
    return bool(one == other) or repr(one) == repr(other)  # NaN is not equal to itself.
