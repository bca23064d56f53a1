"""Takes the state of named objects, and gives it back."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from motet.core.checkpoint.contents import Contents, InSource, OnDevice, Stored
from motet.core.checkpoint.parts import divide, merge, sharded_entries
from motet.utils.distributed.job import Job
from motet.utils.distributed.sharded_weight import ShardedWeight, is_held_here, own_values
from motet.utils.errors import InputError
from motet.utils.internals import copy_module_versions

# Where ranks hold different states, `NAME` is rank 0's and `NAME@ranks` lists those of the rest.
OTHER_RANKS = "@ranks"


def short_name(name: str) -> str:
    """An object's name as the user wrote it: `generator` for `optimizers.generator`."""
    return name.partition(".")[2] or name


def is_stateful(value: object) -> bool:
    methods = (getattr(type(value), name, None) for name in ("state_dict", "load_state_dict"))
    return all(map(callable, methods))


def is_metric(value: object) -> bool:
    methods = (getattr(type(value), name, None) for name in ("summarize", "merge", "clear"))
    return is_stateful(value) and all(map(callable, methods))


def is_replicated(value: object) -> bool:
    """Whether training keeps it equal on all ranks, so that each disk's writer stores its own."""
    return isinstance(value, nn.Module | Optimizer) or getattr(value, "is_replicated", None) is True


def state_of(value: Any) -> Any:
    """Without what goes with sharded weights."""
    return divide(_whole_state_of(value), sharded_entries(value))[0]


def with_own_part(target: Any, state: Any) -> Any:
    """A state that `state_of` gave on any rank, with what goes with this one's sharded weights."""
    return merge(state, divide(_whole_state_of(target), sharded_entries(target))[1])


def held_elsewhere(target: Any) -> dict[Any, Any]:
    """A module's sharded weights that other ranks hold, by key."""
    entries = sharded_entries(target).items() if isinstance(target, nn.Module) else ()
    return {key: weight for (key,), weight in entries if not is_held_here(weight)}


def capture(job: Job, objects: Mapping[str, Any], partial: Iterable[str] = ()) -> Contents:
    """A collective. Of the objects named in `partial`, every rank holds a part of its own."""
    states, part, position = {}, {}, None
    for name, value in objects.items():
        entries = sharded_entries(value)
        states[name], sharded = divide(_state_to_store(value), entries)
        if held := divide(sharded, (keys for keys, w in entries.items() if is_held_here(w)))[1]:
            part[name] = map_tensors(held, _as_plain_parameter, ShardedWeight)
        position = next((weight.exchange.position for weight in entries.values()), position)
    own = {
        name: map_tensors(states[name], _remembering_device)
        for name, value in objects.items()
        if not is_replicated(value)
    }
    states.update(own)
    differing = _differing_between_ranks(job, own) | set(partial)
    by_rank = job.gather("taking the state", {name: own[name] for name in differing & own.keys()})
    for name in sorted(set().union(*by_rank)):
        first, *rest = (states_of_rank.get(name) for states_of_rank in by_rank)
        states[name], states[name + OTHER_RANKS] = first, rest
    contents = Contents(states)
    contents.part = Contents(part, position) if part else None
    return contents


def restore(
    job: Job, stored: Stored, name: str, target: Any, edit: Callable[[Any], Any] | None = None
) -> None:
    """Load one object's state. On another number of ranks, rank 0 gets all of a metric's."""
    others = _other_ranks(stored, name)
    if is_metric(target) and others is not None and len(others) + 1 != job.size:
        target.clear()
        for state in filter(None, [stored.read(name), *others] if job.rank == 0 else []):
            target.merge(state)
    elif (state := read_own(job, stored, name, target)) is not None:
        load_into(target, edit(state) if edit else state, name)


def read_own(job: Job, stored: Stored, name: str, target: Any = None) -> Any:
    """This rank's state, or on another number of ranks, rank 0's.

    That of a model or an optimizer is only mapped, since a rank may need just a part of it.
    """
    others = _other_ranks(stored, name) if job.rank else None
    if others and len(others) + 1 == job.size:
        return others[job.rank - 1]
    return stored.map(name, held_elsewhere(target)) if is_replicated(target) else stored.read(name)


