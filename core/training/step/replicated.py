"""Data parallelism: every rank holds the whole model, and gradients are summed over the ranks."""

import logging
import math
import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from motet.core.agreement import require_same
from motet.core.training.step.parallelism import STEP, Parallelism, Totals, Update
from motet.utils.distributed.gradients import GradientSum
from motet.utils.distributed.job import Job
from motet.utils.distributed.place import Place, name_ranks
from motet.utils.distributed.sharded_weight import is_sharded
from motet.utils.errors import InputError, JobError
from motet.utils.logs import ON_ALL_RANKS

logger = logging.getLogger(__name__)
ROUNDING = 1e-7
_SAME_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Replicated(Parallelism):
    """Keeps an equal copy of the model on every rank."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._sums: dict[object, tuple[list[int], GradientSum]] = {}

    def spread(self, modules: Mapping[str, nn.Module]) -> None:
        if any(map(is_sharded, tensors_of(modules).values())):
            message = "The model is sharded, so give the Brain the run_opts that say so."
            self.job.raise_together(InputError(message))

    def make_equal(self) -> None:
        require_same_model(self.job, tensors := tensors_of(self.modules))
        whole = [tensor for tensor in tensors.values() if not is_sharded(tensor)]
        self.job.broadcast_tensors("sending the model", whole)

    def check_equal(self) -> None:
        copies = self._copies()

        def compare(measure: Callable[[Tensor], Any], names: Iterable[str]) -> dict[str, Any]:
            """For each name, the measure of each rank's copy."""
            own = {name: measure(copies[name]) for name in names if name in copies}
            found: dict[str, dict[Place, Any]] = defaultdict(dict)
            by_rank = self.job.gather("comparing the replicas", own)
            for place, theirs in zip(self.job.places, by_rank, strict=True):
                for name, value in theirs.items():
                    found[name][place] = value
            return found

        sums = compare(checksum, copies)
        if not (differing := [name for name in sums if len(set(sums[name].values())) > 1]):
            return
        for name, sizes in compare(_magnitude, differing).items():
            (source, first), *rest = sizes.items()
            if drifted := [p for p, own in rest if not math.isclose(own, first, rel_tol=ROUNDING)]:
                message = (
                    f"The replicas have drifted apart: {name} on {name_ranks(drifted)} differs "
                    f"from rank {source.rank}'s. Change weights only through self.update, or alike "
                    "on every rank. Nothing was saved since they differed."
                )
                self.job.raise_together(JobError(message))
        text = "The replicas differ by rounding in %s, as on unlike processors. All take rank 0's."
        logger.warning(text, differing[0], extra=ON_ALL_RANKS)
        self.make_equal()

    def after_step(self, skipped: bool | Tensor) -> None:
        super().after_step(skipped)
        if self.buffer_places and skipped is not True:
            buffers = [getattr(*place) for place in self.buffer_places]
            self.job.broadcast_tensors("sending the model's buffers", buffers)

    def backward(
        self, update: Update, parameters: list[Tensor], announce: Callable[[], None] | None
    ) -> AbstractContextManager[None]:
        if not announce:
            return nullcontext()
        return self._gradient_sum(update, parameters).overlapping(announce)

    def reduce(
        self, update: Update, parameters: list[Tensor], loss: Tensor, weight: Tensor
    ) -> Totals:
        figures = torch.stack([loss, torch.zeros_like(loss) + weight])
        sums = self._gradient_sum(update, parameters).finish(figures)
        return Totals(sums[0], sums[1], self.norm(parameters, loss), ranks_with_gradient=sums[2:])

    def read(self, totals: Totals, parameters: list[Tensor]) -> tuple[float, float, float]:
        figures = torch.cat([totals.stacked(), totals.ranks_with_gradient])
        loss, weight, norm, *counts = self.job.fetch(figures)
        for parameter, count in zip(parameters, counts, strict=True):
            if not count:  # As in one process, weight decay and momentum leave it alone.
                parameter.grad = None
        # Nodes with other processors or threads round the norm differently, and must clip alike.
        [bits] = struct.unpack("q", struct.pack("d", math.inf if math.isnan(norm) else norm))
        [norm] = struct.unpack("d", struct.pack("q", *self.job.agree(STEP, bits)))
        return loss, weight, norm

    def has_all_gradients(self, parameters: list[Tensor]) -> bool:
        return bool(self.job.agree(STEP, all(p.grad is not None for p in parameters))[0])

    def read_later(self, totals: Totals) -> tuple[Totals, Callable[[], list[float]]]:
        figures = totals.stacked()
        fetch = self.job.fetch_later(figures)  # All clip by rank 0's norm.
        return Totals(*figures), fetch

    def _gradient_sum(
        self, update: Update, parameters: list[Tensor], figures: int = 2
    ) -> GradientSum:
        key, identity = update.optimizers, [id(parameter) for parameter in parameters]
        if self._sums.get(key, ([], None))[0] != identity:
            self._sums[key] = identity, GradientSum(self.job, parameters, figures)
        return self._sums[key][1]

    def _copies(self) -> dict[str, Tensor]:
        """The tensors that this rank holds, and that others hold too."""
        return tensors_of(self.modules)


def tensors_of(modules: Mapping[str, nn.Module]) -> dict[str, Tensor]:
    return {
        f"{name}.{key}": value
        for name, module in modules.items()
        for key, value in module.state_dict(keep_vars=True).items()
        if isinstance(value, Tensor)
    }


def require_same_model(job: Job, tensors: Mapping[str, Tensor]) -> None:
    shapes = {name: [str(tensor.dtype), *tensor.shape] for name, tensor in tensors.items()}
    # Modules taken from a set come in another order in each process.
    order = f"{zlib.crc32(repr(list(tensors)).encode()):08x}"
    require_same(job, "models", {**shapes, "the order of the tensors": order})


def checksum(tensor: Tensor) -> int:
    """Of the bits and their order. Integer sums wrap, and so are the same on every device."""
    bits = torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()
    return int(bits.view(_SAME_WIDTH[bits.element_size()]).flatten().cumsum(0).sum())


def _magnitude(tensor: Tensor) -> float:
    return (tensor.detach().cpu() * 1.0).abs().double().sum().item()
