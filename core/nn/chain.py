"""Modules run one after another, carrying lengths along."""

import functools
import inspect
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from motet.core.nn.lengths import check_lengths
from motet.utils.errors import InputError
from motet.utils.internals import uncompiled

Modules = Iterable[nn.Module] | Mapping[str, nn.Module] | nn.ModuleDict


def run_chain(modules: Modules, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Run a list or dict of modules in order.

    One whose `forward` has a `lengths` argument gets them, and returns `(x, lengths)` if it
    changes them. Any other, such as `torch.nn.Linear`, is called on `x` alone.
    """
    check_lengths(x, lengths)
    for module in modules.values() if isinstance(modules, Mapping | nn.ModuleDict) else modules:
        kind: type = type(uncompiled(module))
        if takes_lengths(kind):
            result = module(x, lengths=lengths)
            x, lengths = (result, lengths) if isinstance(result, Tensor) else result
            continue
        result = module(x)
        if not isinstance(result, Tensor) or _time_changed(x, result):
            raise InputError(
                f"{kind.__name__} doesn't take lengths, so in a chain it must return one tensor "
                "with as many frames as it got. Wrap it in a module whose "
                "forward(x, lengths) returns (x, lengths)."
            )
        x = result
    return x, lengths


def run_on_utterance(module: nn.Module, x: Tensor) -> Tensor:
    """Run a batch module on one utterance, as in a data pipeline."""
    batch, lengths = run_chain([module], x[None], torch.tensor([len(x)], device=x.device))
    return batch[0, : lengths[0]]


class Chain(nn.ModuleList):
    """`run_chain` as a module; in YAML, `!new:motet.core.nn.Chain` over a list."""

    def __init__(self, *modules: nn.Module) -> None:
        super().__init__(modules)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return run_chain(self, x, lengths)


@functools.cache
def takes_lengths(kind: type[nn.Module]) -> bool:
    return "lengths" in inspect.signature(kind.forward).parameters


def _time_changed(before: Tensor, after: Tensor) -> bool:
    return min(before.dim(), after.dim()) > 2 and before.shape[1] != after.shape[1]
