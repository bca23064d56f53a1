"""What a run was started with. Checkpoints record it, so that a resumed run can be compared.

Loading state would silently undo an edited learning rate. So each object is recorded while it is
new. Where a new object later looks otherwise, the user has edited it.
"""

import copy
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from motet.core.checkpoint.contents import Contents
from motet.core.checkpoint.states import state_of

Settings = dict[Any, Any]


@dataclass
class Setup:
    """The settings, data and new objects of a run, as its checkpoints record them."""

    settings: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)  # By split, as is `batching`.
    batching: dict[str, Any] = field(default_factory=dict)
    plan: str = ""  # The fingerprint of the present epoch's plan, if that is custom.
    schedule_steps_an_epoch: int = 1
    fingerprints: dict[str, str] = field(default_factory=dict)
    vocabularies: str = "{}"  # As JSON, which is quick to save however many tokens there are.
    classes: dict[str, str] = field(default_factory=dict)
    when_new: dict[str, Settings] = field(default_factory=dict)
    parameters: dict[str, list[list[str]]] = field(default_factory=dict)  # By optimizer and group.
    late_metrics: list[str] = field(default_factory=list)  # Made after `on_stage_start`.

    def record_new(self, name: str, target: Any) -> None:
        self.when_new[name] = settings_of(name, target, state_of(target))
        if isinstance(target, Optimizer | LRScheduler):
            self.classes[name] = type(target).__name__

    def keep_only(self, names: Container[str]) -> None:
        self.when_new = {name: noted for name, noted in self.when_new.items() if name in names}

    def record_parameters(
        self, optimizers: Mapping[str, Optimizer], modules: Mapping[str, nn.Module]
    ) -> None:
        """Name each optimizer's parameters, whose order changes when a module moves in the YAML."""
        names: dict[int, str] = {}
        for prefix in sorted(modules):
            for name, parameter in modules[prefix].named_parameters(prefix):
                names.setdefault(id(parameter), name)
        self.parameters = {
            name: [[names.get(id(p), "") for p in group["params"]] for group in each.param_groups]
            for name, each in optimizers.items()
        }

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))


def settings_of(name: str, target: Any, state: Any) -> Settings:
    """The part of a state that a constructor's arguments may decide."""
    if isinstance(target, nn.Module):
        # Filter banks and the like are often buffers.
        buffers = {key for key, _ in target.named_buffers()}
        return {key: _summary(value) for key, value in state.items() if key in buffers}
    if isinstance(target, Optimizer):
        return {
            (index, key): _number_if_one(value)
            for index, group in enumerate(state["param_groups"])
            for key, value in group.items()
            if key not in ("params", "param_names")
        }
    entries = state.items() if isinstance(state, Mapping) else ()
    return {
        key: copy.deepcopy(_number_if_one(value))
        for key, value in entries
        if isinstance(value, np.generic) or not Contents({f"{name}/{key}": value}).tensors
    }


def are_same(one: Any, other: Any) -> bool:
    if isinstance(one, complex) and isinstance(other, complex):
        return abs(one - other) <= 1e-4 * abs(one)
    return bool(one == other) or repr(one) == repr(other)  # NaN is not equal to itself.


def _number_if_one(value: Any) -> Any:
    return value.tolist() if isinstance(value, torch.Tensor | np.generic) else value


def _summary(tensor: torch.Tensor) -> complex:
    """Two sums, as one number that can be compared within rounding."""
    if nn.parameter.is_lazy(tensor):
        return 0j
    values = (tensor.detach().cpu() * 1.0).abs().double().nan_to_num(0, 0, 0).flatten()
    ramp = torch.linspace(0, 1, len(values), dtype=torch.float64)
    return complex(values.sum(), values @ ramp)
