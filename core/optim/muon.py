"""Muon for a model's matrices and AdamW for the rest, as one optimizer."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.optimizer import ParamsT

from motet.utils.distributed.job import current_job
from motet.utils.errors import InputError
from motet.utils.internals import cpu_has_bfloat16

# The quintic Newton-Schulz iteration of Jordan et al., "Muon" (2024).
COEFFICIENTS = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
# The typical size of an AdamW update's elements. Matching it lets both share a learning rate.
ADAM_RMS = 0.2


class Muon(torch.optim.Optimizer):
    """Steps each weight matrix along its orthogonalized momentum, and all else as AdamW does.

    Small models trained from scratch need several times fewer epochs than with AdamW alone.
    `torch.optim.Muon` takes only matrices, and so can't be a recipe's one `opt_class`.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 3e-3,
        weight_decay: float = 0.05,
        momentum: float = 0.95,
        betas: tuple[float, float] = (0.9, 0.98),
    ) -> None:
        if min(lr, weight_decay) < 0 or not all(0 <= beta < 1 for beta in (momentum, *betas)):
            raise InputError(
                "Muon needs lr and weight_decay of at least 0, and momentum and betas in [0, 1)."
            )
        defaults = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "betas": betas}
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            matrices: dict[torch.Size, list[Tensor]] = defaultdict(list)
            others: list[Tensor] = []
            for weight in group["params"]:
                if weight.grad is not None:
                    (matrices[weight.shape] if weight.dim() == 2 else others).append(weight)
            for alike in matrices.values():
                self._step_matrices(alike, group)
            self._step_others(others, group)
        return loss

    def _step_matrices(self, weights: list[Any], group: dict[str, Any]) -> None:
        directions = []
        for weight in weights:
            state = self.state[weight]
            if not state:
                state["momentum"] = torch.zeros_like(weight)
            state["momentum"].lerp_(weight.grad, 1 - group["momentum"])
            directions.append(weight.grad.lerp(state["momentum"], group["momentum"]))
        rate = group["lr"] * ADAM_RMS * max(weights[0].shape) ** 0.5
        for weight, update in zip(weights, _orthogonalize(torch.stack(directions)), strict=True):
            weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=rate)

    def _step_others(self, weights: list[Any], group: dict[str, Any]) -> None:
        states = [self.state[weight] for weight in weights]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state["step"] = torch.zeros(())
                state["mean"], state["square"] = torch.zeros_like(weight), torch.zeros_like(weight)
        means, squares, steps = ([s[key] for s in states] for key in ("mean", "square", "step"))
        adamw(
            weights,
            [weight.grad for weight in weights],
            means,
            squares,
            [],
            steps,
            foreach=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of each matrix in a stack near to one."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    if _has_fast_bfloat16(x.device):
        x = x.bfloat16()
    a, b, c = COEFFICIENTS
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # Other hosts may have other processors, and all replicas must round alike.
    on_one_host = len({place.host for place in current_job().places}) == 1
    return device.type == "cpu" and on_one_host and cpu_has_bfloat16()
