"""Copies tensors from a GPU to the host, and puts off the wait for them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_deferred: ContextVar[list[Callable[[], None]] | None] = ContextVar("deferred", default=None)


def read_back(tensor: Tensor, use: Callable[[Tensor], None]) -> None:
    """Call `use` with the tensor on the host. Within `deferring`, a GPU isn't waited for."""
    deferred = _deferred.get()
    if deferred is None or not tensor.is_cuda:
        use(tensor.detach().cpu())
        return
    copy = tensor.detach().to("cpu", non_blocking=True)
    copied = torch.cuda.current_stream(tensor.device).record_event()

    def finish() -> None:
        copied.synchronize()
        use(copy)

    deferred.append(finish)


@contextmanager
def deferring() -> Iterator[list[Callable[[], None]]]:
    """Yields the calls that were put off. They cost nothing once the device has been waited for."""
    deferred: list[Callable[[], None]] = []
    token = _deferred.set(deferred)
    try:
        yield deferred
    finally:
        _deferred.reset(token)
