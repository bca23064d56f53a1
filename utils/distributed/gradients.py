"""Sums gradients over the ranks while the backward pass is still running.

This stands in for DistributedDataParallel, which must wrap the forward pass, changes its order of
summation after the first step, and can't follow several optimizers or a rank without data. Here the
buckets depend on the list of parameters alone, so a resumed run adds in the same order.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from motet.utils.distributed.job import Job, group_tensors
from motet.utils.errors import InputError
from motet.utils.internals import foreach_copy_

BUCKET_BYTES = 1 << 24


class Bucket:
    """One flat tensor that holds the gradients of several parameters, for one all-reduce."""

    def __init__(self, parameters: list[torch.Tensor], spare: int = 0) -> None:
        self.parameters = parameters
        sizes = [parameter.numel() for parameter in parameters]
        self.flat = parameters[0].new_zeros(sum(sizes) + spare)
        *pieces, self.spare = self.flat.split([*sizes, spare])
        self.slots = [_shaped_like(p, piece) for p, piece in zip(parameters, pieces, strict=True)]

    def fill(self) -> None:
        """Move the gradients in, so that they aren't held twice."""
        slots, gradients = [], []
        for parameter, slot in zip(self.parameters, self.slots, strict=True):
            if parameter.grad is None:
                slot.zero_()
            else:
                slots.append(slot)
                gradients.append(parameter.grad.to_dense())
                parameter.grad = slot
        if slots:
            foreach_copy_(slots, gradients)


class GradientSum:
    """Sums the gradients of one fixed list of parameters over the ranks."""

    def __init__(self, job: Job, parameters: Sequence[torch.Tensor], figures: int) -> None:
        """`figures` is how many other numbers are summed along with the gradients."""
        self.job, self.parameters = job, parameters
        # The backward pass reaches the last parameters first.
        *early, last = group_tensors(reversed(parameters), BUCKET_BYTES)
        self.early = [Bucket(group) for group in early]
        self.figures = figures
        spare = figures + len(parameters)
        if last[0].dtype == torch.float32:
            self.late = [Bucket(last, spare)]
        else:
            self.late = [Bucket(last), Bucket([last[0].new_zeros(0, dtype=torch.float32)], spare)]
        self._works: list[Any] = []

    @contextmanager
    def overlapping(self, agree: Callable[[], None]) -> Iterator[None]:
        """Wrap the last backward pass of a step. `agree` is called once, before any sending."""
        missing = [len(bucket.parameters) for bucket in self.early]

        def arrived(index: int) -> None:
            missing[index] -= 1
            if missing[index] < 0:
                raise InputError(
                    "A parameter got its gradient twice in one backward pass, which reentrant "
                    "gradient checkpointing does. Pass use_reentrant=False."
                )
            # Strictly in order, since another rank's gradients may arrive in a different one.
            while len(self._works) < len(missing) and missing[len(self._works)] == 0:
                if not self._works:
                    agree()
                self._send(self.early[len(self._works)])

        hooks = [
            parameter.register_post_accumulate_grad_hook(lambda _, index=index: arrived(index))
            for index, bucket in enumerate(self.early)
            for parameter in bucket.parameters
        ]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()
        if not self._works:
            agree()

    @torch.no_grad()
    def finish(self, figures: torch.Tensor) -> torch.Tensor:
        """Put the sums in `.grad`. Returns those of `figures`, then each parameter's users."""
        used = torch.tensor([p.grad is not None for p in self.parameters], dtype=torch.float32)
        spare = self.late[-1].spare
        spare[: self.figures].copy_(figures)
        spare[self.figures :].copy_(used, non_blocking=True)
        for bucket in [*self.early[len(self._works) :], *self.late]:
            self._send(bucket)
        self.job.wait(self._works)
        self._works = []
        for bucket in [*self.early, *self.late]:
            for parameter, slot in zip(bucket.parameters, bucket.slots, strict=True):
                parameter.grad = slot
        return spare

    @torch.no_grad()
    def _send(self, bucket: Bucket) -> None:
        bucket.fill()
        self._works.append(self.job.start_sum(bucket.flat))


def _shaped_like(parameter: torch.Tensor, piece: torch.Tensor) -> torch.Tensor:
    """Fused optimizers take a gradient to have its parameter's layout, channels-last included."""
    return piece.as_strided(parameter.shape, torch.empty_like(parameter, device="meta").stride())
