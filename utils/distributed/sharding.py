"""Decides which weights are sharded, and over which ranks."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from motet.utils.distributed.job import Job, current_job
from motet.utils.distributed.sharded_weight import ShardedWeight, is_sharded, own_values
from motet.utils.distributed.weight_exchange import WeightExchange
from motet.utils.errors import InputError

# Up to this size, a model is built whole on every rank, which is quicker, and sharded afterwards.
BUILT_WHOLE_BYTES = 1 << 28
_exchange: WeightExchange | None = None
_sharded_while_built: list[Any] = []


def weight_exchange(job: Job, over: str) -> WeightExchange:
    """The job's exchange, which shards `over` the "job" or each "node". A collective."""
    global _exchange
    places = sorted(job.places, key=lambda place: (place.node, place.rank))
    by_node = [[place.rank for place in node] for _, node in groupby(places, lambda p: p.node)]
    groups = by_node if over == "node" else [sorted(place.rank for place in places)]
    if len(set(map(len, groups))) > 1:
        sizes = ", ".join(str(len(group)) for group in groups)
        message = f"--shard_over node needs as many ranks on each node, but they have {sizes}."
        job.raise_together(InputError(message))
    if _exchange is None:
        job.agree("sharding the model")
        _exchange = WeightExchange(job, groups)
    if _exchange.groups != groups:
        job.raise_together(InputError("Give all Brains of a script the same --shard_over."))
    return _exchange


@contextmanager
def sharding_while_building(exchange: WeightExchange) -> Iterator[None]:
    """Shard each weight as a module gets it, so that no rank ever holds a large model whole.

    Constructors still see all values, so they draw the same weights as without sharding.
    """
    built = 0

    def registered(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal built
        if _can_be_sharded(module, parameter) and current_job() is exchange.job:
            built += parameter.nbytes
            if built > BUILT_WHOLE_BYTES:
                exchange.add(parameter)
                _sharded_while_built.append(parameter)

    with register_module_parameter_registration_hook(registered):
        yield


def shard(exchange: WeightExchange, modules: Iterable[nn.Module], device: torch.device) -> None:
    """Shard these modules' matrices, from rank 0's values, and move them to the device.

    Whatever else was sharded while it was built becomes whole again. A collective.
    """
    weights: dict[Any, None] = {
        parameter: None
        for module in modules
        for part in module.modules()
        for parameter in part.parameters(recurse=False)
        if is_sharded(parameter) or _can_be_sharded(part, parameter)
    }
    # Most are layers that a constructor has since replaced, and each is freed before the next.
    while _sharded_while_built:
        if (weight := _sharded_while_built.pop(0)) not in weights:
            exchange.remove(weight)
    earlier = [weight for weight in exchange.weights if weight not in weights]
    whole = [weight for weight in weights if not is_sharded(weight)]
    exchange.job.broadcast_tensors("sending the model", whole)
    for weight in whole:
        exchange.add(weight)
    exchange.arrange([*earlier, *weights])
    for weight in weights:
        strides = weight.strides
        weight.store(own_values(weight), device)
        weight.strides = strides


@contextmanager
def as_plain_parameters(weights: list[ShardedWeight]) -> Iterator[None]:
    """For an optimizer, which touches only those that have a gradient: the ones held here."""
    for weight in weights:
        weight.__class__ = nn.Parameter  # type: ignore[assignment]
    try:
        yield
    finally:
        for weight in weights:
            weight.__class__ = ShardedWeight


def _can_be_sharded(module: nn.Module, parameter: Any) -> bool:
    """Vectors are too small to gain. cuDNN's RNNs and TorchScript go past a parameter's class."""
    return (
        type(parameter) is nn.Parameter
        and parameter.dim() > 1
        and parameter.numel() > 1
        and parameter.is_floating_point()
        and not parameter.is_meta
        and not isinstance(module, nn.RNNBase | torch.jit.ScriptModule)
    )
