"""Copies tensors from a GPU to the host, and puts off the wait for them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_deferred: ContextVar[list[Callable[[], None]] | None] = ContextVar("deferred", default=None)


def mark_queued_work(device: torch.device) -> Callable[[], None]:
    """Returns a function that waits for what the device has been given to do so far."""
    if device.type != "cuda":
        return lambda: None
    return torch.cuda.current_stream(device).record_event().synchronize


def start_copy(tensor: Tensor) -> Callable[[], Tensor]:
    """Returns a function that gives the tensor on the host, without waiting for later work."""
    copy = tensor.detach().to("cpu", non_blocking=tensor.is_cuda)
    wait = mark_queued_work(tensor.device)

    def finish() -> Tensor:
        wait()
        return copy

    return finish


def read_back(tensor: Tensor, use: Callable[[Tensor], None]) -> None:
    """Call `use` with the tensor on the host. Within `deferring`, a GPU isn't waited for."""
    deferred, copied = _deferred.get(), start_copy(tensor)
    if deferred is None or not tensor.is_cuda:
        use(copied())
    else:
        deferred.append(lambda: use(copied()))


@contextmanager
def deferring() -> Iterator[list[Callable[[], None]]]:
    """Yields the calls that were put off. They cost nothing once the device has been waited for."""
    deferred: list[Callable[[], None]] = []
    token = _deferred.set(deferred)
    try:
        yield deferred
    finally:
        _deferred.reset(token)
