"""Keeps every rank's copy of the model the same."""

import logging
import math
import zlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from motet.core.agreement import require_same
from motet.core.checkpoint import states
from motet.utils.distributed.job import Job
from motet.utils.distributed.place import name_ranks
from motet.utils.errors import JobError
from motet.utils.logs import ON_ALL_RANKS

logger = logging.getLogger(__name__)
ROUNDING = 1e-7
_SAME_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Replicas:
    def __init__(self, job: Job, modules: Mapping[str, nn.Module]) -> None:
        self.job, self.modules = job, modules
        parts = {id(part): part for module in modules.values() for part in module.modules()}
        # By name, since a module may replace a buffer instead of changing it.
        self._buffers = [
            (part, name)
            for part in parts.values()
            for name, _ in part.named_buffers(recurse=False)
            if name not in part._non_persistent_buffers_set
        ]
        self._before_step: list[torch.Tensor] = []

    def make_equal(self) -> None:
        if self.job.size > 1:
            tensors = self._tensors()
            shapes = {name: [str(t.dtype), *t.shape] for name, t in tensors.items()}
            # Modules taken from a set come in another order in each process.
            order = f"{zlib.crc32(repr(list(tensors)).encode()):08x}"
            require_same(self.job, "models", {**shapes, "the order of the tensors": order})
            self.job.broadcast_tensors("sending the model", tensors.values())

    def check_equal(self) -> None:
        if self.job.size == 1:
            return
        tensors = self._tensors()
        checksums = self.job.gather(
            "comparing the replicas", [_checksum(t) for t in tensors.values()]
        )
        differing = [
            name for name, *sums in zip(tensors, *checksums, strict=True) if len(set(sums)) > 1
        ]
        if not differing:
            return
        own = [_magnitude(tensors[name]) for name in differing]
        sizes = self.job.gather("comparing the replicas", own)
        for name, first, *rest in zip(differing, *sizes, strict=True):
            pairs = zip(self.job.places[1:], rest, strict=True)
            if drifted := [
                p for p, size in pairs if not math.isclose(size, first, rel_tol=ROUNDING)
            ]:
                message = (
                    f"The replicas have drifted apart: {name} on {name_ranks(drifted)} differs "
                    "from rank 0's. Change weights only through self.update, or alike on every "
                    "rank. Nothing was saved since they differed."
                )
                self.job.raise_together(JobError(message))
        logger.warning(
            "The replicas differ by rounding in %s, as on unlike processors. All take rank 0's.",
            differing[0],
            extra=ON_ALL_RANKS,
        )
        self.make_equal()

    def remember_buffers(self) -> None:
        self._before_step = [getattr(part, name).clone() for part, name in self._buffers]

    def restore_buffers(self) -> None:
        """One non-finite batch would poison running statistics for good."""
        for (part, name), before in zip(self._buffers, self._before_step, strict=True):
            setattr(part, name, before)

    def share_buffers(self) -> None:
        if self._buffers and self.job.size > 1:
            buffers = [getattr(part, name) for part, name in self._buffers]
            self.job.broadcast_tensors("sending the model's buffers", buffers)

    def _tensors(self) -> dict[str, torch.Tensor]:
        return {
            f"{name}.{key}": value
            for name, module in self.modules.items()
            for key, value in module.state_dict(keep_vars=True).items()
            if isinstance(value, torch.Tensor)
        }


def catch_up(job: Job, objects: Mapping[str, Any], leader: int, has_data: bool) -> None:
    """Give the ranks that had no data whatever the user's hooks did on the others."""
    own = {name: states.state_of(v) for name, v in objects.items() if has_data}
    leaders = job.broadcast("catching up with a step", own, leader)
    for name, target in () if has_data else objects.items():
        states.load_into(target, leaders[name], name)


def _magnitude(tensor: torch.Tensor) -> float:
    return (tensor.detach().cpu() * 1.0).abs().double().sum().item()


def _checksum(tensor: torch.Tensor) -> int:
    bits = torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()
    bits = bits.view(_SAME_WIDTH[bits.element_size()])
    # Integer sums wrap, and so don't depend on their order.
    return int(bits.sum(dtype=torch.int64 if bits.element_size() == 8 else torch.int32))
