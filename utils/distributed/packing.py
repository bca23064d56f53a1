"""Pickles the values that are sent to another rank."""

import io
import pickle
from typing import Any

import torch


def pack(value: Any) -> bytes:
    """A pickle whose GPU tensors arrive on the receiver's own GPU, not on the sender's."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and not value.is_cpu:
            return _to_own_device, (value.detach().cpu(), value.device.type)
        return NotImplemented


def _to_own_device(tensor: torch.Tensor, kind: str) -> torch.Tensor:
    return tensor.to(kind)
