"""Which device a rank computes on."""

import torch

from motet.utils.distributed.place import Place
from motet.utils.errors import InputError


def choose_device(requested: str | None, place: Place) -> torch.device:
    """Also makes a CUDA device the current one, as NCCL needs before its first collective."""
    if requested is None:
        # gloo can't reduce tensors on MPS.
        use_mps = torch.backends.mps.is_available() and place.world_size == 1
        requested = "cuda" if torch.cuda.is_available() else "mps" if use_mps else "cpu"
    try:
        device = torch.device(requested)
    except RuntimeError:
        raise InputError(
            f"--device {requested} is no device. Use cpu, cuda, cuda:N or mps."
        ) from None
    if device.type != "cpu" and not getattr(torch, device.type).is_available():
        raise InputError(
            f"--device {requested}: torch finds no such device here. Try --device cpu."
        )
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