def load_into(target: Any, state: Any, name: str) -> None:
    if isinstance(target, nn.Module):
        current = target.state_dict(keep_vars=True)
        require_same_shapes(name, state, current)
        state = OrderedDict(state)
        # Without its version numbers, a module would convert the state as if it were ancient.
        copy_module_versions(current, state)
    else:
        entries = sharded_entries(target).items()
        state, _ = divide(state, (keys for keys, weight in entries if not is_held_here(weight)))
    target.load_state_dict(state)
    if isinstance(target, Optimizer):
        _copy_moments(target)


def require_same_shapes(name: str, state: Mapping[str, Any], current: Mapping[str, Any]) -> None:
    if difference := shape_difference(shapes_of(state), shapes_of(current)):
        raise InputError(
            f"The model has changed since the checkpoint: in {name}, {difference}. Undo the "
            "change, or begin again with --restart or another --output_folder, where "
            "--init_from can take over the weights that still fit."
        )


def shapes_of(state: Mapping[str, Any]) -> dict[str, list[int] | None]:
    """Each tensor's shape, or None for a lazy module's parameter, which fits any."""
    return {
        key: None if nn.parameter.is_lazy(value) else list(value.shape)
        for key, value in state.items()
        if isinstance(value, torch.Tensor)
    }


def shape_difference(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    changes = [f"{key} is gone" for key in before if key not in now]
    changes += [f"{key} is new" for key in now if key not in before]
    changes += [
        f"{key} had shape {before[key]} and now has {shape}"
        for key, shape in now.items()
        if shape is not None and before.get(key, shape) != shape
    ]
    return changes[0] + f" (and {len(changes) - 1} more)" * (len(changes) > 1) if changes else ""


def average(states: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The mean of the floating-point tensors, and the first state's other values."""
    first: Mapping[str, Any] = {}
    sums: dict[str, torch.Tensor] = {}
    count = 0
    for count, state in enumerate(states, start=1):
        first = state if count == 1 else first
        for key, value in state.items():
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                sums[key] = sums.get(key, 0) + value.double()
    return {**first, **{key: (total / count).to(first[key].dtype) for key, total in sums.items()}}


def map_tensors(state: Any, change: Callable[[Any], Any], kind: type = torch.Tensor) -> Any:
    if isinstance(state, kind):
        return change(state)
    if type(state) in (dict, OrderedDict):
        return type(state)((key, map_tensors(item, change, kind)) for key, item in state.items())
    if type(state) in (list, tuple):
        return type(state)(map_tensors(item, change, kind) for item in state)
    return state


def parameters_of(optimizers: Iterable[Optimizer]) -> Sequence[torch.Tensor]:
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return list({id(p): p for group in groups for p in group["params"]}.values())


def _whole_state_of(value: Any) -> Any:
    if isinstance(value, nn.Module):
        # With the parameters themselves, which the writer checks for being finite.
        return dict(value.state_dict(keep_vars=True))
    return value.state_dict()


def _as_plain_parameter(weight: ShardedWeight) -> nn.Parameter:
    return nn.Parameter(own_values(weight), requires_grad=False)


def _state_to_store(value: Any) -> Any:
    """A pretrained model with LoRA leaves its frozen weights in its source."""
    state = _whole_state_of(value)
    for prefix, module in value.named_modules() if isinstance(value, nn.Module) else ():
        for name, place in getattr(module, "_weights_in_source", dict)().items():
            if (key := f"{prefix}.{name}".lstrip(".")) in state:
                state[key] = InSource(*place)
    return state


def _remembering_device(tensor: torch.Tensor) -> Any:
    return tensor if tensor.device.type == "cpu" else OnDevice(tensor)


def _differing_between_ranks(job: Job, states: Mapping[str, Any]) -> set[str]:
    if job.size == 1:
        return set()
    own = {name: Contents({name: state}).digest() for name, state in states.items()}
    by_rank = job.gather("taking the state", own)
    names = set().union(*by_rank)
    return {name for name in names if len({digests.get(name) for digests in by_rank}) > 1}


def _other_ranks(stored: Stored, name: str) -> list[Any] | None:
    return stored.read(name + OTHER_RANKS) if name + OTHER_RANKS in stored else None


def _copy_moments(optimizer: Optimizer) -> None:
    """Out of the file, and into the weights' memory order, by which a fused kernel pairs them."""
    for parameter, state in optimizer.state.items():
        like = parameter.blank() if isinstance(parameter, ShardedWeight) else parameter
        for key, value in state.items():
            if isinstance(value, torch.Tensor) and value.shape == like.shape and value.ndim > 1:
                state[key] = torch.empty_like(like, dtype=value.dtype).copy_(value)
            else:
                state[key] = map_tensors(value, torch.clone)
