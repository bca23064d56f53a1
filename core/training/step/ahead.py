"""`--run_ahead`: the device clips or skips an update by itself, so the host needn't wait for it."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim import Adam, AdamW, Optimizer

from motet.core.options import RunOptions
from motet.core.training.hooks import STEP_HOOKS, Hooks, need_no_sync
from motet.core.training.step.parallelism import Totals


def reason_to_wait(
    options: RunOptions, optimizers: Iterable[Optimizer], hooks: Hooks
) -> str | None:
    """Why the host must read an update's results before these optimizers step, if it must."""
    follows_updates = options.ema_decay or (hooks.schedulers and hooks.scheduler_interval == "step")
    if follows_updates and not need_no_sync(hooks, *STEP_HOOKS):
        return "your own fit_batch or its hooks must follow the schedulers and averaged weights"
    if options.precision == "fp16":
        return "fp16's loss scale follows from the last update; use bf16"
    if options.parallelism == "sharded":
        return "the model is sharded"
    for each in optimizers:
        if type(each) not in (Adam, AdamW) or not all(g["fused"] for g in each.param_groups):
            return f"only fused Adam and AdamW skip on the device, not {type(each).__name__}"
    return None


def step_on_device(
    optimizers: Iterable[Optimizer], totals: Totals, utterances: int, max_grad_norm: float
) -> Tensor:
    """Step unless the totals rule it out. Returns whether the loss or gradient is not finite."""
    weight = torch.zeros_like(totals.norm) + totals.weight
    divisor = weight / utterances
    if max_grad_norm:
        divisor = torch.maximum(divisor, totals.norm / max_grad_norm)
    nonfinite = ~(totals.loss.isfinite() & totals.norm.isfinite()) & (weight != 0)
    # What torch's GradScaler tells a fused optimizer.
    settings = {"grad_scale": divisor.float(), "found_inf": (nonfinite | (weight == 0)).float()}
    for optimizer in optimizers:
        vars(optimizer).update(settings)
        try:
            optimizer.step()
        finally:
            for name in settings:
                delattr(optimizer, name)
    return nonfinite
