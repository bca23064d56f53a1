"""An exponential moving average of the weights, for `--ema_decay`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from motet.utils.distributed.sharded_weight import is_held_here, own_values
from motet.utils.internals import foreach_lerp_


class MovingAverage:
    """The mean of the weights after each update, in which each counts `decay` times the next.

    The first weights have no part in it, so it needs no warm-up. A weight joins when it is first
    trained, so frozen ones take no memory. A sharded weight's average lies with its holder.
    """

    is_replicated = True  # It is the same on every rank.

    def __init__(self, decay: float, modules: Callable[[], Mapping[str, nn.Module]]) -> None:
        self.decay, self.modules, self.updates = decay, modules, 0
        self._averages: dict[Tensor, Tensor] = {}

    @torch.no_grad()
    def update(self, trained: Iterable[Tensor]) -> None:
        self.updates += 1
        alike: dict[Any, list[Tensor]] = defaultdict(list)
        for weight, average in self._averages.items():
            alike[weight.device, average.dtype].append(weight)
        share = (1 - self.decay) / (1 - self.decay**self.updates)
        for (_, dtype), weights in alike.items():
            averages = [self._averages[weight] for weight in weights]
            foreach_lerp_(averages, [own_values(weight).to(dtype) for weight in weights], share)
        for weight in trained:
            if weight not in self._averages and is_held_here(weight):
                self._averages[weight] = _precise_copy(weight)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The modules compute with the averages meanwhile."""
        own = {weight: own_values(weight) for weight in self._averages}
        for weight, average in self._averages.items():
            weight.data = average.to(weight.dtype)
        try:
            yield
        finally:
            for weight, data in own.items():
                weight.data = data

    @torch.no_grad()
    def apply(self) -> None:
        for weight, average in self._averages.items():
            weight.copy_(average)

    def state_dict(self) -> dict[str, Any]:
        weights: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for name, key, weight in self._named_weights():
            if weight in self._averages:
                weights[name][key] = self._averages[weight]
        return {"updates": self.updates, "weights": dict(weights)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.updates, self._averages = state["updates"], {}
        for name, key, weight in self._named_weights():
            if (stored := state["weights"].get(name, {}).get(key)) is not None:
                self._averages[weight] = _precise_copy(weight).copy_(stored)

    def entries_by_weight(self) -> Iterator[tuple[tuple[str, ...], Tensor]]:
        """Where in its state each weight's average would be."""
        return ((("weights", name, key), weight) for name, key, weight in self._named_weights())

    def _named_weights(self) -> Iterator[tuple[str, str, Tensor]]:
        for name, module in self.modules().items():
            for key, value in module.state_dict(keep_vars=True).items():
                if isinstance(value, nn.Parameter):
                    yield name, key, value


def _precise_copy(weight: Tensor) -> Tensor:
    """In half precision, a small share of each update would be rounded away."""
    return own_values(weight).to(torch.promote_types(weight.dtype, torch.float32), copy=True)
