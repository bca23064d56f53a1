"""The Conformer encoder (Gulati et al., 2020), with rotary positions and layer normalization."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from motet.core.nn.convolution import GatedConvolution
from motet.core.nn.layers import Dropout, Linear, Subsampling
from motet.core.nn.lengths import length_mask
from motet.utils.errors import InputError


class ConformerBlock(nn.Module):
    """Attention and a convolution, between two halves of a feed-forward layer."""

    def __init__(self, size: int, heads: int, d_ffn: int, kernel_size: int, dropout: float) -> None:
        super().__init__()
        self.first_half = _feed_forward(size, d_ffn, dropout)
        self.attention = _Attention(size, heads, dropout)
        self.convolution = GatedConvolution(size, kernel_size, dropout)
        self.second_half = _feed_forward(size, d_ffn, dropout)
        self.norm = nn.LayerNorm(size)

    def forward(self, x: Tensor, mask: Tensor, visible: Tensor, rotation: Tensor) -> Tensor:
        x = x.add(self.first_half(x), alpha=0.5)
        x = x + self.attention(x, visible, rotation)
        x = x + self.convolution(x, mask)
        return self.norm(x.add(self.second_half(x), alpha=0.5))


class Conformer(nn.Module):
    """Features `[batch, frames, input_size]` to `[batch, frames / subsampling, d_model]`.

    `d_ffn` is four times `d_model` unless given. Dropout acts on each branch's output and inside
    the feed-forward layers, but not on attention weights, which would rule out fused attention.
    """

    _block_class = ConformerBlock

    def __init__(
        self,
        input_size: int,
        d_model: int = 144,
        num_layers: int = 4,
        num_heads: int = 4,
        dropout: float = 0.1,
        d_ffn: int | None = None,
        kernel_size: int = 15,
        subsampling: int = 4,
        subsampling_channels: int = 32,
    ) -> None:
        super().__init__()
        if num_heads < 1 or d_model % num_heads:
            raise InputError(f"d_model ({d_model}) must be a multiple of num_heads ({num_heads}).")
        self.head_size = d_model // num_heads
        self.subsampling = Subsampling(input_size, d_model, subsampling, subsampling_channels)
        self.dropout = Dropout(dropout)
        self.blocks = nn.ModuleList(
            self._block_class(d_model, num_heads, d_ffn or 4 * d_model, kernel_size, dropout)
            for _ in range(num_layers)
        )

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x, lengths = self.subsampling(x, lengths)
        x = self.dropout(x)
        mask = length_mask(x, lengths).to(x.dtype)
        # An empty utterance attends to its first frame, since attending to nothing can give NaN.
        visible = length_mask(x, lengths.clamp(min=1))[:, None].mT
        x, rotation = self._as_blocks_give_it(x), self._positions(x.shape[1], x.device)
        for block in self.blocks:
            x = block(x, mask, visible, rotation)
        return x * mask, lengths

    def _as_blocks_give_it(self, x: Tensor) -> Tensor:
        """Under CUDA's autocast that is float32. The first block then shares their compilation."""
        return x.float() if x.is_cuda and torch.is_autocast_enabled("cuda") else x

    def _positions(self, frames: int, device: torch.device) -> Tensor:
        return _rotation(frames, self.head_size, device)


def _feed_forward(size: int, hidden: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(size),
        Linear(size, hidden),
        nn.SiLU(),
        Dropout(dropout),
        Linear(hidden, size),
        Dropout(dropout),
    )


class _Attention(nn.Module):
    def __init__(self, size: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(size)
        self.project_in = Linear(size, 3 * size)
        self.project_out = Linear(size, size)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, visible: Tensor, rotation: Tensor) -> Tensor:
        query, key, value = self.project(x).unbind(2)
        return self.attend(query, key, value, visible, rotation)

    def project(self, x: Tensor) -> Tensor:
        """Queries, keys and values, as `[batch, frames, 3, heads, head_size]`."""
        return self.project_in(self.norm(x)).unflatten(2, (3, self.heads, -1))

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, visible: Tensor, rotation: Tensor
    ) -> Tensor:
        """The keys may begin earlier than the queries, and end with them."""
        query = _rotate(query, rotation[:, key.shape[1] - query.shape[1] :]).transpose(1, 2)
        key = _rotate(key, rotation).transpose(1, 2)
        y = F.scaled_dot_product_attention(query, key, value.transpose(1, 2), visible)
        return self.dropout(self.project_out(y.transpose(1, 2).flatten(2)))


def _rotation(frames: int, head_size: int, device: torch.device) -> Tensor:
    """Cosines and signed sines `[2, frames, 1, head_size]` of each frame's rotary angles.

    Channel i pairs with its mirror image, whose angle has the other sign. In a head of odd size
    the middle one is left as it is.
    """
    place = torch.linspace(-1, 1, head_size, device=device)
    side = (2 * torch.arange(head_size, device=device) - (head_size - 1)).sign()
    angles = torch.arange(frames, device=device)[:, None, None] * side * 1e4 ** (place.abs() - 1)
    return torch.stack([angles.cos(), angles.sin()])


def _rotate(x: Tensor, rotation: Tensor) -> Tensor:
    cos, sin = rotation.to(x.dtype)
    return torch.addcmul(x * cos, x.flip(-1), sin)
