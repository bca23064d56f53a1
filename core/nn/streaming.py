"""A Conformer that can encode a recording chunk by chunk, as it arrives."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from motet.core.nn.conformer import Conformer, ConformerBlock
from motet.core.nn.lengths import length_mask
from motet.utils.errors import InputError

FEATURE_MS = 10  # The time from one input frame to the next.


class EncoderCache(NamedTuple):
    """What the next chunk needs of those before it. Its shapes never change."""

    features: Tensor  # [batch, frames, input_size]
    attention: Tensor  # [batch, layers, left context, 2 * d_model]: keys and values
    convolution: Tensor  # [batch, layers, kernel_size - 1, d_model]
    frames: Tensor  # [batch]: how many of the attention's frames are filled


class CausalBlock(ConformerBlock):
    """A block whose convolution sees only the past. It takes its two caches, and extends them."""

    def forward(  # type: ignore[override]
        self, x: Tensor, visible: Tensor, rotation: Tensor, attended: Tensor, convolved: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        x = x.add(self.first_half(x), alpha=0.5)
        parts = self.attention.project(x)
        attended = torch.cat([attended.to(parts.dtype), parts[:, :, 1:].flatten(2)], 1)
        key, value = attended.unflatten(2, (2, self.attention.heads, -1)).unbind(2)
        x = x + self.attention.attend(parts[:, :, 0], key, value, visible, rotation)
        gated = F.glu(self.convolution.gate(x))
        convolved = torch.cat([convolved.to(gated.dtype), gated], 1)
        x = x + self.convolution.project(self.convolution.depthwise.unpadded(convolved))
        return self.norm(x.add(self.second_half(x), alpha=0.5)), attended, convolved


class StreamingConformer(Conformer):
    """A Conformer with causal convolutions and chunked attention, for features 10 ms apart.

    A frame attends to its own chunk and to the `left_context_ms` before that chunk. Each training
    batch draws one of `training_chunk_ms`; all other use takes `chunk_ms`, which may be set. A
    chunk of 0 is the whole recording.
    """

    _block_class = CausalBlock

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
        chunk_ms: int = 320,
        training_chunk_ms: Sequence[int] = (160, 320, 640, 1280, 0),
        left_context_ms: int = 2560,
    ) -> None:
        sizes = d_model, num_layers, num_heads, dropout, d_ffn, kernel_size
        super().__init__(input_size, *sizes, subsampling, subsampling_channels)
        if not isinstance(training_chunk_ms, Sequence) or not training_chunk_ms:
            raise InputError(
                f"training_chunk_ms must be a list such as [320, 0], not {training_chunk_ms!r}."
            )
        self.d_model, self.kernel_size = d_model, kernel_size
        self.frame_ms = FEATURE_MS * subsampling
        self.chunk_ms = chunk_ms
        self.training_chunks = [
            self._frames_in(ms, "training_chunk_ms") for ms in training_chunk_ms
        ]
        self.left_context = self._frames_in(left_context_ms, "left_context_ms")

    @property
    def chunk_ms(self) -> int:
        """How much it hears at a time outside training. 0 is the whole recording."""
        return self._chunk * self.frame_ms

    @chunk_ms.setter
    def chunk_ms(self, milliseconds: int) -> None:
        self._chunk = self._frames_in(milliseconds)

    def _frames_in(self, milliseconds: int, name: str = "chunk_ms") -> int:
        """The number of output frames in a span, which must be whole."""
        if not isinstance(milliseconds, int) or milliseconds < 0 or milliseconds % self.frame_ms:
            raise InputError(
                f"{name} must be a multiple of {self.frame_ms}, which is the length of this "
                f"encoder's frames in milliseconds, not {milliseconds!r}."
            )
        return milliseconds // self.frame_ms

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x, lengths = self.subsampling(x, lengths)
        x = self.dropout(x)
        mask = length_mask(x, lengths)
        visible = self._visible(mask, self._chunk_frames())
        x, rotation = self._as_blocks_give_it(x), self._positions(x.shape[1], x.device)
        attended = x.new_zeros(x.shape[0], 0, 2 * self.d_model)
        convolved = x.new_zeros(x.shape[0], self.kernel_size - 1, self.d_model)
        for block in self.blocks:
            x, *_ = block(x, visible, rotation, attended, convolved)
        return x * mask, lengths

    def _chunk_frames(self) -> int:
        if self.training:  # From the host's generator, which the training loop seeds.
            return self.training_chunks[int(torch.randint(len(self.training_chunks), ()))]
        return self._chunk

    def _visible(self, mask: Tensor, chunk: int) -> Tensor:
        """`[batch, 1, queries, keys]`: whether a frame attends to another."""
        keys = torch.arange(mask.shape[1], device=mask.device)
        queries, visible = keys[:, None], mask[:, None].mT
        if chunk:
            start = queries // chunk * chunk
            visible = visible & (keys >= start - self.left_context) & (keys < start + chunk)
        # Padding attends to itself, since attending to nothing can give NaN.
        return visible | (keys == queries)

    def window(self, chunk_ms: int) -> tuple[int, int]:
        """The number of input frames that a `step` takes, and the number between two steps."""
        hop = self._frames_in(chunk_ms) * self.subsampling.factor
        if not hop:
            raise InputError(
                "A chunk_ms of 0 is the whole recording, which a stream can't wait for. "
                "Give a chunk_ms (--chunk_ms) such as 320."
            )
        return hop + self.subsampling.lookahead, hop

    def empty_cache(self, batch_size: int = 1) -> EncoderCache:
        """The cache before the first chunk: all zeros."""
        like, layers = self.subsampling.projection.weight, len(self.blocks)
        return EncoderCache(
            like.new_zeros(batch_size, self.subsampling.reach, self.subsampling.input_size),
            like.new_zeros(batch_size, layers, self.left_context, 2 * self.d_model),
            like.new_zeros(batch_size, layers, self.kernel_size - 1, self.d_model),
            like.new_zeros(batch_size, dtype=torch.int64),
        )

    def step(self, features: Tensor, cache: EncoderCache) -> tuple[Tensor, EncoderCache]:
        """Encode one chunk from its `window` of features, as `forward` would under that chunk size.

        Keys are cached unrotated, and positions count from the cache's start. So they are as exact
        after hours as in the first second.
        """
        features = torch.cat([cache.features, features], 1)
        x = self.subsampling.unpadded(features)
        frames, hop = x.shape[1], x.shape[1] * self.subsampling.factor
        keys = torch.arange(self.left_context + frames, device=x.device)
        visible = (keys >= self.left_context - cache.frames[:, None])[:, None, None]
        rotation = self._positions(self.left_context + frames, x.device)
        attention, convolution = [], []
        for layer, block in enumerate(self.blocks):
            x, attended, convolved = block(
                x, visible, rotation, cache.attention[:, layer], cache.convolution[:, layer]
            )
            attention.append(attended[:, frames:])
            convolution.append(convolved[:, frames:])
        return x, EncoderCache(
            features[:, hop : hop + self.subsampling.reach],
            torch.stack(attention, 1),
            torch.stack(convolution, 1),
            (cache.frames + frames).clamp(max=self.left_context),
        )
