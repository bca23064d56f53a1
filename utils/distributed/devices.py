"""Which device a process computes on."""

import logging

import torch

from motet.utils.distributed.place import Place
from motet.utils.distributed.slurm import hidden_gpus_warning
from motet.utils.errors import InputError

logger = logging.getLogger(__name__)

KINDS = ("cuda", "mps", "cpu")  # The best comes first.


def find_device(requested: str | None, *, may_choose_mps: bool = True) -> torch.device:
    """The device of that name, or else the best one. It leaves CUDA's current device alone."""
    if requested is None:
        usable = (kind for kind in KINDS if (may_choose_mps or kind != "mps") and _names(kind))
        return torch.device(next(usable))
    # By name, since torch.device wraps a large index around: to it, cuda:256 is cuda:0.
    name = str(requested)
    if not any(name.startswith(kind) and name in _names(kind) for kind in KINDS):
        present = ", ".join(each for kind in KINDS for each in _names(kind) if each != "cpu:0")
        raise InputError(f"This machine has no device {name}. Set --device to one of: {present}.")
    return torch.device(name)


def choose_device(requested: str | None, place: Place) -> torch.device:
    """A rank's device. A GPU becomes the current one, as NCCL needs before its first collective."""
    # gloo can't reduce tensors on MPS.
    device = find_device(requested, may_choose_mps=place.world_size == 1)
    if device.type == "mps" and place.world_size > 1:
        raise InputError("MPS serves one rank only. Start one, or pass --device cpu.")
    if device.type != "cuda":
        return device
    count = torch.cuda.device_count()
    # With --gpus-per-task, Slurm shows each rank only its own GPU.
    index = device.index if device.index is not None else place.local_rank if count > 1 else 0
    if index >= count:
        raise InputError(
            f"This rank needs GPU {index}, but its node shows {count}. Start one rank for each GPU."
        )
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def warn_of_hidden_gpus(device: torch.device, place: Place, places: list[Place]) -> None:
    if device.type == "cuda" and place.rank == 0:
        ranks_on_node = sum(other.node == place.node for other in places)
        if warning := hidden_gpus_warning(torch.cuda.device_count(), ranks_on_node):
            logger.warning(warning)


def _names(kind: str) -> list[str]:
    backend = getattr(torch, kind)
    if not backend.is_available():
        return []
    return [kind, *(f"{kind}:{index}" for index in range(backend.device_count()))]
