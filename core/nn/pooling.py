"""From an utterance's frames to one vector."""

import torch
from torch import Tensor, nn

from motet.core.nn.layers import Linear
from motet.core.nn.lengths import length_mask, mean_over_time

VARIANCE_FLOOR = 1e-4


class AttentivePooling(nn.Module):
    """Frames `[batch, frames, input_size]` to one frame `[batch, 1, 2 * input_size]`.

    That frame holds each channel's mean and standard deviation, under weights that the channel
    draws from the frames and from the plain statistics of the whole utterance.
    """

    def __init__(self, input_size: int, attention_size: int = 64) -> None:
        super().__init__()
        self.local = Linear(input_size, attention_size)
        self.context = nn.Linear(2 * input_size, attention_size, bias=False)
        self.scores = Linear(attention_size, input_size)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        mask = length_mask(x, lengths)
        x = torch.where(mask, x.float(), 0)
        even = mask / mask.sum(1, keepdim=True).clamp(min=1)
        scores = self.scores(torch.tanh(self.local(x) + self.context(_statistics(x, even))))
        # Not minus infinity, which would give an empty utterance NaN.
        weights = scores.float().masked_fill(~mask, -1e30).softmax(1)
        return _statistics(x, weights), torch.ones_like(lengths)


def pooled(x: Tensor, lengths: Tensor) -> Tensor:
    """`[batch, size]`: the mean of the frames that a chain has left, if it has left any."""
    return x if x.dim() == 2 else mean_over_time(x, lengths)[:, 0]


def _statistics(x: Tensor, weights: Tensor) -> Tensor:
    weighted = weights * x
    mean = weighted.sum(1, keepdim=True)
    variance = (weighted * x).sum(1, keepdim=True) - mean.square()
    return torch.cat([mean, (variance.clamp(min=0) + VARIANCE_FLOOR).sqrt()], 2)
