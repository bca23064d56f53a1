"""What `self.update` does: weight, scale, reduce, agree on finiteness, clip and step."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from motet.core.checkpoint.states import parameters_of, short_name
from motet.core.runtime import Runtime
from motet.core.training.position import Progress
from motet.core.training.step.ahead import step_on_device
from motet.core.training.step.lockstep import Lockstep
from motet.core.training.step.parallelism import Parallelism, Update
from motet.core.training.step.requests import Requests
from motet.utils.errors import InputError, did_you_mean
from motet.utils.internals import foreach_mul_

Choice = Optimizer | str | Iterable[Optimizer | str] | None


@dataclass
class LossScale:
    """fp16's loss scaling. torch's own would cost a second wait for the device in every step."""

    scale: float = 2.0**16
    good_steps: int = 0
    GROWTH_STEPS = 2000

    def adjust(self, overflowed: bool) -> None:
        self.good_steps = 0 if overflowed else (self.good_steps + 1) % self.GROWTH_STEPS
        if self.good_steps == 0:
            self.scale *= 0.5 if overflowed else 2

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)


@dataclass
class Accumulated:
    """One update's loss and gradients, summed over this rank's micro-batches so far."""

    loss: Any = 0.0  # Times the weight.
    weight: float = 0.0
    left_out: Any = 0.0  # The part of that weight that has no loss. It may be on the device.
    micro_batch: int = -1
    gradients: list[Tensor | None] = field(default_factory=list)


@dataclass
class Step:
    """One global batch, and what came of it."""

    utterances: int
    micro_batches: int
    loss_scale: float  # Fixed for the step, since one update may end while another accumulates.
    number: int = 0  # What `optimizer_step` is after it, if it updates.
    micro_batch: int = 0
    pending: dict[Update, Accumulated] = field(default_factory=dict)
    loss: float = math.nan  # Of the last update, over all ranks.
    grad_norm: float = 0.0  # Of all its updates together, before clipping.
    rates: dict[str, Any] = field(default_factory=dict)  # The learning rates that it began with.
    trained: list[Tensor] = field(default_factory=list)
    updated: bool = False
    overflowed: bool = False
    nonfinite: str | None = None  # "loss" or "gradient"
    own_loss_is_finite: bool = True
    leader: int | None = None  # A rank with data, if some rank had none.
    # If the device decided on the last update: whether it found it not finite. The fields above
    # then count that update only after `Updater.count_last_update`.
    nonfinite_on_device: Tensor | None = None


class Updater:
    """Turns the losses of a step's micro-batches into steps of the optimizers."""

    def __init__(
        self, runtime: Runtime, parallelism: Parallelism, requests: Requests, progress: Progress
    ) -> None:
        self.options, self.device = runtime.options, runtime.device
        self.parallelism, self.progress = parallelism, progress
        self.lockstep = Lockstep(runtime.job, requests)
        self.loss_scale = LossScale()
        self.optimizers: dict[str, Optimizer] = {}
        self.after_update: Callable[[list[Optimizer]], None] = lambda optimizers: None
        self.before_update: Callable[[], None] = lambda: None
        self.step: Step | None = None
        self.runs_ahead = False
        self._uncounted: Callable[[], None] | None = None
        self._hooks: list[Any] = []
        self._stepping = False

    def use(self, optimizers: Mapping[str, Optimizer]) -> None:
        for hook in self._hooks:
            hook.remove()
        self.optimizers, self._uncounted = dict(optimizers), None
        self._hooks = [
            o.register_step_pre_hook(self._refuse_other_steps) for o in optimizers.values()
        ]

    def begin_step(self, utterances: int, micro_batches: int) -> Step:
        scale = self.loss_scale.scale if self.options.precision == "fp16" else 1.0
        self.step = Step(utterances, micro_batches, scale)
        return self.step

    def update(
        self,
        loss: Tensor,
        weight: float,
        left_out: Tensor | None,
        choice: Choice,
        retain_graph: bool,
    ) -> None:
        """`left_out` is the fraction of `weight` that counts as zero in the mean `loss`."""
        step = self.step
        assert step
        if not isinstance(loss, Tensor) or loss.numel() != 1:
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
        sums = step.pending.setdefault(update, Accumulated())
        if sums.micro_batch == step.micro_batch:
            raise InputError(
                f"{', '.join(names)} is updated twice in one fit_batch, which can't be done in "
                "micro-batches. Drop --grad_accumulation_factor and the --micro_batch flags."
            )
        sums.micro_batch = step.micro_batch
        is_last = step.micro_batch == step.micro_batches - 1

        _put_gradients(parameters, sums.gradients)
        announce = partial(self.lockstep.announce, update) if is_last else None
        with torch.autocast(self.device.type, enabled=False):
            with self.parallelism.backward(update, parameters, announce):
                if weight:  # A mean over nothing is NaN, and so would be zero times it.
                    # Sized for the usual total weight; the step corrects for the true one.
                    scaled = loss * (weight / step.utterances * step.loss_scale)
                    # One optimizer's loss must leave no gradient for another's parameters.
                    inputs = parameters if len(names) < len(self.optimizers) else None
                    scaled.backward(retain_graph=retain_graph, inputs=inputs)
                    sums.loss = sums.loss + loss.detach().float().reshape(()) * weight
                    sums.weight += weight
                    sums.left_out += 0 if left_out is None else weight * left_out
            if is_last:
                self._apply(update, parameters, step.pending.pop(update))
            else:
                sums.gradients = [parameter.grad for parameter in parameters]
        _put_gradients(parameters, [])

    def end_step(self) -> None:
        """Apply updates that only earlier micro-batches made, or else follow the other ranks."""
        step = self.step
        assert step
        for update, sums in step.pending.items():
            self.lockstep.announce(update)
            self._apply_without_backward(update, sums)
        if step.micro_batches:
            self.lockstep.announce(None)
        else:
            while heard := self.lockstep.listen():
                self._apply_without_backward(heard, Accumulated())
        self.step, step.leader = None, self.lockstep.leader
        if self.options.precision == "fp16" and (step.updated or step.overflowed):
            self.loss_scale.adjust(step.overflowed)

    def drop_step(self) -> None:
        """Forget the step under way, with its gradients."""
        self.step = None
        _put_gradients(list(parameters_of(self.optimizers.values())), [])

    def count_last_update(self) -> None:
        """If the device decided on it, wait for that, and move counters and schedulers on."""
        count, self._uncounted = self._uncounted, None
        if count:
            count()

    def _apply_without_backward(self, update: Update, sums: Accumulated) -> None:
        everyones = parameters_of(self.optimizers[name] for name in update.optimizers)
        for parameter, trainable in zip(everyones, update.trainable, strict=True):
            parameter.requires_grad_(bool(trainable))
        parameters = [parameter for parameter in everyones if parameter.requires_grad]
        _put_gradients(parameters, sums.gradients)
        self._apply(update, parameters, sums)
        _put_gradients(parameters, [])

    @torch.no_grad()
    def _apply(self, update: Update, parameters: list[Tensor], sums: Accumulated) -> None:
        own_loss = sums.loss if sums.weight else torch.zeros((), device=self.device)
        weight = torch.tensor(sums.weight, dtype=torch.float64)
        weight = sums.weight - sums.left_out if isinstance(sums.left_out, Tensor) else weight
        optimizers = [self.optimizers[name] for name in update.optimizers]
        runs_ahead = self.runs_ahead and self.parallelism.has_all_gradients(parameters)
        totals = self.parallelism.reduce(update, parameters, own_loss, weight)
        # As late as can be: the device now has this update's passes to work on meanwhile.
        self.count_last_update()
        self.before_update()
        step = self.step
        assert step
        if not step.updated:
            step.number, step.rates = self.progress.optimizer_step + 1, self._learning_rates()
        step.nonfinite_on_device = None
        judge = partial(self._judge, step, parameters, own_loss)
        if runs_ahead and not step.nonfinite:
            totals, fetch = self.parallelism.read_later(totals)
            with self._allowing_steps():
                limits = step.utterances, self.options.max_grad_norm
                step.nonfinite_on_device = step_on_device(optimizers, totals, *limits)
            self._uncounted = lambda: self._count(step, optimizers) if judge(fetch()) else None
        elif factor := judge(self.parallelism.read(totals, parameters)):
            if factor != 1 and (gradients := [p.grad for p in parameters if p.grad is not None]):
                foreach_mul_(gradients, factor)
            with self._allowing_steps():
                for optimizer in optimizers:
                    optimizer.step()
            self._count(step, optimizers)

    def _judge(
        self, step: Step, parameters: list[Tensor], own_loss: Tensor, totals: Sequence[float]
    ) -> float | None:
        """Note an update's totals. Returns its gradients' factor, or None if it is skipped."""
        loss, weight, norm = totals
        if not weight or step.nonfinite:  # A step that is skipped makes no later update either.
            return None
        step.loss = loss / weight
        if not math.isfinite(step.loss):
            step.nonfinite, step.own_loss_is_finite = "loss", math.isfinite(own_loss)
            return None
        if not math.isfinite(norm):
            step.overflowed |= step.loss_scale > 1
            step.nonfinite = None if step.overflowed else "gradient"
            return None
        factor = step.utterances / weight / step.loss_scale
        step.grad_norm = math.hypot(step.grad_norm, norm * factor)
        step.trained += parameters
        if 0 < self.options.max_grad_norm < norm * factor:
            return self.options.max_grad_norm / norm
        return factor

    @contextmanager
    def _allowing_steps(self) -> Iterator[None]:
        self._stepping = True
        try:
            with self.parallelism.stepping():
                yield
        finally:
            self._stepping = False
        # A later forward pass of this fit_batch must not see half-precision copies of old weights.
        torch.clear_autocast_cache()

    def _count(self, step: Step, optimizers: list[Optimizer]) -> None:
        self.after_update(optimizers)
        self.progress.optimizer_step, step.updated = step.number, True

    def _learning_rates(self) -> dict[str, Any]:
        """By optimizer, and by the number of the group where it has several."""
        return {
            short_name(name) + f"/{number}" * (len(each.param_groups) > 1): float(
                group.get("lr") or 0
            )
            for name, each in self.optimizers.items()
            for number, group in enumerate(each.param_groups)
        }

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


def _put_gradients(parameters: list[Tensor], gradients: list[Tensor | None]) -> None:
    for parameter, gradient in zip(parameters, gradients or [None] * len(parameters), strict=True):
        parameter.grad = gradient
