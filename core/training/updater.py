"""What `self.update` does: weight, scale, reduce, agree on finiteness, clip and step."""

import math
import struct
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.optim import Optimizer

from motet.core.checkpoint.states import parameters_of
from motet.core.options import RunOptions
from motet.core.training.holdings import short_name
from motet.core.training.lockstep import STEP, Lockstep, Update
from motet.core.training.position import Progress
from motet.utils.distributed.gradients import GradientSum
from motet.utils.errors import InputError, did_you_mean

Choice = Optimizer | str | Iterable[Optimizer | str] | None


@dataclass
class LossScale:
    """fp16's loss scaling. torch's own would cost a second wait for the device in every step."""

    scale: float = 2.0**16
    good_steps: int = 0
    GROWTH_STEPS = 2000

    def note(self, overflowed: bool) -> None:
        self.good_steps = 0 if overflowed else (self.good_steps + 1) % self.GROWTH_STEPS
        if self.good_steps == 0:
            self.scale *= 0.5 if overflowed else 2

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)


@dataclass
class Tally:
    """What one update has gathered from this rank's micro-batches so far."""

    loss: Any = 0.0  # Times the weight.
    weight: float = 0.0
    micro_batch: int = -1
    gradients: list[torch.Tensor | None] = field(default_factory=list)


@dataclass
class Step:
    """One global batch, and what came of it."""

    utterances: int
    micro_batches: int
    micro_batch: int = 0
    tallies: dict[Update, Tally] = field(default_factory=dict)
    loss: float = math.nan  # Of the last update, over all ranks.
    updated: bool = False
    nonfinite: str | None = None  # "loss" or "gradient"
    own_loss_is_finite: bool = True

    @property
    def is_at_last(self) -> bool:
        return self.micro_batch == self.micro_batches - 1


