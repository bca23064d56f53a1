"""A small encoder of gated convolutions, for corpora of minutes to hours."""

import torch.nn.functional as F
from torch import Tensor, nn

from motet.core.nn.depthwise import DepthwiseConv
from motet.core.nn.layers import Dropout, Linear, Subsampling
from motet.core.nn.lengths import length_mask, mean_of_masked


class ConvEncoder(nn.Module):
    """Features `[batch, frames, input_size]` to `[batch, frames / subsampling, d_model]`.

    Each layer sees `kernel_size` frames and, with `context`, the mean of the whole utterance.
    """

    def __init__(
        self,
        input_size: int,
        d_model: int = 128,
        num_layers: int = 6,
        kernel_size: int = 7,
        dropout: float = 0.1,
        subsampling: int = 4,
        subsampling_channels: int = 32,
        context: bool = True,
    ) -> None:
        super().__init__()
        self.subsampling = Subsampling(input_size, d_model, subsampling, subsampling_channels)
        self.dropout = Dropout(dropout)
        self.layers = nn.ModuleList(
            GatedConvolution(d_model, kernel_size, dropout, context) for _ in range(num_layers)
        )
        self.norm = nn.LayerNorm(d_model)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x, lengths = self.subsampling(x, lengths)
        x = self.dropout(x)
        mask = length_mask(x, lengths).to(x.dtype)
        for layer in self.layers:
            x = x + layer(x, mask)
        return self.norm(x) * mask, lengths


class GatedConvolution(nn.Module):
    """A residual branch: a gated projection, a depthwise convolution and a projection back."""

    def __init__(self, size: int, kernel_size: int, dropout: float, context: bool = False) -> None:
        super().__init__()
        self.gate = nn.Sequential(nn.LayerNorm(size), Linear(size, 2 * size))
        self.depthwise = DepthwiseConv(size, kernel_size)
        self.context = nn.Linear(size, size) if context else None
        self.project = nn.Sequential(
            nn.LayerNorm(size), nn.SiLU(), Linear(size, size), Dropout(dropout)
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        gated = F.glu(self.gate(x)) * mask
        y = self.depthwise(gated)
        if self.context:
            y = y + self.context(mean_of_masked(gated, mask))
        return self.project(y)
