"""Intermediate CTC (Lee and Watanabe, 2021): the output layer also scores an encoder's middle."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from motet.core.nn import run_chain
from motet.utils.errors import InputError


class IntermediateOutputs:
    """Keeps what some blocks of the Conformer named `encoder` give in a training pass.

    `weights` maps a number of blocks to the share of the loss that is taken after them.
    """

    def __init__(self, modules: nn.ModuleDict, weights: Any) -> None:
        blocks = getattr(getattr(modules, "encoder", None), "blocks", None)
        if blocks is None:
            raise InputError("intermediate_ctc needs a Conformer among `modules`, named 'encoder'.")
        if not _are_shares(weights, range(1, len(blocks))):
            raise InputError(
                f"intermediate_ctc maps layers before the encoder's last, which is {len(blocks)}, "
                f"to shares of the loss that add up to less than 1, as in {{1: 0.3}}. "
                f"It is {weights!r}."
            )
        self._head = list(modules.values())[list(modules).index("encoder") + 1 :]
        self._weights = {blocks[layer]: weight for layer, weight in weights.items()}
        self._inputs: dict[nn.Module, Tensor] = {}
        for following in self._weights:
            following.register_forward_pre_hook(self._keep)

    def clear(self) -> None:
        self._inputs.clear()

    def log_probs(self, lengths: Tensor) -> Iterator[tuple[float, Tensor]]:
        """Each layer's share and its frames' log-probabilities, from the last pass."""
        for following, weight in self._weights.items():
            logits, _ = run_chain(self._head, self._inputs.pop(following), lengths)
            yield weight, logits.float().log_softmax(-1)

    def _keep(self, block: nn.Module, inputs: tuple[Any, ...]) -> None:
        if torch.is_grad_enabled():
            self._inputs[block] = inputs[0]


def _are_shares(weights: Any, layers: range) -> bool:
    return (
        isinstance(weights, Mapping)
        and all(type(layer) is int and layer in layers for layer in weights)
        and all(isinstance(weight, float) and weight > 0 for weight in weights.values())
        and sum(weights.values()) < 1
    )
