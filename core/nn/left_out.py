"""Lets a loss tell the trainer of utterances that have none, so that they don't end the run."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import torch
from torch import Tensor

ADVICE = (
    "Check that the text belongs to the audio; otherwise lower the encoder's subsampling or use a "
    "larger vocabulary."
)


@dataclass
class LeftOut:
    """The rows of one micro-batch that count as zero in its loss."""

    fraction: Tensor | None = None  # Of all rows. It stays on the device.
    reasons: dict[int, str] = field(default_factory=dict)  # By row, once the host has read them.

    def add(self, rows: Tensor) -> None:
        """`rows` is true for those that have no loss."""
        fraction = rows.float().mean()
        self.fraction = (
            fraction if self.fraction is None else torch.maximum(self.fraction, fraction)
        )


current_left_out: ContextVar[LeftOut | None] = ContextVar("left_out", default=None)


@contextmanager
def collecting_left_out() -> Iterator[LeftOut]:
    token = current_left_out.set(left_out := LeftOut())
    try:
        yield left_out
    finally:
        current_left_out.reset(token)
