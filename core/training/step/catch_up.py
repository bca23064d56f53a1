"""Gives a rank that had no data in a step what the user's hooks did on the other ranks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from motet.core.checkpoint import states
from motet.core.training.step.replicated import checksum
from motet.utils.distributed.job import Job
from motet.utils.distributed.packing import pack

_NAME = "catching up with a step"


@dataclass(frozen=True)
class TensorId:
    """Stands for a tensor in a state, so that only those that differ need to be sent."""

    place: tuple[str, int]
    kind: str
    checksum: int


def catch_up(job: Job, objects: Mapping[str, Any], leader: int, has_data: bool) -> None:
    """A collective. `leader` is a rank that had data."""
    tensors: dict[TensorId, Tensor] = {}

    def outline(name: str, target: Any) -> Any:
        first = len(tensors)

        def stand_in(tensor: Tensor) -> TensorId:
            kind = f"{tensor.dtype} {tensor.shape}"
            id = TensorId((name, len(tensors) - first), kind, checksum(tensor.to_dense()))
            tensors[id] = tensor.detach()
            return id

        return states.map_tensors(states.state_of(target), stand_in)

    takes_part = job.rank == leader or not has_data
    own = {name: outline(name, target) for name, target in objects.items() if takes_part}
    leaders, ids = job.broadcast(_NAME, (own, list(tensors)), leader)
    lacking = job.gather(_NAME, [] if has_data else [id for id in ids if id not in tensors])
    wanted = {id: tensors[id] for of_rank in lacking for id in of_rank if job.rank == leader}
    tensors |= job.broadcast(_NAME, wanted, leader)
    for name, target in () if has_data else objects.items():
        if name in leaders and pack(leaders[name]) != pack(own[name]):
            common = states.map_tensors(leaders[name], tensors.get, TensorId)
            states.load_into(target, states.with_own_part(target, common), name)
