"""Builds optimizers and schedulers from `opt_class` and `scheduler_class`."""

import functools
import inspect
import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from motet.utils.errors import InputError, did_you_mean
from motet.utils.logs import ON_ALL_RANKS

logger = logging.getLogger(__name__)

Factory = Callable[..., Any]
Factories = Factory | Mapping[str, Factory] | None
ONLY = "optimizer"


class WarmupCosine(LRScheduler):
    """Rises in a line for `warmup`, a fraction of the run or a number of steps, and then falls
    along a cosine to `final` times the learning rate. Brain fills in `total_steps`."""

    def __init__(
        self, optimizer: Optimizer, total_steps: int, warmup: float = 0.1, final: float = 0.0
    ) -> None:
        self.total_steps, self.final = total_steps, final
        self.warmup_steps = round(warmup if warmup >= 1 else warmup * total_steps)
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        step, warmup = self.last_epoch, self.warmup_steps
        if step < warmup:
            factor = (step + 1) / warmup
        else:
            done = min(1.0, (step - warmup) / max(1, self.total_steps - warmup))
            factor = self.final + (1 - self.final) * (1 + math.cos(math.pi * done)) / 2
        return [lr * factor for lr in self.base_lrs]


def build_optimizers(modules: nn.ModuleDict, opt_class: Factories) -> dict[str, Optimizer]:
    """A dict's key names the module that its optimizer trains. One other key takes the rest."""
    if opt_class is None:
        return {}
    factories = dict(opt_class) if isinstance(opt_class, Mapping) else {ONLY: opt_class}
    named = dict(modules.named_modules(remove_duplicate=False))
    others = [name for name in factories if name not in named]
    if len(others) > 1:
        raise InputError(
            f"opt_class has the keys {', '.join(others)}, which name no module, and only one may "
            f"stand for the rest.{did_you_mean(others[0], modules)} "
            f"The modules are {', '.join(modules)}."
        )
    # Frozen parameters are included, so that they can be thawed later.
    free = {id(parameter): parameter for parameter in modules.parameters()}
    parameters = {}
    for name in sorted(factories, key=lambda name: (name in others, -name.count("."))):
        candidates = named.get(name, modules).parameters()
        parameters[name] = [free.pop(id(p)) for p in candidates if id(p) in free]
        if not parameters[name]:
            raise InputError(f"There are no parameters for opt_class's '{name}' to train.")
    if untrained := [n for n, p in modules.named_parameters() if id(p) in free and p.requires_grad]:
        logger.warning(
            "No optimizer trains %s or %d more. Freeze them, or add a key 'rest' to opt_class.",
            untrained[0],
            len(untrained) - 1,
            extra=ON_ALL_RANKS,
        )
    return {name: _build(factory, parameters[name]) for name, factory in factories.items()}


def _build(factory: Factory, parameters: list[nn.Parameter]) -> Optimizer:
    given = factory.keywords if isinstance(factory, functools.partial) else {}
    kind = factory.func if isinstance(factory, functools.partial) else factory
    can_fuse = (
        kind in (torch.optim.Adam, torch.optim.AdamW)
        and not given.keys() & {"fused", "foreach", "differentiable"}
        and all(p.is_floating_point() and p.device.type in ("cpu", "cuda") for p in parameters)
    )
    return factory(parameters, fused=True) if can_fuse else factory(parameters)


class Schedules:
    """The schedulers that Brain steps: after each update, or after each epoch."""

    def __init__(
        self,
        optimizers: Mapping[str, Optimizer],
        scheduler_class: Factories,
        interval: str,
        steps: int,
        epochs: int,
    ) -> None:
        if interval not in ("step", "epoch"):
            raise InputError(f"scheduler_interval is 'step' or 'epoch', not {interval!r}.")
        if not isinstance(scheduler_class, Mapping):
            scheduler_class = dict.fromkeys(optimizers, scheduler_class) if scheduler_class else {}
        for name in scheduler_class.keys() - optimizers.keys():
            raise InputError(
                f"scheduler_class has the key '{name}', but the optimizers are "
                f"{', '.join(optimizers)}.{did_you_mean(name, optimizers)}"
            )
        self.by_epoch = interval == "epoch"
        total = max(1, epochs if self.by_epoch else steps)
        self.schedulers: dict[str, Any] = {}
        for name, factory in scheduler_class.items():
            open_arguments = inspect.signature(factory).parameters.keys()
            given = getattr(factory, "keywords", {}).keys()
            wants_total = "total_steps" in open_arguments and not given & {"total_steps", "epochs"}
            arguments = {"total_steps": total} if wants_total else {}
            self.schedulers[name] = factory(optimizers[name], **arguments)

    def after_update(self, optimizers: list[Optimizer]) -> None:
        for scheduler in () if self.by_epoch else self.schedulers.values():
            if scheduler.optimizer in optimizers and not isinstance(scheduler, ReduceLROnPlateau):
                advance(scheduler)

    def after_epoch(self, scores: Mapping[str, Any], goal: tuple[str, int]) -> None:
        for scheduler in self.schedulers.values():
            if isinstance(scheduler, ReduceLROnPlateau):
                key = goal[0] if (goal[1] > 0) == (scheduler.mode == "min") else "loss"
                if scores.get(key) is not None:
                    scheduler.step(scores[key])
            elif self.by_epoch:
                advance(scheduler)


def advance(scheduler: Any) -> None:
    """OneCycleLR raises past its end, which an epoch of weighted samples may overrun."""
    if getattr(scheduler, "last_epoch", 0) < getattr(scheduler, "total_steps", math.inf):
        scheduler.step()
