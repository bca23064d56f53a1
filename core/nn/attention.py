"""A Transformer decoder that attends to an encoder's frames, its key-value cache and its loss."""

from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from motet.core.nn.layers import Dropout
from motet.core.nn.lengths import length_mask, zero_padding
from motet.core.nn.output import Output
from motet.utils.errors import InputError


@dataclass(frozen=True)
class DecoderCache:
    """Each layer's keys and values, `[2, rows, heads, time, head_size]`.

    `frames` has a row for each utterance. `tokens` has one for each hypothesis: every utterance
    has equally many, side by side, and they share its frames.
    """

    visible: Tensor
    frames: list[Tensor]
    tokens: list[Tensor]

    def reorder(self, rows: Tensor) -> "DecoderCache":
        """The cache of the hypotheses that go on from `rows`."""
        return replace(self, tokens=[each.index_select(1, rows) for each in self.tokens])


class TransformerDecoder(nn.Module):
    """Scores each next token, given those before it and frames `[batch, frames, input_size]`.

    `d_model` is `input_size` unless given, and `d_ffn` four times that. `size` is the number of
    tokens, which `AttentionBrain` sets. The output layer's weights are the embeddings too.
    """

    def __init__(
        self,
        input_size: int,
        d_model: int | None = None,
        num_layers: int = 6,
        num_heads: int = 4,
        dropout: float = 0.1,
        d_ffn: int | None = None,
        size: int | None = None,
    ) -> None:
        super().__init__()
        d_model = d_model or input_size
        d_ffn = d_ffn or 4 * d_model
        if num_heads < 1 or d_model % num_heads:
            raise InputError(f"d_model ({d_model}) must be a multiple of num_heads ({num_heads}).")
        if num_layers < 1:
            raise InputError(f"A decoder needs at least one layer, not {num_layers}.")
        self.input_size = input_size
        self._shape = {"num_layers": num_layers, "num_heads": num_heads, "d_ffn": d_ffn}
        self.dropout = Dropout(dropout)
        self.layers = nn.ModuleList(
            _Layer(input_size, d_model, num_heads, d_ffn, dropout) for _ in range(num_layers)
        )
        self.norm = nn.LayerNorm(d_model)
        self.output = Output(d_model, size)

    def resize(self, size: int) -> "TransformerDecoder":
        """Set the number of tokens. Call it before the optimizer is made."""
        self.output.resize(size)
        return self

    def export_arguments(self) -> dict[str, Any]:
        """The constructor's arguments that rebuild this decoder as it now is."""
        sizes = {"d_model": self.output.input_size, "size": self.output.size}
        return {"input_size": self.input_size, "dropout": self.dropout.p, **self._shape, **sizes}

    def forward(self, tokens: Tensor, encoded: Tensor, lengths: Tensor) -> Tensor:
        """Logits `[batch, tokens, size]` of the token that follows each of `tokens`."""
        return self.step(tokens, self.start(encoded, lengths))[0]

    def start(self, encoded: Tensor, lengths: Tensor) -> DecoderCache:
        """The cache before the first token."""
        if encoded.dim() != 3 or encoded.shape[2] != self.input_size:
            raise InputError(
                f"The decoder's input_size is {self.input_size}, but the encoder gave shape "
                f"{list(encoded.shape)}. Set it to the encoder's d_model."
            )
        # Convolutions and rotary attention leave no trace of where a frame is.
        placed = _add_positions(zero_padding(encoded, lengths), 0)
        # An empty utterance attends to its first frame, since attending to nothing can give NaN.
        visible = length_mask(encoded, lengths.clamp(min=1))[:, None].mT
        layers: Any = self.layers
        return DecoderCache(visible, [layer.to_frames.remember(placed) for layer in layers], [])

    def step(self, tokens: Tensor, cache: DecoderCache) -> tuple[Tensor, DecoderCache]:
        """Go on with `tokens`, `[hypotheses, tokens]`. Returns their logits and the new cache."""
        seen, count = cache.tokens[0].shape[3] if cache.tokens else 0, tokens.shape[1]
        x = F.embedding(tokens, self.output.weight) * self.output.input_size**0.5
        x = self.dropout(_add_positions(x, seen))
        causal = torch.ones(count, seen + count, dtype=torch.bool, device=x.device).tril(seen)
        pasts = []
        for index, layer in enumerate(self.layers):
            past = cache.tokens[index] if seen else None
            x, past = layer(x, past, causal, cache.frames[index], cache.visible)
            pasts.append(past)
        return self.output(self.norm(x)), replace(cache, tokens=pasts)


def decoder_losses(
    logits: Tensor, targets: Tensor, lengths: Tensor, *, end_id: int, label_smoothing: float = 0.0
) -> Tensor:
    """Each utterance's cross-entropy, summed over its tokens and the `end_id` that follows them."""
    expected = torch.where(length_mask(targets, lengths), targets, end_id)
    expected = F.pad(expected, (0, 1), value=end_id)
    losses = F.cross_entropy(
        logits.float().flatten(0, 1),
        expected.flatten(),
        reduction="none",
        label_smoothing=label_smoothing,
    )
    return zero_padding(losses.view_as(expected), lengths + 1).sum(1)


class _Layer(nn.Module):
    def __init__(self, input_size: int, size: int, heads: int, d_ffn: int, dropout: float) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(size) for _ in range(3))
        self.to_tokens = _Attention(size, size, heads)
        self.to_frames = _Attention(input_size, size, heads)
        self.feed_forward = nn.Sequential(
            nn.Linear(size, d_ffn), nn.SiLU(), Dropout(dropout), nn.Linear(d_ffn, size)
        )
        self.dropout = Dropout(dropout)

    def forward(
        self, x: Tensor, past: Tensor | None, causal: Tensor, frames: Tensor, visible: Tensor
    ) -> tuple[Tensor, Tensor]:
        normed = self.norms[0](x)
        latest = self.to_tokens.remember(normed)
        past = latest if past is None else torch.cat([past, latest], 3)
        x = x + self.dropout(self.to_tokens(normed, past, causal))
        # An utterance's hypotheses ask as one sequence, so its frames need no copy for each.
        queries = self.norms[1](x).reshape(visible.shape[0], -1, x.shape[2])
        x = x + self.dropout(self.to_frames(queries, frames, visible)).view_as(x)
        return x + self.dropout(self.feed_forward(self.norms[2](x))), past


class _Attention(nn.Module):
    def __init__(self, source_size: int, size: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(size, size)
        self.key_value = nn.Linear(source_size, 2 * size)
        self.project_out = nn.Linear(size, size)

    def remember(self, source: Tensor) -> Tensor:
        """The keys and values of what will be attended to."""
        return self.key_value(source).unflatten(2, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)

    def forward(self, x: Tensor, remembered: Tensor, mask: Tensor) -> Tensor:
        query = self.query(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
        key, value = remembered.unbind()
        y = F.scaled_dot_product_attention(query, key, value, mask)
        return self.project_out(y.transpose(1, 2).flatten(2))


def _add_positions(x: Tensor, first: int) -> Tensor:
    """Add the sinusoids of the places from `first` on."""
    channels = torch.arange(x.shape[2], device=x.device)
    places = torch.arange(first, first + x.shape[1], device=x.device)[:, None]
    angles = places * 1e-4 ** (channels // 2 * 2 / x.shape[2])
    return x + torch.where(channels % 2 == 0, angles.sin(), angles.cos()).to(x.dtype)
