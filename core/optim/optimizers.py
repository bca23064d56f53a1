"""Builds the optimizers that `opt_class` describes."""

import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from motet.utils.errors import InputError, did_you_mean
from motet.utils.logs import ON_ALL_RANKS

logger = logging.getLogger(__name__)

Factory = Callable[..., Any]
Factories = Factory | Mapping[str, Factory] | None
ONLY = "optimizer"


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