class Updater:
    def __init__(
        self, lockstep: Lockstep, progress: Progress, options: RunOptions, device: torch.device
    ) -> None:
        self.progress = progress
        self.lockstep, self.job, self.options, self.device = lockstep, lockstep.job, options, device
        self.loss_scale = LossScale()
        self.optimizers: dict[str, Optimizer] = {}
        self.after_update: Callable[[list[Optimizer]], None] = lambda optimizers: None
        self.step: Step | None = None
        self._sums: dict[tuple[str, ...], tuple[list[int], GradientSum]] = {}
        self._hooks: list[Any] = []
        self._stepping = False

    def manage(self, optimizers: Mapping[str, Optimizer]) -> None:
        for hook in self._hooks:
            hook.remove()
        self.optimizers = dict(optimizers)
        self._hooks = [
            o.register_step_pre_hook(self._refuse_other_steps) for o in optimizers.values()
        ]

    def update(self, loss: torch.Tensor, weight: float, choice: Choice, retain_graph: bool) -> None:
        step = self.step
        assert step
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            got = f"shape {list(loss.shape)}" if hasattr(loss, "shape") else type(loss).__name__
            raise InputError(f"The loss must be a tensor of one number, a mean; got {got}.")
        names = self._names_of(choice)
        everyones = parameters_of(self.optimizers[name] for name in names)
        update = Update(names, bytes(parameter.requires_grad for parameter in everyones))
        parameters = [parameter for parameter in everyones if parameter.requires_grad]
        if not parameters:
            raise InputError(
                f"All parameters of {', '.join(names)} are frozen; none can be updated."
            )
        tally = step.tallies.setdefault(update, Tally())
        if tally.micro_batch == step.micro_batch:
            raise InputError(
                f"{', '.join(names)} is updated twice in one fit_batch, which can't be done in "
                "micro-batches. Drop --grad_accumulation_factor and the --micro_batch flags."
            )
        tally.micro_batch = step.micro_batch
        is_last = step.is_at_last

        _put_gradients(parameters, tally.gradients)
        overlapping: Any = nullcontext()
        if is_last and self.job.size > 1:
            gradient_sum = self._sum_for(update, parameters)
            overlapping = gradient_sum.overlapping(lambda: self.lockstep.announce(update))
        with torch.autocast(self.device.type, enabled=False):
            with overlapping:
                if weight:  # A mean over nothing is NaN, and so would be zero times it.
                    # Sized for the usual total weight; `_apply` corrects for the true one.
                    scaled = loss * (weight / step.utterances * self._scale)
                    # One optimizer's loss must leave no gradient for another's parameters.
                    inputs = parameters if len(names) < len(self.optimizers) else None
                    scaled.backward(retain_graph=retain_graph, inputs=inputs)
                    tally.loss = tally.loss + loss.detach().float().reshape(()) * weight
                    tally.weight += weight
            if is_last:
                self._apply(update, parameters, step.tallies.pop(update))
            else:
                tally.gradients = [parameter.grad for parameter in parameters]
        _put_gradients(parameters, [])

    def end_step(self) -> None:
        """Apply updates that only earlier micro-batches made, or else follow the other ranks."""
        assert self.step
        if not self.step.micro_batches:
            while update := self.lockstep.listen():
                self._apply_without_backward(update, Tally())
            return
        for update, tally in self.step.tallies.items():
            self.lockstep.announce(update)
            self._apply_without_backward(update, tally)
        self.lockstep.announce(None)

    @property
    def _scale(self) -> float:
        return self.loss_scale.scale if self.options.precision == "fp16" else 1.0

    def _apply_without_backward(self, update: Update, tally: Tally) -> None:
        everyones = parameters_of(self.optimizers[name] for name in update.optimizers)
        for parameter, trainable in zip(everyones, update.trainable, strict=True):
            parameter.requires_grad_(bool(trainable))
        parameters = [parameter for parameter in everyones if parameter.requires_grad]
        _put_gradients(parameters, tally.gradients)
        self._apply(update, parameters, tally)
        _put_gradients(parameters, [])

    @torch.no_grad()
    def _apply(self, update: Update, parameters: list[torch.Tensor], tally: Tally) -> None:
        step, scale = self.step, self._scale
        assert step
        loss, weight, norm = self._reduce(update, parameters, tally)
        if not weight or step.nonfinite:  # A step that is skipped makes no later update either.
            return
        step.loss = loss / weight
        if not math.isfinite(step.loss):
            step.nonfinite, step.own_loss_is_finite = "loss", math.isfinite(tally.loss)
            return
        overflowed = not math.isfinite(norm)
        if overflowed and scale <= 1:
            step.nonfinite = "gradient"
            return
        if self.options.precision == "fp16":
            self.loss_scale.note(overflowed)
        if overflowed:
            return

        factor = step.utterances / weight / scale
        if 0 < self.options.max_grad_norm < norm * factor:
            factor = self.options.max_grad_norm / norm
        if factor != 1 and (gradients := [p.grad for p in parameters if p.grad is not None]):
            torch._foreach_mul_(gradients, factor)
        optimizers = [self.optimizers[name] for name in update.optimizers]
        self._stepping = True
        try:
            for optimizer in optimizers:
                optimizer.step()
        finally:
            self._stepping = False
        # A later forward pass of this fit_batch must not see half-precision copies of old weights.
        torch.clear_autocast_cache()
        self.after_update(optimizers)
        self.progress.optimizer_step += not step.updated
        step.updated = True

    def _reduce(
        self, update: Update, parameters: list[torch.Tensor], tally: Tally
    ) -> tuple[float, float, float]:
        """The job's loss, weight and gradient norm, for the step's one wait on the device."""
        own_loss = tally.loss if tally.weight else torch.zeros((), device=self.device)
        if self.job.size == 1:
            loss, norm = torch.stack([own_loss, _norm(parameters, own_loss)]).tolist()
            return loss, tally.weight, norm
        figures = torch.stack([own_loss, torch.full_like(own_loss, tally.weight)])
        sums = self._sum_for(update, parameters).finish(figures)
        norm_and_sums = torch.cat([_norm(parameters, own_loss)[None], sums])
        norm, loss, weight, *users = self.job.fetch(norm_and_sums)
        for parameter, count in zip(parameters, users, strict=True):
            if not count:  # As in one process, weight decay and momentum leave it alone.
                parameter.grad = None
        # Nodes with other processors or threads round the norm differently, and must clip alike.
        [bits] = struct.unpack("q", struct.pack("d", math.inf if math.isnan(norm) else norm))
        [norm] = struct.unpack("d", struct.pack("q", *self.job.agree(STEP, bits)))
        return loss, weight, norm

    def _sum_for(self, update: Update, parameters: list[torch.Tensor]) -> GradientSum:
        identity = [id(parameter) for parameter in parameters]
        if self._sums.get(update.optimizers, ([], None))[0] != identity:
            self._sums[update.optimizers] = identity, GradientSum(self.job, parameters, figures=2)
        return self._sums[update.optimizers][1]

    def _names_of(self, choice: Choice) -> tuple[str, ...]:
        if not self.optimizers:
            raise InputError("There is no optimizer. Give the Brain an opt_class.")
        if choice is None:
            return tuple(self.optimizers)
        known: dict[Any, str] = {optimizer: name for name, optimizer in self.optimizers.items()}
        short = {short_name(name): name for name in self.optimizers}
        known |= short
        chosen = [choice] if isinstance(choice, str | Optimizer) else list(choice)
        for entry in chosen:
            if entry not in known:
                name = entry if isinstance(entry, str) else type(entry).__name__
                raise InputError(
                    f"The Brain holds no optimizer '{name}'; it has {', '.join(short)}."
                    f"{did_you_mean(name, short)} Make optimizers in init_optimizers."
                )
        return tuple(known[entry] for entry in chosen)

    def _refuse_other_steps(self, *_: Any) -> None:
        if not self._stepping:
            raise InputError(
                "optimizer.step() was called directly, which would let the ranks drift apart. "
                "Replace the backward pass and the step with self.update(loss, optimizer)."
            )


def _put_gradients(parameters: list[torch.Tensor], gradients: list[torch.Tensor | None]) -> None:
    for parameter, gradient in zip(parameters, gradients or [None] * len(parameters), strict=True):
        parameter.grad = gradient


def _norm(parameters: list[torch.Tensor], like: torch.Tensor) -> torch.Tensor:
    gradients = [p.grad.to_dense() for p in parameters if p.grad is not None]
    if not gradients:
        return torch.zeros_like(like)
    return torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients))).to(like)
