"""How a model is spread over the ranks. The rest of the trainer knows only this interface."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from motet.core.checkpoint import states
from motet.core.checkpoint.contents import Contents, Stored
from motet.utils.distributed.job import Job
from motet.utils.internals import foreach_norm, is_persistent_buffer
from motet.utils.readback import start_copy

STEP = "a training step"  # The name of a step's collectives.


@dataclass(frozen=True)
class Update:
    """Which optimizers one call of `self.update` steps."""

    optimizers: tuple[str, ...]
    trainable: bytes  # For each of their parameters, whether it requires a gradient.

    def __str__(self) -> str:
        return f"update of {', '.join(self.optimizers)} ({sum(self.trainable)} trainable tensors)"


class Totals(NamedTuple):
    """What an update yields over all ranks, as tensors that the host has not waited for."""

    loss: Tensor  # Times the weight.
    weight: Tensor
    norm: Tensor  # Of the gradient. The update is skipped unless it and the loss are finite.
    ranks_with_gradient: Any = None  # For each parameter, how many.

    def stacked(self) -> Tensor:
        return torch.stack([self.loss, torch.zeros_like(self.loss) + self.weight, self.norm])


class Parallelism:
    """The form for one rank. Forms for several subclass it, and their methods are collectives."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def spread(self, modules: Mapping[str, nn.Module]) -> None:
        """Divide a new model among the ranks, before it is moved to their devices."""

    def prepare(self, modules: Mapping[str, nn.Module]) -> None:
        """Take these as the model. It is called again whenever a hook may have changed them."""
        self.modules = modules
        parts = {id(part): part for module in modules.values() for part in module.modules()}
        # By name, since a module may replace a buffer instead of changing it.
        named = [(p, name) for p in parts.values() for name, _ in p.named_buffers(recurse=False)]
        self.buffer_places = [place for place in named if is_persistent_buffer(*place)]

    def make_equal(self) -> None:
        """Give all ranks rank 0's model."""

    def check_equal(self) -> None:
        """Stop if the ranks no longer hold one model."""

    def check_changes_by_hooks(self) -> None:
        """Stop if hooks changed weights in a way that a rank without data can't catch up with."""

    def before_step(self) -> None:
        self._before_step = [getattr(*place).clone() for place in self.buffer_places]

    def after_step(self, skipped: bool | Tensor) -> None:
        """Put a skipped step's buffers back: it would poison running statistics for good."""
        if skipped is False:
            return
        for (part, name), before in zip(self.buffer_places, self._before_step, strict=True):
            now = getattr(part, name)
            if isinstance(skipped, Tensor) and _can_select(skipped, before, now):
                with torch.no_grad():
                    now.copy_(torch.where(skipped, before, now))
            elif skipped:
                setattr(part, name, before)

    def computing(self) -> AbstractContextManager[Any]:
        """Wraps a training step's forward and backward passes."""
        return nullcontext()

    def backward(
        self, update: Update, parameters: list[Tensor], announce: Callable[[], None] | None
    ) -> AbstractContextManager[None]:
        """Wraps a backward pass of an update. The last calls `announce` before `reduce`."""
        return nullcontext()

    def stepping(self) -> AbstractContextManager[None]:
        """Wraps the optimizers' steps."""
        return nullcontext()

    def reduce(
        self, update: Update, parameters: list[Tensor], loss: Tensor, weight: Tensor
    ) -> Totals:
        """Sum the gradients, the loss and the weight over the ranks, and take the norm."""
        return Totals(loss, weight, self.norm(parameters, loss))

    def norm(self, parameters: list[Tensor], like: Tensor) -> Tensor:
        if not (gradients := [p.grad.to_dense() for p in parameters if p.grad is not None]):
            return torch.zeros_like(like)
        return torch.linalg.vector_norm(torch.stack(foreach_norm(gradients))).to(like)

    def read(self, totals: Totals, parameters: list[Tensor]) -> tuple[float, float, float]:
        """The loss, weight and norm. This is a step's one wait for the device."""
        if totals.weight.is_cpu:
            loss, norm = torch.stack([totals.loss, totals.norm]).tolist()
            return loss, totals.weight.item(), norm
        loss, weight, norm = totals.stacked().tolist()
        return loss, weight, norm

    def has_all_gradients(self, parameters: list[Tensor]) -> bool:
        """Whether `reduce` will leave no gradient that only `read` could tell from a real one."""
        return True

    def read_later(self, totals: Totals) -> tuple[Totals, Callable[[], list[float]]]:
        """The totals as all ranks must use them, and a function that reads them for the host."""
        figures = totals.stacked()
        copied = start_copy(figures)
        return Totals(*figures), lambda: copied().tolist()

    def capture(self, objects: Mapping[str, Any], unmerged: list[str]) -> Contents:
        """The objects' state, for a checkpoint. `unmerged` names metrics of a half-done stage."""
        self.check_equal()
        return states.capture(self.job, objects, unmerged)

    def restore(self, stored: Stored, name: str, target: Any, edit: Any = None) -> None:
        """Load one object's state, after the function `edit`."""
        states.restore(self.job, stored, name, target, edit)


def _can_select(condition: Tensor, one: Tensor, other: Any) -> bool:
    """A module may have replaced a buffer with one of another kind."""
    kind = one.shape, one.dtype, condition.device
    return isinstance(other, Tensor) and (other.shape, other.dtype, other.device) == kind
