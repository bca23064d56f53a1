"""Data parallelism: every rank holds the whole model, and gradients are summed over the ranks."""

import logging
import math
import struct
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from motet.core.agreement import require_same
from motet.core.training.step.parallelism import STEP, Parallelism, Totals
from motet.utils.distributed.gradients import GradientSum
from motet.utils.distributed.job import Job
from motet.utils.distributed.place import name_ranks
from motet.utils.errors import JobError
from motet.utils.logs import ON_ALL_RANKS

logger = logging.getLogger(__name__)
ROUNDING = 1e-7
_SAME_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Replicated(Parallelism):
    """Keeps an equal copy of the model on every rank."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._sums: dict[object, tuple[list[int], GradientSum]] = {}

    def make_equal(self) -> None:
        tensors = self._tensors()
        shapes = {name: [str(t.dtype), *t.shape] for name, t in tensors.items()}
        # Modules taken from a set come in another order in each process.
        order = f"{zlib.crc32(repr(list(tensors)).encode()):08x}"
        require_same(self.job, "models", {**shapes, "the order of the tensors": order})
        self.job.broadcast_tensors("sending the model", tensors.values())

    def check_equal(self) -> None:
        tensors = self._tensors()
        by_rank = self.job.gather("comparing the replicas", list(map(checksum, tensors.values())))
        differing = [n for n, *sums in zip(tensors, *by_rank, strict=True) if len(set(sums)) > 1]
        if not differing:
            return
        own = [_magnitude(tensors[name]) for name in differing]
        sizes = self.job.gather("comparing the replicas", own)
        for name, first, *rest in zip(differing, *sizes, strict=True):
            pairs = zip(self.job.places[1:], rest, strict=True)
            if drifted := [p for p, own in pairs if not math.isclose(own, first, rel_tol=ROUNDING)]:
                message = (
                    f"The replicas have drifted apart: {name} on {name_ranks(drifted)} differs "
                    "from rank 0's. Change weights only through self.update, or alike on every "
                    "rank. Nothing was saved since they differed."
                )
                self.job.raise_together(JobError(message))
        text = "The replicas differ by rounding in %s, as on unlike processors. All take rank 0's."
        logger.warning(text, differing[0], extra=ON_ALL_RANKS)
        self.make_equal()

    def after_step(self, skipped: bool) -> None:
        super().after_step(skipped)
        if self.buffer_places and not skipped:
            buffers = [getattr(*place) for place in self.buffer_places]
            self.job.broadcast_tensors("sending the model's buffers", buffers)

    def last_backward(
        self, key: object, parameters: list[Tensor], announce: Callable[[], None]
    ) -> AbstractContextManager[None]:
        return self._gradient_sum(key, parameters).overlapping(announce)

    def reduce(self, key: object, parameters: list[Tensor], loss: Tensor, weight: Tensor) -> Totals:
        figures = torch.stack([loss, torch.zeros_like(loss) + weight])
        sums = self._gradient_sum(key, parameters).finish(figures)
        return Totals(sums[0], sums[1], self.norm(parameters, loss), ranks_with_gradient=sums[2:])

    def read(self, totals: Totals, parameters: list[Tensor]) -> tuple[float, float, float]:
        figures = torch.stack([totals.loss, totals.weight, totals.norm])
        loss, weight, norm, *counts = self.job.fetch(
            torch.cat([figures, totals.ranks_with_gradient])
        )
        for parameter, count in zip(parameters, counts, strict=True):
            if not count:  # As in one process, weight decay and momentum leave it alone.
                parameter.grad = None
        # Nodes with other processors or threads round the norm differently, and must clip alike.
        [bits] = struct.unpack("q", struct.pack("d", math.inf if math.isnan(norm) else norm))
        [norm] = struct.unpack("d", struct.pack("q", *self.job.agree(STEP, bits)))
        return loss, weight, norm

    def _gradient_sum(self, key: object, parameters: list[Tensor]) -> GradientSum:
        identity = [id(parameter) for parameter in parameters]
        if self._sums.get(key, ([], None))[0] != identity:
            self._sums[key] = identity, GradientSum(self.job, parameters, figures=2)
        return self._sums[key][1]

    def _tensors(self) -> dict[str, Tensor]:
        return {
            f"{name}.{key}": value
            for name, module in self.modules.items()
            for key, value in module.state_dict(keep_vars=True).items()
            if isinstance(value, Tensor)
        }


def checksum(tensor: Tensor) -> int:
    """Of the bits and their order. Integer sums wrap, and so are the same on every device."""
    bits = torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()
    return int(bits.view(_SAME_WIDTH[bits.element_size()]).flatten().cumsum(0).sum())


def _magnitude(tensor: Tensor) -> float:
    return (tensor.detach().cpu() * 1.0).abs().double().sum().item()
