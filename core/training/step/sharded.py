"""Each weight matrix, with its gradient and its optimizer's state, lives on one rank.

Biases, norms and buffers are replicated, and so is all of this across nodes with
`--shard_over node`.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from motet.core.options import RunOptions
from motet.core.runtime import Runtime
from motet.core.training.step.parallelism import Totals, Update
from motet.core.training.step.replicated import Replicated, require_same_model, tensors_of
from motet.utils.distributed.job import Job
from motet.utils.distributed.place import name_ranks
from motet.utils.distributed.sharded_weight import (
    ShardedWeight,
    fetching_again_in_backward,
    is_held_here,
    is_sharded,
    own_values,
)
from motet.utils.distributed.sharding import as_plain_parameters, shard, weight_exchange
from motet.utils.errors import InputError, JobError
from motet.utils.tuning import keep_freed_blocks


def is_sharding(job: Job, options: RunOptions) -> bool:
    """Whether the model is to be sharded. It raises if the options rule that out."""
    if options.shard_over == "node" and options.parallelism != "sharded":
        job.raise_together(InputError("--shard_over needs --parallelism sharded."))
    if options.parallelism == "sharded" and options.compile:
        message = "A sharded model can't be compiled. Drop --compile or --parallelism sharded."
        job.raise_together(InputError(message))
    if options.parallelism == "sharded" and options.micro_batch_seconds == "auto":
        job.raise_together(InputError("With a sharded model, give --micro_batch_seconds a number."))
    return options.parallelism == "sharded" and job.size > 1


class Sharded(Replicated):
    """Adds the sharded weights to what `Replicated` does for all others."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime.job)
        self.device = runtime.device
        self.exchange = weight_exchange(runtime.job, runtime.options.shard_over)
        if self.device.type == "cpu":  # Weights that come and go would leave the heap full of gaps.
            keep_freed_blocks(under=1 << 20)
        # An update's totals travel with its replicated gradients, so there must be one.
        self._carrier = torch.zeros(1, device=self.device)

    def spread(self, modules: Mapping[str, nn.Module]) -> None:
        known = {n: t for n, t in tensors_of(modules).items() if not nn.parameter.is_lazy(t)}
        require_same_model(self.job, known)
        shard(self.exchange, modules.values(), self.device)

    def make_equal(self) -> None:
        self.check_changes_by_hooks()
        super().make_equal()
        self.exchange.equalize_twins()

    def check_equal(self) -> None:
        self.check_changes_by_hooks()
        super().check_equal()

    def check_changes_by_hooks(self) -> None:
        self.job.agree("comparing the replicas")  # Changes are noticed when the ranks meet.
        named, steps = tensors_of(self.modules).items(), self.exchange.changed_in
        own = {
            name: (steps.get(w, -1), is_held_here(w))
            for name, w in named
            if isinstance(w, ShardedWeight)
        }
        steps.clear()
        if not self.job.agree("comparing the replicas", any(s >= 0 for s, _ in own.values()))[0]:
            return
        by_rank = list(zip(self.job.places, self.job.gather("changed weights", own), strict=True))
        for name in own:
            last = max(theirs[name][0] for _, theirs in by_rank)
            if left_out := [p for p, of in by_rank if of[name][1] and of[name][0] < last]:
                message = (
                    f"{name} was changed outside self.update, but not on {name_ranks(left_out)}, "
                    "which holds it. Change sharded weights alike on every rank: in training, in "
                    "on_update_end, which ranks without data run too."
                )
                self.job.raise_together(JobError(message))

    def before_step(self) -> None:
        super().before_step()
        self.exchange.step += 1

    def computing(self) -> AbstractContextManager[Any]:
        return fetching_again_in_backward()

    @contextmanager
    def backward(
        self, update: Update, parameters: list[Tensor], announce: Callable[[], None] | None
    ) -> Iterator[None]:
        with self.exchange.sending_gradients(update, list(filter(is_sharded, parameters))):
            yield
        if announce:
            announce()

    def reduce(
        self, update: Update, parameters: list[Tensor], loss: Tensor, weight: Tensor
    ) -> Totals:
        held = self.exchange.take_gradients(update)
        for parameter, gradient in held.items():
            parameter.grad = gradient
        is_counted = self.exchange.twins[0] == self.job.rank
        square = self.norm(list(held) if is_counted else [], loss).square()
        figures = torch.stack([loss, torch.zeros_like(loss) + weight, square])
        replicated = self._replicated(parameters)
        sums = self._gradient_sum(update, replicated, len(figures)).finish(figures)
        norm = torch.hypot(self.norm(replicated, loss), sums[2].sqrt())
        return Totals(sums[0], sums[1], norm, ranks_with_gradient=sums[3:])

    def read(self, totals: Totals, parameters: list[Tensor]) -> tuple[float, float, float]:
        return super().read(totals, self._replicated(parameters))

    def stepping(self) -> AbstractContextManager[None]:
        return as_plain_parameters(self.exchange.weights)

    def _replicated(self, parameters: list[Tensor]) -> list[Tensor]:
        return [self._carrier, *(p for p in parameters if not is_sharded(p))]

    def _copies(self) -> dict[str, Tensor]:
        has_twins = len(self.exchange.twins) > 1
        return {
            name: own_values(tensor)
            for name, tensor in tensors_of(self.modules).items()
            if not is_sharded(tensor) or (has_twins and is_held_here(tensor))
        }
